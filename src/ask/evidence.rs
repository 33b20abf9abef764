//! Collects the evidence for a question: source excerpts, schema, history and security findings.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::AskRequest;
use crate::config::BuiltinRule;
use crate::knowledge::rules;
use crate::knowledge::schema::DatabaseSchema;
use crate::plan::contains_word;
use crate::repo::{FileChange, Repo};
use crate::research::{BYTES_PER_TOKEN, Excerpt, FileAccess, MAX_RANKED_FILES, select_excerpts};
use crate::search::vocabulary::{TermCounts, TermUsage, Vocabulary, count_terms};
use crate::search::{self, Bm25, SearchHit, Term, TermSplitter};
use crate::syntax::{self, Definition, DefinitionKind};

/// The confidence of a rule that kova derives from the schema, the history or the question.
const DERIVED_RULE_CONFIDENCE: f64 = 0.7;
const MAX_SCHEMA_BYTES: usize = 4_000;
const MAX_NOTE_COUNT: usize = 8;

/// Low saturation: covering more terms of the question matters more than repeating one.
const PASSAGE_BM25: Bm25 = Bm25 { saturation: 0.6, length_penalty: 0.4 };
/// The weight of a term in a passage's name. A term in its text weighs at most 1.
const NAME_WEIGHT: f32 = 0.5;
/// Most questions are about behavior, which a type or a constant does not describe.
const DECLARATION_WEIGHT: f32 = 0.7;
/// The number of top passages whose callees are boosted, since a callee often has the answer.
const MAX_CALLER_COUNT: usize = 2;
/// Passages below this fraction of the best score are dropped: they distract a small model.
const MIN_RELATIVE_SCORE: f32 = 0.65;
const MAX_EXCERPT_COUNT: usize = 8;
/// A longer function is replaced by the definitions nested in it.
const MAX_FUNCTION_LINES: usize = 150;

pub struct SourceEvidence {
    /// Best first.
    pub excerpts: Vec<Excerpt>,
    /// The term statistics of the files that `excerpts` were selected from.
    pub vocabulary: Vocabulary,
    pub uncommitted_changes: Vec<FileChange>,
    pub history: Option<ConsultedRule>,
}

impl SourceEvidence {
    pub fn is_uncommitted(&self, path: &str) -> bool {
        self.uncommitted_changes.iter().any(|change| change.path == path)
    }
}

/// A rule in the model's prompt: a project rule, or one that kova derived.
#[derive(Clone, Serialize)]
pub struct ConsultedRule {
    pub id: String,
    pub statement: String,
    pub confidence: f64,
}

/// If `is_review`, the paths of uncommitted changes are added to the search query.
pub fn collect_source_evidence(request: &AskRequest, is_review: bool) -> Result<SourceEvidence> {
    let AskRequest { repo, tree, question, config, .. } = *request;
    let head_tree = match repo.resolve_head()? {
        Some(head) => repo.get_project_tree(&head)?,
        None => repo.create_empty_tree()?,
    };
    let mut uncommitted_changes = repo.diff_trees(&head_tree, tree)?;
    uncommitted_changes.retain(|change| !change.path.starts_with(".kova/"));
    let changes = uncommitted_changes.iter().filter(|_| is_review).take(MAX_RANKED_FILES);
    let query = changes.fold(question.to_owned(), |query, change| query + " " + &change.path);
    let hits = search::rank_files(repo, tree, &query, MAX_RANKED_FILES)?.files;
    let file_access = FileAccess::new(repo, tree)?;
    let passages = Vec::from_iter(hits.iter().flat_map(|hit| split_passages(&file_access, hit)));
    let index = PassageIndex::new(&passages);
    let max_bytes = config.research.excerpt_tokens.get() as usize * BYTES_PER_TOKEN / 5;
    // A question about files gets a sample of each. Any other gets a few complete definitions.
    let top_file_name = hits.first().and_then(|hit| hit.path.rsplit('/').next());
    let names_top_file = top_file_name.is_some_and(|name| contains_word(name, &query));
    let excerpts = match names_top_file || query != question {
        true => select_excerpts(&file_access, &hits, question, max_bytes),
        false => index.rank_excerpts(&file_access, question, 2 * max_bytes),
    };
    let history = excerpts.first().map_or(Ok(None), |top| describe_last_change(repo, &top.path))?;
    Ok(SourceEvidence { excerpts, vocabulary: index.vocabulary, uncommitted_changes, history })
}

fn describe_last_change(repo: &Repo, path: &str) -> Result<Option<ConsultedRule>> {
    if repo.resolve_head()?.is_none() {
        return Ok(None);
    }
    let to_rule = |commit| derive_rule("history", format!("{path} was last changed by {commit}"));
    Ok(repo.read_log(path, "", 1)?.lines().next().map(to_rule))
}

fn derive_rule(id: &str, statement: String) -> ConsultedRule {
    ConsultedRule { id: id.to_owned(), statement, confidence: DERIVED_RULE_CONFIDENCE }
}

/// Renders the tables relevant to `question` up to `MAX_SCHEMA_BYTES`, and the names of the rest.
pub fn render_tables(schema: &DatabaseSchema, question: &str) -> String {
    let (mut definitions, mut omitted) = (String::new(), Vec::new());
    for table in schema.find_relevant_tables(question) {
        match schema.format_definition(table) {
            sql if definitions.len() + sql.len() <= MAX_SCHEMA_BYTES => definitions += &sql,
            _ => omitted.push(table),
        }
    }
    if !omitted.is_empty() {
        let names = omitted[..omitted.len().min(50)].join(", ");
        definitions += &format!("-- {} more tables are not shown: {names}\n", omitted.len());
    }
    match definitions.is_empty() {
        true => "The project has no database schema that kova could find.\n\n".to_owned(),
        false => format!("The database schema:\n```sql\n{definitions}```\n\n"),
    }
}

/// Derives rules from destructive SQL in `question`, and from foreign keys to the relevant tables.
pub fn derive_safety_rules(schema: &DatabaseSchema, question: &str) -> Vec<ConsultedRule> {
    let key_rules = schema.find_relevant_tables(question).into_iter().filter_map(|table| {
        let dependents = Vec::from_iter(schema.find_dependent_tables(table)).join(", ");
        let statement =
            format!("Foreign keys in {dependents} depend on the rows and keys of {table}.");
        (!dependents.is_empty()).then(|| derive_rule(&format!("schema:{table}"), statement))
    });
    let findings = rules::scan_text(BuiltinRule::DestructiveSql, question);
    let sql_rules = findings.into_iter().map(|(_, effect)| {
        derive_rule("safety", format!("The SQL in the question {effect}, which is not safe."))
    });
    sql_rules.chain(key_rules).take(MAX_NOTE_COUNT).collect()
}

/// Finds secrets and disabled verification in the non-test files that have an excerpt.
pub fn find_security_issues(request: &AskRequest, source: &SourceEvidence) -> Result<Vec<String>> {
    let file_access = FileAccess::new(request.repo, request.tree)?;
    let paths = BTreeSet::from_iter(source.excerpts.iter().map(|excerpt| &excerpt.path));
    let mut issues = Vec::new();
    for path in paths.into_iter().filter(|path| !request.config.tests.paths.matches(path)) {
        let text = file_access.read_visible_text(path)?;
        for rule in [BuiltinRule::Secrets, BuiltinRule::DisabledVerification] {
            let findings = rules::scan_text(rule, &text);
            issues
                .extend(findings.iter().map(|(line, message)| format!("{path}:{line}: {message}")));
        }
    }
    issues.truncate(MAX_NOTE_COUNT);
    Ok(issues)
}

struct Passage<'a> {
    hit: &'a SearchHit,
    definition: Definition,
    text: String,
}

/// Ranks the definitions of the top-ranked files against each other, regardless of their file,
/// because an answer is usually in one or two definitions.
struct PassageIndex<'a> {
    passages: &'a [Passage<'a>],
    /// The term counts of each passage's text and of its name.
    terms: Vec<[TermCounts<'a>; 2]>,
    vocabulary: Vocabulary,
}

/// Splits a file into non-overlapping passages: complete functions with their comments, other
/// innermost definitions, and the ranking's matches outside those.
fn split_passages<'a>(file_access: &FileAccess, hit: &'a SearchHit) -> Vec<Passage<'a>> {
    let Ok(text) = file_access.read_visible_text(&hit.path) else { return Vec::new() };
    let outline = syntax::list_definitions(&hit.path, &text);
    let lines: Vec<_> = text.lines().collect();
    let units = outline.iter().enumerate().filter_map(|(index, unit)| {
        let is_leaf = outline.get(index + 1).is_none_or(|next| next.start_line > unit.end_line);
        let is_short = unit.end_line < unit.start_line + MAX_FUNCTION_LINES;
        (is_leaf || unit.kind == DefinitionKind::Function && is_short).then_some(unit)
    });
    let (mut passages, mut is_taken) = (Vec::new(), vec![false; lines.len()]);
    for unit in units.chain(&hit.definitions).filter(|unit| unit.end_line <= lines.len()) {
        let first = unit.start_line - 1;
        let is_preamble = |&line: &usize| !is_taken[line] && syntax::is_preamble(lines[line]);
        let range = (0..first).rev().take_while(is_preamble).last().unwrap_or(first)..unit.end_line;
        if !is_taken[range.clone()].contains(&true) {
            is_taken[range.clone()].fill(true);
            let definition = Definition { start_line: range.start + 1, ..unit.clone() };
            passages.push(Passage { hit, definition, text: lines[range].join("\n") });
        }
    }
    passages
}

impl<'a> PassageIndex<'a> {
    fn new(passages: &'a [Passage]) -> Self {
        let (mut splitter, mut vocabulary) = (TermSplitter::default(), Vocabulary::default());
        let count_passage_terms = |Passage { text, definition, .. }: &'a Passage| {
            [text, &definition.name].map(|text| count_terms(text, &mut splitter))
        };
        let terms: Vec<_> = passages.iter().map(count_passage_terms).collect();
        terms.iter().for_each(|[text, _]| vocabulary.add_passage(text));
        Self { passages, terms, vocabulary }
    }

    /// Returns excerpts of at most about `max_bytes` each, best first.
    fn rank_excerpts(&self, files: &FileAccess, question: &str, max_bytes: usize) -> Vec<Excerpt> {
        let mut ranked = self.score_passages(question);
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let callers = Vec::from_iter(ranked.iter().copied().take(MAX_CALLER_COUNT));
        for (score, passage) in ranked.iter_mut().filter(|(score, _)| *score > 0.0) {
            let caller = callers.iter().find(|(_, caller)| caller.is_caller_of(passage));
            if let Some((caller_score, _)) = caller {
                *score = score.midpoint(*caller_score).max(*score);
            }
        }
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let threshold = ranked.first().map_or(0.0, |(best, _)| best * MIN_RELATIVE_SCORE);
        let to_excerpt = |(_, Passage { hit, definition, .. }): (f32, &Passage)| {
            let text = files.read_visible_text(&hit.path).ok()?;
            Excerpt::from_definition(&hit.path, &text, definition, question, max_bytes)
        };
        let selected = ranked.into_iter().take_while(|(score, _)| *score >= threshold);
        selected.take(MAX_EXCERPT_COUNT).filter_map(to_excerpt).collect()
    }

    fn score_passages(&self, question: &str) -> Vec<(f32, &Passage<'a>)> {
        let query_terms = count_terms(question, &mut TermSplitter::default());
        let total_bytes =
            self.passages.iter().map(|passage| passage.text.len()).sum::<usize>().max(1);
        let score_passage = |(passage, [text, name]): (&Passage, &[TermCounts; 2])| {
            let length = (passage.text.len() * self.passages.len()) as f32 / total_bytes as f32;
            let compute_tf = |usage: &TermUsage| PASSAGE_BM25.compute_tf(usage.count, length);
            let score_term = |(term, usage): (&Term, &TermUsage)| {
                let text_score = text.get(term).map_or(0.0, compute_tf);
                let name_score = NAME_WEIGHT * f32::from(name.contains_key(term));
                self.vocabulary.compute_weight(*term, usage.kind) * (text_score + name_score)
            };
            let weight = match passage.definition.kind {
                DefinitionKind::Function | DefinitionKind::Lines => 1.0,
                _ => DECLARATION_WEIGHT,
            };
            query_terms.iter().map(score_term).sum::<f32>() * weight * passage.hit.score.sqrt()
        };
        self.passages.iter().zip(&self.terms).map(score_passage).zip(self.passages).collect()
    }
}

impl Passage<'_> {
    /// Ignores single-word names in other files, which are too likely to name another function.
    fn is_caller_of(&self, callee: &Self) -> bool {
        let Definition { name, kind, .. } = &callee.definition;
        *kind == DefinitionKind::Function
            && *name != self.definition.name
            && (self.hit.path == callee.hit.path || !is_plain_word(name))
            && contains_word(name, &self.text)
    }
}

pub fn is_plain_word(name: &str) -> bool {
    name.chars().skip(1).all(char::is_lowercase)
}
