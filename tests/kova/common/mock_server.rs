//! A mock llama-server, for errors and for responses that a real model cannot produce on demand.
//!
//! ```ignore
//! let server = MockServer::start_with_replies(&["It sends the file."]);
//! let project = TestProject::create_shell_project().env("KOVA_MODEL_URL", &server.url);
//! ```

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use kova::config::ModelSettings;
use kova::model::Model;
use serde_json::{Value, json};

pub struct MockServer {
    pub url: String,
    requests: Arc<Mutex<Vec<MockRequest>>>,
    is_stopped: Arc<AtomicBool>,
}

/// The properties that the mock llama-server reports. Each of its tokens is four bytes.
#[derive(Clone, Copy)]
pub struct MockLlama {
    pub name: &'static str,
    pub context_tokens: usize,
    pub supports_tools: bool,
}

impl Default for MockLlama {
    fn default() -> Self {
        Self { name: "scripted.gguf", context_tokens: 8192, supports_tools: false }
    }
}

impl MockServer {
    /// Passes every request to `handler`.
    pub fn start(handler: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, requests: Arc::default(), is_stopped: Arc::default() };
        let (requests, is_stopped) = (server.requests.clone(), server.is_stopped.clone());
        let respond = Arc::new(move |request: MockRequest| {
            requests.lock().unwrap().push(request.clone());
            handler(&request)
        });
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                let respond = respond.clone();
                thread::spawn(move || serve_connection(stream?, &*respond));
            }
        });
        server
    }

    /// Passes only inference requests to `handler`.
    pub fn start_llama(
        handler: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static,
    ) -> Self {
        MockLlama::default().start(handler)
    }

    /// Responds with `replies` in order, then repeats the last one.
    pub fn start_with_replies(replies: &[&str]) -> Self {
        let replies: Vec<String> = replies.iter().map(|&reply| reply.into()).collect();
        let indexes = Mutex::new(0..);
        Self::start_llama(move |request| {
            let index = indexes.lock().unwrap().next().unwrap();
            request.respond_with_text(&replies[index.min(replies.len() - 1)])
        })
    }

    pub fn list_requests(&self) -> Vec<MockRequest> {
        self.requests.lock().unwrap().clone()
    }

    pub fn clear_requests(&self) {
        self.requests.lock().unwrap().clear();
    }

    /// The prompt of each inference request received so far.
    pub fn list_prompts(&self) -> Vec<String> {
        self.list_requests()
            .iter()
            .filter(|request| request.is_inference())
            .map(MockRequest::decode_prompt)
            .collect()
    }

    pub fn to_settings(&self) -> ModelSettings {
        ModelSettings { url: Some(self.url.clone()), ..ModelSettings::default() }
    }

    pub fn connect_model(&self) -> Box<dyn Model> {
        kova::model::connect(&self.to_settings()).unwrap()
    }
}

impl Drop for MockServer {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        // Unblocks the listener's `accept`.
        let _ = TcpStream::connect(self.url.trim_start_matches("http://"));
    }
}

impl MockLlama {
    pub fn start(
        self,
        handler: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static,
    ) -> MockServer {
        MockServer::start(move |request| {
            self.respond_by_default(request).unwrap_or_else(|| handler(request))
        })
    }

    /// Responds to every request except an inference request that fits the context.
    pub fn respond_by_default(self, request: &MockRequest) -> Option<MockResponse> {
        let body = &request.body;
        Some(match request.path.as_str() {
            "/props" => MockResponse::from_json(json!({
                "default_generation_settings": { "n_ctx": self.context_tokens },
                "model_path": format!("/models/{}", self.name),
                "chat_template_caps": { "supports_tools": self.supports_tools },
            })),
            "/apply-template" => {
                MockResponse::from_json(json!({ "prompt": render_chatml(&body["messages"]) }))
            }
            "/tokenize" => {
                let to_id =
                    |bytes: &[u8]| bytes.iter().fold(0, |id, &byte| id << 8 | u32::from(byte));
                let to_token = |id| {
                    if body["with_pieces"] == true {
                        json!({ "id": id, "piece": decode_tokens(&json!(id)) })
                    } else {
                        json!(id)
                    }
                };
                let content = decode_tokens(&body["content"]);
                let tokens: Value = content.as_bytes().chunks(4).map(to_id).map(to_token).collect();
                MockResponse::from_json(json!({ "tokens": tokens }))
            }
            _ if !request.is_inference() => MockResponse::from_error(404, "File Not Found"),
            _ if request.decode_prompt().len() / 4 >= self.context_tokens => {
                MockResponse::from_error(
                    400,
                    "request exceeds the available context size, try increasing it",
                )
            }
            _ => return None,
        })
    }
}

impl MockResponse {
    /// An error in llama-server's format. It returns 503 while loading, and 401 for a wrong key.
    pub fn from_error(status: u16, message: &str) -> Self {
        Self::from_status(
            status,
            json!({ "error": { "code": status, "message": message } }).to_string(),
        )
    }
}

impl MockRequest {
    pub fn is_inference(&self) -> bool {
        self.path == "/completion" || self.is_chat()
    }

    /// The complete prompt as ChatML text.
    pub fn decode_prompt(&self) -> String {
        if self.is_chat() {
            render_chatml(&self.body["messages"])
        } else {
            decode_tokens(&self.body["prompt"])
        }
    }

    pub fn respond_with_text(&self, text: &str) -> MockResponse {
        self.build_response(text, json!([]), false)
    }

    /// A response that reached its token limit.
    pub fn respond_with_truncated_text(&self, text: &str) -> MockResponse {
        self.build_response(text, json!([]), true)
    }

    /// A one-token response. `candidates` are pairs of a token and its probability.
    pub fn respond_with_logprobs(&self, candidates: &[(&str, f64)]) -> MockResponse {
        self.respond_with_logprob_sequence(&[candidates])
    }

    /// A response with one token per entry of `positions`: the entry's first candidate.
    pub fn respond_with_logprob_sequence(&self, positions: &[&[(&str, f64)]]) -> MockResponse {
        let to_candidate = |(token, p): &(&str, f64)| json!({ "token": token, "logprob": p.ln() });
        let to_position = |candidates: &&[(&str, f64)]| {
            let mut sampled = to_candidate(&candidates[0]);
            sampled["top_logprobs"] = candidates.iter().map(to_candidate).collect();
            sampled
        };
        let text: String = positions.iter().map(|candidates| candidates[0].0).collect();
        self.build_response(&text, positions.iter().map(to_position).collect(), false)
    }

    /// Each of `calls` is a tool name and its JSON arguments.
    pub fn respond_with_tool_calls(&self, calls: &[(&str, &str)]) -> MockResponse {
        let deltas = calls.iter().enumerate().flat_map(|(index, (name, arguments))| {
            let header =
                json!({ "index": index, "id": format!("id{index}"), "function": { "name": name } });
            [header, json!({ "index": index, "function": { "arguments": arguments } })]
        });
        let chunks =
            deltas.map(|delta| json!({ "choices": [{ "delta": { "tool_calls": [delta] } }] }));
        let end = json!({ "choices": [{ "delta": {}, "finish_reason": "tool_calls" }] });
        MockResponse::from_events(chunks.chain([end]))
    }

    fn is_chat(&self) -> bool {
        self.path.ends_with("/chat/completions")
    }

    fn build_response(&self, text: &str, positions: Value, is_truncated: bool) -> MockResponse {
        let (prompt_tokens, output_tokens) =
            (self.decode_prompt().len() / 4, text.len().div_ceil(4));
        if self.is_chat() {
            let reason = if is_truncated { "length" } else { "stop" };
            let choice = json!({ "delta": { "content": text }, "logprobs": { "content": positions }, "finish_reason": reason });
            let usage =
                json!({ "prompt_tokens": prompt_tokens, "completion_tokens": output_tokens });
            return MockResponse::from_events([
                json!({ "choices": [choice] }),
                json!({ "choices": [], "usage": usage }),
            ]);
        }
        let reason = if is_truncated { "limit" } else { "eos" };
        MockResponse::from_events([
            json!({ "content": text, "stop": false, "completion_probabilities": positions }),
            json!({ "content": "", "stop": true, "stop_type": reason, "tokens_evaluated": prompt_tokens, "tokens_predicted": output_tokens }),
        ])
    }
}

fn render_chatml(messages: &Value) -> String {
    let render_message = |message: &Value| {
        format!(
            "<|im_start|>{}\n{}<|im_end|>\n",
            decode_tokens(&message["role"]),
            decode_tokens(&message["content"])
        )
    };
    messages.as_array().unwrap().iter().map(render_message).collect::<String>()
        + "<|im_start|>assistant\n"
}

/// Decodes a string, or an array of strings and token ids.
fn decode_tokens(value: &Value) -> String {
    let to_bytes = |part: &Value| match part.as_u64() {
        Some(id) => id.to_be_bytes().into_iter().filter(|&byte| byte != 0).collect(),
        None => part.as_str().unwrap_or_default().as_bytes().to_vec(),
    };
    let parts = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    String::from_utf8_lossy(&parts.iter().flat_map(to_bytes).collect::<Vec<u8>>()).into_owned()
}

#[derive(Clone, Debug)]
pub struct MockRequest {
    pub path: String,
    /// Keyed by lowercase name.
    pub headers: BTreeMap<String, String>,
    pub raw_body: String,
    /// `raw_body` parsed as JSON, or null.
    pub body: Value,
}

pub enum MockResponse {
    Http {
        status: u16,
        headers: Vec<String>,
        body: Vec<u8>,
    },
    /// Sends raw bytes, which need not be valid HTTP, then closes the connection.
    Bytes(Vec<u8>),
    /// Sends raw bytes, then blocks until the client disconnects.
    Stall(Vec<u8>),
}

impl MockResponse {
    pub fn from_status(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self::Http { status, headers: Vec::new(), body: body.into() }
    }

    pub fn from_json(body: Value) -> Self {
        Self::from_status(200, body.to_string())
    }

    /// Server-sent events.
    pub fn from_events(events: impl IntoIterator<Item = Value>) -> Self {
        Self::from_status(
            200,
            events.into_iter().map(|event| format!("data: {event}\n\n")).collect::<String>(),
        )
    }

    pub fn redirect_to(url: &str) -> Self {
        Self::Http { status: 307, headers: vec![format!("location: {url}")], body: Vec::new() }
    }

    pub fn hang_response() -> Self {
        Self::Stall(Vec::new())
    }
}

/// Responds to the requests on `stream` until the client closes it.
pub fn serve_connection(
    stream: impl Read + Write,
    respond: impl Fn(MockRequest) -> MockResponse,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(request) = read_request(&mut stream)? {
        match respond(request) {
            MockResponse::Http { status, mut headers, body } => {
                headers.push(format!("content-length: {}", body.len()));
                let head =
                    format!("HTTP/1.1 {status} Scripted\r\n{}\r\n\r\n", headers.join("\r\n"));
                stream.get_mut().write_all(&[head.into_bytes(), body].concat())?;
            }
            MockResponse::Bytes(bytes) => return stream.get_mut().write_all(&bytes),
            MockResponse::Stall(bytes) => {
                stream.get_mut().write_all(&bytes)?;
                io::copy(&mut stream, &mut io::sink())?;
            }
        }
    }
    Ok(())
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Option<MockRequest>> {
    let head = stream.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(None) };
    let pairs = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> =
        pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let raw_body = io::read_to_string(stream.take(length))?;
    let body = serde_json::from_str(&raw_body).unwrap_or_default();
    Ok(Some(MockRequest { path: path.to_owned(), headers, raw_body, body }))
}
