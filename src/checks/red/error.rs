//! The reasons for which a red proof fails, with their messages and hints.

use crate::checks::{CheckInputs, format_skip};
use crate::pipeline::{BuiltinCheck, CheckResult, Verdict};
use crate::test_runners::TestCase;

pub enum RedProofError {
    NoTest,
    NeverFailed,
    BrokenByEdits,
    Flaky,
    Inconclusive(Box<CheckResult>),
    NoControl(Box<CheckResult>),
    BaseDoesNotLoad(Box<CheckResult>),
    FailsInCheckout(Box<CheckResult>),
    /// Each failure has an `environment_error`.
    Environment(Vec<TestCase>),
    /// These red tests are skipped or absent with the change.
    DidNotRun(Vec<TestCase>),
    SuiteFails,
}

impl RedProofError {
    pub fn to_result(&self, inputs: &CheckInputs) -> CheckResult {
        let (recheck, accept) = (&inputs.recheck_command, &inputs.accept_command);
        let add_test = format!(
            "write a test that fails without the change, then: {recheck}\n\
             if no test applies, put `none: <reason>` under Tests in the plan, then: {accept}"
        );
        let fail = |summary: &str, hint| BuiltinCheck::Red.fail(summary).hint(hint);
        let wrap_cause = |summary: &str, hint: &str, cause: &CheckResult| {
            let tests = cause.evidence.iter().cloned().zip(cause.messages.iter().cloned());
            CheckResult {
                name: BuiltinCheck::Red.to_string(),
                verdict: if cause.is_pass() { Verdict::Fail } else { cause.verdict },
                summary: summary.to_owned(),
                evidence: vec![cause.summary.clone()],
                messages: Vec::new(),
                hint: Some(format!("{}\nthen: {recheck}", cause.hint.as_deref().unwrap_or(hint))),
                ..cause.clone()
            }
            .tests(tests)
        };
        match self {
            Self::NoTest => fail("no test was added or changed", add_test),
            Self::NeverFailed => {
                fail("the tests never failed: they pass without the change", add_test)
            }
            Self::BrokenByEdits => fail(
                "the new tests pass on the base: the failure comes from edits that broke the code",
                format!("undo the edits and write a test that fails without them, then: {recheck}"),
            ),
            Self::Flaky => fail(
                "the tests failed once and then passed, so they are flaky",
                format!("make them fail every time, then: {recheck}"),
            ),
            Self::Inconclusive(cause) => wrap_cause(
                "the tests did not run to completion without the change, so red is not proven",
                "make them fail with an assertion",
                cause,
            ),
            Self::NoControl(cause) => wrap_cause(
                "the tests fail with or without the new tests, and the output names no new test",
                "make the test command print the names of failing tests, or write the code too: \
                 tests that pass with it and fail without it prove red",
                cause,
            ),
            Self::BaseDoesNotLoad(cause) => wrap_cause(
                "the tests do not build or load, with or without the new tests",
                "write the code too: tests that pass with it and fail without it prove red",
                cause,
            ),
            Self::FailsInCheckout(cause) => wrap_cause(
                "the tests fail in a temporary checkout even with the change, so red is not proven",
                "make them independent of the project's path, its git directory and untracked files",
                cause,
            ),
            Self::Environment(cases) => {
                let cause = cases.iter().find_map(|case| case.environment_error.as_deref());
                let hint = format!(
                    "{}\nif the missing change is the cause, write the code too\nthen: {recheck}",
                    cause.unwrap_or_default()
                );
                fail("the tests fail because of their environment, which is not red", hint)
                    .tests(cases.iter().map(|case| (case.id.clone(), case.message.clone())))
            }
            Self::DidNotRun(cases) => {
                let summary = "tests that fail without the change do not run and pass with it";
                fail(summary, format!("undo what skips or deselects them, then: {recheck}"))
                    .tests(cases.iter().map(|case| (case.id.clone(), format_skip(&case.message))))
            }
            Self::SuiteFails => fail(
                "not proven, because the tests do not pass with the change",
                format!("fix what `test` reports, then: {recheck}"),
            ),
        }
    }
}
