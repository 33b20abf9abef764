//! Agent hooks, tested with the payloads that Claude Code and Codex document.

use kova::pipeline::Phase;
use serde_json::{Value, json};

use crate::common::shell_project::{CONFIG_PATH, NEW_TEST_PATH, PLAN, SOURCE_PATH, TASK};
use crate::common::{CommandOutput, TestProject};

/// Runs the hook from another directory, so that only the payload's `cwd` locates the project.
fn send_event(
    project: &TestProject,
    agent: &str,
    event: &str,
    mut payload: Value,
) -> CommandOutput {
    payload["session_id"] = json!("abc123");
    payload["hook_event_name"] = json!(event);
    payload["cwd"] = json!(project.root);
    project.run_kova_with_input(&format!("-C ../home hook run {agent}"), payload.to_string())
}

fn send_tool_call(project: &TestProject, agent: &str, name: &str, input: Value) -> CommandOutput {
    send_event(project, agent, "PreToolUse", json!({ "tool_name": name, "tool_input": input }))
}

fn send_write(project: &TestProject, path: &str) -> CommandOutput {
    send_tool_call(
        project,
        "claude",
        "Write",
        json!({ "file_path": project.resolve_path(path), "content": "x\n" }),
    )
}

fn send_edit(project: &TestProject, path: &str, old: &str, new: &str) -> CommandOutput {
    let input =
        json!({ "file_path": project.resolve_path(path), "old_string": old, "new_string": new });
    send_tool_call(project, "claude", "Edit", input)
}

fn send_patch(project: &TestProject, body: &str) -> CommandOutput {
    let command = format!("*** Begin Patch\n{body}\n*** End Patch\n");
    send_tool_call(project, "codex", "apply_patch", json!({ "command": command }))
}

#[track_caller]
fn assert_no_output(output: CommandOutput) {
    assert!(
        output.status.success() && output.stdout.is_empty() && output.stderr.is_empty(),
        "{output}"
    );
}

#[track_caller]
fn assert_denied(output: CommandOutput, reason: &str) {
    assert!(output.status.code() == Some(2) && output.stderr.contains(reason), "{output}");
}

#[test]
fn hook_allows_everything_without_task() {
    for project in [TestProject::create_shell_project(), TestProject::create_empty()] {
        assert_no_output(send_write(&project, CONFIG_PATH));
        assert_no_output(send_write(&project, ".claude/settings.json"));
        assert_no_output(send_tool_call(
            &project,
            "claude",
            "Bash",
            json!({ "command": "kova abort" }),
        ));
        assert_no_output(send_event(
            &project,
            "claude",
            "SessionStart",
            json!({ "source": "startup" }),
        ));
        assert_no_output(send_event(
            &project,
            "codex",
            "Stop",
            json!({ "stop_hook_active": false }),
        ));
        assert_no_output(project.run_kova_with_input("hook run claude", "{"));
    }
}

#[test]
fn session_start_prints_phase_plan_and_scope() {
    let project = TestProject::create_shell_project();
    project
        .start_task(&format!("{PLAN}\n## Notes\n{}", "A long note. ".repeat(1000)))
        .assert_success();
    project.advance_to(Phase::Implementation);
    let output = send_event(&project, "claude", "SessionStart", json!({ "source": "compact" }))
        .assert_success();
    assert!(output.stdout.len() <= 10_000);
    output
        .assert_output_contains(TASK)
        .assert_output_contains("Phase: implementation")
        .assert_output_contains("You may change: src/math.sh")
        .assert_output_contains("prints 8");
}

#[test]
fn edit_guard_enforces_scope_without_git() {
    let project = TestProject::create_shell_project();
    project.write(".gitignore", "build/\n").commit_all().start_task(PLAN).assert_success();
    let plan = project.advance_to(Phase::Implementation).get_plan_path();
    let project = project.with_program("git", "touch \"$HOME/git-ran\"");
    for path in
        [SOURCE_PATH, "README.md", "tests/another.sh", "build/scratch.sh", "../home/notes.txt"]
    {
        assert_no_output(send_write(&project, path));
    }
    assert_no_output(send_edit(&project, &plan, "- `src/math.sh` add", "- [x] `src/math.sh` add"));
    for (path, reason) in [
        ("src/new/other.sh", "outside the plan"),
        (&plan, "frozen"),
        (".kova/state.json", ".kova"),
        (".git/hooks/pre-commit", ".git"),
        (".claude/settings.local.json", "settings"),
        ("../home/.claude/settings.json", "settings"),
        ("../home/.config/kova/config.toml", "settings"),
    ] {
        assert_denied(send_write(&project, path), reason);
    }
    let notebook = json!({ "notebook_path": project.resolve_path("a.ipynb"), "new_source": "" });
    assert_denied(send_tool_call(&project, "claude", "NotebookEdit", notebook), "outside the plan");
    assert_no_output(send_tool_call(
        &project,
        "claude",
        "Read",
        json!({ "file_path": project.resolve_path(CONFIG_PATH) }),
    ));
    assert!(!project.home.join("git-ran").exists());
}

#[test]
fn edit_guard_allows_only_additions_to_frozen_tests() {
    let project = TestProject::create_shell_project();
    project.write("tests/test_a.py", "def test_a():\n    assert f(1)\n").commit_all();
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation);
    std::os::unix::fs::symlink("../tests", project.resolve_path("src/link")).unwrap();
    for path in [NEW_TEST_PATH, "build/../tests/double.sh", "src/link/double.sh"] {
        assert_denied(send_write(&project, path), "frozen");
    }
    assert_no_output(send_write(project.write("tests/later.sh", "true\n"), "tests/later.sh"));

    let edit_python = |old, new| send_edit(&project, "tests/test_a.py", old, new);
    assert_no_output(edit_python("f(1)\n", "f(1)\ndef test_b():\n    assert f(2)\n"));
    assert_denied(edit_python("f(1)\n", "f(1)\ndef test_a():\n    pass\n"), "frozen");
    assert_denied(edit_python("():\n", "():\n    return\n"), "frozen");
    project.append("tests/test_a.py", "def test_b():\n    assert f(2)\n");
    assert_no_output(edit_python("f(2)", "f(3)"));
    assert_denied(edit_python("f(1)", "f(3)"), "frozen");
}

#[test]
fn edit_guard_allows_plan_then_tests_by_phase() {
    let project = TestProject::create_in_phase(Phase::Research);
    assert_no_output(send_write(&project, &project.get_plan_path()));
    assert_denied(send_write(&project, SOURCE_PATH), "until the plan is accepted");
    assert_no_output(send_write(project.advance_to(Phase::Scaffolding), NEW_TEST_PATH));
}

#[test]
fn edit_guard_freezes_inline_tests_only() {
    let project = TestProject::create_shell_project();
    let source = "fn two() -> u8 {\n    1\n}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn old() {\n        assert!(true);\n    }\n}\n";
    project.write("src/lib.rs", source).write("src/other.rs", source).commit_all();
    project
        .start_task(&PLAN.replace("## Changes\n", "## Changes\n- `src/lib.rs` too.\n"))
        .assert_success();
    project.advance_to(Phase::Scaffolding);
    assert_no_output(send_edit(&project, "src/other.rs", "true", "false"));
    assert_denied(send_edit(&project, "src/other.rs", "    1", "    2"), "outside the plan");
    project.write_test().run_kova("advance --check").assert_success();
    assert_no_output(send_edit(&project, "src/lib.rs", "    1", "    2"));
    assert_denied(send_edit(&project, "src/lib.rs", "true", "false"), "old");
    assert_denied(
        send_patch(
            &project,
            "*** Update File: src/lib.rs\n@@\n     fn old() {\n-        assert!(true);",
        ),
        "old",
    );
    project.replace(
        "src/lib.rs",
        "mod tests {",
        "mod tests {\n    #[test]\n    fn later() { first(); }",
    );
    assert_no_output(send_edit(&project, "src/lib.rs", "first", "second"));
}

#[test]
fn edit_guard_checks_every_file_in_patch() {
    let project = TestProject::create_in_phase(Phase::Implementation);
    let allowed = "*** Update File: src/math.sh\n@@\n }\n+# *** Add File: no.sh";
    assert_no_output(send_patch(&project, allowed));
    assert_denied(
        send_patch(&project, &format!("{allowed}\n*** Add File: src/b.sh\n+x")),
        "src/b.sh",
    );
    assert_denied(send_patch(&project, "*** Update File: src/math.sh\n*** Move to: b.sh"), "b.sh");
    assert_denied(send_patch(&project, "*** Delete File: tests/double.sh"), "frozen");
    let command =
        "apply_patch <<'EOF'\n*** Begin Patch\n*** Delete File: tests/add.sh\n*** End Patch\nEOF";
    assert_denied(
        send_tool_call(&project, "codex", "Bash", json!({ "command": command })),
        "frozen",
    );
}

#[test]
fn user_commands_require_user_approval() {
    let project = TestProject::create_in_phase(Phase::Research);
    let send_bash = |agent, command: Value| {
        send_tool_call(&project, agent, "Bash", json!({ "command": command }))
    };
    let response =
        send_bash("claude", json!("kova check && kova advance")).assert_success().parse_json();
    assert_eq!(response["hookSpecificOutput"]["permissionDecision"], "ask");
    assert_denied(send_bash("codex", json!(["bash", "-lc", "kova sign plan-fits"])), "kova sign");
    assert_denied(send_bash("codex", json!("KOVA_DRAFT=1 git push")), "the user's approval");
    assert_no_output(send_bash("claude", json!("kova check")));
}

#[test]
fn stop_hook_blocks_once_on_failing_checks() {
    let project = TestProject::create_in_phase(Phase::Implementation);
    let send_stop = |is_active| {
        send_event(&project, "claude", "Stop", json!({ "stop_hook_active": is_active }))
    };
    let output = send_stop(false)
        .assert_success()
        .assert_output_contains("FAILED tests/double.sh")
        .assert_output_excludes("u001b");
    assert_eq!(output.parse_json()["decision"], "block");
    assert!(send_stop(true).assert_success().assert_output_contains("has not passed").parse_json()["decision"].is_null());
    project.write_code();
    assert_no_output(send_stop(false));
    project.assert_phase_status("implementation", "ready_to_advance");
}

#[test]
fn hook_denies_on_malformed_payload_or_corrupt_state() {
    let project = TestProject::create_in_phase(Phase::Scaffolding);
    for payload in [&b""[..], b"{", b"[]", b"{}", b"\xff", br#"{"hook_event_name":"PreToolUse"}"#] {
        assert_denied(project.run_kova_with_input("hook run claude", payload), "the hook's input");
    }
    assert_denied(
        send_tool_call(&project, "claude", "Edit", json!({ "file_path": 7 })),
        "file_path",
    );
    assert_denied(send_tool_call(&project, "claude", "Bash", Value::Null), "command");
    assert_denied(send_patch(&project, "nonsense"), "names no file");
    assert_no_output(send_event(&project, "claude", "SomeLaterEvent", json!({})));
    assert_denied(
        send_write(project.write(".kova/state.json", "{"), SOURCE_PATH),
        "kova doctor --repair",
    );
}

#[test]
fn settings_are_merged_and_restored_exactly() {
    let project = TestProject::create_shell_project();
    let original = "\u{feff}{\r\n\t\"zebra\": 1.50,\r\n\t\"hooks\": {\r\n\t\t\"Stop\": [\r\n\t\t\t{ \"hooks\": [{ \"type\": \"command\", \"command\": \"say done\" }] }\r\n\t\t]\r\n\t}\r\n}\r\n";
    project
        .write(".claude/settings.json", original)
        .run_kova("hook install --agent claude")
        .assert_success();
    project
        .run_kova("hook install --agent claude")
        .assert_success()
        .assert_output_contains("already");
    let merged: Value = serde_json::from_str(&project.read(".claude/settings.json")[3..]).unwrap();
    assert_eq!(merged["hooks"]["Stop"][0]["hooks"][0]["command"], "say done");
    assert_eq!(merged["hooks"]["Stop"][1]["hooks"][0]["command"], "kova hook run claude");
    project.run_kova("hook uninstall --agent claude").assert_success();
    assert_eq!(project.read(".claude/settings.json"), original);
}

#[test]
fn settings_are_removed_if_new_and_unmodified_if_invalid() {
    let project = TestProject::create_shell_project();
    project.run_kova("hook install --agent codex").assert_success();
    let settings: Value = serde_json::from_str(&project.read(".codex/hooks.json")).unwrap();
    assert_eq!(settings["hooks"]["PreToolUse"][0]["matcher"], "apply_patch|Bash");
    project.run_kova("hook uninstall --agent codex").assert_success();
    assert!(!project.resolve_path(".codex").exists());
    for invalid in ["{\"a\": ", "[]", "{\"hooks\": []}"] {
        project
            .write(".codex/hooks.json", invalid)
            .run_kova("hook install --agent codex")
            .assert_exit_code(2);
        assert_eq!(project.read(".codex/hooks.json"), invalid);
    }
}

#[test]
fn user_commands_are_detected_from_monorepo_root() {
    let mut project = TestProject::create_empty();
    let repo_root = project.root.clone();
    let send_bash = |project: &TestProject, command| {
        send_tool_call(project, "codex", "Bash", json!({ "command": command }))
    };
    project.root = repo_root.join("sub");
    project.write_shell_files().commit_all();
    project.root.clone_from(&repo_root);
    assert_no_output(send_bash(&project, "kova -C sub abort"));
    project.root = repo_root.join("sub");
    project.start_task(PLAN).assert_success();
    project.root = repo_root;
    for command in ["kova -C sub abort", "cd sub && kova amend --reason x", "cd s*; kova back"] {
        assert_denied(send_bash(&project, command), "the user's approval");
    }
    assert_no_output(send_bash(&project, "kova -C sub check"));
}

#[test]
fn user_commands_are_detected_only_outside_patch_text() {
    let project = TestProject::create_in_phase(Phase::Implementation);
    let send_wrapped_patch = |before: &str, after: &str| {
        let patch = format!("*** Update File: {SOURCE_PATH}\n+a\n kova advance\n*** End Patch");
        let script = format!("{before}apply_patch <<EOF\n*** Begin Patch\n{patch}\nEOF\n{after}");
        send_tool_call(&project, "codex", "Bash", json!({ "command": script }))
    };
    assert_denied(send_wrapped_patch("kova abort && ", ""), "kova abort");
    assert_denied(send_wrapped_patch("", "kova back"), "kova back");
    assert_no_output(send_wrapped_patch("kova status; ", "kova check"));
}

#[test]
fn pre_push_rejects_malformed_input() {
    let project = TestProject::create_in_phase(Phase::Implementation);
    let (head, null_id) = (project.run_git("rev-parse HEAD"), "0".repeat(40));
    let run_pre_push = |line: &[u8]| project.run_kova_with_input("hook run pre-push", line);
    run_pre_push(b"refs/heads/main\n")
        .assert_exit_code(2)
        .assert_output_contains("not a line of git's");
    run_pre_push(format!("main --all main {null_id}\n").as_bytes())
        .assert_exit_code(2)
        .assert_output_contains("not a line of git's");
    run_pre_push(
        &[b"caf\xe9", format!(" {} main {null_id}\r\n\n", head.trim()).as_bytes()].concat(),
    )
    .assert_success();
}
