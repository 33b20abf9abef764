//! Settings for the real servers that `scripts/with-servers` starts with the small model.

use kova::config::ModelSettings;
use kova::config::model::ApiKey;

pub fn require_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this with `make test`"))
}

/// A llama-server that has a 4,096-token context and requires an API key.
pub fn get_llama_settings() -> ModelSettings {
    ModelSettings {
        api_key: Some(ApiKey(require_variable("KOVA_TEST_KEY"))),
        ..get_settings("KOVA_TEST_LLAMA_URL")
    }
}

/// Like `get_llama_settings`, but the chat template supports tool calls.
pub fn get_llama_tools_settings() -> ModelSettings {
    ModelSettings { api_key: get_llama_settings().api_key, ..get_settings("KOVA_TEST_TOOLS_URL") }
}

pub fn get_ollama_settings() -> ModelSettings {
    get_settings("KOVA_TEST_OLLAMA_URL")
}

fn get_settings(url_variable: &str) -> ModelSettings {
    ModelSettings { url: Some(require_variable(url_variable)), ..ModelSettings::default() }
}
