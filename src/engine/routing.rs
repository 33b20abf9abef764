//! Selects a task's route from the requested recipe, or from the advisor's clamped proposal.

use anyhow::Result;

use super::{Engine, RunGuard, advisor};
use crate::KovaError;
use crate::config::{AUTO_RECIPE, RecipeRegistry, suggest_name};
use crate::pipeline::{Event, Route, State, Task};

/// A route, and the events that explain it.
pub struct RouteDecision {
    pub route: Route,
    events: Vec<Event>,
}

/// If `recipe` is `None`, the route of `open_task` is reused.
pub fn choose_route(
    engine: &Engine,
    registry: &RecipeRegistry,
    task: &str,
    recipe: Option<&str>,
    open_task: Option<&Task>,
) -> Result<RouteDecision> {
    let route = match recipe {
        Some(AUTO_RECIPE) => return advise_route(engine, registry, task, None),
        Some(name) => registry.to_catalog().build_route(name, &[]).ok_or_else(|| {
            let valid_names = registry.recipes.keys().map(String::as_str).chain([AUTO_RECIPE]);
            KovaError::usage(format!("there is no recipe named `{name}`"))
                .hint(suggest_name(name, valid_names))
        })?,
        None => {
            rebuild_route(registry, &open_task.map(|task| task.route.clone()).unwrap_or_default())?
        }
    };
    Ok(RouteDecision { route, events: Vec::new() })
}

pub fn apply_route(guard: &RunGuard, decision: RouteDecision) -> Result<State> {
    let RouteDecision { route, mut events } = decision;
    guard.apply_and_report(|state| {
        let is_changed = state.task.as_ref().is_some_and(|task| task.route != route);
        events.extend(is_changed.then_some(Event::Routed(route)));
        Ok(events)
    })
}

/// Queries the advisor a second and final time, with the plan as additional evidence.
pub fn revise_route(guard: &RunGuard, registry: &RecipeRegistry) -> Result<State> {
    let state = guard.load_state()?;
    let Some(task) = state.task.as_ref().filter(|task| task.route.revisable) else {
        return Ok(state);
    };
    let plan = guard.read_artifact(&task.plan).unwrap_or_default();
    let decision = advise_route(guard, registry, &task.text, Some(&plan)).unwrap_or_else(|error| {
        guard.progress.report_message(&format!("using the advisor's first proposal: {error:#}"));
        RouteDecision { route: Route { revisable: false, ..task.route.clone() }, events: vec![] }
    });
    apply_route(guard, decision)
}

/// Returns the latest task's route. It is rebuilt for an open task, whose config may be amended.
pub fn refresh_route(guard: &RunGuard, registry: &RecipeRegistry) -> Result<Route> {
    let state = guard.load_state()?;
    let Some(task) = &state.task else {
        return Ok(state.get_latest_route().cloned().unwrap_or_default());
    };
    let route = rebuild_route(registry, &task.route)?;
    apply_route(guard, RouteDecision { route: route.clone(), events: Vec::new() })?;
    Ok(route)
}

fn advise_route(
    engine: &Engine,
    registry: &RecipeRegistry,
    task: &str,
    plan: Option<&str>,
) -> Result<RouteDecision> {
    let user = engine.load_user_config()?;
    let (proposal, mut events) = advisor::propose_route(engine, registry, user, task, plan)?;
    let (route, clamps) = registry.to_catalog().clamp_proposal(&proposal, &user.advisor);
    events.push(Event::Advised(proposal));
    events.extend(clamps.into_iter().map(Event::Clamped));
    Ok(RouteDecision { route: Route { revisable: plan.is_none(), ..route }, events })
}

fn rebuild_route(registry: &RecipeRegistry, old: &Route) -> Result<Route, KovaError> {
    let route = registry.to_catalog().build_route(&old.recipe, &old.inserted).ok_or_else(|| {
        KovaError::usage(format!("the task's recipe, `{}`, is no longer in the config", old.recipe))
            .hint("restore it and run `kova amend`, or continue with `kova advance --check`")
    })?;
    let worker_selections = old.worker_selections.clone();
    Ok(Route { worker_selections, revisable: old.revisable, ..route })
}
