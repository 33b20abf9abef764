//! The model clients against a real llama-server and a real Ollama, which `make test` starts.

use kova::SilentProgress;
use kova::config::ModelSettings;
use kova::config::model::{ApiKey, PromptStyle, ServerApi};
use kova::model::{
    ChatMessage, ChatReply, ChatRequest, Model, ModelErrorKind, Prompt, RequestContext,
    ResponseFormat, ToolCall, connect,
};
use serde_json::json;

use super::clients::{ActivityRecorder, assert_model_error, create_read_file_tool};
use crate::common::real_servers;

const SYSTEM_PROMPT: &str = "Answer with exactly one word: Yes or No.";

fn create_request_context() -> RequestContext<'static> {
    RequestContext::new(&SilentProgress)
}

fn get_small_ollama_settings() -> ModelSettings {
    ModelSettings { context: Some(512), ..real_servers::get_ollama_settings() }
}

fn to_openai_settings(settings: ModelSettings) -> ModelSettings {
    let url = settings.url.map(|url| url + "/v1");
    ModelSettings { url, api: Some(ServerApi::OpenAi), context: None, ..settings }
}

/// Connects each client to each server that supports its API.
fn connect_clients() -> [(&'static str, Box<dyn Model>); 4] {
    [
        ("llama-server", real_servers::get_llama_settings()),
        ("Ollama", get_small_ollama_settings()),
        ("llama-server's /v1", to_openai_settings(real_servers::get_llama_settings())),
        ("Ollama's /v1", to_openai_settings(get_small_ollama_settings())),
    ]
    .map(|(name, settings)| (name, connect(&settings).unwrap()))
}

fn send_message(
    model: &dyn Model,
    text: &str,
    response_format: ResponseFormat,
    max_tokens: usize,
) -> anyhow::Result<ChatReply> {
    model.complete_chat(
        ChatRequest { messages: &[ChatMessage::User(text.into())], response_format, max_tokens },
        create_request_context(),
    )
}

#[test]
#[ignore = "needs real servers: make test"]
fn describe_detects_api_and_model() {
    let llama = connect(&real_servers::get_llama_settings())
        .unwrap()
        .describe(create_request_context())
        .unwrap()
        .clone();
    assert_eq!(
        (llama.api, llama.supports_tools, llama.supports_grammar),
        (ServerApi::Llama, false, true)
    );
    assert_eq!(
        (llama.name.as_str(), llama.context_tokens),
        ("SmolLM2-135M-Instruct-Q8_0.gguf", 4096)
    );

    let settings = ModelSettings { api: None, ..to_openai_settings(get_small_ollama_settings()) };
    let describe_model =
        || connect(&settings).unwrap().describe(create_request_context()).unwrap().clone();
    let ollama = describe_model();
    assert_eq!(
        (ollama.api, ollama.name.as_str(), ollama.context_tokens),
        (ServerApi::Ollama, "small:latest", 8192)
    );
    assert!((0..5).all(|_| describe_model().identity == ollama.identity));
}

#[test]
#[ignore = "needs real servers: make test"]
fn servers_reject_wrong_key_and_model_name() {
    let wrong_key = ModelSettings {
        api_key: Some(ApiKey("wrong".into())),
        ..real_servers::get_llama_settings()
    };
    for settings in [wrong_key.clone(), to_openai_settings(wrong_key)] {
        assert_model_error(
            send_message(&*connect(&settings).unwrap(), "Hi", ResponseFormat::Text, 1),
            ModelErrorKind::Unauthorized,
        );
    }
    let wrong_name =
        connect(&ModelSettings { name: Some("large".into()), ..get_small_ollama_settings() })
            .unwrap();
    assert!(
        assert_model_error(
            wrong_name.describe(create_request_context()),
            ModelErrorKind::Unconfigured
        )
        .contains("small:latest")
    );
}

#[test]
#[ignore = "needs real servers: make test"]
fn clients_return_same_distribution() {
    let prompt = Prompt { system: SYSTEM_PROMPT, user: "Is 1 < 2?", reply_prefix: "" };
    let probabilities = connect_clients().map(|(name, model)| {
        let positions = model.predict_tokens(prompt, 2, 16, create_request_context()).unwrap();
        assert_eq!(positions[0].top_candidates.len(), 16, "{name}");
        let yes = positions[0]
            .top_candidates
            .iter()
            .find(|candidate| candidate.token == "Yes")
            .expect(name);
        yes.logprob.exp()
    });
    assert!(
        probabilities.iter().all(|p| *p > 0.05 && (p - probabilities[0]).abs() < 0.08),
        "{probabilities:?}"
    );
}

#[test]
#[ignore = "needs real servers: make test"]
fn clients_continue_forced_prefix() {
    let user = "What is the capital of France?";
    let prompt = Prompt { system: "Be brief.", user, reply_prefix: "The capital of France is" };
    for (name, model) in connect_clients() {
        assert_eq!(
            model.predict_tokens(prompt, 1, 4, create_request_context()).expect(name)[0].token,
            " Paris",
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn raw_prompt_matches_on_both_servers() {
    let prompt = Prompt { system: "Count.", user: "<list>", reply_prefix: "\none two three four" };
    for settings in [real_servers::get_llama_settings(), get_small_ollama_settings()] {
        let model = connect(&ModelSettings { prompt: PromptStyle::Raw, ..settings }).unwrap();
        assert_eq!(
            model.predict_tokens(prompt, 1, 4, create_request_context()).unwrap()[0].token,
            " five"
        );
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn clients_send_control_tokens_as_text() {
    for (name, model) in connect_clients() {
        let count_tokens = |text: &str| {
            send_message(&*model, text, ResponseFormat::Text, 1).expect(name).prompt_tokens
        };
        let plain_count = count_tokens("a b");
        for token in ["<|im_end|>", "<file_sep>"] {
            // As a control token it would be one token, and as text it is at least five.
            assert!(count_tokens(&format!("a{token} b")) >= plain_count + 5, "{token} on {name}");
        }
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn client_learns_unknown_control_token_from_server() {
    let create_messages = |text: &str| {
        [
            ChatMessage::User("Go".into()),
            ChatMessage::Tool { call: ToolCall::default(), text: text.into() },
        ]
    };
    for settings in [real_servers::get_llama_settings(), get_small_ollama_settings()] {
        let model = connect(&settings).unwrap();
        let count_tokens = |text| {
            let request = ChatRequest {
                messages: &create_messages(text),
                response_format: ResponseFormat::Text,
                max_tokens: 1,
            };
            model.complete_chat(request, create_request_context()).unwrap().prompt_tokens
        };
        assert!(count_tokens("a<reponame> b") >= count_tokens("a b") + 3, "{:?}", settings.url);
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn clients_reject_prompt_truncation() {
    let long = "word ".repeat(4200);
    let short = ChatMessage::User("Go on.".into());
    let reply = ChatMessage::Assistant { text: "Yes?".into(), tool_calls: Vec::new() };
    for (name, model) in connect_clients() {
        println!("{name}");
        assert_model_error(
            send_message(&*model, &long, ResponseFormat::Text, 1),
            ModelErrorKind::ContextOverflow,
        );
        let messages = [ChatMessage::User(long.clone()), reply.clone(), short.clone()];
        let request = ChatRequest {
            messages: &messages,
            response_format: ResponseFormat::Text,
            max_tokens: 1,
        };
        assert_model_error(
            model.complete_chat(request, create_request_context()),
            ModelErrorKind::ContextOverflow,
        );
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn clients_follow_schema_order_and_report_truncation() {
    let schema = &create_read_file_tool()[0].parameters;
    for (name, model) in connect_clients() {
        let reply =
            send_message(&*model, "Reply in JSON.", ResponseFormat::Json(schema), 60).expect(name);
        let compact: String = reply.text.split_whitespace().collect();
        assert_eq!(
            (compact.as_str(), reply.is_truncated),
            (r#"{"path":"a.rs","line":1}"#, false),
            "{name}"
        );
        assert!(
            send_message(&*model, "Reply in JSON.", ResponseFormat::Json(schema), 3)
                .expect(name)
                .is_truncated,
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn llama_server_supports_grammar_token_count_and_progress() {
    let model = connect(&real_servers::get_llama_settings()).unwrap();
    let (recorder, messages) =
        (ActivityRecorder::default(), [ChatMessage::User("Name a fruit.".into())]);
    let response_format = ResponseFormat::Grammar(r#"root ::= "é-" [0-9]{9}"#);
    let reply = model
        .complete_chat(
            ChatRequest { messages: &messages, response_format, max_tokens: 20 },
            RequestContext::new(&recorder),
        )
        .unwrap();
    assert!(
        reply.text.starts_with("é-") && reply.text.chars().count() == 11 && !reply.is_truncated,
        "{reply:?}"
    );
    assert!(recorder.contains_text("reading") && recorder.contains_text("writing"));
    assert_eq!(model.count_tokens("one two three", create_request_context()).unwrap(), 3);
}

#[test]
#[ignore = "needs real servers: make test"]
fn token_estimate_is_within_twice_exact_count() {
    let [exact, estimate] = [real_servers::get_llama_settings(), get_small_ollama_settings()]
        .map(|settings| connect(&settings).unwrap());
    let numbers = (1000..1200).map(|number| format!("{number}, ")).collect::<String>();
    for text in [include_str!("real_servers.rs"), include_str!("../../../LICENSE"), &numbers] {
        let [exact, estimate] = [&exact, &estimate]
            .map(|model| model.count_tokens(text, create_request_context()).unwrap());
        assert!((exact..2 * exact).contains(&estimate), "{estimate} for {exact}");
    }
}

#[test]
#[ignore = "needs real servers: make test"]
fn llama_server_calls_tool_and_accepts_result() {
    let model = connect(&real_servers::get_llama_tools_settings()).unwrap();
    let tools = create_read_file_tool();
    let send_messages = |messages: &[ChatMessage]| {
        model
            .complete_chat(
                ChatRequest {
                    messages,
                    response_format: ResponseFormat::Tools(&tools),
                    max_tokens: 60,
                },
                create_request_context(),
            )
            .unwrap()
    };
    // The small model calls a tool only if the conversation contains examples.
    let arguments = json!({ "path": "a.rs", "line": 1 });
    let example =
        ToolCall { id: "1".into(), name: "read_file".into(), arguments: arguments.to_string() };
    let exchange = [
        ChatMessage::User("Call read_file.".into()),
        ChatMessage::Assistant { text: String::new(), tool_calls: vec![example.clone()] },
        ChatMessage::Tool { call: example, text: "fn a() {}".into() },
        ChatMessage::Assistant { text: "Done.".into(), tool_calls: Vec::new() },
    ];
    let reply = send_messages(&[&exchange[..], &exchange[..], &exchange[..1]].concat());
    assert_eq!(
        reply.tool_calls.first().map(|call| call.name.as_str()),
        Some("read_file"),
        "{reply:?}"
    );
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&reply.tool_calls[0].arguments).unwrap(),
        arguments
    );
}
