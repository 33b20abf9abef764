//! Command checks: sandboxed, parallel execution, with passes cached by content.

mod cache;
mod checkout;
mod outcome;
mod prefetch;
pub mod saved_output;
mod test_job;
mod test_outcome;
mod test_runs;
mod watcher;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use anyhow::Result;

use super::CheckInputs;
use crate::config::{ProjectConfig, SandboxSettings};
use crate::pipeline::{CheckKind, CheckResult, Phase, TEST_CHECK};
use crate::repo::{Repo, TreeId};
use crate::sandbox::{CheckoutPaths, Job, Sandbox, SandboxMode};
use crate::test_runners::{TestResults, TestSelection};
use crate::{JobLimit, KovaError, Progress, SilentProgress};
use cache::CommandCache;
pub use cache::StoredValue;
use checkout::TemporaryCheckout;
pub use outcome::CommandRun;
use prefetch::Prefetch;
pub use test_outcome::TestRunOutcome;
use watcher::TreeWatcher;

pub const BUILD_CHECK: &str = "build";
const CACHED_SUMMARY: &str = "passed before on the same content (cached)";

pub fn select_phase_commands(config: &ProjectConfig, phase: Phase) -> Vec<String> {
    let is_final = phase == Phase::Implementation;
    let checks = config.checks.iter().filter(|(name, check)| {
        (is_final && [BUILD_CHECK, TEST_CHECK].contains(&name.as_str()))
            || check.phases.as_ref().map_or(is_final, |phases| phases.contains(&phase))
    });
    checks.map(|(name, _)| name.clone()).collect()
}

#[derive(Clone, Copy)]
pub enum RunLocation<'a> {
    WorkingTree,
    Checkout(&'a TreeId),
}

pub struct CommandRunner<'a> {
    repo: &'a Repo,
    config: &'a ProjectConfig,
    progress: &'a dyn Progress,
    settings: &'a SandboxSettings,
    job_limit: JobLimit,
    /// Sufficient for cache lookups. `sandbox` is initialized only when a command may have to run.
    unprobed_sandbox: OnceLock<Sandbox>,
    sandbox: OnceLock<Result<Sandbox, KovaError>>,
    cache: CommandCache<'a>,
    checkout: Mutex<Option<TemporaryCheckout>>,
    whole_runs: Mutex<HashMap<TreeId, CommandRun>>,
    prefetch: Prefetch,
    /// Whether `test` has run in the working tree, after its needs.
    is_built_in_place: AtomicBool,
    has_accepted_tests: AtomicBool,
    /// The commands whose output has been saved.
    saved_outputs: Mutex<BTreeSet<String>>,
    pub watcher: TreeWatcher<'a>,
}

impl<'a> CommandRunner<'a> {
    /// `tree` is the current snapshot of the working tree.
    pub fn new(inputs: &CheckInputs<'a>, tree: TreeId) -> Self {
        let CheckInputs { repo, config, progress, user, task, fresh, job_limit, .. } = *inputs;
        LazyLock::force(&test_job::KOVA_PROGRAM);
        let cache = CommandCache {
            repo,
            tests: &config.tests,
            ignores_passes: fresh,
            new_passes: Mutex::default(),
        };
        let watcher = TreeWatcher::new(repo, tree, task.map(|task| task.plan.as_str()));
        Self {
            repo,
            config,
            progress,
            settings: user.sandbox(),
            job_limit,
            unprobed_sandbox: OnceLock::new(),
            sandbox: OnceLock::new(),
            cache,
            checkout: Mutex::default(),
            whole_runs: Mutex::default(),
            prefetch: Prefetch::default(),
            is_built_in_place: AtomicBool::default(),
            has_accepted_tests: AtomicBool::default(),
            saved_outputs: Mutex::default(),
            watcher,
        }
    }

    /// Runs `names` and their transitive needs on `tree`, with caching. Uses a temporary checkout
    /// unless `tree` is the working tree.
    pub fn run_on_tree(&self, names: &[String], tree: &TreeId) -> Result<Vec<CommandRun>> {
        if names.is_empty() {
            return Ok(Vec::new());
        } else if *tree == self.watcher.tree() {
            return self.run_in_place(names, false);
        }
        let order = self.config.graph().sort_topologically(names);
        let Ok(sandbox) = self.get_sandbox() else {
            return Ok(self.run_graph(names, None, |_| false));
        };
        let keys = self.compute_keys(sandbox, &order, tree)?;
        // A pass in a checkout has a separate entry, since it writes nothing to the working tree.
        let to_entry = |name: &str| format!("{name} (copy)");
        let passed_in_place = |name: &str| self.cache.has_pass(name, &keys[name]);
        let passed_in_checkout = |name: &str| self.cache.has_pass(&to_entry(name), &keys[name]);
        if order.iter().all(|name| passed_in_place(name) || passed_in_checkout(name)) {
            return Ok(self.run_graph(names, None, |_| true));
        }
        let uncached = self.select_uncached(&order, |name| {
            passed_in_place(name)
                || (passed_in_checkout(name) && self.config.checks[name].inputs.is_none())
        });
        uncached.iter().for_each(|name| self.cache.remove_pass(&to_entry(name)));
        let runs = self.with_checkout(tree, |checkout| {
            let runs =
                self.run_graph(names, Some(&checkout.paths), |name| !uncached.contains(name));
            checkout.record_runs(&runs, &keys);
            Ok(runs)
        })?;
        for name in iter_new_passes(&runs) {
            self.cache.store_pass(&to_entry(name), &keys[name]);
        }
        Ok(runs)
    }

    /// Returns `None` if no command was requested.
    pub fn get_sandbox_mode(&self) -> Option<SandboxMode> {
        let probed = self.sandbox.get().map(|sandbox| sandbox.as_ref().ok());
        probed.unwrap_or(self.unprobed_sandbox.get()).map(Sandbox::mode)
    }

    /// With `defers_tests`, runs only what `test` needs, for the caller to run `test` itself.
    fn run_in_place(&self, names: &[String], defers_tests: bool) -> Result<Vec<CommandRun>> {
        let order = self.config.graph().sort_topologically(names);
        // A cached pass has no output for a gate to read.
        let has_gate = |name: &str| self.config.find_gates_on_check(name).next().is_some();
        let is_deferred = |name: &str| defers_tests && name == TEST_CHECK;
        let list_uncached = |keys: &BTreeMap<&str, String>| {
            self.select_uncached(&order, |name| {
                !(has_gate(name) || is_deferred(name)) && self.cache.has_pass(name, &keys[name])
            })
        };
        let unprobed = self.get_unprobed_sandbox();
        let before = self.watcher.tree();
        let mut keys = self.compute_keys(unprobed, &order, &before)?;
        if list_uncached(&keys).is_empty() {
            return Ok(self.add_cached_summary(self.run_graph(names, None, |_| true), &keys));
        }
        let Ok(sandbox) = self.get_sandbox() else {
            return Ok(self.run_graph(names, None, |_| false));
        };
        if sandbox.mode() != unprobed.mode() {
            keys = self.compute_keys(sandbox, &order, &before)?;
        }
        let mut uncached = list_uncached(&keys);
        uncached.retain(|name| !is_deferred(name));
        uncached.iter().for_each(|name| self.cache.remove_pass(name));
        let runs = self.run_graph(names, None, |name| !uncached.contains(name));
        let runs = self.add_cached_summary(runs, &keys);
        if uncached.is_empty() || !self.watcher.verify_unchanged()? {
            return Ok(runs);
        }
        if self.watcher.tree() != before {
            keys = self.compute_keys(sandbox, &order, &self.watcher.tree())?;
        }
        iter_new_passes(&runs).for_each(|name| self.cache.store_pass(name, &keys[name]));
        let is_new_test_pass =
            |run: &&CommandRun| run.result.name == TEST_CHECK && run.is_new_pass();
        if let Some(run) = runs.iter().find(is_new_test_pass) {
            self.cache.store_value(StoredValue::Summary, &keys[TEST_CHECK], &run.test_summary);
            self.store_value(StoredValue::Pass, &self.watcher.tree(), "", &run.tests)?;
        }
        // The output of an earlier pass, such as installed dependencies, may have been deleted.
        if runs.iter().any(CommandRun::has_environment_failure) {
            order.iter().for_each(|name| self.cache.remove_pass(name));
        }
        Ok(runs)
    }

    fn add_cached_summary(
        &self,
        mut runs: Vec<CommandRun>,
        keys: &BTreeMap<&str, String>,
    ) -> Vec<CommandRun> {
        for run in runs.iter_mut().filter(|run| run.result.cached && run.result.name == TEST_CHECK)
        {
            run.test_summary = self.cache.load_value(StoredValue::Summary, &keys[TEST_CHECK]);
        }
        runs
    }

    fn compute_keys<'n>(
        &'n self,
        sandbox: &Sandbox,
        names: &[&'n str],
        tree: &TreeId,
    ) -> Result<BTreeMap<&'n str, String>> {
        let identify = |name| self.with_job(name, None, |job| sandbox.compute_identity(job));
        let checks = names.iter().map(|&name| (name, &self.config.checks[name], identify(name)));
        self.cache.compute_keys(tree, checks)
    }

    /// Returns the checks that must run. A check depends on the output files of its needs, so those
    /// run too, unless they declare the `inputs` that determine their output.
    fn select_uncached<'n>(
        &self,
        order: &[&'n str],
        has_pass: impl Fn(&str) -> bool,
    ) -> BTreeSet<&'n str> {
        let (checks, mut uncached) = (&self.config.checks, BTreeSet::<&str>::new());
        for &name in order.iter().rev() {
            let mut needs = uncached.iter().flat_map(|&other| &checks[other].needs);
            let is_needed = checks[name].inputs.is_none() && needs.any(|need| need == name);
            let is_accepted = name == TEST_CHECK && self.has_accepted_tests.load(Relaxed);
            if !is_accepted && (is_needed || !has_pass(name)) {
                uncached.insert(name);
            }
        }
        uncached
    }

    fn run_graph(
        &self,
        names: &[String],
        checkout: Option<&CheckoutPaths>,
        is_cached: impl Fn(&str) -> bool + Sync,
    ) -> Vec<CommandRun> {
        let run_node = |name: &str, needs: &[(&str, &CommandRun)]| {
            let failed_need = needs.iter().find(|(_, need)| !need.result.is_pass());
            let execute = || self.execute_command(name, checkout, &TestSelection::All);
            match failed_need {
                Some((need, _)) => CommandRun::skipped(name, need),
                None if is_cached(name) => CommandRun::cached(name, CACHED_SUMMARY),
                None if name == TEST_CHECK && checkout.is_none() => self.prefetch_during(execute),
                None => execute(),
            }
        };
        let is_fully_cached = self.config.checks.keys().all(|name| is_cached(name));
        let job_limit = if is_fully_cached { JobLimit::SERIAL } else { self.job_limit };
        self.config
            .graph()
            .run(names, job_limit, run_node)
            .into_iter()
            .map(|(_, run)| run)
            .collect()
    }

    /// `selection` applies only to `test`.
    fn execute_command(
        &self,
        name: &str,
        checkout: Option<&CheckoutPaths>,
        selection: &TestSelection,
    ) -> CommandRun {
        let (check, is_test) = (&self.config.checks[name], name == TEST_CHECK);
        if checkout.is_none()
            && self.get_sandbox().is_ok_and(|sandbox| sandbox.mode() != SandboxMode::Namespaces)
        {
            self.remove_checkout();
        }
        let is_background = checkout.is_some() && self.prefetch.is_active.load(Relaxed);
        let progress = if is_background { &SilentProgress } else { self.progress };
        let tests = match selection {
            TestSelection::All => "",
            TestSelection::Only(_) => " on selected tests",
            TestSelection::Except(_) => " without the known failures",
        };
        let location = if checkout.is_some() { " in a temporary checkout" } else { "" };
        progress.report_activity(&format!("running {name}{tests}{location}: {}", check.run), None);
        let run_job = |sandbox: &Sandbox| {
            self.with_job(name, checkout, |job| match is_test && self.config.tests.read_results {
                true => self.run_test_job(sandbox, job, selection, progress),
                false => Ok((sandbox.run_job(job, name, progress)?, TestResults::default())),
            })
        };
        let (outcome, results) = match self.get_sandbox().and_then(run_job) {
            Ok(finished) => finished,
            Err(error) => return CheckResult::from_error(name, CheckKind::Command, &error).into(),
        };
        let mut run = CommandRun::from_outcome(name, &check.run, outcome);
        if is_test {
            self.is_built_in_place.fetch_or(checkout.is_none(), Relaxed);
            run = run.with_results(results, selection);
        }
        // The later runs of an evaluation are mostly of other trees.
        let is_first = || {
            self.saved_outputs
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(name.to_owned())
        };
        let is_reported = matches!(selection, TestSelection::Except(_)) && !run.result.is_pass();
        if !is_background && (is_first() || is_reported) { run.save_output(self.repo) } else { run }
    }

    fn with_job<T>(
        &self,
        name: &str,
        checkout: Option<&CheckoutPaths>,
        callback: impl FnOnce(&Job) -> T,
    ) -> T {
        let check = &self.config.checks[name];
        callback(&Job {
            argv: check.run.argv(),
            env: &check.env,
            network: check.network,
            timeout: check.timeout,
            project_root: self.repo.root(),
            git_dirs: &self.repo.location().list_git_dirs(),
            checkout,
            extension: None,
        })
    }

    fn get_unprobed_sandbox(&self) -> &Sandbox {
        self.unprobed_sandbox.get_or_init(|| Sandbox::new_unprobed(self.settings))
    }

    fn get_sandbox(&self) -> Result<&Sandbox> {
        let create = || Sandbox::new(self.settings).map_err(|error| KovaError::from_error(&error));
        Ok(self.sandbox.get_or_init(create).as_ref().map_err(KovaError::clone)?)
    }
}

fn iter_new_passes(runs: &[CommandRun]) -> impl Iterator<Item = &str> {
    runs.iter().filter(|run| run.is_new_pass()).map(|run| run.result.name.as_str())
}
