//! `kova gate --calibrate`, and the effect of a stored calibration on later readings.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::common::TestProject;
use crate::common::mock_server::{MockLlama, MockRequest, MockResponse, MockServer};
use crate::common::scoring::score_by_shared_words;
use crate::common::shell_project::{CONFIG_PATH, PLAN, SOURCE_PATH};

const CALIBRATE_COMMAND: &str = "gate --calibrate --cases cases.jsonl";

/// Always answers Yes, with a higher probability when that answer is correct.
fn respond_with_yes_bias(request: &MockRequest) -> MockResponse {
    let p_yes = if request.decode_prompt().contains("sound") { 0.99 } else { 0.9 };
    request.respond_with_logprobs(&[("Yes", p_yes), ("No", 1.0 - p_yes)])
}

fn create_project_with_cases(server: &MockServer, pair_count: usize) -> TestProject {
    let format_case = |index: usize| {
        let (answer, word) = [(true, "sound"), (false, "rotten")][index % 2];
        format!(
            "{}\r\n",
            json!({ "evidence": format!("{word} {index}"), "question": "Good?", "answer": answer })
        )
    };
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    project.write(
        "cases.jsonl",
        format!("\u{feff}{}", (0..2 * pair_count).map(format_case).collect::<String>()),
    );
    project
}

#[test]
fn calibration_corrects_bias_per_model_and_gate() {
    let server = MockServer::start_llama(respond_with_yes_bias);
    let project = create_project_with_cases(&server, 59);
    let run_gate =
        |project: &TestProject, evidence| project.run_kova_with_input("gate Fine?", evidence);
    run_gate(&project, "rotten").assert_success();
    project
        .run_kova(CALIBRATE_COMMAND)
        .assert_success()
        .assert_output_contains("within 5.0%")
        .assert_output_contains("█")
        .assert_output_contains("0 of 59");
    run_gate(&project, "rotten").assert_exit_code(1).assert_output_contains("calibrated");
    run_gate(&project, "sound").assert_success();
    let other_server =
        MockLlama { name: "other.gguf", ..MockLlama::default() }.start(respond_with_yes_bias);
    let project = project.env("KOVA_MODEL_URL", &other_server.url);
    run_gate(&project, "rotten").assert_success().assert_output_excludes("calibrated");
    let project = project.env("KOVA_MODEL_URL", &server.url);
    run_gate(project.append(CONFIG_PATH, "[gate]\nmass_floor = 0.4\n"), "rotten")
        .assert_success()
        .assert_output_excludes("calibrated");
}

#[test]
fn calibration_is_not_stored_with_too_few_cases() {
    let server = MockServer::start_llama(respond_with_yes_bias);
    let project = create_project_with_cases(&server, 58);
    project
        .append("cases.jsonl", r#"{"evidence": "rotten 1", "question": "Good?", "answer": "no"}"#);
    project
        .run_kova(CALIBRATE_COMMAND)
        .assert_exit_code(3)
        .assert_output_contains("needs 59 that should not pass, and there are 58");
    project.run_kova_with_input("gate Fine?", "sound").assert_output_excludes("calibrated");
    project.run_kova(&format!("{CALIBRATE_COMMAND} --false-passes 10%")).assert_success();
}

#[test]
fn chance_level_calibration_makes_gate_undecided() {
    let server = MockServer::start_llama(|request| {
        request.respond_with_logprobs(&[(
            if request.decode_prompt().contains("Good?") { "Yes" } else { "No" },
            0.9,
        )])
    });
    let project = create_project_with_cases(&server, 10);
    project.append(CONFIG_PATH, "[gates.g]\nphase = 'verification'\nquestion = 'Good?'\n");
    project.start_task(PLAN).assert_success();
    project.run_kova("advance").assert_success();
    project.run_kova("check").assert_success();
    project
        .run_kova("gate --calibrate g")
        .assert_exit_code(2)
        .assert_output_contains("--cases FILE");
    project
        .run_kova("gate --calibrate g --cases cases.jsonl")
        .assert_exit_code(1)
        .assert_output_contains("no better than chance");
    project
        .run_kova("check")
        .assert_exit_code(3)
        .assert_output_contains("no better than chance")
        .assert_output_contains("kova sign g");
    project.run_kova(CALIBRATE_COMMAND).assert_exit_code(1);
    project
        .run_kova_with_input("gate Bad? --pass no", "text")
        .assert_exit_code(3)
        .assert_output_contains("no better than chance");
}

#[test]
fn interrupted_calibration_resumes() {
    let request_count = AtomicUsize::new(0);
    let server = MockServer::start_llama(move |request| {
        match request_count.fetch_add(1, Ordering::SeqCst) {
            6 => MockResponse::from_error(400, "stopped"),
            _ => respond_with_yes_bias(request),
        }
    });
    let project = create_project_with_cases(&server, 5);
    project.run_kova(CALIBRATE_COMMAND).assert_exit_code(4);
    project.run_kova(CALIBRATE_COMMAND).assert_exit_code(3);
    assert_eq!(server.list_prompts().len(), 11);
}

#[test]
fn invalid_case_error_has_line_number() {
    let server = MockServer::start_llama(respond_with_yes_bias);
    let project = create_project_with_cases(&server, 1);
    project.append("cases.jsonl", r#"{"evidence": "x", "question": "Good?", "answer": "maybe"}"#);
    project
        .run_kova(CALIBRATE_COMMAND)
        .assert_exit_code(2)
        .assert_output_contains("cases.jsonl, line 3: `maybe`");
}

#[test]
fn history_calibration_enables_fit_rejection() {
    let server = MockServer::start_llama(score_by_shared_words);
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    project.append(CONFIG_PATH, "[gates.change-fits]\nphase = 'implementation'\n").commit_all();
    project.write(".env", "hunter2\n").commit_all().remove(".env");
    project.run_git("commit --all --message 'Remove the old settings'");
    for index in 10..24 {
        project.append("README.md", &format!("widget{index} gadget{index} gizmo{index}\n"));
        project.run_git(&format!(
            "commit --all --message 'Add widget{index} gadget{index} gizmo{index} (#7)'"
        ));
    }
    let json = project
        .run_kova("gate --calibrate --false-passes 20% --json")
        .assert_success()
        .parse_json();
    assert!(json["auc"]["value"] == 1.0 && json["false_passes"]["of"] == 14, "{json}");
    assert!(!server.list_prompts().concat().contains("hunter2"));
    project.start_task(PLAN).assert_success();
    project.advance_to(kova::pipeline::Phase::Implementation).write_code();
    project
        .append(SOURCE_PATH, "# double any number\n")
        .run_kova("check")
        .assert_success()
        .assert_output_contains("calibrated");
    let json = project
        .run_kova("gate --diff --task 'parse dates' --json")
        .assert_exit_code(1)
        .parse_json();
    assert!(json["score"].is_number() && json["confidence"].is_null(), "{json}");
    // Both tasks exceed the threshold, but an old commit subject scores higher than the second.
    project.append(SOURCE_PATH, "# widget12 gadget12 gizmo12 sprocket flywheel ratchet pinion\n");
    project
        .run_kova("gate --diff --task 'sprocket flywheel ratchet pinion'")
        .assert_success()
        .assert_output_contains("ahead of all 3");
    let output = project.run_kova("gate --diff --task 'sprocket flywheel'").assert_exit_code(3);
    output.assert_output_contains("not ahead of the decoy \"Add widget12 gadget12 gizmo12\"");
}

#[test]
fn calibration_excludes_unreadable_cases() {
    let server =
        MockLlama { context_tokens: 200, ..MockLlama::default() }.start(respond_with_yes_bias);
    let project = create_project_with_cases(&server, 14);
    let run_calibration = || project.run_kova(&format!("{CALIBRATE_COMMAND} --false-passes 20%"));
    run_calibration().assert_success().assert_output_excludes("could not be read");
    let long_text = "long ".repeat(400);
    project.replace("cases.jsonl", "rotten ", &long_text).replace(
        "cases.jsonl",
        &format!("{long_text}1\""),
        "rotten\"",
    );
    run_calibration()
        .assert_exit_code(3)
        .assert_output_contains("13 of 28 cases could not be read")
        .assert_output_contains("there are 1;");
    project.replace("cases.jsonl", "sound", &long_text).replace(
        "cases.jsonl",
        "rotten",
        &long_text,
    );
    run_calibration()
        .assert_exit_code(3)
        .assert_output_contains("28 of 28")
        .assert_output_contains("context")
        .assert_output_excludes("NaN");
    project
        .run_kova_with_input("gate Fine?", "sound")
        .assert_success()
        .assert_output_contains("calibrated");
}

#[test]
fn shared_calibration_mirrors_and_passes_only_given_answer() {
    let server = MockServer::start_llama(|request| {
        let keywords = [("certain", 0.9), ("sound", 0.02), ("", 0.001)];
        let p_yes = keywords
            .iter()
            .find(|(keyword, _)| request.decode_prompt().contains(keyword))
            .unwrap()
            .1;
        request.respond_with_logprobs(&[("Yes", p_yes), ("No", 1.0 - p_yes)])
    });
    let project = create_project_with_cases(&server, 14);
    project.run_kova(&format!("{CALIBRATE_COMMAND} --false-passes 20%")).assert_success();
    for (evidence, yes_exit_code, no_exit_code) in
        [("certain", 0, 1), ("sound", 3, 1), ("rotten", 1, 0)]
    {
        project.run_kova_with_input("gate Other?", evidence).assert_exit_code(yes_exit_code);
        project
            .run_kova_with_input("gate Other? --pass no", evidence)
            .assert_exit_code(no_exit_code)
            .assert_output_contains("calibrated");
    }
}

#[test]
fn calibrated_gate_applies_threshold_to_control() {
    let server = MockServer::start_llama(|request| {
        let prompt = request.decode_prompt();
        let p_yes = if prompt.contains("Good?") && !prompt.contains("rotten") { 0.99 } else { 0.7 };
        request.respond_with_logprobs(&[("Yes", p_yes), ("No", 1.0 - p_yes)])
    });
    let project = create_project_with_cases(&server, 14);
    project.append(CONFIG_PATH, "[gates.g]\nphase = 'verification'\nquestion = 'Good?'\n");
    project.start_task(PLAN).assert_success();
    project.run_kova("advance").assert_success();
    project.run_kova("check").assert_exit_code(3).assert_output_contains("chocolate cake");
    project.run_kova("gate --calibrate g --cases cases.jsonl --false-passes 20%").assert_success();
    project.run_kova("check").assert_success();
}

#[test]
fn reading_cache_evicts_oldest_and_retains_calibration_readings() {
    let server = MockServer::start_llama(respond_with_yes_bias);
    let project = create_project_with_cases(&server, 300);
    let directory = project.resolve_path(".kova/cache/readings");
    project.write(".kova/cache/readings/old", "");
    let old_file = std::fs::File::open(directory.join("old")).unwrap();
    old_file.set_modified(std::time::UNIX_EPOCH).unwrap();
    for index in 0..20_000 {
        std::fs::hard_link(directory.join("old"), directory.join(index.to_string())).unwrap();
    }
    project.run_kova(CALIBRATE_COMMAND).assert_success();
    assert!((15_000..=15_600).contains(&directory.read_dir().unwrap().count()));
    project.run_kova(CALIBRATE_COMMAND).assert_success();
    assert_eq!(server.list_prompts().len(), 600);
}
