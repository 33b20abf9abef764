//! Logic shared by the commit and push hooks, which check a git tree instead of the working tree.

use anyhow::Result;

use super::Engine;
use super::artifacts::Artifact;
use crate::checks::{CheckInputs, Evaluation, Selection, evaluate_checks};
use crate::config::{self, ProjectConfig};
use crate::pipeline::{Phase, State, Status, TreeId};

/// Evaluates `selection` on `tree`. Only commands require a snapshot and the user config.
pub fn evaluate_tree<'a>(
    engine: &'a Engine,
    state: &'a State,
    config: &Artifact<ProjectConfig>,
    tree: &TreeId,
    selection: Selection,
    mut inputs: CheckInputs<'a>,
) -> Result<Evaluation> {
    inputs.task = state.task.as_ref();
    if selection.has_commands() {
        let working_tree = engine.repo.create_snapshot()?;
        let content = engine.repo.to_content_tree(tree, &working_tree)?;
        let finished_task = state.closed.iter().find(|task| {
            !inputs.fresh
                && task.verified_tree.as_ref() == Some(&content)
                && task.config == config.frozen.id
        });
        inputs.proven_by = finished_task.map(|task| task.plan.as_str());
        (inputs.working_tree, inputs.target_tree) = (Some(working_tree), Some(content));
        inputs.user = engine.load_user_config()?;
    }
    evaluate_checks(selection, &inputs)
}

/// On a branch from before `kova init`, `.kova` exists and its config does not.
pub fn is_unconfigured(engine: &Engine, state: &State) -> bool {
    state.task.is_none()
        && engine.repo.root().join(config::PROJECT_CONFIG_PATH).symlink_metadata().is_err()
}

pub fn may_tests_fail(state: &State) -> bool {
    match state.phase {
        Phase::Research | Phase::Verification => false,
        Phase::Scaffolding => true,
        Phase::Implementation => state.status != Status::ReadyToAdvance,
    }
}

pub fn format_trailer(engine: &Engine, plan: &str) -> String {
    format!("Kova-Plan: {}", engine.repo.location().prefix().join(plan).display())
}
