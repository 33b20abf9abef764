//! Runs git subprocesses, isolated from hook variables and from settings that alter the output.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use rustix::io::Errno;
use tracing::debug;

use super::TreeId;
use crate::KovaError;

/// git sets these for its hooks. They would redirect a command to another repository or index.
const INHERITED_VARIABLES: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_DIFF_OPTS",
];

const CONFIG_OVERRIDES: [&str; 11] = [
    "core.quotePath=false",
    // Larger files would be stored in packs, which cannot be pruned one by one.
    "core.bigFileThreshold=1024g",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "status.showUntrackedFiles=all",
    "log.showSignature=false",
    "color.ui=false",
];

#[must_use]
pub struct GitCommand {
    command: Command,
    input: Vec<u8>,
}

impl GitCommand {
    pub fn new<'a>(directory: &Path, args: impl IntoIterator<Item = &'a str>) -> Self {
        let mut command = Command::new("git");
        command.current_dir(directory).env("GIT_LITERAL_PATHSPECS", "1");
        command.args(CONFIG_OVERRIDES.iter().flat_map(|setting| ["-c", setting])).args(args);
        for name in INHERITED_VARIABLES {
            command.env_remove(name);
        }
        Self { command, input: Vec::new() }
    }

    pub fn object_directories(self, primary: &Path, alternates: &[PathBuf]) -> Self {
        // A path may contain the separator, `:`.
        let quote_path = |path: &PathBuf| {
            format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
        };
        let list = alternates.iter().map(quote_path).collect::<Vec<_>>().join(":");
        self.env("GIT_OBJECT_DIRECTORY", primary).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", list)
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, directory: &Path) -> Self {
        self.command.current_dir(directory);
        self
    }

    pub fn index_file(self, file: &Path) -> Self {
        self.env("GIT_INDEX_FILE", file)
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    pub fn read_bytes(self) -> Result<Vec<u8>> {
        self.stream_output(read_all)
    }

    pub fn run(self) -> Result<()> {
        self.read_bytes().map(drop)
    }

    pub fn read_text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes()?).into_owned())
    }

    pub fn read_line(self) -> Result<String> {
        Ok(self.read_text()?.trim_end().to_owned())
    }

    pub fn read_tree_id(self) -> Result<TreeId> {
        self.read_line().map(TreeId::new)
    }

    /// Splits the NUL-terminated output of a command run with `-z`.
    pub fn read_records(self) -> Result<Vec<String>> {
        Ok(self.read_text()?.split_terminator('\0').map(str::to_owned).collect())
    }

    /// Returns `None` for exit code 1, which lookups use for "not found".
    pub fn read_optional_line(self) -> Result<Option<String>> {
        let (output, status) = self.run_process(read_all, &[0, 1])?;
        Ok(status.success().then(|| String::from_utf8_lossy(&output).trim_end().to_owned()))
    }

    /// For commands whose output is valid with exit code 1, such as a merge with conflicts.
    pub fn read_text_allowing_exit_1(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run_process(read_all, &[0, 1])?.0).into_owned())
    }

    /// Streams stdout to `read`, which must consume all of it.
    pub fn stream_output<T>(self, read: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
        Ok(self.run_process(read, &[0])?.0)
    }

    fn run_process<T>(
        mut self,
        read: impl FnOnce(&mut dyn BufRead) -> Result<T>,
        success_codes: &[i32],
    ) -> Result<(T, ExitStatus)> {
        let stdin = if self.input.is_empty() { Stdio::null() } else { Stdio::piped() };
        self.command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        let started = Instant::now();
        let mut child = self.command.spawn().context(
            KovaError::could_not_run("cannot start git").hint("install git, and put it on PATH"),
        )?;
        let stdout = child.stdout.take().context("git has no stdout pipe")?;
        let mut stderr_pipe = child.stderr.take().context("git has no stderr pipe")?;
        let mut stderr = Vec::new();
        let value = thread::scope(|scope| {
            if let Some(mut stdin) = child.stdin.take() {
                let input = &self.input;
                // A write error means that git exited early, and its exit status reports why.
                scope.spawn(move || stdin.write_all(input));
            }
            scope.spawn(|| stderr_pipe.read_to_end(&mut stderr));
            read(&mut BufReader::with_capacity(1 << 16, stdout))
        });
        let status = child.wait()?;
        let get_args = || self.command.get_args().skip(2 * CONFIG_OVERRIDES.len());
        let duration = started.elapsed();
        debug!(arguments = ?Vec::from_iter(get_args()), %status, ?duration, "git");
        let succeeded = status.code().is_some_and(|code| success_codes.contains(&code));
        // If `read` fails, git is killed by SIGPIPE with no message, so report the error of `read`.
        if !succeeded && (value.is_ok() || !stderr.is_empty()) {
            let stderr = String::from_utf8_lossy(&stderr);
            let subcommand = get_args().next().unwrap_or_default().display();
            let message = format!("git {subcommand} failed ({status}): {}", stderr.trim());
            let cause = GitFailureCause::parse(status, &stderr);
            let errno = match if self.is_disk_full() { GitFailureCause::DiskFull } else { cause } {
                GitFailureCause::DiskFull => Errno::NOSPC,
                GitFailureCause::FileTooLarge => Errno::FBIG,
                GitFailureCause::Other => bail!(message),
            };
            return Err(io::Error::from(errno)).context(message);
        }
        Ok((value?, status))
    }

    /// git does not report every write that fails on a full disk.
    fn is_disk_full(&self) -> bool {
        let stats = self.command.get_current_dir().and_then(|path| rustix::fs::statvfs(path).ok());
        stats.is_some_and(|stats| stats.f_blocks > 0 && stats.f_bavail == 0)
    }
}

#[derive(Debug, PartialEq)]
enum GitFailureCause {
    DiskFull,
    FileTooLarge,
    Other,
}

impl GitFailureCause {
    /// The only function that interprets git's error messages.
    fn parse(status: ExitStatus, stderr: &str) -> Self {
        if stderr.contains("No space left") || stderr.contains("Out of diskspace") {
            Self::DiskFull
        } else if status.signal() == Some(libc::SIGXFSZ) {
            Self::FileTooLarge
        } else {
            Self::Other
        }
    }
}

fn read_all(output: &mut dyn BufRead) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    output.read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Messages recorded from git 2.47.
    #[test]
    fn failure_cause_classifies_recorded_messages() {
        let (fatal, killed) = (ExitStatus::from_raw(128 << 8), ExitStatus::from_raw(libc::SIGXFSZ));
        use GitFailureCause::*;
        for (status, stderr, expected) in [
            (fatal, "fatal: write error: No space left on device", DiskFull),
            (fatal, "fatal: sha1 file '<stdout>' write error. Out of diskspace", DiskFull),
            (fatal, "fatal: Not a valid object name nope", Other),
            (killed, "", FileTooLarge),
        ] {
            assert_eq!(GitFailureCause::parse(status, stderr), expected, "{stderr}");
        }
    }
}
