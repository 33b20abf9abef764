//! `kova hook`: installs, removes and runs the git hooks and the agent hooks.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kova::agents::{AGENTS, Agent, HookOutput, HookResponse, find_agent};
use kova::hooks::git::{self, GitHookReport};
use kova::hooks::{InstallReport, agent};
use kova::repo::Repo;
use kova::report::terminal::{BOLD, DIM, PLAIN, StyledText, render_report};
use kova::{ExitKind, KovaError, Limit, SilentProgress};

use super::Ui;

/// Install or remove the hooks for git or for a coding agent
///
/// The git hooks reject a commit that violates the task's scope, its frozen tests or a rule. They
/// add a trailer that names the plan, and block a push of an open task's commits unless
/// KOVA_DRAFT=1 is set. They also run the checks that list them under `hooks`. Existing hooks
/// still run.
///
/// The agent hooks give the agent the task's status, deny edits that the task does not allow, and
/// prevent the agent from stopping while the checks fail.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  kova hook install                 # git's pre-commit, commit-msg and pre-push
  kova hook install --agent claude
  kova hook uninstall")]
pub struct Args {
    #[command(subcommand)]
    action: HookSubcommand,
}

#[derive(clap::Subcommand)]
enum HookSubcommand {
    /// Install kova's hooks, preserving existing hooks
    #[command(after_long_help = "Examples:
  kova hook install
  kova hook install --agent codex")]
    Install(InstallArgs),
    /// Remove kova's hooks, restoring the previous hooks
    #[command(after_long_help = "Examples:
  kova hook uninstall
  kova hook uninstall --agent codex")]
    Uninstall(InstallArgs),
    /// Run one hook; the installed hooks call this command
    #[command(after_long_help = "Examples:
  kova hook run pre-commit
  kova hook run commit-msg .git/COMMIT_EDITMSG")]
    Run(RunArgs),
}

#[derive(clap::Args)]
struct InstallArgs {
    /// Use this agent's hooks instead of the git hooks
    #[arg(long, value_parser = PossibleValuesParser::new(list_hook_agents()).try_map(parse_agent))]
    agent: Option<&'static dyn Agent>,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        match self.action {
            HookSubcommand::Run(args) => args.run(ui),
            HookSubcommand::Install(InstallArgs { agent }) => {
                let engine = super::open_engine(ui)?;
                let repo = engine.repo();
                let report = match agent {
                    Some(agent) => agent::install_hooks(agent, repo.root())?,
                    None => git::install_hooks(repo)?,
                };
                print_changes(ui, repo, &report, "installed in", "The hooks are already installed.")
            }
            HookSubcommand::Uninstall(InstallArgs { agent }) => {
                let repo = &Repo::discover(Path::new("."))?;
                let report = match agent {
                    Some(agent) => agent::uninstall_hooks(agent, repo.root())?,
                    None => git::uninstall_hooks(repo)?,
                };
                print_changes(ui, repo, &report, "removed from", "The hooks are not installed.")
            }
        }
    }
}

fn print_changes(
    ui: &Ui,
    repo: &Repo,
    report: &InstallReport,
    action: &str,
    unchanged_message: &str,
) -> Result<ExitKind> {
    ui.print_value(report, |out| {
        if report.changed.is_empty() {
            out.add_line(PLAIN, unchanged_message);
        }
        for file in &report.changed {
            let file = file.strip_prefix(&repo.location().work_tree).unwrap_or(file);
            out.add_line(PLAIN, format!("{action} {}", file.display()));
        }
        for note in &report.notes {
            out.add(DIM, "note: ").add_line(PLAIN, note);
        }
    })?;
    Ok(ExitKind::Success)
}

#[derive(clap::Args)]
struct RunArgs {
    /// The name of a git hook, or of the agent that sends an event on stdin
    #[arg(value_parser = PossibleValuesParser::new(list_hook_names()))]
    hook: String,

    /// The arguments that git passes to the hook
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl RunArgs {
    fn run(self, ui: &Ui) -> Result<ExitKind> {
        let directory = Path::new(".");
        match self.hook.as_str() {
            "pre-commit" => print_reports(ui, &git::run_pre_commit(directory, ui.job_limit, ui)?),
            "commit-msg" => {
                let error = KovaError::usage("commit-msg needs the path of the message file");
                let path = self.arguments.first().context(error)?;
                git::run_commit_msg(directory, Path::new(path), ui).map(|()| ExitKind::Success)
            }
            "pre-push" if io::stdin().is_terminal() => {
                let error = KovaError::usage("pre-push reads the refs from stdin, in git's format");
                Err(error.hint("in lefthook, set `use_stdin: true`").into())
            }
            "pre-push" => {
                let updates = Limit::HOOK.read_lossy(io::stdin());
                let updates = updates.context(KovaError::usage("cannot read the refs"))?;
                print_reports(ui, &git::run_pre_push(directory, &updates, ui.job_limit, ui)?)
            }
            name => run_agent_hook(ui, parse_agent(name.to_owned())?),
        }
    }
}

fn print_reports(ui: &Ui, reports: &[GitHookReport]) -> Result<ExitKind> {
    ui.print_value(&reports, |out| {
        for GitHookReport { project, report } in reports {
            if !report.checks.is_empty() && !project.as_os_str().is_empty() {
                out.add_line(BOLD, format!("{}/", project.display()));
            }
            render_report(out, report);
        }
    })?;
    Ok(reports.iter().map(|hook| hook.report.get_exit_kind()).max().unwrap_or(ExitKind::Success))
}

fn run_agent_hook(ui: &Ui, agent: &dyn Agent) -> Result<ExitKind> {
    let respond =
        || agent::handle_event(agent, Path::new("."), io::stdin(), ui.job_limit, &SilentProgress);
    let response = panic::catch_unwind(AssertUnwindSafe(respond))
        .unwrap_or_else(|_| HookResponse::Deny(KovaError::could_not_run("kova has crashed")));
    let mut out = StyledText::default();
    match agent.encode_hook_response(response) {
        HookOutput::Empty => return Ok(ExitKind::Success),
        HookOutput::Text(text) => out.add_line(PLAIN, text),
        HookOutput::Json(value) => out.add_json(&value)?,
        HookOutput::Denial(error) => {
            let message = format!("kova: {error}");
            Ui::new(false).print_error(&KovaError { message, exit: ExitKind::Rejected, ..error });
            return Ok(ExitKind::Usage);
        }
    };
    ui.print(&out)?;
    Ok(ExitKind::Success)
}

fn list_hook_names() -> impl Iterator<Item = &'static str> {
    git::HOOK_NAMES.into_iter().chain(list_hook_agents())
}

fn list_hook_agents() -> impl Iterator<Item = &'static str> {
    AGENTS.iter().filter(|agent| agent.get_hook_settings().is_some()).map(|agent| agent.name())
}

fn parse_agent(name: String) -> Result<&'static dyn Agent> {
    find_agent(&name).with_context(|| format!("unknown agent `{name}`"))
}
