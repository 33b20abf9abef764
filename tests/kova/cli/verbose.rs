//! `--verbose`: streams each command's output to stderr.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kova::pipeline::Phase::Implementation;

use crate::common::shell_project::{CONFIG_PATH, PLAN};
use crate::common::{CommandOutput, KOVA_BINARY, TestProject};

/// Adds the check `demo`, which runs `script`.
pub fn create_project(script: &str) -> TestProject {
    let project = TestProject::create_shell_project();
    project.write("demo.sh", script).write(".gitignore", "out/\n");
    project
        .append(CONFIG_PATH, "[checks.demo]\nrun = 'sh demo.sh'\ntimeout = '30s'\n")
        .commit_all();
    project
}

#[test]
fn lines_arrive_while_command_runs() {
    let script = "echo first; until [ -e out/resume ]; do sleep 0.01; done; printf last >&2";
    let project = create_project(script);
    let mut command = project.build_kova_command("check demo --verbose --json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "demo │ first"));
    project.write("out/resume", "");
    assert_eq!(Vec::from_iter(lines), ["demo │ last"]);
    let output = CommandOutput::from(child.wait_with_output().unwrap()).assert_success();
    assert_eq!(output.parse_json()["verdict"], "pass");
}

#[test]
fn advance_and_verify_stream_only_with_flag() {
    let project = create_project("echo hello");
    project.start_task(PLAN).assert_success();
    project.advance_to(Implementation).write_code();
    project.run_kova("advance --check -v").assert_success().assert_output_contains("demo │ hello");
    project.commit_all().run_kova("verify HEAD~1").assert_success().assert_output_excludes("hello");
    project.run_kova("verify HEAD~1 -v").assert_success().assert_output_contains("demo │ hello");
}

#[test]
fn control_characters_are_escaped_and_colours_removed() {
    let project = create_project(r"printf '\033[31mred\033[0m\rover\342\200\256\377\r\n'");
    let output = project.run_kova("check demo -v").assert_success();
    output.assert_output_contains("demo │ red\\rover\\u{202e}\u{fffd}\n");
}

#[test]
fn secrets_that_span_writes_are_redacted() {
    let script = "echo \"$PIN_SECRET\" | cat - out/key | while read -r line; do
        printf %s \"$line\"; sleep 0.02; echo; done";
    let project = create_project(script).env("PIN_SECRET", "pin-a\npin-b");
    let body = format!("{}\nQw==", "MIIEvQIB".repeat(8));
    project.write(
        "out/key",
        format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n"),
    );
    project.write_user_config("[allow]\nenv = ['PIN_SECRET']\n");
    let output = project.run_kova("check demo -v").assert_success();
    let output = output
        .assert_output_contains("demo │ [PIN_SECRET redacted]\n")
        .assert_output_contains("demo │ ***");
    ["pin-", "MIIE", "Qw=="].into_iter().fold(output, CommandOutput::assert_output_excludes);
}

#[test]
fn spinner_is_cleared_before_each_line() {
    let project = create_project("sleep 0.3; echo hello").env("TERM", "xterm").env("NO_COLOR", "1");
    let command = format!("stty cols 80 rows 24; '{KOVA_BINARY}' check demo -v");
    CommandOutput::from_command(project.build_command("script").args([
        "-qec",
        &command,
        "/dev/null",
    ]))
    .assert_success()
    .assert_output_contains("running demo")
    .assert_output_contains("\r\x1b[2Kdemo │ hello\r\n");
}
