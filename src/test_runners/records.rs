//! The records that shims write: one file of JSON lines for each process that runs tests.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{TestCase, TestResults};

/// Under the instrumentation's directory. A file's name starts with the time at which its process
/// started, in microseconds since the epoch, so that the files sort in that order.
pub const RECORD_DIRECTORY: &str = "records";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The first record: the runner's name.
    Start(String),
    /// Optional: the number of additional tests that will run.
    Collected(u64),
    /// Optional: a test has started. If no `Case` with its id follows, the test ended the process.
    Begin(TestCase),
    Case(TestCase),
    /// Optional: the runner's own settings exclude this test.
    Deselected(TestCase),
    /// Why the results are incomplete, such as a test that told the runner to exit.
    Problem(String),
    /// The last record. Its value is the number of tests that were collected and did not run.
    End(u64),
}

pub fn list_record_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(directory.join(RECORD_DIRECTORY))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub fn read_records(path: &Path, results: &mut TestResults) -> Result<()> {
    let (mut runner, mut running) = ("the test runner".to_owned(), Vec::<TestCase>::new());
    let mut unrun_count = None;
    let first_index = results.cases.len();
    for line in BufReader::new(File::open(path)?).split(b'\n') {
        match serde_json::from_slice(&line?) {
            Ok(Record::Start(name)) => {
                results.runners.insert(name.clone());
                runner = name;
            }
            Ok(Record::Collected(_)) => {}
            Ok(Record::Begin(case)) => running.push(case),
            Ok(Record::Case(case)) => {
                running.retain(|other| other.id != case.id);
                results.add_case(case);
            }
            Ok(Record::Deselected(case)) => results.deselected.push(case),
            Ok(Record::Problem(problem)) => results.problems.push(problem),
            Ok(Record::End(count)) => unrun_count = Some(count),
            Err(error) => {
                results.problems.push(format!("the results of {runner} are truncated: {error}"));
                return Ok(());
            }
        }
    }
    // A runner may stop at a failure, which already fails the run.
    let has_failure = results.cases[first_index..].iter().any(TestCase::is_failed);
    results.problems.extend(match (unrun_count, running.first()) {
        (None, None) => Some(format!("{runner} exited before it finished")),
        (_, Some(case)) => Some(format!("{runner} exited in the middle of {}", case.id)),
        (Some(count @ 1..), None) if !has_failure => {
            Some(format!("{runner} stopped before {count} of its tests ran"))
        }
        (Some(_), None) => None,
    });
    for case in running {
        let message = "the process exited during this test".to_owned();
        results.add_case(TestCase { outcome: super::TestOutcome::Failed, message, ..case });
    }
    Ok(())
}
