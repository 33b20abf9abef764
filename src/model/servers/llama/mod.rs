//! The llama-server client, which uses the server's native API.

mod likelihood;
mod prefix;
mod tokenize;

use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::model::{ModelSettings, PromptStyle, ServerApi};
use crate::model::http::{self, HttpClient};
use crate::model::messages::{append_raw_field, encode_messages};
use crate::model::stream::{self, PromptProgress, StreamCollector};
use crate::model::{
    ChatMessage, ChatReply, ChatRequest, Model, ModelDescription, PrefixUse, Prompt,
    RequestContext, ResponseFormat, TokenPosition, catalog, compute_identity, control_tokens,
    error,
};
use tokenize::PromptTokenizer;

struct LlamaClient {
    http: HttpClient,
    tokenizer: PromptTokenizer,
    description: ModelDescription,
    prompt_style: PromptStyle,
}

#[derive(Deserialize)]
struct PropsResponse {
    default_generation_settings: GenerationSettings,
    role: Option<String>,
    model_alias: Option<String>,
    #[serde(default)]
    model_path: String,
    #[serde(default)]
    chat_template: String,
    #[serde(default)]
    chat_template_caps: Value,
}

#[derive(Deserialize)]
struct GenerationSettings {
    n_ctx: usize,
}

#[derive(Deserialize)]
struct CompletionChunk {
    content: String,
    stop: Option<bool>,
    stop_type: Option<String>,
    #[serde(default)]
    truncated: bool,
    #[serde(default)]
    tokens_evaluated: usize,
    #[serde(default)]
    tokens_predicted: usize,
    #[serde(default)]
    completion_probabilities: Vec<TokenPosition>,
    prompt_progress: Option<PromptProgress>,
}

pub fn connect(
    http: &HttpClient,
    settings: &ModelSettings,
    context: RequestContext,
) -> Result<Option<Box<dyn Model>>> {
    let response = super::probe_endpoint::<PropsResponse>(http, "/props", settings, context)?;
    let Some(mut props) = response else { return Ok(None) };
    if props.role.as_deref() == Some("router") {
        let name = catalog::select_model(http, "/v1/models", settings, context)?.id;
        let escaped: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        props = http.get_json(&format!("/props?model={escaped}"), context)?;
        props.model_alias = Some(name);
    }
    let file_name = props.model_path.rsplit(['/', '\\']).next().unwrap_or_default();
    let stamp = read_weights_stamp(&http.base_url, &props.model_path);
    let properties = [props.model_path.as_str(), &stamp, &props.chat_template];
    let description = ModelDescription {
        api: ServerApi::Llama,
        url: http.base_url.clone(),
        identity: compute_identity(&properties, settings.prompt),
        name: props.model_alias.unwrap_or_else(|| file_name.to_owned()),
        context_tokens: props.default_generation_settings.n_ctx,
        supports_tools: props.chat_template_caps["supports_tools"] == true,
        supports_grammar: true,
    };
    let tokenizer = PromptTokenizer::new(http.clone(), description.name.clone());
    let (http, prompt_style) = (http.clone(), settings.prompt);
    Ok(Some(Box::new(LlamaClient { http, tokenizer, description, prompt_style })))
}

impl LlamaClient {
    /// Renders the `prompt` field of a `/completion` request.
    fn render_prompt(&self, prompt: Prompt, context: RequestContext) -> Result<Value> {
        match self.prompt_style {
            PromptStyle::Template => {
                let messages = prompt.to_question_messages();
                self.tokenizer.render_messages(&messages, prompt.reply_prefix, context)
            }
            PromptStyle::Raw => self.tokenizer.render_raw_text(&prompt.to_raw_text(), context),
        }
    }

    fn build_body(&self, prompt: Value, max_tokens: usize) -> Value {
        json!({
            "model": self.description.name,
            "prompt": prompt,
            "n_predict": max_tokens,
            "temperature": 0,
            "cache_prompt": true,
            "stream": true,
            "return_progress": true,
        })
    }

    fn stream_completion(&self, body: &str, context: RequestContext) -> Result<StreamCollector> {
        let (mut collector, mut is_truncated) = (StreamCollector::start(context), false);
        self.http.stream_events("/completion", body, context, |chunk: CompletionChunk| {
            match chunk.prompt_progress {
                Some(progress) => progress.report_progress(context),
                None => collector.append_text(&chunk.content, context),
            }
            collector.positions.extend(chunk.completion_probabilities);
            collector.reply.prompt_tokens = chunk.tokens_evaluated;
            collector.reply.reply_tokens = chunk.tokens_predicted;
            collector.reply.is_truncated = chunk.stop_type.as_deref() == Some("limit");
            is_truncated |= chunk.truncated;
            chunk.stop != Some(false)
        })?;
        if is_truncated { Err(self.build_overflow_error()) } else { Ok(collector) }
    }

    fn build_overflow_error(&self) -> anyhow::Error {
        let limit = self.description.context_tokens;
        error::build_context_overflow_error(format!("prompt and reply exceed {limit} tokens"))
    }

    /// Only the chat endpoint parses tool calls, and it accepts no token ids.
    fn chat_with_tools(&self, request: ChatRequest, context: RequestContext) -> Result<ChatReply> {
        let mut messages = encode_messages(request.messages, ServerApi::Llama);
        let tokens = self.tokenizer.find_control_tokens(&messages.to_string(), context)?;
        control_tokens::escape_control_tokens(&mut messages, &tokens);
        let ModelDescription { name, context_tokens, .. } = &self.description;
        let mut body = stream::build_chat_body(name, messages, request.max_tokens);
        body["return_progress"] = json!(true);
        let (path, format) = ("/v1/chat/completions", request.response_format);
        let collector = stream::stream_chat(&self.http, path, &body, format, context)?;
        Ok(collector.check_context_size(*context_tokens)?.into_reply())
    }
}

impl Model for LlamaClient {
    fn describe(&self, _: RequestContext) -> Result<&ModelDescription> {
        Ok(&self.description)
    }

    fn count_tokens(&self, text: &str, context: RequestContext) -> Result<usize> {
        Ok(self.tokenizer.get_token_ids(text, context)?.len())
    }

    fn predict_tokens(
        &self,
        prompt: Prompt,
        max_tokens: usize,
        top_count: usize,
        context: RequestContext,
    ) -> Result<Vec<TokenPosition>> {
        let mut body = self.build_body(self.render_prompt(prompt, context)?, max_tokens);
        body["n_probs"] = json!(top_count);
        self.stream_completion(&body.to_string(), context)?.into_positions(max_tokens)
    }

    fn score_reply(&self, prompt: Prompt, text: &str, context: RequestContext) -> Result<Vec<f64>> {
        likelihood::score_reply(self, prompt, text, context)
    }

    fn load_prefix(&self, prefix: &str, context: RequestContext) -> Result<PrefixUse> {
        let start = Instant::now();
        let outcome = prefix::load_prefix(self, prefix, context)?;
        tracing::debug!(?outcome, duration = ?start.elapsed(), "prefix cache");
        Ok(outcome)
    }

    fn complete_chat(&self, request: ChatRequest, context: RequestContext) -> Result<ChatReply> {
        let ChatRequest { messages, response_format: format, max_tokens } = request;
        format.require_support(&self.description)?;
        let is_tool_result = |message| matches!(message, &ChatMessage::Tool { .. });
        if messages.iter().any(is_tool_result) || matches!(format, ResponseFormat::Tools(_)) {
            return self.chat_with_tools(request, context);
        }
        let prompt = self.tokenizer.render_messages(messages, "", context)?;
        let mut body = self.build_body(prompt, max_tokens);
        if let ResponseFormat::Grammar(grammar) = format {
            body["grammar"] = json!(grammar);
        }
        let mut body = body.to_string();
        if let ResponseFormat::Json(schema) = format {
            body = append_raw_field(&body, "json_schema", schema);
        }
        Ok(self.stream_completion(&body, context)?.reply)
    }
}

/// Returns the size and mtime of a local model file, which detect a replacement with the same name.
fn read_weights_stamp(url: &str, path: &str) -> String {
    let file = http::is_loopback(url).then(|| std::fs::metadata(path).ok()).flatten();
    file.map(|file| format!("{} {}", file.len(), file.mtime())).unwrap_or_default()
}
