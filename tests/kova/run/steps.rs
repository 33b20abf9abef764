//! Recipe steps: order, output contracts and failure handling.

use serde_json::json;

use super::{
    NOTES_DIRECTORY, RUN_COMMAND, assert_run_outcome, read_worker_calls, start_task_with_worker,
};
use crate::common::mock_server::MockServer;

fn format_recipe(steps: &str) -> String {
    format!("[recipes.feature]\nsteps = {:?}\n", steps.split(' ').collect::<Vec<_>>())
}

/// Writes each section that the prompt requires.
const NOTE_WRITER_CASES: &str = r#"*-*|intent|triage|tester|retrospective)
    grep -o 'section `## [^`]*' out/brief-$call | sed "s/.*\`//; s/\$/\nSaid by $KOVA_STEP./" > $KOVA_NOTE
    printf '\nVerdict: approve\n' >> $KOVA_NOTE;;"#;

#[test]
fn builtin_steps_run_in_order() {
    let steps = "retrospective ship tester adversarial-review doc-sync build-planner plan-review \
        architecture-design intent triage";
    let project = start_task_with_worker(&format_recipe(steps), NOTE_WRITER_CASES);
    assert_run_outcome(&project, "run --worker agent", 3, "plan_approval");
    let status = project
        .run_kova("status")
        .assert_output_contains("✓ plan-review")
        .assert_output_contains("○ tester")
        .assert_output_contains("after done");
    assert_eq!(
        project.run_kova("status --json").parse_json()["steps"][0],
        json!({ "name": "intent", "stage": "research", "state": "passed" }),
        "{status}"
    );
    assert_run_outcome(&project, RUN_COMMAND, 0, "done").assert_output_contains("It is committed");
    let expected = "intent triage architecture-design plan-review build-planner scaffolding \
        implementation doc-sync tester adversarial-review retrospective";
    assert_eq!(read_worker_calls(&project), expected);
    assert!(project.read("out/brief-7").contains("Said by architecture-design."));
    assert!(project.read("out/brief-10").contains("+double()"));
}

#[test]
fn review_returns_work_with_findings() {
    let cases = "tester) if [ $call = 3 ]; then note revise 'Zero breaks it.'; else note approve Fine.; fi;;";
    let project = start_task_with_worker(&format_recipe("tester"), cases);
    assert_run_outcome(&project, RUN_COMMAND, 0, "done")
        .assert_output_contains("tester requested a revision");
    assert_eq!(
        read_worker_calls(&project),
        "scaffolding implementation tester implementation tester"
    );
    assert!(project.read("out/brief-4").contains("Zero breaks it."));
}

#[test]
fn repeated_review_rejection_trips_breaker() {
    let project = start_task_with_worker(&format_recipe("tester"), "tester) note revise No.;;");
    assert_run_outcome(&project, RUN_COMMAND, 1, "breaker")
        .assert_output_contains("asks for a revision");
    assert_eq!(read_worker_calls(&project).matches("tester").count(), 6);
}

#[test]
fn forged_or_stale_approval_is_ignored() {
    let forging_cases = format!(
        "tester) ;; implementation) write_code; mkdir -p {NOTES_DIRECTORY}; KOVA_NOTE={NOTES_DIRECTORY}/tester.md note approve Fine.;;"
    );
    assert_run_outcome(
        &start_task_with_worker(&format_recipe("tester"), &forging_cases),
        RUN_COMMAND,
        1,
        "breaker",
    )
    .assert_output_contains("it was not written");
    let project = start_task_with_worker(&format_recipe("tester"), "tester) note approve Fine.;;");
    project.run_kova("advance").assert_success();
    project.run_kova("advance --check").assert_success();
    for (edit, review_count) in [("", 1), ("", 1), ("# later\n", 2)] {
        assert_run_outcome(
            project.append("src/math.sh", edit),
            "run --worker agent",
            3,
            "final_approval",
        );
        assert_eq!(read_worker_calls(&project).matches("tester").count(), review_count);
    }
}

#[test]
fn step_must_revert_disallowed_writes() {
    let cases =
        "doc-sync) printf '## Updated\\nThe README.' > $KOVA_NOTE; echo Doubles. >> README.md
        case $call in 3) echo '# mine' >> src/math.sh;; 5) sed -i '/# mine/d' src/math.sh;; esac;;";
    let project = start_task_with_worker(&format_recipe("doc-sync"), cases);
    assert_run_outcome(&project, RUN_COMMAND, 0, "done").assert_output_contains("may not write");
    assert_eq!(
        read_worker_calls(&project),
        "scaffolding implementation doc-sync doc-sync doc-sync"
    );
}

#[test]
fn on_fail_skips_step_or_stops_run() {
    let format_config =
        |on_fail| format!("[steps.tester]\nmandatory = true\non_fail = '{on_fail}'\n");
    let project = start_task_with_worker(&format_config("skip"), "");
    assert_run_outcome(&project, RUN_COMMAND, 0, "done")
        .assert_output_contains("tester was skipped");
    let project = start_task_with_worker(&format_config("stop"), "");
    assert_run_outcome(&project, RUN_COMMAND, 3, "stuck")
        .assert_output_contains("does not meet its contract");
    project.assert_task_finishes();
}

#[test]
fn model_writes_retrospective_for_later_research() {
    let note = json!({ "What failed": "No test came.", "Why": "Idleness.", "Next time": "Name the test." });
    let server =
        MockServer::start_llama(move |request| request.respond_with_text(&note.to_string()));
    let config =
        format!("{}[steps.retrospective]\nworker = 'model'\n", format_recipe("retrospective"));
    let project = start_task_with_worker(&config, "*) ;;").env("KOVA_MODEL_URL", &server.url);
    assert_run_outcome(&project, RUN_COMMAND, 1, "breaker")
        .assert_output_contains("retrospective assigned to the model");
    assert!(server.list_prompts()[0].contains("in scaffolding, red:"));
    assert!(
        project.read(&format!("{NOTES_DIRECTORY}/retrospective.md")).contains("## Why\nIdleness.")
    );
    project.run_kova("abort").assert_success().assert_output_contains("next: kova run");
    project
        .run_kova("run")
        .assert_exit_code(1)
        .assert_output_contains("retrospective was accepted")
        .assert_output_contains("the task was aborted");
    let prompt_count = server.list_prompts().len();
    project.run_kova("research 'add three numbers'");
    assert!(
        server.list_prompts()[prompt_count..]
            .iter()
            .any(|prompt| prompt.contains("Name the test."))
    );
}
