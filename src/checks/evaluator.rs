//! The evaluator: runs a selection of checks, in order, on one set of inputs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::command::{CommandRun, CommandRunner, select_phase_commands};
use super::selection::{SelectedCheck, Selection};
use super::{
    CheckInputs, frozen, gate, plan, push, range, recipe, red, rules, scope, shortcuts, suite,
};
use crate::pipeline::{
    BuiltinCheck, CheckResult, Event, Phase, RedEnvironment, RedProof, TEST_CHECK, TestSummary,
    TreeId,
};
use crate::test_runners::TestCase;

#[derive(Default)]
pub struct Evaluation {
    pub results: Vec<CheckResult>,
    pub warnings: Vec<String>,
    /// The sandbox mode, if any command was selected.
    pub sandbox: Option<String>,
    /// The working tree after the last command.
    pub tree: Option<TreeId>,
    /// The test command's environment, if red was proven in it.
    pub red_environment: Option<RedEnvironment>,
    /// `None` if `test` was not selected.
    pub tests: Option<TestSummary>,
    /// Every test of the whole suite, if it ran on the complete change.
    pub test_cases: Vec<TestCase>,
    /// The red proofs, by the path of their plan.
    pub red_proofs: BTreeMap<String, RedProof>,
    /// Gate readings and rule uses, for the caller to log.
    pub events: Vec<Event>,
}

struct CheckEvaluator<'a> {
    inputs: &'a CheckInputs<'a>,
    runner: Option<&'a CommandRunner<'a>>,
    /// The commands that have run, whose output a gate may read.
    runs: Vec<CommandRun>,
    evaluation: Evaluation,
}

pub fn evaluate_checks(selection: Selection, inputs: &CheckInputs) -> Result<Evaluation> {
    let runner = inputs.working_tree.clone().map(|tree| CommandRunner::new(inputs, tree));
    let evaluation = Evaluation { warnings: selection.warnings, ..Evaluation::default() };
    let mut evaluator =
        CheckEvaluator { inputs, runner: runner.as_ref(), runs: Vec::new(), evaluation };
    for check in selection.checks {
        let Evaluation { events, .. } = &mut evaluator.evaluation;
        let results = match check {
            SelectedCheck::Builtin(check) => evaluator.evaluate_builtin(check)?,
            SelectedCheck::PlanRules => rules::check_plan_rules(inputs, events)?,
            SelectedCheck::Commands(names) => evaluator.run_commands(names)?,
            SelectedCheck::FinalCommands(names) => evaluator.run_final_commands(names)?,
            SelectedCheck::Gate(name) => gate::check_gate(inputs, &name, &evaluator.runs, events)?,
        };
        evaluator.evaluation.results.extend(results);
    }
    let mode = runner.as_ref().and_then(CommandRunner::get_sandbox_mode);
    let tree = runner.as_ref().map(|runner| runner.watcher.tree());
    Ok(Evaluation { sandbox: mode.map(|mode| mode.to_string()), tree, ..evaluator.evaluation })
}

impl<'a> CheckEvaluator<'a> {
    /// A check that does not apply to the inputs returns no result.
    fn evaluate_builtin(&mut self, check: BuiltinCheck) -> Result<Vec<CheckResult>> {
        let inputs = self.inputs;
        match check {
            BuiltinCheck::Config => frozen::check_config(inputs),
            BuiltinCheck::Plan => Ok(plan::check_plans(inputs)),
            BuiltinCheck::Citations => plan::check_citations(inputs, &mut self.evaluation.warnings),
            BuiltinCheck::Scope => scope::check_scope(inputs),
            BuiltinCheck::Ignored => scope::check_ignored_files(inputs),
            BuiltinCheck::Diff => scope::check_diff_not_empty(inputs),
            BuiltinCheck::Red => self.prove_red(),
            BuiltinCheck::FrozenTests => frozen::check_frozen_tests(inputs),
            BuiltinCheck::Rules => rules::check_change_rules(inputs),
            BuiltinCheck::Excuses => rules::check_excuses(inputs),
            BuiltinCheck::Recipe => recipe::check_recipe(inputs),
            BuiltinCheck::Push => Ok(Vec::from_iter(push::check_push(inputs))),
            BuiltinCheck::Tree => {
                Ok(Vec::from_iter(self.runner.and_then(|runner| runner.watcher.check_tree())))
            }
            // `FinalCommands` reports the first three, and `kova run` the last.
            BuiltinCheck::Shortcuts
            | BuiltinCheck::Runner
            | BuiltinCheck::OwnCode
            | BuiltinCheck::Worker => {
                bail!("the check `{check}` cannot be selected")
            }
        }
    }

    /// The proof of scaffolding and `amend`, where the change may be missing or incomplete.
    fn prove_red(&mut self) -> Result<Vec<CheckResult>> {
        let (inputs, runner) = (self.inputs, self.require_runner()?);
        inputs.check_each_plan(|plan_file, context| {
            let outcome = red::prove_red(context, runner, None)?;
            let result = outcome.to_result(inputs, false);
            if context.plan.waiver().is_none() {
                let (digest, tests) = (runner.compute_environment_id(), outcome.to_summary());
                self.evaluation.red_environment =
                    Some(RedEnvironment { digest, runner: tests.runner.clone() });
                self.evaluation.tests = Some(tests.redact_ids());
            }
            let proof = outcome.proof.ok().map(|proof| (plan_file.path.clone(), proof));
            self.evaluation.red_proofs.extend(proof);
            Ok([result])
        })
    }

    fn run_final_commands(&mut self, names: Vec<String>) -> Result<Vec<CheckResult>> {
        let (inputs, runner) = (self.inputs, self.require_runner()?);
        let suite_evaluation;
        (self.runs, suite_evaluation) = suite::run_and_evaluate(inputs, runner, &names)?;
        let mut results: Vec<_> = self.runs.iter().map(|run| run.result.clone()).collect();
        let Some(suite_evaluation) = suite_evaluation else {
            return Ok([results, range::reject_missing_test_command(inputs)?].concat());
        };
        let is_replaced = |old: &CheckResult| {
            old.is_pass()
                && suite_evaluation
                    .results
                    .iter()
                    .any(|new| (&new.name, new.kind) == (&old.name, old.kind))
        };
        self.evaluation.results.retain(|old| !is_replaced(old));
        self.evaluation.red_proofs.extend(suite_evaluation.red_proofs);
        self.evaluation.tests = Some(suite_evaluation.summary);
        self.evaluation.test_cases = suite_evaluation.cases;
        results.extend(suite_evaluation.results);
        results.extend(shortcuts::check_shortcuts(inputs, suite_evaluation.review_items));
        Ok(results)
    }

    /// Skips the commands that a finished task's receipt covers.
    fn run_commands(&mut self, mut names: Vec<String>) -> Result<Vec<CheckResult>> {
        let mut results = Vec::new();
        if let Some(plan) = self.inputs.proven_by {
            let proven = select_phase_commands(self.inputs.config, Phase::Implementation);
            let summary = format!("passed on the same content when {plan} was done");
            let skipped = names.extract_if(.., |name| proven.contains(name));
            results.extend(skipped.map(|name| CommandRun::cached(&name, &summary).result));
        }
        let runner = self.require_runner()?;
        let tree = self.inputs.target_tree.clone().unwrap_or_else(|| runner.watcher.tree());
        self.runs = runner.run_on_tree(&names, &tree)?;
        results.extend(self.runs.iter().map(|run| run.result.clone()));
        let test_run = self.runs.iter().find(|run| run.result.name == TEST_CHECK);
        if let Some(run) = test_run.filter(|_| self.evaluation.tests.is_none()) {
            self.evaluation.tests = run.test_summary.clone();
        }
        Ok(results)
    }

    fn require_runner(&self) -> Result<&'a CommandRunner<'a>> {
        self.runner.context("cannot run commands: the inputs have no working_tree")
    }
}
