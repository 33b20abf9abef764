//! Reads and writes a task's files: its config, plan, notes and diff.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::Engine;
use crate::checks::PlanFile;
use crate::config::{PROJECT_CONFIG_PATH, ProjectConfig, RuleSettings};
use crate::paths::RESERVED_DIRECTORIES;
use crate::pipeline::{Event, FrozenFile, NextCommand, RuleVersion, State, Task, TreeId};
use crate::plan::{PLAN_DIRECTORY, Plan, PlanError, PlanErrorKind};
use crate::repo::{FileChange, FileChangeKind};
use crate::{KovaError, Limit, atomic_file};

/// A parsed file, and the form in which it would be frozen.
#[derive(Clone)]
pub struct Artifact<T> {
    pub parsed: T,
    pub frozen: FrozenFile,
}

type PlanResult = Result<Artifact<Plan>, Vec<PlanError>>;

impl Engine<'_> {
    pub(super) fn load_config(&self) -> Result<Artifact<ProjectConfig>> {
        let error = KovaError::usage(format!("cannot read {PROJECT_CONFIG_PATH}"))
            .hint("restore it as UTF-8 text, or write a new one with: kova init");
        let path = self.repo.root().join(PROJECT_CONFIG_PATH);
        parse_config(Limit::CONFIG.read_file(path).context(error)?)
    }

    /// Returns the open task's frozen config, or else the file, and whether the file differs from
    /// the frozen config. Logs each rule that changed since the log last recorded it.
    pub(super) fn load_effective_config(
        &self,
        state: &State,
    ) -> Result<(Artifact<ProjectConfig>, bool)> {
        let mut config = self.load_config()?;
        let frozen = state.task.as_ref().map(|task| &task.frozen.config);
        let outdated = frozen.filter(|frozen| !config.matches(frozen));
        if let Some(frozen) = outdated {
            config = parse_config(frozen.text.clone())?;
        }
        if !list_rule_changes(state, &config.parsed).is_empty() {
            self.append_if_writable(|latest| list_rule_changes(latest, &config.parsed))?;
        }
        Ok((config, outdated.is_some()))
    }

    pub(super) fn load_plan(&self, task: &Task) -> PlanResult {
        let message = match Limit::PLAN.read_file(self.repo.root().join(&task.plan)) {
            Ok(text) => return parse_plan(text),
            Err(error) if error.kind() == ErrorKind::NotFound && task.frozen.plan.is_none() => {
                let draft = NextCommand::DraftPlan;
                format!("no plan exists yet: `{draft}` writes one, `kova abort` closes the task")
            }
            Err(error) => format!("cannot read it: {error}"),
        };
        Err(vec![PlanError { line: None, kind: PlanErrorKind::Unreadable(message) }])
    }

    pub(super) fn load_valid_plan(&self, task: &Task) -> Result<Artifact<Plan>, KovaError> {
        self.load_plan(task).map_err(|errors| {
            let errors = join_errors(&errors, "\n  ");
            KovaError::refused(format!("{} is not a valid plan\n  {errors}", task.plan))
                .hint(format!("edit {}, and try again", task.plan))
        })
    }

    /// Returns `None` if the plan at `path` is unreadable or invalid.
    pub(super) fn read_plan(&self, path: &str) -> Option<Plan> {
        Plan::parse(&self.read_artifact(path)?).ok()
    }

    /// Lists the file names in the plan directory, in sorted order.
    pub(super) fn list_plan_files(&self) -> impl Iterator<Item = String> {
        let walk = WalkDir::new(self.repo.root().join(PLAN_DIRECTORY)).max_depth(1);
        let entries = walk.sort_by_file_name().into_iter().flatten();
        entries.filter_map(|entry| entry.file_name().to_str().map(str::to_owned))
    }

    /// Returns the changes between two trees, excluding the plan and notes of `task`.
    pub(super) fn diff_task(
        &self,
        task: &Task,
        from: &TreeId,
        to: &TreeId,
    ) -> Result<Vec<FileChange>> {
        let mut changes = self.repo.diff_trees(from, to)?;
        changes.retain(|change| {
            let is_source = task.adopted_from.as_ref() == Some(&change.path);
            let is_note = task.route.is_note_path(&task.plan, &change.path);
            change.path != task.plan
                && change.is_content()
                && !is_note
                && !(is_source && change.kind() == FileChangeKind::Deleted)
        });
        Ok(changes)
    }

    /// Reads a plan or note, unless a worker replaced it with a symlink.
    pub(super) fn read_artifact(&self, path: &str) -> Option<String> {
        let file = self.resolve_artifact_path(path).ok()?;
        file.symlink_metadata().ok()?.is_file().then(|| Limit::PLAN.read_file(file).ok())?
    }

    /// Writes `text` to `path` atomically. An existing file with different content is first copied
    /// to `.kova/previous-{backup_name}.md`, because it may contain the user's edits.
    pub(super) fn write_artifact(&self, path: &str, backup_name: &str, text: &str) -> Result<()> {
        let file = self.resolve_artifact_path(path)?;
        if self.read_artifact(path).as_deref() == Some(text) {
            return Ok(());
        }
        self.back_up_artifact(&file, backup_name)?;
        Ok(atomic_file::replace(&file, text.as_bytes(), 0o666)?)
    }

    /// Backs up and removes the file at `path`, and creates its directory for the next writer.
    pub(super) fn remove_artifact(&self, path: &str, backup_name: &str) -> Result<()> {
        let file = self.resolve_artifact_path(path)?;
        self.back_up_artifact(&file, backup_name)?;
        if file.is_file() || file.is_symlink() {
            fs::remove_file(&file)?;
        }
        Ok(fs::create_dir_all(file.with_file_name(""))?)
    }

    fn back_up_artifact(&self, file: &Path, backup_name: &str) -> Result<()> {
        if file.is_file() && !file.is_symlink() {
            let backup_path = format!(".kova/previous-{backup_name}.md");
            fs::write(self.repo.root().join(&backup_path), fs::read(file)?)?;
            self.progress.report_message(&format!("saved the previous version to {backup_path}"));
        }
        Ok(())
    }

    fn resolve_artifact_path(&self, path: &str) -> Result<PathBuf, KovaError> {
        let (root, file) = (self.repo.root(), self.repo.root().join(path));
        let ancestor = file.ancestors().skip(1).find_map(|ancestor| ancestor.canonicalize().ok());
        let is_allowed = |ancestor: PathBuf| {
            let is_private = |name: &&str| ancestor.starts_with(root.join(name));
            ancestor.starts_with(root) && !RESERVED_DIRECTORIES.iter().any(is_private)
        };
        if ancestor.is_some_and(is_allowed) {
            return Ok(file);
        }
        let directory = path.rsplit_once('/').map_or(path, |(directory, _)| directory);
        let reason = "resolves outside the project, or into .git or .kova";
        Err(KovaError::refused(format!("cannot access {path}: {directory} {reason}"))
            .hint(format!("replace the symlink in {directory} with a directory")))
    }
}

impl<T> Artifact<T> {
    /// Whether this is semantically equal to `frozen`.
    pub fn matches(&self, frozen: &FrozenFile) -> bool {
        self.frozen.id == frozen.id || self.frozen.text == frozen.text
    }
}

impl Artifact<Plan> {
    pub fn into_plan_file(self, path: &str, base: &TreeId) -> PlanFile {
        let (path, base) = (path.to_owned(), base.clone());
        PlanFile { path, text: self.frozen.text, plan: self.parsed, base }
    }
}

pub fn parse_config(text: String) -> Result<Artifact<ProjectConfig>> {
    let parsed = ProjectConfig::parse(&text)?;
    Ok(Artifact { frozen: FrozenFile { id: parsed.id(), text }, parsed })
}

pub fn parse_plan(text: String) -> PlanResult {
    let parsed = Plan::parse(&text)?;
    Ok(Artifact { frozen: FrozenFile { id: parsed.compute_id(), text }, parsed })
}

pub fn parse_frozen_plan(frozen: &FrozenFile) -> Result<Artifact<Plan>, KovaError> {
    parse_plan(frozen.text.clone()).map_err(|errors| {
        KovaError::refused(format!("cannot parse the frozen plan: {}", join_errors(&errors, "; ")))
            .hint(format!("edit it, then: {}", NextCommand::Amend))
    })
}

fn join_errors(errors: &[PlanError], separator: &str) -> String {
    errors.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

fn list_rule_changes(state: &State, config: &ProjectConfig) -> Vec<Event> {
    let removed = state.rules.keys().filter(|id| !config.rules.contains_key(*id));
    let current = config.rules.iter().map(|(id, rule)| (id, Some(to_rule_version(rule))));
    let versions = current.chain(removed.map(|id| (id, None)));
    let changed = versions.filter(|(id, version)| state.rules.get(*id) != version.as_ref());
    changed.map(|(id, version)| Event::RuleChanged { id: id.clone(), version }).collect()
}

pub fn to_rule_version(rule: &RuleSettings) -> RuleVersion {
    RuleVersion {
        statement: rule.statement.clone(),
        confidence: rule.confidence,
        evidence: rule.evidence.clone(),
        pattern: rule.pattern.as_ref().map(ToString::to_string),
        builtin: rule.builtin.map(|builtin| <&str>::from(builtin).to_owned()),
        paths: rule.paths.as_ref().map(|paths| paths.patterns().to_vec()),
    }
}
