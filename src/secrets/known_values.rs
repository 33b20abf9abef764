//! Redacts secrets whose value is known: environment variables and the model server's API key.

use std::cmp::Reverse;

use super::url::{contains_url_password, find_logins};

const SECRET_WORDS: &[&str] = &["KEY", "KEYS", "PASS", "PWD", "AUTH", "PAT", "DSN", "JWT", "CREDS"];
const SECRET_SUFFIXES: &str = "TOKEN TOKENS SECRET SECRETS PASSWORD PASSWD PASSPHRASE CREDENTIAL \
    CREDENTIALS APIKEY ACCESSKEY SECRETKEY PRIVATEKEY COOKIE WEBHOOK AUTHORIZATION";

/// A shorter value, such as the API key `x` or `none`, also occurs inside ordinary words.
const MIN_SECRET_BYTES: usize = 8;

pub fn is_secret_variable(name: &str, value: &str) -> bool {
    let is_secret_word = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_SUFFIXES.split(' ').any(|end| word.ends_with(end))
    };
    let name = name.to_ascii_uppercase();
    let is_exempt =
        matches!(&*name, "PWD" | "SSH_AUTH_SOCK") || name.starts_with("GIT_CONFIG_KEY_");
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    !value.is_empty() && !is_exempt && (words.any(is_secret_word) || contains_url_password(value))
}

/// Replaces the value of each secret among `variables` with `[NAME redacted]`.
pub(crate) fn redact_variables<'a>(
    text: String,
    variables: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> String {
    let secrets = variables.into_iter().filter(|(name, value)| is_secret_variable(name, value));
    let mut parts: Vec<_> = secrets
        .flat_map(|(name, value)| split_secret(value).map(move |part| (name, part)))
        .collect();
    parts.sort_by_key(|(_, part)| Reverse(part.len()));
    let redact = |text: String, (name, part): (_, &str)| {
        let placeholder = format!("[{name} redacted]");
        // Quoted output escapes `"` and `\`.
        text.replace(part, &placeholder)
            .replace(&part.replace('\\', "\\\\").replace('"', "\\\""), &placeholder)
    };
    parts.into_iter().fold(text, redact)
}

/// A program may print the complete value, one line of it, or only its URL password.
fn split_secret(value: &str) -> impl Iterator<Item = &str> {
    let passwords = find_logins(value).map(|(_, password)| &value[password]);
    // A lowercase password such as `postgres` may also be an ordinary word in the output.
    let passwords = passwords.filter(|word| !word.bytes().all(|byte| byte.is_ascii_lowercase()));
    let parts = [value].into_iter().chain(value.lines().map(str::trim)).chain(passwords);
    parts.filter(|part| part.len() >= MIN_SECRET_BYTES)
}

/// Replaces `key` with `<key>`. A short key is replaced only as a complete word, so that the words
/// that contain it stay readable.
pub fn redact_api_key(message: &str, key: &str) -> String {
    const KEY_PLACEHOLDER: &str = "<key>";
    if key.len() >= MIN_SECRET_BYTES {
        let escaped_key = key.escape_debug().to_string();
        return message.replace(key, KEY_PLACEHOLDER).replace(&escaped_key, KEY_PLACEHOLDER);
    }
    let redact_word = |word: &str| {
        let is_key = |trimmed: &str| !key.is_empty() && trimmed == key;
        match is_key(word.trim_end()) || is_key(word.trim_matches(|c: char| !c.is_alphanumeric())) {
            true => word.replace(key, KEY_PLACEHOLDER),
            false => word.to_owned(),
        }
    };
    message.split_inclusive([' ', '=', ':']).map(redact_word).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variable_detection_distinguishes_secrets_from_settings() {
        for name in ["GH_TOKEN", "PGPASSWORD", "AWS_ACCESS_KEY_ID", "npm_config__authToken"] {
            assert!(is_secret_variable(name, "x"), "{name}");
        }
        for name in ["TOKENIZERS_PARALLELISM", "GOPRIVATE", "KEYBOARD", "AUTHOR", "PATH"] {
            assert!(!is_secret_variable(name, "x"), "{name}");
        }
        assert!(is_secret_variable("DATABASE_URL", "postgres://app:hunter2@db/app"));
        assert!(!is_secret_variable("DATABASE_URL", "postgres://app@db:5432/a:b@c"));
    }
}
