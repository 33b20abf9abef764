//! Sandbox settings. Only the user config and the environment can set them.

use std::env;
use std::path::PathBuf;

use anyhow::Result;
use serde::de::IntoDeserializer;
use serde::de::value::Error;
use serde::{Deserialize, Serialize};

use crate::KovaError;

#[derive(Clone, Debug, Default)]
pub struct SandboxSettings {
    pub choice: SandboxChoice,
    pub allow: SandboxAllowlist,
}

impl SandboxSettings {
    /// `KOVA_SANDBOX`, if it is set, overrides `choice`.
    pub fn new(choice: SandboxChoice, allow: SandboxAllowlist) -> Result<Self> {
        let choice = match env::var("KOVA_SANDBOX") {
            Ok(name) if !name.is_empty() => SandboxChoice::deserialize(name.into_deserializer())
                .map_err(|error: Error| KovaError::usage(format!("KOVA_SANDBOX: {error}")))?,
            _ => choice,
        };
        Ok(Self { choice, allow })
    }
}

/// The top-level `sandbox` key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxChoice {
    #[default]
    Auto,
    Namespaces,
    Landlock,
    Off,
}

/// The `[allow]` table: what a command may access in addition to the defaults.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxAllowlist {
    pub write: Vec<AllowedPath>,
    pub read: Vec<AllowedPath>,
    /// Environment variables to pass to commands even though their names suggest secrets.
    pub env: Vec<String>,
}

/// An absolute path. A relative path would resolve differently in every project.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "PathBuf")]
pub struct AllowedPath(pub PathBuf);

impl TryFrom<PathBuf> for AllowedPath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        match (path.strip_prefix("~"), env::home_dir()) {
            (Ok(relative), Some(home)) => Ok(Self(home.join(relative))),
            _ if path.is_absolute() => Ok(Self(path)),
            _ => Err(format!("`{}` must start with `/` or `~/`", path.display())),
        }
    }
}
