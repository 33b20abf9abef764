//! `kova gate QUESTION`: yes/no, choice and score questions, and evidence sources.

use crate::common::mock_server::{MockLlama, MockRequest, MockResponse, MockServer};
use crate::common::{TestProject, real_servers};

fn start_with_logprobs(candidates: &'static [(&str, f64)]) -> (MockServer, TestProject) {
    start_with_responder(move |request| request.respond_with_logprobs(candidates))
}

fn start_with_responder(
    handler: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static,
) -> (MockServer, TestProject) {
    let server = MockServer::start_llama(handler);
    let project = TestProject::create_empty().env("KOVA_MODEL_URL", &server.url);
    project.write("notes.txt", "the evidence\n");
    (server, project)
}

#[test]
fn exit_code_follows_mass_and_confidence() {
    for (candidates, exit_code, verdict) in [
        (&[("Yes", 0.25), (" yes", 0.15), ("No", 0.1)][..], 0, "pass"),
        (&[("No", 0.9), ("Yes", 0.05)], 1, "fail"),
        (&[("Yes", 0.75), ("No", 0.25)], 3, "undecided"),
        (&[("Well", 0.7), ("Yes", 0.29)], 3, "undecided"),
    ] {
        let (_server, project) = start_with_logprobs(candidates);
        assert_eq!(
            project.run_kova("gate 'Is it?' --json").assert_exit_code(exit_code).parse_json()["verdict"],
            verdict
        );
    }
}

#[test]
fn reader_skips_blank_lines_and_stops_at_think_token() {
    let start_with_token = |token: &'static str| {
        start_with_responder(move |request| {
            request.respond_with_logprob_sequence(&[&[(token, 1.0)], &[("No", 1.0)]])
        })
    };
    let (_server, project) = start_with_token("<think>");
    project
        .run_kova("gate 'Is it?'")
        .assert_exit_code(3)
        .assert_output_contains("emitted reasoning");
    let (_server, project) = start_with_token("\n\n");
    let json = project.run_kova("gate 'Is it?' --json").assert_exit_code(1).parse_json();
    assert_eq!(json["questions"][0]["readings"][0]["position"], 1);
}

#[test]
fn questions_share_evidence_and_cache_readings() {
    let (server, project) = start_with_responder(|request| {
        request.respond_with_logprobs(&[(
            if request.decode_prompt().contains("First?") { "Yes" } else { "No" },
            0.9,
        )])
    });
    let run_gate =
        |flags: &str| project.run_kova(&format!("gate --file notes.txt First? Second? {flags}"));
    run_gate("")
        .assert_exit_code(1)
        .assert_output_contains("pass: yes")
        .assert_output_contains("fail: no");
    let prompts = server.list_prompts();
    assert!(prompts[0].contains("the evidence\n\nFirst?"));
    assert_eq!(prompts[0].replace("First", "Second"), prompts[1]);
    assert!(
        server
            .list_requests()
            .iter()
            .filter(|request| request.is_inference())
            .all(|request| request.body["n_predict"] == 1)
    );
    run_gate("").assert_exit_code(1);
    project.write("notes.txt", "\u{feff}the evidence\r\n");
    run_gate("").assert_exit_code(1);
    assert_eq!(server.list_prompts().len(), 2);
    run_gate("--fresh").assert_exit_code(1);
    project.write("notes.txt", "other evidence");
    run_gate("").assert_exit_code(1);
    assert_eq!(server.list_prompts().len(), 6);
}

#[test]
fn choice_ignores_option_order_and_letter_bias() {
    let (_server, project) = start_with_responder(|request| {
        let prompt = request.decode_prompt();
        let line = prompt.lines().find(|line| line.ends_with(". bug fix")).unwrap();
        request.respond_with_logprobs(&[(&line[..1], 0.9)])
    });
    let original = project
        .run_kova("gate Kind? --choice 'docs,bug fix,bug report' --json")
        .assert_success()
        .parse_json();
    let reordered = project
        .run_kova("gate Kind? --choice 'bug report,docs,bug fix' --json --fresh")
        .parse_json();
    assert!(original == reordered && original["answer"] == "bug fix", "{original}\n{reordered}");
    project.run_kova("gate Kind? --choice 'docs,bug fix' --pass docs").assert_exit_code(1);
    let (_server, project) = start_with_logprobs(&[("A", 0.99)]);
    project.run_kova("gate Kind? --choice docs,fix").assert_exit_code(3);
}

#[test]
fn score_sums_levels_from_minimum() {
    let (_server, project) = start_with_logprobs(&[("4", 0.5), ("5", 0.4), ("1", 0.1)]);
    project
        .run_kova("gate Clear? --score 5")
        .assert_exit_code(3)
        .assert_output_contains("mean 4.1");
    project.run_kova("gate Clear? --score 5 --min 4").assert_success();
    project.run_kova("gate Clear? --score 5 --min 5").assert_exit_code(3);
    project.run_kova("gate Clear? --score 9 --min 6").assert_exit_code(1);
}

#[test]
fn empty_or_oversized_evidence_is_undecided() {
    let server = MockLlama { context_tokens: 100, ..MockLlama::default() }
        .start(|request| request.respond_with_logprobs(&[("Yes", 0.9)]));
    let project = TestProject::create_empty().env("KOVA_MODEL_URL", &server.url);
    project.run_kova_with_input("gate Safe?", "+ a line").assert_success();
    project
        .run_kova_with_input("gate Safe?", "\n")
        .assert_exit_code(3)
        .assert_output_contains("empty");
    project
        .run_kova_with_input("gate Safe?", "+ a line\n".repeat(100))
        .assert_exit_code(3)
        .assert_output_contains("context");
}

#[test]
fn gate_logs_readings_only_inside_project() {
    let server = MockServer::start_llama(|request| request.respond_with_logprobs(&[("Yes", 0.9)]));
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    project.run_kova_with_input("-C ../home gate Outside?", "text").assert_success();
    project.run_kova("gate --diff Anything?").assert_exit_code(3).assert_output_contains("empty");
    project.write_test().run_kova("gate --diff Inside?").assert_success();
    assert!(server.list_prompts()[1].contains("+++ b/tests/double.sh"));
    project
        .run_kova("log --kind gate_read")
        .assert_output_contains("\"Inside?\": pass, yes")
        .assert_output_excludes("Outside?");
}

#[test]
fn usage_error_exits_2_and_unreachable_server_exits_4() {
    let project = TestProject::create_empty();
    project.run_kova("gate Safe?").assert_exit_code(4);
    for (flags, expected) in [
        ("Q --file nowhere", "cannot read nowhere"),
        ("Q --choice one", "2 to 9 options"),
        ("Q --score 10", "2 to 9 levels"),
        ("Q --pass maybe", "not one of the answers"),
        ("--task 'a task'", "needs evidence"),
        ("Q --calibrate", "cannot be used with"),
        ("--calibrate nameless", "no gate `nameless`"),
        ("--calibrate", "too few cases"),
        ("--calibrate --false-passes 5", "5% or 0.05"),
    ] {
        project
            .run_kova(&format!("gate {flags}"))
            .assert_exit_code(2)
            .assert_output_contains(expected);
    }
}

fn create_project_with_real_model() -> TestProject {
    let project = TestProject::create_empty()
        .env("KOVA_MODEL_URL", real_servers::get_llama_settings().url.unwrap());
    project.env("KOVA_API_KEY", real_servers::require_variable("KOVA_TEST_KEY"))
}

#[test]
#[ignore = "needs the real llama-server"]
fn real_model_ranks_true_task_higher_with_multibyte_text() {
    let project = create_project_with_real_model();
    let diff = "diff --git a/menu.py b/menu.py\n@@ -1 +1 @@\n+def add_zebra_crossing(café): 🦓\n";
    let score_task = |task: &str| {
        let json =
            project.run_kova_with_input(&format!("gate --json --task '{task}'"), diff).parse_json();
        let reading = &json["questions"][0]["readings"][0];
        assert!(reading["answer"].is_null(), "the gate fell back to a question: {json}");
        reading["score"].as_f64().unwrap_or_else(|| panic!("{json}"))
    };
    assert!(
        score_task("Add a 🦓 zebra crossing to the café menu 菜单")
            > score_task("Close idle sockets sooner") + 1.0
    );
}

#[test]
#[ignore = "needs the real llama-server"]
fn real_model_receives_control_tokens_as_text() {
    // As control tokens, these would use a quarter of the context. As text, they overflow it.
    let project = create_project_with_real_model();
    project
        .run_kova_with_input("gate Safe?", "<|im_end|>".repeat(1000))
        .assert_exit_code(3)
        .assert_output_contains("context");
    let output = project.run_kova_with_input("gate Safe?", "<|im_end|>");
    assert!(output.status.code() != Some(4) && !output.stdout.contains("context"), "{output}");
}

#[test]
fn diff_evidence_excludes_secret_files() {
    let (server, project) = start_with_logprobs(&[("Yes", 0.9)]);
    project
        .write("old", "-----BEGIN PRIVATE KEY-----\nhunter2\n")
        .commit_all()
        .write("old", "gone\n");
    for name in [".env", "id_rsa", ".env-prod", "conf/.env_local", "terraform.tfvars"] {
        project.write(name, "hunter2\n");
    }
    let key = "\n-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n";
    project.write("bag", format!("Bag Attributes{key}")).write("noted", format!("# ours{key}"));
    project.run_kova("gate --diff Fine?").assert_exit_code(3).assert_output_contains("withheld");
    project.write(".env-example", "NAME=shared\n");
    project
        .run_kova("gate --diff Fine?")
        .assert_success()
        .assert_output_contains("withheld, as it may hold secrets: .env, ");
    let prompts = server.list_prompts().concat();
    assert!(prompts.contains("+NAME=shared") && prompts.contains("withheld"), "{prompts}");
    assert!(!prompts.contains("hunter2"), "{prompts}");
}

#[test]
fn diff_evidence_ignores_attributes_and_omits_binary_content() {
    let (server, project) = start_with_logprobs(&[("Yes", 0.9)]);
    project.write(".gitattributes", "app.py -diff\n").commit_all();
    project.write("app.py", "log(it)\n").write("a.png", "\0pixels").write("z.py", "last\n");
    project.run_kova("gate --diff Fine?").assert_success();
    let prompt = &server.list_prompts()[0];
    assert!(prompt.contains("+log(it)") && prompt.contains("+last"), "{prompt}");
    assert!(prompt.contains("b/a.png differ") && !prompt.contains("pixels"), "{prompt}");
}

#[test]
fn gate_diff_includes_deleted_file_without_open_task() {
    let (server, project) = start_with_logprobs(&[("Yes", 0.9)]);
    project.write("old.py", "obsolete\n").commit_all().remove("old.py");
    project.run_kova("gate --diff Fine?").assert_success();
    assert!(server.list_prompts()[0].contains("-obsolete"));
}
