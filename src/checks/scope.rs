//! The `scope`, `diff` and `ignored` checks: compare the changed files with the plan.

use anyhow::Result;

use super::test_changes::{is_listed_test, is_test_file};
use super::{ChangeContext, CheckInputs, PlanFile, TestChanges};
use crate::config::is_lock_file;
use crate::pipeline::{BuiltinCheck, CheckResult};
use crate::plan;
use crate::repo::FileChange;
use crate::text::format_count;

/// Whether `path` may change in any way. Inline tests may change in any file.
pub fn is_in_scope(context: ChangeContext, path: &str) -> bool {
    context.plan.covers_path(path)
        || is_test_file(context, path)
        || context.config.scope.is_allowed(path)
        || is_listed_test(context, path)
}

pub fn check_scope(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    // Only a range requires a plan.
    if inputs.plans.is_empty() && inputs.range.is_none() {
        return Ok(Vec::new());
    }
    let mut unplanned = inputs.changes.clone();
    unplanned.retain(|change| inputs.needs_plan(change));
    for plan_file in &inputs.plans {
        let context = inputs.get_context(plan_file);
        unplanned.retain(|change| !is_in_scope(context, &change.path));
        unplanned = TestChanges::classify(context, &unplanned)?.code;
    }
    let file_count = if unplanned.is_empty() { inputs.changes.len() } else { unplanned.len() };
    let (check, files) = (BuiltinCheck::Scope, format_count(file_count, "file"));
    let result = match (inputs.plans.first(), unplanned.is_empty()) {
        (None, true) => check.pass(format!("{files} changed, none that needs a plan")),
        (Some(_), true) => check.pass(format!("{files} changed, none outside the plan")),
        (None, false) => check.fail(format!("{files} changed with no plan")).hint(format!(
            "write the change's plan in {}/NAME.md, and commit it\n\
             paths that never need a plan go under [verify] exempt in the config",
            plan::PLAN_DIRECTORY
        )),
        (Some(PlanFile { path, .. }), false) => {
            let accept_command = &inputs.accept_command;
            let hint = format!(
                "undo the edit, or list it under Changes in {path}, then: {accept_command}"
            );
            check.fail(format!("{files} changed outside the plan")).hint(hint)
        }
    };
    Ok(vec![result.evidence(unplanned.iter().map(FileChange::to_string))])
}

/// Documentation and lock files count as a change only if the plan lists them.
pub fn check_diff_not_empty(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    inputs.check_each_plan(|_, context| {
        let is_significant = |FileChange { path, .. }: &FileChange| {
            let is_incidental = context.config.scope.is_allowed(path) || is_lock_file(path);
            context.plan.covers_path(path) || is_test_file(context, path) || !is_incidental
        };
        let failure = BuiltinCheck::Diff
            .fail("the diff is empty: nothing in the plan has changed since the task started")
            .hint("make the change and run `kova check`, or close the task with `kova abort`");
        Ok((!context.changes.iter().any(is_significant)).then_some(failure))
    })
}

/// A planned file that git ignores would be tested and never committed.
pub fn check_ignored_files(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    let Some(tree) = &inputs.working_tree else { return Ok(Vec::new()) };
    inputs.check_each_plan(|_, ChangeContext { repo, plan, .. }| {
        let mut ignored = Vec::new();
        for path in [plan.list_change_paths(), plan.list_test_paths()].concat() {
            if (plan.covers_path(&path) || plan.is_listed_test(&path))
                && repo.root().join(&path).is_file()
                && repo.matches_ignore_files(&path)
                && repo.read_file_text(tree, &path)?.is_none()
            {
                ignored.push(path);
            }
        }
        let summary = "git ignores a planned file, so a commit would omit it";
        let hint = "`git check-ignore -v FILE` names the rule; to add it: git add --force FILE";
        let failure = BuiltinCheck::Ignored.fail(summary).hint(hint);
        Ok((!ignored.is_empty()).then(|| failure.evidence(ignored)))
    })
}
