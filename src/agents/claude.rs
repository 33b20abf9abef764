//! The adapter for Claude Code.

use super::{Agent, HookSettings, WorkerPreset};

pub struct Claude;

impl Agent for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn get_worker_preset(&self) -> WorkerPreset {
        WorkerPreset {
            arguments: "--print --allowedTools Bash --permission-mode acceptEdits",
            config_directory: "~/.claude",
            config_variable: Some("CLAUDE_CONFIG_DIR"),
            writable_paths: &["~/.claude.json"],
            credential_paths: &["~/.claude/.credentials.json"],
        }
    }

    fn get_hook_settings(&self) -> Option<HookSettings> {
        Some(HookSettings {
            path: ".claude/settings.json",
            override_paths: &[".claude/settings.local.json"],
            tool_matcher: "Edit|MultiEdit|Write|NotebookEdit|Bash",
            activation_note: "start a new session for the hooks to take effect",
        })
    }
}
