//! One module per kind of model server, and the detection of the kind at a URL.
//!
//! To add a server, write a module with a `connect` function and a [`Model`] implementation, as
//! `ollama.rs` does, and list it in [`NATIVE_SERVERS`]. Its [`ServerApi`] variant is its name in
//! the user config.

mod llama;
mod ollama;
mod openai;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::ModelErrorKind::{self, InvalidResponse, Rejected};
use super::http::HttpClient;
use super::{Model, RequestContext};
use crate::config::model::{ModelSettings, ServerApi};

/// Returns `None` if the server is of another kind.
type ConnectFn = fn(&HttpClient, &ModelSettings, RequestContext) -> Result<Option<Box<dyn Model>>>;

/// The servers that have their own API, in detection order.
const NATIVE_SERVERS: &[(ServerApi, ConnectFn)] =
    &[(ServerApi::Llama, llama::connect), (ServerApi::Ollama, ollama::connect)];

/// Connects through the server's native API, and otherwise through OpenAI's. A native API is
/// preferred even if `url` ends in `/v1`, because it has more features and safeguards.
pub fn connect(
    url: &str,
    settings: &ModelSettings,
    context: RequestContext,
) -> Result<Box<dyn Model>> {
    let http = HttpClient::new(url, settings)?;
    for (api, connect) in NATIVE_SERVERS {
        if settings.api.is_none_or(|configured| configured == *api)
            && let Some(model) = connect(&http, settings, context)?
        {
            return Ok(model);
        }
    }
    openai::connect(http, settings, context)
}

/// Requests a `path` that only one kind of server has. Unless `settings.api` specifies the kind, a
/// rejected request or an invalid response only rules that kind out, and returns `None`.
fn probe_endpoint<T: DeserializeOwned>(
    http: &HttpClient,
    path: &str,
    settings: &ModelSettings,
    context: RequestContext,
) -> Result<Option<T>> {
    let is_other_kind =
        |error: &_| matches!(ModelErrorKind::from_error(error), Some(Rejected | InvalidResponse));
    match http.get_json(path, context) {
        Err(error) if settings.api.is_none() && is_other_kind(&error) => Ok(None),
        result => result.map(Some),
    }
}
