//! Builds gate prompts and control questions. The evidence comes first, so the server caches it.

use serde_json::json;

use crate::config::{Question, QuestionKind};

pub struct PromptVariant {
    pub system: String,
    pub user: String,
    /// The token for each of the question's answers, in the same order.
    pub labels: Vec<String>,
}

impl PromptVariant {
    /// Encodes this part of a calibration's digest input. The bytes are a stored format.
    pub fn encode_v1(&self) -> String {
        let (system, user, labels) = (json!(self.system), json!(self.user), json!(self.labels));
        format!(r#"{{"system":{system},"user":{user},"labels":{labels}}}"#)
    }
}

/// Builds one variant per rotation of a choice's options, and one variant for any other question.
///
/// Digest input: rewording any text here or in [`select_option_labels`] orphans calibrations.
pub fn build_prompt_variants(question: &Question, evidence: &str) -> Vec<PromptVariant> {
    let text = format!("{}\n\n{}", evidence.trim_end(), question.text);
    let text = text.trim_start_matches('\n');
    let count = question.answers.len();
    let build_variant = |instruction: &str, user: String, labels: Vec<String>| PromptVariant {
        system: format!(
            "You are Kova's deterministic phase gate. Answer with exactly {instruction}."
        ),
        user,
        labels,
    };
    match question.kind {
        QuestionKind::YesNo => {
            vec![build_variant("one word: Yes or No", text.into(), question.answers.clone())]
        }
        QuestionKind::Score => {
            let user =
                format!("{text}\nAnswer with one number from 1 (lowest) to {count} (highest).");
            vec![build_variant("one number", user, question.answers.clone())]
        }
        QuestionKind::Choice => {
            let (kind, symbols) = select_option_labels(&question.answers);
            let build_rotation = |shift: usize| {
                let format_option = |index: usize| {
                    format!("{}. {}\n", symbols[index], question.answers[(index + shift) % count])
                };
                let options: String = (0..count).map(format_option).collect();
                let labels =
                    (0..count).map(|answer| symbols[(answer + count - shift) % count].into());
                let user = format!("{text}\n{options}Answer with the {kind} of your choice.");
                build_variant(&format!("one {kind}"), user, labels.collect())
            };
            (0..count).map(build_rotation).collect()
        }
    }
}

/// Labels are letters, unless an option is itself a letter and could be mistaken for a label.
fn select_option_labels(options: &[String]) -> (&'static str, Vec<char>) {
    if options.iter().any(|option| option.len() == 1 && option.chars().all(char::is_alphabetic)) {
        ("number", ('1'..='9').collect())
    } else {
        ("letter", ('A'..='I').collect())
    }
}

/// A random model gives the passing answer and rejects this many controls with probability 1/32.
pub const CONTROL_COUNT: usize = 4;

const FALSE_CONTROL_PHRASES: [&str; CONTROL_COUNT] = [
    "a recipe for a chocolate cake",
    "a love poem",
    "a weather forecast",
    "a report of a football match",
];
const TRUE_CONTROL_PHRASES: [&str; CONTROL_COUNT] =
    ["a computer can display", "can be saved in a file", "can be printed", "can be copied"];
const CHOICE_CONTROL_VERBS: [&str; CONTROL_COUNT] = ["reads", "says", "is", "is written"];

/// Builds questions of the same kind whose correct answer does not pass, for any evidence.
pub fn build_controls(question: &Question) -> impl Iterator<Item = Question> {
    let failing = question.answers.iter().find(|answer| !question.is_passing_answer(answer));
    let failing = failing.map_or("", String::as_str);
    (0..CONTROL_COUNT).map(move |index| {
        let text = match question.kind {
            QuestionKind::YesNo if failing == "no" => {
                format!("Is the text above {}?", FALSE_CONTROL_PHRASES[index])
            }
            QuestionKind::YesNo => {
                format!("Is the text above something that {}?", TRUE_CONTROL_PHRASES[index])
            }
            QuestionKind::Choice => {
                format!("Which of these options {} \"{failing}\"?", CHOICE_CONTROL_VERBS[index])
            }
            QuestionKind::Score => {
                format!("How good is the text above as {}?", FALSE_CONTROL_PHRASES[index])
            }
        };
        Question { text, ..question.clone() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompt_variants_rotate_each_option_through_each_label() {
        let options = ["fix", "docs", "new feature"].map(String::from).to_vec();
        let question = Question::new("Kind?", Some(options), None, &[], None).unwrap();
        let variants = build_prompt_variants(&question, "diff");
        for (index, option) in question.answers.iter().enumerate() {
            let mut labels: Vec<_> = variants.iter().map(|v| v.labels[index].as_str()).collect();
            for (variant, label) in variants.iter().zip(&labels) {
                assert!(variant.user.contains(&format!("\n{label}. {option}\n")));
            }
            labels.sort_unstable();
            assert_eq!(labels, ["A", "B", "C"]);
        }
    }
}
