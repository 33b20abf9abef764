//! Answers a question: collects evidence, calls the model once, and checks the draft against rules.

mod citations;
mod code_blocks;
mod evidence;
mod graph;

use std::collections::BTreeSet;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use serde::Serialize;

pub use citations::{Citation, SourceRange};
pub use evidence::ConsultedRule;
pub use graph::QuestionClass;

use crate::config::{ProjectConfig, UserConfig};
use crate::graph::JobLimit;
use crate::knowledge::schema::DatabaseSchema;
use crate::knowledge::{self, ProjectKnowledge, rules};
use crate::model::{
    ChatMessage, ChatRequest, Model, ModelErrorKind, RequestContext, ResponseFormat,
};
use crate::pipeline::{Confidence, Verdict};
use crate::repo::{Repo, TreeId};
use crate::research::Excerpt;
use crate::secrets::mask_secrets;
use crate::{KovaError, Progress};
use citations::{CitationAnalysis, CitationContext};
use evidence::SourceEvidence;
use graph::{AskGraph, AskStep};

const SYSTEM_PROMPT: &str = "You answer questions about a software project, from the evidence \
    that you are given and nothing else. Be brief. Name the files and functions that your answer \
    rests on, in backticks. If the evidence does not hold the answer, say so.";

/// Follows the excerpts, since a small model ignores the system prompt after a long input.
const REMINDER_PROMPT: &str = "\n\nAnswer in one or two sentences if you can. If the code above \
    has the answer, say which function it is in, and what that checks or returns.";

const MAX_ANSWER_TOKENS: usize = 700;
/// The size of the system prompt plus the chat template.
const OVERHEAD_TOKENS: usize = 120;

#[derive(Clone, Copy)]
pub(crate) struct AskRequest<'a> {
    pub repo: &'a Repo,
    pub tree: &'a TreeId,
    pub config: &'a ProjectConfig,
    pub user: &'a UserConfig,
    pub question: &'a str,
    /// The knowledge that `model` prepends to its prompts.
    pub knowledge: &'a ProjectKnowledge,
    pub model: &'a dyn Model,
    pub progress: &'a dyn Progress,
}

#[derive(Serialize)]
pub struct AskAnswer {
    pub verdict: Verdict,
    /// `None` if a rule blocks the answer.
    pub answer: Option<String>,
    pub confidence: Confidence,
    pub citations: Vec<Citation>,
    /// The excerpts in the prompt.
    pub shown: Vec<SourceRange>,
    /// The reasons for a reduced confidence, and any syntax or security findings.
    pub warnings: Vec<String>,
    pub rules: Vec<ConsultedRule>,
    /// The rules that the draft violates.
    pub broken: Vec<ConsultedRule>,
    pub classes: BTreeSet<QuestionClass>,
    pub steps: Vec<String>,
    pub graph: String,
}

/// The output of each step, which the dependent steps read.
#[derive(Default)]
struct StepOutputs {
    source: OnceLock<SourceEvidence>,
    schema: OnceLock<DatabaseSchema>,
    safety_rules: OnceLock<Vec<ConsultedRule>>,
    security_issues: OnceLock<Vec<String>>,
    draft: OnceLock<DraftAnswer>,
    syntax_errors: OnceLock<Vec<String>>,
    answer: OnceLock<AskAnswer>,
}

pub(crate) fn answer_question(request: &AskRequest) -> Result<AskAnswer> {
    let (graph, outputs) = (AskGraph::from_question(request.question)?, StepOutputs::default());
    let run_step = |step: &str, needs: &[(&str, &Result<(), KovaError>)]| {
        needs.iter().try_for_each(|(_, result)| (*result).clone())?;
        outputs.run_step(step, request, &graph).map_err(|error| KovaError::from_error(&error))
    };
    let results = graph.steps.run(&[AskStep::Rules.to_string()], JobLimit::UNLIMITED, run_step);
    results.into_iter().try_for_each(|(_, result)| result)?;
    outputs.answer.into_inner().context("the `rules` step did not run")
}

impl StepOutputs {
    fn run_step(&self, step: &str, request: &AskRequest, graph: &AskGraph) -> Result<()> {
        let AskRequest { repo, tree, config, user, question, .. } = *request;
        match step.parse()? {
            AskStep::Source => {
                let is_review = graph.classes.contains(&QuestionClass::Review);
                set_output(&self.source, evidence::collect_source_evidence(request, is_review)?)
            }
            AskStep::Schema => {
                set_output(&self.schema, DatabaseSchema::load(repo, tree, config, user)?)
            }
            AskStep::Safety => {
                let rules = evidence::derive_safety_rules(get_output(&self.schema)?, question);
                set_output(&self.safety_rules, rules)
            }
            AskStep::Security => {
                let issues = evidence::find_security_issues(request, get_output(&self.source)?)?;
                set_output(&self.security_issues, issues)
            }
            AskStep::Model => {
                let (source, notes) = (get_output(&self.source)?, self.render_notes(question));
                set_output(&self.draft, write_draft(request, source, &notes, graph.is_factual())?)
            }
            AskStep::Syntax => {
                let errors = code_blocks::find_syntax_errors(&get_output(&self.draft)?.text);
                set_output(&self.syntax_errors, errors)
            }
            AskStep::Rules => set_output(&self.answer, self.finalize_answer(request, graph)?),
        }
        Ok(())
    }

    fn iter_derived_rules(&self) -> impl Iterator<Item = &ConsultedRule> {
        let history = self.source.get().and_then(|source| source.history.as_ref());
        self.safety_rules.get().into_iter().flatten().chain(history)
    }

    fn render_notes(&self, question: &str) -> String {
        let tables = self.schema.get().map(|schema| evidence::render_tables(schema, question));
        let statements = self.iter_derived_rules().map(|rule| &rule.statement);
        let issues = self.security_issues.get().into_iter().flatten();
        tables.unwrap_or_default()
            + &knowledge::format_list("Keep in mind", statements)
            + &knowledge::format_list("Security findings", issues)
    }

    /// The only conversion of a draft to an answer. Every rule applies, regardless of the class.
    fn finalize_answer(&self, request: &AskRequest, graph: &AskGraph) -> Result<AskAnswer> {
        let AskRequest { repo, tree, config, question, knowledge, .. } = *request;
        let (source, draft) = (get_output(&self.source)?, get_output(&self.draft)?);
        let findings = rules::scan_markdown(config, &draft.text, &[]);
        let project_rules = config.rules.iter().map(|(id, rule)| ConsultedRule {
            id: id.clone(),
            statement: rule.statement.clone(),
            confidence: rule.confidence,
        });
        let is_broken =
            |rule: &ConsultedRule| findings.iter().any(|finding| finding.rule == rule.id);
        let excerpts = Vec::from_iter(draft.excerpt_indices.iter().map(|&i| &source.excerpts[i]));
        let targets = [AskStep::Rules.to_string()];
        let mut answer = AskAnswer {
            verdict: Verdict::Fail,
            answer: None,
            confidence: Confidence::Low,
            citations: Vec::new(),
            shown: excerpts.iter().map(|excerpt| SourceRange::new(excerpt, source)).collect(),
            warnings: Vec::new(),
            rules: project_rules.clone().chain(self.iter_derived_rules().cloned()).collect(),
            broken: project_rules.filter(is_broken).collect(),
            classes: graph.classes.clone(),
            steps: graph.steps.sort_topologically(&targets).into_iter().map(Into::into).collect(),
            graph: graph.hash.clone(),
        };
        if answer.broken.iter().any(|rule| config.rules[&rule.id].is_blocking()) {
            return Ok(answer);
        }
        let schema_paths = self.schema.get().map_or(&[][..], |schema| &schema.sources);
        let model_input = graph.is_factual().then(|| knowledge.to_prompt_text() + &draft.prompt);
        let context = CitationContext {
            question,
            source,
            excerpts: &excerpts,
            model_input: model_input.as_deref(),
            knowledge_paths: [&knowledge.packs, &knowledge.facts_from, schema_paths].concat(),
            project_paths: repo.list_files(tree)?.into_iter().map(|file| file.path).collect(),
        };
        let CitationAnalysis { citations, confidence, mut warnings } =
            citations::analyze_citations(&draft.text, &context);
        warnings.extend_from_slice(get_output(&self.syntax_errors)?);
        if draft.is_truncated {
            warnings.push("the answer was truncated at its token limit".to_owned());
        }
        warnings.extend(self.security_issues.get().into_iter().flatten().cloned());
        (answer.verdict, answer.answer) = (Verdict::Pass, Some(draft.text.clone()));
        Ok(AskAnswer { confidence, citations, warnings, ..answer })
    }
}

fn set_output<T>(cell: &OnceLock<T>, value: T) {
    cell.get_or_init(|| value);
}

fn get_output<T>(cell: &OnceLock<T>) -> Result<&T> {
    cell.get().context("a step ran before its dependency")
}

struct DraftAnswer {
    prompt: String,
    text: String,
    is_truncated: bool,
    /// The indices in `SourceEvidence::excerpts` of the excerpts in `prompt`.
    excerpt_indices: Vec<usize>,
}

/// Calls the model. `notes` and the question are never truncated, and excerpts fill the remainder.
fn write_draft(
    request: &AskRequest,
    source: &SourceEvidence,
    notes: &str,
    is_factual: bool,
) -> Result<DraftAnswer> {
    let AskRequest { model, question, config, progress, .. } = *request;
    let context = RequestContext::new(progress);
    let reminder = if is_factual { REMINDER_PROMPT } else { "" };
    let suffix = format!("{}Question: {question}{reminder}", mask_secrets(notes));
    let context_tokens = model.describe(context)?.context_tokens;
    let max_tokens = MAX_ANSWER_TOKENS.min(context_tokens / 4);
    let reserved_tokens = model.count_tokens(&suffix, context)? + max_tokens + OVERHEAD_TOKENS;
    let excerpt_tokens = config.research.excerpt_tokens.get() as usize;
    let mut budget = context_tokens.saturating_sub(reserved_tokens).min(excerpt_tokens);
    let (mut excerpt_indices, mut prompt) = (Vec::new(), suffix);
    for (index, excerpt) in source.excerpts.iter().enumerate() {
        let text = render_excerpt(excerpt, source);
        if let Some(remaining) = budget.checked_sub(model.count_tokens(&text, context)?) {
            budget = remaining;
            excerpt_indices.push(index);
            // Prepending leaves the best excerpt next to the question.
            prompt.insert_str(0, &text);
        }
    }
    let messages =
        &[ChatMessage::System(SYSTEM_PROMPT.to_owned()), ChatMessage::User(prompt.clone())];
    let chat = ChatRequest { messages, response_format: ResponseFormat::Text, max_tokens };
    let reply = model.complete_chat(chat, context)?;
    let text = reply.text.trim().to_owned();
    if text.is_empty() {
        let hint = "rephrase the question";
        return Err(ModelErrorKind::InvalidResponse.to_error("the answer is empty", hint));
    }
    Ok(DraftAnswer { prompt, text, is_truncated: reply.is_truncated, excerpt_indices })
}

fn render_excerpt(excerpt: &Excerpt, source: &SourceEvidence) -> String {
    let label = if source.is_uncommitted(&excerpt.path) { "Uncommitted: " } else { "" };
    format!("{label}{}", mask_secrets(&excerpt.render_plain()))
}
