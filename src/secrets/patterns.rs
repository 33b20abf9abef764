//! Detects and masks secrets by pattern, including fallback values for secret variables.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::url::find_logins;
use MatchCondition::{Fallback, Issued, Literal, Random};

const SECRET_NAME: &str =
    r"[\w.-]*(?i:secret|passw(?:or)?d|token|(?:api|secret|private|signing|access)_?key)";

/// A private key's header and first line in command output, where each line may have a prefix.
const KEY_START: &str =
    r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.{0,80}?(?<value>[A-Za-z0-9+/]{40,})";

/// The minimum length of a secret, including the quotes or the URL around it.
const MIN_SECRET_WORD_BYTES: usize = 16;

const MIN_URL_PASSWORD_CHARS: usize = 10;

struct SecretPattern {
    description: &'static str,
    condition: MatchCondition,
    matcher: SecretMatcher,
}

enum SecretMatcher {
    /// Captures the secret as `value`, and any further lines of it as `rest`.
    Regex(Regex),
    /// With `requires_domain`, the host must contain a dot, which excludes `localhost`.
    UrlPassword { requires_domain: bool },
}

/// Byte ranges in the searched text.
struct PatternMatch {
    /// The complete match, including `value`.
    span: Range<usize>,
    value: Range<usize>,
    /// The length of the `rest` capture, which is at the end of `span`.
    rest_bytes: usize,
}

pub struct DetectedSecret {
    pub offset: usize,
    pub description: &'static str,
    pub condition: MatchCondition,
}

/// When a matched value counts as a secret.
#[derive(Clone, Copy, PartialEq)]
pub enum MatchCondition {
    /// A provider's token format, which also counts in tests, docs and comments.
    Issued,
    /// A recognizable format, but ignored in tests and docs, which contain fake values.
    Literal,
    /// The variable name is common, so the value must look random.
    Random,
    /// A default for a secret variable. Any value counts.
    Fallback,
}

static SOURCE_PATTERNS: LazyLock<Vec<SecretPattern>> = LazyLock::new(|| {
    let token_formats = [
        r"(?:AKIA|ASIA)[A-Z2-7]{16}",
        r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_[A-Za-z0-9_]{60,}|glpat-[A-Za-z0-9_-]{20,}",
        r"xox[abprs]-[0-9]{8,}-[A-Za-z0-9-]{10,}|[sr]k_live_[A-Za-z0-9]{20,}",
        r"AIza[A-Za-z0-9_-]{35}|sk-(?:ant|proj)-[A-Za-z0-9_-]{40,}|(?:npm|hf)_[A-Za-z0-9]{34,}",
    ];
    let token = format!(r"(?-u:\b)(?<value>{})", token_formats.join("|"));
    let private_key = r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\[rn])+(?<value>[A-Za-z0-9+/]{40,})(?<rest>(?:(?:\s|\\[rn])+[A-Za-z0-9+/]{40,})*(?:(?:\s|\\[rn])*[A-Za-z0-9+/=]+(?:\s|\\[rn])+-----END)?)";
    let assignment = format!(
        r#"{SECRET_NAME}["']?\]?(?:\s*:\s*&?\w+)?\s*(?::=|=>|[:=])\s*["'](?<value>[!#-&(-~]{{14,}})["']"#
    );
    let dotenv_line = r"(?m)^(?:export )?[A-Z_]*(?:SECRET|PASSWORD|TOKEN|_KEY)=(?<value>[A-Za-z0-9+/_=-]{16,})\r?$";
    let quoted = r#"["'`](?<value>[^"'`\n]+)["'`]"#;
    let or_else = r"(?:\|\||\?\?|or\b|\.unwrap_or(?:_else)?\((?:\|_\|)?(?:\s*String::from\()?)";
    let getenv = r"(?i:getenv|environ\.get|env\.fetch|env\.get|\benv)\(";
    let env_lookup = r"(?i:env(?:iron)?(?:\.get|::var)?)[.(\[]";
    let fallbacks = [
        format!(r#"{getenv}\s*["']{SECRET_NAME}["']\s*,\s*(?:default\s*=\s*)?{quoted}"#),
        format!(r#"{env_lookup}["']?{SECRET_NAME}["']?[)\]]?\s*{or_else}\s*{quoted}"#),
        format!(r"\$\{{{SECRET_NAME}:?[-=](?<value>[^}}$\s]+)\}}"),
    ];
    let mut patterns = vec![
        SecretPattern::from_regex("an access key or token", Issued, &token),
        SecretPattern::from_regex("a private key", Literal, private_key),
        SecretPattern::for_url_password(true),
        SecretPattern::from_regex("a secret's value", Random, &assignment),
        SecretPattern::from_regex("a secret's value", Random, dotenv_line),
    ];
    for regex in &fallbacks {
        patterns.push(SecretPattern::from_regex("a fallback value for a secret", Fallback, regex));
    }
    patterns
});

/// Less strict patterns for command output: runners and shells prefix each line, and a false
/// positive only masks text instead of blocking a change.
static OUTPUT_PATTERNS: LazyLock<[SecretPattern; 3]> = LazyLock::new(|| {
    let key = format!("{KEY_START}(?<rest>.*?-----END)");
    let setting = r"(?-u:\b)[A-Z_]*(?:SECRET|PASSWORD|TOKEN|_KEY)=(?<value>[A-Za-z0-9+/_=-]{16,})";
    [
        SecretPattern::from_regex("a private key", Literal, &key),
        SecretPattern::from_regex("a secret's value", Random, setting),
        SecretPattern::for_url_password(false),
    ]
});

static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?i)example|sample|dummy|fake|placeholder|your|redacted|xxxx|\*\*\*|\.\.\.|\$\{|\{\{|^[$%<{]|://",
    ).expect("a valid pattern")
});

/// Returns the secrets and fallback values in `text`, by pattern and then by offset. With
/// `issued_only`, only the patterns of [`MatchCondition::Issued`] are searched.
pub fn find_secrets(text: &str, issued_only: bool) -> impl Iterator<Item = DetectedSecret> {
    let patterns =
        SOURCE_PATTERNS.iter().filter(move |pattern| !issued_only || pattern.condition == Issued);
    patterns.flat_map(move |pattern @ &SecretPattern { description, condition, .. }| {
        let values = pattern.find_matches(text).into_iter().map(|matched| matched.value);
        let is_reported = move |value| condition == Fallback || pattern.is_real_secret(value);
        values
            .filter(move |value| is_reported(&text[value.clone()]))
            .map(move |value| DetectedSecret { offset: value.start, description, condition })
    })
}

/// Replaces every value in `text` that may be a secret with `***`.
pub fn mask_secrets(text: &str) -> String {
    let mask_pattern = |text: String, pattern: &SecretPattern| pattern.mask_values(&text, |_| true);
    SOURCE_PATTERNS.iter().fold(text.to_owned(), mask_pattern)
}

/// Masks only values that look real, so that a failing test can still print its fake values.
pub fn redact_output(output: &str) -> String {
    // Skips compiling the patterns, which takes longer than a fast check.
    if output.split_whitespace().all(|word| word.len() < MIN_SECRET_WORD_BYTES) {
        return output.to_owned();
    }
    let mask_pattern = |text: String, pattern: &SecretPattern| {
        pattern.mask_values(&text, |value| pattern.is_real_secret(value))
    };
    // An ANSI escape sequence before a secret would hide the word boundary.
    let plain = anstream::adapter::strip_str(output).to_string();
    let masked = OUTPUT_PATTERNS.iter().chain(&*SOURCE_PATTERNS).fold(plain.clone(), mask_pattern);
    if masked == plain { output.to_owned() } else { masked }
}

/// Whether further output could complete a private key that starts in `output`.
pub(super) fn ends_inside_private_key(output: &str) -> bool {
    static UNFINISHED_KEY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("{KEY_START}|PRIVATE KEY-----.{{0,80}}$")).expect("a valid pattern")
    });
    let Some(start) = output.rfind("-----BEGIN ") else {
        return false;
    };
    !output[start..].contains("-----END")
        && UNFINISHED_KEY.is_match(&anstream::adapter::strip_str(&output[start..]).to_string())
}

impl SecretPattern {
    fn from_regex(description: &'static str, condition: MatchCondition, regex: &str) -> Self {
        let matcher = SecretMatcher::Regex(Regex::new(regex).expect("a valid pattern"));
        Self { description, condition, matcher }
    }

    fn for_url_password(requires_domain: bool) -> Self {
        let matcher = SecretMatcher::UrlPassword { requires_domain };
        Self { description: "a password in an address", condition: Random, matcher }
    }

    fn find_matches(&self, text: &str) -> Vec<PatternMatch> {
        match &self.matcher {
            SecretMatcher::Regex(regex) => (regex.captures_iter(text))
                .filter_map(|captures| {
                    let rest_bytes = captures.name("rest").map_or(0, |rest| rest.len());
                    let span = captures.get_match().range();
                    Some(PatternMatch { span, value: captures.name("value")?.range(), rest_bytes })
                })
                .collect(),
            SecretMatcher::UrlPassword { requires_domain } => find_logins(text)
                .filter_map(|(user, password)| match_login(text, user, password, *requires_domain))
                .collect(),
        }
    }

    fn is_real_secret(&self, value: &str) -> bool {
        !PLACEHOLDER.is_match(value)
            && (matches!(self.condition, Issued | Literal) || is_random_value(value))
    }

    /// Replaces each value that `should_mask` accepts with `***`, and removes its further lines.
    fn mask_values(&self, text: &str, should_mask: impl Fn(&str) -> bool) -> String {
        let (mut masked, mut copied_end) = (String::new(), 0);
        for PatternMatch { span, value, rest_bytes } in self.find_matches(text) {
            if should_mask(&text[value.clone()]) {
                masked += &text[copied_end..span.start];
                masked += &text[span.start..span.end - rest_bytes].replace(&text[value], "***");
                copied_end = span.end;
            }
        }
        masked + &text[copied_end..]
    }
}

/// Accepts a login only if it is well formed, to avoid false positives in arbitrary text. The
/// password ends at the first `@`: in minified text, a later one is unrelated.
fn match_login(
    text: &str,
    user: Range<usize>,
    password: Range<usize>,
    requires_domain: bool,
) -> Option<PatternMatch> {
    let is_name_char = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || "_-".contains(c);
    let (value, host) = text[password.start..].split_once('@')?;
    let label_bytes = host.len() - host.trim_start_matches(is_name_char).len();
    let is_well_formed = text[user.clone()].chars().all(|c| is_name_char(c) || ".@%+".contains(c))
        && value.chars().count() >= MIN_URL_PASSWORD_CHARS
        && !value.contains(char::is_whitespace)
        && (!requires_domain || label_bytes > 0 && host[label_bytes..].starts_with('.'));
    let value = password.start..password.start + value.len();
    let span = user.start..value.end + 1 + if requires_domain { label_bytes } else { 0 };
    is_well_formed.then_some(PatternMatch { span, value, rest_bytes: 0 })
}

/// Generated values alternate often between digits, lowercase and uppercase; identifiers do not.
fn is_random_value(value: &str) -> bool {
    let to_class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let bytes: Vec<_> = value.bytes().filter(u8::is_ascii_alphanumeric).collect();
    let change_count = bytes.array_windows().filter(|[a, b]| to_class(a) != to_class(b)).count();
    bytes.iter().any(u8::is_ascii_digit) && change_count * 10 >= bytes.len() * 3
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secrets::{is_secret_variable, redact_url_credentials};

    #[test]
    fn url_password_detection_depends_on_context() {
        // The URL, then whether it is a secret in output and in source code.
        for (url, in_output, in_source) in [
            ("db://app:q8Zr2LmX0v@db.internal/app", true, true),
            ("db://:q8Zr2LmX0v@db.internal", true, true),
            (r#"["db://app:q8Zr2LmX0v@db.internal","maintainers@lists.org"]"#, true, true),
            ("db://app:q8Zr2LmX0v@localhost/app", true, false),
            ("db://app:q8Zr2@db.internal", false, false),
            ("db://me@corp:q8Zr2LmX0v@db.internal", true, true),
            ("db://me%40corp:q8Zr:2LmX0v@db.internal", true, true),
        ] {
            assert!(is_secret_variable("URL", url), "{url}");
            assert!(!redact_url_credentials(url).contains("q8Zr"), "{url}");
            let masked = url.replace("q8Zr2LmX0v", "***").replace("q8Zr:2LmX0v", "***");
            let expected = if in_output { &masked } else { url };
            assert_eq!(redact_output(url), expected);
            assert_eq!(find_secrets(url, false).count(), usize::from(in_source), "{url}");
        }
    }
}
