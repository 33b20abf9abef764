//! Matches paths against git's ignore files, and finds the ignore files that ignore themselves,
//! which exclude a directory from every diff without appearing in one.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ignore::gitignore::{GitignoreBuilder, gitconfig_excludes_path};

use super::Repo;

const CACHE_DIRECTORIES: [&str; 5] =
    [".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".venv"];
const CACHE_MARKER_FILES: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

impl Repo {
    /// Uses only the patterns, so a tracked file that matches one counts as ignored.
    pub(crate) fn matches_ignore_files(&self, path: &str) -> bool {
        let (path, work_tree) = (self.root().join(path), self.location.work_tree.as_path());
        let parents = path.ancestors().skip(1).take_while(|parent| parent.starts_with(work_tree));
        let nearest_first = parents.map(|parent| (parent, parent.join(".gitignore")));
        let global = [self.location.common_dir.join("info/exclude")].into_iter();
        let global = global.chain(gitconfig_excludes_path()).map(|file| (work_tree, file));
        let mut files = nearest_first.chain(global);
        files.find_map(|(root, file)| match_ignore_file(root, &file, &path)).unwrap_or(false)
    }

    /// The project's `.gitignore` files that are ignored, except those in tool caches.
    pub(crate) fn list_hidden_ignore_files(&self) -> Result<Vec<PathBuf>> {
        let ignored = self.read_status(&[self.root().to_owned()])?.ignored;
        let files = ignored.iter().filter(|path| path.ends_with(".gitignore"));
        let files = files.map(|path| self.location.work_tree.join(path));
        let is_eligible = |file: &PathBuf| file.is_file() && !file.is_symlink();
        Ok(files.filter(is_eligible).filter(|file| !is_in_cache(file)).collect())
    }

    /// Makes each hidden ignore file that is not in `exempt` re-include itself, so diffs show it.
    pub(crate) fn expose_ignore_files(&self, exempt: &[PathBuf]) -> Result<()> {
        for path in self.list_hidden_ignore_files()?.iter().filter(|path| !exempt.contains(path)) {
            let file = OpenOptions::new().append(true).open(path);
            file.and_then(|mut file| file.write_all(b"\n!/.gitignore\n"))
                .with_context(|| format!("{} hides files from the checks", path.display()))?;
        }
        Ok(())
    }
}

fn match_ignore_file(root: &Path, ignore_file: &Path, path: &Path) -> Option<bool> {
    let mut builder = GitignoreBuilder::new(root);
    builder.add(ignore_file);
    let patterns = builder.build().ok()?;
    let result = patterns.matched_path_or_any_parents(path, false);
    (!result.is_none()).then(|| result.is_ignore())
}

fn is_in_cache(file: &Path) -> bool {
    CACHE_DIRECTORIES.iter().any(|name| file.parent().is_some_and(|parent| parent.ends_with(name)))
        || CACHE_MARKER_FILES.iter().any(|name| file.with_file_name(name).exists())
}
