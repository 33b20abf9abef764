//! The outcome of each test in one run of the test command.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::pipeline::{TestCounts, TestFinding, TestRole, TestSummary};

/// Bounds the memory of a run in which many tests fail. Later failures keep only their message.
const MAX_DETAILS_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TestResults {
    /// The runners that started. Empty if the command's results are unknown.
    pub runners: BTreeSet<String>,
    pub cases: Vec<TestCase>,
    /// Why `cases` may be incomplete: each is a sentence that names the runner or the report.
    pub problems: Vec<String>,
    /// Tests that the runner's own settings exclude, if it reports those.
    pub deselected: Vec<TestCase>,
    #[serde(skip)]
    details_bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestCase {
    /// The same in every run, checkout and selection, and when lines move.
    pub id: String,
    /// The file that the runner loaded the test from, relative to the project.
    pub path: Option<String>,
    /// The enclosing modules, classes or suites and then the test, as the source declares them,
    /// without parameters. Empty for a failure of a whole file, such as an import or compile error.
    pub names: Vec<String>,
    pub outcome: TestOutcome,
    /// The reason for a failure or a skip. Only its first line is shown.
    pub message: String,
    /// A failure's traceback and captured output.
    pub details: String,
    pub microseconds: Option<u64>,
    /// Set by kova if the sandbox or the machine probably caused the failure or the skip.
    pub environment_error: Option<String>,
    /// The number of earlier cases that the runner reported under the same id.
    pub duplicate_index: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestOutcome {
    Passed,
    /// Failed, and then passed when the runner retried it.
    PassedOnRetry,
    #[default]
    Failed,
    /// Includes a test that is marked as an expected failure or as to do.
    Skipped,
}

impl TestCase {
    pub fn is_failed(&self) -> bool {
        self.outcome == TestOutcome::Failed
    }

    pub fn is_passed(&self) -> bool {
        matches!(self.outcome, TestOutcome::Passed | TestOutcome::PassedOnRetry)
    }

    /// Whether this is the failure of a whole file, such as an import or compile error.
    pub fn is_load_error(&self) -> bool {
        self.is_failed() && self.names.is_empty()
    }

    /// Returns the entry of [`super::TestSelection::Except`] for this test.
    pub fn to_exclusion(&self) -> Self {
        let suffix = format_duplicate_suffix(self.duplicate_index);
        let id = self.id.strip_suffix(&suffix).unwrap_or(&self.id).to_owned();
        Self {
            id,
            path: self.path.clone(),
            names: self.names.clone(),
            outcome: self.outcome,
            ..Self::default()
        }
    }

    pub fn to_finding(&self, role: TestRole) -> TestFinding {
        let Self { id, path, message, .. } = self;
        TestFinding { id: id.clone(), path: path.clone(), role, message: message.clone() }
    }
}

impl TestResults {
    pub fn add_case(&mut self, mut case: TestCase) {
        if self.details_bytes > MAX_DETAILS_BYTES {
            case.details = String::new();
        }
        self.details_bytes += case.details.len();
        self.cases.push(case);
    }

    /// Whether a runner reported. Otherwise only the command's exit status is known.
    pub fn is_reported(&self) -> bool {
        !self.runners.is_empty() || !self.problems.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        !self.runners.is_empty() && self.problems.is_empty()
    }

    pub fn iter_failures(&self) -> impl Iterator<Item = &TestCase> {
        self.cases.iter().filter(|case| case.is_failed())
    }

    pub fn index_by_id(&self) -> HashMap<&str, &TestCase> {
        self.cases.iter().map(|case| (case.id.as_str(), case)).collect()
    }

    pub fn count_outcomes(&self) -> TestCounts {
        let passed = self.cases.iter().filter(|case| case.is_passed()).count();
        let (total, failed) = (self.cases.len(), self.iter_failures().count());
        TestCounts { total, passed, failed, skipped: total - passed - failed }
    }

    /// Returns the runners and the counts, with no roles.
    pub fn to_summary(&self) -> TestSummary {
        let runners = Vec::from_iter(self.runners.iter().map(String::as_str)).join(", ");
        TestSummary {
            runner: Some(runners).filter(|runners| !runners.is_empty()),
            counts: self.is_reported().then(|| self.count_outcomes()),
            cases: Vec::new(),
        }
    }

    /// Adds a later run. Its outcomes and its problems replace the earlier ones.
    pub fn merge(&mut self, later: Self) {
        let later_ids: HashSet<_> = later.cases.iter().map(|case| &case.id).collect();
        self.cases.retain(|case| !later_ids.contains(&case.id));
        self.cases.extend(later.cases);
        self.runners.extend(later.runners);
        self.deselected.extend(later.deselected);
        self.problems = later.problems;
    }

    /// Makes the ids unique. Runners allow several tests with one name.
    pub(super) fn number_duplicates(&mut self) {
        let mut counts = HashMap::<&str, u32>::new();
        let count_earlier = |id| *counts.entry(id).and_modify(|count| *count += 1).or_default();
        let indices: Vec<_> = self.cases.iter().map(|case| &*case.id).map(count_earlier).collect();
        for (case, index) in self.cases.iter_mut().zip(indices) {
            case.duplicate_index = index;
            case.id += &format_duplicate_suffix(index);
        }
    }
}

fn format_duplicate_suffix(index: u32) -> String {
    if index == 0 { String::new() } else { format!(" #{}", index + 1) }
}
