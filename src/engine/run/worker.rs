//! Runs a worker in the sandbox, with network access, its allowed paths and a timeout.

use std::collections::BTreeMap;
use std::env;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;

use super::RunDriver;
use super::work_item::WorkItem;
use crate::agents::FILES_ARGUMENT;
use crate::checks::CommandRun;
use crate::config::{AllowedPath, ModelSettings, SandboxSettings, UserConfig, Worker};
use crate::engine::{JOBS_VARIABLE, PHASE_VARIABLE};
use crate::pipeline::{CheckResult, Event, State, Verdict};
use crate::plan::Plan;
use crate::sandbox::{Job, JobOutcome, ProcessExit, Sandbox};
use crate::secrets::{contains_private_key, is_secret_file};
use crate::{JobLimit, KovaError};

/// An agent reads every file argument into its prompt.
const MAX_FILE_ARGUMENTS: usize = 20;

impl RunDriver<'_> {
    pub fn run_worker(
        &self,
        item: WorkItem,
        worker: &Worker,
        tier: Option<&str>,
        prompt: &str,
    ) -> Result<CheckResult> {
        let (repo, user) = (&self.engine.repo, self.resolver.user);
        let model =
            tier.map(|tier| user.get_model_settings(Some(tier))).transpose()?.unwrap_or_default();
        let argv = self.build_arguments(item, worker, &model)?;
        let remaining = self.deadline.saturating_duration_since(Instant::now());
        let job = Job {
            argv: &argv,
            env: &build_environment(item, worker, tier, model, self.engine.job_limit)?,
            network: true,
            timeout: item.get_phase().map_or(worker.timeout, |_| worker.timeout.min(remaining)),
            project_root: repo.root(),
            git_dirs: &repo.location().list_git_dirs(),
            checkout: None,
            extension: None,
        };
        let mut input = tempfile::tempfile()?;
        input.write_all(prompt.as_bytes()).and_then(|()| input.rewind())?;
        let ignore_files = repo.list_hidden_ignore_files()?;
        let before = self.engine.read_stored_state()?;
        self.engine.progress.report_activity(&format!("running worker {}", worker.name), None);
        let outcome = Sandbox::new(&build_sandbox_settings(user, worker)?)?
            .run_job_with_input(&job, input.into())?;
        self.require_intact_state(before, &outcome)?;
        repo.expose_ignore_files(&ignore_files)?;
        Ok(self.to_check_result(item, &worker.name, outcome))
    }

    fn build_arguments(
        &self,
        item: WorkItem,
        worker: &Worker,
        model: &ModelSettings,
    ) -> Result<Vec<String>> {
        let mut argv = worker.argv.clone();
        if let Some(name) = model.name.as_ref().filter(|_| worker.is_preset) {
            argv.extend(["--model".to_owned(), name.clone()]);
        }
        if let Some(index) = argv.iter().position(|argument| argument == FILES_ARGUMENT) {
            let paths = self.list_planned_files(item)?;
            // The `./` prefix prevents a file name from being parsed as an option.
            argv.splice(index..=index, paths.iter().map(|path| format!("./{path}")));
        }
        Ok(argv)
    }

    /// Lists the files that the plan names, and the plan itself unless it is frozen.
    fn list_planned_files(&self, item: WorkItem) -> Result<Vec<String>> {
        let (repo, plan) = (&self.engine.repo, self.engine.read_plan(item.plan));
        let is_editable = item.state.task.as_ref().is_some_and(|task| task.frozen.plan.is_none());
        let tests = plan.as_ref().map(Plan::list_test_paths).unwrap_or_default();
        let is_planned = |path: &String| {
            (is_editable && path == item.plan)
                || tests.contains(path)
                || plan.as_ref().is_some_and(|plan| plan.covers_path(path))
        };
        let mut paths = Vec::new();
        for file in repo.list_files(&repo.create_snapshot()?)? {
            if paths.len() < MAX_FILE_ARGUMENTS
                && file.entry.is_regular()
                && is_planned(&file.path)
                && !is_secret_file(&file.path)
                && !contains_private_key(&repo.read_blob_text(&file.entry)?)
            {
                paths.push(file.path);
            }
        }
        Ok(paths)
    }

    /// Without namespaces a worker can write to `.kova`, so a changed state is reset to `before`.
    fn require_intact_state(&self, before: State, outcome: &JobOutcome) -> Result<()> {
        if self.resolver.exposes_state() && self.engine.read_stored_state()? != before {
            let message = "the worker changed the task's state, which has been restored";
            let event = Event::Repaired { corruption: message.into(), state: Some(before.into()) };
            self.engine.append_events(&[event])?;
            return Err(KovaError::refused(message).hint("kova log").into());
        }
        match &outcome.environment_error {
            Some(error) if outcome.violated_integrity => {
                Err(KovaError::refused(error).hint("kova doctor").into())
            }
            _ => Ok(()),
        }
    }

    fn to_check_result(&self, item: WorkItem, name: &str, outcome: JobOutcome) -> CheckResult {
        let repo = &self.engine.repo;
        let (exit, seconds) = (outcome.exit.clone(), outcome.elapsed.as_secs_f64());
        let run = CommandRun::from_outcome(item.name(), &name, outcome);
        // A step and a check can have the same name.
        let (run, path) = run.save_output_as(repo, &format!("workers/{}", item.name()));
        // An agent that fails often prints the reason and still exits with status 0.
        if let Some(path) = path.filter(|_| !run.output.is_empty()) {
            self.engine.progress.report_message(&format!("the output of {name} is in {path}"));
        }
        let fix = match exit {
            ProcessExit::Exited(0) => {
                let summary = format!("`{name}` finished in {seconds:.1}s");
                return item.create_result(Verdict::Pass, summary);
            }
            ProcessExit::TimedOut => "if it needs longer, raise `timeout`",
            ProcessExit::NotStarted(_) => "install it, or fix --worker or `run`",
            _ => return run.result,
        };
        run.result.hint(format!("{fix} in [workers.NAME] of {}", UserConfig::format_path()))
    }
}

fn build_environment(
    item: WorkItem,
    worker: &Worker,
    tier: Option<&str>,
    model: ModelSettings,
    job_limit: JobLimit,
) -> Result<BTreeMap<String, String>> {
    // kova's directory is appended, so that it shadows none of the user's programs.
    let kova_directory = env::current_exe()?.with_file_name("");
    let user_path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(env::split_paths(&user_path).chain([kova_directory]))?;
    let variables = [
        ("PATH", path.into_string().ok()),
        (PHASE_VARIABLE, Some(item.get_phase().map_or("end".into(), |phase| phase.to_string()))),
        (JOBS_VARIABLE, Some(job_limit.resolve().to_string())),
        ("KOVA_PLAN", Some(item.plan.to_owned())),
        ("KOVA_STEP", item.step.map(|(step, _)| step.name.clone())),
        ("KOVA_NOTE", item.get_note_path()),
        ("KOVA_TIER", tier.map(str::to_owned)),
        ("KOVA_MODEL", model.name),
        ("KOVA_MODEL_URL", model.url),
    ];
    let defined = variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    Ok(defined.chain(worker.env.clone()).collect())
}

/// Extends the checks' allowed paths with the worker's, and with the files in its `argv`.
fn build_sandbox_settings(user: &UserConfig, worker: &Worker) -> Result<SandboxSettings> {
    let mut settings = user.sandbox().clone();
    let paths = worker.argv.iter().map(PathBuf::from).filter(|path| path.is_absolute());
    let files = paths.filter(|path| !path.starts_with("/dev") && path.is_file());
    settings.allow.read.extend(files.chain([env::current_exe()?]).map(AllowedPath));
    settings.allow.read.extend(worker.allow.read.clone());
    settings.allow.write.extend(worker.allow.write.clone());
    settings.allow.env.extend(worker.allow.env.clone());
    Ok(settings)
}
