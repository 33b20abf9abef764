//! Finds the line that says why a Go test failed or was skipped.

use super::test_stream::{LOG_ENTRY, TestState};
use crate::test_runners::TestOutcome;

const MAX_JOINED_LINES: usize = 4;

/// Returns the runtime's reason for ending the process.
pub fn find_panic(output: &str) -> Option<&str> {
    let line = output
        .lines()
        .find(|line| line.starts_with("panic: ") || line.starts_with("fatal error: "))?;
    line.split(" [recovered").next()
}

/// `later_tests` started after `test`, and so include its subtests.
pub fn summarize_test(test: &TestState, later_tests: &[TestState]) -> String {
    let summarize_subtest = || {
        let prefix = format!("{}/", test.name);
        let is_failed_subtest = |other: &TestState| {
            other.name.starts_with(&prefix) && other.outcome == Some(TestOutcome::Failed)
        };
        let index = later_tests.iter().position(is_failed_subtest)?;
        Some(summarize_test(&later_tests[index], &later_tests[index + 1..]))
    };
    // The output does not distinguish `t.Log` from `t.Error`, but `t.Fatal` and `t.Skip` are last.
    let last_entry = LOG_ENTRY.find_iter(&test.log).last().map(|prefix| &test.log[prefix.end()..]);
    if test.outcome == Some(TestOutcome::Skipped) {
        return join_lines(last_entry.unwrap_or_default());
    }
    // An example has no log, and prints `got:` and `want:`.
    summarize_subtest().unwrap_or_else(|| match join_lines(last_entry.unwrap_or(&test.output)) {
        message if message.is_empty() => "the test failed".to_owned(),
        message => message,
    })
}

/// Joins the first lines of `text`, without the lines of testify that only locate the failure.
pub fn join_lines(text: &str) -> String {
    let text = text.split_once("\tError: ").map_or(text, |(_, error)| error);
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let lines = lines.take_while(|line| *line != "Diff:" && !line.starts_with("Test: "));
    lines.take(MAX_JOINED_LINES).collect::<Vec<_>>().join(" ")
}
