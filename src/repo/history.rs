//! Queries the commit history: logs, blame, and commits that serve as examples of tasks.

use std::collections::HashSet;
use std::fs;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};

use super::{FileChange, GitCommand, Repo, TreeId};

/// The `git log` format that [`Commit::parse`] reads.
pub const COMMIT_FORMAT: &str = "%H%x1f%P%x1f%ae %at %s";
/// Limits the search for examples: older commits are not representative of the current project.
const MAX_COUNT_OPTION: &str = "--max-count=2000";
/// Calibration reads every patch, so a few large ones would take most of its time.
const MAX_PATCH_BYTES: usize = 6000;
const MAX_CHANGED_LINES: usize = 60;

pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    /// The author, date and subject, which a rebase preserves.
    pub(super) identity: String,
}

impl Commit {
    pub(super) fn parse(record: &str) -> Option<Self> {
        let mut fields = record.splitn(3, '\x1f');
        let id = fields.next()?.to_owned();
        let parents = fields.next()?.split_whitespace().map(str::to_owned).collect();
        Some(Self { id, parents, identity: fields.next()?.to_owned() })
    }

    pub(crate) fn subject(&self) -> &str {
        self.identity.splitn(3, ' ').nth(2).unwrap_or_default()
    }
}

pub struct CommitDetails {
    pub message: String,
    pub paths: Vec<String>,
}

pub struct ExampleCommit {
    pub subject: String,
    pub patch: String,
}

impl Repo {
    /// Identifies the history of HEAD. The id also changes when a shallow clone is deepened.
    pub(crate) fn compute_history_id(&self) -> Result<String> {
        let shallow = fs::read(self.location.common_dir.join("shallow")).unwrap_or_default();
        Ok(format!("{}-{}", self.resolve_head()?.unwrap_or_default(), blake3::hash(&shallow)))
    }

    /// The ids of the last `limit` commits, newest first. Excludes merges, and root commits, which
    /// appear to change every file.
    pub(crate) fn list_recent_commits(&self, limit: usize) -> Result<Vec<String>> {
        let list = ["rev-list", "--min-parents=1", "--max-parents=1", &format!("-n{limit}")];
        let ids = self.build_offline_command(list)?.args(["HEAD", "--"]).read_text()?;
        Ok(ids.lines().map(str::to_owned).collect())
    }

    /// The message and changed paths of each of `ids`, in the same order.
    pub(crate) fn read_commit_details(&self, ids: &[&str]) -> Result<Vec<CommitDetails>> {
        let log = ["log", "--stdin", "--no-walk=unsorted", "--format=%x00%B", "-z"];
        let options = ["--name-only", "--no-renames", "--relative", "--encoding=UTF-8"];
        let log = self.build_offline_command(log)?.args(options);
        let output = log.input(ids.join("\n") + "\n").read_text()?;
        // Each commit is an empty field, its message, and then its paths, which are never empty.
        let mut fields = output.split_terminator('\0').skip(1);
        let mut commits = Vec::new();
        while let Some(message) = fields.next() {
            let paths = fields.by_ref().take_while(|field| !field.is_empty());
            let paths = paths.map(|path| path.trim_start_matches('\n').to_owned()).collect();
            commits.push(CommitDetails { message: message.to_owned(), paths });
        }
        Ok(commits)
    }

    /// The size of each of `blobs` in `tree`, or `None` for one that a partial clone lacks.
    pub(crate) fn read_blob_sizes(
        &self,
        tree: &TreeId,
        blobs: &[&str],
    ) -> Result<Vec<Option<usize>>> {
        let list = ["rev-list", "--objects", "--missing=print", "--quiet", tree.as_str(), "--"];
        let output = self.build_offline_command(list)?.read_text()?;
        let absent: HashSet<_> = output.lines().filter_map(|line| line.strip_prefix('?')).collect();
        // git exits with an error for an object that it would have to fetch.
        let queries = blobs.iter().map(|blob| if absent.contains(blob) { "" } else { blob });
        let input = queries.collect::<Vec<_>>().join("\n") + "\n";
        let check = ["cat-file", "--batch-check=%(objectsize)", "--buffer"];
        let sizes = self.build_offline_command(check)?.input(input).read_text()?;
        Ok(sizes.lines().map(|size| size.parse().ok()).collect())
    }

    fn build_offline_command<const N: usize>(&self, args: [&str; N]) -> Result<GitCommand> {
        Ok(self.build_command(args)?.env("GIT_NO_LAZY_FETCH", "1"))
    }

    /// The commits reachable from `tips` but not `excluded`, newest first. Ignores missing ids.
    pub(crate) fn list_commits(
        &self,
        tips: &[&str],
        excluded: &[&str],
        options: &[&str],
    ) -> Result<Vec<Commit>> {
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        let format = format!("--format={COMMIT_FORMAT}");
        let log = self.build_command(["log", "-z", "--ignore-missing", &format])?;
        let log = log.args(options).args(tips).args(["--not"]).args(excluded).args(["--"]);
        let commits = log.read_records()?.into_iter().map(|record| Commit::parse(&record));
        commits.collect::<Option<_>>().context("cannot parse the output of git log")
    }

    /// The last `count` commits that have exactly one parent, each with that parent.
    pub(crate) fn list_commits_with_parent(&self, count: usize) -> Result<Vec<(TreeId, TreeId)>> {
        let list = ["rev-list", "--parents", "--min-parents=1", "--max-parents=1"];
        let options = ["--ignore-missing", &format!("--max-count={count}"), "HEAD", "--"];
        let output = self.build_command(list)?.args(options).read_text()?;
        let pairs = output.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(commit, parent)| (TreeId::new(commit), TreeId::new(parent))).collect())
    }

    /// The newest commits that change `path` and whose message contains `phrase`, one per line.
    pub(crate) fn read_log(&self, path: &str, phrase: &str, limit: usize) -> Result<String> {
        let Some(head) = self.resolve_head()? else { return Ok(String::new()) };
        let log = ["log", "--format=%h %as %s", "--no-follow", "-i", "--fixed-strings"];
        let filters = [format!("--grep={phrase}"), format!("--max-count={limit}")];
        let path = if path.is_empty() { "." } else { path };
        self.build_command(log)?.args(filters).args([&head, "--", path]).read_text()
    }

    /// Runs `git blame` on `lines`, with `content` as the current version of `path`.
    pub(crate) fn read_blame(
        &self,
        path: &str,
        content: &str,
        lines: RangeInclusive<usize>,
    ) -> Result<String> {
        let range = format!("-L{},{}", lines.start(), lines.end());
        let blame = ["blame", "-s", "--root", "--no-textconv", "--no-ignore-revs-file"];
        let options = ["--contents=-", &range, "--", path];
        self.build_command(blame)?.args(options).input(content).read_text()
    }

    /// The subjects that are usable as task texts, from the `count` commits up to `head`.
    pub(crate) fn list_task_subjects(
        &self,
        head: Option<&str>,
        count: usize,
    ) -> Result<Vec<String>> {
        let Some(head) = head else { return Ok(Vec::new()) };
        // A task's first commit may have been rebased away and pruned since.
        let log = self.build_command(["log", "--no-merges", "--format=%s", "--encoding=UTF-8"])?;
        let options = ["--ignore-missing", &format!("--max-count={count}"), head, "--"];
        Ok(log.args(options).read_text()?.lines().filter_map(to_task_text).collect())
    }

    /// Up to `count` recent small commits that have a usable subject and pass `is_eligible`.
    pub(crate) fn list_example_commits(
        &self,
        count: usize,
        is_eligible: impl Fn(&[FileChange]) -> Result<bool>,
    ) -> Result<Vec<ExampleCommit>> {
        let mut examples: Vec<ExampleCommit> = Vec::new();
        if self.resolve_head()?.is_none() {
            return Ok(examples);
        }
        let log = ["log", "--min-parents=1", "--max-parents=1", MAX_COUNT_OPTION, "--numstat"];
        let options = ["--encoding=UTF-8", "--format=%x00%H %s", "--relative", "--", "."];
        for record in self.build_command(log)?.args(options).read_text()?.split('\0') {
            let mut lines = record.lines();
            let header = lines.next().unwrap_or_default();
            let Some((id, subject)) = header.split_once(' ') else { continue };
            let counts = lines.flat_map(|line| line.split('\t').take(2));
            let line_count: usize = counts.filter_map(|count| count.parse::<usize>().ok()).sum();
            let Some(subject) = to_task_text(subject) else { continue };
            let is_duplicate = examples.iter().any(|example| example.subject == subject);
            if is_duplicate || !(1..=MAX_CHANGED_LINES).contains(&line_count) {
                continue;
            }
            let get_tree = |suffix| self.get_project_subtree(&TreeId::new(format!("{id}{suffix}")));
            let (from, to) = (get_tree("^^{tree}")?, get_tree("^{tree}")?);
            if !is_eligible(&self.diff_trees(&from, &to)?)? {
                continue;
            }
            let patch = self.create_patch(&from, &to)?;
            if patch.len() <= MAX_PATCH_BYTES {
                examples.push(ExampleCommit { subject, patch });
            }
            if examples.len() == count {
                break;
            }
        }
        Ok(examples)
    }
}

/// Strips a pull request suffix such as "(#123)", which cannot be inferred from a diff. Returns
/// `None` for a subject of fewer than three words.
fn to_task_text(subject: &str) -> Option<String> {
    let numbered = subject.strip_suffix(')').and_then(|text| text.rsplit_once(" (#"));
    let numbered = numbered.filter(|(_, number)| number.parse::<u32>().is_ok());
    let subject = numbered.map_or(subject, |(text, _)| text).trim();
    (subject.split_whitespace().count() >= 3).then(|| subject.to_owned())
}
