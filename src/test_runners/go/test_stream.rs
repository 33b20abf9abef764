//! Parses the output of `-test.v=test2json`, and renders it in the format that the user asked for.

use std::collections::HashMap;
use std::mem;
use std::sync::LazyLock;

use regex::Regex;

use crate::test_runners::TestOutcome;

/// Starts each line that the `testing` package prints for test2json.
const FRAME_MARKER: char = '\x16';
const INDENT: &str = "    ";
const MAX_RETAINED_BYTES: usize = 64 << 10;

static RESULT_FRAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^ *--- (PASS|FAIL|SKIP): (\S+) \(([\d.]+)s\)").expect("valid regex")
});
/// The first line of a call to `t.Log`, `t.Error` or `t.Skip`.
pub static LOG_ENTRY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^    \S.*?\.(?:go|s):\d+: ").expect("valid regex"));

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OutputFormat {
    #[default]
    Default,
    Verbose,
    /// For `go test -json`, which parses the frames itself.
    Framed,
}

#[derive(Default)]
pub struct TestState {
    pub name: String,
    /// `None` until the test finishes.
    pub outcome: Option<TestOutcome>,
    pub microseconds: Option<u64>,
    /// The test has called `t.Parallel`, and has not resumed yet.
    pub is_paused: bool,
    /// The entries of `t.Log` and the like.
    pub log: String,
    /// The log, and everything else that the process printed during the test.
    pub output: String,
    /// What `go test` prints below the test's result line.
    report: String,
}

#[derive(Default)]
pub struct TestStream {
    format: OutputFormat,
    /// In the order in which they started. `-count` repeats names.
    pub tests: Vec<TestState>,
    /// The indices of the tests that have finished, for the caller to drain.
    pub finished: Vec<usize>,
    /// The indices of the tests that the last consecutive frames failed: a test and its parents.
    pub last_failed: Vec<usize>,
    /// Whether the final `PASS` or `FAIL` was printed.
    pub is_complete: bool,
    /// The output since the last frame, which explains a crash.
    pub trailing_output: String,
    /// The text to print, for the caller to drain.
    pub rendered: Vec<u8>,
    indices: HashMap<String, usize>,
    current_index: Option<usize>,
    last_printed_index: Option<usize>,
    is_in_log_entry: bool,
    partial_line: Vec<u8>,
}

impl TestStream {
    pub fn new(format: OutputFormat) -> Self {
        Self { format, ..Self::default() }
    }

    pub fn parse_chunk(&mut self, chunk: &[u8]) {
        if self.format == OutputFormat::Framed {
            self.rendered.extend(chunk);
        }
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.partial_line.extend(part);
            if part.ends_with(b"\n") {
                self.flush_line();
            }
        }
    }

    pub fn flush_line(&mut self) {
        let bytes = mem::take(&mut self.partial_line);
        // A frame may follow output that has no newline.
        let line = String::from_utf8_lossy(&bytes);
        let (text, frame) = line.rsplit_once(FRAME_MARKER).unwrap_or((&line, ""));
        if !text.is_empty() {
            self.parse_output(text);
        }
        if !frame.is_empty() && !self.parse_frame(frame) {
            self.parse_output(frame);
        }
    }

    /// Returns whether `frame` is valid.
    fn parse_frame(&mut self, frame: &str) -> bool {
        let mut words = frame.split_whitespace();
        match (words.next(), words.next(), words.next().unwrap_or_default()) {
            (Some("PASS" | "FAIL"), None, _) => {
                (self.is_complete, self.current_index) = (true, None);
                self.print_text(frame);
                return true;
            }
            (Some("==="), Some(action), name) => self.parse_action(frame, action, name),
            _ => match RESULT_FRAME.captures(frame).map(|captures| captures.extract()) {
                Some((_, [result, name, seconds])) => {
                    self.finish_test(frame, result, name, seconds)
                }
                None => return false,
            },
        }
        self.trailing_output.clear();
        self.is_in_log_entry = false;
        true
    }

    fn parse_action(&mut self, frame: &str, action: &str, name: &str) {
        // An empty `NAME` frame separates an example's result from its panic.
        if !name.is_empty() {
            self.last_failed.clear();
        }
        if action == "RUN" {
            self.indices.insert(name.to_owned(), self.tests.len());
            self.tests.push(TestState { name: name.to_owned(), ..TestState::default() });
        }
        self.current_index = self.indices.get(name).copied();
        if let (Some(index), "PAUSE" | "CONT") = (self.current_index, action) {
            self.tests[index].is_paused = action == "PAUSE";
        }
        if self.format == OutputFormat::Verbose && action != "NAME" {
            self.last_printed_index = self.current_index;
            self.print_text(frame);
        }
    }

    fn finish_test(&mut self, frame: &str, result: &str, name: &str, seconds: &str) {
        self.current_index = self.indices.get(name).copied();
        let Some(index) = self.current_index else { return self.print_text(frame) };
        let test = &mut self.tests[index];
        test.microseconds = seconds.parse().ok().map(|seconds: f64| (seconds * 1e6) as u64);
        test.outcome = Some(match result {
            "PASS" => TestOutcome::Passed,
            "SKIP" => TestOutcome::Skipped,
            _ => TestOutcome::Failed,
        });
        let report = format!("{}{}", frame.trim_start(), mem::take(&mut test.report));
        self.finished.push(index);
        let prefix = format!("{name}/");
        self.last_failed.retain(|other| self.tests[*other].name.starts_with(&prefix));
        self.last_failed.extend((result == "FAIL").then_some(index));
        if result != "FAIL" && self.format != OutputFormat::Verbose {
            return;
        }
        // A subtest's own name may contain a slash.
        match name.rmatch_indices('/').find_map(|(end, _)| self.indices.get(&name[..end])) {
            Some(&parent_index) => {
                let lines = report.split_inclusive('\n').flat_map(|line| [INDENT, line]);
                self.tests[parent_index].report.extend(lines);
            }
            None => {
                self.last_printed_index = Some(index);
                self.print_text(&report);
            }
        }
    }

    fn parse_output(&mut self, line: &str) {
        append_bounded(&mut self.trailing_output, line);
        let Some(index) = self.current_index else { return self.print_text(line) };
        let test = &mut self.tests[index];
        append_bounded(&mut test.output, line);
        self.is_in_log_entry = test.outcome.is_none()
            && (LOG_ENTRY.is_match(line) || self.is_in_log_entry && line.starts_with(INDENT));
        if self.is_in_log_entry {
            append_bounded(&mut test.log, line);
            if self.format == OutputFormat::Default {
                return test.report.push_str(line);
            }
            if self.last_printed_index.replace(index) != Some(index) {
                let header = format!("=== NAME  {}\n", test.name);
                self.print_text(&header);
            }
        }
        self.print_text(line);
    }

    fn print_text(&mut self, text: &str) {
        if self.format != OutputFormat::Framed {
            self.rendered.extend(text.as_bytes());
        }
    }
}

/// Keeps the most recent text.
fn append_bounded(buffer: &mut String, text: &str) {
    if buffer.len() > 2 * MAX_RETAINED_BYTES {
        buffer.drain(..buffer.floor_char_boundary(MAX_RETAINED_BYTES));
    }
    buffer.push_str(text);
}
