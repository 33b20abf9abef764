//! Git access: the only module that runs git.
//!
//! kova writes its objects to a private directory, with the repository's as an alternate, so only
//! `commit` writes to `.git`. Paths are relative to the project root and use `/`.

mod cache_file;
mod commit;
mod diff;
mod git;
mod history;
mod hooks;
mod ignore;
mod private_index;
mod revisions;
mod snapshot;
mod stat_cache;
mod tree;
mod upstream;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use tempfile::TempDir;

use crate::KovaError;
use crate::paths::KOVA_DIRECTORY;
pub use crate::pipeline::TreeId;
pub(crate) use cache_file::CacheFile;
pub(crate) use diff::ConflictPreference;
pub use diff::{FileChange, FileChangeKind};
use git::GitCommand;
pub(crate) use history::CommitDetails;
pub use history::{Commit, ExampleCommit};
pub use revisions::CommitRange;
pub use tree::{TreeEntry, TreeFile};

pub struct Repo {
    location: RepoLocation,
    /// The directory for snapshots, with its guard if it is temporary: `.kova` may not be writable.
    private_directory: OnceLock<(PathBuf, Option<TempDir>)>,
    is_stateless: bool,
}

impl Repo {
    /// Finds the nearest ancestor of `directory` that has `.kova`, or else the work tree's root.
    pub fn discover(directory: &Path) -> Result<Self> {
        RepoLocation::discover(directory).map(Self::new)
    }

    pub(crate) fn new(location: RepoLocation) -> Self {
        Self { location, private_directory: OnceLock::new(), is_stateless: false }
    }

    /// Neither reads nor writes the snapshots in `.kova`, where a commit could add forged ones.
    pub(crate) fn new_stateless(location: RepoLocation) -> Self {
        Self { is_stateless: true, ..Self::new(location) }
    }

    pub fn location(&self) -> &RepoLocation {
        &self.location
    }

    pub fn root(&self) -> &Path {
        &self.location.root
    }

    /// The path of `.kova`, which may not exist.
    pub(crate) fn kova_directory(&self) -> PathBuf {
        self.root().join(KOVA_DIRECTORY)
    }

    /// A git command that runs in the project root and can read kova's snapshots.
    pub(crate) fn build_command<'a>(
        &self,
        args: impl IntoIterator<Item = &'a str>,
    ) -> Result<GitCommand> {
        let primary = self.get_private_directory()?.join("objects");
        let mut alternates = vec![self.location.common_dir.join("objects")];
        alternates.extend((!self.is_stateless).then(|| self.snapshots_directory().join("objects")));
        alternates.retain(|path| *path != primary && path.is_dir());
        Ok(GitCommand::new(self.root(), args).object_directories(&primary, &alternates))
    }

    fn snapshots_directory(&self) -> PathBuf {
        self.kova_directory().join("snapshots")
    }

    /// Returns the private directory, unless it is temporary.
    fn get_persistent_directory(&self) -> Result<Option<&Path>> {
        let directory = self.get_private_directory()?;
        Ok((directory == self.snapshots_directory()).then_some(directory))
    }

    fn get_private_directory(&self) -> Result<&Path> {
        if let Some((directory, _)) = self.private_directory.get() {
            return Ok(directory);
        }
        let is_writable = || access(self.kova_directory(), Access::WRITE_OK).is_ok();
        let is_temporary = self.is_stateless || !is_writable();
        let guard = is_temporary.then(|| TempDir::with_prefix("kova-")).transpose()?;
        let directory =
            guard.as_ref().map_or_else(|| self.snapshots_directory(), |temp| temp.path().into());
        let objects = directory.join("objects");
        fs::create_dir_all(&objects)
            .with_context(|| format!("cannot create {}", objects.display()))?;
        Ok(&self.private_directory.get_or_init(|| (directory, guard)).0)
    }

    fn is_config_enabled(&self, key: &str) -> Result<bool> {
        let value = self.build_command(["config", "--bool", key])?.read_optional_line()?;
        Ok(value.as_deref() == Some("true"))
    }

    /// A git command that runs in the work tree's root, without access to kova's snapshots.
    fn build_plain_command<const N: usize>(&self, args: [&str; N]) -> GitCommand {
        GitCommand::new(&self.location.work_tree, args)
    }
}

/// Whether snapshots exclude `path`, even if it is tracked. The stat cache and the private index
/// store the result: increment their `FORMAT` when it changes.
fn is_excluded(path: &Path) -> bool {
    path.iter().any(|name| {
        name == KOVA_DIRECTORY
            || name == "__pycache__"
            || is_pending_snapshot(name.as_encoded_bytes())
    })
}

/// Whether `name` is a file in which insta stores the output of a failing test.
fn is_pending_snapshot(name: &[u8]) -> bool {
    name.ends_with(b".snap.new") || name.starts_with(b".") && name.ends_with(b".pending-snap")
}

#[derive(Clone, Debug)]
pub struct RepoLocation {
    /// The project root: `work_tree` or one of its subdirectories.
    pub root: PathBuf,
    pub work_tree: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl RepoLocation {
    pub fn discover(directory: &Path) -> Result<Self> {
        let directory = fs::canonicalize(directory)
            .context(KovaError::usage(format!("cannot open {}", directory.display())))?;
        let Some(work_tree) = directory.ancestors().find(|path| path.join(".git").exists()) else {
            let message = format!("{} is not in a git repository", directory.display());
            return Err(KovaError::usage(message).hint("git init").into());
        };
        let mut ancestors = directory.ancestors().take_while(|path| path.starts_with(work_tree));
        let root = ancestors.find(|path| path.join(KOVA_DIRECTORY).is_dir()).unwrap_or(work_tree);
        Ok(Self { root: root.to_owned(), ..Self::from_work_tree(work_tree)? })
    }

    fn from_work_tree(work_tree: &Path) -> Result<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir =
            if dot_git.is_dir() { dot_git } else { resolve_pointer_file(&dot_git, "gitdir: ")? };
        let pointer = git_dir.join("commondir");
        let common_dir =
            if pointer.is_file() { resolve_pointer_file(&pointer, "")? } else { git_dir.clone() };
        let work_tree = work_tree.to_owned();
        Ok(Self { root: work_tree.clone(), work_tree, git_dir, common_dir })
    }

    /// The project root relative to the work tree. Empty if they are the same directory.
    pub(crate) fn prefix(&self) -> &Path {
        self.root.strip_prefix(&self.work_tree).unwrap_or(Path::new(""))
    }

    pub(crate) fn list_git_dirs(&self) -> Vec<PathBuf> {
        let mut directories = vec![self.common_dir.clone(), self.git_dir.clone()];
        directories.dedup();
        directories
    }
}

/// Resolves the path that follows `prefix` in the file `pointer`, relative to its directory.
fn resolve_pointer_file(pointer: &Path, prefix: &str) -> Result<PathBuf> {
    let format_error = || format!("{} does not point to a git directory", pointer.display());
    let text = fs::read_to_string(pointer).with_context(format_error)?;
    let target = text.trim_end().strip_prefix(prefix).with_context(format_error)?;
    fs::canonicalize(pointer.with_file_name(target)).with_context(format_error)
}
