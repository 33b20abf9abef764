//! Decides which failures of the suite block: all but those that the base has too, and flaky ones.

use std::collections::{HashMap, HashSet};
use std::mem;

use anyhow::Result;

use super::SuiteEvaluator;
use crate::checks::CommandRun;
use crate::checks::command::{RunLocation, TestRunOutcome};
use crate::checks::test_diff::TestEdit;
use crate::pipeline::{CheckResult, TEST_CHECK, TestRole};
use crate::test_runners::{
    TestCase, TestFilter, TestOutcome, TestResults, TestSelection, starts_only_runner,
};
use crate::text::format_count;

/// A runner that stops at its first failure reveals one known failure in each run.
const MAX_SUITE_RUNS: usize = 12;
const FAIL_FAST_HINT: &str =
    "remove the option that stops the test command at its first failure, or fix the known failures";

/// The failures of all runs so far.
#[derive(Default)]
struct Failures {
    blocking: Vec<TestCase>,
    known: Vec<TestCase>,
    /// Failed in the suite, and passed alone. Flaky only if the suite then passes too.
    intermittent: Vec<TestCase>,
    review_items: Vec<(String, String)>,
}

impl SuiteEvaluator<'_> {
    /// Returns the combined run, whose result passes if nothing blocks, and the known failures.
    pub(super) fn classify_failures(
        &mut self,
        mut run: CommandRun,
    ) -> Result<(CommandRun, Vec<TestCase>)> {
        let (mut failures, mut earlier) = (Failures::default(), TestResults::default());
        let mut is_deselected = true;
        for run_count in 1.. {
            let known_ids: HashSet<_> = failures.known.iter().map(|case| &case.id).collect();
            let new: Vec<_> = run
                .tests
                .iter_failures()
                .filter(|case| !known_ids.contains(&case.id))
                .cloned()
                .collect();
            if run.get_test_outcome() != TestRunOutcome::Failed || new.is_empty() {
                is_deselected = run.tests.iter_failures().next().is_none();
                break;
            }
            self.add_failures(&mut failures, new, &run.tests)?;
            let cannot_deselect = self.context.config.tests.report.is_some();
            if !failures.blocking.is_empty() {
                break;
            } else if run_count == MAX_SUITE_RUNS {
                run.result.summary =
                    format!("each of {MAX_SUITE_RUNS} runs stopped at another failure");
                run.result.hint = Some(FAIL_FAST_HINT.to_owned());
                break;
            } else if cannot_deselect && failures.intermittent.is_empty() {
                is_deselected = false;
                break;
            }
            let seconds = run.seconds;
            earlier.merge(mem::take(&mut run.tests));
            run = self.run_without_known_failures(&failures, &earlier)?;
            run.seconds = run.seconds.max(seconds);
        }
        let is_excused = !is_deselected
            && run.tests.problems.is_empty()
            && run.get_test_outcome() == TestRunOutcome::Failed;
        if is_excused {
            let reason =
                "fails on the base too, but cannot be deselected, so it may hide a later step";
            self.review_items
                .extend(failures.known.iter().map(|case| (case.id.clone(), reason.to_owned())));
        }
        earlier.merge(mem::take(&mut run.tests));
        run.tests = earlier;
        let known = failures.known.clone();
        Ok((self.report_failures(run, failures, is_excused), known))
    }

    /// A failure can hide others: runners stop early, and `a && b` skips `b`.
    fn run_without_known_failures(
        &self,
        failures: &Failures,
        earlier: &TestResults,
    ) -> Result<CommandRun> {
        // With no later step to repeat them, the tests of other files need not run again. A
        // threshold such as coverage then fails, and the complete run decides.
        if failures.intermittent.is_empty()
            && earlier.problems.is_empty()
            && starts_only_runner(self.context.config.checks[TEST_CHECK].run.argv())
        {
            let affected: HashSet<_> = failures.known.iter().map(get_test_unit).collect();
            let finished = earlier
                .cases
                .iter()
                .filter(|case| !case.names.is_empty() && !affected.contains(&get_test_unit(case)));
            let selection = TestSelection::from_exclusions(failures.known.iter().chain(finished));
            let run = self.runner.run_tests(self.location, &selection)?;
            if run.result.is_pass() {
                return Ok(run);
            }
        }
        self.runner.run_tests(self.location, &TestSelection::from_exclusions(&failures.known))
    }

    fn add_failures(
        &self,
        failures: &mut Failures,
        new: Vec<TestCase>,
        results: &TestResults,
    ) -> Result<()> {
        let case_counts = self.count_cases_by_test(results);
        let must_pass = |case: &TestCase| {
            self.diff.is_planned(case)
                || match self.diff.find_edit(case) {
                    Some(TestEdit::Added) => true,
                    // An edit of a table does not make the task responsible for its other rows.
                    Some(TestEdit::Changed) => case_counts[&(&case.path, &case.names)] == 1,
                    None => false,
                }
        };
        let (mut blocking, others): (Vec<_>, Vec<_>) = new.into_iter().partition(must_pass);
        let intermittent_ids: HashSet<_> =
            failures.intermittent.iter().map(|case| &case.id).collect();
        let has_failed_before = |case: &TestCase| intermittent_ids.contains(&case.id);
        let (mut order_dependent, others): (Vec<_>, Vec<_>) =
            others.into_iter().partition(has_failed_before);
        failures
            .intermittent
            .retain(|case| order_dependent.iter().all(|other| other.id != case.id));
        if blocking.is_empty() && !order_dependent.is_empty() {
            // These pass alone, so only the whole suite shows whether the base has the failure.
            let selection = TestSelection::from_exclusions(&failures.known);
            let base =
                self.runner.run_tests(RunLocation::Checkout(self.context.base), &selection)?;
            let known;
            (known, order_dependent) = partition_failed(order_dependent, &base.tests);
            failures.known.extend(known);
        }
        blocking.append(&mut order_dependent);
        let base = self.run_on_base(&others, !blocking.is_empty())?;
        let (mut known, mut regressed, mut has_new_test) = (Vec::new(), Vec::new(), false);
        for (case, on_base) in self.pair_with_base(&others, &base) {
            match on_base {
                Some(on_base) if on_base.is_failed() => {
                    if !has_same_cause(&on_base.message, &case.message) {
                        let reason =
                            format!("fails on the base for another reason: {}", on_base.message);
                        failures.review_items.push((case.id.clone(), reason));
                    }
                    known.push(case.clone());
                }
                _ => regressed.push(case.clone()),
            }
            has_new_test |= on_base.is_none() && base.is_complete();
        }
        // A new test may not be flaky.
        if blocking.is_empty() && !regressed.is_empty() && !has_new_test {
            let rerun =
                self.runner.run_tests(self.location, &TestSelection::from_cases(&regressed))?.tests;
            let outcomes = rerun.index_by_id();
            let passes =
                |case: &TestCase| outcomes.get(&*case.id).is_some_and(|case| case.is_passed());
            if regressed.iter().all(passes) {
                failures.intermittent.append(&mut regressed);
            }
        }
        blocking.append(&mut regressed);
        failures.blocking = blocking;
        failures.known.extend(known);
        Ok(())
    }

    fn count_cases_by_test<'r>(
        &self,
        results: &'r TestResults,
    ) -> HashMap<(&'r Option<String>, &'r Vec<String>), usize> {
        let mut counts = HashMap::new();
        for case in results.cases.iter().filter(|case| self.diff.is_in_changed_file(case)) {
            *counts.entry((&case.path, &case.names)).or_default() += 1;
        }
        counts
    }

    /// A test that has moved has another id on the base, so its definition identifies it.
    fn pair_with_base<'c>(
        &self,
        cases: &'c [TestCase],
        base: &'c TestResults,
    ) -> Vec<(&'c TestCase, Option<&'c TestCase>)> {
        let by_id = base.index_by_id();
        let find_moved = |case: &TestCase| {
            let filter = self.diff.find_origin(case)?.to_filter();
            let origins = base
                .cases
                .iter()
                .filter(|other| filter.matches(other.path.as_deref(), &other.names));
            origins.max_by_key(|other| {
                other.is_failed() && has_same_cause(&other.message, &case.message)
            })
        };
        cases
            .iter()
            .map(|case| (case, by_id.get(&*case.id).copied().or_else(|| find_moved(case))))
            .collect()
    }

    /// Runs `cases` on the base, with as many other tests as it takes to trust their failures.
    fn run_on_base(&self, cases: &[TestCase], may_load: bool) -> Result<TestResults> {
        if cases.is_empty() {
            return Ok(TestResults::default());
        }
        let base_tree = self.context.base;
        let to_origin = |case| Some(self.diff.find_origin(case)?.to_case(TestOutcome::Failed, ""));
        let origins: Vec<_> = cases.iter().filter_map(to_origin).collect();
        let selection = TestSelection::from_cases(cases.iter().chain(&origins));
        let mut base = self.runner.run_tests_or_load(base_tree, &selection, may_load)?.tests;
        // A test that needs an earlier one of its file fails alone, even if the base passes it.
        let known_paths: Vec<_> =
            base.iter_failures().filter_map(|case| case.path.as_deref()).collect();
        let may_widen = !may_load && !selection.ran_whole_suite(&base);
        if may_widen && !known_paths.is_empty() {
            let selection =
                TestSelection::from_filters(known_paths.into_iter().map(TestFilter::from_path));
            base.merge(self.runner.run_tests(RunLocation::Checkout(base_tree), &selection)?.tests);
        }
        // One that depends on another file may fail alone for another reason than in the suite.
        let fails_differently = |(case, on_base): (&TestCase, Option<&TestCase>)| {
            on_base.is_some_and(|on_base| {
                on_base.is_failed() && !has_same_cause(&on_base.message, &case.message)
            })
        };
        if may_widen && self.pair_with_base(cases, &base).into_iter().any(fails_differently) {
            let whole = self.runner.run_tests_or_load(base_tree, &TestSelection::All, false)?;
            base.merge(whole.tests);
        }
        Ok(base)
    }

    /// Rewrites the result of `run`, which is the last run with the cases of all runs.
    fn report_failures(
        &mut self,
        mut run: CommandRun,
        failures: Failures,
        is_excused: bool,
    ) -> CommandRun {
        let Failures { blocking, known, intermittent: mut flaky, review_items } = failures;
        self.review_items.extend(review_items.into_iter().filter(|_| blocking.is_empty()));
        flaky.extend(
            run.tests
                .cases
                .iter()
                .filter(|case| case.outcome == TestOutcome::PassedOnRetry)
                .cloned(),
        );
        let groups = [
            (&blocking, TestRole::Regressed, ""),
            (&known, TestRole::KnownFailure, "known failure: "),
            (&flaky, TestRole::Flaky, "flaky: "),
        ];
        for (cases, role, _) in groups {
            self.findings.extend(cases.iter().map(|case| case.to_finding(role)));
        }
        if groups.iter().all(|(cases, ..)| cases.is_empty()) {
            return run;
        }
        let counts = run.tests.count_outcomes();
        if blocking.is_empty() && (run.result.is_pass() || is_excused) && counts.passed > 0 {
            run.result = run.to_passing_result();
        } else if blocking.is_empty() && run.tests.problems.is_empty() && counts.passed > 0 {
            run.result.evidence.clear();
        } else {
            run.result = run.to_failing_result(&blocking);
        }
        if !known.is_empty() {
            run.result.summary +=
                &format!("; {}, as on the base", format_count(known.len(), "known failure"));
        }
        let notes = groups[1..].iter().flat_map(|(cases, _, label)| {
            cases.iter().map(move |case| {
                let note = format!("{label}{}", case.message);
                (case.id.clone(), note.trim_end_matches([':', ' ']).to_owned())
            })
        });
        run.result = CheckResult::tests(run.result, notes);
        run
    }
}

/// Returns the file of `case`, or its package if the runner starts one process for that.
fn get_test_unit(case: &TestCase) -> Option<&str> {
    let path = case.path.as_deref()?;
    Some(if path.ends_with(".go") { path.rsplit_once('/').unwrap_or_default().0 } else { path })
}

/// Splits `cases` into those that failed in `results`, and the rest.
fn partition_failed(cases: Vec<TestCase>, results: &TestResults) -> (Vec<TestCase>, Vec<TestCase>) {
    let failed_ids: HashSet<_> = results.iter_failures().map(|case| &case.id).collect();
    cases.into_iter().partition(|case| failed_ids.contains(&case.id))
}

/// Ignores the words with digits, such as values, addresses and temporary paths, except the count
/// of failed subtests that may start a message.
fn has_same_cause(message_a: &str, message_b: &str) -> bool {
    let [cause_a, cause_b] = [message_a, message_b].map(|message| {
        let failure_count =
            message.split_once(" failures, ").map(|(count, _)| count.parse::<u32>());
        let is_stable = |word: &&str| !word.contains(|character: char| character.is_ascii_digit());
        (failure_count, Vec::from_iter(message.split_whitespace().filter(is_stable)))
    });
    cause_a == cause_b
}
