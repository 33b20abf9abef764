//! The reducer: applies events to the state, which is a fold of the log with `State::apply_event`.

use super::{
    ActiveRun, Assessment, BreakerTrip, CheckKind, CheckResult, ClosedTask, Confidence, Event,
    FrozenArtifacts, HeadPosition, Phase, Route, RunProgress, State, Status, StepStage, StepStatus,
    Task, TaskOutcome, Verdict, WorkFinished,
};

/// Users commit after a task closes, so the most recent closed tasks are still needed.
const MAX_CLOSED_TASKS: usize = 8;
const MAX_FAILURE_HISTORY_ENTRIES: usize = 16;

impl State {
    pub fn apply_event(&mut self, event: &Event) {
        self.run_progress.apply_event(event, self.phase, self.task.as_ref());
        match event {
            Event::Started { task, plan, base, head, reflog, config } => {
                let config = config.clone();
                let frozen = FrozenArtifacts { config, plan: None, baseline: None, tests: None };
                self.task = Some(Task {
                    text: task.clone(),
                    plan: plan.clone(),
                    base: base.clone(),
                    head: head.clone(),
                    reflog: reflog.clone(),
                    upstream_sync: None,
                    frozen,
                    route: Route::default(),
                    confidence: Confidence::Low,
                    adopted_from: None,
                    signatures: Vec::new(),
                    results: Vec::new(),
                    receipt: None,
                });
            }
            Event::PhaseChanged { to, .. } => self.phase = *to,
            Event::StatusChanged { to, .. } => self.status = *to,
            Event::Closed { outcome, head } => self.close_task(*outcome, head.clone()),
            Event::RuleChanged { id, version: Some(version) } => {
                self.rules.insert(id.clone(), version.clone());
            }
            Event::RuleChanged { id, version: None } => _ = self.rules.remove(id),
            Event::Repaired { state: Some(state), .. } => self.clone_from(state),
            _ => {}
        }
        if let Some(task) = &mut self.task {
            task.apply_event(event);
        }
    }

    fn close_task(&mut self, outcome: TaskOutcome, final_head: Option<HeadPosition>) {
        (self.phase, self.status) = Default::default();
        let Some(task) = self.task.take() else { return };
        let red = task.get_red_proof().cloned();
        let receipt = task.receipt.filter(|_| outcome == TaskOutcome::Done);
        let closed = ClosedTask {
            task: task.text,
            plan: task.plan,
            base: task.base,
            outcome,
            verified_tree: receipt.map(|receipt| receipt.tree),
            config: task.frozen.config.id,
            red,
            route: task.route,
            head: task.head,
            upstream: task.upstream_sync.and_then(|sync| sync.upstream),
            final_head,
        };
        self.closed.insert(0, closed);
        self.closed.truncate(MAX_CLOSED_TASKS);
    }
}

impl Task {
    fn apply_event(&mut self, event: &Event) {
        match event {
            Event::StatusChanged { to, .. } if *to != Status::ReadyToAdvance => {
                self.receipt = None;
                if !matches!(to, Status::Failed | Status::Working) {
                    self.results.clear();
                }
            }
            Event::PhaseChanged { to, .. } => {
                if *to <= Phase::Scaffolding {
                    self.frozen.tests = None;
                }
                if *to <= Phase::Verification {
                    (self.frozen.plan, self.frozen.baseline) = (None, None);
                }
            }
            Event::ResearchStarted { task, .. } => self.text.clone_from(task),
            Event::PlanWritten { confidence, adopted_from, .. } => {
                self.confidence = *confidence;
                self.adopted_from.clone_from(adopted_from);
            }
            Event::CheckFinished { phase: Some(phase), results, receipt, .. } => {
                if *phase == Phase::Verification && results.iter().any(is_contract_failure) {
                    self.confidence = Confidence::Low;
                }
                self.results.clone_from(results);
                self.receipt.clone_from(receipt);
            }
            Event::Signed(signature) => {
                self.signatures.retain(|other| other.gate != signature.gate);
                self.signatures.push(signature.clone());
            }
            Event::Routed(route) => self.route.clone_from(route),
            Event::Followed(sync) => {
                self.base.clone_from(&sync.base);
                if let (Some(tests), Some(tree)) = (&mut self.frozen.tests, &sync.tests) {
                    tests.tree.clone_from(tree);
                }
                self.upstream_sync = Some(sync.clone());
            }
            Event::Frozen(frozen) => self.frozen.clone_from(frozen),
            _ => {}
        }
    }
}

fn is_contract_failure(result: &CheckResult) -> bool {
    result.kind == CheckKind::Contract && result.verdict == Verdict::Fail
}

impl RunProgress {
    /// `phase` and `task` are the values from before `event`.
    fn apply_event(&mut self, event: &Event, phase: Phase, task: Option<&Task>) {
        match event {
            Event::Started { .. } => *self = Self::default(),
            Event::RunStarted(run) => self.start_run(run, task),
            Event::RunFinished { .. } => self.active_run = None,
            Event::WorkFinished(finished) => self.finish_work(finished, phase, task),
            _ => task.into_iter().for_each(|task| self.apply_task_event(event, phase, task)),
        }
    }

    fn apply_task_event(&mut self, event: &Event, phase: Phase, task: &Task) {
        let route = &task.route;
        match event {
            Event::PhaseChanged { from, to } => self.enter_phase(*from, *to, route),
            Event::WorkStarted(_) if self.is_halted => {}
            Event::WorkStarted(started) => self.start_work(started.step.as_deref(), phase, route),
            Event::CheckFinished { phase: Some(_), receipt, .. } => {
                self.is_checked = true;
                let Some(receipt) = receipt else { return };
                let previous = self.reviewed_receipt.replace(receipt.clone());
                if previous.is_some_and(|previous| previous != *receipt) {
                    self.reset_steps(route, |stage| *stage == StepStage::After(phase));
                }
            }
            Event::BreakerTripped(trip) => self.record_breaker_trip(*trip, &task.results),
            Event::Closed { .. } => self.reset_steps(route, |stage| stage.phase().is_none()),
            _ => {}
        }
    }

    /// Resets the breaker if it stopped the previous run: starting again is the user's decision.
    fn start_run(&mut self, run: &ActiveRun, task: Option<&Task>) {
        if std::mem::take(&mut self.is_halted) {
            (self.failure_count, self.tripped_phases) = Default::default();
            if let Some(task) = task {
                self.reset_steps(&task.route, |stage| stage.phase().is_none());
            }
        }
        (self.is_checked, self.has_dispatched, self.is_stuck) = Default::default();
        self.phases_to_redo.retain(|phase| run.phases_with_worker.contains(phase));
        self.active_run = Some(run.clone());
    }

    fn enter_phase(&mut self, from: Phase, to: Phase, route: &Route) {
        (self.is_checked, self.failure_count, self.furthest_position, self.reviewed_receipt) =
            Default::default();
        if to > from {
            self.violated_phases.remove(&from);
            self.phases_to_redo.remove(&from);
        }
        self.reset_steps(route, |stage| *stage == StepStage::After(to) || stage.phase() > Some(to));
    }

    fn start_work(&mut self, step: Option<&str>, phase: Phase, route: &Route) {
        (self.has_dispatched, self.is_checked, self.reviewed_receipt) = (true, false, None);
        let position = route.get_work_position(step);
        if position > self.furthest_position {
            (self.furthest_position, self.failure_count) = (position, 0);
        }
        if step.is_none() {
            self.phases_to_redo.insert(phase);
            self.reset_steps(route, |stage| *stage == StepStage::After(phase));
        }
    }

    fn finish_work(&mut self, finished: &WorkFinished, phase: Phase, task: Option<&Task>) {
        let WorkFinished { step, assessment, report, failing } = finished;
        if step.is_none() && report.is_pass() {
            self.phases_to_redo.remove(&phase);
        }
        let to_entry = |status| step.clone().map(|step| (step, status));
        match assessment {
            Assessment::Accepted => self.step_statuses.extend(to_entry(StepStatus::Passed)),
            Assessment::Skipped => self.step_statuses.extend(to_entry(StepStatus::Skipped)),
            Assessment::Stuck => self.is_stuck = true,
            Assessment::Failed | Assessment::RevisionRequested => {
                self.failure_count += 1;
                if *assessment == Assessment::RevisionRequested {
                    self.phases_to_redo.insert(phase);
                }
                let checks = task.iter().flat_map(|task| &task.results);
                let failed_checks = checks.filter(|result| failing.contains(&result.name));
                let failed_report = (!report.is_pass()).then_some(report);
                self.record_failure(phase, failed_report.into_iter().chain(failed_checks));
            }
        }
    }

    /// Stored format: the text is part of the state, and a log written by a released version must
    /// replay to the same state. Do not reword it.
    fn record_failure<'a>(&mut self, phase: Phase, results: impl Iterator<Item = &'a CheckResult>) {
        let format_reason = |CheckResult { name, summary, evidence, .. }: &CheckResult| {
            let example = evidence.first().map_or_default(|line| format!(" ({line})"));
            format!("{name}: {summary}{example}")
        };
        let reasons: Vec<_> = results.map(format_reason).collect();
        let history = &mut self.failure_history;
        history.push(format!("in {phase}, {}", reasons.join("; ")));
        history.drain(..history.len().saturating_sub(MAX_FAILURE_HISTORY_ENTRIES));
    }

    fn record_breaker_trip(&mut self, trip: BreakerTrip, results: &[CheckResult]) {
        let BreakerTrip { phase, to } = trip;
        self.tripped_phases.insert(phase);
        self.is_halted = to.is_none();
        self.phases_to_redo.extend(to.into_iter().chain([phase]));
        self.violated_phases.extend(results.iter().filter_map(CheckResult::find_violated_phase));
    }

    /// Makes the steps whose stage satisfies `is_reset` pending again.
    fn reset_steps(&mut self, route: &Route, is_reset: impl Fn(&StepStage) -> bool) {
        self.step_statuses
            .retain(|name, _| route.find_step(name).is_some_and(|step| !is_reset(&step.stage)));
    }
}
