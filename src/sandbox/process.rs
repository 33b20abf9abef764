//! The parent's side of a command: spawns it, captures its output and enforces its timeout.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::platform::Confinement;
use super::supervisor::Supervisor;
use super::{ProcessExit, StartError};

/// With `wait_for_unmount`, also waits for the supervisor to exit: the kernel takes a few
/// milliseconds to remove the command's mounts.
pub fn run_command(
    mut command: Command,
    confinement: Confinement,
    timeout: Duration,
    wait_for_unmount: bool,
    on_output: &mut dyn FnMut(&[u8]),
) -> Result<(ProcessExit, CapturedOutput)> {
    let (output, output_writer) = io::pipe()?;
    let (status_pipe, status_writer) = io::pipe()?;
    let (supervisor_end, parent_pipe) = UnixStream::pair()?;
    rustix::io::ioctl_fionbio(&output, true)?;
    let mut supervisor = Supervisor {
        confinement,
        parent_pipe: supervisor_end.as_raw_fd(),
        status_pipe: status_writer.as_raw_fd(),
    };
    command.stdout(output_writer.try_clone()?).stderr(output_writer);
    // SAFETY: `fork_processes` takes no lock and only makes system calls, on preallocated data.
    let spawned = unsafe { command.pre_exec(move || supervisor.fork_processes()) }.spawn();
    let program = command.get_program().to_string_lossy().into_owned();
    drop((command, status_writer, supervisor_end));

    let mut capture = OutputBuffer::default();
    let mut supervisor = match spawned {
        Ok(supervisor) => supervisor,
        Err(error) => {
            read_available_output(&output, &mut |bytes| capture.push(bytes))?;
            // Before `exec`, only a failed setup step writes to the pipe: its name.
            let (step, cause) = (capture.into_output().text, error.to_string());
            let error = match step.is_empty() {
                true => StartError::Spawn { program, cause },
                false => StartError::SandboxSetup { step, cause },
            };
            return Ok((ProcessExit::NotStarted(error), CapturedOutput::default()));
        }
    };
    let mut consume = |bytes: &[u8]| {
        capture.push(bytes);
        on_output(bytes);
    };
    let exit = wait_for_exit(&output, status_pipe, timeout, &mut consume);
    // Fails if the supervisor has already exited.
    parent_pipe.shutdown(Shutdown::Write).ok();
    (&parent_pipe).read_to_end(&mut Vec::new()).context("cannot wait for the command")?;
    if wait_for_unmount {
        supervisor.wait().context("cannot wait for the command")?;
    } else {
        let mut exiting = lock_exiting_supervisors();
        exiting.retain_mut(|supervisor| matches!(supervisor.try_wait(), Ok(None)));
        exiting.push(supervisor);
    }
    read_available_output(&output, &mut consume)?;
    Ok((exit.context("cannot read the command's output")?, capture.into_output()))
}

/// Must be called before kova exits, because many containers have no init that reaps orphans.
pub fn reap_supervisors() {
    lock_exiting_supervisors().drain(..).for_each(|mut supervisor| drop(supervisor.wait()));
}

/// Locks the list of unreaped supervisors whose jobs have ended.
fn lock_exiting_supervisors() -> MutexGuard<'static, Vec<Child>> {
    static SUPERVISORS: Mutex<Vec<Child>> = Mutex::new(Vec::new());
    SUPERVISORS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait_for_exit(
    output: &PipeReader,
    status_pipe: PipeReader,
    timeout: Duration,
    consume: &mut impl FnMut(&[u8]),
) -> io::Result<ProcessExit> {
    const MAX_POLL_DURATION: Duration = Duration::from_secs(3600);
    let started = Instant::now();
    while let Some(remaining) = timeout.checked_sub(started.elapsed()) {
        let poll_timeout = remaining.min(MAX_POLL_DURATION).try_into().map_err(io::Error::other)?;
        let mut pipes = [&status_pipe, output].map(|pipe| PollFd::new(pipe, PollFlags::IN));
        match poll(&mut pipes, Some(&poll_timeout)) {
            Ok(_) if !pipes[0].revents().is_empty() => return Ok(read_process_exit(status_pipe)),
            Ok(_) | Err(Errno::INTR) => read_available_output(output, consume)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(ProcessExit::TimedOut)
}

fn read_process_exit(mut status_pipe: PipeReader) -> ProcessExit {
    let mut raw = [0; 4];
    if status_pipe.read_exact(&mut raw).is_err() {
        // The group leader was killed, and it blocks every other signal.
        return ProcessExit::Signalled(libc::SIGKILL);
    }
    let status = ExitStatus::from_raw(i32::from_ne_bytes(raw));
    let signal = status.signal().unwrap_or(0);
    status.code().map_or(ProcessExit::Signalled(signal), ProcessExit::Exited)
}

/// Reads at most 1 MiB, the largest pipe capacity, so that endless output cannot block the timeout.
fn read_available_output(
    mut output: &PipeReader,
    consume: &mut impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut buffer = [0; 64 << 10];
    for _ in 0..16 {
        match output.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => consume(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

const MAX_PART_BYTES: usize = 256 << 10;

/// A command's stdout and stderr, interleaved.
#[derive(Clone, Debug, Default)]
pub struct CapturedOutput {
    /// If `omitted_bytes` is not 0, a marker line replaces the middle of the output.
    pub text: String,
    pub omitted_bytes: usize,
}

/// The start and the end of a command's output, in bounded memory.
#[derive(Default)]
struct OutputBuffer {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted_bytes: usize,
}

impl OutputBuffer {
    fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(MAX_PART_BYTES - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(MAX_PART_BYTES);
        self.tail.drain(..excess);
        self.omitted_bytes += excess;
    }

    fn into_output(self) -> CapturedOutput {
        let Self { mut head, mut tail, mut omitted_bytes } = self;
        if omitted_bytes > 0 {
            // Truncates at word boundaries, because redaction would not match a partial secret.
            let head_end = head.iter().rposition(u8::is_ascii_whitespace).unwrap_or(0);
            let first_space = tail.iter().position(u8::is_ascii_whitespace);
            let tail_start = first_space.map_or(MAX_PART_BYTES, |index| index + 1);
            head.truncate(head_end);
            tail.drain(..tail_start);
            omitted_bytes += MAX_PART_BYTES - head_end + tail_start;
            head.extend(format!("\n[… {omitted_bytes} bytes truncated …]\n").bytes());
        }
        head.extend(tail);
        CapturedOutput { text: String::from_utf8_lossy_owned(head), omitted_bytes }
    }
}
