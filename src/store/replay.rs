//! Replays the log from its first line, to verify it or to rebuild the state from it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::checkpoint::Checkpoint;
use super::lock::StateLock;
use super::log::{self, LineStatus, LogPosition};
use super::{CorruptionError, Store, add_repair_hint};
use crate::Progress;
use crate::pipeline::Event;

struct LogReplay {
    /// The state after the last complete write. Valid only if `reached_checkpoint` is set.
    checkpoint: Checkpoint,
    /// Whether the hash chain includes the position of the starting checkpoint.
    reached_checkpoint: bool,
    /// The number of the first complete line that breaks the hash chain.
    first_invalid_line: Option<u64>,
}

/// Verifies the hash chain, and applies the events that follow `checkpoint` to its state.
fn replay_log(path: &Path, mut checkpoint: Checkpoint) -> Result<LogReplay> {
    let target = std::mem::take(&mut checkpoint.log);
    let reached_checkpoint = target.seq == 0;
    let mut replay = LogReplay { checkpoint, reached_checkpoint, first_invalid_line: None };
    let mut reader = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(replay),
        result => BufReader::with_capacity(1 << 16, result?),
    };
    let (mut position, mut line, mut events) = (LogPosition::default(), Vec::new(), Vec::new());
    loop {
        line.clear();
        reader.read_until(b'\n', &mut line)?;
        let status = position.verify_and_advance(&line);
        if let LineStatus::Invalid = status {
            replay.first_invalid_line = line.ends_with(b"\n").then_some(position.seq + 1);
            return Ok(replay);
        }
        if replay.reached_checkpoint {
            events.push(log::parse_record(&line)?.event);
        }
        if let LineStatus::EndOfWrite = status {
            events.drain(..).for_each(|event| replay.checkpoint.state.apply_event(&event));
            replay.reached_checkpoint |= position == target;
            replay.checkpoint.log.clone_from(&position);
        }
    }
}

/// Returns `saved` with all later events of the log applied.
pub fn roll_forward(path: &Path, saved: Checkpoint) -> Result<Checkpoint> {
    let expected = saved.log.seq;
    let replay = replay_log(path, saved)?;
    let actual = replay.checkpoint.log.seq;
    let reason = match replay.first_invalid_line {
        Some(line) => format!("was edited or is corrupt at line {line}"),
        None if replay.reached_checkpoint => return Ok(replay.checkpoint),
        None if actual < expected => format!("was truncated: {actual} of {expected} events remain"),
        None => "does not match the state file".to_owned(),
    };
    Err(CorruptionError::Log(reason).into())
}

#[derive(Serialize)]
pub struct RepairReport {
    #[serde(rename = "damage")]
    pub corruption: String,
    /// Copies of the files from before the repair.
    #[serde(rename = "kept")]
    pub backup_paths: Vec<PathBuf>,
    #[serde(rename = "events_kept")]
    pub retained_event_count: u64,
}

impl Store {
    /// Verifies the entire hash chain, and returns the event count.
    pub fn verify_log(&self, progress: &dyn Progress) -> Result<u64> {
        let checkpoint = self.begin_transaction(progress)?.checkpoint.clone();
        Ok(roll_forward(&self.log_path, checkpoint).map_err(add_repair_hint)?.log.seq)
    }

    /// Rebuilds the state and the log. Returns `None`, and repairs nothing, if both are intact.
    pub fn repair_files(&self, progress: &dyn Progress) -> Result<Option<RepairReport>> {
        let _lock = StateLock::acquire(&self.directory, progress)?;
        let loaded = self.load_checkpoint(true, progress);
        let corruption = match loaded.and_then(|loaded| roll_forward(&self.log_path, loaded)) {
            Ok(_) => return Ok(None),
            Err(error) if error.is::<CorruptionError>() => format!("{error:#}"),
            Err(error) => return Err(error),
        };
        let saved = Checkpoint::read(&self.state_path).ok().flatten();
        let rebuilt = replay_log(&self.log_path, Checkpoint::default())?.checkpoint;
        // An intact state file that is ahead of the log includes the effects of the lost events.
        let newer = saved.filter(|saved| saved.log.seq > rebuilt.log.seq);
        let state = newer.map(|saved| Box::new(saved.state));

        let paths = [&self.state_path, &self.log_path].into_iter().filter(|path| path.exists());
        let backup_paths = paths.map(|path| back_up_file(path)).collect::<Result<_>>()?;
        log::append_lines(&self.log_path, b"")?;
        log::truncate_file(&self.log_path, rebuilt.log.length)?;
        self.append_events(&rebuilt, &[Event::Repaired { corruption: corruption.clone(), state }])?;
        self.sync_directory()?;
        Ok(Some(RepairReport { corruption, backup_paths, retained_event_count: rebuilt.log.seq }))
    }
}

fn back_up_file(path: &Path) -> Result<PathBuf> {
    let to_path = |number: u32| path.with_added_extension(format!("damaged-{number}"));
    let backup = (1..).map(to_path).find(|path| !path.exists()).unwrap_or_else(|| to_path(0));
    fs::copy(path, &backup)?;
    File::open(&backup)?.sync_all()?;
    Ok(backup)
}
