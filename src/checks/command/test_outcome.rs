//! Combines the exit status of the test command with the outcome of each test.

use super::outcome::{FailureCause, format_tail};
use super::{BUILD_CHECK, CommandRun};
use crate::config::{PROJECT_CONFIG_PATH, UserConfig};
use crate::pipeline::{CheckKind, CheckResult, TEST_CHECK, TestCounts, Verdict};
use crate::secrets::redact_output;
use crate::test_runners::{TestCase, TestOutcome, TestResults, TestSelection};
use crate::text::format_count;

/// The number of failures whose traceback is shown.
const MAX_DETAILED_FAILURES: usize = 3;
const EXCERPT_END_LINES: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestRunOutcome {
    Passed,
    Failed,
    DidNotBuild,
    /// A timeout, a signal, a missing program, a failed download or a sandbox error.
    Inconclusive,
}

impl CommandRun {
    /// For the run of `test`, or of the first of its needs that failed.
    pub fn get_test_outcome(&self) -> TestRunOutcome {
        match self.result.name.as_str() {
            _ if self.result.is_pass() => TestRunOutcome::Passed,
            _ if self.failure_cause != Some(FailureCause::Code) => TestRunOutcome::Inconclusive,
            TEST_CHECK => TestRunOutcome::Failed,
            BUILD_CHECK => TestRunOutcome::DidNotBuild,
            _ => TestRunOutcome::Inconclusive,
        }
    }

    /// A pass needs exit status 0, complete results, no failed test and at least one passed test.
    pub(super) fn with_results(mut self, results: TestResults, selection: &TestSelection) -> Self {
        (self.test_summary, self.tests) = (Some(results.to_summary()), results);
        if !self.tests.is_reported() {
            return self;
        }
        let (counts, exits_zero) = (self.tests.count_outcomes(), self.result.is_pass());
        let failures: Vec<_> = self.tests.iter_failures().cloned().collect();
        if !self.has_exited {
            let CheckResult { evidence, messages, .. } = self.to_failing_result(&failures);
            (self.result.evidence, self.result.messages) = (evidence, messages);
        } else if !failures.is_empty() {
            self.failure_cause = Some(FailureCause::Code);
            self.result = self.to_failing_result(&failures);
            if exits_zero {
                self.result.summary += ", although the command exited 0";
            }
        } else if !self.tests.problems.is_empty() {
            self.fail_as_incomplete(self.tests.problems.join("; "));
        } else if counts.passed == 0 && *selection == TestSelection::All {
            let skipped = format!("all {} tests were skipped", counts.skipped);
            self.fail_as_incomplete(if counts.total == 0 {
                "no test ran".to_owned()
            } else {
                skipped
            });
            self.result = self.add_hidden_variables(self.result.clone());
        } else if exits_zero {
            self.result = self.to_passing_result();
        } else {
            self.result.summary +=
                &format!(", although no test failed ({})", format_counts(counts));
        }
        self
    }

    pub fn with_cached_results(self, tests: TestResults) -> Self {
        Self { tests, ..self }
    }

    pub fn to_passing_result(&self) -> CheckResult {
        let counts = TestCounts { failed: 0, ..self.tests.count_outcomes() };
        let summary = format!("{} in {:.1}s", format_counts(counts), self.seconds);
        self.add_hidden_variables(CheckResult::new(
            TEST_CHECK,
            CheckKind::Command,
            Verdict::Pass,
            summary,
        ))
    }

    /// Lists `failures` with their messages, and then the tracebacks of the first ones.
    pub fn to_failing_result(&self, failures: &[TestCase]) -> CheckResult {
        let counts = TestCounts { failed: failures.len(), ..self.tests.count_outcomes() };
        let summary = format!("{} in {:.1}s", format_counts(counts), self.seconds);
        let detailed =
            failures.iter().filter(|case| !case.details.is_empty()).take(MAX_DETAILED_FAILURES);
        let format_details = |case: &TestCase| {
            format!("{}:\n{}", redact_output(&case.id), format_excerpt(&case.details))
        };
        let mut output = detailed.map(format_details).collect::<Vec<_>>().join("\n\n");
        if output.is_empty() {
            output = format_tail(&redact_output(&self.output));
        }
        let hint = failures.iter().find_map(|case| case.environment_error.clone());
        let result = CheckResult::new(TEST_CHECK, CheckKind::Command, Verdict::Fail, summary);
        CheckResult { output, hint, ..result.evidence(self.tests.problems.clone()) }
            .tests(failures.iter().map(|case| (case.id.clone(), case.message.clone())))
    }

    /// Returns the first line of a failed build that reports an error.
    pub fn find_first_error(&self) -> String {
        let mut lines = self.output.lines().chain(self.result.output.lines());
        let is_error = |line: &&str| line.to_lowercase().contains("error") || line.contains(".go:");
        let line = lines.find(is_error).unwrap_or("does not build");
        format_tail(&redact_output(anstream::adapter::strip_str(line).to_string().trim()))
    }

    fn fail_as_incomplete(&mut self, cause: String) {
        if self.result.is_pass() {
            self.result.verdict = Verdict::Fail;
            self.result.output = format_tail(&redact_output(&self.output));
            self.result.summary = format!("{cause}, although the command exited 0");
            self.result.hint = Some(format!(
                "fix the tests or the command; if its exit status should decide alone, set \
                 `read_results = false` under [tests] in {PROJECT_CONFIG_PATH}"
            ));
        } else {
            self.result.summary += &format!(": {cause}");
        }
    }

    fn add_hidden_variables(&self, result: CheckResult) -> CheckResult {
        let skipped = self.tests.cases.iter().filter(|case| case.outcome == TestOutcome::Skipped);
        let hidden: Vec<_> = skipped
            .filter_map(|case| Some((case.id.clone(), case.environment_error.clone()?)))
            .collect();
        if hidden.is_empty() {
            return result;
        }
        let (tests, path) = (format_count(hidden.len(), "test"), UserConfig::format_path());
        result
            .tests(hidden)
            .hint(format!("to run {tests}, list the variable under `[allow]` `env` in {path}"))
    }
}

/// Keeps both ends, because runners differ in where they print the cause.
fn format_excerpt(details: &str) -> String {
    let mut lines: Vec<_> = details.trim_end().lines().collect();
    if lines.len() > 2 * EXCERPT_END_LINES + 1 {
        lines.splice(EXCERPT_END_LINES..lines.len() - EXCERPT_END_LINES, ["…"]);
    }
    format_tail(&lines.join("\n"))
}

/// Returns "1 failed, 412 passed, 3 skipped", without the failed and skipped counts that are 0.
fn format_counts(TestCounts { passed, failed, skipped, .. }: TestCounts) -> String {
    let failed = if failed > 0 { format!("{failed} failed, ") } else { String::new() };
    let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
    format!("{failed}{passed} passed{skipped}")
}
