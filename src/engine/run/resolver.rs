//! Resolves the executor and the model tier of each step and phase.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use crate::KovaError;
use crate::config::{MODEL_WORKER, RecipeRegistry, UserConfig, Worker};
use crate::pipeline::{Phase, Route, RouteStep, SHIP_STEP, WorkerSelection};
use crate::sandbox::{Sandbox, SandboxMode};

pub struct WorkerResolver<'a> {
    pub user: &'a UserConfig,
    /// The value of `--worker`, which overrides every configured worker.
    override_worker: Option<Worker>,
    phases: BTreeMap<Phase, WorkerSelection>,
    /// Set when the first worker is resolved.
    sandbox_mode: OnceCell<SandboxMode>,
}

pub enum Executor {
    Worker(Box<Worker>),
    Model,
    BuiltIn,
    Unassigned,
}

pub struct Assignment {
    pub executor: Executor,
    pub tier: Option<String>,
}

impl<'a> WorkerResolver<'a> {
    pub fn new(
        user: &'a UserConfig,
        worker: Option<&str>,
        phases: BTreeMap<Phase, WorkerSelection>,
    ) -> Result<Self> {
        let override_worker = worker.map(|worker| user.resolve_worker(worker)).transpose()?;
        Ok(Self { user, override_worker, phases, sandbox_mode: OnceCell::new() })
    }

    /// Also resolves every step, so that an unknown worker or tier fails before any work starts.
    pub fn list_phases_with_worker(
        &self,
        route: &Route,
        registry: &RecipeRegistry,
    ) -> Result<BTreeSet<Phase>> {
        for step in &route.steps {
            self.resolve_step(route, step, registry)?;
        }
        let mut phases = BTreeSet::new();
        for phase in Phase::ALL {
            if let Executor::Worker(_) = self.resolve_phase(route, phase)?.executor {
                phases.insert(phase);
            }
        }
        Ok(phases)
    }

    /// Whether a worker can write to `.kova`, which makes the state and cached results untrusted.
    pub fn exposes_state(&self) -> bool {
        self.sandbox_mode.get().is_some_and(|mode| *mode != SandboxMode::Namespaces)
    }

    pub fn resolve_phase(&self, route: &Route, phase: Phase) -> Result<Assignment> {
        self.resolve_assignment(route, Some(phase), Default::default(), Executor::Unassigned)
    }

    pub fn resolve_step(
        &self,
        route: &Route,
        step: &RouteStep,
        registry: &RecipeRegistry,
    ) -> Result<Assignment> {
        let settings = registry.steps.get(&step.name).cloned().unwrap_or_default();
        if step.name == SHIP_STEP {
            return Ok(Assignment { executor: Executor::BuiltIn, tier: None });
        }
        let fallback = if settings.is_text_only() { Executor::Model } else { Executor::Unassigned };
        self.resolve_assignment(route, step.stage.phase(), settings.to_worker_selection(), fallback)
    }

    /// Precedence: `step_selection`, then the config of `phase`, then the advisor's proposal.
    fn resolve_assignment(
        &self,
        route: &Route,
        phase: Option<Phase>,
        step_selection: WorkerSelection,
        fallback: Executor,
    ) -> Result<Assignment> {
        let [configured, advised] =
            [&self.phases, &route.worker_selections].map(|by_phase| by_phase.get(&phase?));
        let selections = [Some(&step_selection), configured, advised];
        let tier = selections.iter().flatten().find_map(|selection| selection.tier.clone());
        self.user.get_model_settings(tier.as_deref())?;
        let name = selections.iter().flatten().find_map(|selection| selection.worker.as_deref());
        let worker = match (name, &self.override_worker) {
            (Some(MODEL_WORKER), _) => None,
            (_, Some(worker)) => Some(worker.clone()),
            (Some(name), None) => Some(self.user.resolve_configured_worker(name)?),
            (None, None) => self.user.resolve_default_worker()?,
        };
        worker.iter().try_for_each(|worker| self.require_sandbox(worker))?;
        Ok(Assignment { executor: worker.map(Box::new).map_or(fallback, Executor::Worker), tier })
    }

    fn require_sandbox(&self, worker: &Worker) -> Result<()> {
        if self.sandbox_mode.get().is_none() {
            self.sandbox_mode.set(Sandbox::new(self.user.sandbox())?.mode()).ok();
        }
        if worker.is_preset && self.sandbox_mode.get() == Some(&SandboxMode::Off) {
            let message = format!("the sandbox is off, and `{}` skips approvals", worker.name);
            let hint = "enable the sandbox, or pass the agent's full command as the worker";
            return Err(KovaError::usage(message).hint(hint).into());
        }
        Ok(())
    }
}

impl Executor {
    pub fn name(&self) -> &str {
        match self {
            Self::Worker(worker) => &worker.name,
            Self::Model => "the model",
            Self::BuiltIn => "kova",
            Self::Unassigned => "nobody",
        }
    }
}
