//! A temporary checkout of a tree under `.kova/tmp`, removed on drop.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use fs2::FileExt;
use tempfile::TempDir;

use super::CommandRun;
use crate::paths::CHECKOUT_DIRECTORY;
use crate::pipeline::{CheckResult, Verdict};
use crate::repo::{Repo, TreeId};
use crate::sandbox::{CheckoutPaths, remove_tree};

/// Protects a checkout between the creation and the locking of its directory.
const MIN_ABANDONED_AGE: Duration = Duration::from_secs(10);

const INDEX_FILE: &str = "index";

pub struct TemporaryCheckout {
    pub paths: CheckoutPaths,
    tree: TreeId,
    /// Whether `build` and the needs of `test` have passed on `tree`.
    pub is_built: bool,
    /// For each command that has run here: its cache key if it passed.
    pub command_keys: BTreeMap<String, Option<String>>,
    directory: TempDir,
    _lock: File,
}

impl TemporaryCheckout {
    pub fn create(repo: &Repo, tree: &TreeId) -> Result<Self> {
        Self::export_tree(repo, tree).context("cannot create a temporary checkout of the project")
    }

    /// Updates the files that differ from `tree`, so that the next build is incremental.
    pub fn switch_to(&mut self, repo: &Repo, tree: &TreeId) -> Result<()> {
        if self.tree == *tree {
            return Ok(());
        }
        let changes = repo.diff_trees(&self.tree, tree)?;
        let paths = changes.iter().map(|change| self.paths.directory.join(&change.path));
        let old_stamps: Vec<_> = paths.clone().map(|path| read_coarse_stamp(&path)).collect();
        repo.export_tree(tree, &self.paths.directory, &self.directory.path().join(INDEX_FILE))
            .context("cannot update the temporary checkout of the project")?;
        // Python would reuse its bytecode for a file with the same size and second.
        for (path, old_stamp) in paths.zip(old_stamps) {
            if old_stamp.is_some() && read_coarse_stamp(&path) == old_stamp {
                File::open(&path)?.set_modified(SystemTime::now() + Duration::from_secs(1))?;
            }
        }
        (self.tree, self.is_built) = (tree.clone(), false);
        Ok(())
    }

    pub fn record_runs(&mut self, runs: &[CommandRun], keys: &BTreeMap<&str, String>) {
        for CheckResult { name, verdict, .. } in
            runs.iter().map(|run| &run.result).filter(|result| !result.cached)
        {
            let key = keys.get(name.as_str()).filter(|_| *verdict == Verdict::Pass);
            self.command_keys.insert(name.clone(), key.cloned());
        }
    }

    fn export_tree(repo: &Repo, tree: &TreeId) -> Result<Self> {
        let parent = repo.root().join(CHECKOUT_DIRECTORY);
        let root =
            fs::create_dir_all(&parent).and_then(|()| TempDir::with_prefix_in("copy-", &parent));
        // `.kova` is read-only when a worker runs the checks.
        let root = match root {
            Err(error) if error.kind() == ErrorKind::ReadOnlyFilesystem => TempDir::new()?,
            root => remove_abandoned(&parent).and(Ok(root?))?,
        };
        let lock = File::open(root.path())?;
        FileExt::lock_exclusive(&lock)?;
        let directory = root.path().join("tree");
        fs::create_dir(&directory)?;
        repo.export_tree(tree, &directory, &root.path().join(INDEX_FILE))?;
        let paths = CheckoutPaths { directory, ignored_paths: repo.list_unexported_paths(tree)? };
        Ok(Self {
            paths,
            tree: tree.clone(),
            is_built: false,
            command_keys: BTreeMap::new(),
            directory: root,
            _lock: lock,
        })
    }
}

/// Returns a regular file's size, and its mtime in seconds.
fn read_coarse_stamp(path: &Path) -> Option<(u64, i64)> {
    let metadata = path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((metadata.len(), metadata.mtime()))
}

/// Removes the checkouts of processes that were killed.
fn remove_abandoned(parent: &Path) -> Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        if entry.file_name().as_encoded_bytes().starts_with(b"copy-")
            && modified.ok().and_then(|time| time.elapsed().ok()) > Some(MIN_ABANDONED_AGE)
            && File::open(entry.path()).is_ok_and(|file| FileExt::try_lock_exclusive(&file).is_ok())
        {
            remove_tree(&entry.path());
        }
    }
    Ok(())
}
