//! The adapter for `cargo test`, its doctests and cargo-nextest, which all honor cargo's `runner`.

mod arguments;
mod cargo_command;
mod compile_errors;
mod doctests;
mod failure_message;
mod libtest;
mod nextest;
mod target;
mod test_binary;
mod user_config;

use std::env::consts::{ARCH, OS};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};

pub use cargo_command::{CARGO_WRAPPER, run_cargo};
pub use doctests::run_rustdoc;

use super::wrapper::{Wrapper, build_command, install_wrapper, replace_process};
use super::{FinishedRun, RunRequest, RunnerAdapter, TestResults, TestSelection};
use crate::sandbox::Launch;
use arguments::TestArguments;
use target::TestTarget;

pub const RUNNER_WRAPPER: &str = "kova-cargo-runner";
pub const RUSTDOC_WRAPPER: &str = "kova-rustdoc";
const RUNNER_NAME: &str = "cargo";

pub struct CargoAdapter;

impl RunnerAdapter for CargoAdapter {
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()> {
        launch.variables.retain(|name, value| !accepts_snapshots(name, value));
        // cargo splits a runner at whitespace.
        if request.directory.to_str().is_none_or(|path| path.contains(char::is_whitespace)) {
            return Ok(());
        }
        let runner = install_wrapper(request, RUNNER_WRAPPER)?;
        // The toolchain's C library need not be the one that kova was built for.
        let systems = match OS {
            "macos" => &["apple-darwin"][..],
            _ => &["unknown-linux-gnu", "unknown-linux-musl"],
        };
        for triple in systems.iter().map(|system| format!("{ARCH}-{system}")) {
            let name = format!("CARGO_TARGET_{}_RUNNER", triple.to_uppercase().replace('-', "_"));
            launch.variables.insert(name.into(), format!("{} {triple}", runner.display()).into());
        }
        // `RUSTDOC` has precedence, but makefiles and build scripts read it too.
        let has_rustdoc = launch.variables.contains_key(OsStr::new("RUSTDOC"));
        let name = if has_rustdoc { "RUSTDOC" } else { "CARGO_BUILD_RUSTDOC" };
        launch.variables.insert(name.into(), install_wrapper(request, RUSTDOC_WRAPPER)?.into());
        if *request.selection != TestSelection::All {
            launch.variables.insert("NEXTEST_NO_TESTS".into(), "pass".into());
        }
        if matches!(request.selection, TestSelection::Only(_)) {
            cargo_command::install_cargo_wrapper(request, launch)?;
        }
        Ok(())
    }

    fn read_results(&self, run: &FinishedRun, results: &mut TestResults) -> Result<()> {
        nextest::add_ignored_tests(run.request.directory, results)?;
        compile_errors::add_compile_error(run, results);
        Ok(())
    }
}

/// Acts as cargo's `runner`. `arguments` are the target triple, the executable and its arguments.
pub fn run_executable(wrapper: &mut Wrapper, arguments: &[OsString]) -> Result<ExitStatus> {
    let ([triple, executable], arguments) =
        arguments.split_first_chunk().context("the runner's executable is missing")?;
    let mut program = user_config::find_runner(wrapper, &triple.to_string_lossy());
    program.push(executable.clone());
    let argv = [&program, arguments].concat();
    let Some(target) = TestTarget::find(wrapper, Path::new(executable), program) else {
        // This is `cargo run`. It keeps the instrumentation, because an xtask may run the tests.
        return replace_process(&mut build_command(&argv)?);
    };
    wrapper.variables.retain(|name, value| !accepts_snapshots(name, value));
    if !target.uses_libtest && !target.may_contain_selected_tests(wrapper) {
        return Ok(ExitStatus::default());
    }
    let status = match TestArguments::parse(arguments).filter(|_| target.uses_libtest) {
        Some(arguments) if nextest::is_running() => {
            nextest::run_phase(wrapper, &target, &arguments)?
        }
        Some(arguments) if arguments.runs_tests() => {
            test_binary::run_tests(wrapper, &target, &arguments)?
        }
        _ => None,
    };
    status.map_or_else(|| replace_process(&mut wrapper.build_test_command(&argv)?), Ok)
}

/// Whether the variable makes a snapshot library pass a test whose snapshot differs or is missing.
fn accepts_snapshots(name: &OsStr, value: &OsStr) -> bool {
    match name.to_str().unwrap_or_default() {
        "INSTA_UPDATE" => !["no", "new", "auto"].iter().any(|mode| value == *mode),
        "INSTA_FORCE_PASS" | "INSTA_FORCE_UPDATE" | "INSTA_FORCE_UPDATE_SNAPSHOTS" => true,
        "UPDATE_EXPECT" => true,
        "TRYBUILD" | "SNAPSHOTS" => value == "overwrite",
        _ => false,
    }
}
