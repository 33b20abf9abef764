//! Validates names, and references between the tables of a parsed project config.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::Result;

use super::ProjectConfig;
use crate::config::parse::TomlSource;
use crate::config::{AUTO_RECIPE, GateEvidence, MODEL_WORKER, RecipeRegistry, suggest_name};

pub fn validate_config(config: &ProjectConfig, source: &TomlSource) -> Result<()> {
    for (name, check) in &config.checks {
        validate_name(source, "checks", name)?;
        if let Some(key) = check.env.keys().find(|key| key.is_empty() || key.contains(['=', '\0']))
        {
            let message = format!("`{key}` is not a valid environment variable name");
            let hint = r#"write it as env = { NAME = "value" }"#;
            return Err(source.create_key_error(&["checks", name, "env", key], &message, hint));
        }
    }
    for (name, gate) in &config.gates {
        validate_name(source, "gates", name)?;
        if config.checks.contains_key(name) {
            let message = format!("`{name}` is both a check and a gate");
            return Err(source.create_key_error(&["gates", name], &message, "rename one"));
        }
        if let GateEvidence::Check(check) = &gate.on {
            require_defined(source, &["gates", name, "on"], "check", check, &config.checks)?;
        }
    }
    if let Some(report) = &config.tests.report {
        let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if report.trim().is_empty() || !Path::new(report).components().all(is_inside) {
            let message = format!("`{report}` is not a path within the project");
            let hint = r#"write it as report = "build/junit.xml""#;
            return Err(source.create_key_error(&["tests", "report"], &message, hint));
        }
    }
    config.rules.keys().try_for_each(|id| validate_name(source, "rules", id))?;
    for (phase, selection) in &config.phases {
        if selection.worker.as_deref() == Some(MODEL_WORKER) {
            let message = "the model only writes text, so it cannot be the worker of a phase";
            let keys = ["phases", &phase.to_string(), "worker"];
            return Err(source.create_key_error(&keys, message, "specify another worker"));
        }
    }
    // Skip building the registry: every command loads the config, and few projects extend it.
    if config.steps.is_empty() && config.recipes.is_empty() {
        return Ok(());
    }
    let registry = RecipeRegistry::from_config(config);
    config.steps.keys().try_for_each(|name| validate_step(config, source, &registry, name))?;
    config.recipes.keys().try_for_each(|name| validate_recipe(config, source, &registry, name))
}

fn validate_step(
    config: &ProjectConfig,
    source: &TomlSource,
    registry: &RecipeRegistry,
    name: &str,
) -> Result<()> {
    validate_name(source, "steps", name)?;
    let steps = &registry.steps;
    let error = steps[name].find_error(name, &config.scope, &config.tests.paths);
    if let Some((key, message, hint)) = error {
        return Err(source.create_key_error(&["steps", name, key], &message, hint));
    }
    let get_path = |name: &str| steps[name].to_route_step(name).deliverable;
    if let Some(other) = steps.keys().find(|key| *key != name && get_path(key) == get_path(name)) {
        let message = format!("the steps `{name}` and `{other}` write to the same file");
        return Err(source.create_key_error(&["steps", name, "path"], &message, "change one path"));
    }
    Ok(())
}

fn validate_recipe(
    config: &ProjectConfig,
    source: &TomlSource,
    registry: &RecipeRegistry,
    name: &str,
) -> Result<()> {
    validate_name(source, "recipes", name)?;
    let (recipe, base_keys) = (&config.recipes[name], ["recipes", name, "base"]);
    if name == AUTO_RECIPE {
        let message = format!("the recipe name `{AUTO_RECIPE}` is reserved for the advisor");
        return Err(source.create_key_error(&base_keys, &message, "rename the recipe"));
    }
    if recipe.base.is_some() && recipe.base != registry.recipes[name].base {
        let message = format!("cannot change `base` of the built-in recipe `{name}`");
        return Err(source.create_key_error(&base_keys, &message, "rename the recipe"));
    }
    for step in &recipe.steps {
        require_defined(source, &["recipes", name, "steps"], "step", step, &registry.steps)?;
    }
    for check in &recipe.checks {
        require_defined(source, &["recipes", name, "checks"], "check", check, &config.checks)?;
    }
    Ok(())
}

/// Names are typed on command lines and pasted from hints, so they must not need shell quoting.
fn validate_name(source: &TomlSource, table: &str, name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.:".contains(c);
    if name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed) {
        return Ok(());
    }
    let hint = "start with a letter or digit, followed by letters, digits or `-_.:`";
    Err(source.create_key_error(&[table, name], &format!("`{name}` is not a valid name"), hint))
}

/// Returns an error located at `keys` unless `name` is a key of `definitions`.
fn require_defined<T>(
    source: &TomlSource,
    keys: &[&str],
    noun: &str,
    name: &str,
    definitions: &BTreeMap<String, T>,
) -> Result<()> {
    if definitions.contains_key(name) {
        return Ok(());
    }
    let hint = suggest_name(name, definitions.keys().map(String::as_str));
    Err(source.create_key_error(keys, &format!("there is no {noun} `{name}`"), &hint))
}
