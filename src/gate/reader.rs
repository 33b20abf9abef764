//! Obtains readings from a model's token probabilities, and caches the model's responses.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::cache::CacheEntry;
use super::evidence::compact_diff;
use super::prompt::{PromptVariant, build_prompt_variants};
use crate::config::{ModelSettings, Question, QuestionKind};
use crate::model::{self, Model, ModelErrorKind, Prompt, RequestContext, TokenPosition};
use crate::pipeline::GateReadingRecord;
use crate::{Progress, SilentProgress};

const TOP_TOKEN_COUNT: usize = 16;
const MAX_POSITIONS: usize = 3;
const REASONING_TAG_PREFIXES: [&str; 5] = ["<think", "[think", "<thought", "<reason", "<|channel"];
/// The lower bound for the mass of an answer that is not among the top tokens.
const MIN_ANSWER_MASS: f64 = 1e-9;

// Digest input: rewording any of these four texts orphans stored calibrations.
const FIT_SYSTEM_PROMPT: &str = "You write git commit messages.";
const FIT_INSTRUCTION: &str = "Say in one line what this change does.";
const FIT_REPLY_PREFIX: &str = "Commit message:";
const EVIDENCE_PLACEHOLDER: &str = "(not shown)";

/// The prompt texts that a stored fit threshold depends on.
pub const FIT_PROMPT_TEXTS: [&str; 4] =
    [FIT_SYSTEM_PROMPT, FIT_INSTRUCTION, FIT_REPLY_PREFIX, EVIDENCE_PLACEHOLDER];

pub struct GateReader<'a> {
    model: Arc<dyn Model>,
    context: RequestContext<'a>,
    directory: PathBuf,
    bypass_cache: bool,
}

impl<'a> GateReader<'a> {
    /// `directory` contains the cached readings and the calibrations.
    pub fn new(model: Arc<dyn Model>, context: RequestContext<'a>, directory: &Path) -> Self {
        Self { model, context, directory: directory.to_owned(), bypass_cache: false }
    }

    /// Creates a reader for the model in `settings`, which is not contacted until first use.
    pub fn connect(
        settings: &ModelSettings,
        progress: &'a dyn Progress,
        directory: &Path,
    ) -> Result<Self> {
        Ok(Self::new(model::connect(settings)?.into(), RequestContext::new(progress), directory))
    }

    /// If `bypass_cache` is set, queries the model even for a cached reading.
    #[must_use]
    pub fn with_cache_bypass(self, bypass_cache: bool) -> Self {
        Self { bypass_cache, ..self }
    }

    pub(super) fn read_answer(
        &self,
        question: &Question,
        evidence: &str,
        mass_floor: f64,
    ) -> Result<Reading> {
        let variants = build_prompt_variants(question, evidence);
        let (mut max_position, mut means) = (0, vec![0.0; question.answers.len()]);
        for variant in &variants {
            let reason = match self.read_answer_mass(variant, mass_floor) {
                Ok(AnswerMass::Found { position, masses }) => {
                    max_position = position.max(max_position);
                    let count = variants.len() as f64;
                    means.iter_mut().zip(masses).for_each(|(mean, mass)| *mean += mass / count);
                    continue;
                }
                Ok(AnswerMass::Reasoning) => "the model emitted reasoning, not an answer".into(),
                Ok(AnswerMass::BelowFloor(max_mass)) => {
                    format!("no answer reached mass_floor {mass_floor} (highest: {max_mass:.2})")
                }
                Err(error) => describe_context_overflow(error)?,
            };
            return Ok(Reading::from_read_error(&question.text, reason));
        }
        Ok(Reading::from_masses(question, max_position, &means))
    }

    /// Most replies start with the answer, so further tokens are generated only if needed.
    fn read_answer_mass(&self, variant: &PromptVariant, mass_floor: f64) -> Result<AnswerMass> {
        let prompt = Prompt { system: &variant.system, user: &variant.user, reply_prefix: "" };
        let read_mass = |count: usize| -> Result<AnswerMass> {
            let positions: Vec<_> = self.get_or_compute(prompt, count, || {
                self.model.predict_tokens(prompt, count, TOP_TOKEN_COUNT, self.context)
            })?;
            Ok(compute_answer_mass(&positions, &variant.labels, mass_floor))
        };
        match read_mass(1)? {
            AnswerMass::BelowFloor(_) => read_mass(MAX_POSITIONS),
            mass => Ok(mass),
        }
    }

    fn score_reply(&self, prompt: Prompt, text: &str) -> Result<Vec<f64>> {
        // The caller makes dozens of these requests, and reports their progress itself.
        let context = RequestContext { progress: &SilentProgress, ..self.context };
        self.get_or_compute(prompt, text, || self.model.score_reply(prompt, text, context))
    }

    pub fn get_model_name(&self) -> Result<&str> {
        Ok(&self.model.describe(self.context)?.name)
    }

    /// Returns the entry in `subdirectory` for the key that `encode_key` builds from the model's
    /// identity.
    pub(super) fn get_cache_entry(
        &self,
        subdirectory: &str,
        encode_key: impl FnOnce(&str) -> String,
    ) -> Result<CacheEntry> {
        let key = encode_key(&self.model.describe(self.context)?.identity);
        Ok(CacheEntry::new(&self.directory.join(subdirectory), &key))
    }

    fn get_or_compute<T: Serialize + DeserializeOwned>(
        &self,
        prompt: Prompt,
        request: impl Serialize,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let key = (prompt.system, prompt.user, prompt.reply_prefix, request);
        let encode_key = |identity: &str| json!([identity, key]).to_string();
        let entry = self.get_cache_entry("cache/readings", encode_key)?;
        // Load and save errors are ignored, because they only cause another request.
        if self.bypass_cache {
            tracing::debug!(path = ?entry.path(), outcome = "bypassed", "gate cache");
        } else if let Ok(Some(cached)) = entry.load() {
            return Ok(cached);
        }
        let reading = compute()?;
        let _ = entry.save(&reading);
        entry.prune_directory();
        Ok(reading)
    }
}

/// Returns the message of a context overflow, which leaves a gate undecided, or else the `error`.
fn describe_context_overflow(error: anyhow::Error) -> Result<String> {
    match ModelErrorKind::from_error(&error) {
        Some(ModelErrorKind::ContextOverflow) => Ok(format!("{error:#}")),
        _ => Err(error),
    }
}

/// Measures how well `evidence` fits each of `tasks`: the increase in the probability of the task's
/// text, given the evidence. This works on small models that cannot answer a direct question about
/// the task. The requests that contain `evidence` are made lazily, one per item.
pub fn read_fits<'a>(
    reader: &'a GateReader,
    evidence: &str,
    tasks: &[&str],
) -> Result<impl Iterator<Item = Result<Reading>> + use<'a>> {
    let tasks: Vec<_> = tasks.iter().map(|task| extract_first_paragraph(task)).collect();
    let step_count = 2 * tasks.len() as u64;
    let score_task = move |step: usize, evidence: &str, task: &str| {
        let progress = reader.context.progress;
        progress.report_activity("scoring the task", Some((step as u64, step_count)));
        let user = format!("{evidence}\n\n{FIT_INSTRUCTION}");
        let prompt =
            Prompt { system: FIT_SYSTEM_PROMPT, user: &user, reply_prefix: FIT_REPLY_PREFIX };
        reader.score_reply(prompt, &format!(" {task}"))
    };
    // Score all priors first, or each would evict the evidence from the server's prompt cache.
    let priors = (0..).zip(&tasks).map(|(step, task)| score_task(step, EVIDENCE_PLACEHOLDER, task));
    let priors = priors.collect::<Result<Vec<_>>>()?;
    let evidence = compact_diff(evidence);
    Ok((tasks.len()..).zip(tasks).zip(priors).map(move |((step, task), prior)| {
        Ok(match score_task(step, &evidence, &task) {
            Ok(logprobs) if logprobs.is_empty() => {
                Reading::from_read_error(&task, "the task has no tokens that can be scored")
            }
            Ok(logprobs) => {
                let score = Some(compute_fit(&logprobs, &prior));
                Reading { question: task, score, ..Reading::default() }
            }
            Err(error) => Reading::from_read_error(&task, describe_context_overflow(error)?),
        })
    }))
}

/// Divides the gain in log probability by the square root of the token count, as its noise scales.
fn compute_fit(logprobs: &[f64], prior: &[f64]) -> f64 {
    (logprobs.iter().sum::<f64>() - prior.iter().sum::<f64>()) / (logprobs.len() as f64).sqrt()
}

/// Joins the first paragraph into one line, so that it is comparable with commit subjects.
fn extract_first_paragraph(task: &str) -> String {
    let lines = task.trim().lines().take_while(|line| !line.trim().is_empty());
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

/// The result of one question, derived from the model's token probabilities.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Reading {
    /// The question, or the task whose fit was measured.
    pub question: String,
    /// Whether this is a control or a decoy, which tests the model and should not pass.
    pub control: bool,
    pub answer: Option<String>,
    /// The mass of `answer`, divided by the mass of all answers.
    pub confidence: Option<f64>,
    /// The log odds of the passing answers, or the fit. A higher score favours passing.
    pub score: Option<f64>,
    pub position: Option<usize>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub masses: BTreeMap<String, f64>,
    /// The mean level of a score question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<f64>,
    #[serde(rename = "unread", skip_serializing_if = "Option::is_none")]
    pub read_error: Option<String>,
}

impl Reading {
    fn from_masses(question: &Question, position: usize, masses: &[f64]) -> Self {
        let total: f64 = masses.iter().sum();
        let list_answers = || question.answers.iter().zip(masses.iter().copied());
        let best = list_answers().max_by(|a, b| a.1.total_cmp(&b.1));
        let sum_mass = |is_passing: bool| {
            let selected = list_answers()
                .filter(|(answer, _)| question.is_passing_answer(answer) == is_passing);
            selected.map(|(_, mass)| mass).sum::<f64>().max(MIN_ANSWER_MASS)
        };
        let mean = (1..).zip(masses).map(|(level, mass)| f64::from(level) * mass / total).sum();
        Self {
            question: question.text.clone(),
            answer: best.map(|(answer, _)| answer.clone()),
            confidence: best.map(|(_, mass)| mass / total),
            score: (!question.passing.is_empty()).then(|| (sum_mass(true) / sum_mass(false)).ln()),
            position: Some(position),
            masses: list_answers().map(|(answer, mass)| (answer.clone(), mass)).collect(),
            expected: (question.kind == QuestionKind::Score).then_some(mean),
            ..Self::default()
        }
    }

    fn from_read_error(question: &str, reason: impl Into<String>) -> Self {
        Self { question: question.to_owned(), read_error: Some(reason.into()), ..Self::default() }
    }

    pub(super) fn into_control(self) -> Self {
        Self { control: true, ..self }
    }

    pub(super) fn to_log_record(&self) -> GateReadingRecord {
        GateReadingRecord {
            answer: self.answer.clone(),
            confidence: self.confidence,
            control: self.control,
            expected: self.expected,
            masses: self.masses.clone(),
            position: self.position,
            question: self.question.clone(),
            score: self.score,
            summary: self.format_summary(),
            read_error: self.read_error.clone(),
            verdict: None,
        }
    }

    pub fn format_summary(&self) -> String {
        match (&self.answer, self.confidence, self.score) {
            (Some(answer), Some(confidence), _) => {
                let mean = self.expected.map(|mean| format!(", mean {mean:.1}"));
                format!("{answer} (confidence {confidence:.2}{})", mean.unwrap_or_default())
            }
            (_, _, Some(fit)) => format!("fit {fit:.1}"),
            _ => self.read_error.clone().unwrap_or_default(),
        }
    }
}

#[derive(Debug, PartialEq)]
enum AnswerMass {
    Found {
        position: usize,
        masses: Vec<f64>,
    },
    /// The reply starts with a reasoning block, in which "No" may only begin "No, wait".
    Reasoning,
    /// No answer reached the mass floor. Contains the highest mass.
    BelowFloor(f64),
}

fn compute_answer_mass(
    positions: &[TokenPosition],
    labels: &[String],
    mass_floor: f64,
) -> AnswerMass {
    let mut text = String::new();
    let mut max_mass = 0.0_f64;
    for (position, prediction) in positions.iter().enumerate() {
        text.push_str(&prediction.token.to_lowercase());
        if REASONING_TAG_PREFIXES.iter().any(|prefix| text.contains(prefix)) {
            return AnswerMass::Reasoning;
        }
        let masses: Vec<_> = labels.iter().map(|label| sum_label_mass(prediction, label)).collect();
        max_mass = masses.iter().copied().fold(max_mass, f64::max);
        if max_mass >= mass_floor {
            return AnswerMass::Found { position, masses };
        }
    }
    AnswerMass::BelowFloor(max_mass)
}

fn sum_label_mass(position: &TokenPosition, label: &str) -> f64 {
    // A single letter is case-sensitive, or the article in "It is a fix" would count as option A.
    let is_label =
        |token: &str| token == label || label.len() > 1 && token.eq_ignore_ascii_case(label);
    let matches = position.top_candidates.iter().filter(|top| is_label(top.token.trim()));
    matches.fold(0.0, |sum, candidate| sum + candidate.logprob.min(0.0).exp())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TokenCandidate;

    fn compute_reply_mass(reply: &[&[(&str, f64)]], labels: [&str; 2]) -> AnswerMass {
        let to_candidate =
            |&(token, p): &(&str, f64)| TokenCandidate { token: token.into(), logprob: p.ln() };
        let to_position = |top: &&[(&str, f64)]| TokenPosition {
            token: top[0].0.into(),
            top_candidates: top.iter().map(to_candidate).collect(),
        };
        let positions: Vec<_> = reply.iter().map(to_position).collect();
        compute_answer_mass(&positions, &labels.map(String::from), 0.3)
    }

    #[test]
    fn answer_mass_sums_spellings_at_first_position_above_floor() {
        let first = [("\n\n", 0.75), ("No", 0.25)];
        let second = [("Yes", 0.25), (" yes", 0.25), ("YES", 0.25), ("Yesterday", 0.25)];
        let expected = AnswerMass::Found { position: 1, masses: vec![0.75, 0.0] };
        assert_eq!(compute_reply_mass(&[&first, &second, &[("No", 1.0)]], ["yes", "no"]), expected);
    }

    #[test]
    fn answer_mass_detects_reasoning_tag_across_tokens() {
        let yes = [("Yes", 1.0)];
        let mass = compute_reply_mass(&[&[("<think>", 1.0)], &yes], ["yes", "no"]);
        assert_eq!(mass, AnswerMass::Reasoning);
        let mass = compute_reply_mass(&[&[("<", 1.0)], &[("think>", 1.0)], &yes], ["yes", "no"]);
        assert_eq!(mass, AnswerMass::Reasoning);
    }

    #[test]
    fn answer_mass_ignores_lowercase_option_letter() {
        let mass = compute_reply_mass(&[&[("It's", 1.0)], &[(" a", 1.0)]], ["A", "B"]);
        assert_eq!(mass, AnswerMass::BelowFloor(0.0));
    }
}
