//! The results of each research tool, and the files that the tools must not expose.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::tool_loop::{create_write_plan_call, start_tool_calling_server};
use crate::common::TestProject;
use crate::common::shell_project::SOURCE_PATH;

/// Returns the result of each of `calls`, and the final prompt.
fn run_tool_calls(project: TestProject, calls: &[(&'static str, Value)]) -> (Vec<String>, String) {
    let server =
        start_tool_calling_server(&[calls, &[create_write_plan_call(SOURCE_PATH, "add")]].concat());
    project
        .env("KOVA_MODEL_URL", &server.url)
        .run_kova("research 'add a token to math.sh'")
        .assert_success();
    let request = server.list_requests().pop().unwrap();
    let messages = request.body["messages"].as_array().unwrap().iter();
    let results = messages.filter(|message| message["role"] == "tool");
    (
        results.map(|message| message["content"].as_str().unwrap().into()).collect(),
        request.decode_prompt(),
    )
}

/// Each case is a tool, its arguments and text that its result contains. Returns the final prompt.
#[track_caller]
fn assert_tool_results(project: TestProject, cases: &[(&'static str, Value, &str)]) -> String {
    let calls: Vec<_> =
        cases.iter().map(|(name, arguments, _)| (*name, arguments.clone())).collect();
    let (results, prompt) = run_tool_calls(project, &calls);
    assert_eq!(results.len(), cases.len());
    for (result, (name, arguments, expected)) in results.iter().zip(cases) {
        assert!(result.contains(expected), "{name} {arguments} lacks {expected:?}:\n{result}");
    }
    prompt
}

#[test]
fn tools_read_from_base() {
    let project = TestProject::create_shell_project();
    project.write("lib/café au.py", "def brew():\n    return 1\n");
    project.run_git("add -A");
    project.run_git("commit -qm 'Brew coffee'");
    project.write("lib/café au.py", "def brew():\n    return 2\n");
    let path = "lib/café au.py";
    assert_tool_results(
        project,
        &[
            ("find", json!({"query": "brew"}), "lib/café au.py\n  1-2 function brew"),
            ("search", json!({"pattern": r"return \d", "path": "lib/"}), "au.py:2|return 2"),
            ("list_files", json!({}), "lib/ (1 files)\nrun-tests.sh"),
            ("read_file", json!({"path": path, "start_line": 2, "end_line": 9}), "2|    return 2"),
            ("outline", json!({"path": path}), "1-2 function brew"),
            ("git_log", json!({"path": path, "phrase": "COFFEE"}), "Brew coffee"),
            ("git_blame", json!({"path": path, "start_line": 2}), "00000"),
            ("git_diff", json!({}), "-    return 1\n+    return 2"),
            ("git_diff", json!({"commit": "HEAD"}), "+def brew():"),
            ("git_diff", json!({"commit": "HEAD^", "path": "src"}), "+add()"),
        ],
    );
}

#[test]
fn invalid_call_returns_error_and_research_continues() {
    assert_tool_results(
        TestProject::create_shell_project(),
        &[
            ("shell", json!({}), "there is no tool `shell`"),
            ("read_file", json!({"file": SOURCE_PATH}), "missing field `path`"),
            ("read_file", json!({"path": SOURCE_PATH, "start_line": 99}), "which has 3"),
            ("read_file", json!({"path": "src"}), "is not a file"),
            ("read_file", json!({"path": "src"}), "this very call before"),
            ("git_diff", json!({"commit": "--stat"}), "is not in `git_log`"),
        ],
    );
}

#[test]
fn tools_exclude_secrets_and_external_files() {
    let project = TestProject::create_shell_project();
    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, "token HUSH").unwrap();
    project.run_git("switch -qc side");
    project.write("side.txt", "token HUSH").commit_all().run_git("switch -q -");
    project.write(".env", "token=HUSH").write("once.txt", "token HUSH");
    project.write("deploy", "-----BEGIN RSA PRIVATE KEY-----\ntoken HUSH\n").commit_all();
    project.remove("once.txt").write(".gitignore", "local.txt\n").write("local.txt", "token HUSH");
    project.write("src/tokenizer.rs", "// token OPEN\n");
    symlink(outside.path(), project.resolve_path("out")).unwrap();
    for (target, link) in [(".env", "alias"), ("loop", "loop"), ("src", "code")] {
        symlink(target, project.resolve_path(link)).unwrap();
    }
    let create_read_case = |path, expected| ("read_file", json!({ "path": path }), expected);
    let prompt = assert_tool_results(
        project,
        &[
            create_read_case(".env", "may hold secrets"),
            create_read_case("alias", "may hold secrets"),
            create_read_case("deploy", "private key"),
            create_read_case("local.txt", "not among"),
            create_read_case(".git/config", "not among"),
            create_read_case("out", "outside the project"),
            create_read_case("src/../../x", "outside the project"),
            create_read_case("loop", "loop"),
            create_read_case("code/tokenizer.rs", "token OPEN"),
            ("search", json!({"pattern": "token"}), "token OPEN"),
            ("git_blame", json!({"path": ".env"}), "may hold secrets"),
            ("git_diff", json!({"commit": "HEAD"}), "[cut: 3 deleted, binary or secret files]"),
            ("git_diff", json!({"commit": "side"}), "is not in `git_log`"),
            ("git_diff", json!({}), "token OPEN"),
        ],
    );
    assert!(!prompt.contains("HUSH"), "{prompt}");
}

#[test]
fn results_are_truncated_with_marker() {
    let project = TestProject::create_shell_project();
    project.write("long.txt", "word\n".repeat(9000)).write("wide.txt", "é".repeat(9000));
    let calls = ["long.txt", "wide.txt"].map(|path| ("read_file", json!({ "path": path })));
    let (results, _) = run_tool_calls(project, &calls);
    assert!(results[0].len() < 8100 && results[0].contains("more lines; go on with start_line"));
    assert!(results[1].len() < 400 && results[1].contains("[line cut]"));
}
