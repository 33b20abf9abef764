//! `kova log`: reads and verifies the event log, and reads a check's saved output.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Engine;
use crate::KovaError;
use crate::checks::saved_output;
use crate::config::suggest_name;
use crate::store::LogRecord;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Serialize)]
pub struct CheckOutput {
    pub check: String,
    /// stdout and stderr, interleaved and redacted.
    pub output: String,
}

/// Returns the output of the last run of the command check `name`.
pub fn read_check_output(engine: &Engine, name: &str) -> Result<CheckOutput> {
    let (config, _) = engine.load_effective_config(&engine.load_state()?)?;
    let checks = &config.parsed.checks;
    if !checks.contains_key(name) {
        let message = if name.contains(['/', '\\']) {
            format!("`{name}` contains a path separator, but --output takes a check's name")
        } else {
            format!("there is no command check named `{name}`")
        };
        let hint = suggest_name(name, checks.keys().map(String::as_str));
        return Err(KovaError::usage(message).hint(hint).into());
    }
    let output = saved_output::read_output(&engine.repo, name)
        .with_context(|| format!("cannot read the saved output of the check `{name}`"))?;
    let error = KovaError::usage(format!("no run of the check `{name}` has been saved"));
    let output = output.ok_or(error.hint(format!("kova check --fresh {name}")))?;
    Ok(CheckOutput { check: name.to_owned(), output })
}

/// Passes the last `count` events of `kinds` to `consume`, and then each batch of new events for
/// as long as it returns true.
pub fn read_events(
    engine: &Engine,
    count: usize,
    kinds: &[String],
    mut consume: impl FnMut(&[LogRecord]) -> Result<bool>,
) -> Result<()> {
    // Loading the state logs an interrupted run or a moved HEAD.
    engine.load_state()?;
    let mut tail = engine.store.read_last_events(count, kinds, engine.progress)?;
    while consume(&tail.records)? {
        thread::sleep(FOLLOW_INTERVAL);
        tail = engine.store.read_events_since(tail.end_offset, kinds, engine.progress)?;
    }
    Ok(())
}

/// Checks the hash chain, and returns the event count.
pub fn verify_log(engine: &Engine) -> Result<u64> {
    engine.load_state()?;
    engine.store.verify_log(engine.progress)
}
