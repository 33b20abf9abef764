//! Finds the credentials in `scheme://user:password@host`.
//!
//! It uses no regex, because every check scans the environment and compiling one is too slow.

use std::ops::Range;

/// Returns the range between `://` and the last `@` of each URL's authority.
fn find_user_infos(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("://").filter_map(|(offset, separator)| {
        let start = offset + separator.len();
        let authority = text[start..].split(['/', ' ', '\n']).next()?;
        Some(start..start + authority.rfind('@')?)
    })
}

/// Returns the ranges of the user name and the password of each URL that has a password.
pub fn find_logins(text: &str) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    find_user_infos(text).filter_map(|user_info| {
        let colon = user_info.start + text[user_info.clone()].find(':')?;
        Some((user_info.start..colon, colon + 1..user_info.end))
    })
}

pub fn contains_url_password(text: &str) -> bool {
    find_logins(text).next().is_some()
}

/// Replaces the user name and password of each URL with `***`, whatever their form.
pub fn redact_url_credentials(text: &str) -> String {
    let mut redacted = text.to_owned();
    for user_info in find_user_infos(text).collect::<Vec<_>>().into_iter().rev() {
        redacted.replace_range(user_info, "***");
    }
    redacted
}
