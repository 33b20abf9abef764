//! The `ship` step, the only operation in which kova moves a branch.

use super::{
    PLAN_PATH, RUN_COMMAND, assert_run_outcome, create_project_with_worker, start_task_with_worker,
};
use crate::common::TestProject;
use crate::common::shell_project::{PLAN, SOURCE_PATH};

const SHIP_RECIPE: &str = "[recipes.feature]\nsteps = ['ship']\n";

#[test]
fn ship_commits_only_verified_diff() {
    let project = create_project_with_worker(SHIP_RECIPE, "");
    project.append(SOURCE_PATH, "\n\n\n\n\n").commit_all().replace(
        SOURCE_PATH,
        "add() {",
        "add() { # mine",
    );
    project.write("staged.txt", "x").write("loose.txt", "x").run_git("add staged.txt");
    project.start_task(PLAN).assert_success();
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
    let commit = project.run_git("show --format=%B --name-only");
    let expected = format!(
        "Double a number\n\nKova-Plan: {PLAN_PATH}\n\n\n{PLAN_PATH}\n{SOURCE_PATH}\ntests/double.sh\n"
    );
    assert_eq!(commit, expected);
    let source = project.run_git("show HEAD:src/math.sh");
    assert!(source.contains("double") && !source.contains("# mine"), "{source}");
    assert_eq!(project.run_git("status --short"), " M src/math.sh\nA  staged.txt\n?? loose.txt\n");
    project.run_git("fsck --strict");
}

#[test]
fn ship_excludes_edit_made_after_verification() {
    let project = start_task_with_worker(SHIP_RECIPE, "");
    project.advance_to(kova::pipeline::Phase::Implementation).write_code();
    project
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("`kova run` commits it");
    assert_run_outcome(project.append(SOURCE_PATH, "# unproven\n"), "run", 0, "done");
    let source = project.run_git("show HEAD:src/math.sh");
    assert!(source.contains("double") && !source.contains("unproven"), "{source}");
}

#[test]
fn ship_preserves_staged_changes() {
    let project = start_task_with_worker(SHIP_RECIPE, "");
    project.append(SOURCE_PATH, "# staged\n").run_git("add src");
    let head = project.run_git("rev-parse HEAD");
    project
        .run_kova(RUN_COMMAND)
        .assert_exit_code(3)
        .assert_output_contains("other versions of its files are staged");
    assert_eq!(project.run_git("rev-parse HEAD"), head);
    assert!(project.run_git("show :src/math.sh").ends_with("# staged\n"));
    project.run_git("add src");
    assert_run_outcome(&project, "run", 0, "done").assert_output_contains("It is committed");
}

#[test]
fn run_does_not_commit_without_ship_step() {
    let project = start_task_with_worker("", "");
    let head = project.run_git("rev-parse HEAD");
    assert_run_outcome(&project, RUN_COMMAND, 0, "done")
        .assert_output_contains("Commit the change");
    assert_eq!(project.run_git("rev-parse HEAD"), head);
}

/// Finishes the task on branch `f` without committing it.
fn finish_task_on_branch() -> TestProject {
    let project = start_task_with_worker(SHIP_RECIPE, "");
    project.run_git("switch --quiet --create f");
    project.advance_to(kova::pipeline::Phase::Implementation).write_code().assert_task_finishes();
    project
}

#[test]
fn ship_skips_already_committed_change() {
    for command in ["switch --quiet main", "revert --no-edit HEAD"] {
        let project = finish_task_on_branch();
        project.commit_all().run_git(command);
        let head = project.run_git("rev-parse HEAD");
        project.run_kova("run").assert_success().assert_output_contains("committed already");
        assert_eq!(project.run_git("rev-parse HEAD"), head);
    }
}

#[test]
fn ship_requires_task_branch_and_change_on_disk() {
    let project = finish_task_on_branch();
    project.run_git("switch --quiet main");
    project.run_kova("run").assert_exit_code(3).assert_output_contains("was done on f");
    project.run_git("switch --quiet f");
    project.run_git("stash --quiet --include-untracked");
    project.run_kova("run").assert_exit_code(3).assert_output_contains("no longer contains it");
    project.run_git("stash pop --quiet");
    project.run_kova("run").assert_success().assert_output_contains("committed as");
}

#[test]
fn ship_commits_revert_of_unplanned_edit() {
    let project = start_task_with_worker(SHIP_RECIPE, "");
    project.advance_to(kova::pipeline::Phase::Implementation);
    project.write("stray.sh", "").append("run-tests.sh", "# stray\n").commit_all();
    project.remove("stray.sh").replace("run-tests.sh", "# stray\n", "");
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
    assert_eq!(project.run_git("status --short"), "");
}
