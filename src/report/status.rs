//! The status of the project's task: its phase, what is stale or failing, and the next command.

use serde::Serialize;

use crate::pipeline::{
    self, Baseline, BuiltinCheck, CheckKind, CheckResult, ClosedTask, Confidence, NextCommand,
    Phase, RedProof, RouteStep, State, Status, StepStatus, Task, TaskOutcome, Verdict,
};

#[derive(Serialize)]
pub struct StatusReport {
    pub phase: Phase,
    pub status: Status,
    pub task: Option<String>,
    pub plan: Option<String>,
    /// Whether `changed` is not empty.
    pub stale: bool,
    /// The files that differ from the receipt or from their frozen versions.
    pub changed: Vec<String>,
    pub next: NextCommand,
    pub confidence: Option<Confidence>,
    pub baseline: Option<Baseline>,
    pub red: Option<RedProof>,
    /// The checks that did not pass when the phase was last checked.
    pub failing: Vec<CheckResult>,
    /// The recipe and steps of the open task, or else of the last task.
    pub recipe: Option<String>,
    pub steps: Vec<StepEntry>,
    /// The task that was closed last, if none is open.
    pub last: Option<ClosedTask>,
    /// Only with `status --all`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plans: Option<Vec<PlanEntry>>,
}

#[derive(Serialize)]
pub struct StepEntry {
    pub name: String,
    pub stage: String,
    pub state: StepStatus,
}

#[derive(Serialize)]
pub struct PlanEntry {
    pub path: String,
    pub open: bool,
    /// Known only for the tasks that this clone closed recently.
    pub outcome: Option<TaskOutcome>,
    pub red: Option<RedProof>,
}

impl StatusReport {
    pub(crate) fn from_state(state: &State, changed: Vec<String>) -> Self {
        let task = state.task.as_ref();
        let results = task.iter().flat_map(|task| &task.results);
        let failing: Vec<_> = results.filter(|result| !result.is_pass()).cloned().collect();
        let receipt_red = task.and_then(|task| task.receipt.as_ref()?.red.as_ref());
        let to_entry = |RouteStep { name, stage, .. }: &RouteStep| StepEntry {
            name: name.clone(),
            stage: stage.to_string(),
            state: state.run_progress.get_step_status(name),
        };
        let route = state.get_latest_route();
        Self {
            recipe: route.map(|route| route.recipe.clone()),
            steps: route.iter().flat_map(|route| &route.steps).map(to_entry).collect(),
            phase: state.phase,
            status: state.status,
            task: task.map(|task| task.text.clone()),
            plan: task.map(|task| task.plan.clone()),
            stale: !changed.is_empty(),
            next: select_next_command(state, &failing, !changed.is_empty()),
            changed,
            confidence: task.map(|task| task.confidence),
            baseline: task.and_then(|task| task.frozen.baseline),
            red: task.and_then(Task::get_red_proof).or(receipt_red).cloned(),
            failing,
            last: state.closed.first().filter(|_| task.is_none()).cloned(),
            plans: None,
        }
    }
}

fn can_be_signed(result: &CheckResult) -> bool {
    let needs_review = result.verdict == Verdict::Undecided && !result.could_not_run;
    result.kind == CheckKind::Gate
        || (needs_review && result.as_builtin() == Some(BuiltinCheck::Shortcuts))
}

fn select_next_command(state: &State, failing: &[CheckResult], is_stale: bool) -> NextCommand {
    match (state.status, failing) {
        _ if state.task.is_none() => match pipeline::find_pending_end_step(state) {
            Some(_) => NextCommand::Run,
            None => NextCommand::Research,
        },
        (Status::Working | Status::Checking, _) => NextCommand::FollowLog,
        (Status::ReadyToAdvance, _) if !is_stale => NextCommand::Advance,
        _ if failing.iter().any(CheckResult::is_frozen_file_edit) => NextCommand::Amend,
        (_, [first, ..]) if failing.iter().all(can_be_signed) => {
            NextCommand::Sign { gate: first.name.clone() }
        }
        _ => NextCommand::Check,
    }
}
