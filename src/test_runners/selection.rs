//! The tests that one run executes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{TestCase, TestResults};

/// An adapter may run more tests than it is asked to, if its runner cannot express the selection.
/// With a selection, a runner that is left with no test must not fail, so that a wrapper continues.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestSelection {
    #[default]
    All,
    /// The tests that match any filter. The runner should not load other files, and should not
    /// stop at the first failure.
    Only(Vec<TestFilter>),
    /// All but these tests. An entry with no `names` excludes its whole file. An entry that has
    /// not failed only saves time, and may run if the runner's exit status can depend on it.
    Except(Vec<TestCase>),
}

/// At least one field is set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TestFilter {
    /// Equal to [`TestCase::path`].
    pub path: Option<String>,
    /// Equal to any of [`TestCase::names`].
    pub name: Option<String>,
}

impl TestSelection {
    pub fn from_filters(filters: impl IntoIterator<Item = TestFilter>) -> Self {
        Self::Only(BTreeSet::from_iter(filters).into_iter().collect())
    }

    /// Selects `cases`. A failure that belongs to no file requires all tests.
    pub fn from_cases<'a>(cases: impl IntoIterator<Item = &'a TestCase>) -> Self {
        let filters: Vec<_> = cases.into_iter().map(TestFilter::from).collect();
        match filters.iter().any(|filter| filter.path.is_none() && filter.name.is_none()) {
            true => Self::All,
            false => Self::from_filters(filters),
        }
    }

    pub fn from_exclusions<'a>(cases: impl IntoIterator<Item = &'a TestCase>) -> Self {
        let exclusions: Vec<_> = cases.into_iter().map(TestCase::to_exclusion).collect();
        if exclusions.is_empty() { Self::All } else { Self::Except(exclusions) }
    }

    /// Whether the run that produced `results` was the whole suite, as requested or because the
    /// selection did not reach the runner.
    pub fn ran_whole_suite(&self, results: &TestResults) -> bool {
        let Self::Only(filters) = self else { return true };
        let (with_path, by_name): (Vec<_>, Vec<_>) =
            filters.iter().partition(|filter| filter.path.is_some());
        let paths: BTreeSet<_> = with_path.iter().map(|filter| &filter.path).collect();
        let is_requested = |case: &TestCase| {
            paths.contains(&case.path)
                || by_name.iter().any(|filter| filter.matches(None, &case.names))
        };
        !results.cases.iter().all(|case| case.names.is_empty() || is_requested(case))
    }
}

impl TestFilter {
    pub fn from_path(path: &str) -> Self {
        Self { path: Some(path.to_owned()), name: None }
    }

    pub fn matches(&self, path: Option<&str>, names: &[String]) -> bool {
        self.path.as_deref().is_none_or(|expected| path == Some(expected))
            && self.name.as_ref().is_none_or(|name| names.contains(name))
    }
}

impl From<&TestCase> for TestFilter {
    fn from(case: &TestCase) -> Self {
        Self { path: case.path.clone(), name: case.names.last().cloned() }
    }
}
