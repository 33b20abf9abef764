//! Runs the selected tests of one binary for `cargo test`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitStatus;

use anyhow::Result;

use super::RUNNER_NAME;
use super::arguments::TestArguments;
use super::failure_message::{TestOutputs, create_case, write_crash};
use super::libtest::{LibtestRun, run_libtest};
use super::target::TestTarget;
use crate::test_runners::records::Record;
use crate::test_runners::wrapper::{RecordWriter, Wrapper};
use crate::test_runners::{TestCase, TestOutcome};

/// Returns `None`, and runs no test, if the binary cannot list its tests.
pub fn run_tests(
    wrapper: &mut Wrapper,
    target: &TestTarget,
    arguments: &TestArguments,
) -> Result<Option<ExitStatus>> {
    let is_candidate = target.may_contain_selected_tests(wrapper);
    let tests =
        if is_candidate { target.list_tests(wrapper, arguments)? } else { Some(BTreeMap::new()) };
    let Some(tests) = tests else { return Ok(None) };
    let selected = tests.iter().filter(|(_, case)| wrapper.is_selected(case));
    let pending = selected.map(|(name, _)| name.as_str()).collect();
    let records = RecordWriter::create(wrapper.directory, RUNNER_NAME)?;
    let mut binary = TestBinary { target, arguments, tests: &tests, pending, records };
    binary.records.write(&Record::Collected(binary.pending.len() as u64))?;
    let is_skipped = !is_candidate || (binary.pending.is_empty() && !tests.is_empty());
    let status =
        if is_skipped { ExitStatus::default() } else { binary.run_pending_tests(wrapper)? };
    binary.records.write(&Record::End(binary.pending.len() as u64))?;
    Ok(Some(status))
}

struct TestBinary<'a> {
    target: &'a TestTarget,
    arguments: &'a TestArguments,
    /// The tests that the user's command runs.
    tests: &'a BTreeMap<String, TestCase>,
    /// The selected tests that have no result yet.
    pending: BTreeSet<&'a str>,
    records: RecordWriter,
}

impl<'a> TestBinary<'a> {
    /// Returns the first exit status that is not a success.
    fn run_pending_tests(&mut self, wrapper: &mut Wrapper) -> Result<ExitStatus> {
        let (mut status, mut is_serial) = (ExitStatus::default(), false);
        loop {
            let run = self.run_process(wrapper, is_serial)?;
            status = if status.success() { run.status } else { status };
            if self.pending.is_empty() {
                return Ok(status);
            }
            // libtest's own `--fail-fast` leaves tests without a crash.
            if self.arguments.has_option("--fail-fast")
                && run.stdout.contains("test result: FAILED")
            {
                return Ok(status);
            }
            match self.find_crashed_test(&run, is_serial) {
                Some(name) => self.record_crash(name, &run)?,
                None if wrapper.resumes_after_crash() => is_serial = true,
                None => self.record_unattributed_crash(&run)?,
            }
            if self.pending.is_empty() || !wrapper.resumes_after_crash() {
                return Ok(status);
            }
        }
    }

    fn run_process(&mut self, wrapper: &mut Wrapper, is_serial: bool) -> Result<LibtestRun> {
        let command = self.target.build_command(wrapper, &self.build_arguments(is_serial))?;
        let (tests, mut failures) = (self.tests, Vec::new());
        let run = run_libtest(
            wrapper,
            command,
            None,
            |line| line.rsplit(' ').next().filter(|name| tests.contains_key(*name)),
            |entry| {
                self.pending.remove(entry.name.as_str());
                if entry.outcome == TestOutcome::Failed {
                    // libtest prints the output of the failed tests last.
                    failures.push(entry);
                    return Ok(());
                }
                self.records.write_case(create_case(
                    &tests[&entry.name],
                    entry.outcome,
                    entry.message,
                    "",
                ))
            },
        )?;
        let outputs = TestOutputs::parse(&run);
        for entry in failures {
            self.records.write_case(outputs.complete_case(&tests[&entry.name], entry))?;
        }
        Ok(run)
    }

    fn build_arguments(&self, is_serial: bool) -> Vec<String> {
        let omitted = self.tests.keys().filter(|name| !self.pending.contains(name.as_str()));
        let omitted: Vec<_> = omitted.map(|name| format!("--skip={name}")).collect();
        let (mut arguments, mut added) = (self.arguments.clone(), Vec::new());
        if !omitted.is_empty() {
            // `--exact` would change the meaning of the user's filters.
            let has_filter = arguments.has_option("") || arguments.has_option("--skip");
            added = if has_filter || self.pending.len() < omitted.len() {
                self.pending.iter().map(|name| (*name).to_owned()).collect()
            } else {
                omitted
            };
            arguments = arguments.remove_options(&["", "--skip", "--exact"]);
            added.push("--exact".to_owned());
        }
        if is_serial {
            // Without capturing, the output of the test that crashes is not lost.
            let replaced =
                ["--test-threads", "--nocapture", "--no-capture", "--shuffle", "--shuffle-seed"];
            arguments = arguments.remove_options(&replaced);
            added.extend(["--test-threads=1", "--nocapture"].map(String::from));
        }
        [arguments.to_vec(), added].concat()
    }

    /// In a serial run, libtest runs the tests in the order of their names.
    fn find_crashed_test(&self, run: &LibtestRun, is_serial: bool) -> Option<&'a str> {
        let overflow = run.stderr.lines().rfind(|line| line.ends_with("has overflowed its stack"));
        let thread_name = overflow.and_then(|line| line.split('\'').nth(1));
        let is_first_known = is_serial || self.pending.len() == 1;
        (thread_name.and_then(|name| self.pending.get(name)))
            .or(self.pending.first().filter(|_| is_first_known))
            .copied()
    }

    fn record_crash(&mut self, name: &str, run: &LibtestRun) -> Result<()> {
        self.pending.remove(name);
        write_crash(&mut self.records, &self.tests[name], run)
    }

    fn record_unattributed_crash(&mut self, run: &LibtestRun) -> Result<()> {
        let names: Vec<_> = self.pending.iter().copied().take(5).collect();
        self.records.write(&Record::Problem(format!(
            "cargo's test binary for {} ended ({}) before {} of its tests finished, such as {}",
            self.target.crate_root,
            run.status,
            self.pending.len(),
            names.join(", "),
        )))?;
        self.pending.clear();
        Ok(())
    }
}
