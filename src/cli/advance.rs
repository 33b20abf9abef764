//! `kova advance`: moves the task to the next phase.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::transitions::advance_task;

use super::{Ui, Verbosity, open_engine};

/// Advance to the next phase, or finish the task
///
/// The status must be ready_to_advance, and the files, plan and config must be unchanged since
/// the checks passed. No flag overrides this.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova advance
  kova advance --check  # check first, and advance if that passes")]
pub struct Args {
    /// Run the phase's checks first
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    verbosity: Verbosity,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let ui = &self.verbosity.apply_to(ui);
        ui.print_report(&advance_task(&open_engine(ui)?, self.check)?)
    }
}
