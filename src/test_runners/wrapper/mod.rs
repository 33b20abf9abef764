//! What the adapters of compiled languages share: the build tool starts each test binary through
//! a symlink to kova's executable, which runs the binary and records its results.

mod build_failure;
mod process;
mod record_writer;

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

pub use build_failure::create_build_failure;
pub use process::{build_command, relay_output, replace_process};
pub use record_writer::RecordWriter;

use super::request::{REQUEST_FILE, ShimRequest};
use super::{RunRequest, TestCase, TestSelection};

/// Creates the symlink `name` to kova in the instrumentation's directory, and returns its path.
pub fn install_wrapper(request: &RunRequest, name: impl AsRef<Path>) -> Result<PathBuf> {
    let path = request.directory.join(name);
    symlink(request.kova_program, &path)
        .with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// The state of one wrapper process.
pub struct Wrapper<'a> {
    /// The instrumentation's directory.
    pub directory: &'a Path,
    /// The project's directory, in canonical form.
    pub root: PathBuf,
    pub selection: TestSelection,
    /// The process's environment without the instrumentation.
    pub variables: BTreeMap<OsString, OsString>,
    pub stdout: &'a mut dyn Write,
    pub stderr: &'a mut dyn Write,
    excluded_ids: HashSet<String>,
    excluded_paths: HashSet<String>,
}

impl<'a> Wrapper<'a> {
    pub fn load(
        directory: &'a Path,
        stdout: &'a mut dyn Write,
        stderr: &'a mut dyn Write,
    ) -> Result<Self> {
        let path = directory.join(REQUEST_FILE);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let request: ShimRequest = serde_json::from_slice(&bytes)?;
        let excluded = match &request.selection {
            TestSelection::Except(cases) => cases.as_slice(),
            _ => &[],
        };
        let files = excluded.iter().filter(|case| case.names.is_empty());
        Ok(Self {
            directory,
            root: request.root.canonicalize()?,
            variables: restore_variables(&request, directory),
            excluded_ids: excluded.iter().map(|case| case.id.clone()).collect(),
            excluded_paths: files.filter_map(|case| case.path.clone()).collect(),
            selection: request.selection,
            stdout,
            stderr,
        })
    }

    pub fn is_selected(&self, case: &TestCase) -> bool {
        let path = case.path.as_deref();
        match &self.selection {
            TestSelection::All => true,
            TestSelection::Only(filters) => {
                filters.iter().any(|filter| filter.matches(path, &case.names))
            }
            TestSelection::Except(_) => {
                !self.excluded_ids.contains(&case.id)
                    && path.is_none_or(|path| !self.excluded_paths.contains(path))
            }
        }
    }

    /// Whether the tests that a crash prevented run in a new process.
    pub fn resumes_after_crash(&self) -> bool {
        matches!(self.selection, TestSelection::Only(_))
    }

    /// Returns `None` if `path` does not exist or is outside the project.
    pub fn get_project_path(&self, path: &Path) -> Option<String> {
        Some(path.canonicalize().ok()?.strip_prefix(&self.root).ok()?.to_str()?.to_owned())
    }

    /// Builds a command whose children are neither recorded nor filtered.
    pub fn build_test_command(&self, argv: &[impl AsRef<OsStr>]) -> Result<Command> {
        let mut command = build_command(argv)?;
        command.env_clear().envs(&self.variables);
        Ok(command)
    }
}

/// Keeps what the user's command itself has set or added since it was instrumented.
fn restore_variables(request: &ShimRequest, directory: &Path) -> BTreeMap<OsString, OsString> {
    let directory_text = directory.to_string_lossy();
    let restore_value = |name: &str, value: OsString| {
        let Some(original) = request.original_variables.get(name) else { return Some(value) };
        if !value.to_string_lossy().contains(&*directory_text) {
            Some(value)
        } else if name.ends_with("PATH") {
            let entries = env::split_paths(&value).filter(|entry| !entry.starts_with(directory));
            env::join_paths(entries).ok().filter(|value| !value.is_empty())
        } else {
            original.as_ref().map(OsString::from)
        }
    };
    env::vars_os()
        .filter_map(|(name, value)| {
            Some((name.clone(), restore_value(&name.to_string_lossy(), value)?))
        })
        .collect()
}
