//! `kova status`: prints the task's status.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::status::get_status;
use kova::report::terminal::render_status;

use super::{Ui, open_engine};

/// Show the task's phase, what is stale or failing, and the next command
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova status
  kova status --all   # with every plan in the project
  kova status --json")]
pub struct Args {
    /// List the project's plans too
    #[arg(long)]
    all: bool,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let status = get_status(&open_engine(ui)?, self.all)?;
        ui.print_value(&status, |out| render_status(out, &status))?;
        Ok(ExitKind::Success)
    }
}
