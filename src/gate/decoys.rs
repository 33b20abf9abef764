//! Selects decoys: tasks that the evidence was not written for.

use std::collections::BTreeSet;

use crate::search::TermSplitter;
use crate::search::vocabulary::{TermCounts, Vocabulary, count_terms};

/// An unrelated task outranks this many decoys with probability 1/20.
pub const DECOY_COUNT: usize = 19;
const SIMILAR_DECOY_COUNT: usize = 3;
/// Enough commits to include some for most parts of a project.
pub const MAX_DECOY_COMMITS: usize = 1000;

/// The fallback for a project with too little history.
const BUILT_IN_DECOYS: [&str; DECOY_COUNT + 3] = [
    "Retry requests that time out",
    "Fix a crash on empty input",
    "Add a verbose option",
    "Update the installation instructions",
    "Remove an unused function",
    "Cache results between calls",
    "Handle spaces in file names",
    "Sort the output by name",
    "Improve an error message",
    "Rename a confusing variable",
    "Add tests for the parser",
    "Upgrade the test dependencies",
    "Return early when nothing changed",
    "Support negative numbers",
    "Fix an off-by-one error",
    "Read settings from the environment",
    "Close the file after writing",
    "Split a long function",
    "Reject duplicate entries",
    "Change the default limit",
    "Log slow database queries",
    "Convert dates to local time",
];

/// Selects `DECOY_COUNT` decoys that are not similar to `task`, preferring those in `history`.
pub fn select_decoys<'a>(task: &str, history: &'a [String]) -> Vec<&'a str> {
    list_decoy_candidates(task, history).take(DECOY_COUNT).collect()
}

/// Selects the decoys that share the most rare terms with `evidence`. Any task about the same part
/// of the project fits a change fairly well, and the real task should fit better than those.
pub fn select_similar_decoys<'a>(
    task: &str,
    history: &'a [String],
    evidence: &str,
) -> Vec<&'a str> {
    let (mut splitter, mut vocabulary) = (TermSplitter::default(), Vocabulary::default());
    let candidates = list_decoy_candidates(task, history);
    let decoys: Vec<_> = candidates.map(|text| (text, count_terms(text, &mut splitter))).collect();
    decoys.iter().for_each(|(_, terms)| vocabulary.add_passage(terms));
    let evidence_terms = count_terms(evidence, &mut TermSplitter::default());
    let compute_score = |terms: &TermCounts| {
        let shared = terms.iter().filter(|(term, _)| evidence_terms.contains_key(term));
        let weights = shared.map(|(term, usage)| vocabulary.compute_weight(*term, usage.kind));
        weights.sum::<f32>() / (terms.len().max(1) as f32).sqrt()
    };
    let mut ranked: Vec<_> =
        decoys.iter().map(|(decoy, terms)| (compute_score(terms), *decoy)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().take(SIMILAR_DECOY_COUNT).map(|(_, decoy)| decoy).collect()
}

fn list_decoy_candidates<'a>(task: &str, history: &'a [String]) -> impl Iterator<Item = &'a str> {
    let mut seen = BTreeSet::new();
    let candidates = history.iter().map(String::as_str).chain(BUILT_IN_DECOYS);
    candidates.filter(move |decoy| !is_similar_text(task, decoy) && seen.insert(*decoy))
}

/// Whether the Jaccard similarity of the two word sets exceeds 1/2.
pub fn is_similar_text(left: &str, right: &str) -> bool {
    let to_words = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.map(str::to_lowercase).collect()
    };
    let (left, right) = (to_words(left), to_words(right));
    2 * left.intersection(&right).count() > left.union(&right).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn select_decoys_excludes_task_and_duplicates() {
        let history = ["Add a quiet flag", "Retry uploads that time out.", "Add a quiet flag"];
        let history = history.map(String::from);
        let decoys = select_decoys("retry uploads that time out", &history);
        assert_eq!(decoys[..2], ["Add a quiet flag", "Fix a crash on empty input"]);
        assert_eq!(decoys.len(), DECOY_COUNT);
    }
}
