//! The input of a plan's id. Stored format: frozen plans, receipts and signatures contain the id,
//! so changing any literal in this file invalidates them.

use serde_json::Value;

use super::SectionHeading;
use super::markdown::{BlockKind, MarkdownBlock, TextSpan};
use super::sections::PlanSection;

/// Encodes `title` and `sections` as compact JSON, without line numbers or heading levels.
pub fn encode_v1(title: &str, sections: &[PlanSection]) -> String {
    format!("[{},{}]", Value::from(title), encode_array(sections, encode_section))
}

fn encode_section(section: &PlanSection) -> String {
    let heading = match section.heading {
        Some(SectionHeading::Goal) => r#""Goal""#,
        Some(SectionHeading::Findings) => r#""Findings""#,
        Some(SectionHeading::Changes) => r#""Changes""#,
        Some(SectionHeading::Tests) => r#""Tests""#,
        None => "null",
    };
    format!(r#"{{"entries":{},"heading":{heading}}}"#, encode_array(&section.blocks, encode_block))
}

fn encode_block(block: &MarkdownBlock) -> String {
    let kind = match block.kind {
        BlockKind::Heading(_) => r#""Heading""#,
        BlockKind::Paragraph => r#""Paragraph""#,
        BlockKind::Item(depth) => &format!(r#"{{"Item":{depth}}}"#),
        BlockKind::CodeBlock => r#""Listing""#,
        BlockKind::Hidden => r#""Hidden""#,
    };
    let spans = encode_array(&block.spans, |span| match span {
        TextSpan::Prose(text) => format!(r#"{{"Prose":{}}}"#, Value::from(text.as_str())),
        TextSpan::Code(text) => format!(r#"{{"Code":{}}}"#, Value::from(text.as_str())),
    });
    format!(r#"{{"kind":{kind},"spans":{spans}}}"#)
}

fn encode_array<T>(items: &[T], encode_item: fn(&T) -> String) -> String {
    format!("[{}]", items.iter().map(encode_item).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use crate::plan::Plan;

    /// Has every heading, block kind and span kind, and characters that JSON escapes.
    const PLAN: &str = "# Retry \"uploads\"\n\nA preamble.\n\n## Goal\nRéessayer \\\\ 😀\n\n\
        ## Findings\n- `a.rs:1` `send` fails\n  - see [the report](https://example.com/1)\n\n\
        ## Changes\n### Client\n- `a.rs` retries\n\n```\nloop {\n\tsend(\u{1})\n}\n```\n\n\
        ## Tests\n<!-- a comment -->\n\n- `tests/a.rs` retries twice\n\n## Risks\nNone known.\n";

    #[test]
    fn id_matches_released_value() {
        let id = Plan::parse(PLAN).unwrap().compute_id();
        assert_eq!(id, "05bf08505be0014b1670f27cde653a1ff06136961d526274f0194b8532a5516c");
    }
}
