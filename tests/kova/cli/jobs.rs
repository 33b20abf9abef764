//! `--jobs` and `KOVA_JOBS`: the limit on concurrent commands.

use std::thread;

use kova::pipeline::Phase::Implementation;
use serde_json::json;

use crate::common::TestProject;
use crate::common::shell_project::{CONFIG_PATH, PLAN};

/// Waits until `$1` commands have started, and fails if more than `$1` are running.
const OVERLAP_SCRIPT: &str = r#"mkdir -p out/started out/running
touch out/started/$2 out/running/$2
until [ $(ls out/started | wc -l) -ge $1 ]; do sleep 0.01; done
sleep 0.1
count=$(ls out/running | wc -l)
rm out/running/$2
echo "$count running"
[ $count -le $1 ]
"#;

/// Adds checks that pass only if exactly `job_count` of them run at a time.
fn create_project(job_count: usize) -> TestProject {
    let project = TestProject::create_shell_project();
    project.write("overlap.sh", OVERLAP_SCRIPT).write(".gitignore", "out/\n");
    for index in 0..job_count + 2 {
        let run = format!("run = 'sh overlap.sh {job_count} {index}'\ntimeout = '30s'");
        project.append(CONFIG_PATH, &format!("[checks.c{index}]\n{run}\n"));
    }
    project.commit_all();
    project
}

#[test]
fn flag_sets_concurrency_and_overrides_variable() {
    for job_count in [1, 3] {
        let project = create_project(job_count).env("KOVA_JOBS", "2");
        project.run_kova(&format!("check --jobs {job_count}")).assert_success();
    }
}

#[test]
fn default_is_core_count() {
    let project = create_project(thread::available_parallelism().unwrap().get());
    project.env("KOVA_JOBS", "").run_kova("check").assert_success();
}

#[test]
fn limit_applies_to_verify_hooks_and_mcp() {
    let create_changed_project = || {
        let project = create_project(1).env("KOVA_JOBS", "1");
        project.start_task(PLAN).assert_success();
        project.advance_to(Implementation).write_code().run_git("add --all");
        project
    };
    create_changed_project().run_kova("hook run pre-commit").assert_success();

    let call = json!({ "id": 1, "method": "tools/call", "params": { "name": "check" } });
    let project = create_changed_project();
    project.run_kova_with_input("mcp", call.to_string()).assert_success();
    project.assert_phase_status("implementation", "ready_to_advance");
    project.commit_all().run_kova("verify HEAD~1").assert_success();

    let project = create_changed_project();
    let stop = json!({ "hook_event_name": "Stop" });
    project.run_kova_with_input("hook run claude", stop.to_string()).assert_success();
    project.assert_phase_status("implementation", "ready_to_advance");
}

#[test]
fn variable_does_not_invalidate_cached_passes() {
    let project = TestProject::create_shell_project();
    project.run_kova("check").assert_success();
    let output = project.env("KOVA_JOBS", "1").run_kova("check").assert_success();
    output.assert_output_contains("(cached)").assert_output_excludes("running");
}

#[test]
fn invalid_limit_is_usage_error_except_in_hooks() {
    for value in ["0", "many"] {
        let project = TestProject::create_shell_project();
        let output = project.run_kova(&format!("check -j {value}"));
        output.assert_exit_code(2).assert_output_contains("at least 1");
        let (project, message) = (project.env("KOVA_JOBS", value), format!("KOVA_JOBS `{value}`"));
        project.run_kova("check").assert_exit_code(2).assert_output_contains(&message);
        project.run_kova("hook run pre-commit").assert_success().assert_output_contains(&message);
    }
}
