//! Loads `.kova/packs/` (Markdown notes and subject-predicate-object triples), and selects the
//! packs and facts for a task with the terms and weights of `kova find`.

use std::collections::{BTreeMap, HashSet};
use std::iter::zip;
use std::path::Path;

use anyhow::{Context, Result, bail};
use pulldown_cmark::{Event, Parser, Tag, TagEnd};
use walkdir::WalkDir;

use crate::search::{Bm25, Term, TermSplitter};
use crate::{KovaError, Limit};

const PACKS_DIRECTORY: &str = ".kova/packs";

/// The fraction of a task's terms that one fact must contain to select itself, or its full pack.
const MIN_FACT_SCORE: f32 = 0.3;
const MIN_FULL_PACK_SCORE: f32 = 0.6;
/// Caps the total weight of a task's terms, because no fact contains most of a long task.
const MAX_REQUIRED_TERMS: usize = 6;

const MAX_PACKS: usize = 4;
const MAX_FACTS: usize = 8;
const MAX_FULL_PACK_BYTES: usize = 8_000;

pub struct Pack {
    /// Relative to the project root.
    pub path: String,
    pub text: String,
    facts: Vec<String>,
}

/// Loads every pack, sorted by path. An unreadable pack is an error, and is never skipped.
pub fn load_packs(root: &Path) -> Result<Vec<Pack>> {
    let directory = root.join(PACKS_DIRECTORY);
    if directory.symlink_metadata().is_err() {
        return Ok(Vec::new());
    }
    let is_ignored = |name: &str| name.starts_with('.') || name.ends_with('~');
    let walk = WalkDir::new(directory).follow_root_links(false).sort_by_file_name().into_iter();
    let mut packs = Vec::new();
    for entry in walk.filter_entry(|entry| !is_ignored(&entry.file_name().to_string_lossy())) {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            let path = entry.path().strip_prefix(root)?.to_string_lossy().into_owned();
            packs.push(load_pack(entry.path(), path)?);
        }
    }
    Ok(packs)
}

fn load_pack(file: &Path, path: String) -> Result<Pack> {
    let to_error = |suffix: &str, hint| KovaError::usage(format!("{path}{suffix}")).hint(hint);
    // A symlink in a cloned repository could insert any of the user's files into a prompt.
    if !file.symlink_metadata()?.is_file() {
        bail!(to_error(" is not a regular file", "replace it with a file that contains the text"));
    }
    let parse_lines = match file.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("md" | "markdown") => parse_notes,
        Some("triples") => parse_triples,
        _ => bail!(to_error(" is not a pack", "name it NAME.md or NAME.triples, or move it")),
    };
    let text = Limit::PACK.read_file(file).with_context(|| {
        to_error(" cannot be read", "save it as UTF-8, and split a large pack by topic")
    })?;
    let text = text.replace("\r\n", "\n");
    let lines: Vec<_> = text.split(['\n', '\r']).map(str::trim_end).collect();
    if let Some(index) = lines.iter().position(|line| line.starts_with("<<<<<<< ")) {
        bail!(to_error(&format!(":{}: unresolved merge conflict", index + 1), "resolve it"));
    }
    let (text, facts) = parse_lines(&lines).map_err(|InvalidTriple { line, part_count }| {
        let suffix = format!(":{line}: expected 3 parts in a triple, found {part_count}");
        to_error(&suffix, "write it as: subject | predicate | object")
    })?;
    Ok(Pack { path, text, facts })
}

struct InvalidTriple {
    line: usize,
    part_count: usize,
}

/// A pack's normalized text and its facts.
type PackParseResult = Result<(String, Vec<String>), InvalidTriple>;

/// Each paragraph, list item or block is one fact, prefixed with its heading.
fn parse_notes(lines: &[&str]) -> PackParseResult {
    let text = lines.join("\n");
    let (mut facts, mut heading, mut consumed_end) = (Vec::new(), String::new(), 0);
    let is_heading_end = |event: &Event| matches!(event, Event::End(TagEnd::Heading(_)));
    let mut events = Parser::new(&text).into_offset_iter();
    while let Some((event, range)) = events.next() {
        match event {
            Event::Start(Tag::Heading { .. }) => {
                let content = events.by_ref().take_while(|(event, _)| !is_heading_end(event));
                heading = content.map(|(_, range)| &text[range]).collect::<String>() + ": ";
                facts.push(heading.clone());
            }
            Event::Start(Tag::Paragraph | Tag::Item | Tag::CodeBlock(_) | Tag::HtmlBlock)
                if range.start >= consumed_end =>
            {
                consumed_end = range.end;
                // A heading is a separate fact only if its section is empty.
                facts.pop_if(|last| *last == heading);
                let is_bullet = |word: &&str| ["-", "*", "+"].contains(word);
                let words = text[range].split_whitespace().skip_while(is_bullet);
                facts.push(heading.clone() + &words.collect::<Vec<_>>().join(" "));
            }
            _ => {}
        }
    }
    Ok((text.trim().to_owned(), facts))
}

/// Parses one `subject | predicate | object` per line, or tab-separated. `#` starts a comment line.
fn parse_triples(lines: &[&str]) -> PackParseResult {
    let mut facts = Vec::new();
    for (line, text) in (1..).zip(lines.iter().map(|line| line.trim())) {
        if text.is_empty() || text.starts_with('#') {
            continue;
        }
        let separator = if text.contains('|') { '|' } else { '\t' };
        let parts: Vec<_> = text.trim_matches('|').split(separator).map(normalize_cell).collect();
        let non_empty_count = parts.iter().filter(|part| !part.is_empty()).count();
        let part_count = if non_empty_count < 3 { non_empty_count } else { parts.len() };
        if part_count != 3 {
            return Err(InvalidTriple { line, part_count });
        }
        facts.push(parts.join(" "));
    }
    Ok((facts.join("\n"), facts))
}

/// Collapses whitespace, and removes the quotes that a spreadsheet adds.
fn normalize_cell(cell: &str) -> String {
    let text = cell.split_whitespace().collect::<Vec<_>>().join(" ");
    let quoted = text.strip_prefix('"').and_then(|inner| inner.strip_suffix('"'));
    let quoted = quoted.filter(|inner| !inner.replace("\"\"", "").contains('"'));
    quoted.map(|inner| inner.replace("\"\"", "\"")).unwrap_or(text)
}

pub struct PackSelection<'a> {
    pub pack: &'a Pack,
    /// `None` selects the full text.
    pub facts: Option<Vec<&'a str>>,
}

/// The terms of a pack's file name, which count for every fact, and the terms of each fact.
struct PackTerms {
    name: HashSet<Term>,
    facts: Vec<HashSet<Term>>,
}

/// Returns the packs that best match `task`, sorted by path.
pub fn select_packs<'a>(packs: &'a [Pack], task: &'a str) -> Vec<PackSelection<'a>> {
    let mut splitter = TermSplitter::default();
    let mut to_terms = |text: &'a str| HashSet::from_iter(splitter.collect_terms(text));
    let terms = packs.iter().map(|pack| {
        let name = pack.path[PACKS_DIRECTORY.len()..].rsplit_once('.').map_or("", |(stem, _)| stem);
        let name = to_terms(name);
        PackTerms { name, facts: pack.facts.iter().map(|fact| to_terms(fact)).collect() }
    });
    let terms: Vec<_> = terms.collect();
    let compute_idf = |pack_count| Bm25::compute_idf(pack_count, packs.len() + 1);
    let compute_weight = |term: Term| {
        let has_term = |set: &HashSet<Term>| set.contains(&term);
        let matching =
            terms.iter().filter(|pack| pack.facts.iter().chain([&pack.name]).any(has_term));
        (term, compute_idf(matching.count().max(1)) / compute_idf(1))
    };
    let weights: BTreeMap<Term, f32> = to_terms(task).into_iter().map(compute_weight).collect();
    let scored = zip(packs, &terms).filter_map(|(pack, terms)| score_pack(pack, terms, &weights));
    let mut scored: Vec<_> = scored.collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.truncate(MAX_PACKS);
    scored.sort_by_key(|(_, selection)| &selection.pack.path);
    scored.into_iter().map(|(_, selection)| selection).collect()
}

fn score_pack<'a>(
    pack: &'a Pack,
    terms: &PackTerms,
    weights: &BTreeMap<Term, f32>,
) -> Option<(f32, PackSelection<'a>)> {
    let total_weight = weights.values().sum::<f32>().min(MAX_REQUIRED_TERMS as f32);
    let score_fact = |fact: &HashSet<Term>| {
        let matched =
            weights.iter().filter(|(term, _)| fact.contains(term) || terms.name.contains(term));
        matched.map(|(_, weight)| weight).sum::<f32>() / total_weight
    };
    let mut facts: Vec<_> = terms.facts.iter().map(score_fact).zip(&pack.facts).collect();
    facts.retain(|(score, _)| *score >= MIN_FACT_SCORE);
    facts.sort_by(|a, b| b.0.total_cmp(&a.0));
    let best_score = facts.first()?.0;
    let is_named =
        !terms.name.is_empty() && terms.name.iter().all(|term| weights.contains_key(term));
    let is_full =
        (best_score >= MIN_FULL_PACK_SCORE || is_named) && pack.text.len() <= MAX_FULL_PACK_BYTES;
    let facts = facts.into_iter().take(MAX_FACTS).map(|(_, fact)| fact.as_str());
    Some((best_score, PackSelection { pack, facts: (!is_full).then(|| facts.collect()) }))
}
