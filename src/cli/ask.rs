//! `kova ask`: answers a question about the project with the model.

use anyhow::Result;
use kova::ExitKind;
use kova::ask::{AskAnswer, Citation, SourceRange};
use kova::engine::ask::{AskReport, ask_question, warm_prefix};
use kova::pipeline::Verdict;
use kova::report::terminal::{BOLD, DIM, ERROR, PLAIN, StyledText, WARNING};

use super::{Ui, open_engine};

const MAX_SHARED_WORDS: usize = 4;

/// Ask the model a question about the project
///
/// Sends the relevant source, schema and notes in one request, and checks the answer against the
/// project's rules. An answer that violates a blocking rule is withheld, and the exit status is 1.
/// Works in any phase, and does not change the task.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova ask \"where are uploads retried?\"
  kova ask --warm \"billing\"  # preload the rules and that pack into the server's cache")]
pub struct Args {
    /// The question to ask
    #[arg(required_unless_present = "warm")]
    question: Option<String>,

    /// Only preload the question's goals, rules and packs into the server's prompt cache
    #[arg(long)]
    warm: bool,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let (engine, question) = (open_engine(ui)?, self.question.unwrap_or_default());
        let ask = if self.warm { warm_prefix } else { ask_question };
        let report = ask(&engine, &question)?;
        ui.print_value(&report, |out| render_ask_report(out, &report))?;
        let is_blocked = report.answer.is_some_and(|answer| answer.verdict != Verdict::Pass);
        Ok(if is_blocked { ExitKind::Rejected } else { ExitKind::Success })
    }
}

fn render_ask_report(out: &mut StyledText, AskReport { answer, knowledge, prefix }: &AskReport) {
    if let Some(answer) = answer {
        render_answer(out, answer);
    }
    render_field(out, "packs", knowledge.packs.iter().chain(&knowledge.facts_from).cloned());
    let fallback = answer.is_none().then(|| "there are no goals, rules or packs to cache".into());
    render_field(out, "prefix", prefix.map(|prefix| prefix.to_string()).or(fallback));
}

fn render_answer(out: &mut StyledText, answer: &AskAnswer) {
    let Some(text) = &answer.answer else {
        out.add(ERROR, "withheld: ").add_line(PLAIN, "the model's answer violates a rule");
        for rule in &answer.broken {
            out.add(BOLD, format!("  {}  ", rule.id)).add_line(PLAIN, &rule.statement);
        }
        out.add_hint(
            "",
            "ask for an approach that follows the rule; `kova rules` shows its evidence",
        );
        return;
    };
    out.add_block("│ ", PLAIN, text).add_newline();
    let violations =
        answer.broken.iter().map(|rule| format!("it violates {}: {}", rule.id, rule.statement));
    for warning in violations.chain(answer.warnings.iter().cloned()) {
        out.add(WARNING, "warning     ").add_line(PLAIN, warning);
    }
    render_field(out, "confidence", [answer.confidence.to_string()]);
    if answer.citations.is_empty() {
        render_field(out, "context", answer.shown.iter().map(format_source_range));
    }
    for group in answer.citations.chunk_by(|a, b| get_citation_label(a) == get_citation_label(b)) {
        render_field(out, get_citation_label(&group[0]), group.iter().map(format_citation));
    }
    let rules: Vec<_> =
        answer.rules.iter().map(|rule| format!("{} ({:?})", rule.id, rule.confidence)).collect();
    render_field(out, "rules", (!rules.is_empty()).then(|| rules.join(", ")));
}

fn get_citation_label(citation: &Citation) -> &'static str {
    match citation.matched {
        _ if citation.is_confirmed() => "cites",
        true => "matches",
        false => "only names",
    }
}

fn format_citation(citation: &Citation) -> String {
    let (range, words) = (format_source_range(&citation.range), &citation.shared_words);
    match &words[..words.len().min(MAX_SHARED_WORDS)] {
        [] => range,
        words => format!("{range}, which contains: {}", words.join(", ")),
    }
}

fn format_source_range(range: &SourceRange) -> String {
    let SourceRange { path, start_line, end_line, name, uncommitted } = range;
    let name = name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let suffix = if *uncommitted { " (uncommitted)" } else { "" };
    format!("{path}:{start_line}-{end_line}{name}{suffix}")
}

fn render_field(out: &mut StyledText, name: &str, values: impl IntoIterator<Item = String>) {
    for (index, value) in values.into_iter().enumerate() {
        out.add(DIM, format!("{:12}", if index == 0 { name } else { "" })).add_line(PLAIN, value);
    }
}
