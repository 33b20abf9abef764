//! A styled text builder that escapes control characters from files, commands and models.

use std::fmt::{Display, Write};

use anstream::adapter::strip_str;
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use serde::Serialize;

use crate::pipeline::{CheckResult, Verdict};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const SUCCESS: Style = AnsiColor::Green.on_default().bold();
pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default();

const MAX_EVIDENCE_LINES: usize = 40;

#[derive(Default)]
pub struct StyledText(String);

impl StyledText {
    pub fn add(&mut self, style: Style, text: impl Display) -> &mut Self {
        write!(self.0, "{style}{}{style:#}", escape_control_characters(&text.to_string())).ok();
        self
    }

    pub fn add_line(&mut self, style: Style, text: impl Display) -> &mut Self {
        self.add(style, text).add_newline()
    }

    pub fn add_newline(&mut self) -> &mut Self {
        self.0.push('\n');
        self
    }

    /// Prefixes each line of `text` with `margin`, so that it cannot be mistaken for kova's output.
    pub fn add_block(&mut self, margin: &str, style: Style, text: &str) -> &mut Self {
        for line in text.lines() {
            self.add(DIM, margin).add_line(style, line);
        }
        self
    }

    /// Adds a command's `output` without its colour codes, which would be printed escaped.
    pub fn add_output(&mut self, margin: &str, output: &str) -> &mut Self {
        self.add_block(margin, PLAIN, &strip_str(output).to_string())
    }

    pub fn add_hint(&mut self, indent: &str, hint: &str) -> &mut Self {
        for (index, line) in hint.lines().enumerate() {
            let label = if index == 0 { "hint: " } else { "      " };
            self.add(PLAIN, indent).add(HINT, label).add_line(PLAIN, line);
        }
        self
    }

    pub fn add_next_command(&mut self, command: impl Display) -> &mut Self {
        self.add(HINT, "next: ").add_line(BOLD, command)
    }

    pub fn add_mark(&mut self, verdict: Verdict) -> &mut Self {
        let mark = match verdict {
            Verdict::Pass => "✓ ",
            Verdict::Fail => "✗ ",
            Verdict::Undecided => "? ",
        };
        self.add(get_verdict_style(verdict), mark)
    }

    pub fn add_evidence(&mut self, lines: &[String]) -> &mut Self {
        for line in lines.iter().take(MAX_EVIDENCE_LINES) {
            self.add_block("    ", PLAIN, line);
        }
        match lines.len().saturating_sub(MAX_EVIDENCE_LINES) {
            0 => self,
            omitted => self.add_line(DIM, format!("    and {omitted} more; --json lists them all")),
        }
    }

    pub fn add_results(&mut self, results: &[CheckResult]) -> &mut Self {
        let width = results.iter().map(|result| result.name.chars().count()).max().unwrap_or(0);
        for result @ CheckResult { name, verdict, summary, output, hint, .. } in results {
            self.add_mark(*verdict).add(BOLD, format!("{name:width$}  "));
            self.add_line(PLAIN, summary.replace('\n', "\n    "));
            self.add_evidence(&result.format_evidence()).add_output("    │ ", output);
            if let Some(hint) = hint {
                self.add_hint("    ", hint);
            }
        }
        self
    }

    pub fn add_json(&mut self, value: &impl Serialize) -> Result<&mut Self> {
        for character in serde_json::to_string(value)?.chars() {
            if needs_escape(character) {
                write!(self.0, "\\u{:04x}", character as u32)?;
            } else {
                self.0.push(character);
            }
        }
        Ok(self.add_newline())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn to_plain_text(&self) -> String {
        strip_str(&self.0).to_string()
    }
}

pub fn get_verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Pass => SUCCESS,
        Verdict::Fail => ERROR,
        Verdict::Undecided => WARNING,
    }
}

/// Escapes control characters and Unicode bidirectional overrides.
pub fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn needs_escape(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
