//! The `tree` check: detects changes to the working tree while commands run in it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use crate::config::is_lock_file;
use crate::pipeline::{BuiltinCheck, CheckResult};
use crate::repo::{FileChange, FileChangeKind, Repo, TreeId};

pub struct TreeWatcher<'a> {
    repo: &'a Repo,
    plan: Option<&'a str>,
    observed: Mutex<ObservedTree>,
}

struct ObservedTree {
    tree: TreeId,
    unexpected_changes: Vec<FileChange>,
}

impl<'a> TreeWatcher<'a> {
    pub fn new(repo: &'a Repo, tree: TreeId, plan: Option<&'a str>) -> Self {
        let observed = Mutex::new(ObservedTree { tree, unexpected_changes: Vec::new() });
        Self { repo, plan, observed }
    }

    pub fn tree(&self) -> TreeId {
        self.lock_observed().tree.clone()
    }

    /// Returns whether the working tree is unchanged, except for the plan and new lock files.
    pub fn verify_unchanged(&self) -> Result<bool> {
        let mut observed = self.lock_observed();
        let tree = self.repo.create_snapshot()?;
        let mut changes = self.repo.diff_trees(&observed.tree, &tree)?;
        changes.retain(|change| Some(&*change.path) != self.plan && !is_new_lock_file(change));
        observed.unexpected_changes.extend(changes);
        observed.tree = tree;
        Ok(observed.unexpected_changes.is_empty())
    }

    pub fn check_tree(&self) -> Option<CheckResult> {
        let mut files: Vec<_> =
            self.lock_observed().unexpected_changes.iter().map(FileChange::to_string).collect();
        files.sort();
        files.dedup();
        let summary = "files changed while the commands ran, so their results are stale";
        let hint = "add build output to .gitignore; if you meant to edit, run `kova check` again";
        (!files.is_empty()).then(|| BuiltinCheck::Tree.fail(summary).evidence(files).hint(hint))
    }

    fn lock_observed(&self) -> MutexGuard<'_, ObservedTree> {
        self.observed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_new_lock_file(change: &FileChange) -> bool {
    change.kind() == FileChangeKind::Added && is_lock_file(&change.path)
}
