//! Which failures prove red, and that each red test runs and passes with the change.

use super::python_project::{
    FAILING_TEST, GUARD_TEST, NEW_TEST_PATH, OLD_TEST, OLD_TEST_PATH, PLAN, PythonProject,
    RED_TEST, SOURCE_PATH, UNITTEST, assert_roles,
};
use crate::common::get_unreachable_url;

const SECOND_RED_TEST: (&str, &str) = ("tuple", "self.assertEqual(calc.mean(()), 0)");

#[test]
#[ignore = "needs python3"]
fn new_tests_are_red_or_guard() {
    let project = PythonProject::create();
    project.enter_scaffolding().write_tests(NEW_TEST_PATH, &[GUARD_TEST]);
    project.assert_advance_refused("never failed", "guard: also passes without the change");
    project.write_tests(NEW_TEST_PATH, &[RED_TEST, GUARD_TEST]);
    let roles = ["empty: red", "single: guard"];
    assert_roles(project.run_kova("advance --check --json").assert_success(), &roles);
    project.write_fix().assert_evaluation(0, &roles, "ZeroDivisionError: division by zero");
}

#[test]
#[ignore = "needs python3"]
fn existing_failure_in_changed_file_is_not_red() {
    let project = PythonProject::create();
    project.write_tests(OLD_TEST_PATH, &[OLD_TEST, FAILING_TEST]).enter_scaffolding();
    project.write_tests(OLD_TEST_PATH, &[OLD_TEST, FAILING_TEST, GUARD_TEST]);
    project.run_kova("check").assert_exit_code(1).assert_output_contains("never failed");
    project.write_tests(OLD_TEST_PATH, &[OLD_TEST, FAILING_TEST, RED_TEST]);
    assert_roles(project.run_kova("check --json").assert_success(), &["empty: red"]);
}

#[test]
#[ignore = "needs python3"]
fn existing_failure_that_plan_names_is_red() {
    let project = PythonProject::create();
    project
        .write_tests(NEW_TEST_PATH, &[RED_TEST])
        .open_task(&PLAN.replace("(new)", "`test_empty`"));
    for _ in 0..3 {
        project.run_kova("advance --check").assert_success();
    }
    project.append(SOURCE_PATH, "# No fix.\n").run_kova("check").assert_exit_code(1);
    project.write_fix().assert_evaluation(0, &["empty: red"], "ZeroDivisionError");
}

#[test]
#[ignore = "needs python3"]
fn flaky_new_test_is_not_red() {
    let project = PythonProject::create();
    let body = format!("self.assertNotEqual({}, 1)", project.format_counter());
    project.enter_scaffolding().write_tests(NEW_TEST_PATH, &[("timing", &body)]);
    assert_roles(project.run_kova("check --json").assert_exit_code(1), &["timing: flaky"]);
}

#[test]
#[ignore = "needs python3"]
fn flaky_new_test_is_not_red_in_verify() {
    let project = PythonProject::create();
    // The first run has the change, and the second does not.
    let body = format!("self.assertNotEqual({}, 2)", project.format_counter());
    project.write_change().write_tests(NEW_TEST_PATH, &[("timing", &body)]);
    assert_roles(project.verify_change("--json").assert_exit_code(1), &["timing: flaky"]);
}

#[test]
#[ignore = "needs python3"]
fn new_test_that_fails_only_alone_is_not_red() {
    for (assertion, exit_code, role) in [(GUARD_TEST.1, 1, "guard"), (RED_TEST.1, 0, "red")] {
        let project = PythonProject::create();
        project.write_tests(OLD_TEST_PATH, &[("initialize", "calc.state = 1")]).write_change();
        project.write_tests(NEW_TEST_PATH, &[("dependent", &format!("calc.state; {assertion}"))]);
        let output = project.verify_change("--json").assert_exit_code(exit_code);
        assert_roles(output, &[&format!("dependent: {role}")]);
    }
}

#[test]
#[ignore = "needs python3"]
fn refused_connection_is_not_red() {
    let project = PythonProject::create();
    let port = get_unreachable_url().rsplit(':').next().unwrap().to_owned();
    let connect = format!("import socket; socket.create_connection(('127.0.0.1', {port}))");
    project.enter_scaffolding().write_tests(NEW_TEST_PATH, &[("database", &connect)]);
    project.assert_advance_refused("because of their environment", "network");
    project.freeze_tests(&[("message", "self.assertEqual('ok', 'Connection refused')")]);
}

#[test]
#[ignore = "needs python3"]
fn red_is_proven_again_in_changed_environment() {
    for (body, exit_code) in [("self.assertEqual(os.environ['MODE'], 'new')", 1), (RED_TEST.1, 0)] {
        let project = PythonProject::create().env("MODE", "old");
        project.enter_scaffolding().freeze_tests(&[("mode", body)]).write_fix();
        let output = project.env("MODE", "new").run_kova("check").assert_exit_code(exit_code);
        let has_reason = output.stdout.contains("the environment changed after the freeze");
        assert_eq!(has_reason, exit_code == 1, "{output}");
    }
}

#[test]
#[ignore = "needs python3"]
fn red_test_that_code_skips_fails() {
    let project = PythonProject::create();
    project.enter_scaffolding().freeze_tests(&[RED_TEST, SECOND_RED_TEST]).write_fix();
    let skip =
        "def mean(xs):\n    if xs == ():\n        raise __import__('unittest').SkipTest('later')";
    project.replace(SOURCE_PATH, "def mean(xs):", skip);
    project.assert_evaluation(1, &["tuple: skipped", "empty: red"], "is skipped: later");
}

#[test]
#[ignore = "needs python3"]
fn red_test_that_command_deselects_fails() {
    let project = PythonProject::create();
    project.enter_scaffolding().freeze_tests(&[RED_TEST, SECOND_RED_TEST]).write_fix();
    project.set_command(&format!("{UNITTEST} -k Test.test_")).run_kova("check").assert_success();
    project.set_command(&format!("{UNITTEST} -k Test.test_empty -k total"));
    project.assert_evaluation(1, &["tuple: skipped", "empty: red"], "do not run and pass with it");
}

#[test]
#[ignore = "needs python3"]
fn command_that_no_longer_starts_runner_fails() {
    let project = PythonProject::create();
    project.enter_scaffolding().freeze_tests(&[RED_TEST]).set_command("exit 0");
    for output in [project.run_kova("check"), project.verify_change("")] {
        output.assert_exit_code(1).assert_output_contains("do not run and pass with it");
    }
}
