//! Finds rule violations in a change, a plan or an answer.

mod disabled_verification;
mod excuse_key;
mod scan;
mod sql;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use regex::Regex;
use serde::Serialize;

use crate::config::{BuiltinRule, RuleSettings};
use crate::secrets::{MatchCondition, find_secrets, mask_secrets};
use crate::text::truncate_with_marker;
pub(crate) use scan::{scan_changes, scan_markdown};
pub(crate) use sql::is_valid_sql;
pub(super) use sql::{extract_forward_sql, is_rollback};

const MAX_QUOTE_BYTES: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RuleFinding {
    pub rule: String,
    /// `RULE:DIGEST`, which a plan uses to excuse the finding. Stable under nearby edits.
    pub key: String,
    pub path: Option<String>,
    pub line: usize,
    /// Never contains a secret.
    #[serde(rename = "what")]
    pub description: String,
}

/// The kind of scanned text, which determines how strictly it is matched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SourceKind {
    Sql,
    Code,
    /// Tests and docs, which contain dangerous code on purpose.
    Example,
    Prose,
}

struct RuleMatch {
    offset: usize,
    description: String,
    /// The output of an `encode*_v1` function, which is independent of `offset`.
    key_input: String,
}

impl RuleMatch {
    fn from_line(text: &str, offset: usize, description: String) -> Self {
        let key_input = excuse_key::encode_line_v1(&text[get_line_range(text, offset)]);
        Self { offset, description, key_input }
    }

    fn from_quoted_line(text: &str, offset: usize) -> Self {
        let words: Vec<_> = text[get_line_range(text, offset)].split_whitespace().collect();
        let masked = mask_secrets(&words.join(" "));
        let quote = truncate_with_marker(&masked, MAX_QUOTE_BYTES, "");
        Self::from_line(text, offset, quote.into_owned())
    }

    fn into_finding(self, rule: &str, path: Option<&str>, text: &str) -> RuleFinding {
        RuleFinding {
            rule: rule.to_owned(),
            key: excuse_key::compute_key(rule, &self.key_input),
            path: path.map(str::to_owned),
            line: get_line_number(text, self.offset),
            description: self.description,
        }
    }
}

/// Returns the line number and the description of each match of `builtin` in `text`.
pub(crate) fn scan_text(builtin: BuiltinRule, text: &str) -> Vec<(usize, String)> {
    let is_sql_rule = builtin == BuiltinRule::DestructiveSql;
    let kind = if is_sql_rule { SourceKind::Prose } else { SourceKind::Code };
    let matches = find_builtin_matches(Some(builtin), text, kind, text).into_iter();
    matches.map(|matched| (get_line_number(text, matched.offset), matched.description)).collect()
}

fn find_builtin_matches(
    builtin: Option<BuiltinRule>,
    text: &str,
    kind: SourceKind,
    old_text: &str,
) -> Vec<RuleMatch> {
    match (builtin, kind) {
        (Some(BuiltinRule::Secrets), _) => find_secret_matches(text, kind),
        (None | Some(BuiltinRule::SecurityReview), _) | (_, SourceKind::Example) => Vec::new(),
        (Some(BuiltinRule::DestructiveSql), _) => sql::find_matches(text, kind, old_text),
        (Some(BuiltinRule::DisabledVerification), _) => disabled_verification::find_matches(text),
    }
}

fn find_secret_matches(text: &str, kind: SourceKind) -> Vec<RuleMatch> {
    let mut seen_offsets = HashSet::new();
    find_secrets(text, kind == SourceKind::Example)
        .filter(|secret| {
            let is_fallback = secret.condition == MatchCondition::Fallback;
            !is_fallback || kind == SourceKind::Prose || !is_commented(text, secret.offset)
        })
        .filter(|secret| seen_offsets.insert(secret.offset))
        .map(|secret| RuleMatch::from_line(text, secret.offset, secret.description.to_owned()))
        .collect()
}

/// `old_text` is the text before the change, or `text` itself if that is unknown.
fn find_rule_matches(
    rule: &RuleSettings,
    text: &str,
    kind: SourceKind,
    old_text: &str,
) -> Vec<RuleMatch> {
    let mut matches = find_builtin_matches(rule.builtin, text, kind, old_text);
    if let Some(pattern) = &rule.pattern {
        let mut start = 0;
        for line in text.split_inclusive('\n') {
            if let Some(matched) = pattern.find(line.trim_end_matches(['\r', '\n'])) {
                matches.push(RuleMatch::from_quoted_line(text, start + matched.start()));
            }
            start += line.len();
        }
    }
    matches
}

fn get_line_number(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

fn get_line_range(text: &str, offset: usize) -> Range<usize> {
    let start = text[..offset].rfind('\n').map_or(0, |end| end + 1);
    start..text[offset..].find('\n').map_or(text.len(), |length| offset + length)
}

/// Whether `offset` is in a comment line or a trailing comment, in any common syntax.
fn is_commented(text: &str, offset: usize) -> bool {
    let before = &text[get_line_range(text, offset).start..offset];
    let starts_line = |marker: &&str| before.trim_start().starts_with(marker);
    let is_unquoted = |end: usize| before[..end].matches(['"', '\'']).count().is_multiple_of(2);
    ["//", "#", "-- ", "/*", "* "].iter().any(starts_line)
        || [" // ", " # "].iter().any(|marker| before.find(marker).is_some_and(is_unquoted))
}

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

impl fmt::Display for RuleFinding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, path, line, description, .. } = self;
        match path {
            Some(path) => write!(formatter, "{path}:{line}: {description} [{key}]"),
            None => write!(formatter, "line {line}: {description} [{key}]"),
        }
    }
}
