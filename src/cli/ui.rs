//! Terminal output: results on stdout, progress and errors on stderr.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use kova::report::CheckReport;
use kova::report::terminal::{
    DIM, ERROR, PLAIN, StyledText, escape_control_characters, render_report,
};
use kova::{ExitKind, JobLimit, KovaError, Progress};
use serde::Serialize;
use serde_json::json;

#[derive(clap::Args)]
pub struct Verbosity {
    /// Stream each command's output to stderr while it runs
    #[arg(short, long)]
    verbose: bool,
}

/// The terminal, and the options that apply to a whole invocation.
#[derive(Clone, Default)]
pub struct Ui {
    pub job_limit: JobLimit,
    json: bool,
    verbose: bool,
    activity: Arc<Mutex<Activity>>,
}

#[derive(Default)]
struct Activity {
    spinner: Option<ProgressBar>,
    /// Without a terminal, each activity is printed once, regardless of updates to its count.
    last_message: String,
}

impl Ui {
    pub fn new(json: bool) -> Self {
        Self { json, ..Self::default() }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Prints `value` as one line of JSON with `--json`, and the output of `render` otherwise.
    pub fn print_value(
        &self,
        value: &impl Serialize,
        render: impl FnOnce(&mut StyledText),
    ) -> Result<()> {
        let mut out = StyledText::default();
        if self.json {
            out.add_json(value)?;
        } else {
            render(&mut out);
        }
        self.print(&out).map(drop)
    }

    /// Prints `report`, and returns its exit status.
    pub fn print_report(&self, report: &CheckReport) -> Result<ExitKind> {
        self.print_value(report, |out| render_report(out, report))?;
        Ok(report.get_exit_kind())
    }

    /// Returns `false` if the reader has closed stdout.
    pub fn print(&self, out: &StyledText) -> Result<bool> {
        self.stop_spinner();
        let mut stdout = anstream::stdout().lock();
        match stdout.write_all(out.as_bytes()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            result => result.map(|()| true).context("cannot write the output"),
        }
    }

    pub fn print_error(&self, KovaError { exit, message, hint }: &KovaError) -> ExitKind {
        self.stop_spinner();
        if self.json {
            let error = json!({ "message": message, "hint": hint, "exit": exit.code() });
            self.print_value(&json!({ "error": error }), |_| ()).ok();
            return *exit;
        }
        let mut out = StyledText::default();
        out.add(ERROR, if *exit == ExitKind::Rejected { "refused: " } else { "error: " })
            .add_line(PLAIN, message);
        if let Some(hint) = hint {
            out.add_hint("", hint);
        }
        anstream::stderr().write_all(out.as_bytes()).ok();
        *exit
    }

    fn print_to_stderr(&self, out: &StyledText) {
        let write = || anstream::stderr().write_all(out.as_bytes()).ok();
        match &self.lock_activity().spinner {
            Some(spinner) => spinner.suspend(write),
            None => write(),
        };
    }

    fn stop_spinner(&self) {
        if let Some(spinner) = self.lock_activity().spinner.take() {
            spinner.finish_and_clear();
        }
    }

    fn lock_activity(&self) -> MutexGuard<'_, Activity> {
        self.activity.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Activity {
    fn start_spinner(&mut self) -> &ProgressBar {
        self.spinner.get_or_insert_with(|| {
            let spinner = ProgressBar::new_spinner();
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        })
    }
}

impl Verbosity {
    pub fn apply_to(&self, ui: &Ui) -> Ui {
        Ui { verbose: self.verbose, ..ui.clone() }
    }
}

impl Progress for Ui {
    fn report_message(&self, line: &str) {
        self.print_to_stderr(StyledText::default().add_line(DIM, line));
    }

    fn report_activity(&self, activity: &str, count: Option<(u64, u64)>) {
        if !io::stderr().is_terminal() {
            let previous = mem::replace(&mut self.lock_activity().last_message, activity.into());
            if previous != activity {
                self.report_message(activity);
            }
            return;
        }
        let mut state = self.lock_activity();
        let spinner = state.start_spinner();
        let counter = if count.is_some() { "{bar:20} {percent:>3}% " } else { "" };
        set_counter(spinner, counter, count);
        spinner.set_message(escape_control_characters(activity).replace('\n', " "));
    }

    fn report_test_count(&self, completed: u64, total: Option<u64>) {
        if io::stderr().is_terminal() {
            // Tests that are generated at run time can exceed `total`.
            let length = total.unwrap_or_default().max(completed);
            let counter = match (total, completed) {
                (Some(_), _) => "{bar:20} {pos}/{len} tests ",
                (None, 1) => "{pos} test ",
                (None, _) => "{pos} tests ",
            };
            set_counter(self.lock_activity().start_spinner(), counter, Some((completed, length)));
        }
    }

    fn is_verbose(&self) -> bool {
        self.verbose
    }

    fn report_output(&self, check: &str, lines: &str) {
        self.print_to_stderr(StyledText::default().add_output(&format!("{check} │ "), lines));
    }
}

/// `counter` is the part of the template that shows `count`, which is `(completed, total)`.
fn set_counter(spinner: &ProgressBar, counter: &str, count: Option<(u64, u64)>) {
    let template = ["{spinner} {elapsed:>3} ", counter, "{wide_msg}"].concat();
    spinner.set_style(ProgressStyle::with_template(&template).expect("a valid template"));
    if let Some((completed, total)) = count {
        spinner.update(|state| {
            state.set_len(total);
            state.set_pos(completed);
        });
    }
}
