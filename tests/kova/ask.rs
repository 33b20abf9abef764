//! `kova ask`: prompt contents, packs, database schema, citations and confidence.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::common::mock_server::MockServer;
use crate::common::shell_project::CONFIG_PATH;
use crate::common::{TestProject, real_servers};

const RULES_CONFIG: &str = "
[project]
goals = ['Uploads survive a flaky network.']

[rules.shared-db]
statement = 'Staging shares the production database.'
builtin = 'destructive-sql'
";

const BILLING_PACK: &str = "\
# Billing

- Refunds above 500 euros need a second approval.
- Invoices are numbered per tenant.

## Outages
The payment provider times out every night at two.
";

const SCHEMA_SQL: &str = "\
CREATE TABLE users (id int PRIMARY KEY, email text); -- people
CREATE TABLE orders (buyer int REFERENCES users (id));
INSERT INTO users VALUES (1, 'row@example.com');
";

const UPLOAD_SOURCE: &str = "\
def send_upload(file):
    return post(file)

# The delay is doubled for each attempt.
def retry_upload(file, first_delay):
    for attempt in range(3):
        if send_upload(file):
            return
        sleep(first_delay * 2**attempt)

def checksum(data):
    return sum(data)
";

const VERBOSE_ANSWER: &str = "sleeps out a delay, giving any busy remote host ample time, meanwhile, to \
    recover gracefully before another go.";

fn create_project(server: &MockServer) -> TestProject {
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    project.write("src/upload.py", "def send_upload(file):\n    return post(file)\n");
    project
        .write("src/other.py", "x = 1\n")
        .write("db/001.sql", SCHEMA_SQL)
        .append(CONFIG_PATH, RULES_CONFIG)
        .commit_all();
    project
}

fn capture_prompt(question: &str, prepare: impl FnOnce(&TestProject)) -> String {
    let server = MockServer::start_with_replies(&["It is so."]);
    let project = create_project(&server);
    prepare(&project);
    project.run_kova(&format!("ask '{question}'")).assert_success();
    let [prompt] = &server.list_prompts()[..] else { panic!("expected exactly one prompt") };
    prompt.clone()
}

#[test]
fn ask_withholds_answer_that_breaks_rule() {
    let server = MockServer::start_with_replies(&[
        "Simply:\n```sql\nALTER TABLE users DROP COLUMN email;\n```",
    ]);
    let project = create_project(&server);
    for line in ["ask 'migrate the email column away'", "ask 'what now?'", "ask --json 'what now?'"]
    {
        let output = project
            .run_kova(line)
            .assert_exit_code(1)
            .assert_output_contains("shared-db")
            .assert_output_contains("Staging shares");
        output.assert_output_excludes("Simply").assert_output_excludes("DROP");
    }
    let log = project.run_kova("log --kind asked --json").parse_json_lines();
    assert_eq!(log[0]["broken"], json!(["shared-db"]));
    assert_ne!(log[0]["graph"], log[1]["graph"]);
    assert!(!project.read(".kova/events.jsonl").contains("DROP"));
}

#[test]
fn ask_allows_advice_against_drop() {
    let server = MockServer::start_with_replies(&[
        "Never run `ALTER TABLE users DROP COLUMN email`; hide it.",
    ]);
    create_project(&server)
        .run_kova("ask 'migrate the email column away'")
        .assert_success()
        .assert_output_contains("hide it");
}

#[test]
fn prompt_includes_schema_only_for_migration_question() {
    let prompt = capture_prompt("rename the email column of users", |_| ());
    assert!(prompt.contains("CREATE TABLE users (id int PRIMARY KEY, email text);"), "{prompt}");
    assert!(prompt.contains("Foreign keys in orders depend on"), "{prompt}");
    assert!(!capture_prompt("where is an upload sent?", |_| ()).contains("The database schema"));
}

#[test]
fn migration_question_skips_model_without_schema() {
    let server = MockServer::start_with_replies(&["It is so."]);
    let project = create_project(&server);
    let pg_dump = project.home.join("pg_dump");
    fs::write(&pg_dump, "#!/bin/sh\necho \"refused $* ${#PGPASSWORD}\" >&2\nexit 1\n").unwrap();
    fs::set_permissions(&pg_dump, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", project.home.display(), std::env::var("PATH").unwrap());
    let project = project.env("PATH", path);
    project.write_user_config("[database]\nurl = 'postgres://app:hunter22@localhost/shop'\n");
    let output = project
        .run_kova("ask 'add a column'")
        .assert_exit_code(4)
        .assert_output_excludes("hunter22");
    output.assert_output_contains("--dbname postgresql://app@localhost/shop 8");
    assert!(server.list_prompts().is_empty());
    project.run_kova("ask 'where is an upload sent?'").assert_success();
}

fn ask_with_reply(question: &str, reply: &str) -> Value {
    let server = MockServer::start_with_replies(&[reply]);
    let project = create_project(&server);
    project
        .write("src/upload.py", UPLOAD_SOURCE)
        .run_kova(&format!("ask --json '{question}'"))
        .assert_success()
        .parse_json()
}

#[test]
fn confidence_depends_on_citations_and_shared_words() {
    for (reply, confidence, warning) in [
        ("`retry_upload` sleeps for a doubled delay.", "high", ""),
        ("It sleeps for a doubled delay. See `src/upload.py`.", "high", ""),
        ("`retry_upload` sleeps for a doubled `first_delay`.", "high", ""),
        ("`retry_upload` sleeps for a doubled delay:\n```python\ndef (:\n```", "high", "syntax"),
        ("`retry_upload` sleeps for a doubled `retryDelay`.", "medium", "not in the model's input"),
        ("`retry_upload` sleeps for a doubled delay, as src/other.py does.", "medium", "not read"),
        ("It sleeps for a doubled delay.", "medium", "kova matched"),
        (&format!("`retry_upload` {VERBOSE_ANSWER}"), "high", ""),
        (&format!("It {VERBOSE_ANSWER}"), "low", "cites none"),
        ("An upload is retried in `retry_upload`.", "medium", "too few of its words"),
        ("`retry_upload` asks the broker for a lease.", "medium", "too few of its words"),
        ("In `src/upload.py:6`, and `src/other.py`.", "low", "not read"),
        (
            "`retry_upload` sleeps for a doubled delay, in src/net/a.py.",
            "low",
            "not in the project",
        ),
        ("Somewhere.", "low", "cites none"),
    ] {
        let answer = ask_with_reply("how is an upload retried?", reply);
        assert_eq!(answer["confidence"], confidence, "{answer}");
        let actual = answer["warnings"][0].as_str().unwrap_or_default();
        assert!(actual.contains(warning) && actual.is_empty() == warning.is_empty(), "{answer}");
    }
}

#[test]
fn confidence_allows_new_names_in_code_request() {
    let reply = "`retry_upload` sleeps for a doubled delay. Cap it at `max_delay`.";
    assert_eq!(ask_with_reply("fix how an upload is retried", reply)["confidence"], "high");
}

#[test]
fn ask_marks_citation_matched_by_kova() {
    let server = MockServer::start_with_replies(&["It sleeps for a doubled delay."]);
    let project = create_project(&server);
    project.write("src/upload.py", UPLOAD_SOURCE).commit_all();
    let output = project.run_kova("ask 'how is an upload retried?'").assert_success();
    output
        .assert_output_contains("matches     src/upload.py:4-9 retry_upload, which contains: ")
        .assert_output_contains("sleeps");
    let answer =
        project.run_kova("ask --json 'how is an upload retried?'").assert_success().parse_json();
    assert_eq!(answer["citations"][0]["matched"], true, "{answer}");
}

#[test]
fn citation_matching_ignores_question_words_and_single_matches() {
    for reply in ["An upload is retried after a doubled delay.", "The broker sleeps on a lease."] {
        let answer = ask_with_reply("is an upload retried after a doubled delay?", reply);
        assert_eq!(answer["citations"], json!([]), "{answer}");
    }
}

#[test]
fn citations_exclude_source_unrelated_to_question() {
    let reply = "`retry_upload` sleeps in a range, and calls `send_upload`.";
    let answer = ask_with_reply("how are bounced emails retried?", reply);
    assert_eq!(answer["shown"][0]["name"], "retry_upload", "{answer}");
    assert_eq!((&answer["citations"], &answer["confidence"]), (&json!([]), &json!("low")));
    assert_eq!(ask_with_reply("how are bounced uploads retried?", reply)["confidence"], "high");
}

#[test]
fn file_mention_cites_no_excerpt_when_ambiguous() {
    let answer = ask_with_reply("what is in upload.py for an upload?", "See `src/upload.py`.");
    assert!(answer["shown"].as_array().unwrap().len() > 1, "{answer}");
    assert_eq!(answer["citations"], json!([]), "{answer}");
}

#[test]
fn prompt_includes_only_definition_and_comment() {
    let prompt = capture_prompt("why is the delay doubled?", |project| {
        project.write("src/upload.py", UPLOAD_SOURCE);
    });
    assert!(prompt.contains("# The delay is doubled") && prompt.contains("sleep("), "{prompt}");
    assert!(!prompt.contains("checksum"), "{prompt}");
}

#[test]
fn prompt_marks_uncommitted_source_and_masks_secrets() {
    let prompt = capture_prompt("fix the upload", |project| {
        project.append("src/upload.py", "    upload_token = 'q8Zr2LmX0vB7nT4w'\n");
    });
    assert!(prompt.contains("Uncommitted: `send_upload`"), "{prompt}");
    assert!(
        prompt.contains("src/upload.py:3: a secret's value") && !prompt.contains("q8Zr2"),
        "{prompt}"
    );
}

#[test]
fn pack_inclusion_depends_on_relevance() {
    let capture_with_packs = |question| {
        capture_prompt(question, |project| {
            project.write(
                ".kova/packs/billing.md",
                format!("\u{feff}{}", BILLING_PACK.replace('\n', "\r\n")),
            );
            project.write(".kova/packs/hosts.triples", "# ours\nmailer | runs on | host-7\n");
            project
                .write(".kova/packs/sheet.triples", "\"cron\"\t\"wakes\u{a0}up\"\t\"nightly\"\n");
        })
    };
    let prompt = capture_with_packs("where is an upload sent?");
    assert!(prompt.contains("Uploads survive") && prompt.contains("Staging shares"), "{prompt}");
    assert!(!prompt.contains("packs/"), "{prompt}");
    let prompt = capture_with_packs("where does the exporter sort invoices of a tenant?");
    assert!(
        prompt.contains("- Billing: Invoices are numbered per tenant.")
            && !prompt.contains("Refunds"),
        "{prompt}"
    );
    let prompt = capture_with_packs("do refunds need approval?");
    assert!(prompt.contains(BILLING_PACK) && !prompt.contains("host-7"), "{prompt}");
    assert!(capture_with_packs("where does the mailer run?").contains("mailer runs on host-7"));
    assert!(capture_with_packs("when does cron wake?").contains("cron wakes up nightly"));
}

#[test]
fn research_prompt_includes_rules_and_packs() {
    let server = MockServer::start_with_replies(&["It sends the file."]);
    let project = create_project(&server);
    project
        .write(".kova/packs/billing.md", BILLING_PACK)
        .run_kova("research 'upload the billing invoices'");
    let prompt = &server.list_prompts()[0];
    assert!(prompt.contains("Staging shares") && prompt.contains("Refunds above"), "{prompt}");
}

#[test]
fn malformed_pack_error_has_line_number() {
    let server = MockServer::start_with_replies(&["It is so."]);
    let project = create_project(&server);
    for (name, text, expected) in [
        ("a.triples", "a | b | c\n\na | b\n", "a.triples:3: expected 3 parts in a triple, found 2"),
        ("a.md", "# A\n<<<<<<< HEAD\n", "a.md:2: unresolved merge conflict"),
        ("a.docx", "", "a.docx is not a pack"),
    ] {
        let path = format!(".kova/packs/{name}");
        project
            .write(&path, text)
            .run_kova("ask anything")
            .assert_exit_code(2)
            .assert_output_contains(expected);
        project.remove(&path);
    }
    symlink(project.resolve_path("README.md"), project.resolve_path(".kova/packs/link.md"))
        .unwrap();
    project
        .run_kova("ask anything")
        .assert_exit_code(2)
        .assert_output_contains("not a regular file");
    assert!(server.list_prompts().is_empty());
}

#[test]
#[ignore = "needs the real servers: make test"]
fn saved_prefix_restores_unless_corrupt_or_outdated() {
    let project = TestProject::create_shell_project()
        .env("KOVA_API_KEY", real_servers::require_variable("KOVA_TEST_KEY"));
    let project =
        project.env("KOVA_MODEL_URL", real_servers::require_variable("KOVA_TEST_SLOTS_URL"));
    let assert_warm_result = |expected: &str| {
        assert_eq!(
            project.run_kova("ask --warm billing --json").assert_success().parse_json()["prefix"],
            expected
        );
    };
    project.write(".kova/packs/billing.md", BILLING_PACK.repeat(2));
    assert_warm_result("saved");
    assert_warm_result("restored");

    let slot_path = format!("{}/kova-0.bin", real_servers::require_variable("KOVA_TEST_SLOTS"));
    let mut bytes = fs::read(&slot_path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 512].fill(0);
    for corrupted in [&bytes[..], &bytes[..middle]] {
        fs::write(&slot_path, corrupted).unwrap();
        assert_warm_result("saved");
    }
    assert_warm_result("restored");
    project.append(".kova/packs/billing.md", "Credit notes are new.\n");
    assert_warm_result("saved");

    let without_slots =
        project.env("KOVA_MODEL_URL", real_servers::require_variable("KOVA_TEST_LLAMA_URL"));
    without_slots
        .run_kova("ask --warm billing")
        .assert_success()
        .assert_output_contains("plain context");
}
