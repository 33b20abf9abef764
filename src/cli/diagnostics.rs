//! Diagnostic logging to stderr, enabled by `KOVA_LOG`.

use std::env;
use std::io::{self, Write};

use anyhow::{Result, anyhow};
use kova::report::terminal::escape_control_characters;
use kova::secrets::redact_log_event;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::prelude::*;

/// `KOVA_LOG` is `1` or a filter, such as `debug` or `kova::repo=debug`.
pub fn init_logging() -> Result<()> {
    let filter = env::var("KOVA_LOG").unwrap_or_default();
    let directives = match filter.as_str() {
        "" | "0" => return Ok(()),
        "1" | "true" => "debug",
        filter => filter,
    };
    let targets: Targets =
        directives.parse().map_err(|error| anyhow!("ignoring KOVA_LOG `{filter}`: {error}"))?;
    let layer =
        tracing_subscriber::fmt::layer().with_timer(uptime()).with_writer(|| RedactedStderr);
    Ok(tracing_subscriber::registry().with(layer.with_filter(targets)).try_init()?)
}

/// Receives one complete event per write, so no secret is split between two calls.
struct RedactedStderr;

impl Write for RedactedStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = escape_control_characters(&redact_log_event(&String::from_utf8_lossy(event)));
        io::stderr().write_all(text.as_bytes()).map(|()| event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
