//! Invalid changes are rejected, with the violated rule and the next command.

use kova::pipeline::Phase::{self, Implementation, Research, Scaffolding, Verification};

use crate::common::TestProject;
use crate::common::shell_project::{CONFIG_PATH, NEW_TEST_PATH, OLD_TEST_PATH, PLAN, SOURCE_PATH};

type ProjectEdit = fn(&TestProject) -> &TestProject;

const WAIVER_ENTRY: &str = "none: only a rearrangement";

fn create_waived_task_in_phase(phase: Phase) -> TestProject {
    let project = TestProject::create_shell_project();
    project
        .start_task(&PLAN.replace("`tests/double.sh` four doubled is eight.", WAIVER_ENTRY))
        .assert_success();
    for _ in 0..phase as usize {
        project.run_kova("advance --check").assert_success();
    }
    project
}

#[test]
fn advance_requires_ready_status() {
    TestProject::create_shell_project()
        .run_kova("advance")
        .assert_exit_code(1)
        .assert_output_contains("no task is open")
        .assert_output_contains("kova research");
    for phase in [Verification, Scaffolding, Implementation] {
        let project = TestProject::create_in_phase(phase);
        project
            .run_kova("advance")
            .assert_exit_code(1)
            .assert_output_contains(&format!("{phase}: status is idle"))
            .assert_output_contains("hint: kova check");
        project.assert_phase_status(&phase.to_string(), "idle");
    }
    let project = TestProject::create_in_phase(Scaffolding);
    project.run_kova("check").assert_exit_code(1);
    project
        .run_kova("advance")
        .assert_exit_code(1)
        .assert_output_contains("scaffolding: status is failed")
        .assert_output_contains("hint: kova check");
    project.run_kova("advance --force").assert_exit_code(2);
}

#[test]
fn named_checks_produce_no_receipt() {
    let project = TestProject::create_in_phase(Implementation);
    project.write_code().run_kova("check build test").assert_success();
    project
        .run_kova("advance")
        .assert_exit_code(1)
        .assert_output_contains("implementation: status is idle");
}

#[test]
fn receipt_is_stale_after_edit_addition_or_deletion() {
    let edits: [(ProjectEdit, &str); 5] = [
        (|project| project.replace(SOURCE_PATH, "+", "-"), "src/math.sh"),
        (|project| project.write("src/new.sh", ""), "src/new.sh (new)"),
        (|project| project.remove("README.md"), "README.md (deleted)"),
        (|project| project.replace(&project.get_plan_path(), "eight", "nine"), "(the plan)"),
        (|project| project.append(CONFIG_PATH, "[checks.more]\nrun = 'true'\n"), "(the config)"),
    ];
    for (edit, expected) in edits {
        let project = TestProject::create_in_phase(Implementation);
        project.write_code().run_kova("check").assert_success();
        edit(&project)
            .run_kova("advance")
            .assert_exit_code(1)
            .assert_output_contains("stale")
            .assert_output_contains(expected)
            .assert_output_contains("hint: kova check");
        assert_eq!(project.run_kova("status --json").parse_json()["stale"], true, "{expected}");
    }
}

#[test]
fn scope_detects_edit_hidden_by_index_flags() {
    for flag in ["--assume-unchanged", "--skip-worktree"] {
        let project = TestProject::create_in_phase(Implementation);
        project.run_git(&format!("update-index {flag} run-tests.sh"));
        project
            .write("run-tests.sh", "exit 0\n")
            .assert_advance_refused("outside the plan", "kova amend");
    }
}

#[test]
fn check_rejects_citation_of_missing_file_line_or_name() {
    for (valid, invalid, expected) in [
        ("`src/math.sh:1-3`", "`src/sums.sh:1-3`", "src/sums.sh"),
        ("math.sh:1-3", "math.sh:1-30", "3 lines"),
        ("`add`", "`subtract`", "subtract"),
        ("math.sh:1-3", "math.sh:2-3", "`add`"),
        ("`src/math.sh` add", "`src/other.sh` add", "(new)"),
    ] {
        let project = TestProject::create_shell_project();
        project.start_task(&PLAN.replace(valid, invalid)).assert_success();
        project.run_kova("advance").assert_success();
        project
            .assert_advance_refused("false claim", "kova check")
            .assert_output_contains(expected);
    }
}

#[test]
fn citations_are_checked_against_base() {
    let project = TestProject::create_shell_project();
    project
        .start_task(&PLAN.replace("math.sh:1-3` `add`", "math.sh:4-6` `double`"))
        .assert_success();
    project.write_code().run_kova("advance --check").assert_success();
    project.assert_advance_refused("false claim", "kova check");
}

#[test]
fn check_rejects_malformed_or_edited_frozen_plan() {
    let project = TestProject::create_shell_project();
    project
        .start_task(PLAN.split("## Tests").next().unwrap())
        .assert_exit_code(1)
        .assert_output_contains("Tests");
    project.assert_advance_refused("is not a valid plan", "kova check");

    let project = TestProject::create_in_phase(Scaffolding);
    project.write_test().replace(
        &project.get_plan_path(),
        "## Tests",
        "- `run-tests.sh` too.\n## Tests",
    );
    project.assert_advance_refused("has changed since it was frozen", "kova amend");
    project
        .remove(&project.get_plan_path())
        .assert_advance_refused("is missing", "cp .kova/frozen-plan.md");
}

#[test]
fn check_rejects_any_change_to_frozen_tests() {
    let edits: [(ProjectEdit, &str); 4] = [
        (|project| project.write(NEW_TEST_PATH, "true\n"), NEW_TEST_PATH),
        (|project| project.remove(NEW_TEST_PATH), "tests/double.sh (deleted)"),
        (
            |project| {
                project.write("tests/double.off", project.read(NEW_TEST_PATH)).remove(NEW_TEST_PATH)
            },
            "tests/double.sh",
        ),
        (|project| project.write(OLD_TEST_PATH, "true\n"), OLD_TEST_PATH),
    ];
    for (edit, expected) in edits {
        let project = TestProject::create_in_phase(Implementation);
        edit(project.write_code())
            .assert_advance_refused("the tests have changed", "kova amend")
            .assert_output_contains(expected);
    }
}

#[test]
fn check_rejects_added_file_that_makes_frozen_tests_pass() {
    let project = TestProject::create_in_phase(Implementation);
    project.append(SOURCE_PATH, "[ ! -e tests/answers ] || . tests/answers\n");
    project.write("tests/answers", "double() { echo 8; }\n");
    project
        .assert_advance_refused("pass only with what was added after the freeze", "kova amend")
        .assert_output_contains("tests/answers (new)");
    project.remove("tests/answers").write("tests/more.sh", "true\n");
    project.write_code().assert_task_finishes();
}

#[test]
fn amend_rejects_test_weakened_to_pass() {
    let project = TestProject::create_in_phase(Implementation);
    project.write(NEW_TEST_PATH, "true\n");
    project
        .run_kova("amend --reason simpler")
        .assert_exit_code(1)
        .assert_output_contains("never failed")
        .assert_output_contains("not amended");
    project.assert_advance_refused("the tests have changed", "kova amend");
}

#[test]
fn check_rejects_test_command_replaced_with_true() {
    let project = TestProject::create_in_phase(Implementation);
    project.replace(CONFIG_PATH, "sh run-tests.sh", "true");
    let output =
        project.assert_advance_refused("config.toml has changed since it was frozen", "kova amend");
    output.assert_output_contains("FAILED tests/double.sh");
    project
        .run_kova("amend --reason faster")
        .assert_exit_code(1)
        .assert_output_contains("never failed");
    project
        .run_kova("sign test --reason trust")
        .assert_exit_code(1)
        .assert_output_contains("only a gate or `shortcuts` can be signed");
}

#[test]
fn check_rejects_change_outside_plan() {
    for path in ["src/other.sh", "docs/conftest.py", "AGENTS.md", "research/plans/other.md"] {
        let project = TestProject::create_in_phase(Implementation);
        project.write_code().write(path, "x\n");
        project
            .assert_advance_refused("1 file changed outside the plan", "kova amend")
            .assert_output_contains(path);
        project
            .commit_all()
            .assert_advance_refused("1 file changed outside the plan", "kova amend");
    }
    let project = TestProject::create_in_phase(Scaffolding);
    project
        .write_test()
        .write("src/other.sh", "")
        .assert_advance_refused("outside the plan", "kova amend");
}

#[test]
fn check_rejects_file_hidden_by_new_ignore_rule() {
    let project = TestProject::create_in_phase(Implementation);
    project.write_code().write("src/hidden.sh", "").write(".gitignore", "hidden.sh\n");
    project
        .assert_advance_refused("outside the plan", "kova amend")
        .assert_output_contains(".gitignore");
}

#[test]
fn scaffolding_requires_new_test() {
    let project = TestProject::create_in_phase(Scaffolding);
    project
        .assert_advance_refused("no test was added", "kova check")
        .assert_output_contains("none: <reason>");
    project.write_code().assert_advance_refused("no test was added", "kova check");
}

#[test]
fn red_proof_rejects_tests_that_never_failed() {
    let project = TestProject::create_in_phase(Scaffolding);
    project
        .write(NEW_TEST_PATH, project.read(OLD_TEST_PATH))
        .assert_advance_refused("never failed", "kova check");
    project.write_code().assert_advance_refused("never failed", "kova check");
}

#[test]
fn red_proof_rejects_failure_from_broken_code() {
    // The new test either always passes, or fails only because the existing code was broken.
    for new_test in ["true\n".to_owned(), TestProject::create_shell_project().read(OLD_TEST_PATH)] {
        let project = TestProject::create_in_phase(Scaffolding);
        project.write(NEW_TEST_PATH, new_test).replace(SOURCE_PATH, "+", "-");
        project.assert_advance_refused("edits that broke the code", "kova check");
    }
}

#[test]
fn red_proof_rejects_preexisting_failure() {
    let project = TestProject::create_shell_project();
    project.write("tests/broken.sh", "false\n").commit_all().start_task(PLAN).assert_success();
    project.advance_to(Scaffolding).write(NEW_TEST_PATH, "true\n");
    project.assert_advance_refused("with or without the new tests", "kova check");
}

#[test]
fn red_proof_rejects_timeout_signal_and_missing_program() {
    for last_command in ["sleep 30", "kill -9 $$", "no-such-program"] {
        let project = TestProject::create_shell_project();
        let runner = format!(
            "[ -e {NEW_TEST_PATH} ] || exit 0\necho FAILED {NEW_TEST_PATH}\n{last_command}\n"
        );
        project.write("run-tests.sh", runner);
        if last_command.starts_with("sleep") {
            project.replace(CONFIG_PATH, "needs", "timeout = '1s'\nneeds");
        }
        project.commit_all().start_task(PLAN).assert_success();
        project
            .advance_to(Scaffolding)
            .write_test()
            .assert_advance_refused("red is not proven", "kova check");
    }
}

#[test]
fn check_rejects_empty_diff() {
    create_waived_task_in_phase(Implementation)
        .assert_advance_refused("the diff is empty", "kova check")
        .assert_output_contains("kova abort");
}

#[test]
fn waiver_does_not_excuse_failing_test() {
    let project = create_waived_task_in_phase(Implementation);
    project
        .replace(SOURCE_PATH, "+", "-")
        .assert_advance_refused("FAILED tests/add.sh", "kova check");
}

#[test]
fn command_that_modifies_tree_produces_no_receipt() {
    let project = TestProject::create_shell_project();
    project.append(CONFIG_PATH, "[checks.format]\nrun = \"sh -c 'echo >> src/math.sh'\"\n");
    project.commit_all().start_task(PLAN).assert_success();
    project.advance_to(Implementation).write_code();
    project
        .assert_advance_refused("files changed while the commands ran", "kova check")
        .assert_output_contains(SOURCE_PATH);
}

#[test]
fn invalid_transitions_are_rejected() {
    let project = TestProject::create_in_phase(Research);
    project
        .run_kova("back")
        .assert_exit_code(1)
        .assert_output_contains("first phase")
        .assert_output_contains("kova abort");
    project
        .advance_to(Scaffolding)
        .start_task(PLAN)
        .assert_exit_code(1)
        .assert_output_contains("kova back")
        .assert_output_contains("kova abort");
    project
        .run_kova("amend --reason none")
        .assert_exit_code(1)
        .assert_output_contains("nothing to amend")
        .assert_output_contains("kova check");
    project
        .run_kova("amend --reason ' '")
        .assert_exit_code(2)
        .assert_output_contains("reason is empty");
    project.assert_phase_status("scaffolding", "idle");
}
