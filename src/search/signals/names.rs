//! Signals from names: the task's terms in paths, its symbols among definitions, and the paths that
//! it mentions in text or in a traceback.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Signal, SignalScores, record_top_word};
use crate::search::query::Query;
use crate::search::terms::{Term, TermField, TermSplitter, is_identifier_char};

pub fn measure_names<'a>(
    query: &Query<'a>,
    commit_idfs: &[f32],
    signals: &mut SignalScores<'a>,
) -> Result<()> {
    let terms = query.terms.iter().zip(commit_idfs);
    let weights = Vec::from_iter(terms.map(|(term, idf)| (term.term, term.compute_weight() * idf)));
    let paths = signals.corpus.paths.iter().map(|path| path.rsplit_once('/').unwrap_or(("", path)));
    let stems = paths.clone().map(|(_, name)| name.rsplit_once('.').map_or(name, |(stem, _)| stem));
    // One word of a long file name is weaker evidence than a complete short name.
    let files = score_names(&weights, stems, |word_count| 1.0 / word_count.sqrt(), signals);
    let directories = score_names(&weights, paths.map(|(parent, _)| parent), |_| 1.0, signals);
    let directories = signals.normalize_scores(directories);
    signals.set_normalized_scores(Signal::FileName, files);
    signals.set_scores(Signal::DirectoryName, directories.into_iter().map(f32::sqrt));
    measure_mentions(query, signals);
    measure_symbols(query, signals)
}

/// Scores `names`, one per file. `scale` maps a name's word count to the factor for a match.
fn score_names<'a>(
    weights: &[(Term, f32)],
    names: impl Iterator<Item = &'a str>,
    scale: fn(f32) -> f32,
    signals: &SignalScores,
) -> Vec<f32> {
    let mut matches = FxHashMap::from_iter(weights.iter().map(|&(term, _)| (term, Vec::new())));
    let mut splitter = TermSplitter::default();
    for (file, name) in names.enumerate() {
        let mut terms = splitter.collect_terms(name);
        terms.sort_unstable();
        terms.dedup();
        for term in &terms {
            matches.entry(*term).and_modify(|files| files.push((file, scale(terms.len() as f32))));
        }
    }
    let mut scores = signals.create_zero_scores();
    for (term, weight) in weights {
        let idf = signals.corpus.compute_idf(matches[term].iter().map(|&(file, _)| file));
        matches[term].iter().for_each(|&(file, factor)| scores[file] += weight * idf * factor);
    }
    scores
}

/// A symbol has less weight if many files define it or contain its word.
fn measure_symbols<'a>(query: &Query<'a>, signals: &mut SignalScores<'a>) -> Result<()> {
    let corpus = signals.corpus;
    let mut scores = signals.create_zero_scores();
    for &(name, count) in &query.symbols {
        let symbol = Term::from_text(name).with_field(TermField::Symbol);
        let definers = corpus.find_files_with_term(symbol)?;
        let Some(word) = Term::from_identifier(name).filter(|_| !definers.is_empty()) else {
            continue;
        };
        let idf = corpus.compute_idf(corpus.find_files_with_term(word)?) / corpus.compute_idf([]);
        let file_count = definers.iter().filter(|&&file| corpus.is_preferred(file)).count().max(1);
        let score = 2.0 * count / (count + 1.0) * idf.sqrt() / file_count as f32;
        for file in definers {
            scores[file] += score;
            record_top_word(&mut signals.symbols[file], score, name);
        }
    }
    signals.set_scores(Signal::Symbol, scores.into_iter().map(f32::sqrt));
    Ok(())
}

/// Scores the files that the task names by path.
fn measure_mentions(query: &Query, signals: &mut SignalScores) {
    let names = FileNameIndex::new(&signals.corpus.paths);
    let [mut in_title, mut in_body, mut in_frames] = [(); 3].map(|()| signals.create_zero_scores());
    let (mut frames, mut is_innermost_last) = (Vec::new(), false);
    for (index, line) in query.lines.iter().enumerate() {
        for (path, files) in names.find_mentions(line) {
            if index == 0 {
                distribute_score(&mut in_title, &files, 1.0);
            } else if is_stack_frame(line, path) {
                is_innermost_last |= path.ends_with(".py");
                frames.push(files);
            } else {
                distribute_score(&mut in_body, &files, 1.0);
            }
        }
    }
    if is_innermost_last {
        frames.reverse();
    }
    frames.dedup();
    for (depth, files) in frames.iter().enumerate() {
        distribute_score(&mut in_frames, files, 1.0 / (1.0 + depth as f32));
    }
    signals.set_scores(Signal::TitlePath, in_title);
    signals.set_scores(Signal::Path, in_body);
    signals.set_scores(Signal::Frame, in_frames);
}

pub struct FileNameIndex<'a> {
    paths: &'a [String],
    by_name: FxHashMap<&'a str, Vec<usize>>,
}

impl<'a> FileNameIndex<'a> {
    pub fn new(paths: &'a [String]) -> Self {
        let mut by_name: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for (file, path) in paths.iter().enumerate() {
            by_name.entry(path.rsplit('/').next().unwrap_or(path)).or_default().push(file);
        }
        Self { paths, by_name }
    }

    /// Each path in `line`, with the files that share the most trailing components with it.
    pub fn find_mentions<'line>(
        &self,
        line: &'line str,
    ) -> impl Iterator<Item = (&'line str, Vec<usize>)> {
        let tokens = line.split(|c| !is_identifier_char(c) && !"./\\-".contains(c));
        // A bare word is not a path, even if a script is named `build`.
        let is_path = |token: &&str| token.contains(['.', '/']) || token.ends_with("file");
        tokens.map(|token| token.trim_end_matches('.')).filter(is_path).filter_map(|token| {
            let names = token.rsplit(['/', '\\']);
            let files = self.by_name.get(names.clone().next()?)?.iter().copied();
            let count_shared = |file: usize| {
                self.paths[file].rsplit('/').zip(names.clone()).take_while(|(a, b)| a == b).count()
            };
            let max_shared = files.clone().map(count_shared).max()?;
            Some((token, files.filter(|&file| count_shared(file) == max_shared).collect()))
        })
    }
}

fn is_stack_frame(line: &str, path: &str) -> bool {
    let Some((before, after)) = line.split_once(path) else { return false };
    let has_line_number =
        after.strip_prefix(':').is_some_and(|tail| tail.starts_with(char::is_numeric));
    let is_python = before.contains("File ") || after.starts_with(" in ") && after.contains('(');
    has_line_number || is_python && path.ends_with(".py")
}

/// Divides `score` equally among `files`. A file with a higher score retains it.
fn distribute_score(scores: &mut [f32], files: &[usize], score: f32) {
    for &file in files {
        scores[file] = scores[file].max(score / files.len() as f32);
    }
}
