//! Stores the output of each command's last run in `.kova/cache/output/NAME.txt`.

use std::fs;
use std::io::{self, ErrorKind};

use super::CommandRun;
use crate::atomic_file;
use crate::repo::Repo;
use crate::secrets::redact_output;

const OUTPUT_DIRECTORY: &str = ".kova/cache/output";

impl CommandRun {
    /// Saves the output as the check's last. If `result` has only part of it, adds the path there.
    pub fn save_output(self, repo: &Repo) -> Self {
        let name = self.result.name.clone();
        self.save_output_as(repo, &name).0
    }

    /// Saves the output under `name`, and also returns its path.
    pub fn save_output_as(mut self, repo: &Repo, name: &str) -> (Self, Option<String>) {
        let output = redact_output(&self.output);
        let path = write_output(repo, name, &output);
        if !self.result.is_pass() && self.result.output != output.trim_end() {
            let note = path.as_ref().map(|path| format!("; the full output is in {path}"));
            self.result.output.insert_str(0, &format!("[truncated{}]\n", note.unwrap_or_default()));
        }
        (self, path)
    }
}

/// Returns the output, or `None` if none was saved. `name` must be a valid check name.
pub fn read_output(repo: &Repo, name: &str) -> io::Result<Option<String>> {
    match fs::read_to_string(repo.root().join(format_path(name))) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        output => output.map(Some),
    }
}

/// Returns the path, or `None` on an error: `.kova` is read-only when a worker runs the checks.
fn write_output(repo: &Repo, name: &str, output: &str) -> Option<String> {
    let path = format_path(name);
    atomic_file::replace_unsynced(&repo.root().join(&path), output.as_bytes()).ok().map(|()| path)
}

fn format_path(name: &str) -> String {
    format!("{OUTPUT_DIRECTORY}/{name}.txt")
}
