//! The state file, the event log and their locks.
//!
//! The log is the source of truth, and the state file is a checkpoint of its replay. Events are
//! appended and synced before the checkpoint is replaced, so a crash leaves the old or new state.

mod checkpoint;
mod lock;
mod log;
mod replay;
mod tail;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use crate::pipeline::{Event, State};
use crate::{KovaError, Progress};
use checkpoint::Checkpoint;
pub use lock::RunLock;
use lock::StateLock;
pub use log::LogRecord;
pub use replay::RepairReport;
pub use tail::LogTail;

pub struct Store {
    directory: PathBuf,
    state_path: PathBuf,
    log_path: PathBuf,
}

/// Access to the state. Holds the state lock until it is dropped.
pub struct Transaction<'a> {
    store: &'a Store,
    checkpoint: Checkpoint,
    lock: StateLock,
}

impl Store {
    pub fn new(directory: &Path) -> Self {
        let (state_path, log_path) = (directory.join("state.json"), directory.join("events.jsonl"));
        Self { directory: directory.to_owned(), state_path, log_path }
    }

    pub fn begin_transaction(&self, progress: &dyn Progress) -> Result<Transaction<'_>> {
        let lock = StateLock::acquire(&self.directory, progress)?;
        let checkpoint =
            self.load_checkpoint(lock.is_writable(), progress).map_err(add_repair_hint)?;
        Ok(Transaction { store: self, checkpoint, lock })
    }

    fn load_checkpoint(&self, writable: bool, progress: &dyn Progress) -> Result<Checkpoint> {
        let saved = Checkpoint::read(&self.state_path)?;
        let (saved, stamp) = match (saved, log::read_stamp(&self.log_path)?) {
            (Some(saved), Some(stamp)) => (saved, stamp),
            (Some(_), None) => bail!(CorruptionError::Log("is missing".into())),
            (None, Some(stamp)) if stamp.length > 0 => bail!(CorruptionError::State("is missing")),
            (None, _) => return Ok(Checkpoint::default()),
        };
        if saved.log_stamp == Some(stamp) {
            return Ok(saved);
        }
        // The log changed after the checkpoint: a process crashed, or the log was copied or edited.
        let mut current = replay::roll_forward(&self.log_path, saved)?;
        if writable {
            if let Some(path) = log::move_torn_write(&self.log_path, current.log.length)? {
                let message = format!("moved an unfinished write to {}", path.display());
                progress.report_message(&message);
            }
            // Ignore errors such as a full disk: saving only avoids a replay in the next command.
            self.save_checkpoint(&mut current).ok();
        }
        Ok(current)
    }

    fn save_checkpoint(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        checkpoint.log_stamp = log::read_stamp(&self.log_path)?;
        checkpoint.write(&self.state_path)
    }

    /// Appends `events` atomically: either all of them are recorded or none is.
    fn append_events(&self, before: &Checkpoint, events: &[Event]) -> Result<Checkpoint> {
        let mut after = before.clone();
        let lines = log::encode_events(events, &mut after.log)?;
        events.iter().for_each(|event| after.state.apply_event(event));
        let result = log::append_lines(&self.log_path, &lines)
            .and_then(|()| self.save_checkpoint(&mut after));
        if result.is_err() {
            log::truncate_file(&self.log_path, before.log.length)?;
        }
        result.map(|()| after)
    }

    /// Creates both files before the first event, so that a missing file always means corruption.
    fn create_files(&self, checkpoint: &mut Checkpoint) -> Result<()> {
        log::append_lines(&self.log_path, b"")?;
        self.sync_directory()?;
        self.save_checkpoint(checkpoint)?;
        self.sync_directory()
    }

    fn sync_directory(&self) -> Result<()> {
        Ok(std::fs::File::open(&self.directory)?.sync_all()?)
    }
}

impl Transaction<'_> {
    pub fn state(&self) -> &State {
        &self.checkpoint.state
    }

    pub fn is_writable(&self) -> bool {
        self.lock.is_writable()
    }

    pub fn commit(&mut self, events: &[Event]) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let create_error = || {
            KovaError::could_not_run(format!("cannot write to {}", self.store.directory.display()))
                .hint("nothing was changed; free some space or fix the permissions, and try again")
        };
        if !self.is_writable() {
            return Err(anyhow!("the directory is read-only").context(create_error()));
        }
        if self.checkpoint.log_stamp.is_none() {
            self.store.create_files(&mut self.checkpoint).with_context(create_error)?;
        }
        self.checkpoint =
            self.store.append_events(&self.checkpoint, events).with_context(create_error)?;
        Ok(())
    }

    /// Returns `None` if a running process holds the run lock.
    pub fn try_acquire_run_lock(&self) -> Result<Option<RunLock>> {
        RunLock::try_acquire(&self.store.directory)
    }
}

/// An error that `Store::repair_files` can fix. It is the root cause or a context of the chain.
#[derive(Debug, thiserror::Error)]
enum CorruptionError {
    #[error("the state file .kova/state.json {0}")]
    State(&'static str),
    #[error("the event log .kova/events.jsonl {0}")]
    Log(String),
}

fn add_repair_hint(error: anyhow::Error) -> anyhow::Error {
    if !error.is::<CorruptionError>() {
        return error;
    }
    KovaError::could_not_run(format!("{error:#}")).hint("kova doctor --repair").into()
}
