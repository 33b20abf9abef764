//! The report that every evaluation returns, and one renderer per output format.
//!
//! JSON is the `Serialize` implementation. Renderers return text and never print.

mod check_report;
mod junit;
mod markdown;
mod status;
pub mod terminal;

pub use check_report::{CheckReport, Details, VerifiedPlan};
pub use junit::render_junit;
pub use markdown::render_markdown;
pub use status::{PlanEntry, StatusReport, StepEntry};
