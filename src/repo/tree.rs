//! Reads, edits and exports git trees.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Repo, TreeId, is_excluded};

pub const SUBMODULE_MODE: u32 = 0o160_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub mode: u32,
    pub blob: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeFile {
    pub path: String,
    pub entry: TreeEntry,
}

impl TreeEntry {
    /// False for a symlink, whose blob is its target, and for a submodule, which has no blob.
    pub(crate) fn is_regular(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub(crate) fn is_submodule(&self) -> bool {
        self.mode == SUBMODULE_MODE
    }
}

impl Repo {
    /// Every file, symlink and submodule, in git's order.
    pub(crate) fn list_files(&self, tree: &TreeId) -> Result<Vec<TreeFile>> {
        let list = self.build_command(["ls-tree", "-r", "-z", "--full-tree", tree.as_str()])?;
        let to_file = |(mode, blob, path): (u32, &str, &[u8])| TreeFile {
            path: String::from_utf8_lossy(path).into_owned(),
            entry: TreeEntry { mode, blob: blob.to_owned() },
        };
        parse_tree_records(&list.read_bytes()?).map(|record| record.map(to_file)).collect()
    }

    /// Calls `visit` with the index and content of each of `blobs`, using one git process.
    pub(crate) fn read_blobs(
        &self,
        blobs: &[&str],
        mut visit: impl FnMut(usize, Vec<u8>),
    ) -> Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        let batch = self.build_command(["cat-file", "--batch", "--buffer"])?;
        batch.input(blobs.join("\n") + "\n").stream_output(|output| {
            for (index, blob) in blobs.iter().enumerate() {
                let mut header = String::new();
                output.read_line(&mut header)?;
                let size = header.trim_end().rsplit(' ').next().and_then(|size| size.parse().ok());
                let size: usize = size.with_context(|| format!("git has no object {blob}"))?;
                let mut content = vec![0; size + 1];
                output.read_exact(&mut content)?;
                content.pop();
                visit(index, content);
            }
            Ok(())
        })
    }

    /// The text of each of `entries`. It is empty for `None` and for an entry that is not regular.
    pub(crate) fn read_blob_texts(&self, entries: &[Option<&TreeEntry>]) -> Result<Vec<String>> {
        let regular = entries.iter().enumerate().filter_map(|(position, entry)| {
            entry.filter(|entry| entry.is_regular()).map(|entry| (position, entry.blob.as_str()))
        });
        let (positions, blobs): (Vec<_>, Vec<_>) = regular.unzip();
        let mut texts = vec![String::new(); entries.len()];
        self.read_blobs(&blobs, |index, content| {
            texts[positions[index]] = String::from_utf8_lossy(&content).into_owned();
        })?;
        Ok(texts)
    }

    pub(crate) fn read_blob_text(&self, entry: &TreeEntry) -> Result<String> {
        Ok(self.read_blob_texts(&[Some(entry)])?.concat())
    }

    pub(crate) fn write_blob(&self, content: &str) -> Result<String> {
        self.build_command(["hash-object", "-w", "--stdin"])?.input(content).read_line()
    }

    /// Returns `tree` with each path in `edits` set to its entry, or removed for `None`.
    pub(crate) fn edit_tree(
        &self,
        tree: &TreeId,
        edits: &[(String, Option<TreeEntry>)],
    ) -> Result<TreeId> {
        if edits.is_empty() {
            return Ok(tree.clone());
        }
        let absent = TreeEntry { mode: 0, blob: "0".repeat(tree.as_str().len()) };
        let to_record = |(path, entry): &(String, Option<TreeEntry>)| {
            let TreeEntry { mode, blob } = entry.as_ref().unwrap_or(&absent);
            format!("{mode:o} {blob}\t{path}\0")
        };
        let records: String = edits.iter().map(to_record).collect();
        let index = self.create_index_from_tree(tree)?;
        let update = ["update-index", "-z", "--index-info"];
        self.build_index_command(&index.path, update)?.input(records).run()?;
        self.build_index_command(&index.path, ["write-tree"])?.read_tree_id()
    }

    pub(crate) fn read_file_text(&self, tree: &TreeId, path: &str) -> Result<Option<String>> {
        let blob = self.resolve_revision(&format!("{tree}:{path}"))?;
        blob.map(|blob| self.read_blob_text(&TreeEntry { mode: 0o100_644, blob })).transpose()
    }

    /// The project's subtree of `root`, which is a tree or commit of the entire repository.
    pub(crate) fn get_project_subtree(&self, root: &TreeId) -> Result<TreeId> {
        let prefix = self.location.prefix();
        if prefix.is_empty() {
            return Ok(root.clone());
        }
        if let Some(tree) = self.resolve_revision(&format!("{root}:{}", prefix.display()))? {
            return Ok(TreeId::new(tree));
        }
        // A missing `root` object is an error, unlike a tree that lacks the project.
        self.build_command(["cat-file", "-e", &format!("{root}^{{tree}}")])?.run()?;
        self.create_empty_tree()
    }

    pub(crate) fn create_empty_tree(&self) -> Result<TreeId> {
        self.build_command(["mktree"])?.read_tree_id()
    }

    /// Makes `directory` a checkout of `tree`. `index` records what it contains, so that a later
    /// call writes only the files that differ. Those get current mtimes.
    pub(crate) fn export_tree(&self, tree: &TreeId, directory: &Path, index: &Path) -> Result<()> {
        let options = ["--reset", "-u", "--no-sparse-checkout", "--no-recurse-submodules"];
        let checkout = self.build_command(["read-tree"])?.args(options).args([tree.as_str()]);
        let checkout = checkout.index_file(index).env("GIT_DIR", &self.location.git_dir);
        checkout.env("GIT_WORK_TREE", directory).current_dir(directory).run()
    }

    /// The ignored paths and submodules, which an export of `tree` lacks. Directories end in `/`.
    pub(crate) fn list_unexported_paths(&self, tree: &TreeId) -> Result<Vec<String>> {
        let ignored = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard"];
        let mut paths = self.build_command(ignored)?.args(["--directory"]).read_records()?;
        paths.retain(|path| !is_excluded(Path::new(path)));
        let files = self.list_files(tree)?;
        // git lists a directory that has only ignored files on disk, but `tree` may have others.
        paths.retain(|path| !files.iter().any(|file| is_within(&file.path, path)));
        let submodules = files.into_iter().filter(|file| file.entry.is_submodule());
        paths.extend(submodules.map(|file| file.path + "/"));
        Ok(paths)
    }
}

/// The mode, id and path of each entry in the output of `git ls-tree -z`.
pub fn parse_tree_records(listing: &[u8]) -> impl Iterator<Item = Result<(u32, &str, &[u8])>> {
    fn parse_record(record: &[u8]) -> Option<(u32, &str, &[u8])> {
        let tab = record.iter().position(|&byte| byte == b'\t')?;
        let mut fields = str::from_utf8(&record[..tab]).ok()?.split(' ');
        Some((u32::from_str_radix(fields.next()?, 8).ok()?, fields.nth(1)?, &record[tab + 1..]))
    }
    let records = listing.split(|&byte| byte == 0).filter(|record| !record.is_empty());
    records.map(|record| parse_record(record).context("cannot parse the output of git ls-tree"))
}

fn is_within(file: &str, path: &str) -> bool {
    file == path || (path.ends_with('/') && file.starts_with(path))
}
