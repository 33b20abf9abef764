//! One gate reading as the event log stores it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Verdict;

/// The fields are in alphabetical order, which is their order in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateReadingRecord {
    pub answer: Option<String>,
    /// The share of `answer` in the probability mass of all answers.
    pub confidence: Option<f64>,
    /// Whether this is a control question, which tests the model and is expected not to pass.
    pub control: bool,
    /// The mean level of a score question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<f64>,
    /// The probability mass of each answer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub masses: BTreeMap<String, f64>,
    /// The index of the reply token at which the answer was read.
    pub position: Option<usize>,
    /// The question, or the task whose fit was measured.
    pub question: String,
    /// The log odds of the passing answers, or the fit.
    pub score: Option<f64>,
    pub summary: String,
    /// Why no answer could be read.
    #[serde(rename = "unread", skip_serializing_if = "Option::is_none")]
    pub read_error: Option<String>,
    /// The gate's verdict. `None` for a control.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_round_trips_released_json() {
        for json in [
            r#"{"answer":"2","confidence":0.75,"control":false,"expected":1.75,"masses":{"1":0.25,"2":0.75},"position":0,"question":"Clear?","score":1.0986122886681098,"summary":"2","verdict":"undecided"}"#,
            r#"{"answer":null,"confidence":null,"control":true,"position":null,"question":"Add","score":-0.0,"summary":"fit -0.0"}"#,
            r#"{"answer":null,"confidence":null,"control":false,"position":null,"question":"Ok?","score":null,"summary":"x","unread":"x","verdict":"undecided"}"#,
        ] {
            let record: GateReadingRecord = serde_json::from_str(json).unwrap();
            assert_eq!(serde_json::to_string(&record).unwrap(), json);
        }
    }
}
