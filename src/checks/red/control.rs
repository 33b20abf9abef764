//! The control of a red proof: the same run with the change, which shows that the change is what
//! the tests need, as opposed to a service, an earlier test or a file that a checkout lacks.

use std::collections::HashSet;

use anyhow::Result;

use super::{FinalChange, RedOutcome, RedProofError, RedProver};
use crate::checks::CommandRun;
use crate::checks::command::{RunLocation, TestRunOutcome};
use crate::pipeline::{RedProof, TestRole};
use crate::test_runners::{TestCase, TestFilter, TestOutcome, TestResults, TestSelection};

pub enum ControlOutcome {
    Decided,
    /// A red test also fails with the change, although it passes in the whole suite.
    Untrusted,
}

impl RedProver<'_> {
    /// `run` had no change. In scaffolding, `in_place` is the run with the code written so far.
    pub(super) fn run_control(
        &self,
        outcome: &mut RedOutcome,
        run: &CommandRun,
        selection: &TestSelection,
        in_place: Option<&CommandRun>,
    ) -> Result<ControlOutcome> {
        let Some(change) = self.change else {
            self.check_causes(outcome, selection, in_place)?;
            return Ok(ControlOutcome::Decided);
        };
        self.compare_with_suite(outcome, &run.tests, change);
        // The whole suite in the working tree is the control of a stored run of the same kind.
        if outcome.proof.is_err() || run.result.cached {
            return Ok(ControlOutcome::Decided);
        }
        let control = self.runner.run_tests(RunLocation::Checkout(change.tree), selection)?;
        let passed: HashSet<_> = iter_passed_ids(&control.tests).collect();
        if outcome.tests.red.iter().all(|case| passed.contains(&*case.id)) {
            return Ok(ControlOutcome::Decided);
        }
        outcome.tests.red.retain(|case| passed.contains(&*case.id));
        if outcome.tests.red.is_empty() {
            outcome.proof = Err(RedProofError::FailsInCheckout(control.result.into()));
        }
        Ok(ControlOutcome::Untrusted)
    }

    /// Without the complete change there is no control, so a failure with another likely cause
    /// counts only if the code written so far fixes it.
    fn check_causes(
        &self,
        outcome: &mut RedOutcome,
        selection: &TestSelection,
        in_place: Option<&CommandRun>,
    ) -> Result<()> {
        let red = &mut outcome.tests.red;
        let is_fixed = |case: &TestCase| {
            let filter = TestFilter::from(case);
            let mut cases = in_place.iter().flat_map(|run| &run.tests.cases);
            cases.any(|other| {
                other.is_passed() && filter.matches(other.path.as_deref(), &other.names)
            })
        };
        let suspects: Vec<_> = red
            .extract_if(.., |case| case.environment_error.is_some() && !is_fixed(case))
            .collect();
        if red.is_empty() {
            outcome.proof = Err(RedProofError::Environment(suspects));
        } else if outcome.proof.as_ref().is_ok_and(|proof| *proof == RedProof::DidNotCompileOnBase)
            && self.diff.changes.has_written_tests()
            && !red.iter().any(is_fixed)
        {
            let base =
                self.runner.run_tests(RunLocation::Checkout(self.context.base), selection)?;
            let has_loaded = base.get_test_outcome() == TestRunOutcome::Failed
                && base.tests.is_reported()
                && !base.tests.cases.iter().any(TestCase::is_load_error);
            if !base.result.is_pass() && !has_loaded {
                red.clear();
                outcome.proof = Err(RedProofError::BaseDoesNotLoad(base.result.into()));
            }
        }
        Ok(())
    }

    /// Requires that each red test ran and passed in the whole suite.
    fn compare_with_suite(
        &self,
        outcome: &mut RedOutcome,
        results: &TestResults,
        change: FinalChange,
    ) {
        let (reported, suite) = (results.index_by_id(), change.results.index_by_id());
        let known: HashSet<_> = change.known_failures.iter().map(|case| &case.id).collect();
        let (mut red, mut not_run) = (Vec::new(), Vec::new());
        for case in outcome.tests.red.drain(..) {
            let filter = TestFilter::from(&case);
            let is_same_test =
                |other: &&TestCase| filter.matches(other.path.as_deref(), &other.names);
            // An id can depend on the code, as with parameters that the code defines.
            let has_new_id = || {
                let mut same_tests = change.results.cases.iter().filter(is_same_test);
                !suite.contains_key(&*case.id)
                    && same_tests.any(|other| !reported.contains_key(&*other.id))
            };
            if case.is_load_error() || !reported.contains_key(&*case.id) || has_new_id() {
                // A test that did not load is known only from the source, and may be meant to skip.
                let matches = change.results.cases.iter().filter(is_same_test).filter(|other| {
                    !reported.contains_key(&*other.id)
                        && (case.is_load_error()
                            || self.diff.find_test(other).is_none_or(|(_, edit)| edit.is_some()))
                        && other.outcome != TestOutcome::Skipped
                });
                red.extend(
                    matches
                        .map(|other| TestCase { message: case.message.clone(), ..other.clone() }),
                );
                continue;
            }
            match suite.get(&*case.id) {
                Some(now) if now.outcome != TestOutcome::Skipped => {
                    red.push(TestCase { outcome: now.outcome, ..case })
                }
                now => {
                    let message = now.map_or_default(|now| now.message.clone());
                    not_run.push(TestCase { message, ..case });
                }
            }
        }
        let mut seen = HashSet::new();
        red.retain(|case| {
            case.outcome != TestOutcome::PassedOnRetry
                && !known.contains(&case.id)
                && seen.insert(case.id.clone())
        });
        // After a failure, the runner may have stopped before the red tests.
        if !change.passes_suite {
            red.append(&mut not_run);
            outcome.proof = Err(RedProofError::SuiteFails);
        } else if !not_run.is_empty() || red.is_empty() {
            outcome
                .tests
                .summary
                .add_findings(not_run.iter().map(|case| case.to_finding(TestRole::Skipped)));
            outcome.proof = Err(RedProofError::DidNotRun(not_run));
        }
        outcome.tests.red = red;
    }
}

fn iter_passed_ids(results: &TestResults) -> impl Iterator<Item = &str> {
    results.cases.iter().filter(|case| case.is_passed()).map(|case| case.id.as_str())
}
