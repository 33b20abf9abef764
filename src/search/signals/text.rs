//! Text signals: BM25 of the task's words and phrases, over files and over their parts.

use anyhow::Result;

use super::{Signal, SignalScores, record_top_word};
use crate::search::corpus::Corpus;
use crate::search::index::Posting;
use crate::search::query::Query;
use crate::search::terms::{TermField, TermKind};
use crate::search::vocabulary::Bm25;

const FILE_BM25: Bm25 = Bm25 { saturation: 2.0, length_penalty: 0.75 };
const PART_BM25: Bm25 = Bm25 { saturation: 1.2, length_penalty: 0.5 };
/// The weight of a name match in a part, relative to at most 1 for a word in its text.
const NAME_WEIGHTS: [(TermField, f32); 2] = [(TermField::Name, 0.5), (TermField::Scope, 0.3)];
const MAX_SCORED_PARTS: usize = 5;

/// `commit_idfs` scales each of the query's terms.
pub fn measure_text<'a>(
    query: &Query<'a>,
    commit_idfs: &[f32],
    signals: &mut SignalScores<'a>,
) -> Result<()> {
    let (corpus, index) = (signals.corpus, &signals.corpus.index);
    let lengths = LengthStatistics::from_corpus(corpus);
    let [mut words, mut title, mut phrases] = [(); 3].map(|()| signals.create_zero_scores());
    let [mut parts, mut part_phrases] = [(); 2].map(|()| vec![0.0; index.part_lengths().len()]);
    for (term, commit_idf) in query.terms.iter().zip(commit_idfs) {
        let postings = index.read_postings(term.term)?;
        let totals = index.count_by_document(&postings);
        let part_idf = lengths.compute_part_idf(corpus, &postings);
        let idf = corpus.compute_idf(totals.iter().map(|&(file, _)| file)).midpoint(part_idf);
        let (is_phrase, term_weight) = (term.kind == TermKind::Pair, term.compute_weight());
        for (file, count) in totals {
            let tf = FILE_BM25.compute_tf(count as f32, lengths.relative_file_lengths[file]);
            let score = commit_idf * idf * tf;
            if is_phrase {
                phrases[file] += term_weight * score;
            } else {
                words[file] += term_weight * score;
                title[file] += f32::from(term.in_title) * score;
                record_top_word(&mut signals.words[file], term_weight * score, term.source);
            }
        }
        let weight = commit_idf * term_weight * part_idf;
        for Posting { part, count } in postings {
            let length = index.part_lengths()[part as usize] as f32 / lengths.average_part_length;
            let score = weight * PART_BM25.compute_tf(count as f32, length);
            parts[part as usize] += term.kind.weight() * score;
            part_phrases[part as usize] += f32::from(is_phrase) * score;
        }
        for (field, field_weight) in NAME_WEIGHTS.into_iter().filter(|_| !is_phrase) {
            for posting in index.read_postings(term.term.with_field(field))? {
                parts[posting.part as usize] += field_weight * weight;
            }
        }
    }
    let (title, length_factor) = (signals.normalize_scores(title), query.compute_length_factor());
    signals.set_scores(Signal::ReportTitle, title.iter().map(|score| score * length_factor));
    signals.set_scores(Signal::TitleWords, title);
    signals.set_normalized_scores(Signal::Words, words);
    signals.set_normalized_scores(Signal::Phrases, phrases);
    signals.set_normalized_scores(Signal::BestPart, sum_top_parts::<1>(corpus, &parts));
    let top_parts = sum_top_parts::<MAX_SCORED_PARTS>(corpus, &parts);
    signals.set_normalized_scores(Signal::BestParts, top_parts);
    signals.set_normalized_scores(Signal::PartPhrases, sum_top_parts::<1>(corpus, &part_phrases));
    signals.part_scores = parts;
    Ok(())
}

/// For each file, sums the `N` highest part `scores`, each divided by its rank.
fn sum_top_parts<const N: usize>(corpus: &Corpus, scores: &[f32]) -> Vec<f32> {
    let sum_file_parts = |file: usize| {
        let mut best = [0.0; N];
        for &score in &scores[corpus.index.get_part_range(file)] {
            if score > best[N - 1] {
                best[N - 1] = score;
                best.sort_by(|a, b| b.total_cmp(a));
            }
        }
        best.iter().zip(1_u8..).map(|(score, rank)| score / f32::from(rank)).sum()
    };
    corpus.file_indices().map(sum_file_parts).collect()
}

/// Averages include only the preferred files, so that many fixtures do not skew them.
struct LengthStatistics {
    relative_file_lengths: Vec<f32>,
    average_part_length: f32,
    part_count: usize,
}

impl LengthStatistics {
    fn from_corpus(corpus: &Corpus) -> Self {
        let index = &corpus.index;
        let get_length = |file: usize| {
            index.part_lengths()[index.get_part_range(file)].iter().sum::<u32>() as f32
        };
        let preferred = corpus.file_indices().filter(|&file| corpus.is_preferred(file));
        let total = preferred.clone().map(get_length).sum::<f32>().max(1.0);
        let part_counts = preferred.clone().map(|file| index.get_part_range(file).len());
        let part_count = part_counts.sum::<usize>().max(1);
        let average = total / preferred.count().max(1) as f32;
        let lengths = corpus.file_indices().map(get_length);
        let relative_file_lengths = lengths.map(|length| length / average).collect();
        Self { relative_file_lengths, average_part_length: total / part_count as f32, part_count }
    }

    fn compute_part_idf(&self, corpus: &Corpus, postings: &[Posting]) -> f32 {
        let files = postings.iter().map(|posting| corpus.index.get_document(posting.part));
        Bm25::compute_idf(files.filter(|&file| corpus.is_preferred(file)).count(), self.part_count)
    }
}
