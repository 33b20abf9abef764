//! The red proof: the new tests fail without the change.
//!
//! `by_test.rs` decides from each test's outcome. If no runner reports them, `by_exit_status.rs`
//! decides from the command's exit status.

mod by_exit_status;
mod by_test;
mod control;
mod error;
mod names;

use std::collections::HashSet;
use std::iter::repeat_n;

use anyhow::Result;
use serde::de::IgnoredAny;

use super::command::{CommandRunner, RunLocation, StoredValue};
use super::test_diff::TestDiff;
use super::{ChangeContext, CheckInputs};
use crate::pipeline::{BuiltinCheck, CheckResult, RedProof, TestRole, TestSummary, TreeId};
use crate::syntax::Language;
use crate::test_runners::{TestCase, TestResults, TestSelection};
use crate::text::format_count;
pub use error::RedProofError;

type ProofResult = Result<RedProof, RedProofError>;

/// The complete change, after the whole suite has run on it.
#[derive(Clone, Copy)]
pub struct FinalChange<'a> {
    pub tree: &'a TreeId,
    pub results: &'a TestResults,
    pub known_failures: &'a [TestCase],
    /// If false, the change is rejected in any case, and the proof only assigns roles.
    pub passes_suite: bool,
    /// Whether scaffolding has already ruled out flaky tests.
    pub is_confirmation: bool,
}

pub struct RedOutcome {
    pub proof: ProofResult,
    pub tests: RedTests,
}

/// What the run without the change showed. Empty if the exit status decided.
#[derive(Default)]
pub struct RedTests {
    pub red: Vec<TestCase>,
    /// The roles of the other tests that the change adds or edits.
    pub summary: TestSummary,
    /// Why the whole suite had to run.
    whole_suite_reason: Option<&'static str>,
}

struct RedProver<'a> {
    context: ChangeContext<'a>,
    runner: &'a CommandRunner<'a>,
    diff: TestDiff,
    /// The base with only the tests applied.
    tests_tree: TreeId,
    /// `None` in scaffolding.
    change: Option<FinalChange<'a>>,
}

pub fn prove_red(
    context: ChangeContext,
    runner: &CommandRunner,
    change: Option<FinalChange>,
) -> Result<RedOutcome> {
    if let Some(reason) = context.plan.waiver() {
        return Ok(Ok(RedProof::Waived { reason: reason.to_owned() }).into());
    }
    let diff = TestDiff::new(context, [context.plan])?;
    let tests_tree = diff.changes.apply_to_base(context)?;
    let prover = RedProver { context, runner, diff, tests_tree, change };
    if !prover.diff.changes.has_written_tests() && !prover.may_fix_existing() {
        return Ok(Err(RedProofError::NoTest).into());
    }
    match change {
        Some(change) if !change.results.is_reported() => Ok(prover.prove_on_base(true)?.into()),
        _ => prover.prove_by_test(),
    }
}

/// Plans the runs that `prove_red` usually needs for the complete change `tree`.
pub fn plan_prefetch(
    context: ChangeContext,
    runner: &CommandRunner,
    tree: &TreeId,
    is_confirmation: bool,
) -> Result<()> {
    if context.plan.waiver().is_some() || context.config.tests.report.is_some() {
        return Ok(());
    }
    let diff = TestDiff::new(context, [context.plan])?;
    // A compiler writes to a build directory that the checkout shares, and uses every core.
    let is_interpreted = |path| {
        use Language::{JavaScript, Python, Tsx, TypeScript};
        matches!(Language::from_path(path), Some(Python | JavaScript | TypeScript | Tsx))
    };
    if diff.iter_written().next().is_none() || !diff.iter_source_paths().all(is_interpreted) {
        return Ok(());
    }
    let tests_tree = diff.changes.apply_to_base(context)?;
    if runner.load_value::<IgnoredAny>(StoredValue::Scaffolding, &tests_tree, "")?.is_none() {
        let trees = repeat_n(tests_tree, if is_confirmation { 1 } else { 2 }).chain([tree.clone()]);
        runner.plan_prefetch(trees.collect(), diff.select_written_tests());
    }
    Ok(())
}

impl RedProver<'_> {
    /// Whether the plan names a test or a file, so that the task may fix an existing failure.
    fn may_fix_existing(&self) -> bool {
        let plan = self.context.plan;
        !plan.list_test_paths().is_empty() || !plan.list_test_names().is_empty()
    }

    fn has_code_changes(&self) -> bool {
        let scope = &self.context.config.scope;
        self.diff.changes.code.iter().any(|change| !scope.is_allowed(&change.path))
    }

    /// Returns a location that has the tests and not the change.
    fn locate_tests(&self) -> RunLocation<'_> {
        match self.change.is_none() && !self.has_code_changes() {
            true => RunLocation::WorkingTree,
            false => RunLocation::Checkout(&self.tests_tree),
        }
    }

    fn create_no_failure_error(&self) -> RedProofError {
        match self.diff.changes.has_written_tests() {
            true => RedProofError::NeverFailed,
            false => RedProofError::NoTest,
        }
    }
}

impl FinalChange<'_> {
    /// Runs the suite on a variant of the change. The known failures do not fail it.
    pub fn run_suite_on(&self, runner: &CommandRunner, tree: &TreeId) -> Result<CheckResult> {
        let selection = TestSelection::from_exclusions(self.known_failures);
        let run = runner.run_tests(RunLocation::Checkout(tree), &selection)?;
        let known: HashSet<_> = self.known_failures.iter().map(|case| &case.id).collect();
        let mut failures = run.tests.iter_failures().peekable();
        let is_excused = run.tests.problems.is_empty()
            && failures.peek().is_some()
            && failures.all(|case| known.contains(&case.id));
        Ok(if is_excused { run.to_passing_result() } else { run.result.clone() })
    }
}

impl From<ProofResult> for RedOutcome {
    fn from(proof: ProofResult) -> Self {
        Self { proof, tests: RedTests::default() }
    }
}

impl RedOutcome {
    /// Whether the red tests pass on `tree`.
    pub fn passes_on(&self, runner: &CommandRunner, tree: &TreeId) -> Result<bool> {
        let RedTests { red, whole_suite_reason, .. } = &self.tests;
        let selection = match red.is_empty() || whole_suite_reason.is_some() {
            true => TestSelection::All,
            false => TestSelection::from_cases(red),
        };
        let run = runner.run_tests(RunLocation::Checkout(tree), &selection)?;
        let outcomes = run.tests.index_by_id();
        let has_passed =
            |case: &TestCase| outcomes.get(&*case.id).is_some_and(|case| case.is_passed());
        Ok(if red.is_empty() { run.result.is_pass() } else { red.iter().all(has_passed) })
    }

    pub fn to_summary(&self) -> TestSummary {
        let mut summary = self.tests.summary.clone();
        summary.add_findings(self.tests.red.iter().map(|case| case.to_finding(TestRole::Red)));
        summary
    }

    /// `is_final` is whether the red tests have also passed with the change.
    pub fn to_result(&self, inputs: &CheckInputs, is_final: bool) -> CheckResult {
        let RedTests { red, summary, whole_suite_reason } = &self.tests;
        let mut result = match &self.proof {
            Err(error) => error.to_result(inputs),
            Ok(proof @ RedProof::Waived { .. }) => BuiltinCheck::Red.pass(proof.to_string()),
            Ok(proof) if red.is_empty() => {
                BuiltinCheck::Red.pass(format!("{proof}{}", super::EXIT_STATUS_NOTE))
            }
            Ok(_) => {
                let [fail, pass] =
                    if red.len() == 1 { ["fails", "passes"] } else { ["fail", "pass"] };
                let fail = match self.proof {
                    Ok(RedProof::DidNotCompileOnBase) if red.len() == 1 => {
                        "does not compile or import"
                    }
                    Ok(RedProof::DidNotCompileOnBase) => "do not compile or import",
                    _ => fail,
                };
                let ending = if is_final { format!(", and {pass} with it") } else { String::new() };
                let tests = format_count(red.len(), "test");
                BuiltinCheck::Red
                    .pass(format!("{tests} {fail} without the change{ending}"))
                    .tests(red.iter().map(|case| (case.id.clone(), case.message.clone())))
            }
        };
        result
            .summary
            .extend(whole_suite_reason.map(|why| format!("; the whole suite ran, as {why}")));
        let others = summary.cases.iter().filter_map(|finding| {
            let note = match finding.role {
                TestRole::Guard => "guard: also passes without the change".to_owned(),
                TestRole::Flaky => "flaky: failed, and passed on the same content".to_owned(),
                TestRole::Skipped if !is_final => super::format_skip(&finding.message),
                _ => return None,
            };
            Some((finding.id.clone(), note))
        });
        result.tests(others)
    }
}
