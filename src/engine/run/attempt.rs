//! One attempt: executes a work item, validates its output, checks the phase and logs the result.

use anyhow::{Context, Result};

use super::RunDriver;
use super::prompt::WorkerPrompt;
use super::resolver::{Assignment, Executor};
use super::work_item::WorkItem;
use crate::config::Worker;
use crate::pipeline::{
    AttemptResult, CheckResult, RouteStep, State, StepStage, StepStatus, Verdict, transitions,
};
use crate::plan::note;
use crate::repo::FileChange;

impl RunDriver<'_> {
    pub fn run_attempt(&mut self, state: &State, step: Option<&RouteStep>) -> Result<()> {
        let engine = self.engine;
        let settings = step.and_then(|step| self.registry.steps.get(&step.name));
        let settings = settings.cloned().unwrap_or_default();
        let item = WorkItem::new(state, step.zip(Some(&settings))).context("there is no task")?;
        let Assignment { executor, tier } = match step {
            Some(step) => self.resolver.resolve_step(item.route, step, &self.registry)?,
            None => self.resolver.resolve_phase(item.route, state.phase)?,
        };
        let (name, tier) = (executor.name(), tier.as_deref());
        self.remaining_steps = self.remaining_steps.saturating_sub(1);
        engine.apply_and_report(|state| Ok(transitions::start_work(state, step, name, tier)))?;
        let attempt = self.execute_item(item, &executor, tier)?;
        if item.get_phase().is_some() {
            self.run_checks()?;
        }
        if step.is_none() {
            for check in self.iter_failures() {
                engine.progress.report_message(&format!("✗ {}: {}", check.name, check.summary));
            }
        }
        let state =
            engine.apply_and_report(|state| transitions::finish_work(state, step, &attempt))?;
        let is_pending = step.is_none_or(|step| {
            state.run_progress.get_step_status(&step.name) == StepStatus::Pending
        });
        let failure = Some(attempt.result).filter(|result| is_pending && !result.is_pass());
        self.record_rejection(step.map(|step| &step.stage), failure);
        Ok(())
    }

    /// Replaces `rejection_reasons`. An end step appends instead, to preserve why the task ended.
    fn record_rejection(&mut self, stage: Option<&StepStage>, failure: Option<CheckResult>) {
        let mut reasons = Vec::from_iter(failure);
        if matches!(stage, None | Some(StepStage::After(_))) {
            reasons.extend(self.iter_failures().cloned());
        }
        match stage {
            Some(StepStage::End(_)) => self.rejection_reasons.extend(reasons),
            _ => self.rejection_reasons = reasons,
        }
    }

    fn execute_item(
        &mut self,
        item: WorkItem,
        executor: &Executor,
        tier: Option<&str>,
    ) -> Result<AttemptResult> {
        let to_attempt = |result| AttemptResult { result, requests_revision: false };
        let result = match executor {
            Executor::BuiltIn => return Ok(to_attempt(self.run_ship_step(item))),
            Executor::Unassigned => item
                .create_result(Verdict::Undecided, "this step needs a worker")
                .hint("kova run --worker NAME"),
            Executor::Model => self.write_model_note(item, tier)?,
            Executor::Worker(worker) => self.execute_with_worker(item, worker, tier)?,
        };
        let note_attempt = if result.is_pass() { self.evaluate_note(item) } else { None };
        let attempt = note_attempt.unwrap_or(to_attempt(result));
        if attempt.result.is_pass() || attempt.requests_revision {
            self.step_start = None;
        }
        Ok(attempt)
    }

    fn execute_with_worker(
        &mut self,
        item: WorkItem,
        worker: &Worker,
        tier: Option<&str>,
    ) -> Result<CheckResult> {
        let prompt = WorkerPrompt::new(self, item).render_for_worker()?;
        // A retry is compared with the tree before the first attempt, so it must revert any
        // disallowed write.
        self.step_start.take_if(|(name, _)| name != item.name());
        if item.step.is_some() && self.step_start.is_none() {
            self.step_start = Some((item.name().to_owned(), self.engine.repo.create_snapshot()?));
        }
        // An existing note must not be accepted as this worker's output.
        if let Some(path) = item.get_note_path() {
            self.engine.remove_artifact(&path, item.name())?;
        }
        let result = self.run_worker(item, worker, tier, &prompt)?;
        Ok(if result.is_pass() { self.check_step_writes(item)?.unwrap_or(result) } else { result })
    }

    /// Returns a failure if a step changed a file other than its note and its `writes` globs.
    fn check_step_writes(&self, item: WorkItem) -> Result<Option<CheckResult>> {
        let (Some((_, settings)), Some((_, start))) = (item.step, &self.step_start) else {
            return Ok(None);
        };
        let (repo, note_path) = (&self.engine.repo, item.get_note_path());
        let mut changes = repo.diff_trees(start, &repo.create_snapshot()?)?;
        changes.retain(|FileChange { path, .. }| {
            let is_artifact = path == item.plan || item.route.is_note_path(item.plan, path);
            let is_allowed = settings.writes.as_ref().is_some_and(|globs| globs.matches(path));
            Some(path) != note_path.as_ref() && (is_artifact || !is_allowed)
        });
        let failure =
            item.create_result(Verdict::Fail, "changed files that this step may not write");
        let paths = changes.iter().map(FileChange::to_string);
        Ok((!changes.is_empty()).then(|| failure.evidence(paths).hint("revert these changes")))
    }

    /// Returns `None` if `item` has no note to write.
    fn evaluate_note(&self, item: WorkItem) -> Option<AttemptResult> {
        let ((step, settings), path) = (item.step?, item.get_note_path()?);
        let sections = settings.sections.as_deref().unwrap_or_default();
        let text = self.engine.read_artifact(&path).ok_or(vec!["it was not written".to_owned()]);
        let approval = text.and_then(|text| note::parse_approval(&text, sections, step.is_review));
        let requests_revision = approval == Ok(false);
        let (verdict, summary) = match approval {
            Ok(true) => (Verdict::Pass, if step.is_review { "approves" } else { "is written" }),
            Ok(false) => (Verdict::Fail, "asks for a revision"),
            Err(_) => (Verdict::Fail, "does not meet its contract"),
        };
        let errors = approval.err().unwrap_or_default();
        let result = item.create_result(verdict, format!("{path} {summary}")).evidence(errors);
        Some(AttemptResult { result, requests_revision })
    }
}
