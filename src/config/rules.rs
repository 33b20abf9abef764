//! `[rules.ID]` and `[project]`: project constraints and goals that the code does not express.

use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use strum::IntoStaticStr;

use super::Globs;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ProjectMetadata {
    pub goals: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "RuleTable")]
pub struct RuleSettings {
    pub statement: String,
    pub confidence: f64,
    /// The source of the rule.
    pub evidence: String,
    /// If both `pattern` and `builtin` are `None`, the rule is informational and not enforced.
    pub pattern: Option<Regex>,
    pub builtin: Option<BuiltinRule>,
    pub paths: Option<Globs>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum BuiltinRule {
    DestructiveSql,
    Secrets,
    DisabledVerification,
    SecurityReview,
}

impl RuleSettings {
    /// Returns whether a violation fails the check. Otherwise it produces a warning.
    pub fn is_blocking(&self) -> bool {
        self.confidence >= 1.0
    }
}

impl BuiltinRule {
    /// Stored format: the text is part of `RuleVersion` in the state, and of model prompts.
    fn get_statement(self) -> &'static str {
        match self {
            Self::DestructiveSql => {
                "No SQL that destroys data or breaks running code: no drops, truncation, type \
                 changes, renames, deletes without a condition, or NOT NULL without a default."
            }
            Self::Secrets => "No secrets in the source, and no fallback values for them.",
            Self::DisabledVerification => "Signature and certificate checks stay switched on.",
            Self::SecurityReview => "A change to authentication gets a security review.",
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `statement`, `confidence` and `evidence`")]
struct RuleTable {
    statement: Option<String>,
    confidence: Option<f64>,
    evidence: Option<String>,
    #[serde(default, deserialize_with = "deserialize_pattern")]
    pattern: Option<Regex>,
    builtin: Option<BuiltinRule>,
    paths: Option<Globs>,
}

impl TryFrom<RuleTable> for RuleSettings {
    type Error = String;

    fn try_from(table: RuleTable) -> Result<Self, String> {
        let RuleTable { statement, confidence, evidence, pattern, builtin, paths } = table;
        let require = |key: &str, text: Option<String>, default: Option<&str>| {
            let text = text.as_deref().or(default).unwrap_or_default();
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            if text.is_empty() { Err(format!("the rule has no `{key}`")) } else { Ok(text) }
        };
        let statement = require("statement", statement, builtin.map(BuiltinRule::get_statement))?;
        let evidence = require("evidence", evidence, builtin.map(|_| "built into kova"))?;
        let get_default = |rule| if rule == BuiltinRule::DisabledVerification { 0.9 } else { 1.0 };
        let confidence = confidence.or(builtin.map(get_default));
        let confidence = confidence.filter(|&value| value > 0.0 && value <= 1.0).ok_or(
            "the rule needs a `confidence` above 0 and at most 1\nuse 1.0 for a hard constraint, \
             0.95 for an audit finding, 0.9 for an architecture note",
        )?;
        if builtin == Some(BuiltinRule::SecurityReview) && paths.is_none() {
            return Err("a security review needs `paths`\nlist the authentication code".into());
        }
        Ok(Self { statement, confidence, evidence, pattern, builtin, paths })
    }
}

fn deserialize_pattern<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Regex>, D::Error> {
    let text = String::deserialize(input)?;
    let pattern = Regex::new(&text).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        D::Error::custom(format!("`{text}` is not a regular expression: {cause}"))
    })?;
    if pattern.is_match("") {
        return Err(D::Error::custom(format!("`{text}` matches an empty line")));
    }
    if text.contains('\u{8}') {
        return Err(D::Error::custom("in double quotes, \\b is a backspace\nuse single quotes"));
    }
    Ok(Some(pattern))
}
