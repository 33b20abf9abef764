//! A gate as a check: the model's verdict can block, and the user's signature overrides it.

use anyhow::{Context, Result};

use super::{CheckInputs, CommandRun, PlanFile, compute_signature_digest};
use crate::config::{GateEvidence, GateSettings};
use crate::gate::{self, Evidence, Gate, GateInput, GateReader};
use crate::pipeline::{CheckKind, CheckResult, Event, NextCommand, Phase, Task, Verdict};
use crate::secrets::redact_output;

/// `runs` are the commands that have run. Each reading is added to `events`.
pub fn check_gate(
    inputs: &CheckInputs,
    name: &str,
    runs: &[CommandRun],
    events: &mut Vec<Event>,
) -> Result<Vec<CheckResult>> {
    let task = inputs.task.with_context(|| format!("the gate `{name}` requires an open task"))?;
    let settings = &inputs.config.gates[name];
    inputs.check_each_plan(|plan_file, context| {
        let plan_id = context.plan.compute_id();
        let digest =
            compute_signature_digest(&task.text, Some(settings), &plan_id, context.changes);
        let mut signatures = task.signatures.iter().filter(|signature| signature.gate == name);
        if let Some(signature) = signatures.find(|signature| signature.content == digest) {
            let summary = format!("signed by the user: {}", signature.reason);
            return Ok([CheckResult::new(name, CheckKind::Gate, Verdict::Pass, summary)]);
        }
        let mut result = read_gate(inputs, task, plan_file, name, runs, events)
            .unwrap_or_else(|error| CheckResult::from_error(name, CheckKind::Gate, &error));
        if !result.is_pass() {
            let prefix = result.hint.map(|hint| format!("{hint}\nor ")).unwrap_or_default();
            let sign = NextCommand::Sign { gate: name.to_owned() };
            result.hint = Some(format!("{prefix}review it yourself, then: {sign}"));
        }
        Ok([result])
    })
}

fn read_gate(
    inputs: &CheckInputs,
    task: &Task,
    plan_file: &PlanFile,
    name: &str,
    runs: &[CommandRun],
    events: &mut Vec<Event>,
) -> Result<CheckResult> {
    let CheckInputs { repo, config, user, progress, fresh, .. } = *inputs;
    let settings = &config.gates[name];
    let evidence = collect_evidence(inputs, plan_file, settings, runs)?;
    if let GateEvidence::Check(check) = &settings.on
        && runs.iter().any(|run| run.result.name == *check && run.omitted_bytes > 0)
    {
        let summary = format!("the output of `{check}` was truncated, so the gate cannot read it");
        return Ok(CheckResult::new(name, CheckKind::Gate, Verdict::Undecided, summary));
    }
    let model_settings = user.get_model_settings(settings.tier.as_deref())?;
    let reader = GateReader::connect(&model_settings, progress, &repo.kova_directory())?;
    // Commits that were made during the task describe the task, so they cannot be decoys.
    let decoys = repo.list_task_subjects(task.head.as_deref(), gate::MAX_DECOY_COMMITS)?;
    let input = GateInput { task: &task.text, evidence: Some(&evidence), decoys: &decoys };
    let definition = Gate::from_settings(settings, &config.gate);
    let result = gate::evaluate_gate(&reader.with_cache_bypass(fresh), &definition, &input)?;
    let to_event = |reading| Event::GateRead { gate: Some(name.to_owned()), reading };
    events.extend(result.to_log_records().into_iter().map(to_event));
    Ok(CheckResult::new(name, CheckKind::Gate, result.verdict, &result.summary))
}

fn collect_evidence(
    CheckInputs { repo, changes, .. }: &CheckInputs,
    PlanFile { plan, text, base, .. }: &PlanFile,
    settings: &GateSettings,
    runs: &[CommandRun],
) -> Result<Evidence> {
    match &settings.on {
        GateEvidence::Plan if settings.question.is_none() => Ok(plan.render_body().into()),
        GateEvidence::Plan => Ok(text.clone().into()),
        GateEvidence::Diff => Evidence::from_changes(repo, base, changes),
        GateEvidence::Files(globs) => {
            let reads_base = settings.phase < Phase::Scaffolding;
            let tree = if reads_base { base.clone() } else { repo.apply_changes(base, changes)? };
            let mut files = repo.list_files(&tree)?;
            files.retain(|file| file.entry.is_regular() && globs.matches(&file.path));
            Evidence::from_files(repo, &files)
        }
        GateEvidence::Check(name) => {
            let run = runs.iter().find(|run| run.result.name == *name);
            let run = run.with_context(|| format!("the check `{name}` did not run"))?;
            Ok(redact_output(&run.output).into())
        }
    }
}
