//! Signals from the commit history: files changed for similar reasons, recently, or together.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Signal, SignalScores};
use crate::search::corpus::Corpus;
use crate::search::history::{ChangedFile, CommitIndex};
use crate::search::index::Posting;
use crate::search::query::Query;
use crate::search::select_top_indices;
use crate::search::terms::{TermField, TermKind};
use crate::search::vocabulary::Bm25;

const MAX_SIMILAR_COMMITS: usize = 30;
/// The ages, in commits, at which a commit's weight is halved: in general, and for recency.
const HALF_WEIGHT_AGE: f32 = 1000.0;
const RECENT_HALF_WEIGHT_AGE: f32 = 20.0;
/// With this many commits, the history signals have half of their weight.
const SMOOTHING_COMMITS: usize = 20;
const MAX_TOP_FILES: usize = 5;

pub struct HistorySignals<'a> {
    history: Option<&'a CommitIndex>,
    /// Newest first.
    commits: Vec<WeightedCommit>,
}

struct WeightedCommit {
    /// The preferred files that the commit changed.
    files: Vec<usize>,
    /// The weight per file, which decreases with the number of files.
    file_weight: f32,
    /// `file_weight`, decayed by the commit's age.
    decayed_weight: f32,
}

impl<'a> HistorySignals<'a> {
    pub fn new(corpus: &Corpus, history: Option<&'a CommitIndex>) -> Self {
        let (mut by_path, mut by_name) = (FxHashMap::default(), FxHashMap::default());
        for file in corpus.file_indices() {
            let ChangedFile { path, name } = ChangedFile::from_path(&corpus.paths[file]);
            by_path.insert(path, file);
            by_name.entry(name).and_modify(|unique| *unique = None).or_insert(Some(file));
        }
        let find_file = |ChangedFile { path, name }: &ChangedFile| {
            by_path.get(path).copied().or_else(|| *by_name.get(name)?)
        };
        let mut commits = Vec::new();
        for (age, changed) in
            history.into_iter().flat_map(CommitIndex::iter_changed_files).enumerate()
        {
            let files = changed.iter().filter_map(find_file);
            let files: Vec<_> = files.filter(|&file| corpus.is_preferred(file)).collect();
            let file_weight = 1.0 / (files.len().max(1) as f32).sqrt();
            let decayed_weight = file_weight / (1.0 + age as f32 / HALF_WEIGHT_AGE);
            commits.push(WeightedCommit { files, file_weight, decayed_weight });
        }
        Self { history, commits }
    }

    /// Returns the normalized IDF of each query term among commit messages: 1 for a term that no
    /// message contains, and near 0 for one that most contain, such as "fix".
    pub fn measure_similarity(
        &self,
        query: &Query,
        signals: &mut SignalScores,
    ) -> Result<Vec<f32>> {
        let Some(CommitIndex { index, .. }) = self.history else {
            return Ok(vec![1.0; query.terms.len()]);
        };
        let lengths = index.part_lengths();
        let average = lengths.iter().sum::<u32>().max(1) as f32 / lengths.len() as f32;
        let compute_idf = |count| Bm25::compute_idf(count, lengths.len() + SMOOTHING_COMMITS);
        let [mut messages, mut subjects] = [(); 2].map(|()| vec![0.0; lengths.len()]);
        let mut commit_idfs = Vec::new();
        for (position, term) in query.terms.iter().enumerate() {
            let postings = index.read_postings(term.term)?;
            let idf = compute_idf(postings.len());
            commit_idfs.push(idf / compute_idf(0));
            let weight = term.compute_weight() * term.kind.weight() * idf;
            for Posting { part, count } in postings {
                let length = lengths[part as usize] as f32 / average;
                messages[part as usize] += weight * Bm25::DEFAULT.compute_tf(count as f32, length);
            }
            if term.in_title && term.kind != TermKind::Pair {
                // A subject usually starts with the component that it changes.
                let postings = index.read_postings(term.term.with_field(TermField::Name))?;
                let weight = compute_idf(postings.len()) / (1.0 + position as f32 / 10.0);
                postings.iter().for_each(|posting| subjects[posting.part as usize] += weight);
            }
        }
        self.score_files(&messages, &subjects, 1.0 - query.compute_length_factor(), signals);
        Ok(commit_idfs)
    }

    /// Scores the files that share a directory or commits with the top files by other signals.
    pub fn measure_neighbors(&self, signals: &mut SignalScores) {
        let corpus = signals.corpus;
        let is_preferred = |file| corpus.is_preferred(file);
        let top_files = select_top_indices(&signals.compute_scores(), MAX_TOP_FILES, is_preferred);
        let get_parent = |file: usize| corpus.paths[file].rsplit_once('/').map(|split| split.0);
        let ranks: Vec<_> = top_files.iter().copied().map(get_parent).zip(1_u8..).collect();
        let scores = corpus.file_indices().map(get_parent).map(|parent| {
            let siblings = ranks.iter().filter(|(directory, _)| *directory == parent);
            siblings.map(|&(_, rank)| 1.0 / f32::from(rank)).sum::<f32>().sqrt()
        });
        signals.set_scores(Signal::SameDirectory, scores);
        if let Some(&top_file) = top_files.first() {
            let rates = self.compute_cochange_rates(top_file, signals.create_zero_scores());
            signals.set_scores(Signal::ChangedTogether, rates.into_iter().map(f32::sqrt));
        }
    }

    /// Adds to `rates` the weighted fraction of `top_file`'s commits that also change each file.
    fn compute_cochange_rates(&self, top_file: usize, mut rates: Vec<f32>) -> Vec<f32> {
        let commits = self.commits.iter().filter(|commit| commit.files.contains(&top_file));
        let total = 2.0 + commits.clone().map(|commit| commit.decayed_weight).sum::<f32>();
        for commit in commits {
            let others = commit.files.iter().filter(|&&file| file != top_file);
            others.for_each(|&file| rates[file] += commit.decayed_weight / total);
        }
        rates
    }

    fn score_files(
        &self,
        messages: &[f32],
        subjects: &[f32],
        brevity: f32,
        signals: &mut SignalScores,
    ) {
        let [mut recent, mut recent_similar] = [(); 2].map(|()| signals.create_zero_scores());
        for (age, (commit, similarity)) in self.commits.iter().zip(messages).enumerate() {
            let age = age as f32 / RECENT_HALF_WEIGHT_AGE;
            for &file in &commit.files {
                recent[file] += commit.file_weight * (-age / 2.0).exp();
                recent_similar[file] += commit.file_weight * similarity.powi(2) / (1.0 + age);
            }
        }
        let commit_count = self.commits.len();
        let confidence = commit_count as f32 / (commit_count + SMOOTHING_COMMITS) as f32;
        let by_message = self.sum_commit_votes(messages, signals.create_zero_scores());
        let by_subject = self.sum_commit_votes(subjects, signals.create_zero_scores());
        for (signal, values, power, scale) in [
            (Signal::SimilarCommits, by_message, 0.5, confidence),
            (Signal::SimilarSubjects, by_subject, 1.0, confidence),
            (Signal::RecentSimilarCommits, recent_similar, 0.5, confidence),
            (Signal::RecentChanges, recent, 0.5, confidence * brevity),
        ] {
            let values = signals.normalize_scores(values).into_iter();
            signals.set_scores(signal, values.map(|value| scale * value.powf(power)));
        }
    }

    /// Adds the `similarity` of the most similar commits to the `votes` of their files.
    fn sum_commit_votes(&self, similarity: &[f32], mut votes: Vec<f32>) -> Vec<f32> {
        let has_files = |age: usize| !self.commits[age].files.is_empty();
        let ages = select_top_indices(similarity, MAX_SIMILAR_COMMITS, has_files);
        for (rank, age) in ages.into_iter().enumerate() {
            let vote = similarity[age] * self.commits[age].decayed_weight / (3.0 + rank as f32);
            self.commits[age].files.iter().for_each(|&file| votes[file] += vote);
        }
        votes
    }
}
