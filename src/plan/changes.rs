//! Parses the Changes section: the files, directories and glob patterns that may change.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use globset::{GlobBuilder, GlobSet};
use regex_lite::Regex;

use super::error::{PlanError, PlanErrorKind};
use super::markdown::{BlockKind, MarkdownBlock, TextSpan};
use super::path_ref::PathRef;
use super::{LETTER_RANGES, compile_regex};
use crate::Limit;

/// Bounds the cost of compiling the patterns and of matching every path against each one.
const MAX_PATTERN_COUNT: usize = 1000;

#[derive(Clone, Debug)]
pub struct PlannedChange {
    pub path_ref: PathRef,
    pub presence: ExpectedPresence,
    pub line: usize,
    glob: Option<Arc<GlobSet>>,
}

/// Whether the path of a change must exist in the base.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpectedPresence {
    Exists,
    New,
    /// The destination of a move, which may be an existing directory.
    Either,
}

/// Matches markers such as `(new)` and `[deleted file]`. Group 1 matches for a new file.
static ACTION_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?i) ?[(\[](?:(new|created?|add(?:ed)?)|deleted?|removed?)(?: file| folder| directory)?[)\]]",
    )
});
static LEAD_IN: LazyLock<Regex> = LazyLock::new(|| {
    let verbs = "add|change|create|delete|edit|extend|file|fix|in|modify|move|new|refactor|remove\
                 |rename|update";
    compile_regex(&format!(r"(?i)^[^{LETTER_RANGES}~]*(?:$|(?:{verbs})\b)"))
});
static ARROW: LazyLock<Regex> = LazyLock::new(|| compile_regex(r" ?(?:--?>|=>|→) ?"));
static CONJUNCTION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^ ?(?:[,;&+]|,? ?and) ?$"));

impl PlannedChange {
    pub fn covers(&self, path: &str) -> bool {
        let relative_path = path.strip_prefix(&self.path_ref.path);
        relative_path.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('/'))
            || self.glob.as_ref().is_some_and(|glob| glob.is_match(path))
    }

    fn is_pattern(&self) -> bool {
        self.glob.is_some()
    }

    fn new(raw_path: &str, presence: ExpectedPresence, line: usize) -> Result<Self, PlanErrorKind> {
        let path_ref = PathRef::parse(raw_path);
        Limit::PATH
            .check_size(&path_ref.path)
            .map_err(|error| PlanErrorKind::PathTooLong { reason: error.to_string() })?;
        let path = &path_ref.path;
        let is_glob = path.contains(['*', '?']) || (path.contains('{') && path.contains(','));
        let glob = is_glob.then(|| {
            // Brackets are literal: `app/[id].tsx` is far more common than a character class.
            let suffix = if path_ref.is_directory { "/**" } else { "" };
            let pattern = path.replace('[', r"\[").replace(']', r"\]") + suffix;
            let mut glob = GlobBuilder::new(&pattern);
            // `GlobSet` returns an error if the regex is too large, whereas `GlobMatcher` panics.
            GlobSet::new([glob.literal_separator(true).backslash_escape(true).build()?])
        });
        let glob = glob.transpose().map_err(|error| {
            PlanErrorKind::InvalidPattern(raw_path.to_owned(), error.kind().clone())
        })?;
        Ok(Self { path_ref, presence, line, glob: glob.map(Arc::new) })
    }
}

pub fn parse_changes<'a>(
    blocks: impl Iterator<Item = &'a MarkdownBlock>,
    errors: &mut Vec<PlanError>,
) -> Vec<PlannedChange> {
    let (mut changes, mut first_line, mut pattern_count) = (Vec::new(), None, 0);
    let initial_error_count = errors.len();
    // Under a subheading that names a file, the bullets are details of that change.
    let mut is_under_file = false;
    for block in blocks {
        first_line.get_or_insert(block.line);
        let is_top_level = block.kind == BlockKind::Item(1) && !is_under_file;
        let start = find_first_target(block, is_top_level);
        let targets = start.map_or_default(|start| parse_targets(block, start));
        if matches!(block.kind, BlockKind::Heading(_)) {
            is_under_file = !targets.is_empty();
        }
        if is_top_level
            && targets.is_empty()
            && let Some(path) = block.iter_code_spans().find(|code| is_path(code))
        {
            errors.push(PlanErrorKind::AmbiguousChange(path.to_owned()).with_line(block.line));
        }
        for (raw_path, presence) in targets {
            match PlannedChange::new(&raw_path, presence, block.line) {
                Ok(change) if change.is_pattern() && pattern_count == MAX_PATTERN_COUNT => {
                    let kind = PlanErrorKind::TooManyPatterns(MAX_PATTERN_COUNT);
                    errors.push(kind.with_line(block.line));
                    return changes;
                }
                Ok(change) => {
                    pattern_count += usize::from(change.is_pattern());
                    changes.push(change);
                }
                Err(kind) => errors.push(kind.with_line(block.line)),
            }
        }
    }
    if changes.is_empty() && errors.len() == initial_error_count {
        errors.extend(first_line.map(|line| PlanErrorKind::NoChanges.with_line(line)));
    }
    changes
}

fn is_path(code: &str) -> bool {
    let unmarked = ACTION_MARKER.replace(code, "");
    ARROW.split(&unmarked).any(|raw_path| PathRef::parse(raw_path).is_path_like())
}

/// Returns the index of the first target span. Only in a top-level item may prose precede it.
fn find_first_target(block: &MarkdownBlock, is_top_level: bool) -> Option<usize> {
    let first_path = block.spans.iter().position(|span| span.as_code().is_some_and(is_path));
    match block.spans.as_slice() {
        _ if first_path == Some(0) => first_path,
        _ if !is_top_level => None,
        [TextSpan::Code(_), TextSpan::Prose(prose), ..]
            if prose == " in " && first_path == Some(2) =>
        {
            first_path
        }
        [TextSpan::Code(_), ..] => Some(0),
        [TextSpan::Prose(prose), ..] if LEAD_IN.is_match(prose) => first_path,
        _ => None,
    }
}

/// Parses the paths from span `start` onward that are joined by commas, "and" or arrows.
fn parse_targets(block: &MarkdownBlock, start: usize) -> Vec<(String, ExpectedPresence)> {
    let lead_in = block.spans[0].as_prose().unwrap_or("").to_lowercase();
    let lead_in = lead_in.trim_matches(|c: char| !c.is_alphabetic());
    let is_new = start == 1 && ["new", "new file", "create"].contains(&lead_in);
    let default_presence = if is_new { ExpectedPresence::New } else { ExpectedPresence::Exists };
    let (mut targets, mut presence) = (Vec::new(), default_presence);
    for pair in block.spans[start..].chunks(2) {
        let Some(code) = pair[0].as_code() else { break };
        let trailing_text = pair.get(1).and_then(TextSpan::as_prose).unwrap_or("");
        if [code, trailing_text].into_iter().any(has_new_marker)
            && presence != ExpectedPresence::Either
        {
            presence = ExpectedPresence::New;
        }
        for raw_path in ARROW.split(&ACTION_MARKER.replace(code, "")) {
            targets.push((raw_path.to_owned(), presence));
            presence = ExpectedPresence::Either;
        }
        let separator = ACTION_MARKER.replace(trailing_text, "");
        let is_arrow = !separator.is_empty() && ARROW.replace(&separator, "").is_empty();
        presence = if is_arrow || (separator == " to " && ["move", "rename"].contains(&lead_in)) {
            ExpectedPresence::Either
        } else if CONJUNCTION.is_match(&separator) {
            default_presence
        } else {
            break;
        };
    }
    targets
}

/// Whether `text` starts or ends with a marker such as `(new)`, ignoring punctuation.
fn has_new_marker(text: &str) -> bool {
    let has_no_words = |side: &str| !side.contains(char::is_alphanumeric);
    ACTION_MARKER.captures_iter(text).any(|captures| {
        let marker = captures.get(0).expect("group 0 always matches");
        let sides = [&text[..marker.start()], &text[marker.end()..]];
        captures.get(1).is_some() && sides.into_iter().any(has_no_words)
    })
}

/// Matches a path against a set of changes. The cost is independent of the number of literal paths.
#[derive(Clone, Debug, Default)]
pub struct PathMatcher {
    paths: HashSet<String>,
    patterns: Vec<PlannedChange>,
}

impl PathMatcher {
    pub fn from_changes<'a>(changes: impl IntoIterator<Item = &'a PlannedChange>) -> Self {
        let mut matcher = Self::default();
        for change in changes {
            matcher.paths.insert(change.path_ref.path.clone());
            matcher.patterns.extend(change.is_pattern().then(|| change.clone()));
        }
        matcher
    }

    pub fn is_match(&self, path: &str) -> bool {
        let ends = path.match_indices('/').map(|(offset, _)| offset).chain([path.len()]);
        ends.take_while(|&end| end <= Limit::PATH.max_bytes)
            .any(|end| self.paths.contains(&path[..end]))
            || self.patterns.iter().any(|pattern| pattern.covers(path))
    }
}
