//! Writes the record file of one wrapper process.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process;
use std::time::UNIX_EPOCH;

use anstream::adapter::strip_str;
use anyhow::Result;

use crate::test_runners::TestCase;
use crate::test_runners::records::{RECORD_DIRECTORY, Record};
use crate::text::truncate_with_marker;

const MAX_MESSAGE_BYTES: usize = 500;
const MAX_DETAILS_BYTES: usize = 8 << 10;

pub struct RecordWriter(File);

impl RecordWriter {
    /// `directory` is the instrumentation's.
    pub fn create(directory: &Path, runner: &str) -> Result<Self> {
        let name = format!("{}-{}.jsonl", UNIX_EPOCH.elapsed()?.as_micros(), process::id());
        let mut writer = Self(File::create_new(directory.join(RECORD_DIRECTORY).join(name))?);
        writer.write(&Record::Start(runner.to_owned()))?;
        Ok(writer)
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        Ok(self.0.write_all((serde_json::to_string(record)? + "\n").as_bytes())?)
    }

    pub fn write_case(&mut self, case: TestCase) -> Result<()> {
        self.write(&Record::Case(sanitize_case(case)))
    }
}

/// Removes ANSI codes from the texts of `case`, and limits their size.
pub fn sanitize_case(case: TestCase) -> TestCase {
    let sanitize_text = |text: &str, limit| {
        truncate_with_marker(strip_str(text).to_string().trim(), limit, "...").into_owned()
    };
    TestCase {
        message: sanitize_text(&case.message, MAX_MESSAGE_BYTES),
        details: sanitize_text(&case.details, MAX_DETAILS_BYTES),
        ..case
    }
}
