//! `kova doctor`: diagnoses the config, state, git, sandbox and model server.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Engine;
use crate::config::model::ServerApi;
use crate::config::{PROJECT_CONFIG_PATH, ProjectConfig, UserConfig};
use crate::model::{Model, Prompt, RequestContext, connect};
use crate::pipeline::TEST_CHECK;
use crate::sandbox::{Sandbox, SandboxMode};
use crate::store::RepairReport;
use crate::text::format_count;
use crate::{ExitKind, KovaError, Progress};

#[derive(Serialize)]
pub struct DoctorReport {
    pub repaired: Option<RepairReport>,
    pub findings: Vec<DoctorFinding>,
}

#[derive(Serialize)]
pub struct DoctorFinding {
    pub name: &'static str,
    pub health: Health,
    pub detail: String,
    pub hint: Option<String>,
    #[serde(skip)]
    exit: ExitKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// An optional feature is unavailable.
    Warning,
    Broken,
}

impl DoctorReport {
    pub fn get_exit_kind(&self) -> ExitKind {
        self.findings.iter().map(|finding| finding.exit).max().unwrap_or(ExitKind::Success)
    }
}

impl DoctorFinding {
    fn from_probe(name: &'static str, probe: Result<String>) -> Self {
        let probe = probe.map_err(|error| KovaError::from_error(&error));
        let (health, detail, hint, exit) = match probe {
            Ok(detail) => (Health::Ok, detail, None, ExitKind::Success),
            Err(KovaError { exit, message, hint }) => (Health::Broken, message, hint, exit),
        };
        Self { name, health, detail, hint, exit }
    }

    fn from_optional_probe(name: &'static str, probe: Result<String>) -> Self {
        let finding = Self::from_probe(name, probe);
        let health = if finding.health == Health::Ok { Health::Ok } else { Health::Warning };
        Self { health, exit: ExitKind::Success, ..finding }
    }
}

/// Outside a project, checks only the user config, sandbox and model.
pub fn run_diagnostics(
    directory: &Path,
    repair: bool,
    progress: &dyn Progress,
) -> Result<DoctorReport> {
    let (mut repaired, mut findings) = (None, Vec::new());
    match Engine::open(directory, progress) {
        Err(error) if repair => return Err(error),
        Err(error) => findings.push(DoctorFinding::from_optional_probe("project", Err(error))),
        Ok(engine) => {
            if repair {
                repaired = engine.store.repair_files(progress)?;
            }
            findings.push(DoctorFinding::from_probe("config", probe_config(&engine)));
            findings.push(DoctorFinding::from_probe("state", probe_state(&engine)));
            findings.push(DoctorFinding::from_probe("git", probe_git(&engine)));
        }
    }
    match UserConfig::load() {
        Err(error) => findings.push(DoctorFinding::from_probe("user config", Err(error))),
        Ok(user) => {
            findings.push(DoctorFinding::from_probe("sandbox", probe_sandbox(&user)));
            match user.get_model_settings(None).and_then(|settings| connect(&settings)) {
                Ok(model) => findings.extend(probe_model(&*model, progress)),
                Err(error) => findings.push(DoctorFinding::from_probe("model", Err(error))),
            }
        }
    }
    Ok(DoctorReport { repaired, findings })
}

fn probe_config(engine: &Engine) -> Result<String> {
    let ProjectConfig { checks, gates, .. } = engine.load_config()?.parsed;
    if !checks.contains_key(TEST_CHECK) {
        let error = KovaError::usage(format!("{PROJECT_CONFIG_PATH} has no test check"));
        return Err(error.hint("add [checks.test] with the project's test command").into());
    }
    Ok(format!("{}, {}", format_count(checks.len(), "check"), format_count(gates.len(), "gate")))
}

fn probe_state(engine: &Engine) -> Result<String> {
    let event_count = engine.store.verify_log(engine.progress)? as usize;
    Ok(format!("the log's hash chain is intact ({})", format_count(event_count, "event")))
}

fn probe_git(engine: &Engine) -> Result<String> {
    let tree = engine.repo.create_snapshot()?;
    if let Ok(Some(task)) = engine.load_state().map(|state| state.task) {
        engine.repo.diff_trees(&task.base, &tree)?;
    }
    engine.repo.build_command(["version"])?.read_line()
}

fn probe_sandbox(user: &UserConfig) -> Result<String> {
    Ok(match Sandbox::new(user.sandbox())?.mode() {
        SandboxMode::Namespaces => "namespaces",
        SandboxMode::Landlock => {
            "landlock: no private loopback; writes to .git or .kova are detected, not prevented"
        }
        SandboxMode::Off => "off: commands run with all your permissions",
    }
    .to_owned())
}

/// The pipeline does not require a model, so a failure is only a warning.
fn probe_model(model: &dyn Model, progress: &dyn Progress) -> Vec<DoctorFinding> {
    let context = RequestContext::new(progress);
    let info = match model.describe(context) {
        Ok(info) => info,
        Err(error) => return vec![DoctorFinding::from_optional_probe("model", Err(error))],
    };
    let tools = match (info.supports_tools, info.api) {
        (true, _) => "yes",
        (false, ServerApi::OpenAi) => "not reported by this server; research tries them",
        (false, _) => "no; research constrains the model's replies instead",
    };
    let description = format!("{} on {} at {}", info.name, info.api, info.url);
    vec![
        DoctorFinding::from_probe("model", Ok(description)),
        DoctorFinding::from_probe("context", Ok(format_count(info.context_tokens, "token"))),
        DoctorFinding::from_probe("tools", Ok(tools.to_owned())),
        DoctorFinding::from_optional_probe("probabilities", probe_probabilities(model, context)),
    ]
}

fn probe_probabilities(model: &dyn Model, context: RequestContext) -> Result<String> {
    let system = "Answer with exactly one word: Yes or No.";
    let prompt = Prompt { system, user: "Is water wet?", reply_prefix: "" };
    let positions = model.predict_tokens(prompt, 1, 16, context)?;
    let first = positions.first().context("the model returned no tokens")?;
    Ok(format!("yes, for the top {}", format_count(first.top_candidates.len(), "token")))
}
