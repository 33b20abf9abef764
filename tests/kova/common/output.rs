//! Assertions on a command's output. A failure prints the exit status, stdout and stderr.

use std::fmt;
use std::process::{Command, ExitStatus, Output};

use serde_json::Value;

pub struct CommandOutput {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> Self {
        let program = command.get_program().to_owned();
        command.output().unwrap_or_else(|error| panic!("{}: {error}", program.display())).into()
    }

    #[track_caller]
    pub fn assert_success(self) -> Self {
        self.assert_exit_code(0)
    }

    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit code {code}\n{self}");
        self
    }

    /// Asserts that stdout or stderr contains `text`.
    #[track_caller]
    pub fn assert_output_contains(self, text: &str) -> Self {
        assert!(self.contains_text(text), "expected {text:?}\n{self}");
        self
    }

    #[track_caller]
    pub fn assert_output_excludes(self, text: &str) -> Self {
        assert!(!self.contains_text(text), "did not expect {text:?}\n{self}");
        self
    }

    /// Parses stdout as one JSON value.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}\n{self}"))
    }

    /// Parses each line of stdout as a JSON value.
    pub fn parse_json_lines(&self) -> Vec<Value> {
        let parse_line =
            |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}\n{self}"));
        self.stdout.lines().map(parse_line).collect()
    }

    fn contains_text(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl From<Output> for CommandOutput {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let decode = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
        Self { status, stdout: decode(stdout), stderr: decode(stderr) }
    }
}

impl fmt::Display for CommandOutput {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { status, stdout, stderr } = self;
        write!(formatter, "{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
