//! The format of `events.jsonl`, and writes to it.
//!
//! Each line is `{"seq":…,"time":…,"kind":…,…,"hash":"…"}`. The hash covers the previous line's
//! hash and the preceding bytes of its own line. Every line of a write except the last has
//! `"more":true`, so that a write truncated at a line boundary is detected as incomplete.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::KovaError;
use crate::pipeline::Event;

const HASH_LENGTH: usize = 32;
const HASH_PREFIX: &[u8] = b",\"hash\":\"";
const HASH_SUFFIX: &[u8] = b"\"}\n";
const CONTINUATION_FIELD: &[u8] = b",\"more\":true";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRecord {
    pub seq: u64,
    pub time: Timestamp,
    #[serde(flatten)]
    pub event: Event,
}

/// The position at the end of a log line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    pub seq: u64,
    pub length: u64,
    pub hash: String,
}

pub enum LineStatus {
    EndOfWrite,
    Continued,
    Invalid,
}

/// Returns the log lines for `events`, and advances `position` past them.
pub fn encode_events(events: &[Event], position: &mut LogPosition) -> Result<Vec<u8>> {
    let time = Timestamp::from_second(Timestamp::now().as_second())?;
    let mut lines = Vec::new();
    for (index, event) in events.iter().enumerate() {
        let record = LogRecord { seq: position.seq + 1, time, event: event.clone() };
        let mut line = serde_json::to_vec(&record)?;
        line.pop();
        if index + 1 < events.len() {
            line.extend(CONTINUATION_FIELD);
        }
        let hash = position.compute_next_hash(&line);
        let hash = &hash.to_hex()[..HASH_LENGTH];
        line.extend([HASH_PREFIX, hash.as_bytes(), HASH_SUFFIX].concat());
        position.advance_past_line(hash, &line);
        lines.extend(line);
    }
    Ok(lines)
}

pub fn parse_record(line: &[u8]) -> Result<LogRecord> {
    let message = "the log has an event that this kova version does not support";
    serde_json::from_slice(line).context(KovaError::could_not_run(message).hint("upgrade kova"))
}

impl LogPosition {
    /// Advances past `line` if it continues the hash chain.
    pub fn verify_and_advance(&mut self, line: &[u8]) -> LineStatus {
        let Some((body, stored_hash)) = split_hash(line) else { return LineStatus::Invalid };
        let hash = self.compute_next_hash(body).to_hex();
        if stored_hash != &hash.as_bytes()[..HASH_LENGTH] {
            return LineStatus::Invalid;
        }
        self.advance_past_line(&hash[..HASH_LENGTH], line);
        let is_continued = body.ends_with(CONTINUATION_FIELD);
        if is_continued { LineStatus::Continued } else { LineStatus::EndOfWrite }
    }

    fn compute_next_hash(&self, body: &[u8]) -> blake3::Hash {
        blake3::Hasher::new().update(self.hash.as_bytes()).update(body).finalize()
    }

    fn advance_past_line(&mut self, hash: &str, line: &[u8]) {
        self.seq += 1;
        self.length += line.len() as u64;
        hash.clone_into(&mut self.hash);
    }
}

fn split_hash(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (body, hash) = line.strip_suffix(HASH_SUFFIX)?.split_last_chunk::<HASH_LENGTH>()?;
    Some((body.strip_suffix(HASH_PREFIX)?, hash))
}

/// Detects writes to the log: every write changes the ctime, even if length and mtime are restored.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogStamp {
    pub length: u64,
    ctime: (i64, i64),
}

pub fn read_stamp(path: &Path) -> Result<Option<LogStamp>> {
    let metadata = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.with_context(|| format!("cannot read {}", path.display()))?,
    };
    Ok(Some(LogStamp { length: metadata.len(), ctime: (metadata.ctime(), metadata.ctime_nsec()) }))
}

pub fn append_lines(path: &Path, lines: &[u8]) -> Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    file.write_all(lines)?;
    Ok(file.sync_data()?)
}

pub fn truncate_file(path: &Path, length: u64) -> Result<()> {
    let file = OpenOptions::new().write(true).open(path)?;
    file.set_len(length)?;
    Ok(file.sync_data()?)
}

/// Moves any bytes after `length` to `events.jsonl.torn`, and returns the path of that file.
pub fn move_torn_write(path: &Path, length: u64) -> Result<Option<PathBuf>> {
    let mut log = File::open(path)?;
    if log.metadata()?.len() <= length {
        return Ok(None);
    }
    let torn_path = path.with_extension("jsonl.torn");
    let mut torn = OpenOptions::new().append(true).create(true).open(&torn_path)?;
    log.seek(SeekFrom::Start(length))?;
    io::copy(&mut log, &mut torn)?;
    torn.write_all(b"\n")?;
    truncate_file(path, length)?;
    Ok(Some(torn_path))
}
