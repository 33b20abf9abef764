//! Dispatches calls to the nine research tools, which share one `FileAccess` and one budget.

mod catalog;
mod files;

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;

pub use catalog::{WRITE_PLAN, build_object_schema};

use super::budget::ResearchBudget;
use super::file_access::FileAccess;
use super::proposal::PlanProposal;
use super::validation::{AcceptedPlan, ReadLog, validate_proposal};
use crate::KovaError;
use crate::config::ResearchSettings;
use crate::model::ToolDefinition;
use crate::repo::{Repo, TreeId};
use crate::text::truncate_with_marker;

/// How many times the model may correct a rejected plan.
pub const MAX_CORRECTION_COUNT: u32 = 2;
pub const MAX_RESULT_BYTES: usize = 8000;
/// Prevents one line of minified code or data from filling a result.
const MAX_LINE_BYTES: usize = 300;

/// Runs the tool calls of one research run, and tracks its reads and its budget.
pub struct ToolExecutor<'a> {
    pub(super) file_access: FileAccess<'a>,
    pub(super) read_log: ReadLog,
    pub(super) budget: ResearchBudget,
    /// The size limit of one result. It is lower for a model with a small context.
    pub(super) max_result_bytes: usize,
    rejection_count: u32,
}

#[derive(Clone, Debug)]
pub enum ToolResult {
    Text(String),
    /// The call was invalid, for the given reason. The run continues.
    Rejected(String),
    /// `write_plan` succeeded. The run ends.
    Accepted(AcceptedPlan),
}

impl<'a> ToolExecutor<'a> {
    pub fn open(repo: &'a Repo, base: &'a TreeId, settings: &ResearchSettings) -> Result<Self> {
        Ok(Self {
            file_access: FileAccess::new(repo, base)?,
            read_log: ReadLog::default(),
            budget: ResearchBudget::new(settings),
            max_result_bytes: MAX_RESULT_BYTES,
            rejection_count: 0,
        })
    }

    /// Returns the tool definitions, with `write_plan` last.
    pub fn list_tools() -> Vec<ToolDefinition> {
        catalog::build_tool_definitions()
    }

    /// Runs a tool on JSON `arguments`. An error ends the run: no budget or correction is left.
    pub fn call_tool(&mut self, name: &str, arguments: &str) -> Result<ToolResult> {
        if name == WRITE_PLAN {
            return self.submit_proposal(parse_arguments(arguments));
        }
        self.budget.charge_tool_call()?;
        Ok(match self.run_read_tool(name, arguments) {
            Ok(output) => ToolResult::Text(output.into_text()),
            Err(error) => ToolResult::Rejected(truncate_line(&format!("{error:#}")).into_owned()),
        })
    }

    pub(super) fn submit_proposal(&mut self, proposal: Result<PlanProposal>) -> Result<ToolResult> {
        self.budget.charge_tool_call()?;
        let verdict = match proposal {
            Ok(proposal) => self.check_proposal(&proposal)?,
            Err(error) => Err(vec![format!("{error:#}")]),
        };
        let reasons = match verdict {
            Ok(plan) if self.rejection_count <= MAX_CORRECTION_COUNT => {
                return Ok(ToolResult::Accepted(plan));
            }
            Ok(_) => "- it came after the last correction".to_owned(),
            Err(reasons) => format!("- {}", reasons.join("\n- ")),
        };
        self.rejection_count += 1;
        if self.rejection_count > MAX_CORRECTION_COUNT {
            bail!(create_correction_limit_error(&reasons));
        }
        Ok(ToolResult::Rejected(format!(
            "The plan was not accepted:\n{reasons}\nCorrect it and call write_plan again."
        )))
    }

    pub(super) fn check_proposal(
        &self,
        proposal: &PlanProposal,
    ) -> Result<Result<AcceptedPlan, Vec<String>>> {
        validate_proposal(proposal, &self.file_access, &self.read_log)
    }

    fn run_read_tool(&mut self, name: &str, arguments: &str) -> Result<ToolOutput> {
        let mut output = ToolOutput::new(self.max_result_bytes);
        match name {
            "find" => self.find_files(parse_arguments(arguments)?, &mut output),
            "search" => self.search_lines(parse_arguments(arguments)?, &mut output),
            "list_files" => self.list_files(parse_arguments(arguments)?, &mut output),
            "read_file" => self.read_file(parse_arguments(arguments)?, &mut output),
            "outline" => self.outline_file(parse_arguments(arguments)?, &mut output),
            "git_log" => self.run_git_log(parse_arguments(arguments)?, &mut output),
            "git_blame" => self.run_git_blame(parse_arguments(arguments)?, &mut output),
            "git_diff" => self.run_git_diff(parse_arguments(arguments)?, &mut output),
            _ => {
                let names: Vec<_> = Self::list_tools().into_iter().map(|tool| tool.name).collect();
                bail!("there is no tool `{name}`; the tools are {}", names.join(", "))
            }
        }?;
        Ok(output)
    }
}

pub fn create_correction_limit_error(reasons: &str) -> KovaError {
    KovaError::refused(format!(
        "the plan still fails after {MAX_CORRECTION_COUNT} corrections:\n{reasons}"
    ))
    .hint("use a stronger model")
}

fn parse_arguments<T: DeserializeOwned>(arguments: &str) -> Result<T> {
    let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
    serde_json::from_str(arguments).context("the arguments do not fit the tool's schema")
}

/// A tool's result, limited to `max_bytes`, with a marker for each truncation.
#[derive(Default)]
struct ToolOutput {
    text: String,
    max_bytes: usize,
    omitted_line_count: usize,
    /// Tells the model how to get the omitted lines.
    truncation_hint: String,
}

impl ToolOutput {
    fn new(max_bytes: usize) -> Self {
        let max_bytes = max_bytes.max(2 * MAX_LINE_BYTES);
        Self { max_bytes, truncation_hint: "ask for less".to_owned(), ..Self::default() }
    }

    /// Appends `line` and returns true if it fits. After one omitted line, all are omitted.
    fn push_line(&mut self, line: &str) -> bool {
        let line = truncate_line(line);
        if self.omitted_line_count > 0 || self.text.len() + line.len() >= self.max_bytes {
            self.omitted_line_count += 1;
            return false;
        }
        self.text.push_str(&line);
        self.text.push('\n');
        true
    }

    fn push_lines(&mut self, text: &str) {
        for line in text.lines() {
            self.push_line(line);
        }
    }

    fn into_text(self) -> String {
        match self.omitted_line_count {
            0 if self.text.is_empty() => "[nothing found]".to_owned(),
            0 => self.text,
            count => format!("{}[cut: {count} more lines; {}]", self.text, self.truncation_hint),
        }
    }
}

pub fn truncate_line(line: &str) -> Cow<'_, str> {
    truncate_with_marker(line, MAX_LINE_BYTES, " [line cut]")
}

pub fn format_numbered_line(number: usize, line: &str) -> String {
    format!("{number}|{line}")
}
