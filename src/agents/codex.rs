//! The adapter for Codex CLI.

use super::{Agent, HookResponse, HookSettings, WorkerPreset};
use crate::KovaError;

pub struct Codex;

impl Agent for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn get_worker_preset(&self) -> WorkerPreset {
        WorkerPreset {
            arguments: "exec --sandbox danger-full-access",
            config_directory: "~/.codex",
            config_variable: Some("CODEX_HOME"),
            writable_paths: &[],
            credential_paths: &["~/.codex/auth.json"],
        }
    }

    fn get_hook_settings(&self) -> Option<HookSettings> {
        Some(HookSettings {
            path: ".codex/hooks.json",
            override_paths: &[".codex/config.toml"],
            tool_matcher: "apply_patch|Bash",
            activation_note: "Codex runs them once hooks are enabled and the project is trusted",
        })
    }

    /// Denies the tool call, because Codex treats `Ask` as approval.
    fn request_approval(&self, reason: String) -> HookResponse {
        HookResponse::Deny(KovaError::refused(reason).hint("ask the user to run it"))
    }
}
