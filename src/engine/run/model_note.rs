//! Writes a step's note with the configured model, which returns the sections as JSON fields.

use anyhow::Result;
use serde_json::{Value, json};

use super::RunDriver;
use super::prompt::WorkerPrompt;
use super::work_item::WorkItem;
use crate::model::{self, ChatMessage, ChatReply, ChatRequest, RequestContext, ResponseFormat};
use crate::pipeline::{CheckKind, CheckResult, Verdict};
use crate::plan::note::{APPROVE, REVISE};

const SYSTEM_PROMPT: &str = "You write short, exact notes for a software project. Answer in JSON.";
const VERDICT_KEY: &str = "Verdict";
const MAX_SECTION_CHARS: usize = 1200;
const MAX_SECTION_TOKENS: usize = 500;

impl RunDriver<'_> {
    pub fn write_model_note(&self, item: WorkItem, tier: Option<&str>) -> Result<CheckResult> {
        let prompt = &WorkerPrompt::new(self, item).render_for_model()?;
        let (Some((step, settings)), Some(path)) = (item.step, item.get_note_path()) else {
            return Ok(item.create_result(Verdict::Undecided, "there is no note to write"));
        };
        let sections = settings.sections.clone().filter(|sections| !sections.is_empty());
        let sections = sections.unwrap_or_else(|| vec!["Note".to_owned()]);
        let reply = match self.request_sections(prompt, &sections, step.is_review, tier) {
            Ok(reply) => reply,
            Err(error) => {
                return Ok(CheckResult::from_error(&step.name, CheckKind::Contract, &error));
            }
        };
        let Ok(fields) = serde_json::from_str::<Value>(&reply.text) else {
            let summary = "the model's reply is truncated or is not JSON";
            return Ok(item.create_result(Verdict::Fail, summary));
        };
        let get_field = |name: &str| fields[name].as_str().unwrap_or_default().trim();
        let mut note = format!("# {}\n\nWritten by a model.\n", step.name);
        note.extend(sections.iter().map(|name| format!("\n## {name}\n{}\n", get_field(name))));
        if step.is_review {
            note += &format!("\n{VERDICT_KEY}: {}\n", get_field(VERDICT_KEY));
        }
        self.engine.write_artifact(&path, &step.name, &note)?;
        Ok(item.create_result(Verdict::Pass, "the model answered"))
    }

    fn request_sections(
        &self,
        prompt: &str,
        sections: &[String],
        is_review: bool,
        tier: Option<&str>,
    ) -> Result<ChatReply> {
        let string = json!({ "type": "string", "minLength": 1, "maxLength": MAX_SECTION_CHARS });
        let verdict = json!({ "enum": [APPROVE, REVISE] });
        let mut fields: Vec<_> = sections.iter().map(|name| (json!(name), &string)).collect();
        fields.extend(is_review.then(|| (json!(VERDICT_KEY), &verdict)));
        // Formatted manually to preserve key order, so that the verdict follows its reasons.
        let properties: Vec<_> =
            fields.iter().map(|(name, schema)| format!("{name}:{schema}")).collect();
        let names = Value::from_iter(fields.iter().map(|(name, _)| name.clone()));
        let schema = format!(
            r#"{{"type":"object","properties":{{{}}},"required":{names},"additionalProperties":false}}"#,
            properties.join(",")
        );
        let request = format!("{prompt}Answer with a JSON object whose keys are {names}.");
        let messages = [ChatMessage::System(SYSTEM_PROMPT.to_owned()), ChatMessage::User(request)];
        let chat = ChatRequest {
            messages: &messages,
            response_format: ResponseFormat::Json(&schema),
            max_tokens: MAX_SECTION_TOKENS * fields.len(),
        };
        self.engine.progress.report_activity("the model is writing", None);
        let context = RequestContext::new(self.engine.progress).with_deadline(self.deadline);
        model::connect(&self.resolver.user.get_model_settings(tier)?)?.complete_chat(chat, context)
    }
}
