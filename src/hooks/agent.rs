//! Coding agent hook handlers. They give early feedback, and `kova check` is the enforcement,
//! because a shell command can write any file.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};

pub use super::agent_settings::{install_hooks, uninstall_hooks};

use super::agent_settings::is_protected_file;
use super::user_commands::{find_user_command, split_shell_words};
use crate::agents::{Agent, FileEdit, HookEvent, HookPayload, HookResponse, ToolEffects};
use crate::config::{PROJECT_CONFIG_PATH, ProjectConfig};
use crate::engine::Engine;
use crate::engine::check::run_checks;
use crate::engine::edit_guard::check_edit;
use crate::engine::run::describe_phase_work;
use crate::engine::status::get_status;
use crate::knowledge::ProjectKnowledge;
use crate::pipeline::Status;
use crate::plan::Plan;
use crate::repo::Repo;
use crate::report::StatusReport;
use crate::report::terminal::{PLAIN, StyledText, render_report};
use crate::text::truncate_with_marker;
use crate::{ExitKind, JobLimit, KovaError, Limit, Progress};

const MALFORMED_INPUT: &str = "the hook's input is malformed";

/// Agents accept at most 10,000 characters.
const MAX_CONTEXT_BYTES: usize = 9_800;
const MAX_TASK_BYTES: usize = 1_500;
const MAX_PLAN_BYTES: usize = 5_000;
const TRUNCATION_MARKER: &str = " [cut here]";

/// Never returns an error, because agents treat a failed hook as approval.
pub fn handle_event(
    agent: &dyn Agent,
    current_directory: &Path,
    input: impl Read,
    job_limit: JobLimit,
    progress: &dyn Progress,
) -> HookResponse {
    let payload = Limit::HOOK.read(input).context("cannot read the hook's input");
    let payload = payload.and_then(|text| agent.parse_hook_payload(&text).context(MALFORMED_INPUT));
    let HookPayload { working_directory, event } = match payload {
        Ok(payload) => payload,
        Err(error) => return deny_if_task_open(current_directory, &error, progress),
    };
    let directory = working_directory.as_deref().unwrap_or(current_directory);
    let response = match event {
        HookEvent::PreToolUse(Ok(effects)) => {
            return check_tool_call(agent, effects, directory, progress)
                .unwrap_or_else(|error| HookResponse::Deny(KovaError::from_error(&error)));
        }
        HookEvent::PreToolUse(Err(error)) => {
            return deny_if_task_open(directory, &error.context(MALFORMED_INPUT), progress);
        }
        HookEvent::SessionStart => {
            open_project(directory, progress).map(|engine| build_session_context(&engine))
        }
        HookEvent::Stop { was_blocked } => open_project(directory, progress)
            .map(|engine| handle_stop(&engine.with_job_limit(job_limit), was_blocked)),
        HookEvent::Other => None,
    };
    let response = response.unwrap_or(Ok(HookResponse::NoOutput));
    response.unwrap_or_else(|error| HookResponse::Notice(format!("kova: {error:#}")))
}

fn open_project<'a>(directory: &Path, progress: &'a dyn Progress) -> Option<Engine<'a>> {
    Engine::open(directory.ancestors().find(|path| path.is_dir())?, progress).ok()
}

/// Returns true if the state is unreadable, because it may contain a task.
fn is_task_open(directory: &Path, progress: &dyn Progress) -> bool {
    open_project(directory, progress)
        .is_some_and(|engine| engine.read_stored_state().map_or(true, |state| state.task.is_some()))
}

fn deny_if_task_open(
    directory: &Path,
    error: &anyhow::Error,
    progress: &dyn Progress,
) -> HookResponse {
    match is_task_open(directory, progress) {
        true => HookResponse::Deny(KovaError::from_error(error)),
        false => HookResponse::NoOutput,
    }
}

fn check_tool_call(
    agent: &dyn Agent,
    ToolEffects { edits, command }: ToolEffects,
    directory: &Path,
    progress: &dyn Progress,
) -> Result<HookResponse> {
    for edit in &edits {
        let (path, file) = (directory.join(&edit.path), edit.resolve_path(directory));
        let is_protected = is_protected_file(&path) || is_protected_file(&file);
        if is_protected && is_task_open(directory, progress) {
            let message = format!("{} contains the settings of kova or its hooks", edit.path);
            let error = KovaError::refused(message).hint("ask the user to make this change");
            return Ok(HookResponse::Deny(error));
        }
        if let Some(error) = check_file_edit(edit, &file, directory, progress)? {
            return Ok(HookResponse::Deny(error));
        }
    }
    let script = command.unwrap_or_default();
    if let Some(command) = find_user_command(&script)
        && (is_task_open(directory, progress) || can_reach_task(&script, directory, progress))
    {
        return Ok(agent.request_approval(format!("`{command}` requires the user's approval")));
    }
    Ok(HookResponse::NoOutput)
}

/// Whether a task is open in a project under `directory`, or in a directory that `script` names.
fn can_reach_task(script: &str, directory: &Path, progress: &dyn Progress) -> bool {
    let roots =
        Repo::discover(directory).and_then(|repo| repo.list_project_roots(PROJECT_CONFIG_PATH));
    let parent = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
    let projects = roots.into_iter().flatten().filter(|root| root.starts_with(&parent));
    let arguments = split_shell_words(script).into_iter().map(|word| directory.join(word));
    let paths: BTreeSet<_> = projects.chain(arguments.filter(|path| path.is_dir())).collect();
    paths.iter().any(|path| is_task_open(path, progress))
}

/// Checks `edit` in the project of `file`, and in that of `directory`, which may enclose it.
fn check_file_edit(
    edit: &FileEdit,
    file: &Path,
    directory: &Path,
    progress: &dyn Progress,
) -> Result<Option<KovaError>> {
    let mut engines: Vec<_> =
        [file, directory].iter().filter_map(|path| open_project(path, progress)).collect();
    engines.dedup_by(|left, right| left.repo().root() == right.repo().root());
    for engine in engines {
        if let Ok(path) = file.strip_prefix(engine.repo().root())
            && let Some(error) =
                check_edit(&engine, &path.to_string_lossy(), |old| edit.apply_to_text(old))?
        {
            return Ok(Some(error));
        }
    }
    Ok(None)
}

/// Blocks the stop only once, so that an agent that cannot fix the failure does not loop forever.
fn handle_stop(engine: &Engine, was_blocked: bool) -> Result<HookResponse> {
    let StatusReport { task, phase, status, stale, .. } = get_status(engine, false)?;
    let has_passed = status == Status::ReadyToAdvance && !stale;
    if task.is_none() || has_passed || engine.load_state()?.is_running() {
        return Ok(HookResponse::NoOutput);
    }
    let report = run_checks(engine, &[], false)?;
    let failures = report.checks.iter().filter(|check| !check.is_pass());
    let names = failures.map(|check| check.name.as_str()).collect::<Vec<_>>().join(", ");
    Ok(match report.get_exit_kind() {
        ExitKind::Success => HookResponse::NoOutput,
        ExitKind::Rejected if !was_blocked => {
            let mut reason = StyledText::default();
            reason.add_line(PLAIN, "kova check fails. Fix this, or tell the user why you cannot.");
            render_report(&mut reason, &report);
            HookResponse::BlockStop(reason.to_plain_text())
        }
        _ => HookResponse::Notice(format!(
            "kova: {phase} has not passed ({names}); see `kova status`"
        )),
    })
}

/// Describes the open task to an agent when its session starts, and again after compaction.
fn build_session_context(engine: &Engine) -> Result<HookResponse> {
    let state = engine.load_state()?;
    let Some(task) = &state.task else { return Ok(HookResponse::NoOutput) };
    let (phase, status, path) = (state.phase, state.status, &task.plan);
    let config = ProjectConfig::parse(&task.frozen.config.text)?;
    let plan = task.frozen.plan.as_ref().and_then(|plan| Plan::parse(&plan.text).ok());
    let is_waived = plan.as_ref().is_some_and(|plan| plan.waiver().is_some());
    let mut text = format!(
        "This project is changed through kova, and a task is open.\n\
         Task: {}\nPhase: {phase} ({status})\nPlan: {path}\n\n{}\n\
         Run `kova check` to see whether the phase passes. `kova advance`, `back`, `amend`, `sign` \
         and `abort` are the user's: when the phase passes, or the plan or a frozen test is \
         wrong, stop and say so. Never edit .kova or the hooks' settings.\n",
        truncate_with_marker(&task.text, MAX_TASK_BYTES, TRUNCATION_MARKER),
        describe_phase_work(phase, path, is_waived, &config),
    );
    if let (Some(plan), Some(frozen)) = (plan, &task.frozen.plan) {
        text += &format!("You may change: {}\n", plan.list_change_paths().join(", "));
        let plan_text = truncate_with_marker(&frozen.text, MAX_PLAN_BYTES, TRUNCATION_MARKER);
        text += &format!("\nThe plan:\n\n{plan_text}\n");
    }
    let knowledge = ProjectKnowledge::load_for_task(engine.repo().root(), &config, &task.text)?;
    text += &knowledge.to_prompt_text();
    let text = truncate_with_marker(&text, MAX_CONTEXT_BYTES, TRUNCATION_MARKER);
    Ok(HookResponse::Context(text.into_owned()))
}
