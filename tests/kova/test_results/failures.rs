//! Which failures of the whole suite block: regressions do, known and flaky failures do not.

use super::python_project::{
    FAILING_TEST, NEW_TEST_PATH, OLD_TEST, OLD_TEST_PATH, PLAN, PythonProject, RED_TEST,
    SOURCE_PATH, UNITTEST, assert_roles,
};
use crate::common::shell_project::CONFIG_PATH;

/// Runs before the other test files.
const FIRST_TEST_PATH: &str = "tests/test_a.py";
const KNOWN_FAILURE_ROLES: &[&str] = &["empty: red", "legacy: known_failure"];

fn create_with_known_failure(command: &str) -> PythonProject {
    let project = PythonProject::create();
    project.set_command(command).write_tests(FIRST_TEST_PATH, &[FAILING_TEST]);
    project
}

#[test]
#[ignore = "needs python3"]
fn regression_blocks() {
    let project = PythonProject::create();
    project.implement_task().write_regression();
    project.assert_evaluation(1, &["empty: red", "total: regressed"], "1 != 3");
}

#[test]
#[ignore = "needs python3"]
fn known_failure_does_not_block() {
    let project = create_with_known_failure(UNITTEST);
    project.implement_task().assert_evaluation(0, KNOWN_FAILURE_ROLES, "legacy defect");
    project.assert_task_finishes();
}

#[test]
#[ignore = "needs python3"]
fn check_without_task_reports_known_failure() {
    let project = create_with_known_failure(UNITTEST);
    project.implement_task().assert_task_finishes();
    project
        .commit_all()
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("legacy defect");
    project.remove(FIRST_TEST_PATH).run_kova("check").assert_success();
}

#[test]
#[ignore = "needs python3"]
fn fail_fast_does_not_hide_regression_behind_known_failure() {
    let project = create_with_known_failure(&format!("{UNITTEST} -f"));
    project.implement_task().run_kova("check").assert_success();
    project.write_regression();
    project.assert_evaluation(
        1,
        &["empty: red", "total: regressed", "legacy: known_failure"],
        "1 != 3",
    );
}

#[test]
#[ignore = "needs python3"]
fn fail_fast_with_too_many_known_failures_names_remedy() {
    let project = PythonProject::create();
    let names: Vec<_> = (0..12).map(|index| format!("legacy_{index}")).collect();
    let tests: Vec<_> = names.iter().map(|name| (name.as_str(), FAILING_TEST.1)).collect();
    project.set_command(&format!("{UNITTEST} -f")).write_tests("tests/test_z.py", &tests);
    let output = project.write_change().verify_change("").assert_exit_code(1);
    output.assert_output_contains("remove the option that stops the test command");
}

#[test]
#[ignore = "needs python3"]
fn known_failure_does_not_hide_later_step() {
    let lint = "if grep -q TODO calc.py; then echo 'lint error'; exit 1; fi";
    let project = create_with_known_failure(&format!("{UNITTEST} && {lint}"));
    project.implement_task().run_kova("check").assert_success();
    project.append(SOURCE_PATH, "# TODO\n");
    project.assert_evaluation(1, KNOWN_FAILURE_ROLES, "lint error");
}

#[test]
#[ignore = "needs python3"]
fn known_failure_does_not_hide_check_that_needs_test() {
    let project = create_with_known_failure(UNITTEST);
    let lint = "[checks.lint]\nrun = \"sh -c '! grep TODO calc.py'\"\nneeds = ['test']\n";
    project.append(CONFIG_PATH, lint);
    project.implement_task().run_kova("check").assert_success().assert_output_contains("lint");
    project.append(SOURCE_PATH, "# TODO\n");
    project.assert_evaluation(1, KNOWN_FAILURE_ROLES, "# TODO");
}

#[test]
#[ignore = "needs python3"]
fn flaky_existing_test_does_not_block() {
    let project = PythonProject::create();
    // Each evaluation runs it in the suite, on the base, alone, and in the suite again.
    let body = format!("self.assertNotEqual({} % 4, 1)", project.format_counter());
    project.write_tests(FIRST_TEST_PATH, &[("timing", &body)]).implement_task();
    project.assert_evaluation(0, &["timing: flaky", "empty: red"], "flaky");
}

#[test]
#[ignore = "needs python3"]
fn test_that_fails_only_after_new_test_is_regression() {
    let project = PythonProject::create();
    project
        .write_tests("tests/test_z.py", &[("clean", "self.assertFalse(hasattr(calc, 'state'))")]);
    let red_test = ("empty", "calc.state = 1; self.assertEqual(calc.mean([]), 0)");
    project.enter_scaffolding().freeze_tests(&[red_test]).write_fix();
    project.assert_evaluation(1, &["empty: red", "clean: regressed"], "True is not false");
}

#[test]
#[ignore = "needs python3"]
fn test_that_fails_only_after_existing_test_is_known_failure() {
    let project = PythonProject::create();
    project.write_tests(FIRST_TEST_PATH, &[("pollute", "calc.state = 1")]);
    project
        .write_tests("tests/test_z.py", &[("legacy", "self.assertFalse(hasattr(calc, 'state'))")]);
    project.implement_task().assert_evaluation(0, KNOWN_FAILURE_ROLES, "1 known failure");
}

#[test]
#[ignore = "needs python3"]
fn regression_of_test_that_fails_alone_on_base_blocks() {
    let project = PythonProject::create();
    let store = ("store", "calc.is_correct = calc.total([1, 2]) == 3");
    let load = (OLD_TEST.0, "self.assertTrue(getattr(calc, 'is_correct', False))");
    project.write_tests(OLD_TEST_PATH, &[store, load]).implement_task();
    project.run_kova("check").assert_success();
    project.write_regression();
    project.assert_evaluation(1, &["empty: red", "total: regressed"], "False is not true");
}

#[test]
#[ignore = "needs python3"]
fn exit_status_zero_does_not_hide_failure() {
    let project = PythonProject::create();
    project.set_command(&format!("{UNITTEST} || true")).implement_task();
    project.run_kova("check").assert_success();
    project.write_regression();
    project.assert_evaluation(1, &["empty: red", "total: regressed"], "1 != 3");
}

#[test]
#[ignore = "needs python3"]
fn exit_during_test_is_not_pass() {
    let project = PythonProject::create();
    project.implement_task().replace(SOURCE_PATH, "sum(xs)", "__import__('os')._exit(0)");
    for output in [project.run_kova("check"), project.verify_change("")] {
        output.assert_exit_code(1).assert_output_contains("unittest exited in the middle of");
    }
}

#[test]
#[ignore = "needs python3"]
fn run_of_zero_tests_is_not_pass() {
    let project = PythonProject::create();
    project.set_command(&format!("{UNITTEST} -k absent || true")).commit_all();
    project.run_kova("check").assert_exit_code(1).assert_output_contains("no test ran");
    project.set_command(&format!("{UNITTEST} -k total")).run_kova("check").assert_success();
}

#[test]
#[ignore = "needs python3"]
fn known_failure_with_new_cause_needs_review() {
    let subtests = "for n in (0, 3):\n            with self.subTest(n): self.assertEqual(calc.total([n, n]), 6)";
    for body in ["self.assertEqual(calc.total([1, 2]), 3); self.fail('legacy')", subtests] {
        let project = PythonProject::create();
        project.write_tests(OLD_TEST_PATH, &[("legacy", body)]).implement_task();
        project.run_kova("check").assert_success();
        project.write_regression().assert_evaluation(
            3,
            &["empty: red", "legacy: known_failure"],
            "another reason",
        );
    }
}

#[test]
#[ignore = "needs python3"]
fn known_failure_stays_known_when_moved_or_named_like_new_test() {
    let project = PythonProject::create();
    project.write_tests("tests/test_old.py", &[("empty", FAILING_TEST.1)]);
    project.open_task(&format!("{PLAN}- `test_empty` is its name.\n"));
    project
        .write_tests(NEW_TEST_PATH, &[RED_TEST])
        .write_fix()
        .run_git("mv tests/test_old.py tests/test_moved.py");
    assert_roles(
        project.verify_change("--json").assert_success(),
        &["empty: red", "empty: known_failure"],
    );
}

#[test]
#[ignore = "needs python3"]
fn failed_run_invalidates_cached_evaluation() {
    let project = PythonProject::create();
    project.append(".gitignore", "broken\n");
    project.write_tests(
        "tests/test_disk.py",
        &[("disk", "self.assertFalse(calc.mean([]) or os.path.exists('broken'))")],
    );
    project.implement_task().run_kova("check").assert_success();
    project.write("broken", "").run_kova("check --fresh test").assert_exit_code(1);
    assert_ne!(project.run_kova("check --json").parse_json()["verdict"], "pass");
}
