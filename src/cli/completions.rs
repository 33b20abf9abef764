//! `kova completions`: the shell scripts, and the completion candidates that they request.

use std::env;
use std::ffi::OsStr;

use anyhow::Result;
use clap::{Command, CommandFactory, ValueEnum};
use clap_complete::engine::{ArgValueCandidates, ArgValueCompleter, PathCompleter, ValueCompleter};
use clap_complete::env::{self as shells, EnvCompleter};
use clap_complete::{CompleteEnv, CompletionCandidate};
use kova::config::{PROJECT_CONFIG_PATH, ProjectConfig};
use kova::repo::RepoLocation;
use kova::report::terminal::{PLAIN, escape_control_characters};
use kova::{ExitKind, Limit, plan};
use serde_json::json;

use super::{Cli, Ui};

const COMPLETE_VARIABLE: &str = "KOVA_COMPLETE";

/// When loaded from `fpath`, the script itself is the completion function for the first Tab.
const ZSH_FIRST_TAB: &str = "[[ $funcstack[1] != _kova ]] || _clap_dynamic_completer_kova \"$@\"\n";

/// Wraps clap's function, whose candidates bash would glob-expand and insert unquoted.
const BASH_QUOTING: &str = r#"_kova() {
    local - 2> /dev/null && set -f
    _clap_complete_kova "$1" "${2//\\/}"
    local IFS=
    [[ ${COMPREPLY[*]-} != *[![:alnum:]_./:=,+@~-]* ]] || compopt -o filenames 2> /dev/null || true
}
"#;

/// Print the completion script for a shell
///
/// Completes commands and flags, and the checks, gates and plans of the current project.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova completions bash > ~/.local/share/bash-completion/completions/kova
  kova completions zsh > ~/.zfunc/_kova  # any directory in $fpath
  kova completions fish > ~/.config/fish/completions/kova.fish")]
pub struct Args {
    /// The shell to print the script for
    shell: Shell,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let script = self.shell.render_script()?;
        ui.print_value(&json!({ "script": script }), |out| _ = out.add(PLAIN, &script))?;
        Ok(ExitKind::Success)
    }
}

impl Shell {
    pub fn render_script(self) -> Result<String> {
        let (shell, suffix): (&dyn EnvCompleter, _) = match self {
            Self::Bash => (&shells::Bash, BASH_QUOTING),
            Self::Zsh => (&shells::Zsh, ZSH_FIRST_TAB),
            Self::Fish => (&shells::Fish, ""),
        };
        let mut script = Vec::new();
        shell.write_registration(COMPLETE_VARIABLE, "kova", "kova", "kova", &mut script)?;
        let script = String::from_utf8(script)?.replace("-F _clap_complete_kova", "-F _kova");
        Ok(format!("{}\n{suffix}", script.trim()))
    }
}

/// If a completion script started this process, prints the candidates and exits.
pub fn complete_if_requested() {
    CompleteEnv::with_factory(build_completion_command).var(COMPLETE_VARIABLE).complete();
}

fn build_completion_command() -> Command {
    let add_values = |id, values: fn() -> Vec<CompletionCandidate>| {
        move |command: Command| command.mut_arg(id, |arg| arg.add(ArgValueCandidates::new(values)))
    };
    let complete_names = || complete_checks().into_iter().chain(complete_gates()).collect();
    Cli::command()
        .mut_subcommand("check", add_values("names", complete_names))
        .mut_subcommand("log", add_values("output", complete_checks))
        .mut_subcommand("sign", add_values("gate", complete_gates))
        .mut_subcommand("research", |research| {
            research.mut_arg("plan", |arg| arg.add(ArgValueCompleter::new(complete_plan_path)))
        })
}

/// Loads the config for the command line being completed, which may contain `-C`. Completion
/// cannot report an error, so any error returns `None`.
fn load_project_config() -> Option<ProjectConfig> {
    let directory = env::args_os().skip_while(|word| word != "-C").nth(1).unwrap_or(".".into());
    let root = RepoLocation::discover(directory.as_ref()).ok()?.root;
    ProjectConfig::parse(&Limit::CONFIG.read_file(root.join(PROJECT_CONFIG_PATH)).ok()?).ok()
}

fn create_candidate(name: &str, help: &str) -> CompletionCandidate {
    CompletionCandidate::new(name).help(Some(escape_control_characters(help).into()))
}

fn complete_checks() -> Vec<CompletionCandidate> {
    let checks = load_project_config().unwrap_or_default().checks.into_iter();
    checks.map(|(name, check)| create_candidate(&name, &check.run.to_string())).collect()
}

fn complete_gates() -> Vec<CompletionCandidate> {
    let gates = load_project_config().unwrap_or_default().gates.into_iter();
    gates.map(|(name, gate)| create_candidate(&name, &format!("gate in {}", gate.phase))).collect()
}

/// Lists the project's plans first while `prefix` is a prefix of the plan directory.
fn complete_plan_path(prefix: &OsStr) -> Vec<CompletionCandidate> {
    let files = PathCompleter::file();
    let directory = format!("{}/", plan::PLAN_DIRECTORY);
    let is_prefix = prefix.len() < directory.len()
        && directory.as_bytes().starts_with(prefix.as_encoded_bytes());
    let plans = if is_prefix { files.complete(directory.as_ref()) } else { Vec::new() };
    plans.into_iter().chain(files.complete(prefix)).collect()
}
