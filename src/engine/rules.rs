//! `kova rules`: lists the configured rules with their history, and replays them on past commits.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::Engine;
use super::artifacts::to_rule_version;
use crate::knowledge::rules::{self, RuleFinding};
use crate::pipeline::{Event, RuleVersion};
use crate::store::LogRecord;

#[derive(Serialize)]
pub struct RuleEntry {
    pub id: String,
    /// `None` if the rule was removed.
    #[serde(flatten)]
    pub current: Option<RuleVersion>,
    pub history: Vec<RuleChange>,
    /// The plans and answers that consulted the rule.
    pub used_for: Vec<String>,
}

#[derive(Serialize)]
pub struct RuleChange {
    pub time: Timestamp,
    pub version: Option<RuleVersion>,
}

#[derive(Serialize)]
pub struct ReplayReport {
    pub commits: usize,
    pub flagged: Vec<FlaggedCommit>,
}

#[derive(Serialize)]
pub struct FlaggedCommit {
    pub commit: String,
    pub blocked: bool,
    pub findings: Vec<RuleFinding>,
}

pub fn list_rules(engine: &Engine) -> Result<Vec<RuleEntry>> {
    let (config, _) = engine.load_effective_config(&engine.load_state()?)?;
    let create_entry =
        |id: &str, current| RuleEntry { id: id.into(), current, history: vec![], used_for: vec![] };
    let mut entries = BTreeMap::new();
    for (id, rule) in &config.parsed.rules {
        entries.insert(id.clone(), create_entry(id, Some(to_rule_version(rule))));
    }
    let kinds = ["rule_changed", "rules_consulted"].map(str::to_owned);
    let records = engine.store.read_events_since(0, &kinds, engine.progress)?.records;
    for LogRecord { time, event, .. } in records {
        match event {
            Event::RuleChanged { id, version } => {
                let entry = entries.entry(id).or_insert_with_key(|id| create_entry(id, None));
                entry.history.push(RuleChange { time, version });
            }
            Event::RulesConsulted { by, rules } => {
                for entry in entries.values_mut() {
                    if rules.contains(&entry.id) && !entry.used_for.contains(&by) {
                        entry.used_for.push(by.clone());
                    }
                }
            }
            _ => {}
        }
    }
    Ok(entries.into_values().collect())
}

/// Evaluates the configured rules on each of the last `count` commits.
pub fn replay_rules(engine: &Engine, count: usize) -> Result<ReplayReport> {
    let (repo, config) = (&engine.repo, engine.load_config()?.parsed);
    let commits = repo.list_commits_with_parent(count)?;
    let mut flagged = Vec::new();
    for (index, (commit, parent)) in (0..).zip(&commits) {
        engine.progress.report_activity("reading commits", Some((index, commits.len() as u64)));
        let (from, to) = (repo.get_project_subtree(parent)?, repo.get_project_subtree(commit)?);
        let findings = rules::scan_changes(repo, &config, &repo.diff_trees(&from, &to)?)?;
        if !findings.is_empty() {
            let blocked = findings.iter().any(|finding| config.rules[&finding.rule].is_blocking());
            flagged.push(FlaggedCommit { commit: commit.to_string(), blocked, findings });
        }
    }
    Ok(ReplayReport { commits: commits.len(), flagged })
}
