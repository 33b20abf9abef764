//! `kova rules`: lists the project's rules, or replays them on past commits.

use anyhow::Result;
use kova::ExitKind;
use kova::engine::rules::{ReplayReport, RuleChange, RuleEntry, list_rules, replay_rules};
use kova::pipeline::{RuleVersion, Verdict};
use kova::report::terminal::{BOLD, DIM, PLAIN, StyledText};
use kova::text::format_count;

use super::Ui;

/// List the project's rules, with their history
///
/// Define a rule as [rules.ID] in the config. It is included in every prompt, and plans, added
/// lines and answers are checked against it. A rule with confidence 1.0 blocks; any other warns.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova rules
  kova rules --replay 200  # show their findings in the last 200 commits")]
pub struct Args {
    /// Apply the rules to the last N commits
    #[arg(long, value_name = "N")]
    replay: Option<usize>,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let engine = super::open_engine(ui)?;
        if let Some(commits) = self.replay {
            let report = replay_rules(&engine, commits)?;
            ui.print_value(&report, |out| render_replay(out, &report))?;
            return Ok(ExitKind::Success);
        }
        let rules = list_rules(&engine)?;
        ui.print_value(&rules, |out| {
            rules.iter().for_each(|rule| render_rule(out, rule));
            if rules.is_empty() {
                let hint = "add [rules.ID] to .kova/config.toml; `man 5 kova-config` has the keys";
                out.add_line(PLAIN, "This project has no rules.").add_hint("", hint);
            }
        })?;
        Ok(ExitKind::Success)
    }
}

fn render_rule(out: &mut StyledText, RuleEntry { id, current, history, used_for }: &RuleEntry) {
    let enforcement = current.as_ref().map_or("removed".into(), format_enforcement);
    out.add(BOLD, id).add_line(DIM, format!("  {enforcement}"));
    let mut add_field = |name: &str, value: &str| {
        if !value.is_empty() {
            out.add(DIM, format!("  {name:9}")).add_line(PLAIN, value);
        }
    };
    if let Some(rule) = current {
        add_field("rule", &rule.statement);
        add_field("evidence", &rule.evidence);
        add_field("pattern", rule.pattern.as_deref().unwrap_or_default());
        add_field("builtin", rule.builtin.as_deref().unwrap_or_default());
        add_field("paths", &rule.paths.as_deref().unwrap_or_default().join(", "));
    }
    add_field("used for", &used_for.join(", "));
    let mut existed = false;
    for RuleChange { time, version } in history {
        let action = match version {
            None => "removed",
            Some(_) if existed => "changed",
            Some(_) => "added",
        };
        let describe =
            |rule: &RuleVersion| format!(": {} ({})", rule.statement, format_enforcement(rule));
        let description = version.as_ref().map(describe).unwrap_or_default();
        add_field(action, &format!("{}{description}", time.strftime("%F")));
        existed = version.is_some();
    }
    out.add_newline();
}

fn format_enforcement(rule: &RuleVersion) -> String {
    let effect = match rule.pattern.as_ref().or(rule.builtin.as_ref()) {
        None => "informs",
        Some(_) if rule.confidence < 1.0 => "warns",
        Some(_) => "blocks",
    };
    format!("confidence {:?}, {effect}", rule.confidence)
}

fn render_replay(out: &mut StyledText, ReplayReport { commits, flagged }: &ReplayReport) {
    for commit in flagged {
        out.add_mark(if commit.blocked { Verdict::Fail } else { Verdict::Undecided });
        out.add_line(BOLD, &commit.commit[..12]);
        out.add_evidence(&commit.findings.iter().map(ToString::to_string).collect::<Vec<_>>());
    }
    let blocked = flagged.iter().filter(|commit| commit.blocked).count();
    let (total, warned) = (format_count(*commits, "commit"), flagged.len() - blocked);
    out.add_line(PLAIN, format!("{total}: {blocked} blocked, {warned} with warnings"));
}
