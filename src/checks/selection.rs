//! Check selection: the ordered list of checks for each trigger. Performs no I/O.

use anyhow::Result;

use super::command::select_phase_commands;
use crate::KovaError;
use crate::config::{self, GitHook, PROJECT_CONFIG_PATH, ProjectConfig};
use crate::pipeline::BuiltinCheck::{
    Citations, Config, Diff, Excuses, FrozenTests, Ignored, Plan, Push, Recipe, Red, Rules, Scope,
    Tree,
};
use crate::pipeline::{BuiltinCheck, NextCommand, Phase, RecipeKind, Route, TEST_CHECK};

/// The reason for an evaluation.
#[derive(Clone, Copy)]
pub enum Trigger<'a> {
    /// `check`, `advance --check` and `run` on a task with this route.
    Phase(Phase, &'a Route),
    /// Like `Phase`, when the task's plan cannot be parsed.
    InvalidPlan,
    /// `check NAME...`. No names selects every command.
    Named(&'a [String]),
    Amend(Amendment, &'a Route),
    /// The pre-commit hook or, with `names`, `check --staged`.
    Staged {
        names: Option<&'a [String]>,
        has_change: bool,
        tests_may_fail: bool,
    },
    /// The pre-push hook, for one ref.
    Push {
        needs_commands: bool,
        tests_may_fail: bool,
    },
    /// `verify`.
    Range,
}

/// The earlier results that an amendment invalidates.
#[derive(Clone, Copy)]
pub struct Amendment {
    pub config_edited: bool,
    pub plan_edited: bool,
    pub affects_scope: bool,
    pub affects_red: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum SelectedCheck {
    Builtin(BuiltinCheck),
    /// The rules applied to the plan's text. `BuiltinCheck::Rules` applies them to the diff.
    PlanRules,
    /// The project's commands, which run in parallel with their needs.
    Commands(Vec<String>),
    /// Like `Commands`, on the complete change: the run of `test` is compared with the base.
    FinalCommands(Vec<String>),
    Gate(String),
}

#[derive(Default)]
pub struct Selection {
    pub(super) checks: Vec<SelectedCheck>,
    /// One warning for each excluded command.
    pub(super) warnings: Vec<String>,
}

pub fn select_checks(trigger: Trigger, config: &ProjectConfig) -> Result<Selection> {
    let mut selection = Selection::default();
    match trigger {
        Trigger::Phase(phase, route) => {
            selection.add([Config, Plan]).add_phase(config, phase, route)?.add([Tree])
        }
        Trigger::InvalidPlan => selection.add([Config, Plan]),
        Trigger::Named(names) => {
            let (commands, gates) = partition_names(config, names)?;
            selection.add_commands(commands).add_gates(gates).add([Tree, Config])
        }
        Trigger::Amend(amendment, route) => {
            selection.add_amendment(config, amendment, route)?.add([Tree])
        }
        Trigger::Staged { names, has_change, tests_may_fail } => {
            let commands = select_staged_commands(config, names)?;
            selection.add([Config, Plan]);
            if has_change {
                selection.add([Scope, FrozenTests, Rules]);
            }
            let excludes_tests = tests_may_fail && names.is_none_or(<[_]>::is_empty);
            selection.add_hook_commands(config, commands, excludes_tests).add([Tree])
        }
        Trigger::Push { needs_commands, tests_may_fail } => {
            let mut commands = select_hook_commands(config, GitHook::PrePush);
            commands.retain(|_| needs_commands);
            selection.add([Push]).add_hook_commands(config, commands, tests_may_fail).add([Tree])
        }
        Trigger::Range => selection
            .add([Config, Plan, Citations, FrozenTests, Scope, Rules])
            .add_plan_rules()
            .add([Excuses])
            .add_final_commands(config, Vec::new(), &Route::default().recipe)
            .add([Tree]),
    };
    Ok(selection)
}

impl Selection {
    pub fn has_commands(&self) -> bool {
        self.checks.iter().any(|check| matches!(check, SelectedCheck::Commands(_)))
    }

    pub fn has_gates(&self) -> bool {
        self.checks.iter().any(|check| matches!(check, SelectedCheck::Gate(_)))
    }

    fn add_phase(
        &mut self,
        config: &ProjectConfig,
        phase: Phase,
        route: &Route,
    ) -> Result<&mut Self> {
        if phase != Phase::Research {
            require_test_command(config)?;
        }
        match phase {
            Phase::Research => &mut *self,
            Phase::Verification => self.add([Citations]).add_plan_rules(),
            Phase::Scaffolding => self.add([Scope, Ignored, Red]),
            Phase::Implementation => self.add([Scope, Ignored, Diff, FrozenTests, Rules]),
        };
        // A refactor's recipe constrains the diff; a bug fix's constrains the plan.
        let is_refactor = route.base == RecipeKind::Refactor;
        if phase >= if is_refactor { Phase::Scaffolding } else { Phase::Verification } {
            self.add([Recipe]);
        }
        if phase == Phase::Implementation {
            self.add_final_commands(config, select_gate_commands(config, phase), &route.recipe);
        } else {
            let commands = select_phase_commands(config, phase);
            self.add_commands([commands, select_gate_commands(config, phase)].concat());
        }
        Ok(self.add_gates(select_gates(config, phase, route)))
    }

    fn add_final_commands(
        &mut self,
        config: &ProjectConfig,
        extra: Vec<String>,
        recipe: &str,
    ) -> &mut Self {
        let mut names = [select_phase_commands(config, Phase::Implementation), extra].concat();
        names.extend(config.recipes.get(recipe).iter().flat_map(|recipe| recipe.checks.clone()));
        self.checks.push(SelectedCheck::FinalCommands(names));
        self
    }

    fn add_amendment(
        &mut self,
        config: &ProjectConfig,
        amendment: Amendment,
        route: &Route,
    ) -> Result<&mut Self> {
        let phase = Phase::Verification;
        if amendment.config_edited {
            self.add_phase(config, phase, route)?;
        } else if amendment.plan_edited {
            self.add([Citations]).add_plan_rules();
            self.add_commands(select_gate_commands(config, phase));
            self.add_gates(select_gates(config, phase, route));
        }
        if amendment.affects_scope {
            self.add([Scope, Ignored]);
        }
        if amendment.affects_red {
            require_test_command(config)?;
            self.add([Red]);
        }
        Ok(self)
    }

    /// A task's tests fail until it is finished, which must not block work in progress.
    fn add_hook_commands(
        &mut self,
        config: &ProjectConfig,
        mut names: Vec<String>,
        excludes_tests: bool,
    ) -> &mut Self {
        let is_excluded = |name: &mut String| {
            let targets = std::slice::from_ref(name);
            excludes_tests && config.graph().sort_topologically(targets).contains(&TEST_CHECK)
        };
        for name in names.extract_if(.., is_excluded) {
            self.warnings.push(format!("{name} was not run: the task's tests may still fail"));
        }
        self.add_commands(names)
    }

    fn add<const N: usize>(&mut self, checks: [BuiltinCheck; N]) -> &mut Self {
        self.checks.extend(checks.map(SelectedCheck::Builtin));
        self
    }

    fn add_plan_rules(&mut self) -> &mut Self {
        self.checks.push(SelectedCheck::PlanRules);
        self
    }

    fn add_commands(&mut self, names: Vec<String>) -> &mut Self {
        self.checks.extend((!names.is_empty()).then_some(SelectedCheck::Commands(names)));
        self
    }

    fn add_gates(&mut self, names: Vec<String>) -> &mut Self {
        self.checks.extend(names.into_iter().map(SelectedCheck::Gate));
        self
    }
}

fn select_gates(config: &ProjectConfig, phase: Phase, route: &Route) -> Vec<String> {
    let gates = config.gates.iter().filter(|_| route.base != RecipeKind::Trivial);
    gates.filter(|(_, gate)| gate.phase == phase).map(|(name, _)| name.clone()).collect()
}

/// Returns the commands whose output a gate of `phase` reads.
fn select_gate_commands(config: &ProjectConfig, phase: Phase) -> Vec<String> {
    let is_read = |name: &&String| config.find_gates_on_check(name).any(|gate| gate.phase == phase);
    config.checks.keys().filter(is_read).cloned().collect()
}

fn select_hook_commands(config: &ProjectConfig, hook: GitHook) -> Vec<String> {
    let checks = config.checks.iter().filter(|(_, check)| check.hooks.contains(&hook));
    checks.map(|(name, _)| name.clone()).collect()
}

/// Returns `names`. If it is empty, falls back to the hook's commands, then to every command.
fn select_staged_commands(config: &ProjectConfig, names: Option<&[String]>) -> Result<Vec<String>> {
    let hook_commands = select_hook_commands(config, GitHook::PreCommit);
    let Some(names) = names else { return Ok(hook_commands) };
    let (commands, gates) =
        partition_names(config, if names.is_empty() { &hook_commands } else { names })?;
    let Some(gate) = gates.first() else { return Ok(commands) };
    let message = format!("`{gate}` is a gate, and reads only the working tree");
    Err(KovaError::usage(message).hint(format!("kova check {gate}")).into())
}

/// Splits `names` into commands and gates. No names selects every command.
fn partition_names(config: &ProjectConfig, names: &[String]) -> Result<(Vec<String>, Vec<String>)> {
    if names.is_empty() && config.checks.is_empty() {
        let error = KovaError::usage(format!("{PROJECT_CONFIG_PATH} has no checks to run"));
        return Err(error.hint("add one, such as [checks.test] with run = \"make test\"").into());
    }
    if names.is_empty() {
        return Ok((config.checks.keys().cloned().collect(), Vec::new()));
    }
    let valid_names = config.checks.keys().chain(config.gates.keys()).map(String::as_str);
    if let Some(name) = names.iter().find(|name| valid_names.clone().all(|valid| valid != *name)) {
        let error = KovaError::usage(format!("there is no check named `{name}`"));
        return Err(error.hint(config::suggest_name(name, valid_names)).into());
    }
    Ok(names.iter().cloned().partition(|name| config.checks.contains_key(name)))
}

fn require_test_command(config: &ProjectConfig) -> Result<(), KovaError> {
    if config.checks.contains_key(TEST_CHECK) {
        return Ok(());
    }
    let amend = NextCommand::Amend;
    Err(KovaError::usage("the task's config has no [checks.test], so red cannot be proven")
        .hint(format!("add the project's test command to {PROJECT_CONFIG_PATH}, then: {amend}")))
}
