//! The adapter for Aider.

use super::{Agent, WorkerPreset};

pub struct Aider;

impl Agent for Aider {
    fn name(&self) -> &'static str {
        "aider"
    }

    fn get_worker_preset(&self) -> WorkerPreset {
        WorkerPreset {
            // Without `--no-git`, Aider commits, edits .gitignore and writes a project cache.
            arguments: "--message-file /dev/stdin --yes-always --no-git --no-pretty --no-analytics \
                --no-check-update --no-show-release-notes --no-show-model-warnings --no-detect-urls \
                --chat-history-file /dev/null --input-history-file /dev/null {files}",
            config_directory: "~/.aider",
            ..WorkerPreset::default()
        }
    }
}
