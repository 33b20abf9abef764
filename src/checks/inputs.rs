//! The inputs of an evaluation, from a task, the index or a commit range.

use anyhow::{Context, Result};

use crate::config::{ProjectConfig, UserConfig};
use crate::pipeline::{CheckResult, NextCommand, Task, TreeId};
use crate::plan::{self, Excuse, Plan, PlanError};
use crate::repo::{CommitRange, FileChange, Repo};
use crate::{JobLimit, Progress};

pub struct CheckInputs<'a> {
    pub repo: &'a Repo,
    pub config: &'a ProjectConfig,
    pub user: &'a UserConfig,
    pub progress: &'a dyn Progress,
    /// Whether to ignore cached passes and readings.
    pub fresh: bool,
    pub job_limit: JobLimit,
    /// The current snapshot. Required by every check that runs a command.
    pub working_tree: Option<TreeId>,
    /// The tree to run commands on, if it is not the working tree.
    pub target_tree: Option<TreeId>,
    /// The plan of a finished task that passed on `target_tree` with this config.
    pub proven_by: Option<&'a str>,
    pub task: Option<&'a Task>,
    /// Whether the config file differs from the frozen `config`.
    pub config_edited: bool,
    /// What the `plan` check reports, by path.
    pub plan_statuses: Vec<(String, PlanStatus)>,
    /// The valid plans: one for a task, any number for a range.
    pub plans: Vec<PlanFile>,
    /// The change under evaluation, without plans and notes.
    pub changes: Vec<FileChange>,
    /// `None` until the tests are frozen.
    pub changes_since_freeze: Option<Vec<FileChange>>,
    /// Excuses from the plans of finished tasks.
    pub earlier_excuses: Vec<Excuse>,
    pub range: Option<RangeInputs<'a>>,
    pub push: Option<PushInputs>,
    /// The command that hints give for evaluating again after a fix.
    pub recheck_command: NextCommand,
    /// The command that hints give for accepting an edited plan or test.
    pub accept_command: NextCommand,
}

pub struct PlanFile {
    pub path: String,
    pub text: String,
    pub plan: Plan,
    /// The tree that the plan describes.
    pub base: TreeId,
}

pub enum PlanStatus {
    Valid,
    Invalid(Vec<PlanError>),
    /// The file differs from the frozen plan, of which `backup_path` is a copy.
    Edited {
        is_missing: bool,
        backup_path: Option<&'static str>,
    },
}

pub struct RangeInputs<'a> {
    pub commits: &'a CommitRange,
    /// The content of the merge base.
    pub base: TreeId,
    /// Changes to `.kova` and to caches, which no plan can cover.
    pub private_changes: Vec<FileChange>,
    pub reviewed: bool,
}

pub struct PushInputs {
    /// The id and subject of each pushed commit that belongs to the open task.
    pub task_commits: Vec<String>,
    pub is_draft: bool,
}

/// One plan, and the change that is checked against it.
#[derive(Clone, Copy)]
pub struct ChangeContext<'a> {
    pub repo: &'a Repo,
    pub config: &'a ProjectConfig,
    pub plan: &'a Plan,
    pub base: &'a TreeId,
    pub changes: &'a [FileChange],
}

impl<'a> CheckInputs<'a> {
    /// Inputs with no tree, task or change.
    pub fn new(
        repo: &'a Repo,
        config: &'a ProjectConfig,
        user: &'a UserConfig,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            repo,
            config,
            user,
            progress,
            fresh: false,
            job_limit: JobLimit::default(),
            working_tree: None,
            target_tree: None,
            proven_by: None,
            task: None,
            config_edited: false,
            plan_statuses: Vec::new(),
            plans: Vec::new(),
            changes: Vec::new(),
            changes_since_freeze: None,
            earlier_excuses: Vec::new(),
            range: None,
            push: None,
            recheck_command: NextCommand::Check,
            accept_command: NextCommand::Amend,
        }
    }

    pub fn get_context<'b>(&'b self, plan_file: &'b PlanFile) -> ChangeContext<'b> {
        let PlanFile { plan, base, .. } = plan_file;
        ChangeContext { repo: self.repo, config: self.config, plan, base, changes: &self.changes }
    }

    /// Returns the context of the whole change. A range may have no plan, and gets `empty_plan`.
    pub fn get_whole_context<'b>(&'b self, empty_plan: &'b Plan) -> Result<ChangeContext<'b>> {
        if let Some(plan_file) = self.plans.first() {
            return Ok(self.get_context(plan_file));
        }
        let base = &self.range.as_ref().context("the inputs have no plan and no range")?.base;
        let Self { repo, config, changes, .. } = self;
        Ok(ChangeContext { repo, config, plan: empty_plan, base, changes })
    }

    /// Runs `check` once per plan. With several plans, each result is named `CHECK:PLAN`.
    pub fn check_each_plan<T: IntoIterator<Item = CheckResult>>(
        &self,
        mut check: impl FnMut(&PlanFile, ChangeContext) -> Result<T>,
    ) -> Result<Vec<CheckResult>> {
        let mut results = Vec::new();
        for plan_file in &self.plans {
            let plan_name = plan::parse_name(&plan_file.path).filter(|_| self.plans.len() > 1);
            for mut result in check(plan_file, self.get_context(plan_file))? {
                result.name.extend(plan_name.map(|plan_name| format!(":{plan_name}")));
                results.push(result);
            }
        }
        Ok(results)
    }

    /// Whether a plan has to cover `change`. Only a range has exempt paths.
    pub fn needs_plan(&self, FileChange { path, .. }: &FileChange) -> bool {
        let is_exempt = self.range.is_some() && self.config.verify.exempt.matches(path);
        !is_exempt && !self.config.scope.is_allowed(path)
    }
}
