//! Text formatting for messages and prompts.

use std::borrow::Cow;

/// Truncates `text` to at most `limit` bytes, and appends `marker` if anything was removed.
pub(crate) fn truncate_with_marker<'a>(text: &'a str, limit: usize, marker: &str) -> Cow<'a, str> {
    match text.floor_char_boundary(limit) {
        end if end < text.len() => format!("{}{marker}", &text[..end]).into(),
        _ => text.into(),
    }
}

/// Returns "1 file" or "2 files".
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn get_first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}
