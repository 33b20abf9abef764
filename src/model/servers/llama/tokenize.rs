//! Builds llama-server prompts in which only the chat template can contribute control tokens.
//!
//! `/completion` accepts a mix of token ids and strings, and parses control tokens in the strings.
//! The template is rendered with placeholders and sent as strings, and the messages as token ids.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::http::HttpClient;
use crate::model::{ChatMessage, ModelErrorKind, RequestContext, control_tokens};

/// Surrounds the index of a message in its placeholder.
const DELIMITER: &str = "@kova@";

pub struct PromptTokenizer {
    http: HttpClient,
    model: String,
    /// Keyed by the roles of the messages.
    rendered_templates: Mutex<HashMap<Vec<&'static str>, String>>,
}

#[derive(Deserialize)]
struct TemplateResponse {
    prompt: String,
}

#[derive(Deserialize)]
pub struct TokenizeResponse<T> {
    pub tokens: Vec<T>,
}

#[derive(Deserialize)]
pub struct TokenPiece {
    pub id: u32,
    /// The token's text, or an array of bytes if it is only part of a character.
    pub piece: Value,
}

impl PromptTokenizer {
    pub fn new(http: HttpClient, model: String) -> Self {
        Self { http, model, rendered_templates: Mutex::default() }
    }

    pub fn render_messages(
        &self,
        messages: &[ChatMessage],
        reply_prefix: &str,
        context: RequestContext,
    ) -> Result<Value> {
        let roles = messages.iter().map(ChatMessage::role).collect();
        let template = self.get_rendered_template(roles, context)?;
        let mut prompt = PromptParts::default();
        for (position, part) in template.split(DELIMITER).enumerate() {
            let message = part.parse().ok().and_then(|index: usize| messages.get(index));
            match message.filter(|_| position % 2 == 1) {
                Some(message) => self.add_text(&mut prompt, message.text(), context)?,
                None => prompt.add_string(part),
            }
        }
        self.add_text(&mut prompt, reply_prefix, context)?;
        Ok(prompt.into_json())
    }

    /// Renders `text` without a chat template.
    pub fn render_raw_text(&self, text: &str, context: RequestContext) -> Result<Value> {
        let mut prompt = PromptParts::default();
        // The server adds the model's BOS token only to a prompt that starts with a string.
        prompt.add_string("");
        self.add_text(&mut prompt, text, context)?;
        Ok(prompt.into_json())
    }

    /// The result contains no control token.
    pub fn get_token_ids(&self, text: &str, context: RequestContext) -> Result<Vec<u32>> {
        self.tokenize(text, false, context)
    }

    pub fn get_token_pieces(&self, text: &str, context: RequestContext) -> Result<Vec<TokenPiece>> {
        self.tokenize(text, true, context)
    }

    fn tokenize<T: DeserializeOwned>(
        &self,
        text: &str,
        with_pieces: bool,
        context: RequestContext,
    ) -> Result<Vec<T>> {
        // `parse_special` does not cover user-defined tokens such as `</think>`, so split those.
        let content = match control_tokens::split_control_tokens(text, &[]).as_slice() {
            [chunk] => json!(chunk),
            chunks => json!(chunks),
        };
        let body = self.build_body(content, false, with_pieces);
        let TokenizeResponse { tokens } = self.http.post_json("/tokenize", &body, context)?;
        if tokens.is_empty() && !text.trim().is_empty() {
            let reason = "no tokens for non-empty text";
            return Err(self.http.build_invalid_response_error("/tokenize", reason));
        }
        Ok(tokens)
    }

    /// Returns the model's control tokens that occur in `text`.
    pub fn find_control_tokens(&self, text: &str, context: RequestContext) -> Result<Vec<String>> {
        let plain_ids: HashSet<u32> = self.get_token_ids(text, context)?.into_iter().collect();
        let body = self.build_body(json!(text), true, true);
        let response: TokenizeResponse<TokenPiece> =
            self.http.post_json("/tokenize", &body, context)?;
        let special = response.tokens.iter().filter(|token| !plain_ids.contains(&token.id));
        let mut pieces: HashSet<_> = special.filter_map(|token| token.piece.as_str()).collect();
        pieces.retain(|piece| control_tokens::is_possible_control_token(piece));
        Ok(pieces.into_iter().map(Into::into).collect())
    }

    fn build_body(&self, content: Value, parse_special: bool, with_pieces: bool) -> Value {
        json!({
            "model": self.model,
            "content": content,
            "parse_special": parse_special,
            "with_pieces": with_pieces,
        })
    }

    fn add_text(&self, parts: &mut PromptParts, text: &str, context: RequestContext) -> Result<()> {
        if control_tokens::is_plain_text(text) {
            parts.add_string(text);
        } else {
            parts.0.extend(self.get_token_ids(text, context)?.into_iter().map(Value::from));
        }
        Ok(())
    }

    fn get_rendered_template(
        &self,
        roles: Vec<&'static str>,
        context: RequestContext,
    ) -> Result<String> {
        let mut templates = self.rendered_templates.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(template) = templates.get(&roles) {
            return Ok(template.clone());
        }
        let template = self.apply_template(&roles, context)?;
        templates.insert(roles, template.clone());
        Ok(template)
    }

    fn apply_template(&self, roles: &[&str], context: RequestContext) -> Result<String> {
        let to_placeholder = |index| format!("{DELIMITER}{index}{DELIMITER}");
        let to_message = |(index, role)| json!({ "role": role, "content": to_placeholder(index) });
        let body = json!({
            "model": self.model,
            "messages": roles.iter().enumerate().map(to_message).collect::<Value>(),
            "chat_template_kwargs": { "enable_thinking": false },
        });
        let response: TemplateResponse = self.http.post_json("/apply-template", &body, context)?;
        let mut template = response.prompt;
        if let Some(index) = (0..roles.len()).find(|&i| !template.contains(&to_placeholder(i))) {
            let detail = format!("the chat template omits the {} message", roles[index]);
            let hint = "start llama-server with another --chat-template";
            return Err(ModelErrorKind::Unsupported.to_error(detail, hint));
        }
        // Some templates open a think block even if `enable_thinking` is false.
        if template.trim_end().ends_with("<think>") {
            template.push_str("\n</think>\n\n");
        }
        Ok(template)
    }
}

/// Strings and token ids. Adjacent strings are merged, or the server would read two prompts.
#[derive(Default)]
struct PromptParts(Vec<Value>);

impl PromptParts {
    fn add_string(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Value::String(last)) => last.push_str(text),
            _ => self.0.push(text.into()),
        }
    }

    fn into_json(mut self) -> Value {
        if self.0.len() == 1 { self.0.remove(0) } else { self.0.into() }
    }
}
