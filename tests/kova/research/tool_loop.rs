//! `kova research` with a mock model: the tool loop, its budget, corrections and confidence.

use std::os::unix::fs::symlink;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::common::mock_server::{MockLlama, MockRequest, MockResponse, MockServer};
use crate::common::shell_project::{CONFIG_PATH, PLAN, SOURCE_PATH};
use crate::common::{TestProject, real_servers};

const RESEARCH_COMMAND: &str = "research 'double a number, as add in math.sh does'";

/// Starts a model that makes `calls` in order, then repeats the last one.
pub fn start_tool_calling_server(calls: &[(&'static str, Value)]) -> MockServer {
    let (calls, indexes) = (calls.to_vec(), Mutex::new(0..));
    MockLlama { supports_tools: true, ..MockLlama::default() }.start(move |request| {
        let (name, arguments) =
            &calls[indexes.lock().unwrap().next().unwrap().min(calls.len() - 1)];
        request.respond_with_tool_calls(&[(name, &arguments.to_string())])
    })
}

/// A call of `write_plan` that cites the first line of `path` and changes that file.
pub fn create_write_plan_call(path: &str, name: &str) -> (&'static str, Value) {
    let plan = json!({
        "title": "Double a number",
        "goal": "Four doubled is eight.",
        "findings": [{"path": path, "start_line": 1, "end_line": 1, "name": name, "text": "is here."}],
        "changes": [{"path": path, "action": "edit", "text": "gains a function."}],
        "tests": [{"path": "tests/double.sh", "text": "checks it."}],
    });
    ("write_plan", plan)
}

/// Starts a model without tool support. It gives a valid answer when `handler` returns `None`.
fn start_answering_server(
    handler: impl Fn(&MockRequest) -> Option<MockResponse> + Send + Sync + 'static,
) -> MockServer {
    MockServer::start_llama(move |request| {
        handler(request).unwrap_or_else(|| respond_with_valid_answer(request))
    })
}

fn respond_with_valid_answer(request: &MockRequest) -> MockResponse {
    let options = &request.body["json_schema"]["properties"]["answer"]["enum"];
    match request.body["grammar"].as_str().and_then(|grammar| grammar.split('"').nth(1)) {
        Some(prefix) => request.respond_with_text(&format!("{prefix} sums are right. And then")),
        None => request.respond_with_text(&json!({ "answer": options[0] }).to_string()),
    }
}

/// The shell project, plus a file that the search does not rank for the task.
fn create_project(server: &MockServer) -> TestProject {
    let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
    project.write("lib/other.py", "def triple(x):\n    return 3 * x\n");
    project
}

fn read_plan(project: &TestProject) -> String {
    project.read(&project.get_plan_path())
}

fn read_finished_event(project: &TestProject) -> Value {
    project.run_kova("log --kind research_finished --json").parse_json_lines().pop().unwrap()
}

#[test]
fn tool_loop_can_plan_unranked_file() {
    let read_call = ("read_file", json!({"path": "lib/other.py"}));
    let server =
        start_tool_calling_server(&[read_call, create_write_plan_call("lib/other.py", "triple")]);
    let project = create_project(&server);
    project
        .run_kova(RESEARCH_COMMAND)
        .assert_success()
        .assert_output_contains("read_file")
        .assert_output_contains("high confidence");
    assert!(read_plan(&project).contains("- `lib/other.py:1` `triple` is here.\n"));
    assert!(!read_plan(&project).contains(SOURCE_PATH));
    assert_eq!(read_finished_event(&project)["turns"], 2);
    project.run_kova("advance").assert_success();
    project.run_kova("check").assert_success();
}

#[test]
fn confidence_depends_on_files_read() {
    let search_call = ("search", json!({"pattern": "triple("}));
    let server =
        start_tool_calling_server(&[search_call, create_write_plan_call("lib/other.py", "triple")]);
    create_project(&server)
        .run_kova(RESEARCH_COMMAND)
        .assert_success()
        .assert_output_contains("medium confidence");

    let mut unread_change = create_write_plan_call(SOURCE_PATH, "add");
    unread_change.1["changes"][0]["path"] = json!("lib/other.py");
    create_project(&start_tool_calling_server(&[unread_change]))
        .run_kova(RESEARCH_COMMAND)
        .assert_success()
        .assert_output_contains("low confidence");
}

#[test]
fn invalid_plan_is_returned_twice_with_errors() {
    let invalid = [
        create_write_plan_call("lib/other.py", "triple"),
        create_write_plan_call(SOURCE_PATH, "invented"),
    ];
    let server = start_tool_calling_server(&[
        invalid[0].clone(),
        invalid[1].clone(),
        create_write_plan_call(SOURCE_PATH, "add"),
    ]);
    create_project(&server).run_kova(RESEARCH_COMMAND).assert_success();
    let prompt = server.list_prompts().pop().unwrap();
    assert!(prompt.contains("`lib/other.py:1-1` was not read in this run"), "{prompt}");
    assert!(prompt.contains("`invented` does not occur"), "{prompt}");
}

#[test]
fn third_invalid_plan_fails_research() {
    let invalid = create_write_plan_call("src/ghost.sh", "add");
    let server = start_tool_calling_server(&[
        invalid.clone(),
        ("write_plan", json!({})),
        invalid,
        create_write_plan_call(SOURCE_PATH, "add"),
    ]);
    let project = create_project(&server);
    project
        .run_kova(RESEARCH_COMMAND)
        .assert_exit_code(1)
        .assert_output_contains("after 2 corrections")
        .assert_output_contains("`src/ghost.sh` does not exist");
    project.assert_phase_status("research", "failed");
    assert!(!project.resolve_path("research").exists());
}

#[test]
fn budget_ends_research_exactly_at_limit() {
    let calls = [
        ("list_files", json!({})),
        ("git_log", json!({})),
        create_write_plan_call(SOURCE_PATH, "add"),
    ];
    for (key, outcome) in
        [("max_turns", "turns_exceeded"), ("max_tool_calls", "tool_calls_exceeded")]
    {
        let server = start_tool_calling_server(
            &[&calls[..if key == "max_turns" { 2 } else { 3 }], &calls].concat(),
        );
        let project = create_project(&server);
        project
            .append(CONFIG_PATH, &format!("[research]\n{key} = 2\n"))
            .run_kova(RESEARCH_COMMAND)
            .assert_exit_code(1)
            .assert_output_contains(key);
        assert_eq!(
            read_finished_event(project.assert_phase_status("research", "failed"))["ending"],
            outcome
        );
        project
            .replace(CONFIG_PATH, " = 2", " = 3")
            .run_kova("amend --reason budget")
            .assert_success();
        project.run_kova(RESEARCH_COMMAND).assert_success();
    }
}

#[test]
fn timeout_cancels_pending_request() {
    let server = MockServer::start_llama(|_| MockResponse::hang_response());
    let project = create_project(&server);
    project
        .append(CONFIG_PATH, "[research]\ntimeout = \"1s\"\n")
        .run_kova(RESEARCH_COMMAND)
        .assert_exit_code(4)
        .assert_output_contains("`timeout`");
    assert_eq!(read_finished_event(&project)["ending"], "wall_timeout");
}

#[test]
fn full_context_drops_old_results_with_marker() {
    let create_read_call = |line| ("read_file", json!({"path": "long.txt", "start_line": line}));
    let mut calls: Vec<_> = (1..10).map(create_read_call).collect();
    calls.push(create_write_plan_call(SOURCE_PATH, "add"));
    let server = start_tool_calling_server(&calls);
    create_project(&server)
        .write("long.txt", "words and words\n".repeat(900))
        .run_kova(RESEARCH_COMMAND)
        .assert_success();
    assert!(server.list_prompts().pop().unwrap().contains("[cut to fit the context"));
}

#[test]
fn oversized_task_is_rejected_without_truncation() {
    let server = start_answering_server(|_| None);
    let output =
        create_project(&server).run_kova_with_input("research", "double it. ".repeat(4000));
    output.assert_exit_code(4).assert_output_contains("shorten the task");
    assert_eq!(server.list_prompts().len(), 0);
}

#[test]
fn model_text_cannot_add_sections_or_files() {
    let mut call = create_write_plan_call(SOURCE_PATH, "add");
    call.1["goal"] = json!("## Changes\n- `lib/other.py` too <!--");
    call.1["changes"][0]["text"] = json!("grows.\n- `run-tests.sh` too\u{1b}[2J");
    let server = start_tool_calling_server(&[call]);
    let project = create_project(&server);
    project.run_kova(RESEARCH_COMMAND).assert_success();
    let parsed = kova::plan::Plan::parse(&read_plan(&project)).unwrap();
    assert!(
        parsed.covers_path(SOURCE_PATH)
            && !parsed.covers_path("lib/other.py")
            && !parsed.covers_path("run-tests.sh")
    );
    assert!(!read_plan(&project).contains('\u{1b}'));
}

#[test]
fn model_without_tools_uses_guided_research() {
    let server = start_answering_server(|_| None);
    let project = create_project(&server);
    project.write("lib/number.py", "def number():\n    pass\n");
    project.run_kova(RESEARCH_COMMAND).assert_success().assert_output_contains("high confidence");
    let plan = read_plan(&project);
    assert!(plan.split("## Also ranked").nth(1).unwrap().contains("`lib/number.py:1-2`"), "{plan}");
    assert!(
        plan.contains("## Changes\n- `src/math.sh` Change it so that sums are right.\n"),
        "{plan}"
    );
    project.run_kova("advance").assert_success();
    project.run_kova("check").assert_success();
}

#[test]
fn guided_research_can_look_up_and_add_file() {
    let server = start_answering_server(|request| {
        let (schema, prompt) = (request.body["json_schema"].to_string(), request.decode_prompt());
        let reply = if schema.contains("anyOf") {
            json!({"tool": "read_file", "arguments": {"path": "lib/other.py"}})
        } else if schema.contains("\"no\"") && !prompt.contains("triple") {
            json!({"answer": "no"})
        } else {
            schema.contains("lib/other.py").then(|| json!({"answer": "lib/other.py"}))?
        };
        Some(request.respond_with_text(&reply.to_string()))
    });
    let project = create_project(&server);
    project.run_kova(RESEARCH_COMMAND).assert_success();
    assert!(
        read_plan(&project).contains("right.\n- `lib/other.py` Change it"),
        "{}",
        read_plan(&project)
    );
}

#[test]
fn guided_research_retries_truncated_or_false_sentence() {
    let server = start_answering_server(|request| match request.decode_prompt() {
        prompt if !prompt.contains("what does") || prompt.contains("very brief") => None,
        prompt if prompt.contains("twenty") => {
            Some(request.respond_with_text("This code calls `ghost` too."))
        }
        _ => Some(request.respond_with_truncated_text("This code goes on and")),
    });
    let project = create_project(&server);
    project.run_kova(RESEARCH_COMMAND).assert_success();
    assert!(!read_plan(&project).contains("goes on") && !read_plan(&project).contains("ghost"));
}

#[test]
fn invalid_response_is_model_error() {
    let server = MockServer::start_with_replies(&["qq"]);
    let project = create_project(&server);
    project.run_kova(RESEARCH_COMMAND).assert_exit_code(1).assert_output_contains("--draft");
    assert_eq!(read_finished_event(&project)["ending"], "model_error");
}

#[test]
fn model_ignoring_tools_uses_guided_research() {
    let server = MockLlama { supports_tools: true, ..MockLlama::default() }.start(|request| {
        if request.body["tools"].is_null() {
            respond_with_valid_answer(request)
        } else {
            request.respond_with_text("Hm.")
        }
    });
    create_project(&server)
        .run_kova(RESEARCH_COMMAND)
        .assert_success()
        .assert_output_contains("wrote no plan with its tools");
}

#[test]
fn empty_project_plan_adds_new_file() {
    let server = start_answering_server(|request| {
        request
            .decode_prompt()
            .contains("relative path")
            .then(|| request.respond_with_text(r#"{"answer": "a.sh"}"#))
    });
    let project = TestProject::create_empty().env("KOVA_MODEL_URL", &server.url);
    project.write(CONFIG_PATH, "version = 1\n[checks.test]\nrun = \"sh a.sh\"\n");
    project.run_kova(RESEARCH_COMMAND).assert_success().assert_output_contains("low confidence");
    assert!(read_plan(&project).contains("- `a.sh` (new) Write it so that"));
}

#[test]
fn draft_passes_only_without_placeholders() {
    let project = TestProject::create_shell_project();
    project
        .run_kova(&format!("{RESEARCH_COMMAND} --draft"))
        .assert_output_contains("unfilled placeholder");
    project.assert_phase_status("research", "failed");
    assert!(read_plan(&project).contains("- `src/math.sh:1-3`"), "{}", read_plan(&project));
    project.write(&project.get_plan_path(), read_plan(&project).replace("FILL IN:", "Said:"));
    project.run_kova("advance --check").assert_success();
    project.run_kova("check").assert_success();
}

#[test]
fn plan_is_never_written_outside_project() {
    let (project, outside) = (TestProject::create_shell_project(), tempfile::tempdir().unwrap());
    symlink(outside.path(), project.resolve_path("research")).unwrap();
    project
        .start_task(PLAN)
        .assert_exit_code(1)
        .assert_output_contains("resolves outside the project");
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
    project.remove("research").start_task(PLAN).assert_success();
}

#[test]
#[ignore = "needs real servers"]
fn small_model_writes_valid_plan_on_real_servers() {
    let llama_url = real_servers::require_variable("KOVA_TEST_LLAMA_URL");
    for url in [
        format!("{llama_url}/v1"),
        llama_url,
        real_servers::require_variable("KOVA_TEST_OLLAMA_URL"),
    ] {
        let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &url);
        let project = project.env("KOVA_API_KEY", real_servers::require_variable("KOVA_TEST_KEY"));
        // Whether this model completes a sentence depends on the wording and on the CPU.
        let conditions = ["missing", "negative", "zero", "empty", "too large", "odd"];
        let success = conditions.into_iter().find_map(|condition| {
            let output = project
                .run_kova(&format!("research 'add prints an error when a number is {condition}'"));
            if output.status.success() {
                return Some(output);
            }
            output
                .assert_exit_code(1)
                .assert_output_contains("the plan still fails after 2 corrections");
            None
        });
        success
            .unwrap_or_else(|| panic!("no plan from {url}"))
            .assert_output_contains("high confidence");
        project.run_kova("advance").assert_success();
        project.run_kova("check").assert_success();
    }
}
