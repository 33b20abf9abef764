//! `kova abort`: closes the open task without finishing it.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::transitions::abort_task;
use kova::report::terminal::PLAIN;

use super::{Ui, open_engine};

/// Close the task without finishing it
///
/// The plan and your edits are not modified.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova abort")]
pub struct Args {}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let status = abort_task(&open_engine(ui)?)?;
        ui.print_value(&status, |out| {
            out.add_line(PLAIN, "The task is aborted. Its plan and your edits are unchanged.");
            out.add_next_command(&status.next);
        })?;
        Ok(ExitKind::Success)
    }
}
