//! `kova amend`: accepts an edit to a frozen artifact.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::amend::amend_task;

use super::{Ui, open_engine};

/// Accept an edit to the frozen plan, config or tests
///
/// Shows the edit, and reruns the checks of each earlier phase that depends on it. If they pass,
/// the new version is frozen and the status becomes idle. Otherwise nothing changes.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova amend --reason \"the fix needs src/backoff.rs too\"")]
pub struct Args {
    /// Why the edit is needed
    #[arg(long)]
    reason: String,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        ui.print_report(&amend_task(&open_engine(ui)?, &self.reason)?)
    }
}
