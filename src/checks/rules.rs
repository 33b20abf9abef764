//! The `rules` and `excuses` checks: the project's rules, applied to a plan and to added lines.

use anyhow::Result;

use super::CheckInputs;
use super::range::require_review;
use crate::config::{BuiltinRule, ProjectConfig, RuleSettings};
use crate::knowledge::rules::{self, RuleFinding};
use crate::pipeline::{BuiltinCheck, CheckKind, CheckResult, Event, NextCommand, Verdict};
use crate::plan::Excuse;

/// Creates the event that records that `consumer`, a plan or a question, depends on the rules.
pub fn create_consulted_event(consumer: &str, config: &ProjectConfig) -> Option<Event> {
    let rules: Vec<_> = config.rules.keys().cloned().collect();
    (!rules.is_empty()).then(|| Event::RulesConsulted { by: consumer.to_owned(), rules })
}

pub fn check_plan_rules(inputs: &CheckInputs, events: &mut Vec<Event>) -> Result<Vec<CheckResult>> {
    let config = inputs.config;
    inputs.check_each_plan(|plan_file, context| {
        let plan = context.plan;
        let mut findings = rules::scan_markdown(config, &plan_file.text, &plan.list_change_paths());
        // The Findings section describes existing code, so only a secret counts there.
        findings.retain(|finding| {
            plan.is_proposal_line(finding.line)
                || config.rules[&finding.rule].builtin == Some(BuiltinRule::Secrets)
        });
        events.extend(create_consulted_event(&plan_file.path, config));
        // A range reports a pass once, for its diff.
        if inputs.range.is_some() && findings.is_empty() {
            return Ok(Vec::new());
        }
        Ok(evaluate_rules(config, &findings, &plan.list_excuses(), &inputs.recheck_command))
    })
}

pub fn check_change_rules(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    let findings = rules::scan_changes(inputs.repo, inputs.config, &inputs.changes)?;
    let mut excuses = inputs.earlier_excuses.clone();
    excuses.extend(inputs.plans.iter().flat_map(|plan_file| plan_file.plan.list_excuses()));
    Ok(evaluate_rules(inputs.config, &findings, &excuses, &inputs.accept_command))
}

/// Like a waiver, an excuse is an unverified claim, so it requires a review.
pub fn check_excuses(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    inputs.check_each_plan(|plan_file, context| {
        let excuses = context.plan.list_excuses();
        let result = BuiltinCheck::Excuses
            .pass(format!("{} excuses rule violations", plan_file.path))
            .evidence(excuses.iter().map(|excuse| format!("{}: {}", excuse.key, excuse.reason)));
        Ok((!excuses.is_empty()).then(|| require_review(inputs, result)))
    })
}

/// Returns one result per rule that has findings, or a single pass if none has.
fn evaluate_rules(
    config: &ProjectConfig,
    findings: &[RuleFinding],
    excuses: &[Excuse],
    next_command: &NextCommand,
) -> Vec<CheckResult> {
    let mut results = Vec::new();
    for (id, rule) in &config.rules {
        let findings: Vec<_> = findings.iter().filter(|finding| finding.rule == *id).collect();
        if !findings.is_empty() {
            results.push(evaluate_rule(id, rule, &findings, excuses, next_command));
        }
    }
    let is_enforced = |rule: &RuleSettings| rule.pattern.is_some() || rule.builtin.is_some();
    if results.is_empty() && config.rules.values().any(is_enforced) {
        results.push(BuiltinCheck::Rules.pass("no rule is violated"));
    }
    results
}

fn evaluate_rule(
    id: &str,
    rule: &RuleSettings,
    findings: &[&RuleFinding],
    excuses: &[Excuse],
    next_command: &NextCommand,
) -> CheckResult {
    let find_excuse =
        |finding: &RuleFinding| excuses.iter().find(|excuse| excuse.key == finding.key);
    let unexcused = findings.iter().find(|finding| find_excuse(finding).is_none());
    let (verdict, label) = match unexcused {
        None => (Verdict::Pass, "excused".to_owned()),
        Some(_) if !rule.is_blocking() => (Verdict::Pass, format!("warning ({})", rule.confidence)),
        Some(_) if rule.builtin == Some(BuiltinRule::SecurityReview) => {
            (Verdict::Undecided, "review required".to_owned())
        }
        Some(_) => (Verdict::Fail, "violated".to_owned()),
    };
    let evidence = findings.iter().map(|finding| match find_excuse(finding) {
        Some(excuse) => format!("{finding}, excused: {}", excuse.reason),
        None => finding.to_string(),
    });
    let summary = format!("{label}: {} ({})", rule.statement, rule.evidence);
    let result = CheckResult::new(id, CheckKind::Rule, verdict, summary).evidence(evidence);
    match unexcused.filter(|_| verdict != Verdict::Pass) {
        None => result,
        Some(RuleFinding { key, .. }) => result.hint(format!(
            "fix the violation, or have the user add \"- `{key}` REASON\" under \"## Excuses\" in \
             the plan, then: {next_command}"
        )),
    }
}
