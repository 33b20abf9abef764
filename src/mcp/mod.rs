//! MCP server: provides the research tools, `status` and `check` to an external agent.

mod json_rpc;

use std::io::{BufRead, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::engine::agent_research::{ResearchContext, adopt_plan, begin_research, can_continue};
use crate::engine::check::run_checks;
use crate::engine::status::get_status;
use crate::pipeline::Event;
use crate::repo::Repo;
use crate::research::{ToolExecutor, ToolResult};
use crate::{JobLimit, KovaError, Progress};
use json_rpc::{JsonRpcTransport, ToolRequest, ToolResponse};

const STATUS_TOOL: &str = "status";
const STATUS_DESCRIPTION: &str =
    "The open task's phase and status, what is stale or failing, and the next command.";
const CHECK_TOOL: &str = "check";
const CHECK_DESCRIPTION: &str =
    "Run the phase's checks, or with no task open the project's commands.";

const INSTRUCTIONS: &str = "kova takes a change through research, verification, scaffolding and \
    implementation. To research one, read the code with these tools and finish with write_plan: a \
    plan may cite only lines that these tools have shown, and their calls have a budget. `check` \
    says whether the phase passes. Only the user moves a task on, with `kova advance`.";

/// Holds no lock between calls, so that the user can run commands while a client is connected.
struct McpServer<'a, R, W> {
    repo: &'a Repo,
    job_limit: JobLimit,
    progress: &'a dyn Progress,
    transport: JsonRpcTransport<R, W>,
}

/// Serves until the client closes `input`.
pub fn serve(
    repo: &Repo,
    input: impl BufRead,
    output: impl Write,
    job_limit: JobLimit,
    progress: &dyn Progress,
) -> Result<()> {
    let (instructions, tools) = (INSTRUCTIONS, list_tools()?);
    let transport = JsonRpcTransport { input, output, instructions, tools };
    let mut server = McpServer { repo, job_limit, progress, transport };
    let mut next = server.read_research_request()?;
    while let Some(request) = next {
        next = match server.with_engine(begin_research) {
            Ok(context) => server.run_research(&context, request)?,
            Err(error) => server.respond_and_read_next(&request, Err(format_error(&error)))?,
        };
    }
    Ok(())
}

impl<R: BufRead, W: Write> McpServer<'_, R, W> {
    /// Runs a research session from its first `request`. Returns the next session's first request.
    fn run_research(
        &mut self,
        context: &ResearchContext,
        mut request: ToolRequest,
    ) -> Result<Option<ToolRequest>> {
        let mut executor = ToolExecutor::open(self.repo, &context.base, &context.settings)?;
        let (mut call_count, mut abort_message) = (0, None);
        loop {
            call_count += 1;
            let response = match executor.call_tool(&request.tool, &request.arguments.to_string()) {
                Ok(ToolResult::Text(text)) => Ok(text),
                Ok(ToolResult::Rejected(reason)) => Err(reason),
                Ok(ToolResult::Accepted(plan)) => {
                    let response =
                        self.run_tool(|engine| adopt_plan(engine, context, plan, call_count));
                    return self.respond_and_read_next(&request, response);
                }
                Err(error) => {
                    Err(abort_message.get_or_insert_with(|| self.abort_research(&error)).clone())
                }
            };
            let can_continue = |engine: &Engine| can_continue(engine, context);
            match self.respond_and_read_next(&request, response)? {
                Some(next) if self.with_engine(can_continue).unwrap_or(false) => request = next,
                next => return Ok(next),
            }
        }
    }

    fn abort_research(&self, error: &anyhow::Error) -> String {
        let message = format!("research over MCP ended: {error:#}");
        // The agent receives the message even if the log is not writable.
        let event = Event::Error { message: message.clone() };
        self.with_engine(|engine| engine.append_events(&[event])).ok();
        format!("{message}\nStop and tell the user, who can reconnect kova for another run.")
    }

    fn respond_and_read_next(
        &mut self,
        request: &ToolRequest,
        response: ToolResponse,
    ) -> Result<Option<ToolRequest>> {
        self.transport.send_tool_result(request, response)?;
        self.read_research_request()
    }

    /// Handles any preceding `status` and `check` calls, which do not count against the budget.
    fn read_research_request(&mut self) -> Result<Option<ToolRequest>> {
        while let Some(request) = self.transport.read_tool_request()? {
            let response = match request.tool.as_str() {
                STATUS_TOOL => self.run_tool(|engine| get_status(engine, false)),
                CHECK_TOOL => self.run_tool(|engine| run_checks(engine, &[], false)),
                _ => return Ok(Some(request)),
            };
            self.transport.send_tool_result(&request, response)?;
        }
        Ok(None)
    }

    /// Runs `tool`, and serializes its report as JSON.
    fn run_tool<T: Serialize>(&self, tool: impl FnOnce(&Engine) -> Result<T>) -> ToolResponse {
        let json = self.with_engine(|engine| Ok(serde_json::to_string(&tool(engine)?)?));
        json.map_err(|error| format_error(&error))
    }

    fn with_engine<T>(&self, operation: impl FnOnce(&Engine) -> Result<T>) -> Result<T> {
        operation(&Engine::open(self.repo.root(), self.progress)?.with_job_limit(self.job_limit))
    }
}

fn list_tools() -> Result<Vec<Value>> {
    let mut tools = Vec::new();
    let mut add_tool = |name: &str, description: &str, schema: &Value| {
        let annotations = json!({ "readOnlyHint": !["write_plan", CHECK_TOOL].contains(&name) });
        tools.push(json!({
            "name": name, "description": description, "inputSchema": schema,
            "annotations": annotations,
        }));
    };
    for tool in ToolExecutor::list_tools() {
        add_tool(&tool.name, &tool.description, &serde_json::from_str(&tool.parameters)?);
    }
    let empty_schema = json!({ "type": "object", "properties": {} });
    add_tool(STATUS_TOOL, STATUS_DESCRIPTION, &empty_schema);
    add_tool(CHECK_TOOL, CHECK_DESCRIPTION, &empty_schema);
    Ok(tools)
}

fn format_error(error: &anyhow::Error) -> String {
    match KovaError::from_error(error) {
        KovaError { message, hint: Some(hint), .. } => format!("{message}\nhint: {hint}"),
        KovaError { message, .. } => message,
    }
}
