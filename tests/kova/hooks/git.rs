//! The git hooks: real commits and pushes, and installation beside existing hooks.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use kova::pipeline::Phase;

use crate::common::shell_project::{CONFIG_PATH, NEW_TEST_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, KOVA_BINARY, TestProject};

const TRAILER: &str = "Kova-Plan: research/plans/double-a-number.md";
const TEST_RUN_MESSAGE: &str = "running test";

/// Installs the hooks, enables the tests in pre-commit and pre-push, and adds a remote.
fn create_project_with_hooks() -> TestProject {
    let project = TestProject::create_shell_project();
    project
        .enable_tests_in_hooks()
        .commit_all()
        .add_remote()
        .run_kova("hook install")
        .assert_success();
    project
}

fn create_project_with_hooks_in_phase(phase: Phase) -> TestProject {
    let project = create_project_with_hooks();
    project.start_task(PLAN).assert_success();
    project.advance_to(phase);
    project
}

fn commit_staged(project: &TestProject) -> CommandOutput {
    project.try_run_git("commit --quiet --message staged")
}

#[test]
fn commit_during_task_gets_trailer() {
    let project = create_project_with_hooks_in_phase(Phase::Scaffolding);
    project
        .write_test()
        .try_commit("Add a failing test")
        .assert_success()
        .assert_output_contains("test was not run");
    project.run_git("commit --quiet --amend --no-edit");
    assert_eq!(project.read_commit_message().matches(TRAILER).count(), 1);
}

#[test]
fn pre_commit_enforces_scope_and_frozen_files() {
    let project = create_project_with_hooks_in_phase(Phase::Implementation);
    project.try_commit("Add a failing test").assert_success();
    let plan = project.get_plan_path();
    for (path, text, reason) in [
        ("run-tests.sh", "# stray\n", "outside the plan"),
        (NEW_TEST_PATH, "true\n", "since they were frozen"),
        (&plan, "- `tests/other.sh` too.\n", "since it was frozen"),
        (CONFIG_PATH, "[checks.more]\nrun = \"true\"\n", "since it was frozen"),
    ] {
        project
            .append(path, text)
            .try_commit("Stray")
            .assert_exit_code(1)
            .assert_output_contains(reason);
        project.run_git("reset --quiet --hard");
    }
    project.write_code().try_commit("Double").assert_success();
}

#[test]
fn pre_commit_enforces_rules_without_task() {
    let project = create_project_with_hooks();
    project.append(CONFIG_PATH, "[rules.no-eval]\nstatement = \"No eval.\"\nconfidence = 1.0\nevidence = \"review\"\npattern = '^eval '\n");
    project.append(SOURCE_PATH, "# evaluate\n").try_commit("Add a rule").assert_success();
    project
        .append(SOURCE_PATH, "eval true\n")
        .try_commit("Break it")
        .assert_exit_code(1)
        .assert_output_contains("No eval.");
}

#[test]
fn pre_commit_ignores_changes_from_before_task() {
    let project = create_project_with_hooks();
    project.write("old.sh", "one\n").run_git("add old.sh");
    project.append("old.sh", "two\n").start_task(PLAN).assert_success();
    project.advance_to(Phase::Scaffolding);
    commit_staged(&project).assert_success();
    assert!(!project.read_commit_message().contains("Kova-Plan"));
}

#[test]
fn pre_commit_checks_staged_content() {
    let project = create_project_with_hooks();
    project.replace(SOURCE_PATH, "+", "-").run_git("add --all");
    project.replace(SOURCE_PATH, "-", "+");
    commit_staged(&project).assert_exit_code(1).assert_output_contains("FAILED tests/add.sh");
    project.run_kova("check --staged").assert_exit_code(1);
    project.write_code().run_git("add --all");
    project.replace(SOURCE_PATH, "+", "-");
    commit_staged(&project).assert_success().assert_output_contains(TEST_RUN_MESSAGE);
    project.try_run_git("push --quiet").assert_success().assert_output_excludes(TEST_RUN_MESSAGE);
}

#[test]
fn pre_commit_uses_temporary_index_of_partial_commit() {
    let project = create_project_with_hooks();
    project
        .replace(SOURCE_PATH, "+", "-")
        .try_run_git("commit --all --message bad")
        .assert_exit_code(1);
    project.try_run_git("commit --message bad src/math.sh").assert_exit_code(1);
    project.run_git("add --all");
    project
        .append("README.md", "More.\n")
        .try_run_git("commit --message good README.md")
        .assert_success();
}

#[test]
fn pre_commit_preserves_concurrent_edit() {
    // The check simulates an editor, so it needs write access to the working tree.
    let project = create_project_with_hooks().env("KOVA_SANDBOX", "off");
    let edit =
        format!("echo '# typed meanwhile' >> '{}'\n", project.resolve_path(SOURCE_PATH).display());
    project.write("tests/editor.sh", edit).write_code().run_git("add --all");
    project.append(SOURCE_PATH, "# unstaged\n");
    commit_staged(&project).assert_success();
    assert!(project.read(SOURCE_PATH).ends_with("}\n# unstaged\n# typed meanwhile\n"));
    assert!(project.run_git("show HEAD:src/math.sh").ends_with("}\n"));
}

#[test]
fn hook_isolates_test_git_commands_in_worktree() {
    for is_sandbox_off in [false, true] {
        let project = if is_sandbox_off {
            create_project_with_hooks().env("KOVA_SANDBOX", "off")
        } else {
            create_project_with_hooks()
        };
        project.run_git("worktree add --quiet -b side ../side");
        let test = "cd \"$(mktemp -d)\"; git init -q; git config core.bare false; touch x; git add x\n\
            git -c user.name=a -c user.email=a@example.com commit -qm intruder; git config a.b c\n";
        project.write("../side/tests/git.sh", test).run_git("-C ../side add --all");
        project
            .try_run_git("-C ../side commit --message honest")
            .assert_success()
            .assert_output_contains(TEST_RUN_MESSAGE);
        assert_eq!(project.run_git("log --format=%s main..side"), "honest\n");
        assert!(!project.read(".git/config").contains("[a]"));
    }
}

#[test]
fn check_commit_and_push_run_tests_once() {
    let project = create_project_with_hooks_in_phase(Phase::Implementation);
    project.write_code().run_git("add --all");
    project.run_kova("check").assert_success().assert_output_contains(TEST_RUN_MESSAGE);
    let project = project.env("PRE_COMMIT", "1");
    commit_staged(&project)
        .assert_success()
        .assert_output_contains("cached")
        .assert_output_excludes(TEST_RUN_MESSAGE);
    project.run_kova("advance").assert_success();
    project
        .append("README.md", "Next.\n")
        .run_kova("check")
        .assert_success()
        .assert_output_contains(TEST_RUN_MESSAGE);
    project
        .try_run_git("push --quiet")
        .assert_success()
        .assert_output_contains("was done")
        .assert_output_excludes(TEST_RUN_MESSAGE);
}

#[test]
fn trailer_is_added_only_to_commit_of_finished_task() {
    let project = create_project_with_hooks_in_phase(Phase::Implementation);
    project.write_code().assert_task_finishes();
    project.run_git("add --all");
    project.try_run_git("commit --allow-empty-message --message ''").assert_success();
    assert_eq!(project.read_commit_message().trim(), "");
    project.run_git("reset --soft HEAD~");
    project.try_commit("Double").assert_success();
    assert!(project.read_commit_message().contains(TRAILER));
    project.append(SOURCE_PATH, "# later\n").try_commit("Comment").assert_success();
    assert!(!project.read_commit_message().contains("Kova-Plan"));
}

#[test]
fn pre_push_allows_open_task_only_as_draft() {
    let project = create_project_with_hooks();
    project.append("README.md", "Earlier.\n").try_commit("Earlier").assert_success();
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation).try_run_git("push --quiet").assert_success();
    project.run_git("add --all");
    project.run_git("commit --quiet --no-verify --message Unfinished");
    project
        .try_run_git("push --quiet")
        .assert_exit_code(1)
        .assert_output_contains("Unfinished")
        .assert_output_contains("KOVA_DRAFT=1 git push");
    CommandOutput::from_command(
        project.build_command("git").args(["push", "origin", "HEAD:draft"]).env("KOVA_DRAFT", "1"),
    )
    .assert_success();
    project.try_run_git("push --quiet").assert_exit_code(1);
    project.try_run_git("push --quiet origin :draft").assert_success();
}

#[test]
fn pre_push_checks_pushed_commit() {
    let project = create_project_with_hooks();
    project
        .replace(SOURCE_PATH, "+", "-")
        .run_git("commit --quiet --all --no-verify --message bad");
    project
        .replace(SOURCE_PATH, "-", "+")
        .try_run_git("push --quiet")
        .assert_exit_code(1)
        .assert_output_contains("FAILED tests/add.sh");
}

#[test]
fn hooks_check_each_monorepo_project_separately() {
    let mut project = TestProject::create_empty();
    let repo_root = project.root.clone();
    for name in ["web", "api"] {
        project.root = repo_root.join(name);
        project.write_shell_files().enable_tests_in_hooks();
    }
    project.commit_all().run_kova("hook install").assert_success();
    project.run_git("switch --quiet --create work");
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation);
    project
        .write("stray.sh", "")
        .try_commit("Stray")
        .assert_exit_code(1)
        .assert_output_contains("api/")
        .assert_output_excludes("web/");
    project
        .remove("stray.sh")
        .write("../web/free.sh", "")
        .write_code()
        .try_commit("Both")
        .assert_success()
        .assert_output_contains("web/");
    assert!(project.read_commit_message().contains("Kova-Plan: api/research/plans/"));
    project.assert_task_finishes();
    project.run_kova("verify main").assert_success();
    project.run_kova("-C ../web verify main").assert_exit_code(1).assert_output_contains("free.sh");
}

#[test]
fn pre_commit_suggests_amend_only_for_frozen_plan() {
    let commit_unplanned_file = |phase| {
        create_project_with_hooks_in_phase(phase)
            .write("stray.sh", "")
            .try_commit("Stray")
            .assert_exit_code(1)
    };
    commit_unplanned_file(Phase::Research)
        .assert_output_contains("under Changes")
        .assert_output_excludes("kova amend");
    commit_unplanned_file(Phase::Scaffolding).assert_output_contains("kova amend");
}

#[test]
fn pre_commit_warns_when_plan_is_unstaged() {
    let project = create_project_with_hooks_in_phase(Phase::Implementation);
    project
        .append(SOURCE_PATH, "# one\n")
        .try_run_git("commit -am one")
        .assert_success()
        .assert_output_contains("git add research/plans/");
    project.append(SOURCE_PATH, "# two\n").run_git("add --all");
    commit_staged(&project).assert_success().assert_output_excludes("git add");
    project
        .append(SOURCE_PATH, "# three\n")
        .try_run_git("commit -am three")
        .assert_success()
        .assert_output_excludes("git add");
}

fn create_project_without_hooks() -> TestProject {
    let project = TestProject::create_shell_project()
        .prepend_to_path(Path::new(KOVA_BINARY).parent().unwrap());
    project.enable_tests_in_hooks().commit_all();
    project
}

fn write_executable(project: &TestProject, path: &str, text: &str) {
    project.write(path, text);
    fs::set_permissions(project.resolve_path(path), fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
fn assert_broken_commit_rejected(project: &TestProject) {
    project
        .replace(SOURCE_PATH, "+", "-")
        .try_commit("Bad")
        .assert_exit_code(1)
        .assert_output_contains("FAILED tests/add.sh");
    project.replace(SOURCE_PATH, "-", "+").write_code();
}

#[test]
fn install_preserves_existing_shell_hook() {
    let project = create_project_without_hooks();
    let existing_hook =
        "#!/usr/bin/env bash\necho \"${0##*/} ran\"; [[ ! -e veto ]] || exit 7\nexit 0\n";
    write_executable(&project, ".git/hooks/pre-commit", existing_hook);
    write_executable(
        &project,
        ".git/hooks/pre-push",
        "#!/bin/sh\nwhile read a b; do echo \"$1 gets $a.\"; done\n",
    );
    project.add_remote().run_kova("hook install").assert_success();
    project.run_kova("hook install").assert_success().assert_output_contains("already");
    assert_broken_commit_rejected(&project);
    project.write("veto", "").try_commit("Good").assert_exit_code(1);
    project
        .remove("veto")
        .try_commit("Good")
        .assert_success()
        .assert_output_contains("pre-commit ran");
    project
        .try_run_git("push")
        .assert_success()
        .assert_output_contains("origin gets refs/heads/main.")
        .assert_output_excludes("gets .")
        .assert_output_contains("✓ test");
    project.run_kova("hook uninstall").assert_success();
    assert_eq!(project.read(".git/hooks/pre-commit"), existing_hook);
    assert!(!project.resolve_path(".git/hooks/commit-msg").exists());
}

#[test]
fn install_preserves_linked_and_disabled_hooks() {
    let project = create_project_without_hooks();
    write_executable(&project, "dispatch", "#!/bin/sh\n. \"$(dirname \"$0\")/library\"\n");
    project.write(".git/hooks/library", "echo \"${0##*/} ran\"\n");
    project.write(".git/hooks/commit-msg", "#!/bin/sh\nexit 1\n");
    symlink("../../dispatch", project.resolve_path(".git/hooks/pre-commit")).unwrap();
    project.run_kova("hook install").assert_success();
    assert_broken_commit_rejected(&project);
    project.try_commit("Good").assert_success().assert_output_contains("pre-commit ran");
    project.run_kova("hook uninstall").assert_success();
    assert!(project.resolve_path(".git/hooks/pre-commit").is_symlink());
    assert_eq!(project.read(".git/hooks/commit-msg"), "#!/bin/sh\nexit 1\n");
    assert!(!project.resolve_path(".git/hooks.before-kova").exists());
}

#[test]
fn install_in_tracked_directory_omits_binary_path() {
    let project = create_project_without_hooks();
    project.run_git("config core.hooksPath .githooks");
    project
        .run_kova("-C src hook install")
        .assert_success()
        .assert_output_contains(".githooks/pre-commit");
    assert!(!project.read(".githooks/pre-commit").contains(KOVA_BINARY));
    assert_broken_commit_rejected(&project);
    project.run_git("config core.hooksPath /dev/null");
    project.run_kova("hook install").assert_exit_code(2).assert_output_contains("core.hooksPath");
}

#[test]
fn install_leaves_generated_husky_directory_unmodified() {
    let project = create_project_without_hooks();
    write_executable(
        &project,
        ".husky/_/pre-commit",
        "#!/bin/sh\nsh -e .husky/pre-commit \"$@\"\n",
    );
    project.write(".husky/pre-commit", "echo linted\n").run_git("config core.hooksPath .husky/_");
    project.run_kova("hook install").assert_success().assert_output_excludes(".husky/_");
    assert_broken_commit_rejected(&project);
    project.try_commit("Good").assert_success().assert_output_contains("linted");
    project.run_kova("hook uninstall").assert_success();
    assert_eq!(project.read(".husky/pre-commit"), "echo linted\n");
}

#[test]
fn hooks_pass_without_kova_project() {
    let project = create_project_without_hooks();
    project.run_kova("check").assert_success();
    project.run_kova("hook install").assert_success();
    project.run_git("switch --quiet --orphan site");
    project.write("index.html", "").run_git("add index.html");
    project.try_run_git("commit --message Site").assert_success();
    project.run_git("clone --quiet --bare . ../bare");
    project
        .try_run_git("-C ../bare -c core.hooksPath=../project/.git/hooks push origin site:copy")
        .assert_success();
}
