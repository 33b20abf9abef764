//! Finds the tests that the change stops from running, whether skipped or deselected.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use rayon::prelude::*;

use super::SuiteEvaluator;
use crate::checks::command::{RunLocation, TestRunOutcome};
use crate::checks::format_skip;
use crate::checks::range::is_runner_file;
use crate::checks::test_changes::may_contain_inline_tests;
use crate::checks::test_diff::{SourceTest, TestEdit};
use crate::pipeline::TestRole;
use crate::syntax::Language;
use crate::syntax::test_definitions::list_test_definitions;
use crate::test_runners::{TestCase, TestFilter, TestOutcome, TestResults, TestSelection};

/// Bounds the memory of the sources that are parsed together.
const FILES_PER_BATCH: usize = 1000;

impl SuiteEvaluator<'_> {
    pub(super) fn classify_skips(&mut self, results: &TestResults) -> Result<()> {
        let skipped = results.cases.iter().filter(|case| case.outcome == TestOutcome::Skipped);
        let candidates = skipped
            .cloned()
            .chain(self.list_unreported_tests(results)?)
            .filter(|case| !self.skipped_red_tests.contains(&TestFilter::from(case)));
        let (added, existing): (Vec<_>, Vec<_>) =
            candidates.partition(|case| self.diff.find_edit(case) == Some(TestEdit::Added));
        for case in added {
            let reason = format!("is new, and {}", format_skip(&case.message));
            self.add_review_item(&case, TestRole::Skipped, reason);
        }
        if existing.is_empty() {
            return Ok(());
        }
        let existing = self.replace_moved_tests(existing, results);
        let selection = TestSelection::from_cases(&existing);
        let base = self.runner.run_tests(RunLocation::Checkout(self.context.base), &selection)?;
        let now = results.index_by_id();
        if !base.tests.is_reported() || base.get_test_outcome() == TestRunOutcome::Inconclusive {
            for case in existing.iter().filter(|case| now.contains_key(&*case.id)) {
                let reason =
                    format!("{}; it cannot be run on the base", format_skip(&case.message));
                self.add_review_item(case, TestRole::Skipped, reason);
            }
            return Ok(());
        }
        let reported_tests: HashSet<_> =
            results.cases.iter().map(|case| (&case.path, &case.names)).collect();
        let candidates: HashSet<_> =
            existing.iter().map(|case| (&case.path, case.names.last())).collect();
        for case in base.tests.cases.iter().filter(|case| !case.names.is_empty()) {
            let is_candidate = || {
                let has_name = |name| candidates.contains(&(&case.path, name));
                has_name(None) || case.names.iter().map(Some).any(has_name)
            };
            let message = match now.get(&*case.id) {
                _ if case.outcome == TestOutcome::Skipped => continue,
                Some(now) if now.outcome == TestOutcome::Skipped => &now.message,
                None if !reported_tests.contains(&(&case.path, &case.names)) && is_candidate() => {
                    ""
                }
                _ => continue,
            };
            let reason = format!("ran on the base, and now {}", format_skip(message));
            let case = TestCase { message: message.to_owned(), ..case.clone() };
            self.add_review_item(&case, TestRole::Skipped, reason);
        }
        Ok(())
    }

    /// The base has a moved test under its old path, so that is the case to run there.
    fn replace_moved_tests(&self, cases: Vec<TestCase>, results: &TestResults) -> Vec<TestCase> {
        // Such a test still runs, with other parameters or in a subclass.
        let executed_names: HashSet<_> = results
            .cases
            .iter()
            .filter(|case| {
                case.outcome != TestOutcome::Skipped && self.diff.is_in_changed_file(case)
            })
            .filter_map(|case| case.names.last())
            .collect();
        let replace = |case: TestCase| {
            let is_executed = case.names.last().is_some_and(|name| executed_names.contains(name));
            match self.diff.find_origin(&case) {
                Some(origin) if !is_executed && case.path.as_deref() != Some(origin.path) => {
                    origin.to_case(TestOutcome::Skipped, &case.message)
                }
                _ => case,
            }
        };
        cases.into_iter().map(replace).collect()
    }

    /// Whether the change has only tests, documentation and source code that no runner configures.
    fn keeps_runner_settings(&self) -> bool {
        let config = self.context.config;
        let is_ordinary = |path: &str| {
            let is_source = Language::from_path(path).is_some() && !path.ends_with("conftest.py");
            (is_source || config.scope.is_allowed(path)) && !is_runner_file(config, path)
        };
        !self.diff.has_support_changes
            && self.context.changes.iter().all(|change| is_ordinary(&change.path))
    }

    /// Lists the tests that are in the source and that the runner did not report.
    fn list_unreported_tests(&self, results: &TestResults) -> Result<Vec<TestCase>> {
        let mut reported = HashMap::<&str, HashSet<&str>>::new();
        // Collecting them again on the base can take as long as the suite.
        let deselected =
            results.deselected.iter().filter(|case| !self.diff.is_in_changed_file(case));
        let deselected = self.keeps_runner_settings().then_some(deselected).into_iter().flatten();
        for case in results.cases.iter().chain(deselected) {
            let names = case.names.iter().map(String::as_str);
            reported.entry(case.path.as_deref().unwrap_or_default()).or_default().extend(names);
        }
        let unloaded: HashSet<_> = results
            .cases
            .iter()
            .filter(|case| case.names.is_empty())
            .filter_map(|case| case.path.as_deref())
            .collect();
        let all_names: HashSet<_> = reported.values().flatten().copied().collect();
        // Tests in another language belong to a runner that the command does not start.
        let languages: Vec<_> =
            reported.keys().filter_map(|path| Language::from_path(path)).collect();
        let repo = self.context.repo;
        let mut files = repo.list_files(self.tree)?;
        files.retain(|file| {
            (self.context.config.tests.paths.matches(&file.path)
                || may_contain_inline_tests(&file.path))
                && !unloaded.contains(&*file.path)
                && Language::from_path(&file.path)
                    .is_some_and(|language| languages.contains(&language))
        });
        let mut unreported = Vec::new();
        for files in files.chunks(FILES_PER_BATCH) {
            let texts =
                repo.read_blob_texts(&Vec::from_iter(files.iter().map(|file| Some(&file.entry))))?;
            unreported.par_extend(files.par_iter().zip(texts).flat_map_iter(|(file, text)| {
                let (path, names) = (file.path.as_str(), reported.get(&*file.path));
                let definitions = list_test_definitions(path, &text).unwrap_or_default();
                let missing =
                    definitions.into_iter().filter(move |test| match (&test.name, names) {
                        (Some(name), Some(names)) => !names.contains(name.as_str()),
                        (None, Some(_)) => false,
                        (_, None) => true,
                    });
                missing.map(move |definition| {
                    SourceTest { path, definition: &definition }.to_case(TestOutcome::Skipped, "")
                })
            }));
        }
        // A new test of a base class is reported in the file of each subclass.
        let is_inherited = |case: &TestCase| {
            case.names.len() > 1
                && self.diff.find_edit(case) == Some(TestEdit::Added)
                && case.names.last().is_some_and(|name| all_names.contains(name.as_str()))
        };
        unreported.retain(|case| !is_inherited(case));
        Ok(unreported)
    }
}
