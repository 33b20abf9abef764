//! Computes the changes that pulls, merges and rebases brought in, using HEAD's reflog to exclude
//! the commits written in this worktree.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::diff::ConflictPreference;
use super::history::{COMMIT_FORMAT, Commit};
use super::{Repo, TreeId};

struct ReflogEntry {
    commit: Commit,
    time: i64,
    message: String,
    action: ReflogAction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ReflogAction {
    /// A checkout, reset or fast-forward to an existing commit.
    Checkout,
    /// A commit, cherry-pick, revert or applied patch: content written in this worktree.
    Commit,
    RebaseStart,
    RebaseFinish,
    /// For example a merge commit, or a commit that a rebase replays.
    Other,
}

impl ReflogAction {
    /// The only function that interprets reflog messages, which have the form `COMMAND: DETAIL`.
    fn parse(message: &str) -> Self {
        let (command, detail) = message.split_once(": ").unwrap_or((message, ""));
        let is_fast_forward = !command.ends_with(')') && detail.starts_with("Fast-forward");
        match command.split([' ', ':']).next() {
            _ if command.ends_with("(start)") => Self::RebaseStart,
            _ if command.ends_with("(finish)") => Self::RebaseFinish,
            Some("checkout" | "reset" | "initial") => Self::Checkout,
            Some("merge" | "pull") if is_fast_forward => Self::Checkout,
            Some("commit" | "cherry-pick" | "revert" | "am") => Self::Commit,
            _ => Self::Other,
        }
    }
}

/// The entries of HEAD's reflog after a mark, oldest first.
pub struct Reflog {
    entries: Vec<ReflogEntry>,
    /// Whether git records a reflog for this worktree.
    is_enabled: bool,
}

impl ReflogEntry {
    fn parse(record: &str) -> Option<Self> {
        let mut fields = record.splitn(3, '\x1f');
        let time = fields.next()?.rsplit_once('{')?.1.strip_suffix('}')?.parse().ok()?;
        let message = fields.next()?.to_owned();
        let action = ReflogAction::parse(&message);
        Some(Self { time, message, action, commit: Commit::parse(fields.next()?)? })
    }

    fn to_mark(&self) -> String {
        let digest = blake3::hash(self.message.as_bytes()).to_hex();
        format!("{} {} {}", self.time, self.commit.id, &digest[..8])
    }

    /// Whether HEAD moved to an existing commit. Every other action creates its commit.
    fn is_checkout(&self) -> bool {
        matches!(self.action, ReflogAction::Checkout | ReflogAction::RebaseStart)
    }
}

impl Reflog {
    /// HEAD before and after each finished rebase. `start` is HEAD before the first entry.
    fn list_rebases<'a>(&'a self, start: &'a str) -> Vec<(&'a str, &'a str)> {
        let (mut rebases, mut head, mut before) = (Vec::new(), start, None);
        for entry in &self.entries {
            if entry.action == ReflogAction::RebaseStart {
                before = Some(head);
            } else if entry.action == ReflogAction::RebaseFinish {
                rebases.extend(before.take().map(|before| (before, entry.commit.id.as_str())));
            }
            head = &entry.commit.id;
        }
        rebases
    }

    /// Whether an entry created `commit`, or the commit that it is a rebased copy of.
    pub fn has_authored(&self, commit: &Commit) -> bool {
        let mut authored = self.entries.iter().filter(|entry| entry.action == ReflogAction::Commit);
        authored.any(|entry| entry.commit.identity == commit.identity)
    }
}

impl Repo {
    /// Identifies the newest reflog entry, if there is one.
    pub(crate) fn read_reflog_mark(&self) -> Result<Option<String>> {
        Ok(self.read_reflog_entries(&["--max-count=1"])?.first().map(ReflogEntry::to_mark))
    }

    pub(crate) fn read_reflog_since(&self, mark: Option<&str>) -> Result<Reflog> {
        let mut entries = self.read_reflog_entries(&[])?;
        let is_enabled = !entries.is_empty();
        if let Some(mark) = mark {
            let time = mark.split(' ').next().and_then(|time| time.parse().ok()).unwrap_or(0);
            match entries.iter().rposition(|entry| entry.to_mark() == mark) {
                Some(position) => entries.truncate(position),
                None => entries.retain(|entry| entry.time >= time),
            }
        }
        entries.reverse();
        Ok(Reflog { entries, is_enabled })
    }

    /// Newest first.
    fn read_reflog_entries(&self, options: &[&str]) -> Result<Vec<ReflogEntry>> {
        if self.list_next_parents()?.is_empty() {
            return Ok(Vec::new());
        }
        let format = format!("--format=%gd%x1f%gs%x1f{COMMIT_FORMAT}");
        let log = self.build_command(["log", "--walk-reflogs", "-z", "--date=unix", &format])?;
        let records = log.args(options).args(["HEAD", "--"]).read_records()?;
        let entries = records.iter().map(|record| ReflogEntry::parse(record));
        entries.collect::<Option<_>>().context("cannot parse the reflog of HEAD")
    }

    /// Returns the tree of `start` plus the changes that `reflog` brought into the history of
    /// `parents`, excluding those authored in this worktree. `None` if there are no such changes.
    pub(crate) fn compute_upstream_tree(
        &self,
        start: Option<&str>,
        reflog: &Reflog,
        parents: &[String],
        snapshot: &TreeId,
    ) -> Result<Option<TreeId>> {
        let get_tree = |commit: Option<&str>| self.get_content_tree(commit, snapshot);
        let mut applied = Vec::from_iter(start);
        let parents: Vec<_> = parents.iter().map(String::as_str).collect();
        let new_commits = self.list_commits(&parents, &applied, &[])?;
        let mut upstream = match start {
            Some(id) => {
                self.revert_dropped_commits(id, reflog, &parents, &new_commits, snapshot)?
            }
            None => None,
        };
        let new_ids: HashSet<_> = new_commits.iter().map(|commit| commit.id.as_str()).collect();
        for (commit, is_upstream) in list_visited_commits(reflog, &parents) {
            if !new_ids.contains(commit) || applied.contains(&commit) {
                continue;
            }
            let base = if is_upstream { self.find_merge_base(commit, &applied)? } else { None };
            if is_upstream && base.as_deref() != Some(commit) {
                let mut tree = upstream.map_or_else(|| get_tree(start), Ok)?;
                let (from, to) = (get_tree(base.as_deref())?, get_tree(Some(commit))?);
                tree = self.merge_trees(&tree, &from, &to, ConflictPreference::Theirs)?;
                // A commit authored here stays local, even if it was rebased or merged upstream.
                let commits =
                    self.list_commits(&[commit], base.as_deref().as_slice(), &["--no-merges"])?;
                for authored in commits.iter().filter(|commit| reflog.has_authored(commit)) {
                    tree = self.revert_commit(&tree, authored, snapshot)?;
                }
                upstream = Some(tree);
            }
            applied.push(commit);
        }
        Ok(upstream)
    }

    /// Returns the tree of `start` without the commits that a rebase dropped, if there are any.
    /// Commits that a reset dropped are retained, so their changes count as deleted by the task.
    fn revert_dropped_commits(
        &self,
        start: &str,
        reflog: &Reflog,
        parents: &[&str],
        new_commits: &[Commit],
        snapshot: &TreeId,
    ) -> Result<Option<TreeId>> {
        let get_tree = |commit: Option<&str>| self.get_content_tree(commit, snapshot);
        let mut rebased_tree = None;
        for (before, after) in reflog.list_rebases(start) {
            let mut dropped = self.list_commits(&[start], parents, &["--no-merges"])?;
            let originals = self.list_commits(&[before], &[after], &[])?;
            let copies = self.list_commits(&[after], &[before], &[])?;
            dropped.retain(|Commit { identity, .. }| {
                let is_in = |list: &[Commit]| list.iter().any(|other| other.identity == *identity);
                is_in(&originals) && !is_in(&copies) && !is_in(new_commits)
            });
            if dropped.is_empty() {
                continue;
            }
            let tree = rebased_tree.map_or_else(|| get_tree(Some(start)), Ok)?;
            let revert_commit = |tree, commit| self.revert_commit(&tree, commit, snapshot);
            let reverted = dropped.iter().try_fold(tree.clone(), revert_commit)?;
            // A squashed or reworded commit is dropped too, but its files remain unchanged.
            let changes = self.diff_trees(&get_tree(Some(before))?, &get_tree(Some(after))?)?;
            let mut reverts = self.diff_trees(&tree, &reverted)?;
            reverts.retain(|revert| changes.iter().any(|change| change.path == revert.path));
            rebased_tree = Some(self.apply_changes(&tree, &reverts)?);
        }
        Ok(rebased_tree)
    }

    /// Returns `tree` without the changes that `commit` makes to its first parent.
    fn revert_commit(&self, tree: &TreeId, commit: &Commit, snapshot: &TreeId) -> Result<TreeId> {
        let parent = self.get_content_tree(commit.parents.first().map(String::as_str), snapshot)?;
        let content = self.get_content_tree(Some(&commit.id), snapshot)?;
        self.merge_trees(tree, &content, &parent, ConflictPreference::Theirs)
    }
}

/// Each commit that HEAD visited or merged, in order, and whether it came from upstream.
fn list_visited_commits<'a>(reflog: &'a Reflog, parents: &[&'a str]) -> Vec<(&'a str, bool)> {
    let mut visited = Vec::new();
    for entry in &reflog.entries {
        let merged = entry.commit.parents.iter().skip(1).filter(|_| !entry.is_checkout());
        visited.extend(merged.map(|parent| (parent.as_str(), true)));
        visited.push((entry.commit.id.as_str(), entry.is_checkout()));
    }
    // Without a reflog the origin of a merged commit is unknown, so it does not count as upstream.
    visited.extend(parents.iter().skip(1).map(|&merged| (merged, reflog.is_enabled)));
    visited
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Messages recorded from git 2.47.
    #[test]
    fn reflog_action_classifies_recorded_messages() {
        use ReflogAction::*;
        for (message, expected) in [
            ("checkout: moving from main to t", Checkout),
            ("reset: moving to HEAD~", Checkout),
            ("initial pull", Checkout),
            ("pull -q: Fast-forward", Checkout),
            ("merge t: Fast-forward", Checkout),
            ("commit (amend): Add c (start)", Commit),
            ("revert: Revert \"Add f\"", Commit),
            ("cherry-pick: Add f", Commit),
            ("am: Add f", Commit),
            ("pull -q --rebase (start): checkout c2cede7", RebaseStart),
            ("pull -q --rebase (pick): Fast-forward the clock", Other),
            ("rebase (finish): returning to refs/heads/t", RebaseFinish),
            ("pull -q --no-rebase: Merge made by the 'ort' strategy.", Other),
        ] {
            assert_eq!(ReflogAction::parse(message), expected, "{message}");
        }
    }

    /// Tasks store the mark, so its format is fixed.
    #[test]
    fn reflog_mark_matches_stored_format() {
        let entry =
            ReflogEntry::parse("HEAD@{1700000000}\x1fcommit: Add a\x1fc0ffee\x1f\x1fa@b 1 Add a");
        assert_eq!(entry.unwrap().to_mark(), "1700000000 c0ffee c0348cf6");
    }
}
