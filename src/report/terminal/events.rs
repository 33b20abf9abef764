//! Log events as one-line summaries for the terminal.

use jiff::Timestamp;
use jiff::tz::Offset;

use super::{BOLD, DIM, PLAIN, StyledText};
use crate::pipeline::{
    CheckResult, Event, FrozenArtifacts, PlanSource, Signature, UpstreamSync, Verdict,
};
use crate::store::LogRecord;
use crate::text::get_first_line;

pub fn render_event(out: &mut StyledText, LogRecord { seq, time, event }: &LogRecord) {
    let time = get_local_offset(*time).to_datetime(*time).strftime("%F %T");
    let kind: &str = event.into();
    out.add(DIM, format!("{seq:>4} {time} ")).add(BOLD, format!("{kind:17} "));
    out.add_line(PLAIN, summarize_event(event).replace('\n', " "));
    if let Event::CheckFinished { results, .. } = event {
        for CheckResult { name, verdict, summary, .. } in results {
            out.add(PLAIN, "       ").add_mark(*verdict);
            out.add_line(PLAIN, format!("{name}: {}", summary.replace('\n', " ")));
        }
    }
}

/// Uses libc, because jiff lists the entire time zone database before it reads one zone.
fn get_local_offset(time: Timestamp) -> Offset {
    // SAFETY: all zeroes is a valid `tm`, and both pointers outlive the call.
    let local = unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&(time.as_second() as _), &mut local);
        local
    };
    Offset::from_seconds(local.tm_gmtoff as i32).unwrap_or(Offset::UTC)
}

fn summarize_event(event: &Event) -> String {
    match event {
        Event::Started { task, .. } => get_first_line(task).to_owned(),
        Event::PhaseChanged { from, to } => format!("{from} → {to}"),
        Event::StatusChanged { from, to } => format!("{from} → {to}"),
        Event::ResearchStarted { source: PlanSource::Model, .. } => "by the model".to_owned(),
        Event::ResearchStarted { source: PlanSource::File, .. } => "from a file".to_owned(),
        Event::ResearchStarted { source: PlanSource::Draft, .. } => "as a draft".to_owned(),
        Event::ResearchStarted { source: PlanSource::Agent, .. } => "by an agent".to_owned(),
        Event::ResearchFinished { outcome, turns, tool_calls } => {
            format!("{outcome} (turns: {turns}, tool calls: {tool_calls})")
        }
        Event::PlanWritten { path, confidence, .. } => format!("{path} ({confidence} confidence)"),
        Event::CheckStarted { phase } => {
            phase.map_or("commands".to_owned(), |phase| phase.to_string())
        }
        Event::CheckFinished { verdict, sandbox: None, .. } => verdict.to_string(),
        Event::CheckFinished { verdict, sandbox: Some(mode), .. } => {
            format!("{verdict} (sandbox: {mode})")
        }
        Event::GateRead { gate, reading } => {
            let verdict = reading.verdict.map(|verdict| verdict.to_string()).unwrap_or_default();
            let role = if reading.control { "control" } else { &verdict };
            let gate = gate.as_deref().unwrap_or("asked");
            format!("{gate}: {:?}: {role}, {}", reading.question, reading.summary)
        }
        Event::Signed(Signature { gate, reason, .. }) => format!("{gate}: {reason}"),
        Event::Frozen(FrozenArtifacts { tests: Some(tests), .. }) => {
            format!("the tests: {}", tests.red)
        }
        Event::Frozen(FrozenArtifacts { plan: Some(_), .. }) => "the plan".to_owned(),
        Event::Frozen(_) => "the config".to_owned(),
        Event::Followed(UpstreamSync { head_commits, upstream, .. }) => {
            let ids: Vec<_> = head_commits.iter().map(|commit| format!("{commit:.10}")).collect();
            let base =
                if upstream.is_some() { "includes upstream changes" } else { "is unchanged" };
            format!("HEAD moved to {}; the base {base}", ids.join(" + "))
        }
        Event::Amended { reason, changed } => format!("{}: {reason}", changed.join(", ")),
        Event::RuleChanged { id, version: None } => format!("{id} was removed"),
        Event::RuleChanged { id, version: Some(rule) } => format!("{id}: {}", rule.statement),
        Event::RulesConsulted { by, rules } => format!("{}, by {by}", rules.join(", ")),
        Event::Advised(proposal) => proposal.to_string(),
        Event::Clamped(clamp) => clamp.to_string(),
        Event::Routed(route) => route.to_string(),
        Event::RunStarted(run) => run.to_string(),
        Event::WorkStarted(started) => started.to_string(),
        Event::WorkFinished(finished) => finished.to_string(),
        Event::BreakerTripped(trip) => trip.to_string(),
        Event::RunFinished { outcome } => outcome.to_string(),
        Event::Asked { question, verdict: Verdict::Pass, confidence, .. } => {
            format!("{question} ({confidence} confidence)")
        }
        Event::Asked { question, violated_rules, .. } => {
            format!("{question} (withheld by {})", violated_rules.join(", "))
        }
        Event::Closed { outcome, .. } => outcome.to_string(),
        Event::Repaired { corruption: message, .. }
        | Event::Log { message }
        | Event::Error { message } => message.clone(),
    }
}
