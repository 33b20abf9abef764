//! Runs the selected tests of one package's test binary.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitStatus;

use anyhow::Result;

use super::RUNNER_NAME;
use super::failure_message::{find_panic, join_lines, summarize_test};
use super::package::{Package, get_function_name};
use super::test_flags::TestFlags;
use super::test_stream::{TestState, TestStream};
use crate::test_runners::records::Record;
use crate::test_runners::wrapper::{RecordWriter, Wrapper, relay_output};
use crate::test_runners::{TestCase, TestOutcome, TestSelection};

/// `program` is the user's `-exec` command, if any, and the test binary.
pub fn run_tests(
    wrapper: &mut Wrapper,
    package: &Package,
    program: &[OsString],
    flags: &TestFlags,
) -> Result<ExitStatus> {
    let skipped = list_skipped_names(wrapper, package);
    let pending =
        package.test_paths.keys().filter(|name| !skipped.contains(*name)).cloned().collect();
    let records = RecordWriter::create(wrapper.directory, RUNNER_NAME)?;
    let mut binary = TestBinary { package, program, flags, skipped, pending, records };
    binary.records.write(&Record::Collected(binary.pending.len() as u64))?;
    if binary.pending.is_empty() && !binary.skipped.is_empty() {
        wrapper.stdout.write_all(b"testing: warning: no tests to run\nPASS\n")?;
        binary.records.write(&Record::End(0))?;
        return Ok(ExitStatus::default());
    }
    let mut status = ExitStatus::default();
    loop {
        let previous_count = binary.pending.len();
        let (stream, process_status) = binary.run_process(wrapper)?;
        let process_status = binary.record_failures(wrapper, &stream, process_status)?;
        status = if status.success() { process_status } else { status };
        let unrun_count = if stream.is_complete { 0 } else { binary.pending.len() };
        if !wrapper.resumes_after_crash() || unrun_count == 0 || unrun_count == previous_count {
            binary.records.write(&Record::End(unrun_count as u64))?;
            return Ok(status);
        }
    }
}

fn list_skipped_names(wrapper: &Wrapper, package: &Package) -> BTreeSet<String> {
    let functions = package.test_paths.keys().map(String::as_str);
    let mut names: BTreeSet<_> =
        functions.filter(|name| !wrapper.is_selected(&package.create_case(name))).collect();
    if let TestSelection::Except(cases) = &wrapper.selection {
        let excluded: Vec<_> =
            cases.iter().filter_map(|case| package.get_test_name(case)).collect();
        names.extend(&excluded);
        // A test fails with its subtest, but must run for its other subtests.
        for name in excluded {
            name.match_indices('/').for_each(|(end, _)| _ = names.remove(&name[..end]));
        }
    }
    names.into_iter().map(str::to_owned).collect()
}

struct TestBinary<'a> {
    package: &'a Package,
    program: &'a [OsString],
    flags: &'a TestFlags,
    /// The tests that the next process must not run.
    skipped: BTreeSet<String>,
    /// The selected top-level tests that have no result yet.
    pending: BTreeSet<String>,
    records: RecordWriter,
}

impl TestBinary<'_> {
    /// Records each test that does not fail.
    fn run_process(&mut self, wrapper: &mut Wrapper) -> Result<(TestStream, ExitStatus)> {
        let only = wrapper.resumes_after_crash().then_some(&self.pending);
        let mut command = wrapper.build_test_command(self.program)?;
        let (reader, writer) = io::pipe()?;
        command.args(self.flags.build_arguments(only, &self.skipped));
        command.stderr(writer.try_clone()?).stdout(writer);
        let mut stream = TestStream::new(self.flags.format);
        let status = relay_output(&mut command, &[reader.as_fd()], |_, chunk| {
            stream.parse_chunk(chunk);
            self.drain_stream(wrapper, &mut stream)
        })?;
        stream.flush_line();
        self.drain_stream(wrapper, &mut stream)?;
        Ok((stream, status))
    }

    fn drain_stream(&mut self, wrapper: &mut Wrapper, stream: &mut TestStream) -> Result<()> {
        wrapper.stdout.write_all(stream.rendered.drain(..).as_slice())?;
        wrapper.stdout.flush()?;
        for test in stream.finished.drain(..).map(|index| &stream.tests[index]) {
            let message = match test.outcome {
                Some(TestOutcome::Passed) => String::new(),
                Some(TestOutcome::Skipped) => summarize_test(test, &[]),
                _ => continue,
            };
            let case = self.finish_test(test, message);
            if wrapper.is_selected(&case) {
                self.records.write_case(case)?;
            }
        }
        Ok(())
    }

    fn finish_test(&mut self, test: &TestState, message: String) -> TestCase {
        self.pending.remove(&test.name);
        self.skipped.insert(test.name.clone());
        let outcome = test.outcome.unwrap_or(TestOutcome::Failed);
        TestCase {
            outcome,
            message,
            microseconds: test.microseconds,
            ..self.package.create_case(&test.name)
        }
    }

    /// Failures are recorded last, because a panic is printed after its test's result.
    /// Returns `status`, unless its only cause is a failure that the selection excludes.
    fn record_failures(
        &mut self,
        wrapper: &Wrapper,
        stream: &TestStream,
        status: ExitStatus,
    ) -> Result<ExitStatus> {
        let output = &stream.trailing_output;
        let reason = describe_exit(output, status);
        let crashed = find_crashed_tests(stream);
        let mut has_failure = false;
        for (index, test) in stream.tests.iter().enumerate() {
            let (message, details) = if crashed.contains(&index) {
                (reason.clone(), format!("{}{output}", test.log))
            } else if test.outcome == Some(TestOutcome::Failed) {
                (summarize_test(test, &stream.tests[index + 1..]), test.output.clone())
            } else {
                continue;
            };
            let case = TestCase { details, ..self.finish_test(test, message) };
            has_failure = true;
            if test.outcome.is_none() && status.success() {
                // The exit status hides the failure, so the run as a whole is incomplete.
                self.records.write(&Record::Begin(case))?;
            } else {
                self.records.write_case(case)?;
            }
        }
        if stream.tests.is_empty() && !stream.is_complete && !self.pending.is_empty() {
            // `TestMain` or an `init` function prevented all tests.
            let outcome = if status.success() { TestOutcome::Skipped } else { TestOutcome::Failed };
            for name in std::mem::take(&mut self.pending) {
                let (message, details) = (reason.clone(), output.clone());
                self.records.write_case(TestCase {
                    outcome,
                    message,
                    details,
                    ..self.package.create_case(&name)
                })?;
            }
        } else if !has_failure && !status.success() {
            let (id, details) = (self.package.import_path.clone(), output.clone());
            let case = TestCase { id, message: reason, details, ..TestCase::default() };
            if matches!(wrapper.selection, TestSelection::Except(_)) && !wrapper.is_selected(&case)
            {
                return Ok(ExitStatus::default());
            }
            self.records.write_case(case)?;
        }
        Ok(status)
    }
}

fn describe_exit(output: &str, status: ExitStatus) -> String {
    let last_line = || join_lines(output.trim_end().lines().last().unwrap_or_default());
    find_panic(output).map(str::to_owned).unwrap_or_else(|| {
        format!("the process ended ({status}): {}", last_line())
            .trim_end_matches([':', ' '])
            .to_owned()
    })
}

/// Returns the indices of the tests that ended the process.
fn find_crashed_tests(stream: &TestStream) -> Vec<usize> {
    let list_tests = |predicate: &dyn Fn(&TestState) -> bool| -> Vec<usize> {
        (0..stream.tests.len()).filter(|index| predicate(&stream.tests[*index])).collect()
    };
    if stream.is_complete {
        return Vec::new();
    }
    // `testing` recovers a panic in a test's own goroutine, and fails the test and its parents.
    let is_recovered = ["testing.tRunner.func1", "testing.runExample.func"]
        .iter()
        .any(|frame| stream.trailing_output.contains(frame));
    if is_recovered && !stream.last_failed.is_empty() {
        return stream.last_failed.clone();
    }
    let is_running = |test: &TestState| test.outcome.is_none() && !test.is_paused;
    // Among parallel tests, the trace of the first goroutine usually names the one that crashed.
    let trace = stream.trailing_output.split("\ngoroutine ").nth(1).unwrap_or_default();
    let is_in_trace = |test: &TestState| {
        ['(', '.', ' ']
            .iter()
            .any(|end| trace.contains(&format!(".{}{end}", get_function_name(&test.name))))
    };
    let named = list_tests(&|test| is_running(test) && is_in_trace(test));
    if named.is_empty() { list_tests(&is_running) } else { named }
}
