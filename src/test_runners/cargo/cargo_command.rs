//! Wraps `cargo` itself to add `--no-fail-fast`, for which there is no variable.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, fs};

use anyhow::Result;

use crate::sandbox::Launch;
use crate::test_runners::RunRequest;
use crate::test_runners::wrapper::{install_wrapper, replace_process};

pub const CARGO_WRAPPER: &str = "cargo";
const WRAPPER_DIRECTORY: &str = "kova-cargo-bin";

pub fn install_cargo_wrapper(request: &RunRequest, launch: &mut Launch) -> Result<()> {
    let Some(search_path) = launch.variables.get_mut(OsStr::new("PATH")) else { return Ok(()) };
    // A script may test whether cargo is installed.
    if env::split_paths(search_path).any(|entry| entry.join(CARGO_WRAPPER).is_file()) {
        let directory = request.directory.join(WRAPPER_DIRECTORY);
        fs::create_dir(&directory)?;
        install_wrapper(request, Path::new(WRAPPER_DIRECTORY).join(CARGO_WRAPPER))?;
        *search_path =
            env::join_paths([directory].into_iter().chain(env::split_paths(search_path)))?;
    }
    Ok(())
}

pub fn run_cargo(mut arguments: Vec<OsString>) -> Result<ExitStatus> {
    disable_fail_fast(&mut arguments);
    // cargo gets the original `PATH`, since a change reruns the build scripts that depend on it.
    let search_path = env::var_os("PATH").unwrap_or_default();
    let entries =
        env::split_paths(&search_path).filter(|entry| !entry.ends_with(WRAPPER_DIRECTORY));
    replace_process(
        Command::new(CARGO_WRAPPER).args(arguments).env("PATH", env::join_paths(entries)?),
    )
}

fn disable_fail_fast(arguments: &mut Vec<OsString>) {
    let options: Vec<_> = (arguments.iter().map(|argument| argument.to_string_lossy()))
        .take_while(|argument| argument != "--")
        .collect();
    // A second option of this kind is an error, and so is any of them with nextest's `--no-run`.
    let conflicts = ["--no-fail-fast", "--fail-fast", "--nff", "--ff", "--max-fail", "--no-run"];
    if options.iter().any(|option| conflicts.iter().any(|name| option.starts_with(name))) {
        return;
    }
    let mut words = options.iter().zip(1..).filter(|(word, _)| !word.starts_with(['-', '+']));
    let mut read_word = || words.next().map(|(word, end)| (word.as_ref(), end));
    if let (Some(("test" | "t", end)), _) | (Some(("nextest", _)), Some(("run" | "r", end))) =
        (read_word(), read_word())
    {
        arguments.insert(end, "--no-fail-fast".into());
    }
}
