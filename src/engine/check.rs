//! `kova check`: a phase's checks, which can produce a receipt, or named checks, which cannot.

use std::{env, fs};

use anyhow::Result;

use super::artifacts::{Artifact, parse_frozen_plan};
use super::status::create_status_report;
use super::{Engine, PHASE_VARIABLE, RunGuard};
use crate::checks::{CheckInputs, Evaluation, PlanStatus, Trigger, evaluate_checks, select_checks};
use crate::config::{ProjectConfig, UserConfig};
use crate::pipeline::{
    CheckResult, Event, NextCommand, Phase, Receipt, RedProof, State, Task, Verdict, transitions,
};
use crate::plan::Plan;
use crate::report::{CheckReport, Details, StatusReport};

/// A plan that was never committed has no other copy to restore from.
const FROZEN_PLAN_BACKUP: &str = ".kova/frozen-plan.md";

/// Checks the open task's phase if `names` is empty. Otherwise runs commands and gates.
pub fn run_checks(engine: &Engine, names: &[String], fresh: bool) -> Result<CheckReport> {
    let state = engine.load_state()?;
    if is_worker(engine)? {
        return check_dry_run(engine, &state, names, fresh);
    }
    if state.task.is_some() && names.is_empty() {
        let (guard, state) = engine.acquire_run_lock()?;
        return check_phase(&guard, &state, fresh);
    }
    let user = engine.load_user_config()?;
    let (config, config_edited) = engine.load_effective_config(&state)?;
    let inputs = CheckInputs { fresh, config_edited, ..create_inputs(engine, &config, user) };
    let evaluation = evaluate_named(engine, &state, inputs, names)?;
    record_evaluation(engine, &evaluation)?;
    Ok(create_report(evaluation, Some(create_status_report(engine, &state)?)))
}

/// Whether this process was started by the worker of an active `kova run`.
pub(super) fn is_worker(engine: &Engine) -> Result<bool> {
    Ok(env::var_os(PHASE_VARIABLE).is_some()
        && engine.read_stored_state()?.run_progress.active_run.is_some())
}

/// Runs the checks of the open task's phase, and records a receipt if all of them pass.
pub(super) fn check_phase(guard: &RunGuard, state: &State, fresh: bool) -> Result<CheckReport> {
    let task = transitions::require_open_task(state)?;
    guard.fail_run_on_error(|| {
        let user = guard.load_user_config()?;
        let (config, config_edited) = guard.load_effective_config(state)?;
        guard.apply_transition(transitions::start_check)?;
        let inputs = CheckInputs { fresh, config_edited, ..create_inputs(guard, &config, user) };
        let (evaluation, plan) = evaluate_phase(guard, task, state.phase, inputs)?;
        let receipt = plan.zip(evaluation.tree.clone()).map(|(plan, tree)| {
            // Advancing from verification accepts the plan's waiver, so the receipt shows it.
            let waiver = plan.parsed.waiver().filter(|_| state.phase == Phase::Verification);
            let waiver = waiver.map(|reason| RedProof::Waived { reason: reason.to_owned() });
            let red = evaluation.red_proofs.get(&task.plan).cloned().or(waiver);
            let (plan, config) = (plan.frozen.id, config.frozen.id.clone());
            Receipt {
                tree,
                plan,
                config,
                baseline: None,
                red,
                environment: evaluation.red_environment.clone(),
            }
        });
        prune_snapshots(guard);
        let state = guard.apply_transition(|state| {
            let Evaluation { results, sandbox, events, .. } = &evaluation;
            let finished = transitions::finish_check(state, results, receipt, sandbox.clone())?;
            Ok([events.clone(), finished].concat())
        })?;
        Ok(create_report(evaluation, Some(StatusReport::from_state(&state, Vec::new()))))
    })
}

/// `kova check` inside a worker: the same results without gates, a log entry or a receipt.
fn check_dry_run(
    engine: &Engine,
    state: &State,
    names: &[String],
    fresh: bool,
) -> Result<CheckReport> {
    engine.progress.report_message("dry run without gates: kova run checks again when you exit");
    // The worker's sandbox already confines the commands, and hides the user's config.
    let user = UserConfig::without_sandbox();
    let (mut config, config_edited) = engine.load_effective_config(state)?;
    config.parsed.gates.clear();
    let inputs = CheckInputs { fresh, config_edited, ..create_inputs(engine, &config, &user) };
    let evaluation = match &state.task {
        Some(task) if names.is_empty() => evaluate_phase(engine, task, state.phase, inputs)?.0,
        _ => evaluate_named(engine, state, inputs, names)?,
    };
    let status = StatusReport::from_state(state, Vec::new());
    let status = StatusReport { next: NextCommand::Check, ..status };
    Ok(CheckReport { sandbox: None, ..create_report(evaluation, Some(status)) })
}

/// Also returns the plan that was evaluated, which is the frozen plan if there is one.
fn evaluate_phase<'a>(
    engine: &Engine,
    task: &'a Task,
    phase: Phase,
    mut inputs: CheckInputs<'a>,
) -> Result<(Evaluation, Option<Artifact<Plan>>)> {
    let (plan, status) = match (engine.load_plan(task), &task.frozen.plan) {
        (Ok(plan), Some(frozen)) if plan.matches(frozen) => (Some(plan), None),
        (_, Some(frozen)) => {
            let root = engine.repo.root();
            let backup = fs::write(root.join(FROZEN_PLAN_BACKUP), &frozen.text);
            let backup_path = backup.is_ok().then_some(FROZEN_PLAN_BACKUP);
            let is_missing = !root.join(&task.plan).exists();
            (Some(parse_frozen_plan(frozen)?), Some(PlanStatus::Edited { is_missing, backup_path }))
        }
        (Ok(plan), None) => (Some(plan), Some(PlanStatus::Valid)),
        (Err(errors), None) => (None, Some(PlanStatus::Invalid(errors))),
    };
    inputs.plan_statuses.extend(status.map(|status| (task.plan.clone(), status)));
    let mut trigger = Trigger::InvalidPlan;
    if let Some(plan) = plan.clone() {
        inputs = add_task_inputs(engine, inputs, task, plan)?;
        trigger = Trigger::Phase(phase, &task.route);
    }
    Ok((evaluate_checks(select_checks(trigger, inputs.config)?, &inputs)?, plan))
}

pub(super) fn evaluate_named<'a>(
    engine: &Engine,
    state: &'a State,
    mut inputs: CheckInputs<'a>,
    names: &[String],
) -> Result<Evaluation> {
    let selection = select_checks(Trigger::Named(names), inputs.config)?;
    if selection.has_gates() {
        let task = transitions::require_open_task(state)?;
        inputs = add_task_inputs(engine, inputs, task, engine.load_valid_plan(task)?)?;
    } else {
        inputs.task = state.task.as_ref();
        inputs.working_tree = Some(engine.repo.create_snapshot()?);
    }
    evaluate_checks(selection, &inputs)
}

pub(super) fn create_inputs<'a>(
    engine: &'a Engine,
    config: &'a Artifact<ProjectConfig>,
    user: &'a UserConfig,
) -> CheckInputs<'a> {
    let inputs = CheckInputs::new(&engine.repo, &config.parsed, user, engine.progress);
    CheckInputs { job_limit: engine.job_limit, ..inputs }
}

/// Adds `task`, its `plan` and its change in the working tree to `inputs`.
pub(super) fn add_task_inputs<'a>(
    engine: &Engine,
    inputs: CheckInputs<'a>,
    task: &'a Task,
    plan: Artifact<Plan>,
) -> Result<CheckInputs<'a>> {
    let tree = engine.repo.create_snapshot()?;
    let frozen_tests = task.frozen.tests.as_ref();
    let since_freeze = frozen_tests.map(|tests| engine.diff_task(task, &tests.tree, &tree));
    Ok(CheckInputs {
        task: Some(task),
        plans: vec![plan.into_plan_file(&task.plan, &task.base)],
        changes: engine.diff_task(task, &task.base, &tree)?,
        changes_since_freeze: since_freeze.transpose()?,
        working_tree: Some(tree),
        ..inputs
    })
}

pub(super) fn create_report(evaluation: Evaluation, status: Option<StatusReport>) -> CheckReport {
    let Evaluation { results: checks, warnings, sandbox, tests, test_cases, .. } = evaluation;
    CheckReport { checks, warnings, sandbox, status, tests, test_cases, details: Details::None }
}

/// Logs an evaluation that produces no receipt. It is one write, so a crash needs no recovery.
pub(super) fn record_evaluation(engine: &Engine, evaluation: &Evaluation) -> Result<()> {
    let Evaluation { results, sandbox, events, .. } = evaluation;
    if results.is_empty() {
        return Ok(());
    }
    let finished = Event::CheckFinished {
        phase: None,
        verdict: Verdict::from_results(results),
        results: results.iter().map(CheckResult::to_log_entry).collect(),
        receipt: None,
        sandbox: sandbox.clone(),
    };
    prune_snapshots(engine);
    let started = Event::CheckStarted { phase: None };
    engine.append_events(&[&[started], &events[..], &[finished]].concat())
}

fn prune_snapshots(engine: &Engine) {
    let serialize_state = || Ok(serde_json::to_string(&engine.read_stored_state()?)?);
    if let Err(error) = engine.repo.prune_snapshots(serialize_state) {
        engine.progress.report_message(&format!("cannot prune .kova/snapshots: {error:#}"));
    }
}
