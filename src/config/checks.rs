//! `[checks.NAME]`: a command that runs without a shell, and whose exit status is the verdict.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::Globs;
use super::parse::deserialize_duration;
use crate::pipeline::Phase;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `run`")]
pub struct CheckSettings {
    pub run: CommandLine,
    #[serde(default)]
    pub needs: Vec<String>,
    #[serde(default = "get_default_timeout", deserialize_with = "deserialize_duration")]
    pub timeout: Duration,
    /// The files that the result depends on. `None` means the entire tree.
    pub inputs: Option<Globs>,
    pub phases: Option<Vec<Phase>>,
    /// The git hooks that run this check.
    #[serde(default)]
    pub hooks: Vec<GitHook>,
    #[serde(default)]
    pub network: bool,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GitHook {
    PreCommit,
    PrePush,
}

fn get_default_timeout() -> Duration {
    Duration::from_mins(10)
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct CommandLine {
    text: String,
    argv: Vec<String>,
}

impl CommandLine {
    /// Rejects shell syntax, which would otherwise silently become a literal argument.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let argv = shlex::split(text).context("the command has an unclosed quote")?;
        let program =
            argv.first().filter(|word| !word.is_empty()).context("the command is empty")?;
        if program.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            bail!("the command's words are separated by a non-ASCII space");
        }
        let quoted = shlex::try_quote(text).context("the command contains a NUL character")?;
        if let Some(syntax) = find_shell_syntax(text) {
            let run = toml::Value::from(format!("sh -c {quoted}"));
            bail!(
                "{syntax} needs a shell, and commands are started without one\n\
                 quote it, or write: run = {run}"
            );
        }
        if let Some((name, value)) = program.split_once('=')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            let value = toml::Value::from(value);
            bail!(
                "`{program}` would be parsed as the program name\n\
                 set it next to `run`: env = {{ {name} = {value} }}"
            );
        }
        Ok(Self { text: text.to_owned(), argv })
    }

    /// The program, then its arguments. Never empty.
    pub fn argv(&self) -> &[String] {
        &self.argv
    }
}

/// Describes the first unquoted operator or expansion.
fn find_shell_syntax(text: &str) -> Option<String> {
    let mut quote = None;
    let mut chars = text.char_indices();
    while let Some((offset, c)) = chars.next() {
        let rest = &text[offset + c.len_utf8()..];
        let is_syntax = match (quote, c) {
            (None | Some('"'), '\\') => {
                chars.next();
                false
            }
            (Some(open), _) => {
                quote = quote.filter(|_| c != open);
                false
            }
            (None, '\'' | '"') => {
                quote = Some(c);
                false
            }
            (None, '\n') => return Some("a second line".to_owned()),
            (None, '$') => rest.starts_with(|c: char| c.is_alphanumeric() || "_{(".contains(c)),
            (None, '~') => offset == 0 || text[..offset].ends_with(' '),
            (None, _) => "|&;<>()`*".contains(c),
        };
        if is_syntax {
            let length = if rest.starts_with(c) { 2 } else { 1 };
            return Some(format!("`{}`", c.to_string().repeat(length)));
        }
    }
    None
}

impl TryFrom<String> for CommandLine {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text)
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_accepts_quoted_and_literal_characters() {
        for (text, last_argument) in [
            ("sh -c 'a && b'", "a && b"),
            (r#"sh -c "echo \"$X\" | wc""#, r#"echo "$X" | wc"#),
            ("go test -run ^$", "^$"),
            ("git diff HEAD~1", "HEAD~1"),
            ("make CC=gcc", "CC=gcc"),
            ("find . \\\n  -exec x \\;", ";"),
        ] {
            assert_eq!(CommandLine::parse(text).unwrap().argv().last().unwrap(), last_argument);
        }
    }

    #[test]
    fn shell_suggestion_preserves_command_text() {
        for text in ["a && b", "a 'x y'|b", "a 2>&1", "a $HOME", "a\nb", "~/a", "a *.py", "a `b`"] {
            let error = CommandLine::parse(text).unwrap_err().to_string();
            let suggestion: toml::Table = error.split_once("write: ").unwrap().1.parse().unwrap();
            let command = CommandLine::parse(suggestion["run"].as_str().unwrap()).unwrap();
            assert_eq!(command.argv(), ["sh", "-c", text]);
        }
    }
}
