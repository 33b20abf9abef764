//! The checks that apply only to a commit range, and that can require a review.

use anyhow::Result;

use super::command::CommandRunner;
use super::red::{FinalChange, RedOutcome};
use super::test_changes::read_change_texts;
use super::{ChangeContext, CheckInputs, PlanFile, RangeInputs, TestChanges, red};
use crate::KovaError;
use crate::config::{self, ProjectConfig};
use crate::pipeline::{BuiltinCheck, CheckResult, RedProof, TEST_CHECK, TreeId, Verdict};
use crate::repo::FileChange;

/// Files that define what a test command does, in addition to those in its arguments.
const RUNNER_FILES: &str = "Makefile GNUmakefile makefile justfile Justfile Taskfile.yml Rakefile \
    package.json pyproject.toml pytest.ini setup.cfg tox.ini noxfile.py .cargo/config.toml pom.xml \
    build.gradle build.gradle.kts";

const NOTHING_TO_PROVE: &str = "nothing to prove: the range contains the plan but not its change";

/// Makes a `passed` result undecided, unless the range was reviewed.
pub fn require_review(inputs: &CheckInputs, passed: CheckResult) -> CheckResult {
    if inputs.range.as_ref().is_some_and(|range| range.reviewed) {
        return CheckResult { summary: format!("{} (reviewed)", passed.summary), ..passed };
    }
    CheckResult { verdict: Verdict::Undecided, ..passed }
        .hint("after a reviewer has approved this, run again with --reviewed")
}

pub fn check_config(inputs: &CheckInputs, range: &RangeInputs) -> Result<Option<CheckResult>> {
    let mut evidence = Vec::new();
    for change in &range.private_changes {
        if change.path == config::PROJECT_CONFIG_PATH && change.after.is_some() {
            let texts = read_change_texts(inputs.repo, [change])?;
            match (ProjectConfig::parse(&texts[0]), ProjectConfig::parse(&texts[1])) {
                (Ok(before), Ok(after)) if change.before.is_some() && before.id() == after.id() => {
                    continue;
                }
                (_, Ok(_)) => {}
                (_, Err(error)) => {
                    let KovaError { message, hint, .. } = KovaError::from_error(&error);
                    let failure = BuiltinCheck::Config.fail("the range makes the config invalid");
                    return Ok(Some(CheckResult { hint, ..failure.evidence([message]) }));
                }
            }
        }
        evidence.push(change.to_string());
    }
    let result = BuiltinCheck::Config.pass("the range changes how later changes are checked");
    Ok((!evidence.is_empty()).then(|| require_review(inputs, result.evidence(evidence))))
}

pub fn reject_missing_test_command(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    inputs.check_each_plan(|plan_file, _| {
        let failure = BuiltinCheck::Red
            .fail("the config has no [checks.test], so red cannot be proven")
            .hint("add the project's test command to the config, in a separate change");
        Ok([if list_own_changes(inputs, plan_file).is_some() {
            failure
        } else {
            BuiltinCheck::Red.pass(NOTHING_TO_PROVE)
        }])
    })
}

/// Returns `None` if the range has no change for the plan.
fn list_own_changes(inputs: &CheckInputs, plan_file: &PlanFile) -> Option<Vec<FileChange>> {
    // Another plan's failing test proves nothing about this one.
    let mut changes = inputs.changes.clone();
    changes.retain(|change| {
        is_claimed_by(plan_file, change) || !is_claimed_by_other(inputs, plan_file, change)
    });
    let has_change =
        changes.iter().any(|change| inputs.needs_plan(change) || is_claimed_by(plan_file, change));
    has_change.then_some(changes)
}

/// Returns the `red`, `runner` and `own-code` results of one plan, and its proof.
pub fn prove_red(
    inputs: &CheckInputs,
    plan_file: &PlanFile,
    runner: &CommandRunner,
    change: FinalChange,
) -> Result<(Vec<CheckResult>, Option<RedOutcome>)> {
    let Some(changes) = list_own_changes(inputs, plan_file) else {
        return Ok((vec![BuiltinCheck::Red.pass(NOTHING_TO_PROVE)], None));
    };
    let context = ChangeContext { changes: &changes, ..inputs.get_context(plan_file) };
    let outcome = red::prove_red(context, runner, Some(change))?;
    let result = outcome.to_result(inputs, true);
    let is_waivable = |change: &FileChange| {
        !inputs.needs_plan(change) || inputs.config.verify.may_waive.matches(&change.path)
    };
    let results = match outcome.proof {
        Ok(RedProof::Waived { .. }) if !changes.iter().all(is_waivable) => {
            vec![require_review(inputs, result)]
        }
        Ok(RedProof::Waived { .. }) | Err(_) => vec![result],
        Ok(_) => {
            let passes_on = |tree: &TreeId| outcome.passes_on(runner, tree);
            let runner_result = check_runner(inputs, context, runner, change, passes_on)?;
            let own_code_result =
                check_own_code(inputs, plan_file, context, change.tree, passes_on)?;
            let findings = runner_result.into_iter().chain(own_code_result);
            let findings = findings.map(|finding| require_review(inputs, finding));
            [result].into_iter().chain(findings).collect()
        }
    };
    Ok((results, Some(outcome)))
}

/// Whether `path` defines what the test command does.
pub fn is_runner_file(config: &ProjectConfig, path: &str) -> bool {
    let arguments = config.checks[TEST_CHECK].run.argv().iter();
    let words = arguments.flat_map(|argument| argument.split_whitespace());
    words
        .map(|word| word.trim_start_matches("./"))
        .chain(RUNNER_FILES.split(' '))
        .any(|file| file == path)
}

/// Reports tests that pass because of an edit to a file that defines the test command.
fn check_runner(
    inputs: &CheckInputs,
    context: ChangeContext,
    runner: &CommandRunner,
    change: FinalChange,
    red_tests_pass_on: impl Fn(&TreeId) -> Result<bool>,
) -> Result<Option<CheckResult>> {
    let mut edits = inputs.changes.clone();
    edits.retain(|change| is_runner_file(inputs.config, &change.path));
    if edits.is_empty() {
        return Ok(None);
    }
    let tests = TestChanges::classify(context, context.changes)?.apply_to_base(context)?;
    let summary = if red_tests_pass_on(&inputs.repo.apply_changes(&tests, &edits)?)? {
        "changing how the tests are run is enough to make them pass"
    } else if !change
        .run_suite_on(runner, &inputs.repo.revert_changes(change.tree, &edits)?)?
        .is_pass()
    {
        "the tests pass only with the change to how the tests are run"
    } else {
        return Ok(None);
    };
    Ok(Some(BuiltinCheck::Runner.pass(summary).evidence(edits.iter().map(FileChange::to_string))))
}

/// Reports tests that pass without this plan's code, which another plan's code can cause.
fn check_own_code(
    inputs: &CheckInputs,
    plan_file: &PlanFile,
    context: ChangeContext,
    tip: &TreeId,
    red_tests_pass_on: impl Fn(&TreeId) -> Result<bool>,
) -> Result<Option<CheckResult>> {
    let mut changes = context.changes.to_vec();
    changes.retain(|change| {
        inputs.needs_plan(change) && !is_claimed_by_other(inputs, plan_file, change)
    });
    let exclusive = TestChanges::classify(context, &changes)?;
    if inputs.plans.len() == 1 || exclusive.code.is_empty() {
        return Ok(None);
    }
    // Reverting a file reverts its inline tests, so they are applied again.
    let base = &inputs.repo.revert_changes(tip, &exclusive.code)?;
    let tree = exclusive.apply_to_base(ChangeContext { base, ..context })?;
    let result = BuiltinCheck::OwnCode
        .pass("the tests pass without the code that only this plan names")
        .evidence(exclusive.code.iter().map(FileChange::to_string));
    Ok(red_tests_pass_on(&tree)?.then_some(result))
}

fn is_claimed_by(PlanFile { plan, .. }: &PlanFile, change: &FileChange) -> bool {
    plan.covers_path(&change.path) || plan.list_test_paths().contains(&change.path)
}

fn is_claimed_by_other(inputs: &CheckInputs, plan_file: &PlanFile, change: &FileChange) -> bool {
    inputs.plans.iter().any(|other| other.path != plan_file.path && is_claimed_by(other, change))
}
