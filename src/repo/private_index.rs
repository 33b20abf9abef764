//! kova's copy of the user's index, in which no flag can hide an edit, and the work tree's status
//! relative to it.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::TempDir;
use tracing::debug;

use super::{GitCommand, Repo, RepoLocation, TreeId, is_excluded};

/// Increment this when `normalize_index` changes: an older copy then reads as absent.
const FORMAT: &str = "2";
/// Long enough for any process that still uses an outdated copy to finish.
const MIN_OUTDATED_AGE: Duration = Duration::from_mins(1);

/// An index for one operation, deleted when dropped.
pub struct TemporaryIndex {
    pub path: PathBuf,
    _directory: TempDir,
}

/// The differences between the index and the disk. Paths are relative to the work tree.
#[derive(Default)]
pub struct WorkTreeStatus {
    /// The private index that the work tree was compared with.
    pub index: PathBuf,
    pub files: Vec<PathBuf>,
    /// Submodules and nested repositories, each with an id for its content.
    pub repositories: Vec<(PathBuf, String)>,
    /// The `files` and `repositories` that are not in the index.
    pub untracked: HashSet<PathBuf>,
    /// The files and directories that match an ignore pattern. They are not in `files`.
    pub ignored: BTreeSet<PathBuf>,
}

impl Repo {
    pub(super) fn user_index_path(&self) -> PathBuf {
        self.location.git_dir.join("index")
    }

    /// Returns the path of a current copy of the user's index. The name changes with that index.
    fn prepare_private_index(&self) -> Result<PathBuf> {
        let (source, start) = (self.user_index_path(), Instant::now());
        let identity = fs::metadata(&source).map(format_stat_identity).unwrap_or_default();
        let directory = self.get_private_directory()?;
        let path = directory.join(format!("index-{FORMAT}-{identity}"));
        let is_cached = path.exists();
        debug!(is_cached, duration = ?start.elapsed(), "private index");
        if !is_cached {
            remove_outdated_indexes(directory)?;
            let copy = self.copy_index(&source)?;
            self.normalize_index(&copy.path)?;
            if copy.path.exists() {
                fs::rename(&copy.path, &path)?;
            }
        }
        Ok(path)
    }

    pub(super) fn create_index_from_tree(&self, tree: &TreeId) -> Result<TemporaryIndex> {
        let index = self.create_empty_index()?;
        self.build_index_command(&index.path, ["read-tree", tree.as_str()])?.run()?;
        Ok(index)
    }

    fn create_empty_index(&self) -> Result<TemporaryIndex> {
        let directory = TempDir::with_prefix_in("index-work-", self.get_private_directory()?)
            .context("cannot create a temporary git index")?;
        Ok(TemporaryIndex { path: directory.path().join("index"), _directory: directory })
    }

    pub(super) fn copy_index(&self, source: &Path) -> Result<TemporaryIndex> {
        let index = self.create_empty_index()?;
        let mut source = match File::open(source) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(index),
            result => result?,
        };
        let mut copy = File::create(&index.path)?;
        io::copy(&mut source, &mut copy).context("cannot copy git's index")?;
        // git rehashes entries as new as the index file. A later mtime would hide a same-size edit.
        copy.set_modified(source.metadata()?.modified()?)?;
        Ok(index)
    }

    /// A git command that uses `index` and runs in the work tree's root.
    pub(super) fn build_index_command<const N: usize>(
        &self,
        index: &Path,
        args: [&str; N],
    ) -> Result<GitCommand> {
        Ok(self.build_command(args)?.current_dir(&self.location.work_tree).index_file(index))
    }

    /// Runs `git update-index` with `options` on each of `paths`.
    pub(super) fn update_index(
        &self,
        index: &Path,
        options: &[&str],
        paths: &[&Path],
    ) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        let records = paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]);
        let update = self.build_index_command(index, ["update-index"])?.args(options);
        update.args(["-z", "--stdin"]).input(records.collect::<Vec<_>>().concat()).run()
    }

    fn normalize_index(&self, index: &Path) -> Result<()> {
        let listing = self.build_index_command(index, ["ls-files", "-v", "-z"])?.read_bytes()?;
        let (mut excluded, mut assumed, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        for record in listing.split(|&byte| byte == 0) {
            let [flag, _, path @ ..] = record else { continue };
            let path = Path::new(OsStr::from_bytes(path));
            if is_excluded(path) {
                excluded.push(path);
                continue;
            }
            if flag.is_ascii_lowercase() {
                assumed.push(path);
            }
            if flag.eq_ignore_ascii_case(&b'S') {
                skipped.push(path);
            }
        }
        if !skipped.is_empty() && self.is_config_enabled("core.sparseCheckout")? {
            skipped.retain(|path| self.location.work_tree.join(path).symlink_metadata().is_ok());
        }
        self.update_index(index, &["--force-remove"], &excluded)?;
        self.update_index(index, &["--no-assume-unchanged"], &assumed)?;
        self.update_index(index, &["--no-skip-worktree"], &skipped)
    }

    /// Returns the status of `paths`, or of the entire work tree if `paths` is empty.
    pub(super) fn read_status(&self, paths: &[PathBuf]) -> Result<WorkTreeStatus> {
        let index = self.prepare_private_index()?;
        let command = self.build_index_command(&index, ["status", "--porcelain", "-z"])?;
        let options = ["--no-renames", "--ignore-submodules=none", "--ignored=matching", "--"];
        let mut status = WorkTreeStatus { index, ..Default::default() };
        for record in command.args(options).args(paths).read_bytes()?.split(|&byte| byte == 0) {
            let [_, flag, _, path @ ..] = record else { continue };
            let path = Path::new(OsStr::from_bytes(path.strip_suffix(b"/").unwrap_or(path)));
            if *flag == b' ' || is_excluded(path) {
                continue;
            }
            if *flag == b'!' {
                status.ignored.insert(path.to_owned());
                continue;
            }
            status.untracked.extend((*flag == b'?').then(|| path.to_owned()));
            let absolute = self.location.work_tree.join(path);
            if !absolute.is_symlink() && absolute.join(".git").exists() {
                status.repositories.push((path.to_owned(), compute_nested_content_id(&absolute)?));
            } else {
                status.files.push(path.to_owned());
            }
        }
        Ok(status)
    }
}

fn format_stat_identity(stat: Metadata) -> String {
    format!("{:x}-{:x}-{:x}-{:x}", stat.ino(), stat.size(), stat.ctime(), stat.ctime_nsec())
}

fn remove_outdated_indexes(directory: &Path) -> Result<()> {
    for entry in fs::read_dir(directory)?.flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        let ctime = jiff::Timestamp::from_second(metadata.ctime())?;
        if entry.file_name().as_bytes().starts_with(b"index-")
            && ctime + MIN_OUTDATED_AGE < jiff::Timestamp::now()
        {
            let remove = if metadata.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            // Another process may be removing it too.
            remove(entry.path()).ok();
        }
    }
    Ok(())
}

/// git records only a nested repository's commit, which would hide uncommitted edits in it.
fn compute_nested_content_id(work_tree: &Path) -> Result<String> {
    let nested = Repo::new(RepoLocation::from_work_tree(work_tree)?);
    let status = nested.read_status(&[])?;
    let is_clean = status.files.is_empty()
        && status.repositories.is_empty()
        && nested.build_command(["diff", "--cached", "--quiet"])?.read_optional_line()?.is_some();
    match nested.resolve_head()? {
        Some(commit) if is_clean => Ok(commit),
        _ => Ok(nested.create_snapshot()?.to_string()),
    }
}
