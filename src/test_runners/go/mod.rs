//! The adapter for `go test`, which starts each package's test binary through its `-exec` program.

mod build_errors;
mod exec_flag;
mod failure_message;
mod package;
mod test_binary;
mod test_flags;
mod test_stream;

use std::ffi::OsString;
use std::process::ExitStatus;
use std::{env, fs};

use anyhow::Result;
use regex::bytes::Regex;

use super::wrapper::{Wrapper, build_command, install_wrapper, replace_process};
use super::{FinishedRun, RunRequest, RunnerAdapter, TestResults};
use crate::sandbox::Launch;
use package::Package;
use test_binary::run_tests;
use test_flags::TestFlags;

pub const EXEC_WRAPPER: &str = "kova-go-exec";
const RUNNER_NAME: &str = "go";

pub struct GoAdapter;

impl RunnerAdapter for GoAdapter {
    /// `-exec` also disables the cache of test results.
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()> {
        exec_flag::add_exec_flag(
            launch,
            request.directory,
            &install_wrapper(request, EXEC_WRAPPER)?,
        )
    }

    fn read_results(&self, run: &FinishedRun, results: &mut TestResults) -> Result<()> {
        build_errors::add_build_errors(run, results);
        Ok(())
    }
}

/// Acts as the `-exec` program. `arguments` are the user's own `-exec` command, if any, and then
/// the executable and its arguments.
pub fn run_executable(wrapper: &mut Wrapper, arguments: &[OsString]) -> Result<ExitStatus> {
    let argv: Vec<_> = find_default_exec(arguments).into_iter().chain(arguments.to_vec()).collect();
    let is_test_binary = |[path, flag]: &[OsString; 2]| {
        path.as_encoded_bytes().ends_with(b".test")
            && flag.as_encoded_bytes().starts_with(b"-test.")
    };
    let Some(index) = argv.array_windows().position(is_test_binary) else {
        // This is `go run`. It keeps the instrumentation, because the program may run `go test`.
        return replace_process(&mut build_command(&argv)?);
    };
    let (program, arguments) = argv.split_at(index + 1);
    let binary = fs::read(&program[index])?;
    let contains_text =
        |text: &str| Regex::new(&regex::escape(text)).is_ok_and(|regex| regex.is_match(&binary));
    // `-test.v=test2json` and `-test.skip` are new in Go 1.20.
    match TestFlags::parse(arguments).filter(|_| contains_text("test2json")) {
        Some(flags) => {
            let package = Package::load(wrapper, contains_text)?;
            drop(binary);
            run_tests(wrapper, &package, program, &flags)
        }
        None => replace_process(&mut wrapper.build_test_command(&argv)?),
    }
}

/// Returns the program that runs a cross-compiled binary when there is no `-exec`.
fn find_default_exec(arguments: &[OsString]) -> Option<OsString> {
    let has_user_exec = !arguments.first()?.to_string_lossy().contains("/go-build");
    let name = format!("go_{}_{}_exec", env::var("GOOS").ok()?, env::var("GOARCH").ok()?);
    which::which(name).ok().filter(|_| !has_user_exec).map(OsString::from)
}
