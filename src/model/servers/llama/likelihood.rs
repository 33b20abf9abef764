//! Computes the log probabilities of a given reply on llama-server.
//!
//! The server scores only the tokens that it generates, so a grammar of token ids forces it to
//! generate the reply. It reports the probabilities from before the grammar is applied.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::LlamaClient;
use super::tokenize::TokenPiece;
use crate::model::{Prompt, RequestContext, error};

/// The server reports an underflow as the lowest float, which would dominate any sum.
const MIN_LOGPROB: f64 = -50.0;

#[derive(Deserialize)]
struct ScoringChunk {
    stop: Option<bool>,
    #[serde(default)]
    truncated: bool,
    #[serde(default)]
    completion_probabilities: Vec<GeneratedToken>,
}

#[derive(Deserialize)]
struct GeneratedToken {
    id: Option<u32>,
    logprob: f64,
}

/// Tokens that encode only part of a character are added to the prompt, but are not scored.
pub fn score_reply(
    llama: &LlamaClient,
    prompt: Prompt,
    reply: &str,
    context: RequestContext,
) -> Result<Vec<f64>> {
    let pieces = llama.tokenizer.get_token_pieces(reply, context)?;
    let mut prefix = match llama.render_prompt(prompt, context)? {
        Value::Array(parts) => parts,
        text => vec![text],
    };
    let mut logprobs = Vec::new();
    for run in pieces.chunk_by(|a, b| is_forceable(a) == is_forceable(b)) {
        let tokens: Vec<_> = run.iter().map(|piece| piece.id).collect();
        if is_forceable(&run[0]) {
            logprobs.extend(score_forced_tokens(llama, &prefix, &tokens, context)?);
        }
        prefix.extend(tokens.into_iter().map(Value::from));
    }
    Ok(logprobs)
}

/// A grammar cannot match any other token, and a grammar that matches no token crashes the server.
fn is_forceable(token: &TokenPiece) -> bool {
    token.piece.as_str().is_some_and(|text| !text.is_empty() && !text.contains('\0'))
}

fn score_forced_tokens(
    llama: &LlamaClient,
    prompt: &[Value],
    tokens: &[u32],
    context: RequestContext,
) -> Result<Vec<f64>> {
    let forced: String = tokens.iter().map(|id| format!(" <[{id}]>")).collect();
    // The server would treat a list of only strings as a batch of prompts.
    let prompt = if let [text] = prompt { text.clone() } else { prompt.into() };
    let mut body = llama.build_body(prompt, tokens.len());
    body["grammar"] = json!(format!("root ::={forced}"));
    body["n_probs"] = json!(1);
    let (body, mut generated, mut is_truncated) = (body.to_string(), Vec::new(), false);
    llama.http.stream_events("/completion", &body, context, |chunk: ScoringChunk| {
        generated.extend(chunk.completion_probabilities);
        is_truncated |= chunk.truncated;
        chunk.stop != Some(false)
    })?;
    if is_truncated {
        return Err(llama.build_overflow_error());
    }
    if !generated.iter().map(|token| token.id).eq(tokens.iter().copied().map(Some)) {
        return Err(error::build_scoring_unsupported_error());
    }
    Ok(generated.iter().map(|token| token.logprob.clamp(MIN_LOGPROB, 0.0)).collect())
}
