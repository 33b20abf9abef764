//! Installs and runs the hooks for git and for coding agents.

pub mod agent;
mod agent_settings;
pub mod git;
mod git_scripts;
mod user_commands;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::atomic_file::replace;

/// The result of installing or uninstalling hooks.
#[derive(Default, Serialize)]
pub struct InstallReport {
    /// The files that were written or removed.
    pub changed: Vec<PathBuf>,
    pub notes: Vec<String>,
}

/// Replaces `path` atomically, preserving its mode and any symlink to it.
fn rewrite_file(path: &Path, text: &str, mode_if_new: u32) -> Result<()> {
    let target = fs::canonicalize(path).unwrap_or(path.to_owned());
    replace(&target, text.as_bytes(), mode_if_new)
        .with_context(|| format!("cannot write {}", path.display()))
}
