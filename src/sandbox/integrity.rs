//! Detects changes that a command made to `.git` or `.kova`, where the sandbox cannot prevent them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Job, SandboxMode};
use crate::SilentProgress;
use crate::store::Store;

#[derive(Default)]
pub struct IntegrityCheck {
    immutable_paths: Vec<(PathBuf, Option<PathSnapshot>)>,
    /// git and kova rewrite these at any time, but never remove them.
    required_paths: Vec<PathBuf>,
    /// Other kova processes may write the state and log concurrently, so the store validates them.
    store_directory: Option<PathBuf>,
}

/// Mode and content, not mtime: git rewrites its config even when no value changes.
type PathSnapshot = (u32, Vec<u8>);

impl IntegrityCheck {
    pub fn new(mode: SandboxMode, job: &Job) -> Self {
        let mut check = Self::default();
        let root = job.project_root;
        // In a project below the git root, a new `.git` could install hooks.
        if mode != SandboxMode::Off && !root.join(".git").is_dir() {
            check.add_immutable_paths(root, [".git"]);
        }
        if mode == SandboxMode::Landlock && job.checkout.is_none() {
            check.add_kova_directory(&root.join(crate::paths::KOVA_DIRECTORY));
            let writable = job.git_dirs.iter().filter(|directory| directory.starts_with(root));
            writable.for_each(|directory| check.add_git_directory(directory));
        }
        check
    }

    fn add_kova_directory(&mut self, directory: &Path) {
        self.add_immutable_paths(directory, ["config.toml", ".gitignore"]);
        self.add_required_paths(directory, &["state.json", "events.jsonl"]);
        self.store_directory = Some(directory.to_owned());
    }

    fn add_git_directory(&mut self, directory: &Path) {
        self.add_immutable_paths(directory, ["config", "HEAD", "commondir", "hooks"]);
        self.add_immutable_paths(directory, ["info/exclude", "info/attributes"]);
        let hooks = fs::read_dir(directory.join("hooks")).into_iter().flatten().flatten();
        self.add_immutable_paths(&directory.join("hooks"), hooks.map(|hook| hook.file_name()));
        let head = fs::read_to_string(directory.join("HEAD")).unwrap_or_default();
        self.add_immutable_paths(directory, head.trim_end().strip_prefix("ref: "));
        self.add_required_paths(directory, &["index", "objects", "refs", "packed-refs"]);
    }

    fn add_immutable_paths(&mut self, parent: &Path, names: impl IntoIterator<Item: AsRef<Path>>) {
        let paths = names.into_iter().map(|name| parent.join(name));
        self.immutable_paths.extend(paths.map(|path| (path.clone(), read_snapshot(&path))));
    }

    fn add_required_paths(&mut self, parent: &Path, names: &[&str]) {
        let paths = names.iter().map(|name| parent.join(name));
        self.required_paths.extend(paths.filter(|path| path.exists()));
    }

    pub fn find_violation(&self) -> Option<String> {
        let changed = self.immutable_paths.iter().filter(|(path, old)| read_snapshot(path) != *old);
        let removed = self.required_paths.iter().filter(|path| !path.exists());
        let is_corrupt = |path: &Path| Store::new(path).begin_transaction(&SilentProgress).is_err();
        let corrupt = self.store_directory.iter().filter(|path| is_corrupt(path));
        let paths = changed.map(|(path, _)| path).chain(removed).chain(corrupt);
        let names: Vec<_> = paths.map(|path| path.display().to_string()).collect();
        (!names.is_empty()).then(|| {
            format!(
                "a command may not write `.git` or `.kova`, but these changed while it ran: {}. \
                 If you changed them, rerun the check; if not, inspect them and run `kova doctor`",
                names.join(", ")
            )
        })
    }
}

fn read_snapshot(path: &Path) -> Option<PathSnapshot> {
    let metadata = path.symlink_metadata().ok()?;
    let content = if metadata.is_dir() {
        let entries = fs::read_dir(path).ok()?.flatten().map(|entry| entry.file_name());
        let mut names: Vec<_> = entries.map(|name| name.into_encoded_bytes()).collect();
        names.sort();
        names.join(&0)
    } else if path.is_file() {
        fs::read(path).ok()?
    } else {
        Vec::new()
    };
    Some((metadata.mode(), content))
}
