//! Parses a task into a query: weighted terms, and the identifiers that the task writes as code.

use rustc_hash::FxHashMap;

use super::terms::{
    Term, TermKind, TermSplitter, is_identifier_char, is_stop_word, split_identifiers,
};

/// Bounds the lookups for a task that includes a long log.
const MAX_TERMS: usize = 1200;
const MAX_SYMBOLS: usize = 100;
/// The weight of one occurrence in the first line and in pasted code, relative to 1 in prose.
const TITLE_WEIGHT: f32 = 3.0;
const CODE_WEIGHT: f32 = 0.5;
/// The term count at which the length factor is 0.5.
const HALF_SATURATION_TERMS: f32 = 80.0;

pub struct Query<'task> {
    /// The non-blank lines. The first is the title.
    pub lines: Vec<&'task str>,
    /// In order of first appearance.
    pub terms: Vec<QueryTerm<'task>>,
    /// Identifiers that the prose marks as code, each with its count.
    pub symbols: Vec<(&'task str, f32)>,
}

pub struct QueryTerm<'task> {
    pub term: Term,
    pub kind: TermKind,
    /// The identifier in which the term first occurs.
    pub source: &'task str,
    pub in_title: bool,
    count: f32,
}

impl<'task> Query<'task> {
    pub fn new(task: &'task str) -> Self {
        let lines: Vec<_> = iter_visible_lines(task).collect();
        let mut query = Self { lines: lines.clone(), terms: Vec::new(), symbols: Vec::new() };
        let (mut splitter, mut positions) = (TermSplitter::default(), FxHashMap::default());
        let mut is_fenced = false;
        for (index, line) in lines.into_iter().enumerate() {
            if line.trim_start().starts_with("```") && line.matches("```").count() == 1 {
                is_fenced = !is_fenced;
                continue;
            }
            let in_title = index == 0;
            let is_code = !in_title && (is_fenced || is_code_line(line));
            let body_weight = if is_code { CODE_WEIGHT } else { 1.0 };
            let count = if in_title { TITLE_WEIGHT } else { body_weight };
            splitter.visit_terms(line, |term, kind, source| {
                let position = *positions.entry(term).or_insert(query.terms.len());
                match query.terms.get_mut(position) {
                    Some(existing) => existing.count += count,
                    None => query.terms.push(QueryTerm { term, kind, source, in_title, count }),
                }
            });
            if !is_code {
                query.record_symbols(line);
            }
        }
        query.terms.truncate(MAX_TERMS);
        query
    }

    /// Near 0 for a few words, and near 1 for a long report.
    pub fn compute_length_factor(&self) -> f32 {
        self.terms.len() as f32 / (self.terms.len() as f32 + HALF_SATURATION_TERMS)
    }

    fn record_symbols(&mut self, line: &'task str) {
        for (index, span) in line.split('`').enumerate() {
            let is_code = |name: &&str| index % 2 == 1 || is_code_identifier(name, span);
            for name in split_identifiers(span).filter(is_code).filter(|name| !is_stop_word(name)) {
                if let Some(symbol) = self.symbols.iter_mut().find(|symbol| symbol.0 == name) {
                    symbol.1 += 1.0;
                } else if self.symbols.len() < MAX_SYMBOLS {
                    self.symbols.push((name, 1.0));
                }
            }
        }
    }
}

impl QueryTerm<'_> {
    /// 1 for a single occurrence in prose. Saturates at 5.
    pub fn compute_weight(&self) -> f32 {
        5.0 * self.count / (self.count + 4.0)
    }
}

/// Skips HTML comments, in which issue templates put their instructions.
fn iter_visible_lines(task: &str) -> impl Iterator<Item = &str> {
    let chunks = task.trim_start_matches('\u{feff}').split("<!--").enumerate();
    let visible = chunks.map(|(index, chunk)| match chunk.split_once("-->") {
        Some((_, after)) if index > 0 => after,
        _ => chunk,
    });
    visible.flat_map(str::lines).filter(|line| !line.trim().is_empty())
}

fn is_code_line(line: &str) -> bool {
    ["    ", "\t", ">>>", "  File "].iter().any(|prefix| line.starts_with(prefix))
}

/// Whether `name`, a subslice of `text`, is called, qualified, snake_case or camelCase.
fn is_code_identifier(name: &str, text: &str) -> bool {
    let start = name.as_ptr().addr() - text.as_ptr().addr();
    let (before, after) = (&text[..start], &text[start + name.len()..]);
    name.contains('_')
        || name.chars().skip(1).any(char::is_uppercase) && name.contains(char::is_lowercase)
        || before.ends_with(['.', ':'])
        || after.starts_with('(')
        || after.strip_prefix(['.', ':']).is_some_and(|tail| tail.starts_with(is_identifier_char))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn query_extracts_code_identifiers_as_symbols() {
        let query = Query::new("Upload `send` fails, unlike retry() or HttpClient\n```\nx_y\n```");
        assert_eq!(query.symbols, [("send", 1.0), ("retry", 1.0), ("HttpClient", 1.0)]);
    }

    #[test]
    fn query_ignores_html_comments() {
        let query = Query::new("\u{feff}<!-- Thanks for\r\nreporting -->\r\ncrash\r\n");
        assert_eq!(query.lines, ["crash"]);
        assert!(query.terms[0].in_title);
    }
}
