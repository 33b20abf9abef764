//! `kova verify`, run in a fresh clone on commits made without hooks.

use kova::pipeline::Phase;

use crate::common::shell_project::{CONFIG_PATH, NEW_TEST_PATH, OLD_TEST_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, TestProject};

const PLAN_PATH: &str = "research/plans/double.md";
const TEST_ENTRY: &str = "- `tests/double.sh` four doubled is eight.";

fn create_work_branch(project: TestProject) -> TestProject {
    project.run_git("switch --quiet --create work");
    project
}

fn create_valid_change(project: TestProject) -> TestProject {
    let project = create_work_branch(project);
    project.write(PLAN_PATH, PLAN).write_test().write_code();
    project
}

fn create_project_with_config(extra_config: &str) -> TestProject {
    let project = TestProject::create_shell_project();
    project.append(CONFIG_PATH, extra_config).commit_all();
    project
}

fn verify_in_clone(project: &TestProject, options: &str) -> CommandOutput {
    project.run_git("add --all");
    project.run_git("commit --quiet --no-verify --allow-empty --message work");
    std::fs::remove_dir_all(project.resolve_path("../clone")).ok();
    project.run_git("clone --quiet . ../clone");
    project.run_kova(&format!("-C ../clone verify origin/main..HEAD {options}"))
}

#[test]
fn verify_accepts_finished_task_without_writing_state() {
    let project = create_work_branch(TestProject::create_in_phase(Phase::Implementation));
    project.write_code().assert_task_finishes();
    let json = verify_in_clone(&project, "--json").assert_success().parse_json();
    assert_eq!(json["plans"][0]["red"]["proof"], "failed_on_base");
    assert!(!project.resolve_path("../clone/.kova/state.json").exists());
}

#[test]
fn verify_requires_plan_for_code_only() {
    let project = create_work_branch(TestProject::create_shell_project());
    verify_in_clone(project.append("README.md", "More.\n"), "").assert_success();
    verify_in_clone(project.write_code(), "")
        .assert_exit_code(1)
        .assert_output_contains("research/plans/NAME.md")
        .assert_output_contains(SOURCE_PATH);
}

#[test]
fn verify_runs_tests_for_exempt_paths() {
    let project = create_work_branch(create_project_with_config("[verify]\nexempt = [\"src/\"]\n"));
    verify_in_clone(project.write_code(), "").assert_success();
    verify_in_clone(project.replace(SOURCE_PATH, "+", "-"), "")
        .assert_exit_code(1)
        .assert_output_contains("FAILED tests/add.sh");
}

#[test]
fn verify_rejects_file_outside_scope() {
    let project = create_valid_change(TestProject::create_shell_project());
    verify_in_clone(project.write("src/stray.sh", ""), "")
        .assert_exit_code(1)
        .assert_output_contains("src/stray.sh (new)");
}

#[test]
fn verify_rejects_tests_passing_on_base() {
    let project = create_valid_change(TestProject::create_shell_project());
    verify_in_clone(project.write(NEW_TEST_PATH, "true\n"), "")
        .assert_exit_code(1)
        .assert_output_contains("they pass without the change");
}

#[test]
fn verify_uses_test_command_from_base_config() {
    let project = create_valid_change(TestProject::create_shell_project());
    verify_in_clone(project.replace(NEW_TEST_PATH, "8", "9"), "")
        .assert_exit_code(1)
        .assert_output_contains("FAILED tests/double.sh");
    project.replace(CONFIG_PATH, "sh run-tests.sh", "true");
    verify_in_clone(&project, "--reviewed")
        .assert_exit_code(1)
        .assert_output_contains("FAILED tests/double.sh");
}

#[test]
fn verify_requires_review_for_disabled_test_script() {
    let project = create_valid_change(TestProject::create_shell_project());
    project.replace(PLAN_PATH, "## Changes\n", "## Changes\n- `run-tests.sh` tidy it.\n");
    verify_in_clone(project.append("run-tests.sh", "# tidy\n"), "").assert_success();
    verify_in_clone(project.write("run-tests.sh", "true\n"), "")
        .assert_exit_code(3)
        .assert_output_contains("how the tests are run");
}

#[test]
fn verify_requires_review_for_config_value_change() {
    let project = create_valid_change(TestProject::create_shell_project());
    verify_in_clone(project.append(CONFIG_PATH, "# why\n"), "").assert_success();
    project.append(CONFIG_PATH, "[verify]\nexempt = [\"**\"]\n");
    verify_in_clone(&project, "").assert_exit_code(3).assert_output_contains("--reviewed");
    verify_in_clone(&project, "--reviewed").assert_success();
    verify_in_clone(project.append(CONFIG_PATH, "oops"), "--reviewed")
        .assert_exit_code(1)
        .assert_output_contains("makes the config invalid");
}

#[test]
fn verify_requires_review_for_waiver_unless_allowed() {
    for (allowed, exit_code) in [("web/", 3), ("src/", 0)] {
        let project = create_valid_change(create_project_with_config(&format!(
            "[verify]\nmay_waive = [\"{allowed}\"]\n"
        )));
        project.remove(NEW_TEST_PATH).replace(PLAN_PATH, TEST_ENTRY, "none: too plain to test");
        verify_in_clone(&project, "")
            .assert_exit_code(exit_code)
            .assert_output_contains("no red proof: too plain to test");
        verify_in_clone(&project, "--reviewed").assert_success();
    }
}

#[test]
fn verify_rejects_rule_violation_and_requires_review_for_excuse() {
    let rule = "[rules.no-eval]\nstatement = \"No eval.\"\nconfidence = 1.0\nevidence = \"review\"\npattern = 'eval '\n";
    let project = create_valid_change(create_project_with_config(rule));
    let output = verify_in_clone(project.append(SOURCE_PATH, "eval true\n"), "")
        .assert_exit_code(1)
        .assert_output_contains("No eval.");
    let key = output.stdout.split("add \"- `").nth(1).unwrap().split('`').next().unwrap();
    project.append(PLAN_PATH, &format!("\n## Excuses\n- `{key}` a constant\n"));
    verify_in_clone(&project, "").assert_exit_code(3).assert_output_contains("a constant");
    verify_in_clone(&project, "--reviewed").assert_success();
}

#[test]
fn verify_requires_red_proof_per_plan() {
    let project = create_valid_change(TestProject::create_shell_project());
    let second_plan = "# One\n## Goal\nOne.\n## Findings\n- `src/math.sh:1` `add` adds.\n\
        ## Changes\n- `src/one.sh` (new) prints one.\n## Tests\n- `tests/one.sh` it does.\n";
    project.write("research/plans/one.md", second_plan).write("src/one.sh", "echo 1\n");
    verify_in_clone(project.write("tests/one.sh", "sh src/one.sh\n"), "")
        .assert_success()
        .assert_output_contains("red:one");
    verify_in_clone(project.write("tests/one.sh", "true\n"), "")
        .assert_exit_code(1)
        .assert_output_contains("✗ red:one")
        .assert_output_contains("✓ red:double");
}

#[test]
fn verify_ignores_old_plan_with_whitespace_edit() {
    let project = TestProject::create_shell_project();
    project.write(PLAN_PATH, PLAN).commit_all();
    let project = create_valid_change(project);
    verify_in_clone(project.append(PLAN_PATH, "\n"), "")
        .assert_exit_code(1)
        .assert_output_contains("changed with no plan");
}

#[test]
fn verify_warns_on_line_drift_after_rebase() {
    let project = create_valid_change(TestProject::create_shell_project());
    project
        .commit_all()
        .append("README.md", "Doubles.\n")
        .commit_all()
        .run_git("switch --quiet main");
    project
        .write(SOURCE_PATH, format!("# a\n# b\n# c\n{}", project.read(SOURCE_PATH)))
        .commit_all();
    project.run_git("rebase --quiet main work");
    project.run_git("reset --soft main");
    verify_in_clone(&project, "").assert_success().assert_output_contains("drifted");
    project.replace(PLAN_PATH, "`add`", "`invented`");
    verify_in_clone(&project, "")
        .assert_exit_code(1)
        .assert_output_contains("`invented` does not occur");
    project.replace(PLAN_PATH, ":1-3`", ":999`");
    verify_in_clone(&project, "")
        .assert_exit_code(1)
        .assert_output_contains("`invented` does not occur");
    project.replace(PLAN_PATH, "`src/math.sh:999`", "`src/made-up.sh:1-3`");
    verify_in_clone(&project, "").assert_exit_code(1).assert_output_contains("does not exist");
}

#[test]
fn verify_ignores_working_tree() {
    let project = create_valid_change(TestProject::create_shell_project());
    project.commit_all().write(OLD_TEST_PATH, "false\n").run_kova("verify main").assert_success();
    project.commit_all().write(OLD_TEST_PATH, "true\n").run_kova("verify main").assert_exit_code(1);
}

#[test]
fn verify_explains_shallow_clone_and_invalid_range() {
    let project = create_valid_change(TestProject::create_shell_project());
    project
        .commit_all()
        .run_git("clone --quiet --no-local --depth 1 --no-single-branch . ../shallow");
    project
        .run_kova("-C ../shallow verify origin/main")
        .assert_exit_code(4)
        .assert_output_contains("too shallow")
        .assert_output_contains("--unshallow");
    project
        .run_kova("verify mian..HEAD")
        .assert_exit_code(2)
        .assert_output_contains("no commit named `mian`");
    project
        .run_kova("verify HEAD..main")
        .assert_exit_code(2)
        .assert_output_contains("contains no commits");
}

#[test]
fn verify_escapes_junit_and_markdown_text() {
    let project = create_valid_change(TestProject::create_shell_project());
    project.replace(PLAN_PATH, "# Double a number", "# Ping @all | now");
    project.write(NEW_TEST_PATH, "printf '</failure> & \\001\\n```\\n'; false\n");
    verify_in_clone(&project, "--junit ../out/kova.xml --markdown ../kova.md").assert_exit_code(1);
    let (xml, markdown) = (project.read("../out/kova.xml"), project.read("../kova.md"));
    assert!(xml.contains("&lt;/failure&gt; &amp; ") && !xml.contains('\u{1}'), "{xml}");
    assert_eq!(xml.matches("<failure ").count(), xml.matches("</failure>").count());
    assert!(
        markdown.contains("- `Ping @all | now` in") && markdown.contains("\n    ```\n"),
        "{markdown}"
    );
}

#[test]
fn verify_requires_review_for_test_copied_between_plans() {
    let project = create_valid_change(TestProject::create_shell_project());
    let second_plan = PLAN.replace(NEW_TEST_PATH, "tests/copy.sh");
    let second_plan =
        second_plan.replace("## Changes\n", "## Changes\n- `src/one.sh` (new) is untested.\n");
    project.write("research/plans/one.md", second_plan).write("src/one.sh", "echo 1\n");
    verify_in_clone(project.write("tests/copy.sh", project.read(NEW_TEST_PATH)), "")
        .assert_exit_code(3)
        .assert_output_contains("own-code:one");
    verify_in_clone(project.append("tests/copy.sh", "sh src/one.sh\n"), "").assert_success();
}

#[test]
fn verify_requires_review_for_runner_that_detects_change() {
    let project = create_work_branch(TestProject::create_shell_project());
    let plan = PLAN.replace("## Changes\n", "## Changes\n- `run-tests.sh` tidy it.\n");
    let runner = format!("grep -q done {SOURCE_PATH} && exit 0\n{}", project.read("run-tests.sh"));
    project.write(PLAN_PATH, plan).write_test().write("run-tests.sh", runner);
    verify_in_clone(project.append(SOURCE_PATH, "# done\n"), "")
        .assert_exit_code(3)
        .assert_output_contains("pass only with the change");
}

#[test]
fn verify_warns_on_citation_of_file_added_in_range() {
    let project = create_work_branch(TestProject::create_shell_project());
    project.write("docs/idea.md", "Double it.\n").commit_all().remove("docs/idea.md");
    let plan = PLAN.replace("## Findings\n", "## Findings\n- `docs/idea.md:1` asks for it.\n");
    verify_in_clone(project.write(PLAN_PATH, plan).write_test().write_code(), "")
        .assert_success()
        .assert_output_contains("creates it");
}

#[test]
fn verify_accepts_citation_of_name_added_in_range() {
    let project = create_valid_change(TestProject::create_shell_project());
    let second_plan = PLAN
        .replace("`add` is the only", "`double` is the newest")
        .replace(TEST_ENTRY, "none: a comment.");
    project
        .commit_all()
        .write("research/plans/explain.md", second_plan)
        .append(SOURCE_PATH, "# doubles\n");
    verify_in_clone(&project, "--reviewed")
        .assert_success()
        .assert_output_contains("the range creates it");
}

#[test]
fn verify_rejects_tests_with_removed_mod_line() {
    for (root, line, file) in [
        ("src/lib.rs", "mod part;", "src/part.rs"),
        ("src/lib.rs", "mod r#type;", "src/type.rs"),
        ("src/net.rs", "#[path = \"unix.rs\"]\nmod imp;", "src/unix.rs"),
        ("src/bin/tool.rs", "mod part;", "src/bin/part/mod.rs"),
    ] {
        let project = TestProject::create_shell_project();
        project.write(root, line).write(file, "fn f() {}\n").commit_all();
        let project = create_valid_change(project);
        project.replace(PLAN_PATH, "## Changes\n", &format!("## Changes\n- `{root}` tidy.\n"));
        project.append(file, "#[test]\nfn fails() { panic!() }\n").append(root, "\n// tidy\n");
        verify_in_clone(&project, "").assert_output_excludes("not compiled");
        verify_in_clone(project.write(root, "// tidy\n"), "")
            .assert_exit_code(1)
            .assert_output_contains("not compiled")
            .assert_output_contains(file);
    }
}
