//! Process supervision: terminates all descendants of a command when its job ends or kova exits.
//!
//! The **supervisor** blocks until kova closes `parent_pipe`, which also happens if kova is killed.
//! It then kills its descendants and closes its own end. Its child, the **group leader** (PID 1 in
//! namespaces mode), starts the command and writes the wait status to `status_pipe`.
//!
//! This code runs in a fork of a multithreaded process, so it must not take locks or panic.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::{io, mem, ptr};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr, write};
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::platform::{self, Confinement};
use super::setup_step::{SetupResult, StepContext};

pub struct Supervisor {
    pub confinement: Confinement,
    pub parent_pipe: RawFd,
    pub status_pipe: RawFd,
}

impl Supervisor {
    /// Forks twice. Returns `Ok` only in the process that will `exec` the command.
    pub fn fork_processes(&mut self) -> io::Result<()> {
        mask_signals(libc::SIG_BLOCK);
        report_failed_step(detach_from_terminal().label_step("process group"))?;
        report_failed_step(self.confinement.apply_in_supervisor())?;
        let (exit_reader, exit_writer) = report_failed_step(io::pipe().label_step("pipe"))?;
        if let Some(leader) = report_failed_step(fork_process().label_step("fork"))? {
            run_supervisor(leader, self.parent_pipe, exit_reader.as_raw_fd());
        }
        report_failed_step(process::setpgid(None, None).label_step("process group"))?;
        report_failed_step(self.confinement.apply_in_group_leader())?;
        if let Some(command) = report_failed_step(fork_process().label_step("fork"))? {
            run_group_leader(command, self.status_pipe, exit_writer.as_raw_fd());
        }
        report_failed_step(self.confinement.apply_in_command())?;
        mask_signals(libc::SIG_UNBLOCK);
        Ok(())
    }
}

/// Leaves kova's process group, so that a signal to that group does not kill the supervisor, and
/// kova's terminal, so that no command can inject input. `setsid` does both, but is only the
/// fallback: Linux divides CPU time between sessions, so the user's `nice` would not apply.
fn detach_from_terminal() -> rustix::io::Result<()> {
    let terminal = fs::open(c"/dev/tty", OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty());
    let has_no_terminal = match terminal {
        // SAFETY: `TIOCNOTTY` takes no argument.
        Ok(terminal) => unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY as _) == 0 },
        Err(error) => error == Errno::NXIO,
    };
    if has_no_terminal { process::setpgid(None, None) } else { process::setsid().map(drop) }
}

fn run_supervisor(leader: Pid, parent_pipe: RawFd, exit_reader: RawFd) -> ! {
    close_fds_except(parent_pipe, exit_reader);
    let mut pipes =
        [parent_pipe, exit_reader].map(|fd| PollFd::from_borrowed_fd(borrow_fd(fd), PollFlags::IN));
    let _ = retry_on_intr(|| poll(&mut pipes, None));
    let _ = process::kill_process(leader, Signal::KILL);
    let _ = process::kill_process_group(leader, Signal::KILL);
    let _ = process::waitpid(Some(leader), WaitOptions::empty());
    platform::kill_orphans();
    let _ = rustix::net::shutdown(borrow_fd(parent_pipe), rustix::net::Shutdown::Write);
    exit_process(0)
}

fn run_group_leader(command: Pid, status_pipe: RawFd, exit_writer: RawFd) -> ! {
    close_fds_except(status_pipe, exit_writer);
    while let Ok(Some((child, status))) = process::wait(WaitOptions::empty()) {
        if child == command {
            let _ = write(borrow_fd(status_pipe), &status.as_raw().to_ne_bytes());
            break;
        }
    }
    exit_process(0)
}

/// Writes the failed step's name to stderr, because `spawn` returns only the error number.
fn report_failed_step<T>(step: SetupResult<'_, T>) -> io::Result<T> {
    step.map_err(|(name, error)| {
        let _ = write(borrow_fd(libc::STDERR_FILENO), name.as_bytes());
        error
    })
}

/// Returns the child's PID in the parent, and `None` in the child.
fn fork_process() -> io::Result<Option<Pid>> {
    // SAFETY: no child takes a lock or panics, and each ends in `exec` or `_exit`.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn exit_process(code: i32) -> ! {
    // SAFETY: always safe; unlike `exit`, it runs none of the parent's handlers.
    unsafe { libc::_exit(code) }
}

fn borrow_fd(fd: RawFd) -> BorrowedFd<'static> {
    // SAFETY: callers pass only descriptors that stay open until their process ends.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

/// Blocking all signals disables kova's inherited handlers, and survives a command's `kill 0`.
fn mask_signals(how: i32) {
    // SAFETY: the set is filled before it is used.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigfillset(&mut signals);
        libc::sigprocmask(how, &signals, ptr::null_mut());
    }
}

/// Closes all other descriptors, which releases kova's locks and the pipes of every job.
fn close_fds_except(fd_a: RawFd, fd_b: RawFd) {
    let (low, high) = (fd_a.min(fd_b), fd_a.max(fd_b));
    for (first, last) in [(0, low - 1), (low + 1, high - 1), (high + 1, RawFd::MAX)] {
        if first <= last && !platform::close_range(first, last) {
            // The kernel allocates the lowest free descriptor, so none is far above `high`.
            for fd in first..=last.min(high + 1024) {
                // SAFETY: the caller never returns, so no owner uses or closes them again.
                unsafe { libc::close(fd) };
            }
        }
    }
}
