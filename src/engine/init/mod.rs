//! `kova init`: detects the project's toolchain and writes the initial config.

mod suggested_rules;
mod template;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::atomic_file;
use crate::config::PROJECT_CONFIG_PATH;
use crate::repo::{Repo, RepoLocation};
use crate::toolchain::{ProjectFiles, Toolchain, ToolchainStep, detect_toolchains};

const IGNORE_PATH: &str = ".kova/.gitignore";
const IGNORE_RULES: &str = "# Each clone and worktree keeps its own state.\n*\n!.gitignore\n!config.toml\n!/packs/\n!/packs/**\n";

#[derive(Debug, Default, Serialize)]
pub struct InitReport {
    pub root: PathBuf,
    /// False if a config already existed. It is not modified.
    pub created: bool,
    pub toolchain: Option<&'static str>,
    pub checks: Vec<ToolchainStep>,
    /// Remaining manual steps.
    pub notes: Vec<String>,
}

pub fn init_project(directory: &Path, with_gates: bool) -> Result<InitReport> {
    let files = find_project(directory)?;
    let root = files.repo.root().to_owned();
    create_if_missing(&root.join(IGNORE_PATH), IGNORE_RULES)?;
    let mut toolchains = detect_toolchains(&files).into_iter();
    let toolchain = toolchains.next();
    let text = template::render_config(toolchain.as_ref(), with_gates)
        + &suggested_rules::render_rules(&files);
    let created = create_if_missing(&root.join(PROJECT_CONFIG_PATH), &text)?;
    let mut report = InitReport { root, created, ..InitReport::default() };
    match toolchain {
        _ if !created => {}
        None => report.notes.push(format!(
            "found no test command: fill in [checks.test] and [tests] in {PROJECT_CONFIG_PATH}"
        )),
        Some(toolchain) => {
            report.notes.extend(check_output_ignored(&files.repo, &toolchain)?);
            for Toolchain { name, .. } in toolchains {
                let note = format!("also found {name} tests, which this config does not run");
                report.notes.push(note);
            }
            (report.toolchain, report.checks) = (Some(toolchain.name), toolchain.steps);
        }
    }
    Ok(report)
}

/// Finds the project that already has `.kova`, or else the outermost ancestor of `directory` that
/// has tests. A workspace thus takes precedence over its member, and a monorepo can be split.
fn find_project(directory: &Path) -> Result<ProjectFiles> {
    let location = RepoLocation::discover(directory)?;
    let top_level = ProjectFiles::new(Repo::new(location.clone()))?;
    if top_level.repo.kova_directory().is_dir() || !detect_toolchains(&top_level).is_empty() {
        return Ok(top_level);
    }
    let directory = fs::canonicalize(directory)?;
    let roots: Vec<_> = directory.ancestors().take_while(|path| *path != location.root).collect();
    for root in roots.into_iter().rev() {
        let repo = Repo::new(RepoLocation { root: root.to_owned(), ..location.clone() });
        let files = ProjectFiles::new(repo)?;
        if !detect_toolchains(&files).is_empty() {
            return Ok(files);
        }
    }
    Ok(top_level)
}

/// Returns a note if the build output is not ignored, because no check could produce a receipt.
fn check_output_ignored(repo: &Repo, toolchain: &Toolchain) -> Result<Option<String>> {
    let Some(directory) = toolchain.output_directory else { return Ok(None) };
    let command = repo.build_command(["check-ignore", "--no-index", directory])?;
    let ignored = command.env("GIT_LITERAL_PATHSPECS", "0").read_optional_line()?;
    Ok(ignored.is_none().then(|| format!("add {directory} to .gitignore: the checks write there")))
}

/// Creates `path` atomically. Returns false if it already exists.
fn create_if_missing(path: &Path, text: &str) -> Result<bool> {
    if path.symlink_metadata().is_ok() {
        return Ok(false);
    }
    atomic_file::create_new(path, text.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(true)
}
