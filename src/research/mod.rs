//! Plan generation: by a model that reads the project within a budget, or from a template.

mod budget;
mod excerpts;
mod file_access;
mod guided;
mod proposal;
mod sentence;
mod session;
mod tool_loop;
mod tools;
mod validation;

use anyhow::Result;

pub(crate) use excerpts::{Excerpt, MAX_RANKED_FILES, select_excerpts};
pub(crate) use file_access::FileAccess;
pub(crate) use session::BYTES_PER_TOKEN;
pub use tools::{ToolExecutor, ToolResult};
pub use validation::AcceptedPlan;

use crate::config::ResearchSettings;
use crate::model::{Model, ModelErrorKind};
use crate::pipeline::{Confidence, ResearchOutcome};
use crate::plan::PLACEHOLDER;
use crate::repo::{Repo, TreeId};
use crate::search::{self, Ranking};
use crate::{KovaError, Progress};
use budget::{BudgetExceeded, ResearchBudget};
use proposal::{FileAction, PlanProposal, ProposedChange, ProposedTest};
use session::ResearchSession;

const MAX_DRAFT_FINDINGS: usize = 4;
const MAX_FINDING_BYTES: usize = 4000;

#[derive(Clone, Copy)]
pub(crate) struct ResearchRequest<'a> {
    pub repo: &'a Repo,
    pub base: &'a TreeId,
    pub task: &'a str,
    /// Retrospectives of earlier tasks. Empty, or ends in a blank line.
    pub retrospectives: &'a str,
    pub settings: &'a ResearchSettings,
    pub progress: &'a dyn Progress,
}

#[derive(Clone, Debug)]
pub(crate) struct ResearchResult {
    pub outcome: ResearchOutcome,
    pub plan: Result<String, KovaError>,
    pub confidence: Confidence,
    pub turn_count: u32,
    pub tool_call_count: u32,
}

pub(crate) fn run_research(request: &ResearchRequest, model: &dyn Model) -> ResearchResult {
    let (mut turn_count, mut tool_call_count) = (0, 0);
    let executor = ToolExecutor::open(request.repo, request.base, request.settings);
    let result = executor.and_then(|executor| {
        let mut session = ResearchSession { request, model, executor };
        let result = run_session(&mut session);
        ResearchBudget { turn_count, tool_call_count, .. } = session.executor.budget;
        result
    });
    let (outcome, plan, confidence) = match result {
        Ok(AcceptedPlan { plan, confidence }) => (ResearchOutcome::Ok, Ok(plan), confidence),
        Err(error) => {
            let (outcome, error) = classify_error(&error);
            (outcome, Err(error), Confidence::Low)
        }
    };
    ResearchResult { outcome, plan, confidence, turn_count, tool_call_count }
}

fn run_session(session: &mut ResearchSession) -> Result<AcceptedPlan> {
    let has_tools = tool_loop::probe_tool_support(session)?;
    let ranking = rank_files(session.request)?;
    if has_tools {
        if let Some(plan) = tool_loop::run_tool_loop(session, &ranking)? {
            return Ok(plan);
        }
        session.report_message(
            "the model wrote no plan with its tools: asking one question at a time",
        );
    }
    guided::run_guided_research(session, &ranking)
}

fn rank_files(request: &ResearchRequest) -> Result<Ranking> {
    request.progress.report_activity("ranking the project's files", None);
    search::rank_files(request.repo, request.base, request.task, MAX_RANKED_FILES)
}

fn classify_error(error: &anyhow::Error) -> (ResearchOutcome, KovaError) {
    let is_timeout = ModelErrorKind::from_error(error) == Some(ModelErrorKind::DeadlineExceeded);
    match error.downcast_ref().copied().or(is_timeout.then_some(BudgetExceeded::Time)) {
        Some(exceeded) => (exceeded.to_outcome(), exceeded.to_error()),
        None => (ResearchOutcome::ModelError, KovaError::from_error(error)),
    }
}

/// Renders a plan with placeholders from the file ranking alone, for the user or an agent to fill.
pub(crate) fn render_draft_plan(request: &ResearchRequest) -> Result<String> {
    let ResearchRequest { repo, base, task, .. } = *request;
    let ranking = rank_files(request)?;
    let excerpts =
        select_excerpts(&FileAccess::new(repo, base)?, &ranking.files, task, MAX_FINDING_BYTES);
    let to_placeholder = |instruction: &str| format!("{PLACEHOLDER} {instruction}");
    let mut plan = PlanProposal::from_task(task);
    let text = to_placeholder("what this does today, or delete the line.");
    let findings = excerpts.iter().map(|excerpt| excerpt.to_finding(&text));
    plan.findings = findings.take(MAX_DRAFT_FINDINGS).collect();
    let (path, instruction) = match ranking.files.first() {
        Some(hit) => (hit.path.clone(), "how it changes. Add a line for each other file."),
        None => (String::new(), "each file in backticks, (new) if it is new, and its change."),
    };
    let text = to_placeholder(instruction);
    plan.changes.push(ProposedChange { path, action: FileAction::Edit, text });
    let text = to_placeholder(
        "what a new test shows. If none can fail, make this line \"none: the reason\".",
    );
    plan.tests.push(ProposedTest { path: ranking.tests.first().cloned(), text });
    Ok(plan.to_string())
}

/// Renders a plan for the user's `files`: each a project-relative path, and whether it exists.
pub(crate) fn render_plan_for_files(task: &str, files: &[(String, bool)]) -> String {
    let mut plan = PlanProposal { has_user_file_list: true, ..PlanProposal::from_task(task) };
    for (path, exists) in files {
        let action = if *exists { FileAction::Edit } else { FileAction::New };
        plan.changes.push(ProposedChange { path: path.clone(), action, text: String::new() });
    }
    let text = format!("{PLACEHOLDER} what a new test shows.");
    plan.tests.push(ProposedTest { path: None, text });
    plan.to_string()
}
