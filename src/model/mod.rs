//! Model servers behind the [`Model`] trait. `servers/` has one module per kind of server.

mod catalog;
mod connection;
mod control_tokens;
mod error;
mod http;
mod hub;
pub mod local;
mod messages;
mod servers;
mod stream;

use anyhow::Result;

use crate::config::model::PromptStyle;
pub use connection::connect;
pub use error::{ModelError, ModelErrorKind};
pub use messages::{
    ChatMessage, ChatReply, ChatRequest, ModelDescription, PrefixUse, Prompt, RequestContext,
    ResponseFormat, TokenCandidate, TokenPosition, ToolCall, ToolDefinition,
};

/// The context size that kova requests when it controls that setting.
const DEFAULT_CONTEXT_TOKENS: usize = 16384;

/// A language model. A prompt that is too long is never truncated: the request fails with
/// [`ModelErrorKind::ContextOverflow`].
pub trait Model: Send + Sync {
    /// Queries the server on the first call, and caches the result.
    fn describe(&self, context: RequestContext) -> Result<&ModelDescription>;

    /// Exact on llama-server. Other servers expose no tokenizer, so this overestimates.
    fn count_tokens(&self, text: &str, _context: RequestContext) -> Result<usize> {
        Ok(estimate_tokens(text))
    }

    /// Returns the `top_count` most probable tokens at each position of the reply, at temperature
    /// 0. The result is shorter than `max_tokens` if the reply ends earlier.
    fn predict_tokens(
        &self,
        prompt: Prompt,
        max_tokens: usize,
        top_count: usize,
        context: RequestContext,
    ) -> Result<Vec<TokenPosition>>;

    /// Returns the log probability of each token of `reply`. Only llama-server supports this.
    fn score_reply(&self, _prompt: Prompt, _reply: &str, _: RequestContext) -> Result<Vec<f64>> {
        Err(error::build_scoring_unsupported_error())
    }

    /// Prepares the server for system messages that start with `prefix`. Only llama-server can
    /// cache a prefix across restarts.
    fn load_prefix(&self, _prefix: &str, _context: RequestContext) -> Result<PrefixUse> {
        Ok(PrefixUse::Plain)
    }

    fn complete_chat(&self, request: ChatRequest, context: RequestContext) -> Result<ChatReply>;
}

/// Source code averages three to four bytes per token. Digits and non-ASCII text use more tokens.
fn estimate_tokens(text: &str) -> usize {
    let count_token_thirds = |c: char| match c {
        '0'..='9' => 4,
        '\n' => 3,
        _ if c.is_ascii_punctuation() => 2,
        _ if c.is_ascii() => 1,
        _ => 2 * c.len_utf8(),
    };
    text.chars().map(count_token_thirds).sum::<usize>().div_ceil(3)
}

/// Returns the digest under which a model's readings and calibrations are stored.
fn compute_identity(properties: &[&str], style: PromptStyle) -> String {
    blake3::hash(encode_v1(properties, style).as_bytes()).to_hex()[..16].to_owned()
}

/// Encodes the input of the identity digest. The bytes are a stored format: if they change, every
/// calibration, cached reading and saved prefix is orphaned.
fn encode_v1(properties: &[&str], style: PromptStyle) -> String {
    let style = match style {
        PromptStyle::Template => "Template",
        PromptStyle::Raw => "Raw",
    };
    // `{:?}` only quotes and escapes a string here. The test pins its escapes.
    let quoted: Vec<_> = properties.iter().map(|property| format!("{property:?}")).collect();
    format!("[{}] {style}", quoted.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_matches_released_digest() {
        let properties = ["/models/a.gguf", "", "{{ \"it's\" }}\\\n\t<｜é｜>\u{200b}"];
        assert_eq!(compute_identity(&properties, PromptStyle::Template), "9b13bd2c65943bf0");
        assert_eq!(compute_identity(&properties, PromptStyle::Raw), "8e8f7f3b6d14a4b6");
        assert_eq!(compute_identity(&[], PromptStyle::Raw), "9157ded57e7c1242");
    }
}
