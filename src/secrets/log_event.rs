//! Redaction for diagnostic logs, which is stricter than for output: a false match costs nothing.

use std::collections::BTreeMap;
use std::env;
use std::sync::LazyLock;

use regex::Regex;

use super::{redact_output, redact_url_credentials, redact_variables};

/// An option or assignment with a secret's name, or an HTTP authorization scheme, and its value.
static CREDENTIAL_ARGUMENT: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"[\w-]*(?:passw(?:or)?d|secret|token|key)";
    Regex::new(&format!(r"(?i)(?<label>\s--?{name}\s|\b{name}(?:=|:\s)|\b(?:bearer|basic)\s)\S+"))
        .expect("a valid pattern")
});

pub fn redact_log_event(event: &str) -> String {
    let variables: BTreeMap<_, _> = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect();
    let event = redact_url_credentials(&redact_variables(event.to_owned(), &variables));
    CREDENTIAL_ARGUMENT.replace_all(&redact_output(&event), "$label***").into_owned()
}
