//! Adds the wrapper as `-exec` to go's flags, in front of the user's own `-exec` command.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::sandbox::Launch;

const FLAGS_VARIABLE: &str = "GOFLAGS";
const CONFIG_VARIABLE: &str = "GOENV";

pub fn add_exec_flag(launch: &mut Launch, directory: &Path, wrapper: &Path) -> Result<()> {
    // `GOFLAGS` has no escapes, and the user's command may need both kinds of quotes.
    let needs_quotes = |character: char| character.is_whitespace() || "'\"".contains(character);
    let Some(wrapper) = wrapper.to_str().filter(|path| !path.contains(needs_quotes)) else {
        return Ok(());
    };
    extend_command_line(&mut launch.argv, wrapper);
    if let Some(flags) = get_variable(launch, FLAGS_VARIABLE) {
        let flags = extend_flags(flags, wrapper);
        launch.variables.insert(FLAGS_VARIABLE.into(), flags.into());
        return Ok(());
    }
    // A new `GOFLAGS` variable would override a makefile's `GOFLAGS ?=`, and export its `GOFLAGS =`.
    let config =
        find_config(launch).and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    let flags = config.lines().rev().find_map(|line| line.strip_prefix("GOFLAGS="));
    let flags = extend_flags(flags.unwrap_or_default(), wrapper);
    let path = directory.join("go.env");
    fs::write(&path, format!("{config}\nGOFLAGS={flags}\n"))?;
    launch.variables.insert(CONFIG_VARIABLE.into(), path.into());
    Ok(())
}

fn get_variable<'a>(launch: &'a Launch, name: &str) -> Option<&'a str> {
    launch.variables.get(OsStr::new(name))?.to_str().filter(|value| !value.is_empty())
}

/// Returns the file that `go env -w` writes.
fn find_config(launch: &Launch) -> Option<PathBuf> {
    let get_path = |name| get_variable(launch, name).map(PathBuf::from);
    if let Some(path) = get_path(CONFIG_VARIABLE) {
        return Some(path).filter(|path| path != "off");
    }
    let directory = if cfg!(target_os = "macos") {
        get_path("HOME")?.join("Library/Application Support")
    } else {
        get_path("XDG_CONFIG_HOME").or_else(|| Some(get_path("HOME")?.join(".config")))?
    };
    Some(directory.join("go/env"))
}

/// The last `-exec` has precedence.
fn extend_flags(flags: &str, wrapper: &str) -> String {
    let user_exec = split_flags(flags).into_iter().rev().find_map(get_exec_value);
    let flag = match user_exec {
        Some(command) if command.contains('\'') => format!("\"-exec={wrapper} {command}\""),
        Some(command) => format!("'-exec={wrapper} {command}'"),
        None => format!("-exec={wrapper}"),
    };
    format!("{flags} {flag}").trim_start().to_owned()
}

/// As in go, a quote counts only at the start of a field.
fn split_flags(flags: &str) -> Vec<&str> {
    let (mut fields, mut remainder) = (Vec::new(), flags.trim_start());
    while let Some(first) = remainder.chars().next() {
        let parts = match first {
            '\'' | '"' => remainder[1..].split_once(first),
            _ => remainder.split_once(char::is_whitespace),
        };
        let (field, suffix) = parts.unwrap_or((remainder, ""));
        fields.push(field);
        remainder = suffix.trim_start();
    }
    fields
}

fn get_exec_value(flag: &str) -> Option<&str> {
    flag.strip_prefix('-')?.trim_start_matches('-').strip_prefix("exec=")
}

/// An `-exec` on the command line overrides the one in `GOFLAGS`.
fn extend_command_line(argv: &mut [String], wrapper: &str) {
    if !matches!(argv, [program, command, ..] if Path::new(program).ends_with("go") && command == "test")
    {
        return;
    }
    for index in 2..argv.len() {
        if let Some(command) = get_exec_value(&argv[index]) {
            argv[index] = format!("-exec={wrapper} {command}");
        } else if ["-exec", "--exec"].contains(&argv[index - 1].as_str()) {
            argv[index] = format!("{wrapper} {}", argv[index]);
        }
    }
}
