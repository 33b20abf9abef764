//! `kova amend`: accepts an edited plan, config or frozen test if the earlier phases still pass.

use anyhow::Result;
use similar::TextDiff;

use super::Engine;
use super::artifacts::{parse_config, parse_frozen_plan};
use super::check::{add_task_inputs, create_inputs, create_report};
use super::status::create_status_report;
use super::transitions::require_reason;
use crate::checks::{
    Amendment, ChangeContext, Evaluation, TestChanges, Trigger, evaluate_checks, frozen,
    select_checks,
};
use crate::pipeline::{CheckResult, FrozenArtifacts, FrozenFile, FrozenTests, Task, transitions};
use crate::plan::Plan;
use crate::report::{CheckReport, Details};
use crate::{KovaError, config};

/// The edits, and the artifacts that would replace the frozen ones.
struct PendingEdits {
    amended: Vec<String>,
    diff: String,
    frozen: FrozenArtifacts,
}

pub fn amend_task(engine: &Engine, reason: &str) -> Result<CheckReport> {
    require_reason(reason)?;
    let (guard, state) = engine.acquire_run_lock()?;
    let task = transitions::require_inactive_task(&state)?;
    let mut edits =
        PendingEdits { amended: Vec::new(), diff: String::new(), frozen: task.frozen.clone() };
    let evaluation = evaluate_edits(engine, task, &mut edits)?;
    let PendingEdits { amended, diff, frozen } = edits;
    if amended.is_empty() {
        let message = "nothing to amend: the config, plan and tests match their frozen versions";
        return Err(KovaError::refused(message).hint("kova check").into());
    }
    let accepted = evaluation.results.iter().all(CheckResult::is_pass);
    let state = guard.apply_transition(|state| {
        let events = if accepted {
            transitions::amend_task(state, reason, amended.clone(), frozen)?
        } else {
            transitions::refuse_amendment(&evaluation.results)
        };
        Ok([evaluation.events.clone(), events].concat())
    })?;
    let report = create_report(evaluation, Some(create_status_report(engine, &state)?));
    Ok(CheckReport { details: Details::Amend { accepted, amended, diff }, ..report })
}

/// Fills in `edits`, and runs the earlier phases' checks that depend on them.
fn evaluate_edits(engine: &Engine, task: &Task, edits: &mut PendingEdits) -> Result<Evaluation> {
    let (config, user) = (engine.load_config()?, engine.load_user_config()?);
    let config_edited = !config.matches(&task.frozen.config);
    if config_edited {
        edits.add_file(config::PROJECT_CONFIG_PATH, &task.frozen.config, &config.frozen);
        edits.frozen.config = config.frozen.clone();
    }
    // Until the plan is frozen, no accepted result depends on the config.
    let Some(frozen_plan) = &task.frozen.plan else { return Ok(Evaluation::default()) };
    let plan = engine.load_valid_plan(task)?;
    let plan_edited = !plan.matches(frozen_plan);
    if plan_edited {
        edits.add_file(&task.plan, frozen_plan, &plan.frozen);
        edits.frozen.plan = Some(plan.frozen.clone());
    }
    let inputs = add_task_inputs(engine, create_inputs(engine, &config, user), task, plan)?;
    let context = inputs.get_context(&inputs.plans[0]);
    let (mut affects_scope, mut affects_red) = (false, false);
    if let (Some(tests), Some(changes)) = (&task.frozen.tests, &inputs.changes_since_freeze) {
        let old_config = parse_config(task.frozen.config.text.clone())?.parsed;
        let old_plan = parse_frozen_plan(frozen_plan)?.parsed;
        let old_context = ChangeContext { config: &old_config, plan: &old_plan, ..context };
        let violations = frozen::list_violations(old_context, changes)?;
        affects_red =
            config_edited || !violations.is_empty() || !has_same_tests(&old_plan, context.plan);
        edits.add_tests(ChangeContext { base: &tests.tree, changes, ..old_context }, violations)?;
        affects_scope = !edits.amended.is_empty();
    }
    let amendment = Amendment { config_edited, plan_edited, affects_scope, affects_red };
    let selection = select_checks(Trigger::Amend(amendment, &task.route), inputs.config)?;
    let mut evaluation = evaluate_checks(selection, &inputs)?;
    let red = evaluation.red_proofs.remove(&task.plan);
    if let Some((tree, red)) = evaluation.tree.take().zip(red) {
        edits.frozen.tests =
            Some(FrozenTests { tree, red, environment: evaluation.red_environment.take() });
    }
    Ok(evaluation)
}

fn has_same_tests(old: &Plan, new: &Plan) -> bool {
    (old.waiver(), old.list_test_paths(), old.list_test_names())
        == (new.waiver(), new.list_test_paths(), new.list_test_names())
}

impl PendingEdits {
    fn add_file(&mut self, path: &str, frozen: &FrozenFile, current: &FrozenFile) {
        let [old, new] = [frozen, current].map(|version| version.text.replace("\r\n", "\n"));
        let diff = TextDiff::from_lines(&old, &new);
        let header = format!("{path} (frozen)");
        self.diff += &diff.unified_diff().context_radius(1).header(&header, path).to_string();
        self.amended.push(path.to_owned());
    }

    /// The base of `since_freeze` is the tree with the frozen tests.
    fn add_tests(&mut self, since_freeze: ChangeContext, edited_tests: Vec<String>) -> Result<()> {
        if !edited_tests.is_empty() {
            let tests = TestChanges::classify(since_freeze, since_freeze.changes)?;
            let tree = tests.apply_to_base(since_freeze)?;
            self.diff += &since_freeze.repo.create_patch(since_freeze.base, &tree)?;
            self.amended.extend(edited_tests);
        }
        Ok(())
    }
}
