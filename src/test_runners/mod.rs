//! Reads each test's outcome from the project's own test command, with one adapter per runner.
//!
//! A wrapper such as `make test` hides its runner, so every adapter instruments every test command.
//! An adapter whose runner does not start has no effect.

mod cargo;
mod command_line;
mod go;
mod instrumentation;
mod junit;
mod node;
mod progress;
mod python;
mod records;
mod request;
mod results;
mod selection;
mod wrapper;
mod wrapper_dispatch;

use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;

pub use command_line::starts_only_runner;
pub use instrumentation::Instrumentation;
pub use progress::TestCounter;
pub use results::{TestCase, TestOutcome, TestResults};
pub use selection::{TestFilter, TestSelection};
pub use wrapper_dispatch::run_wrapper_if_requested;

use crate::sandbox::Launch;

static ADAPTERS: &[&dyn RunnerAdapter] = &[
    &junit::CtestAdapter,
    &junit::GradleAdapter,
    &junit::MavenAdapter,
    &node::NodeAdapter,
    &python::PythonAdapter,
    &cargo::CargoAdapter,
    &go::GoAdapter,
];

trait RunnerAdapter: Sync {
    /// Makes the runner report its results and apply the selection, if the command starts it.
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()>;

    /// Adds the results that no shim writes as records, such as those in a report file.
    fn read_results(&self, _run: &FinishedRun, _results: &mut TestResults) -> Result<()> {
        Ok(())
    }
}

struct RunRequest<'a> {
    /// A private directory for shims and reports, which the command can write to.
    directory: &'a Path,
    selection: &'a TestSelection,
    /// kova's executable, which the command can start.
    kova_program: &'a Path,
    /// `[tests] report`, relative to the project.
    report_path: Option<&'a str>,
}

struct FinishedRun<'a> {
    request: &'a RunRequest<'a>,
    /// The directory that contains the files of the project that the command ran in.
    source_root: &'a Path,
    /// A report file from before this time belongs to an earlier run.
    started: SystemTime,
    output: &'a str,
}
