//! `kova research`: opens a task and writes its plan.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::Result;
use kova::ExitKind;
use kova::engine::research::{PlanRequest, research_task};
use kova::report::terminal::{PLAIN, render_report};

use super::{Ui, open_engine, read_task_from_stdin};

/// Open a task and write its plan
///
/// The model reads the highest-ranked code for the task and writes research/plans/NAME.md. The
/// current working tree becomes the task's base. Running it again in the research phase preserves
/// the base and the plan's name. Finally, it checks the plan's format.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova research \"retry uploads that time out\"
  kova research \"retry uploads\" --plan plan.md  # adopt an existing plan
  kova research \"retry uploads\" --draft         # a skeleton to fill in, with no model
  kova research --recipe trivial \"fix the typo\" --files README.md
  kova research -                               # read the task from stdin")]
pub struct Args {
    /// The task description; `-` reads it from stdin [default: stdin, or else the open task]
    task: Option<String>,

    /// Adopt this plan instead of asking a model
    #[arg(long, value_name = "FILE", conflicts_with = "draft")]
    plan: Option<PathBuf>,

    /// Write a skeleton plan from the file ranking instead of asking a model
    #[arg(long)]
    draft: bool,

    /// feature, bugfix, refactor, trivial, a project recipe, or auto to let the model choose
    #[arg(long, value_name = "NAME")]
    recipe: Option<String>,

    /// Write a plan that changes these files instead of asking a model
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["plan", "draft"])]
    files: Vec<PathBuf>,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let engine = open_engine(ui)?;
        let has_argument = self.task.is_some();
        let mut task = match self.task {
            Some(task) if task != "-" => task,
            None if io::stdin().is_terminal() => String::new(),
            _ => read_task_from_stdin()?,
        };
        if !has_argument && task.trim().is_empty() {
            task = engine.load_state()?.task.map(|task| task.text).unwrap_or_default();
        }
        let source = match self.plan {
            Some(file) => PlanRequest::File(file),
            None if self.draft => PlanRequest::Draft,
            None if !self.files.is_empty() => PlanRequest::FileList(self.files),
            None => PlanRequest::Model,
        };
        let report = research_task(&engine, &task, source, self.recipe.as_deref())?;
        let plan = report.status.as_ref().and_then(|status| status.plan.as_ref());
        ui.print_value(&report, |out| {
            if let Some(plan) = plan.filter(|_| self.draft) {
                out.add_line(PLAIN, format!("Wrote a skeleton. Fill in {plan}."));
            }
            render_report(out, &report);
        })?;
        Ok(report.get_exit_kind())
    }
}
