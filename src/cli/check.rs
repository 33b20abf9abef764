//! `kova check`: runs the phase's checks, named checks, or the checks of staged content.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::check::run_checks;
use kova::engine::staged::check_staged;

use super::{Ui, Verbosity, open_engine};

/// Run the current phase's checks, or the project's commands
///
/// With an open task, runs every check of its phase, and a pass makes the task ready to advance.
/// With no task, or with names, runs and logs the commands without changing the task. A command
/// that passed is not run again for the same content.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova check
  kova check lint test  # only these checks and their needs
  kova check --fresh    # ignore cached passes
  kova check -v -j 1    # stream the output of one command at a time
  kova check --staged   # check the content of the next commit")]
pub struct Args {
    /// Run only these checks
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// Ignore cached passes
    #[arg(long)]
    fresh: bool,

    /// Check the staged content, as the pre-commit hook does
    ///
    /// Checks the task's scope, its frozen tests and the rules, and runs the commands that list
    /// "pre-commit" under `hooks`, or every command if none does. Produces no receipt.
    #[arg(long)]
    staged: bool,

    #[command(flatten)]
    verbosity: Verbosity,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let ui = &self.verbosity.apply_to(ui);
        let check = if self.staged { check_staged } else { run_checks };
        ui.print_report(&check(&open_engine(ui)?, &self.names, self.fresh)?)
    }
}
