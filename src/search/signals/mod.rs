//! Ranking signals, and the weights that combine them into one score per file.

mod history;
mod names;
mod text;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::corpus::Corpus;
use super::history::CommitIndex;
use super::query::Query;
use history::HistorySignals;
pub(super) use names::FileNameIndex;

/// Multiplies the signals of a file that is not preferred.
const DEMOTION_FACTOR: f32 = 0.4;
/// The maximum normalized signal of a demoted file, relative to the best preferred file.
const MAX_RELATIVE_SCORE: f32 = 3.0;
const MAX_REASONS: usize = 3;

/// A signal is 0 for no evidence, and about 1 for the best-matching file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    Words,
    TitleWords,
    /// `TitleWords` scaled by the task's length, because the body of a long task may be noise.
    ReportTitle,
    Phrases,
    BestPart,
    BestParts,
    PartPhrases,
    FileName,
    #[serde(rename = "folder_name")]
    DirectoryName,
    Symbol,
    TitlePath,
    Path,
    Frame,
    SimilarCommits,
    SimilarSubjects,
    RecentSimilarCommits,
    RecentChanges,
    #[serde(rename = "same_folder")]
    SameDirectory,
    ChangedTogether,
}

impl Signal {
    /// Fitted to real changes by bench/find_fit.py, except for `TitlePath`.
    fn weight(self) -> f32 {
        match self {
            Self::Words => 0.72,
            Self::TitleWords => 0.81,
            Self::ReportTitle => 1.04,
            Self::Phrases => 0.54,
            Self::BestPart => 0.97,
            Self::BestParts => 0.64,
            Self::PartPhrases => 0.67,
            Self::FileName => 0.98,
            Self::DirectoryName => 0.70,
            Self::Symbol => 1.04,
            Self::TitlePath => 8.00,
            Self::Path => 0.68,
            Self::Frame => 0.97,
            Self::SimilarCommits => 0.62,
            Self::SimilarSubjects => 0.62,
            Self::RecentSimilarCommits => 0.85,
            Self::RecentChanges => 0.29,
            Self::SameDirectory => 0.95,
            Self::ChangedTogether => 0.91,
        }
    }

    /// Whether the signal counts only for a file that also has a primary signal.
    fn is_secondary(self) -> bool {
        matches!(self, Self::RecentChanges | Self::SameDirectory | Self::ChangedTogether)
    }
}

pub struct SignalScores<'a> {
    corpus: &'a Corpus,
    values: BTreeMap<Signal, Vec<f32>>,
    /// For each file, the query words that it matches and the query symbols that it defines.
    words: Vec<Vec<(f32, &'a str)>>,
    symbols: Vec<Vec<(f32, &'a str)>>,
    /// The score of each part of the index.
    pub part_scores: Vec<f32>,
}

impl<'a> SignalScores<'a> {
    pub fn compute(
        corpus: &'a Corpus,
        history: Option<&CommitIndex>,
        query: &Query<'a>,
    ) -> Result<Self> {
        let words = vec![Vec::new(); corpus.paths.len()];
        let (values, symbols) = (BTreeMap::new(), words.clone());
        let mut signals = Self { corpus, values, words, symbols, part_scores: Vec::new() };
        let history_signals = HistorySignals::new(corpus, history);
        let commit_idfs = history_signals.measure_similarity(query, &mut signals)?;
        text::measure_text(query, &commit_idfs, &mut signals)?;
        names::measure_names(query, &commit_idfs, &mut signals)?;
        history_signals.measure_neighbors(&mut signals);
        Ok(signals)
    }

    /// The score of each file. It is 0 for a file that has only secondary signals.
    pub fn compute_scores(&self) -> Vec<f32> {
        let compute_score = |file: usize| {
            if self.iter_file_signals(file).all(|(signal, _)| signal.is_secondary()) {
                return 0.0;
            }
            self.iter_file_signals(file).map(|(signal, value)| signal.weight() * value).sum()
        };
        self.corpus.file_indices().map(compute_score).collect()
    }

    /// The positive signals of `file`, after demotion.
    pub fn iter_file_signals(&self, file: usize) -> impl Iterator<Item = (Signal, f32)> {
        let factor = if self.corpus.is_preferred(file) { 1.0 } else { DEMOTION_FACTOR };
        let signals = self.values.iter().map(move |(&signal, row)| (signal, factor * row[file]));
        signals.filter(|&(_, value)| value > 0.0)
    }

    /// Strongest first.
    pub fn list_reasons(&self, file: usize) -> Vec<String> {
        let mut totals: BTreeMap<String, f32> = BTreeMap::new();
        for (signal, value) in self.iter_file_signals(file) {
            *totals.entry(self.format_reason(signal, file)).or_default() += signal.weight() * value;
        }
        let mut reasons: Vec<_> = totals.into_iter().collect();
        reasons.sort_by(|a, b| b.1.total_cmp(&a.1));
        reasons.into_iter().take(MAX_REASONS).map(|(reason, _)| reason).collect()
    }

    fn format_reason(&self, signal: Signal, file: usize) -> String {
        use Signal::*;
        match signal {
            Words | TitleWords | ReportTitle | Phrases | BestPart | BestParts | PartPhrases => {
                format!("matches {}", format_top_words(&self.words[file]))
            }
            Symbol => format!("defines {}", format_top_words(&self.symbols[file])),
            FileName | DirectoryName => "its path matches".into(),
            TitlePath | Path => "named in the task".into(),
            Frame => "in the traceback".into(),
            SimilarCommits | SimilarSubjects | RecentSimilarCommits => {
                "changed by similar commits".into()
            }
            RecentChanges => "changed lately".into(),
            SameDirectory => "in the directory of the best matches".into(),
            ChangedTogether => "often changes with the best match".into(),
        }
    }

    fn create_zero_scores(&self) -> Vec<f32> {
        vec![0.0; self.corpus.paths.len()]
    }

    /// Divides `values` by the highest value of a preferred file, or of any file if that is 0.
    fn normalize_scores(&self, values: Vec<f32>) -> Vec<f32> {
        let preferred = self.corpus.file_indices().filter(|&file| self.corpus.is_preferred(file));
        let overall_max = values.iter().copied().fold(f32::EPSILON, f32::max);
        let preferred_max = preferred.map(|file| values[file]).fold(0.0, f32::max);
        let divisor = if preferred_max > 0.0 { preferred_max } else { overall_max };
        values.into_iter().map(|value| (value / divisor).min(MAX_RELATIVE_SCORE)).collect()
    }

    fn set_scores(&mut self, signal: Signal, values: impl IntoIterator<Item = f32>) {
        self.values.insert(signal, values.into_iter().collect());
    }

    fn set_normalized_scores(&mut self, signal: Signal, values: Vec<f32>) {
        self.set_scores(signal, self.normalize_scores(values));
    }
}

fn format_top_words(words: &[(f32, &str)]) -> String {
    let mut words = words.to_vec();
    words.sort_by(|a, b| b.0.total_cmp(&a.0));
    words.iter().map(|(_, word)| *word).collect::<Vec<_>>().join(", ")
}

/// Adds `score` to `word` in `top`, which retains only the highest-scoring words.
fn record_top_word<'a>(top: &mut Vec<(f32, &'a str)>, score: f32, word: &'a str) {
    const MAX_WORDS: usize = 4;
    if let Some((total, _)) = top.iter_mut().find(|(_, other)| *other == word) {
        *total += score;
    } else if top.len() < MAX_WORDS {
        top.push((score, word));
    } else if let Some(lowest) = top.iter_mut().min_by(|a, b| a.0.total_cmp(&b.0))
        && lowest.0 < score
    {
        *lowest = (score, word);
    }
}
