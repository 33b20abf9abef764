//! The adapter for Gemini CLI.

use super::{Agent, WorkerPreset};

pub struct Gemini;

impl Agent for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn get_worker_preset(&self) -> WorkerPreset {
        WorkerPreset {
            arguments: "--approval-mode yolo --skip-trust",
            config_directory: "~/.gemini",
            credential_paths: &["~/.gemini/oauth_creds.json"],
            ..WorkerPreset::default()
        }
    }
}
