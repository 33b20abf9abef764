//! The order of the steps of an evaluation, and the two that only a task has.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{SuiteEvaluation, SuiteEvaluator, has_per_test_proof, unparsed};
use crate::checks::command::{CommandRunner, RunLocation};
use crate::checks::red::{self, FinalChange, RedOutcome, RedProofError};
use crate::checks::test_diff::TestDiff;
use crate::checks::{CheckInputs, CommandRun, EXIT_STATUS_NOTE, frozen, range};
use crate::pipeline::{BuiltinCheck, CheckResult, NextCommand, RedProof, TreeId};
use crate::plan::Plan;
use crate::test_runners::TestFilter;

/// `run` is the run of `test` on `tree`, in `location`.
pub fn evaluate_suite(
    inputs: &CheckInputs,
    runner: &CommandRunner,
    run: CommandRun,
    tree: &TreeId,
    location: RunLocation,
) -> Result<SuiteEvaluation> {
    let empty_plan = Plan::default();
    let context = inputs.get_whole_context(&empty_plan)?;
    let diff = &TestDiff::new(context, inputs.plans.iter().map(|plan_file| &plan_file.plan))?;
    let (findings, review_items, skipped_red_tests) = Default::default();
    let mut evaluator = SuiteEvaluator {
        inputs,
        runner,
        context,
        diff,
        tree,
        location,
        findings,
        review_items,
        skipped_red_tests,
    };
    let (mut run, known_failures) = evaluator.classify_failures(run)?;
    let passes_suite = run.result.is_pass();
    if passes_suite && !run.tests.is_reported() {
        run.result.summary += EXIT_STATUS_NOTE;
    }
    let is_confirmation = inputs.range.is_none();
    let change = FinalChange {
        tree,
        results: &run.tests,
        known_failures: &known_failures,
        passes_suite,
        is_confirmation,
    };
    let mut red_proofs = BTreeMap::new();
    let mut results = match is_confirmation {
        true => Vec::from_iter(evaluator.confirm_red(change)?),
        false => inputs.check_each_plan(|plan_file, _| {
            let (results, outcome) = range::prove_red(inputs, plan_file, runner, change)?;
            if let Some(outcome) = outcome {
                evaluator.add_red_outcome(&outcome);
                red_proofs.extend(outcome.proof.ok().map(|proof| (plan_file.path.clone(), proof)));
            }
            Ok(results)
        })?,
    };
    if passes_suite && run.tests.is_reported() {
        if unparsed::has_unparsed_tests(&run.tests) {
            evaluator.compare_whole_suites(&run.tests)?;
        } else {
            evaluator.classify_skips(&run.tests)?;
            evaluator.run_base_versions(&run.tests)?;
        }
    }
    if passes_suite {
        results.extend(evaluator.check_without_additions(change)?);
    }
    let mut summary = run.tests.to_summary();
    summary.add_findings(evaluator.findings);
    let summary = summary.redact_ids();
    let (test_result, cases) = (run.result, run.tests.cases);
    let review_items = evaluator.review_items;
    Ok(SuiteEvaluation { test_result, results, red_proofs, review_items, summary, cases })
}

impl SuiteEvaluator<'_> {
    /// Proves red again, since whatever made the tests fail in scaffolding may have been outside
    /// the project. Returns no result if that is not needed.
    fn confirm_red(&mut self, change: FinalChange) -> Result<Option<CheckResult>> {
        let Some(frozen) = self.inputs.task.and_then(|task| task.frozen.tests.as_ref()) else {
            return Ok(None);
        };
        let environment = self.runner.compute_environment_id();
        let has_new_environment =
            frozen.environment.iter().any(|frozen| frozen.digest != environment);
        let had_runner = self.inputs.task.is_some_and(has_per_test_proof);
        // Without per-test results, the proof takes two more runs of the whole suite.
        let is_needed = change.results.is_reported()
            || ((has_new_environment || had_runner) && change.passes_suite);
        if !is_needed || matches!(frozen.red, RedProof::Waived { .. }) {
            return Ok(None);
        }
        let outcome = red::prove_red(self.context, self.runner, Some(change))?;
        self.add_red_outcome(&outcome);
        let result = outcome.to_result(self.inputs, true);
        Ok(match outcome.proof {
            _ if !change.passes_suite => None,
            Ok(_) | Err(RedProofError::DidNotRun(_)) => Some(result),
            Err(_) if has_new_environment => {
                let summary =
                    format!("the environment changed after the freeze, and now {}", result.summary);
                let hint = format!(
                    "make a test fail without the change in this environment, then: {}",
                    NextCommand::Amend
                );
                Some(CheckResult { summary, ..result.hint(hint) })
            }
            Err(_) => {
                let reason = format!("proven in scaffolding, but now {}", result.summary);
                self.review_items.push((BuiltinCheck::Red.to_string(), reason));
                None
            }
        })
    }

    /// A file that is added after the freeze, such as a `conftest.py`, could disable other tests.
    fn check_without_additions(&self, change: FinalChange) -> Result<Option<CheckResult>> {
        let Some(changes) = &self.inputs.changes_since_freeze else { return Ok(None) };
        let additions = frozen::list_additions(self.context, changes)?;
        if additions.is_empty() {
            return Ok(None);
        }
        let tree = self.context.repo.revert_changes(self.tree, &additions)?;
        let (check, run) = (BuiltinCheck::FrozenTests, change.run_suite_on(self.runner, &tree)?);
        let result = if run.is_pass() {
            check.pass("the frozen tests also pass without the tests that were added since")
        } else {
            let hint = format!(
                "if the frozen tests need these, as they may need a snapshot, prove red again with: {}",
                NextCommand::Amend
            );
            let failure =
                check.fail("the frozen tests pass only with what was added after the freeze");
            CheckResult { output: run.output, ..failure.hint(hint) }
        };
        Ok(Some(result.evidence(additions.iter().map(ToString::to_string))))
    }

    fn add_red_outcome(&mut self, outcome: &RedOutcome) {
        self.findings.extend(outcome.to_summary().cases);
        if let Err(RedProofError::DidNotRun(cases)) = &outcome.proof {
            self.skipped_red_tests.extend(cases.iter().map(TestFilter::from));
        }
    }
}
