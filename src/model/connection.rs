//! Connects on first use to the configured model server, or else to kova's own server.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::catalog::ModelCatalog;
use super::http::{self, HttpClient};
use super::{
    ChatReply, ChatRequest, Model, ModelDescription, ModelErrorKind, PrefixUse, Prompt,
    RequestContext, TokenPosition, local, servers,
};
use crate::SilentProgress;
use crate::config::ModelSettings;

/// llama-server (older and newer builds), Ollama, LM Studio and vLLM.
const WELL_KNOWN_PORTS: &str = "8080,9931,11434,1234,8000";
const DISCOVERY_TIMEOUT: Duration = Duration::from_millis(500);

/// Creates a client for `settings`. No I/O happens until the first request.
pub fn connect(settings: &ModelSettings) -> Result<Box<dyn Model>> {
    let url = settings.url.as_deref().map(http::normalize_url).transpose()?;
    let settings = ModelSettings { url, ..settings.clone() };
    Ok(Box::new(LazyConnection { settings, server: OnceLock::new() }))
}

struct LazyConnection {
    settings: ModelSettings,
    server: OnceLock<Box<dyn Model>>,
}

impl LazyConnection {
    fn get_or_connect(&self, context: RequestContext) -> Result<&dyn Model> {
        if let Some(server) = self.server.get() {
            return Ok(server.as_ref());
        }
        let server = match &self.settings.url {
            Some(url) => servers::connect(url, &self.settings, context)?,
            None => {
                let server = local::find_running_server().ok_or_else(build_missing_url_error)?;
                servers::connect(&server.url, &server.to_model_settings(&self.settings), context)?
            }
        };
        Ok(self.server.get_or_init(|| server).as_ref())
    }
}

impl Model for LazyConnection {
    fn describe(&self, context: RequestContext) -> Result<&ModelDescription> {
        self.get_or_connect(context)?.describe(context)
    }

    fn count_tokens(&self, text: &str, context: RequestContext) -> Result<usize> {
        self.get_or_connect(context)?.count_tokens(text, context)
    }

    fn predict_tokens(
        &self,
        prompt: Prompt,
        max_tokens: usize,
        top_count: usize,
        context: RequestContext,
    ) -> Result<Vec<TokenPosition>> {
        self.get_or_connect(context)?.predict_tokens(prompt, max_tokens, top_count, context)
    }

    fn score_reply(&self, prompt: Prompt, text: &str, context: RequestContext) -> Result<Vec<f64>> {
        self.get_or_connect(context)?.score_reply(prompt, text, context)
    }

    fn load_prefix(&self, prefix: &str, context: RequestContext) -> Result<PrefixUse> {
        self.get_or_connect(context)?.load_prefix(prefix, context)
    }

    fn complete_chat(&self, request: ChatRequest, context: RequestContext) -> Result<ChatReply> {
        self.get_or_connect(context)?.complete_chat(request, context)
    }
}

struct DiscoveredServer {
    summary: String,
    export_command: String,
}

/// Lists each server that responds on a local port, with the command that selects it. kova never
/// selects one itself, because any process that listens on the port would receive the user's code.
fn build_missing_url_error() -> anyhow::Error {
    let ports = std::env::var("KOVA_LOCAL_PORTS").unwrap_or_else(|_| WELL_KNOWN_PORTS.into());
    let ports = ports.split(',').filter_map(|port| port.trim().parse().ok());
    let mut detail = "no server URL is configured, and kova's own server is not running".to_owned();
    let mut hint = "run `kova model start`".to_owned();
    let servers: Vec<_> = ports.filter_map(discover_server).collect();
    for server in &servers {
        detail += &format!("; {}", server.summary);
        hint += &format!(", or `{}`", server.export_command);
    }
    if servers.is_empty() {
        hint += ", or set KOVA_MODEL_URL to your server's URL";
    }
    ModelErrorKind::Unconfigured.to_error(detail, hint)
}

fn discover_server(port: u16) -> Option<DiscoveredServer> {
    let url = format!("http://127.0.0.1:{port}");
    let deadline = Instant::now() + DISCOVERY_TIMEOUT;
    let context = RequestContext::new(&SilentProgress).with_deadline(deadline);
    let http = HttpClient::new(&url, &ModelSettings::default()).ok()?;
    let catalog: ModelCatalog = http.get_json("/v1/models", context).ok()?;
    let model_variable = match catalog.entries() {
        [first, _, ..] => format!(" KOVA_MODEL={}", shlex::try_quote(&first.id).ok()?),
        _ => String::new(),
    };
    Some(DiscoveredServer {
        summary: format!("{url} has {}", catalog.format_names()),
        export_command: format!("export KOVA_MODEL_URL={url}{model_variable}"),
    })
}
