//! A task's route (its recipe and steps), and the clamp that restricts the route a model proposes.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::Phase;

pub const MAX_INSERTED_STEPS: usize = 6;
/// The only step implemented in code. It moves a branch, so only a user's recipe may include it.
pub const SHIP_STEP: &str = "ship";

/// What a recipe requires of the tests. Every recipe extends one kind with steps and checks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RecipeKind {
    #[default]
    Feature,
    Bugfix,
    Refactor,
    Trivial,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub recipe: String,
    pub base: RecipeKind,
    /// In execution order.
    pub steps: Vec<RouteStep>,
    /// The steps that the advisor added.
    pub inserted: Vec<String>,
    /// The worker and the tier that the advisor selected for each phase.
    #[serde(rename = "crew")]
    pub worker_selections: BTreeMap<Phase, WorkerSelection>,
    /// Whether the advisor has made only the first of its two proposals.
    pub revisable: bool,
}

/// A worker and a model tier, by their names in the user config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with `worker` or `tier`")]
pub struct WorkerSelection {
    pub worker: Option<String>,
    pub tier: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteStep {
    pub name: String,
    pub stage: StepStage,
    pub on_fail: FailurePolicy,
    /// The path of the step's note. `{plan}` is a placeholder for the plan's name.
    pub deliverable: Option<String>,
    /// Whether the note ends with a verdict.
    #[serde(rename = "reviews")]
    pub is_review: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepStage {
    /// Before the phase's main work.
    Before(Phase),
    /// After the phase's checks pass.
    After(Phase),
    End(Vec<EndTrigger>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EndTrigger {
    Done,
    Abort,
    Breaker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailurePolicy {
    Retry,
    Skip,
    Stop,
}

impl RecipeKind {
    /// Returns the text that follows `none:` in the plan, if this kind waives the red proof.
    pub fn get_waiver_reason(self) -> Option<&'static str> {
        match self {
            Self::Feature | Self::Bugfix => None,
            Self::Refactor => Some("a refactoring; the existing tests stay unchanged and green"),
            Self::Trivial => Some("a trivial change, with no behaviour to test"),
        }
    }
}

impl Default for Route {
    fn default() -> Self {
        let recipe = RecipeKind::default().to_string();
        let (base, steps, inserted, worker_selections) = Default::default();
        Self { recipe, base, steps, inserted, worker_selections, revisable: false }
    }
}

impl Route {
    pub fn find_step(&self, name: &str) -> Option<&RouteStep> {
        self.steps.iter().find(|step| step.name == name)
    }

    /// Returns whether a step writes its note to `path`, for the plan at the path `plan`.
    pub fn is_note_path(&self, plan: &str, path: &str) -> bool {
        self.steps.iter().any(|step| step.get_note_path(plan).as_deref() == Some(path))
    }

    /// Returns the order of `step` in its phase: `Before` steps, main work (`None`), other steps.
    pub(super) fn get_work_position(&self, step: Option<&str>) -> (u8, usize) {
        let Some(index) = self.steps.iter().position(|other| Some(&*other.name) == step) else {
            return (2, 0);
        };
        (if matches!(self.steps[index].stage, StepStage::Before(_)) { 1 } else { 3 }, index)
    }
}

impl RouteStep {
    /// Returns the path of this step's note for the plan at the path `plan`.
    pub fn get_note_path(&self, plan: &str) -> Option<String> {
        let name = Path::new(plan).file_stem()?.to_str()?;
        Some(self.deliverable.as_ref()?.replace("{plan}", name))
    }

    /// Reviews sort last in their stage, so that they can read the output of the other steps.
    fn get_sort_key(&self) -> impl Ord + use<> {
        let is_after_work = !matches!(self.stage, StepStage::Before(_));
        (
            self.stage.phase().map_or(usize::MAX, |phase| phase as usize),
            is_after_work,
            self.is_review,
        )
    }
}

impl StepStage {
    pub fn phase(&self) -> Option<Phase> {
        match self {
            Self::Before(phase) | Self::After(phase) => Some(*phase),
            Self::End(_) => None,
        }
    }
}

impl fmt::Display for StepStage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Before(phase) | Self::After(phase) => write!(formatter, "{phase}"),
            Self::End(triggers) => {
                let names: Vec<_> = triggers.iter().map(EndTrigger::to_string).collect();
                write!(formatter, "after {}", names.join(", "))
            }
        }
    }
}

/// All defined recipes and steps.
#[derive(Clone, Debug, Default)]
pub struct RecipeCatalog {
    pub recipes: BTreeMap<String, Recipe>,
    pub steps: Vec<RouteStep>,
}

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub kind: RecipeKind,
    /// The mandatory steps.
    pub steps: Vec<String>,
}

/// The workers and tiers that the user allows the advisor to select.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct AdvisorLimits {
    pub workers: Vec<String>,
    pub tiers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteProposal {
    pub recipe: String,
    pub steps: Vec<String>,
    #[serde(rename = "crew")]
    pub worker_selections: BTreeMap<Phase, WorkerSelection>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clamp {
    pub rule: ClampRule,
    pub proposed: String,
    pub forced: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ClampRule {
    UnknownRecipe,
    RedFirst,
    UnknownStep,
    #[serde(rename = "person-only")]
    #[strum(serialize = "person-only")]
    UserOnly,
    MandatoryStep,
    TooManySteps,
    WorkerLimit,
    TierLimit,
}

impl RecipeCatalog {
    /// Returns the route of `recipe` with the `inserted` steps added. Unknown steps are omitted.
    pub fn build_route(&self, recipe: &str, inserted: &[String]) -> Option<Route> {
        let Recipe { kind: base, steps: mandatory } = self.recipes.get(recipe)?;
        let mut steps: Vec<RouteStep> = Vec::new();
        for name in mandatory.iter().chain(inserted) {
            let is_new = steps.iter().all(|step| step.name != *name);
            steps.extend(self.find_step(name).filter(|_| is_new).cloned());
        }
        steps.sort_by_key(RouteStep::get_sort_key);
        let (recipe, inserted) = (recipe.to_owned(), inserted.to_vec());
        Some(Route { recipe, base: *base, steps, inserted, ..Route::default() })
    }

    /// Returns the allowed route closest to `proposal`, and a `Clamp` for each forced change.
    pub fn clamp_proposal(
        &self,
        proposal: &RouteProposal,
        limits: &AdvisorLimits,
    ) -> (Route, Vec<Clamp>) {
        let mut clamps = Vec::new();
        let recipe = self.clamp_recipe(&proposal.recipe, &mut clamps);
        let mandatory = self.recipes.get(&recipe).map_or(&[][..], |recipe| &recipe.steps);
        let inserted = self.clamp_steps(&proposal.steps, mandatory, &mut clamps);
        let mut route = self.build_route(&recipe, &inserted).unwrap_or_default();
        for (phase, WorkerSelection { worker, tier }) in &proposal.worker_selections {
            let mut clamp_name = |rule, name: &Option<String>, allowed: &[String]| match name {
                Some(name) if !allowed.contains(name) => {
                    clamps.push(Clamp::new(rule, format!("{name} for {phase}"), "the default"));
                    None
                }
                _ => name.clone(),
            };
            let worker = clamp_name(ClampRule::WorkerLimit, worker, &limits.workers);
            let tier = clamp_name(ClampRule::TierLimit, tier, &limits.tiers);
            route.worker_selections.insert(*phase, WorkerSelection { worker, tier });
        }
        (route, clamps)
    }

    fn find_step(&self, name: &str) -> Option<&RouteStep> {
        self.steps.iter().find(|step| step.name == name)
    }

    fn clamp_recipe(&self, name: &str, clamps: &mut Vec<Clamp>) -> String {
        let rule = match self.recipes.get(name) {
            None => ClampRule::UnknownRecipe,
            Some(recipe) if recipe.kind.get_waiver_reason().is_some() => ClampRule::RedFirst,
            Some(recipe) if self.adds_ship_step(recipe) => ClampRule::UserOnly,
            Some(_) => return name.to_owned(),
        };
        let default = RecipeKind::default().to_string();
        clamps.push(Clamp::new(rule, name, &default));
        default
    }

    fn adds_ship_step(&self, recipe: &Recipe) -> bool {
        let has_ship = |recipe: &Recipe| recipe.steps.iter().any(|step| step == SHIP_STEP);
        let default = self.recipes.get(&RecipeKind::default().to_string());
        has_ship(recipe) && !default.is_some_and(has_ship)
    }

    fn clamp_steps(
        &self,
        proposed: &[String],
        mandatory: &[String],
        clamps: &mut Vec<Clamp>,
    ) -> Vec<String> {
        for name in mandatory.iter().filter(|name| !proposed.contains(name)) {
            clamps.push(Clamp::new(ClampRule::MandatoryStep, format!("no {name}"), name));
        }
        let mut inserted = Vec::new();
        for name in proposed {
            let rule = match self.find_step(name) {
                _ if mandatory.contains(name) || inserted.contains(name) => continue,
                None => ClampRule::UnknownStep,
                Some(_) if name == SHIP_STEP => ClampRule::UserOnly,
                Some(_) if inserted.len() == MAX_INSERTED_STEPS => ClampRule::TooManySteps,
                Some(_) => {
                    inserted.push(name.clone());
                    continue;
                }
            };
            clamps.push(Clamp::new(rule, name, format!("no {name}")));
        }
        inserted
    }
}

impl Clamp {
    fn new(rule: ClampRule, proposed: impl Into<String>, forced: impl Into<String>) -> Self {
        Self { rule, proposed: proposed.into(), forced: forced.into() }
    }
}

impl fmt::Display for Clamp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rule, proposed, forced } = self;
        write!(formatter, "{rule}: proposed {proposed}, forced {forced}")
    }
}

impl fmt::Display for Route {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.steps.iter().map(|step| step.name.clone()).collect();
        let (recipe, worker_selections) = (self.recipe.clone(), self.worker_selections.clone());
        RouteProposal { recipe, steps, worker_selections }.fmt(formatter)
    }
}

impl fmt::Display for RouteProposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "recipe {}", self.recipe)?;
        if !self.steps.is_empty() {
            write!(formatter, " with {}", self.steps.join(", "))?;
        }
        for (phase, WorkerSelection { worker, tier }) in &self.worker_selections {
            worker.iter().try_for_each(|name| write!(formatter, "; {phase} by {name}"))?;
            tier.iter().try_for_each(|name| write!(formatter, "; {phase} on tier {name}"))?;
        }
        Ok(())
    }
}
