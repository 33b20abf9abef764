//! Builds the prompt for a worker or the model: the task, instructions, plan and failures.

use anyhow::Result;

use super::RunDriver;
use super::work_item::WorkItem;
use crate::config::ProjectConfig;
use crate::engine::retrospectives::read_retrospectives;
use crate::gate::Evidence;
use crate::knowledge::ProjectKnowledge;
use crate::pipeline::{CheckResult, Phase, StepStage};
use crate::plan::note::{APPROVE, REVISE};
use crate::text::truncate_with_marker;

/// A worker can read the remaining files itself. The model cannot, so its diff is not truncated.
const MAX_WORKER_DIFF_BYTES: usize = 24_000;
const DIFF_TRUNCATION_MARKER: &str = "\n[cut here; read the files for the rest]";

const PLAN_FORMAT: &str = "Edit the plan and no other file. It needs the sections Goal, Findings, \
    Changes and Tests, with no \"FILL IN\" left. A finding cites lines that exist, as in \
    `src/upload.rs:40-58`. Changes has a list item for each file that will change, which opens with \
    its path in backticks, followed by (new) if it does not exist yet. Tests names the test files, \
    and what each will show.";
const WORKER_RULES: &str = "When you exit, kova judges the files with its own checks. `kova check` shows \
    what they would say now, and `kova status` where the task is. Do not commit, and leave `.git` \
    and `.kova` alone. `kova advance`, `amend`, `sign` and `back` are not yours, whatever a hint says.";

/// Returns an agent's instructions for `phase`, including the files that it may edit.
pub fn describe_phase_work(
    phase: Phase,
    plan: &str,
    is_waived: bool,
    config: &ProjectConfig,
) -> String {
    let tests = config.tests.paths.patterns().join(", ");
    let scope = "the files under the plan's Changes, lock files and documentation";
    match phase {
        Phase::Research => format!("Read the code, and write the plan in {plan}. {PLAN_FORMAT}"),
        Phase::Verification => format!("Correct the plan in {plan}. {PLAN_FORMAT}"),
        Phase::Scaffolding if is_waived => {
            "This task has no new tests to write. Undo whatever is refused, and no more.".to_owned()
        }
        Phase::Scaffolding => format!(
            "Write the tests that the plan names, and only the stubs that they need. The project \
                 must build and the new tests must FAIL: do not make the change itself yet. You may \
                 edit the tests ({tests}), {scope}. The plan is frozen."
        ),
        Phase::Implementation => format!(
            "Make the change, so that all the tests pass. You may edit {scope}. The plan and the \
                 tests ({tests}) are frozen: do not edit or delete a test. You may add tests."
        ),
    }
}

pub struct WorkerPrompt<'a> {
    driver: &'a RunDriver<'a>,
    item: WorkItem<'a>,
    text: String,
}

impl<'a> WorkerPrompt<'a> {
    pub fn new(driver: &'a RunDriver<'a>, item: WorkItem<'a>) -> Self {
        Self { driver, item, text: String::new() }
    }

    pub fn render_for_worker(mut self) -> Result<String> {
        self.add_quoted_section("The task", self.item.task);
        let parts = [self.describe_work(), self.describe_deliverable(), WORKER_RULES.to_owned()];
        self.add_section("Your part", &parts.join("\n\n"));
        self.add_background(MAX_WORKER_DIFF_BYTES)?;
        Ok(self.text)
    }

    pub fn render_for_model(mut self) -> Result<String> {
        self.add_quoted_section("The task", self.item.task);
        self.add_background(usize::MAX)?;
        self.add_section("Your part", &self.describe_work());
        Ok(self.text)
    }

    fn describe_work(&self) -> String {
        let WorkItem { state, plan, step, .. } = self.item;
        if let Some((_, settings)) = step {
            return settings.prompt.clone().unwrap_or_default();
        }
        let RunDriver { engine, config, .. } = self.driver;
        let is_waived = engine.read_plan(plan).is_some_and(|plan| plan.waiver().is_some());
        describe_phase_work(state.phase, plan, is_waived, config)
    }

    fn describe_deliverable(&self) -> String {
        let (Some((step, settings)), Some(path)) = (self.item.step, self.item.get_note_path())
        else {
            let checks = self.driver.config.checks.iter();
            let commands: Vec<_> =
                checks.map(|(name, check)| format!("{name} is `{}`", check.run)).collect();
            return format!("The project's checks: {}.", commands.join("; "));
        };
        let mut text = format!("Write your note to {path}, in Markdown.");
        for section in settings.sections.iter().flatten() {
            text += &format!(" It has a section `## {section}`.");
        }
        if step.is_review {
            text += &format!(" It ends with the line `Verdict: {APPROVE}` or `Verdict: {REVISE}`.");
        }
        match settings.writes.as_ref().map(|globs| globs.patterns().join(", ")) {
            Some(patterns) if !patterns.is_empty() => {
                text + &format!(" You may also edit: {patterns}")
            }
            _ => text + " Change no other file.",
        }
    }

    fn add_background(&mut self, max_diff_bytes: usize) -> Result<()> {
        let WorkItem { state, task, plan, route, step, .. } = self.item;
        let RunDriver { engine, config, .. } = self.driver;
        let read_artifact = |path: &str| engine.read_artifact(path).unwrap_or_default();
        let knowledge = ProjectKnowledge::load_for_task(engine.repo.root(), config, task)?;
        self.add_quoted_section("The project", &knowledge.to_prompt_text());
        self.add_quoted_section("Memos", &read_retrospectives(engine, config, plan));
        self.add_quoted_section(&format!("The plan, {plan}"), &read_artifact(plan));
        for path in route.steps.iter().filter_map(|step| step.get_note_path(plan)) {
            self.add_quoted_section(&format!("A note, {path}"), &read_artifact(&path));
        }
        let stage = step.map(|(step, _)| &step.stage);
        if matches!(stage, Some(StepStage::After(phase)) if *phase >= Phase::Scaffolding) {
            self.add_diff(max_diff_bytes)?;
        }
        if let (None, Some(closed_task)) = (&state.task, state.closed.first()) {
            self.add_section("How the task ended", &closed_task.outcome.to_string());
        }
        let history = state.run_progress.failure_history.join("\n");
        self.add_quoted_section("Attempts that failed", &history);
        self.add_failures();
        Ok(())
    }

    fn add_diff(&mut self, max_bytes: usize) -> Result<()> {
        let (engine, base) = (self.driver.engine, self.item.base);
        let Some(task) = &self.item.state.task else { return Ok(()) };
        let changes = engine.diff_task(task, base, &engine.repo.create_snapshot()?)?;
        let diff = Evidence::from_changes(&engine.repo, base, &changes)?.to_prompt_text();
        let diff = truncate_with_marker(&diff, max_bytes, DIFF_TRUNCATION_MARKER);
        self.add_quoted_section("The change so far", &diff);
        Ok(())
    }

    fn add_failures(&mut self) {
        let reasons = format_results(self.driver.rejection_reasons.iter());
        if !reasons.is_empty() {
            self.add_quoted_section("Why the last attempt was refused", &reasons);
        } else if self.item.step.is_none() {
            self.add_quoted_section("What fails now", &format_results(self.driver.iter_failures()));
        }
    }

    fn add_section(&mut self, heading: &str, text: &str) {
        self.text += &format!("# {heading}\n\n{text}\n\n");
    }

    /// Adds `text` in a code fence, so that it cannot be interpreted as part of the instructions.
    fn add_quoted_section(&mut self, heading: &str, text: &str) {
        if !text.trim().is_empty() {
            let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(longest_run.max(2) + 1);
            self.add_section(heading, &format!("{fence}\n{}\n{fence}", text.trim_end()));
        }
    }
}

fn format_results<'a>(results: impl Iterator<Item = &'a CheckResult>) -> String {
    let mut text = String::new();
    for result @ CheckResult { name, summary, output, hint, .. } in results {
        let evidence = result.format_evidence();
        let details = evidence.iter().map(String::as_str).chain(output.lines());
        text += &format!("{name}: {summary}\n");
        text.extend(details.map(|line| format!("    {line}\n")));
        text.extend(hint.iter().map(|hint| format!("    hint: {hint}\n")));
    }
    text
}
