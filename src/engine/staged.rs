//! `kova check --staged` and the commit hooks: checks on the content of the next commit.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Engine;
use super::artifacts::{parse_config, parse_frozen_plan, parse_plan};
use super::check::{create_inputs, create_report, record_evaluation};
use super::hook_checks::{evaluate_tree, format_trailer, is_unconfigured, may_tests_fail};
use crate::checks::{CheckInputs, PlanStatus, Trigger, select_checks};
use crate::config::{self, UserConfig};
use crate::pipeline::{ClosedTask, NextCommand, State, Task, TreeId};
use crate::plan;
use crate::repo::FileChange;
use crate::report::CheckReport;

struct StagedCommit<'a> {
    engine: &'a Engine<'a>,
    tree: TreeId,
    /// The files that differ from every parent, by path.
    changes: BTreeMap<String, FileChange>,
}

/// The pre-commit hook. A commit that does not touch the project runs no check.
pub fn check_commit(engine: &Engine) -> Result<CheckReport> {
    let (state, commit) = (engine.load_state()?, StagedCommit::read(engine)?);
    if commit.changes.is_empty() || is_unconfigured(engine, &state) {
        return Ok(CheckReport::default());
    }
    let mut report = commit.run_checks(&state, None, false)?;
    for plan in commit.list_plans(&state)? {
        if !commit.changes.contains_key(plan)
            && engine.repo.read_file_text(&commit.tree, plan)?.is_none()
        {
            let warning = format!("`kova verify` needs the plan in a commit too: git add {plan}");
            report.warnings.push(warning);
        }
    }
    Ok(report)
}

pub fn check_staged(engine: &Engine, names: &[String], fresh: bool) -> Result<CheckReport> {
    let state = engine.load_state()?;
    StagedCommit::read(engine)?.run_checks(&state, Some(names), fresh)
}

/// Returns a trailer for each open or recently finished task whose change is in the next commit.
pub fn list_trailers(engine: &Engine) -> Result<Vec<String>> {
    let state = engine.load_state()?;
    if state.task.is_none() && state.closed.is_empty() {
        return Ok(Vec::new());
    }
    let plans = StagedCommit::read(engine)?.list_plans(&state)?;
    Ok(plans.into_iter().map(|plan| format_trailer(engine, plan)).collect())
}

impl<'a> StagedCommit<'a> {
    fn read(engine: &'a Engine) -> Result<Self> {
        let repo = &engine.repo;
        let (tree, parents) = (repo.write_staged_tree()?, repo.list_next_parents()?);
        let diff_parent = |parent: Option<&String>| -> Result<BTreeMap<_, _>> {
            let parent_tree = repo.get_project_tree(parent.map_or("", String::as_str))?;
            let changes = repo.diff_trees(&parent_tree, &tree)?;
            Ok(changes.into_iter().map(|change| (change.path.clone(), change)).collect())
        };
        let mut changes = diff_parent(parents.first())?;
        for merged in parents.iter().skip(1) {
            let merged_changes = diff_parent(Some(merged))?;
            changes.retain(|path, _| merged_changes.contains_key(path));
        }
        Ok(Self { engine, tree, changes })
    }

    fn run_checks(
        &self,
        state: &State,
        names: Option<&[String]>,
        fresh: bool,
    ) -> Result<CheckReport> {
        let (engine, user) = (self.engine, UserConfig::default());
        let (config, _) = engine.load_effective_config(state)?;
        let mut inputs = CheckInputs { fresh, ..create_inputs(engine, &config, &user) };
        match &state.task {
            Some(task) => self.add_task_inputs(&mut inputs, task)?,
            None if config.parsed.rules.is_empty() => {}
            None => self.add_rule_inputs(&mut inputs, state),
        }
        let has_change = state.task.is_none() || !inputs.plans.is_empty();
        let trigger = Trigger::Staged { names, has_change, tests_may_fail: may_tests_fail(state) };
        let selection = select_checks(trigger, &config.parsed)?;
        let evaluation = evaluate_tree(engine, state, &config, &self.tree, selection, inputs)?;
        record_evaluation(engine, &evaluation)?;
        Ok(create_report(evaluation, None))
    }

    /// Adds the plan only if the commit contains part of the task's change.
    fn add_task_inputs(&self, inputs: &mut CheckInputs, task: &Task) -> Result<()> {
        if let Some(text) = self.read_changed_file(config::PROJECT_CONFIG_PATH)? {
            inputs.config_edited =
                !parse_config(text).is_ok_and(|config| config.matches(&task.frozen.config));
        }
        if let (Some(frozen), Some(text)) = (&task.frozen.plan, self.read_changed_file(&task.plan)?)
            && !parse_plan(text).is_ok_and(|plan| plan.matches(frozen))
        {
            let status = PlanStatus::Edited { is_missing: false, backup_path: None };
            inputs.plan_statuses.push((task.plan.clone(), status));
        }
        inputs.changes = self.diff_since(task, &task.base)?;
        if inputs.changes.is_empty() {
            return Ok(());
        }
        let plan = match (&task.frozen.plan, self.engine.load_plan(task)) {
            (Some(frozen), _) => parse_frozen_plan(frozen)?,
            (None, Ok(plan)) => {
                // A plan that is not frozen can be edited without `amend`.
                inputs.accept_command = NextCommand::Commit;
                plan
            }
            (None, Err(errors)) => {
                if inputs.changes.iter().any(|change| inputs.needs_plan(change)) {
                    inputs.plan_statuses.push((task.plan.clone(), PlanStatus::Invalid(errors)));
                }
                return Ok(());
            }
        };
        inputs.plans.push(plan.into_plan_file(&task.plan, &task.base));
        if let Some(tests) = &task.frozen.tests {
            inputs.changes_since_freeze = Some(self.diff_since(task, &tests.tree)?);
        }
        Ok(())
    }

    /// With no open task, the rules apply with the excuses of recently finished tasks.
    fn add_rule_inputs(&self, inputs: &mut CheckInputs, state: &State) {
        for task in state.closed.iter().filter(|task| task.verified_tree.is_some()) {
            let plan = self.engine.read_plan(&task.plan);
            inputs.earlier_excuses.extend(plan.iter().flat_map(|plan| plan.list_excuses()));
        }
        let is_code = |change: &&FileChange| {
            change.is_content() && !change.path.starts_with(plan::PLAN_DIRECTORY)
        };
        inputs.changes = self.changes.values().filter(is_code).cloned().collect();
    }

    /// Lists the plans of the tasks whose change the commit contains.
    fn list_plans<'s>(&self, state: &'s State) -> Result<Vec<&'s String>> {
        let mut plans = Vec::new();
        for ClosedTask { plan, base, verified_tree, .. } in state.closed.iter().rev() {
            let Some(tree) = verified_tree else { continue };
            let is_staged = |change: &FileChange| {
                self.changes.get(&change.path).is_some_and(|staged| staged.after == change.after)
            };
            let adds_plan = self.changes.get(plan).is_some_and(|change| change.before.is_none());
            if adds_plan || self.engine.repo.diff_trees(base, tree)?.iter().any(is_staged) {
                plans.push(plan);
            }
        }
        if let Some(task) = &state.task
            && (self.changes.contains_key(&task.plan)
                || !self.diff_since(task, &task.base)?.is_empty())
        {
            plans.push(&task.plan);
        }
        Ok(plans)
    }

    fn read_changed_file(&self, path: &str) -> Result<Option<String>> {
        let Some(change) = self.changes.get(path) else { return Ok(None) };
        Ok(Some(self.engine.repo.read_blob_texts(&[change.after.as_ref()])?.concat()))
    }

    /// Returns the differences from `tree` in the files that the commit changes.
    fn diff_since(&self, task: &Task, tree: &TreeId) -> Result<Vec<FileChange>> {
        let repo = &self.engine.repo;
        let mut changes = self.engine.diff_task(task, tree, &self.tree)?;
        changes.retain(|change| self.changes.contains_key(&change.path));
        // A partly staged edit from before the task also differs from the base.
        let was_dirty = |change: &FileChange| self.changes[&change.path].before != change.before;
        if changes.iter().any(was_dirty) {
            let task_changes = repo.diff_trees(&task.base, &repo.create_snapshot()?)?;
            changes.retain(|change| {
                !was_dirty(change) || task_changes.iter().any(|other| other.path == change.path)
            });
        }
        Ok(changes)
    }
}
