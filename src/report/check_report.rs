//! The results of an evaluation, with their verdict, exit status and JSON form.

use anstream::adapter::strip_str;
use serde::{Serialize, Serializer};

use super::StatusReport;
use crate::ExitKind;
use crate::pipeline::{CheckResult, Phase, PlanSource, RedProof, RunOutcome, TestSummary, Verdict};
use crate::repo::CommitRange;
use crate::test_runners::TestCase;

#[derive(Default)]
pub struct CheckReport {
    pub checks: Vec<CheckResult>,
    pub warnings: Vec<String>,
    pub sandbox: Option<String>,
    /// `None` for staged content, a push or a range, which produce no receipt.
    pub status: Option<StatusReport>,
    /// `None` if the test command was not selected.
    pub tests: Option<TestSummary>,
    /// Every test of the suite, for the JUnit report.
    pub test_cases: Vec<TestCase>,
    pub details: Details,
}

/// What a use case reports in addition to its checks.
#[derive(Default, Serialize)]
#[serde(untagged)]
pub enum Details {
    #[default]
    None,
    Research {
        source: PlanSource,
    },
    Advance {
        from: Phase,
        done: bool,
        /// The lines that scaffolding removed from existing tests, which the user should review.
        removed_test_lines: Vec<String>,
    },
    Amend {
        accepted: bool,
        /// The files and tests that differ from their frozen versions.
        amended: Vec<String>,
        /// The edits, as a unified diff.
        diff: String,
    },
    Run {
        #[serde(rename = "ending")]
        outcome: RunOutcome,
    },
    Range {
        range: CommitRange,
        plans: Vec<VerifiedPlan>,
    },
}

#[derive(Serialize)]
pub struct VerifiedPlan {
    pub path: String,
    pub title: String,
    pub red: Option<RedProof>,
}

impl CheckReport {
    pub fn get_verdict(&self) -> Verdict {
        match self.get_exit_kind() {
            ExitKind::Success => Verdict::Pass,
            _ => Verdict::from_results(&self.checks),
        }
    }

    pub fn get_exit_kind(&self) -> ExitKind {
        let checks_exit = self.checks.iter().map(CheckResult::to_exit_kind).max();
        match self.details {
            Details::Advance { .. } | Details::Amend { accepted: true, .. } => ExitKind::Success,
            Details::Run { outcome } => self.get_run_exit(outcome),
            // A task needs at least one check to pass. A commit or a push only needs no failure.
            _ if self.status.is_some() => checks_exit.unwrap_or(ExitKind::Undecided),
            _ => checks_exit.unwrap_or(ExitKind::Success),
        }
    }

    fn get_run_exit(&self, outcome: RunOutcome) -> ExitKind {
        use RunOutcome::*;
        let could_not_run = self.checks.iter().any(|check| check.could_not_run);
        match outcome {
            Done => ExitKind::Success,
            Undecided | Stuck if could_not_run => ExitKind::CouldNotRun,
            Undecided | Stuck => ExitKind::Undecided,
            PlanApproval | FinalApproval | Waiver | Excuse | Refreeze => ExitKind::Undecided,
            Aborted | Blocked | NoWorker | Breaker | Limit => ExitKind::Rejected,
            Interrupted => ExitKind::CouldNotRun,
        }
    }

    /// Formats the verdict on `range` as one line.
    pub(super) fn format_conclusion(&self, range: &CommitRange) -> String {
        let outcome = match self.get_exit_kind() {
            ExitKind::Success => "is verified",
            ExitKind::Rejected | ExitKind::Usage => "is not verified",
            ExitKind::Undecided => "needs a review",
            ExitKind::CouldNotRun => "could not be verified",
        };
        format!("{:.10}..{:.10} {outcome}", range.merge_base, range.tip)
    }
}

/// Formats the evidence, output and hint of `result` as plain text.
pub fn format_details(result: &CheckResult) -> String {
    let output = strip_str(&result.output).to_string();
    let hint = result.hint.iter().map(|hint| format!("hint: {hint}"));
    let lines = result.format_evidence().into_iter().chain([output]).chain(hint);
    lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}

#[derive(Serialize)]
struct ReportJson<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    checks: &'a [CheckResult],
    #[serde(skip_serializing_if = "Option::is_none")]
    warnings: Option<&'a [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sandbox: Option<&'a Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tests: &'a Option<TestSummary>,
    #[serde(flatten)]
    details: &'a Details,
    #[serde(flatten)]
    status: &'a Option<StatusReport>,
}

impl Serialize for CheckReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { checks, warnings, sandbox, status, tests, details, .. } = self;
        // `advance` and `run` report a transition, not the verdict of one evaluation.
        let has_verdict = !matches!(details, Details::Advance { .. } | Details::Run { .. });
        let verdict = has_verdict.then(|| self.get_verdict());
        let warnings = status.is_none().then_some(&warnings[..]);
        let sandbox = has_verdict.then_some(sandbox);
        ReportJson { verdict, checks, warnings, sandbox, tests, details, status }
            .serialize(serializer)
    }
}
