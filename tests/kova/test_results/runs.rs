//! Which commands run, and how often the whole suite does.

use super::python_project::{
    FAILING_TEST, NEW_TEST_PATH, PythonProject, RED_TEST, SOURCE_PATH, UNITTEST, assert_roles,
};
use crate::common::shell_project::CONFIG_PATH;

/// Replaces the selection in kova's request, as a runner that cannot select tests would ignore it.
const DROP_SELECTION: &str = r#"python3 -S -c '
import json, os
path = os.environ["KOVA_INSTRUMENTATION"] + "/request.json"
request = json.load(open(path)) | {"selection": "all"}
json.dump(request, open(path, "w"))'"#;

/// Has a test that the task does not touch, so that its counter is that of the whole suite.
fn create_with_suite_counter() -> PythonProject {
    let project = PythonProject::create();
    project.write_tests("tests/test_slow.py", &[("slow", &project.format_counter())]);
    project
}

#[test]
#[ignore = "needs python3"]
fn whole_suite_runs_once_per_task_and_once_per_verify() {
    let project = create_with_suite_counter();
    project.implement_task();
    assert_eq!(project.read_counter(), 0);
    project.assert_task_finishes();
    assert_eq!(project.read_counter(), 1);
    project.verify_change("").assert_success();
    assert_eq!(project.read_counter(), 2);
}

#[test]
#[ignore = "needs python3"]
fn second_check_is_cached_until_content_changes() {
    let project = create_with_suite_counter();
    project.write_tests("tests/test_legacy.py", &[FAILING_TEST]).implement_task();
    project.run_kova("check").assert_success();
    let run_count = project.read_counter();
    let output =
        project.run_kova("check --json").assert_success().assert_output_contains("(cached)");
    assert_roles(output, &["empty: red", "legacy: known_failure"]);
    assert_eq!(project.read_counter(), run_count);
    project.run_kova("check --fresh").assert_success();
    assert_eq!(project.read_counter(), 2 * run_count);
    project.write_regression().run_kova("check").assert_exit_code(1);
}

#[test]
#[ignore = "needs python3"]
fn dropped_selection_falls_back_to_whole_suite() {
    let project = PythonProject::create();
    project.set_command(&format!("{DROP_SELECTION}\n{UNITTEST}")).enter_scaffolding();
    let output = project.write_tests(NEW_TEST_PATH, &[RED_TEST]).run_kova("advance --check");
    let reason = "the test command does not take a selection of tests";
    output.assert_success().assert_output_contains(reason);
    project.write_fix().assert_evaluation(0, &["empty: red"], reason);
}

#[test]
#[ignore = "needs python3"]
fn known_failure_that_cannot_be_deselected_needs_review() {
    let project = PythonProject::create();
    project.set_command(&format!("{DROP_SELECTION}\n{UNITTEST}"));
    project.write_tests("tests/test_legacy.py", &[FAILING_TEST]).implement_task();
    project.assert_evaluation(3, &["empty: red", "legacy: known_failure"], "cannot be deselected");
}

#[test]
#[ignore = "needs python3"]
fn wrapper_that_clears_environment_falls_back_to_exit_status() {
    let project = PythonProject::create();
    project.set_command(&format!("env -u PYTHONPATH -u KOVA_INSTRUMENTATION {UNITTEST}"));
    project.implement_task().assert_evaluation(0, &[], "by exit status");
}

#[test]
#[ignore = "needs python3"]
fn exit_status_decides_without_read_results() {
    let project = PythonProject::create();
    project.append(CONFIG_PATH, "read_results = false\n");
    project.implement_task().assert_evaluation(0, &[], "by exit status");
    project.write_regression().run_kova("check").assert_exit_code(1);
}

#[test]
#[ignore = "needs python3"]
fn verify_runs_checks_of_default_recipe_only() {
    for (recipe, exit_code) in [("feature", 1), ("bugfix", 0)] {
        let project = PythonProject::create();
        let check = format!("[checks.extra]\nrun = 'grep -q LICENSE {SOURCE_PATH}'\nphases = []\n");
        project.append(CONFIG_PATH, &format!("{check}[recipes.{recipe}]\nchecks = ['extra']\n"));
        project.write_change().verify_change("").assert_exit_code(exit_code);
    }
}

#[test]
#[ignore = "needs python3"]
fn known_failure_repeats_other_files_only_behind_wrapper() {
    for (is_direct, expected_count) in [(true, 1), (false, 2)] {
        let project = PythonProject::create();
        if is_direct {
            project.replace(CONFIG_PATH, "sh -c \"sh scripts/*.sh\"", UNITTEST);
        }
        project
            .write_tests("tests/test_legacy.py", &[FAILING_TEST])
            .write_tests("tests/test_slow.py", &[("slow", &project.format_counter())]);
        project.implement_task().assert_task_finishes();
        assert_eq!(project.read_counter(), expected_count);
    }
}

#[test]
#[ignore = "needs python3"]
fn known_failure_does_not_hide_tests_that_runner_did_not_reach() {
    let project = PythonProject::create();
    project.replace(CONFIG_PATH, "sh -c \"sh scripts/*.sh\"", &format!("{UNITTEST} --failfast"));
    project
        .write_tests("tests/test_a_legacy.py", &[FAILING_TEST])
        .implement_task()
        .write_regression();
    project.assert_evaluation(
        1,
        &["empty: red", "total: regressed", "legacy: known_failure"],
        "1 != 3",
    );
}

#[test]
#[ignore = "needs python3"]
fn checkouts_run_during_suite_only_with_spare_job() {
    for (job_count, is_prefetched) in [(2, true), (1, false)] {
        let project = PythonProject::create().env("KOVA_JOBS", &job_count.to_string());
        let sees_no_checkout = "self.assertFalse(__import__('glob').glob('.kova/tmp/*'))";
        let is_isolated = project.run_kova("check --json").parse_json()["sandbox"] == "namespaces";
        let body = if is_isolated { sees_no_checkout } else { "pass" };
        project.write_user_config("");
        project.write_tests("tests/test_files.py", &[("files", body)]);
        project.implement_task();
        for output in [project.run_kova("check --json"), project.verify_change("--json")] {
            let has_waited = output.stderr.contains("in a temporary checkout");
            assert_eq!(has_waited, !(is_prefetched && is_isolated), "{output}");
            assert_roles(output.assert_success(), &["empty: red"]);
        }
    }
}
