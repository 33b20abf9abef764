//! The model clients against mock servers: error handling and request contents.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use kova::config::ModelSettings;
use kova::config::model::{ApiKey, PromptStyle};
use kova::model::{
    ChatMessage, ChatRequest, ModelErrorKind, Prompt, RequestContext, ResponseFormat,
    TokenPosition, ToolCall, ToolDefinition, connect,
};
use kova::{ExitKind, KovaError, Progress, SilentProgress};
use serde_json::json;

use crate::common::get_unreachable_url;
use crate::common::mock_server::{MockLlama, MockRequest, MockResponse, MockServer};

const QUESTION_PROMPT: Prompt =
    Prompt { system: "Yes or No.", user: "Is a < b?", reply_prefix: "" };
const PARTIAL_STREAM: &str =
    "HTTP/1.1 200 OK\r\n\r\ndata: {\"content\":\"Yes\",\"stop\":false}\n\n";

#[derive(Default)]
pub struct ActivityRecorder(pub Mutex<Vec<String>>);

impl Progress for ActivityRecorder {
    fn report_message(&self, _: &str) {}

    fn report_activity(&self, activity: &str, _: Option<(u64, u64)>) {
        self.0.lock().unwrap().push(activity.to_owned());
    }
}

impl ActivityRecorder {
    pub fn contains_text(&self, text: &str) -> bool {
        self.0.lock().unwrap().iter().any(|activity| activity.contains(text))
    }
}

fn respond_with_yes(request: &MockRequest) -> MockResponse {
    request.respond_with_logprobs(&[("Yes", 0.9), ("No", 0.05)])
}

fn request_distribution(settings: &ModelSettings) -> Result<Vec<TokenPosition>> {
    connect(settings)?.predict_tokens(QUESTION_PROMPT, 3, 16, RequestContext::new(&SilentProgress))
}

fn get_short_timeout_settings(server: &MockServer) -> ModelSettings {
    ModelSettings { timeout: Duration::from_secs(1), ..server.to_settings() }
}

#[track_caller]
pub fn assert_model_error<T: std::fmt::Debug>(
    result: Result<T>,
    expected: ModelErrorKind,
) -> String {
    let error = result.unwrap_err();
    let kova_error = KovaError::from_error(&error);
    assert_eq!(ModelErrorKind::from_error(&error), Some(expected), "{kova_error}");
    assert!(
        kova_error.exit == ExitKind::CouldNotRun && kova_error.hint.is_some(),
        "{kova_error:?}"
    );
    kova_error.message
}

#[test]
fn client_requests_properties_and_template_once() {
    let server = MockServer::start_llama(respond_with_yes);
    let model = server.connect_model();
    assert!(server.list_requests().is_empty());
    for _ in 0..2 {
        assert_eq!(
            model
                .predict_tokens(QUESTION_PROMPT, 3, 16, RequestContext::new(&SilentProgress))
                .unwrap()[0]
                .token,
            "Yes"
        );
    }
    let paths: Vec<_> = server.list_requests().into_iter().map(|request| request.path).collect();
    assert_eq!(
        paths.join(" "),
        "/props /apply-template /tokenize /completion /tokenize /completion"
    );
}

#[test]
fn raw_prompt_skips_template_and_changes_identity() {
    let server = MockServer::start_llama(respond_with_yes);
    let raw = ModelSettings { prompt: PromptStyle::Raw, ..server.to_settings() };
    request_distribution(&raw).unwrap();
    assert_eq!(server.list_prompts(), ["Yes or No.\nIs a < b?\nno_think"]);
    let get_identity = |settings| {
        connect(settings)
            .unwrap()
            .describe(RequestContext::new(&SilentProgress))
            .unwrap()
            .identity
            .clone()
    };
    assert_ne!(get_identity(&raw), get_identity(&server.to_settings()));
}

#[test]
fn identity_depends_on_model_not_url() {
    let get_identity = |name| {
        let server = MockLlama { name, ..MockLlama::default() }.start(respond_with_yes);
        server
            .connect_model()
            .describe(RequestContext::new(&SilentProgress))
            .unwrap()
            .identity
            .clone()
    };
    assert_eq!(get_identity("a.gguf"), get_identity("a.gguf"));
    assert_ne!(get_identity("a.gguf"), get_identity("b.gguf"));
}

#[test]
fn client_closes_think_block_opened_by_template() {
    let server = MockServer::start(|request| match request.path.as_str() {
        "/apply-template" => {
            MockResponse::from_json(json!({ "prompt": request.raw_body.clone() + "<think>\n" }))
        }
        _ => MockLlama::default()
            .respond_by_default(request)
            .unwrap_or_else(|| respond_with_yes(request)),
    });
    request_distribution(&server.to_settings()).unwrap();
    assert!(server.list_prompts()[0].ends_with("<think>\n\n</think>\n\n"));
}

#[test]
fn client_rejects_template_that_drops_message() {
    let server = MockServer::start(|request| match request.path.as_str() {
        "/apply-template" => {
            MockResponse::from_json(json!({ "prompt": request.body["messages"][1]["content"] }))
        }
        _ => MockLlama::default()
            .respond_by_default(request)
            .unwrap_or_else(|| respond_with_yes(request)),
    });
    assert!(
        assert_model_error(
            request_distribution(&server.to_settings()),
            ModelErrorKind::Unsupported
        )
        .contains("system message")
    );
}

#[test]
fn client_queries_router_for_named_model() {
    let server = MockServer::start(|request| match request.path.as_str() {
        "/props" => MockResponse::from_json(
            json!({ "role": "router", "default_generation_settings": { "n_ctx": 0 } }),
        ),
        "/v1/models" => MockResponse::from_json(json!({ "data": [{ "id": "a" }, { "id": "b" }] })),
        "/props?model=%62" => {
            MockResponse::from_json(json!({ "default_generation_settings": { "n_ctx": 999 } }))
        }
        _ if request.body["model"] != "b" => MockResponse::from_error(400, "model name is missing"),
        _ => MockLlama::default()
            .respond_by_default(request)
            .unwrap_or_else(|| respond_with_yes(request)),
    });
    assert!(
        assert_model_error(
            request_distribution(&server.to_settings()),
            ModelErrorKind::Unconfigured
        )
        .contains("has a, b")
    );
    request_distribution(&ModelSettings { name: Some("b".into()), ..server.to_settings() })
        .unwrap();
}

#[test]
fn unreachable_server_error_has_url() {
    let settings = ModelSettings { url: Some(get_unreachable_url()), ..ModelSettings::default() };
    assert!(
        assert_model_error(request_distribution(&settings), ModelErrorKind::Unreachable)
            .contains(&get_unreachable_url())
    );
}

#[test]
fn client_waits_for_loading_server_until_timeout() {
    let request_count = AtomicUsize::new(0);
    let server =
        MockServer::start(move |request| match request_count.fetch_add(1, Ordering::SeqCst) {
            0 | 1 => MockResponse::from_error(503, "Loading model"),
            _ => MockLlama::default()
                .respond_by_default(request)
                .unwrap_or_else(|| respond_with_yes(request)),
        });
    let recorder = ActivityRecorder::default();
    server
        .connect_model()
        .predict_tokens(QUESTION_PROMPT, 1, 2, RequestContext::new(&recorder))
        .unwrap();
    assert!(recorder.contains_text("to load"));

    let loading_server = MockServer::start(|_| MockResponse::from_error(503, "Loading model"));
    assert_model_error(
        request_distribution(&get_short_timeout_settings(&loading_server)),
        ModelErrorKind::Loading,
    );
}

#[test]
fn stalled_response_times_out() {
    for prefix in ["", PARTIAL_STREAM] {
        let server = MockServer::start_llama(move |_| MockResponse::Stall(prefix.into()));
        assert_model_error(
            request_distribution(&get_short_timeout_settings(&server)),
            ModelErrorKind::ReadTimeout,
        );
    }
}

#[test]
fn deadline_applies_during_response() {
    let server = MockServer::start_llama(|_| MockResponse::Stall(PARTIAL_STREAM.into()));
    let context = RequestContext::new(&SilentProgress)
        .with_deadline(Instant::now() + Duration::from_millis(500));
    assert_model_error(
        server.connect_model().predict_tokens(QUESTION_PROMPT, 1, 2, context),
        ModelErrorKind::DeadlineExceeded,
    );
}

#[test]
fn rejected_or_truncated_prompt_is_out_of_context() {
    let small_server =
        MockLlama { context_tokens: 8, ..MockLlama::default() }.start(respond_with_yes);
    assert_model_error(
        request_distribution(&small_server.to_settings()),
        ModelErrorKind::ContextOverflow,
    );
    let truncating_server = MockServer::start_llama(|_| {
        MockResponse::from_events([json!({ "content": "Yes", "stop": true, "truncated": true })])
    });
    assert_model_error(
        request_distribution(&truncating_server.to_settings()),
        ModelErrorKind::ContextOverflow,
    );
}

#[test]
fn client_rejects_invalid_responses() {
    let handlers: [fn(&MockRequest) -> MockResponse; 6] = [
        |_| MockResponse::from_status(200, "<html>\x1b[2J</html>"),
        |_| MockResponse::from_status(200, ""),
        |_| MockResponse::from_json(json!({ "unexpected": true })),
        |_| MockResponse::Bytes(PARTIAL_STREAM.into()),
        |_| MockResponse::Bytes("SSH-2.0-OpenSSH\r\n\r\n".into()),
        |request| request.respond_with_logprobs(&[("Yes", 0.9), ("No", 0.9)]),
    ];
    for handler in handlers {
        let message = assert_model_error(
            request_distribution(&MockServer::start_llama(handler).to_settings()),
            ModelErrorKind::InvalidResponse,
        );
        assert!(!message.contains('\x1b'));
    }
    let website = MockServer::start(|_| MockResponse::from_status(200, "<html>"));
    assert_model_error(
        request_distribution(&website.to_settings()),
        ModelErrorKind::InvalidResponse,
    );
}

#[test]
fn response_without_probabilities_is_unsupported() {
    assert_model_error(
        request_distribution(&MockServer::start_with_replies(&["Yes"]).to_settings()),
        ModelErrorKind::Unsupported,
    );
}

#[test]
fn client_reports_error_in_stream() {
    let server = MockServer::start_llama(|_| {
        MockResponse::from_events([json!({ "error": { "message": "out of memory" } })])
    });
    assert!(
        assert_model_error(request_distribution(&server.to_settings()), ModelErrorKind::Rejected)
            .contains("out of memory")
    );
}

#[test]
fn client_rejects_oversized_response() {
    let server = MockServer::start_llama(|_| MockResponse::from_status(200, vec![b'x'; 33 << 20]));
    assert_model_error(
        request_distribution(&server.to_settings()),
        ModelErrorKind::ResponseTooLarge,
    );
}

#[test]
fn unauthorized_error_redacts_api_key() {
    let server = MockServer::start(|request| match request.headers["authorization"].as_str() {
        "Bearer right" => MockLlama::default()
            .respond_by_default(request)
            .unwrap_or_else(|| respond_with_yes(request)),
        header => MockResponse::from_error(401, &format!("{header} is invalid")),
    });
    let with_key =
        |key: &str| ModelSettings { api_key: Some(ApiKey(key.into())), ..server.to_settings() };
    assert!(
        !assert_model_error(
            request_distribution(&with_key("hunter2")),
            ModelErrorKind::Unauthorized
        )
        .contains("hunter2")
    );
    request_distribution(&with_key("right")).unwrap();
}

#[test]
fn client_does_not_follow_redirect() {
    let target_server = MockServer::start_llama(respond_with_yes);
    let target = format!("{}/completion", target_server.url);
    let server = MockServer::start_llama(move |_| MockResponse::redirect_to(&target));
    assert_model_error(request_distribution(&server.to_settings()), ModelErrorKind::Rejected);
    assert!(target_server.list_requests().is_empty());
}

pub fn create_read_file_tool() -> [ToolDefinition; 1] {
    let parameters = r#"{"type":"object","properties":{"path":{"enum":["a.rs"]},"line":{"enum":[1]}},"required":["path","line"]}"#;
    [ToolDefinition {
        name: "read_file".into(),
        description: "Reads a file.".into(),
        parameters: parameters.into(),
    }]
}

#[test]
fn client_rejects_tools_without_server_support() {
    let (messages, tools) = ([ChatMessage::User("Go.".into())], create_read_file_tool());
    let request = ChatRequest {
        messages: &messages,
        response_format: ResponseFormat::Tools(&tools),
        max_tokens: 9,
    };
    assert_model_error(
        MockServer::start_llama(respond_with_yes)
            .connect_model()
            .complete_chat(request, RequestContext::new(&SilentProgress)),
        ModelErrorKind::Unsupported,
    );
}

#[test]
fn client_assembles_tool_calls_and_omits_malformed_arguments() {
    let server = MockLlama { supports_tools: true, ..MockLlama::default() }.start(|request| {
        request.respond_with_tool_calls(&[("read_file", r#"{"path":"a.rs"}"#), ("find", "{}")])
    });
    let call = ToolCall { id: "1".into(), name: "find".into(), arguments: "{\"task".into() };
    let messages = [
        ChatMessage::User("Go.".into()),
        ChatMessage::Assistant { text: String::new(), tool_calls: vec![call.clone()] },
        ChatMessage::Tool { call, text: "not JSON".into() },
    ];
    let tools = create_read_file_tool();
    let chat_request = ChatRequest {
        messages: &messages,
        response_format: ResponseFormat::Tools(&tools),
        max_tokens: 9,
    };
    let reply = server
        .connect_model()
        .complete_chat(chat_request, RequestContext::new(&SilentProgress))
        .unwrap();
    let calls: Vec<_> =
        reply.tool_calls.iter().map(|call| [&*call.id, &call.name, &call.arguments]).collect();
    assert_eq!(calls, [["id0", "read_file", r#"{"path":"a.rs"}"#], ["id1", "find", "{}"]]);
    let request = server.list_requests().pop().unwrap();
    assert_eq!(request.body["messages"][1]["tool_calls"][0]["function"]["arguments"], "{}");
    assert!(request.raw_body.contains(&tools[0].parameters), "the schema's key order changed");
}

/// An OpenAI-compatible server that silently drops the oldest messages beyond `max_bytes`.
fn start_truncating_server(max_bytes: usize) -> MockServer {
    MockServer::start(move |request| match request.path.as_str() {
        "/v1/models" => MockResponse::from_json(json!({ "data": [{ "id": "only" }] })),
        "/v1/chat/completions" => {
            let mut truncated = request.clone();
            while truncated.decode_prompt().len() > max_bytes {
                truncated.body["messages"].as_array_mut().unwrap().remove(0);
            }
            truncated.respond_with_text("fine")
        }
        _ => MockResponse::from_json(json!({ "error": "Unexpected endpoint or method." })),
    })
}

#[test]
fn client_detects_dropped_messages() {
    let messages = [
        ChatMessage::User("long ".repeat(100)),
        ChatMessage::Assistant { text: "Yes?".into(), tool_calls: Vec::new() },
        ChatMessage::User("Go.".into()),
    ];
    let request =
        ChatRequest { messages: &messages, response_format: ResponseFormat::Text, max_tokens: 9 };
    assert_model_error(
        start_truncating_server(400)
            .connect_model()
            .complete_chat(request, RequestContext::new(&SilentProgress)),
        ModelErrorKind::ContextOverflow,
    );
    assert_eq!(
        start_truncating_server(800)
            .connect_model()
            .complete_chat(request, RequestContext::new(&SilentProgress))
            .unwrap()
            .text,
        "fine"
    );
}

#[test]
fn client_rejects_ollama_without_truncation_option() {
    let server = MockServer::start(|request| match request.path.as_str() {
        "/api/version" => MockResponse::from_json(json!({ "version": "0.9.6" })),
        _ => MockResponse::from_status(404, "404 page not found"),
    });
    assert!(
        assert_model_error(
            request_distribution(&server.to_settings()),
            ModelErrorKind::Unsupported
        )
        .contains("0.9.6")
    );
}

#[test]
fn client_supports_strict_openai_service_with_base_path() {
    let server = MockServer::start(|request| match request.path.as_str() {
        "/beta/openai/models" => MockResponse::from_json(json!({ "data": [{ "id": "only" }] })),
        "/beta/openai/chat/completions" if request.raw_body.contains("chat_template_kwargs") => {
            MockResponse::from_error(
                400,
                "Unrecognized request argument supplied: chat_template_kwargs",
            )
        }
        "/beta/openai/chat/completions" => respond_with_yes(request),
        _ => MockResponse::from_status(404, ""),
    });
    let url = Some(format!("{}/beta/openai/", server.url));
    assert_eq!(
        request_distribution(&ModelSettings { url, ..server.to_settings() }).unwrap()[0].token,
        "Yes"
    );
}
