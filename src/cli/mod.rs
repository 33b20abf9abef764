//! The CLI: parses arguments, calls the engine and prints the result. One file per subcommand.

mod abort;
mod advance;
mod amend;
mod ask;
mod back;
mod check;
mod completions;
mod diagnostics;
mod doctor;
mod find;
mod gate;
mod hook;
mod init;
mod interrupt;
mod jobs;
mod log;
#[cfg(test)]
mod manual;
mod mcp;
mod model;
mod research;
mod rules;
mod run;
mod sign;
mod status;
mod ui;
mod verify;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, io};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use kova::engine::Engine;
use kova::report::terminal::escape_control_characters;
use kova::test_runners::run_wrapper_if_requested;
use kova::{ExitKind, KovaError, Limit, Progress};

use ui::{Ui, Verbosity};

/// Take a code change through research, verification, scaffolding and implementation
///
/// A task advances only when kova has verified it: the plan cites existing code, the tests fail
/// without the change and pass with it, and no file outside the plan has changed.
///
/// Exit status: 0 success, 1 rejected, 2 usage or config error, 3 undecided, 4 could not run.
#[derive(Parser)]
#[command(name = "kova", version, max_term_width = 100)]
#[command(after_long_help = "Examples:
  kova init                                    # detect the build and test commands
  kova research \"retry uploads that time out\"  # open a task and get a plan
  kova advance --check                         # check the phase, and advance if it passes
  kova status                                  # show the phase and the next command")]
pub struct Cli {
    /// Run as if started in DIR
    #[arg(short = 'C', value_name = "DIR", global = true, value_hint = clap::ValueHint::DirPath)]
    directory: Option<PathBuf>,

    /// Print the result, or the error, as JSON
    #[arg(long, global = true)]
    json: bool,

    /// Run at most N commands at a time [default: $KOVA_JOBS, or the core count]
    #[arg(short, long, value_name = "N", global = true, value_parser = jobs::parse_job_count)]
    jobs: Option<NonZeroUsize>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Args),
    Research(research::Args),
    Check(check::Args),
    Advance(advance::Args),
    Status(status::Args),
    Log(log::Args),
    Back(back::Args),
    Amend(amend::Args),
    Sign(sign::Args),
    Abort(abort::Args),
    Run(run::Args),
    Find(find::Args),
    Model(model::Args),
    Ask(ask::Args),
    Rules(rules::Args),
    Gate(gate::Args),
    Hook(hook::Args),
    Verify(verify::Args),
    Mcp(mcp::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    if let Some(code) = run_wrapper_if_requested(&mut io::stdout(), &mut io::stderr()) {
        return code;
    }
    completions::complete_if_requested();
    let exit = match Cli::try_parse() {
        Ok(cli) => {
            let mut ui = Ui::new(cli.json);
            run_subcommand(cli, &mut ui)
                .unwrap_or_else(|error| ui.print_error(&KovaError::from_error(&error)))
        }
        Err(error) => report_usage_error(&escape_arguments(error)),
    };
    kova::sandbox::reap_supervisors();
    ExitCode::from(exit.code())
}

fn run_subcommand(cli: Cli, ui: &mut Ui) -> Result<ExitKind> {
    if let Some(directory) = &cli.directory {
        env::set_current_dir(directory)
            .context(KovaError::usage(format!("cannot change to {}", directory.display())))?;
    }
    // A mistyped filter must not make the hooks reject every commit and edit.
    if let Err(error) = diagnostics::init_logging() {
        ui.report_message(&error.to_string());
    }
    match jobs::resolve_job_limit(cli.jobs) {
        Ok(job_limit) => ui.job_limit = job_limit,
        // Nor must a mistyped job limit.
        Err(error) if matches!(cli.command, Command::Hook(_)) => {
            ui.report_message(&error.to_string());
        }
        Err(error) => return Err(error),
    }
    interrupt::install_signal_handler(ui)?;
    match cli.command {
        Command::Init(args) => args.run(ui),
        Command::Research(args) => args.run(ui),
        Command::Check(args) => args.run(ui),
        Command::Advance(args) => args.run(ui),
        Command::Status(args) => args.run(ui),
        Command::Log(args) => args.run(ui),
        Command::Back(args) => args.run(ui),
        Command::Amend(args) => args.run(ui),
        Command::Sign(args) => args.run(ui),
        Command::Abort(args) => args.run(ui),
        Command::Run(args) => args.run(ui),
        Command::Find(args) => args.run(ui),
        Command::Model(args) => args.run(ui),
        Command::Ask(args) => args.run(ui),
        Command::Rules(args) => args.run(ui),
        Command::Gate(args) => args.run(ui),
        Command::Hook(args) => args.run(ui),
        Command::Verify(args) => args.run(ui),
        Command::Mcp(args) => args.run(ui),
        Command::Doctor(args) => args.run(ui),
        Command::Completions(args) => args.run(ui),
    }
}

/// Parses again with escaped arguments, because clap echoes an invalid argument verbatim.
fn escape_arguments(error: clap::Error) -> clap::Error {
    let arguments =
        env::args_os().map(|argument| escape_control_characters(&argument.to_string_lossy()));
    Cli::try_parse_from(arguments).err().unwrap_or(error)
}

fn report_usage_error(error: &clap::Error) -> ExitKind {
    if error.use_stderr() && env::args_os().any(|argument| argument == "--json") {
        let text = error.render().to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        return Ui::new(true).print_error(&KovaError::usage(message).hint("kova --help"));
    }
    error.print().ok();
    if error.use_stderr() { ExitKind::Usage } else { ExitKind::Success }
}

/// Opens the project that contains the current directory.
fn open_engine(ui: &Ui) -> Result<Engine<'_>> {
    Ok(Engine::open(Path::new("."), ui)?.with_job_limit(ui.job_limit))
}

fn read_task_from_stdin() -> Result<String> {
    Limit::TASK.read(io::stdin()).context(KovaError::usage("cannot read the task"))
}
