//! The stored state: the open task, the closed tasks and the progress of `kova run`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{ClosedTask, Phase, Receipt, Route, Status, Task};

/// The first attempt and two retries.
pub const MAX_ATTEMPTS: u8 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub phase: Phase,
    pub status: Status,
    pub task: Option<Task>,
    /// Newest first.
    pub closed: Vec<ClosedTask>,
    #[serde(rename = "course")]
    pub run_progress: RunProgress,
    /// The project's rules as they were last logged.
    pub rules: BTreeMap<String, RuleVersion>,
}

impl State {
    /// Returns whether a process should be running. This includes `kova run` between two attempts.
    pub fn is_running(&self) -> bool {
        self.status.is_running() || self.run_progress.active_run.is_some()
    }

    /// Returns the route of the open task, or else of the most recently closed one.
    pub fn get_latest_route(&self) -> Option<&Route> {
        self.task.as_ref().map(|task| &task.route).or(self.closed.first().map(|task| &task.route))
    }
}

/// One version of a project rule, as the config defined it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleVersion {
    pub statement: String,
    pub confidence: f64,
    pub evidence: String,
    pub pattern: Option<String>,
    pub builtin: Option<String>,
    pub paths: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepStatus {
    Pending,
    Passed,
    Skipped,
}

/// The progress of `kova run`. It outlives its task, because some steps run after the task closes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunProgress {
    #[serde(rename = "shift")]
    pub active_run: Option<ActiveRun>,
    /// One line per failed attempt, oldest first.
    #[serde(rename = "setbacks")]
    pub failure_history: Vec<String>,
    #[serde(rename = "taken")]
    pub(super) step_statuses: BTreeMap<String, StepStatus>,
    /// Whether the phase's checks have run since the last attempt or the start of this run.
    #[serde(rename = "checked")]
    pub(super) is_checked: bool,
    /// Whether this run has assigned any work.
    #[serde(rename = "dispatched")]
    pub(super) has_dispatched: bool,
    #[serde(rename = "stuck")]
    pub(super) is_stuck: bool,
    /// Phases whose worker must run again, regardless of their check results.
    #[serde(rename = "owed")]
    pub(super) phases_to_redo: BTreeSet<Phase>,
    /// Failures since `furthest_position` last increased. A success at an earlier position does not
    /// reset the count, because a worker and a review step could then alternate forever.
    #[serde(rename = "failures")]
    pub(super) failure_count: u8,
    #[serde(rename = "frontier")]
    pub(super) furthest_position: (u8, usize),
    #[serde(rename = "tripped")]
    pub(super) tripped_phases: BTreeSet<Phase>,
    #[serde(rename = "halted")]
    pub(super) is_halted: bool,
    /// Phases whose frozen artifact a worker was violating when the breaker tripped.
    #[serde(rename = "breached")]
    pub(super) violated_phases: BTreeSet<Phase>,
    /// The receipt of the content that the `StepStage::After` steps ran on.
    #[serde(rename = "reviewed")]
    pub(super) reviewed_receipt: Option<Receipt>,
}

impl RunProgress {
    pub fn get_step_status(&self, step: &str) -> StepStatus {
        self.step_statuses.get(step).copied().unwrap_or(StepStatus::Pending)
    }
}

/// The options of the `kova run` in progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActiveRun {
    #[serde(rename = "yes")]
    pub auto_approve: bool,
    #[serde(rename = "staffed")]
    pub phases_with_worker: BTreeSet<Phase>,
}

impl fmt::Display for ActiveRun {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let worker = if self.phases_with_worker.is_empty() { "no worker" } else { "a worker" };
        let approval =
            if self.auto_approve { "approved by --yes" } else { "stopping for approval" };
        write!(formatter, "with {worker}, {approval}")
    }
}
