//! Detection of an edited or torn state file or event log, and `kova doctor --repair`.

use std::fs;

use kova::pipeline::Phase::Scaffolding;

use crate::common::TestProject;

const STATE_PATH: &str = ".kova/state.json";
const LOG_PATH: &str = ".kova/events.jsonl";

type CorruptionEdit = fn(&TestProject) -> &TestProject;

fn remove_last_line(text: &str) -> String {
    format!("{}\n", text.trim_end().rsplit_once('\n').unwrap().0)
}

#[test]
fn corruption_blocks_commands_until_repaired() {
    let cases: [(CorruptionEdit, &str, &str); 8] = [
        (
            |project| project.replace(STATE_PATH, "\"scaffolding\"", "\"implementation\""),
            STATE_PATH,
            "was edited",
        ),
        (
            |project| project.replace(STATE_PATH, "\"idle\"", "\"ready_to_advance\""),
            STATE_PATH,
            "was edited",
        ),
        (|project| project.write(STATE_PATH, "{"), STATE_PATH, "is corrupt"),
        (|project| project.remove(STATE_PATH), STATE_PATH, "is missing"),
        (|project| project.write(LOG_PATH, ""), LOG_PATH, "was truncated"),
        (
            |project| project.write(LOG_PATH, remove_last_line(&project.read(LOG_PATH))),
            LOG_PATH,
            "was truncated",
        ),
        (
            |project| project.replace(LOG_PATH, "double a number", "triple a number"),
            LOG_PATH,
            "was edited",
        ),
        (|project| project.remove(LOG_PATH), LOG_PATH, "is missing"),
    ];
    for (corrupt, file, expected) in cases {
        let project = TestProject::create_in_phase(Scaffolding);
        let corrupted = fs::read(corrupt(&project).resolve_path(file)).ok();
        for command in ["status", "advance", "check", "abort", "log", "doctor"] {
            project
                .run_kova(command)
                .assert_exit_code(4)
                .assert_output_contains(file)
                .assert_output_contains(expected)
                .assert_output_contains("kova doctor --repair");
        }
        project.run_kova("doctor --repair").assert_success().assert_output_contains("repaired");
        assert_eq!(fs::read(project.resolve_path(&format!("{file}.damaged-1"))).ok(), corrupted);
        project.run_kova("log --verify").assert_success();
        project
            .assert_phase_status("scaffolding", "idle")
            .write_test()
            .run_kova("advance --check")
            .assert_success();
        project.write_code().assert_task_finishes();
    }
}

#[test]
fn restored_old_state_rolls_forward_without_receipt() {
    let project = TestProject::create_in_phase(Scaffolding);
    project.write_test().run_kova("check").assert_success();
    let ready_state = project.read(STATE_PATH);
    project.run_kova("back").assert_success();
    project
        .write(STATE_PATH, ready_state)
        .assert_phase_status("verification", "idle")
        .run_kova("advance")
        .assert_exit_code(1);
}

#[test]
fn torn_last_line_moves_to_backup() {
    let project = TestProject::create_in_phase(Scaffolding);
    project
        .append(LOG_PATH, "{\"seq\":")
        .run_kova("status")
        .assert_success()
        .assert_output_contains("events.jsonl.torn");
    project.write_test().run_kova("advance --check").assert_success();
    project.run_kova("log --verify").assert_success();
}

#[test]
fn repair_ignores_copied_or_reformatted_files() {
    let project = TestProject::create_in_phase(Scaffolding);
    let state: serde_json::Value = serde_json::from_str(&project.read(STATE_PATH)).unwrap();
    let log = project.read(LOG_PATH);
    project.write(STATE_PATH, state.to_string()).remove(LOG_PATH).write(LOG_PATH, &log);
    project
        .assert_phase_status("scaffolding", "idle")
        .run_kova("doctor --repair")
        .assert_success()
        .assert_output_excludes("repaired");
    assert_eq!(project.read(LOG_PATH), log);
}
