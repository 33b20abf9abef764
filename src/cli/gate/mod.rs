//! `kova gate`: asks the model a closed question, or calibrates a gate.

mod calibration;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueHint;
use kova::config::Question;
use kova::engine::gate::{CaseSource, GateRunner};
use kova::gate::{Evidence, GateResult};
use kova::report::terminal::{DIM, PLAIN, get_verdict_style};
use kova::{ExitKind, KovaError, Limit};
use serde_json::json;

use super::Ui;

/// Ask the model a question and read its probabilities, or calibrate a gate
///
/// The evidence is a file, the diff or stdin. No project is needed. The exit status is 0 for yes,
/// 1 for no and 3 for undecided. With several questions, it is 0 only if all of them pass.
///
/// A confident answer can still be wrong. --calibrate measures the model on cases with known
/// answers, and stores a threshold for this model and gate that bounds the rate of false passes.
#[derive(clap::Args)]
#[command(after_long_help = "Examples:
  git diff | kova gate \"Does this log a secret?\"
  kova gate --diff \"Is there a test?\" \"Are the docs updated?\"
  kova gate --diff --choice fix,feature,docs \"What kind of change is this?\"
  kova gate --file README.md --score 5 --min 4 \"How clear is this?\"
  kova gate --diff --task \"retry uploads that time out\"  # does the change fit the task?
  kova gate --calibrate                                  # that gate, on this project's commits
  kova gate --calibrate --cases cases.jsonl              # yes/no questions, on your own cases")]
#[command(group = clap::ArgGroup::new("query").multiple(true).conflicts_with("calibrate")
    .args(["questions", "task", "file", "diff", "choice", "score", "pass", "min"]))]
pub struct Args {
    /// The questions to ask. The model reads the evidence once for all of them
    #[arg(value_name = "QUESTION", required_unless_present_any = ["task", "calibrate"])]
    questions: Vec<String>,

    /// Check the evidence against this task, with decoy tasks as a control
    #[arg(long, value_parser = parse_task)]
    task: Option<String>,

    /// Use this file as the evidence
    #[arg(long, value_name = "F", value_hint = ValueHint::FilePath, conflicts_with = "diff")]
    file: Option<PathBuf>,

    /// Use the open task's diff as the evidence, or the uncommitted changes if no task is open
    #[arg(long)]
    diff: bool,

    /// Choose one of these options
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', requires = "questions")]
    choice: Option<Vec<String>>,

    /// Score from 1 to MAX, where MAX is at most 9
    #[arg(long, value_name = "MAX", requires = "questions")]
    score: Option<usize>,

    /// The answers that exit 0 [default: yes, or any clear choice]
    #[arg(long, value_name = "A,...", value_delimiter = ',', requires = "questions")]
    pass: Vec<String>,

    /// The lowest level that exits 0 [default: any clear level]
    #[arg(long, value_name = "LEVEL", requires = "score")]
    min: Option<usize>,

    /// Measure the model's accuracy on a gate, and store the thresholds
    #[arg(long, value_name = "GATE")]
    calibrate: Option<Option<String>>,

    /// Calibrate on JSON lines of {evidence, question, answer} instead of commits
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "query")]
    cases: Option<PathBuf>,

    /// The number of commits to calibrate on
    #[arg(long, value_name = "N", default_value_t = 100, conflicts_with_all = ["query", "cases"])]
    #[arg(value_parser = clap::value_parser!(u16).range(2..))]
    commits: u16,

    /// The highest rate of false passes to allow
    #[arg(long, value_name = "RATE", default_value = "5%", conflicts_with = "query")]
    #[arg(value_parser = parse_rate)]
    false_passes: f64,

    /// Ignore cached readings
    #[arg(long)]
    fresh: bool,
}

impl Args {
    pub fn run(self, ui: &Ui) -> Result<ExitKind> {
        let runner = GateRunner::open(Path::new("."), self.fresh, ui)?;
        let Some(gate) = &self.calibrate else { return self.ask_questions(ui, &runner) };
        let cases = match &self.cases {
            Some(path) => CaseSource::Lines {
                name: &path.to_string_lossy(),
                text: &read_text_file(Limit::CASES, path)?,
            },
            None => CaseSource::History(self.commits.into()),
        };
        let report = runner.calibrate_gate(gate.as_deref(), cases, self.false_passes)?;
        calibration::print_calibration(ui, &report)
    }

    fn ask_questions(&self, ui: &Ui, runner: &GateRunner) -> Result<ExitKind> {
        let to_question = |text: &String| {
            Question::new(text, self.choice.clone(), self.score, &self.pass, self.min)
        };
        let questions = self.questions.iter().map(to_question).collect::<Result<Vec<_>, _>>();
        let questions = questions.map_err(KovaError::usage)?;
        let evidence = match &self.file {
            Some(path) => Some(read_text_file(Limit::EVIDENCE, path)?.into()),
            None if self.diff => Some(runner.collect_diff()?),
            None => read_piped_input()?.map(Evidence::from),
        };
        if self.task.is_some() && evidence.is_none() {
            let hint = "add --diff or --file, or pipe the change in";
            return Err(KovaError::usage("--task needs evidence").hint(hint).into());
        }
        if self.task.is_some() && questions.iter().any(|question| question.passing.is_empty()) {
            let hint = "add --pass to a choice, or --min to a score";
            return Err(KovaError::usage("--task needs a passing answer").hint(hint).into());
        }
        let results = runner.ask_questions(questions, self.task.as_deref(), evidence.as_ref())?;
        self.print_results(ui, &results)
    }

    fn print_results(&self, ui: &Ui, results: &[GateResult]) -> Result<ExitKind> {
        let worst = results.iter().max_by_key(|result| result.verdict.to_exit_kind());
        let worst = worst.context("no question was asked")?;
        let reading = worst.readings.first().cloned().unwrap_or_default();
        let value = json!({
            "verdict": worst.verdict,
            "answer": reading.answer,
            "confidence": reading.confidence,
            "score": reading.score,
            "questions": results,
        });
        ui.print_value(&value, |out| {
            for (index, result) in results.iter().enumerate() {
                let question = self.questions.get(index).filter(|_| results.len() > 1);
                out.add(get_verdict_style(result.verdict), result.verdict);
                out.add(PLAIN, format!(": {}", result.summary));
                out.add_line(DIM, question.map(|text| format!("  {text}")).unwrap_or_default());
            }
        })?;
        Ok(worst.verdict.to_exit_kind())
    }
}

fn read_text_file(limit: Limit, path: &Path) -> Result<String> {
    let error = KovaError::usage(format!("cannot read {}", path.display()));
    Ok(normalize_newlines(&limit.read_file(path).context(error)?))
}

/// Returns `None` if stdin is a terminal or `/dev/null`. An empty pipe is empty evidence.
fn read_piped_input() -> Result<Option<String>> {
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if stdin.metadata()?.file_type().is_char_device() {
        return Ok(None);
    }
    let text = Limit::EVIDENCE.read_lossy(stdin).context(KovaError::usage("cannot read stdin"))?;
    Ok(Some(normalize_newlines(&text)))
}

fn normalize_newlines(text: &str) -> String {
    text.replace("\r\n", "\n")
}

fn parse_task(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or("the task is empty")
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let rate = number.trim().parse::<f64>().ok().map(|number| number / scale);
    rate.filter(|&rate| rate > 0.0 && rate < 0.5).ok_or("expected a rate below 50%, as 5% or 0.05")
}
