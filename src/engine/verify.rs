//! `kova verify`: evaluates a range from its commits alone, with no state, cache or model.

use anyhow::{Context, Result};

use super::Engine;
use super::artifacts::{parse_config, parse_plan};
use super::check::create_report;
use crate::checks::{
    CheckInputs, PlanFile, PlanStatus, RangeInputs, TestChanges, Trigger, evaluate_checks,
    select_checks,
};
use crate::config::{PROJECT_CONFIG_PATH, ProjectConfig};
use crate::pipeline::{NextCommand, TreeId};
use crate::repo::{FileChange, FileChangeKind, Repo};
use crate::report::{CheckReport, Details, VerifiedPlan};
use crate::{KovaError, plan};

pub fn verify_range(engine: &Engine, range: &str, reviewed: bool) -> Result<CheckReport> {
    let repo = &Repo::new_stateless(engine.repo.location().clone());
    let range = repo.resolve_range(range)?;
    let [start, base, tip] =
        [&range.start, &range.merge_base, &range.tip].map(|commit| repo.get_project_tree(commit));
    let (start, base, tip) = (start?, base?, tip?);
    let config = &load_range_config(repo, &start, &tip)?;
    let (changes, private_changes): (Vec<_>, Vec<_>) =
        repo.diff_trees(&base, &tip)?.into_iter().partition(FileChange::is_content);
    let working_tree = repo.create_snapshot()?;
    let base = repo.to_content_tree(&base, &working_tree)?;
    let mut inputs = CheckInputs {
        fresh: true,
        job_limit: engine.job_limit,
        target_tree: Some(repo.to_content_tree(&tip, &working_tree)?),
        working_tree: Some(working_tree),
        range: Some(RangeInputs { commits: &range, base: base.clone(), private_changes, reviewed }),
        recheck_command: NextCommand::Commit,
        accept_command: NextCommand::Commit,
        ..CheckInputs::new(repo, config, engine.load_user_config()?, engine.progress)
    };
    add_changes(&mut inputs, changes, &base)?;
    let mut evaluation = evaluate_checks(select_checks(Trigger::Range, config)?, &inputs)?;
    if let Some(context) = inputs.plans.first().map(|plan_file| inputs.get_context(plan_file)) {
        let lines = TestChanges::classify(context, context.changes)?.list_removed_lines(context)?;
        evaluation.warnings.extend(lines.iter().map(|line| format!("removed from {line}")));
    }
    let to_verified_plan = |PlanFile { path, plan, .. }| {
        let red = evaluation.red_proofs.remove(&path);
        VerifiedPlan { path, title: plan.title, red }
    };
    let plans = inputs.plans.into_iter().map(to_verified_plan).collect();
    Ok(CheckReport { details: Details::Range { range, plans }, ..create_report(evaluation, None) })
}

/// Loads the config at `start`, or at `tip` if the range adds the project's first config.
fn load_range_config(repo: &Repo, start: &TreeId, tip: &TreeId) -> Result<ProjectConfig> {
    let text = match repo.read_file_text(start, PROJECT_CONFIG_PATH)? {
        Some(text) => text,
        None => repo.read_file_text(tip, PROJECT_CONFIG_PATH)?.context(
            KovaError::usage(format!("neither end of the range has {PROJECT_CONFIG_PATH}"))
                .hint(format!("commit it: git add {PROJECT_CONFIG_PATH}")),
        )?,
    };
    Ok(parse_config(text).context("the config that applies to this range is not valid")?.parsed)
}

/// Adds each new or semantically changed plan in `changes` to `inputs`, and each non-plan change.
fn add_changes(inputs: &mut CheckInputs, changes: Vec<FileChange>, base: &TreeId) -> Result<()> {
    for change in changes {
        if plan::parse_name(&change.path).is_none() {
            inputs.changes.push(change);
            continue;
        }
        let texts =
            inputs.repo.read_blob_texts(&[change.before.as_ref(), change.after.as_ref()])?;
        match (parse_plan(texts[0].clone()), parse_plan(texts[1].clone())) {
            _ if change.kind() == FileChangeKind::Deleted => {}
            (Ok(before), Ok(after)) if after.matches(&before.frozen) => {}
            (_, Ok(plan)) => inputs.plans.push(plan.into_plan_file(&change.path, base)),
            (_, Err(errors)) => {
                inputs.plan_statuses.push((change.path, PlanStatus::Invalid(errors)))
            }
        }
    }
    Ok(())
}
