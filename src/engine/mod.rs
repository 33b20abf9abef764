//! Use cases, one per module. No other module writes the state.
//!
//! A use case locks the state, loads it, asks the transition rules for events, commits them and
//! unlocks. Slow work happens between two such transactions, under the run lock only.

mod advisor;
pub mod agent_research;
pub mod amend;
mod artifacts;
pub mod ask;
pub mod check;
pub mod doctor;
pub mod edit_guard;
pub mod find;
pub mod gate;
mod hook_checks;
pub mod init;
pub mod log;
pub mod push;
pub mod research;
mod retrospectives;
mod routing;
pub mod rules;
pub mod run;
pub mod staged;
pub mod status;
mod transaction;
pub mod transitions;
pub mod verify;

use std::cell::{Cell, OnceCell};
use std::path::Path;

use anyhow::Result;

use crate::config::UserConfig;
use crate::repo::Repo;
use crate::store::Store;
use crate::{JobLimit, KovaError, Progress};
use transaction::RunGuard;

pub use crate::checks::DRAFT_VARIABLE;

/// The environment variable in which `kova run` passes the current phase to a worker.
const PHASE_VARIABLE: &str = "KOVA_PHASE";

/// The environment variable that `--jobs` defaults to.
pub const JOBS_VARIABLE: &str = "KOVA_JOBS";

/// Access to one project's state (`transaction`) and files (`artifacts`).
pub struct Engine<'a> {
    repo: Repo,
    store: Store,
    progress: &'a dyn Progress,
    job_limit: JobLimit,
    user: OnceCell<UserConfig>,
    has_run_lock: Cell<bool>,
}

impl<'a> Engine<'a> {
    /// Opens the project that contains `directory`.
    pub fn open(directory: &Path, progress: &'a dyn Progress) -> Result<Self> {
        let repo = Repo::discover(directory)?;
        if !repo.kova_directory().is_dir() {
            let message = format!("{} is not a kova project", repo.root().display());
            return Err(KovaError::usage(message).hint("kova init").into());
        }
        let store = Store::new(&repo.kova_directory());
        let (job_limit, user, has_run_lock) = Default::default();
        Ok(Self { repo, store, progress, job_limit, user, has_run_lock })
    }

    #[must_use]
    pub fn with_job_limit(self, job_limit: JobLimit) -> Self {
        Self { job_limit, ..self }
    }

    pub fn repo(&self) -> &Repo {
        &self.repo
    }

    /// Loads on first use, so that an invalid user config blocks only the commands that need it.
    fn load_user_config(&self) -> Result<&UserConfig> {
        if let Some(user) = self.user.get() {
            return Ok(user);
        }
        let user = UserConfig::load()?;
        Ok(self.user.get_or_init(|| user))
    }
}
