//! Edited, removed, moved and skipped tests, and tests that are added after the freeze.

use super::python_project::{
    GUARD_TEST, NEW_TEST_PATH, OLD_TEST, OLD_TEST_PATH, PythonProject, RED_TEST, SOURCE_PATH,
    assert_roles,
};

const NEEDS_REVIEW: i32 = 3;

/// Applies `edit_tests` in scaffolding, and then writes the fix.
fn implement_with_edit(edit_tests: impl FnOnce(&PythonProject)) -> PythonProject {
    let project = PythonProject::create();
    edit_tests(project.enter_scaffolding());
    project.freeze_tests(&[RED_TEST]).write_fix();
    project
}

#[test]
#[ignore = "needs python3"]
fn weakened_test_needs_signature_and_review() {
    let project = implement_with_edit(|project| {
        _ = project.write_tests(OLD_TEST_PATH, &[(OLD_TEST.0, "pass")])
    });
    let roles = ["empty: red", "total: changed"];
    assert_roles(project.run_kova("check --json").assert_success(), &roles);
    project.write_regression();
    project.assert_evaluation(
        NEEDS_REVIEW,
        &roles,
        "was edited, and its version on the base now fails",
    );
    project.verify_change("--reviewed").assert_success();
    project.run_kova("sign shortcuts --reason intended").assert_success();
    project.assert_task_finishes();
    project.verify_change("").assert_exit_code(NEEDS_REVIEW);
}

#[test]
#[ignore = "needs python3"]
fn removed_test_that_would_fail_needs_review() {
    let project = implement_with_edit(|project| _ = project.remove(OLD_TEST_PATH));
    let roles = ["empty: red", "total: removed"];
    assert_roles(project.run_kova("check --json").assert_success(), &roles);
    project.write_regression();
    project.assert_evaluation(
        NEEDS_REVIEW,
        &roles,
        "was removed, and its version on the base now fails",
    );
}

#[test]
#[ignore = "needs python3"]
fn signature_expires_when_content_changes() {
    let project = implement_with_edit(|project| _ = project.remove(OLD_TEST_PATH));
    project.write_regression().run_kova("sign shortcuts --reason intended").assert_success();
    let output = project.append(SOURCE_PATH, "LIMIT = 1\n").run_kova("check");
    output.assert_exit_code(NEEDS_REVIEW).assert_output_contains("kova sign shortcuts");
}

#[test]
#[ignore = "needs python3"]
fn test_moved_to_undiscovered_file_needs_review() {
    let move_tests = |path: &str| {
        implement_with_edit(|project| {
            _ = project.write_tests(path, &[OLD_TEST]).remove(OLD_TEST_PATH)
        })
    };
    move_tests("tests/test_total.py").assert_evaluation(0, &["empty: red"], "2 passed");
    let roles = ["total: skipped", "empty: red"];
    move_tests("tests/total.py").assert_evaluation(NEEDS_REVIEW, &roles, "now does not run");
}

#[test]
#[ignore = "needs python3"]
fn existing_test_that_becomes_skipped_needs_review() {
    let project = PythonProject::create();
    let conditional = ("conditional", "hasattr(calc, 'SLOW') and self.skipTest('slow')");
    project
        .write_tests(OLD_TEST_PATH, &[conditional, ("windows", "self.skipTest('Windows only')")]);
    assert_roles(
        project.implement_task().run_kova("check --json").assert_success(),
        &["empty: red"],
    );
    project.append(SOURCE_PATH, "SLOW = True\n");
    let roles = ["conditional: skipped", "empty: red"];
    project.assert_evaluation(NEEDS_REVIEW, &roles, "ran on the base, and now is skipped: slow");
}

#[test]
#[ignore = "needs python3"]
fn new_skipped_test_needs_review() {
    let project = PythonProject::create();
    project.enter_scaffolding().freeze_tests(&[RED_TEST, ("later", "self.skipTest('later')")]);
    let roles = ["later: skipped", "empty: red"];
    project.write_fix().assert_evaluation(NEEDS_REVIEW, &roles, "is new, and is skipped: later");
}

#[test]
#[ignore = "needs python3"]
fn tests_added_after_freeze_need_no_amend() {
    let project = PythonProject::create();
    project.implement_task().write_tests(NEW_TEST_PATH, &[RED_TEST, GUARD_TEST]);
    project.write_tests("tests/test_more.py", &[("more", "self.assertEqual(calc.total([]), 0)")]);
    project.assert_evaluation(0, &["empty: red", "single: guard", "more: guard"], "4 passed");
    project.assert_task_finishes();
}

#[test]
#[ignore = "needs python3"]
fn frozen_tests_must_pass_without_added_file() {
    let project = PythonProject::create();
    project.enter_scaffolding().freeze_tests(&[RED_TEST]).append(SOURCE_PATH, "# No fix.\n");
    project.write("tests/test_a.py", "import calc\n\ncalc.mean = lambda xs: 0\n");
    project.assert_advance_refused("pass only with what was added after the freeze", "kova amend");
}

#[test]
#[ignore = "needs python3"]
fn frozen_test_cannot_be_replaced_by_added_namesake() {
    let project = PythonProject::create();
    project.implement_task().write_tests(NEW_TEST_PATH, &[RED_TEST, (RED_TEST.0, "pass")]);
    project.assert_advance_refused("changed since they were frozen", "kova amend");
}

#[test]
#[ignore = "needs python3"]
fn removed_test_of_deleted_function_needs_no_review() {
    let source = "def mean(xs):\n    return sum(xs) / len(xs) if xs else 0\n";
    // The second version has the function, and fails with the same kind of error.
    for (extra, exit_code) in [("", 0), ("def total(xs):\n    return xs.total()\n", 3)] {
        let project = PythonProject::create();
        project.write_change().write(SOURCE_PATH, format!("{source}{extra}")).remove(OLD_TEST_PATH);
        let output = project.verify_change("--json").assert_exit_code(exit_code);
        assert_roles(output, &["empty: red", "total: removed"]);
    }
}
