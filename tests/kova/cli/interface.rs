//! Behaviour of every subcommand: `--json`, exit codes and escaping of control sequences.

use std::io::pipe;

use kova::pipeline::Phase::{Implementation, Scaffolding};
use serde_json::json;

use crate::common::shell_project::{CONFIG_PATH, PLAN};
use crate::common::{CommandOutput, TestProject};

fn list_subcommands() -> Vec<String> {
    let help = TestProject::create_empty().run_kova("-h").assert_success().stdout;
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let rows = section.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let names = rows.filter_map(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|name| *name != "help").map(String::from).collect();
    assert!(names.len() > 10, "{help}");
    names
}

#[track_caller]
fn assert_json_error(output: CommandOutput, code: i32) {
    let error = &output.parse_json()["error"];
    let has_message = error["message"].as_str().is_some_and(|message| !message.is_empty());
    assert!(error["exit"] == code && has_message, "{output}");
    output.assert_exit_code(code);
}

#[test]
fn usage_error_exits_2_in_requested_format() {
    let project = TestProject::create_shell_project();
    for name in list_subcommands() {
        let output = project
            .run_kova(&format!("{name} --no-such-flag"))
            .assert_exit_code(2)
            .assert_output_contains("--no-such-flag");
        assert_eq!(output.stdout, "");
        assert_json_error(project.run_kova(&format!("{name} --json --no-such-flag")), 2);
    }
    assert_json_error(project.run_kova("--json -C nowhere status"), 2);
}

#[test]
fn json_output_covers_complete_task() {
    let project = TestProject::create_shell_project();
    project.append(CONFIG_PATH, "[gates.fits]\nphase = 'verification'\n").write("../plan.md", PLAN);
    let assert_step = |arguments: &str, code, field: &str, expected: &str| {
        let output = project.run_kova(&format!("{arguments} --json")).assert_exit_code(code);
        let actual =
            output.parse_json().pointer(field).map(ToString::to_string).unwrap_or_default();
        assert!(actual.contains(expected), "{arguments}: expected {expected} in {field}\n{output}");
    };
    assert_step("init", 0, "/created", "false");
    assert_step("completions fish", 0, "/script", "complete");
    assert_step("doctor", 0, "/findings/0/health", "ok");
    assert_step("check", 0, "/verdict", "pass");
    assert_step("advance", 1, "/error/hint", "kova research");
    assert_step("research double --plan ../plan.md", 0, "/status", "ready_to_advance");
    assert_step("advance", 0, "/phase", "verification");
    assert_step("check", 4, "/verdict", "undecided");
    assert_step("sign fits --reason read", 0, "/next", "kova advance");
    assert_step("advance", 0, "/phase", "scaffolding");
    assert_step("advance --check", 1, "/failing/0/name", "red");
    project.replace(&project.get_plan_path(), "eight", "8");
    assert_step("sign fits --reason read", 0, "/verdict", "pass");
    assert_step("amend --reason shorter", 0, "/accepted", "true");
    assert_step("back", 0, "/phase", "verification");
    assert_step("log --verify", 0, "/intact", "true");
    assert_step("abort", 0, "/last/outcome", "aborted");
    for (index, event) in
        project.run_kova("log --json").assert_success().parse_json_lines().iter().enumerate()
    {
        assert!(event["seq"] == index + 1 && event["kind"].is_string(), "{event}");
    }
}

#[test]
fn status_json_has_documented_fields() {
    let status = TestProject::create_in_phase(Scaffolding)
        .run_kova("status --json")
        .assert_success()
        .parse_json();
    let fields = ["phase", "status", "task", "plan", "stale", "next"].map(|name| &status[name]);
    let plan = "research/plans/double-a-number.md";
    let expected = json!(["scaffolding", "idle", "double a number", plan, false, "kova check"]);
    assert_eq!(json!(fields), expected);
}

#[test]
fn missing_project_or_invalid_config_exits_2() {
    let project = TestProject::create_empty();
    for arguments in ["status", "check", "advance", "log", "back", "abort", "research x --draft"] {
        project.run_kova(arguments).assert_exit_code(2).assert_output_contains("kova init");
        assert_json_error(project.run_kova(&format!("{arguments} --json")), 2);
    }
    project.run_kova("-C ../home init").assert_exit_code(2).assert_output_contains("git init");
    project.write(CONFIG_PATH, "[checks.test]\nrun = 'true'\ntimout = '1s'\n");
    for arguments in ["check", "doctor", "research x --draft"] {
        project
            .run_kova(arguments)
            .assert_exit_code(2)
            .assert_output_contains("config.toml:3")
            .assert_output_contains("`timeout`");
    }
}

#[test]
fn failure_takes_precedence_over_start_error() {
    let project = TestProject::create_shell_project();
    project.write(CONFIG_PATH, "checks.no.run = 'false'\nchecks.gone.run = 'no-such-program'\n");
    project.run_kova("check gone").assert_exit_code(4);
    project.run_kova("check").assert_exit_code(1).assert_output_contains("no-such-program");
    project.run_kova("check nno").assert_exit_code(2).assert_output_contains("did you mean `no`?");
}

#[test]
fn output_escapes_terminal_control_sequences() {
    const CONTROL_SEQUENCES: &str = "\x1b]0;title\x07\u{9b}2J\u{202e}\r";
    let project = TestProject::create_shell_project().env("CLICOLOR_FORCE", "1");
    project.write("../plan.md", PLAN).write(&format!("odd{CONTROL_SEQUENCES}"), CONTROL_SEQUENCES);
    project.replace("run-tests.sh", "exit", "cat odd*\nexit").commit_all();
    let run_and_assert_escaped = |arguments: &str| {
        let output = project.run_kova(arguments);
        ["\x1b]", "\x07", "\u{9b}", "\u{202e}", "\r"]
            .into_iter()
            .fold(output, CommandOutput::assert_output_excludes)
    };
    run_and_assert_escaped(&format!("research 'a{CONTROL_SEQUENCES}b' --plan ../plan.md"))
        .assert_success();
    project.advance_to(Implementation).write(&format!("new{CONTROL_SEQUENCES}"), "");
    run_and_assert_escaped("check")
        .assert_exit_code(1)
        .assert_output_contains("outside the plan")
        .assert_output_contains("FAILED");
    project.append(&project.get_plan_path(), &format!("\n## Notes\n{CONTROL_SEQUENCES}x\n"));
    run_and_assert_escaped(&format!("amend --reason '{CONTROL_SEQUENCES}x'"))
        .assert_output_contains("## Notes");
    for arguments in ["status", "status --json", "log", "log --json"] {
        run_and_assert_escaped(arguments).assert_success().assert_output_contains("title");
    }
    run_and_assert_escaped(&format!("check 'x{CONTROL_SEQUENCES}'")).assert_exit_code(2);
    run_and_assert_escaped(&format!("'x{CONTROL_SEQUENCES}'")).assert_exit_code(2);
    run_and_assert_escaped(&format!("log --kind 'x{CONTROL_SEQUENCES}'")).assert_exit_code(2);
}

#[test]
fn results_go_to_stdout_and_progress_to_stderr() {
    let output = TestProject::create_shell_project()
        .run_kova("check")
        .assert_success()
        .assert_output_excludes("\x1b");
    assert!(output.stdout.contains("✓ test") && !output.stdout.contains("running"), "{output}");
    assert!(output.stderr.contains("running test"), "{output}");
}

#[test]
fn broken_pipe_exits_0() {
    let (reader, writer) = pipe().unwrap();
    drop(reader);
    let output = CommandOutput::from_command(
        TestProject::create_shell_project().build_kova_command("status").stdout(writer),
    );
    assert_eq!(output.assert_success().stderr, "");
}

#[test]
fn status_suggests_draft_when_model_is_unreachable() {
    let project = TestProject::create_shell_project();
    project
        .run_kova("research --draft")
        .assert_exit_code(2)
        .assert_output_contains("the task is empty");
    project.run_kova("research 'double a number'").assert_exit_code(4);
    project.run_kova("status").assert_output_contains("next: kova research --draft");
    project
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("no plan exists yet")
        .assert_output_contains("kova abort");
    project
        .run_kova("research '' --draft")
        .assert_exit_code(2)
        .assert_output_contains("the task is empty");
    project
        .run_kova("research --draft")
        .assert_output_contains("Fill in research/plans/double-a-number.md");
    project
        .run_kova("status")
        .assert_output_contains("double a number")
        .assert_output_contains("next: kova check");
}

#[test]
fn status_suggests_amend_only_for_valid_config() {
    let project = TestProject::create_in_phase(Scaffolding);
    project
        .replace(CONFIG_PATH, "run = \"sh -n", "rnu = \"sh -n")
        .run_kova("status")
        .assert_output_contains("next: kova check");
    project
        .replace(CONFIG_PATH, "rnu = \"sh -n", "run = \"sh -en")
        .run_kova("status")
        .assert_output_contains("next: kova amend");
}
