//! The runner and the rustdoc that cargo would have used without instrumentation.

use std::ffi::OsString;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::{env, fs};

use cargo_config2::{Config, ResolveOptions, de};

use crate::test_runners::wrapper::Wrapper;

/// Returns the runner's program and arguments, or nothing if the user has configured none.
pub fn find_runner(wrapper: &Wrapper, triple: &str) -> Vec<OsString> {
    let configured = load_config(wrapper).and_then(|config| config.runner(triple).ok()?);
    let configured = configured.map(|runner| [vec![runner.path.into()], runner.args].concat());
    configured.or_else(find_command_line_runner).unwrap_or_default()
}

pub fn find_rustdoc(wrapper: &Wrapper) -> PathBuf {
    load_config(wrapper).and_then(|config| config.build.rustdoc).unwrap_or_else(|| "rustdoc".into())
}

/// cargo has accepted the config, so a setting that only a newer cargo knows is not an error.
fn load_config(wrapper: &Wrapper) -> Option<Config> {
    // cargo finds its config from its own working directory, and starts a test in its package's.
    let directory = fs::canonicalize(get_parent_file("cwd")).or_else(|_| env::current_dir());
    let options = ResolveOptions::default().env(&wrapper.variables);
    Config::load_with_options(directory.ok()?, options).ok()
}

/// kova's variable overrides `--config "target.'cfg(..)'.runner=.."`, unlike a triple's runner.
fn find_command_line_runner() -> Option<Vec<OsString>> {
    let command_line = fs::read_to_string(get_parent_file("cmdline")).ok()?;
    command_line.split('\0').take_while(|argument| *argument != "--").find_map(|argument| {
        let config: de::Config = toml::from_str(argument.trim_start_matches("--config=")).ok()?;
        let mut targets = config.target.into_iter().filter(|(key, _)| key.starts_with("cfg("));
        let runner = targets.find_map(|(_, target)| target.runner)?;
        let arguments = runner.args.into_iter().map(|argument| argument.val.into());
        Some([runner.path.raw_value().into()].into_iter().chain(arguments).collect())
    })
}

fn get_parent_file(name: &str) -> String {
    format!("/proc/{}/{name}", parent_id())
}
