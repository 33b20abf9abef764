//! The Ollama client. It uses the native API, because only that can disable prompt truncation.

use std::collections::HashMap;
use std::sync::OnceLock;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::model::{ModelSettings, PromptStyle, ServerApi};
use crate::model::http::HttpClient;
use crate::model::messages::{append_raw_field, encode_messages, encode_tools};
use crate::model::stream::StreamCollector;
use crate::model::{
    ChatReply, ChatRequest, DEFAULT_CONTEXT_TOKENS, Model, ModelDescription, ModelErrorKind,
    Prompt, RequestContext, ResponseFormat, TokenPosition, ToolCall, catalog, compute_identity,
    control_tokens,
};

/// The first release that returns token probabilities. It also supports `truncate`.
const MIN_VERSION: [u32; 3] = [0, 12, 11];
/// GGUF's token types for control and user-defined tokens.
const SPECIAL_TOKEN_TYPES: [u64; 2] = [3, 4];

struct OllamaClient {
    http: HttpClient,
    description: ModelDescription,
    prompt_style: PromptStyle,
    control_tokens: OnceLock<Vec<String>>,
}

#[derive(Deserialize)]
struct VersionResponse {
    version: String,
}

#[derive(Deserialize)]
struct ShowResponse {
    /// Contains the digest of the weights, the template and the parameters.
    #[serde(default)]
    modelfile: String,
    #[serde(default)]
    capabilities: Vec<String>,
    #[serde(default)]
    model_info: HashMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OllamaChunk {
    message: ChunkMessage,
    response: String,
    logprobs: Vec<TokenPosition>,
    done: bool,
    done_reason: String,
    prompt_eval_count: usize,
    eval_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChunkMessage {
    content: String,
    tool_calls: Vec<Value>,
}

pub fn connect(
    http: &HttpClient,
    settings: &ModelSettings,
    context: RequestContext,
) -> Result<Option<Box<dyn Model>>> {
    let response = super::probe_endpoint(http, "/api/version", settings, context)?;
    let Some(VersionResponse { version }) = response else { return Ok(None) };
    require_supported_version(&version)?;
    let name = catalog::select_model(http, "/v1/models", settings, context)?.id;
    let show: ShowResponse = http.post_json("/api/show", &json!({ "model": name }), context)?;
    // Ollama lists the parameters in a different order in each response.
    let mut properties: Vec<_> = show.modelfile.lines().chain([name.as_str()]).collect();
    properties.sort_unstable();
    let requested = settings.context.unwrap_or(DEFAULT_CONTEXT_TOKENS);
    let description = ModelDescription {
        api: ServerApi::Ollama,
        url: http.base_url.clone(),
        identity: compute_identity(&properties, settings.prompt),
        context_tokens: show.get_max_context_tokens().unwrap_or(requested).min(requested),
        supports_tools: show.capabilities.iter().any(|capability| capability == "tools"),
        supports_grammar: false,
        name,
    };
    Ok(Some(Box::new(OllamaClient {
        http: http.clone(),
        description,
        prompt_style: settings.prompt,
        control_tokens: OnceLock::new(),
    })))
}

impl OllamaClient {
    /// Builds a request body with `input` in `field`, and escapes the control tokens in `input`.
    fn build_body(
        &self,
        field: &str,
        mut input: Value,
        max_tokens: usize,
        context: RequestContext,
    ) -> Result<Value> {
        control_tokens::escape_control_tokens(&mut input, self.get_control_tokens(context)?);
        Ok(json!({
            "model": self.description.name,
            field: input,
            "think": false,
            "truncate": false,
            "shift": false,
            "options": {
                "num_ctx": self.description.context_tokens,
                "num_predict": max_tokens,
                "temperature": 0,
                // The default value would penalize the answers that occur in the question.
                "repeat_penalty": 1,
            },
        }))
    }

    fn get_control_tokens(&self, context: RequestContext) -> Result<&[String]> {
        if let Some(tokens) = self.control_tokens.get() {
            return Ok(tokens);
        }
        let body = json!({ "model": self.description.name, "verbose": true });
        let show: ShowResponse = self.http.post_json("/api/show", &body, context)?;
        Ok(self.control_tokens.get_or_init(|| show.list_control_tokens()))
    }

    fn stream_reply(
        &self,
        path: &str,
        body: &str,
        context: RequestContext,
    ) -> Result<StreamCollector> {
        let mut collector = StreamCollector::start(context);
        self.http.stream_events(path, body, context, |chunk: OllamaChunk| {
            collector.append_text(&(chunk.response + &chunk.message.content), context);
            collector.positions.extend(chunk.logprobs);
            collector.reply.tool_calls.extend(chunk.message.tool_calls.iter().map(parse_tool_call));
            collector.reply.is_truncated = chunk.done_reason == "length";
            collector.reply.prompt_tokens = chunk.prompt_eval_count;
            collector.reply.reply_tokens = chunk.eval_count;
            chunk.done
        })?;
        collector.check_context_size(self.description.context_tokens)
    }
}

impl Model for OllamaClient {
    fn describe(&self, _: RequestContext) -> Result<&ModelDescription> {
        Ok(&self.description)
    }

    fn predict_tokens(
        &self,
        prompt: Prompt,
        max_tokens: usize,
        top_count: usize,
        context: RequestContext,
    ) -> Result<Vec<TokenPosition>> {
        let is_raw = self.prompt_style == PromptStyle::Raw;
        let (path, field, input) = if is_raw {
            ("/api/generate", "prompt", json!(prompt.to_raw_text()))
        } else {
            ("/api/chat", "messages", encode_messages(&prompt.to_messages(), ServerApi::Ollama))
        };
        let mut body = self.build_body(field, input, max_tokens, context)?;
        body["raw"] = json!(is_raw);
        body["logprobs"] = json!(true);
        body["top_logprobs"] = json!(top_count);
        self.stream_reply(path, &body.to_string(), context)?.into_positions(max_tokens)
    }

    fn complete_chat(&self, request: ChatRequest, context: RequestContext) -> Result<ChatReply> {
        request.response_format.require_support(&self.description)?;
        let messages = encode_messages(request.messages, ServerApi::Ollama);
        let body = self.build_body("messages", messages, request.max_tokens, context)?.to_string();
        let body = match request.response_format {
            ResponseFormat::Tools(tools) => append_raw_field(&body, "tools", &encode_tools(tools)),
            ResponseFormat::Json(schema) => append_raw_field(&body, "format", schema),
            ResponseFormat::Text | ResponseFormat::Grammar(_) => body,
        };
        Ok(self.stream_reply("/api/chat", &body, context)?.into_reply())
    }
}

fn require_supported_version(version: &str) -> Result<()> {
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    // A build from source reports version 0.0.0.
    if numbers.as_slice() >= MIN_VERSION.as_slice() || numbers == [0, 0, 0] {
        return Ok(());
    }
    let detail = format!("Ollama {version} returns no token probabilities");
    let minimum = MIN_VERSION.map(|number| number.to_string()).join(".");
    let hint = format!("update Ollama to {minimum} or later");
    Err(ModelErrorKind::Unsupported.to_error(detail, hint))
}

impl ShowResponse {
    fn get_max_context_tokens(&self) -> Option<usize> {
        let architecture = self.model_info.get("general.architecture")?.as_str()?;
        self.model_info.get(&format!("{architecture}.context_length"))?.as_u64()?.try_into().ok()
    }

    fn list_control_tokens(&self) -> Vec<String> {
        let get_array =
            |key| self.model_info.get(key).and_then(Value::as_array).into_iter().flatten();
        get_array("tokenizer.ggml.tokens")
            .zip(get_array("tokenizer.ggml.token_type"))
            .filter(|(_, kind)| SPECIAL_TOKEN_TYPES.iter().any(|special| *kind == special))
            .filter_map(|(token, _)| token.as_str())
            .filter(|token| control_tokens::is_possible_control_token(token))
            .map(Into::into)
            .collect()
    }
}

fn parse_tool_call(call: &Value) -> ToolCall {
    let to_text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    ToolCall {
        id: to_text(&call["id"]),
        name: to_text(&call["function"]["name"]),
        arguments: call["function"]["arguments"].to_string(),
    }
}
