//! The transition rules: each maps the state and a request to events, or to a refusal.

use super::{
    Assessment, BreakerTrip, BuiltinCheck, CheckKind, CheckResult, Event, FailurePolicy,
    FrozenArtifacts, FrozenFile, FrozenTests, HeadPosition, MAX_ATTEMPTS, NextCommand, Phase,
    PlanSource, Receipt, RouteStep, RunOutcome, Signature, State, Status, StepStage, TEST_CHECK,
    Task, TaskOutcome, TreeId, UpstreamSync, Verdict, WorkFinished, WorkStarted,
};
use crate::KovaError;

pub type TransitionResult = Result<Vec<Event>, KovaError>;

/// The task's current content on disk, compared with `receipt`.
pub struct ReceiptComparison {
    pub receipt: Receipt,
    /// The files that differ from `receipt`, including the plan and the config.
    pub changed_paths: Vec<String>,
    pub plan: Option<FrozenFile>,
    /// Set if advancing would finish the task.
    pub head: Option<HeadPosition>,
}

/// The initial values of a new task.
pub struct TaskOrigin {
    pub plan: String,
    pub base: TreeId,
    pub head: Option<String>,
    pub reflog: Option<String>,
    pub config: FrozenFile,
}

pub fn require_open_task(state: &State) -> Result<&Task, KovaError> {
    state.task.as_ref().ok_or_else(|| {
        KovaError::refused(format!("no task is open (status {})", state.status))
            .hint(NextCommand::Research.to_string())
    })
}

/// Returns the open task, unless a process is working on it.
pub fn require_inactive_task(state: &State) -> Result<&Task, KovaError> {
    if state.status.is_running() {
        return Err(create_busy_error(state));
    }
    require_open_task(state)
}

pub fn create_busy_error(state: &State) -> KovaError {
    KovaError::refused(format!("another kova is working on this task (status {})", state.status))
        .hint("wait for it, or stop it with Ctrl-C; then: kova status")
}

pub fn require_research_phase(state: &State) -> Result<(), KovaError> {
    if state.status.is_running() {
        return Err(create_busy_error(state));
    }
    if state.phase != Phase::Research {
        return Err(KovaError::refused(format!("a task is open, in {}", state.phase))
            .hint("`kova back` goes one phase back; `kova abort` closes the task"));
    }
    Ok(())
}

/// Uses `origin` only if no task is open: repeated research preserves the base and the plan path.
pub fn start_research(
    state: &State,
    task: &str,
    source: PlanSource,
    origin: TaskOrigin,
) -> TransitionResult {
    require_research_phase(state)?;
    let TaskOrigin { plan, base, head, reflog, config } = origin;
    let started = Event::Started { task: task.to_owned(), plan, base, head, reflog, config };
    let mut events = Vec::from_iter(state.task.is_none().then_some(started));
    events.push(change_status(state, Status::Working));
    events.push(Event::ResearchStarted { task: task.to_owned(), source });
    Ok(events)
}

/// The caller holds the run lock, so the status `working` refers to the caller's own work.
pub fn start_check(state: &State) -> TransitionResult {
    require_open_task(state)?;
    if state.status == Status::Checking {
        return Err(create_busy_error(state));
    }
    let started = Event::CheckStarted { phase: Some(state.phase) };
    Ok(vec![change_status(state, Status::Checking), started])
}

/// Stores `receipt` only if all `results` pass and it contains the proof that the phase requires.
pub fn finish_check(
    state: &State,
    results: &[CheckResult],
    receipt: Option<Receipt>,
    sandbox: Option<String>,
) -> TransitionResult {
    if state.status != Status::Checking {
        return Err(KovaError::refused(format!("no check is running (status {})", state.status)));
    }
    let verdict = Verdict::from_results(results);
    let receipt = receipt.filter(|receipt| {
        verdict == Verdict::Pass && (state.phase != Phase::Scaffolding || receipt.red.is_some())
    });
    let to = if receipt.is_some() { Status::ReadyToAdvance } else { Status::Failed };
    let results = results.iter().map(CheckResult::to_log_entry).collect();
    let phase = Some(state.phase);
    let finished = Event::CheckFinished { phase, verdict, results, receipt, sandbox };
    Ok(vec![finished, change_status(state, to)])
}

/// Ends a run that could not finish. Returns no events if nothing is running.
pub fn fail_run(state: &State, message: &str) -> Vec<Event> {
    if !state.is_running() {
        return Vec::new();
    }
    let mut events = vec![Event::Error { message: message.to_owned() }];
    events.extend(state.status.is_running().then(|| change_status(state, Status::Failed)));
    events.extend(finish_run(state, RunOutcome::Interrupted));
    events
}

pub fn require_ready_receipt(state: &State) -> Result<&Receipt, KovaError> {
    let task = require_inactive_task(state)?;
    let State { phase, status, .. } = state;
    task.receipt.as_ref().filter(|_| *status == Status::ReadyToAdvance).ok_or_else(|| {
        let reason = format!("status is {status}, expected ready_to_advance");
        KovaError::refused(format!("cannot advance from {phase}: {reason}")).hint("kova check")
    })
}

pub fn advance_phase(state: &State, comparison: ReceiptComparison) -> TransitionResult {
    let (task, receipt) = (require_open_task(state)?, require_ready_receipt(state)?);
    let ReceiptComparison { receipt: compared, changed_paths, plan, head } = comparison;
    if compared != *receipt || !changed_paths.is_empty() {
        let paths: String = changed_paths.iter().map(|path| format!("\n  {path}")).collect();
        let message = format!("the pass is stale: the content changed after the check{paths}");
        return Err(KovaError::refused(message).hint("kova check"));
    }
    let mut frozen = task.frozen.clone();
    match state.phase {
        Phase::Verification => (frozen.plan, frozen.baseline) = (plan, receipt.baseline),
        Phase::Scaffolding => {
            let Receipt { tree, red, environment, .. } = receipt.clone();
            frozen.tests = red.map(|red| FrozenTests { tree, red, environment });
        }
        Phase::Research | Phase::Implementation => {}
    }
    require_frozen_artifacts(&frozen, state.phase)?;
    let Some(to) = state.phase.next() else {
        require_proofs(task)?;
        return Ok(vec![Event::Closed { outcome: TaskOutcome::Done, head }]);
    };
    let mut events = enter_phase(state, to);
    events.extend((frozen != task.frozen).then_some(Event::Frozen(frozen)));
    Ok(events)
}

pub fn revert_phase(state: &State) -> TransitionResult {
    require_inactive_task(state)?;
    let previous = state.phase.previous().ok_or_else(|| {
        KovaError::refused("research is the first phase")
            .hint("edit the plan and run `kova check`, or close the task with `kova abort`")
    })?;
    Ok(enter_phase(state, previous))
}

pub fn amend_task(
    state: &State,
    reason: &str,
    changed: Vec<String>,
    frozen: FrozenArtifacts,
) -> TransitionResult {
    require_inactive_task(state)?;
    if let Some(completed) = state.phase.previous() {
        require_frozen_artifacts(&frozen, completed)?;
    }
    let amended = Event::Amended { reason: reason.to_owned(), changed };
    Ok(vec![amended, Event::Frozen(frozen), change_status(state, Status::Idle)])
}

/// A refused amendment does not change the state, but is logged like every manual transition.
pub fn refuse_amendment(results: &[CheckResult]) -> Vec<Event> {
    let failed = results.iter().filter(|result| !result.is_pass());
    let names: Vec<_> = failed.map(|result| result.name.as_str()).collect();
    vec![Event::Log { message: format!("an amendment was refused by: {}", names.join(", ")) }]
}

/// Invalidates the current pass if `sync` changes the base that it was checked against.
pub fn record_upstream_sync(state: &State, sync: UpstreamSync) -> Vec<Event> {
    let moves_base = state.task.as_ref().is_some_and(|task| task.base != sync.base);
    let invalidates_pass = moves_base && state.status == Status::ReadyToAdvance;
    let mut events = vec![Event::Followed(sync)];
    events.extend(invalidates_pass.then(|| change_status(state, Status::Idle)));
    events
}

pub fn sign_gate(state: &State, signature: Signature) -> TransitionResult {
    require_inactive_task(state)?;
    Ok(vec![Event::Signed(signature)])
}

pub fn abort_task(state: &State) -> TransitionResult {
    require_inactive_task(state)?;
    Ok(vec![Event::Closed { outcome: TaskOutcome::Aborted, head: None }])
}

/// Requires the artifacts that `phase` and all earlier phases freeze.
fn require_frozen_artifacts(frozen: &FrozenArtifacts, phase: Phase) -> Result<(), KovaError> {
    let lacks_plan = phase >= Phase::Verification && frozen.plan.is_none();
    let lacks_tests = phase >= Phase::Scaffolding && frozen.tests.is_none();
    if lacks_plan || lacks_tests {
        let artifact = if lacks_plan { "plan" } else { "tests" };
        return Err(
            KovaError::refused(format!("the frozen {artifact} is missing")).hint("kova back")
        );
    }
    Ok(())
}

fn enter_phase(state: &State, to: Phase) -> Vec<Event> {
    vec![Event::PhaseChanged { from: state.phase, to }, change_status(state, Status::Idle)]
}

fn change_status(state: &State, to: Status) -> Event {
    Event::StatusChanged { from: state.status, to }
}

/// Requires the red proof, the test run, the final scope checks and a pass of every other result.
/// No config, recipe, step or flag can relax this.
fn require_proofs(task: &Task) -> Result<(), KovaError> {
    let is_test =
        |result: &CheckResult| result.name == TEST_CHECK && result.kind == CheckKind::Command;
    let is_absent =
        |check: &_| task.results.iter().all(|result| result.as_builtin() != Some(*check));
    let scope_checks = [BuiltinCheck::Scope, BuiltinCheck::FrozenTests];
    let failed = task.results.iter().filter(|result| !result.is_pass());
    let mut missing =
        Vec::from_iter(task.get_red_proof().is_none().then(|| BuiltinCheck::Red.to_string()));
    missing.extend((!task.results.iter().any(is_test)).then(|| TEST_CHECK.to_owned()));
    missing.extend(scope_checks.into_iter().filter(is_absent).map(|check| check.to_string()));
    missing.extend(failed.map(|result| result.name.clone()));
    if missing.is_empty() {
        return Ok(());
    }
    let message = format!("cannot finish the task without a pass of: {}", missing.join(", "));
    Err(KovaError::refused(message).hint("kova check"))
}

/// The result of the work itself. An undecided `result` means that the attempt could not run.
#[derive(Clone, Debug)]
pub struct AttemptResult {
    pub result: CheckResult,
    /// Whether the only failure is a review verdict that rejects the phase's work.
    pub requests_revision: bool,
}

pub fn start_work(
    state: &State,
    step: Option<&RouteStep>,
    worker: &str,
    tier: Option<&str>,
) -> Vec<Event> {
    let phase = step.map_or(Some(state.phase), |step| step.stage.phase());
    let (step, progress) = (step.map(|step| step.name.clone()), &state.run_progress);
    let task = state.task.as_ref().filter(|_| phase.is_some());
    let is_retry = task.is_some_and(|task| {
        task.route.get_work_position(step.as_deref()) <= progress.furthest_position
    });
    let attempt = if is_retry { progress.failure_count + 1 } else { 1 };
    let (worker, tier) = (worker.to_owned(), tier.map(str::to_owned));
    let status_change = phase.map(|_| change_status(state, Status::Working));
    let started = Event::WorkStarted(WorkStarted { step, phase, worker, tier, attempt });
    status_change.into_iter().chain([started]).collect()
}

/// For work within a phase, the caller must have run the phase's checks after the attempt.
pub fn finish_work(
    state: &State,
    step: Option<&RouteStep>,
    attempt: &AttemptResult,
) -> TransitionResult {
    let requires_checks = step.is_none_or(|step| matches!(step.stage, StepStage::After(_)));
    let results = state.task.iter().filter(|_| requires_checks).flat_map(|task| &task.results);
    let failing = results.filter(|result| result.verdict == Verdict::Fail);
    let failing: Vec<_> = failing.map(|result| result.name.clone()).collect();
    let assessment = assess_attempt(step, attempt, !failing.is_empty());
    let (step, report) = (step.map(|step| step.name.clone()), attempt.result.to_log_entry());
    let mut events = vec![Event::WorkFinished(WorkFinished { step, assessment, report, failing })];
    let is_failure = matches!(assessment, Assessment::Failed | Assessment::RevisionRequested);
    if is_failure && state.run_progress.failure_count + 1 >= MAX_ATTEMPTS {
        events.extend(trip_breaker(state)?);
    }
    Ok(events)
}

pub fn finish_run(state: &State, outcome: RunOutcome) -> Vec<Event> {
    let is_active = state.run_progress.active_run.is_some();
    Vec::from_iter(is_active.then_some(Event::RunFinished { outcome }))
}

fn assess_attempt(
    step: Option<&RouteStep>,
    attempt: &AttemptResult,
    has_failing_check: bool,
) -> Assessment {
    let on_fail = step.map_or(FailurePolicy::Retry, |step| step.on_fail);
    match (attempt.result.verdict, on_fail) {
        (Verdict::Undecided, FailurePolicy::Skip) => Assessment::Skipped,
        (Verdict::Undecided, _) | (Verdict::Fail, FailurePolicy::Stop) => Assessment::Stuck,
        (Verdict::Fail, FailurePolicy::Retry) if attempt.requests_revision => {
            Assessment::RevisionRequested
        }
        _ if has_failing_check => Assessment::Failed,
        (Verdict::Pass, _) => Assessment::Accepted,
        (Verdict::Fail, FailurePolicy::Skip) => Assessment::Skipped,
        (Verdict::Fail, FailurePolicy::Retry) => Assessment::Failed,
    }
}

/// The breaker only reverts to the previous phase or stops the run. It modifies no file.
fn trip_breaker(state: &State) -> TransitionResult {
    let phase = state.phase;
    let to = phase.previous().filter(|_| !state.run_progress.tripped_phases.contains(&phase));
    let events = if to.is_some() { revert_phase(state)? } else { Vec::new() };
    Ok([Event::BreakerTripped(BreakerTrip { phase, to })].into_iter().chain(events).collect())
}
