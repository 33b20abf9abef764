//! Finds the excerpts that an answer cites, and derives its confidence from them.

use std::collections::{BTreeMap, BTreeSet};

use regex::regex;
use serde::Serialize;

use super::evidence::{SourceEvidence, is_plain_word};
use crate::pipeline::Confidence;
use crate::plan::contains_word;
use crate::research::Excerpt;
use crate::search::vocabulary::{TermCounts, Vocabulary, count_terms, is_relevant};
use crate::search::{TermKind, TermSplitter};
use crate::syntax::Language;

const OFF_TOPIC_WARNING: &str = "kova found no source about this, so nothing is cited";
const UNCITED_WARNING: &str = "the answer cites none of the source that the model was shown";
const ONLY_MATCHED_WARNING: &str =
    "the model cited nothing, so kova matched its words to the source";
const UNCONFIRMED_WARNING: &str = "the answer shares too few of its words with the cited source";

/// The weight of terms that a sentence must share with an excerpt. A term in one passage weighs 1.
const MIN_SHARED_WEIGHT: f32 = 1.5;
/// Unless the answer names the excerpt, they must also be this fraction of the sentence's weight.
const MIN_SHARED_FRACTION: f32 = 0.3;

#[derive(Serialize)]
pub struct SourceRange {
    pub path: String,
    pub start_line: usize,
    pub end_line: usize,
    pub name: Option<String>,
    pub uncommitted: bool,
}

#[derive(Serialize)]
pub struct Citation {
    #[serde(flatten)]
    pub range: SourceRange,
    /// Whether kova matched it by `shared_words` because the model did not cite it.
    pub matched: bool,
    /// The answer's rare words that are in these lines. Empty if the model only named them.
    pub shared_words: Vec<String>,
}

pub struct CitationAnalysis {
    pub citations: Vec<Citation>,
    pub confidence: Confidence,
    /// The reasons for a reduced `confidence`.
    pub warnings: Vec<String>,
}

/// The model's input and the project's paths, which an answer is checked against.
pub struct CitationContext<'a> {
    pub question: &'a str,
    pub source: &'a SourceEvidence,
    /// The excerpts in the prompt.
    pub excerpts: &'a [&'a Excerpt],
    /// The entire prompt. `None` for code generation or a review, which introduce new names.
    pub model_input: Option<&'a str>,
    /// The paths of the packs and of the schema's source files.
    pub knowledge_paths: Vec<String>,
    pub project_paths: Vec<String>,
}

/// High confidence requires an excerpt that the answer both names and shares words with.
pub fn analyze_citations(answer: &str, context: &CitationContext) -> CitationAnalysis {
    // If the project has nothing relevant, a model tends to describe the excerpts anyway.
    let is_on_topic = |excerpt: &&Excerpt| is_relevant(context.question, &excerpt.render_plain());
    let is_off_topic = context.model_input.is_some() && !context.excerpts.iter().any(is_on_topic);
    let citations = if is_off_topic { Vec::new() } else { find_citations(answer, context) };
    let uncited_warning = if is_off_topic { OFF_TOPIC_WARNING } else { UNCITED_WARNING };
    let is_only_matched = citations.iter().all(|citation| citation.matched);
    let (base_confidence, warning) = match &citations[..] {
        [] if context.knowledge_paths.is_empty() => (Confidence::Low, Some(uncited_warning)),
        [] => (Confidence::Medium, Some(uncited_warning)),
        _ if citations.iter().any(Citation::is_confirmed) => (Confidence::High, None),
        _ if is_only_matched => (Confidence::Medium, Some(ONLY_MATCHED_WARNING)),
        _ => (Confidence::Medium, Some(UNCONFIRMED_WARNING)),
    };
    let (unread, nonexistent) = find_unsupported_mentions(answer, context);
    let confidence = match base_confidence {
        _ if unread.is_empty() && nonexistent.is_empty() => base_confidence,
        Confidence::High if nonexistent.is_empty() => Confidence::Medium,
        _ => Confidence::Low,
    };
    let warnings = nonexistent.into_iter().chain(unread).chain(warning.map(Into::into)).collect();
    CitationAnalysis { citations, confidence, warnings }
}

/// Returns warnings for the paths and names that the model did not read, and for nonexistent paths.
fn find_unsupported_mentions(
    answer: &str,
    context: &CitationContext,
) -> (BTreeSet<String>, BTreeSet<String>) {
    let (mut unread, mut nonexistent) = (BTreeSet::new(), BTreeSet::new());
    for file in find_file_mentions(answer) {
        let FileMention { raw_text, path, .. } = file;
        let is_in = |paths: &[String]| paths.iter().any(|path| file.matches_path(path));
        let is_in_prompt = context.excerpts.iter().any(|excerpt| file.is_within_excerpt(excerpt));
        if is_in_prompt || is_in(&context.knowledge_paths) {
            continue;
        } else if is_in(&context.project_paths) {
            unread.insert(format!("the answer cites {raw_text}, which the model did not read"));
        } else if path.contains('/') && Language::from_path(path).is_some() {
            nonexistent.insert(format!("the answer names {path}, which is not in the project"));
        }
    }
    let is_unread =
        |name: &&str| context.model_input.is_some_and(|text| !contains_word(name, text));
    for name in find_identifiers(answer).filter(is_unread) {
        unread.insert(format!("the answer names `{name}`, which is not in the model's input"));
    }
    (unread, nonexistent)
}

/// Returns the confirmed citations first.
fn find_citations(answer: &str, context: &CitationContext) -> Vec<Citation> {
    let CitationContext { question, source, excerpts, .. } = *context;
    let shared_words = find_shared_words(answer, question, excerpts, &source.vocabulary);
    let mut cited = find_named_definitions(answer, excerpts);
    for file in find_file_mentions(answer) {
        let is_match = |index: &usize| file.is_within_excerpt(excerpts[*index]);
        let matches: Vec<_> = (0..excerpts.len()).filter(is_match).collect();
        // If several excerpts match the path, only those that share words with the answer count.
        if !matches.iter().any(|index| cited.contains(index)) {
            let is_unique = matches.len() == 1;
            cited.extend(
                matches.iter().filter(|index| is_unique || shared_words.contains_key(index)),
            );
        }
    }
    let mut words: BTreeMap<_, _> = cited.iter().map(|&index| (index, Vec::new())).collect();
    words.extend(shared_words);
    let to_citation = |(index, words): (usize, Vec<&str>)| Citation {
        range: SourceRange::new(excerpts[index], source),
        matched: !cited.contains(&index),
        shared_words: words.into_iter().map(Into::into).collect(),
    };
    let mut citations: Vec<_> = words.into_iter().map(to_citation).collect();
    citations.sort_by_key(|citation| (citation.shared_words.is_empty(), citation.matched));
    citations
}

impl Citation {
    pub fn is_confirmed(&self) -> bool {
        !self.matched && !self.shared_words.is_empty()
    }
}

impl SourceRange {
    pub(super) fn new(excerpt: &Excerpt, source: &SourceEvidence) -> Self {
        Self {
            path: excerpt.path.clone(),
            start_line: *excerpt.lines.start(),
            end_line: *excerpt.lines.end(),
            name: excerpt.name.clone(),
            uncommitted: source.is_uncommitted(&excerpt.path),
        }
    }
}

/// A file path that occurs in an answer.
struct FileMention<'a> {
    raw_text: &'a str,
    path: &'a str,
    /// The first and last line numbers, if given.
    lines: Vec<usize>,
}

fn find_file_mentions(answer: &str) -> impl Iterator<Item = FileMention<'_>> {
    let pattern =
        regex!(r"(?<path>[\w@.][\w@./-]*\.[A-Za-z]\w*)(?::(?<first>\d+)(?:-(?<last>\d+))?)?");
    pattern.captures_iter(answer).filter_map(|captures| {
        let bounds = ["first", "last"]
            .iter()
            .filter_map(|group| captures.name(group)?.as_str().parse().ok());
        let path = captures.name("path")?.as_str().trim_start_matches("./");
        Some(FileMention { raw_text: captures.get_match().as_str(), path, lines: bounds.collect() })
    })
}

/// Returns the indices of the `excerpts` whose definitions `text` names. A name that is also an
/// English word counts only where it is formatted as code.
fn find_named_definitions(text: &str, excerpts: &[&Excerpt]) -> BTreeSet<usize> {
    let code_forms = ["`#`", "`#(", ".#`", ".#(", ":#`", ":#(", " #("];
    let is_named = |name: &String| match is_plain_word(name) {
        true => code_forms.iter().any(|form| text.contains(&form.replace('#', name))),
        false => contains_word(name, text),
    };
    (0..excerpts.len())
        .filter(|&index| excerpts[index].name.as_ref().is_some_and(is_named))
        .collect()
}

/// Finds the names in backticks that can only be identifiers, such as `max_count` or `maxCount`.
fn find_identifiers(answer: &str) -> impl Iterator<Item = &str> {
    let matches = regex!(r"`([A-Za-z_]\w*)(?:\(\))?`").captures_iter(answer);
    let names = matches.filter_map(|captures| Some(captures.get(1)?.as_str()));
    names.filter(|name| !is_plain_word(name) && name.contains(char::is_lowercase))
}

impl FileMention<'_> {
    fn matches_path(&self, path: &str) -> bool {
        path == self.path || path.ends_with(&format!("/{}", self.path))
    }

    fn is_within_excerpt(&self, excerpt: &Excerpt) -> bool {
        self.matches_path(&excerpt.path)
            && self.lines.iter().all(|line| excerpt.lines.contains(line))
    }
}

/// Matches each sentence of `answer` to an excerpt, and returns the shared words by excerpt index.
///
/// Terms from `question` and from the excerpt labels are ignored, since a model can repeat them
/// without reading the code. Excerpts that the answer names are preferred, then the highest weight.
fn find_shared_words<'a>(
    answer: &'a str,
    question: &str,
    excerpts: &[&Excerpt],
    vocabulary: &Vocabulary,
) -> BTreeMap<usize, Vec<&'a str>> {
    let count = |text| count_terms(text, &mut TermSplitter::default());
    let ignored =
        excerpts.iter().fold(question.to_owned(), |text, excerpt| text + " " + &excerpt.path);
    let ignored_terms = count(&ignored);
    let texts: Vec<_> = excerpts.iter().map(|excerpt| excerpt.to_text()).collect();
    let excerpt_terms: Vec<_> = texts.iter().map(|text| count(text)).collect();
    let is_label =
        |word: &str| excerpts.iter().any(|excerpt| excerpt.name.as_deref() == Some(word));
    let named = find_named_definitions(answer, excerpts);
    let mut shared_words: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for sentence in regex!(r"[.!?]\s|\n\s*\n|\n\s*[-*] ").split(answer) {
        let mut terms = count_terms(sentence, &mut TermSplitter::default());
        terms.retain(|term, usage| !ignored_terms.contains_key(term) && !is_label(usage.source));
        let weigh_overlap = |other_terms: &TermCounts| -> f32 {
            let shared = terms.iter().filter(|(term, _)| other_terms.contains_key(term));
            shared.map(|(term, usage)| vocabulary.compute_weight(*term, usage.kind)).sum()
        };
        let threshold = MIN_SHARED_FRACTION * weigh_overlap(&terms);
        let is_match = |(index, weight): &(usize, f32)| {
            *weight >= MIN_SHARED_WEIGHT && (named.contains(index) || *weight >= threshold)
        };
        let matches = excerpt_terms.iter().map(weigh_overlap).enumerate().filter(is_match);
        let best = matches.rev().max_by(|(a, a_weight), (b, b_weight)| {
            named.contains(a).cmp(&named.contains(b)).then(a_weight.total_cmp(b_weight))
        });
        let Some((index, _)) = best else { continue };
        let best_terms = &excerpt_terms[index];
        terms.retain(|term, usage| usage.kind != TermKind::Pair && best_terms.contains_key(term));
        let mut shared = Vec::from_iter(terms);
        let get_weight = |(term, _): &(_, _)| vocabulary.compute_weight(*term, TermKind::Word);
        shared.sort_by(|a, b| get_weight(b).total_cmp(&get_weight(a)));
        let words = shared_words.entry(index).or_default();
        for (_, usage) in shared {
            words.extend((!words.contains(&usage.source)).then_some(usage.source));
        }
    }
    shared_words
}
