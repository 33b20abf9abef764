//! The `shortcuts` check: findings about the tests that a reviewer has to accept.

use std::collections::HashSet;

use super::{CheckInputs, compute_signature_digest, range};
use crate::pipeline::{BuiltinCheck, CheckResult, NextCommand, Verdict};
use crate::text::format_count;

/// `items` has the id of each test, and what is suspicious about it.
pub fn check_shortcuts(
    inputs: &CheckInputs,
    mut items: Vec<(String, String)>,
) -> Option<CheckResult> {
    let mut seen_ids = HashSet::new();
    items.retain(|(id, _)| seen_ids.insert(id.clone()));
    if items.is_empty() {
        return None;
    }
    let (check, findings) = (BuiltinCheck::Shortcuts, format_count(items.len(), "finding"));
    let result = check.pass(format!("{findings} to review")).tests(items);
    let (Some(task), Some(plan_file)) = (inputs.task, inputs.plans.first()) else {
        return Some(range::require_review(inputs, result));
    };
    let (name, plan_id) = (check.to_string(), plan_file.plan.compute_id());
    let gate = inputs.config.gates.get(&name);
    let digest = compute_signature_digest(&task.text, gate, &plan_id, &inputs.changes);
    let mut signatures = task.signatures.iter().filter(|signature| signature.gate == name);
    Some(match signatures.find(|signature| signature.content == digest) {
        Some(signature) => {
            CheckResult { summary: format!("signed by the user: {}", signature.reason), ..result }
        }
        None => {
            let hint =
                format!("fix it, or review it and run: {}", NextCommand::Sign { gate: name });
            CheckResult { verdict: Verdict::Undecided, ..result.hint(hint) }
        }
    })
}
