//! Runs libtest with `--logfile`, its only stable report that the tests' output cannot corrupt.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{self, Command, ExitStatus};
use std::sync::LazyLock;

use anstream::adapter::strip_str;
use anyhow::{Context, Result};
use regex::bytes::Regex;

use crate::test_runners::TestOutcome;
use crate::test_runners::wrapper::{Wrapper, relay_output};

/// The failures are at the end of the output.
const MAX_RETAINED_BYTES: usize = 32 << 20;

static DEPRECATION_WARNING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("warning: `--logfile` is deprecated").expect("valid regex"));

pub struct LogEntry {
    pub name: String,
    pub outcome: TestOutcome,
    /// The reason to ignore the test, or why `#[should_panic]` was not satisfied.
    pub message: String,
}

pub struct LibtestRun {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// `option_prefix` precedes each argument for libtest. `find_name` returns the name of the test
/// with which a line of the log ends.
pub fn run_libtest(
    wrapper: &mut Wrapper,
    mut command: Command,
    option_prefix: Option<&str>,
    find_name: impl Fn(&str) -> Option<&str>,
    mut handle_entry: impl FnMut(LogEntry) -> Result<()>,
) -> Result<LibtestRun> {
    // Unlike a file, a FIFO is not truncated when rustdoc starts libtest a second time.
    let log_path = wrapper.directory.join(format!("libtest-{}.fifo", process::id()));
    let log_reader = create_fifo(&log_path).context("cannot create a FIFO for libtest's log")?;
    let ((stdout_reader, stdout_writer), (stderr_reader, stderr_writer)) =
        (io::pipe()?, io::pipe()?);
    command.args(option_prefix).arg(format!("--logfile={}", log_path.display()));
    command.stdout(stdout_writer).stderr(stderr_writer);

    let mut buffers: [Vec<u8>; 3] = Default::default();
    let sources = [stdout_reader.as_fd(), stderr_reader.as_fd(), log_reader.as_fd()];
    let status = relay_output(&mut command, &sources, |index, chunk| {
        let chunk = DEPRECATION_WARNING.replace_all(chunk, b"");
        let buffer = &mut buffers[index];
        buffer.extend_from_slice(&chunk);
        if buffer.len() > 2 * MAX_RETAINED_BYTES {
            buffer.drain(..MAX_RETAINED_BYTES);
        }
        let writer = match index {
            0 => &mut *wrapper.stdout,
            1 => &mut *wrapper.stderr,
            _ => {
                return take_entries(buffer, &find_name)
                    .into_iter()
                    .try_for_each(&mut handle_entry);
            }
        };
        writer.write_all(&chunk)?;
        Ok(writer.flush()?)
    })?;
    fs::remove_file(log_path)?;
    let [stdout, stderr, _] =
        buffers.map(|bytes| strip_str(&String::from_utf8_lossy(&bytes)).to_string());
    Ok(LibtestRun { status, stdout, stderr })
}

fn create_fifo(path: &Path) -> io::Result<File> {
    let c_path = CString::new(path.as_os_str().as_encoded_bytes())?;
    // SAFETY: `c_path` is a NUL-terminated string that outlives the call.
    if unsafe { libc::mkfifo(c_path.as_ptr(), 0o600) } != 0 {
        return Err(io::Error::last_os_error());
    }
    File::options().read(true).write(true).open(path)
}

/// Removes the complete entries from `log`. An entry is `OUTCOME[: MESSAGE] NAME` and a newline,
/// and `MESSAGE` may have several lines.
fn take_entries(log: &mut Vec<u8>, find_name: impl Fn(&str) -> Option<&str>) -> Vec<LogEntry> {
    let text = String::from_utf8_lossy(log);
    let (mut entries, mut start, mut end) = (Vec::new(), 0, 0);
    for line in text.split_inclusive('\n') {
        end += line.len();
        let Some(name) = line.strip_suffix('\n').and_then(&find_name) else { continue };
        let result = text[start..end - 1 - name.len()].trim_end();
        let (outcome, message) = result.split_once(": ").unwrap_or((result, ""));
        let outcome = match outcome {
            "ok" => TestOutcome::Passed,
            "ignored" => TestOutcome::Skipped,
            _ => TestOutcome::Failed,
        };
        entries.push(LogEntry { name: name.to_owned(), outcome, message: message.to_owned() });
        start = end;
    }
    log.drain(..start.min(log.len()));
    entries
}
