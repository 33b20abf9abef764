//! cargo-nextest, which lists each binary's tests and then starts one process for each test.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use anyhow::Result;
use signal_hook::consts::SIGTERM;

use super::arguments::TestArguments;
use super::failure_message::{create_case, write_crash};
use super::libtest::run_libtest;
use super::target::TestTarget;
use crate::test_runners::records::Record;
use crate::test_runners::wrapper::{RecordWriter, Wrapper};
use crate::test_runners::{TestCase, TestOutcome, TestResults};

pub const RUNNER_NAME: &str = "nextest";
/// Under the instrumentation's directory. Has one `Listing` for each binary.
const LISTING_DIRECTORY: &str = "nextest";

/// The selected tests, by libtest's name.
type Listing = BTreeMap<String, TestCase>;

pub fn is_running() -> bool {
    env::var_os("NEXTEST_TEST_PHASE").is_some()
}

/// Returns `None` if the binary must run unchanged.
pub fn run_phase(
    wrapper: &mut Wrapper,
    target: &TestTarget,
    arguments: &TestArguments,
) -> Result<Option<ExitStatus>> {
    if arguments.has_option("--list") {
        return list_tests(wrapper, target, arguments);
    }
    let listing = read_listing(&get_listing_path(wrapper, target)).unwrap_or_default();
    match arguments.get_first_filter().and_then(|name| listing.get_key_value(name)) {
        Some((name, case)) if arguments.runs_tests() => {
            run_test(wrapper, target, arguments, name, case).map(Some)
        }
        _ => Ok(None),
    }
}

/// Prints only the selected tests, so that nextest runs no other.
fn list_tests(
    wrapper: &mut Wrapper,
    target: &TestTarget,
    arguments: &TestArguments,
) -> Result<Option<ExitStatus>> {
    let mut listing = Listing::new();
    if target.may_contain_selected_tests(wrapper) {
        let Some(tests) = target.list_tests(wrapper, arguments)? else { return Ok(None) };
        listing.extend(tests.into_iter().filter(|(_, case)| wrapper.is_selected(case)));
    }
    // nextest lists all tests in one process, and the ignored ones in another.
    if !arguments.has_option("--ignored") {
        fs::create_dir_all(wrapper.directory.join(LISTING_DIRECTORY))?;
        fs::write(get_listing_path(wrapper, target), serde_json::to_vec(&listing)?)?;
        let mut records = RecordWriter::create(wrapper.directory, RUNNER_NAME)?;
        let enabled = listing.values().filter(|case| case.outcome != TestOutcome::Skipped);
        records.write(&Record::Collected(enabled.count() as u64))?;
        records.write(&Record::End(0))?;
    }
    listing.keys().try_for_each(|name| writeln!(wrapper.stdout, "{name}: test"))?;
    Ok(Some(ExitStatus::default()))
}

fn run_test(
    wrapper: &mut Wrapper,
    target: &TestTarget,
    arguments: &TestArguments,
    name: &str,
    case: &TestCase,
) -> Result<ExitStatus> {
    // On a timeout, nextest signals the process group. This process remains to record the result.
    signal_hook::flag::register(SIGTERM, Arc::default())?;
    let mut records = RecordWriter::create(wrapper.directory, RUNNER_NAME)?;
    let (started, mut result) = (Instant::now(), None);
    let run = run_libtest(
        wrapper,
        target.build_command(wrapper, &arguments.to_vec())?,
        None,
        |line| line.rsplit(' ').next().filter(|word| *word == name),
        |entry| {
            result = Some(entry);
            Ok(())
        },
    )?;
    let microseconds = u64::try_from(started.elapsed().as_micros()).ok();
    let case = &TestCase { microseconds, ..case.clone() };
    let read_count = |name| env::var(name).ok().and_then(|text| text.parse().ok()).unwrap_or(1_u32);
    let attempt = read_count("NEXTEST_ATTEMPT");
    let is_retried = !run.status.success() && attempt < read_count("NEXTEST_TOTAL_ATTEMPTS");
    // A process may crash after its test has passed.
    match result.filter(|entry| run.status.success() || entry.outcome == TestOutcome::Failed) {
        _ if is_retried => {}
        Some(entry) => {
            let outcome = match entry.outcome {
                TestOutcome::Passed if attempt > 1 => TestOutcome::PassedOnRetry,
                outcome => outcome,
            };
            let output = format!("{}{}", run.stderr, run.stdout);
            records.write_case(create_case(case, outcome, entry.message, &output))?;
        }
        None => write_crash(&mut records, case, &run)?,
    }
    records.write(&Record::End(0))?;
    Ok(run.status)
}

/// nextest starts no process for an ignored test.
pub fn add_ignored_tests(directory: &Path, results: &mut TestResults) -> Result<()> {
    let Ok(entries) = fs::read_dir(directory.join(LISTING_DIRECTORY)) else { return Ok(()) };
    let mut ignored = BTreeMap::new();
    for entry in entries {
        let cases = read_listing(&entry?.path()).unwrap_or_default().into_values();
        let cases = cases.filter(|case| case.outcome == TestOutcome::Skipped);
        ignored.extend(cases.map(|case| (case.id.clone(), case)));
    }
    let reported: HashSet<_> = results.cases.iter().map(|case| &case.id).collect();
    ignored.retain(|id, _| !reported.contains(id));
    ignored.into_values().for_each(|case| results.add_case(case));
    Ok(())
}

fn get_listing_path(wrapper: &Wrapper, target: &TestTarget) -> PathBuf {
    wrapper.directory.join(LISTING_DIRECTORY).join(&target.file_name)
}

fn read_listing(path: &Path) -> Option<Listing> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
