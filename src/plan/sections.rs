//! Groups a plan's blocks into sections, and parses its tests, waiver and excuses.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::SectionHeading::{self, Changes, Findings, Goal, Tests};
use super::error::{PlanError, PlanErrorKind};
use super::markdown::{self, BlockKind, MarkdownBlock, TextSpan};
use super::path_ref::PathRef;
use super::{LETTER_RANGES, PLACEHOLDER, Plan, compile_regex};

const REQUIRED_HEADINGS: [SectionHeading; 4] = [Goal, Findings, Changes, Tests];

#[derive(Clone, Debug, Default)]
pub struct PlanSection {
    /// `None` for a custom section, whose heading text is its first block.
    pub heading: Option<SectionHeading>,
    pub blocks: Vec<MarkdownBlock>,
    line: usize,
}

/// Matches a required heading, with an optional number or emoji before it and text after a colon.
static SECTION_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(&format!(
        r"(?i)^[^{LETTER_RANGES}]*(?:(goal)|(finding)|(change)|(test))s?(?: ?: ?|[^{LETTER_RANGES}]*$)"
    ))
});

pub fn iter_section_blocks(
    sections: &[PlanSection],
    heading: SectionHeading,
) -> impl Iterator<Item = &MarkdownBlock> {
    let sections = sections.iter().filter(move |section| section.heading == Some(heading));
    sections.flat_map(|section| &section.blocks).filter(|block| block.kind != BlockKind::Hidden)
}

pub fn parse_excuses(sections: &[PlanSection]) -> Vec<Excuse> {
    let custom_sections = sections.iter().filter(|section| section.heading.is_none());
    custom_sections.flat_map(|section| &section.blocks).filter_map(parse_excuse).collect()
}

pub fn find_heading_at(sections: &[PlanSection], line: usize) -> Option<SectionHeading> {
    sections[..sections.partition_point(|section| section.line <= line)].last()?.heading
}

/// Returns the title, if any, and the sections.
pub fn parse_sections(text: &str) -> (Option<String>, Vec<PlanSection>) {
    let mut blocks = markdown::parse_blocks(text);
    let title = take_title(&mut blocks);
    // A heading that is deeper than all four required headings is a subheading.
    let find_min_level = |heading| {
        let matches = blocks.iter().filter(|block| parse_heading(block) == Some(heading));
        matches.filter_map(get_heading_level).min()
    };
    let section_level = REQUIRED_HEADINGS.into_iter().filter_map(find_min_level).max().unwrap_or(0);
    let mut sections = Vec::new();
    let mut current = PlanSection::default();
    for block in blocks {
        if get_heading_level(&block).is_some_and(|level| level <= section_level) {
            sections.push(std::mem::replace(&mut current, PlanSection::from_heading(block)));
        } else {
            current.blocks.push(block);
        }
    }
    sections.push(current);
    (title, sections)
}

pub fn validate_sections(sections: &[PlanSection]) -> Vec<PlanError> {
    let has_placeholder = |block: &&MarkdownBlock| {
        block.spans.iter().filter_map(TextSpan::as_prose).any(|prose| prose.contains(PLACEHOLDER))
    };
    let mut errors = Vec::new();
    for heading in REQUIRED_HEADINGS {
        let section = sections.iter().find(|section| section.heading == Some(heading));
        let Some(section) = section else {
            errors.push(PlanError { line: None, kind: PlanErrorKind::MissingSection(heading) });
            continue;
        };
        if !iter_section_blocks(sections, heading).any(has_content) {
            errors.push(PlanErrorKind::EmptySection(heading).with_line(section.line));
        }
        let unfilled = iter_section_blocks(sections, heading).filter(has_placeholder);
        errors.extend(unfilled.map(|block| PlanErrorKind::Placeholder.with_line(block.line)));
    }
    errors
}

impl PlanSection {
    fn from_heading(mut block: MarkdownBlock) -> Self {
        let heading = parse_heading(&block);
        if let Some(TextSpan::Prose(name)) = block.spans.first_mut() {
            *name = match heading {
                Some(_) => SECTION_NAME.replace(name, "").into(),
                None => name.to_lowercase(),
            };
        }
        let remainder = MarkdownBlock::from_spans(BlockKind::Paragraph, block.spans, block.line);
        let blocks = if remainder.spans.is_empty() { Vec::new() } else { vec![remainder] };
        Self { heading, blocks, line: block.line }
    }
}

/// Removes and returns the first heading, unless it is the only heading of a required section.
fn take_title(blocks: &mut Vec<MarkdownBlock>) -> Option<String> {
    let index = blocks.iter().position(|block| get_heading_level(block).is_some())?;
    let heading = parse_heading(&blocks[index]);
    let is_title = heading.is_none()
        || blocks[index + 1..].iter().any(|block| parse_heading(block) == heading);
    is_title.then(|| blocks.remove(index).to_text())
}

pub fn get_heading_level(block: &MarkdownBlock) -> Option<usize> {
    match block.kind {
        BlockKind::Heading(level) => Some(level),
        _ => None,
    }
}

fn parse_heading(block: &MarkdownBlock) -> Option<SectionHeading> {
    get_heading_level(block)?;
    let captures = SECTION_NAME.captures(block.spans.first()?.as_prose()?)?;
    let index = captures.iter().skip(1).position(|group| group.is_some())?;
    (block.spans.len() == 1 || captures[0].contains(':')).then_some(REQUIRED_HEADINGS[index])
}

pub fn has_content(block: &MarkdownBlock) -> bool {
    let text = block.to_text().to_lowercase();
    let words = text.trim_matches(|c: char| !c.is_alphanumeric());
    block.iter_code_spans().next().is_some()
        || (get_heading_level(block).is_none() && !["", "todo", "tbd"].contains(&words))
}

static WAIVER: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)^none(?: ?[:.,;–—]+| -+|$) ?(.*)$"));

pub fn parse_waiver<'a>(
    blocks: impl Iterator<Item = &'a MarkdownBlock>,
    errors: &mut Vec<PlanError>,
) -> Option<String> {
    let (index, line, reason) = blocks.enumerate().find_map(|(index, block)| {
        let is_detail = matches!(block.kind, BlockKind::Item(2..));
        let reason = WAIVER.captures(&block.to_text()).filter(|_| !is_detail)?[1].to_owned();
        Some((index, block.line, reason))
    })?;
    if !reason.contains(char::is_alphanumeric) || reason == "<reason>" {
        errors.push(PlanErrorKind::MissingWaiverReason.with_line(line));
    } else if index > 0 {
        errors.push(PlanErrorKind::MisplacedWaiver.with_line(line));
    }
    Some(reason)
}

pub fn parse_test_paths<'a>(blocks: impl Iterator<Item = &'a MarkdownBlock>) -> Vec<String> {
    let path_refs = blocks.flat_map(MarkdownBlock::iter_code_spans).map(PathRef::parse);
    let is_valid = |path: &PathRef| path.is_path_like() && path.find_location_error().is_none();
    collect_unique(path_refs.filter(is_valid).map(|path_ref| path_ref.path))
}

/// Returns the paths that start a block. A path elsewhere in a sentence is not a planned test.
pub fn parse_listed_tests<'a>(blocks: impl Iterator<Item = &'a MarkdownBlock>) -> HashSet<String> {
    let paths = blocks.filter_map(|block| {
        let path = PathRef::parse(block.spans.first()?.as_code()?).path;
        parse_test_paths([block].into_iter()).contains(&path).then_some(path)
    });
    paths.collect()
}

pub fn parse_test_names<'a>(blocks: impl Iterator<Item = &'a MarkdownBlock>) -> Vec<String> {
    collect_unique(blocks.flat_map(MarkdownBlock::iter_code_spans).filter_map(|code| {
        match PathRef::parse(code) {
            path_ref if path_ref.is_path_like() => path_ref.member,
            _ if WAIVER.is_match(code) => None,
            _ => Some(code.trim_end_matches("()").to_owned()),
        }
    }))
}

fn collect_unique(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    texts.filter(|text| !text.is_empty() && seen.insert(text.clone())).collect()
}

/// Inserts `none: {reason}` as the first item under Tests, unless `text` already has a waiver.
pub fn insert_waiver(text: &str, reason: &str) -> String {
    if Plan::parse(text).is_ok_and(|plan| plan.waiver().is_some()) {
        return text.to_owned();
    }
    let waiver = format!("- none: {reason}\n");
    let (_, sections) = parse_sections(text);
    let tests = sections.iter().find(|section| section.heading == Some(Tests));
    let Some(&PlanSection { line: heading_line, .. }) = tests else {
        return format!("{}\n\n## Tests\n{waiver}", text.trim_end());
    };
    let parts = text.trim_end().split("\r\n").map(markdown::normalize_line_endings);
    let text = parts.collect::<Vec<_>>().join("\r\n") + "\n";
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    let is_underline = |line: &&str| line.starts_with("==") || line.starts_with("--");
    let index = heading_line + usize::from(lines.get(heading_line).is_some_and(is_underline));
    lines.splice(index..index, [waiver.as_str(), "\n"]);
    lines.concat()
}

/// Removes the final Tests section from a plan that kova rendered, so a waiver can replace it.
pub fn strip_tests_section(text: &str) -> &str {
    text.rsplit_once("\n## Tests\n").map_or(text, |(head, _)| head)
}

/// The user's reason for accepting one finding of the project's rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excuse {
    /// The finding's `RULE:DIGEST`.
    pub key: String,
    pub reason: String,
    pub(super) line: usize,
}

/// Parses a finding's key and then a reason. The block must be visible in rendered Markdown.
fn parse_excuse(block: &MarkdownBlock) -> Option<Excuse> {
    let text = block.to_text();
    let (key, reason) = text.split_once(' ')?;
    let key = key.trim_matches(['[', ']', ':']);
    let digest = key.rsplit_once(':')?.1;
    let reason = reason.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_excuse = matches!(block.kind, BlockKind::Item(_) | BlockKind::Paragraph)
        && digest.len() == 8
        && digest.bytes().all(|byte| byte.is_ascii_hexdigit())
        && !["", "REASON"].contains(&reason);
    is_excuse.then(|| Excuse { key: key.to_owned(), reason: reason.to_owned(), line: block.line })
}
