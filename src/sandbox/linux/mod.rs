//! Linux confinement: prepared in kova, applied in the supervisor, group leader and command.

mod access;
mod caches;
mod landlock;
mod mount;
mod namespaces;

use std::ffi::c_long;
use std::io;

use anyhow::Result;
use rustix::fs::{self, OFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use self::landlock::Landlock;
use super::job_directory::JobDirectory;
use super::setup_step::{SetupResult, StepContext};
use super::{Job, SandboxMode};
use crate::config::SandboxAllowlist;
use access::AccessPolicy;
use namespaces::Namespaces;

/// Returns the reason as an error if this machine does not support `mode`.
pub fn probe_mode(mode: SandboxMode) -> Result<(), String> {
    match mode {
        SandboxMode::Namespaces => namespaces::probe_support().map_err(|error| error.to_string()),
        SandboxMode::Landlock => self::landlock::probe_support(),
        SandboxMode::Off => Ok(()),
    }
}

pub enum Confinement {
    Namespaces(Namespaces),
    Landlock(Landlock),
    Off,
}

impl Confinement {
    pub fn new(
        mode: SandboxMode,
        job: &Job,
        allow: &SandboxAllowlist,
        job_directory: &mut JobDirectory,
    ) -> Result<Self> {
        if mode == SandboxMode::Off {
            return Ok(Self::Off);
        }
        let mut access = AccessPolicy::new(allow, job_directory);
        if let Some(extension) = job.extension {
            access.writable.push(extension.writable_directory.to_owned());
            access.readable.push(extension.readable_program.to_owned());
        }
        caches::set_up_caches(mode, job.network, job_directory, &mut access)?;
        Ok(if mode == SandboxMode::Landlock {
            Self::Landlock(Landlock::new(&access, &job_directory.temp_directory, job.network)?)
        } else {
            Self::Namespaces(Namespaces::new(job, job_directory, access)?)
        })
    }

    pub fn apply_in_supervisor(&self) -> SetupResult<'_> {
        // With a different name, it survives `killall -9 kova` and can clean up.
        let _ = thread::set_name(c"job-supervisor");
        match self {
            Self::Namespaces(namespaces) => namespaces.enter(),
            _ => process::set_child_subreaper(Some(process::getpid())).label_step("subreaper"),
        }
    }

    pub fn apply_in_group_leader(&mut self) -> SetupResult<'_> {
        set_parent_death_signal()?;
        match self {
            Self::Namespaces(namespaces) => namespaces.set_up_mounts(),
            _ => Ok(()),
        }
    }

    pub fn apply_in_command(&self) -> SetupResult<'_> {
        set_parent_death_signal()?;
        // A descriptor inherited from kova's caller could bypass the sandbox.
        close_range_with_flags(3, i32::MAX, libc::CLOSE_RANGE_CLOEXEC);
        match self {
            Self::Namespaces(_) => drop_privileges(),
            Self::Landlock(landlock) => drop_privileges().and_then(|()| landlock.enforce_rules()),
            Self::Off => Ok(()),
        }
    }
}

fn check_syscall(return_value: impl Into<c_long>) -> io::Result<()> {
    if return_value.into() == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn set_parent_death_signal() -> SetupResult<'static> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).label_step("death signal")
}

/// Root retains only `CAP_DAC_OVERRIDE`, because in a container another user often owns the
/// project. That capability does not bypass read-only mounts or Landlock.
fn drop_privileges() -> SetupResult<'static> {
    thread::set_no_new_privs(true).label_step("no_new_privs")?;
    let current = thread::capabilities(None).label_step("capabilities")?.permitted;
    let (permitted, inheritable) = (current & CapabilitySet::DAC_OVERRIDE, CapabilitySet::empty());
    let sets = CapabilitySets { effective: permitted, permitted, inheritable };
    thread::set_capabilities(None, sets).label_step("capabilities")
}

/// Returns `false` if the kernel does not support the system call.
pub fn close_range(first: i32, last: i32) -> bool {
    close_range_with_flags(first, last, 0)
}

fn close_range_with_flags(first: i32, last: i32, flags: u32) -> bool {
    // SAFETY: only forked processes call this, for descriptors that they will not use again.
    unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) == 0 }
}

/// Kills descendants that left the process group. Each is reparented here when its parent dies.
pub fn kill_orphans() {
    let mut buffer = [0; 4096];
    loop {
        let length = fs::open(c"/proc/thread-self/children", OFlags::RDONLY, fs::Mode::empty())
            .and_then(|file| rustix::io::read(file, &mut buffer))
            .unwrap_or(0);
        // Each PID ends in a space, unless the buffer truncated it.
        let pids = str::from_utf8(&buffer[..length]).unwrap_or_default().split_inclusive(' ');
        let children = pids.filter_map(|pid| Pid::from_raw(pid.strip_suffix(' ')?.parse().ok()?));
        let killed = children.filter(|&child| process::kill_process(child, Signal::KILL).is_ok());
        if killed.count() == 0 || process::wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}
