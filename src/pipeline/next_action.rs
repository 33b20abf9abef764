//! Selects the next action of `kova run` from the state alone, so that a run resumes at any point.

use super::{
    ActiveRun, BuiltinCheck, CheckResult, EndTrigger, Phase, RedProof, Route, RouteStep,
    RunOutcome, State, Status, StepStage, StepStatus, Task, TaskOutcome, Verdict,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NextAction {
    Check,
    /// Run a step, or the phase's main work if `None`.
    Work(Option<RouteStep>),
    Advance,
    Stop(RunOutcome),
}

/// The inputs of `select_next_action` that are not part of the state.
#[derive(Clone, Copy, Debug)]
pub struct RunConditions {
    /// Whether the run is still within its step limit and its timeout.
    pub has_budget: bool,
    /// Whether the plan excuses a violation of a project rule.
    pub has_excuses: bool,
}

pub fn select_next_action(state: &State, conditions: RunConditions) -> NextAction {
    let Some(run) = &state.run_progress.active_run else {
        return NextAction::Stop(RunOutcome::Interrupted);
    };
    if state.run_progress.is_stuck {
        return NextAction::Stop(RunOutcome::Stuck);
    }
    if let Some(step) = find_pending_end_step(state) {
        return NextAction::Work(Some(step.clone()));
    }
    let Some(task) = &state.task else {
        let is_done = state.closed.first().is_some_and(|task| task.outcome == TaskOutcome::Done);
        return NextAction::Stop(if is_done { RunOutcome::Done } else { RunOutcome::Aborted });
    };
    match select_phase_action(state, task, run) {
        NextAction::Work(_) if !conditions.has_budget => NextAction::Stop(RunOutcome::Limit),
        NextAction::Advance | NextAction::Stop(RunOutcome::PlanApproval)
            if conditions.has_excuses && state.phase == Phase::Verification =>
        {
            NextAction::Stop(RunOutcome::Excuse)
        }
        action => action,
    }
}

/// Returns the next pending step whose trigger matches how the task or the run ended.
pub fn find_pending_end_step(state: &State) -> Option<&RouteStep> {
    let (route, trigger) = match (&state.task, state.closed.first()) {
        (Some(task), _) if state.run_progress.is_halted => (&task.route, EndTrigger::Breaker),
        (None, Some(task)) if task.outcome == TaskOutcome::Done => (&task.route, EndTrigger::Done),
        (None, Some(task)) => (&task.route, EndTrigger::Abort),
        _ => return None,
    };
    let is_triggered = |stage: &_| matches!(stage, StepStage::End(all) if all.contains(&trigger));
    find_pending_step(state, route, is_triggered)
}

fn select_phase_action(state: &State, task: &Task, run: &ActiveRun) -> NextAction {
    let State { phase, run_progress: progress, .. } = state;
    let find_step = |stage| find_pending_step(state, &task.route, |other| *other == stage).cloned();
    if progress.is_halted {
        return NextAction::Stop(RunOutcome::Breaker);
    }
    if !progress.is_checked {
        return NextAction::Check;
    }
    if task.results.iter().any(|result| requires_user_action(result, state)) {
        return NextAction::Stop(RunOutcome::Blocked);
    }
    if let Some(step) = find_step(StepStage::Before(*phase)) {
        return NextAction::Work(Some(step));
    }
    let has_failed = Verdict::from_results(&task.results) == Verdict::Fail;
    if has_failed || progress.phases_to_redo.contains(phase) {
        if !run.phases_with_worker.contains(phase) {
            return NextAction::Stop(RunOutcome::NoWorker);
        }
        return NextAction::Work(None);
    }
    if state.status != Status::ReadyToAdvance {
        return NextAction::Stop(RunOutcome::Undecided);
    }
    if let Some(step) = find_step(StepStage::After(*phase)) {
        return NextAction::Work(Some(step));
    }
    find_required_approval(state, task, run).map_or(NextAction::Advance, NextAction::Stop)
}

/// Returns whether a worker cannot fix `result`, or could fix it only by reverting the user's edit.
fn requires_user_action(result: &CheckResult, state: &State) -> bool {
    let State { phase, run_progress: progress, .. } = state;
    let is_config = result.as_builtin() == Some(BuiltinCheck::Config);
    let follows_work = progress.has_dispatched
        || progress.failure_count > 0
        || progress.phases_to_redo.contains(phase);
    is_config || (result.find_violated_phase().is_some() && !follows_work)
}

/// Returns the reason why only the user may advance, if there is one.
fn find_required_approval(state: &State, task: &Task, run: &ActiveRun) -> Option<RunOutcome> {
    let red = task.receipt.as_ref().and_then(|receipt| receipt.red.as_ref());
    let is_plan_waiver = matches!(red, Some(RedProof::Waived { .. }))
        && task.route.base.get_waiver_reason().is_none();
    match state.phase {
        Phase::Verification if is_plan_waiver => Some(RunOutcome::Waiver),
        phase if state.run_progress.violated_phases.contains(&phase) => Some(RunOutcome::Refreeze),
        Phase::Verification if !run.auto_approve => Some(RunOutcome::PlanApproval),
        Phase::Implementation if !run.auto_approve => Some(RunOutcome::FinalApproval),
        _ => None,
    }
}

fn find_pending_step<'a>(
    state: &State,
    route: &'a Route,
    matches_stage: impl Fn(&StepStage) -> bool,
) -> Option<&'a RouteStep> {
    let is_pending = |name| state.run_progress.get_step_status(name) == StepStatus::Pending;
    route.steps.iter().find(|step| matches_stage(&step.stage) && is_pending(&step.name))
}
