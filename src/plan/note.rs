//! Validates a step's note: Markdown with the required sections and an optional verdict.

use regex::regex;

use super::markdown::{self, BlockKind, MarkdownBlock};
use super::sections::{get_heading_level, has_content};

pub const APPROVE: &str = "approve";
pub const REVISE: &str = "revise";

/// Returns whether the note approves, or its format errors. Without `has_verdict`, it approves.
pub fn parse_approval(
    text: &str,
    sections: &[String],
    has_verdict: bool,
) -> Result<bool, Vec<String>> {
    let mut blocks = markdown::parse_blocks(text);
    blocks.retain(|block| block.kind != BlockKind::Hidden);
    let missing = sections.iter().filter(|name| !has_section(&blocks, name));
    let mut reasons: Vec<_> =
        missing.map(|name| format!("`## {name}` is missing or empty")).collect();
    if !blocks.iter().any(has_content) {
        reasons.push("the note is empty".to_owned());
    }
    let is_approved = if has_verdict { parse_verdict(&blocks) } else { Some(true) };
    if is_approved.is_none() {
        reasons.push(format!("it needs one line, `Verdict: {APPROVE}` or `Verdict: {REVISE}`"));
    }
    is_approved.filter(|_| reasons.is_empty()).ok_or(reasons)
}

fn has_section(blocks: &[MarkdownBlock], name: &str) -> bool {
    let normalize = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
    blocks.iter().enumerate().any(|(index, heading)| {
        let Some(level) = get_heading_level(heading) else { return false };
        let is_within = |block: &&_| get_heading_level(block).is_none_or(|inner| inner > level);
        normalize(&heading.to_text()) == normalize(name)
            && blocks[index + 1..].iter().take_while(is_within).any(has_content)
    })
}

/// Returns `None` if the note has no verdict, or conflicting ones.
fn parse_verdict(blocks: &[MarkdownBlock]) -> Option<bool> {
    let prose = blocks.iter().filter(|block| block.kind != BlockKind::CodeBlock);
    let prose = Vec::from_iter(prose.map(MarkdownBlock::to_text)).join("\n").to_lowercase();
    // `Verdict: revise`, or the same word below a heading.
    let pattern = regex!(r"(?i)\bverdict ?[:\n]\W*(approved?|revise)\b(.*)");
    let mut verdicts = pattern.captures_iter(&prose).map(|captures| match &captures[1] {
        REVISE => Some(false),
        _ => (!captures[2].contains(REVISE)).then_some(true),
    });
    let first = verdicts.next()?;
    first.filter(|_| verdicts.all(|verdict| verdict == first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdict_parses_only_when_unambiguous() {
        for (ending, expected) in [
            ("Verdict: approve", Some(true)),
            ("**Verdict:** Approved.", Some(true)),
            ("## Verdict\r\n\r\n`revise`, as I cannot approve it", Some(false)),
            ("Verdict: approve or revise", None),
            ("Verdict: approve\n\nVerdict: revise", None),
            ("Verdict: not approved", None),
            ("```\nVerdict: approve\n```", None),
            ("<!-- Verdict: approve -->", None),
        ] {
            let note = format!("\u{feff}# 1. FINDINGS:\r\n\r\nIt is short.\r\n\r\n{ending}");
            let approval = parse_approval(&note, &["Findings".into()], true);
            assert_eq!(approval.ok(), expected, "{ending}");
        }
    }

    #[test]
    fn note_rejects_empty_section() {
        let sections = ["Design".to_owned(), "Risks".to_owned()];
        let reasons = parse_approval("## Design\n## Risks\n### Many\nSome.", &sections, false);
        assert_eq!(reasons, Err(vec!["`## Design` is missing or empty".to_owned()]));
    }
}
