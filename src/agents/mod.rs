//! One adapter per coding agent. To add an agent, implement [`Agent`] in a new file and list it in
//! [`AGENTS`].

mod aider;
mod claude;
mod codex;
mod gemini;
mod protocol;
mod tool_call;

use anyhow::Result;

pub use protocol::{HookEvent, HookOutput, HookPayload, HookResponse};
pub use tool_call::{FileEdit, ToolEffects};

pub const AGENTS: &[&dyn Agent] = &[&aider::Aider, &claude::Claude, &codex::Codex, &gemini::Gemini];

/// An argument that expands to the existing files that the worker may edit.
pub const FILES_ARGUMENT: &str = "{files}";

/// The default hook methods implement Claude Code's protocol, which Codex also uses.
pub trait Agent: Sync {
    /// The name of the executable, which is also the value of `--worker` and `--agent`.
    fn name(&self) -> &'static str;

    fn get_worker_preset(&self) -> WorkerPreset;

    /// Returns `None` if kova has no hooks for this agent.
    fn get_hook_settings(&self) -> Option<HookSettings> {
        None
    }

    /// Parses the text that the agent writes to a hook's stdin.
    fn parse_hook_payload(&self, text: &str) -> Result<HookPayload> {
        protocol::parse_payload(text)
    }

    /// Returns the response that blocks a tool call unless the user approves it.
    fn request_approval(&self, reason: String) -> HookResponse {
        HookResponse::Ask(reason)
    }

    fn encode_hook_response(&self, response: HookResponse) -> HookOutput {
        protocol::encode_response(response)
    }
}

/// How `kova run` starts an agent, and what the sandbox allows it to access.
#[derive(Default)]
pub struct WorkerPreset {
    /// Separated by single spaces.
    pub arguments: &'static str,
    /// Writable.
    pub config_directory: &'static str,
    /// The environment variable that overrides `config_directory`.
    pub config_variable: Option<&'static str>,
    pub writable_paths: &'static [&'static str],
    /// Readable, although the sandbox hides credentials by default.
    pub credential_paths: &'static [&'static str],
}

/// Where an agent configures its hooks. Paths are relative to the project root.
pub struct HookSettings {
    /// The JSON file that `kova hook install` edits.
    pub path: &'static str,
    /// Other files that can disable the hooks.
    pub override_paths: &'static [&'static str],
    /// Matches the tools that edit files or run commands.
    pub tool_matcher: &'static str,
    /// Tells the user how to activate the installed hooks.
    pub activation_note: &'static str,
}

pub fn find_agent(name: &str) -> Option<&'static dyn Agent> {
    AGENTS.iter().copied().find(|agent| agent.name() == name)
}
