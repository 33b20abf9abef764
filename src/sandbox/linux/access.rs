//! The file access policy of a command, which both sandbox modes enforce.

use std::path::{Path, PathBuf};

use super::mount::Mount;
use crate::config::{AllowedPath, SandboxAllowlist};
use crate::sandbox::job_directory::JobDirectory;
use crate::secrets::list_credential_paths;

/// All other paths are read-only.
pub struct AccessPolicy {
    pub writable: Vec<PathBuf>,
    /// Readable even inside a hidden or private directory.
    pub readable: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// Overlays on caches. Namespaces mode only.
    pub overlays: Vec<Mount>,
}

impl AccessPolicy {
    pub fn new(allow: &SandboxAllowlist, job_directory: &JobDirectory) -> Self {
        let resolve_paths =
            |paths: &[AllowedPath]| resolve_existing_paths(paths.iter().map(|path| &path.0));
        let (mut writable, readable) = (resolve_paths(&allow.write), resolve_paths(&allow.read));
        let mut hidden = resolve_existing_paths(list_credential_paths(|variable, default| {
            resolve_user_directory(job_directory, variable, default)
        }));
        hidden.retain(|path| !writable.contains(path) && !readable.contains(path));
        writable.push(job_directory.cwd.clone());
        Self { writable, readable, hidden, overlays: Vec::new() }
    }

    pub fn can_write(&self, path: &Path) -> bool {
        self.writable.iter().any(|directory| path.starts_with(directory))
    }
}

pub fn resolve_existing_paths(paths: impl IntoIterator<Item: AsRef<Path>>) -> Vec<PathBuf> {
    let existing = paths.into_iter().filter(|path| path.as_ref().exists());
    existing.filter_map(|path| path.as_ref().canonicalize().ok()).collect()
}

/// Returns the first absolute path in `variable`, or else `default` under the home directory.
pub fn resolve_user_directory(
    job_directory: &JobDirectory,
    variable: &str,
    default: &str,
) -> Option<PathBuf> {
    let mut paths = job_directory.get_variable_paths(variable).into_iter();
    let configured = paths.find(|path| path.is_absolute());
    let directory = configured.or_else(|| Some(std::env::home_dir()?.join(default)))?;
    Some(directory.canonicalize().unwrap_or(directory))
}
