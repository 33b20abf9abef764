//! Valid changes finish their task, in any workflow and repository layout.

use kova::pipeline::Phase::{Implementation, Research, Scaffolding, Verification};

use crate::common::shell_project::{CONFIG_PATH, NEW_TEST_PATH, OLD_TEST_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, TestProject};

fn create_plan_with_tests_section(entry: &str) -> String {
    PLAN.replace("`tests/double.sh` four doubled is eight.", entry)
}

fn complete_task(project: &TestProject, plan: &str) {
    project.start_task(plan).assert_success();
    project.advance_to(Implementation).write_code().assert_task_finishes();
}

#[test]
fn task_leaves_git_index_refs_and_objects_unmodified() {
    let project = TestProject::create_shell_project();
    let read_git_state = || {
        ["ls-files --stage", "for-each-ref", "count-objects"]
            .map(|command| project.run_git(command))
    };
    let before = read_git_state();
    complete_task(&project, PLAN);
    assert_eq!(read_git_state(), before);
    let expected = " M src/math.sh\n?? research/plans/double-a-number.md\n?? tests/double.sh\n";
    assert_eq!(project.run_git("status --porcelain -uall"), expected);
}

#[test]
fn commit_during_task_preserves_receipts() {
    let project = TestProject::create_in_phase(Verification);
    project.run_kova("check").assert_success();
    project.commit_all().run_kova("advance").assert_success();
    project.write_test().run_kova("check").assert_success();
    project.commit_all().run_kova("advance").assert_success();
    project.write_code().run_kova("check").assert_success();
    project.commit_all().run_kova("advance").assert_success().assert_output_contains("done");
}

#[test]
fn base_survives_history_rewrite_and_gc() {
    let project = TestProject::create_in_phase(Implementation);
    project.write_code();
    for command in ["add --all", "commit --amend --no-edit", "reflog expire --expire=now --all"] {
        project.run_git(command);
    }
    project.run_git("gc --quiet");
    project.assert_task_finishes();
}

#[test]
fn receipt_survives_touch_checkbox_and_config_comment() {
    let project = TestProject::create_shell_project();
    project
        .start_task(&PLAN.replace("- `src/math.sh` add", "- [ ] `src/math.sh` add"))
        .assert_success();
    project.advance_to(Implementation).write_code().run_kova("check").assert_success();
    project.append(SOURCE_PATH, "").append(CONFIG_PATH, "# why\n").replace(
        &project.get_plan_path(),
        "[ ]",
        "[x]",
    );
    project.run_kova("advance").assert_success().assert_output_contains("done");
}

#[test]
fn scope_ignores_changes_from_before_task() {
    let project = TestProject::create_shell_project();
    project.write("staged.sh", "").run_git("add staged.sh");
    project.write("notes.txt", "").append("run-tests.sh", "# mine\n").remove("README.md");
    complete_task(&project, PLAN);
}

#[test]
fn commands_work_from_subdirectory() {
    let project = TestProject::create_shell_project();
    let run_in_src = |arguments| {
        CommandOutput::from_command(
            project.build_kova_command(arguments).current_dir(project.resolve_path("src")),
        )
        .assert_success()
    };
    project.write("src/plan.md", PLAN);
    run_in_src("research double --plan plan.md");
    project.remove("src/plan.md");
    run_in_src("advance --check");
    run_in_src("advance --check");
    project.write_test().run_kova("-C tests advance --check").assert_success();
    project.write_code();
    run_in_src("advance --check").assert_output_contains("done");
}

#[test]
fn task_finishes_without_commits() {
    complete_task(TestProject::create_empty().write_shell_files(), PLAN);
}

#[test]
fn linked_worktree_has_separate_task() {
    let mut project = TestProject::create_in_phase(Verification);
    project.run_git("worktree add --quiet ../linked");
    let main_root = std::mem::replace(&mut project.root, project.home.with_file_name("linked"));
    complete_task(project.assert_phase_status("research", "idle"), PLAN);
    project.root = main_root;
    project.assert_phase_status("verification", "idle");
}

#[test]
fn paths_allow_spaces_and_accents() {
    let project = TestProject::create_named("mon projet: é");
    project.write_shell_files().write("src/deux fois é.sh", "add() { :; }\n").commit_all();
    let plan = PLAN.replace("math.sh:1-3", "deux fois é.sh:1").replace("math.sh", "deux fois é.sh");
    project.start_task(&plan.replace("double.sh", "où 2.sh")).assert_success();
    project.advance_to(Scaffolding).write("tests/où 2.sh", ". './src/deux fois é.sh'\ndouble\n");
    project
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("the tests fail in two consecutive runs");
    project.append("src/deux fois é.sh", "double() { :; }\n").write("src/à part.sh", "");
    project
        .assert_advance_refused("outside the plan", "kova amend")
        .assert_output_contains("src/à part.sh (new)");
    project.remove("src/à part.sh").assert_task_finishes();
}

#[test]
fn plan_and_config_allow_crlf_and_bom() {
    let to_windows_text = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    complete_task(&TestProject::create_shell_project(), &to_windows_text(PLAN));

    let project = TestProject::create_in_phase(Implementation);
    for path in [CONFIG_PATH, &project.get_plan_path()] {
        project.write(path, to_windows_text(&project.read(path)));
    }
    project.write_code().assert_task_finishes();
}

#[test]
fn task_finishes_with_tests_and_code_written_together() {
    let project = TestProject::create_in_phase(Scaffolding);
    project
        .write_test()
        .write_code()
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("fail without the change");
    project.assert_task_finishes();
}

#[test]
fn task_finishes_with_work_done_before_verification() {
    let project = TestProject::create_in_phase(Research);
    project.write_test().write_code().advance_to(Implementation).assert_task_finishes();
}

#[test]
fn amend_adds_file_to_plan() {
    let project = TestProject::create_in_phase(Implementation);
    project
        .write_code()
        .write("src/more.sh", "")
        .assert_advance_refused("outside the plan", "kova amend");
    project.replace(
        &project.get_plan_path(),
        "\n## Tests",
        "- `src/more.sh` (new) more.\n\n## Tests",
    );
    project
        .run_kova("amend --reason 'needs more'")
        .assert_success()
        .assert_output_contains("+- `src/more.sh`");
    project.assert_phase_status("implementation", "idle").assert_task_finishes();
    project.run_kova("log --kind amended").assert_success().assert_output_contains("needs more");
}

#[test]
fn amend_accepts_corrected_frozen_test() {
    let project = TestProject::create_in_phase(Implementation);
    project.write_code().append(NEW_TEST_PATH, "[ \"$(double 0)\" = 0 ]\n");
    project.run_kova("amend --reason zero").assert_success().assert_output_contains("double 0");
    project.assert_task_finishes();
}

#[test]
fn scope_allows_changelogs_docs_and_lock_files() {
    let project = TestProject::create_in_phase(Implementation);
    project.write("CHANGELOG.md", "- double\n").append("README.md", "More.\n").write("uv.lock", "");
    project.write_code().assert_task_finishes();
}

#[test]
fn waiver_replaces_red_proof_and_is_reported() {
    let project = TestProject::create_shell_project();
    project
        .start_task(&create_plan_with_tests_section("none: only a rearrangement"))
        .assert_success();
    project
        .advance_to(Scaffolding)
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("no red proof");
    project.replace(SOURCE_PATH, "$1 + $2", "$2 + $1").assert_task_finishes();
    project
        .run_kova("status")
        .assert_success()
        .assert_output_contains("no red proof: only a rearrangement");
}

#[test]
fn task_may_fix_already_failing_test() {
    let project = TestProject::create_shell_project();
    project.replace(SOURCE_PATH, "+", "-").commit_all();
    project
        .start_task(&create_plan_with_tests_section("`tests/add.sh` fails today."))
        .assert_success();
    project.run_kova("advance").assert_success();
    project.run_kova("advance --check").assert_success();
    project
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("the tests fail in two consecutive runs");
    project.replace(SOURCE_PATH, "-", "+").assert_task_finishes();
}

#[test]
fn advance_reports_rewritten_test() {
    let project = TestProject::create_in_phase(Scaffolding);
    project.replace(OLD_TEST_PATH, "add 1 2)\" = 3", "double 2)\" = 4");
    project
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("tests/add.sh: [ \"$(add 1 2)\" = 3 ]");
    project.write_code().assert_task_finishes();
}

#[test]
fn back_preserves_working_tree() {
    let project = TestProject::create_in_phase(Implementation);
    let code = project.write_code().read(SOURCE_PATH);
    for phase in ["scaffolding", "verification", "research"] {
        project.run_kova("back").assert_success();
        project.assert_phase_status(phase, "idle");
    }
    assert_eq!(project.read(SOURCE_PATH), code);
    project.advance_to(Implementation).assert_task_finishes();
}

#[test]
fn new_task_preserves_plan_of_aborted_task() {
    let project = TestProject::create_in_phase(Scaffolding);
    let first_plan = project.get_plan_path();
    project.run_kova("abort").assert_success();
    complete_task(&project, &PLAN.replace("eight", "8"));
    assert_eq!(project.read(&first_plan), PLAN);
}
