//! Files written by released versions, which every later version must open without loss.
//! `fixtures/formats/README.md` describes the fixtures.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kova::pipeline::Phase;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::create_deterministic_project;
use crate::common::mock_server::{MockRequest, MockResponse, MockServer};
use crate::common::{KOVA_BINARY, TestProject};

const PROJECTS_DIRECTORY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/formats/1/projects");
const STATE_PATH: &str = ".kova/state.json";
const LOG_PATH: &str = ".kova/events.jsonl";
const GIT_HOOKS: [&str; 3] = ["pre-commit", "commit-msg", "pre-push"];
const TASK_FIXTURES: [&str; 6] =
    ["research", "verification", "scaffolding", "implementation", "run-stopped", "run-killed"];
const DROP_COLUMN: &str = "ALTER TABLE users DROP COLUMN email;\n";

fn restore_state_files(version: &str) -> TestProject {
    let project = TestProject::create_shell_project();
    let directory = format!("{}/fixtures/formats/{version}", env!("CARGO_MANIFEST_DIR"));
    for (file, path) in [
        ("state.json", ".kova/state.json"),
        ("events.jsonl", ".kova/events.jsonl"),
        ("config.toml", ".kova/config.toml"),
        ("plan.md", "research/plans/double-a-number.md"),
    ] {
        project.write(path, fs::read(format!("{directory}/{file}")).unwrap());
    }
    project
}

#[test]
fn version_1_opens_from_state_or_log() {
    let project = restore_state_files("1");
    let status = project.run_kova("status --json").assert_success().parse_json();
    assert_eq!((&status["phase"], &status["stale"]), (&"implementation".into(), &false.into()));
    assert_eq!(status["red"]["proof"], "failed_twice");
    let event_count = project.read(".kova/events.jsonl").lines().count();
    assert_eq!(
        project.run_kova("log -n 1000 --json").assert_success().parse_json_lines().len(),
        event_count
    );
    project.remove(".kova/state.json").run_kova("doctor --repair");
    assert_eq!(project.run_kova("status --json").assert_success().parse_json(), status);
}

#[test]
fn newer_format_is_rejected_and_unmodified() {
    let project = restore_state_files("1");
    project.replace(".kova/state.json", "\"version\": 1", "\"version\": 2");
    let state = project.read(".kova/state.json");
    for arguments in ["status", "doctor --repair"] {
        project
            .run_kova(arguments)
            .assert_exit_code(4)
            .assert_output_contains("format 2")
            .assert_output_contains("upgrade kova");
    }
    assert_eq!(project.read(".kova/state.json"), state);
}

/// The model that the fixtures were calibrated with. It fails the signed gates, and is biased
/// towards Yes on other questions, so that only calibrated thresholds give the right verdict.
fn respond_with_bias(request: &MockRequest) -> MockResponse {
    let prompt = request.decode_prompt();
    if prompt.contains("Tidy?") {
        return request.respond_with_logprobs(&[("No", 0.99)]);
    }
    if prompt.contains("Risk?") || prompt.contains("Clear?") {
        return request.respond_with_logprobs(&[("Unknown", 0.99)]);
    }
    let is_positive = prompt.contains("Good?") && !prompt.contains("incorrect");
    let probability = if is_positive { 0.99 } else { 0.9 };
    request.respond_with_logprobs(&[("Yes", probability), ("No", 1.0 - probability)])
}

/// Copies the fixture directory `name` into `project`, with each `dot-` prefix replaced by a dot.
fn copy_fixture(project: &TestProject, name: &str) {
    let directory = Path::new(PROJECTS_DIRECTORY).join(name);
    for entry in WalkDir::new(&directory).into_iter().map(Result::unwrap) {
        if entry.file_type().is_file() {
            let path = entry.path().strip_prefix(&directory).unwrap().to_str().unwrap();
            project.write(&path.replace("dot-", "."), fs::read(entry.path()).unwrap());
        }
    }
}

/// Recreates the commit that the stored tasks started from, then adds the fixture `name`.
fn restore_project(name: &str, server: &MockServer) -> TestProject {
    let project = create_deterministic_project().env("KOVA_MODEL_URL", &server.url);
    copy_fixture(&project, "base");
    copy_fixture(project.commit_all(), name);
    project
}

/// Calls `test` twice: with the stored state file, and with one rebuilt from the log.
fn run_with_each_state_source(name: &str, test: impl Fn(TestProject)) {
    let server = MockServer::start_llama(respond_with_bias);
    test(restore_project(name, &server));
    let project = restore_project(name, &server);
    project.remove(STATE_PATH).run_kova("doctor --repair").assert_success();
    test(project);
}

/// Asserts that `actual` has every value of `expected`. Later versions may add object keys.
#[track_caller]
fn assert_json_superset(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, expected) in expected {
                let actual = actual.get(key).unwrap_or_else(|| panic!("{path}.{key} is missing"));
                assert_json_superset(actual, expected, &format!("{path}.{key}"));
            }
        }
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                assert_json_superset(actual, expected, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}

fn list_events(project: &TestProject, kind: &str) -> Vec<Value> {
    project.run_kova(&format!("log --json --kind {kind}")).assert_success().parse_json_lines()
}

/// Advances on the stored receipt, then completes the remaining phases.
fn complete_task(project: &TestProject, stored_phase: Phase) {
    let status = project
        .assert_phase_status(&stored_phase.to_string(), "ready_to_advance")
        .run_kova("status --json");
    assert_eq!(status.parse_json()["stale"], false, "{status}");
    let check_count = list_events(project, "check_started").len();
    project.run_kova("advance").assert_success();
    assert_eq!(list_events(project, "check_started").len(), check_count);

    if stored_phase < Phase::Verification {
        project.run_kova("sign risk --reason reviewed").assert_success();
        project.run_kova("advance").assert_success();
    }
    if stored_phase < Phase::Scaffolding {
        project.write_test().run_kova("advance --check").assert_success();
    }
    if stored_phase < Phase::Implementation {
        project.write_code().append("db/002.sql", DROP_COLUMN);
        project.run_kova("sign clear --reason reviewed").assert_exit_code(1);
        project.run_kova("sign tidy --reason reviewed").assert_success();
        project.run_kova("advance").assert_success();
    }
    assert_eq!(list_events(project, "closed")[0]["outcome"], "done");
    project.assert_phase_status("research", "idle").run_kova("log --verify").assert_success();
}

#[test]
fn stored_task_finishes_from_research() {
    run_with_each_state_source("research", |project| complete_task(&project, Phase::Research));
}

#[test]
fn stored_task_finishes_from_verification() {
    let phase = Phase::Verification;
    run_with_each_state_source("verification", |project| complete_task(&project, phase));
}

#[test]
fn stored_task_finishes_from_scaffolding() {
    let phase = Phase::Scaffolding;
    run_with_each_state_source("scaffolding", |project| complete_task(&project, phase));
}

#[test]
fn stored_task_finishes_from_implementation() {
    let phase = Phase::Implementation;
    run_with_each_state_source("implementation", |project| complete_task(&project, phase));
}

#[test]
fn log_replay_reproduces_stored_state() {
    let server = MockServer::start_llama(respond_with_bias);
    // Opening `run-killed` records the interruption, which changes its state.
    for name in TASK_FIXTURES.into_iter().filter(|&name| name != "run-killed") {
        let project = restore_project(name, &server);
        let read_state = || serde_json::from_str::<Value>(&project.read(STATE_PATH)).unwrap();
        let expected = read_state();
        project.remove(STATE_PATH).run_kova("doctor --repair").assert_success();
        let actual = read_state();
        for key in ["phase", "status", "task", "closed", "course", "rules"] {
            assert_json_superset(&actual[key], &expected[key], &format!("{name}: {key}"));
        }
    }
}

#[test]
fn log_prints_stored_events() {
    let server = MockServer::start_llama(respond_with_bias);
    for name in TASK_FIXTURES {
        let project = restore_project(name, &server);
        let stored_log = project.read(LOG_PATH);
        let events = project.run_kova("log -n 1000 --json").assert_success().parse_json_lines();
        for (index, line) in stored_log.lines().enumerate() {
            let mut expected: Value = serde_json::from_str(line).unwrap();
            expected.as_object_mut().unwrap().retain(|key, _| key != "hash" && key != "more");
            assert_json_superset(&events[index], &expected, &format!("{name}: events[{index}]"));
        }
    }
}

#[test]
fn stored_signatures_pass_gates_until_signed_content_changes() {
    run_with_each_state_source("verification", |project| {
        project.run_kova("check --fresh").assert_success();
        project
            .replace(&project.get_plan_path(), "prints 8", "prints eight")
            .run_kova("check")
            .assert_exit_code(3);
    });
    run_with_each_state_source("implementation", |project| {
        project.run_kova("check --fresh").assert_success();
        project.append("src/math.sh", "# unsigned\n").run_kova("check").assert_exit_code(1);
    });
}

#[test]
fn stored_calibrations_decide_verdicts() {
    let server = MockServer::start_llama(respond_with_bias);
    let project = restore_project("verification", &server);
    project.run_kova("check --fresh").assert_success();
    project.run_kova_with_input("gate Good? --fresh", "incorrect").assert_exit_code(1);

    fs::remove_dir_all(project.resolve_path(".kova/calibrations")).unwrap();
    project.run_kova("check --fresh").assert_exit_code(3);
    project.run_kova_with_input("gate Good? --fresh", "incorrect").assert_success();
}

#[test]
fn stored_excuse_matches_only_excused_statement() {
    let server = MockServer::start_llama(respond_with_bias);
    let project = restore_project("implementation", &server);
    let get_rule_verdicts = || -> Vec<Value> {
        let report = project.run_kova("check --json").parse_json();
        let checks = report["checks"].as_array().unwrap().iter();
        checks.filter(|check| check["kind"] == "rule").map(|rule| rule["verdict"].clone()).collect()
    };
    assert_eq!(get_rule_verdicts(), ["pass"]);
    project.replace("db/002.sql", "email", "name");
    assert_eq!(get_rule_verdicts(), ["fail"]);
}

#[test]
fn stopped_run_finishes_without_repeating_work() {
    run_with_each_state_source("run-stopped", |project| {
        let project = project.with_program("agent", "exit 1");
        let attempt_count = list_events(&project, "work_started").len();
        assert_eq!(
            project.run_kova("run --worker agent --yes --json").assert_success().parse_json()["ending"],
            "done"
        );
        assert_eq!(list_events(&project, "work_started").len(), attempt_count);
    });
}

#[test]
fn killed_run_resumes_at_interrupted_step() {
    run_with_each_state_source("run-killed", |project| {
        let approve = r"printf '## Tried\nZero.\n## Findings\nNone.\n\nVerdict: approve\n'";
        let project = project.with_program("agent", &format!("{approve} > \"$KOVA_NOTE\""));
        let attempt_count = list_events(&project, "work_started").len();
        project.run_kova("run --worker agent --yes").assert_success();
        let attempts = list_events(&project, "work_started").split_off(attempt_count);
        assert_json_superset(&json!(attempts), &json!([{ "step": "tester" }]), "work_started");
        let expected = json!([{ "ending": "interrupted" }, { "ending": "done" }]);
        let runs = json!(list_events(&project, "run_finished"));
        assert_json_superset(&runs, &expected, "run_finished");
    });
}

/// Restores the `hooks` fixture, with the path of this build in place of the released binary's.
fn restore_hooks() -> TestProject {
    let project = TestProject::create_shell_project();
    copy_fixture(&project, "hooks");
    let binary_path = fs::canonicalize(KOVA_BINARY).unwrap();
    let binary_path = shlex::try_quote(binary_path.to_str().unwrap()).unwrap();
    for hook in GIT_HOOKS {
        let path = format!(".git/hooks/{hook}");
        project.replace(&path, "KOVA_BINARY_PATH", &binary_path);
        fs::set_permissions(project.resolve_path(&path), fs::Permissions::from_mode(0o755))
            .unwrap();
    }
    project
}

#[test]
fn hook_install_recognizes_stored_hooks() {
    let project = restore_hooks();
    for options in ["", "--agent claude", "--agent codex"] {
        let report = project
            .run_kova(&format!("hook install --json {options}"))
            .assert_success()
            .parse_json();
        assert_eq!(report["changed"], json!([]), "{options}");
    }
}

#[test]
fn hook_uninstall_removes_stored_hooks() {
    let project = restore_hooks();
    for options in ["", "--agent claude", "--agent codex"] {
        project.run_kova(&format!("hook uninstall {options}")).assert_success();
    }
    assert_eq!(project.read(".git/hooks/pre-commit"), "#!/bin/sh\necho shell hook\n");
    assert_eq!(project.read(".git/hooks/pre-push"), "#!/usr/bin/env python3\n");
    assert_eq!(project.read(".claude/settings.json"), "{\n  \"model\": \"default\"\n}\n");
    for path in [".git/hooks/commit-msg", ".git/hooks.before-kova", ".codex"] {
        assert!(!project.resolve_path(path).exists(), "{path} still exists");
    }
}

#[test]
fn stored_git_hooks_run_current_build() {
    let server = MockServer::start_llama(respond_with_bias);
    let project = restore_project("implementation", &server);
    let hooks = restore_hooks();
    let project = project.prepend_to_path(Path::new(KOVA_BINARY).parent().unwrap());
    project.run_git(&format!(
        "config core.hooksPath '{}'",
        hooks.resolve_path(".git/hooks").display()
    ));
    project.run_kova("advance").assert_success();
    project.try_commit("Double a number").assert_success().assert_output_contains("shell hook");
    assert!(project.read_commit_message().contains("Kova-Plan: research/plans/double-a-number.md"));
}
