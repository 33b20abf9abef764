//! Calibration: loads labelled cases, measures a model on them, and stores the gate's thresholds.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::statistics::{compute_auc, compute_min_cases};
use super::{Estimate, Gate, GateReader, Proportion, Thresholds, decoys};
use crate::config::Question;
use crate::pipeline::Verdict::{Fail, Pass, Undecided};
use crate::repo::ExampleCommit;
use crate::{KovaError, Progress};

/// With fewer cases in either class, even a good model may not score significantly above chance.
const MIN_CASES_TO_REJECT: usize = 10;

/// The content of a calibration file. The serialized names are a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum StoredCalibration {
    #[serde(rename = "within")]
    Calibrated(Thresholds),
    #[serde(rename = "no_better_than_chance")]
    NoBetterThanChance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CalibrationOutcome {
    Calibrated,
    NoBetterThanChance,
    TooFewCases,
}

#[derive(Clone, Debug, Serialize)]
pub struct Calibration {
    pub outcome: CalibrationOutcome,
    pub model: String,
    /// The maximum rate of false passes, and of false blocks, that the thresholds may allow.
    #[serde(rename = "bound")]
    pub max_error_rate: f64,
    /// The number of negative cases required to establish `max_error_rate`.
    pub cases_needed: usize,
    pub auc: Estimate,
    #[serde(rename = "bars")]
    pub thresholds: Option<Thresholds>,
    /// The four proportions are measured on the calibration cases themselves, at `thresholds`.
    pub false_passes: Proportion,
    pub false_blocks: Proportion,
    pub true_passes: Proportion,
    pub undecided: Proportion,
    /// The scores of the cases that should pass. `None` marks a case without a reading.
    #[serde(rename = "right")]
    pub positive_scores: Vec<Option<f64>>,
    #[serde(rename = "wrong")]
    pub negative_scores: Vec<Option<f64>>,
    /// The reason for each case without a reading. The statistics exclude those cases.
    #[serde(rename = "unread")]
    pub read_errors: Vec<String>,
    #[serde(rename = "stored")]
    pub stored_path: Option<PathBuf>,
}

pub(super) fn load_calibration(
    reader: &GateReader,
    gate: &Gate,
) -> Result<Option<StoredCalibration>> {
    gate.get_calibration_entry(reader)?.load().context(
        KovaError::could_not_run("cannot load the gate's calibration")
            .hint("delete that file, then run: kova gate --calibrate"),
    )
}

/// Each reading is cached immediately, so an interrupted calibration resumes.
pub fn calibrate_gate(
    reader: &GateReader,
    gate: &Gate,
    cases: &[CalibrationCase],
    max_error_rate: f64,
    progress: &dyn Progress,
) -> Result<Calibration> {
    if cases.iter().all(|case| case.should_pass) || cases.iter().all(|case| !case.should_pass) {
        let message = "too few cases: calibration needs both passing and failing cases";
        return Err(KovaError::usage(message).hint("kova gate --calibrate --cases FILE").into());
    }
    let (mut positives, mut negatives, mut read_errors) = (Vec::new(), Vec::new(), Vec::new());
    let activity = format!("calibrating on {} cases", cases.len());
    for group in cases.chunk_by(|a, b| a.evidence == b.evidence) {
        let completed = (positives.len() + negatives.len()) as u64;
        progress.report_activity(&activity, Some((completed, cases.len() as u64)));
        let texts: Vec<_> = group.iter().map(|case| case.text.as_str()).collect();
        let readings = gate.read_texts(reader, &group[0].evidence, &texts)?;
        for (case, reading) in group.iter().zip(readings) {
            let reading = reading?;
            if case.should_pass { &mut positives } else { &mut negatives }.push(reading.score);
            read_errors.extend(reading.read_error);
        }
    }
    let (model, scores) = (reader.get_model_name()?, [positives, negatives]);
    let mut calibration = Calibration::from_scores(model, scores, read_errors, max_error_rate);
    let stored = match (calibration.outcome, calibration.thresholds) {
        (CalibrationOutcome::TooFewCases, _) => return Ok(calibration),
        (CalibrationOutcome::Calibrated, Some(fitted)) => StoredCalibration::Calibrated(fitted),
        _ => StoredCalibration::NoBetterThanChance,
    };
    let entry = gate.get_calibration_entry(reader)?;
    entry.save(&stored)?;
    calibration.stored_path = Some(entry.path().to_owned());
    Ok(calibration)
}

impl Calibration {
    pub fn format_summary(&self) -> String {
        let outcome = self.format_outcome();
        let Some(first) = self.read_errors.first() else { return outcome };
        let count = self.read_errors.len();
        let total = self.positive_scores.len() + self.negative_scores.len();
        format!("{outcome}; {count} of {total} cases could not be read and are excluded: {first}")
    }

    fn format_outcome(&self) -> String {
        let percent = self.max_error_rate * 100.0;
        let (required, actual) = (self.cases_needed, self.false_passes.total);
        match self.outcome {
            CalibrationOutcome::Calibrated if self.true_passes.count == 0 => {
                format!("to keep false passes within {percent:.1}%, this gate almost never passes")
            }
            CalibrationOutcome::Calibrated => {
                format!("false passes are within {percent:.1}%, with 95% confidence")
            }
            CalibrationOutcome::NoBetterThanChance => {
                "this model did no better than chance, so the gate will require a signature".into()
            }
            CalibrationOutcome::TooFewCases if actual >= required => {
                "too few cases that should pass, so no calibration was stored".into()
            }
            CalibrationOutcome::TooFewCases => format!(
                "too few cases, so no calibration was stored: a bound of {percent:.1}% needs \
                 {required} that should not pass, and there are {actual}"
            ),
        }
    }

    fn from_scores(
        model: &str,
        scores: [Vec<Option<f64>>; 2],
        read_errors: Vec<String>,
        max_error_rate: f64,
    ) -> Self {
        let [positives, negatives]: [Vec<f64>; 2] =
            scores.each_ref().map(|scores| scores.iter().flatten().copied().collect());
        let auc = compute_auc(&positives, &negatives);
        let thresholds = Thresholds::from_scores(&positives, &negatives, max_error_rate);
        let cases_needed = compute_min_cases(max_error_rate);
        let is_above_chance = auc.low > 0.5 && thresholds.is_some();
        let outcome = if is_above_chance && negatives.len() >= cases_needed {
            CalibrationOutcome::Calibrated
        } else if !is_above_chance && positives.len().min(negatives.len()) >= MIN_CASES_TO_REJECT {
            CalibrationOutcome::NoBetterThanChance
        } else {
            CalibrationOutcome::TooFewCases
        };
        let thresholds = thresholds.filter(|_| outcome != CalibrationOutcome::NoBetterThanChance);
        let classify_score =
            |score| thresholds.map_or(Undecided, |t| t.classify_score(Some(score)));
        let compute_rate = |scores: &[f64], verdict| {
            let count = scores.iter().filter(|&&score| classify_score(score) == verdict).count();
            Proportion::new(count, scores.len())
        };
        let [positive_scores, negative_scores] = scores;
        Self {
            outcome,
            model: model.to_owned(),
            max_error_rate,
            cases_needed,
            auc,
            thresholds,
            false_passes: compute_rate(&negatives, Pass),
            false_blocks: compute_rate(&positives, Fail),
            true_passes: compute_rate(&positives, Pass),
            undecided: compute_rate(&[positives, negatives].concat(), Undecided),
            positive_scores,
            negative_scores,
            read_errors,
            stored_path: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CalibrationCase {
    pub evidence: String,
    /// The task if the gate is about a task, and the question otherwise.
    pub text: String,
    pub should_pass: bool,
}

#[derive(Deserialize)]
struct CaseRecord {
    #[serde(alias = "passage")]
    evidence: String,
    question: Option<String>,
    task: Option<String>,
    answer: Value,
}

/// Pairs each diff with its own subject, and with the subject of a distant, unrelated commit.
pub fn build_history_cases(commits: &[ExampleCommit]) -> Vec<CalibrationCase> {
    let build_pair = |(index, ExampleCommit { subject, patch, .. }): (usize, &ExampleCommit)| {
        let mut others = commits.iter().cycle().skip(index + commits.len() / 2).take(commits.len());
        let other = others.find(|other| !decoys::is_similar_text(subject, &other.subject))?;
        Some([(subject.clone(), true), (other.subject.clone(), false)].map(
            |(text, should_pass)| CalibrationCase { evidence: patch.clone(), text, should_pass },
        ))
    };
    commits.iter().enumerate().filter_map(build_pair).flatten().collect()
}

/// Whether the first case in `text` has a `task` field.
pub fn contains_task_cases(text: &str) -> bool {
    let first = text.lines().find_map(|line| serde_json::from_str::<CaseRecord>(line).ok());
    first.is_some_and(|record| record.task.is_some())
}

/// Parses JSON lines of `{evidence, question, answer}`. `file_name` is used in error messages.
pub fn parse_cases(gate: &Gate, file_name: &str, text: &str) -> Result<Vec<CalibrationCase>> {
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let mut cases = Vec::new();
    for (number, line) in lines {
        let case = parse_case(gate, line).map_err(|reason| {
            KovaError::usage(format!("{file_name}, line {number}: {reason}"))
                .hint(r#"write each line as {"evidence": "…", "question": "…", "answer": true}"#)
        })?;
        cases.push(case);
    }
    // A duplicate case adds no information, but would narrow the confidence intervals.
    let mut seen = HashSet::new();
    Ok(cases.iter().filter(|&case| seen.insert(case)).cloned().collect())
}

fn parse_case(gate: &Gate, line: &str) -> Result<CalibrationCase, String> {
    let record: CaseRecord = serde_json::from_str(line).map_err(|error| error.to_string())?;
    let question = gate.question.clone().unwrap_or_else(|| Question::new_yes_no(""));
    let text = record.task.filter(|_| gate.is_about_task).or(record.question);
    let has_fixed_question = gate.evidence_source.is_some() && !gate.is_about_task;
    let text = match text.as_deref().map(str::trim).filter(|text| !text.is_empty()) {
        Some(text) if has_fixed_question && text != question.text => {
            return Err(format!("`question` must be this gate's question, \"{}\"", question.text));
        }
        Some(text) => text.to_owned(),
        None if has_fixed_question => question.text.clone(),
        None if gate.is_about_task => return Err("`task` is missing or empty".into()),
        None => return Err("`question` is missing or empty".into()),
    };
    let answer = match record.answer {
        Value::Bool(is_yes) => if is_yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text,
        value => value.to_string(),
    };
    let should_pass = question.is_passing_answer(question.find_answer(&answer)?);
    Ok(CalibrationCase { evidence: record.evidence, text, should_pass })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_calibration_round_trips_released_json() {
        let to_stored =
            |fail_below| StoredCalibration::Calibrated(Thresholds { pass_above: 1.5, fail_below });
        for (json, expected) in [
            (r#""no_better_than_chance""#, StoredCalibration::NoBetterThanChance),
            (r#"{"within":{"pass_above":1.5,"fail_below":-0.25}}"#, to_stored(Some(-0.25))),
            (r#"{"within":{"pass_above":1.5,"fail_below":null}}"#, to_stored(None)),
        ] {
            assert_eq!(serde_json::from_str::<StoredCalibration>(json).unwrap(), expected);
            assert_eq!(serde_json::to_string(&expected).unwrap(), json);
        }
    }
}
