//! `kova back`: returns the task to the previous phase.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::transitions::return_to_previous_phase;
use kova::report::terminal::{render_next_step, render_phases};

use super::{Ui, open_engine};

/// Return to the previous phase
///
/// Unfreezes that phase's artifact: the tests for scaffolding, or the plan for verification. The
/// task's base and your files are unchanged.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova back")]
pub struct Args {}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let status = return_to_previous_phase(&open_engine(ui)?)?;
        ui.print_value(&status, |out| {
            render_phases(out, &status);
            render_next_step(out, &status);
        })?;
        Ok(ExitKind::Success)
    }
}
