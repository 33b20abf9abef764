//! `KOVA_LOG`: traced events, filters and secret redaction.

use crate::common::TestProject;
use crate::common::mock_server::MockServer;
use crate::common::shell_project::CONFIG_PATH;

#[track_caller]
fn assert_event(stderr: &str, parts: &[&str]) {
    let is_match = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(stderr.lines().any(is_match), "no event contains {parts:?}\n{stderr}");
}

#[test]
fn log_shows_git_calls_commands_and_cache_decisions() {
    let project = TestProject::create_shell_project().env("KOVA_LOG", "1");
    let output = project.run_kova("check --json").assert_success();
    assert_eq!(output.parse_json()["verdict"], "pass");
    assert_event(&output.stderr, &["kova::repo::git", "duration="]);
    assert_event(&output.stderr, &["command ended", "run-tests.sh", "duration="]);
    assert_event(&output.stderr, &["command cache", "test", "miss", "duration="]);
    assert_event(
        &project.run_kova("check").assert_success().stderr,
        &["command cache", "test", "hit"],
    );
}

#[test]
fn log_shows_http_requests_without_api_key() {
    let server = MockServer::start_llama(|request| {
        request.respond_with_logprobs(&[("Yes", 0.9), ("No", 0.1)])
    });
    let project = TestProject::create_empty()
        .env("KOVA_LOG", "debug")
        .env("KOVA_MODEL_URL", &server.url)
        .env("KOVA_API_KEY", "key-q8Zr2LmX0v");
    let output = project.run_kova("gate 'Is water wet?'").assert_output_excludes("q8Zr2LmX0v");
    assert_event(&output.stderr, &["http request", &server.url, "200", "duration="]);
}

#[test]
fn log_redacts_secrets_in_arguments() {
    let project = TestProject::create_shell_project()
        .env("KOVA_LOG", "debug")
        .env("DEPLOY_TOKEN", "plain-words");
    let command = "true db://app:short@host plain-words ghp_q8Zr2LmX0vB7nT4wq5Zr2LmY0vB7nT4wq7Zs2 \
        --password=hunter2 --api-key hunter3 -H \"Authorization: Bearer hunter4\" --verbose";
    project.append(CONFIG_PATH, &format!("[checks.deploy]\nrun = '{command}'\n"));
    let stderr = project.run_kova("check deploy").assert_success().stderr;
    let events: String = stderr.lines().filter(|line| line.contains("DEBUG")).collect();
    assert_event(&events, &["command ended", "db://***@host", "--verbose"]);
    for secret in ["short", "plain-words", "q8Zr2LmX", "hunter"] {
        assert!(!events.contains(secret), "{secret} in {events}");
    }
}

#[test]
fn log_redacts_escaped_secret_in_git_arguments() {
    let secret = r#"ab"cd\ef12345"#;
    let project =
        TestProject::create_shell_project().env("KOVA_LOG", "1").env("DB_PASSWORD", secret);
    let stderr = project.run_kova(&format!("verify '{secret}'")).assert_exit_code(2).stderr;
    let events: String = stderr.lines().filter(|line| line.contains("DEBUG")).collect();
    assert!(events.contains("[DB_PASSWORD redacted]") && !events.contains("ef12345"), "{events}");
}

#[test]
fn log_does_not_invalidate_cached_pass() {
    let project = TestProject::create_shell_project();
    project.run_kova("check").assert_success();
    let output = project.env("KOVA_LOG", "1").run_kova("check --json").assert_success();
    assert_eq!(output.parse_json()["checks"][1]["cached"], true);
}

#[test]
fn log_applies_filter_and_is_off_by_default() {
    let project = TestProject::create_shell_project();
    project.run_kova("check --fresh").assert_success().assert_output_excludes("DEBUG");
    let project = project.env("KOVA_LOG", "kova::sandbox=debug");
    project
        .run_kova("check --fresh")
        .assert_success()
        .assert_output_contains("command ended")
        .assert_output_excludes("command cache");
    project
        .env("KOVA_LOG", "kova=loud")
        .run_kova("status")
        .assert_success()
        .assert_output_contains("ignoring KOVA_LOG `kova=loud`");
}
