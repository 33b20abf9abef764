//! The request and reply types of a model, and their encoding for chat endpoints.
//!
//! Every string in a request reaches the model as text, never as control tokens.

use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ModelErrorKind;
use crate::Progress;
use crate::config::model::ServerApi;

/// The progress reporter and the deadline of a request.
#[derive(Clone, Copy)]
pub struct RequestContext<'a> {
    pub progress: &'a dyn Progress,
    /// Also enforced during a response, as [`ModelErrorKind::DeadlineExceeded`].
    pub deadline: Option<Instant>,
}

impl<'a> RequestContext<'a> {
    pub fn new(progress: &'a dyn Progress) -> Self {
        Self { progress, deadline: None }
    }

    #[must_use]
    pub fn with_deadline(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }
}

/// A single-turn prompt. It is rendered by the model's chat template with thinking disabled, or as
/// `{system}\n{user}\nno_think{reply_prefix}` if the config has `prompt = "raw"`.
#[derive(Clone, Copy, Debug)]
pub struct Prompt<'a> {
    pub system: &'a str,
    /// Put text that several prompts share first, because the server caches the common prefix.
    pub user: &'a str,
    /// The start of the reply, which the model continues. Usually empty.
    pub reply_prefix: &'a str,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChatMessage {
    System(String),
    User(String),
    Assistant {
        text: String,
        tool_calls: Vec<ToolCall>,
    },
    /// The result of one of the calls in the assistant's last message.
    Tool {
        call: ToolCall,
        text: String,
    },
}

impl ChatMessage {
    pub fn text(&self) -> &str {
        match self {
            Self::System(text) | Self::User(text) => text,
            Self::Assistant { text, .. } | Self::Tool { text, .. } => text,
        }
    }

    pub fn role(&self) -> &'static str {
        match self {
            Self::System(_) => "system",
            Self::User(_) => "user",
            Self::Assistant { .. } => "assistant",
            Self::Tool { .. } => "tool",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    /// The JSON schema of the arguments, as text to preserve the order of its properties.
    pub parameters: String,
}

#[derive(Clone, Copy, Debug)]
pub enum ResponseFormat<'a> {
    Text,
    /// Calls to these tools. Requires [`ModelDescription::supports_tools`]. Not every server can
    /// force a call, so the reply may still be text.
    Tools(&'a [ToolDefinition]),
    /// Text in this GBNF grammar. Requires [`ModelDescription::supports_grammar`].
    Grammar(&'a str),
    /// JSON in this schema, with the properties in the schema's order. Works on every server.
    Json(&'a str),
}

/// A conversation to continue, at temperature 0 with thinking disabled.
#[derive(Clone, Copy, Debug)]
pub struct ChatRequest<'a> {
    pub messages: &'a [ChatMessage],
    pub response_format: ResponseFormat<'a>,
    pub max_tokens: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ModelDescription {
    pub api: ServerApi,
    pub url: String,
    pub name: String,
    /// A digest of the weights, the chat template and the prompt style. It is independent of
    /// restarts and of the URL, and is safe as a file name.
    pub identity: String,
    /// The maximum number of tokens in a prompt and its reply together.
    #[serde(rename = "context")]
    pub context_tokens: usize,
    #[serde(rename = "tools")]
    pub supports_tools: bool,
    #[serde(rename = "grammar")]
    pub supports_grammar: bool,
}

/// The generated token and the top candidates at one position of a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenPosition {
    /// The end-of-text token is an empty string.
    pub token: String,
    /// In descending order of probability.
    #[serde(rename = "top_logprobs")]
    pub top_candidates: Vec<TokenCandidate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenCandidate {
    pub token: String,
    pub logprob: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// The model's raw output, which may be invalid JSON. Malformed arguments can stay in the
    /// history, because they are encoded as `{}`.
    pub arguments: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChatReply {
    pub text: String,
    pub tool_calls: Vec<ToolCall>,
    /// Whether the server stopped the reply at the token limit.
    pub is_truncated: bool,
    pub prompt_tokens: usize,
    pub reply_tokens: usize,
}

/// How the server loaded a prompt prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum PrefixUse {
    #[strum(to_string = "sent as plain context")]
    Plain,
    #[strum(to_string = "read, and saved to the server's cache")]
    Saved,
    #[strum(to_string = "restored from the server's cache")]
    Restored,
}

impl Prompt<'_> {
    /// Returns the system and user messages, without `reply_prefix`.
    pub(super) fn to_question_messages(self) -> Vec<ChatMessage> {
        let system = (!self.system.is_empty()).then(|| ChatMessage::System(self.system.into()));
        system.into_iter().chain([ChatMessage::User(self.user.into())]).collect()
    }

    /// Includes `reply_prefix` as a final assistant message, which chat endpoints continue.
    pub(super) fn to_messages(self) -> Vec<ChatMessage> {
        let mut messages = self.to_question_messages();
        if !self.reply_prefix.is_empty() {
            let text = self.reply_prefix.into();
            messages.push(ChatMessage::Assistant { text, tool_calls: Vec::new() });
        }
        messages
    }

    pub(super) fn to_raw_text(self) -> String {
        format!("{}\n{}\nno_think{}", self.system, self.user, self.reply_prefix)
    }
}

impl ResponseFormat<'_> {
    /// Fails if `model` does not support this format, because servers would silently ignore it.
    pub(super) fn require_support(&self, model: &ModelDescription) -> Result<()> {
        let feature = match self {
            // An OpenAI-compatible server does not report tool support, so the request is allowed.
            Self::Tools(_) if !model.supports_tools && model.api != ServerApi::OpenAi => {
                "call tools"
            }
            Self::Grammar(_) if !model.supports_grammar => "follow a GBNF grammar",
            _ => return Ok(()),
        };
        let detail = format!("{} on {} cannot {feature}", model.name, model.api);
        Err(ModelErrorKind::Unsupported.to_error(detail, "list its capabilities: kova doctor"))
    }
}

pub fn encode_messages(messages: &[ChatMessage], api: ServerApi) -> Value {
    messages.iter().map(|message| encode_message(message, api)).collect()
}

fn encode_message(message: &ChatMessage, api: ServerApi) -> Value {
    let mut json = json!({ "role": message.role(), "content": message.text() });
    match message {
        ChatMessage::Assistant { tool_calls: calls, .. } if !calls.is_empty() => {
            json["tool_calls"] = calls.iter().map(|call| encode_tool_call(call, api)).collect();
        }
        ChatMessage::Tool { call, .. } => {
            json["tool_call_id"] = json!(call.id);
            if api == ServerApi::Ollama {
                json["tool_name"] = json!(call.name);
            }
        }
        _ => {}
    }
    json
}

fn encode_tool_call(call: &ToolCall, api: ServerApi) -> Value {
    // A malformed call in the history makes a server fail on every later turn.
    let object = Value::Object(serde_json::from_str(&call.arguments).unwrap_or_default());
    let arguments = if api == ServerApi::Ollama { object } else { json!(object.to_string()) };
    let function = json!({ "name": call.name, "arguments": arguments });
    json!({ "id": call.id, "type": "function", "function": function })
}

pub fn encode_tools(tools: &[ToolDefinition]) -> String {
    let definitions = tools.iter().map(|tool| {
        let function = json!({ "name": tool.name, "description": tool.description }).to_string();
        let function = append_raw_field(&function, "parameters", &tool.parameters);
        append_raw_field(r#"{"type":"function"}"#, "function", &function)
    });
    format!("[{}]", definitions.collect::<Vec<_>>().join(","))
}

/// Appends a field with the serialized value `json` to `object`. A `Value` would sort a schema's
/// properties, and the model generates them in the schema's order.
pub fn append_raw_field(object: &str, name: &str, json: &str) -> String {
    format!("{},\"{name}\":{json}}}", object.strip_suffix('}').unwrap_or(object))
}
