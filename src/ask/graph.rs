//! Classifies a question, and builds the graph of steps that answers it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use regex::RegexSet;
use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

use crate::graph::Graph;
use AskStep::{Model, Rules, Safety, Schema, Security, Source, Syntax};
use QuestionClass::{Auth, Codegen, Migration, Question, Review};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QuestionClass {
    Migration,
    Auth,
    Codegen,
    Review,
    Question,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum AskStep {
    Source,
    Schema,
    Safety,
    Security,
    Model,
    Syntax,
    Rules,
}

const CLASS_KEYWORDS: [(QuestionClass, &str); 4] = [
    (
        Migration,
        r"migrat\w*|schemas?|sql|ddl|databases?|db|tables?|columns?|foreign keys?|backfill\w*",
    ),
    (
        Auth,
        r"auth|auth[ezno]\w{6,}|oauth\w*|log ?ins?|sign[- ]?in|passwords?|tokens?|sessions?|permissions?|credentials?|secrets?|jwts?|signatures?|webhooks?|certificates?",
    ),
    (Codegen, r"write|implement|generate|refactor|add|create|fix|snippet|code (for|to|that)"),
    (Review, r"review\w*|audit\w*|safe|unsafe|secure|vulnerab\w*|risk\w*"),
];

pub struct AskGraph {
    pub classes: BTreeSet<QuestionClass>,
    pub steps: Graph,
    /// A digest of the steps and their dependencies.
    pub hash: String,
}

impl AskGraph {
    /// Each matching class adds its steps, so a false match can add steps but never remove one.
    pub fn from_question(question: &str) -> Result<Self> {
        let patterns =
            RegexSet::new(CLASS_KEYWORDS.map(|(_, words)| format!(r"(?i-u)\b({words})\b")))?;
        let mut classes: BTreeSet<_> =
            patterns.matches(question).iter().map(|index| CLASS_KEYWORDS[index].0).collect();
        if classes.is_empty() {
            classes.insert(Question);
        }
        let steps = select_steps(&classes);
        let hash = blake3::hash(encode_v1(&steps).as_bytes()).to_hex()[..16].to_owned();
        Ok(Self { classes, steps: build_graph(&steps)?, hash })
    }

    /// Whether the question is about existing code, and not a request for new code or a review.
    pub fn is_factual(&self) -> bool {
        !self.classes.contains(&Codegen) && !self.classes.contains(&Review)
    }
}

fn select_steps(classes: &BTreeSet<QuestionClass>) -> Vec<(AskStep, Vec<AskStep>)> {
    let has_any = |expected: &[_]| expected.iter().any(|class| classes.contains(class));
    let mut steps = vec![(Source, vec![])];
    if has_any(&[Migration, Review]) {
        steps.extend([(Schema, vec![]), (Safety, vec![Schema])]);
    }
    if has_any(&[Auth, Codegen, Review]) {
        steps.push((Security, vec![Source]));
    }
    let evidence_steps = steps.iter().map(|(step, _)| *step).collect();
    steps.extend([(Model, evidence_steps), (Syntax, vec![Model]), (Rules, vec![Syntax])]);
    steps
}

/// Encodes `steps` as the input of the graph hash. Stored format: `asked` events contain the hash.
fn encode_v1(steps: &[(AskStep, Vec<AskStep>)]) -> String {
    let encode_step = |step: &AskStep| match step {
        Source => "Source",
        Schema => "Schema",
        Safety => "Safety",
        Security => "Security",
        Model => "Model",
        Syntax => "Syntax",
        Rules => "Rules",
    };
    let nodes = steps.iter().map(|(step, needs)| {
        let needs: Vec<_> = needs.iter().map(encode_step).collect();
        format!("({}, [{}])", encode_step(step), needs.join(", "))
    });
    format!("[{}]", nodes.collect::<Vec<_>>().join(", "))
}

/// Fails unless `Model` depends on every evidence step, and `Rules` on every other step.
fn build_graph(steps: &[(AskStep, Vec<AskStep>)]) -> Result<Graph> {
    let to_names = |needs: &[AskStep]| needs.iter().map(AskStep::to_string).collect();
    let graph = Graph::new(steps.iter().map(|(step, needs)| (step.to_string(), to_names(needs))))?;
    let count_reachable = |step: AskStep| graph.sort_topologically(&[step.to_string()]).len();
    ensure!(count_reachable(Rules) == steps.len(), "a step bypasses the `rules` step");
    ensure!(count_reachable(Model) + 2 == steps.len(), "evidence bypasses the `model` step");
    Ok(graph)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graph_hash_matches_released_value() {
        let questions = ["Where is it?", "Which tables?", "Which password?", "Review it"];
        assert_eq!(
            questions.map(|question| AskGraph::from_question(question).unwrap().hash),
            ["500703c0eec65581", "802ae2859dbe0113", "57bc2e2d6052fa23", "2addadc2857ff2fa"]
        );
    }

    #[test]
    fn classification_includes_every_matching_class() {
        for (question, expected) in [
            ("Where is the help text wrapped?", &[Question][..]),
            ("Who is the author of the parser?", &[Question]),
            ("Write a migration for the password column", &[Migration, Auth, Codegen]),
            ("Is our authentication SAFE?", &[Auth, Review]),
        ] {
            let classes = AskGraph::from_question(question).unwrap().classes;
            assert_eq!(Vec::from_iter(classes), expected, "{question}");
        }
    }

    #[test]
    fn graph_rejects_bypass_of_rules_or_schema() {
        for miswired_step in [Rules, Model] {
            let mut steps = select_steps(&[Migration].into());
            let (_, needs) = steps.iter_mut().find(|(step, _)| *step == miswired_step).unwrap();
            *needs = vec![Source];
            assert!(build_graph(&steps).is_err());
        }
    }
}
