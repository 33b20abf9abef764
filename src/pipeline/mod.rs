//! Phases, events, transition rules and the decisions of `kova run`. Pure: no I/O.

mod builtin_check;
mod check_result;
mod event;
mod gate_reading;
mod next_action;
mod next_command;
mod phase;
#[cfg(test)]
mod properties;
mod reducer;
mod route;
mod state;
mod task;
mod test_result;
pub mod transitions;

pub use builtin_check::{BuiltinCheck, TEST_CHECK};
pub use check_result::{CheckKind, CheckResult, Confidence, Verdict};
pub use event::{
    Assessment, BreakerTrip, Event, PlanSource, ResearchOutcome, RunOutcome, WorkFinished,
    WorkStarted,
};
pub use gate_reading::GateReadingRecord;
pub use next_action::{NextAction, RunConditions, find_pending_end_step, select_next_action};
pub use next_command::NextCommand;
pub use phase::{Phase, Status};
pub use route::{
    AdvisorLimits, Clamp, ClampRule, EndTrigger, FailurePolicy, MAX_INSERTED_STEPS, Recipe,
    RecipeCatalog, RecipeKind, Route, RouteProposal, RouteStep, SHIP_STEP, StepStage,
    WorkerSelection,
};
use state::MAX_ATTEMPTS;
pub use state::{ActiveRun, RuleVersion, RunProgress, State, StepStatus};
pub use task::{
    Baseline, ClosedTask, FrozenArtifacts, FrozenFile, FrozenTests, HeadPosition, Receipt,
    RedEnvironment, RedProof, Signature, Task, TaskOutcome, TreeId, UpstreamSync,
};
pub use test_result::{TestCounts, TestFinding, TestRole, TestSummary};
pub use transitions::{AttemptResult, ReceiptComparison, TaskOrigin, TransitionResult};
