//! `kova mcp`: runs the MCP server on stdin and stdout.

use std::io;

use anyhow::Result;
use kova::ExitKind;

use super::Ui;

/// Serve the research tools, status and check to an agent over MCP
///
/// The agent has the same file access and budget as kova's research model, and its write_plan call
/// opens the task. advance, back, amend, sign and abort are not available as tools. The transport
/// is stdin and stdout.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova mcp
  kova -C path/to/project mcp  # if the client starts it in another directory")]
pub struct Args {}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let engine = super::open_engine(ui)?;
        kova::mcp::serve(engine.repo(), io::stdin().lock(), io::stdout(), ui.job_limit, ui)?;
        Ok(ExitKind::Success)
    }
}
