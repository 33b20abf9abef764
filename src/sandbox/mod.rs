//! Runs the user's commands in a sandbox. No other module starts them.

mod diagnose;
mod environment;
mod identity;
mod integrity;
mod job_directory;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod platform;
mod process;
mod setup_step;
mod supervisor;
// Also compiled in Linux test builds, to detect changes to the types that it uses.
#[cfg(all(test, target_os = "linux"))]
#[allow(dead_code)]
mod unsupported;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use crate::config::{SandboxAllowlist, SandboxChoice, SandboxSettings};
use crate::plan::contains_word;
use crate::secrets::{RedactedStream, redact_url_credentials};
use crate::{KovaError, Progress};
use environment::FilteredEnvironment;
pub(crate) use identity::SandboxIdentity;
use integrity::IntegrityCheck;
use job_directory::JobDirectory;
pub(crate) use job_directory::remove_tree;
use platform::Confinement;
pub(crate) use process::CapturedOutput;
pub use process::reap_supervisors;
use process::run_command;

const USER_CONFIG: &str = "~/.config/kova/config.toml";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SandboxMode {
    Namespaces,
    Landlock,
    Off,
}

#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub argv: &'a [String],
    /// Overrides the filtered environment.
    pub env: &'a BTreeMap<String, String>,
    pub network: bool,
    pub timeout: Duration,
    /// The working directory, writable except for `.git` and `.kova`. May be below the git root.
    pub project_root: &'a Path,
    /// Mounted read-only, even inside a private directory.
    pub git_dirs: &'a [PathBuf],
    pub checkout: Option<&'a CheckoutPaths>,
    pub extension: Option<JobExtension<'a>>,
}

/// Additions to a job that are not part of its identity.
#[derive(Clone, Copy)]
pub(crate) struct JobExtension<'a> {
    pub writable_directory: &'a Path,
    pub readable_program: &'a Path,
    pub edit_launch: &'a dyn Fn(&mut Launch) -> Result<()>,
}

/// A command as it is about to start.
pub struct Launch {
    pub argv: Vec<String>,
    /// The complete environment.
    pub variables: BTreeMap<OsString, OsString>,
    /// The project's directory, as the command sees it.
    pub working_directory: PathBuf,
    /// The same directory, as kova sees it. It differs for a temporary checkout.
    pub source_root: PathBuf,
}

/// A temporary checkout to run in. Consecutive jobs in one checkout share build outputs.
#[derive(Clone, Debug)]
pub(crate) struct CheckoutPaths {
    /// An exported tree with fresh mtimes, whose parent directory is writable.
    pub directory: PathBuf,
    /// The project's ignored paths, to share with the checkout. Relative; directories end in `/`.
    pub ignored_paths: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct JobOutcome {
    pub exit: ProcessExit,
    /// The values of secret variables are redacted.
    pub output: CapturedOutput,
    pub elapsed: Duration,
    /// A hint, set if the sandbox or the machine probably caused the failure, or if the command
    /// modified `.git` or `.kova`. The run is then neither red nor a pass, even with exit status 0.
    pub environment_error: Option<String>,
    /// Whether `environment_error` is a modification of `.git` or `.kova`.
    pub violated_integrity: bool,
    /// The command's private temp directory, which no longer exists.
    temp_directory: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ProcessExit {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    NotStarted(StartError),
}

/// The reason that a command did not start. `cause` is the operating system's error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum StartError {
    #[error("cannot start `{program}`: {cause}")]
    Spawn { program: String, cause: String },
    #[error("cannot set up the sandbox ({step}): {cause}")]
    SandboxSetup { step: String, cause: String },
}

/// Runs jobs in one mode. Can be shared between threads.
pub struct Sandbox {
    mode: SandboxMode,
    allow: SandboxAllowlist,
    environment: FilteredEnvironment,
}

impl Sandbox {
    /// Selects the strongest mode that `settings` permits and this machine supports.
    pub fn new(settings: &SandboxSettings) -> Result<Self> {
        Ok(Self { mode: select_mode(settings.choice)?, ..Self::new_unprobed(settings) })
    }

    /// Selects the strongest mode that `settings` permits, without the cost of probing it.
    pub(crate) fn new_unprobed(settings: &SandboxSettings) -> Self {
        let mode = list_permitted_modes(settings.choice)[0];
        let environment = FilteredEnvironment::new(env::vars_os().collect(), &settings.allow.env);
        Self { mode, allow: settings.allow.clone(), environment }
    }

    pub fn mode(&self) -> SandboxMode {
        self.mode
    }

    /// Identifies the inputs of `job`, except for its arguments and the project's files.
    pub(crate) fn compute_identity(&self, job: &Job) -> SandboxIdentity {
        SandboxIdentity::new(self, job)
    }

    /// Copies the project's ignored files to the checkout of `job`, as its first job would.
    pub(crate) fn prepare_checkout(&self, job: &Job) -> Result<()> {
        JobDirectory::new(self.mode, job, self.environment.visible.clone()).map(drop)
    }

    /// Blocks until the command and all its descendants have exited. If `progress` is verbose, it
    /// receives the output under the name `check`.
    pub(crate) fn run_job(
        &self,
        job: &Job,
        check: &str,
        progress: &dyn Progress,
    ) -> Result<JobOutcome> {
        if !progress.is_verbose() {
            return self.run_job_with_input(job, Stdio::null());
        }
        let report_lines = |lines: &str| progress.report_output(check, lines);
        let mut stream = RedactedStream::new(self.environment.iter_secrets(job.env), report_lines);
        let outcome = self.execute_job(job, Stdio::null(), &mut |bytes| stream.push(bytes));
        stream.finish();
        outcome
    }

    pub(crate) fn run_job_with_input(&self, job: &Job, input: Stdio) -> Result<JobOutcome> {
        self.execute_job(job, input, &mut |_| ())
    }

    fn execute_job(
        &self,
        job: &Job,
        input: Stdio,
        on_output: &mut dyn FnMut(&[u8]),
    ) -> Result<JobOutcome> {
        let (mode, started) = (self.mode, Instant::now());
        let mut job_directory = JobDirectory::new(mode, job, self.environment.visible.clone())?;
        let confinement = Confinement::new(mode, job, &self.allow, &mut job_directory)?;
        let integrity = IntegrityCheck::new(mode, job);
        let mut command = job_directory.build_command(job)?;
        command.stdin(input);
        let directory = job_directory.source_root.display();
        tracing::debug!(command = %self.format_command(job), %mode, %directory, "command started");
        let wait_for_unmount = job_directory.has_temp_directories();
        let (exit, mut output) =
            run_command(command, confinement, job.timeout, wait_for_unmount, on_output)?;
        let duration = started.elapsed();
        tracing::debug!(command = %self.format_command(job), ?exit, ?duration, "command ended");
        output.text = self.environment.redact_secrets(output.text, job.env);
        let finished = diagnose::FinishedJob {
            mode,
            job,
            temp_directory: &job_directory.temp_directory,
            withheld_variables: &self.environment.withheld_names,
            exit: &exit,
            output: &output.text,
        };
        let violation = integrity.find_violation();
        let violated_integrity = violation.is_some();
        let environment_error = violation.or_else(|| finished.diagnose_failure());
        let elapsed = started.elapsed();
        let temp_directory = job_directory.temp_directory.clone();
        Ok(JobOutcome {
            exit,
            output,
            elapsed,
            environment_error,
            violated_integrity,
            temp_directory,
        })
    }

    /// Returns a hint if the sandbox or the machine probably caused one test of `job` to fail.
    pub(crate) fn diagnose_test(
        &self,
        job: &Job,
        outcome: &JobOutcome,
        text: &str,
    ) -> Option<String> {
        let finished = diagnose::FinishedJob {
            mode: self.mode,
            job,
            temp_directory: &outcome.temp_directory,
            withheld_variables: &self.environment.withheld_names,
            exit: &ProcessExit::Exited(1),
            output: text,
        };
        finished.diagnose_failure().or_else(|| finished.diagnose_refused_connection())
    }

    /// Returns the first variable in `text` that the sandbox hides from `job`.
    pub(crate) fn find_withheld_variable(&self, job: &Job, text: &str) -> Option<&str> {
        let mut names = self.environment.withheld_names.iter().map(String::as_str);
        names.find(|name| !job.env.contains_key(*name) && contains_word(name, text))
    }

    /// Replaces the values of the secret variables in `text`.
    pub(crate) fn redact_variables(&self, job: &Job, text: String) -> String {
        self.environment.redact_secrets(text, job.env)
    }

    /// Formats `job.argv` for tracing, without secret variables' values or URL credentials.
    fn format_command(&self, job: &Job) -> String {
        redact_url_credentials(&self.environment.redact_secrets(job.argv.join(" "), job.env))
    }
}

fn list_permitted_modes(choice: SandboxChoice) -> &'static [SandboxMode] {
    match choice {
        SandboxChoice::Off => &[SandboxMode::Off],
        SandboxChoice::Auto => &[SandboxMode::Namespaces, SandboxMode::Landlock],
        SandboxChoice::Namespaces => &[SandboxMode::Namespaces],
        SandboxChoice::Landlock => &[SandboxMode::Landlock],
    }
}

fn select_mode(choice: SandboxChoice) -> Result<SandboxMode> {
    if choice == SandboxChoice::Off {
        return Ok(SandboxMode::Off);
    }
    let mut reasons = Vec::new();
    for &mode in list_permitted_modes(choice) {
        let started = Instant::now();
        let result = platform::probe_mode(mode);
        tracing::debug!(%mode, ?result, duration = ?started.elapsed(), "sandbox probe");
        match result {
            Ok(()) => return Ok(mode),
            Err(reason) => reasons.push(format!("{mode}: {reason}")),
        }
    }
    let hint = match choice {
        SandboxChoice::Auto => "to run commands unconfined, set `sandbox = \"off\"`",
        _ => "to use any supported mode, set `sandbox = \"auto\"`",
    };
    let error = KovaError::could_not_run(format!("no sandbox available ({})", reasons.join("; ")));
    Err(error.hint(format!("{hint} in {USER_CONFIG}, or KOVA_SANDBOX")).into())
}
