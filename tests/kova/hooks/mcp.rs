//! `kova mcp`, through its stdin and stdout.

use kova::pipeline::Phase;
use serde_json::{Value, json};

use crate::common::TestProject;
use crate::common::shell_project::{CONFIG_PATH, SOURCE_PATH};

fn format_request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

fn format_tool_call(tool: &str, arguments: Value) -> String {
    format_request("tools/call", json!({ "name": tool, "arguments": arguments }))
}

fn format_read_call(path: &str) -> String {
    format_tool_call("read_file", json!({ "path": path }))
}

fn format_write_plan_call() -> String {
    let finding = json!({ "path": SOURCE_PATH, "start_line": 1, "end_line": 3, "name": "add", "text": "adds" });
    format_tool_call(
        "write_plan",
        json!({
            "title": "Double a number", "goal": "double 4 prints 8.", "findings": [finding],
            "changes": [{ "path": SOURCE_PATH, "action": "edit", "text": "add double" }],
            "tests": [{ "path": "tests/double.sh", "text": "four doubled is eight" }],
        }),
    )
}

fn run_session(project: &TestProject, lines: &[String]) -> Vec<Value> {
    project.run_kova_with_input("mcp", lines.join("\n")).assert_success().parse_json_lines()
}

#[track_caller]
fn assert_tool_result(reply: &Value, is_error: bool, expected: &str) {
    let actual = reply["result"]["content"][0]["text"].as_str().unwrap_or_default();
    assert!(reply["result"]["isError"] == is_error && actual.contains(expected), "{reply}");
}

#[test]
fn mcp_lists_eleven_tools_without_user_commands() {
    let replies = run_session(
        &TestProject::create_shell_project(),
        &[
            format_request("initialize", json!({ "protocolVersion": "2025-06-18" })),
            json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }).to_string(),
            format_request("tools/list", json!({})),
            format_tool_call("advance", json!({})),
        ],
    );
    assert_eq!(replies[0]["result"]["protocolVersion"], "2025-06-18");
    let tools = replies[1]["result"]["tools"].as_array().unwrap();
    let names: Vec<_> = tools.iter().map(|tool| tool["name"].as_str().unwrap()).collect();
    assert_eq!(
        names.join(" "),
        "find search list_files read_file outline git_log git_blame git_diff write_plan status check"
    );
    assert_eq!(replies[2]["error"]["code"], -32602);
}

#[test]
fn write_plan_requires_cited_lines_to_be_read() {
    let project = TestProject::create_shell_project();
    project.write(".env", "TOKEN=hunter2\n");
    let lines = [
        format_read_call(".env"),
        format_write_plan_call(),
        format_read_call(SOURCE_PATH),
        format_write_plan_call(),
        format_tool_call("status", Value::Null),
    ];
    let replies = run_session(&project, &lines);
    assert_tool_result(&replies[0], true, ".env");
    assert_tool_result(&replies[1], true, "was not read");
    assert_tool_result(&replies[3], false, r#""confidence":"high""#);
    assert_tool_result(&replies[4], false, "ready_to_advance");
    assert_eq!(project.get_plan_path(), "research/plans/double-a-number.md");
    project.advance_to(Phase::Scaffolding);
    let replies =
        run_session(&project, &[format_write_plan_call(), format_tool_call("check", json!({}))]);
    assert_tool_result(&replies[0], true, "a task is open, in scaffolding");
    assert_tool_result(&replies[1], false, "no test was added");
}

#[test]
fn exhausted_budget_rejects_later_calls() {
    let project = TestProject::create_shell_project();
    project.append(CONFIG_PATH, "[research]\nmax_tool_calls = 1\n");
    let replies = run_session(
        &project,
        &[
            format_read_call(SOURCE_PATH),
            format_read_call(SOURCE_PATH),
            format_tool_call("status", json!({})),
            format_write_plan_call(),
        ],
    );
    assert_tool_result(&replies[0], false, "add()");
    assert_tool_result(&replies[1], true, "tool calls exceeded");
    assert_tool_result(&replies[3], true, "tool calls exceeded");
    project.run_kova("log --kind error").assert_output_contains("tool calls exceeded");
}

#[test]
fn server_continues_after_invalid_message() {
    let lines = [
        "{".into(),
        "[]".into(),
        "x".repeat(5 << 20),
        format_request("nope", json!({})),
        format_request("ping", json!({})),
    ];
    let replies = run_session(&TestProject::create_shell_project(), &lines);
    let codes: Vec<_> = replies.iter().map(|reply| reply["error"]["code"].as_i64()).collect();
    assert_eq!(codes, [Some(-32700), Some(-32600), Some(-32600), Some(-32601), None]);
}
