//! Reads the latest events of the log, optionally filtered by kind.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::Result;

use super::Store;
use super::log::{LogRecord, parse_record};
use crate::Progress;

const READ_BLOCK_BYTES: u64 = 1 << 15;

/// Events, oldest first, and the log offset at which they end.
pub struct LogTail {
    pub records: Vec<LogRecord>,
    pub end_offset: u64,
}

impl Store {
    /// Returns the last `count` events, filtered by `kinds` unless it is empty. Reads the log
    /// backwards, and stops as soon as it has `count` events.
    pub fn read_last_events(
        &self,
        count: usize,
        kinds: &[String],
        progress: &dyn Progress,
    ) -> Result<LogTail> {
        let end = self.begin_transaction(progress)?.checkpoint.log.length;
        let mut records = Vec::new();
        if end > 0 {
            let log = File::open(&self.log_path)?;
            let (mut start, mut partial) = (end, Vec::new());
            while records.len() < count && start > 0 {
                // The block size grows with `partial` to avoid quadratic time on a long line.
                let mut block =
                    vec![0; start.min(READ_BLOCK_BYTES + partial.len() as u64) as usize];
                start -= block.len() as u64;
                log.read_exact_at(&mut block, start)?;
                block.append(&mut partial);
                let mut lines = block.split_inclusive(|&byte| byte == b'\n');
                if start > 0 {
                    partial.extend(lines.next().unwrap_or_default());
                }
                let matching = lines.rev().filter(|line| matches_kind(kinds, line));
                for line in matching.take(count - records.len()) {
                    records.push(parse_record(line)?);
                }
            }
        }
        records.reverse();
        Ok(LogTail { records, end_offset: end })
    }

    /// Returns the events after the offset `start`, filtered by `kinds` unless it is empty.
    pub fn read_events_since(
        &self,
        start: u64,
        kinds: &[String],
        progress: &dyn Progress,
    ) -> Result<LogTail> {
        let end = self.begin_transaction(progress)?.checkpoint.log.length;
        let mut records = Vec::new();
        if end > start {
            let mut log = File::open(&self.log_path)?;
            log.seek(SeekFrom::Start(start))?;
            for line in BufReader::new(log.take(end - start)).split(b'\n') {
                let line = line?;
                if matches_kind(kinds, &line) {
                    records.push(parse_record(&line)?);
                }
            }
        }
        Ok(LogTail { records, end_offset: end })
    }
}

/// Returns whether the event on `line` has one of `kinds`, without parsing it. The first `kind` key
/// is the event's, because serde writes an enum's tag before its fields.
fn matches_kind(kinds: &[String], line: &[u8]) -> bool {
    const KIND_KEY: &[u8] = br#""kind":""#;
    let find_kind = || {
        let offset = line.windows(KIND_KEY.len()).position(|window| window == KIND_KEY)?;
        line[offset + KIND_KEY.len()..].split(|&byte| byte == b'"').next()
    };
    kinds.is_empty()
        || find_kind().is_some_and(|kind| kinds.iter().any(|other| other.as_bytes() == kind))
}
