//! Plan errors: invalid structure, and citations or changes that do not match the base.

use super::{PLACEHOLDER, SectionHeading};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{kind}", line.map_or_default(|line| format!("line {line}: ")))]
pub struct PlanError {
    /// The 1-based line in the plan. `None` for a missing section.
    pub line: Option<usize>,
    pub kind: PlanErrorKind,
}

/// These messages are also a model's input: research returns them when it rejects a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanErrorKind {
    /// The file is missing or cannot be read.
    #[error("{0}")]
    Unreadable(String),

    // Returned by `Plan::parse`.
    #[error("the {0} section is missing: add `## {0}`")]
    MissingSection(SectionHeading),
    #[error("the {0} section is empty")]
    EmptySection(SectionHeading),
    #[error("unfilled placeholder: replace \"{} …\"", PLACEHOLDER)]
    Placeholder,
    #[error("Changes names no file: list each as \"- `path/to/file` what changes\"")]
    NoChanges,
    #[error("it is unclear whether `{0}` changes: start the item with it, or use a paragraph")]
    AmbiguousChange(String),
    #[error("{reason}")]
    PathTooLong { reason: String },
    #[error("`{0}` is not a valid pattern: {1}")]
    InvalidPattern(String, globset::ErrorKind),
    #[error("too many patterns: a plan may have {0} patterns at most")]
    TooManyPatterns(usize),
    #[error("the test waiver has no reason: write `none: <reason>`")]
    MissingWaiverReason,
    #[error("`none:` waives tests for the entire plan: put it first under Tests, or remove it")]
    MisplacedWaiver,

    // Returned by validation against the base.
    #[error("`{0}` is outside the project: give a path from the project's root")]
    OutsideProject(String),
    #[error("`{0}` is in .git or .kova, which a plan cannot cite or change")]
    ReservedPath(String),
    #[error("{0}")]
    CitedPathNotFound(MissingPath),
    #[error("{0}; a file to be created is marked (new)")]
    ChangedPathNotFound(MissingPath),
    #[error("`{0}` is marked (new) but already exists: remove the marker")]
    AlreadyExists(String),
    #[error("cannot cite lines of `{0}`: it is not a readable text file")]
    NotTextFile(String),
    #[error("invalid line range in `{citation}`: the file has {line_count} lines")]
    InvalidRange { citation: String, line_count: usize },
    #[error("`{name}` does not occur in `{citation}` (it is at `{path}:{line}`)")]
    NameMoved { name: String, citation: String, path: String, line: usize },
    #[error("`{name}` does not occur in `{citation}` ({} write it without backticks)",
        suggestion.as_ref().map_or("cite where it is, or".into(),
            |name| format!("did you mean `{name}`? If not,")))]
    NameNotFound { name: String, citation: String, suggestion: Option<String> },
    #[error("this pattern covers the whole project: name the files or directories that change")]
    CoversAllFiles,
    #[error("`{}` would cover most of the project ({covered_count} of {file_count} files): \
        name the files that change", patterns.join("`, `"))]
    CoversMostFiles { patterns: Vec<String>, covered_count: usize, file_count: usize },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{path}` does not exist{}",
    suggestion.as_ref().map_or_default(|path| format!(" (did you mean `{path}`?)")))]
pub struct MissingPath {
    pub path: String,
    /// The most similar path in the base.
    pub suggestion: Option<String>,
}

impl PlanError {
    /// Whether the cited file exists, and only the line numbers are wrong.
    pub fn is_drift(&self) -> bool {
        matches!(self.kind, PlanErrorKind::InvalidRange { .. } | PlanErrorKind::NameMoved { .. })
    }
}

impl PlanErrorKind {
    pub(super) fn with_line(self, line: usize) -> PlanError {
        PlanError { line: Some(line), kind: self }
    }
}
