//! `kova status`: compares the task with the files on disk.

use anyhow::Result;

use super::Engine;
use crate::config::PROJECT_CONFIG_PATH;
use crate::pipeline::{NextCommand, Phase, Receipt, ReceiptComparison, State, Task};
use crate::plan;
use crate::repo::FileChange;
use crate::report::{PlanEntry, StatusReport};

pub fn get_status(engine: &Engine, include_plans: bool) -> Result<StatusReport> {
    let state = engine.load_state()?;
    let plans = include_plans.then(|| list_plans(engine, &state));
    Ok(StatusReport { plans, ..create_status_report(engine, &state)? })
}

pub(super) fn create_status_report(engine: &Engine, state: &State) -> Result<StatusReport> {
    let Some(task) = state.task.as_ref().filter(|_| !state.status.is_running()) else {
        return Ok(StatusReport::from_state(state, Vec::new()));
    };
    let config = engine.load_config();
    let is_config_intact = config.as_ref().is_ok_and(|config| config.matches(&task.frozen.config));
    let is_plan_intact = (task.frozen.plan.iter())
        .all(|frozen| engine.load_plan(task).is_ok_and(|plan| plan.matches(frozen)));
    let changed = match &task.receipt {
        Some(receipt) => compare_with_receipt(engine, task, receipt)?.changed_paths,
        None => list_changed_artifacts(task, is_plan_intact, is_config_intact).collect(),
    };
    let mut status = StatusReport::from_state(state, changed);
    let is_planned = state.phase != Phase::Research || engine.repo.root().join(&task.plan).exists();
    status.next = match status.next {
        _ if !is_planned => NextCommand::DraftPlan,
        // `kova check` reports the config's error.
        _ if config.is_err() => NextCommand::Check,
        _ if !is_config_intact || !is_plan_intact => NextCommand::Amend,
        NextCommand::Amend => NextCommand::Check,
        next => next,
    };
    Ok(status)
}

/// A plan or config that cannot be read counts as changed.
pub(super) fn compare_with_receipt(
    engine: &Engine,
    task: &Task,
    receipt: &Receipt,
) -> Result<ReceiptComparison> {
    let changes = engine.diff_task(task, &receipt.tree, &engine.repo.create_snapshot()?)?;
    let plan = engine.load_plan(task).ok().map(|plan| plan.frozen);
    let plan = plan.filter(|plan| plan.id == receipt.plan);
    let is_same_config =
        engine.load_config().is_ok_and(|config| config.frozen.id == receipt.config);
    let artifacts = list_changed_artifacts(task, plan.is_some(), is_same_config);
    let changed_paths = changes.iter().map(FileChange::to_string).chain(artifacts).collect();
    Ok(ReceiptComparison { receipt: receipt.clone(), changed_paths, plan, head: None })
}

fn list_changed_artifacts(
    task: &Task,
    is_same_plan: bool,
    is_same_config: bool,
) -> impl Iterator<Item = String> {
    let plan = (!is_same_plan).then(|| format!("{} (the plan)", task.plan));
    let config = (!is_same_config).then(|| format!("{PROJECT_CONFIG_PATH} (the config)"));
    plan.into_iter().chain(config)
}

fn list_plans(engine: &Engine, state: &State) -> Vec<PlanEntry> {
    let entries = engine.list_plan_files().filter_map(|name| {
        let path = plan::format_path(name.strip_suffix(".md")?);
        let open = state.task.as_ref().filter(|task| task.plan == path);
        let closed = state.closed.iter().find(|task| task.plan == path && open.is_none());
        let red = open.and_then(Task::get_red_proof).or(closed.and_then(|task| task.red.as_ref()));
        let outcome = closed.map(|task| task.outcome);
        Some(PlanEntry { path, open: open.is_some(), outcome, red: red.cloned() })
    });
    entries.collect()
}
