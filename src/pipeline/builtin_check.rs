//! The checks that kova defines, as opposed to a project's commands, gates, rules and steps.

use strum::{Display, EnumString, IntoStaticStr};

use super::{CheckKind, CheckResult, Phase, Verdict};

/// The name of the command check that runs the project's tests.
pub const TEST_CHECK: &str = "test";

/// The kebab-case variant names are stored in the state and printed in JSON reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum BuiltinCheck {
    Config,
    Plan,
    Citations,
    Scope,
    Red,
    Shortcuts,
    Diff,
    FrozenTests,
    Ignored,
    Tree,
    Recipe,
    Rules,
    Push,
    Excuses,
    Runner,
    OwnCode,
    Worker,
}

impl BuiltinCheck {
    pub fn get_kind(self) -> CheckKind {
        use BuiltinCheck::*;
        match self {
            Red | Shortcuts | Runner | OwnCode => CheckKind::Command,
            Plan | Citations | Recipe | Worker => CheckKind::Contract,
            Config | Scope | Diff | FrozenTests | Ignored | Tree | Push => CheckKind::Scope,
            Rules | Excuses => CheckKind::Rule,
        }
    }

    pub fn to_result(self, verdict: Verdict, summary: impl Into<String>) -> CheckResult {
        CheckResult::new(self.into(), self.get_kind(), verdict, summary)
    }

    pub fn pass(self, summary: impl Into<String>) -> CheckResult {
        self.to_result(Verdict::Pass, summary)
    }

    pub fn fail(self, summary: impl Into<String>) -> CheckResult {
        self.to_result(Verdict::Fail, summary)
    }

    /// Returns the failure of `Config` or `Plan` for a file that was edited after it was frozen.
    pub fn fail_as_edited(self, summary: impl Into<String>) -> CheckResult {
        CheckResult { kind: CheckKind::Scope, ..self.fail(summary) }
    }
}

impl CheckResult {
    /// Returns the built-in check that has this result's name and kind.
    ///
    /// Only built-in checks have the kind `Scope`. The other kinds are shared, so a command named
    /// `red`, a rule named `rules` or a step named `plan` also matches. Transitions therefore
    /// depend only on results of the kind `Scope`.
    pub fn as_builtin(&self) -> Option<BuiltinCheck> {
        let check: BuiltinCheck = self.name.parse().ok()?;
        let is_plan_edit = check == BuiltinCheck::Plan && self.kind == CheckKind::Scope;
        (self.kind == check.get_kind() || is_plan_edit).then_some(check)
    }

    /// Returns whether this result reports an edit of the frozen config or the frozen plan.
    pub fn is_frozen_file_edit(&self) -> bool {
        self.kind == CheckKind::Scope
            && matches!(self.as_builtin(), Some(BuiltinCheck::Config | BuiltinCheck::Plan))
    }

    /// Returns the phase whose frozen artifact this result reports as violated.
    pub(super) fn find_violated_phase(&self) -> Option<Phase> {
        match self.as_builtin()? {
            _ if self.is_pass() || self.kind != CheckKind::Scope => None,
            BuiltinCheck::Plan | BuiltinCheck::Scope => Some(Phase::Verification),
            BuiltinCheck::FrozenTests => Some(Phase::Scaffolding),
            _ => None,
        }
    }
}
