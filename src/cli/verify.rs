//! `kova verify`: checks a commit range, for CI.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use kova::ExitKind;
use kova::engine::verify::verify_range;
use kova::report::{render_junit, render_markdown};

use super::{Ui, Verbosity, open_engine};

/// Verify a range of commits, for CI
///
/// Uses the config from the start of the range, and no local state or model. The range is checked
/// as one change: it must stay within the plans that it adds or changes, each plan's tests must
/// fail on the merge base, and every command must pass at the tip. A changed config, a waiver
/// or a skipped or weakened test exits 3 unless --reviewed is given.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova verify origin/main..HEAD
  kova verify origin/main                                # the same
  kova verify origin/main --reviewed                     # a reviewer has approved it
  kova verify main --junit kova.xml --markdown kova.md")]
pub struct Args {
    /// START..TIP, or START for START..HEAD
    range: String,

    /// Confirm that a reviewer has approved the findings that need a review
    #[arg(long)]
    reviewed: bool,

    /// Also write the results to FILE as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Also write a summary for a pull request to FILE
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    #[command(flatten)]
    verbosity: Verbosity,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let ui = &self.verbosity.apply_to(ui);
        let report = verify_range(&open_engine(ui)?, &self.range, self.reviewed)?;
        let exit = ui.print_report(&report)?;
        let write_file = |path: PathBuf, text: String| {
            fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| fs::write(&path, text))
                .with_context(|| format!("cannot write {}", path.display()))
        };
        if let Some(path) = self.junit {
            write_file(path, render_junit(&report)?)?;
        }
        if let Some(path) = self.markdown {
            write_file(path, render_markdown(&report))?;
        }
        Ok(exit)
    }
}
