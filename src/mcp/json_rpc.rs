//! Line-delimited JSON-RPC transport for MCP. It handles every request except tool calls.

use std::io::{BufRead, Read, Write};

use anyhow::Result;
use serde_json::{Value, json};

/// Newest first. The features that kova uses are the same in all of them.
const PROTOCOL_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MAX_MESSAGE_BYTES: u64 = 4 << 20;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

/// The text for the model. `Err` is a tool failure, not a protocol error.
pub type ToolResponse = Result<String, String>;

pub struct JsonRpcTransport<R, W> {
    pub input: R,
    pub output: W,
    pub instructions: &'static str,
    pub tools: Vec<Value>,
}

pub struct ToolRequest {
    id: Value,
    pub tool: String,
    pub arguments: Value,
}

impl<R: BufRead, W: Write> JsonRpcTransport<R, W> {
    /// Returns the next call of a known tool, or `None` at the end of `input`.
    pub fn read_tool_request(&mut self) -> Result<Option<ToolRequest>> {
        loop {
            let mut line = Vec::new();
            self.input.by_ref().take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line)?;
            if line.is_empty() {
                return Ok(None);
            }
            if line.len() as u64 == MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
                let message = format!("a message may be {} MB at most", MAX_MESSAGE_BYTES >> 20);
                self.send_error(&Value::Null, INVALID_REQUEST, &message)?;
            } else if !line.trim_ascii().is_empty() {
                match serde_json::from_slice(&line) {
                    Err(error) => self.send_error(&Value::Null, PARSE_ERROR, &error.to_string())?,
                    Ok(message) => match self.handle_message(&message)? {
                        None => {}
                        request => return Ok(request),
                    },
                }
            }
        }
    }

    pub fn send_tool_result(&mut self, request: &ToolRequest, result: ToolResponse) -> Result<()> {
        let (Ok(text) | Err(text)) = &result;
        let content = json!([{ "type": "text", "text": text }]);
        self.send_result(&request.id, &json!({ "content": content, "isError": result.is_err() }))
    }

    fn handle_message(&mut self, message: &Value) -> Result<Option<ToolRequest>> {
        let (id, params) = (&message["id"], &message["params"]);
        match message["method"].as_str() {
            None => self.send_error(id, INVALID_REQUEST, "a request is an object with a method")?,
            Some(_) if id.is_null() => {}
            Some("initialize") => self.send_result(id, &self.build_initialize_result(params))?,
            Some("ping") => self.send_result(id, &json!({}))?,
            Some("tools/list") => self.send_result(id, &json!({ "tools": self.tools }))?,
            Some("tools/call") if self.tools.iter().any(|tool| tool["name"] == params["name"]) => {
                let tool = params["name"].as_str().unwrap_or_default().to_owned();
                let arguments = Some(&params["arguments"]).filter(|value| !value.is_null());
                let arguments = arguments.cloned().unwrap_or_else(|| json!({}));
                return Ok(Some(ToolRequest { id: id.clone(), tool, arguments }));
            }
            Some("tools/call") => {
                let message = format!("there is no tool {}", params["name"]);
                self.send_error(id, INVALID_PARAMS, &message)?;
            }
            Some(method) => {
                self.send_error(id, METHOD_NOT_FOUND, &format!("there is no method {method}"))?
            }
        }
        Ok(None)
    }

    fn build_initialize_result(&self, params: &Value) -> Value {
        let requested = &params["protocolVersion"];
        let version = PROTOCOL_VERSIONS.into_iter().find(|version| requested == *version);
        json!({
            "protocolVersion": version.unwrap_or(PROTOCOL_VERSIONS[0]),
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "kova", "version": env!("CARGO_PKG_VERSION") },
            "instructions": self.instructions,
        })
    }

    fn send_result(&mut self, id: &Value, result: &Value) -> Result<()> {
        self.send_message(&json!({ "jsonrpc": "2.0", "id": id, "result": result }))
    }

    fn send_error(&mut self, id: &Value, code: i32, message: &str) -> Result<()> {
        let error = json!({ "code": code, "message": message });
        self.send_message(&json!({ "jsonrpc": "2.0", "id": id, "error": error }))
    }

    fn send_message(&mut self, message: &Value) -> Result<()> {
        writeln!(self.output, "{message}")?;
        Ok(self.output.flush()?)
    }
}
