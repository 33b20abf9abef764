//! `kova run`: executes the pipeline's next action in a loop, until the task ends or is blocked.

mod attempt;
mod model_note;
mod prompt;
mod resolver;
mod ship;
mod work_item;
mod worker;

use std::time::Instant;

use anyhow::Result;

use super::artifacts::parse_config;
use super::check::check_phase;
use super::research::{PlanRequest, normalize_task_text, parse_task_text, run_research};
use super::routing::{refresh_route, revise_route};
use super::status::create_status_report;
use super::transitions::advance_phase;
use super::{Engine, RunGuard};
use crate::KovaError;
use crate::config::{ProjectConfig, RecipeRegistry, UserConfig};
use crate::pipeline::{
    self, ActiveRun, CheckResult, Event, NextAction, NextCommand, Phase, RunConditions, RunOutcome,
    State, Status, TreeId, Verdict, transitions,
};
use crate::report::{CheckReport, Details};
use crate::text::get_first_line;
pub use prompt::describe_phase_work;
use resolver::WorkerResolver;

pub struct RunOptions<'a> {
    /// A task to open first, unless it is already open.
    pub task: Option<&'a str>,
    pub recipe: Option<&'a str>,
    pub worker: Option<&'a str>,
    pub yes: bool,
}

/// Executes one run. Decisions depend on the stored state, not on the results cached here.
struct RunDriver<'a> {
    engine: &'a RunGuard<'a>,
    config: ProjectConfig,
    registry: RecipeRegistry,
    resolver: WorkerResolver<'a>,
    deadline: Instant,
    remaining_steps: u32,
    /// The latest check results, including the output, which the state omits.
    checks: Vec<CheckResult>,
    /// Why the latest attempt was not accepted.
    rejection_reasons: Vec<CheckResult>,
    /// The name of the current step, and the tree before its first attempt.
    step_start: Option<(String, TreeId)>,
}

pub fn run_task(engine: &Engine, options: &RunOptions) -> Result<CheckReport> {
    let user = engine.load_user_config()?;
    let (guard, state) = engine.acquire_run_lock()?;
    let mut driver = RunDriver::new(&guard, &state, user, options.worker)?;
    if let Some(task) = options.task {
        driver.open_task(&state, task, options.recipe)?;
    }
    let state = engine.load_state()?;
    if pipeline::find_pending_end_step(&state).is_none() {
        let hint = "kova run \"what you want done\"";
        transitions::require_open_task(&state).map_err(|error| error.hint(hint))?;
    }
    let route = refresh_route(&guard, &driver.registry)?;
    let phases_with_worker = driver.resolver.list_phases_with_worker(&route, &driver.registry)?;
    let run = ActiveRun { auto_approve: options.yes, phases_with_worker };
    guard.apply_transition(|_| Ok(vec![Event::RunStarted(run)]))?;
    let outcome = guard.fail_run_on_error(|| driver.run_until_stopped())?;
    let state = guard.apply_transition(|state| Ok(transitions::finish_run(state, outcome)))?;
    driver.into_report(outcome, &state)
}

impl<'a> RunDriver<'a> {
    fn new(
        engine: &'a RunGuard,
        state: &State,
        user: &'a UserConfig,
        worker: Option<&str>,
    ) -> Result<Self> {
        let config = match &state.task {
            Some(task) => parse_config(task.frozen.config.text.clone())?.parsed,
            None => engine.load_config()?.parsed,
        };
        Ok(Self {
            engine,
            registry: RecipeRegistry::from_config(&config),
            resolver: WorkerResolver::new(user, worker, config.phases.clone())?,
            config,
            deadline: Instant::now() + user.run.timeout,
            remaining_steps: user.run.max_steps,
            checks: Vec::new(),
            rejection_reasons: Vec::new(),
            step_start: None,
        })
    }

    /// Starts from a draft plan if research has a worker. Otherwise the model writes the plan.
    fn open_task(&self, state: &State, text: &str, recipe: Option<&str>) -> Result<()> {
        if let Some(task) = &state.task {
            if task.text == normalize_task_text(text) {
                return Ok(());
            }
            let message = format!("another task is open: {}", get_first_line(&task.text));
            let hint = "`kova run` continues it; `kova abort` closes it";
            return Err(KovaError::refused(message).hint(hint).into());
        }
        let phases = self.resolver.list_phases_with_worker(&Default::default(), &self.registry)?;
        let has_worker = phases.contains(&Phase::Research);
        let request = if has_worker { PlanRequest::Draft } else { PlanRequest::Model };
        run_research(self.engine, state, parse_task_text(text)?, request, recipe).map(drop)
    }

    fn run_until_stopped(&mut self) -> Result<RunOutcome> {
        loop {
            let mut state = self.engine.load_state()?;
            if (state.phase, state.status) == (Phase::Research, Status::ReadyToAdvance) {
                state = revise_route(self.engine, &self.registry)?;
            }
            let plan = state.task.as_ref().and_then(|task| self.engine.load_plan(task).ok());
            let conditions = RunConditions {
                has_budget: self.remaining_steps > 0 && Instant::now() < self.deadline,
                has_excuses: plan.is_some_and(|plan| !plan.parsed.list_excuses().is_empty()),
            };
            match pipeline::select_next_action(&state, conditions) {
                NextAction::Check => self.run_checks()?,
                NextAction::Work(step) => self.run_attempt(&state, step.as_ref())?,
                NextAction::Advance => self.advance_task(&state)?,
                NextAction::Stop(outcome) => return Ok(outcome),
            }
        }
    }

    fn run_checks(&mut self) -> Result<()> {
        let (state, fresh) = (self.engine.load_state()?, self.resolver.exposes_state());
        self.checks = check_phase(self.engine, &state, fresh)?.checks;
        Ok(())
    }

    fn iter_failures(&self) -> impl Iterator<Item = &CheckResult> {
        self.checks.iter().filter(|check| check.verdict == Verdict::Fail)
    }

    fn advance_task(&self, state: &State) -> Result<()> {
        let (progress, report) = (self.engine.progress, advance_phase(self.engine, state)?);
        if let Details::Advance { removed_test_lines, .. } = report.details {
            for line in removed_test_lines {
                progress.report_message(&format!("removed from an existing test: {line}"));
            }
        }
        let next = state.phase.next().map_or("done".to_owned(), |phase| phase.to_string());
        progress.report_message(&format!("✓ {} → {next}", state.phase));
        Ok(())
    }

    fn into_report(self, outcome: RunOutcome, state: &State) -> Result<CheckReport> {
        let was_rejected =
            matches!(outcome, RunOutcome::Stuck | RunOutcome::Breaker | RunOutcome::NoWorker);
        let has_reasons = was_rejected && !self.rejection_reasons.is_empty();
        let checks = if has_reasons { self.rejection_reasons } else { self.checks };
        let mut status = create_status_report(self.engine, state)?;
        status.next = match outcome {
            RunOutcome::Limit | RunOutcome::Stuck | RunOutcome::Breaker => NextCommand::Run,
            RunOutcome::NoWorker => NextCommand::RunWithWorker,
            _ => status.next,
        };
        let (status, details) = (Some(status), Details::Run { outcome });
        Ok(CheckReport { checks, status, details, ..CheckReport::default() })
    }
}
