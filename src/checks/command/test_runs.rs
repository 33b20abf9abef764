//! Runs of selected tests, in the working tree or on any tree, and their stored results.

use std::collections::BTreeMap;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{BUILD_CHECK, CommandRun, CommandRunner, RunLocation, StoredValue, TemporaryCheckout};
use crate::pipeline::TEST_CHECK;
use crate::repo::TreeId;
use crate::test_runners::{TestResults, TestSelection};

impl CommandRunner<'_> {
    /// Runs `selection`, after `build` and the needs of `test` unless they have just passed there.
    /// Returns the first of these runs that fails, or else the run of `test`.
    pub fn run_tests(
        &self,
        location: RunLocation,
        selection: &TestSelection,
    ) -> Result<CommandRun> {
        if let RunLocation::Checkout(tree) = location {
            let prefetched = self.take_prefetched(tree, selection);
            return prefetched.map_or_else(|| self.run_tests_in_checkout(tree, selection), Ok);
        }
        if !self.is_built_in_place.load(Relaxed)
            && let Some(failure) =
                find_failure(self.run_in_place(&self.list_test_commands(), true)?)
        {
            return Ok(failure);
        }
        let run = self.execute_command(TEST_CHECK, None, selection);
        if !run.result.is_pass() {
            self.cache.remove_pass(TEST_CHECK);
        }
        self.watcher.verify_unchanged()?;
        Ok(run)
    }

    pub(super) fn run_tests_in_checkout(
        &self,
        tree: &TreeId,
        selection: &TestSelection,
    ) -> Result<CommandRun> {
        self.with_checkout(tree, |checkout| {
            if !checkout.is_built
                && let Some(failure) =
                    find_failure(self.build_checkout(checkout, tree, &self.list_test_commands())?)
            {
                return Ok(failure);
            }
            checkout.is_built = true;
            Ok(self.execute_command(TEST_CHECK, Some(&checkout.paths), selection))
        })
    }

    fn list_test_commands(&self) -> Vec<String> {
        let names = [BUILD_CHECK, TEST_CHECK].map(str::to_owned).into_iter();
        names.filter(|name| self.config.checks.contains_key(name)).collect()
    }

    /// Runs `names` and their needs, except `test`. A command that declares its `inputs`, such as
    /// `fetch`, is skipped if the checkout already has its output or shares the project's.
    fn build_checkout(
        &self,
        checkout: &mut TemporaryCheckout,
        tree: &TreeId,
        names: &[String],
    ) -> Result<Vec<CommandRun>> {
        let keys = self.compute_setup_keys(names, tree)?;
        let has_output = |name: &str, key: &String| match checkout.command_keys.get(name) {
            Some(last_key) => last_key.as_ref() == Some(key),
            None => self.cache.has_pass(name, key),
        };
        let is_skipped = |name: &str| {
            name == TEST_CHECK || keys.get(name).is_some_and(|key| has_output(name, key))
        };
        let runs = self.run_graph(names, Some(&checkout.paths), is_skipped);
        checkout.record_runs(&runs, &keys);
        Ok(runs)
    }

    /// Returns the cache key of each of `names` and their needs that declares `inputs`, but `test`.
    pub(super) fn compute_setup_keys<'n>(
        &'n self,
        names: &'n [String],
        tree: &TreeId,
    ) -> Result<BTreeMap<&'n str, String>> {
        let mut order = self.config.graph().sort_topologically(names);
        order.retain(|name| *name != TEST_CHECK && self.config.checks[*name].inputs.is_some());
        match self.get_sandbox() {
            Ok(sandbox) if !order.is_empty() => self.compute_keys(sandbox, &order, tree),
            _ => Ok(BTreeMap::new()),
        }
    }

    /// With `may_load`, returns the stored result of the same run, which is enough to assign roles.
    /// A pass never rests on one, because ignored files and services may have changed.
    pub fn run_tests_or_load(
        &self,
        tree: &TreeId,
        selection: &TestSelection,
        may_load: bool,
    ) -> Result<CommandRun> {
        if let Some(run) = self.find_whole_run(tree) {
            return Ok(run);
        }
        let key = serde_json::to_string(selection)?;
        if may_load && let Some(run) = self.load_value(StoredValue::Checkout, tree, &key)? {
            return Ok(run);
        }
        let run = self.run_tests(RunLocation::Checkout(tree), selection)?;
        self.store_value(StoredValue::Checkout, tree, &key, &run)?;
        if *selection == TestSelection::All || self.config.tests.report.is_some() {
            self.whole_runs
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(tree.clone(), run.clone());
        }
        Ok(run)
    }

    /// Returns the run of the whole suite that `run_tests_or_load` has made on `tree`, if any.
    pub fn find_whole_run(&self, tree: &TreeId) -> Option<CommandRun> {
        self.whole_runs.lock().unwrap_or_else(PoisonError::into_inner).get(tree).cloned()
    }

    /// Treats `test` as passed from now on, because its failures do not block.
    pub fn accept_tests(&self) {
        self.has_accepted_tests.store(true, Relaxed);
    }

    /// Replaces each of `runs` that was skipped because `test` failed on `tree`.
    pub fn run_dependents_of_tests(&self, runs: &mut [CommandRun], tree: &TreeId) -> Result<()> {
        let needs_tests = |name: &String| {
            let closure = self.config.graph().sort_topologically(std::slice::from_ref(name));
            name != TEST_CHECK && closure.contains(&TEST_CHECK)
        };
        let names: Vec<_> =
            runs.iter().map(|run| run.result.name.clone()).filter(needs_tests).collect();
        self.accept_tests();
        for new in self
            .run_on_tree(&names, tree)?
            .into_iter()
            .filter(|run| names.contains(&run.result.name))
        {
            runs.iter_mut()
                .filter(|old| old.result.name == new.result.name)
                .for_each(|old| old.clone_from(&new));
        }
        Ok(())
    }

    /// Identifies the program, variables and sandbox of the test command.
    pub fn compute_environment_id(&self) -> String {
        let identity = self
            .with_job(TEST_CHECK, None, |job| self.get_unprobed_sandbox().compute_identity(job));
        blake3::hash(&serde_json::to_vec(&identity).expect("strings and numbers")).to_string()
    }

    pub fn load_passing_results(&self, tree: &TreeId) -> Result<Option<TestResults>> {
        self.load_value(StoredValue::Pass, tree, "")
    }

    /// Returns what `store_value` stored for the same content, config, environment and `key`.
    pub fn load_value<T: DeserializeOwned>(
        &self,
        kind: StoredValue,
        tree: &TreeId,
        key: &str,
    ) -> Result<Option<T>> {
        Ok(self.cache.load_value(kind, &self.compute_value_key(tree, key)?))
    }

    pub fn store_value(
        &self,
        kind: StoredValue,
        tree: &TreeId,
        key: &str,
        value: &impl Serialize,
    ) -> Result<()> {
        self.cache.store_value(kind, &self.compute_value_key(tree, key)?, value);
        Ok(())
    }

    fn compute_value_key(&self, tree: &TreeId, key: &str) -> Result<String> {
        let (content, environment) =
            (self.cache.identify_content(tree)?, self.compute_environment_id());
        Ok(format!(
            "{:?}",
            (env!("CARGO_PKG_VERSION"), content, self.config.id(), environment, key)
        ))
    }

    /// A command in the working tree could find the checkout's files, which only namespaces can hide.
    pub(super) fn remove_checkout(&self) {
        self.checkout.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    /// All trees share one checkout, so that a compiled project builds incrementally.
    pub(super) fn with_checkout<T>(
        &self,
        tree: &TreeId,
        run: impl FnOnce(&mut TemporaryCheckout) -> Result<T>,
    ) -> Result<T> {
        let mut slot = self.checkout.lock().unwrap_or_else(PoisonError::into_inner);
        let mut checkout =
            slot.take().map_or_else(|| TemporaryCheckout::create(self.repo, tree), Ok)?;
        checkout.switch_to(self.repo, tree)?;
        run(slot.insert(checkout))
    }
}

/// `runs` is in dependency order, so the first failure caused any later ones.
fn find_failure(runs: Vec<CommandRun>) -> Option<CommandRun> {
    runs.into_iter().find(|run| !run.result.is_pass())
}
