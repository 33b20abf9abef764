//! The `config` and `frozen-tests` checks: frozen artifacts must not change.

use std::collections::HashSet;

use anyhow::Result;

use super::test_changes::{InlineChange, contains_item, is_test_file, read_change_texts};
use super::{ChangeContext, CheckInputs, TestChanges, mod_lines, range};
use crate::config;
use crate::pipeline::{BuiltinCheck, CheckResult, NextCommand};
use crate::repo::FileChange;
use crate::syntax::inline_tests::TestItem;
use crate::syntax::test_definitions::{TestDefinition, list_test_definitions};

pub fn check_config(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    let report = || report_edit(BuiltinCheck::Config, config::PROJECT_CONFIG_PATH);
    Ok(Vec::from_iter(match &inputs.range {
        Some(range) => range::check_config(inputs, range)?,
        None => inputs.config_edited.then(report),
    }))
}

/// Returns the failure of `check` for a file at `path` that differs from its frozen version.
pub fn report_edit(check: BuiltinCheck, path: &str) -> CheckResult {
    check
        .fail_as_edited(format!("{path} has changed since it was frozen"))
        .hint(format!("undo the edit, or accept it with: {}", NextCommand::Amend))
}

pub fn check_frozen_tests(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    let check = BuiltinCheck::FrozenTests;
    inputs.check_each_plan(|_, context| {
        // A range has no freeze, but it can still exclude its own tests from the build.
        if inputs.range.is_some() {
            let unlinked = mod_lines::list_unlinked_tests(context, context.changes)?;
            let failure = check.fail("tests of this change are not compiled");
            let failure = failure.hint("restore the `mod` line");
            return Ok((!unlinked.is_empty()).then(|| failure.evidence(unlinked)));
        }
        let Some(changes) = &inputs.changes_since_freeze else { return Ok(None) };
        let additions = list_additions(context, changes)?;
        let mut changes = changes.clone();
        changes.retain(|change| !additions.contains(change));
        let violations = list_violations(context, &changes)?;
        if violations.is_empty() {
            return Ok(Some(check.pass("the frozen tests are unchanged")));
        }
        let hint = format!("undo the edit, or prove red again with: {}", inputs.accept_command);
        let failure = check.fail("the tests have changed since they were frozen");
        Ok(Some(failure.evidence(violations).hint(hint)))
    })
}

/// Lists the test files that are new since the freeze, or have only gained tests. The final check
/// runs the frozen tests without them.
pub fn list_additions(context: ChangeContext, changes: &[FileChange]) -> Result<Vec<FileChange>> {
    let is_candidate =
        |change: &&FileChange| change.after.is_some() && is_test_file(context, &change.path);
    let (mut additions, edited): (Vec<_>, Vec<_>) =
        changes.iter().filter(is_candidate).cloned().partition(|change| change.before.is_none());
    let texts = read_change_texts(context.repo, &edited)?;
    for (change, [before, after]) in edited.into_iter().zip(texts.as_chunks().0) {
        additions.extend(only_adds_tests(&change.path, before, after).then_some(change));
    }
    Ok(additions)
}

/// Whether `after` has every line and every test of `before`, and a new test.
pub fn only_adds_tests(path: &str, before: &str, after: &str) -> bool {
    let mut lines = after.lines();
    if !before.lines().all(|line| lines.any(|other| other == line)) {
        return false;
    }
    let [old, new] =
        [before, after].map(|text| list_test_definitions(path, text).unwrap_or_default());
    let (old_tests, new_tests): (HashSet<_>, HashSet<_>) =
        (old.iter().collect(), new.iter().collect());
    // In some languages, a later test with the same name replaces the earlier one.
    let old_names: HashSet<_> = old.iter().filter_map(TestDefinition::to_qualified_name).collect();
    let replaces_test = |test: &&TestDefinition| {
        test.to_qualified_name().is_some_and(|name| old_names.contains(&name))
    };
    new.len() > old.len()
        && old_tests.is_subset(&new_tests)
        && !new_tests.difference(&old_tests).any(replaces_test)
}

/// Lists the frozen tests that `changes` edit, delete or exclude from the build. `changes` are
/// relative to the frozen tree.
pub fn list_violations(context: ChangeContext, changes: &[FileChange]) -> Result<Vec<String>> {
    let edited = list_edited_tests(context, &TestChanges::classify(context, changes)?)?;
    Ok([edited, mod_lines::list_unlinked_tests(context, changes)?].concat())
}

pub fn list_edited_tests(context: ChangeContext, tests: &TestChanges) -> Result<Vec<String>> {
    let mut edited: Vec<_> = tests.files.iter().map(FileChange::to_string).collect();
    for file in &tests.inline {
        let path = &file.change.path;
        for item in &file.before {
            if !contains_item(&file.after, item) && !has_moved(context, &tests.inline, item)? {
                let still_exists = file.after.iter().any(|after| after.id == item.id);
                let action = if still_exists { "changed" } else { "deleted" };
                edited.push(format!("{path}: {} ({action})", item.id));
            }
        }
        // A new test affects no other test, but a new helper or `use` can shadow what they call.
        let is_new = |id: &str| file.before.iter().all(|before| before.id != id);
        let helpers = file.iter_written_items().filter(|item| !item.is_test && is_new(&item.id));
        let helpers = helpers.filter(|_| !file.before.is_empty());
        edited.extend(helpers.map(|item| format!("{path}: {} (new)", item.id)));
    }
    Ok(edited)
}

/// An existing test may move with its code into a planned file. The task's own tests may not,
/// because there is no evidence that the destination file is compiled.
fn has_moved(context: ChangeContext, files: &[InlineChange], item: &TestItem) -> Result<bool> {
    let is_destination = |file: &InlineChange| {
        context.plan.covers_path(&file.change.path) && contains_item(&file.after, item)
    };
    if !files.iter().any(is_destination) {
        return Ok(false);
    }
    let since_base = TestChanges::classify(context, context.changes)?.inline;
    Ok(since_base.iter().any(|file| contains_item(&file.before, item)))
}
