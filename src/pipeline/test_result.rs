//! What a report says about individual tests.

use serde::{Deserialize, Serialize};

use crate::secrets::redact_output;

/// `tests` in a report's JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TestSummary {
    /// `None` if no runner reported, so that the command's exit status decided.
    pub runner: Option<String>,
    pub counts: Option<TestCounts>,
    /// Only the tests that have a role.
    pub cases: Vec<TestFinding>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestCounts {
    pub total: usize,
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestFinding {
    pub id: String,
    pub path: Option<String>,
    pub role: TestRole,
    /// Why the test failed or was skipped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// If several roles apply to a test, the first one is reported.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TestRole {
    /// Added, or ran on the base, and does not run now.
    Skipped,
    /// Has both outcomes on the same content.
    Flaky,
    /// Added, changed or named by the plan, and fails without the change.
    Red,
    /// Fails now, and did not fail on the base.
    Regressed,
    /// Fails on the base and now.
    KnownFailure,
    /// Gone from the source.
    Removed,
    /// Edited, and passes with and without the change.
    Changed,
    /// Added, and passes with and without the change.
    Guard,
}

impl TestSummary {
    /// An id can contain a test's parameters.
    #[must_use]
    pub fn redact_ids(mut self) -> Self {
        self.cases.iter_mut().for_each(|case| case.id = redact_output(&case.id));
        self
    }

    /// Keeps one role for each test, and orders the tests by role.
    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = TestFinding>) {
        self.cases.extend(findings);
        self.cases.sort_by(|a, b| (&a.id, a.role).cmp(&(&b.id, b.role)));
        self.cases.dedup_by(|a, b| a.id == b.id);
        self.cases.sort_by_key(|finding| finding.role);
    }
}
