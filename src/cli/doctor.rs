//! `kova doctor`: diagnoses the setup, and repairs a corrupt state or log.

use std::path::Path;

use anyhow::Result;
use kova::ExitKind;
use kova::engine::doctor::{DoctorFinding, Health, run_diagnostics};
use kova::pipeline::Verdict;
use kova::report::terminal::{BOLD, PLAIN, SUCCESS};

use super::Ui;

/// Diagnose the config, the state, git, the sandbox and the model
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova doctor
  kova doctor --repair  # rebuild a damaged state or log")]
pub struct Args {
    /// Rebuild a damaged state or log as far as possible, and back up the damaged files
    #[arg(long)]
    repair: bool,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let report = run_diagnostics(Path::new("."), self.repair, ui)?;
        ui.print_value(&report, |out| {
            if let Some(repair) = &report.repaired {
                out.add(SUCCESS, "repaired: ").add_line(PLAIN, &repair.corruption);
                for file in &repair.backup_paths {
                    out.add_line(PLAIN, format!("  backup: {}", file.display()));
                }
            }
            for DoctorFinding { name, health, detail, hint, .. } in &report.findings {
                out.add_mark(match health {
                    Health::Ok => Verdict::Pass,
                    Health::Warning => Verdict::Undecided,
                    Health::Broken => Verdict::Fail,
                });
                out.add(BOLD, format!("{name:14}")).add_line(PLAIN, detail);
                if let Some(hint) = hint {
                    out.add_hint("    ", hint);
                }
            }
        })?;
        Ok(report.get_exit_kind())
    }
}
