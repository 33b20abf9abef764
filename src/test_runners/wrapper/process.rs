//! Starts the wrapped program and reads its output as it arrives.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::thread;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{read, retry_on_intr};

/// The largest capacity of a pipe, so that one read empties it.
const BUFFER_BYTES: usize = 1 << 20;

pub fn build_command(argv: &[impl AsRef<OsStr>]) -> Result<Command> {
    let (program, arguments) = argv.split_first().context("the wrapper has no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

/// Returns only if `command` cannot start.
pub fn replace_process(command: &mut Command) -> Result<ExitStatus> {
    Err(command.exec()).with_context(|| describe_start_failure(command))
}

/// Runs `command`, and passes each chunk from `sources` to `handle_chunk` with its source's index.
/// Returns when the process exits, even if a descendant keeps a pipe open. The write end of each
/// source must stay open in this process.
pub fn relay_output(
    command: &mut Command,
    sources: &[BorrowedFd],
    mut handle_chunk: impl FnMut(usize, &[u8]) -> Result<()>,
) -> Result<ExitStatus> {
    let mut child = command.spawn().with_context(|| describe_start_failure(command))?;
    let (exit_reader, exit_writer) = io::pipe()?;
    let wait_thread = thread::spawn(move || {
        let _closed_on_exit = exit_writer;
        child.wait()
    });
    // The exit is polled first, so that the same call sees everything that the process wrote.
    let mut polled: Vec<_> = ([exit_reader.as_fd()].into_iter().chain(sources.iter().copied()))
        .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
        .collect();
    let mut buffer = vec![0; BUFFER_BYTES];
    while polled[0].revents().is_empty() {
        retry_on_intr(|| poll(&mut polled, None))?;
        for (index, source) in sources.iter().enumerate() {
            if polled[index + 1].revents().contains(PollFlags::IN) {
                let length = retry_on_intr(|| read(source, &mut buffer[..]))?;
                handle_chunk(index, &buffer[..length])?;
            }
        }
    }
    Ok(wait_thread.join().ok().context("cannot wait for the test binary")??)
}

fn describe_start_failure(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}
