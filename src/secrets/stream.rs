//! Redacts a command's output while it arrives, although a secret may span reads and lines.

use std::mem;

use super::known_values::redact_variables;
use super::patterns::{ends_inside_private_key, redact_output};

/// Bounds the memory of an endless line, and of a private key that never ends.
const MAX_BUFFER_BYTES: usize = 64 << 10;

/// An assignment's value can be a few lines below the name that identifies it as a secret.
const CONTEXT_LINE_COUNT: usize = 3;

/// Passes complete, redacted lines to `emit`.
pub struct RedactedStream<'a, F> {
    /// The names and values of the secret variables.
    secrets: Vec<(&'a String, &'a String)>,
    emit: F,
    /// The current line, up to one byte more than `MAX_BUFFER_BYTES`.
    partial_line: Vec<u8>,
    /// Complete lines that may be the start of a multi-line secret.
    withheld_lines: String,
    /// The last lines that were emitted.
    context: String,
}

impl<'a, F: FnMut(&str)> RedactedStream<'a, F> {
    pub fn new(secrets: impl Iterator<Item = (&'a String, &'a String)>, emit: F) -> Self {
        let (partial_line, withheld_lines, context) = Default::default();
        Self { secrets: secrets.collect(), emit, partial_line, withheld_lines, context }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let mut lines = String::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            let capacity = MAX_BUFFER_BYTES + 1 - self.partial_line.len();
            self.partial_line.extend(&part[..part.len().min(capacity)]);
            if part.ends_with(b"\n") {
                self.end_line();
                if !self.ends_inside_secret() {
                    lines += &mem::take(&mut self.withheld_lines);
                }
            }
        }
        self.emit_lines(lines);
    }

    pub fn finish(mut self) {
        if !self.partial_line.is_empty() {
            self.end_line();
        }
        let lines = mem::take(&mut self.withheld_lines);
        self.emit_lines(lines);
    }

    /// Moves `partial_line` to `withheld_lines`.
    fn end_line(&mut self) {
        let line = &mut self.partial_line;
        line.pop_if(|byte| *byte == b'\n');
        if line.len() > MAX_BUFFER_BYTES {
            // Truncates at a word boundary, because redaction would not match a partial secret.
            line.truncate(line.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0));
            line.extend(" [… line truncated]".bytes());
        }
        self.withheld_lines.extend([&*String::from_utf8_lossy(line), "\n"]);
        line.clear();
    }

    fn ends_inside_secret(&self) -> bool {
        let text = &self.withheld_lines;
        let ends_inside_value = |value: &str| {
            let mut newlines = value.trim_end().match_indices('\n');
            newlines.any(|(index, _)| text.ends_with(&value[..=index]))
        };
        text.len() <= MAX_BUFFER_BYTES
            && (self.secrets.iter().any(|(_, value)| ends_inside_value(value))
                || ends_inside_private_key(text))
    }

    fn emit_lines(&mut self, lines: String) {
        if lines.is_empty() {
            return;
        }
        let lines = redact_variables(lines, self.secrets.iter().copied());
        let redacted = redact_output(&format!("{}{lines}", self.context));
        let lines: Vec<_> = redacted.lines().map(|line| format!("{line}\n")).collect();
        (self.emit)(&lines[self.context.lines().count().min(lines.len())..].concat());
        self.context = lines[lines.len().saturating_sub(CONTEXT_LINE_COUNT)..].concat();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY_LINE: &str = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7";

    #[test]
    fn redaction_equals_captured_output_for_any_read_size() {
        let secrets = [("PIN_SECRET".to_owned(), "123\n456\n789".to_owned())];
        let iter_secrets = || secrets.iter().map(|(name, value)| (name, value));
        let header = "-----BEGIN RSA PRIVATE KEY-----";
        let key = format!("E {header}\nE {KEY_LINE}\nE Qw==\nE -----END RSA PRIVATE KEY-----\n");
        let assignment = format!("password =\n  \"{}\"\n", "q8Zr2LmX0vB7nT4wq5");
        let output =
            format!("é\n\npin 123\n456\n789.\n123\n4\n{key}{key}{assignment}{header}\nend\n");
        let expected = redact_output(&redact_variables(output.clone(), iter_secrets()));
        assert!(["456", "MIIE", "Qw==", "q8Zr"].iter().all(|part| !expected.contains(part)));
        for read_size in 1..=output.len() {
            let mut actual = String::new();
            let mut stream = RedactedStream::new(iter_secrets(), |lines| actual += lines);
            output.as_bytes().chunks(read_size).for_each(|bytes| stream.push(bytes));
            stream.finish();
            assert_eq!(actual, expected, "read_size {read_size}");
        }
    }

    #[test]
    fn key_header_without_key_does_not_stall_stream() {
        let output = format!("-----BEGIN PRIVATE KEY-----\n{}", "not a key\n".repeat(30));
        let mut actual = String::new();
        RedactedStream::new([].into_iter(), |lines| actual += lines).push(output.as_bytes());
        assert_eq!(actual, output);
    }

    #[test]
    fn long_line_is_truncated_at_word_boundary() {
        let output = format!("first {}\nnext\n", "x".repeat(2 * MAX_BUFFER_BYTES));
        let mut actual = String::new();
        RedactedStream::new([].into_iter(), |lines| actual += lines).push(output.as_bytes());
        assert_eq!(actual, "first [… line truncated]\nnext\n");
    }
}
