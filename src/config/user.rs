//! The user config: all settings that a cloned repository must not be able to set.

use std::collections::BTreeMap;
use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Result, bail};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::parse::TomlSource;
use super::workers::WorkerSettings;
use super::{
    ModelSettings, PROJECT_CONFIG_PATH, RunSettings, SandboxAllowlist, SandboxChoice,
    SandboxSettings, Worker, suggest_name,
};
use crate::pipeline::AdvisorLimits;
use crate::{KovaError, Limit};

const PROJECT_ONLY_KEYS: &[&str] = &[
    "checks", "tests", "scope", "gate", "gates", "research", "phases", "steps", "recipes", "rules",
    "project",
];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserConfig {
    model: ModelSettings,
    models: BTreeMap<String, ModelSettings>,
    sandbox: SandboxChoice,
    allow: SandboxAllowlist,
    worker: Option<String>,
    workers: BTreeMap<String, WorkerSettings>,
    pub run: RunSettings,
    pub advisor: AdvisorLimits,
    database: Option<DatabaseSettings>,
    /// `sandbox` and `allow`, after `KOVA_SANDBOX` is applied.
    #[serde(skip)]
    effective_sandbox: SandboxSettings,
}

impl UserConfig {
    /// Loads the config file, if it exists, and applies the environment overrides.
    pub fn load() -> Result<Self> {
        let config = read_user_config()?;
        let effective_sandbox = SandboxSettings::new(config.sandbox, config.allow.clone())?;
        Ok(Self { model: config.model.with_environment(), effective_sandbox, ..config })
    }

    /// Returns the config for a kova process that already runs in a sandbox.
    pub fn without_sandbox() -> Self {
        let sandbox = SandboxSettings { choice: SandboxChoice::Off, ..Default::default() };
        Self { effective_sandbox: sandbox, ..Self::default() }
    }

    pub fn get_path() -> Option<PathBuf> {
        Some(crate::paths::get_config_directory().ok()?.join("config.toml"))
    }

    pub fn sandbox(&self) -> &SandboxSettings {
        &self.effective_sandbox
    }

    pub fn database(&self) -> Option<&DatabaseSettings> {
        self.database.as_ref()
    }

    /// Returns `[models.TIER]`, or `[model]` if `tier` is `None`.
    pub fn get_model_settings(&self, tier: Option<&str>) -> Result<ModelSettings> {
        let Some(tier) = tier else { return Ok(self.model.clone()) };
        self.models.get(tier).cloned().ok_or_else(|| {
            let mut hint = format!("add [models.{tier}] to {}", Self::format_path());
            if !self.models.is_empty() {
                let suggestion = suggest_name(tier, self.models.keys().map(String::as_str));
                hint += &format!(", or {suggestion}");
            }
            KovaError::usage(format!("the tier `{tier}` is not configured")).hint(hint).into()
        })
    }

    /// Resolves a worker that the user specified.
    pub fn resolve_worker(&self, name_or_command: &str) -> Result<Worker> {
        Worker::resolve(name_or_command, &self.workers)
    }

    pub fn resolve_default_worker(&self) -> Result<Option<Worker>> {
        self.worker.as_deref().map(|worker| self.resolve_worker(worker)).transpose()
    }

    /// Resolves a `name` from the project config or a model. These sources are untrusted, so even a
    /// preset must have a `[workers.NAME]` table.
    pub fn resolve_configured_worker(&self, name: &str) -> Result<Worker> {
        if !self.workers.contains_key(name) {
            let hint = format!("add [workers.{name}] to {}, or pass --worker", Self::format_path());
            bail!(KovaError::usage(format!("the worker `{name}` is not configured")).hint(hint));
        }
        self.resolve_worker(name)
    }

    /// Returns the path of the config file, for use in messages.
    pub fn format_path() -> String {
        let path = Self::get_path().unwrap_or_else(|| "~/.config/kova/config.toml".into());
        path.display().to_string()
    }
}

fn read_user_config() -> Result<UserConfig> {
    let Some(path) = UserConfig::get_path() else { return Ok(UserConfig::default()) };
    let name = path.display().to_string();
    match Limit::CONFIG.read_file(&path) {
        Ok(text) => TomlSource::new(&name, &text, format_project_key_hint).deserialize(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(UserConfig::default()),
        Err(error) => bail!(KovaError::usage(format!("cannot read {name}: {error}"))),
    }
}

fn format_project_key_hint(key: &str) -> Option<String> {
    PROJECT_ONLY_KEYS
        .contains(&key)
        .then(|| format!("`{key}` belongs in the project's {PROJECT_CONFIG_PATH}"))
}

/// `[database]`: the database from which `kova ask` reads the schema.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `url`")]
pub struct DatabaseSettings {
    pub url: DatabaseUrl,
}

/// A PostgreSQL URL, split so that `address` can be printed and passed on without the password.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct DatabaseUrl {
    pub address: String,
    pub password: Option<String>,
}

impl TryFrom<String> for DatabaseUrl {
    type Error = &'static str;

    fn try_from(url: String) -> Result<Self, Self::Error> {
        let body = url.strip_prefix("postgres://").or(url.strip_prefix("postgresql://"));
        let body =
            body.ok_or("invalid PostgreSQL URL\nwrite postgres://USER:PASSWORD@HOST/DATABASE")?;
        // Split at the last `@`, because the password may contain unescaped characters.
        let (login, target) = body.rsplit_once('@').unwrap_or(("", body));
        if login.contains("password=") {
            return Err("an `@` in a parameter must be written as %40");
        }
        let (user, password) = login.split_once(':').unzip();
        let user = user.unwrap_or(login);
        let (location, query) = target.split_once('?').unwrap_or((target, ""));
        let (secrets, parameters): (Vec<_>, Vec<_>) =
            query.split('&').partition(|pair| pair.starts_with("password="));
        let password = password.or(secrets.first().and_then(|pair| pair.strip_prefix("password=")));
        let separator = if user.is_empty() { "" } else { "@" };
        let address = format!("postgresql://{user}{separator}{location}?{}", parameters.join("&"));
        Ok(Self {
            address: address.trim_end_matches('?').to_owned(),
            password: password.map(|text| percent_decode_str(text).decode_utf8_lossy().into()),
        })
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn database_url_separates_password_from_address() {
        for (url, address, password) in [
            ("postgres://app:p%40ss@db:5/shop", "postgresql://app@db:5/shop", Some("p@ss")),
            ("postgres://app:p@s/s?@db/shop", "postgresql://app@db/shop", Some("p@s/s?")),
            ("postgresql://db/shop?password=x&user=a", "postgresql://db/shop?user=a", Some("x")),
            ("postgres:///shop", "postgresql:///shop", None),
        ] {
            let parsed = DatabaseUrl::try_from(url.to_owned()).unwrap();
            assert_eq!((&*parsed.address, parsed.password.as_deref()), (address, password));
        }
        assert!(DatabaseUrl::try_from("host=db password=x".to_owned()).is_err());
    }
}
