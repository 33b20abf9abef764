//! Diffs and merges trees.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use tracing::debug;

use super::cache_file::CacheFile;
use super::{GitCommand, Repo, TreeEntry, TreeId, is_excluded};

/// Separates the files of a patch. Every line of a hunk has a prefix, so none can match.
const FILE_SEPARATOR: &str = "\ndiff --git ";

#[derive(Debug)]
pub struct RemovedLine {
    /// The file's path before the change.
    pub path: String,
    pub text: String,
}

/// The side whose version of a file is used when a merge conflicts.
#[derive(Clone, Copy)]
pub enum ConflictPreference {
    Ours,
    Theirs,
}

/// One path that differs. A rename is a deletion and an addition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileChange {
    pub path: String,
    pub before: Option<TreeEntry>,
    pub after: Option<TreeEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum FileChangeKind {
    #[strum(serialize = "new")]
    Added,
    Changed,
    Deleted,
}

impl FileChange {
    pub(crate) fn kind(&self) -> FileChangeKind {
        match (&self.before, &self.after) {
            (None, _) => FileChangeKind::Added,
            (_, None) => FileChangeKind::Deleted,
            _ => FileChangeKind::Changed,
        }
    }

    pub(crate) fn to_inverse(&self) -> Self {
        Self { path: self.path.clone(), before: self.after.clone(), after: self.before.clone() }
    }

    /// False for the paths that commits can contain but snapshots exclude, such as `.kova`.
    pub(crate) fn is_content(&self) -> bool {
        !is_excluded(Path::new(&self.path))
    }
}

impl fmt::Display for FileChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.path, self.kind())
    }
}

impl Repo {
    pub(crate) fn revert_changes(&self, tree: &TreeId, changes: &[FileChange]) -> Result<TreeId> {
        self.apply_changes(tree, &Vec::from_iter(changes.iter().map(FileChange::to_inverse)))
    }

    pub(crate) fn diff_trees(&self, from: &TreeId, to: &TreeId) -> Result<Vec<FileChange>> {
        if from == to {
            return Ok(Vec::new());
        }
        let listing = self.load_raw_diff(from, to)?;
        let listing = String::from_utf8_lossy(&listing);
        let records: Vec<_> = listing.split_terminator('\0').collect();
        let parse = |[fields, path]: &[&str; 2]| {
            let fields: Vec<_> = fields.strip_prefix(':')?.split(' ').collect();
            let parse_side = |index: usize| {
                let mode = u32::from_str_radix(fields.get(index)?, 8).ok()?;
                let blob = fields.get(index + 2)?.to_string();
                Some((mode != 0).then_some(TreeEntry { mode, blob }))
            };
            Some(FileChange {
                path: path.to_string(),
                before: parse_side(0)?,
                after: parse_side(1)?,
            })
        };
        let changes = records.as_chunks().0.iter().map(parse);
        changes.collect::<Option<_>>().context("cannot parse the output of git diff-tree")
    }

    /// Cached, because each command of a phase needs the same diffs and object ids are immutable.
    fn load_raw_diff(&self, from: &TreeId, to: &TreeId) -> Result<Vec<u8>> {
        let (ids, start) = (format!("{from}{to}"), Instant::now());
        let is_hex = ids.bytes().all(|byte| byte.is_ascii_hexdigit());
        let cache = self.get_cache_file("diff", 16, &ids).filter(|_| is_hex);
        let cached = cache.as_ref().and_then(CacheFile::read);
        debug!(%from, %to, is_cached = cached.is_some(), duration = ?start.elapsed(), "tree diff");
        if let Some(listing) = cached {
            return Ok(listing);
        }
        let listing = self.build_diff_command(from, to, &["-z", "--no-renames"])?.read_bytes()?;
        cache.inspect(|cache| cache.write(&listing));
        Ok(listing)
    }

    /// A unified diff that includes every text file, even if its attributes mark it as binary.
    pub(crate) fn create_patch(&self, from: &TreeId, to: &TreeId) -> Result<String> {
        let run_diff = |extra: &[&str]| {
            let options = [&["--patch", "--find-renames", "--no-ext-diff"], extra].concat();
            self.build_diff_command(from, to, &options)?.read_text()
        };
        let plain = run_diff(&[])?;
        if !plain.contains("\nBinary files ") {
            return Ok(plain);
        }
        let forced = run_diff(&["--text"])?;
        let files = plain.split(FILE_SEPARATOR).zip(forced.split(FILE_SEPARATOR));
        let files = files.map(|(plain, forced)| if forced.contains('\0') { plain } else { forced });
        Ok(files.collect::<Vec<_>>().join(FILE_SEPARATOR))
    }

    /// The lines of `from` that `to` removes, in patch order. A renamed file retains its lines.
    pub(crate) fn list_removed_lines(
        &self,
        from: &TreeId,
        to: &TreeId,
    ) -> Result<Vec<RemovedLine>> {
        Ok(parse_removed_lines(&self.create_patch(from, to)?))
    }

    /// Returns `tree` with `changes` applied.
    pub(crate) fn apply_changes<'a>(
        &self,
        tree: &TreeId,
        changes: impl IntoIterator<Item = &'a FileChange>,
    ) -> Result<TreeId> {
        let edits = changes.into_iter().map(|change| (change.path.clone(), change.after.clone()));
        self.edit_tree(tree, &edits.collect::<Vec<_>>())
    }

    pub(super) fn build_diff_command(
        &self,
        from: &TreeId,
        to: &TreeId,
        options: &[&str],
    ) -> Result<GitCommand> {
        let diff = self.build_command(["diff-tree", "-r", "--ignore-submodules=none"])?;
        // In a subdirectory git limits the diff to that path, which the project's trees lack.
        let diff = diff.current_dir(&self.location.work_tree);
        Ok(diff.args(options).args([from.as_str(), to.as_str()]))
    }

    /// Applies the diff `from`..`to` to `tree` with a three-way merge.
    pub(crate) fn merge_trees(
        &self,
        tree: &TreeId,
        from: &TreeId,
        to: &TreeId,
        preference: ConflictPreference,
    ) -> Result<TreeId> {
        if from == to || tree == to {
            return Ok(tree.clone());
        }
        if tree == from {
            return Ok(to.clone());
        }
        // Before git 2.45, only commits can be merged.
        let root = self.commit_tree(from, &[])?;
        let ours = self.commit_tree(tree, &["-p", &root])?;
        let theirs = self.commit_tree(to, &["-p", &root])?;
        let arguments = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];
        let merge = self.build_command(arguments)?.current_dir(&self.location.work_tree);
        let output = merge.args([ours, theirs]).read_text_allowing_exit_1()?;
        let mut records = output.split_terminator('\0');
        let merged = TreeId::new(records.next().unwrap_or_default());
        let conflicts: HashSet<_> = records.collect();
        if conflicts.is_empty() {
            return Ok(merged);
        }
        let preferred = if let ConflictPreference::Ours = preference { tree } else { to };
        let mut changes = self.diff_trees(&merged, preferred)?;
        changes.retain(|change| conflicts.contains(change.path.as_str()));
        self.apply_changes(&merged, &changes)
    }

    fn commit_tree(&self, tree: &TreeId, options: &[&str]) -> Result<String> {
        let mut command = self.build_command(["commit-tree", "--no-gpg-sign", "-m", "kova"])?;
        for variable in ["AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"] {
            command = command.env(&format!("GIT_{variable}"), "kova");
        }
        command.args([tree.as_str()]).args(options).read_line()
    }
}

fn parse_removed_lines(patch: &str) -> Vec<RemovedLine> {
    let mut removed = Vec::new();
    for (header, hunks) in patch.split(FILE_SEPARATOR).filter_map(|file| file.split_once("\n@@")) {
        let path = parse_old_path(header).unwrap_or_default();
        let lines = hunks.lines().filter_map(|line| line.strip_prefix('-'));
        removed.extend(lines.map(|text| RemovedLine { path: path.clone(), text: text.into() }));
    }
    removed
}

/// git appends a tab to a path that contains a space, and C-quotes one with `"`, `\` or a control
/// character. Returns `None` for an added file.
fn parse_old_path(header: &str) -> Option<String> {
    let field = header.lines().find_map(|line| line.strip_prefix("--- "))?;
    let (path, _) = gix_quote::ansi_c::undo(field.trim_end_matches('\t').into()).ok()?;
    Some(String::from_utf8_lossy(path.strip_prefix(b"a/")?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_lines_exclude_patch_headers() {
        let patch = "diff --git a/a b/a2\nsimilarity index 100%\nrename from a\nrename to a2\n\
                     diff --git a/b c b/b c\nindex 587be6b..975fbec 100644\n\
                     --- a/b c\t\n+++ b/b c\t\n@@ -1,3 +1,2 @@\n same\n--- a/x\n-z\n\
                     \\ No newline at end of file\n+y\n";
        let removed = parse_removed_lines(patch);
        let lines: Vec<_> = removed.iter().map(|line| (&*line.path, &*line.text)).collect();
        assert_eq!(lines, [("b c", "-- a/x"), ("b c", "z")]);
    }

    /// Header fields recorded from git 2.47.
    #[test]
    fn removed_lines_unquote_paths() {
        for (field, expected) in [
            (r#""a/x\"y""#, "x\"y"),
            (r#""a/é\tz""#, "é\tz"),
            ("\"a/x \\\\y\"\t", "x \\y"),
            ("a/x \t", "x "),
        ] {
            let patch =
                format!("diff --git a/x b/x\n--- {field}\n+++ /dev/null\n@@ -1 +0,0 @@\n-z\n");
            assert_eq!(parse_removed_lines(&patch)[0].path, expected);
        }
    }
}
