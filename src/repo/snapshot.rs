//! Creates and prunes snapshots: git trees of the work tree that include untracked files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::debug;
use walkdir::WalkDir;

use super::private_index::WorkTreeStatus;
use super::stat_cache::ScanClock;
use super::{Repo, TreeId};

const PRUNE_INTERVAL: Duration = Duration::from_hours(24);
/// A running process may be using a snapshot, and git refreshes its mtime only once a day.
const MIN_PRUNE_AGE: Duration = PRUNE_INTERVAL.saturating_mul(2);

impl Repo {
    /// Stores the project's files as they are on disk, excluding ignored files and `.kova`.
    pub fn create_snapshot(&self) -> Result<TreeId> {
        self.get_project_subtree(&self.create_work_tree_snapshot()?)
    }

    /// Like [`Self::create_snapshot`], for the entire work tree, which may contain other projects.
    pub(crate) fn create_work_tree_snapshot(&self) -> Result<TreeId> {
        let started = Instant::now();
        let reason = match self.create_snapshot_from_cache() {
            Ok(tree) => return Ok(tree),
            Err(reason) => reason,
        };
        let clock = self.get_persistent_directory()?.map(ScanClock::start_git_scan);
        let status = self.read_status(&[])?;
        let tree = self.write_tree(&status)?;
        // The stat cache only saves time, so a failure to save it is not an error.
        if let Some(Err(error)) = clock.map(|clock| self.build_stat_cache(&tree, status, &clock?)) {
            debug!(%error, "stat cache not saved");
        }
        debug!(%tree, %reason, duration = ?started.elapsed(), "stat cache miss: full scan");
        Ok(tree)
    }

    fn write_tree(&self, status: &WorkTreeStatus) -> Result<TreeId> {
        let index = self.copy_index(&status.index)?;
        let work_tree = &self.location.work_tree;
        let is_symlink = |path: &Path| !path.is_empty() && work_tree.join(path).is_symlink();
        let is_file = |path: &&Path| {
            let is_below_symlink = path.ancestors().skip(1).any(is_symlink);
            !is_below_symlink && (is_symlink(path) || work_tree.join(path).is_file())
        };
        let (present, deleted): (Vec<_>, Vec<_>) =
            status.files.iter().map(PathBuf::as_path).partition(is_file);
        self.update_index(&index.path, &["--force-remove"], &deleted)?;
        self.update_index(&index.path, &["--add", "--remove", "--replace"], &present)?;
        for (path, id) in &status.repositories {
            let update = ["update-index", "--add", "--replace", "--cacheinfo", "160000", id];
            self.build_index_command(&index.path, update)?.args([path]).run()?;
        }
        self.build_index_command(&index.path, ["write-tree", "--missing-ok"])?.read_tree_id()
    }

    /// Once a day, deletes the old snapshots whose ids are not in the text from `read_refs`.
    pub(crate) fn prune_snapshots(&self, read_refs: impl FnOnce() -> Result<String>) -> Result<()> {
        let Some(directory) = self.get_persistent_directory()? else { return Ok(()) };
        let marker = directory.join("pruned");
        if is_newer_than(&marker, PRUNE_INTERVAL) {
            return Ok(());
        }
        File::create(marker)?;
        let entries = WalkDir::new(directory.join("objects")).into_iter().flatten();
        let entries = entries.filter(|entry| entry.file_type().is_file());
        let files: Vec<_> = entries.map(|entry| entry.into_path()).collect();
        if files.iter().all(|file| is_newer_than(file, MIN_PRUNE_AGE)) {
            return Ok(());
        }
        let text = read_refs()?;
        let referenced: HashSet<_> = text.split(|c: char| !c.is_ascii_hexdigit()).collect();
        let is_root = |file: &Path| {
            is_newer_than(file, MIN_PRUNE_AGE) || referenced.contains(&*to_object_id(file))
        };
        let roots = files.iter().filter(|file| is_root(file)).map(|file| to_object_id(file));
        // An interrupted write leaves a temporary file whose name is not an object id.
        let roots = roots.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let walk = ["rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--stdin"];
        let input: String = roots.map(|id| id + "\n").collect();
        let output = self.build_command(walk)?.input(input).read_text()?;
        let reachable: HashSet<_> = output.lines().collect();
        let unreachable = files.iter().filter(|file| !reachable.contains(&*to_object_id(file)));
        Ok(unreachable.filter(|file| !is_root(file)).try_for_each(fs::remove_file)?)
    }
}

/// The name of a loose object's directory is the first two digits of its id.
fn to_object_id(file: &Path) -> String {
    let parts = [file.parent().unwrap_or(file), file];
    parts.iter().filter_map(|part| part.file_name()?.to_str()).collect()
}

fn is_newer_than(file: &Path, age: Duration) -> bool {
    let modified = fs::metadata(file).and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| !time.elapsed().is_ok_and(|elapsed| elapsed >= age))
}
