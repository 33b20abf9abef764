//! A report as a pull request summary. Text from the range is rendered as code, so that it cannot
//! become markup, a link or a mention.

use super::check_report::format_details;
use super::terminal::escape_control_characters;
use super::{CheckReport, Details};
use crate::pipeline::Verdict;

const MAX_SECTION_LINES: usize = 100;

pub fn render_markdown(report: &CheckReport) -> String {
    let mut text = String::new();
    if let Details::Range { range, plans } = &report.details {
        let (mark, conclusion) = (get_mark(report.get_verdict()), report.format_conclusion(range));
        text += &format!("### {mark} kova: {conclusion}\n\n");
        for plan in plans {
            text += &format!("- {} in {}\n", format_code(&plan.title), format_code(&plan.path));
        }
    }
    text += "\n| | Check | Result |\n|---|---|---|\n";
    for check in &report.checks {
        let [name, summary] =
            [&check.name, &check.summary].map(|cell| format_code(cell).replace('|', "\\|"));
        text += &format!("| {} | {name} | {summary} |\n", get_mark(check.verdict));
    }
    for check in &report.checks {
        text += &render_section(&format_code(&check.name), &format_details(check));
    }
    text + &render_section("Warnings", &report.warnings.join("\n"))
}

fn get_mark(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "✅",
        Verdict::Fail => "❌",
        Verdict::Undecided => "⚠️",
    }
}

fn render_section(heading: &str, body: &str) -> String {
    let indent_line = |line| format!("    {}\n", escape_control_characters(line));
    let mut lines: Vec<_> = body.lines().map(indent_line).collect();
    if lines.len() > MAX_SECTION_LINES {
        let omitted_count = lines.split_off(MAX_SECTION_LINES).len();
        lines.push(format!("    and {omitted_count} more lines\n"));
    }
    if lines.is_empty() { String::new() } else { format!("\n#### {heading}\n\n{}", lines.concat()) }
}

fn format_code(text: &str) -> String {
    format!("`{}`", escape_control_characters(text).replace('`', "'").replace('\n', " "))
}
