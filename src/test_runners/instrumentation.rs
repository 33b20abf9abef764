//! One instrumented run of the test command: its private directory, its request and its results.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::junit::ConfiguredReport;
use super::records::{self, RECORD_DIRECTORY};
use super::request::{DIRECTORY_VARIABLE, REQUEST_FILE, RESTORE_SCRIPT, ShimRequest};
use super::{ADAPTERS, FinishedRun, RunRequest, RunnerAdapter, TestResults, TestSelection};
use crate::sandbox::Launch;

pub struct Instrumentation<'a> {
    directory: TempDir,
    selection: &'a TestSelection,
    kova_program: &'a Path,
    report_path: Option<&'a str>,
    started: SystemTime,
}

impl<'a> Instrumentation<'a> {
    pub fn create(
        selection: &'a TestSelection,
        kova_program: &'a Path,
        report_path: Option<&'a str>,
    ) -> Result<Self> {
        let directory = TempDir::with_prefix("kova-tests-")
            .context("cannot create a temp directory for the test results")?;
        fs::create_dir(directory.path().join(RECORD_DIRECTORY))?;
        // The file system's clock, which stamps report files, is behind the system's.
        let started = directory.path().metadata()?.modified()?;
        Ok(Self { directory, selection, kova_program, report_path, started })
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn apply(&self, launch: &mut Launch) -> Result<()> {
        let (request, original) = (self.to_request(), launch.variables.clone());
        self.get_adapters().iter().try_for_each(|adapter| adapter.instrument(&request, launch))?;
        launch.variables.insert(DIRECTORY_VARIABLE.into(), self.directory().into());
        let changed =
            launch.variables.iter().filter(|(name, value)| original.get(*name) != Some(value));
        let to_entry = |name: &std::ffi::OsString| {
            let value = original.get(name).map(|value| value.to_string_lossy().into_owned());
            (name.to_string_lossy().into_owned(), value)
        };
        let request = ShimRequest {
            root: launch.working_directory.clone(),
            selection: self.selection.clone(),
            original_variables: changed.map(|(name, _)| to_entry(name)).collect(),
        };
        fs::write(self.directory().join(RESTORE_SCRIPT), format_restore_script(&request, launch)?)?;
        Ok(fs::write(self.directory().join(REQUEST_FILE), serde_json::to_vec(&request)?)?)
    }

    /// `source_root` contains the files that the command ran in, and `output` is what it printed.
    pub fn read_results(&self, source_root: &Path, output: &str) -> Result<TestResults> {
        let mut results = TestResults::default();
        for path in records::list_record_files(self.directory())? {
            records::read_records(&path, &mut results)?;
        }
        let request = &self.to_request();
        let run = FinishedRun { request, source_root, started: self.started, output };
        for adapter in self.get_adapters() {
            adapter.read_results(&run, &mut results)?;
        }
        results.number_duplicates();
        Ok(results)
    }

    /// A configured report is the only source, so that no test is reported twice.
    fn get_adapters(&self) -> &'static [&'static dyn RunnerAdapter] {
        if self.report_path.is_some() { &[&ConfiguredReport] } else { ADAPTERS }
    }

    fn to_request(&self) -> RunRequest<'_> {
        let Self { selection, kova_program, report_path, .. } = *self;
        RunRequest { directory: self.directory(), selection, kova_program, report_path }
    }
}

/// A variable that a wrapper has changed since `launch` keeps its value.
fn format_restore_script(request: &ShimRequest, launch: &Launch) -> Result<String> {
    let lines = request.original_variables.iter().map(|(name, original)| {
        let instrumented = launch.variables[std::ffi::OsStr::new(name)].to_string_lossy();
        let command = match original {
            Some(value) => format!("{name}={}", shlex::try_quote(value)?),
            None => format!("unset {name}"),
        };
        Ok(format!("[ \"${{{name}-}}\" != {} ] || {command}\n", shlex::try_quote(&instrumented)?))
    });
    lines.collect()
}
