//! Ranks a project's files and definitions for a task, without a model.

mod corpus;
mod document;
mod history;
mod index;
mod query;
mod role;
mod signals;
mod terms;
pub(crate) mod vocabulary;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;
use tracing::debug;

use crate::repo::{Repo, TreeId};
use crate::syntax::Definition;
use crate::{Progress, SilentProgress};
use corpus::Corpus;
use history::CommitIndex;
use index::SegmentStore;
use query::Query;
use role::{FileRole, get_subject_name, is_code};
pub use signals::Signal;
use signals::{FileNameIndex, SignalScores};
pub(crate) use terms::{Term, TermKind, TermSplitter};
pub(crate) use vocabulary::Bm25;

const MAX_DEFINITIONS_PER_HIT: usize = 3;
const MAX_COVERED_HITS: usize = 3;
const MAX_TESTS: usize = 5;
const SAME_NAME_WEIGHT: f32 = 2.0;

#[derive(Clone, Debug, Default)]
pub struct Ranking {
    /// Best first.
    pub files: Vec<SearchHit>,
    /// Existing test files that cover the top hits.
    pub tests: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SearchHit {
    pub path: String,
    pub score: f32,
    /// Why the file matches, strongest reason first.
    pub reasons: Vec<String>,
    /// Best first; for a plain text file, the best line ranges.
    pub definitions: Vec<Definition>,
    /// `score` is the weighted sum of these.
    pub signals: BTreeMap<Signal, f32>,
}

/// The `limit` files of `tree` that `task` is most likely about.
pub(crate) fn rank_files(repo: &Repo, tree: &TreeId, task: &str, limit: usize) -> Result<Ranking> {
    rank_files_with_progress(repo, tree, task, limit, &SilentProgress)
}

/// Like [`rank_files`], and reports the progress of indexing.
pub(crate) fn rank_files_with_progress(
    repo: &Repo,
    tree: &TreeId,
    task: &str,
    limit: usize,
    progress: &dyn Progress,
) -> Result<Ranking> {
    let query = Query::new(task);
    let run_search = |[files, head, commits]: &[SegmentStore; 3]| {
        let (corpus, history) = rayon::join(
            || Corpus::open(repo, tree, files, progress),
            || CommitIndex::open(repo, head, commits),
        );
        compute_ranking(corpus?, history.as_ref(), &query, limit)
    };
    let stores =
        ["files", "head", "commits"].map(|name| SegmentStore::new(&repo.kova_directory(), name));
    // The index may be corrupt or its disk full, so the retry uses a temporary index.
    run_search(&stores).or_else(|error| {
        debug!(%error, "search failed: retrying with a temporary index");
        stores.iter().for_each(SegmentStore::clear);
        run_search(&[(); 3].map(|()| SegmentStore::new_temporary()))
    })
}

fn compute_ranking(
    corpus: Corpus,
    history: Option<&CommitIndex>,
    query: &Query,
    limit: usize,
) -> Result<Ranking> {
    let title = query.lines.first().copied().unwrap_or_default();
    let names = FileNameIndex::new(&corpus.paths);
    let named: Vec<_> = names.find_mentions(title).flat_map(|(_, files)| files).collect();
    let corpus = corpus.with_preferred_files(FileRole::from_task_title(title), &named);
    let signals = SignalScores::compute(&corpus, history, query)?;
    let scores = signals.compute_scores();
    let create_hit = |file: usize| {
        Ok(SearchHit {
            path: corpus.paths[file].clone(),
            score: scores[file],
            reasons: signals.list_reasons(file),
            definitions: select_top_definitions(&corpus, file, &signals.part_scores)?,
            signals: signals.iter_file_signals(file).collect(),
        })
    };
    let files = select_top_indices(&scores, limit, |file| !corpus.is_secret(file));
    let files = files.into_iter().map(create_hit).collect::<Result<Vec<_>>>()?;
    Ok(Ranking { tests: find_covering_tests(&corpus, &files, &scores)?, files })
}

fn select_top_definitions(
    corpus: &Corpus,
    file: usize,
    part_scores: &[f32],
) -> Result<Vec<Definition>> {
    let parts = corpus.read_part_definitions(file)?;
    let mut definitions: Vec<Definition> = Vec::new();
    let scores = &part_scores[corpus.index.get_part_range(file)];
    for index in select_top_indices(scores, usize::MAX, |_| true) {
        let part = &parts[index];
        let has_overlap = |other: &Definition| {
            other.start_line <= part.end_line && part.start_line <= other.end_line
        };
        if definitions.len() < MAX_DEFINITIONS_PER_HIT && !definitions.iter().any(has_overlap) {
            definitions.push(part.clone());
        }
    }
    Ok(definitions)
}

/// The indices of the `limit` highest positive `scores` that pass `filter`, best first.
fn select_top_indices(scores: &[f32], limit: usize, filter: impl Fn(usize) -> bool) -> Vec<usize> {
    let indices = (0..scores.len()).filter(|&index| scores[index] > 0.0 && filter(index));
    let mut best: Vec<_> = indices.collect();
    let compare = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
    if limit < best.len() {
        best.select_nth_unstable_by(limit, compare);
        best.truncate(limit);
    }
    best.sort_unstable_by(compare);
    best
}

/// A test covers a hit if it has the same subject name or uses the hit's top definitions.
/// `relevance`, the score of each file, is added to the scores of those tests.
fn find_covering_tests(
    corpus: &Corpus,
    hits: &[SearchHit],
    relevance: &[f32],
) -> Result<Vec<String>> {
    let paths = &corpus.paths;
    let is_test = |&file: &usize| corpus.roles[file] == FileRole::Test && is_code(&paths[file]);
    let tests = corpus.file_indices().filter(is_test);
    let tests: Vec<_> = tests.map(|file| (file, get_subject_name(&paths[file]))).collect();
    let mut scores = vec![0.0; paths.len()];
    for (rank, hit) in hits.iter().take(MAX_COVERED_HITS).enumerate() {
        let weight = 1.0 / (1.0 + rank as f32);
        let name = get_subject_name(&hit.path);
        for &(file, _) in tests.iter().filter(|(_, subject)| *subject == name) {
            let overlap = compute_directory_overlap(&paths[file], &hit.path);
            scores[file] += weight * (SAME_NAME_WEIGHT + overlap);
        }
        for definition in &hit.definitions {
            let Some(name) = Term::from_identifier(&definition.name) else { continue };
            let mut files = corpus.find_files_with_term(name)?;
            files.retain(is_test);
            files.iter().for_each(|&file| scores[file] += weight / files.len() as f32);
        }
    }
    for (score, relevance) in scores.iter_mut().zip(relevance).filter(|(score, _)| **score > 0.0) {
        *score += relevance / hits[0].score;
    }
    let files = select_top_indices(&scores, MAX_TESTS, |_| true);
    Ok(files.into_iter().map(|file| paths[file].clone()).collect())
}

/// The fraction of the directory names in the path `code` that also occur in the path `test`.
fn compute_directory_overlap(test: &str, code: &str) -> f32 {
    let parents = code.rsplit('/').skip(1);
    let shared = parents.clone().filter(|parent| test.split('/').any(|name| name == *parent));
    shared.count() as f32 / parents.count().max(1) as f32
}
