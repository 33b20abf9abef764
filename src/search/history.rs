//! Indexes recent commits by their messages.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::index::{self, Document, DocumentPart, DocumentSink, InvertedIndex, SegmentStore};
use super::terms::{Term, TermField, TermSplitter};
use crate::repo::{CommitDetails, Repo};

const MAX_COMMITS: usize = 4000;
/// A commit that changes more files is weak evidence for each of them.
const MAX_CHANGED_FILES: usize = 20;

/// A commit is identified by its age, where 0 is the newest. Each is one part of the index.
pub struct CommitIndex {
    pub index: InvertedIndex<Vec<ChangedFile>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: Term,
    /// Identifies the file after it has moved to another directory.
    pub name: Term,
}

impl ChangedFile {
    pub fn from_path(path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap_or(path);
        Self { path: Term::from_text(path), name: Term::from_text(name) }
    }
}

impl CommitIndex {
    /// Returns `None` if there are no commits, or a partial clone lacks their trees. The store
    /// `head` caches the list of commit ids, and `commits` caches their documents.
    pub fn open(repo: &Repo, head: &SegmentStore, commits: &SegmentStore) -> Option<Self> {
        let retry_uncached = |error| {
            tracing::debug!(%error, "history failed: retrying with a temporary index");
            head.clear();
            Self::load(repo, &SegmentStore::new_temporary(), &SegmentStore::new_temporary())
        };
        Self::load(repo, head, commits).or_else(retry_uncached).ok()
    }

    /// The files that each commit changed.
    pub fn iter_changed_files(&self) -> impl Iterator<Item = &[ChangedFile]> {
        let ages = 0..self.index.part_lengths().len();
        ages.map(|age| self.index.get_summary(age).map(Vec::as_slice).unwrap_or_default())
    }

    fn load(repo: &Repo, head: &SegmentStore, commits: &SegmentStore) -> Result<Self> {
        let list = load_recent_commits(repo, head)?;
        let ids: Vec<_> = str::from_utf8(&list)?.lines().collect();
        let keys: Vec<_> = ids.iter().map(|id| index::compute_key(id)).collect();
        let index = InvertedIndex::open(commits, &keys, |missing, sink| {
            index_commits(repo, &ids, missing, sink)
        })?;
        Ok(Self { index })
    }
}

/// Caches the list as a document, because walking the history takes longer than a search.
fn load_recent_commits(repo: &Repo, store: &SegmentStore) -> Result<Vec<u8>> {
    let key = index::compute_key(&repo.compute_history_id()?);
    let index = InvertedIndex::open(store, &[key], |_, sink| {
        let details = repo.list_recent_commits(MAX_COMMITS)?.join("\n").into_bytes();
        sink(vec![(0, Document { summary: (), details, parts: Vec::new() })])
    })?;
    index.read_details(0)
}

fn index_commits(
    repo: &Repo,
    ids: &[&str],
    missing: &[usize],
    sink: DocumentSink<Vec<ChangedFile>>,
) -> Result<()> {
    let commits = repo.read_commit_details(&Vec::from_iter(missing.iter().map(|&age| ids[age])))?;
    ensure!(commits.len() == missing.len(), "git log omitted some of the requested commits");
    let mut splitter = TermSplitter::default();
    let documents = commits.iter().map(|commit| create_document(commit, &mut splitter));
    sink(missing.iter().copied().zip(documents).collect())
}

fn create_document<'a>(
    commit: &'a CommitDetails,
    splitter: &mut TermSplitter<'a>,
) -> Document<Vec<ChangedFile>> {
    let subject = crate::text::get_first_line(&commit.message);
    let terms = splitter.iter_field_terms(subject, TermField::Name).collect();
    let part = DocumentPart::from_text(&commit.message, terms, splitter);
    let paths = if commit.paths.len() > MAX_CHANGED_FILES { &[] } else { commit.paths.as_slice() };
    let summary = paths.iter().map(|path| ChangedFile::from_path(path)).collect();
    Document { summary, details: Vec::new(), parts: vec![part] }
}
