//! The pre-push hook: checks on the tip of each pushed ref.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Engine;
use super::check::{create_inputs, create_report, record_evaluation};
use super::hook_checks::{evaluate_tree, format_trailer, is_unconfigured, may_tests_fail};
use crate::checks::{CheckInputs, Evaluation, PushInputs, Trigger, select_checks};
use crate::config::{self, UserConfig};
use crate::pipeline::{Task, TreeId};
use crate::repo::Repo;
use crate::report::CheckReport;

pub struct RefUpdate {
    pub tip: String,
    /// The commit that the remote ref points to now.
    pub replaces: Option<String>,
}

pub fn check_push(engine: &Engine, updates: &[RefUpdate], is_draft: bool) -> Result<CheckReport> {
    let state = engine.load_state()?;
    if is_unconfigured(engine, &state) {
        return Ok(CheckReport::default());
    }
    let ((config, _), user) = (engine.load_effective_config(&state)?, UserConfig::default());
    let (mut total, mut checked_trees) = (Evaluation::default(), Vec::new());
    for update in updates {
        let tree = engine.repo.get_project_tree(&update.tip)?;
        let task_commits = match &state.task {
            Some(task) => list_task_commits(engine, task, update, &tree)?,
            None => Vec::new(),
        };
        let push = (!task_commits.is_empty()).then_some(PushInputs { task_commits, is_draft });
        let tests_may_fail = push.is_some() && may_tests_fail(&state);
        let select_push_checks = |needs_commands| {
            select_checks(Trigger::Push { needs_commands, tests_may_fail }, &config.parsed)
        };
        let mut selection = select_push_checks(push.is_none() || is_draft)?;
        if selection.has_commands() {
            if checked_trees.contains(&tree) || !changes_project(&engine.repo, update, &tree)? {
                selection = select_push_checks(false)?;
            } else {
                checked_trees.push(tree.clone());
            }
        }
        let inputs = CheckInputs { push, ..create_inputs(engine, &config, &user) };
        let evaluation = evaluate_tree(engine, &state, &config, &tree, selection, inputs)?;
        total.results.extend(evaluation.results);
        total.warnings.extend(evaluation.warnings);
        total.sandbox = evaluation.sandbox.or(total.sandbox);
    }
    record_evaluation(engine, &total)?;
    Ok(create_report(total, None))
}

/// Returns false for an unrelated branch, such as that of a website, which has no config.
fn changes_project(repo: &Repo, update: &RefUpdate, tree: &TreeId) -> Result<bool> {
    let before = repo.get_project_tree(update.replaces.as_deref().unwrap_or_default())?;
    Ok(!repo.diff_trees(&before, tree)?.is_empty()
        && repo.read_file_text(tree, config::PROJECT_CONFIG_PATH)?.is_some())
}

/// Returns the id and subject of each commit in `update` that belongs to `task`.
fn list_task_commits(
    engine: &Engine,
    task: &Task,
    update: &RefUpdate,
    tree: &TreeId,
) -> Result<Vec<String>> {
    let repo = &engine.repo;
    let excluded: Vec<_> = update.replaces.iter().chain(&task.head).map(String::as_str).collect();
    let grep = format!("--grep={}", format_trailer(engine, &task.plan));
    let with_trailer = repo.list_commits(&[&update.tip], &excluded, &["--fixed-strings", &grep])?;
    // A commit that was made without the hooks has no trailer.
    let reflog = repo.read_reflog_since(task.reflog.as_deref())?;
    let changes = repo.diff_trees(&task.base, tree)?;
    let paths: BTreeSet<_> =
        changes.iter().filter(|change| change.is_content()).map(|change| &change.path).collect();
    let mut lines = Vec::new();
    for commit in repo.list_commits(&[&update.tip], &excluded, &["--no-merges"])? {
        let changes_task_files = || -> Result<bool> {
            let parent =
                repo.get_project_tree(commit.parents.first().map_or("", String::as_str))?;
            let changes = repo.diff_trees(&parent, &repo.get_project_tree(&commit.id)?)?;
            Ok(changes.iter().any(|change| paths.contains(&change.path)))
        };
        if with_trailer.iter().any(|other| other.id == commit.id)
            || (reflog.has_authored(&commit) && changes_task_files()?)
        {
            lines.push(format!("{:.10} {}", commit.id, commit.subject()));
        }
    }
    Ok(lines)
}
