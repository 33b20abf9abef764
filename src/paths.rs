//! kova's directories: `.kova` in a project, and the user's XDG base directories.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// Relative to the project's root.
pub const KOVA_DIRECTORY: &str = ".kova";

/// Contains the temporary checkouts. Relative to the project's root.
pub const CHECKOUT_DIRECTORY: &str = ".kova/tmp";

/// No task, plan or check may write to these.
pub const RESERVED_DIRECTORIES: [&str; 2] = [".git", KOVA_DIRECTORY];

/// Ignores case, as some file systems do.
pub fn is_reserved_name(component: &str) -> bool {
    RESERVED_DIRECTORIES.contains(&component.to_lowercase().as_str())
}

pub fn get_config_directory() -> Result<PathBuf> {
    resolve_xdg_directory("XDG_CONFIG_HOME", ".config")
}

pub fn get_cache_directory() -> Result<PathBuf> {
    resolve_xdg_directory("XDG_CACHE_HOME", ".cache")
}

pub fn get_state_directory() -> Result<PathBuf> {
    resolve_xdg_directory("XDG_STATE_HOME", ".local/state")
}

/// Ignores a relative path, which would let a repository supply the directory's content.
fn resolve_xdg_directory(variable: &str, default_in_home: &str) -> Result<PathBuf> {
    let configured = env::var_os(variable).map(PathBuf::from);
    let default = env::home_dir().map(|home| home.join(default_in_home));
    let base = configured.into_iter().chain(default).find(|path| path.is_absolute());
    let base = base.with_context(|| format!("neither {variable} nor HOME is an absolute path"))?;
    Ok(base.join("kova"))
}
