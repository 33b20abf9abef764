//! A git repository in a temporary directory, with an isolated home, environment and git config.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use rustix::net::{self, AddressFamily, SocketType};
use tempfile::TempDir;

use super::CommandOutput;

pub const KOVA_BINARY: &str = env!("CARGO_BIN_EXE_kova");

const GIT_CONFIG: &str = "[user]\nname = Test\nemail = test@example.com\n\
    [init]\ndefaultBranch = main\n[maintenance]\nauto = false\n";

pub struct TestProject {
    pub root: PathBuf,
    pub home: PathBuf,
    env: BTreeMap<String, OsString>,
    _temp_directory: TempDir,
}

impl TestProject {
    /// A repository with no files and no commits.
    pub fn create_empty() -> Self {
        Self::create_named("project")
    }

    pub fn create_named(name: &str) -> Self {
        let directory = TempDir::with_prefix("kova-test-").unwrap();
        let parent = directory.path().canonicalize().unwrap();
        let (root, home) = (parent.join(name), parent.join("home"));
        let project = Self { root, home, env: BTreeMap::new(), _temp_directory: directory };
        fs::create_dir(&project.root).unwrap();
        write_file(&project.home.join(".gitconfig"), GIT_CONFIG);
        let home = project.home.clone();
        let project = project
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", &home)
            .env("XDG_CONFIG_HOME", home.join(".config"))
            .env("XDG_CACHE_HOME", home.join(".cache"))
            .env("KOVA_LOCAL_PORTS", "")
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CEILING_DIRECTORIES", parent)
            .env("KOVA_MODEL_URL", get_unreachable_url());
        project.run_git("init --quiet --template=");
        project
    }

    /// Sets an environment variable for all subsequent commands.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// Installs `script` as the executable `name`, first on `PATH`.
    pub fn with_program(self, name: &str, script: &str) -> Self {
        let directory = self.home.join("bin");
        write_file(&directory.join(name), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(directory.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.prepend_to_path(&directory)
    }

    pub fn prepend_to_path(self, directory: &Path) -> Self {
        let directories =
            [directory.to_owned()].into_iter().chain(env::split_paths(&self.env["PATH"]));
        let path = env::join_paths(directories).unwrap();
        self.env("PATH", path)
    }

    pub fn resolve_path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        write_file(&self.resolve_path(path), content);
        self
    }

    pub fn write_user_config(&self, text: &str) -> &Self {
        write_file(&self.home.join(".config/kova/config.toml"), text);
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.resolve_path(path))
            .unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn append(&self, path: &str, text: &str) -> &Self {
        self.write(path, self.read(path) + text)
    }

    #[track_caller]
    pub fn replace(&self, path: &str, old: &str, new: &str) -> &Self {
        let text = self.read(path);
        assert!(text.contains(old), "{path} does not contain {old:?}:\n{text}");
        self.write(path, text.replace(old, new))
    }

    pub fn remove(&self, path: &str) -> &Self {
        fs::remove_file(self.resolve_path(path)).unwrap();
        self
    }

    /// Builds a command that runs in the project root and inherits only `PATH` from the test.
    pub fn build_command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).env_clear().envs(&self.env).stdin(Stdio::null());
        command
    }

    /// `arguments` is split by shell rules.
    pub fn build_kova_command(&self, arguments: &str) -> Command {
        let mut command = self.build_command(KOVA_BINARY);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    pub fn run_kova(&self, arguments: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_kova_command(arguments))
    }

    pub fn run_kova_with_input(&self, arguments: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        let path = self.home.join("stdin");
        write_file(&path, input);
        CommandOutput::from_command(
            self.build_kova_command(arguments).stdin(fs::File::open(path).unwrap()),
        )
    }

    /// Runs git, asserts success and returns stdout.
    #[track_caller]
    pub fn run_git(&self, arguments: &str) -> String {
        CommandOutput::from_command(
            self.build_command("git").args(shlex::split(arguments).unwrap()),
        )
        .assert_success()
        .stdout
    }

    pub fn commit_all(&self) -> &Self {
        self.run_git("add --all");
        self.run_git("commit --quiet --allow-empty --message change");
        self
    }

    /// Runs git without asserting success.
    pub fn try_run_git(&self, arguments: &str) -> CommandOutput {
        CommandOutput::from_command(
            self.build_command("git").args(shlex::split(arguments).unwrap()),
        )
    }

    /// Commits all changes, running any installed hooks.
    pub fn try_commit(&self, subject: &str) -> CommandOutput {
        self.run_git("add --all");
        self.try_run_git(&format!("commit --quiet --message '{subject}'"))
    }

    pub fn read_commit_message(&self) -> String {
        self.run_git("log -1 --format=%B")
    }

    /// Adds `origin` as the upstream of `main`, and clones it into `../colleague`.
    pub fn add_remote(&self) -> &Self {
        self.run_git("clone --quiet --bare . ../origin");
        self.run_git("clone --quiet ../origin ../colleague");
        self.run_git("remote add origin ../origin");
        self.run_git("fetch --quiet origin");
        self.run_git("branch --quiet --set-upstream-to origin/main");
        self
    }

    pub fn push_upstream_commit(&self, path: &str, content: &str) -> &Self {
        self.write(&format!("../colleague/{path}"), content);
        self.run_git("-C ../colleague add --all");
        self.run_git(&format!("-C ../colleague commit --quiet --message 'Change {path}'"));
        self.run_git("-C ../colleague push --quiet");
        self
    }

    /// Asserts that the phase check fails and prints `reason` and `hint`, and that `advance` fails.
    #[track_caller]
    pub fn assert_advance_refused(&self, reason: &str, hint: &str) -> CommandOutput {
        let output = self
            .run_kova("advance --check")
            .assert_exit_code(1)
            .assert_output_contains(reason)
            .assert_output_contains(hint)
            .assert_output_contains(": failed");
        self.run_kova("advance").assert_exit_code(1);
        output
    }

    #[track_caller]
    pub fn assert_phase_status(&self, phase: &str, status: &str) -> &Self {
        let output = self.run_kova("status --json").assert_success();
        let json = output.parse_json();
        assert!(
            json["phase"] == phase && json["status"] == status,
            "expected {phase}/{status}\n{output}"
        );
        self
    }
}

fn write_file(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The URL of a port that is bound but never listening, so that no test reaches a real server.
pub fn get_unreachable_url() -> String {
    static SOCKET: LazyLock<OwnedFd> = LazyLock::new(|| {
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC).unwrap();
        net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket
    });
    format!("http://{}", SocketAddrV4::try_from(net::getsockname(&*SOCKET).unwrap()).unwrap())
}
