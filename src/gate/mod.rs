//! Gates: checks that are decided from a model's token probabilities, never from generated text.
//! A passing reading must be supported by a control question, a decoy task or a calibration.

mod cache;
pub mod calibration;
mod decoys;
mod evaluate;
mod evidence;
mod prompt;
mod reader;
mod statistics;

use anyhow::Result;
use serde_json::json;

use crate::config::{GateDefaults, GateEvidence, GateSettings, Question, QuestionKind};
use crate::model::ModelErrorKind::{self, Unsupported};
use cache::CacheEntry;
pub use calibration::{CalibrationCase, build_history_cases, contains_task_cases, parse_cases};
pub(crate) use decoys::MAX_DECOY_COMMITS;
pub use evaluate::{GateInput, GateResult, evaluate_gate};
pub use evidence::Evidence;
pub(crate) use evidence::load_calibration_commits;
pub use reader::{GateReader, Reading};
pub use statistics::{Estimate, Proportion, Thresholds};

/// Replaces the fit measurement on a server that cannot score a given reply.
/// Digest input: rewording it orphans stored calibrations.
const FALLBACK_FIT_QUESTION: &str = "Does this accomplish the task?";

type ReadingIterator<'a> = Box<dyn Iterator<Item = Result<Reading>> + 'a>;

/// The settings that determine a gate's readings. Its calibration depends on all of them.
#[derive(Clone, Debug)]
pub struct Gate {
    /// If `None`, the gate measures how well the evidence fits the task.
    question: Option<Question>,
    is_about_task: bool,
    limits: GateDefaults,
    /// `None` for a question on the command line, which can have any evidence.
    evidence_source: Option<GateEvidence>,
}

impl Gate {
    pub fn from_settings(settings: &GateSettings, defaults: &GateDefaults) -> Self {
        let question = settings.question.clone();
        let is_about_task = question.as_ref().is_none_or(Question::is_about_task);
        let limits = settings.resolve_limits(defaults);
        Self { question, is_about_task, limits, evidence_source: Some(settings.on.clone()) }
    }

    /// Creates the gate for a command-line question. All yes/no questions share one calibration.
    pub fn from_question(question: Question, limits: GateDefaults) -> Self {
        Self { question: Some(question), is_about_task: false, limits, evidence_source: None }
    }

    /// Creates the gate for a command-line task and diff, which behaves like a configured gate.
    pub fn from_task_question(question: Option<Question>, limits: GateDefaults) -> Self {
        Self { question, is_about_task: true, limits, evidence_source: Some(GateEvidence::Diff) }
    }

    /// Whether commits can be calibration cases, each paired with its own and another subject.
    pub fn can_calibrate_on_history(&self) -> bool {
        self.is_about_task && matches!(self.evidence_source, Some(GateEvidence::Diff))
    }

    /// Lazily produces one reading for each of `texts`. They are tasks if the gate is about a task,
    /// and question texts otherwise.
    fn read_texts<'a>(
        &'a self,
        reader: &'a GateReader,
        evidence: &'a str,
        texts: &'a [&'a str],
    ) -> Result<ReadingIterator<'a>> {
        let question = match &self.question {
            Some(question) => question.clone(),
            None => match reader::read_fits(reader, evidence, texts) {
                Ok(readings) => return Ok(Box::new(readings)),
                Err(error) if ModelErrorKind::from_error(&error) == Some(Unsupported) => {
                    Question::new_yes_no(FALLBACK_FIT_QUESTION)
                }
                Err(error) => return Err(error),
            },
        };
        Ok(Box::new(texts.iter().map(move |&text| {
            let text = match self.is_about_task {
                true => format!("Task: {}\n\n{}", text.trim(), question.text),
                false => text.to_owned(),
            };
            let question = Question { text, ..question.clone() };
            reader.read_answer(&question, evidence, self.limits.mass_floor)
        })))
    }

    fn has_shared_calibration(&self) -> bool {
        self.evidence_source.is_none()
            && self.question.as_ref().is_some_and(|question| question.kind == QuestionKind::YesNo)
    }

    /// Adapts `stored` to this gate. Shared thresholds were fitted on other questions, with "yes"
    /// as the passing answer, so they must not pass an answer that the model did not give.
    fn adjust_thresholds(&self, stored: Thresholds) -> Thresholds {
        if !self.has_shared_calibration() {
            return stored;
        }
        let passes_no = self.question.as_ref().is_some_and(|q| q.is_passing_answer("no"));
        let thresholds = if passes_no { stored.to_inverted() } else { stored };
        Thresholds { pass_above: thresholds.pass_above.max(0.0), ..thresholds }
    }

    /// Returns the calibration file, whose name depends on this gate and on the model of `reader`.
    fn get_calibration_entry(&self, reader: &GateReader) -> Result<CacheEntry> {
        reader.get_cache_entry("calibrations", |identity| self.encode_v1(identity))
    }

    /// Encodes the input of the digest that names a calibration file. The bytes are a stored
    /// format: if they change, calibrated gates run uncalibrated without a warning.
    fn encode_v1(&self, model_identity: &str) -> String {
        let question = match &self.question {
            _ if self.has_shared_calibration() => &Question::new_yes_no(""),
            Some(question) => question,
            None => &Question::new_yes_no(FALLBACK_FIT_QUESTION),
        };
        let kind = match question.kind {
            QuestionKind::YesNo => "yes_no",
            QuestionKind::Choice => "choice",
            QuestionKind::Score => "score",
        };
        let prompts = prompt::build_prompt_variants(question, "");
        let prompts: Vec<_> = prompts.iter().map(prompt::PromptVariant::encode_v1).collect();
        let evidence = self.evidence_source.as_ref().map(GateEvidence::encode_v1);
        format!(
            r#"[{},[{{"text":{},"form":"{kind}","answers":{},"passing":{}}},[{}],{},{},{},{},{}]]"#,
            json!(model_identity),
            json!(question.text),
            json!(question.answers),
            json!(question.passing),
            prompts.join(","),
            json!(self.question.is_none().then_some(reader::FIT_PROMPT_TEXTS)),
            self.is_about_task,
            json!(evidence),
            json!(self.limits.mass_floor),
            json!(self.limits.threshold),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_digest(gate: &Gate, expected: &str) {
        let entry = CacheEntry::new("".as_ref(), &gate.encode_v1("0123456789abcdef"));
        assert_eq!(entry.path(), &format!("{expected}.json"), "{gate:?}");
    }

    #[test]
    fn calibration_file_name_matches_released_digest() {
        let cases = [
            ("d6728ebca6eec5fd6f85619e76fb65a7", ""),
            ("0d7dde3b5c2b1b0ee0371e0dcf968119", "on='plan'\nthreshold=0.95\nmass_floor=0.00001"),
            ("7eddfb0909095620bbc942c83657780c", "question='Does \"é\" do the task?'"),
            ("acfc46f3ee5238705f399e20d9ccde7c", "question='Grade?'\nchoice=['a','b']\npass=['a']"),
            (
                "30c7ba9ce116e40ff1351c8050830e3b",
                "question='Kind?'\nchoice=['fix','docs']\npass=['fix']\non.check='test'",
            ),
            (
                "97fb732a180fd464da0f1468a0b429cc",
                "question='Clear?'\nscore=3\nmin=2\non.files=['src/**','a\"b']",
            ),
        ];
        let defaults = GateDefaults::default();
        for (expected, keys) in cases {
            let settings = toml::from_str(&format!("phase='implementation'\n{keys}")).unwrap();
            assert_digest(&Gate::from_settings(&settings, &defaults), expected);
        }
        let shared = Gate::from_question(Question::new_yes_no("Any?"), defaults);
        assert_digest(&shared, "ec41c58f60170bb8d4ad805461b679fe");
    }
}
