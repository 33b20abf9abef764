//! `[model]` and `[models.NAME]` of the user config: the model and its server connection.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    /// If `None`, kova uses the server that `kova model start` started.
    pub url: Option<String>,
    /// Needed when the server has several models.
    pub name: Option<String>,
    pub api_key: Option<ApiKey>,
    /// If `None`, it is detected from the server.
    pub api: Option<ServerApi>,
    pub prompt: PromptStyle,
    /// The context size to request from Ollama, or that of a server that does not report its own.
    pub context: Option<usize>,
    /// The read timeout: the maximum time without data from the server.
    #[serde(deserialize_with = "super::parse::deserialize_duration")]
    pub timeout: Duration,
}

impl Default for ModelSettings {
    fn default() -> Self {
        let (url, name, api_key, api, prompt, context) = Default::default();
        Self { url, name, api_key, api, prompt, context, timeout: Duration::from_mins(5) }
    }
}

impl ModelSettings {
    /// Overrides `[model]` with `KOVA_MODEL_URL`, `KOVA_MODEL` and `KOVA_API_KEY`. Not used for a
    /// tier, whose server must not receive the API key of another server.
    #[must_use]
    pub(super) fn with_environment(self) -> Self {
        self.with_overrides(|name| std::env::var(name).ok())
    }

    fn with_overrides(mut self, lookup: impl Fn(&str) -> Option<String>) -> Self {
        let get_var = |name| Some(lookup(name)?.trim().to_owned()).filter(|text| !text.is_empty());
        if let Some(url) = get_var("KOVA_MODEL_URL") {
            let is_same = |old: &String| old.trim_end_matches('/') == url.trim_end_matches('/');
            if !self.url.as_ref().is_none_or(is_same) {
                // The file's settings, especially `api_key`, apply to a different server.
                self = Self { prompt: self.prompt, timeout: self.timeout, ..Self::default() };
            }
            self.url = Some(url);
        }
        self.name = get_var("KOVA_MODEL").or(self.name);
        self.api_key = get_var("KOVA_API_KEY").map(ApiKey).or(self.api_key);
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum ServerApi {
    #[serde(rename = "llama-server")]
    #[strum(to_string = "llama-server")]
    Llama,
    #[serde(rename = "ollama")]
    Ollama,
    #[serde(rename = "openai")]
    #[strum(to_string = "an OpenAI-compatible server")]
    OpenAi,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PromptStyle {
    #[default]
    Template,
    Raw,
}

/// A secret. Its `Debug` output omits the value.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiKey(pub String);

impl fmt::Debug for ApiKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ApiKey(…)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_settings_with_url(url: &str) -> ModelSettings {
        let file = "url = 'https://models.example'\napi_key = 'secret'\nname = 'big'";
        let settings: ModelSettings = toml::from_str(file).unwrap();
        settings.with_overrides(|name| (name == "KOVA_MODEL_URL").then(|| url.to_owned()))
    }

    #[test]
    fn url_override_drops_key_for_different_server() {
        let settings = create_settings_with_url("http://127.0.0.1:1");
        assert_eq!((settings.api_key, settings.name), (None, None));
    }

    #[test]
    fn url_override_retains_key_when_equal_or_empty() {
        for url in ["https://models.example/", " "] {
            assert_eq!(create_settings_with_url(url).api_key, Some(ApiKey("secret".into())));
        }
    }

    #[test]
    fn debug_output_omits_api_key() {
        assert!(!format!("{:?}", create_settings_with_url("")).contains("secret"));
    }
}
