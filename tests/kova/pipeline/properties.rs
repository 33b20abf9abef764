//! Property tests of plan parsing and gate verdicts, for arbitrary text and token distributions.

use anyhow::Result;
use kova::SilentProgress;
use kova::config::model::ServerApi;
use kova::config::{GateDefaults, Question};
use kova::gate::{self, Gate, GateInput, GateReader, GateResult};
use kova::model::{
    ChatReply, ChatRequest, Model, ModelDescription, Prompt, RequestContext, TokenCandidate,
    TokenPosition,
};
use kova::pipeline::Verdict;
use kova::plan::Plan;
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const PATH_PATTERN: &str = "[ab]{1,2}(/[ab]{1,2}){0,2}";
const TOKENS: [&str; 11] =
    ["Yes", " yes", "YES", "No", " no", "\n", "Yesterday", "1", "2", "A", "B"];

/// Heading marker, bullet, line ending, file prefix and section order.
type PlanStyle = (&'static str, &'static str, &'static str, &'static str, Vec<usize>);

fn generate_style() -> impl Strategy<Value = PlanStyle> {
    (
        select(&["# ", "## ", "##", "#### "][..]),
        select(&["- ", "* ", "1. ", "• ", "- [x] ", "  + "][..]),
        select(&["\n", "\r\n", "\r", "\n\n"][..]),
        select(&["", "\u{feff}", "\n"][..]),
        Just(vec![0, 1, 2, 3]).prop_shuffle(),
    )
}

fn parse_styled_plan(
    (heading, bullet, line_ending, prefix, order): &PlanStyle,
    changes: &[String],
    words: &str,
) -> Plan {
    let changes: String =
        changes.iter().map(|path| format!("{bullet}`{path}/` {words}\n")).collect();
    let sections = [
        format!("Goal\n{words}\n"),
        format!("Findings\n{bullet}`seen.rs:2-3` {words}\n"),
        format!("Changes\n{changes}"),
        format!("Tests\n{bullet}`t/a.rs` {words}\n"),
    ];
    let body: String = order.iter().map(|&index| format!("{heading}{}", sections[index])).collect();
    let text = format!("{prefix}# A title\n{body}").replace('\n', line_ending);
    Plan::parse(&text).unwrap_or_else(|errors| panic!("{errors:?} in {text:?}"))
}

/// Returns the same token positions for every prompt.
struct ConstantModel(ModelDescription, Vec<TokenPosition>);

impl Model for ConstantModel {
    fn describe(&self, _: RequestContext) -> Result<&ModelDescription> {
        Ok(&self.0)
    }

    fn count_tokens(&self, _: &str, _: RequestContext) -> Result<usize> {
        unreachable!("gates do not count tokens")
    }

    fn predict_tokens(
        &self,
        _: Prompt,
        count: usize,
        _: usize,
        _: RequestContext,
    ) -> Result<Vec<TokenPosition>> {
        Ok(self.1.iter().take(count).cloned().collect())
    }

    fn complete_chat(&self, _: ChatRequest, _: RequestContext) -> Result<ChatReply> {
        unreachable!("gates do not use chat completion")
    }
}

fn generate_positions() -> impl Strategy<Value = Vec<TokenPosition>> {
    let position = vec((select(&TOKENS[..]), 0.01..1.0_f64), 1..6).prop_map(|weights| {
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        let to_candidate = |&(token, weight): &(&str, f64)| TokenCandidate {
            token: token.into(),
            logprob: (weight / total).ln(),
        };
        TokenPosition {
            token: weights[0].0.into(),
            top_candidates: weights.iter().map(to_candidate).collect(),
        }
    });
    vec(position, 0..5)
}

fn evaluate_gate(gate: Gate, positions: &[TokenPosition]) -> GateResult {
    let description = ModelDescription {
        api: ServerApi::Llama,
        url: String::new(),
        name: String::new(),
        identity: String::new(),
        context_tokens: 0,
        supports_tools: false,
        supports_grammar: false,
    };
    let (model, cache_directory) =
        (ConstantModel(description, positions.to_vec()), tempfile::tempdir().unwrap());
    let evidence = String::from("It adds.").into();
    let input = GateInput { task: "add", evidence: Some(&evidence), decoys: &[] };
    gate::evaluate_gate(
        &GateReader::new(
            std::sync::Arc::new(model),
            RequestContext::new(&SilentProgress),
            cache_directory.path(),
        ),
        &gate,
        &input,
    )
    .unwrap()
}

fn compute_mass(position: &TokenPosition, word: &str) -> f64 {
    let spellings = position
        .top_candidates
        .iter()
        .filter(|candidate| candidate.token.trim().to_lowercase() == word);
    spellings.map(|candidate| candidate.logprob.exp()).sum()
}

/// A reference implementation of the verdict rule in docs/gates.md.
fn compute_expected_verdict(
    positions: &[TokenPosition],
    [passing, failing]: [&str; 2],
    defaults: GateDefaults,
) -> Verdict {
    let mut masses = positions
        .iter()
        .take(3)
        .map(|position| (compute_mass(position, passing), compute_mass(position, failing)));
    match masses.find(|(pass, fail)| pass.max(*fail) >= defaults.mass_floor) {
        Some((pass, fail)) if pass / (pass + fail) >= defaults.threshold => Verdict::Pass,
        Some((pass, fail)) if fail / (pass + fail) >= defaults.threshold => Verdict::Fail,
        _ => Verdict::Undecided,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(128) })]

    #[test]
    fn plan_parses_identically_in_every_style(
        (style, mut other_style) in (generate_style(), generate_style()),
        changes in vec(PATH_PATTERN, 1..4),
        words in "[a-zé]{5,8}( [a-z0-9]{1,8}){0,4}",
    ) {
        other_style.4.clone_from(&style.4);
        let plan = parse_styled_plan(&style, &changes, &words);
        prop_assert_eq!(plan.compute_id(), parse_styled_plan(&other_style, &changes, &words).compute_id());
        prop_assert_ne!(plan.compute_id(), parse_styled_plan(&other_style, &changes, &format!("{words} not")).compute_id());
        prop_assert_eq!(plan.list_change_paths(), changes);
        prop_assert_eq!(plan.list_cited_lines(), [("seen.rs".to_owned(), 2..=3)]);
        prop_assert_eq!(plan.list_test_paths(), ["t/a.rs"]);
    }

    #[test]
    fn plan_covers_only_listed_paths(
        style in generate_style(),
        changes in vec(PATH_PATTERN, 1..4),
        paths in btree_set(PATH_PATTERN, 8),
    ) {
        let plan = parse_styled_plan(&style, &changes, &format!("unlike `{}/`", paths.first().unwrap()));
        for path in paths {
            let is_listed = changes.iter().any(|change| std::path::Path::new(&path).starts_with(change));
            prop_assert_eq!(plan.covers_path(&path), is_listed, "{}", path);
        }
    }

    #[test]
    fn verdict_uses_first_position_above_mass_floor(
        positions in generate_positions(),
        mass_floor in 0.05..0.95,
        threshold in 0.51..0.99,
    ) {
        let defaults = GateDefaults { mass_floor, threshold };
        for (question, answers) in [
            (Question::new("Is it?", None, None, &[], None), ["yes", "no"]),
            (Question::new("Is it?", None, None, &["no".into()], None), ["no", "yes"]),
            (Question::new("How good?", None, Some(2), &[], Some(2)), ["2", "1"]),
        ] {
            let verdict = evaluate_gate(Gate::from_question(question.unwrap(), defaults), &positions).verdict;
            prop_assert_eq!(verdict, compute_expected_verdict(&positions, answers, defaults), "{:?}", answers);
        }
    }

    #[test]
    fn constant_model_passes_no_choice_or_controlled_gate(
        positions in generate_positions(),
    ) {
        let (defaults, options) = (GateDefaults::default(), vec!["fix".into(), "docs".into()]);
        let choice = Question::new("Which?", Some(options), None, &["fix".into()], None).unwrap();
        prop_assert_eq!(evaluate_gate(Gate::from_question(choice, defaults), &positions).verdict, Verdict::Undecided);
        prop_assert_ne!(evaluate_gate(Gate::from_task_question(None, defaults), &positions).verdict, Verdict::Pass);
    }
}
