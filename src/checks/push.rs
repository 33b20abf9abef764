//! The `push` check: an open task's commits may be pushed only as a draft.

use super::{CheckInputs, PushInputs};
use crate::pipeline::{BuiltinCheck, CheckResult};
use crate::text::format_count;

/// The environment variable that marks a push as a draft.
pub const DRAFT_VARIABLE: &str = "KOVA_DRAFT";

pub fn check_push(inputs: &CheckInputs) -> Option<CheckResult> {
    let PushInputs { task_commits, is_draft } = inputs.push.as_ref()?;
    let commits = format_count(task_commits.len(), "commit");
    let commits = format!("{commits} of the open task, {}", inputs.task?.plan);
    if *is_draft {
        return Some(BuiltinCheck::Push.pass(format!("a draft: {commits}")));
    }
    let failure = BuiltinCheck::Push.fail(format!("this would push {commits}"));
    Some(failure.evidence(task_commits.clone()).hint(format!(
        "finish it with `kova advance --check`, or push a draft: {DRAFT_VARIABLE}=1 git push"
    )))
}
