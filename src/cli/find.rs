//! `kova find`: ranks files and definitions by relevance to a task.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;
use kova::ExitKind;
use kova::report::terminal::{BOLD, DIM, PLAIN, StyledText};
use kova::search::{Ranking, SearchHit};
use kova::syntax::{Definition, DefinitionKind};

use super::Ui;

/// Rank files and definitions by their relevance to a task
///
/// Needs no model, and works in any git repository. The task can be a few words, or a full bug
/// report with a traceback.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova find \"retry uploads that time out\"
  kova find -n 3 --json \"parse_header panics on an empty line\"")]
pub struct Args {
    /// A description of the change or the bug; `-` reads it from stdin
    #[arg(required = true, value_name = "TASK")]
    task: Vec<String>,

    /// Show at most N files
    #[arg(short = 'n', value_name = "N", default_value = "10")]
    limit: NonZeroUsize,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let task = match self.task.join(" ") {
            task if task != "-" => task,
            _ => super::read_task_from_stdin()?,
        };
        let ranking = kova::engine::find::find_files(Path::new("."), &task, self.limit.get(), ui)?;
        ui.print_value(&ranking.files, |out| render_ranking(out, &ranking))?;
        Ok(ExitKind::Success)
    }
}

fn render_ranking(out: &mut StyledText, Ranking { files, tests }: &Ranking) {
    if files.is_empty() {
        out.add_line(PLAIN, "No file matches. Try terms from the source code.");
    }
    let escape_newlines = |text: &str| text.replace('\n', "\\n");
    for SearchHit { path, reasons, definitions, .. } in files {
        out.add(BOLD, escape_newlines(path)).add_line(DIM, format!("  {}", reasons.join("; ")));
        for Definition { name, kind, start_line, end_line } in definitions {
            let lines = format!("{start_line}-{end_line}");
            match kind {
                DefinitionKind::Lines => out.add_line(PLAIN, format!("  {lines}")),
                _ => out
                    .add(PLAIN, format!("  {lines:11} "))
                    .add(DIM, format!("{kind} "))
                    .add_line(PLAIN, escape_newlines(name)),
            };
        }
    }
    if !tests.is_empty() {
        out.add_newline().add(DIM, "tests: ").add_line(PLAIN, escape_newlines(&tests.join(", ")));
    }
}
