//! Guided research for a model without tool support, which only answers narrow questions.
//!
//! Such a model is usually small, and selects files less accurately than the ranking. So the plan
//! starts with the top-ranked file, and the model may add others. kova generates every citation
//! from the excerpts in the prompt.

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::excerpts::{self, Excerpt};
use super::proposal::{FileAction, PlanProposal, ProposedChange, ProposedTest};
use super::session::{BYTES_PER_TOKEN, QuestionClient, ResearchSession};
use super::tools::{
    ToolExecutor, ToolResult, WRITE_PLAN, build_object_schema, create_correction_limit_error,
};
use super::validation::AcceptedPlan;
use crate::KovaError;
use crate::model::{ResponseFormat, ToolDefinition};
use crate::plan::BaseTree;
use crate::search::Ranking;

/// The size of the longest question plus its answer.
const OVERHEAD_TOKENS: usize = 550;
const MAX_LOOKUP_BYTES: usize = 1500;
const MAX_ADDITIONAL_FILES: usize = 2;
const NO_FILE_OPTION: &str = "none";
/// Small models choose poor search queries, and process the results slowly.
const MAX_LOOKUP_COUNT: usize = 3;
const MAX_CALL_TOKENS: usize = 128;

struct GuidedResearch<'s, 'a> {
    client: QuestionClient<'s, 'a>,
    excerpts: &'s [Excerpt],
    /// Valid after every step, so a validation error always concerns the latest answer.
    proposal: PlanProposal,
}

pub fn run_guided_research(
    session: &mut ResearchSession,
    ranking: &Ranking,
) -> Result<AcceptedPlan> {
    let tokens = excerpts::count_available_tokens(session, OVERHEAD_TOKENS)?;
    session.executor.max_result_bytes =
        MAX_LOOKUP_BYTES.min(tokens / 3 * BYTES_PER_TOKEN / MAX_LOOKUP_COUNT);
    let excerpts =
        &excerpts::fit_excerpts(session, &ranking.files, tokens * 3 / 5, Excerpt::render_plain)?;
    let mut proposal = PlanProposal::from_task(session.request.task);
    let test_path = ranking.tests.first().cloned();
    proposal.tests.push(ProposedTest { path: test_path, text: "To be asked for.".to_owned() });
    let client = QuestionClient { session, prompt_prefix: String::new() };
    let mut research = GuidedResearch { client, excerpts, proposal };
    let primary_path = excerpts.first().map(|excerpt| excerpt.path.as_str());
    match primary_path {
        Some(primary_path) => research.start_from_file(primary_path)?,
        None => research.start_without_excerpts()?,
    }
    research.ask_for_test()?;
    if let Some(primary_path) = primary_path {
        research.ask_for_more_files(primary_path)?;
        research.add_unplanned_excerpts();
    }
    match research.client.session.executor.submit_proposal(Ok(research.proposal))? {
        ToolResult::Accepted(plan) => Ok(plan),
        ToolResult::Text(text) | ToolResult::Rejected(text) => {
            bail!(create_correction_limit_error(&text))
        }
    }
}

impl GuidedResearch<'_, '_> {
    /// Asks for findings before showing the task. Otherwise they describe the intended behavior.
    fn start_from_file(&mut self, primary_path: &str) -> Result<()> {
        self.add_file(primary_path, FileAction::Edit);
        let mut last_result = Ok(());
        for excerpt in self.excerpts.iter().filter(|excerpt| excerpt.path == primary_path) {
            self.show_excerpt(excerpt);
            last_result = self.ask_for_finding(excerpt)?;
        }
        if self.proposal.findings.is_empty() {
            last_result?;
        }
        self.show_task();
        self.ask_for_change()
    }

    /// Handles an empty project, or a task that shares no word with the project.
    fn start_without_excerpts(&mut self) -> Result<()> {
        if let ToolResult::Text(files) = self.client.session.call_tool("list_files", "{}")? {
            self.client.prompt_prefix += &format!("The project's files:\n{files}\n\n");
        }
        self.show_task();
        let question = "What is the relative path of the file to change or create?";
        let path: String = self.client.ask_for_json(question, r#"{"type":"string"}"#)?;
        let path = path.trim_start_matches("./").trim_start_matches('/');
        let paths = self.client.session.executor.file_access.paths();
        let exists = paths.iter().any(|existing| existing == path);
        self.add_file(path, if exists { FileAction::Edit } else { FileAction::New });
        self.ask_for_change()
    }

    /// Asks first whether more code is needed, since a small model always selects from a list.
    fn ask_for_more_files(&mut self, primary_path: &str) -> Result<()> {
        let task = format!("The task is: {}.", self.proposal.title);
        let question = format!("{task} Is the code that has to change shown above?");
        if self.client.ask_yes_no(&question)? {
            return Ok(());
        }
        for excerpt in self.excerpts.iter().filter(|excerpt| excerpt.path != primary_path) {
            self.show_excerpt(excerpt);
        }
        run_lookups(&mut self.client, &question)?;
        for _ in 0..MAX_ADDITIONAL_FILES {
            let planned = Vec::from_iter(self.proposal.changes.iter().map(|change| &*change.path));
            let paths = self.client.session.executor.read_log.iter_paths();
            let paths =
                Vec::from_iter(paths.filter(|path| !planned.contains(path)).map(str::to_owned));
            if paths.is_empty() {
                break;
            }
            let mut options = vec![NO_FILE_OPTION];
            options.extend(paths.iter().map(String::as_str));
            let question = format!(
                "{task} The plan already changes {}. Which other file must change too? Choose \
                 from: {}.",
                planned.join(" and "),
                options.join(", ")
            );
            match self.client.ask_for_choice(&question, &options)? {
                NO_FILE_OPTION => break,
                path => self.plan_additional_file(path)?,
            }
        }
        Ok(())
    }

    fn plan_additional_file(&mut self, path: &str) -> Result<()> {
        if let Some(excerpt) = self.excerpts.iter().find(|excerpt| excerpt.path == path) {
            // An invalid answer is ignored, since the plan already has findings.
            self.ask_for_finding(excerpt)?.ok();
        }
        self.add_file(path, FileAction::Edit);
        self.ask_for_change()
    }

    fn add_unplanned_excerpts(&mut self) {
        let PlanProposal { changes, also_ranked, .. } = &mut self.proposal;
        let is_planned = |path: &str| changes.iter().any(|change| change.path == path);
        let unplanned = self.excerpts.iter().filter(|excerpt| !is_planned(&excerpt.path));
        *also_ranked = unplanned.map(|excerpt| excerpt.to_finding("")).collect();
    }

    fn show_excerpt(&mut self, excerpt: &Excerpt) {
        excerpt.mark_as_read(self.client.session);
        self.client.prompt_prefix += &excerpt.render_plain();
    }

    fn show_task(&mut self) {
        let super::ResearchRequest { task, retrospectives, .. } = *self.client.session.request;
        self.client.prompt_prefix += &format!("{retrospectives}Task: {task}\n\n");
    }

    fn add_file(&mut self, path: &str, action: FileAction) {
        self.client.session.report_message(&format!("planning {path}"));
        let change = ProposedChange { path: path.to_owned(), action, text: String::new() };
        self.proposal.changes.push(change);
    }

    fn ask_for_finding(&mut self, excerpt: &Excerpt) -> Result<Result<(), KovaError>> {
        let prefix = excerpt.name.as_ref().map_or("This code".into(), |name| format!("`{name}`"));
        let subject = if excerpt.name.is_some() { prefix.clone() } else { excerpt.format_label() };
        let question = format!("what does {subject} do?");
        self.fill_field(&question, &prefix, |plan, sentence| {
            // The citation already ends in the name.
            let text = sentence.strip_prefix(&prefix).filter(|_| excerpt.name.is_some());
            plan.findings.push(excerpt.to_finding(text.unwrap_or(sentence)));
        })
    }

    /// Asks how the most recently added file must change.
    fn ask_for_change(&mut self) -> Result<()> {
        let last = self.proposal.changes.len() - 1;
        let ProposedChange { path, action, .. } = &self.proposal.changes[last];
        // Uses the top-ranked definition, since a small model would select a worse one.
        let cited = self.proposal.findings.iter().find(|finding| finding.path == *path);
        let prefix = match (action, cited.and_then(|finding| finding.name.as_ref())) {
            (FileAction::New, _) => "Write it so that".to_owned(),
            (_, Some(name)) => format!("Change `{name}` so that"),
            (_, None) => "Change it so that".to_owned(),
        };
        let question = format!("how must {path} change for the task?");
        let set_text = |plan: &mut PlanProposal, text: &str| plan.changes[last].text = text.into();
        Ok(self.fill_field(&question, &prefix, set_text)??)
    }

    fn ask_for_test(&mut self) -> Result<()> {
        let question = "describe a test of the task: a concrete input and the expected result.";
        let set_text = |plan: &mut PlanProposal, text: &str| plan.tests[0].text = text.into();
        Ok(self.fill_field(question, "A new test checks that", set_text)??)
    }

    fn fill_field(
        &mut self,
        question: &str,
        prefix: &str,
        set_field: impl Fn(&mut PlanProposal, &str),
    ) -> Result<Result<(), KovaError>> {
        let answer = self.client.ask_for_sentence(question, prefix, |sentence| {
            let mut plan = self.proposal.clone();
            set_field(&mut plan, sentence);
            plan
        })?;
        Ok(answer.map(|plan| self.proposal = plan))
    }
}

#[derive(Deserialize, PartialEq)]
struct LookupCall {
    tool: String,
    #[serde(default)]
    arguments: Value,
}

/// Emulates tool calls with a JSON schema, and appends their results to the prompt prefix. Stops
/// when the model answers yes to `question`, or makes an invalid or repeated call.
fn run_lookups(client: &mut QuestionClient, question: &str) -> Result<()> {
    let mut tools = ToolExecutor::list_tools();
    tools.retain(|tool| tool.name != WRITE_PLAN);
    let tool_list: String =
        tools.iter().map(|tool| format!("{}: {}\n", tool.name, tool.description)).collect();
    let call_schemas: Vec<_> = tools.iter().map(build_call_schema).collect();
    let schema = format!(r#"{{"anyOf":[{}]}}"#, call_schemas.join(","));
    let mut calls = Vec::new();
    while calls.len() < MAX_LOOKUP_COUNT && !client.ask_yes_no(question)? {
        let prompt = format!("Tools:\n{tool_list}Which call would find that code? Reply in JSON.");
        let reply =
            client.send_question(&prompt, ResponseFormat::Json(&schema), MAX_CALL_TOKENS)?;
        let Ok(call) = serde_json::from_str::<LookupCall>(&reply.text) else { break };
        if call.tool == WRITE_PLAN || calls.contains(&call) {
            break;
        }
        let (name, arguments) = (&call.tool, call.arguments.to_string());
        let ToolResult::Text(result) = client.session.call_tool(name, &arguments)? else { break };
        client.prompt_prefix += &format!("Result of {name} {arguments}:\n{result}\n\n");
        calls.push(call);
    }
    Ok(())
}

fn build_call_schema(tool: &ToolDefinition) -> String {
    let name = json!({ "enum": [tool.name] }).to_string();
    build_object_schema(&[("tool", &name), ("arguments", &tool.parameters)])
}
