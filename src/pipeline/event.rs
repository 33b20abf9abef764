//! The events that the log records, and the messages that `kova run` prints for them.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantNames};

use super::{
    ActiveRun, CheckResult, Clamp, Confidence, FrozenArtifacts, FrozenFile, GateReadingRecord,
    HeadPosition, MAX_ATTEMPTS, Phase, Receipt, Route, RouteProposal, RuleVersion, Signature,
    State, Status, TaskOutcome, TreeId, UpstreamSync, Verdict,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "snake_case")]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Event {
    Started {
        task: String,
        plan: String,
        base: TreeId,
        head: Option<String>,
        reflog: Option<String>,
        config: FrozenFile,
    },
    PhaseChanged {
        from: Phase,
        to: Phase,
    },
    StatusChanged {
        from: Status,
        to: Status,
    },
    ResearchStarted {
        task: String,
        source: PlanSource,
    },
    ResearchFinished {
        #[serde(rename = "ending")]
        outcome: ResearchOutcome,
        turns: u32,
        tool_calls: u32,
    },
    PlanWritten {
        path: String,
        confidence: Confidence,
        adopted_from: Option<String>,
    },
    /// `phase` is `None` for checks run by name or with no open task, which produce no receipt.
    CheckStarted {
        phase: Option<Phase>,
    },
    CheckFinished {
        phase: Option<Phase>,
        verdict: Verdict,
        results: Vec<CheckResult>,
        receipt: Option<Receipt>,
        sandbox: Option<String>,
    },
    GateRead {
        gate: Option<String>,
        reading: GateReadingRecord,
    },
    Signed(Signature),
    Frozen(FrozenArtifacts),
    Followed(UpstreamSync),
    Amended {
        reason: String,
        changed: Vec<String>,
    },
    /// `version` is `None` if the rule was removed.
    RuleChanged {
        id: String,
        version: Option<RuleVersion>,
    },
    /// `by` is the path of a plan, or the question that `kova ask` answered.
    RulesConsulted {
        by: String,
        rules: Vec<String>,
    },
    Advised(RouteProposal),
    Clamped(Clamp),
    Routed(Route),
    RunStarted(ActiveRun),
    WorkStarted(WorkStarted),
    WorkFinished(WorkFinished),
    BreakerTripped(BreakerTrip),
    RunFinished {
        #[serde(rename = "ending")]
        outcome: RunOutcome,
    },
    /// `graph` is the hash of the steps that produced the answer.
    Asked {
        question: String,
        graph: String,
        steps: Vec<String>,
        verdict: Verdict,
        confidence: Confidence,
        #[serde(rename = "broken")]
        violated_rules: Vec<String>,
    },
    Closed {
        outcome: TaskOutcome,
        #[serde(rename = "at", default, skip_serializing_if = "Option::is_none")]
        head: Option<HeadPosition>,
    },
    /// `state` is set if the events that produced the state were lost.
    Repaired {
        #[serde(rename = "damage")]
        corruption: String,
        state: Option<Box<State>>,
    },
    Log {
        message: String,
    },
    Error {
        message: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanSource {
    Model,
    File,
    Draft,
    Agent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ResearchOutcome {
    Ok,
    TurnsExceeded,
    ToolCallsExceeded,
    WallTimeout,
    ModelError,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkStarted {
    /// `None` for the phase's main work.
    pub step: Option<String>,
    pub phase: Option<Phase>,
    pub worker: String,
    pub tier: Option<String>,
    pub attempt: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkFinished {
    pub step: Option<String>,
    pub assessment: Assessment,
    /// The result of the worker or the step itself, excluding the phase's checks.
    pub report: CheckResult,
    /// The names of the phase's checks that fail after the attempt.
    pub failing: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Assessment {
    Accepted,
    Failed,
    /// A review rejected the phase's work. It counts as a failure.
    #[serde(rename = "sent_back")]
    RevisionRequested,
    Skipped,
    /// A retry cannot help, or the step requires the user.
    Stuck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BreakerTrip {
    pub phase: Phase,
    /// The phase to fall back to. `None` stops the run.
    pub to: Option<Phase>,
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    #[strum(to_string = "the task is done")]
    Done,
    #[strum(to_string = "the task was aborted")]
    Aborted,
    #[strum(to_string = "the plan is ready to be frozen, and needs your approval")]
    PlanApproval,
    #[strum(to_string = "the change is ready to be finished, and needs your approval")]
    FinalApproval,
    #[strum(to_string = "the plan waives the red proof, which needs your approval")]
    Waiver,
    #[strum(to_string = "the plan excuses a rule violation, which needs your approval")]
    Excuse,
    #[strum(to_string = "a worker violated a frozen artifact, so refreezing needs your approval")]
    Refreeze,
    #[strum(to_string = "a check is undecided")]
    Undecided,
    #[strum(to_string = "a step or phase cannot continue without user action")]
    Stuck,
    #[strum(to_string = "there are edits that no worker made, and that kova cannot accept")]
    Blocked,
    #[strum(to_string = "work remains, but no worker is configured for it")]
    NoWorker,
    #[strum(to_string = "the breaker stopped the run")]
    Breaker,
    #[strum(to_string = "the run reached its step limit or its timeout")]
    Limit,
    #[strum(to_string = "the run was interrupted")]
    Interrupted,
}

impl fmt::Display for WorkStarted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, phase, worker, tier, attempt } = self;
        let name = step.clone().or(phase.map(|phase| phase.to_string())).unwrap_or_default();
        write!(formatter, "{name} assigned to {worker}")?;
        tier.iter().try_for_each(|tier| write!(formatter, " ({tier})"))?;
        if *attempt > 1 {
            write!(formatter, ", attempt {attempt} of {MAX_ATTEMPTS}")?;
        }
        Ok(())
    }
}

impl fmt::Display for WorkFinished {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, assessment, report, failing } = self;
        let outcome = match assessment {
            Assessment::Accepted => "was accepted",
            Assessment::Failed => "failed",
            Assessment::RevisionRequested => "requested a revision",
            Assessment::Skipped => "was skipped",
            Assessment::Stuck => "is stuck",
        };
        let name = step.as_deref().unwrap_or("the attempt");
        write!(formatter, "{name} {outcome}: {}", report.summary)?;
        if !failing.is_empty() {
            write!(formatter, "; rejected by {}", failing.join(", "))?;
        }
        Ok(())
    }
}

impl fmt::Display for BreakerTrip {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{MAX_ATTEMPTS} consecutive failures in {}", self.phase)?;
        match (self.to, self.phase.previous()) {
            (Some(to), _) => write!(formatter, ": falling back to {to}"),
            (None, Some(_)) => write!(formatter, ", for the second time: stopping"),
            (None, None) => write!(formatter, ", the first phase: stopping"),
        }
    }
}
