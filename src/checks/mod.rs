//! Selection and evaluation of checks. Nothing here writes state.
//!
//! Every use case calls [`select_checks`] with its [`Trigger`], fills in [`CheckInputs`] and passes
//! both to [`evaluate_checks`]. `evaluator.rs` maps each built-in check to its function.

mod command;
mod evaluator;
pub mod frozen;
mod gate;
mod inputs;
mod mod_lines;
mod plan;
mod push;
mod range;
mod recipe;
mod red;
pub mod rules;
pub mod scope;
mod selection;
mod shortcuts;
mod signature;
mod suite;
mod test_changes;
mod test_diff;

pub use command::{CommandRun, saved_output};
pub use evaluator::{Evaluation, evaluate_checks};
pub use inputs::{ChangeContext, CheckInputs, PlanFile, PlanStatus, PushInputs, RangeInputs};
pub use push::DRAFT_VARIABLE;
pub use selection::{Amendment, Selection, Trigger, select_checks};
pub use signature::compute_signature_digest;
pub use test_changes::TestChanges;

const EXIT_STATUS_NOTE: &str = " (by exit status: no test runner reported)";

/// `reason` is empty for a test that the runner did not report.
fn format_skip(reason: &str) -> String {
    if reason.is_empty() { "does not run".to_owned() } else { format!("is skipped: {reason}") }
}
