//! Distinguishes failures caused by the sandbox or the machine from failures of the code.
//!
//! A false positive prevents a real failure from counting as red, so each pattern is the exact
//! wording of a system or a toolchain, not a phrase that a test of error handling would print.

use std::path::Path;

use super::{Job, ProcessExit, SandboxMode, StartError, USER_CONFIG};

const MISSING_DEPENDENCY_MESSAGES: &[&str] = &[
    "but --offline was specified",
    "you're using offline mode",
    "you are in the offline mode",
    "disabled by GOPROXY=off",
    "code ENOTCACHED",
    "because the network was disabled",
    "Network connectivity is disabled",
];
const NO_NETWORK_MESSAGES: &[&str] = &[
    "[Errno 101] Network is unreachable",
    "Network is unreachable (os error 101)",
    "code: 101, kind: NetworkUnreachable",
    "connect: network is unreachable",
    "connect: Network is unreachable",
    "connect ENETUNREACH",
    "getaddrinfo EAI_AGAIN",
    "Temporary failure in name resolution",
    "Could not resolve host",
    "dial tcp: lookup ",
    // `EAFNOSUPPORT`, which the seccomp filter returns in Landlock mode.
    "Address family not supported by protocol",
    "address family not supported",
    "EAFNOSUPPORT",
];
const FAILED_DOWNLOAD_MESSAGES: &[&str] = &[
    "error: failed to download",
    "spurious network error",
    "npm error network",
    "npm error code E401",
    "npm error code E403",
    "ERROR: Could not find a version that satisfies",
    "error: Failed to fetch",
];
const REFUSED_MESSAGES: &[&str] = &["onnection refused", "ECONNREFUSED", "ConnectionRefused"];
const DISK_FULL_MESSAGES: &[&str] = &["o space left on device", "isk quota exceeded"];
const READ_ONLY_MESSAGES: &[&str] = &["ead-only file system"];
const PERMISSION_DENIED_MESSAGES: &[&str] = &["ermission denied"];
const UNSET_VARIABLE_MESSAGES: &[&str] =
    &["KeyError", "not set", "must be set", "NotPresent", "unbound variable"];
const MISSING_TOOL_MESSAGES: &[&str] = &[
    "error: no such command: `",
    "error: linker `",
    "is not installed for the toolchain",
    "rustup could not choose a version",
    "error: Failed to spawn: `",
    "Missing script: \"",
    "] Error 127",
];

const INSTALL_HINT: &str = "install it, or correct the check's `run` in .kova/config.toml";

/// A cause of failure outside the code under test. The message includes the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum EnvironmentError {
    #[error("a program is missing: {INSTALL_HINT}")]
    MissingProgram,
    #[error("the disk is full: free some space")]
    DiskFull,
    #[error(
        "a dependency is not downloaded, and this check has no network: run \
         `kova check fetch --fresh`, or fetch it yourself, or give the check `network = true`"
    )]
    MissingDependency,
    #[error(
        "this check has no network: if it needs one, set `network = true` in .kova/config.toml"
    )]
    NetworkDisabled,
    #[error("a network service refused the connection: start it")]
    ServiceDown,
    #[error(
        "a download failed: check the connection; if it needs a credential that the sandbox \
         hides, list that under `[allow]` `read` or `env` in {USER_CONFIG}"
    )]
    DownloadFailed,
    #[error(
        "the sandbox denied a path: if the command needs it, list it under `[allow]` `write` or \
         `read` in {USER_CONFIG}; `.git` and `.kova` are never writable"
    )]
    PathDenied,
    #[error(
        "the sandbox hides variables that may be secrets: to allow one, list it under \
         `[allow]` `env` in {USER_CONFIG}"
    )]
    VariableWithheld,
}

pub struct FinishedJob<'a> {
    pub mode: SandboxMode,
    pub job: &'a Job<'a>,
    pub temp_directory: &'a Path,
    /// Names of the secret variables that were removed from the command's environment.
    pub withheld_variables: &'a [String],
    pub exit: &'a ProcessExit,
    pub output: &'a str,
}

impl FinishedJob<'_> {
    pub fn diagnose_failure(&self) -> Option<String> {
        match self.exit {
            ProcessExit::Exited(0) => None,
            ProcessExit::NotStarted(error @ StartError::SandboxSetup { .. }) => Some(format!(
                "{error}; `sandbox` in {USER_CONFIG} can choose \"landlock\" or \"off\""
            )),
            ProcessExit::NotStarted(error @ StartError::Spawn { .. }) => {
                Some(format!("{error}; {INSTALL_HINT}"))
            }
            _ => {
                let (error, line) = self.classify_output()?;
                let line = line.trim();
                // Truncates at a word boundary, because masking would not match a partial secret.
                let line = match line.char_indices().nth(200) {
                    Some((end, _)) => line[..end].rsplit_once(' ').unwrap_or_default().0,
                    None => line,
                };
                Some(format!("{error} (output: {line})"))
            }
        }
    }

    /// Too common in a whole suite's output to count there, unlike in one test's failure.
    pub fn diagnose_refused_connection(&self) -> Option<String> {
        let is_refusal = |line: &str| REFUSED_MESSAGES.iter().any(|message| line.contains(message));
        let is_offline = self.mode != SandboxMode::Off && !self.job.network;
        let error = if is_offline {
            EnvironmentError::NetworkDisabled
        } else {
            EnvironmentError::ServiceDown
        };
        self.output
            .lines()
            .any(|line| is_refusal(line) && !is_test_excerpt(line))
            .then(|| error.to_string())
    }

    /// Returns the highest-precedence cause that `output` indicates, and the matching line.
    fn classify_output(&self) -> Option<(EnvironmentError, &str)> {
        use EnvironmentError::*;
        let is_offline = self.mode != SandboxMode::Off && !self.job.network;
        let has_read_only_mounts = self.mode == SandboxMode::Namespaces;
        let is_denial = |line: &str| self.is_landlock_denial(line);
        let is_withheld = |line: &str| self.has_withheld_variable(line);
        let find_line = |error, messages: &[&str], applies: &dyn Fn(&str) -> bool| {
            let has_message = |line: &&str| messages.iter().any(|message| line.contains(message));
            let mut lines = self.output.lines().filter(has_message);
            lines.find(|line| !is_test_excerpt(line) && applies(line)).map(|line| (error, line))
        };
        (self.find_missing_program().map(|line| (MissingProgram, line)))
            .or_else(|| find_line(MissingProgram, MISSING_TOOL_MESSAGES, &|_| true))
            .or_else(|| find_line(DiskFull, DISK_FULL_MESSAGES, &|_| true))
            .or_else(|| find_line(MissingDependency, MISSING_DEPENDENCY_MESSAGES, &|_| is_offline))
            .or_else(|| find_line(NetworkDisabled, NO_NETWORK_MESSAGES, &|_| is_offline))
            .or_else(|| find_line(DownloadFailed, FAILED_DOWNLOAD_MESSAGES, &|_| true))
            .or_else(|| find_line(DownloadFailed, NO_NETWORK_MESSAGES, &|_| !is_offline))
            .or_else(|| find_line(PathDenied, READ_ONLY_MESSAGES, &|_| has_read_only_mounts))
            .or_else(|| find_line(PathDenied, PERMISSION_DENIED_MESSAGES, &is_denial))
            .or_else(|| find_line(VariableWithheld, UNSET_VARIABLE_MESSAGES, &is_withheld))
    }

    /// Returns the last line in which the shell or `python -m` reports a missing program.
    fn find_missing_program(&self) -> Option<&str> {
        let is_shell_error = *self.exit == ProcessExit::Exited(127);
        let module_option = self.job.argv.array_windows().find(|[flag, _]| flag == "-m");
        let module_error = module_option.map(|[_, module]| format!(": No module named {module}"));
        self.output.lines().rfind(|line| {
            module_error.as_ref().is_some_and(|message| line.ends_with(message))
                || is_shell_error && is_not_found_message(line)
        })
    }

    fn has_withheld_variable(&self, line: &str) -> bool {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| self.withheld_variables.iter().any(|name| name == word))
    }

    /// Landlock returns the same error as file permissions do, so `line` counts only if it names
    /// a path outside the command's writable directories.
    fn is_landlock_denial(&self, line: &str) -> bool {
        let is_external = |word: &str| {
            let path = Path::new(word);
            let is_writable =
                path.starts_with(self.job.project_root) || path.starts_with(self.temp_directory);
            // In `/bin/sh: 1: …`, the path is the program that prints the error.
            let is_program = path.parent().is_some_and(|parent| parent.ends_with("bin"));
            path.is_absolute() && !is_writable && !is_program
        };
        self.mode == SandboxMode::Landlock
            && line.split([' ', '\'', '"', '`', '‘', '’', ':']).any(is_external)
    }
}

fn is_not_found_message(line: &str) -> bool {
    ["not found", "No such file or directory"].iter().any(|suffix| line.ends_with(suffix))
}

/// Test runners quote source lines and compared values, in which any message may appear.
fn is_test_excerpt(line: &str) -> bool {
    const ASSERTION_WORDS: &str =
        "assert expect want left: right: received actual side_effect mock match=";
    const EXCERPT_PREFIXES: &[&str] = &["raise ", "throw ", "+ ", "- ", "> "];
    let line = line.trim_start_matches(['E', ' ', '\t']).to_lowercase();
    let has_word = |stem| line.split(' ').any(|word| word.starts_with(stem) && !word.contains('/'));
    ASSERTION_WORDS.split(' ').any(has_word)
        || [".side_effect", ".assert"].iter().any(|call| line.contains(call))
        || EXCERPT_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use super::EnvironmentError::*;
    use super::ProcessExit::{Exited, NotStarted};
    use super::SandboxMode::{Landlock, Namespaces, Off};
    use super::*;

    /// Returns the cause that `output` indicates, if any, and the hint.
    fn diagnose_output(
        mode: SandboxMode,
        exit: ProcessExit,
        output: &str,
    ) -> (Option<EnvironmentError>, String) {
        let job = Job {
            argv: &["python", "-m", "pytest"].map(String::from),
            env: &BTreeMap::new(),
            network: false,
            timeout: Duration::MAX,
            project_root: Path::new("/app"),
            git_dirs: &[],
            checkout: None,
            extension: None,
        };
        let finished = FinishedJob {
            mode,
            job: &job,
            temp_directory: Path::new("/tmp/job"),
            withheld_variables: &["API_TOKEN".to_owned()],
            exit: &exit,
            output,
        };
        let error = finished.classify_output().map(|(error, _)| error);
        (error, finished.diagnose_failure().unwrap_or_default())
    }

    #[test]
    fn classifier_identifies_environment_errors() {
        let missing_module = "a.go:4:2: module lookup disabled by GOPROXY=off";
        let unreachable = "E   OSError: [Errno 101] Network is unreachable";
        let read_only = "E   OSError: [Errno 30] Read-only file system: '/opt/mock'";
        for (status, output, expected_error, expected_hint) in [
            (1, "/app/.venv/bin/python: No module named pytest", MissingProgram, "install it"),
            (127, "sh: 1: jest: not found", MissingProgram, "install it"),
            (2, "make: *** [Makefile:2: test] Error 127", MissingProgram, "install it"),
            (1, missing_module, MissingDependency, "check fetch"),
            (1, unreachable, NetworkDisabled, "network = true"),
            (1, "npm error code E401", DownloadFailed, "check the connection"),
            (1, read_only, PathDenied, "`write`"),
            (1, "E   KeyError: 'API_TOKEN'", VariableWithheld, "`env`"),
            (101, "error: No space left on device (os error 28)", DiskFull, "disk is full"),
        ] {
            let (error, hint) = diagnose_output(Namespaces, Exited(status), output);
            assert_eq!(error, Some(expected_error), "{output}");
            assert!(hint.contains(expected_hint), "{output}: {hint}");
            assert_eq!(diagnose_output(Namespaces, Exited(0), output).1, "");
        }
        let denied = "touch: cannot touch '/opt/x': Permission denied";
        assert!(diagnose_output(Landlock, Exited(1), denied).1.contains("`write`"));
        assert_eq!(diagnose_output(Off, Exited(1), denied).1, "");
    }

    #[test]
    fn start_hint_depends_on_error_variant() {
        let get_hint = |error| diagnose_output(Namespaces, NotStarted(error), "").1;
        let name = "set up the sandbox";
        let spawn_error = StartError::Spawn { program: name.into(), cause: String::new() };
        assert!(get_hint(spawn_error).ends_with(INSTALL_HINT));
        let setup_error = StartError::SandboxSetup { step: name.into(), cause: String::new() };
        assert!(get_hint(setup_error).contains("landlock"));
    }

    #[test]
    fn classifier_ignores_ordinary_test_failures() {
        for output in [
            "E   ModuleNotFoundError: No module named 'backoff'",
            "E   AssertionError: assert 'ok' == 'No space left on device'",
            "        raise OSError(28, \"No space left on device\")",
            "E   KeyError: 'MY_API_TOKEN'",
            "    self.assertEqual(error, 'No space left on device')",
            "  left: \"Read-only file system\"",
            "    a_test.go:9: got nil, want connect: network is unreachable",
            "ConnectionRefusedError: [Errno 111] Connection refused",
            "PermissionError: [Errno 13] Permission denied: '/app/locked'",
            "/bin/sh: 1: ./script: Permission denied",
            "tests/double.sh: 2: double: not found",
        ] {
            for mode in [Namespaces, Landlock, Off] {
                assert_eq!(diagnose_output(mode, Exited(1), output), (None, String::new()));
            }
        }
    }
}
