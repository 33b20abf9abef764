//! Mock server handlers that return log probabilities for a grammar-forced response.

use serde_json::json;

use super::mock_server::{MockRequest, MockResponse};

/// Scores a task by the number of its words, longer than five bytes, that the prompt contains.
pub fn score_by_shared_words(request: &MockRequest) -> MockResponse {
    let prompt = request.decode_prompt();
    respond_with_score(request, |task| {
        task.split(' ').filter(|word| word.len() > 5 && prompt.contains(word)).count() as f64
    })
}

/// Scores every task higher with evidence than without it.
pub fn score_always_positive(request: &MockRequest) -> MockResponse {
    respond_with_score(request, |_| f64::from(!request.decode_prompt().contains("(not shown)")))
}

/// Returns the text that the grammar forces, with its score distributed over the tokens.
fn respond_with_score(request: &MockRequest, get_score: impl Fn(&str) -> f64) -> MockResponse {
    let grammar = request.body["grammar"].as_str().expect("the request has a grammar");
    let ids: Vec<u32> = grammar.split(['[', ']']).filter_map(|id| id.parse().ok()).collect();
    let bytes: Vec<_> =
        ids.iter().flat_map(|id| id.to_be_bytes()).filter(|&byte| byte != 0).collect();
    let logprob = get_score(&String::from_utf8_lossy(&bytes)) / (ids.len() as f64).sqrt() - 9.0;
    let tokens: Vec<_> = ids.iter().map(|id| json!({ "id": id, "logprob": logprob })).collect();
    MockResponse::from_events([json!({ "stop": true, "completion_probabilities": tokens })])
}
