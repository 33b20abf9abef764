//! `kova log`: prints, follows or verifies the event log, or prints a check's output.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use kova::ExitKind;
use kova::engine::log::{read_check_output, read_events, verify_log};
use kova::pipeline::Event;
use kova::report::terminal::{SUCCESS, StyledText, render_event};
use kova::text::format_count;
use serde_json::json;
use strum::VariantNames;

use super::{Ui, open_engine};

/// Show the project's event log, or a check's last output
///
/// The log is .kova/events.jsonl. It is append-only, hash-chained and never truncated.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova log -n 20
  kova log --kind signed --kind amended
  kova log --follow --json
  kova log --verify
  kova log --output test")]
pub struct Args {
    /// Show the last N events
    #[arg(short = 'n', value_name = "N", default_value_t = 100)]
    number: usize,

    /// Show only events of this kind
    #[arg(long, value_parser = PossibleValuesParser::new(Event::VARIANTS))]
    kind: Vec<String>,

    /// Wait for new events, and show them as they are logged
    #[arg(long)]
    follow: bool,

    /// Verify the hash chain instead of showing events
    #[arg(long, conflicts_with_all = ["number", "kind", "follow"])]
    verify: bool,

    /// Show the output of the last run of CHECK instead of events
    #[arg(long, value_name = "CHECK", conflicts_with_all = ["number", "kind", "follow", "verify"])]
    output: Option<String>,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let engine = open_engine(ui)?;
        if let Some(name) = &self.output {
            let saved = read_check_output(&engine, name)?;
            ui.print_value(&saved, |out| _ = out.add_output("", &saved.output))?;
            return Ok(ExitKind::Success);
        }
        if self.verify {
            let event_count = verify_log(&engine)?;
            let events = format_count(event_count as usize, "event");
            ui.print_value(&json!({ "intact": true, "events": event_count }), |out| {
                out.add_line(SUCCESS, format!("the log's hash chain is intact ({events})"));
            })?;
            return Ok(ExitKind::Success);
        }
        read_events(&engine, self.number, &self.kind, |records| {
            let mut out = StyledText::default();
            for record in records {
                if ui.is_json() {
                    out.add_json(record)?;
                } else {
                    render_event(&mut out, record);
                }
            }
            Ok(ui.print(&out)? && self.follow)
        })?;
        Ok(ExitKind::Success)
    }
}
