//! Git hook handlers. Each runs for every project in the work tree.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

pub use super::git_scripts::{HOOK_NAMES, install_hooks, uninstall_hooks};

use crate::engine::push::{RefUpdate, check_push};
use crate::engine::staged::{check_commit, list_trailers};
use crate::engine::{DRAFT_VARIABLE, Engine};
use crate::repo::Repo;
use crate::report::CheckReport;
use crate::{JobLimit, KovaError, Progress, config};

/// A hook's result for one project.
#[derive(Serialize)]
pub struct GitHookReport {
    /// Relative to the root of the work tree.
    pub project: PathBuf,
    #[serde(flatten)]
    pub report: CheckReport,
}

pub fn run_pre_commit(
    directory: &Path,
    job_limit: JobLimit,
    progress: &dyn Progress,
) -> Result<Vec<GitHookReport>> {
    check_projects(directory, job_limit, progress, check_commit)
}

/// Adds the plan trailers to the commit message in `file`.
pub fn run_commit_msg(directory: &Path, file: &Path, progress: &dyn Progress) -> Result<()> {
    for engine in open_projects(directory, progress)? {
        engine.repo().add_trailers(file, &list_trailers(&engine)?)?;
    }
    Ok(())
}

/// `input` is the hook's stdin, to which git writes one line per ref.
pub fn run_pre_push(
    directory: &Path,
    input: &str,
    job_limit: JobLimit,
    progress: &dyn Progress,
) -> Result<Vec<GitHookReport>> {
    let lines = input.lines().map(str::trim_end).filter(|line| !line.is_empty());
    let mut updates =
        lines.filter_map(|line| parse_push_line(line).transpose()).collect::<Result<Vec<_>>>()?;
    // The pre-commit framework consumes stdin, and sets these variables instead.
    if input.is_empty()
        && let Ok(tip) = env::var("PRE_COMMIT_TO_REF").or(env::var("PRE_COMMIT_LOCAL_BRANCH"))
    {
        updates.push(RefUpdate { tip, replaces: env::var("PRE_COMMIT_FROM_REF").ok() });
    }
    let is_draft =
        env::var(DRAFT_VARIABLE).is_ok_and(|value| !["", "0", "false"].contains(&&*value));
    check_projects(directory, job_limit, progress, |engine| check_push(engine, &updates, is_draft))
}

/// Returns `None` for a deleted ref. A malformed line is an error, since it could hide any push.
fn parse_push_line(line: &str) -> Result<Option<RefUpdate>> {
    let is_id =
        |id: &str| [40, 64].contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let parse_id = |id: &str| id.contains(|digit| digit != '0').then(|| id.to_owned());
    match line.rsplitn(4, ' ').collect::<Vec<_>>()[..] {
        [replaces, _, tip, _] if is_id(replaces) && is_id(tip) => {
            Ok(parse_id(tip).map(|tip| RefUpdate { tip, replaces: parse_id(replaces) }))
        }
        _ => {
            let message = format!("`{line:.200}` is not a line of git's pre-push input");
            Err(KovaError::usage(message).hint("forward git's stdin to the hook unchanged").into())
        }
    }
}

fn check_projects(
    directory: &Path,
    job_limit: JobLimit,
    progress: &dyn Progress,
    check: impl Fn(&Engine) -> Result<CheckReport>,
) -> Result<Vec<GitHookReport>> {
    let create_report = |engine: Engine| {
        let project = engine.repo().location().prefix().to_owned();
        Ok(GitHookReport { project, report: check(&engine.with_job_limit(job_limit))? })
    };
    open_projects(directory, progress)?.into_iter().map(create_report).collect()
}

fn open_projects<'a>(directory: &Path, progress: &'a dyn Progress) -> Result<Vec<Engine<'a>>> {
    // Hooks also run where there is no work tree, as for a push from a bare repository.
    let Ok(repo) = Repo::discover(directory) else { return Ok(Vec::new()) };
    let roots = repo.list_project_roots(config::PROJECT_CONFIG_PATH)?;
    roots.iter().map(|root| Engine::open(root, progress)).collect()
}
