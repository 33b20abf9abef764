//! The unit of work in a run: a route step, or the main work of a phase.

use crate::config::StepSettings;
use crate::pipeline::{
    BuiltinCheck, CheckKind, CheckResult, ClosedTask, Phase, Route, RouteStep, State, Task, TreeId,
    Verdict,
};

/// A step or phase to execute, and its task, which may already be closed.
#[derive(Clone, Copy)]
pub struct WorkItem<'a> {
    pub state: &'a State,
    pub task: &'a str,
    pub plan: &'a str,
    pub base: &'a TreeId,
    pub route: &'a Route,
    pub step: Option<(&'a RouteStep, &'a StepSettings)>,
}

impl<'a> WorkItem<'a> {
    pub fn new(state: &'a State, step: Option<(&'a RouteStep, &'a StepSettings)>) -> Option<Self> {
        match (&state.task, state.closed.first()) {
            (Some(Task { text: task, plan, base, route, .. }), _)
            | (None, Some(ClosedTask { task, plan, base, route, .. })) => {
                Some(Self { state, task, plan, base, route, step })
            }
            (None, None) => None,
        }
    }

    /// Returns `None` for a step that runs after the task ends.
    pub fn get_phase(&self) -> Option<Phase> {
        self.step.map_or(Some(self.state.phase), |(step, _)| step.stage.phase())
    }

    pub fn get_note_path(&self) -> Option<String> {
        self.step?.0.get_note_path(self.plan)
    }

    pub fn create_result(&self, verdict: Verdict, summary: impl Into<String>) -> CheckResult {
        CheckResult::new(self.name(), CheckKind::Contract, verdict, summary)
    }

    pub fn name(&self) -> &str {
        self.step.map_or(BuiltinCheck::Worker.into(), |(step, _)| &step.name)
    }
}
