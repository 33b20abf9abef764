//! A status report as text for the terminal.

use std::cmp::Ordering;

use super::{BOLD, DIM, ERROR, PLAIN, SUCCESS, StyledText, WARNING};
use crate::pipeline::{Baseline, ClosedTask, Phase, RecipeKind, RedProof, Status, StepStatus};
use crate::report::{PlanEntry, StatusReport, StepEntry};
use crate::text::get_first_line;

pub fn render_status(out: &mut StyledText, status: &StatusReport) {
    render_phases(out, status);
    render_task(out.add_newline(), status);
    render_steps(out, &status.steps);
    if let Some(plans) = &status.plans {
        render_plans(out, plans);
    }
    render_next_step(out.add_newline(), status);
}

/// Renders the four phases, with the current phase marked.
pub fn render_phases(out: &mut StyledText, status: &StatusReport) {
    for phase in Phase::ALL {
        match phase.cmp(&status.phase) {
            Ordering::Less => out.add(SUCCESS, "✓ ").add(PLAIN, phase),
            Ordering::Equal => out.add(BOLD, format!("● {phase}")),
            Ordering::Greater => out.add(DIM, format!("○ {phase}")),
        };
        if phase.next().is_some() {
            out.add(DIM, " ── ");
        }
    }
    out.add_newline();
}

pub fn render_next_step(out: &mut StyledText, status: &StatusReport) {
    let is_waived = matches!(status.red, Some(RedProof::Waived { .. }));
    let instruction = match status.phase {
        _ if status.task.is_none() || status.status != Status::Idle || status.stale => None,
        Phase::Research | Phase::Verification => None,
        Phase::Scaffolding => {
            Some("Write the tests, and any stubs that they need to build and fail.")
        }
        Phase::Implementation if is_waived => Some("Make the change, and keep the tests passing."),
        Phase::Implementation => Some("Write the code that makes the tests pass."),
    };
    if let Some(instruction) = instruction {
        out.add_line(PLAIN, instruction);
    }
    out.add_next_command(&status.next);
}

pub fn render_status_summary(out: &mut StyledText, status: &StatusReport) {
    render_status_name(out.add(BOLD, status.phase).add(PLAIN, ": "), status);
    render_waiver(out, status.red.as_ref());
    render_next_step(out, status);
}

pub fn render_waiver(out: &mut StyledText, red: Option<&RedProof>) {
    if let Some(waived @ RedProof::Waived { .. }) = red {
        out.add_line(WARNING, waived);
    }
}

fn render_status_name(out: &mut StyledText, StatusReport { status, stale, .. }: &StatusReport) {
    match status {
        Status::ReadyToAdvance if *stale => out.add_line(WARNING, "ready_to_advance, but stale"),
        Status::ReadyToAdvance => out.add_line(SUCCESS, status),
        Status::Failed => out.add_line(ERROR, status),
        Status::Idle | Status::Working | Status::Checking => out.add_line(PLAIN, status),
    };
}

fn render_task(out: &mut StyledText, status: &StatusReport) {
    let (Some(task), Some(plan)) = (&status.task, &status.plan) else {
        out.add(DIM, "task    ").add_line(PLAIN, "none is open");
        render_status_name(out.add(DIM, "status  "), status);
        if let Some(ClosedTask { task, outcome, red, .. }) = &status.last {
            out.add(DIM, "last    ")
                .add_line(PLAIN, format!("{} ({outcome})", get_first_line(task)));
            render_red_proof(out, red.as_ref());
        }
        return;
    };
    out.add(DIM, "task    ").add_line(BOLD, get_first_line(task));
    out.add(DIM, "plan    ").add_line(PLAIN, plan);
    let default_recipe = RecipeKind::default().to_string();
    if let Some(recipe) = status.recipe.as_ref().filter(|recipe| **recipe != default_recipe) {
        out.add(DIM, "recipe  ").add_line(PLAIN, recipe);
    }
    render_status_name(out.add(DIM, "status  "), status);
    if status.baseline == Some(Baseline::Failing) {
        out.add(DIM, "base    ").add_line(WARNING, "its tests were already failing");
    }
    render_red_proof(out, status.red.as_ref());
    if status.stale {
        out.add_newline()
            .add_line(WARNING, "Stale: these files have changed:")
            .add_evidence(&status.changed);
    }
    if !status.failing.is_empty() {
        out.add_newline().add_results(&status.failing);
    }
}

fn render_steps(out: &mut StyledText, steps: &[StepEntry]) {
    let Some(width) = steps.iter().map(|step| step.name.chars().count()).max() else { return };
    out.add_newline().add_line(BOLD, "Steps");
    for StepEntry { name, stage, state } in steps {
        let (style, mark) = match state {
            StepStatus::Passed => (SUCCESS, "✓"),
            StepStatus::Skipped => (WARNING, "–"),
            StepStatus::Pending => (DIM, "○"),
        };
        out.add(style, format!("  {mark} ")).add(PLAIN, format!("{name:width$}  {state:7}  "));
        out.add_line(DIM, stage);
    }
}

fn render_red_proof(out: &mut StyledText, red: Option<&RedProof>) {
    if let Some(red) = red {
        let style = if matches!(red, RedProof::Waived { .. }) { WARNING } else { PLAIN };
        out.add(DIM, "red     ").add_line(style, red);
    }
}

fn render_plans(out: &mut StyledText, plans: &[PlanEntry]) {
    out.add_newline().add_line(BOLD, if plans.is_empty() { "No plans yet." } else { "Plans" });
    for PlanEntry { path, open, outcome, red } in plans {
        let outcome = outcome.map(|outcome| outcome.to_string()).unwrap_or_default();
        out.add(PLAIN, format!("  {:8} {path}", if *open { "open" } else { &outcome }));
        if let Some(RedProof::Waived { .. }) = red {
            out.add(WARNING, "  no red proof");
        }
        out.add_newline();
    }
}
