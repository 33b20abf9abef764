//! `kova model`: starts and stops the local server, and shows the model in use.

use anyhow::Result;
use kova::ExitKind;
use kova::config::UserConfig;
use kova::model::local::{self, LaunchOptions, LocalServer};
use kova::model::{ModelDescription, RequestContext, connect};
use kova::report::terminal::{BOLD, DIM, PLAIN, SUCCESS, StyledText, WARNING};
use serde::Serialize;
use serde_json::json;

use super::Ui;

/// Run a model on this machine, or show the one in use
///
/// The local server is a llama-server on loopback with a private API key. Every command uses it
/// unless a URL is configured. It runs until you stop it.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova model start                                 # the last model used, or a small default
  kova model start unsloth/Qwen3.5-4B-GGUF:Q8_0    # from Hugging Face
  kova model start coder.gguf -- --ctx-size 32768  # a file, with arguments for llama-server
  kova model status
  kova model stop")]
pub struct Args {
    #[command(subcommand)]
    action: ModelAction,
}

#[derive(clap::Subcommand)]
enum ModelAction {
    /// Start llama-server, downloading the model first if necessary
    Start {
        /// A GGUF file, or OWNER/REPOSITORY[:QUANT] on Hugging Face
        #[arg(value_hint = clap::ValueHint::FilePath)]
        model: Option<String>,

        /// Listen on this port instead of any free port
        #[arg(long)]
        port: Option<u16>,

        /// Additional arguments for llama-server
        #[arg(last = true, value_name = "ARGUMENT")]
        arguments: Vec<String>,
    },
    /// Stop the local server
    Stop,
    /// Show the model that kova would use now
    Status {
        /// Show this tier's model instead
        tier: Option<String>,
    },
}

#[derive(Serialize)]
struct ModelReport {
    #[serde(flatten)]
    model: ModelDescription,
    /// Set if the model runs on the local server.
    pid: Option<i32>,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        match self.action {
            ModelAction::Start { model, port, arguments } => {
                let model = model.as_deref();
                start_server(ui, &LaunchOptions { model, port, arguments: &arguments })
            }
            ModelAction::Stop => stop_server(ui),
            ModelAction::Status { tier } => print_model_status(ui, tier.as_deref()),
        }?;
        Ok(ExitKind::Success)
    }
}

fn start_server(ui: &Ui, options: &LaunchOptions) -> Result<()> {
    let configured_url = UserConfig::load()?.get_model_settings(None)?.url;
    let server = local::start_server(options, ui)?;
    let report = ModelReport { model: server.describe_model(ui)?, pid: Some(server.pid) };
    ui.print_value(&report, |out| {
        report.render(out);
        if configured_url.is_some() {
            let path = UserConfig::format_path();
            out.add_line(WARNING, "kova will not use it while another URL is configured.");
            out.add_hint("", &format!("unset KOVA_MODEL_URL, and remove `url` from {path}"));
        }
    })
}

fn stop_server(ui: &Ui) -> Result<()> {
    let stopped = local::stop_server()?;
    ui.print_value(&json!({ "stopped": stopped.is_some() }), |out| match &stopped {
        Some(LocalServer { model, .. }) => _ = out.add(SUCCESS, "stopped: ").add_line(PLAIN, model),
        None => _ = out.add_line(PLAIN, "The local server is not running."),
    })
}

fn print_model_status(ui: &Ui, tier: Option<&str>) -> Result<()> {
    let settings = UserConfig::load()?.get_model_settings(tier)?;
    let model = connect(&settings)?.describe(RequestContext::new(ui))?.clone();
    let (used, unused) = match local::find_running_server() {
        Some(server) if server.url == model.url => (Some(server), None),
        server => (None, server),
    };
    let report = ModelReport { model, pid: used.map(|server| server.pid) };
    ui.print_value(&report, |out| {
        report.render(out);
        if let Some(server) = unused {
            out.add_line(
                WARNING,
                format!("The local server is also running, with {}.", server.model),
            );
        }
    })
}

impl ModelReport {
    fn render(&self, out: &mut StyledText) {
        let ModelDescription { name, api, url, context_tokens, .. } = &self.model;
        let suffix = self.pid.map(|pid| format!(" (local, process {pid})")).unwrap_or_default();
        out.add(DIM, "model    ").add_line(BOLD, name);
        out.add(DIM, "server   ").add_line(PLAIN, format!("{api} at {url}{suffix}"));
        out.add(DIM, "context  ").add_line(PLAIN, format!("{context_tokens} tokens"));
    }
}
