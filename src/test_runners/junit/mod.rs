//! The adapters that read JUnit XML reports.

mod configured;
mod ctest;
mod jvm;
mod message;
mod reader;
mod shims;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use walkdir::WalkDir;

pub use configured::ConfiguredReport;
pub use ctest::CtestAdapter;
pub use jvm::{GradleAdapter, MavenAdapter};

use super::FinishedRun;
use super::request::{REQUEST_FILE, ShimRequest};

/// Returns the project's directory as the command saw it, which absolute paths in reports start with.
fn read_project_root(run: &FinishedRun) -> Result<PathBuf> {
    let request = fs::read(run.request.directory.join(REQUEST_FILE))?;
    Ok(serde_json::from_slice::<ShimRequest>(&request)?.root)
}

/// Returns the XML files under `path`, or `path` itself if it is a file.
fn list_reports(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().flatten();
    let paths = entries.map(|entry| entry.into_path());
    paths.filter(|path| path.extension() == Some("xml".as_ref()) && path.is_file()).collect()
}

fn is_written_during(run: &FinishedRun, path: &Path) -> bool {
    path.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|time| time >= run.started)
}

fn describe_report_error(run: &FinishedRun, path: &Path, error: &reader::ReportError) -> String {
    let path = path.strip_prefix(run.source_root).unwrap_or(path);
    format!("the test report {} {error}", path.display())
}

/// Removes the arguments from `adds(int)[2]`, `test_adds[1-2]` or `TestAdds/zero`.
fn remove_parameters(name: &str) -> &str {
    let suffix = name.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let has_parameters = suffix.len() < name.len()
        && ["(", "[", "{", "/", " with data set "].iter().any(|start| suffix.starts_with(start));
    if has_parameters { &name[..name.len() - suffix.len()] } else { name.trim_end_matches("()") }
}
