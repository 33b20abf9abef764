//! Selects and renders the excerpts of the top-ranked files for a model's first prompt.

use std::collections::BTreeSet;

use anyhow::Result;

use super::ResearchRequest;
use super::file_access::FileAccess;
use super::proposal::ProposedFinding;
use super::session::{BYTES_PER_TOKEN, ResearchSession};
use super::tools::{format_numbered_line, truncate_line};
use super::validation::LineRange;
use crate::model::ModelErrorKind;
use crate::plan;
use crate::search::SearchHit;
use crate::syntax::{Definition, DefinitionKind};

pub const MAX_RANKED_FILES: usize = 8;

/// `(file rank, definition rank)` in priority order. The first file is by far the most likely to
/// be relevant, so it gets the most excerpts.
const EXCERPT_ORDER: [(usize, usize); 9] =
    [(0, 0), (0, 1), (1, 0), (2, 0), (0, 2), (3, 0), (4, 0), (1, 1), (2, 1)];
/// One excerpt may use at most the token budget divided by this.
const EXCERPT_BUDGET_DIVISOR: usize = 5;

pub struct Excerpt {
    pub path: String,
    pub name: Option<String>,
    pub lines: LineRange,
    /// The line that contains `name`, if it precedes `lines`.
    name_line: Option<usize>,
    numbered_lines: Vec<(usize, String)>,
    is_complete: bool,
}

/// Returns the context tokens that remain after the task, the retrospectives and `overhead`.
pub fn count_available_tokens(session: &ResearchSession, overhead: usize) -> Result<usize> {
    let context = session.describe_model()?.context_tokens;
    let ResearchRequest { task, retrospectives, .. } = *session.request;
    let required = session.count_tokens(&format!("{retrospectives}{task}"))? + overhead;
    context.checked_sub(required).ok_or_else(|| {
        let detail = format!("research needs {required} tokens, but the context size is {context}");
        let hint = "shorten the task, or give the server a larger context";
        ModelErrorKind::ContextOverflow.to_error(detail, hint)
    })
}

/// Returns the best excerpts whose rendered text fits in `max_tokens`.
pub fn fit_excerpts(
    session: &ResearchSession,
    hits: &[SearchHit],
    max_tokens: usize,
    render: fn(&Excerpt) -> String,
) -> Result<Vec<Excerpt>> {
    let ResearchRequest { task, settings, .. } = *session.request;
    let mut budget = max_tokens.min(settings.excerpt_tokens.get() as usize);
    let max_bytes = budget * BYTES_PER_TOKEN / EXCERPT_BUDGET_DIVISOR;
    let mut excerpts = Vec::new();
    for excerpt in select_excerpts(&session.executor.file_access, hits, task, max_bytes) {
        if let Some(remaining) = budget.checked_sub(session.count_tokens(&render(&excerpt))?) {
            budget = remaining;
            excerpts.push(excerpt);
        }
    }
    excerpts.sort_by_key(|excerpt| hits.iter().position(|hit| hit.path == excerpt.path));
    Ok(excerpts)
}

/// Returns non-overlapping excerpts of at most about `max_bytes` each, best first.
pub fn select_excerpts(
    file_access: &FileAccess,
    hits: &[SearchHit],
    task: &str,
    max_bytes: usize,
) -> Vec<Excerpt> {
    let mut excerpts: Vec<Excerpt> = Vec::new();
    for (file_rank, rank) in EXCERPT_ORDER {
        let Some(SearchHit { path, definitions, .. }) = hits.get(file_rank) else { continue };
        let Ok(text) = file_access.read_visible_text(path) else { continue };
        let (name, end_line) = (String::new(), text.lines().count());
        let entire_file = Definition { name, kind: DefinitionKind::Lines, start_line: 1, end_line };
        if let Some(definition) = definitions.get(rank).or((rank == 0).then_some(&entire_file))
            && let Some(excerpt) =
                Excerpt::from_definition(path, &text, definition, task, max_bytes)
            && !excerpts.iter().any(|selected| selected.overlaps(&excerpt))
        {
            excerpts.push(excerpt);
        }
    }
    excerpts
}

impl Excerpt {
    /// Returns all of `definition` or, if it exceeds `max_bytes`, the part most similar to `task`.
    pub fn from_definition(
        path: &str,
        text: &str,
        definition: &Definition,
        task: &str,
        max_bytes: usize,
    ) -> Option<Self> {
        let range = definition.start_line..=definition.end_line;
        let source = (1..).zip(text.lines()).filter(|(number, _)| range.contains(number));
        let source = Vec::from_iter(source.map(|(n, line)| (n, truncate_line(line).into_owned())));
        let mut numbered_lines = select_window(&source, task, max_bytes).to_vec();
        let lines = numbered_lines.first()?.0..=numbered_lines.last()?.0;
        let is_complete = numbered_lines.len() == source.len();
        let name = Some(&definition.name).filter(|name| !name.is_empty());
        let declaration = name
            .and_then(|name| source.iter().find(|(_, line)| plan::contains_word(name, line)))
            .filter(|(number, _)| number <= lines.end());
        let header = declaration.filter(|(number, _)| number < lines.start());
        numbered_lines.splice(..0, header.cloned());
        let (name, name_line) = (declaration.and(name).cloned(), header.map(|(number, _)| *number));
        Some(Self { path: path.to_owned(), name, lines, name_line, numbered_lines, is_complete })
    }

    /// Allows the excerpt to be cited. Call this when adding it to a prompt.
    pub fn mark_as_read(&self, session: &mut ResearchSession) {
        session.report_message(&format!("showing {}", self.to_finding("").format_citation()));
        let read_log = &mut session.executor.read_log;
        read_log.record_read(&self.path, self.lines.clone());
        self.name_line.inspect(|&line| read_log.record_read(&self.path, line..=line));
    }

    pub fn to_finding(&self, text: &str) -> ProposedFinding {
        ProposedFinding {
            path: self.path.clone(),
            name_line: self.name_line,
            start_line: *self.lines.start(),
            end_line: *self.lines.end(),
            name: self.name.clone(),
            text: text.to_owned(),
        }
    }

    /// Returns the phrase that refers to this excerpt in prompts.
    pub fn format_label(&self) -> String {
        match &self.name {
            Some(name) => format!("`{name}` in {}", self.path),
            None => format!("the part of {} from line {}", self.path, self.lines.start()),
        }
    }

    /// Returns the source lines without a label, line numbers or code fence.
    pub fn to_text(&self) -> String {
        self.numbered_lines.iter().flat_map(|(_, line)| [line, "\n"]).collect()
    }

    pub fn render_numbered(&self) -> String {
        self.render_with(format_numbered_line)
    }

    /// Omits line numbers, which cost one token per digit, for prompts that do not need them.
    pub fn render_plain(&self) -> String {
        self.render_with(|_, line| line.to_owned())
    }

    fn render_with(&self, format_line: fn(usize, &str) -> String) -> String {
        let marker = if self.is_complete { "" } else { " (cut)" };
        let mut out = format!("{}{marker}:\n```\n", self.format_label());
        for (number, text) in &self.numbered_lines {
            out += &format_line(*number, text);
            out += if self.name_line == Some(*number) { "\n...\n" } else { "\n" };
        }
        out + "```\n\n"
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.path == other.path
            && self.lines.start() <= other.lines.end()
            && other.lines.start() <= self.lines.end()
    }
}

/// Shorter words match by chance.
const MIN_WORD_BYTES: usize = 4;

/// Returns the consecutive `lines` within `max_bytes` that best match the rarer words of `task`.
fn select_window<'a>(
    lines: &'a [(usize, String)],
    task: &str,
    max_bytes: usize,
) -> &'a [(usize, String)] {
    let scores = score_lines(lines, task);
    let get_window = |start: usize| {
        let mut size = 0;
        let fits = |(_, line): &&(usize, String)| {
            size += line.len() + 1;
            size <= max_bytes
        };
        start..start + lines[start..].iter().take_while(fits).count().max(1)
    };
    // Lines near the center weigh more, because their context is included.
    let score_window = |start: usize| {
        let scores = &scores[get_window(start)];
        let get_weight =
            |index: usize| 1.0 + index.min(scores.len() - 1 - index) as f64 / scores.len() as f64;
        scores.iter().enumerate().map(|(index, score)| score * get_weight(index)).sum::<f64>()
    };
    let Some(last_start) = (0..lines.len()).find(|&start| get_window(start).end == lines.len())
    else {
        return lines;
    };
    let starts = (0..=last_start).rev().map(|start| (start, score_window(start)));
    &lines[get_window(starts.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(start, _)| start))]
}

fn score_lines(lines: &[(usize, String)], task: &str) -> Vec<f64> {
    let task = task.to_lowercase();
    let words =
        task.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() >= MIN_WORD_BYTES);
    let lines: Vec<_> = lines.iter().map(|(_, line)| line.to_lowercase()).collect();
    let mut scores = vec![0.0; lines.len()];
    for word in words.collect::<BTreeSet<_>>() {
        let matches = Vec::from_iter((0..lines.len()).filter(|&index| lines[index].contains(word)));
        matches.iter().for_each(|&index| scores[index] += 1.0 / matches.len() as f64);
    }
    scores
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn window_centers_on_task_words_or_starts_at_top() {
        let create_line =
            |number| (number, if number == 50 { "timeout()" } else { "other(..)" }.into());
        let lines: Vec<_> = (1..=100).map(create_line).collect();
        let select_range = |task, max_bytes| {
            let window = select_window(&lines, task, max_bytes);
            (window[0].0, window[window.len() - 1].0)
        };
        assert_eq!(select_range("retry on a Timeout", 110), (45, 55));
        assert_eq!(select_range("nothing matches", 110), (1, 11));
        assert_eq!(select_range("retry on a Timeout", 1000), (1, 100));
    }
}
