//! The project config, `.kova/config.toml`: the requirements for every change.

mod validation;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::parse::TomlSource;
use super::scope::TestSettings;
use super::{
    CheckSettings, GateDefaults, GateEvidence, GateSettings, Globs, PROJECT_CONFIG_PATH,
    ProjectMetadata, RecipeRegistry, RecipeSettings, RuleSettings, ScopeSettings, StepSettings,
    UserConfig, suggest_name,
};
use crate::graph::{Graph, GraphError};
use crate::pipeline::{Phase, WorkerSelection};

const CONFIG_VERSION: i64 = 1;

/// Keys with which a cloned repository could send the user's code elsewhere or weaken the sandbox.
const USER_ONLY_KEYS: &[&str] = &[
    "model", "models", "sandbox", "worker", "workers", "advisor", "url", "api_key", "allow",
    "database",
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectConfig {
    /// Validated first, because a newer version may have changed the other keys.
    #[serde(rename = "version")]
    _version: Option<i64>,
    pub checks: BTreeMap<String, CheckSettings>,
    pub tests: TestSettings,
    pub scope: ScopeSettings,
    pub gate: GateDefaults,
    pub gates: BTreeMap<String, GateSettings>,
    pub research: ResearchSettings,
    pub verify: VerifySettings,
    pub project: ProjectMetadata,
    pub rules: BTreeMap<String, RuleSettings>,
    pub phases: BTreeMap<Phase, WorkerSelection>,
    steps: BTreeMap<String, StepSettings>,
    pub recipes: BTreeMap<String, RecipeSettings>,
    #[serde(skip)]
    graph: Graph,
    #[serde(skip)]
    id: String,
}

/// `[research]`: the budget of one research run.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResearchSettings {
    pub max_turns: NonZeroU32,
    pub max_tool_calls: NonZeroU32,
    #[serde(deserialize_with = "super::parse::deserialize_duration")]
    pub timeout: Duration,
    /// The approximate token count of the ranked excerpts in the first prompt.
    pub excerpt_tokens: NonZeroU32,
}

impl Default for ResearchSettings {
    fn default() -> Self {
        Self {
            max_turns: const { NonZeroU32::new(24).unwrap() },
            max_tool_calls: const { NonZeroU32::new(48).unwrap() },
            timeout: Duration::from_mins(15),
            excerpt_tokens: const { NonZeroU32::new(2000).unwrap() },
        }
    }
}

/// `[verify]`: the paths for which a commit range needs no plan, or no review of a waiver.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct VerifySettings {
    /// In addition to `[scope] always`.
    pub exempt: Globs,
    pub may_waive: Globs,
}

impl ProjectConfig {
    pub fn parse(text: &str) -> Result<Self> {
        let source = TomlSource::new(PROJECT_CONFIG_PATH, text, format_user_key_hint);
        let table: toml::Table = source.deserialize()?;
        validate_version(&source, &table)?;
        let mut config: Self = source.deserialize()?;
        validation::validate_config(&config, &source)?;
        config.graph = config.build_check_graph(&source)?;
        config.id = blake3::hash(&encode_v1(&table)?).to_string();
        Ok(config)
    }

    /// Returns a digest of the keys and values, independent of comments, order and layout.
    pub fn id(&self) -> String {
        self.id.clone()
    }

    /// Returns the dependency graph of the command checks, as defined by `needs`.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Returns the gates that evaluate the output of `check`.
    pub fn find_gates_on_check(&self, check: &str) -> impl Iterator<Item = &GateSettings> {
        let gates = self.gates.values();
        gates.filter(move |gate| matches!(&gate.on, GateEvidence::Check(name) if name == check))
    }

    fn build_check_graph(&self, source: &TomlSource) -> Result<Graph> {
        let nodes = self.checks.iter().map(|(name, check)| (name.clone(), check.needs.clone()));
        Graph::new(nodes).map_err(|error| {
            let (node, hint) = match &error {
                GraphError::UnknownNeed { node, need } => {
                    let others = self.checks.keys().filter(|name| *name != node);
                    (node, suggest_name(need, others.map(String::as_str)))
                }
                GraphError::Cycle(nodes) => (&nodes[0], "remove one of these needs".to_owned()),
            };
            source.create_key_error(&["checks", node, "needs"], &error.to_string(), &hint)
        })
    }
}

impl RecipeRegistry {
    pub fn from_config(config: &ProjectConfig) -> Self {
        Self::new(&config.steps, &config.recipes)
    }
}

/// Returns the input of the config id: `table` as compact JSON with sorted keys. Receipts store the
/// id, so these bytes must not change, even if a dependency enables a `preserve_order` feature.
fn encode_v1(table: &toml::Table) -> Result<Vec<u8>> {
    let mut json = serde_json::to_value(table)?;
    json.sort_all_objects();
    Ok(serde_json::to_vec(&json)?)
}

fn validate_version(source: &TomlSource, table: &toml::Table) -> Result<()> {
    let (message, hint) = match table.get("version") {
        None | Some(toml::Value::Integer(CONFIG_VERSION)) => return Ok(()),
        Some(toml::Value::Integer(version)) if *version > CONFIG_VERSION => (
            format!("version {version} is newer than the supported version, {CONFIG_VERSION}"),
            "upgrade kova".to_owned(),
        ),
        Some(value) => {
            (format!("{value} is not a version"), format!("write `version = {CONFIG_VERSION}`"))
        }
    };
    Err(source.create_key_error(&["version"], &message, &hint))
}

fn format_user_key_hint(key: &str) -> Option<String> {
    let path = USER_ONLY_KEYS.contains(&key).then(UserConfig::format_path)?;
    Some(format!("a repository cannot set `{key}`: it belongs in the user config, {path}"))
}
