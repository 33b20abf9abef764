//! The red proof for a test command that reports only its exit status and its output.

use anyhow::Result;

use super::names::TestNameMatcher;
use super::{ProofResult, RedProofError, RedProver};
use crate::checks::CommandRun;
use crate::checks::command::{RunLocation, TestRunOutcome};
use crate::pipeline::RedProof;
use crate::test_runners::{TestCase, TestSelection};

impl RedProver<'_> {
    /// `run` is the run of the tests in the working tree.
    pub(super) fn prove_in_place(&self, run: &CommandRun) -> Result<ProofResult> {
        if self.fails_by_name(run) {
            let rerun = self.runner.run_tests(RunLocation::WorkingTree, &TestSelection::All)?;
            if rerun.result.is_pass() {
                return Ok(Err(RedProofError::Flaky));
            }
            if self.fails_by_name(&rerun) {
                // Tests that pass on the base fail only because an edit broke the code.
                if self.has_code_changes() && self.run_suite_on_base()?.result.is_pass() {
                    return Ok(Err(RedProofError::BrokenByEdits));
                }
                return Ok(Ok(RedProof::FailedTwice));
            }
        }
        if run.result.is_pass() && self.diff.changes.code.is_empty() {
            return Ok(Err(self.create_no_failure_error()));
        }
        self.prove_on_base(run.result.is_pass())
    }

    pub(super) fn prove_on_base(&self, change_may_pass: bool) -> Result<ProofResult> {
        let run = self.run_suite_on_base()?;
        // A command that has stopped starting its runner exits 0 without running these tests.
        if self.change.is_some_and(|change| change.passes_suite && !change.results.is_reported()) {
            let failures = run.tests.iter_failures().filter(|case| !case.is_load_error());
            let not_run: Vec<_> =
                failures.map(|case| TestCase { message: String::new(), ..case.clone() }).collect();
            if !not_run.is_empty() {
                return Ok(Err(RedProofError::DidNotRun(not_run)));
            }
        }
        let red = match run.get_test_outcome() {
            TestRunOutcome::Passed if change_may_pass => {
                return Ok(Err(self.create_no_failure_error()));
            }
            TestRunOutcome::Passed => return Ok(Err(RedProofError::BrokenByEdits)),
            TestRunOutcome::Inconclusive => {
                return Ok(Err(RedProofError::Inconclusive(run.result.into())));
            }
            TestRunOutcome::Failed => RedProof::FailedOnBase,
            TestRunOutcome::DidNotBuild => RedProof::DidNotCompileOnBase,
        };
        // A failure in a checkout is proof only if a control tree passes in a checkout.
        let context = self.context;
        let changed_tree =
            change_may_pass.then(|| context.repo.apply_changes(context.base, context.changes));
        let base = self.diff.changes.has_written_tests().then_some(context.base);
        let mut failure = None;
        for control in changed_tree.transpose()?.iter().chain(base) {
            let run = self.runner.run_tests(RunLocation::Checkout(control), &TestSelection::All)?;
            if run.result.is_pass() {
                return Ok(Ok(red));
            }
            failure = Some(run.result.into());
        }
        Ok(Err(failure.map_or(RedProofError::NoTest, RedProofError::NoControl)))
    }

    fn fails_by_name(&self, run: &CommandRun) -> bool {
        let mut names = TestNameMatcher::from_written_tests(&self.diff.changes);
        names.add_planned_tests(self.context.plan);
        run.get_test_outcome() == TestRunOutcome::Failed && names.matches_failure(&run.output)
    }

    fn run_suite_on_base(&self) -> Result<CommandRun> {
        self.runner.run_tests(RunLocation::Checkout(&self.tests_tree), &TestSelection::All)
    }
}
