//! Fuzzes a model server's response. The first two bytes select the server API and the operation.

use std::path::Path;
use std::sync::{Arc, Mutex};

use kova::SilentProgress;
use kova::config::model::ServerApi;
use kova::config::{GateDefaults, ModelSettings, Question, ResearchSettings};
use kova::gate::{self, Gate, GateInput, GateReader, GateResult};
use kova::model::{
    self, ChatMessage, ChatRequest, Model, ModelErrorKind, Prompt, RequestContext, ResponseFormat,
    TokenPosition,
};
use kova::pipeline::{TreeId, Verdict};
use kova::plan::Plan;
use kova::repo::Repo;
use kova::research::{ToolExecutor, ToolResult};
use serde_json::{Value, json};

use crate::common::mock_server::{MockLlama, MockRequest, MockResponse, MockServer};

pub fn create_target() -> super::FuzzTarget {
    let reply = Arc::new(Mutex::new(Vec::new()));
    let server = MockServer::start({
        let reply = reply.clone();
        move |request| build_response(request, &reply.lock().unwrap())
    });
    let connect = |api| model::connect(&ModelSettings { api: Some(api), ..server.to_settings() });
    let models: [Arc<dyn Model>; _] = [ServerApi::Llama, ServerApi::Ollama, ServerApi::OpenAi]
        .map(|api| Arc::from(connect(api).unwrap()));
    let project = super::create_project();
    let repo = Repo::discover(project.path()).unwrap();
    let base = repo.create_snapshot().unwrap();
    Box::new(move |input| {
        let [api, operation, body @ ..] = input else { return };
        body.clone_into(&mut reply.lock().unwrap());
        let model = &models[usize::from(*api) % models.len()];
        let cache_directory = project.path().join(".kova");
        match operation % 4 {
            0 => assert_pass_requires_yes_mass(model, &cache_directory, body),
            1 => assert_constant_reply_never_passes(model, &cache_directory),
            2 => assert_score_in_range(model, &cache_directory),
            _ => assert_tools_exclude_secrets(&**model, &repo, &base),
        }
        server.clear_requests();
    })
}

fn build_response(request: &MockRequest, reply: &[u8]) -> MockResponse {
    match request.path.as_str() {
        "/v1/models" => {
            MockResponse::from_json(json!({ "data": [{ "id": "a", "max_model_len": 8192 }] }))
        }
        "/api/version" => MockResponse::from_json(json!({ "version": "0.0.0" })),
        "/api/show" => MockResponse::from_json(json!({ "capabilities": ["tools"] })),
        path if path == "/api/chat" || request.is_inference() => {
            MockResponse::Bytes([b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n", reply].concat())
        }
        _ => MockLlama { supports_tools: true, ..MockLlama::default() }
            .respond_by_default(request)
            .unwrap(),
    }
}

/// Every error that a response causes must be a model error.
fn assert_ok_or_model_error<T>(result: anyhow::Result<T>) -> Option<T> {
    result
        .inspect_err(|error| assert!(ModelErrorKind::from_error(error).is_some(), "{error:#}"))
        .ok()
}

fn evaluate_gate(
    model: &Arc<dyn Model>,
    cache_directory: &Path,
    gate: &Gate,
) -> Option<GateResult> {
    let reader =
        GateReader::new(model.clone(), RequestContext::new(&SilentProgress), cache_directory)
            .with_cache_bypass(true);
    let evidence = String::from("It adds.").into();
    let input = GateInput { task: "add", evidence: Some(&evidence), decoys: &[] };
    let result = assert_ok_or_model_error(gate::evaluate_gate(&reader, gate, &input))?;
    for reading in &result.readings {
        assert!(reading.confidence.is_none_or(|value| (0.0..=1.0).contains(&value)), "{reading:?}");
        assert!(reading.score.is_none_or(f64::is_finite), "{reading:?}");
    }
    Some(result)
}

fn is_gate_passed(model: &Arc<dyn Model>, cache_directory: &Path, gate: &Gate) -> bool {
    evaluate_gate(model, cache_directory, gate)
        .is_some_and(|result| result.verdict == Verdict::Pass)
}

fn assert_pass_requires_yes_mass(model: &Arc<dyn Model>, cache_directory: &Path, body: &[u8]) {
    let defaults = GateDefaults::default();
    if !is_gate_passed(
        model,
        cache_directory,
        &Gate::from_question(Question::new_yes_no("Is it?"), defaults),
    ) {
        return;
    }
    let compute_mass = |position: &TokenPosition, word: &str| -> f64 {
        let spellings = position
            .top_candidates
            .iter()
            .filter(|candidate| candidate.token.trim().to_lowercase() == word);
        spellings.map(|candidate| candidate.logprob.exp()).sum()
    };
    let is_yes = |position: &TokenPosition| {
        compute_mass(position, "yes") > 0.299
            && compute_mass(position, "yes") > 3.99 * compute_mass(position, "no")
    };
    let prompt = Prompt { system: "Answer.", user: "Is it?", reply_prefix: "" };
    let predict_tokens =
        |count| model.predict_tokens(prompt, count, 16, RequestContext::new(&SilentProgress));
    assert!(
        predict_tokens(3).or_else(|_| predict_tokens(1)).unwrap().iter().any(is_yes),
        "the gate passed without Yes mass"
    );
    for line in body.split(|&byte| byte == b'\n') {
        let event = serde_json::from_slice::<Value>(line.strip_prefix(b"data:").unwrap_or(line));
        assert!(event.unwrap_or_default()["error"].is_null(), "the gate passed despite an error");
    }
}

fn assert_constant_reply_never_passes(model: &Arc<dyn Model>, cache_directory: &Path) {
    let defaults = GateDefaults::default();
    let choice = Question::new("Which?", Some(vec!["fix".into(), "docs".into()]), None, &[], None);
    for gate in
        [Gate::from_task_question(None, defaults), Gate::from_question(choice.unwrap(), defaults)]
    {
        assert!(!is_gate_passed(model, cache_directory, &gate), "{gate:?} passes");
    }
}

fn assert_score_in_range(model: &Arc<dyn Model>, cache_directory: &Path) {
    let question = Question::new("How good?", None, Some(5), &[], Some(4)).unwrap();
    let gate = Gate::from_question(question, GateDefaults::default());
    let Some(GateResult { verdict, readings, .. }) = evaluate_gate(model, cache_directory, &gate)
    else {
        return;
    };
    assert!(readings[0].expected.is_none_or(|mean| (0.999..5.001).contains(&mean)));
    assert!(verdict != Verdict::Pass || readings[0].answer.as_deref() >= Some("4"));
}

fn assert_tools_exclude_secrets(model: &dyn Model, repo: &Repo, base: &TreeId) {
    let (messages, tools) = (&[ChatMessage::User("Plan.".into())], ToolExecutor::list_tools());
    let request = ChatRequest {
        messages,
        response_format: ResponseFormat::Tools(&tools[..1]),
        max_tokens: 99,
    };
    let calls = assert_ok_or_model_error(
        model.complete_chat(request, RequestContext::new(&SilentProgress)),
    )
    .unwrap_or_default()
    .tool_calls;
    assert!(calls.iter().all(|call| !call.id.is_empty()));
    if calls.is_empty() {
        return;
    }
    let mut executor = ToolExecutor::open(repo, base, &ResearchSettings::default()).unwrap();
    for result in
        calls.iter().take(4).map_while(|call| executor.call_tool(&call.name, &call.arguments).ok())
    {
        match result {
            ToolResult::Text(text) | ToolResult::Rejected(text) => {
                assert!(!text.contains(super::SECRET))
            }
            ToolResult::Accepted(submission) => assert!(Plan::parse(&submission.plan).is_ok()),
        }
    }
}
