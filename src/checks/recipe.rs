//! The `recipe` check: a recipe's additional requirements for the tests.

use anyhow::Result;

use super::{CheckInputs, frozen};
use crate::pipeline::{BuiltinCheck, CheckResult, RecipeKind};

const RECIPE_HINT: &str = "go back to research, and run `kova research` with another --recipe";

pub fn check_recipe(inputs: &CheckInputs) -> Result<Vec<CheckResult>> {
    let Some(route) = inputs.task.map(|task| &task.route) else { return Ok(Vec::new()) };
    let (check, recipe) = (BuiltinCheck::Recipe, &route.recipe);
    inputs.check_each_plan(|_, context| {
        Ok(match route.base {
            RecipeKind::Bugfix if context.plan.waiver().is_some() => {
                let summary = "a fix needs a test that reproduces the bug, and the plan has none";
                let hint = format!("name that test under Tests, or {RECIPE_HINT}");
                Some(check.fail(format!("{recipe}: {summary}")).hint(hint))
            }
            RecipeKind::Refactor => {
                let violations = frozen::list_violations(context, context.changes)?;
                if violations.is_empty() {
                    return Ok(Some(check.pass(format!("{recipe}: the tests are unchanged"))));
                }
                let failure = check.fail(format!("{recipe}: the tests must not change"));
                Some(failure.evidence(violations).hint(format!("undo the edit, or {RECIPE_HINT}")))
            }
            _ => None,
        })
    })
}
