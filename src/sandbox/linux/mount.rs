//! Mounts: planned in kova, created detached while every source is still visible, then attached.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, CWD, FileType, Mode};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags,
};
use rustix::path::DecInt;
use rustix::process::{chdir, fchdir, geteuid};

use super::check_syscall;

pub struct Mount {
    pub target: PathBuf,
    /// The first source that succeeds is used: not every kernel and file system supports overlays.
    pub sources: Vec<MountSource>,
}

pub enum MountSource {
    ReadOnly(PathBuf),
    Writable(PathBuf),
    /// One or two lower layers, the top one first. Without `upper`, writes go to memory.
    Overlay {
        lower: Vec<PathBuf>,
        upper: Option<UpperLayer>,
    },
    Tmpfs,
    Procfs,
    Devpts,
    /// Creates a symlink instead of a mount.
    Symlink(PathBuf),
}

pub struct UpperLayer {
    pub directory: PathBuf,
    /// An empty directory on the same file system as `directory`.
    pub work_directory: PathBuf,
}

/// An attached tmpfs in which overlays are assembled.
pub struct OverlayStaging {
    root: OwnedFd,
    overlay_count: u32,
}

impl Mount {
    pub fn new(target: impl Into<PathBuf>, source: MountSource) -> Self {
        Self { target: target.into(), sources: vec![source] }
    }

    pub fn bind_read_only(path: PathBuf) -> Self {
        Self::new(path.clone(), MountSource::ReadOnly(path))
    }

    pub fn create_detached(&self, staging: &mut OverlayStaging) -> io::Result<Option<OwnedFd>> {
        let mut result = Ok(None);
        for source in &self.sources {
            result = source.create_detached(staging);
            if result.is_ok() {
                break;
            }
        }
        result
    }

    pub fn attach_tree(&self, tree: Option<OwnedFd>) -> io::Result<()> {
        match (tree, self.sources.first()) {
            (None, Some(MountSource::Symlink(path))) => Ok(fs::symlink(path, &self.target)?),
            (Some(tree), _) => match move_tree(&tree, &self.target) {
                Err(Errno::NOENT) => {
                    let kind = FileType::from_raw_mode(fs::fstat(&tree)?.st_mode);
                    create_mount_point(&self.target, kind.is_dir())?;
                    Ok(move_tree(&tree, &self.target)?)
                }
                result => Ok(result?),
            },
            (None, _) => Ok(()),
        }
    }
}

impl MountSource {
    fn create_detached(&self, staging: &mut OverlayStaging) -> io::Result<Option<OwnedFd>> {
        let flags = MountAttrFlags::empty();
        Ok(Some(match self {
            Self::Writable(path) => clone_tree(path)?,
            Self::ReadOnly(path) => {
                let tree = clone_tree(path)?;
                set_mount_attributes(&tree, c"", MountAttrFlags::MOUNT_ATTR_RDONLY)?;
                tree
            }
            Self::Overlay { lower, upper } => staging.create_overlay(lower, upper.as_ref())?,
            // With the default sticky mode, only the owner could redirect to `/dev/null` with `>`.
            Self::Tmpfs => create_file_system(c"tmpfs", &[(c"mode", Some(c"0755"))], flags)?,
            Self::Procfs => create_procfs()?,
            Self::Devpts => create_file_system(c"devpts", &[(c"ptmxmode", Some(c"0666"))], flags)?,
            Self::Symlink(_) => return Ok(None),
        }))
    }
}

impl OverlayStaging {
    /// Mounts over `/proc`, which contains no mount source and is mounted again afterwards.
    pub fn new() -> io::Result<Self> {
        let root = create_file_system(c"tmpfs", &[], MountAttrFlags::empty())?;
        move_tree(&root, Path::new("/proc"))?;
        Ok(Self { root, overlay_count: 0 })
    }

    /// Refers to layers by symlinks, because overlayfs limits a path's length and characters.
    fn create_overlay(
        &mut self,
        lower: &[PathBuf],
        upper: Option<&UpperLayer>,
    ) -> io::Result<OwnedFd> {
        self.overlay_count += 1;
        fchdir(&self.root)?;
        fs::mkdir(DecInt::new(self.overlay_count), Mode::RWXU)?;
        chdir(DecInt::new(self.overlay_count))?;
        for (layer, name) in lower.iter().zip([c"top", c"bottom"]) {
            fs::symlink(layer, name)?;
        }
        if let Some(UpperLayer { directory, work_directory }) = upper {
            fs::symlink(directory, c"upper")?;
            fs::symlink(work_directory, c"work")?;
        } else {
            fs::mkdir(c"upper", Mode::RWXU)?;
            fs::mkdir(c"work", Mode::RWXU)?;
        }
        let options = [
            (c"lowerdir", Some(if lower.len() == 1 { c"top" } else { c"top:bottom" })),
            (c"upperdir", Some(c"upper")),
            (c"workdir", Some(c"work")),
            (c"userxattr", None),
            // The lower layers change between jobs.
            (c"index", Some(c"off")),
            (c"xino", Some(c"off")),
            // Otherwise unmounting syncs the entire disk.
            (c"volatile", None),
        ];
        create_file_system(c"overlay", &options, MountAttrFlags::MOUNT_ATTR_NODEV)
    }
}

/// Read-only for root, which needs no capability to write `/proc/sys`.
pub fn create_procfs() -> io::Result<OwnedFd> {
    let mut flags = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
    flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, geteuid().is_root());
    create_file_system(c"proc", &[], flags | MountAttrFlags::MOUNT_ATTR_NOEXEC)
}

/// Sets `flags` recursively on the mount at `path`, which is relative to `directory`.
pub fn set_mount_attributes(
    directory: impl AsFd,
    path: &CStr,
    flags: MountAttrFlags,
) -> io::Result<()> {
    // The kernel's `mount_attr`: flags to set, flags to clear, propagation, user namespace.
    let attributes: [u64; 4] = [flags.bits().into(), 0, 0, 0];
    let (fd, at_flags) = (directory.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let size = size_of_val(&attributes);
    // SAFETY: both pointers are valid throughout the call, and the size is the array's.
    check_syscall(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, path.as_ptr(), at_flags, &attributes, size)
    })
}

fn create_file_system(
    kind: &CStr,
    options: &[(&CStr, Option<&CStr>)],
    flags: MountAttrFlags,
) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        match value {
            Some(value) => mount::fsconfig_set_string(&context, key, value)?,
            None => mount::fsconfig_set_flag(&context, key)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

fn clone_tree(path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    mount::open_tree(CWD, path, flags | OpenTreeFlags::AT_RECURSIVE)
}

fn move_tree(tree: &OwnedFd, target: &Path) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    mount::move_mount(tree, c"", CWD, target, flags)
}

fn create_mount_point(path: &Path, is_directory: bool) -> rustix::io::Result<()> {
    if let Some(parent) = path.parent().filter(|parent| fs::stat(*parent).is_err()) {
        create_mount_point(parent, true)?;
    }
    let result = match is_directory {
        true => fs::mkdir(path, Mode::RWXU),
        false => fs::mknodat(CWD, path, FileType::RegularFile, Mode::RUSR, 0),
    };
    // Parallel jobs in one temporary checkout create the same mount points.
    if result == Err(Errno::EXIST) { Ok(()) } else { result }
}
