//! Collects and validates a streamed reply from any server, and decodes OpenAI's chat stream.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ModelErrorKind::{InvalidResponse, Unsupported};
use super::control_tokens::unescape_control_tokens;
use super::http::HttpClient;
use super::messages::{append_raw_field, encode_tools};
use super::{ChatReply, RequestContext, ResponseFormat, TokenPosition, ToolCall, error};

const PROMPT_ACTIVITY: &str = "the model is reading the prompt";
/// The chunk counts at which progress is reported. Without a terminal, each report is a line.
const FIRST_REPORT_CHUNKS: u64 = 8;
const REPORT_INTERVAL_CHUNKS: u64 = 64;
/// Rounded probabilities can sum to slightly more than 1.
const MAX_PROBABILITY_MASS: f64 = 1.02;

#[derive(Default)]
pub struct StreamCollector {
    pub reply: ChatReply,
    pub positions: Vec<TokenPosition>,
    chunk_count: u64,
}

/// llama-server's count of the prompt tokens that it has processed.
#[derive(Deserialize)]
pub struct PromptProgress {
    total: u64,
    processed: u64,
}

impl PromptProgress {
    pub fn report_progress(&self, context: RequestContext) {
        context.progress.report_activity(PROMPT_ACTIVITY, Some((self.processed, self.total)));
    }
}

impl StreamCollector {
    pub fn start(context: RequestContext) -> Self {
        context.progress.report_activity(PROMPT_ACTIVITY, None);
        Self::default()
    }

    /// `text` is empty for a chunk of a tool call.
    pub fn append_text(&mut self, text: &str, context: RequestContext) {
        self.reply.text.push_str(text);
        self.chunk_count += 1;
        let count = self.chunk_count;
        if count == FIRST_REPORT_CHUNKS || count.is_multiple_of(REPORT_INTERVAL_CHUNKS) {
            let activity = format!("the model is writing ({count} tokens)");
            context.progress.report_activity(&activity, None);
        }
    }

    /// Fails if the token count exceeds `limit`, because the server then truncated the prompt.
    pub fn check_context_size(self, limit: usize) -> Result<Self> {
        let total = self.reply.prompt_tokens.saturating_add(self.reply.reply_tokens);
        // The last generated token is never evaluated.
        if total.saturating_sub(1) > limit {
            let detail = format!("prompt and reply used {total} tokens, and the limit is {limit}");
            return Err(error::build_context_overflow_error(detail));
        }
        Ok(self)
    }

    pub fn into_reply(self) -> ChatReply {
        let mut reply = self.reply;
        reply.text = unescape_control_tokens(&reply.text);
        for (index, call) in reply.tool_calls.iter_mut().enumerate() {
            call.arguments = unescape_control_tokens(&call.arguments);
            if call.id.is_empty() {
                // Mistral's templates require an id of nine alphanumeric characters.
                call.id = format!("call{index:05}");
            }
        }
        reply
    }

    pub fn into_positions(self, max_positions: usize) -> Result<Vec<TokenPosition>> {
        let mut positions = self.positions;
        positions.truncate(max_positions);
        let has_output = !positions.is_empty() || !self.reply.text.is_empty();
        if has_output && positions.first().is_none_or(|first| first.top_candidates.is_empty()) {
            let hint = "gates need a server that returns them: kova model start";
            return Err(Unsupported.to_error("the server returns no token probabilities", hint));
        }
        for TokenPosition { top_candidates, .. } in &mut positions {
            let mass: f64 = top_candidates.iter().map(|candidate| candidate.logprob.exp()).sum();
            if mass > MAX_PROBABILITY_MASS {
                let detail = format!("the token probabilities sum to {mass:.2}");
                return Err(InvalidResponse.to_error(detail, "check the server's log"));
            }
            top_candidates.sort_by(|a, b| b.logprob.total_cmp(&a.logprob));
        }
        Ok(positions)
    }
}

/// Builds a request for OpenAI's `/chat/completions`, which llama-server also serves.
pub fn build_chat_body(model: &str, messages: Value, max_tokens: usize) -> Value {
    json!({
        "model": model,
        "messages": messages,
        "max_tokens": max_tokens,
        "temperature": 0,
        "stream": true,
        "stream_options": { "include_usage": true },
        "chat_template_kwargs": { "enable_thinking": false },
    })
}

pub fn stream_chat(
    http: &HttpClient,
    path: &str,
    body: &Value,
    format: ResponseFormat,
    context: RequestContext,
) -> Result<StreamCollector> {
    let mut collector = StreamCollector::start(context);
    let mut call_indices = HashMap::new();
    let body = apply_response_format(body.to_string(), format);
    http.stream_events(path, &body, context, |chunk: ChatChunk| {
        if let Some(usage) = chunk.usage {
            collector.reply.prompt_tokens = usage.prompt_tokens;
            collector.reply.reply_tokens = usage.completion_tokens;
        }
        if let Some(progress) = chunk.prompt_progress {
            progress.report_progress(context);
            return false;
        }
        let Some(choice) = chunk.choices.into_iter().next() else { return false };
        let positions = choice.logprobs.and_then(|logprobs| logprobs.content);
        collector.positions.extend(positions.unwrap_or_default());
        collector.append_text(&choice.delta.content.unwrap_or_default(), context);
        for delta in choice.delta.tool_calls.unwrap_or_default() {
            delta.merge_into(&mut collector.reply.tool_calls, &mut call_indices);
        }
        collector.reply.is_truncated |= choice.finish_reason.as_deref() == Some("length");
        choice.finish_reason.is_some()
    })?;
    Ok(collector)
}

fn apply_response_format(body: String, format: ResponseFormat) -> String {
    match format {
        ResponseFormat::Text => body,
        ResponseFormat::Tools(tools) => {
            let body = append_raw_field(&body, "tool_choice", r#""required""#);
            append_raw_field(&body, "tools", &encode_tools(tools))
        }
        ResponseFormat::Grammar(grammar) => {
            append_raw_field(&body, "grammar", &json!(grammar).to_string())
        }
        ResponseFormat::Json(schema) => {
            let wrapper = append_raw_field(r#"{"name":"reply"}"#, "schema", schema);
            let format = append_raw_field(r#"{"type":"json_schema"}"#, "json_schema", &wrapper);
            append_raw_field(&body, "response_format", &format)
        }
    }
}

#[derive(Deserialize)]
struct ChatChunk {
    choices: Vec<ChatChoice>,
    usage: Option<TokenUsage>,
    prompt_progress: Option<PromptProgress>,
}

#[derive(Deserialize)]
struct TokenUsage {
    prompt_tokens: usize,
    completion_tokens: usize,
}

#[derive(Deserialize)]
struct ChatChoice {
    #[serde(default, alias = "message")]
    delta: MessageDelta,
    logprobs: Option<ChoiceLogprobs>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct ChoiceLogprobs {
    content: Option<Vec<TokenPosition>>,
}

#[derive(Default, Deserialize)]
struct MessageDelta {
    content: Option<String>,
    tool_calls: Option<Vec<ToolCallDelta>>,
}

#[derive(Deserialize)]
struct ToolCallDelta {
    index: Option<u64>,
    id: Option<String>,
    #[serde(default)]
    function: FunctionDelta,
}

#[derive(Default, Deserialize)]
struct FunctionDelta {
    name: Option<String>,
    arguments: Option<String>,
}

impl ToolCallDelta {
    /// `indices` maps the server's call index to an index in `calls`. A delta without an index is a
    /// complete call.
    fn merge_into(self, calls: &mut Vec<ToolCall>, indices: &mut HashMap<u64, usize>) {
        let call_count = calls.len();
        let index = self.index.map_or(call_count, |key| *indices.entry(key).or_insert(call_count));
        if index == call_count {
            calls.push(ToolCall::default());
        }
        let call = &mut calls[index];
        call.id = self.id.filter(|id| !id.is_empty()).unwrap_or(std::mem::take(&mut call.id));
        call.name.extend(self.function.name);
        call.arguments.extend(self.function.arguments);
    }
}
