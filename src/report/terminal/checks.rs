//! A check report as text for the terminal.

use super::status::{render_next_step, render_phases, render_status_summary, render_waiver};
use super::{BOLD, DIM, ERROR, PLAIN, SUCCESS, StyledText, WARNING, get_verdict_style};
use crate::ExitKind;
use crate::config::UserConfig;
use crate::pipeline::{ClosedTask, PlanSource, RunOutcome, SHIP_STEP, StepStatus};
use crate::report::{CheckReport, Details, StatusReport};
use crate::text::get_first_line;

pub fn render_report(out: &mut StyledText, report: &CheckReport) {
    match (&report.details, &report.status) {
        (Details::Advance { removed_test_lines, .. }, Some(status)) => {
            render_advance(out, report, removed_test_lines, status);
        }
        (Details::Amend { accepted, amended, diff }, Some(status)) => {
            out.add_line(BOLD, "Changed since it was frozen:").add_evidence(amended).add_newline();
            render_diff(out, diff);
            out.add_newline().add_results(&report.checks);
            if *accepted {
                render_status_summary(out.add_line(SUCCESS, "amended"), status);
            } else {
                out.add(ERROR, "not amended: ").add_line(PLAIN, "the frozen versions still apply");
                out.add_next_command(&status.next);
            }
        }
        (Details::Run { outcome }, Some(status)) => render_run(out, report, *outcome, status),
        (Details::Research { source: PlanSource::Model }, Some(status)) => {
            if let Some(confidence) = status.confidence {
                out.add_line(PLAIN, format!("Review the model's plan ({confidence} confidence)."));
            }
            render_evaluation(out, report);
        }
        (Details::Range { range, plans }, _) => {
            for plan in plans {
                out.add(DIM, "plan  ").add_line(PLAIN, &plan.path);
            }
            render_evaluation(out, report);
            out.add_newline()
                .add_line(get_verdict_style(report.get_verdict()), report.format_conclusion(range));
        }
        _ => render_evaluation(out, report),
    }
}

fn render_evaluation(out: &mut StyledText, report: &CheckReport) {
    out.add_results(&report.checks);
    if let Some(mode) = &report.sandbox {
        out.add_line(DIM, format!("  sandbox: {mode}"));
    }
    if !report.warnings.is_empty() {
        out.add_line(WARNING, "! note").add_evidence(&report.warnings);
    }
    if let Some(status) = report.status.as_ref().filter(|status| status.task.is_some()) {
        render_status_summary(out.add_newline(), status);
    }
}

fn render_diff(out: &mut StyledText, diff: &str) {
    for line in diff.lines() {
        let style = match line.chars().next() {
            Some('+') => SUCCESS,
            Some('-') => ERROR,
            _ => DIM,
        };
        out.add_block("  ", style, line);
    }
}

fn render_advance(
    out: &mut StyledText,
    report: &CheckReport,
    removed_test_lines: &[String],
    status: &StatusReport,
) {
    if !report.checks.is_empty() {
        out.add_results(&report.checks).add_newline();
    }
    if !removed_test_lines.is_empty() {
        out.add_line(WARNING, "These lines were removed from existing tests:");
        out.add_evidence(removed_test_lines).add_newline();
    }
    if let Some(task) = &status.last {
        return render_done(out, task, status);
    }
    render_phases(out, status);
    render_waiver(out, status.red.as_ref());
    render_next_step(out, status);
}

fn render_run(
    out: &mut StyledText,
    report: &CheckReport,
    outcome: RunOutcome,
    status: &StatusReport,
) {
    if !report.checks.is_empty() {
        out.add_results(&report.checks).add_newline();
    }
    if let (RunOutcome::Done, Some(task)) = (outcome, &status.last) {
        return render_done(out, task, status);
    }
    let style = if report.get_exit_kind() == ExitKind::Undecided { WARNING } else { ERROR };
    out.add(style, "stopped: ").add_line(PLAIN, outcome);
    if let Some(plan) = &status.plan {
        if let Some(advice) = format_advice(outcome, plan) {
            out.add_line(PLAIN, advice);
        }
        render_phases(out.add_newline(), status);
        render_waiver(out, status.red.as_ref());
    }
    out.add_next_command(&status.next);
}

fn format_advice(outcome: RunOutcome, plan: &str) -> Option<String> {
    use RunOutcome::*;
    const APPROVE: &str = "If you agree, advance, and then run again.";
    Some(match outcome {
        PlanApproval | Waiver | Excuse => format!("Read {plan}. {APPROVE}"),
        FinalApproval => "Read the change. If you agree, advance.".into(),
        Refreeze => format!("Read the tests and {plan}. {APPROVE}"),
        Stuck => "Fix it and run again, or continue manually with `kova advance --check`.".into(),
        NoWorker => "Do the work yourself and run again, or pass --worker.".into(),
        Breaker => "No edit was lost. `kova log` lists the attempts. Run again to retry.".into(),
        Limit => format!("`[run]` in {} sets the limits.", UserConfig::format_path()),
        _ => return None,
    })
}

fn render_done(out: &mut StyledText, task: &ClosedTask, status: &StatusReport) {
    out.add(SUCCESS, "done: ").add_line(PLAIN, get_first_line(&task.task));
    render_waiver(out, task.red.as_ref());
    match status.steps.iter().find(|step| step.name == SHIP_STEP).map(|step| step.state) {
        Some(StepStatus::Passed) => out.add_line(PLAIN, "It is committed, and not pushed."),
        Some(StepStatus::Pending) => out.add_line(PLAIN, "`kova run` commits it."),
        _ => out.add_line(PLAIN, format!("Commit the change together with {}.", task.plan)),
    };
}
