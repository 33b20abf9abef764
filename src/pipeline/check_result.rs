//! The result type that every check returns.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::secrets::redact_output;
use crate::{ExitKind, KovaError};

const MAX_LOGGED_EVIDENCE_LINES: usize = 50;
const MAX_ALIGNED_WIDTH: usize = 70;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    Undecided,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckKind {
    Command,
    Contract,
    Scope,
    Rule,
    Gate,
}

/// How well the files that were read support a plan or an answer. Computed, never self-reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Confidence {
    Low,
    Medium,
    High,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub kind: CheckKind,
    pub verdict: Verdict,
    /// A one-line description of the result.
    pub summary: String,
    /// The files, citations or gate readings that support the verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    /// If `evidence` lists tests: one message for each. Like `output`, these are never logged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<String>,
    /// Part of a command's output. It may contain secrets, so it is printed but never logged.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// How to fix the failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// Set if the verdict is undecided because the check could not run, as when a server is down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub could_not_run: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
}

impl CheckResult {
    pub fn new(name: &str, kind: CheckKind, verdict: Verdict, summary: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            verdict,
            summary: summary.into(),
            evidence: Vec::new(),
            messages: Vec::new(),
            output: String::new(),
            hint: None,
            could_not_run: false,
            cached: false,
        }
    }

    /// Returns the result of a check that could not run because of `error`.
    pub fn from_error(name: &str, kind: CheckKind, error: &anyhow::Error) -> Self {
        let KovaError { message, hint, .. } = KovaError::from_error(error);
        Self { hint, could_not_run: true, ..Self::new(name, kind, Verdict::Undecided, message) }
    }

    #[must_use]
    pub fn evidence(self, lines: impl IntoIterator<Item = String>) -> Self {
        Self { evidence: lines.into_iter().collect(), ..self }
    }

    /// Appends the id and the message of each of `tests` to the evidence.
    #[must_use]
    pub fn tests(mut self, tests: impl IntoIterator<Item = (String, String)>) -> Self {
        self.messages.resize(self.evidence.len(), String::new());
        for (id, message) in tests {
            // An id can contain a test's parameters.
            self.evidence.push(redact_output(&id));
            self.messages.push(message);
        }
        self
    }

    /// Returns the evidence, with the messages in a second column.
    pub fn format_evidence(&self) -> Vec<String> {
        let widths = self.evidence.iter().map(|line| line.chars().count());
        let width = widths.filter(|width| *width <= MAX_ALIGNED_WIDTH).max().unwrap_or(0);
        let format_line = |(index, line): (usize, &String)| match self.messages.get(index) {
            Some(message) if !message.is_empty() => format!("{line:width$}  {message}"),
            _ => line.clone(),
        };
        self.evidence.iter().enumerate().map(format_line).collect()
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Returns the copy that the log and the state store: no `output`, and truncated `evidence`.
    #[must_use]
    pub fn to_log_entry(&self) -> Self {
        let evidence = self.evidence.iter().take(MAX_LOGGED_EVIDENCE_LINES).cloned().collect();
        Self { output: String::new(), messages: Vec::new(), evidence, ..self.clone() }
    }

    pub fn is_pass(&self) -> bool {
        self.verdict == Verdict::Pass
    }

    pub fn to_exit_kind(&self) -> ExitKind {
        let could_not_run = self.verdict == Verdict::Undecided && self.could_not_run;
        if could_not_run { ExitKind::CouldNotRun } else { self.verdict.to_exit_kind() }
    }
}

impl Verdict {
    pub fn to_exit_kind(self) -> ExitKind {
        match self {
            Self::Pass => ExitKind::Success,
            Self::Fail => ExitKind::Rejected,
            Self::Undecided => ExitKind::Undecided,
        }
    }

    /// Combines the verdicts of `results`. An empty list is undecided, not a pass.
    pub fn from_results(results: &[CheckResult]) -> Self {
        if results.iter().any(|result| result.verdict == Self::Fail) {
            Self::Fail
        } else if !results.is_empty() && results.iter().all(CheckResult::is_pass) {
            Self::Pass
        } else {
            Self::Undecided
        }
    }
}
