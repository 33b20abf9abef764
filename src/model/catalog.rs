//! Lists a server's models, and selects the configured one.

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::http::HttpClient;
use super::{ModelErrorKind, RequestContext};
use crate::config::ModelSettings;

const MAX_DISPLAYED_NAMES: usize = 8;

#[derive(Deserialize)]
pub struct ModelCatalog {
    /// Ollama returns `null` if it has no models.
    #[serde(deserialize_with = "Option::deserialize")]
    data: Option<Vec<CatalogEntry>>,
}

#[derive(Deserialize)]
pub struct CatalogEntry {
    pub id: String,
    /// llama-server's metadata about the weights.
    #[serde(default)]
    pub meta: Value,
    /// vLLM's context size.
    pub max_model_len: Option<usize>,
}

impl ModelCatalog {
    pub fn entries(&self) -> &[CatalogEntry] {
        self.data.as_deref().unwrap_or_default()
    }

    pub fn format_names(&self) -> String {
        let names: Vec<_> = self.entries().iter().map(|entry| entry.id.as_str()).collect();
        match names.split_at(names.len().min(MAX_DISPLAYED_NAMES)) {
            ([], _) => "no models".to_owned(),
            (displayed, []) => displayed.join(", "),
            (displayed, omitted) => format!("{} and {} more", displayed.join(", "), omitted.len()),
        }
    }
}

/// Selects the model named by `settings.name`, or the server's only model if that is unset.
pub fn select_model(
    http: &HttpClient,
    path: &str,
    settings: &ModelSettings,
    context: RequestContext,
) -> Result<CatalogEntry> {
    let catalog: ModelCatalog = http.get_json(path, context)?;
    let mut detail = format!("{} has {}", http.base_url, catalog.format_names());
    let mut entries = catalog.data.unwrap_or_default();
    if let Some(name) = &settings.name {
        let ids = [name.clone(), format!("{name}:latest")];
        entries.retain(|entry| ids.iter().any(|id| id.eq_ignore_ascii_case(&entry.id)));
        detail += &format!(", but not `{name}`");
    }
    if entries.len() != 1 {
        let hint = "set KOVA_MODEL, or `name` under [model], to one of the server's models";
        return Err(ModelErrorKind::Unconfigured.to_error(detail, hint));
    }
    Ok(entries.remove(0))
}
