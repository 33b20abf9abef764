//! Parses and validates the project config and the user config.

mod checks;
mod gates;
mod globs;
pub mod model;
mod parse;
mod project;
mod recipes;
mod rules;
mod sandbox;
mod scope;
mod user;
mod workers;

pub use checks::{CheckSettings, CommandLine, GitHook};
pub use gates::{GateDefaults, GateEvidence, GateSettings, Question, QuestionKind};
pub use globs::Globs;
pub use model::ModelSettings;
pub use parse::suggest_name;
pub use project::{ProjectConfig, ResearchSettings};
pub use recipes::{AUTO_RECIPE, MODEL_WORKER, RecipeRegistry, RecipeSettings, StepSettings};
pub use rules::{BuiltinRule, ProjectMetadata, RuleSettings};
pub use sandbox::{AllowedPath, SandboxAllowlist, SandboxChoice, SandboxSettings};
pub use scope::{ScopeSettings, TestSettings, is_lock_file};
pub use user::{DatabaseSettings, DatabaseUrl, UserConfig};
pub use workers::{RunSettings, Worker};

/// Relative to the project root.
pub const PROJECT_CONFIG_PATH: &str = ".kova/config.toml";
