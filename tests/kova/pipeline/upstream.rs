//! Tasks combined with pulls, merges, rebases, worktrees, submodules and other git settings.

use kova::pipeline::Phase;

use crate::common::shell_project::{NEW_TEST_PATH, OLD_TEST_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, TestProject};

/// The task is in implementation. Upstream has a new source file and a modified test.
fn create_project_behind_upstream() -> TestProject {
    let project = TestProject::create_shell_project();
    project.add_remote().start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation).write_code();
    project.push_upstream_commit("src/theirs.sh", "true\n");
    project.push_upstream_commit(OLD_TEST_PATH, "sh src/theirs.sh\n");
    project
}

#[track_caller]
fn assert_only_task_changes_reported(project: &TestProject) {
    let output = project
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("outside the plan")
        .assert_output_contains("stray.sh (new)");
    output
        .assert_output_contains("tests/double.sh (changed)")
        .assert_output_excludes("theirs")
        .assert_output_excludes(OLD_TEST_PATH);
}

fn commit_unplanned_changes(project: &TestProject) {
    project
        .write("stray.sh", "")
        .append(NEW_TEST_PATH, "true\n")
        .try_commit("Stray")
        .assert_success();
}

#[test]
fn scope_excludes_upstream_changes() {
    for (should_commit, pull) in [(false, "--ff-only"), (true, "--no-rebase"), (true, "--rebase")] {
        let project = create_project_behind_upstream();
        if should_commit {
            project.try_commit("Double").assert_success();
        }
        project.run_kova("check").assert_success();
        project.run_git(&format!("pull --quiet {pull}"));
        project.run_kova("advance").assert_exit_code(1);
        project.run_kova("log --kind followed").assert_output_contains("includes upstream changes");
        project.push_upstream_commit("src/more.sh", "").run_git(&format!("pull --quiet {pull}"));
        project.run_kova("check").assert_success().assert_output_contains("2 files changed");
    }
}

#[test]
fn scope_includes_task_commits_after_pull() {
    for pull in ["--no-rebase", "--rebase"] {
        let project = create_project_behind_upstream();
        commit_unplanned_changes(&project);
        project.run_git(&format!("pull --quiet {pull}"));
        assert_only_task_changes_reported(&project);
    }
}

#[test]
fn scope_includes_task_commits_after_branch_merge() {
    for merge in ["--ff-only", "--no-ff"] {
        let project = create_project_behind_upstream();
        project.run_git("switch --quiet --create side");
        commit_unplanned_changes(&project);
        project.run_git("switch --quiet main");
        project.run_git(&format!("merge --quiet --no-edit {merge} side"));
        assert_only_task_changes_reported(&project);
    }
}

#[test]
fn scope_includes_task_commits_returned_from_upstream() {
    for command in ["merge --no-edit", "cherry-pick"] {
        let project = create_project_behind_upstream();
        commit_unplanned_changes(&project);
        project.run_git("push --quiet origin HEAD:draft");
        project.run_git("-C ../colleague fetch --quiet");
        project.run_git(&format!("-C ../colleague {command} origin/draft"));
        project.run_git("-C ../colleague push --quiet");
        project.run_git("pull --quiet --rebase");
        assert_only_task_changes_reported(&project);
    }
}

#[test]
fn branch_from_before_task_counts_as_upstream() {
    let project = TestProject::create_shell_project();
    project.run_git("switch --quiet --create earlier");
    project.write("earlier.sh", "").try_commit("Earlier").assert_success();
    project.run_git("switch --quiet main");
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation).run_git("merge --quiet earlier");
    project.write_code().assert_task_finishes();
}

#[test]
fn conflicted_merge_can_abort_or_commit() {
    let project = create_project_behind_upstream();
    let upstream_source = project.read("../colleague/src/math.sh") + "# theirs\n";
    project
        .push_upstream_commit(SOURCE_PATH, &upstream_source)
        .try_commit("Double")
        .assert_success();
    project.run_kova("hook install").assert_success();
    project.try_run_git("pull --no-rebase").assert_exit_code(1);
    project.run_kova("status").assert_success();
    project.run_git("merge --abort");
    project.run_kova("check").assert_success();
    project.try_run_git("pull --no-rebase").assert_exit_code(1);
    project.write(SOURCE_PATH, upstream_source).write_code().try_commit("Merge").assert_success();
    project.assert_task_finishes();
}

#[test]
fn upstream_edit_merges_into_frozen_test_unless_conflicting() {
    for (line, exit_code) in [("# first", 0), ("# last", 1)] {
        let project = TestProject::create_shell_project();
        let test = "# first\n. ./src/math.sh\n\n\n\n# last\n";
        project
            .write(OLD_TEST_PATH, test)
            .commit_all()
            .add_remote()
            .start_task(PLAN)
            .assert_success();
        project.advance_to(Phase::Scaffolding).replace(OLD_TEST_PATH, "# last", "double 4");
        project.run_kova("advance --check").assert_success();
        project.write_code().try_commit("Double").assert_success();
        project.push_upstream_commit(OLD_TEST_PATH, &test.replace(line, "true"));
        project.run_git("pull --quiet --no-rebase --strategy-option theirs");
        project.run_kova("check").assert_exit_code(exit_code).assert_output_contains("frozen");
    }
}

#[test]
fn each_worktree_has_separate_task() {
    let mut project = TestProject::create_in_phase(Phase::Scaffolding);
    project.run_git("worktree add --quiet -b side ../side");
    project.run_kova("hook install").assert_success();
    let side_root = project.root.with_file_name("side");
    let main_root = std::mem::replace(&mut project.root, side_root);
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation).append(NEW_TEST_PATH, "true\n");
    project.try_commit("Weaken").assert_exit_code(1).assert_output_contains("frozen");
    project.write_test().write_code().try_commit("Double").assert_success();
    project.assert_task_finishes();
    project.root = main_root;
    project.assert_phase_status("scaffolding", "idle");
}

/// Finishes the task, commits it through the hook's temporary checkout, and verifies the commit.
fn assert_task_commits_and_verifies(project: &TestProject) {
    project.run_git("switch --quiet --create work");
    project.run_kova("hook install").assert_success();
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation).write_code().assert_task_finishes();
    project.append("README.md", "Doubles.\n").run_git("add --all");
    project
        .write("untracked.md", "")
        .try_run_git("commit --message Double")
        .assert_success()
        .assert_output_contains("temporary checkout");
    assert!(project.read_commit_message().contains("Kova-Plan"));
    project.run_kova("verify main").assert_success();
}

#[test]
fn submodule_is_available_to_tests_and_in_scope() {
    let project = TestProject::create_shell_project();
    project.run_git("clone --quiet . ../library");
    project.run_git("-c protocol.file.allow=always submodule --quiet add ../library library");
    project
        .write("tests/library.sh", ". ./library/src/math.sh\n")
        .enable_tests_in_hooks()
        .commit_all();
    assert_task_commits_and_verifies(&project);
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Scaffolding).append("library/README.md", "Stray.\n");
    project.run_kova("check").assert_exit_code(1).assert_output_contains("library (changed)");
}

#[test]
fn task_finishes_with_autocrlf() {
    let project = TestProject::create_shell_project();
    project.write(".gitattributes", "*.sh eol=lf\n").write("data.csv", "a\nb\n");
    project.enable_tests_in_hooks().commit_all().run_git("config core.autocrlf true");
    project.remove("data.csv").remove(".kova/config.toml").run_git("checkout -- .");
    assert_eq!(project.read("data.csv"), "a\r\nb\r\n");
    assert_task_commits_and_verifies(&project);
}

#[test]
fn files_outside_sparse_checkout_are_not_deleted() {
    let project = TestProject::create_shell_project();
    project.write("far/away.sh", "").enable_tests_in_hooks().commit_all();
    project.run_git("sparse-checkout set --sparse-index .kova src tests research");
    assert!(!project.resolve_path("far").exists());
    assert_task_commits_and_verifies(&project);
}

#[test]
fn makefile_targets_stop_on_failure_and_reuse_cache() {
    let project = TestProject::create_shell_project();
    project.write("Makefile", include_str!("../../../fixtures/make/Makefile"));
    project.write(".gitignore", "*.tar\n").commit_all().run_git("switch --quiet --create work");
    let run_make = |target: &str| {
        CommandOutput::from_command(
            project
                .build_command("make")
                .arg(format!("KOVA={}", crate::common::KOVA_BINARY))
                .arg(target),
        )
    };
    project.replace(SOURCE_PATH, "+", "-");
    run_make("dist").assert_exit_code(2).assert_output_contains("FAILED tests/add.sh");
    assert!(!project.resolve_path("dist.tar").exists());
    project.replace(SOURCE_PATH, "-", "+");
    run_make("test").assert_success().assert_output_contains("running test");
    run_make("dist").assert_success().assert_output_excludes("running test");
    run_make("hooks").assert_success();
    project.start_task(PLAN).assert_success();
    run_make("next").assert_success().assert_output_contains("verification");
    project
        .advance_to(Phase::Verification)
        .write_test()
        .write_code()
        .try_commit("Double")
        .assert_success();
    run_make("verify").assert_success().assert_output_contains("is verified");
}

/// The task is in implementation on branch `b`, which is stacked on branch `a`.
fn create_stacked_branches() -> TestProject {
    let project = TestProject::create_shell_project();
    for name in ["a", "b"] {
        project.run_git(&format!("switch --quiet --create {name}"));
        project.write(&format!("{name}.sh"), "").write(&format!("tests/{name}.sh"), "true\n");
        project.try_commit(name).assert_success();
    }
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation);
    project
}

#[test]
fn scope_excludes_commits_dropped_by_restack() {
    let project = create_stacked_branches();
    project.write_code().commit_all().run_git("rebase --quiet --onto main a");
    project.run_kova("check").assert_success().assert_output_contains("2 files changed");
}

#[test]
fn scope_includes_commits_dropped_by_reset() {
    let project = create_stacked_branches();
    project.run_git("reset --quiet --hard HEAD~");
    project
        .write_code()
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("tests/b.sh (deleted)");
}
