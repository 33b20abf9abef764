//! Starts and stops kova's own llama-server: one per user, on loopback, with a private API key.
//!
//! The server inherits a file lock as its standard input, so the lock is held exactly while the
//! server runs. A recorded pid or port that another program has since reused is never used.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use fs2::FileExt;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::ModelErrorKind::{self, Loading, ReadTimeout, Unreachable};
use super::{DEFAULT_CONTEXT_TOKENS, ModelDescription, RequestContext, hub, servers};
use crate::config::model::{ApiKey, ModelSettings, ServerApi};
use crate::{KovaError, Progress, atomic_file, paths};

const DEFAULT_MODEL: &str = "unsloth/Qwen3.5-4B-GGUF:Q4_K_M";
const RECORD_FILE: &str = "server.json";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const LOADING_TIMEOUT: Duration = Duration::from_secs(600);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DISPLAYED_LOG_LINES: usize = 8;

/// The content of `server.json`. The field names are a stored format.
#[derive(Serialize, Deserialize)]
pub struct LocalServer {
    pub pid: i32,
    pub url: String,
    /// The absolute path of a GGUF file, or a Hugging Face model name.
    pub model: String,
    key: ApiKey,
}

pub struct LaunchOptions<'a> {
    /// Defaults to the last model that was started, or else to `DEFAULT_MODEL`.
    pub model: Option<&'a str>,
    /// Defaults to any free port.
    pub port: Option<u16>,
    /// Additional arguments for llama-server.
    pub arguments: &'a [String],
}

impl LocalServer {
    /// Returns `settings` with the URL, API key and API of this server.
    pub fn to_model_settings(&self, settings: &ModelSettings) -> ModelSettings {
        let (url, api_key) = (Some(self.url.clone()), Some(self.key.clone()));
        ModelSettings { url, api_key, api: Some(ServerApi::Llama), ..settings.clone() }
    }

    pub fn describe_model(&self, progress: &dyn Progress) -> Result<ModelDescription> {
        let settings = self.to_model_settings(&ModelSettings::default());
        let context = RequestContext::new(progress);
        servers::connect(&self.url, &settings, context)?.describe(context).cloned()
    }
}

pub fn find_running_server() -> Option<LocalServer> {
    let directory = get_server_directory().ok().filter(|path| is_locked(path))?;
    load_server_record(&directory.join(RECORD_FILE))
}

fn get_log_path() -> Result<PathBuf> {
    Ok(get_server_directory()?.join("log"))
}

/// Blocks until the model is loaded. Does nothing if the same model is already running.
pub fn start_server(options: &LaunchOptions, progress: &dyn Progress) -> Result<LocalServer> {
    let directory = get_server_directory()?;
    let [record_path, backup_path] = [RECORD_FILE, "last.json"].map(|name| directory.join(name));
    let model = match options.model {
        Some(name) => fs::canonicalize(name).map_or(name.into(), |path| path.display().to_string()),
        None => load_server_record(&record_path)
            .or_else(|| load_server_record(&backup_path))
            .map_or(DEFAULT_MODEL.into(), |server| server.model),
    };
    fs::create_dir_all(&directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let lock = File::create(directory.join("lock")).context("cannot create the server's lock")?;
    if FileExt::try_lock_exclusive(&lock).is_err() {
        return reuse_running_server(load_server_record(&record_path), &model);
    }
    let program = which::which("llama-server").map_err(|_| {
        let hint = "install llama.cpp (`brew install llama.cpp`, or conda-forge's), or use Ollama";
        KovaError::could_not_run("llama-server is not on PATH").hint(hint)
    })?;
    // While the lock is held, other processes assume that the record describes a running server.
    // The backup preserves the last model in case this start fails.
    let _ = fs::rename(&record_path, &backup_path);
    let weights = hub::resolve_weights(&model, progress)?;
    let (port, key) = (find_free_port(options.port.unwrap_or(0))?, generate_api_key()?);
    let mut child = build_server_command(&program, &weights, port, options.arguments)?
        .env("LLAMA_API_KEY", &key.0)
        .stdin(lock)
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    let url = format!("http://127.0.0.1:{port}");
    let server = LocalServer { pid: child.id().try_into()?, url, model, key };
    if let Err(error) = save_server_record(&record_path, &server)
        .and_then(|()| wait_until_loaded(&server, &mut child, progress))
    {
        let _ = child.kill().and_then(|()| child.wait());
        let _ = fs::remove_file(record_path);
        return Err(error);
    }
    Ok(server)
}

/// Returns the stopped server, or `None` if none was running.
pub fn stop_server() -> Result<Option<LocalServer>> {
    let Some(server) = find_running_server() else { return Ok(None) };
    let directory = get_server_directory()?;
    let pid = Pid::from_raw(server.pid).context("server.json has an invalid pid")?;
    for signal in [Signal::TERM, Signal::KILL] {
        kill_process(pid, signal).with_context(|| format!("cannot stop process {}", server.pid))?;
        let deadline = Instant::now() + STOP_TIMEOUT;
        while Instant::now() < deadline {
            if !is_locked(&directory) {
                return Ok(Some(server));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Err(anyhow!("llama-server (process {}) did not exit after SIGKILL", server.pid))
}

fn reuse_running_server(server: Option<LocalServer>, model: &str) -> Result<LocalServer> {
    let error = match server {
        Some(server) if server.model == model => return Ok(server),
        Some(server) => KovaError::refused(format!("kova's server is running {}", server.model))
            .hint("stop it first: kova model stop"),
        None => KovaError::refused("another `kova model start` is in progress").hint("wait for it"),
    };
    Err(error.into())
}

fn build_server_command(
    program: &Path,
    weights: &Path,
    port: u16,
    arguments: &[String],
) -> Result<Command> {
    let log = File::create(get_log_path()?).context("cannot create the server's log")?;
    let mut command = Command::new(program);
    command.arg("--model").arg(weights);
    command.arg("--ctx-size").arg(DEFAULT_CONTEXT_TOKENS.to_string());
    command.args(["--parallel", "1", "--jinja"]);
    let slot_directory = paths::get_cache_directory()?.join("slots");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&slot_directory)?;
    command.arg("--slot-save-path").arg(slot_directory);
    // The last occurrence of an option wins, so `arguments` cannot override the loopback host.
    command.args(arguments).args(["--host", "127.0.0.1", "--port", &port.to_string()]);
    command.stdout(log.try_clone()?).stderr(log).process_group(0);
    Ok(command)
}

fn wait_until_loaded(
    server: &LocalServer,
    child: &mut Child,
    progress: &dyn Progress,
) -> Result<()> {
    let deadline = Instant::now() + LOADING_TIMEOUT;
    loop {
        progress.report_activity("waiting for the model to load", None);
        let Err(error) = server.describe_model(progress) else { return Ok(()) };
        if let Some(status) = child.try_wait()? {
            let log = get_log_path()?;
            let text = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
            let lines: Vec<_> = text.lines().collect();
            let tail = lines[lines.len().saturating_sub(MAX_DISPLAYED_LOG_LINES)..].join("\n");
            let message = format!("llama-server exited ({status}):\n{tail}");
            let hint = format!("see the full log in {}", log.display());
            return Err(KovaError::could_not_run(message).hint(hint).into());
        }
        let kind = ModelErrorKind::from_error(&error);
        let is_starting = matches!(kind, Some(Unreachable | Loading | ReadTimeout));
        if !is_starting || Instant::now() > deadline {
            return Err(error);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Returns `port` if it is free, or any free port if `port` is 0.
fn find_free_port(port: u16) -> Result<u16> {
    let error = KovaError::could_not_run(format!("cannot bind port {port}")).hint("omit --port");
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).context(error)?.local_addr()?.port())
}

fn generate_api_key() -> Result<ApiKey> {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    let bytes = random.map_err(|_| anyhow!("cannot generate a random API key"))?.expose();
    Ok(ApiKey(hub::encode_hex(&bytes)))
}

/// Only the owner can read the file, because it contains the API key.
fn save_server_record(path: &Path, server: &LocalServer) -> Result<()> {
    atomic_file::replace(path, &serde_json::to_vec(server)?, 0o600)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn load_server_record(path: &Path) -> Option<LocalServer> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn is_locked(directory: &Path) -> bool {
    File::open(directory.join("lock")).is_ok_and(|lock| FileExt::try_lock_shared(&lock).is_err())
}

fn get_server_directory() -> Result<PathBuf> {
    Ok(paths::get_state_directory()?.join("server"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn server_record_round_trips_released_json() {
        let json = r#"{"pid":42,"url":"http://127.0.0.1:1","model":"a/b:Q4","key":"0f"}"#;
        let server: LocalServer = serde_json::from_str(json).unwrap();
        assert_eq!((server.pid, &*server.url), (42, "http://127.0.0.1:1"));
        assert_eq!((&*server.model, &*server.key.0), ("a/b:Q4", "0f"));
        assert_eq!(serde_json::to_string(&server).unwrap(), json);
    }
}
