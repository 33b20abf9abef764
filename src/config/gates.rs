//! `[gate]` and `[gates.NAME]`: the question for the model, its evidence and its thresholds.

use serde::{Deserialize, Deserializer};

use super::Globs;
use crate::pipeline::Phase;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct GateDefaults {
    #[serde(deserialize_with = "deserialize_mass_floor")]
    pub mass_floor: f64,
    #[serde(deserialize_with = "deserialize_threshold")]
    pub threshold: f64,
}

impl Default for GateDefaults {
    fn default() -> Self {
        Self { mass_floor: 0.3, threshold: 0.8 }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "GateTable")]
pub struct GateSettings {
    pub phase: Phase,
    pub tier: Option<String>,
    /// If `None`, the gate measures how well the evidence fits the task.
    pub question: Option<Question>,
    pub on: GateEvidence,
    mass_floor: Option<f64>,
    threshold: Option<f64>,
}

/// The input that a gate evaluates.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GateEvidence {
    Plan,
    Diff,
    Files(Globs),
    /// The output of this command check.
    Check(String),
}

impl GateEvidence {
    /// Stored format: part of the digests of signatures and calibrations.
    pub(crate) fn encode_v1(&self) -> String {
        match self {
            Self::Plan => "plan".to_owned(),
            Self::Diff => "diff".to_owned(),
            Self::Files(globs) => format!("files {:?}", globs.patterns()),
            Self::Check(name) => format!("check {name}"),
        }
    }
}

impl GateSettings {
    pub fn resolve_limits(&self, defaults: &GateDefaults) -> GateDefaults {
        GateDefaults {
            mass_floor: self.mass_floor.unwrap_or(defaults.mass_floor),
            threshold: self.threshold.unwrap_or(defaults.threshold),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `phase`")]
struct GateTable {
    phase: Phase,
    tier: Option<String>,
    question: Option<String>,
    on: Option<GateEvidence>,
    choice: Option<Vec<String>>,
    score: Option<usize>,
    #[serde(default)]
    pass: Vec<String>,
    min: Option<usize>,
    #[serde(default, deserialize_with = "deserialize_mass_floor")]
    mass_floor: Option<f64>,
    #[serde(default, deserialize_with = "deserialize_threshold")]
    threshold: Option<f64>,
}

impl TryFrom<GateTable> for GateSettings {
    type Error = String;

    fn try_from(table: GateTable) -> Result<Self, String> {
        let GateTable { phase, tier, choice, score, pass, min, mass_floor, threshold, .. } = table;
        let has_answer_keys =
            choice.is_some() || score.is_some() || min.is_some() || !pass.is_empty();
        if table.question.is_none() && has_answer_keys {
            return Err("`choice`, `score`, `pass` and `min` need a `question`".into());
        }
        let question = table.question.map(|text| Question::new(&text, choice, score, &pass, min));
        let question = question.transpose()?;
        if question.as_ref().is_some_and(|question| question.passing.is_empty()) {
            return Err("specify which answers pass: `pass` for a choice, `min` for a score".into());
        }
        let has_diff = phase >= Phase::Scaffolding;
        let on = match table.on {
            Some(GateEvidence::Diff) if !has_diff => {
                return Err(format!("there is no diff yet in {phase}"));
            }
            Some(on) => on,
            None if has_diff => GateEvidence::Diff,
            None => GateEvidence::Plan,
        };
        Ok(Self { phase, tier, question, on, mass_floor, threshold })
    }
}

fn deserialize_mass_floor<'de, D: Deserializer<'de>, T: From<f64>>(
    input: D,
) -> Result<T, D::Error> {
    deserialize_probability(input, 0.0)
}

/// With a threshold of 0.5 or less, the less probable answer could also reach it.
fn deserialize_threshold<'de, D: Deserializer<'de>, T: From<f64>>(input: D) -> Result<T, D::Error> {
    deserialize_probability(input, 0.5)
}

fn deserialize_probability<'de, D: Deserializer<'de>, T: From<f64>>(
    input: D,
    min: f64,
) -> Result<T, D::Error> {
    match f64::deserialize(input)? {
        value if value > min && value < 1.0 => Ok(value.into()),
        value => Err(serde::de::Error::custom(format!("{value} is not above {min} and below 1"))),
    }
}

/// Each answer is read from one token, and every tokenizer has a token for each digit.
const ANSWER_COUNT_RANGE: std::ops::RangeInclusive<usize> = 2..=9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuestionKind {
    YesNo,
    Choice,
    Score,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub text: String,
    pub kind: QuestionKind,
    /// The options of a choice are sorted, so that their input order has no effect.
    pub answers: Vec<String>,
    /// Empty for a choice or a score that has no pass condition.
    pub passing: Vec<String>,
}

impl Question {
    pub fn new_yes_no(text: &str) -> Self {
        let (answers, passing) = (vec!["yes".into(), "no".into()], vec!["yes".into()]);
        Self { text: text.trim().to_owned(), kind: QuestionKind::YesNo, answers, passing }
    }

    /// The parameters are the config keys and the command-line flags of the same names.
    pub fn new(
        text: &str,
        choice: Option<Vec<String>>,
        score: Option<usize>,
        pass: &[String],
        min: Option<usize>,
    ) -> Result<Self, String> {
        let mut question = Self::new_yes_no(text);
        if question.text.is_empty() {
            return Err("the question is empty".into());
        }
        match (choice, score) {
            (Some(_), Some(_)) => return Err("specify `choice` or `score`, not both".into()),
            (_, None) if min.is_some() => return Err("`min` needs a `score`".into()),
            (Some(options), None) => question.set_options(&options)?,
            (None, Some(max)) => question.set_score_levels(max, min)?,
            (None, None) => {}
        }
        if !pass.is_empty() {
            question.set_passing_answers(pass)?;
        }
        if question.passing.len() == question.answers.len() {
            return Err("every answer would pass".into());
        }
        Ok(question)
    }

    pub fn is_passing_answer(&self, answer: &str) -> bool {
        self.passing.iter().any(|passing| passing == answer)
    }

    /// Returns the answer that equals `name`, ignoring case.
    pub fn find_answer(&self, name: &str) -> Result<&String, String> {
        self.answers.iter().find(|answer| is_same_answer(answer, name)).ok_or_else(|| {
            format!("`{name}` is not one of the answers: {}", self.answers.join(", "))
        })
    }

    /// If true, the prompt includes the task, and the control uses a decoy task.
    pub fn is_about_task(&self) -> bool {
        let text = self.text.to_lowercase();
        let words: Vec<_> =
            text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        words.windows(2).any(|pair| matches!(pair, ["the" | "this", "task"]))
    }

    fn set_options(&mut self, options: &[String]) -> Result<(), String> {
        let mut options: Vec<_> = options.iter().map(|option| option.trim().to_owned()).collect();
        options.sort_by_key(|option| option.to_lowercase());
        if !ANSWER_COUNT_RANGE.contains(&options.len()) || options.contains(&String::new()) {
            return Err("a choice takes 2 to 9 options, none of them empty".into());
        }
        if let Some(pair) = options.windows(2).find(|pair| is_same_answer(&pair[0], &pair[1])) {
            return Err(format!("the option `{}` is listed twice", pair[0]));
        }
        (self.kind, self.answers, self.passing) = (QuestionKind::Choice, options, Vec::new());
        Ok(())
    }

    fn set_score_levels(&mut self, max: usize, min: Option<usize>) -> Result<(), String> {
        if !ANSWER_COUNT_RANGE.contains(&max) {
            return Err(format!("`score` is {max}, expected 2 to 9 levels"));
        }
        if let Some(min) = min.filter(|&min| min > max) {
            return Err(format!("`min` is {min}, above the highest level, {max}"));
        }
        let list_levels = |min: usize| (min.max(1)..=max).map(|level| level.to_string()).collect();
        (self.kind, self.answers) = (QuestionKind::Score, list_levels(1));
        self.passing = min.map_or_default(list_levels);
        Ok(())
    }

    fn set_passing_answers(&mut self, names: &[String]) -> Result<(), String> {
        if self.kind == QuestionKind::Score {
            return Err("a score takes `min`, not `pass`".into());
        }
        let passing: Vec<_> =
            names.iter().map(|name| self.find_answer(name)).collect::<Result<_, _>>()?;
        self.passing = self.answers.iter().filter(|name| passing.contains(name)).cloned().collect();
        Ok(())
    }
}

fn is_same_answer(left: &str, right: &str) -> bool {
    left.trim().to_lowercase() == right.trim().to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_gate(keys: &str) -> Result<GateSettings, toml::de::Error> {
        toml::from_str(&format!("phase = 'verification'\n{}", keys.replace("; ", "\n")))
    }

    #[test]
    fn gate_rejects_settings_unable_to_pass_and_fail() {
        for (keys, expected) in [
            ("choice = ['a', 'b']", "need a `question`"),
            ("question = 'q'; choice = ['a', 'b']", "which answers pass"),
            ("question = 'q'; choice = ['a', 'b']; pass = ['c']", "`c` is not one of"),
            ("question = 'q'; choice = ['a', 'b']; pass = ['a', 'B']", "every answer"),
            ("question = 'q'; choice = ['a', 'A']; pass = ['a']", "twice"),
            ("question = 'q'; score = 5; min = 1", "every answer"),
            ("question = 'q'; score = 5; min = 6", "above the highest"),
            ("question = 'q'; score = 10; min = 6", "2 to 9"),
            ("question = ' '", "empty"),
            ("threshold = 0.5", "not above 0.5"),
            ("mass_floor = nan", "not above 0"),
            ("on = 'diff'", "no diff yet"),
        ] {
            let error = parse_gate(keys).unwrap_err().to_string();
            assert!(error.contains(expected), "{keys}: {error}");
        }
    }

    #[test]
    fn gate_overrides_only_specified_limits() {
        let gate = parse_gate("threshold = 0.9; on = { check = 'lint' }").unwrap();
        let limits = gate.resolve_limits(&GateDefaults::default());
        assert_eq!(limits, GateDefaults { mass_floor: 0.3, threshold: 0.9 });
    }
}
