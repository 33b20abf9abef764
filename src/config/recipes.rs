//! `[recipes.NAME]` and `[steps.NAME]`: the project's tables merged over the built-in ones.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Globs;
use super::scope::{NOTES_DIRECTORY, ScopeSettings};
use crate::pipeline::{
    EndTrigger, FailurePolicy, Phase, Recipe, RecipeCatalog, RecipeKind, RouteStep, SHIP_STEP,
    StepStage, WorkerSelection,
};

/// The recipe name that makes the advisor select the recipe.
pub const AUTO_RECIPE: &str = "auto";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct RecipeSettings {
    pub about: Option<String>,
    pub(super) base: Option<RecipeKind>,
    pub(super) steps: Vec<String>,
    /// Checks that run in implementation, regardless of their `phases` setting.
    pub checks: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RecipeRegistry {
    pub steps: BTreeMap<String, StepSettings>,
    pub recipes: BTreeMap<String, RecipeSettings>,
}

impl RecipeRegistry {
    /// Returns the built-in steps and recipes with `steps` and `recipes` merged over them.
    pub(super) fn new(
        steps: &BTreeMap<String, StepSettings>,
        recipes: &BTreeMap<String, RecipeSettings>,
    ) -> Self {
        let mut registry = Self::load_builtin();
        for (name, step) in steps {
            let base = registry.steps.remove(name).unwrap_or_default();
            registry.steps.insert(name.clone(), step.clone().merge_over(base));
        }
        for (name, recipe) in recipes {
            let RecipeSettings { about, base, .. } =
                registry.recipes.remove(name).unwrap_or_default();
            let (about, base) = (recipe.about.clone().or(about), base.or(recipe.base));
            registry.recipes.insert(name.clone(), RecipeSettings { about, base, ..recipe.clone() });
        }
        registry
    }

    pub fn to_catalog(&self) -> RecipeCatalog {
        let mandatory = self.steps.iter().filter(|(_, step)| step.mandatory == Some(true));
        let to_entry = |(name, recipe): (&String, &RecipeSettings)| {
            let names = mandatory.clone().map(|(name, _)| name);
            let added = names.filter(|step| !recipe.steps.contains(step));
            let steps = recipe.steps.iter().chain(added).cloned().collect();
            (name.clone(), Recipe { kind: recipe.base.unwrap_or_default(), steps })
        };
        RecipeCatalog {
            recipes: self.recipes.iter().map(to_entry).collect(),
            steps: self.steps.iter().map(|(name, settings)| settings.to_route_step(name)).collect(),
        }
    }

    fn load_builtin() -> Self {
        toml::from_str(include_str!("steps.toml")).expect("the built-in steps are valid")
    }
}

/// The worker name that assigns a step to the configured model instead of an agent.
pub const MODEL_WORKER: &str = "model";

/// Every key is optional, because a project's table is merged over the built-in one.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct StepSettings {
    pub about: Option<String>,
    phase: Option<Phase>,
    first: Option<bool>,
    after: Option<Vec<EndTrigger>>,
    pub prompt: Option<String>,
    pub writes: Option<Globs>,
    runs_code: Option<bool>,
    path: Option<String>,
    pub sections: Option<Vec<String>>,
    verdict: Option<bool>,
    on_fail: Option<FailurePolicy>,
    mandatory: Option<bool>,
    worker: Option<String>,
    tier: Option<String>,
}

/// The invalid key, the error message and the hint.
type StepError = (&'static str, String, &'static str);

impl StepSettings {
    fn merge_over(self, base: Self) -> Self {
        let is_moved = self.phase.is_some() || self.after.is_some();
        let (phase, after) =
            if is_moved { (self.phase, self.after) } else { (base.phase, base.after) };
        Self {
            about: self.about.or(base.about),
            phase,
            first: self.first.or(base.first),
            after,
            prompt: self.prompt.or(base.prompt),
            writes: self.writes.or(base.writes),
            runs_code: self.runs_code.or(base.runs_code),
            path: self.path.or(base.path),
            sections: self.sections.or(base.sections),
            verdict: self.verdict.or(base.verdict),
            on_fail: self.on_fail.or(base.on_fail),
            mandatory: self.mandatory.or(base.mandatory),
            worker: self.worker.or(base.worker),
            tier: self.tier.or(base.tier),
        }
    }

    pub fn to_worker_selection(&self) -> WorkerSelection {
        WorkerSelection { worker: self.worker.clone(), tier: self.tier.clone() }
    }

    /// Returns whether a model without tools can run this step.
    pub fn is_text_only(&self) -> bool {
        !self.can_write_files() && self.runs_code != Some(true)
    }

    pub(super) fn to_route_step(&self, name: &str) -> RouteStep {
        let stage = match self.phase {
            Some(phase) if self.first == Some(true) => StepStage::Before(phase),
            Some(phase) => StepStage::After(phase),
            None => StepStage::End(self.after.clone().unwrap_or_default()),
        };
        let policy = if self.phase.is_some() { FailurePolicy::Retry } else { FailurePolicy::Skip };
        let default_path = || format!("{NOTES_DIRECTORY}{{plan}}/{name}.md");
        let path = self.path.clone().unwrap_or_else(default_path);
        RouteStep {
            name: name.to_owned(),
            stage,
            on_fail: self.on_fail.unwrap_or(policy),
            deliverable: (name != SHIP_STEP).then_some(path),
            is_review: self.verdict == Some(true),
        }
    }

    /// Returns an error if this step is invalid or can never pass.
    pub(super) fn find_error(
        &self,
        name: &str,
        scope: &ScopeSettings,
        tests: &Globs,
    ) -> Option<StepError> {
        let RouteStep { stage, on_fail, deliverable, is_review, .. } = self.to_route_step(name);
        let is_blank = |text: &String| !text.contains(char::is_alphanumeric);
        let has_after = self.after.as_ref().is_some_and(|triggers| !triggers.is_empty());
        let has_custom_work = self.prompt.is_some() || self.worker.is_some();
        let (key, reason, hint) = match &stage {
            _ if self.phase.is_some() == has_after => (
                "phase",
                "needs either `phase` or `after`",
                "set one of them for a new step, or check the spelling of a built-in step",
            ),
            StepStage::End(_) if on_fail == FailurePolicy::Retry => {
                ("on_fail", "has no phase to retry in", "use \"skip\" or \"stop\"")
            }
            StepStage::End(triggers)
                if name == SHIP_STEP && *triggers == [EndTrigger::Done] && !has_custom_work =>
            {
                return None;
            }
            _ if name == SHIP_STEP => (
                "after",
                "is implemented by kova, and runs only after done",
                "set only its `on_fail` or `mandatory`",
            ),
            _ if self.prompt.as_ref().is_none_or(is_blank) => {
                ("prompt", "has no `prompt`", "add the instructions for its worker")
            }
            _ if self.sections.iter().flatten().any(is_blank) => {
                ("sections", "has a section with no name", "name it, or remove it")
            }
            StepStage::Before(_) | StepStage::End(_) if is_review => (
                "verdict",
                "has `verdict`, but no work to review",
                "a review has a `phase`, and is not `first`",
            ),
            _ if self.can_write_files() && stage.phase() < Some(Phase::Scaffolding) => (
                "writes",
                "would change files before the plan is frozen, or after the final check",
                "only steps in scaffolding and implementation can have `writes`",
            ),
            _ if self.worker.as_deref() == Some(MODEL_WORKER) && !self.is_text_only() => {
                ("worker", "needs tools, but the model only writes text", "specify another worker")
            }
            _ => {
                let cause = find_path_error(&deliverable?, scope, tests)?;
                let message = format!("the step `{name}` has an invalid `path`: {cause}");
                return Some(("path", message, "use a path such as \"docs/design/{plan}.md\""));
            }
        };
        Some((key, format!("the step `{name}` {reason}"), hint))
    }

    fn can_write_files(&self) -> bool {
        self.writes.as_ref().is_some_and(|globs| !globs.patterns().is_empty())
    }
}

/// A note is excluded from the task's diff, so its path must not match any other kind of file.
fn find_path_error(template: &str, scope: &ScopeSettings, tests: &Globs) -> Option<&'static str> {
    let path = template.replace("{plan}", "plan");
    if path.split('/').any(|part| part.is_empty() || part.starts_with('.')) {
        Some("it must be relative to the project root, and not hidden")
    } else if !template.contains("{plan}") || !path.ends_with(".md") {
        Some("it must contain `{plan}` and end in `.md`")
    } else if !scope.is_allowed(&path) {
        Some("`[scope] always` does not allow it")
    } else if !path.starts_with(NOTES_DIRECTORY) && tests.matches(&path) {
        Some("it matches `[tests] paths`, which are frozen")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::scope::TestSettings;

    #[test]
    fn builtin_steps_pass_validation() {
        let (scope, tests) = (ScopeSettings { always: Globs::default() }, TestSettings::default());
        for (name, step) in &RecipeRegistry::load_builtin().steps {
            assert_eq!(step.find_error(name, &scope, &tests.paths), None);
        }
    }
}
