//! Validates a plan against its base: the files, lines and names that it cites or changes.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::changes::{ExpectedPresence, PathMatcher, PlannedChange};
use super::error::{MissingPath, PlanError, PlanErrorKind};
use super::markdown::{MarkdownBlock, TextSpan};
use super::path_ref::{PathRef, has_known_extension};
use super::{Plan, SectionHeading};

/// The project's files at the start of the task.
pub trait BaseTree {
    fn paths(&self) -> &[String];

    /// Returns `None` if `path` is not a file.
    fn read_text(&self, path: &str) -> Result<Option<String>>;
}

pub fn validate_plan(plan: &Plan, base: &dyn BaseTree) -> Result<Vec<PlanError>> {
    let (mut errors, resolver) = (Vec::new(), CitationResolver::new(plan, base));
    // Goal is skipped: it often quotes a bug report, with a traceback from another version.
    for heading in [SectionHeading::Findings, SectionHeading::Changes, SectionHeading::Tests] {
        for block in plan.iter_blocks(heading) {
            let kinds = match heading {
                SectionHeading::Findings => check_finding(block, &resolver)?,
                _ => check_line_citations(block, &resolver)?,
            };
            errors.extend(kinds.into_iter().map(|kind| kind.with_line(block.line)));
        }
    }
    errors.extend(plan.changes.iter().filter_map(|change| check_change(change, base.paths())));
    errors.extend(check_breadth(&plan.changes, base.paths()));
    errors.dedup();
    Ok(errors)
}

/// Looks in `paths` for the most similar path to suggest.
fn describe_missing_path(path: &str, paths: &[String]) -> MissingPath {
    let get_file_name = |path: &str| path.rsplit('/').next().unwrap_or("").to_lowercase();
    let (lowercase_path, file_name) = (path.to_lowercase(), get_file_name(path));
    let candidates = paths.iter().filter_map(|candidate| {
        let is_same_name = get_file_name(candidate) == file_name;
        let distance = (is_same_name || candidate.len().abs_diff(path.len()) <= 2)
            .then(|| strsim::damerau_levenshtein(&candidate.to_lowercase(), &lowercase_path))?;
        (is_same_name || distance <= 2).then_some((distance, candidate))
    });
    MissingPath { path: path.into(), suggestion: candidates.min().map(|(_, path)| path.clone()) }
}

fn check_change(change: &PlannedChange, paths: &[String]) -> Option<PlanError> {
    let PlannedChange { path_ref, presence, .. } = change;
    let path = &path_ref.path;
    let kind = if let Some(kind) = path_ref.find_location_error() {
        kind
    } else if path.chars().all(|c| "*?./".contains(c)) {
        PlanErrorKind::CoversAllFiles
    } else if *presence == ExpectedPresence::New && paths.contains(path) {
        PlanErrorKind::AlreadyExists(path.clone())
    } else if *presence == ExpectedPresence::Exists && !paths.iter().any(|path| change.covers(path))
    {
        PlanErrorKind::ChangedPathNotFound(describe_missing_path(path, paths))
    } else {
        return None;
    };
    Some(kind.with_line(change.line))
}

/// Checks the patterns together, since several narrow patterns can cover most of the project.
fn check_breadth(changes: &[PlannedChange], paths: &[String]) -> Option<PlanError> {
    let patterns: Vec<_> = changes
        .iter()
        .filter(|change| paths.iter().filter(|path| change.covers(path)).nth(1).is_some())
        .collect();
    let matcher = PathMatcher::from_changes(patterns.iter().copied());
    let covered_count = paths.iter().filter(|path| matcher.is_match(path)).count();
    let line = patterns.first().filter(|_| covered_count * 2 > paths.len())?.line;
    let patterns = patterns.iter().map(|change| change.path_ref.path.clone()).collect();
    let file_count = paths.len();
    Some(PlanErrorKind::CoversMostFiles { patterns, covered_count, file_count }.with_line(line))
}

/// Group 1 is an optionally qualified name, without leading keywords or trailing arguments.
static QUALIFIED_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let keyword = "async|class|const|def|enum|export|fn|func|function|impl|interface|let|mod|pub\
                   |static|struct|trait|type|var";
    let name = r"[-@&*$#.]*([\p{L}_][\w:.#$/-]*)(?:[!?]?$|!?[(<\[])";
    Regex::new(&format!("^(?:(?:{keyword}) )*{name}")).expect("a valid pattern")
});

/// Checks only paths with line numbers: outside Findings, any other path may be a new file.
fn check_line_citations(
    block: &MarkdownBlock,
    resolver: &CitationResolver,
) -> Result<Vec<PlanErrorKind>> {
    let mut errors = Vec::new();
    for code in block.iter_code_spans() {
        let path_ref = PathRef::parse(code);
        if !path_ref.lines.is_empty()
            && (path_ref.is_path_like() || resolver.contains_file(&path_ref))
        {
            errors.extend(resolver.resolve(code, &path_ref)?.err());
        }
    }
    Ok(errors)
}

fn check_finding(block: &MarkdownBlock, resolver: &CitationResolver) -> Result<Vec<PlanErrorKind>> {
    let mut errors = Vec::new();
    // The citations since the last name: in "`a.rs:1` and `b.rs:2` `send`", either file may match.
    let mut citations: Vec<ResolvedCitation> = Vec::new();
    let mut has_name = false;
    for (index, span) in block.spans.iter().enumerate() {
        let Some(code) = span.as_code() else { continue };
        let path_ref = PathRef::parse(code);
        let is_quotation = citations.iter().any(|cited| contains_word(code, &cited.file_text));
        let may_be_mention = index > 0 && path_ref.lines.is_empty();
        let mut name = Some(code);
        if !is_quotation && is_citation(&path_ref, index == 0, resolver) {
            if may_be_mention && resolver.is_mention(&path_ref) {
                continue;
            }
            if std::mem::take(&mut has_name) {
                citations.clear();
            }
            match resolver.resolve(code, &path_ref)? {
                Ok(Some(citation)) => citation.merge_into(&mut citations),
                Ok(None) => {}
                Err(error) => {
                    citations.clear();
                    // The range is invalid, but the name must still occur in the file.
                    if matches!(error, PlanErrorKind::InvalidRange { .. }) {
                        let file = PathRef::parse(&path_ref.path);
                        citations.extend(resolver.resolve(&path_ref.path, &file)?.ok().flatten());
                    }
                    errors.push(error);
                }
            }
            name = path_ref.member.as_deref();
        }
        if let Some(name) = name.and_then(|name| QUALIFIED_NAME.captures(name)) {
            errors.extend(check_name(&name[1], &citations, !has_name));
            has_name = true;
        } else if name.is_some() && !has_name && follows_citation(block, index) {
            // Quoted code instead of a name: each of its words must occur in the cited lines.
            let mut words = code.split(|c| !is_word_character(c));
            errors.extend(words.find_map(|word| check_name(word, &citations, true)));
            has_name = true;
        }
    }
    Ok(errors)
}

fn follows_citation(block: &MarkdownBlock, index: usize) -> bool {
    matches!(&block.spans[..index], [.., TextSpan::Code(_), TextSpan::Prose(gap)] if gap == " ")
}

fn is_citation(path_ref: &PathRef, starts_block: bool, resolver: &CitationResolver) -> bool {
    let has_lines = !path_ref.lines.is_empty();
    let (is_path, has_extension) = (path_ref.is_path_like(), has_known_extension(&path_ref.path));
    let has_citation_syntax = match starts_block {
        true => is_path || has_lines || has_extension,
        false => is_path && (has_lines || has_extension),
    };
    has_citation_syntax || resolver.contains_file(path_ref)
}

/// The first name after a citation must occur in the cited lines. Later names, and qualifiers
/// such as `Client` in `Client::send`, may occur anywhere in the file.
fn check_name(name: &str, citations: &[ResolvedCitation], is_first: bool) -> Option<PlanErrorKind> {
    let words: Vec<_> =
        name.split(|c| !is_word_character(c)).filter(|word| !word.is_empty()).collect();
    let (word, qualifiers) = words.split_last()?;
    let is_in_file = |ResolvedCitation { path, file_text, .. }: &ResolvedCitation| {
        let occurs = |word: &&str| contains_word(word, file_text) || contains_word(word, path);
        contains_word(word, file_text) && qualifiers.iter().all(occurs)
    };
    let is_in_range =
        |cited: &ResolvedCitation| cited.iter_cited_lines().any(|text| contains_word(word, text));
    if citations.iter().any(|cited| is_in_file(cited) && (!is_first || is_in_range(cited))) {
        return None;
    }
    let last = citations.last()?;
    let line_index = last.file_text.lines().position(|text| contains_word(word, text));
    let citation = if is_first { &last.raw_citation } else { &last.path }.clone();
    let (name, path) = (name.to_owned(), last.path.clone());
    Some(match line_index.filter(|_| is_in_file(last)) {
        Some(index) => PlanErrorKind::NameMoved { name, citation, path, line: index + 1 },
        None => {
            let suggestion = find_similar_word(word, &last.file_text).map(str::to_owned);
            PlanErrorKind::NameNotFound { name, citation, suggestion }
        }
    })
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Whether `text` contains `word` other than as part of a longer identifier.
pub fn contains_word(word: &str, text: &str) -> bool {
    text.match_indices(word).any(|(offset, _)| {
        !text[..offset].ends_with(is_word_character)
            && !text[offset + word.len()..].starts_with(is_word_character)
    })
}

fn find_similar_word<'a>(word: &str, text: &'a str) -> Option<&'a str> {
    let max_distance = (word.len() / 3).min(3);
    let (distance, closest) = text
        .split(|c| !is_word_character(c))
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= max_distance)
        .map(|candidate| (strsim::damerau_levenshtein(candidate, word), candidate))
        .min()?;
    (1..=max_distance).contains(&distance).then_some(closest)
}

/// A citation whose file and line ranges exist in the base.
struct ResolvedCitation {
    raw_citation: String,
    path: String,
    file_text: Rc<str>,
    /// One flag per line of the file.
    is_cited: Vec<bool>,
}

/// Resolves citations against the base, reading each file at most once.
struct CitationResolver<'a> {
    base: &'a dyn BaseTree,
    text_cache: RefCell<HashMap<String, Option<Rc<str>>>>,
    new_paths: PathMatcher,
    test_paths: HashSet<String>,
}

impl ResolvedCitation {
    fn iter_cited_lines(&self) -> impl Iterator<Item = &str> {
        let lines = self.file_text.lines().zip(&self.is_cited);
        lines.filter_map(|(line, is_cited)| is_cited.then_some(line))
    }

    /// Appends `self` to `citations`, merged with any earlier citation of the same file.
    fn merge_into(mut self, citations: &mut Vec<Self>) {
        for earlier in citations.extract_if(.., |citation| citation.path == self.path) {
            self.is_cited.iter_mut().zip(earlier.is_cited).for_each(|(new, old)| *new |= old);
        }
        citations.push(self);
    }
}

impl<'a> CitationResolver<'a> {
    fn new(plan: &Plan, base: &'a dyn BaseTree) -> Self {
        let is_new = |change: &&PlannedChange| change.presence != ExpectedPresence::Exists;
        let new_paths = PathMatcher::from_changes(plan.changes.iter().filter(is_new));
        let test_paths = plan.list_test_paths().into_iter().collect();
        Self { base, text_cache: RefCell::default(), new_paths, test_paths }
    }

    fn contains_file(&self, path_ref: &PathRef) -> bool {
        self.base.paths().contains(&path_ref.path)
    }

    /// Whether `path_ref` is not a citation, but a path suffix or a file that the plan will create.
    fn is_mention(&self, path_ref: &PathRef) -> bool {
        let suffix = format!("/{}", path_ref.path);
        !self.contains_file(path_ref)
            && (self.base.paths().iter().any(|path| path.ends_with(&suffix))
                || self.new_paths.is_match(&path_ref.path)
                || self.test_paths.contains(&path_ref.path))
    }

    /// The inner result is `None` for a directory, and an error for an invalid citation.
    fn resolve(
        &self,
        code: &str,
        path_ref: &PathRef,
    ) -> Result<Result<Option<ResolvedCitation>, PlanErrorKind>> {
        let (path, paths) = (&path_ref.path, self.base.paths());
        if let Some(kind) = path_ref.find_location_error() {
            return Ok(Err(kind));
        }
        let text = if self.contains_file(path_ref) { self.read_text(path)? } else { None };
        let Some(file_text) = text else {
            let prefix = format!("{path}/");
            let exists = paths.iter().any(|file| file == path || file.starts_with(&prefix));
            return Ok(match exists {
                true if path_ref.lines.is_empty() => Ok(None),
                true => Err(PlanErrorKind::NotTextFile(path.clone())),
                false => Err(PlanErrorKind::CitedPathNotFound(describe_missing_path(path, paths))),
            });
        };
        let line_count = file_text.lines().count();
        let mut is_cited = vec![path_ref.lines.is_empty(); line_count];
        for range in &path_ref.lines {
            let (first, last) = (*range.start(), *range.end());
            if first == 0 || first > last || last > line_count {
                return Ok(Err(PlanErrorKind::InvalidRange { citation: code.into(), line_count }));
            }
            is_cited[first - 1..last].fill(true);
        }
        let (raw_citation, path) = (code.to_owned(), path.clone());
        Ok(Ok(Some(ResolvedCitation { raw_citation, path, file_text, is_cited })))
    }

    fn read_text(&self, path: &str) -> Result<Option<Rc<str>>> {
        let mut texts = self.text_cache.borrow_mut();
        if !texts.contains_key(path) {
            texts.insert(path.to_owned(), self.base.read_text(path)?.map(Rc::from));
        }
        Ok(texts[path].clone())
    }
}
