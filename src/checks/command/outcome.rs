//! Converts a command's exit status and output to a check result.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::pipeline::{CheckKind, CheckResult, TestSummary, Verdict};
use crate::sandbox::{CapturedOutput, JobOutcome, ProcessExit};
use crate::secrets::redact_output;
use crate::test_runners::TestResults;
use crate::text::truncate_with_marker;

const MAX_TAIL_LINES: usize = 30;
const MAX_LINE_BYTES: usize = 400;

#[derive(Clone, Serialize, Deserialize)]
pub struct CommandRun {
    pub result: CheckResult,
    /// Not stored, because only the values of secret variables are redacted.
    #[serde(skip)]
    pub output: String,
    /// The number of bytes omitted from the middle of `output`.
    pub omitted_bytes: usize,
    pub tests: TestResults,
    /// Set for `test`. Unlike `tests`, it is also loaded for a cached pass.
    pub test_summary: Option<TestSummary>,
    pub(super) failure_cause: Option<FailureCause>,
    /// Whether the command ran to its end, and left `.git` and `.kova` alone.
    pub(super) has_exited: bool,
    pub seconds: f64,
}

/// Why a command did not pass, if that is known. A timeout or a signal has no known cause.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum FailureCause {
    /// It ran to completion and exited with a nonzero status, or a test failed.
    Code,
    /// It did not start, or it needs something that the sandbox or the machine lacks.
    Environment,
}

impl CommandRun {
    pub fn from_outcome(name: &str, command: &impl Display, outcome: JobOutcome) -> Self {
        let JobOutcome { exit, output, elapsed, environment_error, violated_integrity, .. } =
            outcome;
        let CapturedOutput { text: output, omitted_bytes } = output;
        let seconds = elapsed.as_secs_f64();
        let (verdict, status) = match &exit {
            ProcessExit::Exited(0) if environment_error.is_none() => {
                (Verdict::Pass, format!("passed in {seconds:.1}s"))
            }
            ProcessExit::Exited(code) => (Verdict::Fail, format!("exited {code}")),
            ProcessExit::Signalled(signal) => {
                (Verdict::Fail, format!("was killed by signal {signal}"))
            }
            ProcessExit::TimedOut => (Verdict::Fail, format!("timed out after {seconds:.1}s")),
            ProcessExit::NotStarted(error) => {
                (Verdict::Undecided, format!("did not start: {error}"))
            }
        };
        let summary = format!("`{command}` {status}");
        let mut result = CheckResult::new(name, CheckKind::Command, verdict, summary);
        result.could_not_run = matches!(exit, ProcessExit::NotStarted(_));
        let failure_cause = if environment_error.is_some() || result.could_not_run {
            Some(FailureCause::Environment)
        } else {
            matches!(exit, ProcessExit::Exited(1..)).then_some(FailureCause::Code)
        };
        if !result.is_pass() {
            result.output = format_tail(&redact_output(&output));
            result.hint = environment_error.as_deref().map(redact_output).or_else(|| {
                let action = match exit {
                    ProcessExit::TimedOut => "if it needs longer, raise `timeout`",
                    ProcessExit::NotStarted(_) => "install it, or fix `run`",
                    ProcessExit::Exited(_) | ProcessExit::Signalled(_) => return None,
                };
                Some(format!("{action} in [checks.{name}]"))
            });
        }
        let has_exited = matches!(exit, ProcessExit::Exited(_)) && !violated_integrity;
        Self { output, omitted_bytes, failure_cause, has_exited, seconds, ..result.into() }
    }

    pub fn is_new_pass(&self) -> bool {
        self.result.is_pass() && !self.result.cached
    }

    pub fn has_environment_failure(&self) -> bool {
        self.failure_cause == Some(FailureCause::Environment)
    }

    pub fn cached(name: &str, summary: &str) -> Self {
        let result = CheckResult::new(name, CheckKind::Command, Verdict::Pass, summary);
        CheckResult { cached: true, ..result }.into()
    }

    pub fn skipped(name: &str, need: &str) -> Self {
        let summary = format!("not run: it needs {need}");
        CheckResult::new(name, CheckKind::Command, Verdict::Undecided, summary).into()
    }
}

impl From<CheckResult> for CommandRun {
    fn from(result: CheckResult) -> Self {
        let (output, omitted_bytes, tests, test_summary, failure_cause, has_exited, seconds) =
            Default::default();
        Self {
            result,
            output,
            omitted_bytes,
            tests,
            test_summary,
            failure_cause,
            has_exited,
            seconds,
        }
    }
}

pub(super) fn format_tail(output: &str) -> String {
    let mut lines: Vec<_> = output.trim_end().rsplit('\n').take(MAX_TAIL_LINES).collect();
    lines.reverse();
    let truncate = |line| truncate_with_marker(line, MAX_LINE_BYTES, "…");
    lines.into_iter().map(truncate).collect::<Vec<_>>().join("\n")
}
