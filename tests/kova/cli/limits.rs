//! Input size limits: larger input is rejected with a clear error, and smaller input is accepted.

use std::os::unix::fs::symlink;

use kova::pipeline::Phase;
use serde_json::{Value, json};

use crate::common::mock_server::{MockResponse, MockServer};
use crate::common::shell_project::{CONFIG_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, KOVA_BINARY, TestProject};

fn create_padding(kilobytes: usize) -> String {
    format!("# {}\n", "x".repeat(1021)).repeat(kilobytes)
}

#[test]
fn plan_size_is_limited() {
    let project = TestProject::create_shell_project();
    project
        .start_task(&(PLAN.to_owned() + &create_padding(1024)))
        .assert_exit_code(2)
        .assert_output_contains("the limit for a plan");
    project
        .run_kova("research endless --plan /dev/zero")
        .assert_exit_code(2)
        .assert_output_contains("the limit for a plan");
    project.start_task(&(PLAN.to_owned() + &create_padding(1023))).assert_success();
    project.append(&project.get_plan_path(), &create_padding(1));
    project.run_kova("check").assert_exit_code(1).assert_output_contains("the limit for a plan");
}

#[test]
fn config_size_is_limited() {
    let project = TestProject::create_shell_project();
    project.append(CONFIG_PATH, &create_padding(1023)).run_kova("check").assert_success();
    project.remove(CONFIG_PATH);
    symlink("/dev/zero", project.resolve_path(CONFIG_PATH)).unwrap();
    project.run_kova("check").assert_exit_code(2).assert_output_contains("the limit for a config");
}

#[test]
fn task_size_is_limited() {
    let project = TestProject::create_shell_project();
    let submit_task =
        |word_count| project.run_kova_with_input("research --draft", "add ".repeat(word_count));
    submit_task(64 * 1024 + 1)
        .assert_exit_code(2)
        .assert_output_contains("the limit for a task")
        .assert_output_excludes("disk");
    submit_task(64 * 1024).assert_exit_code(1).assert_output_contains("unfilled placeholder");
}

/// Runs `script`, in which `$0` is kova, with a 300 MB data segment limit.
fn run_with_memory_limit(project: &TestProject, script: &str) -> CommandOutput {
    CommandOutput::from_command(project.build_command("sh").args([
        "-c",
        &format!("ulimit -d 300000; {script}"),
        KOVA_BINARY,
    ]))
}

#[test]
fn infinite_input_is_rejected_in_bounded_memory() {
    let project = TestProject::create_in_phase(Phase::Research);
    for (script, input_kind) in [
        ("yes | $0 research --draft", "a task"),
        ("$0 research endless --plan /dev/zero", "a plan"),
        ("yes | $0 gate Fine?", "a gate's evidence"),
        ("$0 gate Fine? --file /dev/zero", "a gate's evidence"),
        ("$0 gate --calibrate --cases /dev/zero", "a cases file"),
        ("yes | $0 hook run claude", "a hook's input"),
        ("yes | $0 hook run pre-push", "a hook's input"),
    ] {
        run_with_memory_limit(&project, script)
            .assert_exit_code(2)
            .assert_output_contains(&format!("the limit for {input_kind}"));
    }
}

#[test]
fn large_server_or_check_output_uses_bounded_memory() {
    let server = MockServer::start_llama(|_| MockResponse::from_status(200, vec![b'['; 33 << 20]));
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    run_with_memory_limit(&project, "$0 gate Fine?")
        .assert_exit_code(4)
        .assert_output_contains("more than 32 MB");
    project.write("run-tests.sh", "head -c 400000000 /dev/zero; echo ' the last words'; false");
    run_with_memory_limit(&project, "$0 check")
        .assert_exit_code(1)
        .assert_output_contains("the last words");
}

#[test]
fn evidence_within_limit_reaches_model() {
    let server = MockServer::start_llama(|request| request.respond_with_logprobs(&[("Yes", 0.99)]));
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    project
        .run_kova_with_input("gate Fine?", " ".repeat((8 << 20) - 2) + "x\n")
        .assert_exit_code(3)
        .assert_output_contains("context");
}

#[test]
fn task_line_endings_are_normalized() {
    let project = TestProject::create_shell_project();
    for input in ["\u{feff}add\r\n\r\nmore\r\n", "add\r\rmore"] {
        project.run_kova_with_input("research --draft", input);
        assert_eq!(project.run_kova("status --json").parse_json()["task"], "add\n\nmore");
        project
            .run_kova(&format!("run --worker false '{input}'"))
            .assert_output_excludes("another task");
        project.run_kova("abort").assert_success();
    }
}

#[test]
fn utf16_input_reports_encoding_error() {
    let project = TestProject::create_shell_project();
    project
        .run_kova_with_input("research --draft", "a\0d\0d\0")
        .assert_exit_code(2)
        .assert_output_contains("line 1 is not UTF-8");
}

#[test]
fn pathological_plan_does_not_crash() {
    let project = TestProject::create_shell_project();
    let create_plan = |items: &str| PLAN.replace("## Changes\n", &format!("## Changes\n{items}\n"));
    let nest_pattern = |depth| format!("- `src/{}*{}`", "{a,".repeat(depth), "}".repeat(depth));
    let repeat_pattern = |count| "- `src/*.sh` all\n".repeat(count);
    project
        .start_task(&create_plan(&nest_pattern(500)))
        .assert_exit_code(1)
        .assert_output_contains("not a valid pattern");
    project
        .start_task(&create_plan(&nest_pattern(100_000)))
        .assert_exit_code(1)
        .assert_output_contains("the limit for a path or pattern");
    project
        .start_task(&create_plan(&repeat_pattern(1001)))
        .assert_exit_code(1)
        .assert_output_contains("1000 patterns at most");
    project.start_task(&create_plan(&repeat_pattern(1000))).assert_success();
    project.start_task(&format!("{PLAN}## Notes\n{}x", ">     ".repeat(20_000))).assert_success();
}

#[test]
fn pathological_config_does_not_crash() {
    let project = TestProject::create_shell_project();
    let format_check = |index| format!("[checks.c{index}]\nrun='a'\nneeds=['c{}']\n", index + 1);
    let chain: String = (0..20_000).map(format_check).collect();
    project
        .append(CONFIG_PATH, &format!("{chain}[checks.c20000]\nrun='a'\n"))
        .run_kova("check test")
        .assert_success();
    let nested = format!("{}*{}", "{a,".repeat(100_000), "}".repeat(100_000));
    project.write(CONFIG_PATH, format!("[tests]\npaths = ['{nested}']"));
    project
        .run_kova("check")
        .assert_exit_code(2)
        .assert_output_contains("the limit for a path or pattern");
}

/// An agent allows the tool call if its hook crashes.
#[test]
fn pathological_hook_payload_does_not_crash() {
    let project = TestProject::create_in_phase(Phase::Implementation);
    let run_hook = |tool: &str, input: Value| {
        let payload =
            json!({ "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input });
        project.write("../payload", payload.to_string());
        run_with_memory_limit(&project, "$0 hook run codex < ../payload")
    };
    let options = format!("kova {}; kova abort", "-x ".repeat(200_000));
    run_hook("Bash", json!({ "command": options }))
        .assert_exit_code(2)
        .assert_output_contains("kova abort");
    let expanding_edit =
        json!({ "old_string": "a", "new_string": "a".repeat(4000), "replace_all": true });
    let edits = json!({ "file_path": project.get_plan_path(), "edits": vec![expanding_edit; 9] });
    run_hook("MultiEdit", edits).assert_exit_code(2).assert_output_contains("frozen");
    let create_write_input =
        |depth| json!({ "file_path": "./".repeat(depth) + SOURCE_PATH, "content": "" });
    run_hook("Write", create_write_input(3000))
        .assert_exit_code(2)
        .assert_output_contains("the limit for a path");
    run_hook("Write", create_write_input(1000)).assert_success();
}
