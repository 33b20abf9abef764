//! Checksummed cache files. A file that is corrupt or was written for another key reads as absent.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Repo;

pub struct CacheFile {
    path: PathBuf,
    seed: u64,
}

impl Repo {
    /// Keys are hashed into `slot_count` files. Returns `None` if the private directory is temporary.
    pub(crate) fn get_cache_file(
        &self,
        name: &str,
        slot_count: u64,
        key: &str,
    ) -> Option<CacheFile> {
        let seed = xxh3_64(key.as_bytes());
        let path =
            self.get_persistent_directory().ok()??.join(format!("{name}-{}", seed % slot_count));
        Some(CacheFile { path, seed })
    }
}

impl CacheFile {
    pub fn read(&self) -> Option<Vec<u8>> {
        let mut content = fs::read(&self.path).ok()?;
        let checksum = content.split_off(content.len().checked_sub(size_of::<u64>())?);
        (checksum == self.compute_checksum(&content)).then_some(content)
    }

    /// Overwrites the file in place, because a rename would cost a flush. Errors are ignored.
    pub fn write(&self, content: &[u8]) {
        let try_write = || -> io::Result<()> {
            let mut file =
                File::options().write(true).create(true).truncate(false).open(&self.path)?;
            let checksum = self.compute_checksum(content);
            file.write_all(content)?;
            file.write_all(&checksum)?;
            file.set_len((content.len() + checksum.len()) as u64)
        };
        try_write().ok();
    }

    fn compute_checksum(&self, content: &[u8]) -> [u8; 8] {
        xxh3_64_with_seed(content, self.seed).to_le_bytes()
    }
}
