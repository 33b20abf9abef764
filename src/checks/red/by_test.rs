//! The red proof from each test's outcome. Runs as few tests as it can.

use anyhow::Result;

use super::control::ControlOutcome;
use super::{RedOutcome, RedProofError, RedProver, RedTests};
use crate::checks::CommandRun;
use crate::checks::command::{RunLocation, StoredValue, TestRunOutcome};
use crate::checks::test_diff::TestEdit;
use crate::pipeline::{RedProof, TestRole};
use crate::test_runners::{TestCase, TestFilter, TestOutcome, TestResults, TestSelection};

const SELECTION_DROPPED: &str = "the test command does not take a selection of tests";
const ORDER_DEPENDENT: &str = "the new tests behave differently when they run alone";
const NO_SELECTION: &str = "the changed files do not identify the failing tests";

impl RedProver<'_> {
    /// Widens the selection until a test is red.
    pub(super) fn prove_by_test(&self) -> Result<RedOutcome> {
        let (selections, location) = (self.list_selections(), self.locate_tests());
        // Only a run shows whether the command reports its tests.
        let mut in_place = None;
        if self.change.is_none() {
            let run = self.runner.run_tests(RunLocation::WorkingTree, &selections[0])?;
            if !self.is_reported(&run) {
                return Ok(self.prove_in_place(&run)?.into());
            }
            in_place = Some(run);
        }
        let is_in_place = matches!(location, RunLocation::WorkingTree);
        let mut first_run = in_place.take_if(|_| is_in_place);
        let (mut outcome, mut reason) =
            (RedOutcome::from(Err(RedProofError::NoTest)), NO_SELECTION);
        let mut needs_whole_suite = false;
        for selection in &selections {
            if needs_whole_suite && *selection != TestSelection::All {
                continue;
            }
            let run = match first_run.take() {
                Some(run) => run,
                None => self.run_without_change(selection)?,
            };
            if !self.is_reported(&run) {
                let change_may_pass = in_place.as_ref().is_none_or(|run| run.result.is_pass());
                return Ok(self.prove_on_base(change_may_pass)?.into());
            }
            let is_whole_suite = selection.ran_whole_suite(&run.tests);
            if is_whole_suite && is_in_place {
                self.runner.store_value(StoredValue::Scaffolding, &self.tests_tree, "", &run)?;
            }
            outcome = self.evaluate_run(&run, selection)?;
            if is_whole_suite && !outcome.tests.red.is_empty() {
                let is_dropped = *selection != TestSelection::All;
                outcome.tests.whole_suite_reason =
                    Some(if is_dropped { SELECTION_DROPPED } else { reason });
            }
            if outcome.proof.is_ok() {
                match self.run_control(&mut outcome, &run, selection, in_place.as_ref())? {
                    ControlOutcome::Untrusted if !is_whole_suite => needs_whole_suite = true,
                    _ => break,
                }
            } else if is_whole_suite
                || !matches!(outcome.proof, Err(RedProofError::NeverFailed | RedProofError::NoTest))
            {
                break;
            }
            if needs_whole_suite || !self.diff.has_support_changes {
                reason = ORDER_DEPENDENT;
            }
        }
        let is_broken =
            |run: &CommandRun| run.tests.iter_failures().any(|case| self.is_claimed(case));
        if matches!(outcome.proof, Err(RedProofError::NeverFailed))
            && in_place.as_ref().is_some_and(is_broken)
        {
            outcome.proof = Err(RedProofError::BrokenByEdits);
        }
        Ok(outcome)
    }

    /// Returns the written tests, then their files and the plan's tests, then the whole suite.
    fn list_selections(&self) -> Vec<TestSelection> {
        let planned_paths = self.context.plan.list_test_paths();
        let paths = self.diff.iter_source_paths().chain(planned_paths.iter().map(String::as_str));
        let files = paths.map(TestFilter::from_path).chain(self.diff.iter_planned_filters());
        let mut selections =
            vec![self.diff.select_written_tests(), TestSelection::from_filters(files)];
        selections.retain(|selection| *selection != TestSelection::Only(Vec::new()));
        selections.dedup();
        // With no test written, no other test can be red.
        if selections.is_empty() || self.diff.changes.has_written_tests() {
            selections.push(TestSelection::All);
        }
        selections
    }

    /// A `build` check that fails has no runner, but syntax identifies the tests that it breaks.
    fn is_reported(&self, run: &CommandRun) -> bool {
        let did_not_build = run.get_test_outcome() == TestRunOutcome::DidNotBuild;
        run.tests.is_reported() || (did_not_build && self.diff.iter_written().next().is_some())
    }

    fn run_without_change(&self, selection: &TestSelection) -> Result<CommandRun> {
        let Some(change) = self.change else {
            return self.runner.run_tests(self.locate_tests(), selection);
        };
        // Scaffolding stored its run, if that had to be the whole suite.
        match self.runner.load_value::<CommandRun>(
            StoredValue::Scaffolding,
            &self.tests_tree,
            "",
        )? {
            Some(mut run) => {
                run.result.cached = true;
                Ok(run)
            }
            None => {
                self.runner.run_tests_or_load(&self.tests_tree, selection, !change.passes_suite)
            }
        }
    }

    fn evaluate_run(&self, run: &CommandRun, selection: &TestSelection) -> Result<RedOutcome> {
        let mut tests = RedTests { summary: run.tests.to_summary(), ..RedTests::default() };
        if run.get_test_outcome() == TestRunOutcome::Inconclusive {
            let proof = Err(RedProofError::Inconclusive(run.result.clone().into()));
            return Ok(RedOutcome { proof, tests });
        }
        tests.summary.add_findings(run.tests.cases.iter().filter_map(|case| {
            Some(case.to_finding(match (self.diff.find_edit(case)?, case.outcome) {
                (_, TestOutcome::PassedOnRetry) => TestRole::Flaky,
                (TestEdit::Added, TestOutcome::Passed) => TestRole::Guard,
                (TestEdit::Changed, TestOutcome::Passed) => TestRole::Changed,
                (TestEdit::Added, TestOutcome::Skipped) if self.change.is_none() => {
                    TestRole::Skipped
                }
                _ => return None,
            }))
        }));
        tests.red = self.select_new_failures(&run.tests)?;
        if let Some(base) =
            self.runner.find_whole_run(self.context.base).filter(|base| base.tests.is_complete())
        {
            let on_base = base.tests.index_by_id();
            let added = run.tests.cases.iter().filter(|case| !on_base.contains_key(&*case.id));
            let guards = added.filter(|case| case.outcome == TestOutcome::Passed);
            tests.summary.add_findings(guards.map(|case| case.to_finding(TestRole::Guard)));
        }
        let mut flaky = Vec::new();
        let may_be_flaky =
            self.change.is_none_or(|change| change.passes_suite && !change.is_confirmation);
        if may_be_flaky && !tests.red.is_empty() {
            // The same selection, because a test may depend on the others.
            let rerun = self.runner.run_tests(self.locate_tests(), selection)?.tests;
            let outcomes = rerun.index_by_id();
            let has_failed =
                |case: &TestCase| outcomes.get(&*case.id).is_some_and(|case| case.is_failed());
            flaky.extend(tests.red.extract_if(.., |case| !has_failed(case)));
            tests.summary.add_findings(flaky.iter().map(|case| case.to_finding(TestRole::Flaky)));
        }
        let has_failures = !tests.red.is_empty();
        tests.red.extend(self.list_unloaded_tests(run));
        let proof = match self.locate_tests() {
            _ if tests.red.is_empty() && !flaky.is_empty() => Err(RedProofError::Flaky),
            _ if tests.red.is_empty() => Err(self.create_no_failure_error()),
            _ if !has_failures => Ok(RedProof::DidNotCompileOnBase),
            RunLocation::WorkingTree => Ok(RedProof::FailedTwice),
            RunLocation::Checkout(_) => Ok(RedProof::FailedOnBase),
        };
        let is_unexplained = !run.result.is_pass() && run.tests.iter_failures().next().is_none();
        if tests.red.is_empty()
            && is_unexplained
            && *selection == TestSelection::All
            && self.diff.has_support_changes
        {
            // The failure is in a step of the command that no adapter reads.
            return Ok(self.prove_on_base(true)?.into());
        }
        Ok(RedOutcome { proof, tests })
    }

    /// Whether the change wrote the test, or the plan names it.
    fn is_claimed(&self, case: &TestCase) -> bool {
        self.diff.find_edit(case).is_some() || self.diff.is_planned(case)
    }

    /// Returns the failures that are the task's, as opposed to those that were already there.
    fn select_new_failures(&self, results: &TestResults) -> Result<Vec<TestCase>> {
        let failures = results.iter_failures().filter(|case| !case.is_load_error()).cloned();
        let (mut red, mut others): (Vec<_>, Vec<_>) =
            failures.partition(|case| self.is_claimed(case));
        if !self.diff.changes.has_written_tests() {
            let paths = self.context.plan.list_test_paths();
            others.retain(|case| {
                red.is_empty() && case.path.as_ref().is_some_and(|path| paths.contains(path))
            });
            return Ok([red, others].concat());
        }
        // A changed helper, fixture or table can make an unchanged test fail.
        others.retain(|case| {
            self.diff.has_support_changes
                || self.diff.is_in_changed_file(case)
                || case.path.is_none()
        });
        if !others.is_empty() {
            let may_load = self.change.is_some_and(|change| !change.passes_suite);
            let selection = TestSelection::from_cases(&others);
            let base = self.runner.run_tests_or_load(self.context.base, &selection, may_load)?;
            let outcomes = base.tests.index_by_id();
            let is_complete = base.tests.is_complete();
            others.retain(|case| {
                outcomes.get(&*case.id).map_or(is_complete, |case| !case.is_failed())
            });
            red.extend(others);
        }
        Ok(red)
    }

    /// Returns a failed case for each written test that did not compile or import.
    fn list_unloaded_tests(&self, run: &CommandRun) -> Vec<TestCase> {
        let mut errors: Vec<_> =
            run.tests.iter_failures().filter(|case| case.is_load_error()).cloned().collect();
        if run.get_test_outcome() == TestRunOutcome::DidNotBuild {
            errors.push(TestCase { message: run.find_first_error(), ..TestCase::default() });
        }
        let mut loaded_paths: Vec<_> = run
            .tests
            .cases
            .iter()
            .filter(|case| !case.is_load_error())
            .map(|case| case.path.as_deref())
            .collect();
        loaded_paths.dedup();
        let find_error = |path: &str| {
            let own = errors.iter().find(|error| error.path.as_deref() == Some(path));
            own.or(errors.first()).filter(|_| !loaded_paths.contains(&Some(path)))
        };
        let to_case = |case: TestCase, error: &TestCase| TestCase {
            environment_error: error.environment_error.clone(),
            ..case
        };
        let written = self.diff.iter_written().filter_map(|(test, _)| {
            let error = find_error(test.path)?;
            Some(to_case(test.to_case(TestOutcome::Failed, &error.message), error))
        });
        let unloaded: Vec<_> = written.collect();
        if !unloaded.is_empty() {
            return unloaded;
        }
        // The file's imports or helpers changed, or the plan names a file that does not load.
        let paths = self.context.plan.list_test_paths();
        let is_planned =
            |error: &TestCase| error.path.as_ref().is_some_and(|path| paths.contains(path));
        errors.retain(|error| self.diff.is_in_changed_file(error) || is_planned(error));
        errors
    }
}
