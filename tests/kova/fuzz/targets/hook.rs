//! Fuzzes the input that an agent or git sends to a hook while a task is open.

use std::path::Path;

use kova::agents::{HookResponse, find_agent};
use kova::hooks::{agent, git};
use kova::{JobLimit, SilentProgress};
use serde_json::Value;

const PROTECTED_PATHS: [&str; 4] =
    ["tests/add.sh", "run-tests.sh", ".kova/state.json", ".git/config"];

pub fn create_target() -> super::FuzzTarget {
    let project = super::create_project();
    Box::new(move |input| {
        let text = String::from_utf8_lossy(input);
        match serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')) {
            Ok(payload) => check_agent_payload(project.path(), payload),
            Err(_) => {
                assert!(
                    matches!(run_agent_hook(project.path(), input), HookResponse::Deny(_)),
                    "invalid JSON was not denied"
                );
                check_push_input(project.path(), &text);
            }
        }
    })
}

fn run_agent_hook(root: &Path, input: &[u8]) -> HookResponse {
    agent::handle_event(
        find_agent("codex").unwrap(),
        root,
        input,
        JobLimit::CoreCount,
        &SilentProgress,
    )
}

fn check_agent_payload(root: &Path, mut payload: Value) {
    let Some(fields) = payload.as_object_mut() else { return };
    // Another `cwd` could be a real project, and other events run the project's checks.
    fields.remove("cwd");
    fields.insert("hook_event_name".into(), "PreToolUse".into());
    let is_payload_denied = |payload: &Value| {
        matches!(run_agent_hook(root, payload.to_string().as_bytes()), HookResponse::Deny(_))
    };
    let is_denied = is_payload_denied(&payload);
    let input = &payload["tool_input"];
    match (payload["tool_name"].as_str(), input["file_path"].as_str(), input["command"].as_str()) {
        (Some("Write" | "Edit" | "MultiEdit"), Some(path), _) => {
            let path = path.trim_start_matches("./");
            let is_same_path = |other: &str| Path::new(path) == Path::new(other);
            assert!(
                is_denied || !PROTECTED_PATHS.into_iter().any(is_same_path),
                "{path} may be written"
            );
            assert!(
                !is_denied
                    || !is_same_path("src/math.sh")
                    || payload["stop_hook_active"] != Value::Null
            );
        }
        (Some("apply_patch"), _, Some(patch)) => {
            let is_patched =
                |path| patch.lines().any(|line| line == format!("*** Update File: {path}"));
            assert!(
                is_denied || !PROTECTED_PATHS.into_iter().any(is_patched),
                "a patch to a protected path was allowed"
            );
        }
        (Some("Bash"), _, Some(script)) => {
            payload["tool_input"]["command"] = format!("kova advance\n{script}").into();
            assert!(is_payload_denied(&payload), "a trailing script hid `kova advance`");
        }
        _ => {}
    }
}

fn check_push_input(root: &Path, updates: &str) {
    if updates.is_empty()
        || git::run_pre_push(root, updates, JobLimit::CoreCount, &SilentProgress).is_err()
    {
        return;
    }
    for line in updates.lines().filter(|line| !line.trim().is_empty()) {
        let fields: Vec<_> = line.trim_end().rsplit(' ').collect();
        let is_id = |id: &str| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        assert!(fields.len() >= 4 && is_id(fields[0]) && is_id(fields[2]), "accepted {line:?}");
    }
}
