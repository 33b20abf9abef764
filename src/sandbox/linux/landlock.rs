//! Landlock mode, the weaker one: Landlock restricts files, and a seccomp filter blocks IP sockets.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io, ptr};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access as _, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::access::AccessPolicy;
use super::check_syscall;
use crate::sandbox::setup_step::{SetupResult, StepContext};

/// Rights that the running kernel does not support are omitted.
const LATEST_ABI: ABI = ABI::V9;

const DEVICES: [&str; 7] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"];

pub struct Landlock {
    ruleset: OwnedFd,
    network_filter: Option<BpfProgram>,
}

pub fn probe_support() -> Result<(), String> {
    const CREATE_RULESET_VERSION: u32 = 1;
    let (syscall, attributes) = (libc::SYS_landlock_create_ruleset, ptr::null::<u8>());
    // SAFETY: with `CREATE_RULESET_VERSION`, the call reads no memory.
    match unsafe { libc::syscall(syscall, attributes, 0_usize, CREATE_RULESET_VERSION) } {
        -1 => Err(io::Error::last_os_error().to_string()),
        // ABI version 1 forbids moving a file between directories, which compilers do.
        1 => Err("needs Linux 5.19".to_owned()),
        _ => Ok(()),
    }
}

impl Landlock {
    pub fn new(access: &AccessPolicy, temp_directory: &Path, network: bool) -> Result<Self> {
        let all_rights = AccessFs::from_all(LATEST_ABI);
        let read_rights = AccessFs::ReadFile | AccessFs::Execute;
        let ruleset = Ruleset::default()
            .handle_access(all_rights)?
            .scope(Scope::from_all(LATEST_ABI))?
            .create()?
            .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
            .add_rules(path_beneath_rules(list_paths_except(&access.hidden), read_rights))?
            .add_rules(path_beneath_rules(&access.readable, read_rights))?
            .add_rules(path_beneath_rules(&access.writable, all_rights))?
            .add_rules(path_beneath_rules([temp_directory], all_rights))?
            .add_rules(path_beneath_rules(DEVICES, all_rights))?;
        Ok(Self {
            ruleset: Option::from(ruleset).context("Landlock is not available")?,
            network_filter: (!network).then(build_ip_filter).transpose()?,
        })
    }

    pub fn enforce_rules(&self) -> SetupResult<'_> {
        let ruleset = self.ruleset.as_raw_fd();
        // SAFETY: the call takes no pointers.
        let result = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) };
        check_syscall(result).label_step("landlock")?;
        let result = self.network_filter.as_deref().map_or(Ok(()), seccompiler::apply_filter);
        result.map_err(|_| io::Error::last_os_error()).label_step("seccomp")
    }
}

/// Landlock can only grant access, so this lists the siblings of `hidden` and of its ancestors.
fn list_paths_except(hidden: &[PathBuf]) -> Vec<PathBuf> {
    let ancestors: BTreeSet<&Path> = hidden.iter().flat_map(|path| path.ancestors()).collect();
    if ancestors.is_empty() {
        return vec!["/".into()];
    }
    ancestors
        .iter()
        .filter(|directory| !hidden.iter().any(|path| directory.starts_with(path)))
        .flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten())
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .map(|entry| entry.path())
        .filter(|path| !ancestors.contains(path.as_path()))
        .collect()
}

/// Landlock's network rules need a recent kernel, and cannot exempt loopback either. The filter
/// returns `EAFNOSUPPORT`, which has no other likely cause and is recognizable in the output.
fn build_ip_filter() -> Result<BpfProgram> {
    let match_family = |family: i32| {
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, family as u64)
            .and_then(|condition| SeccompRule::new(vec![condition]))
    };
    let rules = BTreeMap::from([
        (libc::SYS_socket, vec![match_family(libc::AF_INET)?, match_family(libc::AF_INET6)?]),
        // io_uring can also open sockets.
        (libc::SYS_io_uring_setup, Vec::new()),
    ]);
    let deny = SeccompAction::Errno(libc::EAFNOSUPPORT as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, deny, architecture)?.try_into()?)
}
