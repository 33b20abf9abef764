//! Puts shell scripts and options between the test command and the programs that it starts.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::sandbox::Launch;

pub fn find_program(launch: &Launch, name: &str) -> Option<PathBuf> {
    which::which_in(name, launch.variables.get(OsStr::new("PATH")), &launch.source_root).ok()
}

pub fn write_executable(path: &Path, content: &str) -> Result<()> {
    fs::write(path, content)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

/// Creates a namesake of `program` in `directory` that runs `script PROGRAM ARGUMENT...`.
pub fn write_program_shim(directory: &Path, script: &Path, program: &Path) -> Result<()> {
    let command = shlex::try_join([&*script.to_string_lossy(), &*program.to_string_lossy()])?;
    fs::create_dir_all(directory)?;
    let path = directory.join(program.file_name().unwrap_or_default());
    write_executable(&path, &format!("#!/bin/sh\nexec {command} \"$@\"\n"))
}

pub fn prepend_to_path(launch: &mut Launch, directory: &Path) {
    let search_path = launch.variables.entry("PATH".into()).or_default();
    *search_path = [directory.as_os_str(), search_path].join(OsStr::new(":"));
}

/// Adds `words` to the space-separated list in the variable `name`.
pub fn append_to_variable(launch: &mut Launch, name: &str, words: &str) {
    let value = launch.variables.entry(name.into()).or_default();
    if !value.is_empty() {
        value.push(" ");
    }
    value.push(words);
}

/// Returns `None` if `path` needs quotes, which `MAKEFILES` and `MAVEN_OPTS` do not support.
pub fn to_shell_word(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)))
}
