//! The directory in which one job runs, with its variables and temporary directories.
//!
//! A temporary checkout also gets the project's ignored files (dependencies, builds, generated
//! code), in such a way that the originals cannot change and no path resolves to the real sources.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use fs2::FileExt;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::environment::Variables;
use super::{Job, Launch, SandboxMode};

/// Never shared: their contents describe the real sources, and are invalid in a checkout.
const UNSHARED_NAMES: &[&str] =
    &[".git", ".kova", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

/// Only paths above these limits are mounted, because `rm -rf dist` fails on a mount point.
const MAX_COPIED_BYTES: u64 = 128 << 20;
const MAX_COPIED_FILES: usize = 2000;

pub struct JobDirectory {
    /// The project's real path, with symlinks resolved.
    pub project_root: PathBuf,
    /// The project root, or the temporary checkout.
    pub source_root: PathBuf,
    /// The private temp directory, at the path that the command uses.
    pub temp_directory: PathBuf,
    /// Ignored paths that must still be mounted in the temporary checkout.
    pub pending_mounts: Vec<PathBuf>,
    pub variables: Variables,
    /// The path at which the command accesses `source_root`.
    pub cwd: PathBuf,
    cleanup_paths: Vec<PathBuf>,
}

impl JobDirectory {
    pub fn new(mode: SandboxMode, job: &Job, variables: Variables) -> Result<Self> {
        let resolve_path = |path: &Path| {
            path.canonicalize().with_context(|| format!("cannot resolve {}", path.display()))
        };
        let project_root = resolve_path(job.project_root)?;
        let source_root = match job.checkout {
            Some(checkout) => resolve_path(&checkout.directory)?,
            None => project_root.clone(),
        };
        let can_mount = mode == SandboxMode::Namespaces;
        let mut directory = Self {
            cwd: if can_mount { project_root.clone() } else { source_root.clone() },
            project_root,
            source_root,
            temp_directory: "/tmp".into(),
            pending_mounts: Vec::new(),
            variables,
            cleanup_paths: Vec::new(),
        };
        if !can_mount {
            directory.temp_directory = directory.create_temp_directory(&std::env::temp_dir())?;
        }
        directory.set_variable("TMPDIR", directory.temp_directory.clone());
        directory.set_variable("PWD", directory.cwd.clone());
        // Otherwise `npm install` installs git hooks in many projects, which no check may do.
        directory.set_variable("HUSKY", "0");
        if let Some(checkout) = job.checkout {
            directory.share_ignored_files(&checkout.ignored_paths, can_mount)?;
            directory.redirect_toolchains(can_mount);
        }
        Ok(directory)
    }

    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    /// Splits the value of the variable `name` in the same way as `PATH`.
    pub fn get_variable_paths(&self, name: &str) -> Vec<PathBuf> {
        let entries = self.variables.get(OsStr::new(name)).map(std::env::split_paths);
        entries.into_iter().flatten().filter(|path| !path.as_os_str().is_empty()).collect()
    }

    /// Creates a directory that is removed when the job ends.
    pub fn create_temp_directory(&mut self, parent: &Path) -> Result<PathBuf> {
        let directory = TempDir::with_prefix_in("kova-", parent)
            .with_context(|| format!("cannot create a temp directory in {}", parent.display()))?
            .keep();
        fs::set_permissions(&directory, Permissions::from_mode(0o700))?;
        self.cleanup_paths.push(directory.clone());
        Ok(directory)
    }

    /// Temp directories may be part of a mount, so they can be removed only after unmounting.
    pub fn has_temp_directories(&self) -> bool {
        !self.cleanup_paths.is_empty()
    }

    pub fn build_command(&self, job: &Job) -> Result<Command> {
        let mut launch = Launch {
            argv: job.argv.to_vec(),
            variables: self.variables.clone(),
            working_directory: self.cwd.clone(),
            source_root: self.source_root.clone(),
        };
        launch.variables.extend(job.env.iter().map(|(name, value)| (name.into(), value.into())));
        if let Some(extension) = job.extension {
            (extension.edit_launch)(&mut launch)?;
        }
        let (program, arguments) = launch.argv.split_first().context("the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.cwd).env_clear().envs(&launch.variables);
        Ok(command)
    }

    /// With `can_mount`, the checkout is mounted at `project_root`, and large paths are mounted in
    /// it instead of copied.
    fn share_ignored_files(&mut self, ignored_paths: &[String], can_mount: bool) -> Result<()> {
        // The first job in a checkout copies the files. Other jobs block on the lock.
        let marker_path = self.source_root.with_extension("shared");
        let mut marker = File::options().append(true).create(true).open(marker_path)?;
        FileExt::lock_exclusive(&marker)?;
        let is_first = marker.metadata()?.len() == 0;
        for path in select_outermost_paths(ignored_paths) {
            let (source, target) = (self.project_root.join(&path), self.source_root.join(&path));
            if source.symlink_metadata().is_err()
                || self.source_root.starts_with(&source)
                || crosses_symlink(&self.source_root, &path)
            {
                continue;
            }
            if can_mount && (is_cargo_target(&source) || is_large(&source)) {
                self.pending_mounts.push(path);
            } else if is_first && is_missing_or_empty(&target) && !is_cargo_target(&source) {
                fs::create_dir_all(target.parent().unwrap_or(&self.source_root))
                    .and_then(|()| self.copy_recursively(&source, &target))
                    .with_context(|| format!("cannot copy {path:?} to the temporary checkout"))?;
            }
        }
        Ok(marker.write_all(b"shared")?)
    }

    /// Preserves mtimes, so that copied build outputs are older than the checkout's sources.
    fn copy_recursively(&self, source: &Path, target: &Path) -> io::Result<()> {
        let metadata = source.symlink_metadata()?;
        if metadata.is_symlink() {
            symlink(self.to_checkout_path(fs::read_link(source)?), target)
        } else if metadata.is_dir() {
            fs::create_dir_all(target)?;
            fs::read_dir(source)?.try_for_each(|entry| {
                let name = entry?.file_name();
                self.copy_recursively(&source.join(&name), &target.join(&name))
            })
        } else if metadata.is_file() {
            match fs::copy(source, target) {
                // No command could read it in the real project either.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
                Err(error) => Err(error),
                Ok(_) => File::open(target)?.set_modified(metadata.modified()?),
            }
        } else {
            Ok(())
        }
    }

    /// Maps a path under `project_root` to the same path under `cwd`. Others are unchanged.
    fn to_checkout_path(&self, path: PathBuf) -> PathBuf {
        path.strip_prefix(&self.project_root).map(|suffix| self.cwd.join(suffix)).unwrap_or(path)
    }

    /// Redirects toolchains from the real sources and build outputs to the checkout.
    fn redirect_toolchains(&mut self, can_mount: bool) {
        if !can_mount || !self.get_variable_paths("CARGO_TARGET_DIR").is_empty() {
            self.set_variable("CARGO_TARGET_DIR", self.cwd.join("target"));
        }
        if !can_mount {
            // An editable install refers to the real sources, but `PYTHONPATH` takes precedence.
            let inherited = self.get_variable_paths("PYTHONPATH").into_iter();
            let roots = inherited.map(|path| self.to_checkout_path(path));
            let roots = roots.chain([self.source_root.join("src"), self.source_root.clone()]);
            if let Ok(path) = std::env::join_paths(roots) {
                self.set_variable("PYTHONPATH", path);
            }
        }
    }
}

impl Drop for JobDirectory {
    fn drop(&mut self) {
        self.cleanup_paths.iter().for_each(|directory| remove_tree(directory));
    }
}

/// Best-effort removal, including the write-protected directories that Go and overlayfs create.
pub fn remove_tree(directory: &Path) {
    if fs::remove_dir_all(directory).is_ok() {
        return;
    }
    let _ = fs::set_permissions(directory, Permissions::from_mode(0o700));
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_tree(&entry.path());
        }
    }
    let _ = fs::remove_dir_all(directory);
}

fn is_large(path: &Path) -> bool {
    let entries = WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    let mut total_bytes = 0;
    entries.filter_map(|entry| entry.metadata().ok()).enumerate().any(|(index, metadata)| {
        total_bytes += metadata.len();
        index >= MAX_COPIED_FILES || total_bytes > MAX_COPIED_BYTES
    })
}

/// git may list both a directory and its contents.
fn select_outermost_paths(ignored_paths: &[String]) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        ignored_paths.iter().map(|path| path.trim_end_matches('/').into()).collect();
    paths.retain(|path| !path.iter().any(|part| UNSHARED_NAMES.iter().any(|name| part == *name)));
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths
}

/// The base or an earlier job may have created a symlink that resolves outside `checkout`.
fn crosses_symlink(checkout: &Path, path: &Path) -> bool {
    path.ancestors().any(|ancestor| checkout.join(ancestor).is_symlink())
}

/// An export creates an empty directory for each submodule.
fn is_missing_or_empty(path: &Path) -> bool {
    !path.exists() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// A Cargo target directory is very large, and is rebuilt anyway if the project's path differs.
fn is_cargo_target(directory: &Path) -> bool {
    directory.join(".rustc_info.json").exists()
}
