//! Research by an external agent, which calls kova's tools over MCP.

use anyhow::Result;

use super::Engine;
use super::research::{PlanRequest, parse_task_text, run_research};
use crate::config::ResearchSettings;
use crate::pipeline::{Confidence, State, TreeId, transitions};
use crate::plan::Plan;
use crate::report::CheckReport;
use crate::research::AcceptedPlan;

/// The inputs of a research session, captured when it starts.
pub struct ResearchContext {
    pub base: TreeId,
    pub settings: ResearchSettings,
    task_identity: TaskIdentity,
}

/// The open task's text and base, and the last closed task's plan path and base.
#[derive(PartialEq)]
struct TaskIdentity(Option<(String, TreeId)>, Option<(String, TreeId)>);

impl TaskIdentity {
    fn from_state(state: &State) -> Self {
        let task = state.task.as_ref().map(|task| (task.text.clone(), task.base.clone()));
        Self(task, state.closed.first().map(|task| (task.plan.clone(), task.base.clone())))
    }
}

pub fn begin_research(engine: &Engine) -> Result<ResearchContext> {
    let state = engine.load_state()?;
    transitions::require_research_phase(&state)?;
    let settings = engine.load_effective_config(&state)?.0.parsed.research;
    let base = get_research_base(engine, &state)?;
    Ok(ResearchContext { base, settings, task_identity: TaskIdentity::from_state(&state) })
}

/// Returns false if the user has opened, closed or advanced a task since `context` was created.
pub fn can_continue(engine: &Engine, context: &ResearchContext) -> Result<bool> {
    let state = engine.load_state()?;
    Ok(transitions::require_research_phase(&state).is_ok()
        && TaskIdentity::from_state(&state) == context.task_identity)
}

/// Makes `submission` the open task's plan, or opens a task named after its title.
pub fn adopt_plan(
    engine: &Engine,
    context: &ResearchContext,
    mut submission: AcceptedPlan,
    tool_calls: u32,
) -> Result<CheckReport> {
    let (guard, state) = engine.acquire_run_lock()?;
    if get_research_base(engine, &state)? != context.base {
        submission.confidence = Confidence::Low;
    }
    let parse_title = || Plan::parse(&submission.plan).map(|plan| plan.title).unwrap_or_default();
    let text = state.task.as_ref().map_or_else(parse_title, |task| task.text.clone());
    let text = parse_task_text(&text)?;
    run_research(&guard, &state, text, PlanRequest::Agent { submission, tool_calls }, None)
}

fn get_research_base(engine: &Engine, state: &State) -> Result<TreeId> {
    state.task.as_ref().map_or_else(|| engine.repo.create_snapshot(), |task| Ok(task.base.clone()))
}
