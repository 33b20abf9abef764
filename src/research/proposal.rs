//! The arguments of `write_plan`, and their rendering as a Markdown plan.

use std::fmt;

use serde::Deserialize;

use super::sentence;

const MAX_GOAL_BYTES: usize = 400;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct PlanProposal {
    pub title: String,
    pub goal: String,
    pub findings: Vec<ProposedFinding>,
    pub changes: Vec<ProposedChange>,
    #[serde(default)]
    pub tests: Vec<ProposedTest>,
    pub no_tests_reason: Option<String>,
    /// Other high-ranking code, in case the plan targets the wrong file.
    #[serde(skip)]
    pub also_ranked: Vec<ProposedFinding>,
    /// Whether the user listed the files, so that no research ran.
    #[serde(skip)]
    pub has_user_file_list: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ProposedFinding {
    pub path: String,
    /// The line with the definition's name, if the definition is too long to cite in full.
    #[serde(skip)]
    pub name_line: Option<usize>,
    pub start_line: usize,
    pub end_line: usize,
    pub name: Option<String>,
    pub text: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ProposedChange {
    pub path: String,
    #[serde(default)]
    pub action: FileAction,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileAction {
    #[default]
    Edit,
    New,
    Delete,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ProposedTest {
    pub path: Option<String>,
    pub text: String,
}

impl PlanProposal {
    /// Creates an empty plan. The title and goal quote `task`, as no paraphrase is more accurate.
    pub fn from_task(task: &str) -> Self {
        let mut lines = task.lines().skip_while(|line| !line.contains(char::is_alphanumeric));
        let subject = lines.clone().next().unwrap_or("The task").trim_start_matches(['#', ' ']);
        let title = sentence::find_first_sentence(subject).unwrap_or(subject);
        let title = title.trim_end_matches(['.', ':', ' ']);
        let mut take_paragraph = || {
            let lines = lines.by_ref().skip_while(|line| line.trim().is_empty());
            let lines: Vec<_> = lines.take_while(|line| !line.trim().is_empty()).collect();
            collapse_whitespace(&lines.join(" "))
        };
        let (first, second) = (take_paragraph(), take_paragraph());
        let first = first.trim_start_matches(['#', ' ']).trim_end_matches(['.', ':']);
        let period = if first.ends_with(['?', '!']) { "" } else { "." };
        let text = format!("{first}{period} {second}");
        let goal = sentence::take_sentences(&text, MAX_GOAL_BYTES);
        let goal = if goal.is_empty() { title } else { goal };
        Self { title: title.to_owned(), goal: goal.to_owned(), ..Self::default() }
    }
}

impl fmt::Display for PlanProposal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (title, goal) = (escape_markdown(&self.title), escape_markdown(&self.goal));
        writeln!(out, "# {title}\n\n## Goal\n{goal}\n\n## Findings")?;
        if self.has_user_file_list {
            writeln!(out, "The files were listed with the task; no research was done.")?;
        } else if self.findings.is_empty() {
            writeln!(out, "No existing code was found that bears on the task.")?;
        }
        write_findings(out, &self.findings)?;
        writeln!(out, "\n## Changes")?;
        for change in &self.changes {
            let marker = match change.action {
                FileAction::Edit => "",
                FileAction::New => "(new)",
                FileAction::Delete => "(delete)",
            };
            write_item(out, &[&format_code_span(&change.path), marker], &change.text)?;
        }
        writeln!(out, "\n## Tests")?;
        // Models tend to fill in every field, so a waiver is ignored if there are tests.
        if let Some(reason) = self.no_tests_reason.as_deref().filter(|_| self.tests.is_empty()) {
            write_item(out, &["none:"], reason)?;
        }
        for test in &self.tests {
            write_item(out, &[&test.path.as_deref().map_or_default(format_code_span)], &test.text)?;
        }
        if !self.also_ranked.is_empty() {
            writeln!(out, "\n## Also ranked\nThese match the task too, and are not in scope.")?;
        }
        write_findings(out, &self.also_ranked)
    }
}

fn write_findings(out: &mut fmt::Formatter<'_>, findings: &[ProposedFinding]) -> fmt::Result {
    findings.iter().try_for_each(|finding| {
        let name = finding.name.as_deref().map_or_default(format_code_span);
        write_item(out, &[&format_code_span(&finding.format_citation()), &name], &finding.text)
    })
}

impl ProposedFinding {
    pub fn format_citation(&self) -> String {
        let Self { path, start_line, end_line, .. } = self;
        let name_line = self.name_line.map_or_default(|line| format!("{line},"));
        let end = if end_line == start_line { String::new() } else { format!("-{end_line}") };
        format!("{path}:{name_line}{start_line}{end}")
    }
}

fn write_item(out: &mut fmt::Formatter<'_>, prefixes: &[&str], text: &str) -> fmt::Result {
    let text = escape_markdown(text);
    let mut parts = [prefixes, &[&text]].concat();
    parts.retain(|part| !part.is_empty());
    writeln!(out, "- {}", parts.join(" "))
}

fn collapse_whitespace(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn format_code_span(text: &str) -> String {
    match text.replace(|c: char| c == '`' || c.is_control(), "").trim() {
        "" => String::new(),
        text => format!("`{text}`"),
    }
}

/// Collapses `text` to one line, and escapes all Markdown syntax except paired backticks.
fn escape_markdown(text: &str) -> String {
    let line = collapse_whitespace(text);
    let is_paired = line.matches('`').count().is_multiple_of(2) && !line.contains("``");
    let mut escaped = String::new();
    let (mut in_code, mut previous) = (false, None);
    for (offset, character) in line.char_indices() {
        let (before, after) = (&line[..offset], &line[offset + character.len_utf8()..]);
        let is_markup = match character {
            '`' => !is_paired,
            '\\' | '<' | '*' | '[' => true,
            '_' => !previous.is_some_and(char::is_alphanumeric),
            '#' | '>' | '-' | '+' | '~' | '=' => offset == 0,
            '.' | ')' => before.parse::<u32>().is_ok() && after.starts_with(' '),
            ':' => ["goal", "findings", "changes", "tests"]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(before)),
            _ => false,
        };
        if is_markup && !in_code {
            escaped.push('\\');
        }
        escaped.push(character);
        in_code ^= character == '`' && is_paired;
        previous = Some(character);
    }
    escaped
}
