//! Secret redaction in the command output that reaches prompts, agents, reports and the event log.

use kova::pipeline::Phase;
use serde_json::json;

use crate::common::mock_server::{MockResponse, MockServer};
use crate::common::shell_project::{CONFIG_PATH, PLAN};
use crate::common::{CommandOutput, TestProject};

/// No project file contains any of these contiguously.
const SECRET_FRAGMENTS: [&str; 6] =
    ["q8Zr2LmX", "T4wk9Pd3", "MIIEvQIB", "Kj8sLq2w", "line-two", "Pw5-alone"];
const NON_SECRET_TEXTS: [&str; 2] = ["token = \"expected-test-token\"", "user postgres"];

const SECRET_PRINTING_SCRIPT: &str = r#"
x() { printf "$@"; }
x 'GITHUB_TOKEN is \033[31mghp_q8Zr%s0vB7nT4wq5Zr2LmY0vB7nT4wq7Zs2\n' 2LmX
x -- '-----BEGIN PRIVATE KEY-----\nMIIE%sADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n' vQIB
x 'Kj8s%sVJTUt9Us8cKjMzEfYyjiWA4R4M2bS1GB4t7NXp98C3SC\nQw==\n-----END PRIVATE KEY-----\n' Lq2w
x 'E   -----BEGIN RSA PRIVATE KEY-----\nE   MIIE%sADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\n' vQIB
x 'E   Kj8s%sQw==\nE   -----END RSA PRIVATE KEY-----\n' Lq2w
x '+ API_TOKEN=T4wk%sZr2Lm0vB7 run postgres://app:T4wk%sZr2L@localhost/app\n' 9Pd3 9Pd3
x 'token = "expected-test-token", user postgres\n'
echo "$GIT_SIGNING_KEY" | sed 's/^/> /'
echo "$DATABASE_URL" | cut -d: -f3 | cut -d@ -f1
x 'error: Failed to fetch https://bot:T4wk%sZr2L@registry.example.com/a\n' 9Pd3
exit $1
"#;

fn create_secret_printing_project(status: u8, config: &str) -> TestProject {
    let project = TestProject::create_shell_project()
        .env("GIT_SIGNING_KEY", "the line-one\nthe line-two")
        .env("DATABASE_URL", "postgres://app:Pw5-alone@db/app")
        .env("OTHER_URL", "postgres://postgres:postgres@db/app");
    project.write_user_config("[allow]\nenv = ['GIT_SIGNING_KEY', 'DATABASE_URL']\n");
    project.write("noisy.sh", SECRET_PRINTING_SCRIPT).write(".gitignore", "out/\n");
    project.append(CONFIG_PATH, &format!("[checks.noisy]\nrun = 'sh noisy.sh {status}'\n{config}"));
    project.commit_all().start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation).write_code();
    project
}

#[track_caller]
fn assert_no_secrets(text: &str) {
    assert!(SECRET_FRAGMENTS.iter().all(|secret| !text.contains(secret)), "{text}");
}

#[track_caller]
fn assert_only_secrets_redacted(text: &str) {
    assert_no_secrets(text);
    assert!(
        NON_SECRET_TEXTS.iter().all(|expected| text.replace('\\', "").contains(expected)),
        "{text}"
    );
}

fn read_log_and_state(project: &TestProject) -> String {
    project.read(".kova/events.jsonl") + &project.read(".kova/state.json")
}

#[test]
fn failure_output_redacts_secrets() {
    let project = create_secret_printing_project(1, "");
    let stop = json!({ "hook_event_name": "Stop" });
    let call = json!({ "id": 1, "method": "tools/call", "params": { "name": "check" } });
    for output in [
        project.run_kova("check"),
        project.run_kova("check --json"),
        project.run_kova_with_input("hook run claude", stop.to_string()),
        project.run_kova_with_input("mcp", call.to_string()),
    ] {
        assert_only_secrets_redacted(&output.to_string());
    }
    assert!(read_log_and_state(&project).contains("Failed to fetch https://bot:***@"));
    assert_no_secrets(&read_log_and_state(&project));
}

#[test]
fn streamed_and_logged_output_redact_secrets() {
    for status in [0, 1] {
        let project = create_secret_printing_project(status, "");
        let output = project.run_kova("check noisy --verbose").assert_exit_code(status.into());
        assert_only_secrets_redacted(&output.stderr);
        for arguments in ["log --output noisy", "log --output noisy --json"] {
            assert_only_secrets_redacted(&project.run_kova(arguments).assert_success().stdout);
        }
        let saved = project.read(".kova/cache/output/noisy.txt");
        assert!(!saved.contains("line-two") && !saved.contains("Pw5-alone"), "{saved}");
    }
}

#[test]
fn gate_evidence_redacts_secrets() {
    let server = MockServer::start_llama(|request| request.respond_with_logprobs(&[("No", 0.99)]));
    let gate = "[gates.g]\nphase = 'implementation'\non = { check = 'noisy' }\nquestion = 'Calm?'";
    let project = create_secret_printing_project(0, gate).env("KOVA_MODEL_URL", &server.url);
    project.run_kova("check").assert_exit_code(1);
    assert_only_secrets_redacted(&server.list_prompts().concat());
    assert_no_secrets(&read_log_and_state(&project));
}

#[test]
fn worker_prompt_redacts_check_and_worker_secrets() {
    let script = "mkdir -p out; cat >> out/briefs; echo $VENDOR_KEY $REGION; false";
    let project = create_secret_printing_project(1, "").with_program("agent", script);
    let config = "[allow]\nenv = ['GIT_SIGNING_KEY', 'DATABASE_URL']\n[workers.agent]\n\
                  env = { VENDOR_KEY = 'vendors-own', REGION = 'far-north' }\n";
    project.write_user_config(config);
    project
        .run_kova("run --worker agent --yes")
        .assert_exit_code(1)
        .assert_output_excludes("vendors-own");
    let prompts = project.read("out/briefs");
    assert_only_secrets_redacted(&prompts);
    assert!(prompts.contains("[VENDOR_KEY redacted] far-north"), "{prompts}");
    assert_no_secrets(&read_log_and_state(&project));
}

#[test]
fn worker_file_list_excludes_private_keys() {
    let project = TestProject::create_shell_project()
        .with_program("agent", "mkdir -p out; echo \"$@\" > out/files");
    project.write(".gitignore", "out/\n");
    project.write("src/deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n");
    project.write("src/pem.sh", "grep -- '-----BEGIN OPENSSH PRIVATE KEY-----'\n").commit_all();
    project
        .start_task(&PLAN.replace("## Changes", "## Changes\n- `src/deploy`, `src/pem.sh` move."));
    project.run_kova("run --worker 'agent {files}' --yes");
    assert_eq!(project.read("out/files"), "./src/math.sh ./src/pem.sh\n");
}

fn run_gate_with_server_error(key: &str, status: u16, body: &'static str) -> CommandOutput {
    let server = MockServer::start_llama(move |_| MockResponse::from_status(status, body));
    TestProject::create_shell_project()
        .env("KOVA_MODEL_URL", &server.url)
        .env("KOVA_API_KEY", key)
        .run_kova("gate Fine?")
}

#[test]
fn server_error_redacts_escaped_api_key() {
    for body in [r#"{"error":"no sk\/own\u002bkey"}"#, r#"{"reason":"no sk\/own+key"}"#] {
        run_gate_with_server_error("sk/own+key", 401, body)
            .assert_exit_code(4)
            .assert_output_contains("no <key>")
            .assert_output_excludes("+key");
    }
}

#[test]
fn short_api_key_redaction_preserves_error_text() {
    let body = r#"{"error":"key 'x': the request exceeds the context size"}"#;
    run_gate_with_server_error("x", 400, body)
        .assert_exit_code(3)
        .assert_output_contains("does not fit")
        .assert_output_contains("'<key>': the request exceeds");
}

#[test]
fn saved_output_redacts_secrets() {
    let project = create_secret_printing_project(1, "");
    project
        .run_kova("check noisy")
        .assert_exit_code(1)
        .assert_output_excludes("the full output is in");
    project.replace("noisy.sh", "exit $1", "seq 100; exit $1");
    project
        .run_kova("check noisy")
        .assert_exit_code(1)
        .assert_output_contains("the full output is in .kova/cache/output/noisy.txt");
    assert_only_secrets_redacted(&project.read(".kova/cache/output/noisy.txt"));
}
