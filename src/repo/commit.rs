//! Commits a finished task's change to the current branch: the only code that writes to `.git`.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::{ConflictPreference, FileChange, Repo, TreeId};
use crate::pipeline::{ClosedTask, HeadPosition};

const IN_PROGRESS_MARKERS: [&str; 5] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

impl Repo {
    /// Commits the verified change and the plan of `task`, and preserves every other edit, staged
    /// or not. Returns `None` if all of it is already committed.
    pub(crate) fn commit_task(&self, task: &ClosedTask, message: &str) -> Result<Option<String>> {
        let verified = VerifiedChange::new(self, task)?;
        let git_dir = &self.location.git_dir;
        let is_busy = IN_PROGRESS_MARKERS.iter().any(|name| git_dir.join(name).exists());
        ensure!(!is_busy, "a merge, rebase, cherry-pick or revert is in progress");
        let head = self.resolve_head()?;
        let old = match &head {
            Some(id) => {
                self.build_command(["rev-parse", &format!("{id}^{{tree}}")])?.read_tree_id()?
            }
            None => self.create_empty_tree()?,
        };
        let project = self.get_project_subtree(&old)?;
        if !verified.is_in_tree(&project)? && verified.is_committed()? {
            return Ok(None);
        }
        let verbatim = verified.list_verbatim_files(&project)?;
        let new = self.build_commit_tree(&old, &task.base, verified.tree, &verbatim);
        if new.as_ref().is_ok_and(|new| *new == old) {
            return Ok(None);
        }
        verified.require_checked_out()?;
        let new = new?;
        let command = self.build_command(["commit-tree", new.as_str()])?.input(message);
        let command = command.args(head.iter().flat_map(|head| ["-p", head]));
        let sign_option = self.is_config_enabled("commit.gpgSign")?.then_some("-S");
        let commit = command.args(sign_option).read_line()?;
        self.publish_objects(&commit, head.as_deref())?;
        // The index is updated before HEAD, because git may reject that update.
        let move_index = |from: &TreeId, to: &TreeId| {
            self.build_plain_command(["read-tree", "-m", "-i", from.as_str(), to.as_str()]).run()
        };
        move_index(&old, &new).context("other versions of its files are staged")?;
        let update = ["update-ref", "-m", "kova: ship", "HEAD", &commit, &head.unwrap_or_default()];
        self.build_plain_command(update).run().inspect_err(|_| _ = move_index(&new, &old))?;
        Ok(Some(commit))
    }

    /// Applies the project's diff `from`..`to` to `tree`, a tree of the entire repository. The
    /// `verbatim` paths are copied from `to`.
    fn build_commit_tree(
        &self,
        tree: &TreeId,
        from: &TreeId,
        to: &TreeId,
        verbatim: &[String],
    ) -> Result<TreeId> {
        let project = self.get_project_subtree(tree)?;
        let mut edits = self.diff_trees(from, to)?;
        edits.retain(|change| !verbatim.contains(&change.path));
        let (mut copied, mut overlapping) = (Vec::new(), Vec::new());
        for change in self.diff_trees(&project, to)? {
            match edits.iter().find(|edit| edit.path == change.path) {
                Some(edit) if edit.before != change.before => overlapping.push(edit),
                None if !verbatim.contains(&change.path) => {}
                _ => copied.push(change),
            }
        }
        let updated = self.apply_changes(&project, &copied)?;
        let patched = self.apply_patch(&updated, from, &overlapping)?;
        let add_prefix = |FileChange { path, after, .. }| {
            (self.location.prefix().join(path).display().to_string(), after)
        };
        let changes = self.diff_trees(&project, &patched)?;
        self.edit_tree(tree, &Vec::from_iter(changes.into_iter().map(add_prefix)))
    }

    /// Applies to `tree` only the lines that `changes` alter in `from`, which has other edits too.
    fn apply_patch(&self, tree: &TreeId, from: &TreeId, changes: &[&FileChange]) -> Result<TreeId> {
        if changes.is_empty() {
            return Ok(tree.clone());
        }
        let to = self.apply_changes(from, changes.iter().copied())?;
        let diff = self.build_diff_command(from, &to, &["--binary", "--no-renames"])?;
        let (patch, index) = (diff.read_bytes()?, self.create_index_from_tree(tree)?);
        let arguments = ["apply", "--cached", "--3way", "--whitespace=nowarn"];
        let apply = self.build_index_command(&index.path, arguments)?.input(patch);
        apply.run().context("it overlaps uncommitted edits made before the task")?;
        self.build_index_command(&index.path, ["write-tree"])?.read_tree_id()
    }

    /// Copies the new objects of `commit` from the private directory into the repository.
    fn publish_objects(&self, commit: &str, parent: Option<&str>) -> Result<()> {
        let excluded = parent.map(|parent| format!("^{parent}\n")).unwrap_or_default();
        let command = self.build_command(["pack-objects", "--revs", "--stdout", "--quiet"])?;
        let pack = command.input(format!("{commit}\n{excluded}")).read_bytes()?;
        self.build_plain_command(["unpack-objects", "-q"]).input(pack).run()
    }
}

/// Locates a finished task's change: on disk, in a commit, or in neither.
struct VerifiedChange<'a> {
    tree: &'a TreeId,
    repo: &'a Repo,
    task: &'a ClosedTask,
    final_head: &'a HeadPosition,
    /// Excludes the plan.
    changes: Vec<FileChange>,
}

impl<'a> VerifiedChange<'a> {
    fn new(repo: &'a Repo, task: &'a ClosedTask) -> Result<Self> {
        let tree = task.verified_tree.as_ref().context("the task has no verified tree")?;
        let final_head = task.final_head.as_ref().context("the task's branch is not recorded")?;
        let mut changes = repo.diff_trees(&task.base, tree)?;
        changes.retain(|change| change.path != task.plan);
        Ok(Self { tree, repo, task, final_head, changes })
    }

    fn require_checked_out(&self) -> Result<()> {
        let branch = self.final_head.branch.as_deref();
        let name = branch.map_or("a detached HEAD", |name| name.trim_start_matches("refs/heads/"));
        let is_current = self.repo.read_checkout()?.branch.as_deref() == branch;
        ensure!(is_current, "the task was done on {name}, which is not checked out");
        let snapshot = self.repo.create_snapshot()?;
        ensure!(self.is_in_tree(&snapshot)?, "the working tree no longer contains it");
        Ok(())
    }

    /// Whether `tree` contains the change, possibly among other changes.
    fn is_in_tree(&self, tree: &TreeId) -> Result<bool> {
        let (repo, base) = (self.repo, &self.task.base);
        let changed = repo.apply_changes(base, &self.changes)?;
        if repo.merge_trees(tree, base, &changed, ConflictPreference::Ours)? != *tree {
            return Ok(false);
        }
        // The merge reports a conflict both for an adjacent edit and for one that overwrites the
        // change, so compare the lines.
        for later in repo.diff_trees(&changed, tree)? {
            let change = self.changes.iter().find(|change| change.path == later.path);
            let Some(FileChange { before, after, .. }) = change else { continue };
            let texts = repo.read_blob_texts(&[before, after, &later.after].map(Option::as_ref))?;
            let lines: HashSet<_> = texts[0].lines().chain(texts[2].lines()).collect();
            let has_added_lines = texts[1].lines().all(|line| lines.contains(line));
            if after.is_some() != later.after.is_some() || !has_added_lines {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a commit on the task's branch or HEAD, from the final head on, contains the change.
    fn is_committed(&self) -> Result<bool> {
        let earlier = self.final_head.commit.iter().map(|commit| format!("^{commit}^@"));
        let paths = self.changes.iter().map(|change| &change.path);
        let list = self.repo.build_command(["rev-list", "--ignore-missing", "HEAD"])?;
        let list = list.args(&self.final_head.branch).args(earlier).args(["--"]).args(paths);
        for commit in list.read_text()?.lines() {
            if self.is_in_tree(&self.repo.get_content_tree(Some(commit), self.tree)?)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The files to commit exactly as verified: the plan, and those that were committed as work in
    fn list_verbatim_files(&self, head: &TreeId) -> Result<Vec<String>> {
        let (repo, task) = (self.repo, self.task);
        let get_tree = |id: &Option<String>| repo.get_content_tree(id.as_deref(), self.tree);
        let start = task.upstream.clone().map_or_else(|| get_tree(&task.head), Ok)?;
        let end = get_tree(&self.final_head.commit)?;
        let others = [repo.diff_trees(&start, &task.base)?, repo.diff_trees(&end, head)?].concat();
        let committed = repo.diff_trees(&start, &end)?.into_iter().map(|change| change.path);
        let verbatim = committed.filter(|path| others.iter().all(|other| other.path != *path));
        Ok(verbatim.chain([task.plan.clone()]).collect())
    }
}
