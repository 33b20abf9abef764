//! Pre-edit check: decides whether the open task allows an edit that an agent is about to make.
//!
//! It runs before every edit, so it reads only the state and one file, and avoids starting git.

use std::fs;

use anyhow::Result;

use super::Engine;
use super::artifacts::{parse_frozen_plan, parse_plan};
use crate::KovaError;
use crate::checks::{ChangeContext, TestChanges, frozen, scope};
use crate::config::ProjectConfig;
use crate::paths::is_reserved_name;
use crate::pipeline::{NextCommand, Task, TreeId};
use crate::repo::FileChange;

/// Returns the reason to deny an edit to `path`, if there is one. `apply_edit` maps the current
/// text to the edited text, or to `None` if the result is unknown.
pub fn check_edit(
    engine: &Engine,
    path: &str,
    apply_edit: impl Fn(&str) -> Option<String>,
) -> Result<Option<KovaError>> {
    let Some(task) = engine.read_stored_state()?.task else { return Ok(None) };
    if let Some(directory) = path.split('/').find(|name| is_reserved_name(name)) {
        let message = format!("{path} is in {directory}, which no task may change");
        return Ok(Some(KovaError::refused(message).hint("ask the user to make this change")));
    }
    if path == task.plan {
        let Some(frozen) = &task.frozen.plan else { return Ok(None) };
        let plan = apply_edit(&read_text(engine, path)).and_then(|text| parse_plan(text).ok());
        let changes_plan = plan.is_none_or(|plan| !plan.matches(frozen));
        let error = KovaError::refused(format!("{path} is the plan, which is frozen"));
        return Ok(changes_plan.then(|| error.hint(format_amend_hint("edit it"))));
    }
    if task.route.is_note_path(&task.plan, path) {
        return Ok(None);
    }
    let denial = check_against_plan(engine, &task, path, apply_edit)?;
    Ok(denial.filter(|_| !engine.repo.matches_ignore_files(path)))
}

/// Denies an edit that precedes the frozen plan, changes a frozen test, or is out of scope.
fn check_against_plan(
    engine: &Engine,
    task: &Task,
    path: &str,
    apply_edit: impl Fn(&str) -> Option<String>,
) -> Result<Option<KovaError>> {
    let config = &ProjectConfig::parse(&task.frozen.config.text)?;
    let Some(frozen_plan) = &task.frozen.plan else {
        let error = KovaError::refused(format!("{path} cannot change until the plan is accepted"));
        let hint = format!("finish {}, run `kova check`, and ask the user to advance", task.plan);
        return Ok((!config.scope.is_allowed(path)).then(|| error.hint(hint)));
    };
    let changes = &[FileChange { path: path.to_owned(), before: None, after: None }];
    let plan = &parse_frozen_plan(frozen_plan)?.parsed;
    let context = ChangeContext { repo: &engine.repo, config, plan, base: &task.base, changes };
    // Compares the edited text with the file in `tree`, or with the file on disk.
    let classify_edit = |tree: Option<&TreeId>| {
        TestChanges::classify_with(context, changes, |_| {
            let on_disk = read_text(engine, path);
            let edited = apply_edit(&on_disk).unwrap_or_else(|| on_disk.clone());
            let Some(tree) = tree else { return Ok(vec![on_disk, edited]) };
            Ok(vec![engine.repo.read_file_text(tree, path)?.unwrap_or_default(), edited])
        })
    };
    let edit = classify_edit(None)?;
    if let Some(tests) = &task.frozen.tests {
        let mut violations = frozen::list_edited_tests(context, &edit)?;
        if !edit.files.is_empty() {
            let is_addition = is_test_addition(engine, &tests.tree, path, &apply_edit);
            violations = Vec::from_iter((!is_addition).then(|| path.to_owned()));
        } else if !violations.is_empty() {
            // The edited inline tests may have been added after the freeze, which requires git.
            violations = frozen::list_edited_tests(context, &classify_edit(Some(&tests.tree))?)?;
        }
        if !violations.is_empty() {
            let message = format!("the tests are frozen: {}", violations.join(", "));
            let amend_hint = format_amend_hint("fix it");
            let hint = format!("change the code instead; if a test is wrong, {amend_hint}");
            return Ok(Some(KovaError::refused(message).hint(hint)));
        }
    }
    if edit.code.is_empty() || scope::is_in_scope(context, path) {
        return Ok(None);
    }
    let planned_paths = plan.list_change_paths().join(", ");
    let message = format!("{path} is outside the plan, which changes {planned_paths}");
    let hint = format_amend_hint(&format!("list it under Changes in {}", task.plan));
    Ok(Some(KovaError::refused(message).hint(format!("if it has to change, {hint}"))))
}

/// Whether the edit leaves every line and test of the file in `frozen_tree` intact.
fn is_test_addition(
    engine: &Engine,
    frozen_tree: &TreeId,
    path: &str,
    apply_edit: impl Fn(&str) -> Option<String>,
) -> bool {
    let (repo, on_disk) = (&engine.repo, read_text(engine, path));
    let edited = apply_edit(&on_disk);
    let extends =
        |text: &str| edited.iter().any(|edited| frozen::only_adds_tests(path, text, edited));
    // The file on disk may already have additions, which the edit may change.
    let extends_frozen_file = || -> Result<bool> {
        let changes = repo.diff_trees(frozen_tree, &repo.create_snapshot()?)?;
        let Some(change) = changes.iter().find(|change| change.path == path) else {
            return Ok(false);
        };
        change.before.as_ref().map_or(Ok(true), |entry| Ok(extends(&repo.read_blob_text(entry)?)))
    };
    !repo.root().join(path).exists() || extends(&on_disk) || extends_frozen_file().unwrap_or(false)
}

fn read_text(engine: &Engine, path: &str) -> String {
    fs::read_to_string(engine.repo.root().join(path)).unwrap_or_default()
}

fn format_amend_hint(action: &str) -> String {
    format!("ask the user to {action} and run: {}", NextCommand::Amend)
}
