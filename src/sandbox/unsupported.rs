//! Stubs for systems other than Linux, where the only sandbox mode is `off`.

use anyhow::Result;

use super::job_directory::JobDirectory;
use super::setup_step::SetupResult;
use super::{Job, SandboxMode};
use crate::config::SandboxAllowlist;

pub fn probe_mode(_: SandboxMode) -> Result<(), String> {
    Err("needs Linux".to_owned())
}

pub struct Confinement;

impl Confinement {
    pub fn new(
        _: SandboxMode,
        _: &Job,
        _: &SandboxAllowlist,
        _: &mut JobDirectory,
    ) -> Result<Self> {
        Ok(Self)
    }

    pub fn apply_in_supervisor(&self) -> SetupResult<'_> {
        Ok(())
    }

    pub fn apply_in_group_leader(&mut self) -> SetupResult<'_> {
        Ok(())
    }

    pub fn apply_in_command(&self) -> SetupResult<'_> {
        Ok(())
    }
}

pub fn close_range(_first: i32, _last: i32) -> bool {
    false
}

/// Orphans are reparented to init on these systems, so only the process group can be killed.
pub fn kill_orphans() {}
