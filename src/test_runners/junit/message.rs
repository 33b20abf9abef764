//! Reduces a failure in a report to one line.

use anstream::adapter::strip_str;

use crate::text::{get_first_line, truncate_with_marker};

const MAX_MESSAGE_BYTES: usize = 300;

/// Returns one line. `class_name` is shown only if it is an exception's, which starts `body`.
pub fn summarize_failure(message: &str, class_name: &str, body: &str) -> String {
    let is_exception = !class_name.is_empty() && body.starts_with(class_name);
    let summary = match message.trim() {
        "" | "Failed" if !body.is_empty() => get_first_line(body).to_owned(),
        text if is_exception && !text.starts_with(class_name) => format!("{class_name}: {text}"),
        text => text.to_owned(),
    };
    fold_message(&summary)
}

/// Joins the lines of `text`, which may state the expected and the actual value separately.
pub fn fold_message(text: &str) -> String {
    let line = strip_str(text).to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    truncate_with_marker(&line, MAX_MESSAGE_BYTES, "…").into_owned()
}
