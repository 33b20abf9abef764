//! Resolves HEAD, revision names and ranges to commits, and commits to the project's tree.

use std::fs;

use anyhow::Result;
use serde::Serialize;

use super::{Repo, TreeId};
use crate::KovaError;
use crate::pipeline::HeadPosition;

#[derive(Clone, Debug, Serialize)]
pub struct CommitRange {
    pub start: String,
    pub merge_base: String,
    pub tip: String,
}

impl Repo {
    /// Returns `None` before the first commit.
    pub(crate) fn resolve_head(&self) -> Result<Option<String>> {
        match self.read_checkout_from_files() {
            Some(checkout) => Ok(checkout.commit),
            None => self.resolve_revision("HEAD"),
        }
    }

    pub(crate) fn read_checkout(&self) -> Result<HeadPosition> {
        if let Some(checkout) = self.read_checkout_from_files() {
            return Ok(checkout);
        }
        let lookup = self.build_command(["symbolic-ref", "--quiet", "HEAD"])?;
        Ok(HeadPosition { branch: lookup.read_optional_line()?, commit: self.resolve_head()? })
    }

    /// Returns `None` for a branch that is unborn, or stored in `packed-refs` or a reftable.
    fn read_checkout_from_files(&self) -> Option<HeadPosition> {
        let mut text = fs::read_to_string(self.location.git_dir.join("HEAD")).ok()?;
        let branch = text.trim_end().strip_prefix("ref: ").map(str::to_owned);
        if let Some(branch) = &branch {
            text = fs::read_to_string(self.location.common_dir.join(branch)).ok()?;
        }
        let id = text.trim_end();
        let is_id = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_id.then(|| HeadPosition { branch, commit: Some(id.to_owned()) })
    }

    /// Returns `tree` without the paths that snapshots exclude. `snapshot` can be any snapshot, but
    /// one that is similar to `tree` is faster.
    pub(crate) fn to_content_tree(&self, tree: &TreeId, snapshot: &TreeId) -> Result<TreeId> {
        let changes = self.diff_trees(snapshot, tree)?;
        self.apply_changes(snapshot, changes.iter().filter(|change| change.is_content()))
    }

    /// The parents of the next commit: HEAD and the commits in `MERGE_HEAD`.
    pub(crate) fn list_next_parents(&self) -> Result<Vec<String>> {
        let head = self.resolve_head()?;
        let text = fs::read_to_string(self.location.git_dir.join("MERGE_HEAD")).unwrap_or_default();
        Ok(head.into_iter().chain(text.lines().map(str::to_owned)).collect())
    }

    /// Resolves `name` to a commit, if that is HEAD or one of its ancestors.
    pub(crate) fn resolve_ancestor(&self, name: &str) -> Result<Option<String>> {
        let (Some(commit), Some(head)) = (self.resolve_commit(name)?, self.resolve_head()?) else {
            return Ok(None);
        };
        Ok(self.find_merge_base(&commit, &[&head])?.filter(|base| *base == commit))
    }

    /// The project's tree in the commit `name`, or the empty tree if there is no such commit.
    pub(crate) fn get_project_tree(&self, name: &str) -> Result<TreeId> {
        self.get_project_tree_or_empty(self.resolve_commit(name)?)
    }

    /// The project's tree at HEAD, or the empty tree before the first commit.
    pub(crate) fn get_head_tree(&self) -> Result<TreeId> {
        self.get_project_tree_or_empty(self.resolve_head()?)
    }

    /// Applies [`Self::to_content_tree`] to the project's tree in commit `id`. Empty for `None`.
    pub(crate) fn get_content_tree(&self, id: Option<&str>, snapshot: &TreeId) -> Result<TreeId> {
        self.to_content_tree(&self.get_project_tree(id.unwrap_or_default())?, snapshot)
    }

    fn resolve_commit(&self, name: &str) -> Result<Option<String>> {
        // Hooks resolve these two names at every commit, so avoid starting git.
        if name.is_empty() || self.resolve_head()?.as_deref() == Some(name) {
            return Ok((!name.is_empty()).then(|| name.to_owned()));
        }
        self.resolve_revision(&format!("{name}^{{commit}}"))
    }

    /// Returns the id of the object that `revision` names, if it exists.
    pub(super) fn resolve_revision(&self, revision: &str) -> Result<Option<String>> {
        self.build_command(["rev-parse", "--quiet", "--verify", "--end-of-options", revision])?
            .read_optional_line()
    }

    /// Resolves `START..TIP` or `START...TIP`. An omitted endpoint is HEAD.
    pub(crate) fn resolve_range(&self, range: &str) -> Result<CommitRange> {
        let sides = range.split_once("...").or(range.split_once("..")).unwrap_or((range, ""));
        let start = self.resolve_range_endpoint(sides.0)?;
        let tip = self.resolve_range_endpoint(sides.1)?;
        let Some(merge_base) = self.find_merge_base(&start, &[&tip])? else {
            let error = KovaError::usage(format!("the endpoints of {range} have no merge base"));
            return Err(self.explain_shallow_clone(error).into());
        };
        if merge_base == tip {
            let error = KovaError::usage(format!("the range {range} contains no commits"));
            return Err(error.hint("put the older commit first: kova verify main..HEAD").into());
        }
        Ok(CommitRange { start, merge_base, tip })
    }

    fn resolve_range_endpoint(&self, name: &str) -> Result<String> {
        let name = if name.is_empty() { "HEAD" } else { name };
        self.resolve_commit(name)?.ok_or_else(|| {
            let error = KovaError::usage(format!("this clone has no commit named `{name}`"))
                .hint("check the name, or fetch it: git fetch origin");
            self.explain_shallow_clone(error).into()
        })
    }

    pub(super) fn find_merge_base(&self, commit: &str, others: &[&str]) -> Result<Option<String>> {
        if others.is_empty() {
            return Ok(None);
        }
        self.build_command(["merge-base", commit])?.args(others).read_optional_line()
    }

    fn explain_shallow_clone(&self, error: KovaError) -> KovaError {
        if !self.location.common_dir.join("shallow").exists() {
            return error;
        }
        KovaError::could_not_run(format!("this clone is too shallow: {error}")).hint(
            "git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'\n\
             in GitHub Actions, give actions/checkout `fetch-depth: 0`",
        )
    }

    fn get_project_tree_or_empty(&self, commit: Option<String>) -> Result<TreeId> {
        let Some(id) = commit else { return self.create_empty_tree() };
        self.get_project_subtree(&TreeId::new(id))
    }
}
