//! Project knowledge that is not in the code (goals, rules and packs), and its use in prompts.

mod packs;
pub mod rules;
pub(crate) mod schema;

use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use serde::Serialize;

use crate::config::ProjectConfig;
use crate::model::{
    ChatMessage, ChatReply, ChatRequest, Model, ModelDescription, PrefixUse, Prompt,
    RequestContext, TokenPosition,
};

#[derive(Default, Serialize)]
pub struct ProjectKnowledge {
    /// Goals, rules and complete packs. Identical for all tasks that select the same packs, so that
    /// the server can cache it.
    #[serde(skip)]
    pub prefix: String,
    /// Individual facts, which depend on the task.
    #[serde(skip)]
    facts: String,
    /// The paths of the packs in `prefix`, and of the packs in `facts`.
    pub packs: Vec<String>,
    pub facts_from: Vec<String>,
}

impl ProjectKnowledge {
    pub fn load_for_task(root: &Path, config: &ProjectConfig, task: &str) -> Result<Self> {
        let mut knowledge = Self { prefix: format_goals_and_rules(config), ..Self::default() };
        let all_packs = packs::load_packs(root)?;
        for packs::PackSelection { pack, facts } in packs::select_packs(&all_packs, task) {
            match facts {
                None => {
                    knowledge.prefix += &format!("Notes from {}:\n{}\n\n", pack.path, pack.text);
                    knowledge.packs.push(pack.path.clone());
                }
                Some(facts) => {
                    knowledge.facts += &format_list(&format!("Facts from {}", pack.path), facts);
                    knowledge.facts_from.push(pack.path.clone());
                }
            }
        }
        Ok(knowledge)
    }

    pub fn to_prompt_text(&self) -> String {
        self.prefix.clone() + &self.facts
    }
}

fn format_goals_and_rules(config: &ProjectConfig) -> String {
    let rules = config.rules.iter().map(|(id, rule)| {
        let strength = if rule.is_blocking() { "must hold" } else { "should hold" };
        let paths = rule.paths.as_ref().map(|paths| format!(" in {}", paths.patterns().join(", ")));
        format!("{id} ({strength}{}): {}", paths.unwrap_or_default(), rule.statement)
    });
    format_list("The project's goals", &config.project.goals)
        + &format_list("The project's rules", rules)
}

/// Formats a titled Markdown list. Returns an empty string if `items` is empty.
pub(crate) fn format_list(title: &str, items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let items: String =
        items.into_iter().map(|item| format!("- {}\n", item.as_ref().trim())).collect();
    if items.is_empty() { items } else { format!("{title}:\n{items}\n") }
}

/// Wraps a model, and prepends the project knowledge to every system prompt.
pub struct ModelWithKnowledge<'a> {
    model: &'a dyn Model,
    knowledge: &'a ProjectKnowledge,
    description: OnceLock<ModelDescription>,
    prefix_use: OnceLock<PrefixUse>,
}

impl<'a> ModelWithKnowledge<'a> {
    pub fn new(model: &'a dyn Model, knowledge: &'a ProjectKnowledge) -> Self {
        Self { model, knowledge, description: OnceLock::new(), prefix_use: OnceLock::new() }
    }

    /// Loads the prefix into the server's cache, once. Returns `None` if the prefix is empty.
    pub fn warm_prefix(&self, context: RequestContext) -> Result<Option<PrefixUse>> {
        if !self.knowledge.prefix.is_empty() && self.prefix_use.get().is_none() {
            let prefix_use = self.model.load_prefix(&self.knowledge.prefix, context)?;
            self.prefix_use.get_or_init(|| prefix_use);
        }
        Ok(self.get_prefix_use())
    }

    pub fn get_prefix_use(&self) -> Option<PrefixUse> {
        self.prefix_use.get().copied()
    }
}

impl Model for ModelWithKnowledge<'_> {
    /// Subtracts the tokens of the project knowledge from `context_tokens`.
    fn describe(&self, context: RequestContext) -> Result<&ModelDescription> {
        if let Some(description) = self.description.get() {
            return Ok(description);
        }
        let mut description = self.model.describe(context)?.clone();
        let text = self.knowledge.to_prompt_text();
        if !text.is_empty() {
            let token_count = self.count_tokens(&text, context)?;
            description.context_tokens = description.context_tokens.saturating_sub(token_count);
        }
        Ok(self.description.get_or_init(|| description))
    }

    fn count_tokens(&self, text: &str, context: RequestContext) -> Result<usize> {
        self.model.count_tokens(text, context)
    }

    fn predict_tokens(
        &self,
        prompt: Prompt,
        positions: usize,
        top: usize,
        context: RequestContext,
    ) -> Result<Vec<TokenPosition>> {
        self.warm_prefix(context)?;
        let system = self.knowledge.to_prompt_text() + prompt.system;
        self.model.predict_tokens(Prompt { system: &system, ..prompt }, positions, top, context)
    }

    fn complete_chat(&self, chat: ChatRequest, context: RequestContext) -> Result<ChatReply> {
        let mut messages = chat.messages.to_vec();
        if let Some(ChatMessage::System(system)) = messages.first_mut() {
            self.warm_prefix(context)?;
            system.insert_str(0, &self.knowledge.to_prompt_text());
        }
        self.model.complete_chat(ChatRequest { messages: &messages, ..chat }, context)
    }
}
