//! File stamps: detect changes to a file or directory from its `stat` data, without git.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// File timestamps come from a coarse clock that lags by up to this duration.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(50);
/// The maximum rounding error of a file system without sub-second timestamps.
const MAX_GRANULARITY_SECONDS: i64 = 2;

/// The default value represents a missing file.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    #[serde(with = "postcard::fixint::le")]
    stat_digest: u64,
    /// Present only while the timestamps are too recent to be reliable.
    content_digest: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StampChange {
    Unchanged,
    /// Unchanged, with a new stamp that lets the next scan skip reading the content.
    Restamped,
    Changed,
}

/// The start time of a scan of the work tree.
pub struct ScanClock {
    seconds: i64,
    /// The file system's time, if git scans before the stamps are taken.
    git_start_time: Option<(i64, i64)>,
}

impl ScanClock {
    pub fn now() -> Self {
        Self { seconds: (Timestamp::now() - CLOCK_TICK).as_second(), git_start_time: None }
    }

    /// `directory` must be writable and inside the work tree.
    pub fn start_git_scan(directory: &Path) -> Result<Self> {
        let stat = rustix::fs::fstat(tempfile::tempfile_in(directory)?)?;
        Ok(Self { git_start_time: Some(get_ctime(&stat)), ..Self::now() })
    }

    pub fn to_epoch_day(&self) -> i64 {
        self.seconds / (24 * 60 * 60)
    }

    /// False if the file changed after the git scan started.
    pub fn is_valid_for(&self, stat: &Stat) -> bool {
        self.git_start_time.is_none_or(|start| get_ctime(stat) < start)
    }

    /// As in "racy git": a file that changed in this second can change again with equal timestamps.
    fn is_racy(&self, stat: &Stat) -> bool {
        let (seconds, nanoseconds) = get_ctime(stat);
        seconds + if nanoseconds == 0 { MAX_GRANULARITY_SECONDS } else { 0 } >= self.seconds
    }
}

impl FileStamp {
    /// Differs from every real stamp.
    const UNKNOWN: Self = Self { stat_digest: 1, content_digest: None };

    /// Updates this stamp from the file `name` in `directory`.
    pub fn refresh(
        &mut self,
        directory: impl AsFd,
        name: &Path,
        flags: AtFlags,
        clock: &ScanClock,
    ) -> Result<StampChange> {
        let stat = match rustix::fs::statat(&directory, name, flags) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(self.replace(Self::default())),
            result => result?,
        };
        self.refresh_from_stat(&stat, clock, || match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => hash_content(&directory, name),
            _ => Ok(0),
        })
    }

    /// Calls `hash` for the content digest only if the timestamps are racy now or were last time.
    pub fn refresh_from_stat(
        &mut self,
        stat: &Stat,
        clock: &ScanClock,
        hash: impl FnOnce() -> Result<u64>,
    ) -> Result<StampChange> {
        let is_racy = clock.is_racy(stat);
        let content_digest = (is_racy || self.content_digest.is_some()).then(hash).transpose()?;
        let change = self.replace(Self { stat_digest: hash_stat(stat), content_digest });
        if !clock.is_valid_for(stat) {
            *self = Self::UNKNOWN;
        } else if !is_racy && self.content_digest.take().is_some() {
            return Ok(change.max(StampChange::Restamped));
        }
        Ok(change)
    }

    fn replace(&mut self, new: Self) -> StampChange {
        let is_same = std::mem::replace(self, new) == new;
        if is_same { StampChange::Unchanged } else { StampChange::Changed }
    }
}

fn hash_content(directory: impl AsFd, name: &Path) -> Result<u64> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(directory, name, flags, Mode::empty())?);
    Ok(xxh3_64(blake3::Hasher::new().update_reader(file)?.finalize().as_bytes()))
}

// The fields' types differ between platforms.
#[allow(clippy::unnecessary_cast)]
fn hash_stat(stat: &Stat) -> u64 {
    let (seconds, nanoseconds) = get_ctime(stat);
    let fields = [
        stat.st_ino as i64,
        stat.st_size as i64,
        stat.st_mode as i64,
        stat.st_mtime as i64,
        stat.st_mtime_nsec as i64,
        seconds,
        nanoseconds,
    ];
    xxh3_64(fields.map(i64::to_le_bytes).as_flattened())
}

#[allow(clippy::unnecessary_cast)]
fn get_ctime(stat: &Stat) -> (i64, i64) {
    (stat.st_ctime as i64, stat.st_ctime_nsec as i64)
}

#[cfg(test)]
mod tests {
    use super::StampChange::{Changed, Restamped, Unchanged};
    use super::*;

    #[test]
    fn stamp_compares_content_only_while_racy() {
        let stat = rustix::fs::fstat(tempfile::tempfile().unwrap()).unwrap();
        let racy = ScanClock { seconds: get_ctime(&stat).0, git_start_time: None };
        let later = ScanClock { seconds: racy.seconds + 10, git_start_time: None };
        let mut stamp = FileStamp::default();
        let mut scan = |clock, hash| stamp.refresh_from_stat(&stat, clock, || Ok(hash)).unwrap();
        assert_eq!([scan(&racy, 1), scan(&racy, 1), scan(&racy, 2)], [Changed, Unchanged, Changed]);
        assert_eq!([scan(&later, 3), scan(&racy, 3)], [Changed, Changed]);
        assert_eq!([scan(&later, 3), scan(&later, 4)], [Restamped, Unchanged]);
    }

    #[test]
    fn stamp_reports_change_made_during_git_scan() {
        let stat = rustix::fs::fstat(tempfile::tempfile().unwrap()).unwrap();
        let git_clock = ScanClock { git_start_time: Some(get_ctime(&stat)), ..ScanClock::now() };
        let mut stamp = FileStamp::default();
        stamp.refresh_from_stat(&stat, &git_clock, || Ok(1)).unwrap();
        assert_eq!(stamp.refresh_from_stat(&stat, &ScanClock::now(), || Ok(1)).unwrap(), Changed);
    }
}
