//! Runs the `test` command with instrumentation, and reads each test's outcome.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, mem, thread};

use anyhow::{Context, Result};

use super::CommandRunner;
use crate::Progress;
use crate::pipeline::TEST_CHECK;
use crate::sandbox::{Job, JobExtension, JobOutcome, Launch, Sandbox, remove_tree};
use crate::secrets::redact_output;
use crate::test_runners::{Instrumentation, TestCounter, TestOutcome, TestResults, TestSelection};
use crate::text::{get_first_line, truncate_with_marker};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const MAX_MESSAGE_BYTES: usize = 300;

/// Read before any command runs: once a build or an upgrade replaces the file, the operating system
/// reports it as deleted.
pub static KOVA_PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| env::current_exe().ok());

impl CommandRunner<'_> {
    pub(super) fn run_test_job(
        &self,
        sandbox: &Sandbox,
        job: &Job,
        selection: &TestSelection,
        progress: &dyn Progress,
    ) -> Result<(JobOutcome, TestResults)> {
        let program = KOVA_PROGRAM.as_ref().context("cannot find kova's executable")?;
        let report_path = self.config.tests.report.as_deref();
        let instrumentation = Instrumentation::create(selection, program, report_path)?;
        let (directory, roots) = (instrumentation.directory(), OnceCell::new());
        let edit_launch = &|launch: &mut Launch| {
            roots.get_or_init(|| (launch.source_root.clone(), launch.working_directory.clone()));
            instrumentation.apply(launch)
        };
        let extension =
            JobExtension { writable_directory: directory, readable_program: program, edit_launch };
        let job = &Job { extension: Some(extension), ..*job };
        let had_report =
            report_path.is_some_and(|path| job.project_root.join(path).symlink_metadata().is_ok());
        let outcome = report_progress_during(progress, directory, || {
            sandbox.run_job(job, TEST_CHECK, progress)
        })?;
        let (source_root, working_directory) =
            roots.get().context("the test command was not prepared")?;
        let mut results = instrumentation.read_results(source_root, &outcome.output.text)?;
        // A report that git does not ignore would count as a change.
        if let Some(path) = report_path.filter(|path| {
            !had_report && job.checkout.is_none() && !self.repo.matches_ignore_files(path)
        }) {
            let report = job.project_root.join(path);
            let is_inside = report.canonicalize().is_ok_and(|real| real == report);
            if is_inside && fs::remove_file(&report).is_err() {
                remove_tree(&report);
            }
        }
        let root_prefix = format!("{}/", working_directory.display());
        annotate_cases(&mut results, sandbox, job, &outcome, source_root, &root_prefix);
        Ok((outcome, results))
    }
}

fn report_progress_during<T>(
    progress: &dyn Progress,
    directory: &Path,
    run: impl FnOnce() -> T,
) -> T {
    let (sender, receiver) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut counter = TestCounter::default();
            while receiver.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if counter.update(directory).is_ok() && counter.completed > 0 {
                    progress.report_test_count(counter.completed, counter.get_total());
                }
            }
        });
        let _sender = sender;
        run()
    })
}

/// Redacts each case, shortens its message to one line, and adds its `environment_error`.
fn annotate_cases(
    results: &mut TestResults,
    sandbox: &Sandbox,
    job: &Job,
    outcome: &JobOutcome,
    source_root: &Path,
    root_prefix: &str,
) {
    let redact =
        |text: &str| redact_output(&sandbox.redact_variables(job, text.replace(root_prefix, "")));
    let mut variables_by_path = HashMap::new();
    for case in &mut results.cases {
        case.id = sandbox.redact_variables(job, mem::take(&mut case.id));
        if case.outcome == TestOutcome::Passed {
            (case.message, case.details) = Default::default();
            continue;
        }
        (case.message, case.details) = (redact(&case.message), redact(&case.details));
        if case.is_failed() {
            let text = format!("{}\n{}", case.message, case.details);
            case.environment_error = sandbox.diagnose_test(job, outcome, &text);
        } else if case.outcome == TestOutcome::Skipped {
            // The condition of a skip is rarely in its reason, but usually in its file.
            let find_in_file = |path: &String| {
                sandbox
                    .find_withheld_variable(job, &fs::read_to_string(source_root.join(path)).ok()?)
            };
            let variable = sandbox.find_withheld_variable(job, &case.message).or_else(|| {
                *variables_by_path.entry(case.path.clone()?).or_insert_with_key(find_in_file)
            });
            case.environment_error =
                variable.map(|name| format!("skipped; the sandbox hides {name}"));
        }
        let first_line = get_first_line(case.message.trim_start());
        case.message = truncate_with_marker(first_line, MAX_MESSAGE_BYTES, "…").into_owned();
    }
    results.problems.iter_mut().for_each(|problem| *problem = redact(problem));
}
