//! The stat cache: stores the last snapshot with its inputs' stamps, to avoid running git again.
//!
//! The cache tracks edited, added and deleted files. A new directory, a mode change or a change to
//! git's settings requires a full scan by git.

mod directory;
mod git_settings;
mod refresh;
mod stamp;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD};
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::cache_file::CacheFile;
use super::private_index::WorkTreeStatus;
use super::tree::{SUBMODULE_MODE, parse_tree_records};
use super::{Repo, TreeId};
use directory::{CachedDirectory, CachedEntry, DirectoryScan, TREE_MODE};
use git_settings::{GitSettings, is_settings_file};
use stamp::FileStamp;
pub(super) use stamp::ScanClock;

/// Increment this when the layout or its meaning changes: an older cache then reads as absent.
const FORMAT: &str = "2";
/// Scanning fewer files takes less time than starting threads.
const MIN_PARALLEL_FILES: usize = 600;

#[derive(Serialize, Deserialize)]
struct StatCache<'a> {
    tree: TreeId,
    settings: GitSettings,
    index_stamp: FileStamp,
    /// The paths of submodules and nested repositories, and of those that git reports as dirty.
    repositories: Vec<PathBuf>,
    dirty_repositories: Vec<PathBuf>,
    /// Every directory that git scans, including empty ones, sorted by path.
    #[serde(borrow)]
    directories: Vec<CachedDirectory<'a>>,
}

impl Repo {
    /// Fails if the cache is missing or a change requires a full scan.
    pub(super) fn create_snapshot_from_cache(&self) -> Result<TreeId> {
        let started = Instant::now();
        let bytes = self.get_stat_cache_file()?.read().context("no stat cache is stored")?;
        let mut cache: StatCache = postcard::from_bytes(&bytes)?;
        let is_refreshed = cache.refresh(self)?;
        if is_refreshed {
            cache.save(self)?;
        }
        debug!(tree = %cache.tree, is_refreshed, duration = ?started.elapsed(), "stat cache hit");
        Ok(cache.tree)
    }

    fn get_stat_cache_file(&self) -> Result<CacheFile> {
        // Stored with the objects that it refers to, so that both are deleted together.
        let key = format!("{FORMAT} {}", git_settings::build_environment_key(self));
        self.get_cache_file("objects/survey", 4, &key).context("no persistent cache directory")
    }

    /// `tree` and `status` are the result of the git scan that started at `clock`.
    pub(super) fn build_stat_cache(
        &self,
        tree: &TreeId,
        status: WorkTreeStatus,
        clock: &ScanClock,
    ) -> Result<()> {
        let list = ["ls-tree", "-r", "-t", "-z", "--full-tree", tree.as_str()];
        let listing = self.build_command(list)?.read_bytes()?;
        let (mut entries, mut repositories) = (HashMap::<&Path, Vec<_>>::new(), Vec::new());
        for record in parse_tree_records(&listing) {
            let (mode, id, path) = record?;
            let (directory, name) = split_path(path);
            repositories.extend((mode == SUBMODULE_MODE).then(|| as_path(path).to_owned()));
            entries.entry(as_path(directory)).or_default().push(CachedEntry {
                name: name.into(),
                mode,
                id: id.into(),
                is_tracked: !status.untracked.contains(as_path(path)),
                stamp: (![TREE_MODE, SUBMODULE_MODE].contains(&mode)).then(FileStamp::default),
            });
        }
        let work_tree = &self.location.work_tree;
        let mut create_directory =
            |path: &Path| CachedDirectory::new(path, entries.remove(path).unwrap_or_default());
        let mut level = vec![create_directory(Path::new(""))];
        let (mut directories, mut settings_files) = (Vec::new(), Vec::new());
        while !level.is_empty() {
            let scan = scan_directories(&mut level, work_tree, clock)?;
            let paths = scan.edited_paths.iter().chain(scan.new_paths.iter().map(|(path, _)| path));
            let paths = paths.filter(|path| is_settings_file(path));
            settings_files.extend(paths.map(|path| work_tree.join(path)));
            directories.append(&mut level);
            for (path, _) in scan.new_paths.iter().filter(|(_, kind)| kind.is_dir()) {
                let is_git = path.ends_with(".git") || repositories.contains(path);
                if !is_git && !status.ignored.contains(path) {
                    level.push(create_directory(path));
                }
            }
        }
        // The remaining directories are outside a sparse checkout, or spelled differently on disk.
        for path in entries.keys() {
            let is_absent = work_tree.join(path).symlink_metadata().is_err();
            ensure!(is_absent, "directory {path:?} is spelled differently on disk");
        }
        directories.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let mut index_stamp = FileStamp::default();
        index_stamp.refresh(CWD, &self.user_index_path(), AtFlags::empty(), clock)?;
        let (tree, settings) = (tree.clone(), GitSettings::load(self, settings_files, clock)?);
        let dirty_repositories = status.repositories.into_iter().map(|(path, _)| path).collect();
        StatCache { tree, settings, index_stamp, repositories, dirty_repositories, directories }
            .save(self)
    }
}

impl StatCache<'_> {
    fn save(&self, repo: &Repo) -> Result<()> {
        repo.get_stat_cache_file()?.write(&postcard::to_vec(self)?);
        Ok(())
    }

    fn find_directory(&self, path: &[u8]) -> Option<usize> {
        self.directories.binary_search_by(|directory| (*directory.path).cmp(path)).ok()
    }

    /// Returns the index of the directory of `path`, and the index of its entry in that directory.
    fn find_entry(&self, path: &[u8]) -> Option<(usize, usize)> {
        let (parent, name) = split_path(path);
        let directory = self.find_directory(parent)?;
        Some((directory, self.directories[directory].find_entry(name).ok()?))
    }
}

fn scan_directories(
    directories: &mut [CachedDirectory],
    work_tree: &Path,
    clock: &ScanClock,
) -> Result<DirectoryScan> {
    let scan_directory = |directory: &mut CachedDirectory| directory.scan(work_tree, clock);
    let file_count = directories.iter().map(|directory| directory.entries.len()).sum();
    let scans: Result<Vec<_>> = match file_count {
        0..MIN_PARALLEL_FILES => directories.iter_mut().map(scan_directory).collect(),
        _ => directories.par_iter_mut().map(scan_directory).collect(),
    };
    Ok(scans?.into_iter().fold(DirectoryScan::default(), |mut total, scan| {
        total.has_new_stamps |= scan.has_new_stamps;
        total.edited_paths.extend(scan.edited_paths);
        total.new_paths.extend(scan.new_paths);
        total
    }))
}

fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|&byte| byte == b'/');
    slash.map_or((&[], path), |index| (&path[..index], &path[index + 1..]))
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// postcard stores fields by position: if this test fails, increment `FORMAT`.
    #[test]
    fn stat_cache_decodes_stored_layout() {
        let stamp = ([7_u8; 8], Some(300_u64));
        let entry = ("a.rs", 0o100_644_u32, "blob", true, Some(stamp));
        let directories = vec![("src", stamp, vec![entry], vec![9_u64])];
        for flags in [[true, false, false], [false, true, false]] {
            let settings = (20_000_i64, flags, vec![("config", stamp)]);
            let layout = ("tree", settings, stamp, vec!["a", "b"], vec!["b"], &directories);
            let bytes = postcard::to_vec(&layout).unwrap();
            let cache: StatCache = postcard::from_bytes(&bytes).unwrap();
            assert_eq!((FORMAT, postcard::to_vec(&cache).unwrap()), ("2", bytes.clone()));
            let GitSettings { is_disk_authoritative, uses_file_mode, has_filters, .. } =
                cache.settings;
            assert_eq!([is_disk_authoritative, uses_file_mode, has_filters], flags);
            assert_eq!(cache.dirty_repositories, [Path::new("b")]);
            assert_eq!(cache.find_entry(b"src/a.rs"), Some((0, 0)));
        }
    }
}
