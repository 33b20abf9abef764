//! Parses a config file as TOML, and reports an error with its line and a hint.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use serde::Deserializer;
use serde::de::{self, DeserializeOwned, Visitor};
use toml::de::{DeTable, DeValue};

use crate::KovaError;

pub struct TomlSource<'a> {
    name: &'a str,
    text: String,
    /// Returns a hint for an unknown key that belongs in the other config file.
    misplaced_key_hint: fn(&str) -> Option<String>,
}

impl<'a> TomlSource<'a> {
    pub fn new(name: &'a str, text: &str, misplaced_key_hint: fn(&str) -> Option<String>) -> Self {
        Self { name, text: text.replace("\r\n", "\n"), misplaced_key_hint }
    }

    pub fn deserialize<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let (message, hint) = self.translate_serde_message(error.message());
            let offset = error.span().map(|span| span.start);
            let hint = hint.or_else(|| self.diagnose_pasted_text(offset?));
            self.create_offset_error(offset, &message, hint)
        })
    }

    /// Returns an error located at the value at the path `keys`, or at its closest existing parent.
    pub fn create_key_error(&self, keys: &[&str], message: &str, hint: &str) -> anyhow::Error {
        let offset = DeTable::parse(&self.text).ok().and_then(|table| {
            let root = DeValue::Table(table.into_inner());
            let (mut node, mut offset) = (&root, None);
            for key in keys {
                let Some(value) = node.get(*key) else { break };
                (node, offset) = (value.get_ref(), Some(value.span().start));
            }
            offset
        });
        self.create_offset_error(offset, message, Some(hint.to_owned()))
    }

    /// Rewrites serde's `message` in TOML terms. Its second line, if any, becomes the hint.
    fn translate_serde_message(&self, message: &str) -> (String, Option<String>) {
        for (prefix, noun) in [("unknown field `", "key"), ("unknown variant `", "value")] {
            let suffix = message.strip_prefix(prefix);
            if let Some((name, expected)) = suffix.and_then(|text| text.rsplit_once("`, expected"))
            {
                let names = expected.split('`').skip(1).step_by(2);
                let hint = (self.misplaced_key_hint)(name);
                let hint = hint.unwrap_or_else(|| suggest_name(name, names));
                return (format!("unknown {noun} `{name}`"), Some(hint));
            }
        }
        let message = message
            .replace("missing field", "missing key")
            .replace("expected a sequence", "expected a list in [brackets]")
            .replace("expected a map", "expected a table")
            .replace("expected f64", "expected a number");
        let message = ["usize", "u32", "u64", "i64"].iter().fold(message, |text, name| {
            text.replace(&format!("expected {name}"), "expected an integer")
        });
        match message.split_once('\n') {
            Some((message, hint)) => (message.to_owned(), Some(hint.to_owned())),
            None => (message, None),
        }
    }

    /// Returns a hint if the line at `offset` has a code fence, a curly quote or a non-ASCII space.
    fn diagnose_pasted_text(&self, offset: usize) -> Option<String> {
        let start = self.text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1);
        let line = self.text[start..].lines().next()?;
        if line.starts_with("```") {
            return Some("remove the Markdown fence around the settings".to_owned());
        }
        line.chars().find_map(|c| {
            let intended = match c {
                '‘' | '’' | '“' | '”' => "quote",
                _ if c.is_whitespace() && !c.is_ascii() => "space",
                _ => return None,
            };
            Some(format!("the line contains U+{:04X}: type a plain {intended} instead", c as u32))
        })
    }

    fn create_offset_error(
        &self,
        offset: Option<usize>,
        message: &str,
        hint: Option<String>,
    ) -> anyhow::Error {
        let prefix = offset.and_then(|offset| self.text.get(..offset));
        let line = prefix.map_or_default(|text| format!(":{}", text.split('\n').count()));
        let hint =
            hint.as_deref().unwrap_or("correct the file; `man 5 kova-config` lists its keys");
        KovaError::usage(format!("{}{line}: {message}", self.name)).hint(hint).into()
    }
}

/// Returns a hint with the candidate most similar to `name`, or with all if none is similar enough.
pub fn suggest_name<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates = Vec::from_iter(candidates);
    let name = name.to_lowercase();
    // Jaro-Winkler scores a single typo in a short name too low.
    let get_similarity = |other: &str| match strsim::osa_distance(&name, other) {
        0 | 1 => 1.0,
        _ => strsim::jaro_winkler(&name, &other.to_lowercase()),
    };
    match candidates.iter().max_by(|a, b| get_similarity(a).total_cmp(&get_similarity(b))) {
        Some(nearest) if get_similarity(nearest) > 0.75 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of `{}`", candidates.join("`, `")),
        None => "there are none to choose from".to_owned(),
    }
}

/// Prevents overflow when a deadline is computed from a duration.
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(1000);

/// Parses a duration such as `90s`, `10m` or `1h 30m`.
pub fn deserialize_duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    input.deserialize_str(DurationVisitor)
}

struct DurationVisitor;

impl Visitor<'_> for DurationVisitor {
    type Value = Duration;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"a duration with a unit, such as "90s" or "10m", up to "1000h""#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
        match text.trim().to_lowercase().parse::<SignedDuration>() {
            Ok(value) if value.is_positive() && value <= MAX_DURATION => Ok(value.unsigned_abs()),
            _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }
}
