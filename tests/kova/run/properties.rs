//! Property tests of runs, for any valid config, route proposal, verdict sequence and crash.

use kova::config::{ProjectConfig, RecipeRegistry};
use kova::pipeline::{
    self, ActiveRun, AdvisorLimits, AttemptResult, Baseline, CheckKind, CheckResult, Event,
    FrozenFile, NextAction, Phase, PlanSource, Receipt, ReceiptComparison, RedProof, Route,
    RouteProposal, RouteStep, RunConditions, RunOutcome, State, TaskOrigin, TaskOutcome, TreeId,
    Verdict, WorkerSelection, transitions,
};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

const STEPS: [&str; 12] = [
    "intent",
    "triage",
    "architecture-design",
    "plan-review",
    "build-planner",
    "doc-sync",
    "tester",
    "adversarial-review",
    "ship",
    "retrospective",
    "mine",
    "unknown",
];
const RECIPES: [&str; 6] = ["feature", "bugfix", "refactor", "trivial", "own", "unknown"];
const AUDIT_CHECKS: [(&str, CheckKind); 5] = [
    ("test", CheckKind::Command),
    ("scope", CheckKind::Scope),
    ("frozen-tests", CheckKind::Scope),
    ("rule", CheckKind::Rule),
    ("gate", CheckKind::Gate),
];
/// Far more actions than a run needs. The simulation has no budget that would end it earlier.
const MAX_ACTIONS: usize = 2000;

/// The simulated result of one check or work item. The payload is an index into `AUDIT_CHECKS`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum AttemptOutcome {
    Pass,
    Fail(usize),
    Undecided(usize),
    /// A check is omitted, or a review requests a revision.
    OmitOrRevise(usize),
    Waiver,
    Crash,
}

fn generate_config() -> impl Strategy<Value = ProjectConfig> {
    let keys = vec![
        "phase = 'research'",
        "phase = 'verification'",
        "phase = 'implementation'",
        "first = true",
        "after = ['done', 'breaker']",
        "verdict = true",
        "mandatory = true",
        "on_fail = 'retry'",
        "on_fail = 'skip'",
        "on_fail = 'stop'",
        "writes = ['docs/']",
    ];
    let step = (select(&STEPS[..10]), subsequence(keys.clone(), 0..3), subsequence(keys, 1..4));
    let recipe = (select(&RECIPES[..5]), select(&RECIPES[..4]), subsequence(&STEPS[..11], 0..11));
    (step, recipe).prop_filter_map(
        "the config is invalid",
        |((name, overrides, custom_keys), (recipe, base, steps))| {
            let (overrides, custom_keys) = (overrides.join("\n"), custom_keys.join("\n"));
            let base = if recipe == "own" { base } else { recipe };
            let text = format!(
                "[steps.{name}]\n{overrides}\n[steps.mine]\nprompt = 'p'\n{custom_keys}\n\
             [recipes.{recipe}]\nbase = '{base}'\nsteps = {steps:?}"
            );
            ProjectConfig::parse(&text).ok()
        },
    )
}

fn generate_proposal() -> impl Strategy<Value = RouteProposal> {
    let generate_name =
        || prop::option::of(select(&["allowed", "other"][..]).prop_map(String::from));
    let selection = (generate_name(), generate_name())
        .prop_map(|(worker, tier)| WorkerSelection { worker, tier });
    let steps = prop::collection::vec(select(&STEPS[..]).prop_map(String::from), 0..16);
    let worker_selections = prop::collection::btree_map(select(&Phase::ALL[..]), selection, 0..3);
    (select(&RECIPES[..]), steps, worker_selections).prop_map(
        |(recipe, steps, worker_selections)| RouteProposal {
            recipe: recipe.into(),
            steps,
            worker_selections,
        },
    )
}

fn generate_outcomes() -> impl Strategy<Value = Vec<AttemptOutcome>> {
    let generate_index = || 0..AUDIT_CHECKS.len();
    let outcome = prop_oneof![
        12 => Just(AttemptOutcome::Pass), 6 => generate_index().prop_map(AttemptOutcome::Fail), 1 => generate_index().prop_map(AttemptOutcome::Undecided),
        3 => generate_index().prop_map(AttemptOutcome::OmitOrRevise), 1 => Just(AttemptOutcome::Waiver), 1 => Just(AttemptOutcome::Crash),
    ];
    prop::collection::vec(outcome, 1..40)
}

fn create_limits() -> AdvisorLimits {
    AdvisorLimits { workers: vec!["allowed".into()], tiers: vec!["allowed".into()] }
}

struct Simulation {
    state: State,
    /// Repeats indefinitely, to expose a run that does not terminate.
    outcomes: std::iter::Cycle<std::vec::IntoIter<AttemptOutcome>>,
    /// Whether the latest check ran and passed every entry of `AUDIT_CHECKS`.
    was_complete_pass: bool,
    is_waiver_accepted: bool,
}

impl Simulation {
    fn new(route: Route, outcomes: Vec<AttemptOutcome>) -> Self {
        let is_waiver_accepted = route.base.get_waiver_reason().is_some();
        let mut simulation = Self {
            state: State::default(),
            outcomes: outcomes.into_iter().cycle(),
            was_complete_pass: false,
            is_waiver_accepted,
        };
        let origin = TaskOrigin {
            plan: "plan.md".into(),
            base: TreeId::new("base"),
            head: None,
            reflog: None,
            config: create_frozen_file(),
        };
        simulation.apply_events(
            transitions::start_research(&simulation.state, "task", PlanSource::File, origin)
                .unwrap(),
        );
        simulation.apply_events(vec![Event::Routed(route)]);
        simulation
    }

    /// Round-trips each event through JSON, as the event log does.
    fn apply_events(&mut self, events: Vec<Event>) {
        for event in events {
            self.state.apply_event(
                &serde_json::from_str(&serde_json::to_string(&event).unwrap()).unwrap(),
            );
            if event == (Event::Closed { outcome: TaskOutcome::Done, head: None }) {
                let is_waived =
                    matches!(self.state.closed[0].red.as_ref().unwrap(), RedProof::Waived { .. });
                assert!(
                    self.was_complete_pass && (self.is_waiver_accepted || !is_waived),
                    "the task finished without its required checks"
                );
            }
        }
    }

    fn simulate_run(&mut self, active_run: ActiveRun) -> RunOutcome {
        let auto_approve = active_run.auto_approve;
        self.apply_events(vec![Event::RunStarted(active_run)]);
        for _ in 0..MAX_ACTIONS {
            let completion = match pipeline::select_next_action(
                &self.state,
                RunConditions { has_budget: true, has_excuses: false },
            ) {
                NextAction::Check => self.simulate_check(),
                NextAction::Work(step) => self.simulate_work(step.as_ref()),
                NextAction::Advance => {
                    assert!(
                        auto_approve
                            || matches!(self.state.phase, Phase::Research | Phase::Scaffolding)
                    );
                    self.simulate_advance()
                }
                NextAction::Stop(outcome) => {
                    self.apply_events(transitions::finish_run(&self.state, outcome));
                    assert!(!self.state.is_running());
                    return outcome;
                }
            };
            if completion.is_none() {
                self.apply_events(transitions::fail_run(&self.state, "crashed"));
            }
        }
        panic!("the run did not terminate within {MAX_ACTIONS} actions");
    }

    fn simulate_check(&mut self) -> Option<()> {
        self.apply_events(transitions::start_check(&self.state).unwrap());
        let outcome = self.outcomes.next().filter(|outcome| *outcome != AttemptOutcome::Crash)?;
        let mut results = AUDIT_CHECKS
            .map(|(name, kind)| CheckResult::new(name, kind, Verdict::Pass, ""))
            .to_vec();
        match outcome {
            AttemptOutcome::Fail(index) => results[index].verdict = Verdict::Fail,
            AttemptOutcome::Undecided(index) => results[index].verdict = Verdict::Undecided,
            AttemptOutcome::OmitOrRevise(index) => _ = results.remove(index % 3),
            _ => {}
        }
        self.was_complete_pass = matches!(outcome, AttemptOutcome::Pass | AttemptOutcome::Waiver);
        let task = self.state.task.as_ref()?;
        let is_waived = task
            .frozen
            .plan
            .as_ref()
            .map_or(outcome == AttemptOutcome::Waiver, |plan| plan.text == "none");
        let red = Some(if is_waived {
            RedProof::Waived { reason: "none".into() }
        } else {
            RedProof::FailedTwice
        });
        let (tree, baseline) = (TreeId::new("tree"), Some(Baseline::Green));
        let receipt = Receipt {
            environment: None,
            tree,
            plan: "id".into(),
            config: "id".into(),
            baseline,
            red,
        };
        self.apply_events(
            transitions::finish_check(&self.state, &results, Some(receipt), None).unwrap(),
        );
        Some(())
    }

    fn simulate_work(&mut self, step: Option<&RouteStep>) -> Option<()> {
        self.apply_events(transitions::start_work(&self.state, step, "worker", None));
        let outcome = self.outcomes.next().filter(|outcome| *outcome != AttemptOutcome::Crash)?;
        let requests_revision = matches!(outcome, AttemptOutcome::OmitOrRevise(_))
            && step.is_some_and(|step| step.is_review);
        let verdict = match outcome {
            AttemptOutcome::Fail(_) | AttemptOutcome::OmitOrRevise(_) => Verdict::Fail,
            AttemptOutcome::Undecided(_) => Verdict::Undecided,
            _ => Verdict::Pass,
        };
        if step.is_none_or(|step| step.stage.phase().is_some()) {
            self.simulate_check()?;
        }
        let result = CheckResult::new("worker", CheckKind::Contract, verdict, "");
        let phase = self.state.phase;
        self.apply_events(
            transitions::finish_work(
                &self.state,
                step,
                &AttemptResult { result, requests_revision },
            )
            .unwrap(),
        );
        assert!(self.state.phase <= phase, "finishing work advanced the phase");
        Some(())
    }

    fn simulate_advance(&mut self) -> Option<()> {
        let receipt = transitions::require_ready_receipt(&self.state).unwrap().clone();
        let text = if matches!(receipt.red, Some(RedProof::Waived { .. })) { "none" } else { "" };
        let plan = Some(FrozenFile { text: text.into(), ..create_frozen_file() });
        self.apply_events(
            transitions::advance_phase(
                &self.state,
                ReceiptComparison { receipt, changed_paths: Vec::new(), plan, head: None },
            )
            .ok()?,
        );
        Some(())
    }

    /// Advances as the user would, if `outcome` is a request for approval.
    fn simulate_approval(&mut self, outcome: RunOutcome) {
        if matches!(
            outcome,
            RunOutcome::PlanApproval
                | RunOutcome::FinalApproval
                | RunOutcome::Waiver
                | RunOutcome::Refreeze
        ) {
            self.is_waiver_accepted |= outcome == RunOutcome::Waiver;
            self.simulate_advance();
        }
    }
}

fn create_frozen_file() -> FrozenFile {
    FrozenFile { id: "id".into(), text: String::new() }
}

proptest! {
    #![proptest_config(ProptestConfig { max_local_rejects: u32::MAX, ..ProptestConfig::default() })]

    #[test]
    fn run_terminates_respects_required_checks_and_can_finish(
        config in generate_config(), proposal in generate_proposal(), is_user_selected: bool, outcomes in generate_outcomes(),
        runs in prop::collection::vec((any::<bool>(), subsequence(&Phase::ALL[..], 2..=4)), 0..8),
    ) {
        let catalog = RecipeRegistry::from_config(&config).to_catalog();
        let user_route = catalog.build_route(&proposal.recipe, &[]).filter(|_| is_user_selected);
        let mut simulation = Simulation::new(user_route.unwrap_or_else(|| catalog.clamp_proposal(&proposal, &create_limits()).0), outcomes);
        for (auto_approve, phases) in runs {
            let outcome = simulation.simulate_run(ActiveRun { auto_approve, phases_with_worker: phases.into_iter().collect() });
            simulation.simulate_approval(outcome);
        }
        simulation.outcomes = vec![AttemptOutcome::Pass].into_iter().cycle();
        // At most two frozen artifacts need the user's approval to be frozen again.
        let run_outcomes = [(); 3].map(|()| {
            let outcome = simulation.simulate_run(ActiveRun { auto_approve: true, phases_with_worker: Phase::ALL.into() });
            simulation.simulate_approval(outcome);
            outcome
        });
        prop_assert_eq!(run_outcomes[2], RunOutcome::Done, "{:?}", run_outcomes);
    }

    #[test]
    fn clamp_bounds_any_proposal(config in generate_config(), proposal in generate_proposal()) {
        let catalog = RecipeRegistry::from_config(&config).to_catalog();
        let (route, clamps) = catalog.clamp_proposal(&proposal, &create_limits());
        let (recipe_steps, names) = (&catalog.recipes[&route.recipe].steps, route.steps.iter().map(|step| step.name.clone()));
        let clamped = RouteProposal { recipe: route.recipe.clone(), steps: names.collect(), worker_selections: route.worker_selections.clone() };
        let inserted: Vec<_> = clamped.steps.iter().filter(|name| !recipe_steps.contains(name)).collect();
        prop_assert!(route.base.get_waiver_reason().is_none() && recipe_steps.iter().all(|name| clamped.steps.contains(name)));
        prop_assert!(inserted.len() <= 6 && inserted.iter().all(|name| !["ship", "unknown"].contains(&name.as_str())));
        prop_assert!(route.worker_selections.values().flat_map(|selection| [&selection.worker, &selection.tier]).flatten().all(|name| name == "allowed"));
        let contains_steps = |superset: &RouteProposal, subset: &RouteProposal| subset.steps.iter().all(|step| superset.steps.contains(step));
        let is_unchanged = (&clamped.recipe, &clamped.worker_selections) == (&proposal.recipe, &proposal.worker_selections)
            && contains_steps(&clamped, &proposal) && contains_steps(&proposal, &clamped);
        prop_assert_eq!(clamps.is_empty(), is_unchanged);
        prop_assert_eq!(catalog.clamp_proposal(&clamped, &create_limits()).1, Vec::new());
    }
}
