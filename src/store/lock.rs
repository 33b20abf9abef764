//! The state lock and the run lock: file locks that the OS releases when their process exits.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt as _;
use std::path::Path;
use std::process;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fs2::FileExt;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::Progress;

const WAIT_MESSAGE_DELAY: Duration = Duration::from_secs(1);
const LOCK_RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// Held only while the state is read or written, never during slow operations.
pub struct StateLock(LockFile);

/// Held for as long as a command works on the task.
pub struct RunLock {
    _file: LockFile,
}

enum LockFile {
    Writable(File),
    ReadOnly(File),
    /// The directory is read-only and has no lock file.
    Absent,
}

impl StateLock {
    pub fn acquire(directory: &Path, progress: &dyn Progress) -> Result<Self> {
        let lock = LockFile::open(&directory.join("state.lock"))?;
        if let Some(file) = lock.as_file()
            && !try_lock(file)?
        {
            let (sender, receiver) = mpsc::channel::<()>();
            thread::scope(|scope| {
                scope.spawn(move || {
                    if receiver.recv_timeout(WAIT_MESSAGE_DELAY) == Err(RecvTimeoutError::Timeout) {
                        progress
                            .report_message("waiting for another kova to unlock .kova/state.lock");
                    }
                });
                let result = FileExt::lock_exclusive(file);
                drop(sender);
                result
            })?;
        }
        Ok(Self(lock))
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.0, LockFile::Writable(_))
    }
}

impl RunLock {
    pub(super) fn try_acquire(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join("run.lock");
        let lock = LockFile::open(&path)?;
        let LockFile::Writable(file) = &lock else {
            let is_free = lock.as_file().map_or(Ok(true), try_lock)?;
            return Ok(is_free.then_some(Self { _file: lock }));
        };
        let start = Instant::now();
        while !try_lock(file)? {
            if start.elapsed() > LOCK_RELEASE_TIMEOUT || !has_owner_exited(&path) {
                return Ok(None);
            }
            thread::sleep(Duration::from_millis(1));
        }
        // Ignore errors such as a full disk: the PID only prevents a spurious refusal later.
        let pid = format!("{:<10}", process::id());
        let writer = OpenOptions::new().write(true).open(&path);
        writer.and_then(|file| file.write_all_at(pid.as_bytes(), 0)).ok();
        Ok(Some(Self { _file: lock }))
    }
}

/// If the owner was killed, a child that it had just forked can still hold the lock briefly.
fn has_owner_exited(path: &Path) -> bool {
    let id = fs::read_to_string(path).ok().and_then(|text| text.trim().parse::<u32>().ok());
    let owner = id.and_then(|id| Pid::from_raw(id.try_into().ok()?));
    owner.is_some_and(|owner| test_kill_process(owner) == Err(Errno::SRCH))
}

impl LockFile {
    fn open(path: &Path) -> Result<Self> {
        let read_only_errors = [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem];
        let result = match OpenOptions::new().append(true).create(true).open(path) {
            Err(error) if read_only_errors.contains(&error.kind()) => match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Absent),
                result => result.map(Self::ReadOnly),
            },
            result => result.map(Self::Writable),
        };
        result.with_context(|| format!("cannot open {}", path.display()))
    }

    fn as_file(&self) -> Option<&File> {
        match self {
            Self::Writable(file) | Self::ReadOnly(file) => Some(file),
            Self::Absent => None,
        }
    }
}

impl Drop for LockFile {
    /// Closing is not enough: a child forked in the meantime shares the lock until it calls `exec`.
    fn drop(&mut self) {
        self.as_file().map(FileExt::unlock);
    }
}

fn try_lock(file: &File) -> io::Result<bool> {
    match FileExt::try_lock_exclusive(file) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
        result => result.map(|()| true),
    }
}
