//! Finds a failed test's output in libtest's, and the line that says why it failed.

use std::collections::HashMap;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::libtest::{LibtestRun, LogEntry};
use crate::test_runners::records::Record;
use crate::test_runners::wrapper::RecordWriter;
use crate::test_runners::{TestCase, TestOutcome};

static SECTION_BOUNDARY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(?:---- (?<name>.+) stdout ----|failures:)$").expect("valid regex")
});
static PANIC: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"panicked at .+:\n(?<message>.*)(?:\n +left: (?<left>.*)\n +right: (?<right>.*))?";
    Regex::new(pattern).expect("valid regex")
});
static ERROR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^[Ee]rror(?:\[\w+\])?: .*").expect("valid regex"));

/// Each test's output in one run.
pub struct TestOutputs<'a> {
    sections: HashMap<&'a str, &'a str>,
    stderr: &'a str,
}

impl<'a> TestOutputs<'a> {
    pub fn parse(run: &'a LibtestRun) -> Self {
        let boundaries: Vec<_> = SECTION_BOUNDARY.captures_iter(&run.stdout).collect();
        let sections = boundaries.array_windows().filter_map(|[header, next]| {
            let range = header.get_match().end()..next.get_match().start();
            Some((header.name("name")?.as_str(), &run.stdout[range]))
        });
        Self { sections: sections.collect(), stderr: &run.stderr }
    }

    /// Returns `case` with the result in `entry`.
    pub fn complete_case(&self, case: &TestCase, entry: LogEntry) -> TestCase {
        let output = self.sections.get(entry.name.as_str()).copied();
        let output = output.filter(|output| !output.trim().is_empty());
        create_case(
            case,
            entry.outcome,
            entry.message,
            output.unwrap_or_else(|| self.find_uncaptured_panic(&entry.name)),
        )
    }

    /// With `--nocapture`, a panic is on stderr.
    fn find_uncaptured_panic(&self, name: &str) -> &'a str {
        let start = self.stderr.rfind(&format!("thread '{name}' ")).unwrap_or(self.stderr.len());
        self.stderr[start..].split("\nthread '").next().unwrap_or_default()
    }
}

/// `message` is libtest's, and may be empty. `output` is the test's.
pub fn create_case(
    case: &TestCase,
    outcome: TestOutcome,
    message: String,
    output: &str,
) -> TestCase {
    if outcome != TestOutcome::Failed {
        return TestCase { outcome, message, ..case.clone() };
    }
    let message = match message.split_whitespace().collect::<Vec<_>>().join(" ") {
        message if message.is_empty() => summarize_output(output),
        message => message,
    };
    TestCase { outcome, message, details: output.to_owned(), ..case.clone() }
}

/// Records that the process ended during the test `case`.
pub fn write_crash(records: &mut RecordWriter, case: &TestCase, run: &LibtestRun) -> Result<()> {
    if run.status.success() {
        // The exit status hides the failure, so the run as a whole is incomplete.
        return records.write(&Record::Begin(case.clone()));
    }
    let reason = run.stderr.lines().rfind(|line| line.starts_with("fatal runtime error: "));
    let message = reason.map_or_else(
        || format!("the process ended during this test ({})", run.status),
        str::to_owned,
    );
    records.write_case(create_case(case, TestOutcome::Failed, message, &run.stderr))
}

fn summarize_output(output: &str) -> String {
    // The test may have caught an earlier panic.
    if let Some(panic) = PANIC.captures_iter(output).last() {
        let operands = panic.name("left").zip(panic.name("right"));
        let suffix = operands
            .map(|(left, right)| format!(" (left: {}, right: {})", left.as_str(), right.as_str()));
        return panic["message"].to_owned() + &suffix.unwrap_or_default();
    }
    let line = ERROR.find(output).map(|found| found.as_str());
    line.or_else(|| output.trim().lines().next()).unwrap_or("the test failed").to_owned()
}
