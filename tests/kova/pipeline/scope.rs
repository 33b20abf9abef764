//! Edge cases of the scope check.

use kova::pipeline::Phase;

use crate::common::TestProject;
use crate::common::shell_project::PLAN;

fn create_project_with_tests_section(section: &str) -> TestProject {
    let project = TestProject::create_shell_project();
    let prefix = PLAN.split_once("## Tests").unwrap().0;
    project.start_task(&format!("{prefix}## Tests\n{section}\n")).assert_success();
    project.advance_to(Phase::Scaffolding);
    project
}

#[test]
fn scope_excludes_source_mentioned_in_tests_section() {
    let project = create_project_with_tests_section(
        "none: nothing calls `src/other.sh` yet.\n\n- `.github/ci.yml` runs it.\n- `spec/a.sh` is kept.",
    );
    project.write("spec/a.sh", "true\n").run_kova("check").assert_success();
    project.write("src/other.sh", "").write(".github/ci.yml", "");
    project
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("src/other.sh (new)")
        .assert_output_contains(".github/ci.yml (new)");
}

#[test]
fn check_rejects_docs_only_diff() {
    let project = create_project_with_tests_section("none: a refactor.");
    project.run_kova("advance --check").assert_success();
    project
        .write("NOTES.md", "Done.\n")
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("the diff is empty");
    project.write_code().assert_task_finishes();
}

#[test]
fn check_rejects_ignored_planned_file_until_added() {
    let project = TestProject::create_shell_project();
    project.write(".gitignore", "lib/\n").commit_all();
    project
        .start_task(&PLAN.replace("## Tests", "- `lib/two.sh` (new) a constant.\n\n## Tests"))
        .assert_success();
    project.advance_to(Phase::Implementation).write_code().write("lib/two.sh", "two=2\n");
    project
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("git ignores")
        .assert_output_contains("lib/two.sh");
    project.run_git("add --force lib/two.sh");
    project.assert_task_finishes();
}

#[test]
fn hint_restores_deleted_plan() {
    let project = TestProject::create_in_phase(Phase::Implementation);
    project.write_code().run_git("clean -fdq research");
    let output = project.run_kova("check").assert_exit_code(1).assert_output_contains("is missing");
    let restore_command = output.stdout.split_once("root: ").unwrap().1.lines().next().unwrap();
    assert!(project.build_command("sh").args(["-c", restore_command]).status().unwrap().success());
    project.assert_task_finishes();
}

#[test]
fn check_rejects_unlinking_module_with_task_tests() {
    const LIB_PATH: &str = "src/lib.rs";
    let project = TestProject::create_shell_project();
    project.write(LIB_PATH, "mod net;\nmod old;\n").write("src/net.rs", "mod tcp;\n");
    project.write("src/old.rs", "#[test] fn old() {}\n").commit_all();
    let changes = "## Changes\n- `src/lib.rs`, `src/net/tcp.rs` (new) and `src/main.rs` (new) too.";
    project.start_task(&PLAN.replace("## Changes", changes)).assert_success();
    project.advance_to(Phase::Scaffolding).write("src/net/tcp.rs", "#[test] fn own() {}\n");
    project.write_test().run_kova("advance --check").assert_success();
    project.write_code();
    for source in ["mod old;", "#[cfg(any())] mod net;", "#[path = \"old.rs\"] mod net;"] {
        project
            .write(LIB_PATH, source)
            .assert_advance_refused("includes src/net/tcp.rs", "kova amend");
    }
    project.write(LIB_PATH, "#[macro_use]\npub mod net;\n").run_kova("check").assert_success();
    project.write(LIB_PATH, "").write("src/main.rs", "mod net;\n").assert_task_finishes();
}
