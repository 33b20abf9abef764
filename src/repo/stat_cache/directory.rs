//! One directory of the stat cache: its cached entries, and the scan that detects changes.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{io, mem};

use anyhow::{Result, ensure};
use rustix::fs::{AtFlags, Mode, OFlags, fstat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::as_path;
use super::stamp::{FileStamp, ScanClock, StampChange};
use crate::repo::is_excluded;

pub const TREE_MODE: u32 = 0o040_000;

type Listing = Vec<(OsString, FileType)>;

#[derive(Serialize, Deserialize)]
pub struct CachedDirectory<'a> {
    #[serde(borrow)]
    pub path: Cow<'a, [u8]>,
    stamp: FileStamp,
    /// The snapshot's entries in this directory, sorted by name.
    #[serde(borrow)]
    pub entries: Vec<CachedEntry<'a>>,
    /// Sorted digests of the names on disk that have no stamped entry.
    other_digests: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct CachedEntry<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, [u8]>,
    pub mode: u32,
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    pub is_tracked: bool,
    /// Only files and symlinks have one.
    pub stamp: Option<FileStamp>,
}

/// Paths are relative to the work tree.
#[derive(Default)]
pub struct DirectoryScan {
    pub has_new_stamps: bool,
    /// Entries that were modified or deleted.
    pub edited_paths: Vec<PathBuf>,
    pub new_paths: Vec<(PathBuf, FileType)>,
}

impl<'a> CachedDirectory<'a> {
    /// The first scan reports every stamped entry as edited and every other name as new.
    pub fn new(path: &Path, mut entries: Vec<CachedEntry<'a>>) -> Self {
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let path = Cow::Owned(path.as_os_str().as_bytes().to_owned());
        Self { path, stamp: FileStamp::default(), entries, other_digests: Vec::new() }
    }

    /// Returns the index of the entry, or `Err` with its insertion index.
    pub fn find_entry(&self, name: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by(|entry| (*entry.name).cmp(name))
    }

    /// Refreshes every stamp and returns the changes.
    pub fn scan(&mut self, work_tree: &Path, clock: &ScanClock) -> Result<DirectoryScan> {
        let path = as_path(&self.path).to_owned();
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let fd = match rustix::fs::open(work_tree.join(&path), flags, Mode::empty()) {
            // git skips a directory that it cannot read, such as a container's volume.
            Err(Errno::ACCESS) if self.entries.is_empty() => {
                *self = Self::new(&path, Vec::new());
                return Ok(DirectoryScan::default());
            }
            result => result?,
        };
        let (stat, mut listing) = (fstat(&fd)?, None);
        let read_listing = || list_directory(&work_tree.join(&path));
        let change = self.stamp.refresh_from_stat(&stat, clock, || {
            Ok(listing.insert(read_listing()?).iter().map(hash_entry).fold(0, u64::wrapping_add))
        })?;
        let has_new_stamps = change != StampChange::Unchanged;
        let mut scan = DirectoryScan { has_new_stamps, ..Default::default() };
        if change == StampChange::Changed {
            scan.new_paths = self.detect_new_paths(listing.map_or_else(read_listing, Ok)?);
        }
        for CachedEntry { name, stamp, .. } in &mut self.entries {
            let Some(stamp) = stamp else { continue };
            let change = stamp.refresh(&fd, as_path(name), AtFlags::SYMLINK_NOFOLLOW, clock)?;
            scan.has_new_stamps |= change != StampChange::Unchanged;
            if change == StampChange::Changed {
                scan.edited_paths.push(path.join(as_path(name)));
                if *stamp == FileStamp::default() {
                    // It may be deleted after the listing and recreated within the same clock tick.
                    self.stamp = FileStamp::default();
                }
            }
        }
        // git's result does not include entries that were added or deleted after its scan started.
        let is_stable = change != StampChange::Changed || clock.is_valid_for(&fstat(&fd)?);
        ensure!(is_stable, "directory {path:?} changed during the git scan");
        Ok(scan)
    }

    fn detect_new_paths(&mut self, mut listing: Listing) -> Vec<(PathBuf, FileType)> {
        listing.retain(|(name, _)| {
            !self.find_entry(name.as_bytes()).is_ok_and(|index| self.entries[index].stamp.is_some())
        });
        let old = mem::replace(&mut self.other_digests, listing.iter().map(hash_entry).collect());
        self.other_digests.sort_unstable();
        listing.retain(|entry| old.binary_search(&hash_entry(entry)).is_err());
        listing.into_iter().map(|(name, kind)| (as_path(&self.path).join(name), kind)).collect()
    }

    /// Adds the entry for a path that a scan reported as new.
    pub fn add_new_entry(&mut self, entry: CachedEntry<'a>, kind: FileType) {
        let digest = hash_entry(&(as_path(&entry.name).into(), kind));
        self.other_digests.retain(|other| *other != digest);
        self.insert_entry(entry);
    }

    pub fn insert_entry(&mut self, entry: CachedEntry<'a>) {
        match self.find_entry(&entry.name) {
            Ok(index) => self.entries[index] = entry,
            Err(index) => self.entries.insert(index, entry),
        }
    }
}

/// Lists the names in `directory` that can be in a snapshot or affect its content.
fn list_directory(directory: &Path) -> io::Result<Listing> {
    let to_pair = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
    let pairs = fs::read_dir(directory)?.map(|entry| to_pair(entry?));
    let mut listing = pairs.collect::<io::Result<Listing>>()?;
    listing.retain(|(name, _)| !is_excluded(name.as_ref()));
    Ok(listing)
}

fn hash_entry((name, kind): &(OsString, FileType)) -> u64 {
    let flags = [kind.is_dir(), kind.is_file(), kind.is_symlink()];
    let seed = flags.iter().position(|&flag| flag).map_or(u64::MAX, |index| index as u64);
    xxh3_64_with_seed(name.as_bytes(), seed)
}
