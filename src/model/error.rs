//! Model errors, and the conversion of a failed request to an error kind, a message and a hint.

use std::time::{Duration, Instant};

use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
use serde_json::Value;
use ureq::{Error, Timeout};

use crate::KovaError;
use crate::config::model::ApiKey;
use crate::secrets::redact_api_key;

const MAX_SUMMARY_CHARS: usize = 300;
/// A socket timeout can fire slightly before the clock reaches the deadline.
const DEADLINE_TOLERANCE: Duration = Duration::from_millis(20);

const CONTEXT_OVERFLOW_HINT: &str = "shorten the input, or increase the context size: \
    llama-server's --ctx-size, or `context` under [model] for other servers";
/// The phrases with which llama-server, Ollama, vLLM, LM Studio and OpenAI reject a long prompt.
const CONTEXT_OVERFLOW_PHRASES: [&str; 5] = [
    "context size",
    "context length",
    "context window",
    "context overflow",
    "maximum model length",
];

/// The typed part of every error from a [`Model`](super::Model). It is the `anyhow` context of the
/// [`KovaError`] that has the details and the hint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}")]
pub struct ModelError {
    pub kind: ModelErrorKind,
    /// The HTTP status of the response that reported the error.
    pub status: Option<u16>,
    /// The message in that response's body: one truncated line, with the API key redacted.
    pub body: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum ModelErrorKind {
    /// No URL or no model name is configured.
    #[strum(to_string = "no model is selected")]
    Unconfigured,
    #[strum(to_string = "the model server is unreachable")]
    Unreachable,
    #[strum(to_string = "the model server is still loading")]
    Loading,
    /// The server sent no data for the configured `timeout`.
    #[strum(to_string = "the model server timed out")]
    ReadTimeout,
    /// The caller's deadline passed.
    #[strum(to_string = "the time limit expired while waiting for the model")]
    DeadlineExceeded,
    #[strum(to_string = "the prompt does not fit the model's context")]
    ContextOverflow,
    #[strum(to_string = "the model server's response is invalid")]
    InvalidResponse,
    #[strum(to_string = "the model server requires a valid API key")]
    Unauthorized,
    #[strum(to_string = "the model server's response is too large")]
    ResponseTooLarge,
    /// The server or its model lacks a feature that the request needs.
    #[strum(to_string = "the model does not support the request")]
    Unsupported,
    /// Any other error status.
    #[strum(to_string = "the model server rejected the request")]
    Rejected,
}

impl ModelErrorKind {
    pub fn from_error(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<ModelError>().map(|error| error.kind)
    }

    pub fn to_error(self, detail: impl Into<String>, hint: impl Into<String>) -> anyhow::Error {
        ModelError { kind: self, status: None, body: None }.with_detail(detail.into(), hint)
    }
}

/// The classification of a server's error message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerErrorCause {
    ContextOverflow,
    /// The server does not accept the `chat_template_kwargs` field.
    TemplateArguments,
    Other,
}

impl ServerErrorCause {
    /// Classifies a server's error message. No other function interprets that text.
    fn from_body(body: &str) -> Self {
        let body = body.to_lowercase();
        if CONTEXT_OVERFLOW_PHRASES.iter().any(|phrase| body.contains(phrase)) {
            Self::ContextOverflow
        } else if body.contains("chat_template_kwargs") {
            Self::TemplateArguments
        } else {
            Self::Other
        }
    }

    pub fn from_error(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref::<ModelError>()?.body.as_deref().map(Self::from_body)
    }
}

impl ModelError {
    pub(super) fn with_detail(self, detail: String, hint: impl Into<String>) -> anyhow::Error {
        anyhow::Error::new(KovaError::could_not_run(detail).hint(hint)).context(self)
    }
}

/// Converts an error response. `body` is the result of [`summarize_error_body`].
pub fn build_response_error(url: &str, status: u16, body: String) -> anyhow::Error {
    use ModelErrorKind::{ContextOverflow, Loading, Rejected, Unauthorized};
    let detail = match status {
        200 => format!("{url} returned an error: {body}"),
        _ => format!("{url} returned status {status}: {body}"),
    };
    let (kind, hint) = match (status, ServerErrorCause::from_body(&body)) {
        (401, _) => (Unauthorized, "set KOVA_API_KEY, or `api_key` in the user config"),
        (503, _) => (Loading, "try again when it is ready: kova model status"),
        (300..=399, _) => (Rejected, "kova does not follow redirects: configure the final URL"),
        (_, ServerErrorCause::ContextOverflow) => (ContextOverflow, CONTEXT_OVERFLOW_HINT),
        _ => (Rejected, "check the server's log, or run: kova doctor"),
    };
    ModelError { kind, status: Some(status), body: Some(body) }.with_detail(detail, hint)
}

pub fn build_context_overflow_error(detail: String) -> anyhow::Error {
    ModelErrorKind::ContextOverflow.to_error(detail, CONTEXT_OVERFLOW_HINT)
}

pub fn build_scoring_unsupported_error() -> anyhow::Error {
    let detail = "the server cannot score a given reply";
    ModelErrorKind::Unsupported.to_error(detail, "kova model start")
}

/// Converts a connection, protocol or timeout failure. `timeout` is only used in the message.
pub fn build_transport_error(
    url: &str,
    error: Error,
    deadline: Option<Instant>,
    timeout: Duration,
) -> anyhow::Error {
    use ModelErrorKind::*;
    let is_expired = deadline.is_some_and(|end| Instant::now() + DEADLINE_TOLERANCE >= end);
    let detail = format!("{url}: {error}");
    match error {
        Error::Timeout(_) if is_expired => {
            let hint = "raise the time limit, or use a faster model";
            DeadlineExceeded.to_error(format!("the request to {url} did not finish"), hint)
        }
        Error::Timeout(stage) if !matches!(stage, Timeout::Connect | Timeout::Resolve) => {
            let hint = "if the server is busy, raise `timeout` under [model] in the user config";
            ReadTimeout.to_error(format!("no response from {url} within {timeout:?}"), hint)
        }
        Error::BodyExceedsLimit(bytes) => {
            let hint = "check that this is a model server's URL";
            ResponseTooLarge.to_error(format!("{url} sent more than {} MB", bytes >> 20), hint)
        }
        Error::Protocol(_) | Error::LargeResponseHeader(..) => {
            InvalidResponse.to_error(detail, "check the URL, and whether it is http or https")
        }
        _ if is_certificate_error(&error) => {
            Unreachable.to_error(detail, "for a private CA, set SSL_CERT_FILE to its PEM file")
        }
        _ => Unreachable.to_error(detail, "start the server, fix its URL or run: kova model start"),
    }
}

fn is_certificate_error(error: &Error) -> bool {
    let tls_error = match error {
        Error::Rustls(error) => Some(error),
        // A failed handshake is reported as an I/O error.
        Error::Io(error) => error.get_ref().and_then(|cause| cause.downcast_ref()),
        _ => None,
    };
    matches!(tls_error, Some(InvalidCertificate(_) | NoCertificatesPresented))
}

/// Extracts the message from an error `body`, as one truncated line. Redacts `key`, because errors
/// are logged and some servers echo the key.
pub fn summarize_error_body(body: &str, key: Option<&ApiKey>) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let fields = [&json["error"]["message"], &json["error"], &json["message"], &json["detail"]];
    let message = match fields.into_iter().find_map(Value::as_str) {
        Some(message) => message,
        None if json.is_null() => body,
        // Serializing again normalizes escapes, so the key has only one spelling to redact.
        None => &json.to_string(),
    };
    let message = redact_api_key(message.trim(), key.map_or("", |key| &key.0));
    let mut characters = message.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut line: String = characters.by_ref().take(MAX_SUMMARY_CHARS).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    line
}

#[cfg(test)]
mod tests {
    use super::ServerErrorCause::{self, ContextOverflow, Other, TemplateArguments};

    #[test]
    fn cause_is_classified_from_server_messages() {
        for (body, expected) in [
            ("request exceeds the available context size, try increasing it", ContextOverflow),
            ("the input length exceeds the context length", ContextOverflow),
            (
                "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
                ContextOverflow,
            ),
            (
                "However, the model is loaded with context length of only 2048 tokens",
                ContextOverflow,
            ),
            ("Your input exceeds the context window of this model.", ContextOverflow),
            ("Unrecognized request argument supplied: chat_template_kwargs", TemplateArguments),
            ("Unexpected endpoint or method.", Other),
        ] {
            assert_eq!(ServerErrorCause::from_body(body), expected, "{body}");
        }
    }
}
