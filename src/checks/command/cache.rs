//! The command cache: stores the key of each command's latest run, if that run passed.
//!
//! Earlier keys are not stored, because a command's output files are also from its latest run.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::{CheckSettings, Globs, TestSettings};
use crate::pipeline::TEST_CHECK;
use crate::repo::{CacheFile, Repo, TreeFile, TreeId};
use crate::sandbox::SandboxIdentity;

/// What is stored for the test command, in addition to its pass.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", prefix = "tests-")]
pub enum StoredValue {
    /// The results of the cached pass.
    Pass,
    /// The counts of the cached pass, which are faster to read.
    Summary,
    /// Scaffolding's run, if that was the whole suite.
    Scaffolding,
    /// A run in a temporary checkout. Only these have more than one slot.
    Checkout,
    Evaluation,
}

const CHECKOUT_SLOT_COUNT: u64 = 8;

pub struct CommandCache<'a> {
    pub repo: &'a Repo,
    pub tests: &'a TestSettings,
    /// Applies to the passes of earlier evaluations.
    pub ignores_passes: bool,
    pub new_passes: Mutex<BTreeMap<String, String>>,
}

/// Everything that a pass depends on. Stored in `.kova/cache/checks/NAME.json`.
#[derive(Serialize)]
struct CacheKey<'a> {
    command: &'a [String],
    network: bool,
    timeout_seconds: f64,
    sandbox: SandboxIdentity,
    inputs: String,
    /// For `test`: `[tests]` `read_results` and `report`.
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<(bool, Option<&'a str>)>,
}

impl CommandCache<'_> {
    pub fn compute_keys<'n>(
        &self,
        tree: &TreeId,
        checks: impl Iterator<Item = (&'n str, &'n CheckSettings, SandboxIdentity)>,
    ) -> Result<BTreeMap<&'n str, String>> {
        let checks: Vec<_> = checks.collect();
        let has_inputs = checks.iter().any(|(_, check, _)| check.inputs.is_some());
        let files = if has_inputs { self.repo.list_files(tree)? } else { Vec::new() };
        let default_inputs = self.identify_content(tree)?;
        let to_key = |(name, check, sandbox): (&'n str, &CheckSettings, SandboxIdentity)| {
            let digest = check.inputs.as_ref().and_then(|inputs| hash_inputs(inputs, &files));
            let key = CacheKey {
                command: check.run.argv(),
                network: check.network,
                timeout_seconds: check.timeout.as_secs_f64(),
                sandbox,
                inputs: digest.unwrap_or_else(|| default_inputs.clone()),
                results: (name == TEST_CHECK)
                    .then_some((self.tests.read_results, self.tests.report.as_deref())),
            };
            Ok((name, serde_json::to_string_pretty(&key)?))
        };
        checks.into_iter().map(to_key).collect()
    }

    /// A project in a subdirectory may depend on any other file in the repository.
    pub fn identify_content(&self, tree: &TreeId) -> Result<String> {
        Ok(match self.repo.root() == self.repo.location().work_tree {
            true => tree.to_string(),
            false => format!("{tree} within {}", self.repo.create_work_tree_snapshot()?),
        })
    }

    pub fn load_value<T: DeserializeOwned>(&self, kind: StoredValue, key: &str) -> Option<T> {
        let file = self.get_value_file(kind, key).filter(|_| !self.ignores_passes)?;
        serde_json::from_slice(&file.read()?).ok()
    }

    pub fn store_value(&self, kind: StoredValue, key: &str, value: &impl Serialize) {
        if let Some(file) = self.get_value_file(kind, key) {
            serde_json::to_vec(value).iter().for_each(|content| file.write(content));
        }
    }

    fn get_value_file(&self, kind: StoredValue, key: &str) -> Option<CacheFile> {
        let slot_count = if kind == StoredValue::Checkout { CHECKOUT_SLOT_COUNT } else { 1 };
        self.repo.get_cache_file(kind.into(), slot_count, key)
    }

    pub fn has_pass(&self, name: &str, key: &str) -> bool {
        let start = Instant::now();
        if self.lock_new_passes().get(name).is_some_and(|passed_key| passed_key == key) {
            return true;
        }
        let cached_key = (!self.ignores_passes).then(|| fs::read(self.get_entry_path(name)));
        let (is_hit, decision) = match cached_key {
            None => (false, "bypassed"),
            Some(Err(_)) => (false, "miss: no earlier pass"),
            Some(Ok(cached_key)) if cached_key == key.as_bytes() => (true, "hit"),
            Some(Ok(_)) => (false, "miss: the key changed"),
        };
        tracing::debug!(check = name, decision, duration = ?start.elapsed(), "command cache");
        is_hit
    }

    /// Ignores errors: a missing or partially written key only causes a cache miss.
    pub fn store_pass(&self, name: &str, key: &str) {
        self.lock_new_passes().insert(name.to_owned(), key.to_owned());
        fs::create_dir_all(self.get_directory()).ok();
        fs::write(self.get_entry_path(name), key).ok();
    }

    pub fn remove_pass(&self, name: &str) {
        if name == TEST_CHECK {
            // Overwrites the only slot, under a key that no evaluation has.
            self.store_value(StoredValue::Evaluation, "", &());
        }
        self.lock_new_passes().remove(name);
        fs::remove_file(self.get_entry_path(name)).ok();
    }

    fn lock_new_passes(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.new_passes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get_directory(&self) -> PathBuf {
        self.repo.kova_directory().join("cache/checks")
    }

    fn get_entry_path(&self, name: &str) -> PathBuf {
        self.get_directory().join(format!("{name}.json"))
    }
}

/// Returns `None` if no file matches, so that a mistyped pattern cannot cache a pass forever.
fn hash_inputs(inputs: &Globs, files: &[TreeFile]) -> Option<String> {
    let mut hasher = blake3::Hasher::new();
    for TreeFile { path, entry } in files.iter().filter(|file| inputs.matches(&file.path)) {
        hasher.update(format!("{path}\0{:o} {}\0", entry.mode, entry.blob).as_bytes());
    }
    (hasher.count() > 0).then(|| hasher.finalize().to_string())
}
