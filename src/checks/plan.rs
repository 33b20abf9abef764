//! The `plan` and `citations` checks: a plan's format, and its claims about the base.

use anyhow::Result;

use super::frozen::report_edit;
use super::{CheckInputs, PlanFile, PlanStatus};
use crate::pipeline::{BuiltinCheck, CheckResult};
use crate::plan::{BaseTree, PLAN_DIRECTORY, PlanError};
use crate::repo::{CommitRange, Repo, TreeEntry, TreeId};
use crate::text::format_count;

pub fn check_plans(inputs: &CheckInputs) -> Vec<CheckResult> {
    let check_plan = |(path, status): &(String, PlanStatus)| match status {
        PlanStatus::Valid => BuiltinCheck::Plan.pass(format!("{path} is a valid plan")),
        PlanStatus::Invalid(errors) => BuiltinCheck::Plan
            .fail(format!("{path} is not a valid plan"))
            .evidence(errors.iter().map(ToString::to_string))
            .hint(format!("edit {path}, then: {}", inputs.recheck_command)),
        PlanStatus::Edited { is_missing, backup_path } => {
            let mut result = report_edit(BuiltinCheck::Plan, path)
                .evidence(backup_path.map(|backup| format!("the frozen plan is in {backup}")));
            if *is_missing {
                result.summary = format!("{path} is missing");
                result.hint = backup_path.map(|backup| {
                    format!("in the project root: mkdir -p {PLAN_DIRECTORY} && cp {backup} {path}")
                });
            }
            result
        }
    };
    inputs.plan_statuses.iter().map(check_plan).collect()
}

/// In a range, a citation that only drifted is added to `warnings` and does not fail.
pub fn check_citations(
    inputs: &CheckInputs,
    warnings: &mut Vec<String>,
) -> Result<Vec<CheckResult>> {
    inputs.check_each_plan(|plan_file, _| {
        let path = &plan_file.path;
        let mut errors = verify_plan(inputs.repo, plan_file, &plan_file.base)?;
        let mut summary = "every cited file, line and name exists";
        if let Some(range) = &inputs.range {
            for drift in extract_drift(inputs.repo, range.commits, plan_file, &mut errors)? {
                warnings.push(format!("{path}: {drift}"));
                summary = "every cited file exists, but some lines have drifted";
            }
        }
        if errors.is_empty() {
            return Ok([BuiltinCheck::Citations.pass(summary)]);
        }
        let claims = format_count(errors.len(), "false claim");
        Ok([BuiltinCheck::Citations
            .fail(format!("the plan makes {claims} about the base"))
            .evidence(errors.iter().map(ToString::to_string))
            .hint(format!("edit {path}, then: {}", inputs.recheck_command))])
    })
}

/// Removes from `errors` the citations whose lines moved, and those that are valid at some commit
/// of `range`: a task may depend on code that an earlier commit created.
fn extract_drift(
    repo: &Repo,
    range: &CommitRange,
    plan_file: &PlanFile,
    errors: &mut Vec<PlanError>,
) -> Result<Vec<String>> {
    let drifted = errors.extract_if(.., |error| error.is_drift());
    let mut messages: Vec<_> = drifted.map(|error| error.to_string()).collect();
    for commit in repo.list_commits(&[&range.tip], &[&range.merge_base], &[])? {
        if errors.is_empty() {
            break;
        }
        let remaining = verify_plan(repo, plan_file, &repo.get_project_tree(&commit.id)?)?;
        let resolved = errors.extract_if(.., |error| {
            remaining.iter().all(|other| other.is_drift() || other.line != error.line)
        });
        messages.extend(resolved.map(|error| format!("{error}; the range creates it")));
    }
    Ok(messages)
}

fn verify_plan(repo: &Repo, plan_file: &PlanFile, tree: &TreeId) -> Result<Vec<PlanError>> {
    let (paths, entries) =
        repo.list_files(tree)?.into_iter().map(|file| (file.path, file.entry)).unzip();
    plan_file.plan.validate(&TreeFiles { repo, paths, entries })
}

struct TreeFiles<'a> {
    repo: &'a Repo,
    paths: Vec<String>,
    entries: Vec<TreeEntry>,
}

impl BaseTree for TreeFiles<'_> {
    fn paths(&self) -> &[String] {
        &self.paths
    }

    fn read_text(&self, path: &str) -> Result<Option<String>> {
        let index = self.paths.iter().position(|candidate| candidate == path);
        index.map(|index| self.repo.read_blob_text(&self.entries[index])).transpose()
    }
}
