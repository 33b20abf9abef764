//! Parses a path in a plan, with its optional line ranges and member name.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::compile_regex;
use super::error::PlanErrorKind;

#[derive(Clone, Debug)]
pub struct PathRef {
    /// Normalized: forward slashes, no leading `./` and no trailing `/`.
    pub path: String,
    pub lines: Vec<RangeInclusive<usize>>,
    /// What follows `::`, as in `tests/test_io.py::test_retry`.
    pub member: Option<String>,
    pub is_directory: bool,
}

/// Matches the suffixes `:4`, `:4-9`, `#L4-L9`, `:4,7-9` and `:4:12` (line and column).
static LINE_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    let range = r"L?[0-9]+(?: ?(?:[-‐‑–—−]|\.\.=?) ?L?[0-9]+)?";
    compile_regex(&format!(r"^(.+?)(?:: ?|#)({range}(?:, ?{range})*)(?::[0-9]+)?:?$"))
});

/// Distinguishes `upload.rs` from `self.send` in text without a slash.
const FILE_EXTENSIONS: &str = "bash bat c cc cfg cjs clj cmake cpp cs css csv cxx dart erl ex exs \
    go gradle h hpp hs html ini java js json jsx kt lock lua md mjs mk ml php pl proto ps1 py pyi \
    rb rs rst scala scss sh sql svelte swift tcl tf toml ts tsx txt vue xml yaml yml zig zsh";

impl PathRef {
    pub fn parse(code: &str) -> Self {
        let captures = LINE_SUFFIX.captures(code);
        let (raw_path, lines) = match &captures {
            Some(groups) => (&groups[1], groups[2].split(',').map(parse_line_range).collect()),
            None => (code, Vec::new()),
        };
        let (raw_path, member) = match raw_path.split_once("::") {
            Some((file, member)) if has_known_extension(file) => (file, Some(member.to_owned())),
            _ => (raw_path, None),
        };
        let raw_path = raw_path.replace('\\', "/");
        let parts: Vec<_> = raw_path.split('/').filter(|part| !["", "."].contains(part)).collect();
        let root = if raw_path.starts_with('/') { "/" } else { "" };
        let path = format!("{root}{}", parts.join("/"));
        Self { path, lines, member, is_directory: raw_path.ends_with('/') }
    }

    /// Whether the text has the syntax of a path, and not of an identifier, a URL or a command.
    pub fn is_path_like(&self) -> bool {
        let first_part = self.path.split('/').next().unwrap_or("");
        let is_nested = self.is_directory || self.path.contains('/');
        let is_command = first_part.contains(' ') && first_part.starts_with(char::is_lowercase);
        !self.path.contains(":/") && !is_command && (is_nested || has_known_extension(&self.path))
    }

    /// Returns an error if the path is outside the project, or in `.git` or `.kova`.
    pub fn find_location_error(&self) -> Option<PlanErrorKind> {
        let mut parts = self.path.split('/');
        let is_absolute = self.path.starts_with('/') || self.path.starts_with("~/");
        if is_absolute || self.path.contains(":/") || parts.clone().any(|part| part == "..") {
            Some(PlanErrorKind::OutsideProject(self.path.clone()))
        } else if parts.any(crate::paths::is_reserved_name) {
            Some(PlanErrorKind::ReservedPath(self.path.clone()))
        } else {
            None
        }
    }
}

pub fn has_known_extension(path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(stem, extension)| {
        !stem.is_empty() && FILE_EXTENSIONS.split(' ').any(|candidate| candidate == extension)
    })
}

/// Whether `word`, found in prose, can only be a path. The test is less strict if `starts_block`.
pub fn is_unambiguous_path(word: &str, starts_block: bool) -> bool {
    if !word.contains(['.', '/']) {
        return false;
    }
    let path_ref = PathRef::parse(word);
    let is_nested = path_ref.path.contains('/');
    let is_file = has_known_extension(&path_ref.path);
    path_ref.is_path_like()
        && if starts_block {
            is_file || path_ref.is_directory || (is_nested && word.contains(['*', '.']))
        } else {
            is_file && (is_nested || !path_ref.lines.is_empty())
        }
}

fn parse_line_range(text: &str) -> RangeInclusive<usize> {
    let digits = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let mut numbers = digits.map(|digits| digits.parse().unwrap_or(usize::MAX));
    let first = numbers.next().unwrap_or(0);
    first..=numbers.next().unwrap_or(first)
}
