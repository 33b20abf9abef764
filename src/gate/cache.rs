//! Stores each reading and calibration in a file that is named by the digest of all its inputs.

use std::cmp::Reverse;
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Several times the readings of the largest calibration, so that it can always be resumed.
const MAX_CACHED_READINGS: usize = 20_000;
const PRUNE_TARGET_READINGS: usize = MAX_CACHED_READINGS * 3 / 4;

pub struct CacheEntry(PathBuf);

impl CacheEntry {
    pub fn new(directory: &Path, key: &str) -> Self {
        Self(directory.join(format!("{}.json", &blake3::hash(key.as_bytes()).to_hex()[..32])))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let to_message = || format!("cannot read {}", self.0.display());
        let start = Instant::now();
        let result = match fs::read(&self.0) {
            Ok(bytes) => serde_json::from_slice(&bytes).with_context(to_message),
            Err(_) if !self.0.exists() => Ok(None),
            Err(error) => Err(error).with_context(to_message),
        };
        let outcome = match result {
            Ok(Some(_)) => "hit",
            Ok(None) => "miss",
            Err(_) => "unreadable",
        };
        tracing::debug!(path = ?self.0, outcome, duration = ?start.elapsed(), "gate cache");
        result
    }

    pub fn save(&self, value: &impl Serialize) -> Result<()> {
        crate::atomic_file::replace_unsynced(&self.0, &serde_json::to_vec(value)?)
            .with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// Removes the oldest files in this entry's directory if it has too many. Listing them takes
    /// milliseconds, so only one entry in 256 triggers it.
    pub fn prune_directory(&self) {
        if !self.0.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"00")) {
            return;
        }
        let entries = self.0.parent().into_iter().flat_map(fs::read_dir).flatten();
        let mut files: Vec<_> = entries.flatten().collect();
        if files.len() > MAX_CACHED_READINGS {
            let get_mtime = |file: &DirEntry| file.metadata().ok()?.modified().ok();
            files.sort_by_cached_key(|file| Reverse(get_mtime(file)));
            for file in &files[PRUNE_TARGET_READINGS..] {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}
