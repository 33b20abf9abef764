//! Finds skipped, removed and weakened tests from runs of the whole suite, for tests whose source
//! kova cannot find or parse.

use std::collections::HashSet;

use anyhow::Result;

use super::SuiteEvaluator;
use crate::checks::command::RunLocation;
use crate::checks::format_skip;
use crate::pipeline::TestRole;
use crate::syntax::Language;
use crate::test_runners::{TestCase, TestOutcome, TestResults, TestSelection};

pub fn has_unparsed_tests(results: &TestResults) -> bool {
    let is_parsed = |case: &TestCase| {
        let language = case.path.as_deref().and_then(Language::from_path);
        language.is_some_and(|language| !matches!(language, Language::C | Language::Cpp))
    };
    // A few such tests, such as doctests in text files, are not worth a run of the whole suite.
    let tests = results.cases.iter().filter(|case| !case.names.is_empty());
    tests.clone().any(|case| case.path.is_none()) || !tests.clone().any(is_parsed)
}

impl SuiteEvaluator<'_> {
    pub(super) fn compare_whole_suites(&mut self, results: &TestResults) -> Result<()> {
        let base =
            self.runner.run_tests_or_load(self.context.base, &TestSelection::All, false)?.tests;
        let (on_base, now) = (base.index_by_id(), results.index_by_id());
        let tree = self.restore_base_tests()?;
        let old = match tree == *self.tree || !self.has_removed_test_lines()? {
            true => TestResults::default(),
            false => {
                self.runner.run_tests(RunLocation::Checkout(&tree), &TestSelection::All)?.tests
            }
        };
        let old = old.index_by_id();
        let classified = self.findings.iter().filter(|finding| finding.role <= TestRole::Red);
        let classified_ids: HashSet<_> = classified.map(|finding| finding.id.clone()).collect();

        for case in results.cases.iter().filter(|case| !classified_ids.contains(&case.id)) {
            let before = on_base.get(&*case.id).map(|case| case.outcome);
            let reason = match (before, case.outcome, old.get(&*case.id)) {
                (Some(TestOutcome::Skipped), ..) => continue,
                (None, TestOutcome::Skipped, _) => "is new, and",
                (_, TestOutcome::Skipped, _) => "ran on the base, and now",
                // The base may have stopped before the test.
                (None | Some(TestOutcome::Passed), _, Some(old)) if old.is_failed() => {
                    self.add_replaced_test(old, TestRole::Changed);
                    continue;
                }
                _ => continue,
            };
            self.add_review_item(
                case,
                TestRole::Skipped,
                format!("{reason} {}", format_skip(&case.message)),
            );
        }
        let has_run =
            |case: &&TestCase| case.outcome != TestOutcome::Skipped && !case.names.is_empty();
        for case in base.cases.iter().filter(has_run).filter(|case| !now.contains_key(&*case.id)) {
            match old.get(&*case.id) {
                Some(old) if old.is_failed() && case.is_passed() => {
                    self.add_replaced_test(old, TestRole::Removed)
                }
                Some(old) => self.findings.push(old.to_finding(TestRole::Removed)),
                None => {
                    let reason = format!("ran on the base, and now {}", format_skip(""));
                    self.add_review_item(case, TestRole::Skipped, reason);
                }
            }
        }
        Ok(())
    }

    fn has_removed_test_lines(&self) -> Result<bool> {
        Ok(!self.diff.changes.list_removed_lines(self.context)?.is_empty())
    }
}
