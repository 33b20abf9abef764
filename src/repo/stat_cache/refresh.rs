//! Refreshes the stat cache, storing changed files and trees without writing an index. Any error
//! means that a full scan is required.

use std::collections::BTreeSet;
use std::fs::{File, FileType};
use std::io::{self, BufRead, BufReader};
use std::iter::zip;
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gix_hash::ObjectId;
use gix_object::tree::{Entry, EntryMode};
use gix_object::{Kind, Tree, Write};
use gix_odb::loose::Store;
use rustix::fs::{AtFlags, CWD};
use tracing::debug;

use super::directory::{CachedEntry, DirectoryScan, TREE_MODE};
use super::git_settings::is_settings_file;
use super::stamp::{FileStamp, ScanClock, StampChange};
use super::{StatCache, as_path, scan_directories, split_path};
use crate::repo::{Repo, TreeId, is_excluded};

/// More files change only in a checkout or a rebase, after which git's index has their ids.
const MAX_EDITED_FILES: usize = 200;

#[derive(Default)]
struct PendingWrites {
    files: BTreeSet<PathBuf>,
    /// Indices into `StatCache::directories`. A directory's index is greater than its parent's.
    directories: BTreeSet<usize>,
}

impl StatCache<'_> {
    /// Returns whether the cache changed and needs to be saved.
    pub fn refresh(&mut self, repo: &Repo) -> Result<bool> {
        let (clock, work_tree) = (ScanClock::now(), &repo.location.work_tree);
        let settings = self.settings.validate(&clock)?;
        let index_path = repo.user_index_path();
        let index = self.index_stamp.refresh(CWD, &index_path, AtFlags::empty(), &clock)?;
        let DirectoryScan { has_new_stamps, edited_paths: edited, new_paths } =
            scan_directories(&mut self.directories, work_tree, &clock)?;
        if has_new_stamps || index != StampChange::Unchanged {
            debug!(?edited, new_count = new_paths.len(), ?index, "stat cache refresh");
        }
        let count = edited.len() + new_paths.len();
        ensure!(count <= MAX_EDITED_FILES, "{count} files changed, limit {MAX_EDITED_FILES}");
        let mut pending = PendingWrites::default();
        edited.into_iter().try_for_each(|path| self.record_edit(path, &mut pending))?;
        let has_tracked = self.add_new_files(repo, new_paths, &clock, &mut pending)?;
        if index == StampChange::Changed || has_tracked {
            self.compare_with_index(repo, &mut pending)?;
        }
        self.refresh_repositories(repo, &mut pending)?;
        let is_modified = has_new_stamps || !pending.directories.is_empty();
        self.store_objects(repo, pending)?;
        Ok(is_modified || settings.max(index) != StampChange::Unchanged)
    }

    fn require_entry(&self, path: &Path) -> Result<(usize, usize)> {
        self.find_entry(as_bytes(path)).with_context(|| format!("{path:?} is not cached"))
    }

    fn record_edit(&mut self, path: PathBuf, pending: &mut PendingWrites) -> Result<()> {
        let (directory, index) = self.require_entry(&path)?;
        let entries = &mut self.directories[directory].entries;
        if entries[index].stamp == Some(FileStamp::default()) {
            ensure!(self.settings.is_disk_authoritative, "deleting {path:?} requires the index");
            entries.remove(index);
            pending.directories.insert(directory);
        } else {
            pending.files.insert(path);
        }
        Ok(())
    }

    /// Adds the `new_paths` that git does not ignore. Returns whether git reports any as tracked.
    fn add_new_files(
        &mut self,
        repo: &Repo,
        mut new_paths: Vec<(PathBuf, FileType)>,
        clock: &ScanClock,
        pending: &mut PendingWrites,
    ) -> Result<bool> {
        if new_paths.is_empty() {
            return Ok(false);
        }
        let paths: Vec<_> = new_paths.iter().map(|(path, _)| path.clone()).collect();
        let is_special = |path: &PathBuf| is_settings_file(path) || path.ends_with(".git");
        ensure!(!paths.iter().any(is_special), "a git settings file or repository was added");
        let status = repo.read_status(&paths)?;
        let mut has_tracked = false;
        new_paths.retain(|(path, _)| !status.ignored.contains(path));
        for (path, kind) in new_paths {
            ensure!(kind.is_file(), "{path:?} is not a regular file");
            ensure!(self.settings.is_disk_authoritative, "adding {path:?} requires the index");
            let (file, mut stamp) = (repo.location.work_tree.join(&path), FileStamp::default());
            stamp.refresh(CWD, &file, AtFlags::SYMLINK_NOFOLLOW, clock)?;
            let (parent, name) = split_path(as_bytes(&path));
            let (name, mode) = (name.to_owned().into(), read_regular_mode(&file)?);
            let is_tracked = !status.untracked.contains(&path);
            let entry = CachedEntry { name, mode, id: "".into(), is_tracked, stamp: Some(stamp) };
            let parent = self.find_directory(parent).context("uncached parent directory")?;
            self.directories[parent].add_new_entry(entry, kind);
            has_tracked |= is_tracked;
            pending.files.insert(path);
        }
        Ok(has_tracked)
    }

    /// Staging and committing change the index, but rarely the set of files in the snapshot.
    fn compare_with_index(&mut self, repo: &Repo, pending: &mut PendingWrites) -> Result<()> {
        let (path, hash_kind) = (repo.user_index_path(), self.get_hash_kind()?);
        let index = gix_index::File::at_or_default(path, hash_kind, true, Default::default())?;
        let (mut match_count, mut hex) = (0, gix_hash::Kind::hex_buf());
        for entry in index.entries() {
            let (path, id) = (as_path(entry.path(&index)), entry.id.hex_to_buf(&mut hex));
            let Some((directory, position)) = self.find_entry(as_bytes(path)) else {
                ensure!(is_excluded(path), "{path:?} is in the index but not cached");
                continue;
            };
            let cached = &mut self.directories[directory].entries[position];
            let is_same_mode = entry.mode.bits() == cached.mode && entry.stage_raw() == 0;
            ensure!(is_same_mode, "{path:?} has another mode or a conflict in the index");
            pending.files.extend((cached.id != *id).then(|| path.to_owned()));
            cached.is_tracked = true;
            match_count += 1;
        }
        let entries = self.directories.iter().flat_map(|directory| &directory.entries);
        let tracked = entries.filter(|entry| entry.is_tracked && entry.mode != TREE_MODE);
        ensure!(tracked.count() == match_count, "a file left the index and may be ignored now");
        ensure!(pending.files.len() <= MAX_EDITED_FILES, "too many files differ from the index");
        Ok(())
    }

    fn refresh_repositories(&mut self, repo: &Repo, pending: &mut PendingWrites) -> Result<()> {
        if self.repositories.is_empty() {
            return Ok(());
        }
        let status = repo.read_status(&self.repositories)?;
        let dirty = status.repositories.iter().map(|(path, _)| path);
        let is_same_set = status.files.is_empty() && dirty.eq(&self.dirty_repositories);
        ensure!(is_same_set, "the set of dirty nested repositories changed");
        for (path, id) in status.repositories {
            pending.directories.extend(self.set_entry_id(self.require_entry(&path)?, id));
        }
        Ok(())
    }

    /// Returns `directory` if the id changed, because its tree must then be stored again.
    fn set_entry_id(&mut self, (directory, index): (usize, usize), id: String) -> Option<usize> {
        let entry = &mut self.directories[directory].entries[index];
        (mem::replace(&mut entry.id, id.into()) != entry.id).then_some(directory)
    }

    /// Stores the pending files, then the tree of each changed directory and of its ancestors.
    fn store_objects(&mut self, repo: &Repo, pending: PendingWrites) -> Result<()> {
        let PendingWrites { files, mut directories } = pending;
        let files = Vec::from_iter(files);
        let (mut locations, mut stored_ids) = (Vec::new(), Vec::new());
        for path in &files {
            let (directory, index) = self.require_entry(path)?;
            let CachedEntry { mode, id, .. } = &self.directories[directory].entries[index];
            let disk_mode = read_regular_mode(&repo.location.work_tree.join(path))?;
            let ignored_bits = if self.settings.uses_file_mode { 0 } else { 0o111 };
            ensure!((mode ^ disk_mode) & !ignored_bits == 0, "the mode of {path:?} changed");
            locations.push((directory, index));
            stored_ids.push(&**id);
        }
        let store = Store::at(repo.get_private_directory()?.join("objects"), self.get_hash_kind()?);
        let objects = ObjectWriter { repo, store };
        let ids = objects.store_files(&files, &stored_ids, self.settings.has_filters)?;
        for (location, id) in locations.into_iter().zip(ids) {
            directories.extend(self.set_entry_id(location, id));
        }
        while let Some(index) = directories.pop_last() {
            let id = objects.store_tree(&self.directories[index].entries)?;
            debug!(path = ?as_path(&self.directories[index].path), id, "stat cache stored a tree");
            directories.extend(self.set_tree_id(index, id));
        }
        Ok(())
    }

    fn get_hash_kind(&self) -> Result<gix_hash::Kind> {
        gix_hash::Kind::from_hex_len(self.tree.as_str().len()).context("unknown hash algorithm")
    }

    /// Records the tree `id` of the directory at `index` in its parent, and returns the parent's
    /// index. An empty directory is removed from its parent, because git trees omit it.
    fn set_tree_id(&mut self, index: usize, id: String) -> Option<usize> {
        let path = self.directories[index].path.to_vec();
        if path.is_empty() {
            self.tree = TreeId::new(id);
            return None;
        }
        let (parent, name) = split_path(&path);
        let parent = self.find_directory(parent)?;
        if self.directories[index].entries.is_empty() {
            self.directories[parent].entries.retain(|entry| entry.name != name);
        } else {
            let (name, id) = (name.to_owned().into(), id.into());
            let entry = CachedEntry { name, mode: TREE_MODE, id, is_tracked: false, stamp: None };
            self.directories[parent].insert_entry(entry);
        }
        Some(parent)
    }
}

fn read_regular_mode(path: &Path) -> Result<u32> {
    let metadata = path.symlink_metadata()?;
    ensure!(metadata.is_file(), "{path:?} is not a regular file");
    Ok(if metadata.mode() & 0o100 == 0 { 0o100_644 } else { 0o100_755 })
}

fn as_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Writes loose objects to the private directory.
struct ObjectWriter<'a> {
    repo: &'a Repo,
    store: Store,
}

impl ObjectWriter<'_> {
    /// Returns the ids that `git add` would assign to `paths`, or an error if they depend on the
    /// index. Objects in `stored_ids` are not written again.
    fn store_files(
        &self,
        paths: &[PathBuf],
        stored_ids: &[&str],
        has_filters: bool,
    ) -> Result<Vec<String>> {
        let work_tree = &self.repo.location.work_tree;
        let files = paths.iter().map(|path| work_tree.join(path));
        let crlf_flags: Vec<_> = files.clone().map(|file| may_contain_crlf(&file)).collect();
        if !has_filters && !crlf_flags.contains(&true) {
            return files.map(|file| self.store_unfiltered(&file, stored_ids)).collect();
        }
        let hash_files = |option: &str| -> Result<Vec<String>> {
            let command = self.repo.build_command(["hash-object", option, "--"])?.args(paths);
            Ok(command.current_dir(work_tree).read_text()?.lines().map(str::to_owned).collect())
        };
        let ids = hash_files("-w")?;
        ensure!(ids.len() == paths.len(), "git hash-object omitted a file");
        // git does not convert a file whose version in the index has CRLF.
        if crlf_flags.contains(&true) {
            for ((has_crlf, id), raw_id) in zip(crlf_flags, &ids).zip(hash_files("--no-filters")?) {
                ensure!(!has_crlf || *id == raw_id, "line ending conversion requires the index");
            }
        }
        Ok(ids)
    }

    fn store_tree(&self, entries: &[CachedEntry]) -> Result<String> {
        let to_tree_entry = |CachedEntry { name, mode, id, .. }: &CachedEntry| {
            let mode = EntryMode::try_from(*mode).ok().context("unknown mode")?;
            let oid = ObjectId::from_hex(id.as_bytes())?;
            Ok(Entry { mode, filename: name.to_vec().into(), oid })
        };
        let mut entries = entries.iter().map(to_tree_entry).collect::<Result<Vec<_>>>()?;
        entries.sort();
        Ok(self.store.write(&Tree { entries })?.to_string())
    }

    fn store_unfiltered(&self, path: &Path, stored_ids: &[&str]) -> Result<String> {
        let id = write_blob(&gix_odb::sink(self.store.object_hash()), path)?;
        if stored_ids.contains(&&*id) { Ok(id) } else { write_blob(&self.store, path) }
    }
}

fn write_blob(store: &impl Write, path: &Path) -> Result<String> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut content = io::Read::take(file, size);
    let id = store.write_stream(Kind::Blob, size, &mut content)?;
    ensure!(content.limit() == 0, "{path:?} was truncated while it was read");
    Ok(id.to_string())
}

fn may_contain_crlf(path: &Path) -> bool {
    let has_byte_after_cr = || -> io::Result<bool> {
        let mut file = BufReader::new(File::open(path)?);
        file.skip_until(b'\r')?;
        Ok(!file.fill_buf()?.is_empty())
    };
    has_byte_after_cr().unwrap_or(true)
}
