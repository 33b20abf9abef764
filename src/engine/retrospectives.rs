//! Reads the retrospective notes of earlier tasks, for use in prompts.

use std::cmp::Reverse;

use super::Engine;
use crate::config::{ProjectConfig, RecipeRegistry};
use crate::text::truncate_with_marker;

const STEP_NAME: &str = "retrospective";
const MAX_RETROSPECTIVES: usize = 3;
const MAX_RETROSPECTIVE_BYTES: usize = 1000;

/// Returns the newest retrospectives as prompt text, excluding the one for `current_plan`.
pub fn read_retrospectives(engine: &Engine, config: &ProjectConfig, current_plan: &str) -> String {
    let steps = RecipeRegistry::from_config(config).to_catalog().steps;
    let Some(step) = steps.iter().find(|step| step.name == STEP_NAME) else { return String::new() };
    let mut paths: Vec<_> =
        engine.list_plan_files().filter_map(|name| step.get_note_path(&name)).collect();
    paths.retain(|path| Some(path) != step.get_note_path(current_plan).as_ref());
    let read_mtime = |path: &str| engine.repo.root().join(path).metadata().ok()?.modified().ok();
    paths.sort_by_cached_key(|path| Reverse(read_mtime(path)));
    let render_note = |path: &String| {
        let text = engine.read_artifact(path)?;
        let text = truncate_with_marker(&text, MAX_RETROSPECTIVE_BYTES, " [cut]");
        Some(format!("A memo from an earlier task, {path}:\n{text}\n\n"))
    };
    paths.iter().filter_map(render_note).take(MAX_RETROSPECTIVES).collect()
}
