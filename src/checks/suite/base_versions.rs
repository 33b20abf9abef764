//! Runs the base's version of each edited or removed test on the new code. If it fails there, and
//! no red test replaces it, the edit may hide a regression.

use std::collections::HashSet;

use anyhow::Result;

use super::SuiteEvaluator;
use crate::checks::command::RunLocation;
use crate::checks::test_changes::read_change_texts;
use crate::checks::test_diff::{SourceTest, TestDiff, TestEdit};
use crate::checks::{ChangeContext, TestChanges};
use crate::pipeline::{TestFinding, TestRole, TreeId};
use crate::plan::contains_word;
use crate::syntax::list_definitions;
use crate::test_runners::{TestCase, TestOutcome, TestResults, TestSelection};

const MISSING_NAME_MESSAGES: [&str; 4] =
    ["has no attribute", "cannot import name", "is not a function", "is not a constructor"];

impl SuiteEvaluator<'_> {
    pub(super) fn run_base_versions(&mut self, results: &TestResults) -> Result<()> {
        let (changed, removed) = list_replaced_tests(self.diff, &self.findings, results);
        if changed.is_empty() && removed.is_empty() {
            return Ok(());
        }
        let selection = TestSelection::from_filters(
            changed.iter().chain(&removed).map(|test| test.to_filter()),
        );
        let tree = self.restore_base_tests()?;
        let old = self.runner.run_tests(RunLocation::Checkout(&tree), &selection)?.tests;

        let (diff, now) = (self.diff, results.index_by_id());
        let find_role = |case: &TestCase| {
            let is_removed =
                |test: &SourceTest| test.to_filter().matches(case.path.as_deref(), &case.names);
            match diff.find_test(case) {
                _ if case.outcome == TestOutcome::Skipped || case.names.is_empty() => None,
                Some((test, _)) if changed.contains(&test) => Some(TestRole::Changed),
                _ if !now.contains_key(&*case.id) && removed.iter().any(is_removed) => {
                    Some(TestRole::Removed)
                }
                _ => None,
            }
        };
        let cases: Vec<_> =
            old.cases.iter().filter_map(|case| Some((case, find_role(case)?))).collect();
        // The old versions that no longer compile or import.
        let is_unloaded = |test: &&SourceTest| {
            old.cases
                .iter()
                .all(|case| case.names.is_empty() || case.path.as_deref() != Some(test.path))
        };
        let unloaded =
            removed.iter().filter(is_unloaded).filter(|test| test.definition.name.is_some());
        let unloaded: Vec<_> = unloaded
            .map(|test| test.to_case(TestOutcome::Failed, "").to_finding(TestRole::Removed))
            .collect();
        self.findings.extend(unloaded);
        self.findings.extend(cases.iter().map(|(case, role)| case.to_finding(*role)));

        let mut failed = cases;
        failed.retain(|(case, _)| case.is_failed());
        // In a compiled language, such a test does not compile.
        if failed.iter().any(|(case, _)| reports_missing_name(&case.message)) {
            let names = self.list_deleted_names()?;
            failed.retain(|(case, _)| {
                !(reports_missing_name(&case.message)
                    && names.iter().any(|name| contains_word(name, &case.message)))
            });
        }
        if failed.is_empty() {
            return Ok(());
        }
        let on_base = self.runner.run_tests_or_load(self.context.base, &selection, false)?.tests;
        let on_base = on_base.index_by_id();
        for (case, role) in failed {
            if on_base.get(&*case.id).is_some_and(|case| case.is_passed()) {
                self.add_replaced_test(case, role);
            }
        }
        Ok(())
    }

    /// Lists the functions, types and variables that the change deletes from the code.
    fn list_deleted_names(&self) -> Result<Vec<String>> {
        let code = &self.diff.changes.code;
        let texts = read_change_texts(self.context.repo, code)?;
        let [before, after] = [0, 1].map(|side| {
            let files = code.iter().zip(texts.as_chunks::<2>().0);
            let definitions =
                files.flat_map(|(change, texts)| list_definitions(&change.path, &texts[side]));
            definitions.map(|definition| definition.name).collect::<HashSet<_>>()
        });
        Ok(before.difference(&after).cloned().collect())
    }

    /// Returns the complete change with the base's version of each test file.
    pub(super) fn restore_base_tests(&self) -> Result<TreeId> {
        let undone: Vec<_> =
            self.context.changes.iter().map(|change| change.to_inverse()).collect();
        let context = ChangeContext { base: self.tree, ..self.context };
        let mut old_tests = TestChanges::classify(context, &undone)?;
        // New fixtures and helpers stay, because the new code may need them.
        old_tests.files.retain(|change| change.after.is_some());
        // The inline tests of a deleted file cannot compile, and would stop the others.
        old_tests.inline.retain(|file| file.change.before.is_some());
        old_tests.apply_to_base(context)
    }

    /// `case` is the base's version, which passed there and fails on the new code.
    pub(super) fn add_replaced_test(&mut self, case: &TestCase, role: TestRole) {
        let action = if role == TestRole::Removed { "removed" } else { "edited" };
        let reason =
            format!("was {action}, and its version on the base now fails: {}", case.message);
        self.findings.retain(|finding| finding.id != case.id);
        self.add_review_item(case, role, reason);
    }
}

fn reports_missing_name(message: &str) -> bool {
    MISSING_NAME_MESSAGES.iter().any(|text| message.contains(text)) && !message.contains("NoneType")
}

/// Returns the edited tests that have no red case, and the removed tests.
fn list_replaced_tests<'a>(
    diff: &'a TestDiff,
    findings: &[TestFinding],
    results: &TestResults,
) -> (Vec<SourceTest<'a>>, Vec<SourceTest<'a>>) {
    let red = findings.iter().filter(|finding| finding.role == TestRole::Red);
    let red_ids: HashSet<_> = red.map(|finding| &finding.id).collect();
    let (mut red_tests, mut dynamic_paths) = (Vec::new(), Vec::new());
    for case in results.cases.iter().filter(|case| red_ids.contains(&case.id)) {
        match diff.find_test(case) {
            Some((test, _)) => red_tests.push(test),
            None => dynamic_paths.extend(case.path.as_deref()),
        }
    }
    let changed = diff
        .iter_written()
        .filter(|(test, edit)| *edit == TestEdit::Changed && !red_tests.contains(test));
    // Without a name, an edit looks like a removal and an addition.
    let removed = diff
        .iter_removed()
        .filter(|test| test.definition.name.is_some() || !dynamic_paths.contains(&test.path));
    (changed.map(|(test, _)| test).collect(), removed.collect())
}
