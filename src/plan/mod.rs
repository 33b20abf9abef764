//! The plan: parsing its Markdown, matching paths against its scope, and validating citations.

mod changes;
mod citations;
mod digest;
mod error;
mod markdown;
mod name;
pub mod note;
mod path_ref;
mod sections;

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::OnceLock;

pub use citations::BaseTree;
pub(crate) use citations::contains_word;
pub use error::{MissingPath, PlanError, PlanErrorKind};
pub use name::{PLAN_DIRECTORY, format_path, generate_name, is_valid_name, parse_name};
pub(crate) use sections::strip_tests_section;
pub use sections::{Excuse, insert_waiver};

use SectionHeading::{Changes, Findings, Goal, Tests};
use changes::{PathMatcher, PlannedChange};
use markdown::MarkdownBlock;
use path_ref::PathRef;
use sections::PlanSection;

/// Marks the parts of a draft to fill in. `Plan::parse` rejects a plan that contains it.
pub(crate) const PLACEHOLDER: &str = "FILL IN:";

/// Regex character ranges that approximate `\p{L}`, which `regex_lite` lacks. This module uses
/// `regex_lite` because compiling patterns with `regex` would dominate the time of `kova status`.
const LETTER_RANGES: &str = r"a-zA-Z\u00c0-\u1fff\u3040-\ud7ff";

/// The required sections of a plan. `Display` gives the heading's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum SectionHeading {
    Goal,
    Findings,
    Changes,
    Tests,
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub title: String,
    sections: Vec<PlanSection>,
    changes: Vec<PlannedChange>,
    path_matcher: PathMatcher,
    waiver: Option<String>,
    /// This and `excused_lines` are cached, since they are queried once per file or finding.
    listed_tests: OnceLock<HashSet<String>>,
    excused_lines: OnceLock<HashSet<usize>>,
}

impl Plan {
    /// Parses `text`, or returns all of its structural errors.
    pub fn parse(text: &str) -> Result<Self, Vec<PlanError>> {
        let (title, sections) = sections::parse_sections(text);
        let mut errors = sections::validate_sections(&sections);
        let iter_blocks = |heading| sections::iter_section_blocks(&sections, heading);
        let changes = changes::parse_changes(iter_blocks(Changes), &mut errors);
        let waiver = sections::parse_waiver(iter_blocks(Tests), &mut errors);
        if !errors.is_empty() {
            return Err(errors);
        }
        let title = title.or_else(|| iter_blocks(Goal).next().map(MarkdownBlock::to_text));
        Ok(Self {
            title: title.unwrap_or_default(),
            path_matcher: PathMatcher::from_changes(&changes),
            sections,
            changes,
            waiver,
            listed_tests: OnceLock::new(),
            excused_lines: OnceLock::new(),
        })
    }

    /// Returns a digest of the plan's content that does not depend on its formatting.
    pub fn compute_id(&self) -> String {
        blake3::hash(digest::encode_v1(&self.title, &self.sections).as_bytes()).to_hex().to_string()
    }

    /// Returns the citations and changes that are invalid for `base`.
    pub fn validate(&self, base: &dyn BaseTree) -> anyhow::Result<Vec<PlanError>> {
        citations::validate_plan(self, base)
    }

    /// Whether Changes allows `path` to be added, edited or deleted.
    pub fn covers_path(&self, path: &str) -> bool {
        self.path_matcher.is_match(path)
    }

    /// Returns each path and line range that Findings cites.
    pub fn list_cited_lines(&self) -> Vec<(String, RangeInclusive<usize>)> {
        let spans = self.iter_blocks(Findings).flat_map(MarkdownBlock::iter_code_spans);
        let to_ranges =
            |PathRef { path, lines, .. }| lines.into_iter().map(move |range| (path.clone(), range));
        spans.map(PathRef::parse).flat_map(to_ranges).collect()
    }

    /// Returns the files, directories and patterns under Changes.
    pub fn list_change_paths(&self) -> Vec<String> {
        self.changes.iter().map(|change| change.path_ref.path.clone()).collect()
    }

    pub fn list_excuses(&self) -> Vec<Excuse> {
        sections::parse_excuses(&self.sections)
    }

    /// Whether `line` describes the proposed change: it is neither in Findings nor an excuse.
    pub(crate) fn is_proposal_line(&self, line: usize) -> bool {
        let collect_lines = || self.list_excuses().iter().map(|excuse| excuse.line).collect();
        sections::find_heading_at(&self.sections, line) != Some(Findings)
            && !self.excused_lines.get_or_init(collect_lines).contains(&line)
    }

    /// Renders Findings, Changes and Tests. The title and Goal only repeat the task.
    pub(crate) fn render_body(&self) -> String {
        let blocks = [Findings, Changes, Tests].map(|heading| self.iter_blocks(heading));
        blocks.into_iter().flatten().map(|block| block.to_text() + "\n").collect()
    }

    /// Whether an item under Tests starts with `path`.
    pub(crate) fn is_listed_test(&self, path: &str) -> bool {
        let parse_tests = || sections::parse_listed_tests(self.iter_blocks(Tests));
        self.listed_tests.get_or_init(parse_tests).contains(path)
    }

    /// Returns the paths that occur anywhere under Tests.
    pub fn list_test_paths(&self) -> Vec<String> {
        sections::parse_test_paths(self.iter_blocks(Tests))
    }

    /// Returns the code spans under Tests that are not paths.
    pub fn list_test_names(&self) -> Vec<String> {
        sections::parse_test_names(self.iter_blocks(Tests))
    }

    /// The reason in `none: <reason>`, which waives the failing test.
    pub fn waiver(&self) -> Option<&str> {
        self.waiver.as_deref()
    }

    fn iter_blocks(&self, heading: SectionHeading) -> impl Iterator<Item = &MarkdownBlock> {
        sections::iter_section_blocks(&self.sections, heading)
    }
}

fn compile_regex(pattern: &str) -> regex_lite::Regex {
    regex_lite::Regex::new(pattern).expect("a valid pattern")
}
