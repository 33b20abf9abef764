//! The checks that each recipe requires or waives, and recipe config errors.

use super::{
    PLAN_PATH, RUN_COMMAND, assert_run_outcome, create_project_with_worker, read_worker_calls,
};
use crate::common::shell_project::{OLD_TEST_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, TestProject};

fn start_task_with_recipe(project: &TestProject, recipe: &str, plan: &str) -> CommandOutput {
    project.write("out/plan.md", plan);
    project.run_kova(&format!("research 'double a number' --plan out/plan.md --recipe {recipe}"))
}

#[test]
fn trivial_recipe_skips_model_and_red_but_checks_scope() {
    let project = create_project_with_worker("[gates.plan-fits]\nphase = 'verification'\n", "");
    project
        .run_kova("research --recipe trivial 'fix the typo'")
        .assert_exit_code(2)
        .assert_output_contains("--files");
    project
        .run_kova("research --recipe trivial x --files ../other")
        .assert_exit_code(2)
        .assert_output_contains("not a file in the project");
    project
        .run_kova("-C src research --recipe trivial 'fix the typo' --files ../README.md")
        .assert_success();
    assert!(project.read(&project.get_plan_path()).contains("- none: a trivial change"));
    assert_run_outcome(&project, "run --yes", 1, "no_worker")
        .assert_output_contains("the diff is empty");
    assert_run_outcome(
        project.append("README.md", "Sums.\n").write("other.sh", ""),
        "run --yes",
        1,
        "blocked",
    );
    assert_run_outcome(project.remove("other.sh"), "run --yes", 0, "done")
        .assert_output_contains("no red proof");
}

#[test]
fn refactor_recipe_requires_unchanged_tests() {
    let project = create_project_with_worker("", "");
    start_task_with_recipe(
        &project,
        "refactor",
        &format!("\u{feff}{}", PLAN.replace('\n', "\r\n")),
    )
    .assert_success();
    assert!(project.read(PLAN_PATH).contains("## Tests\r\n- none: a refactoring"));
    project.run_kova("status").assert_output_contains("refactor");
    project.append(OLD_TEST_PATH, "true\n").append(SOURCE_PATH, "# tidy\n");
    assert_run_outcome(&project, "run --yes", 1, "no_worker")
        .assert_output_contains("the tests must not change");
    assert_run_outcome(project.replace(OLD_TEST_PATH, "true\n", ""), "run --yes", 0, "done");
}

#[test]
fn bugfix_recipe_rejects_waiver() {
    let project = create_project_with_worker("", "");
    start_task_with_recipe(&project, "bugfix", &PLAN.replace("`tests/double.sh` four", "none: no"))
        .assert_success();
    assert_run_outcome(&project, "run --yes", 1, "no_worker")
        .assert_output_contains("a fix needs a test");
    assert_run_outcome(project.write(PLAN_PATH, PLAN), RUN_COMMAND, 0, "done");
}

#[test]
fn recipe_checks_run_only_for_selected_recipe() {
    let config = "[checks.scan]\nrun = 'grep -q scanned src/math.sh'\nphases = []\n\
        [recipes.careful]\nchecks = ['scan']\n";
    let cases = "implementation) write_code; [ $call != 3 ] || echo '# scanned' >> src/math.sh;;";
    for (recipe, attempts) in [("feature", 1), ("careful", 2)] {
        let project = create_project_with_worker(config, cases);
        start_task_with_recipe(&project, "carefull", PLAN)
            .assert_exit_code(2)
            .assert_output_contains("did you mean `careful`?");
        start_task_with_recipe(&project, recipe, PLAN).assert_success();
        assert_run_outcome(&project, RUN_COMMAND, 0, "done");
        assert_eq!(read_worker_calls(&project).matches("implementation").count(), attempts);
    }
}

#[test]
fn invalid_recipe_config_error_has_line_number() {
    let format_step = |keys: &str| format!("[steps.mine]; prompt = 'p'; {keys}");
    for (text, expected) in [
        ("[recipes.feature]; steps = ['tster']".into(), "no step `tster`"),
        ("[recipes.feature]; checks = ['scan']".into(), "no check `scan`"),
        ("[recipes.feature]; base = 'trivial'".into(), "cannot change `base`"),
        ("[recipes.auto]".into(), "is reserved for the advisor"),
        ("[steps.tster]; on_fail = 'skip'".into(), "either `phase` or `after`"),
        ("[steps.ship]; phase = 'research'".into(), "only after done"),
        ("[steps.tester]; worker = 'model'".into(), "needs tools"),
        ("[phases.scaffolding]; worker = 'model'".into(), "only writes text"),
        ("[steps.mine]; phase = 'research'".into(), "no `prompt`"),
        (format_step("after = ['done']; on_fail = 'retry'"), "no phase to retry in"),
        (format_step("after = ['done']; writes = ['src/']"), "after the final check"),
        (format_step("phase = 'research'; first = true; verdict = true"), "no work to review"),
        (format_step("phase = 'research'; path = '../{plan}.md'"), "relative to the project root"),
        (format_step("phase = 'research'; path = 'README.md'"), "must contain `{plan}`"),
        (format_step("phase = 'research'; path = 'research/plans/{plan}.md'"), "does not allow it"),
        (format_step("phase = 'research'; path = 'tests/{plan}.md'"), "matches `[tests] paths`"),
        (
            format_step("phase = 'research'; path = 'research/notes/{plan}/intent.md'"),
            "the same file",
        ),
        ("[workers.mine]; run = 'x'".into(), "unknown key `workers`"),
    ] {
        let error =
            kova::config::ProjectConfig::parse(&text.replace("; ", "\n")).unwrap_err().to_string();
        let line = error.strip_prefix(".kova/config.toml:").unwrap();
        assert!(line.starts_with(char::is_numeric) && line.contains(expected), "{text}: {error}");
    }
    let valid = format_step("phase = 'research'; path = 'docs/{plan}.md'").replace("; ", "\n");
    kova::config::ProjectConfig::parse(&valid).unwrap();
}
