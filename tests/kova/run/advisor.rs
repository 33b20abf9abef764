//! `--recipe auto`, with mock models.

use serde_json::json;

use super::{create_project_with_worker, list_events};
use crate::common::mock_server::MockServer;
use crate::common::shell_project::PLAN;
use crate::common::{CommandOutput, TestProject};

/// The model selects the first of `options` that a prompt offers, and otherwise returns `answer`.
fn research_with_advisor(
    config: &str,
    options: &'static [&str],
    answer: &'static str,
) -> (TestProject, CommandOutput) {
    let server = MockServer::start_llama(move |request| {
        let prompt = request.decode_prompt();
        let option_offset = options.iter().find_map(|option| prompt.find(&format!(". {option}")));
        request.respond_with_logprobs(&[(
            option_offset.map_or(answer, |offset| &prompt[offset - 1..offset]),
            0.95,
        )])
    });
    let project = create_project_with_worker(config, "").env("KOVA_MODEL_URL", &server.url);
    project.write_user_config("[workers.agent]\n[advisor]\nworkers = ['agent']\n");
    let output =
        project.write("out/plan.md", PLAN).run_kova("research x --plan out/plan.md --recipe auto");
    (project, output.assert_success())
}

#[test]
fn clamp_overrides_trivial_recipe_and_excess_steps() {
    let (project, output) = research_with_advisor("", &["trivial:"], "Yes");
    output
        .assert_output_contains("clamped by red-first: proposed trivial, forced feature")
        .assert_output_contains("too-many-steps");
    let clamp = &list_events(&project, "clamped")[0];
    assert_eq!(
        json!([clamp["rule"], clamp["proposed"], clamp["forced"]]),
        json!(["red-first", "trivial", "feature"])
    );
    let status = project.run_kova("status --json").parse_json();
    assert_eq!(
        (&status["recipe"], status["steps"].as_array().unwrap().len()),
        (&json!("feature"), 6)
    );
    assert_eq!(project.read(&project.get_plan_path()), PLAN);
}

#[test]
fn valid_advice_is_followed_and_revised_once() {
    let (project, output) = research_with_advisor("", &["bugfix:", "agent"], "No");
    output
        .assert_output_excludes("clamped")
        .assert_output_contains("following recipe bugfix; scaffolding by agent");
    project
        .run_kova("run --yes")
        .assert_success()
        .assert_output_contains("implementation assigned to agent");
    assert_eq!(list_events(&project, "advised").len(), 2);
}

#[test]
fn clamp_restores_mandatory_step() {
    let (project, output) = research_with_advisor("[steps.tester]\nmandatory = true\n", &[], "No");
    output.assert_output_contains("mandatory-step: proposed no tester, forced tester");
    project.run_kova("status").assert_output_contains("○ tester");
}
