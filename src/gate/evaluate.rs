//! Derives a gate's verdict from its readings. A result that chance could explain is undecided.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::calibration::{self, StoredCalibration};
use super::evidence::compact_diff;
use super::{Evidence, Gate, GateReader, Reading, Thresholds, decoys, prompt};
use crate::config::Question;
use crate::pipeline::{GateReadingRecord, Verdict};

pub struct GateInput<'a> {
    pub task: &'a str,
    /// `None` only for a question that needs no evidence.
    pub evidence: Option<&'a Evidence>,
    /// Commit subjects from before the task; may be empty.
    pub decoys: &'a [String],
}

#[derive(Clone, Debug, Serialize)]
pub struct GateResult {
    pub verdict: Verdict,
    pub summary: String,
    pub calibrated: bool,
    /// The gate's own reading, then its controls.
    pub readings: Vec<Reading>,
}

pub fn evaluate_gate(reader: &GateReader, gate: &Gate, input: &GateInput) -> Result<GateResult> {
    let mut result = read_gate(reader, gate, input)?;
    if let Some(note) = input.evidence.and_then(Evidence::format_withheld_note) {
        result.summary += &format!("; {note}");
    }
    Ok(result)
}

fn read_gate(reader: &GateReader, gate: &Gate, input: &GateInput) -> Result<GateResult> {
    let to_undecided = |summary: &str, calibrated| {
        let (verdict, summary) = (Verdict::Undecided, summary.to_owned());
        Ok(GateResult { verdict, summary, calibrated, readings: Vec::new() })
    };
    if input.evidence.is_some_and(|evidence| evidence.text.trim().is_empty()) {
        return to_undecided("nothing to evaluate: the evidence is empty", false);
    }
    let fitted = match calibration::load_calibration(reader, gate)? {
        Some(StoredCalibration::NoBetterThanChance) => {
            return to_undecided("in calibration this model did no better than chance", true);
        }
        Some(StoredCalibration::Calibrated(thresholds)) => Some(gate.adjust_thresholds(thresholds)),
        None => None,
    };
    let is_calibrated = fitted.is_some();
    let thresholds = fitted.unwrap_or(Thresholds::from_confidence(gate.limits.threshold));
    let evidence = &input.evidence.map(Evidence::to_prompt_text).unwrap_or_default();
    let evaluation = GateEvaluation { reader, gate, input, evidence, thresholds, is_calibrated };
    match &gate.question {
        Some(question) if !gate.is_about_task => evaluation.evaluate_question(question),
        _ => evaluation.evaluate_against_decoys(),
    }
}

struct GateEvaluation<'a> {
    reader: &'a GateReader<'a>,
    gate: &'a Gate,
    input: &'a GateInput<'a>,
    evidence: &'a str,
    thresholds: Thresholds,
    is_calibrated: bool,
}

impl GateEvaluation<'_> {
    fn evaluate_question(&self, question: &Question) -> Result<GateResult> {
        let mass_floor = self.gate.limits.mass_floor;
        let read_answer =
            |question: &_| self.reader.read_answer(question, self.evidence, mass_floor);
        let result = self.apply_thresholds(read_answer(question)?);
        if self.gate.evidence_source.is_none() {
            return Ok(result);
        }
        let controls = prompt::build_controls(question).map(|control| read_answer(&control));
        self.apply_controls(result, controls)
    }

    fn evaluate_against_decoys(&self) -> Result<GateResult> {
        let GateInput { task, decoys, .. } = *self.input;
        let mut tasks = match self.is_calibrated && self.gate.question.is_none() {
            true => decoys::select_similar_decoys(task, decoys, &compact_diff(self.evidence)),
            false => decoys::select_decoys(task, decoys),
        };
        ensure!(!tasks.is_empty(), "every decoy is too similar to the task");
        tasks.insert(0, task);
        let mut readings = self.gate.read_texts(self.reader, self.evidence, &tasks)?;
        let reading = readings.next().context("the task produced no reading")??;
        match (&reading.answer, reading.score) {
            (None, Some(fit)) if self.is_calibrated => {
                compare_with_decoys(self.apply_thresholds(reading), fit, readings)
            }
            (None, Some(fit)) => {
                compare_with_decoys(evaluate_uncalibrated_fit(reading, fit), fit, readings)
            }
            (None, None) => Ok(self.apply_thresholds(reading)),
            // With a question, a model can correctly answer that a follow-up does a similar task.
            (Some(_), _) => {
                let decoys = decoys::select_decoys(task, decoys);
                let controls = self.gate.read_texts(self.reader, self.evidence, &decoys)?;
                self.apply_controls(self.apply_thresholds(reading), controls)
            }
        }
    }

    /// Changes a pass to undecided unless the model rejects every control. Stops at the first miss.
    fn apply_controls(
        &self,
        mut result: GateResult,
        controls: impl Iterator<Item = Result<Reading>>,
    ) -> Result<GateResult> {
        // Without calibrated thresholds, any score that favours passing counts as a miss.
        let (count, limit) = if self.is_calibrated {
            (1, self.thresholds.pass_above)
        } else {
            (prompt::CONTROL_COUNT, 0.0)
        };
        let mut controls = controls.take(count);
        while result.verdict == Verdict::Pass
            && let Some(control) = controls.next().transpose()?
        {
            if control.score.is_none_or(|score| score > limit) {
                let question = control.question.replace("\n\n", ". ");
                let answer = control.format_summary();
                result.verdict = Verdict::Undecided;
                result.summary +=
                    &format!(", but the model did not reject the control \"{question}\": {answer}");
            }
            result.readings.push(control.into_control());
        }
        Ok(result)
    }

    fn apply_thresholds(&self, reading: Reading) -> GateResult {
        let threshold = self.gate.limits.threshold;
        let verdict = match (reading.score, reading.confidence) {
            // A choice or score without passing answers only needs enough confidence.
            (None, Some(confidence)) if confidence >= threshold => Verdict::Pass,
            _ => self.thresholds.classify_score(reading.score),
        };
        let mut summary = reading.format_summary();
        if self.is_calibrated
            && let Some(score) = reading.score
        {
            if reading.answer.is_some() {
                summary += &format!(", score {score:.1}");
            }
            summary += &match self.thresholds.pass_above {
                limit if limit.is_finite() => format!("; calibrated to pass above {limit:.1}"),
                _ => "; calibrated on too few cases to pass a \"no\"".to_owned(),
            };
        } else if verdict == Verdict::Undecided && reading.answer.is_some() {
            summary += &format!(", below the threshold {threshold}");
        }
        GateResult { verdict, summary, calibrated: self.is_calibrated, readings: vec![reading] }
    }
}

/// A fit has no absolute scale, so without a calibration no value is low enough to fail.
fn evaluate_uncalibrated_fit(reading: Reading, fit: f64) -> GateResult {
    let (verdict, reason) = match fit > 0.0 {
        true => (Verdict::Pass, ""),
        false => (Verdict::Undecided, "; the evidence does not make the task more likely"),
    };
    let summary = format!("fit {fit:.1}{reason}");
    GateResult { verdict, summary, calibrated: false, readings: vec![reading] }
}

/// Changes a pass to undecided unless `fit` exceeds every decoy's fit. Stops at the first miss.
fn compare_with_decoys(
    mut result: GateResult,
    fit: f64,
    mut decoys: impl Iterator<Item = Result<Reading>>,
) -> Result<GateResult> {
    while result.verdict == Verdict::Pass {
        let Some(decoy) = decoys.next().transpose()? else {
            result.summary += &format!("; ahead of all {} decoy tasks", result.readings.len() - 1);
            break;
        };
        if decoy.score.is_none_or(|score| score >= fit) {
            result.verdict = Verdict::Undecided;
            let (task, summary) = (&decoy.question, decoy.format_summary());
            result.summary += &format!("; not ahead of the decoy \"{task}\": {summary}");
        }
        result.readings.push(decoy.into_control());
    }
    Ok(result)
}

impl GateResult {
    /// Returns the gate's own reading with the verdict, then each control.
    pub fn to_log_records(&self) -> Vec<GateReadingRecord> {
        let mut records: Vec<_> = self.readings.iter().map(Reading::to_log_record).collect();
        if let Some(first) = records.first_mut() {
            (first.verdict, first.summary) = (Some(self.verdict), self.summary.clone());
        }
        records
    }
}
