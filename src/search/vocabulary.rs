//! BM25 term weighting: term frequency (TF) and inverse document frequency (IDF).

use std::collections::{BTreeMap, HashMap};

use super::terms::{Term, TermKind, TermSplitter};

#[derive(Clone, Copy)]
pub struct Bm25 {
    /// k1: the higher it is, the more slowly the score saturates with repeated occurrences.
    pub saturation: f32,
    /// b: the strength of length normalization, from 0 to 1.
    pub length_penalty: f32,
}

impl Bm25 {
    pub const DEFAULT: Self = Self { saturation: 1.2, length_penalty: 0.75 };

    /// The weight of a term that occurs in `match_count` of `total` texts.
    pub fn compute_idf(match_count: usize, total: usize) -> f32 {
        (1.0 + (total.saturating_sub(match_count) as f32 + 0.5) / (match_count as f32 + 0.5)).ln()
    }

    /// From 0 to 1. `relative_length` is the text's length divided by the average length.
    pub fn compute_tf(self, count: f32, relative_length: f32) -> f32 {
        let length = 1.0 - self.length_penalty + self.length_penalty * relative_length;
        count / (count + self.saturation * length)
    }
}

pub type TermCounts<'text> = BTreeMap<Term, TermUsage<'text>>;

pub struct TermUsage<'text> {
    pub kind: TermKind,
    /// The identifier in which the term first occurs.
    pub source: &'text str,
    pub count: f32,
}

pub fn count_terms<'text>(
    text: &'text str,
    splitter: &mut TermSplitter<'text>,
) -> TermCounts<'text> {
    let mut terms = TermCounts::new();
    splitter.visit_terms(text, |term, kind, source| {
        terms.entry(term).or_insert(TermUsage { kind, source, count: 0.0 }).count += 1.0;
    });
    terms
}

/// Whether `text` has two or half of the words of `question`. A single match can be coincidence.
pub fn is_relevant(question: &str, text: &str) -> bool {
    let mut question_terms = count_terms(question, &mut TermSplitter::default());
    let text_terms = count_terms(text, &mut TermSplitter::default());
    question_terms.retain(|_, usage| usage.kind == TermKind::Word);
    let shared_count = question_terms.keys().filter(|term| text_terms.contains_key(term)).count();
    shared_count >= 2 || 2 * shared_count >= question_terms.len()
}

#[derive(Default)]
pub struct Vocabulary {
    passage_frequencies: HashMap<Term, usize>,
    passage_count: usize,
}

impl Vocabulary {
    pub fn add_passage(&mut self, passage: &TermCounts) {
        passage.keys().for_each(|&term| *self.passage_frequencies.entry(term).or_default() += 1);
        self.passage_count += 1;
    }

    /// 1 for a word that occurs in at most one passage, and near 0 for one that occurs in most.
    pub fn compute_weight(&self, term: Term, kind: TermKind) -> f32 {
        let compute_idf = |match_count| Bm25::compute_idf(match_count, self.passage_count);
        let match_count = self.passage_frequencies.get(&term).copied().unwrap_or(1);
        compute_idf(match_count) / compute_idf(1) * kind.weight()
    }
}
