//! `kova run`: takes a task through every phase with a worker.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::run::{RunOptions, run_task};

use super::{Ui, open_engine};

/// Run a task to completion with your coding agent
///
/// The worker reads its prompt from stdin, and its edits must pass the same checks as yours. A
/// failed attempt is retried twice. The third failure returns to the previous phase, and a second
/// return from the same phase stops the run. The run stops for your approval, with exit status 3,
/// before freezing the plan and before finishing. Run it again to resume. With no worker, it
/// advances as far as the checks pass.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova run \"retry uploads that time out\" --worker claude
  kova run --worker aider --yes   # resume the open task, without stopping for approval
  kova run --worker ./agent.sh    # any command that reads its prompt from stdin
  kova run --yes                  # with no worker: check and advance")]
pub struct Args {
    /// Open this task first
    task: Option<String>,

    /// The task's recipe: feature, bugfix, refactor, a project recipe, or auto
    #[arg(long, value_name = "NAME", requires = "task")]
    recipe: Option<String>,

    /// aider, claude, codex, gemini, a worker in your config, or a command
    #[arg(long, value_name = "CMD")]
    worker: Option<String>,

    /// Freeze the plan and finish the task without stopping for approval
    #[arg(long, short)]
    yes: bool,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let options = RunOptions {
            task: self.task.as_deref(),
            recipe: self.recipe.as_deref(),
            worker: self.worker.as_deref(),
            yes: self.yes,
        };
        ui.print_report(&run_task(&open_engine(ui)?, &options)?)
    }
}
