//! `kova advance`, `back`, `abort` and `sign`: the transitions that the user requests.

use anyhow::Result;

use super::artifacts::{parse_config, parse_frozen_plan};
use super::check::{
    check_phase, create_inputs, create_report, evaluate_named, is_worker, run_checks,
};
use super::status::{compare_with_receipt, create_status_report};
use super::{Engine, RunGuard};
use crate::checks::{ChangeContext, TestChanges, compute_signature_digest};
use crate::config::{self, ProjectConfig};
use crate::pipeline::{BuiltinCheck, Phase, Receipt, Signature, State, Task, transitions};
use crate::report::{CheckReport, Details, StatusReport};
use crate::{ExitKind, KovaError};

/// With `check_first`, returns the phase's results instead of advancing if they do not pass.
pub fn advance_task(engine: &Engine, check_first: bool) -> Result<CheckReport> {
    // A worker cannot advance, but it does get the results of a dry run that fails.
    if check_first && is_worker(engine)? {
        let report = run_checks(engine, &[], false)?;
        if report.get_exit_kind() != ExitKind::Success {
            return Ok(report);
        }
    }
    let (guard, state) = engine.acquire_run_lock()?;
    if !check_first {
        return advance_phase(&guard, &state);
    }
    let report = check_phase(&guard, &state, false)?;
    if report.get_exit_kind() != ExitKind::Success {
        return Ok(report);
    }
    Ok(CheckReport {
        checks: report.checks,
        tests: report.tests,
        ..advance_phase(&guard, &guard.load_state()?)?
    })
}

/// Advances if the receipt still matches the files on disk.
pub(super) fn advance_phase(guard: &RunGuard, state: &State) -> Result<CheckReport> {
    let task = transitions::require_open_task(state)?;
    let receipt = transitions::require_ready_receipt(state)?;
    let is_last_phase = state.phase == Phase::Implementation;
    let head = is_last_phase.then(|| guard.repo.read_checkout()).transpose()?;
    let mut comparison = compare_with_receipt(guard, task, receipt)?;
    comparison.head = head;
    let freezes_tests = state.phase == Phase::Scaffolding && comparison.changed_paths.is_empty();
    let removed_test_lines =
        if freezes_tests { list_removed_test_lines(guard, task, receipt)? } else { Vec::new() };
    let new_state =
        guard.apply_transition(|state| transitions::advance_phase(state, comparison))?;
    let (from, done) = (state.phase, new_state.task.is_none());
    Ok(CheckReport {
        status: Some(StatusReport::from_state(&new_state, Vec::new())),
        details: Details::Advance { from, done, removed_test_lines },
        ..CheckReport::default()
    })
}

pub fn return_to_previous_phase(engine: &Engine) -> Result<StatusReport> {
    let (guard, _) = engine.acquire_run_lock()?;
    create_status_report(engine, &guard.apply_transition(transitions::revert_phase)?)
}

pub fn abort_task(engine: &Engine) -> Result<StatusReport> {
    let (guard, _) = engine.acquire_run_lock()?;
    create_status_report(engine, &guard.apply_transition(transitions::abort_task)?)
}

/// Signs `gate` for the content on disk, and checks again. A gate of an earlier phase is signed
/// for the edit that `amend` will evaluate.
pub fn sign_gate(engine: &Engine, gate: &str, reason: &str) -> Result<CheckReport> {
    require_reason(reason)?;
    let (guard, state) = engine.acquire_run_lock()?;
    let task = transitions::require_inactive_task(&state)?;
    let (config, user) = (engine.load_config()?, engine.load_user_config()?);
    let settings = config.parsed.gates.get(gate);
    if settings.is_none() && gate.parse() != Ok(BuiltinCheck::Shortcuts) {
        return Err(create_not_a_gate_error(gate, &config.parsed).into());
    }
    let gate_phase = settings.map_or(Phase::Implementation, |settings| settings.phase);
    let phase = state.phase;
    if gate_phase > phase {
        let message = format!("cannot sign `{gate}` in {phase}: it is evaluated in {gate_phase}");
        return Err(KovaError::refused(message).hint("kova check").into());
    }
    let plan_id = engine.load_valid_plan(task)?.frozen.id;
    let changes = engine.diff_task(task, &task.base, &engine.repo.create_snapshot()?)?;
    let content = compute_signature_digest(&task.text, settings, &plan_id, &changes);
    let signature = Signature { gate: gate.to_owned(), content, reason: reason.to_owned() };
    let state = guard.apply_transition(|state| transitions::sign_gate(state, signature))?;
    if gate_phase == phase {
        return check_phase(&guard, &state, false);
    }
    let inputs = create_inputs(engine, &config, user);
    let evaluation = evaluate_named(engine, &state, inputs, &[gate.to_owned()])?;
    Ok(create_report(evaluation, Some(create_status_report(engine, &state)?)))
}

pub(super) fn require_reason(reason: &str) -> Result<(), KovaError> {
    if reason.trim().is_empty() {
        return Err(KovaError::usage("the reason is empty").hint("give a --reason for the log"));
    }
    Ok(())
}

fn create_not_a_gate_error(name: &str, config: &ProjectConfig) -> KovaError {
    let is_builtin = name.parse::<BuiltinCheck>().is_ok();
    if is_builtin || config.checks.contains_key(name) || config.rules.contains_key(name) {
        let message = format!("cannot sign `{name}`: only a gate or `shortcuts` can be signed");
        return KovaError::refused(message).hint("fix what it reports, then: kova check");
    }
    KovaError::usage(format!("there is no gate named `{name}`"))
        .hint(config::suggest_name(name, config.gates.keys().map(String::as_str)))
}

fn list_removed_test_lines(engine: &Engine, task: &Task, receipt: &Receipt) -> Result<Vec<String>> {
    let Some(plan) = &task.frozen.plan else { return Ok(Vec::new()) };
    let context = ChangeContext {
        repo: &engine.repo,
        config: &parse_config(task.frozen.config.text.clone())?.parsed,
        plan: &parse_frozen_plan(plan)?.parsed,
        base: &task.base,
        changes: &engine.diff_task(task, &task.base, &receipt.tree)?,
    };
    TestChanges::classify(context, context.changes)?.list_removed_lines(context)
}
