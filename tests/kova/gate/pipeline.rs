//! Gates in the pipeline: their evidence, and the controls that stop a guessing model from passing.

use std::sync::atomic::{AtomicUsize, Ordering};

use kova::pipeline::Phase;

use crate::common::TestProject;
use crate::common::mock_server::{MockRequest, MockResponse, MockServer};
use crate::common::scoring::{score_always_positive, score_by_shared_words};
use crate::common::shell_project::{CONFIG_PATH, PLAN, TASK};

const TASK_QUESTION: &str = "question = 'Would this plan accomplish the task?'";

/// Creates a task in `phase`, with that phase's changes written and one gate, `g`, set by `keys`.
fn create_project_with_gate(
    phase: Phase,
    keys: &str,
    handler: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static,
) -> (MockServer, TestProject) {
    let server = MockServer::start_llama(handler);
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    project.append(
        CONFIG_PATH,
        &format!("[gates.g]\nphase = '{phase}'\n{}\n", keys.replace("; ", "\n")),
    );
    project.start_task(PLAN).assert_success();
    project.advance_to(phase);
    if phase == Phase::Implementation {
        project.write_code();
    }
    (server, project)
}

/// Responds with `answers[0]` if the prompt contains `keyword`, and otherwise with `answers[1]`.
fn respond_by_keyword(
    keyword: &'static str,
    answers: [&'static str; 2],
) -> impl Fn(&MockRequest) -> MockResponse {
    move |request| {
        request.respond_with_logprobs(&[(
            answers[usize::from(!request.decode_prompt().contains(keyword))],
            0.95,
        )])
    }
}

#[test]
fn constant_answer_passes_no_gate() {
    for (keys, answer) in [
        ("", "Yes"),
        (TASK_QUESTION, "Yes"),
        ("question = 'Is it tidy?'", "Yes"),
        ("question = 'Is it risky?'; pass = ['no']", "No"),
        ("question = 'Risk?'; choice = ['low', 'high']; pass = ['low']", "A"),
        ("question = 'Clear?'; score = 5; min = 4", "5"),
    ] {
        let (_server, project) =
            create_project_with_gate(Phase::Verification, keys, move |request| {
                request.respond_with_logprobs(&[(answer, 0.99)])
            });
        project
            .run_kova("advance --check")
            .assert_exit_code(3)
            .assert_output_contains("kova sign g");
        project
            .assert_phase_status("verification", "failed")
            .run_kova("sign g --reason 'read it'")
            .assert_success();
    }
}

#[test]
fn gate_passes_when_model_rejects_controls() {
    for (keys, keyword, answers) in [
        ("", TASK, ["Yes", "No"]),
        (TASK_QUESTION, "Task: double a number", ["Yes", "No"]),
        ("question = 'Is it tidy?'", "tidy", ["Yes", "No"]),
        ("question = 'Is it risky?'; pass = ['no']", "risky", ["No", "Yes"]),
        ("question = 'Does any background task log?'; pass = ['no']", "background", ["No", "Yes"]),
        ("question = 'Clear?'; score = 5; min = 4", "Clear?", ["5", "1"]),
    ] {
        let (_server, project) = create_project_with_gate(
            Phase::Verification,
            keys,
            respond_by_keyword(keyword, answers),
        );
        project.run_kova("advance --check").assert_success();
        let log = project.run_kova("log --kind gate_read --json").parse_json_lines();
        let controls: Vec<_> =
            log.iter().map(|event| event["reading"]["control"] == true).collect();
        assert_eq!(controls, [false, true, true, true, true], "{keys}");
    }
}

#[test]
fn negative_answer_fails_phase() {
    let (_server, project) =
        create_project_with_gate(Phase::Verification, TASK_QUESTION, |request| {
            request.respond_with_logprobs(&[("No", 0.9)])
        });
    project.run_kova("advance --check").assert_exit_code(1).assert_output_contains("kova sign g");
}

#[test]
fn fit_passes_only_above_every_decoy() {
    let (_server, project) =
        create_project_with_gate(Phase::Implementation, "", score_by_shared_words);
    project
        .run_kova("check")
        .assert_success()
        .assert_output_contains("ahead of all 19 decoy tasks");
    project.append("README.md", "Remove unused function\n");
    project
        .run_kova("check")
        .assert_exit_code(3)
        .assert_output_contains("not ahead of the decoy \"Remove an unused function\"");
}

#[test]
fn constant_positive_fit_is_undecided() {
    let (_server, project) =
        create_project_with_gate(Phase::Implementation, "", score_always_positive);
    project.run_kova("check").assert_exit_code(3).assert_output_contains("not ahead of the decoy");
}

#[test]
fn decoys_exclude_task_commits() {
    let (_server, project) =
        create_project_with_gate(Phase::Implementation, "", score_by_shared_words);
    project.run_git("commit --all --message 'double double and double again'");
    project.assert_task_finishes();
}

#[test]
fn plan_fit_evidence_excludes_goal() {
    let (server, project) =
        create_project_with_gate(Phase::Verification, "", score_by_shared_words);
    project.run_kova("check").assert_output_contains("fit ");
    let prompt = server.list_prompts().pop().unwrap();
    assert!(prompt.contains("a function that doubles") && !prompt.contains("prints 8"), "{prompt}");
    assert!(!prompt.contains("Double a number"), "{prompt}");
}

#[test]
fn gate_reads_current_file_content() {
    let keys = "question = 'Tidy?'; on = { files = ['src/**'] }";
    let (server, project) = create_project_with_gate(
        Phase::Implementation,
        keys,
        respond_by_keyword("Tidy?", ["Yes", "No"]),
    );
    project.assert_task_finishes();
    let prompt = &server.list_prompts()[0];
    assert!(prompt.contains("File src/math.sh:\nadd()") && prompt.contains("double()"), "{prompt}");
}

#[test]
fn gate_reads_output_of_cached_check() {
    let keys =
        "question = 'Calm?'; on = { check = 'report' }; [checks.report]; run = 'echo all quiet'";
    let (_server, project) = create_project_with_gate(
        Phase::Verification,
        keys,
        respond_by_keyword("quiet\n\nCalm?", ["Yes", "No"]),
    );
    project.run_kova("check").assert_success();
    project.run_kova("advance --check").assert_success();
}

#[test]
fn gate_requires_all_controls_and_reports_failed_control() {
    for (keys, control) in
        [("question = 'Tidy?'", "a love poem"), (TASK_QUESTION, "control \"Task: ")]
    {
        let request_count = AtomicUsize::new(0);
        let (server, project) =
            create_project_with_gate(Phase::Verification, keys, move |request| {
                request.respond_with_logprobs(&[(
                    ["Yes", "No"][request_count.fetch_add(1, Ordering::SeqCst) % 2],
                    0.99,
                )])
            });
        project.run_kova("check").assert_exit_code(3).assert_output_contains(control);
        assert_eq!(server.list_prompts().len(), 3);
    }
}

#[test]
fn gate_evidence_excludes_secret_files() {
    for on in ["'diff'", "{ files = ['src/**', 'docs/**'] }"] {
        let keys = format!("question = 'Tidy?'; on = {on}");
        let (server, project) = create_project_with_gate(
            Phase::Implementation,
            &keys,
            respond_by_keyword("Tidy?", ["Yes", "No"]),
        );
        project.write("docs/deploy.md", "-----BEGIN PRIVATE KEY-----\nhunter2\n");
        project
            .run_kova("check")
            .assert_output_contains("withheld, as it may hold secrets: docs/deploy.md");
        let prompts = server.list_prompts().concat();
        assert!(prompts.contains("double()") && !prompts.contains("hunter2"), "{prompts}");
    }
}

#[test]
fn truncated_check_output_is_undecided() {
    let keys = "question = 'Calm?'; on = { check = 'report' }; [checks.report]; run = 'seq 200000'";
    let (server, project) = create_project_with_gate(
        Phase::Verification,
        keys,
        respond_by_keyword("Calm?", ["Yes", "No"]),
    );
    project
        .run_kova("check")
        .assert_exit_code(3)
        .assert_output_contains("`report` was truncated")
        .assert_output_contains("kova sign g");
    assert!(server.list_prompts().is_empty());
}

#[test]
fn gate_reads_complete_output_containing_truncation_marker() {
    let check = r#"[checks.report]; run = "echo '[… 9 bytes truncated …]'""#;
    let keys = format!("question = 'Calm?'; on = {{ check = 'report' }}; {check}");
    let (server, project) = create_project_with_gate(Phase::Verification, &keys, |request| {
        request.respond_with_logprobs(&[("No", 0.99)])
    });
    project.run_kova("check").assert_exit_code(1);
    assert!(server.list_prompts().concat().contains("[… 9 bytes truncated …]"));
}

#[test]
fn signature_covers_only_gate_evidence() {
    let keys = "question = 'Tidy?'; on = { files = ['README.md'] }";
    let (_server, project) = create_project_with_gate(Phase::Verification, keys, |request| {
        request.respond_with_logprobs(&[("No", 0.99)])
    });
    project.run_kova("sign g --reason 'read it'").assert_success();
    project
        .append(CONFIG_PATH, "threshold = 0.9\n")
        .run_kova("amend --reason stricter")
        .assert_success();
    project.run_kova("check").assert_success().assert_output_contains("signed");
    project
        .replace(CONFIG_PATH, "README.md", "src/")
        .run_kova("amend --reason wider")
        .assert_success();
    project.run_kova("check").assert_exit_code(1).assert_output_excludes("signed");
}
