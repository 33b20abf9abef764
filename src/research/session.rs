//! Sends model requests and runs tool calls, charging each to the budget of one research run.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::proposal::PlanProposal;
use super::tools::{
    MAX_CORRECTION_COUNT, ToolExecutor, ToolResult, WRITE_PLAN, build_object_schema,
    create_correction_limit_error, truncate_line,
};
use super::{ResearchRequest, sentence};
use crate::KovaError;
use crate::model::{
    ChatMessage, ChatReply, ChatRequest, Model, ModelDescription, ModelErrorKind, RequestContext,
    ResponseFormat,
};

/// An approximate lower bound for source code.
pub const BYTES_PER_TOKEN: usize = 3;

const SYSTEM_PROMPT: &str = "You are a careful software engineer. You answer in one short \
    sentence of plain English, with no code.";
const SENTENCE_TOKENS_PER_ATTEMPT: usize = 64;
const MAX_JSON_TOKENS: usize = 160;

pub struct ResearchSession<'a> {
    pub request: &'a ResearchRequest<'a>,
    pub model: &'a dyn Model,
    pub executor: ToolExecutor<'a>,
}

impl<'a> ResearchSession<'a> {
    pub fn describe_model(&self) -> Result<&'a ModelDescription> {
        self.model.describe(self.create_request_context())
    }

    pub fn count_tokens(&self, text: &str) -> Result<usize> {
        self.model.count_tokens(text, self.create_request_context())
    }

    pub fn run_turn(&mut self, request: ChatRequest) -> Result<ChatReply> {
        self.executor.budget.charge_turn()?;
        self.model.complete_chat(request, self.create_request_context())
    }

    /// Runs a tool, and reports the call and any rejection as progress messages.
    pub fn call_tool(&mut self, name: &str, arguments: &str) -> Result<ToolResult> {
        let result = self.executor.call_tool(name, arguments)?;
        let arguments = if name == WRITE_PLAN { "" } else { arguments };
        let arguments = arguments.split_whitespace().collect::<Vec<_>>().join(" ");
        self.report_message(truncate_line(&format!("{name} {arguments}")).trim_end());
        if let ToolResult::Rejected(reason) = &result {
            reason.lines().for_each(|line| self.report_message(&format!("  {line}")));
        }
        Ok(result)
    }

    pub fn report_message(&self, line: &str) {
        self.request.progress.report_message(line);
    }

    fn create_request_context(&self) -> RequestContext<'a> {
        RequestContext::new(self.request.progress).with_deadline(self.executor.budget.deadline)
    }
}

/// Asks single, narrow questions of a model without tool support.
///
/// Each request is `prompt_prefix` plus one question. Earlier answers are omitted because a small
/// model would copy them, and an append-only prefix stays in the server's prompt cache.
pub struct QuestionClient<'s, 'a> {
    pub session: &'s mut ResearchSession<'a>,
    pub prompt_prefix: String,
}

#[derive(serde::Deserialize)]
struct AnswerEnvelope<T> {
    answer: T,
}

impl QuestionClient<'_, '_> {
    /// Asks for a sentence that starts with `prefix`, until `build_proposal` returns a valid plan
    /// for it. The inner error means that all attempts failed.
    pub fn ask_for_sentence(
        &mut self,
        question: &str,
        prefix: &str,
        build_proposal: impl Fn(&str) -> PlanProposal,
    ) -> Result<Result<PlanProposal, KovaError>> {
        let mut prompt = format!("In one sentence, {question}");
        let mut rejection = String::new();
        for attempt in 0..=MAX_CORRECTION_COUNT as usize {
            let max_tokens = SENTENCE_TOKENS_PER_ATTEMPT * (attempt + 1);
            let reply = self.complete_line(&prompt, prefix, max_tokens)?;
            rejection = match sentence::extract_valid_sentence(&reply.text, reply.is_truncated) {
                Ok(sentence) => {
                    let proposal = build_proposal(&sentence);
                    let Err(reasons) = self.session.executor.check_proposal(&proposal)? else {
                        self.session.report_message(&format!("  {sentence}"));
                        return Ok(Ok(proposal));
                    };
                    reasons.join("; ")
                }
                Err(reason) => reason.to_owned(),
            };
            self.session.report_message(&format!("  asking again: {rejection}"));
            prompt +=
                [" Use at most twenty words, and no names.", " Be very brief."][attempt.min(1)];
        }
        Ok(Err(create_correction_limit_error(&format!("- {rejection}"))))
    }

    /// Requests a line that starts with `prefix`. Colons are excluded, since they introduce code.
    fn complete_line(&mut self, question: &str, prefix: &str, tokens: usize) -> Result<ChatReply> {
        let quoted = json!(prefix);
        if self.session.describe_model()?.supports_grammar {
            let grammar = format!(r#"root ::= {quoted} " " ([^\n:] | "::")+ "\n"?"#);
            return self.send_question(question, ResponseFormat::Grammar(&grammar), tokens);
        }
        // Servers support different regex escapes, so punctuation is matched by a wildcard.
        let is_literal = |c: char| c.is_ascii_alphanumeric() || " _`".contains(c);
        let start = prefix.replace(|c| !is_literal(c), r#"[^"\\]"#);
        let line = json!({ "type": "string", "pattern": format!(r#"^{start} [^"\\:\n]+$"#) });
        let schema = build_object_schema(&[("answer", &line.to_string())]);
        let question = format!("{question} Begin with {quoted}. Reply in JSON.");
        let reply = self.send_question(&question, ResponseFormat::Json(&schema), tokens)?;
        let (text, is_truncated) = match serde_json::from_str(&reply.text) {
            Ok(AnswerEnvelope { answer }) => (answer, false),
            // A truncated JSON string may still start with a complete sentence.
            Err(_) => (reply.text.split('"').nth(3).unwrap_or_default().to_owned(), true),
        };
        Ok(ChatReply { text, is_truncated, ..reply })
    }

    pub fn ask_yes_no(&mut self, question: &str) -> Result<bool> {
        Ok(self.ask_for_choice(question, &["yes", "no"])? == "yes")
    }

    pub fn ask_for_choice<'o>(&mut self, question: &str, options: &[&'o str]) -> Result<&'o str> {
        let schema = json!({ "enum": options }).to_string();
        let answer: String = self.ask_for_json(question, &schema)?;
        let choice = options.iter().find(|option| **option == answer);
        choice.copied().ok_or_else(|| create_format_error(&answer))
    }

    /// Asks for a value that matches `schema`, wrapped in an object since some servers require one.
    pub fn ask_for_json<T: DeserializeOwned>(&mut self, question: &str, schema: &str) -> Result<T> {
        let schema = build_object_schema(&[("answer", schema)]);
        let question = format!("{question} Reply in JSON.");
        let reply =
            self.send_question(&question, ResponseFormat::Json(&schema), MAX_JSON_TOKENS)?;
        let envelope = serde_json::from_str::<AnswerEnvelope<T>>(&reply.text);
        Ok(envelope.map_err(|_| create_format_error(&reply.text))?.answer)
    }

    pub fn send_question(
        &mut self,
        question: &str,
        response_format: ResponseFormat,
        max_tokens: usize,
    ) -> Result<ChatReply> {
        let prompt = format!("{}{question}", self.prompt_prefix);
        let messages = &[ChatMessage::System(SYSTEM_PROMPT.to_owned()), ChatMessage::User(prompt)];
        self.session.run_turn(ChatRequest { messages, response_format, max_tokens })
    }
}

fn create_format_error(answer: &str) -> anyhow::Error {
    let detail = format!("the answer does not match the JSON schema: {}", truncate_line(answer));
    ModelErrorKind::InvalidResponse.to_error(detail, "use a server that enforces JSON schemas")
}
