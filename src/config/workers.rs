//! Worker settings for `kova run`. Only the user config and flags can define a worker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{AllowedPath, CommandLine, SandboxAllowlist};
use crate::KovaError;
use crate::agents::{Agent, WorkerPreset, find_agent};

/// Passed to every worker. Other variables whose names suggest secrets need `allow.env`.
const MODEL_KEY_VARIABLES: &str = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN \
    OPENAI_API_KEY AZURE_OPENAI_API_KEY AZURE_API_KEY CODEX_API_KEY GEMINI_API_KEY GOOGLE_API_KEY \
    OPENROUTER_API_KEY DEEPSEEK_API_KEY MISTRAL_API_KEY GROQ_API_KEY XAI_API_KEY OLLAMA_API_KEY \
    AIDER_API_KEY AIDER_OPENAI_API_KEY AIDER_ANTHROPIC_API_KEY";

/// One `[workers.NAME]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct WorkerSettings {
    run: Option<CommandLine>,
    args: Vec<String>,
    #[serde(deserialize_with = "super::parse::deserialize_duration")]
    timeout: Duration,
    env: BTreeMap<String, String>,
    allow: SandboxAllowlist,
}

/// `[run]`: the limits of one `kova run`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RunSettings {
    pub max_steps: u32,
    #[serde(deserialize_with = "super::parse::deserialize_duration")]
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub struct Worker {
    /// The name in the log. It excludes the arguments, which may contain an API key.
    pub name: String,
    pub argv: Vec<String>,
    /// A preset accepts `--model`, and relies on kova's sandbox instead of permission prompts.
    pub is_preset: bool,
    pub timeout: Duration,
    pub env: BTreeMap<String, String>,
    pub allow: SandboxAllowlist,
}

impl Default for WorkerSettings {
    fn default() -> Self {
        let (run, args, env, allow) = Default::default();
        Self { run, args, timeout: Duration::from_mins(30), env, allow }
    }
}

impl Default for RunSettings {
    fn default() -> Self {
        Self { max_steps: 40, timeout: Duration::from_hours(4) }
    }
}

impl Worker {
    /// `spec` is a key of `workers`, the name of a preset, or else a command line.
    pub(super) fn resolve(spec: &str, workers: &BTreeMap<String, WorkerSettings>) -> Result<Self> {
        let WorkerSettings { run, args, timeout, env, mut allow } =
            workers.get(spec).cloned().unwrap_or_default();
        let command = run.map_or_else(|| CommandLine::parse(spec), Ok);
        let mut argv = command.context(KovaError::usage("invalid worker command"))?.argv().to_vec();
        let program = Path::new(&argv[0]).file_name().unwrap_or_default().display().to_string();
        let preset = find_agent(&program).map(Agent::get_worker_preset);
        let is_preset = preset.is_some() && argv.len() == 1;
        if let Some(preset) = preset {
            allow_preset_paths(&preset, &mut allow);
            argv.extend(preset.arguments.split(' ').filter(|_| is_preset).map(str::to_owned));
        }
        argv.extend(args);
        allow.env.extend(MODEL_KEY_VARIABLES.split(' ').map(str::to_owned));
        let name = if workers.contains_key(spec) { spec.to_owned() } else { program };
        Ok(Self { name, argv, is_preset, timeout, env, allow })
    }
}

fn allow_preset_paths(preset: &WorkerPreset, allow: &mut SandboxAllowlist) {
    let parse_path = |path: &&str| AllowedPath::try_from(PathBuf::from(path)).ok();
    let config_override = preset.config_variable.and_then(|name| std::env::var(name).ok());
    allow.write.extend(parse_path(&config_override.as_deref().unwrap_or(preset.config_directory)));
    allow.write.extend(preset.writable_paths.iter().filter_map(parse_path));
    allow.read.extend(preset.credential_paths.iter().filter_map(parse_path));
}
