//! Filters the environment variables of a command, and redacts secret values from its output.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::secrets::{is_secret_variable, redact_variables};

pub type Variables = BTreeMap<OsString, OsString>;

/// These describe the caller (git, Make, a login session) and do not apply to the command:
/// under `make -i`, an inherited `MAKEFLAGS` would turn a failing `make test` into a pass.
const DROPPED_VARIABLES: &str = "GIT_* SSH_* MAKEFLAGS GNUMAKEFLAGS MFLAGS MAKELEVEL MAKEOVERRIDES \
    MAKE_TERM* CARGO_MAKEFLAGS PWD OLDPWD SHLVL _ TMPDIR TMP TEMP COLUMNS LINES GPG_* DBUS_* \
    XDG_RUNTIME_DIR XDG_SESSION_* TMUX TMUX_* STY WINDOWID";

pub struct FilteredEnvironment {
    pub visible: Variables,
    /// The secret variables that were removed.
    pub withheld_names: Vec<String>,
    /// Names and values, including those in `[allow]` `env`.
    secrets: Vec<(String, String)>,
}

impl FilteredEnvironment {
    pub fn new(variables: Variables, allowed: &[String]) -> Self {
        let (mut visible, mut withheld_names, mut secrets) = (Variables::new(), vec![], vec![]);
        for (name, value) in &variables {
            let (name_text, value_text) = (name.to_string_lossy(), value.to_string_lossy());
            let is_dropped = matches_any_pattern(&name_text, DROPPED_VARIABLES);
            let is_secret = is_secret_variable(&name_text, &value_text);
            if !(is_dropped || is_secret) || allowed.iter().any(|allowed| *allowed == name_text) {
                visible.insert(name.clone(), value.clone());
            } else if !is_dropped {
                withheld_names.push(name_text.to_string());
            }
            if is_secret {
                secrets.push((name_text.into_owned(), value_text.into_owned()));
            }
        }
        if let Some(path) = normalize_search_path(&variables) {
            visible.insert("PATH".into(), path);
        }
        Self { visible, withheld_names, secrets }
    }

    pub fn redact_secrets(&self, output: String, job_env: &BTreeMap<String, String>) -> String {
        redact_variables(output, self.iter_secrets(job_env))
    }

    /// `job_env` contains the variables that the config sets for this command only.
    pub fn iter_secrets<'a>(
        &'a self,
        job_env: &'a BTreeMap<String, String>,
    ) -> impl Iterator<Item = (&'a String, &'a String)> {
        let configured = job_env.iter().filter(|(name, value)| is_secret_variable(name, value));
        self.secrets.iter().map(|(name, value)| (name, value)).chain(configured)
    }
}

/// Whether `name` is among the space-separated `patterns`, each of which may end in `*`.
pub fn matches_any_pattern(name: &str, patterns: &str) -> bool {
    patterns.split(' ').any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    })
}

/// Returns `PATH` without duplicates or the directories that git and husky prepend for hooks.
fn normalize_search_path(variables: &Variables) -> Option<OsString> {
    let git_exec_path = variables.get(&OsString::from("GIT_EXEC_PATH")).map(PathBuf::from);
    let mut directories = Vec::new();
    let mut entries = env::split_paths(variables.get(&OsString::from("PATH"))?).peekable();
    entries.next_if(|first| git_exec_path.is_some() && first.as_os_str() == "node_modules/.bin");
    for directory in entries {
        if Some(&directory) != git_exec_path.as_ref() && !directories.contains(&directory) {
            directories.push(directory);
        }
    }
    env::join_paths(directories).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn environment_is_identical_under_shell_make_and_git_hook() {
        let filter_env = |pairs: &[(&str, &str)]| {
            let variables = pairs.iter().map(|&(name, value)| (name.into(), value.into()));
            FilteredEnvironment::new(variables.collect(), &[]).visible
        };
        let shell = filter_env(&[("PATH", "/bin"), ("SHLVL", "1"), ("PWD", "/a")]);
        assert_eq!(shell, filter_env(&[("PATH", "/bin"), ("MAKEFLAGS", "i"), ("MAKELEVEL", "1")]));
        assert_eq!(shell, filter_env(&[("PATH", "/git:/bin"), ("GIT_EXEC_PATH", "/git")]));
        let husky = [("PATH", "node_modules/.bin:/git:/bin"), ("GIT_EXEC_PATH", "/git")];
        assert_eq!(shell, filter_env(&husky));
        assert_ne!(shell, filter_env(&[("PATH", "/bin"), ("RUSTFLAGS", "-O")]));
    }
}
