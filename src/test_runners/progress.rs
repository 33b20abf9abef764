//! Counts the tests that have finished, while the command runs.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::records::{Record, list_record_files};

#[derive(Default)]
pub struct TestCounter {
    pub completed: u64,
    collected: u64,
    /// The end of the last complete line that was read from each file.
    offsets: HashMap<PathBuf, u64>,
}

impl TestCounter {
    /// `None` if the runner does not announce its tests.
    pub fn get_total(&self) -> Option<u64> {
        Some(self.collected).filter(|total| *total >= self.completed.max(1))
    }

    /// Reads the records that were added under `directory` since the last call.
    pub fn update(&mut self, directory: &Path) -> Result<()> {
        for path in list_record_files(directory)? {
            let offset = self.offsets.entry(path.clone()).or_default();
            if path.metadata()?.len() == *offset {
                continue;
            }
            let (mut reader, mut line) = (BufReader::new(File::open(path)?), Vec::new());
            reader.seek(SeekFrom::Start(*offset))?;
            while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
                match serde_json::from_slice(&line) {
                    Ok(Record::Collected(count)) => self.collected += count,
                    Ok(Record::Case(_)) => self.completed += 1,
                    _ => {}
                }
                *offset += line.len() as u64;
                line.clear();
            }
        }
        Ok(())
    }
}
