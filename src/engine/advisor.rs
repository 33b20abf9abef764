//! Route advisor: asks the model for a recipe, steps, workers and tiers. Ignores unclear answers.

use anyhow::Result;

use super::Engine;
use crate::config::{GateDefaults, Question, RecipeRegistry, UserConfig};
use crate::gate::{self, Gate, GateInput, GateReader};
use crate::pipeline::{
    Event, Phase, RecipeKind, RouteProposal, SHIP_STEP, Verdict, WorkerSelection,
};

/// The model selects an option with a single digit.
const MAX_OPTIONS: usize = 9;
const DEFAULT_OPTION: &str = "the default";

struct Advisor<'a> {
    reader: GateReader<'a>,
    defaults: GateDefaults,
    evidence: String,
    readings: Vec<Event>,
}

/// Returns the proposal, and a log event for each reading.
pub fn propose_route(
    engine: &Engine,
    registry: &RecipeRegistry,
    user: &UserConfig,
    task: &str,
    plan: Option<&str>,
) -> Result<(RouteProposal, Vec<Event>)> {
    engine.progress.report_activity("asking the model for a recipe", None);
    let plan = plan.map(|plan| format!("\n\nIts plan:\n{plan}")).unwrap_or_default();
    let settings = user.get_model_settings(None)?;
    let mut advisor = Advisor {
        reader: GateReader::connect(&settings, engine.progress, &engine.repo.kova_directory())?,
        defaults: engine.load_config()?.parsed.gate,
        evidence: format!("A change to a software project:\n{task}{plan}"),
        readings: Vec::new(),
    };
    let (recipe, steps) = (advisor.choose_recipe(registry)?, advisor.choose_steps(registry)?);
    let mut proposal = RouteProposal { recipe, steps, ..RouteProposal::default() };
    for (phase, output) in [(Phase::Scaffolding, "tests"), (Phase::Implementation, "code")] {
        let format_question = |noun| format!("Which {noun} should write its {output}?");
        let worker = advisor.choose_name(&format_question("agent"), &user.advisor.workers)?;
        let tier = advisor.choose_name(&format_question("tier of model"), &user.advisor.tiers)?;
        if worker.is_some() || tier.is_some() {
            proposal.worker_selections.insert(phase, WorkerSelection { worker, tier });
        }
    }
    Ok((proposal, advisor.readings))
}

impl Advisor<'_> {
    fn choose_recipe(&mut self, registry: &RecipeRegistry) -> Result<String> {
        let mut options = Vec::new();
        for (name, recipe) in &registry.recipes {
            options.extend(recipe.about.as_ref().map(|about| (format!("{name}: {about}"), name)));
        }
        let labels = options.iter().map(|(label, _)| label.trim().to_owned()).collect();
        let answer = self.choose_option("What kind of change is this?", labels)?;
        let selected = options.iter().find(|(label, _)| Some(label.trim()) == answer.as_deref());
        Ok(selected.map_or_else(|| RecipeKind::default().to_string(), |(_, name)| (*name).clone()))
    }

    fn choose_steps(&mut self, registry: &RecipeRegistry) -> Result<Vec<String>> {
        let mut selected = Vec::new();
        for (name, step) in registry.steps.iter().filter(|(name, _)| *name != SHIP_STEP) {
            let Some(about) = &step.about else { continue };
            let question =
                Question::new_yes_no(&format!("Does this change need a step that {about}?"));
            selected.extend(self.ask_question(question)?.map(|_| name.clone()));
        }
        Ok(selected)
    }

    fn choose_name(&mut self, question: &str, names: &[String]) -> Result<Option<String>> {
        let options = [DEFAULT_OPTION.to_owned()].into_iter().chain(names.iter().cloned());
        Ok(self.choose_option(question, options.collect())?.filter(|name| name != DEFAULT_OPTION))
    }

    fn choose_option(&mut self, text: &str, mut options: Vec<String>) -> Result<Option<String>> {
        options.truncate(MAX_OPTIONS);
        // A single option is not a valid question.
        let question = Question::new(text, Some(options), None, &[], None);
        question.map_or(Ok(None), |question| self.ask_question(question))
    }

    /// Returns `None` if the answer is undecided or "No".
    fn ask_question(&mut self, question: Question) -> Result<Option<String>> {
        let evidence = self.evidence.clone().into();
        let input = GateInput { task: "", evidence: Some(&evidence), decoys: &[] };
        let gate = Gate::from_question(question, self.defaults);
        let result = gate::evaluate_gate(&self.reader, &gate, &input)?;
        let to_event = |reading| Event::GateRead { gate: Some("advisor".to_owned()), reading };
        self.readings.extend(result.to_log_records().into_iter().map(to_event));
        let answer = result.readings.into_iter().next().and_then(|reading| reading.answer);
        Ok(answer.filter(|_| result.verdict == Verdict::Pass))
    }
}
