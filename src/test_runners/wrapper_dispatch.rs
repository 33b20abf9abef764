//! The entry point of kova's executable when a build tool starts it as a wrapper.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;

use super::wrapper::Wrapper;
use super::{cargo, go};

/// Returns `None` unless `argv[0]` is the name of a wrapper. The writers receive the output of the
/// wrapped program.
pub fn run_wrapper_if_requested(
    stdout: &mut dyn Write,
    stderr: &mut dyn Write,
) -> Option<ExitCode> {
    let mut argv = env::args_os();
    let program = PathBuf::from(argv.next()?);
    let arguments: Vec<_> = argv.collect();
    let mut run = |function: fn(&mut Wrapper, &[OsString]) -> Result<ExitStatus>| {
        let directory = program.parent().unwrap_or(Path::new("."));
        function(&mut Wrapper::load(directory, stdout, stderr)?, &arguments)
    };
    let result = match program.file_name()?.to_str()? {
        cargo::CARGO_WRAPPER => cargo::run_cargo(arguments.clone()),
        cargo::RUNNER_WRAPPER => run(cargo::run_executable),
        cargo::RUSTDOC_WRAPPER => run(cargo::run_rustdoc),
        go::EXEC_WRAPPER => run(go::run_executable),
        _ => return None,
    };
    Some(result.map(forward_exit_status).unwrap_or_else(|error| {
        writeln!(stderr, "kova: cannot run the tests: {error:#}").ok();
        ExitCode::FAILURE
    }))
}

/// Raises the signal that ended the wrapped program, because the build tool reports it.
fn forward_exit_status(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        signal_hook::low_level::emulate_default_handler(signal).ok();
    }
    status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
