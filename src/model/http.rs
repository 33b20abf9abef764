//! The HTTP client for JSON requests and streamed responses. Each failure is a [`ModelError`].

use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Request, Response, Uri, request};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, Body, Proxy, Timeout};

use super::{ModelError, ModelErrorKind, RequestContext, error};
use crate::KovaError;
use crate::config::model::{ApiKey, ModelSettings};

/// The largest valid response is a model's vocabulary.
const MAX_RESPONSE_BYTES: u64 = 32 << 20;
/// The limit for waiting on a server that is loading, and for a request that needs no inference.
const NON_INFERENCE_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// llama-server closes a connection that has been idle for five seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const LOADING_POLL_INTERVAL: Duration = Duration::from_millis(200);
const INVALID_RESPONSE_HINT: &str = "check that this is a model server's URL, and check its log";

#[derive(Clone)]
pub struct HttpClient {
    pub url: String,
    /// `url` without a trailing `/v1`.
    pub base_url: String,
    agent: Agent,
    api_key: Option<ApiKey>,
    timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum ResponseMode {
    /// Needs no inference, so its total duration is limited.
    Buffered,
    /// May continue for as long as data keeps arriving.
    Streamed,
}

impl HttpClient {
    pub fn new(url: &str, settings: &ModelSettings) -> Result<Self> {
        let api_key = settings.api_key.clone();
        if api_key.as_ref().is_some_and(|key| !key.0.bytes().all(|byte| byte.is_ascii_graphic())) {
            let error = KovaError::usage("the API key contains a space or a non-ASCII character");
            return Err(error.hint("check `api_key` and KOVA_API_KEY").into());
        }
        Ok(Self {
            url: url.to_owned(),
            base_url: url.strip_suffix("/v1").unwrap_or(url).to_owned(),
            // No redirects, so that the user's code is sent only to the configured URL.
            agent: build_agent(url, settings.timeout, 0)?,
            api_key,
            timeout: settings.timeout,
        })
    }

    pub fn get_json<T: DeserializeOwned>(&self, path: &str, context: RequestContext) -> Result<T> {
        self.request_json(path, None, context)
    }

    pub fn post_json<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &Value,
        context: RequestContext,
    ) -> Result<T> {
        self.request_json(path, Some(&body.to_string()), context)
    }

    /// Passes each event of a server-sent or line-delimited stream to `on_event`, which returns
    /// whether the reply is complete. A stream that ends before that is an error.
    pub fn stream_events<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &str,
        context: RequestContext,
        mut on_event: impl FnMut(T) -> bool,
    ) -> Result<()> {
        let start = Instant::now();
        let response = self.send_with_retry(path, Some(body), ResponseMode::Streamed, context)?;
        let reader = response.into_body().into_with_config().limit(MAX_RESPONSE_BYTES).reader();
        let result = BufReader::new(reader).split(b'\n').try_fold(false, |is_complete, line| {
            let line = line.map_err(|error| self.convert_error(error.into(), context))?;
            let Some(event) = extract_event_data(&line) else { return Ok(is_complete) };
            Ok(on_event(self.parse_response(path, event)?) || is_complete)
        });
        let complete = result.as_ref().map_err(ModelErrorKind::from_error);
        tracing::debug!(path, ?complete, duration = ?start.elapsed(), "http stream ended");
        if !result? {
            return Err(self.build_invalid_response_error(path, "the stream ended early"));
        }
        Ok(())
    }

    pub fn build_invalid_response_error(&self, path: &str, reason: &str) -> anyhow::Error {
        let detail = format!("{}: {reason}", self.build_url(path));
        ModelErrorKind::InvalidResponse.to_error(detail, INVALID_RESPONSE_HINT)
    }

    fn request_json<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Option<&str>,
        context: RequestContext,
    ) -> Result<T> {
        let response = self.send_with_retry(path, body, ResponseMode::Buffered, context)?;
        self.parse_response(path, &self.read_body(response, context)?)
    }

    fn parse_response<T: DeserializeOwned>(&self, path: &str, bytes: &[u8]) -> Result<T> {
        let Ok(value) = serde_json::from_slice::<Value>(bytes) else {
            let body = self.summarize_body(bytes);
            let detail = format!("{}: not JSON: {body}", self.build_url(path));
            let kind = ModelErrorKind::InvalidResponse;
            let error = ModelError { kind, status: Some(200), body: Some(body) };
            return Err(error.with_detail(detail, INVALID_RESPONSE_HINT));
        };
        if !value["error"].is_null() {
            let body = self.summarize_body(bytes);
            return Err(error::build_response_error(&self.build_url(path), 200, body));
        }
        T::deserialize(value).map_err(|error| {
            let reason = self.summarize_body(error.to_string().as_bytes());
            self.build_invalid_response_error(path, &reason)
        })
    }

    /// Returns a successful response. Retries while the server is loading its model (status 503).
    fn send_with_retry(
        &self,
        path: &str,
        body: Option<&str>,
        mode: ResponseMode,
        context: RequestContext,
    ) -> Result<Response<Body>> {
        let deadline = Instant::now() + self.get_non_inference_timeout();
        loop {
            let response = self.send_once(path, body, mode, context)?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let summary = self.summarize_body(&self.read_body(response, context)?);
            if status != 503 || Instant::now() >= deadline {
                let url = self.build_url(path);
                return Err(error::build_response_error(&url, status.as_u16(), summary));
            }
            context.progress.report_activity("waiting for the model to load", None);
            std::thread::sleep(LOADING_POLL_INTERVAL);
        }
    }

    fn send_once(
        &self,
        path: &str,
        body: Option<&str>,
        mode: ResponseMode,
        context: RequestContext,
    ) -> Result<Response<Body>> {
        let remaining = context.deadline.map(|end| end.saturating_duration_since(Instant::now()));
        if remaining == Some(Duration::ZERO) {
            return Err(self.convert_error(ureq::Error::Timeout(Timeout::Global), context));
        }
        let limit = (mode == ResponseMode::Buffered).then(|| self.get_non_inference_timeout());
        let timeout = remaining.into_iter().chain(limit).min();
        let mut request = Request::builder().uri(self.build_url(path));
        if let Some(key) = &self.api_key {
            request = request.header("authorization", format!("Bearer {}", key.0));
        }
        if mode == ResponseMode::Streamed {
            // llama-server silently closes the connection after a stream, so reusing it would fail.
            request = request.header("connection", "close");
        }
        let result = send_request(&self.agent, request, body, timeout);
        result.map_err(|error| self.convert_error(error, context))
    }

    fn read_body(&self, response: Response<Body>, context: RequestContext) -> Result<Vec<u8>> {
        let body = response.into_body().into_with_config().limit(MAX_RESPONSE_BYTES);
        body.read_to_vec().map_err(|error| self.convert_error(error, context))
    }

    fn build_url(&self, path: &str) -> String {
        format!("{}{path}", self.base_url)
    }

    fn get_non_inference_timeout(&self) -> Duration {
        self.timeout.min(NON_INFERENCE_TIMEOUT)
    }

    fn convert_error(&self, error: ureq::Error, context: RequestContext) -> anyhow::Error {
        let timeout = match error {
            ureq::Error::Timeout(Timeout::Global) => self.get_non_inference_timeout(),
            _ => self.timeout,
        };
        error::build_transport_error(&self.base_url, error, context.deadline, timeout)
    }

    fn summarize_body(&self, body: &[u8]) -> String {
        error::summarize_error_body(&String::from_utf8_lossy(body), self.api_key.as_ref())
    }
}

/// Sends `request` as a POST of `json_body`, or as a GET without one. Every HTTP request that kova
/// makes passes through this function.
pub fn send_request(
    agent: &Agent,
    request: request::Builder,
    json_body: Option<&str>,
    timeout: Option<Duration>,
) -> Result<Response<Body>, ureq::Error> {
    let uri = request.uri_ref().cloned().unwrap_or_default();
    let method = if json_body.is_some() { "POST" } else { "GET" };
    let (request, start) = (request.method(method), Instant::now());
    let result = match json_body {
        Some(body) => {
            let request = request.header("content-type", "application/json");
            agent.run(agent.configure_request(request.body(body)?).timeout_global(timeout).build())
        }
        None => {
            agent.run(agent.configure_request(request.body(())?).timeout_global(timeout).build())
        }
    };
    tracing::debug!(
        method,
        url = format_traced_url(&uri),
        status = result.as_ref().ok().map(|response| response.status().as_u16()),
        error = result.as_ref().err().map(format_error_kind),
        duration = ?start.elapsed(),
        "http request"
    );
    result
}

/// Formats `uri` without its credentials and query.
fn format_traced_url(uri: &Uri) -> String {
    let authority = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let scheme = uri.scheme_str().unwrap_or_default();
    format!("{scheme}://{}{}", authority.unwrap_or_default(), uri.path())
}

/// Formats `error` without any URL or response text that it contains.
fn format_error_kind(error: &ureq::Error) -> String {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Timeout, TooManyRedirects};
    match error {
        Io(error) => error.kind().to_string(),
        Timeout(_) | HostNotFound | ConnectionFailed | TooManyRedirects => error.to_string(),
        _ => "protocol, proxy or TLS error".to_owned(),
    }
}

/// Returns the JSON on one `line` of a stream, or `None` if the line is only event framing.
fn extract_event_data(line: &[u8]) -> Option<&[u8]> {
    let framing_prefixes = [&b":"[..], b"event:", b"id:", b"retry:"];
    let is_framing = framing_prefixes.iter().any(|prefix| line.starts_with(prefix));
    let data = line.strip_prefix(b"data:").unwrap_or(line).trim_ascii();
    (!is_framing && !data.is_empty() && data != b"[DONE]").then_some(data)
}

/// Converts `address` to a URL without a trailing slash. The default scheme is `http`.
pub fn normalize_url(address: &str) -> Result<String> {
    let address = address.trim().trim_end_matches('/');
    let url = if address.contains("://") { address.into() } else { format!("http://{address}") };
    let message = if url.contains(['@', '?', '#']) {
        // The URL is not echoed, because it may contain a password.
        "the server URL must not contain a password, query or fragment".to_owned()
    } else if !url.parse::<Uri>().is_ok_and(|uri| is_http_url(&uri)) {
        format!("`{address}` is not an http or https URL")
    } else {
        return Ok(url);
    };
    let hint = "use the form http://127.0.0.1:8080, and set a key in `api_key` or KOVA_API_KEY";
    Err(KovaError::usage(message).hint(hint).into())
}

fn is_http_url(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default();
    let is_valid_port = uri.port_u16().is_some() || uri.authority().is_some_and(|a| a == host);
    matches!(uri.scheme_str(), Some("http" | "https")) && !host.is_empty() && is_valid_port
}

pub fn is_loopback(url: &str) -> bool {
    let uri = url.parse::<Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase();
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

/// Builds a client for `url`: no proxy for loopback, and TLS only when it may be needed.
/// `io_timeout` limits each read and each write.
pub fn build_agent(url: &str, io_timeout: Duration, max_redirects: u32) -> Result<Agent> {
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(max_redirects)
        .user_agent(concat!("kova/", env!("CARGO_PKG_VERSION")))
        .proxy(if is_loopback(url) { None } else { Proxy::try_from_env() })
        .max_idle_age(IDLE_TIMEOUT)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(io_timeout))
        .timeout_per_write(Some(io_timeout));
    // A proxy or a redirect can lead from an http URL to https.
    if url.to_ascii_lowercase().starts_with("https:") || !is_loopback(url) || max_redirects > 0 {
        config = config.tls_config(build_tls_config()?);
    }
    Ok(config.build().into())
}

fn build_tls_config() -> Result<TlsConfig> {
    #[expect(deprecated, reason = "the other provider needs a long C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    let Some(path) = std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()) else {
        return Ok(tls.build());
    };
    let to_error = || KovaError::usage(format!("cannot read SSL_CERT_FILE ({})", path.display()));
    let mut roots = Vec::new();
    for item in parse_pem(&std::fs::read(&path).with_context(to_error)?) {
        if let PemItem::Certificate(root) = item.with_context(to_error)? {
            roots.push(root);
        }
    }
    Ok(tls.root_certs(RootCerts::new_with_certs(&roots)).build())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalize_url_adds_scheme_and_trims_slash() {
        assert_eq!(normalize_url(" localhost:8080/ ").unwrap(), "http://localhost:8080");
        assert_eq!(normalize_url("https://a.example/v1/").unwrap(), "https://a.example/v1");
        assert_eq!(normalize_url("[::1]:80").unwrap(), "http://[::1]:80");
    }

    #[test]
    fn normalize_url_rejects_invalid_url_without_echoing_password() {
        for url in ["", "ftp://a", "a b", "a:99999", "a:x", "http://me:hunter2@a", "a?k=hunter2"] {
            assert!(!normalize_url(url).unwrap_err().to_string().contains("hunter2"), "{url}");
        }
    }

    #[test]
    fn traced_url_omits_credentials_and_query() {
        let uri = "https://me:hunter2@a.example:8443/props?key=hunter2".parse().unwrap();
        assert_eq!(format_traced_url(&uri), "https://a.example:8443/props");
    }

    #[test]
    fn is_loopback_accepts_only_loopback_hosts() {
        for host in ["127.0.0.1", "127.8.0.1", "LocalHost", "a.localhost", "[::1]", "0.0.0.0"] {
            assert!(is_loopback(&format!("http://{host}:1")), "{host}");
        }
        for host in ["localhost.example", "127.0.0.1.example", "192.0.2.1"] {
            assert!(!is_loopback(&format!("http://{host}:1")), "{host}");
        }
    }
}
