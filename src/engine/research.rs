//! `kova research`: opens a task, and creates its plan from a model, a file or the file ranking.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

use super::check::check_phase;
use super::retrospectives::read_retrospectives;
use super::routing::{apply_route, choose_route, revise_route};
use super::{Engine, RunGuard};
use crate::config::{ProjectConfig, RecipeRegistry};
use crate::knowledge::{ModelWithKnowledge, ProjectKnowledge};
use crate::model::{self, Model};
use crate::pipeline::{
    Confidence, Event, NextCommand, PlanSource, RecipeKind, ResearchOutcome, State, Task,
    TaskOrigin, transitions,
};
use crate::report::{CheckReport, Details};
use crate::research::{self, AcceptedPlan, ResearchRequest};
use crate::{KovaError, Limit, plan};

/// The requested source of the plan.
pub enum PlanRequest {
    Model,
    File(PathBuf),
    Draft,
    /// A minimal plan that lists only the files to change.
    FileList(Vec<PathBuf>),
    /// A plan from an external agent, already accepted by the research tools.
    Agent {
        submission: AcceptedPlan,
        tool_calls: u32,
    },
}

/// A `PlanRequest` that was validated before the task is opened.
enum PlanInput {
    Model(Box<dyn Model>),
    /// `path` is `None` if the file is outside the project.
    File {
        text: String,
        path: Option<String>,
    },
    Draft,
    /// Each path relative to the project root, and whether it exists.
    FileList(Vec<(String, bool)>),
    Agent {
        submission: AcceptedPlan,
        tool_calls: u32,
    },
}

/// Removes a byte order mark and surrounding whitespace, and normalizes line endings.
pub(super) fn normalize_task_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim().replace("\r\n", "\n").replace('\r', "\n")
}

pub(super) fn parse_task_text(text: &str) -> Result<String> {
    Limit::TASK.check_size(text).context(KovaError::usage("invalid task"))?;
    let error = KovaError::usage("the task is empty").hint(NextCommand::Research.to_string());
    Some(normalize_task_text(text)).filter(|text| !text.is_empty()).ok_or_else(|| error.into())
}

pub fn research_task(
    engine: &Engine,
    text: &str,
    request: PlanRequest,
    recipe: Option<&str>,
) -> Result<CheckReport> {
    // A usage error takes precedence over a busy project.
    let text = parse_task_text(text)?;
    let (guard, state) = engine.acquire_run_lock()?;
    run_research(&guard, &state, text, request, recipe)
}

/// `text` is the result of `parse_task_text`.
pub(super) fn run_research(
    guard: &RunGuard,
    state: &State,
    text: String,
    request: PlanRequest,
    recipe: Option<&str>,
) -> Result<CheckReport> {
    transitions::require_research_phase(state)?;
    let (config, _) = guard.load_effective_config(state)?;
    let registry = RecipeRegistry::from_config(&config.parsed);
    let decision = choose_route(guard, &registry, &text, recipe, state.task.as_ref())?;
    if decision.route.base == RecipeKind::Trivial && matches!(request, PlanRequest::Model) {
        let hint = "kova research --recipe trivial \"what you want done\" --files PATH";
        return Err(KovaError::usage("the trivial recipe requires --files").hint(hint).into());
    }
    let (input, source) = resolve_request(guard, request)?;
    let origin = TaskOrigin {
        plan: choose_plan_path(guard, &text, &input, state),
        base: guard.repo.create_snapshot()?,
        head: guard.repo.resolve_head()?,
        reflog: guard.repo.read_reflog_mark()?,
        config: config.frozen,
    };
    guard.apply_transition(|state| transitions::start_research(state, &text, source, origin))?;
    let state = apply_route(guard, decision)?;
    let task = transitions::require_open_task(&state)?;
    guard.fail_run_on_error(|| write_plan(guard, task, &config.parsed, input))?;
    if source != PlanSource::Draft {
        revise_route(guard, &registry)?;
    }
    let report = check_phase(guard, &guard.load_state()?, false)?;
    Ok(CheckReport { details: Details::Research { source }, ..report })
}

fn resolve_request(engine: &Engine, request: PlanRequest) -> Result<(PlanInput, PlanSource)> {
    Ok(match request {
        PlanRequest::Model => {
            let settings = engine.load_user_config()?.get_model_settings(None)?;
            (PlanInput::Model(model::connect(&settings)?), PlanSource::Model)
        }
        PlanRequest::Draft => (PlanInput::Draft, PlanSource::Draft),
        PlanRequest::FileList(files) => {
            let files = files.iter().map(|file| resolve_listed_file(engine, file));
            (PlanInput::FileList(files.collect::<Result<_>>()?), PlanSource::Draft)
        }
        PlanRequest::Agent { submission, tool_calls } => {
            (PlanInput::Agent { submission, tool_calls }, PlanSource::Agent)
        }
        PlanRequest::File(file) => {
            let error = KovaError::usage(format!("cannot read the plan {}", file.display()));
            let text = Limit::PLAN.read_file(&file).context(error)?;
            let file = fs::canonicalize(&file).unwrap_or(file);
            let path = file.strip_prefix(engine.repo.root()).ok().and_then(Path::to_str);
            (PlanInput::File { text, path: path.map(str::to_owned) }, PlanSource::File)
        }
    })
}

/// `file` is relative to the current directory, and may not exist yet.
fn resolve_listed_file(engine: &Engine, file: &Path) -> Result<(String, bool)> {
    let mut absolute = std::env::current_dir()?;
    for component in file.components() {
        match component {
            Component::ParentDir => _ = absolute.pop(),
            component => absolute.push(component),
        }
    }
    let error = KovaError::usage(format!("{} is not a file in the project", file.display()));
    let path = absolute.strip_prefix(engine.repo.root()).ok();
    let path = path.filter(|path| path.file_name().is_some()).ok_or(error)?;
    let path: PathBuf = path.components().collect();
    Ok((path.display().to_string(), absolute.symlink_metadata().is_ok()))
}

/// Returns the path of `input` if it is already in the plan directory, or else an unused path.
fn choose_plan_path(engine: &Engine, text: &str, input: &PlanInput, state: &State) -> String {
    if let PlanInput::File { path: Some(path), .. } = input
        && plan::parse_name(path).is_some()
    {
        return path.clone();
    }
    let name = plan::generate_name(text);
    let is_taken = |path: &String| {
        engine.repo.root().join(path).symlink_metadata().is_ok()
            || state.closed.iter().any(|task| task.plan == *path && task.verified_tree.is_some())
    };
    let numbered = (2..).map(|number| plan::format_path(&format!("{name}-{number}")));
    let mut candidates = std::iter::once(plan::format_path(&name)).chain(numbered);
    candidates.find(|path| !is_taken(path)).unwrap_or_default()
}

fn write_plan(
    engine: &Engine,
    task: &Task,
    config: &ProjectConfig,
    input: PlanInput,
) -> Result<()> {
    let request = ResearchRequest {
        repo: &engine.repo,
        base: &task.base,
        task: &task.text,
        retrospectives: &read_retrospectives(engine, config, &task.plan),
        settings: &config.research,
        progress: engine.progress,
    };
    let log_outcome = |outcome, turns, tool_calls| {
        engine.append_events(&[Event::ResearchFinished { outcome, turns, tool_calls }])
    };
    let is_generated = !matches!(input, PlanInput::File { .. });
    let (text, confidence, adopted_from) = match input {
        PlanInput::FileList(files) => {
            (research::render_plan_for_files(&task.text, &files), Confidence::Low, None)
        }
        PlanInput::File { text, path } => (text, Confidence::Low, path),
        PlanInput::Draft => (research::render_draft_plan(&request)?, Confidence::Low, None),
        PlanInput::Agent { submission, tool_calls } => {
            log_outcome(ResearchOutcome::Ok, 0, tool_calls)?;
            (submission.plan, submission.confidence, None)
        }
        PlanInput::Model(model) => {
            let knowledge =
                ProjectKnowledge::load_for_task(engine.repo.root(), config, &task.text)?;
            let model = ModelWithKnowledge::new(&*model, &knowledge);
            let result = research::run_research(&request, &model);
            if let Some(prefix_use) = model.get_prefix_use() {
                let message = format!("the project's goals, rules and packs were {prefix_use}");
                engine.progress.report_message(&message);
            }
            log_outcome(result.outcome, result.turn_count, result.tool_call_count)?;
            (result.plan.map_err(add_recovery_hint)?, result.confidence, None)
        }
    };
    let text = match task.route.base.get_waiver_reason() {
        Some(reason) if is_generated => {
            plan::insert_waiver(plan::strip_tests_section(&text), reason)
        }
        Some(reason) => plan::insert_waiver(&text, reason),
        None => text,
    };
    let path = task.plan.clone();
    engine.write_artifact(&path, "plan", &text).with_context(|| format!("cannot write {path}"))?;
    engine.append_events(&[Event::PlanWritten { path, confidence, adopted_from }])
}

fn add_recovery_hint(error: KovaError) -> KovaError {
    let original_hint = error.hint.as_ref().map(|hint| format!("{hint}\n")).unwrap_or_default();
    error.hint(format!(
        "{original_hint}the task stays open: run `kova research` again, or continue without a \
         model by adding --draft or --plan FILE"
    ))
}
