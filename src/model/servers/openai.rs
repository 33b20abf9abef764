//! The client for OpenAI-compatible chat servers, such as vLLM and LM Studio.

use anyhow::Result;
use serde_json::{Value, json};

use crate::KovaError;
use crate::config::model::{ModelSettings, PromptStyle, ServerApi};
use crate::model::error::{self, ServerErrorCause};
use crate::model::http::HttpClient;
use crate::model::messages::encode_messages;
use crate::model::stream::{self, StreamCollector};
use crate::model::{
    ChatMessage, ChatReply, ChatRequest, Model, ModelDescription, ModelErrorKind, Prompt,
    RequestContext, ResponseFormat, TokenPosition, catalog, compute_identity, control_tokens,
};

/// The default context size of Ollama and LM Studio.
const ASSUMED_CONTEXT_TOKENS: usize = 4096;
const TEMPLATE_ARGUMENTS_FIELD: &str = "chat_template_kwargs";
/// Each of these words is at least one token.
const PADDING: &str = " one two three four five six seven eight";

struct OpenAiClient {
    http: HttpClient,
    completions_path: String,
    description: ModelDescription,
    /// True for the servers that report their context size: llama-server and vLLM.
    rejects_long_prompts: bool,
}

pub fn connect(
    http: HttpClient,
    settings: &ModelSettings,
    context: RequestContext,
) -> Result<Box<dyn Model>> {
    let url = &http.url;
    if settings.prompt == PromptStyle::Raw {
        let error = KovaError::usage("`prompt = \"raw\"` needs llama-server or Ollama");
        return Err(error.hint("remove it from the user config").into());
    }
    // A URL with its own path, such as `/v1beta/openai`, is already the base of the API.
    let base = if url.ends_with("/v1") || url.matches('/').count() == 2 { "/v1" } else { "" };
    let entry = catalog::select_model(&http, &format!("{base}/models"), settings, context)?;
    let reported_tokens = entry.max_model_len.or(entry.meta["n_ctx"].as_u64().map(|n| n as usize));
    let size = entry.meta["size"].to_string();
    let description = ModelDescription {
        api: ServerApi::OpenAi,
        url: url.to_owned(),
        identity: compute_identity(&[&entry.id, &size], settings.prompt),
        name: entry.id,
        context_tokens: reported_tokens.or(settings.context).unwrap_or(ASSUMED_CONTEXT_TOKENS),
        // The API does not report tool support, and some servers ignore tools. All accept a schema.
        supports_tools: false,
        supports_grammar: false,
    };
    let completions_path = format!("{base}/chat/completions");
    let rejects_long_prompts = reported_tokens.is_some();
    Ok(Box::new(OpenAiClient { http, completions_path, description, rejects_long_prompts }))
}

impl OpenAiClient {
    fn build_body(&self, messages: &[ChatMessage], max_tokens: usize) -> Value {
        let mut json = encode_messages(messages, ServerApi::OpenAi);
        control_tokens::escape_control_tokens(&mut json, &[]);
        let mut body = stream::build_chat_body(&self.description.name, json, max_tokens);
        if matches!(messages.last(), Some(ChatMessage::Assistant { .. })) {
            body["continue_final_message"] = json!(true);
            body["add_generation_prompt"] = json!(false);
        }
        body
    }

    fn stream_reply(
        &self,
        body: &Value,
        format: ResponseFormat,
        context: RequestContext,
    ) -> Result<StreamCollector> {
        let collector = self.send_with_fallback(body, format, context)?;
        if !self.rejects_long_prompts {
            self.check_truncation(body, format, collector.reply.prompt_tokens, context)?;
        }
        collector.check_context_size(self.description.context_tokens)
    }

    fn send_with_fallback(
        &self,
        body: &Value,
        format: ResponseFormat,
        context: RequestContext,
    ) -> Result<StreamCollector> {
        let path = &self.completions_path;
        let result = stream::stream_chat(&self.http, path, body, format, context);
        let cause = result.as_ref().err().and_then(ServerErrorCause::from_error);
        if cause != Some(ServerErrorCause::TemplateArguments) {
            return result;
        }
        // Hosted services reject fields that OpenAI's API does not define.
        let mut body = body.clone();
        body.as_object_mut().and_then(|fields| fields.remove(TEMPLATE_ARGUMENTS_FIELD));
        stream::stream_chat(&self.http, path, &body, format, context)
    }

    /// This API can neither disable nor report prompt truncation, so the request is repeated with
    /// `PADDING` in the oldest message. A server that drops tokens or old messages does not count
    /// the padding.
    fn check_truncation(
        &self,
        body: &Value,
        format: ResponseFormat,
        prompt_tokens: usize,
        context: RequestContext,
    ) -> Result<()> {
        if prompt_tokens == 0 {
            let detail = "the server reports no token count, so it may have truncated the prompt";
            let hint = "update the server, or run: kova model start";
            return Err(ModelErrorKind::Unsupported.to_error(detail, hint));
        }
        let padded = self.send_with_fallback(&pad_oldest_message(body), format, context)?;
        // One word may merge with the message's last token.
        let min_tokens = prompt_tokens + PADDING.split_whitespace().count() - 1;
        if padded.reply.prompt_tokens < min_tokens {
            let url = &self.description.url;
            let detail = format!("{url} truncated the prompt to {prompt_tokens} tokens");
            return Err(error::build_context_overflow_error(detail));
        }
        Ok(())
    }
}

fn pad_oldest_message(body: &Value) -> Value {
    let mut body = body.clone();
    body["max_tokens"] = json!(1);
    let mut messages = body["messages"].as_array_mut().into_iter().flatten();
    if let Some(oldest) = messages.find(|message| message["role"] != "system")
        && let Value::String(text) = &mut oldest["content"]
    {
        text.push_str(PADDING);
    }
    body
}

impl Model for OpenAiClient {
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
        let mut body = self.build_body(&prompt.to_messages(), max_tokens);
        body["logprobs"] = json!(true);
        body["top_logprobs"] = json!(top_count);
        self.stream_reply(&body, ResponseFormat::Text, context)?.into_positions(max_tokens)
    }

    fn complete_chat(&self, request: ChatRequest, context: RequestContext) -> Result<ChatReply> {
        request.response_format.require_support(&self.description)?;
        let body = self.build_body(request.messages, request.max_tokens);
        Ok(self.stream_reply(&body, request.response_format, context)?.into_reply())
    }
}
