//! Hook payloads and responses, and their encoding in Claude Code's protocol.

use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tool_call::{ToolEffects, parse_tool_call};
use crate::KovaError;

pub struct HookPayload {
    pub working_directory: Option<PathBuf>,
    pub event: HookEvent,
}

pub enum HookEvent {
    SessionStart,
    /// Contains an error if the tool's input is malformed.
    PreToolUse(Result<ToolEffects>),
    Stop {
        was_blocked: bool,
    },
    Other,
}

pub enum HookResponse {
    /// There is no "allow" response, because that would skip the agent's own permission prompt.
    NoOutput,
    /// Text to add to the agent's context.
    Context(String),
    Deny(KovaError),
    /// Asks the user to approve the tool call.
    Ask(String),
    /// Makes the agent continue, with this reason.
    BlockStop(String),
    /// A message for the user.
    Notice(String),
}

/// What the hook process writes.
pub enum HookOutput {
    Empty,
    Text(String),
    Json(Value),
    /// Written to stderr, with exit status 2. Agents treat any other failure as approval.
    Denial(KovaError),
}

#[derive(Deserialize)]
struct RawHookPayload {
    hook_event_name: String,
    cwd: Option<PathBuf>,
    tool_name: Option<String>,
    #[serde(default)]
    tool_input: Value,
    #[serde(default)]
    stop_hook_active: bool,
}

pub fn parse_payload(text: &str) -> Result<HookPayload> {
    let payload: RawHookPayload = serde_json::from_str(text)?;
    let tool_name = payload.tool_name.as_deref();
    let event = match payload.hook_event_name.as_str() {
        "SessionStart" => HookEvent::SessionStart,
        "PreToolUse" => HookEvent::PreToolUse(parse_tool_call(tool_name, &payload.tool_input)),
        "Stop" => HookEvent::Stop { was_blocked: payload.stop_hook_active },
        _ => HookEvent::Other,
    };
    Ok(HookPayload { working_directory: payload.cwd, event })
}

pub fn encode_response(response: HookResponse) -> HookOutput {
    match response {
        HookResponse::NoOutput => HookOutput::Empty,
        HookResponse::Context(text) => HookOutput::Text(text),
        HookResponse::Deny(error) => HookOutput::Denial(error),
        HookResponse::Ask(reason) => HookOutput::Json(json!({ "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "ask",
            "permissionDecisionReason": reason,
        }})),
        HookResponse::BlockStop(reason) => {
            HookOutput::Json(json!({ "decision": "block", "reason": reason }))
        }
        HookResponse::Notice(message) => HookOutput::Json(json!({ "systemMessage": message })),
    }
}
