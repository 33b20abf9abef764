//! `kova init`: detects the toolchain and writes the project config.

use std::path::Path;

use anyhow::Result;
use kova::engine::init::{InitReport, init_project};
use kova::report::terminal::{DIM, PLAIN, SUCCESS, StyledText, WARNING};
use kova::{ExitKind, config};

use super::Ui;

/// Detect the build and test commands, and write .kova/config.toml
///
/// Detects Cargo, Go, pytest, npm, pnpm, yarn, bun and Make projects, and otherwise lists the
/// settings to fill in. Runs none of the project's commands, and never overwrites a config.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova init
  kova init --no-model  # no gates, so only research needs a model")]
pub struct Args {
    /// Omit the gates, which need a model
    #[arg(long)]
    no_model: bool,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let report = init_project(Path::new("."), !self.no_model)?;
        ui.print_value(&report, |out| render_init_report(out, &report))?;
        Ok(ExitKind::Success)
    }
}

fn render_init_report(out: &mut StyledText, report: &InitReport) {
    let InitReport { root, created, toolchain, checks, notes } = report;
    let path = root.join(config::PROJECT_CONFIG_PATH);
    if !created {
        out.add_line(PLAIN, format!("{} already exists, and is unchanged.", path.display()));
        out.add_next_command("kova status");
        return;
    }
    let suffix = toolchain.map(|name| format!(" for {name}")).unwrap_or_default();
    out.add(SUCCESS, "✓ ").add_line(PLAIN, format!("wrote {}{suffix}", path.display()));
    for check in checks {
        out.add(DIM, format!("    {:7}", check.name)).add_line(PLAIN, &check.run);
    }
    for note in notes {
        out.add(WARNING, "note: ").add_line(PLAIN, note);
    }
    out.add_line(PLAIN, "Try the commands, then commit .kova.").add_next_command("kova check");
}
