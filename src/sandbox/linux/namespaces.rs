//! Namespaces mode, the stronger one: new mount, PID, IPC and network namespaces, and their mounts.

use std::ffi::{CStr, c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{io, mem};

use anyhow::{Context, Result};
use rustix::fs::{self, CWD, Mode, OFlags};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, mount_change};
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::access::{AccessPolicy, resolve_existing_paths};
use super::check_syscall;
use super::mount::{self, Mount, MountSource, OverlayStaging, UpperLayer};
use crate::paths::CHECKOUT_DIRECTORY;
use crate::sandbox::Job;
use crate::sandbox::job_directory::JobDirectory;
use crate::sandbox::setup_step::{SetupResult, StepContext};

const TEMP_DIRECTORIES: [&str; 2] = ["/tmp", "/var/tmp"];
/// Contains the sockets of services that could act outside the sandbox on behalf of a command.
const RUN_DIRECTORY: &str = "/run";
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "fd/0"),
    ("stdout", "fd/1"),
    ("stderr", "fd/2"),
    ("ptmx", "pts/ptmx"),
];

pub struct Namespaces {
    id_maps: IdMaps,
    mounts: Vec<Mount>,
    /// One slot for each mount.
    detached_trees: Vec<Option<OwnedFd>>,
    cwd: PathBuf,
    has_network: bool,
}

/// Identity mappings of the user's UID and GID, for a user namespace.
struct IdMaps {
    uid_map: String,
    gid_map: String,
}

impl Namespaces {
    pub fn new(job: &Job, directory: &mut JobDirectory, access: AccessPolicy) -> Result<Self> {
        let mounts = plan_mounts(job, directory, access)?;
        let detached_trees = mounts.iter().map(|_| None).collect();
        let (id_maps, cwd) = (IdMaps::from_current_user(), directory.cwd.clone());
        Ok(Self { id_maps, mounts, detached_trees, cwd, has_network: job.network })
    }

    /// The caller's next child becomes PID 1.
    pub fn enter(&self) -> SetupResult<'_> {
        let network = if self.has_network { UnshareFlags::empty() } else { UnshareFlags::NEWNET };
        self.id_maps.unshare_namespaces(UnshareFlags::NEWIPC | network).label_step("namespaces")?;
        // The command can see the group leader, whose memory contains kova's full environment.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).label_step("dumpable")
    }

    pub fn set_up_mounts(&mut self) -> SetupResult<'_> {
        let mut staging = OverlayStaging::new().label_step("tmpfs")?;
        for (mount, tree) in self.mounts.iter().zip(&mut self.detached_trees) {
            *tree = mount.create_detached(&mut staging).label_step(get_mount_label(mount))?;
        }
        make_root_read_only().label_step("read-only root")?;
        for (mount, tree) in self.mounts.iter().zip(&mut self.detached_trees) {
            mount.attach_tree(tree.take()).label_step(get_mount_label(mount))?;
        }
        if !self.has_network {
            enable_loopback().label_step("loopback")?;
        }
        process::chdir(&self.cwd).label_step("working directory")
    }
}

/// Tries the system calls that hardened systems and containers deny.
pub fn probe_support() -> io::Result<()> {
    let id_maps = IdMaps::from_current_user();
    run_in_child(&|| {
        id_maps.unshare_namespaces(UnshareFlags::empty())?;
        run_in_child(&|| mount::create_procfs().and_then(|_| make_root_read_only()))
    })
}

/// The child shares the caller's memory, as with `vfork`, which avoids copying and freeing it.
fn run_in_child(mut callback: &dyn Fn() -> io::Result<()>) -> io::Result<()> {
    extern "C" fn run_callback(pointer: *mut c_void) -> c_int {
        // SAFETY: `pointer` points to `callback`, whose thread is suspended until this child exits.
        let callback = unsafe { &*pointer.cast::<&dyn Fn() -> io::Result<()>>() };
        callback().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0)
    }
    let mut stack = Vec::<u128>::with_capacity(4096);
    let stack_top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: `stack` and `callback` outlive the child.
    let child = unsafe { libc::clone(run_callback, stack_top, flags, (&raw mut callback).cast()) };
    let child = Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?;
    let result = rustix::io::retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()))?;
    match result.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EPERM))),
    }
}

impl IdMaps {
    fn from_current_user() -> Self {
        let ids = [process::geteuid().as_raw(), process::getegid().as_raw()];
        let [uid_map, gid_map] = ids.map(|id| format!("{id} {id} 1"));
        Self { uid_map, gid_map }
    }

    /// Tries without a user namespace first: inside one, root cannot access other users' files.
    fn unshare_namespaces(&self, extra_flags: UnshareFlags) -> io::Result<()> {
        let flags = extra_flags | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
        // SAFETY: `flags` does not include `FILES`, so the descriptor table stays shared.
        let unshare = |flags| unsafe { unshare_unsafe(flags) };
        if unshare(flags).is_err() {
            unshare(flags | UnshareFlags::NEWUSER)?;
            write_proc_file(c"/proc/self/setgroups", "deny")?;
            write_proc_file(c"/proc/self/uid_map", &self.uid_map)?;
            write_proc_file(c"/proc/self/gid_map", &self.gid_map)?;
        }
        Ok(mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
    }
}

fn write_proc_file(path: &CStr, text: &str) -> io::Result<usize> {
    Ok(rustix::io::write(fs::open(path, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?)
}

fn get_mount_label(mount: &Mount) -> &str {
    mount.target.to_str().unwrap_or("mount")
}

fn make_root_read_only() -> io::Result<()> {
    let flags = MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NODEV;
    mount::set_mount_attributes(CWD, c"/", flags)
}

fn enable_loopback() -> io::Result<()> {
    let socket = net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`, and it outlives the call.
    check_syscall(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    })
}

/// Returns the mounts in order: outer directories first. For one path, the last mount is on top.
fn plan_mounts(
    job: &Job,
    directory: &mut JobDirectory,
    access: AccessPolicy,
) -> Result<Vec<Mount>> {
    let mut mounts = plan_system_mounts();
    mounts.extend(list_required_paths(job, directory).into_iter().map(Mount::bind_read_only));
    let readable = access.readable.iter().filter(|path| !access.can_write(path));
    mounts.extend(readable.cloned().map(Mount::bind_read_only));
    mounts.extend(access.overlays);
    mounts.extend(access.writable.iter().map(|path| {
        let source = if *path == directory.cwd { &directory.source_root } else { path };
        Mount::new(path, MountSource::Writable(source.clone()))
    }));
    mounts.extend(plan_shared_mounts(directory)?);
    let reserved = crate::paths::RESERVED_DIRECTORIES.map(|name| directory.project_root.join(name));
    let mut protected = resolve_existing_paths(reserved.iter().chain(job.git_dirs));
    protected.sort();
    protected.dedup();
    mounts.extend(protected.into_iter().map(Mount::bind_read_only));
    // A tool that searches the project must not find the files of a temporary checkout.
    let checkouts = resolve_existing_paths([directory.project_root.join(CHECKOUT_DIRECTORY)]);
    mounts.extend(checkouts.into_iter().map(|path| Mount::new(path, MountSource::Tmpfs)));
    mounts.extend(access.hidden.iter().map(|path| {
        let null_device = MountSource::ReadOnly("/dev/null".into());
        Mount::new(path, if path.is_dir() { MountSource::Tmpfs } else { null_device })
    }));
    mounts.sort_by_cached_key(|mount| mount.target.components().count());
    Ok(mounts)
}

fn plan_system_mounts() -> Vec<Mount> {
    let dev = Path::new("/dev");
    let private_directories =
        resolve_existing_paths(TEMP_DIRECTORIES.into_iter().chain([RUN_DIRECTORY]));
    let private_directories =
        private_directories.into_iter().chain([dev.to_owned(), dev.join("shm")]);
    let mut mounts: Vec<_> =
        private_directories.map(|path| Mount::new(path, MountSource::Tmpfs)).collect();
    let devices = DEVICES.map(|name| dev.join(name)).into_iter().filter(|path| path.exists());
    mounts.extend(devices.map(Mount::bind_read_only));
    for (name, original) in DEVICE_LINKS {
        mounts.push(Mount::new(dev.join(name), MountSource::Symlink(original.into())));
    }
    mounts.push(Mount::new("/dev/pts", MountSource::Devpts));
    mounts.push(Mount::new("/proc", MountSource::Procfs));
    mounts
}

/// Lists the paths in private directories that must stay visible. Under a temp directory this is
/// the top-level entry, because a program needs its libraries and a project needs its siblings.
fn list_required_paths(job: &Job, directory: &JobDirectory) -> Vec<PathBuf> {
    let program = job.argv.first().map(PathBuf::from).filter(|path| path.is_file());
    let variable_paths = directory.variables.values().flat_map(std::env::split_paths);
    let referenced = variable_paths.chain(program).chain(job.git_dirs.iter().cloned());
    let mut paths: Vec<_> = referenced.filter_map(|path| find_top_level_entry(&path)).collect();

    let search_path = directory.get_variable_paths("PATH").into_iter();
    let work_trees = job.git_dirs.iter().filter_map(|path| Some(path.parent()?.to_owned()));
    let resolver_config = resolve_existing_paths(job.network.then_some("/etc/resolv.conf"));
    let run_directory = Path::new(RUN_DIRECTORY);
    let is_below_run = |path: &PathBuf| path.starts_with(run_directory) && path != run_directory;
    paths.extend(search_path.chain(work_trees).chain(resolver_config).filter(is_below_run));

    paths.sort();
    paths.dedup();
    paths.retain(|path| path.exists());
    paths
}

fn find_top_level_entry(path: &Path) -> Option<PathBuf> {
    let is_temp = |parent: &Path| TEMP_DIRECTORIES.iter().any(|temp| parent == Path::new(temp));
    let entry = path.ancestors().find(|entry| entry.parent().is_some_and(is_temp))?;
    entry.file_name().map(|_| entry.to_owned())
}

/// Writes to a shared directory go to the temporary checkout, so they persist for its next job.
fn plan_shared_mounts(job_directory: &mut JobDirectory) -> Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    for path in mem::take(&mut job_directory.pending_mounts) {
        let original = job_directory.project_root.join(&path);
        let mut sources = Vec::new();
        if original.is_dir() {
            let directory = job_directory.source_root.join(&path);
            std::fs::create_dir_all(&directory)
                .with_context(|| format!("cannot mount {path:?} in the temporary checkout"))?;
            let parent = job_directory.source_root.with_file_name("");
            let work_directory = job_directory.create_temp_directory(&parent)?;
            for upper in [Some(UpperLayer { directory, work_directory }), None] {
                sources.push(MountSource::Overlay { lower: vec![original.clone()], upper });
            }
        }
        sources.push(MountSource::ReadOnly(original.clone()));
        mounts.push(Mount { target: original, sources });
    }
    Ok(mounts)
}
