//! File access for research: the files of the base tree, excluding secrets.
//!
//! All content comes from a git tree, never from the file system, so ignored files and symlink
//! targets outside the project are unreachable.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};

use crate::plan::BaseTree;
use crate::repo::{Repo, TreeEntry, TreeId};
use crate::secrets::{contains_private_key, is_secret_file};

const MAX_SYMLINK_COUNT: usize = 8;

pub struct FileAccess<'a> {
    pub repo: &'a Repo,
    pub base: &'a TreeId,
    /// Includes secret files, because plan validation checks which paths exist.
    paths: Vec<String>,
    visible_files: BTreeMap<String, TreeEntry>,
    text_cache: RefCell<HashMap<String, Rc<str>>>,
}

impl<'a> FileAccess<'a> {
    pub fn new(repo: &'a Repo, base: &'a TreeId) -> Result<Self> {
        let files = repo.list_files(base)?;
        let paths = files.iter().map(|file| file.path.clone()).collect();
        let visible = files.into_iter().filter(|file| !is_secret_file(&file.path));
        let visible_files = visible.map(|file| (file.path, file.entry)).collect();
        Ok(Self { repo, base, paths, visible_files, text_cache: RefCell::default() })
    }

    pub fn is_visible(&self, path: &str) -> bool {
        self.visible_files.contains_key(path)
    }

    /// Iterates over the visible files at or below the resolved `path`.
    pub fn iter_files_under(&self, path: &str) -> impl Iterator<Item = (&str, &TreeEntry)> {
        let files = self.visible_files.iter().map(|(file, entry)| (file.as_str(), entry));
        files.filter(move |(file, _)| is_within(file, path))
    }

    /// Resolves `raw_path` to a visible file or directory. The root is the empty path.
    pub fn resolve_path(&self, raw_path: &str) -> Result<String> {
        let root = self.repo.root().to_string_lossy();
        let relative = raw_path.strip_prefix(&*root).and_then(|suffix| suffix.strip_prefix('/'));
        let path = self.follow_symlinks(Vec::new(), relative.unwrap_or(raw_path), &mut 0);
        let path = path.with_context(|| format!("cannot open `{raw_path}`"))?.join("/");
        ensure!(!is_secret_file(&path), "`{raw_path}` may hold secrets, so it is not shown");
        if !path.is_empty() && self.iter_files_under(&path).next().is_none() {
            bail!("`{raw_path}` is not among the project's files; try `find` or `list_files`");
        }
        Ok(path)
    }

    /// Reads the file at the resolved `path`. Fails for binary content or a private key.
    pub fn read_visible_text(&self, path: &str) -> Result<Rc<str>> {
        if let Some(text) = self.text_cache.borrow().get(path) {
            return Ok(text.clone());
        }
        let entry = self.visible_files.get(path).filter(|entry| entry.is_regular());
        let entry = entry.with_context(|| format!("`{path}` is not a file; try `list_files`"))?;
        let text = self.repo.read_blob_text(entry)?;
        if let Some(reason) = find_exclusion_reason(&text) {
            bail!("`{path}` {reason}, so it is not shown");
        }
        let text: Rc<str> = text.trim_start_matches('\u{feff}').into();
        self.text_cache.borrow_mut().insert(path.to_owned(), text.clone());
        Ok(text)
    }

    fn follow_symlinks(
        &self,
        mut components: Vec<String>,
        path: &str,
        link_count: &mut usize,
    ) -> Result<Vec<String>> {
        const OUTSIDE_PROJECT_MESSAGE: &str = "it is outside the project";
        ensure!(!path.starts_with('/'), OUTSIDE_PROJECT_MESSAGE);
        for part in path.split('/').filter(|part| !["", "."].contains(part)) {
            if part == ".." {
                components.pop().context(OUTSIDE_PROJECT_MESSAGE)?;
                continue;
            }
            components.push(part.to_owned());
            let entry = self.visible_files.get(&components.join("/"));
            if let Some(link) = entry.filter(|entry| !entry.is_regular() && !entry.is_submodule()) {
                *link_count += 1;
                ensure!(*link_count <= MAX_SYMLINK_COUNT, "its symlinks go round in a loop");
                let mut target = String::new();
                self.repo.read_blobs(&[&link.blob], |_, bytes| {
                    target = String::from_utf8_lossy(&bytes).into_owned();
                })?;
                components.pop();
                components = self.follow_symlinks(components, &target, link_count)?;
            }
        }
        Ok(components)
    }
}

impl BaseTree for FileAccess<'_> {
    fn paths(&self) -> &[String] {
        &self.paths
    }

    /// Returns `None` for an excluded file, so its lines cannot be cited.
    fn read_text(&self, path: &str) -> Result<Option<String>> {
        Ok(self.read_visible_text(path).ok().map(|text| text.to_string()))
    }
}

pub fn is_within(file: &str, path: &str) -> bool {
    let relative_path = file.strip_prefix(path);
    path.is_empty()
        || relative_path.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('/'))
}

/// Returns why `text` must not be shown to a model, regardless of its file name.
pub fn find_exclusion_reason(text: &str) -> Option<&'static str> {
    if text.contains('\0') {
        Some("is binary")
    } else if contains_private_key(text) {
        Some("holds a private key")
    } else {
        None
    }
}
