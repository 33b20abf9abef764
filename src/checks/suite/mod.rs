//! Evaluates the one run of the whole suite on the complete change, in implementation and `verify`.
//!
//! The results are `test`, `red`, `shortcuts` and, if tests were added after the freeze,
//! `frozen-tests`. Every further run is of selected tests, unless a selection cannot be trusted.

mod base_versions;
mod failures;
mod skips;
mod steps;
mod unparsed;

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::command::{CommandRunner, RunLocation, StoredValue};
use super::test_diff::TestDiff;
use super::{ChangeContext, CheckInputs, CommandRun, red};
use crate::pipeline::{
    CheckResult, RedProof, TEST_CHECK, Task, TestFinding, TestRole, TestSummary, TreeId,
};
use crate::test_runners::{TestCase, TestFilter, TestSelection};

/// Cached while the content, the environment and the task are the same.
#[derive(Serialize, Deserialize)]
pub struct SuiteEvaluation {
    /// Replaces the result of the command itself.
    pub test_result: CheckResult,
    pub results: Vec<CheckResult>,
    pub red_proofs: BTreeMap<String, RedProof>,
    /// The id of each test that needs a review, and the reason.
    pub review_items: Vec<(String, String)>,
    pub summary: TestSummary,
    #[serde(skip)]
    pub cases: Vec<TestCase>,
}

struct SuiteEvaluator<'a> {
    inputs: &'a CheckInputs<'a>,
    runner: &'a CommandRunner<'a>,
    context: ChangeContext<'a>,
    diff: &'a TestDiff,
    /// The complete change, and where the suite ran on it.
    tree: &'a TreeId,
    location: RunLocation<'a>,
    findings: Vec<TestFinding>,
    review_items: Vec<(String, String)>,
    /// The red tests that do not run with the change. They fail `red`, and no review accepts them.
    skipped_red_tests: Vec<TestFilter>,
}

/// Runs the commands `names` on the complete change. If `test` is among them, its result is that
/// of the evaluation.
pub fn run_and_evaluate(
    inputs: &CheckInputs,
    runner: &CommandRunner,
    names: &[String],
) -> Result<(Vec<CommandRun>, Option<SuiteEvaluation>)> {
    let tree = inputs.target_tree.clone().unwrap_or_else(|| runner.watcher.tree());
    let (is_in_place, cache_key) = (tree == runner.watcher.tree(), format_cache_key(inputs));
    let load =
        |key: &String| runner.load_value::<SuiteEvaluation>(StoredValue::Evaluation, &tree, key);
    let cached = cache_key.as_ref().map(load).transpose()?.flatten();
    if cached.is_some() {
        runner.accept_tests();
    } else if let [plan_file] = &inputs.plans[..]
        && is_in_place
        && inputs.task.is_none_or(has_per_test_proof)
        && runner.can_prefetch(names)
    {
        red::plan_prefetch(inputs.get_context(plan_file), runner, &tree, inputs.task.is_some())?;
    }
    let mut runs = runner.run_on_tree(names, &tree)?;
    let Some(index) = runs.iter().position(|run| run.result.name == TEST_CHECK) else {
        return Ok((runs, None));
    };
    if let Some(evaluation) = cached.filter(|_| runs[index].result.is_pass()) {
        let summary = format!("{} (cached)", evaluation.test_result.summary);
        runs[index].result =
            CheckResult { summary, cached: true, ..evaluation.test_result.clone() };
        return Ok((runs, Some(evaluation)));
    }
    // A command may have created a lock file.
    let tree = &if is_in_place { runner.watcher.tree() } else { tree };
    let location = if is_in_place { RunLocation::WorkingTree } else { RunLocation::Checkout(tree) };
    let run = match runs[index].clone() {
        run if !run.result.cached => run,
        run => match runner.load_passing_results(tree)? {
            Some(tests) => run.with_cached_results(tests),
            None => runner.run_tests(location, &TestSelection::All)?,
        },
    };
    let evaluation = steps::evaluate_suite(inputs, runner, run, tree, location)?;
    if evaluation.test_result.is_pass() && !runs[index].result.is_pass() {
        runner.run_dependents_of_tests(&mut runs, tree)?;
    }
    runs[index].result.clone_from(&evaluation.test_result);
    let is_pass =
        evaluation.results.iter().chain([&evaluation.test_result]).all(CheckResult::is_pass);
    if let Some(key) = cache_key.filter(|_| is_pass && runner.watcher.check_tree().is_none()) {
        runner.store_value(StoredValue::Evaluation, tree, &key, &evaluation)?;
    }
    Ok((runs, Some(evaluation)))
}

fn has_per_test_proof(task: &Task) -> bool {
    let environment = task.frozen.tests.as_ref().and_then(|tests| tests.environment.as_ref());
    environment.is_some_and(|environment| environment.runner.is_some())
}

/// Returns `None` for a range, and if a gate needs the output of `test`.
fn format_cache_key(inputs: &CheckInputs) -> Option<String> {
    let has_gate = inputs.config.find_gates_on_check(TEST_CHECK).next().is_some();
    let task = inputs.task.filter(|_| !has_gate)?;
    Some(format!("{:?}", (&task.base, &inputs.plans.first()?.text, &task.frozen.tests)))
}

impl SuiteEvaluator<'_> {
    fn add_review_item(&mut self, case: &TestCase, role: TestRole, reason: String) {
        self.findings.push(case.to_finding(role));
        self.review_items.push((case.id.clone(), reason));
    }
}
