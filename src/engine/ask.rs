//! `kova ask`: answers a question about the project, in any phase. It writes only to the log.

use anyhow::Result;
use serde::Serialize;

use super::Engine;
use crate::KovaError;
use crate::ask::{self, AskAnswer, AskRequest};
use crate::checks::rules::create_consulted_event;
use crate::config::ProjectConfig;
use crate::knowledge::{ModelWithKnowledge, ProjectKnowledge};
use crate::model::{self, Model, PrefixUse, RequestContext};
use crate::pipeline::Event;
use crate::secrets::mask_secrets;

#[derive(Serialize)]
pub struct AskReport {
    /// `None` if the prefix was only warmed.
    #[serde(flatten)]
    pub answer: Option<AskAnswer>,
    #[serde(flatten)]
    pub knowledge: ProjectKnowledge,
    /// `None` if the project has no knowledge to put in a prefix.
    pub prefix: Option<PrefixUse>,
}

pub fn ask_question(engine: &Engine, question: &str) -> Result<AskReport> {
    let question = question.trim();
    if question.is_empty() {
        let hint = "kova ask \"where are uploads retried?\"";
        return Err(KovaError::usage("the question is empty").hint(hint).into());
    }
    let (config, knowledge, model) = prepare_request(engine, question)?;
    let model = ModelWithKnowledge::new(&*model, &knowledge);
    let answer = ask::answer_question(&AskRequest {
        repo: &engine.repo,
        tree: &engine.repo.create_snapshot()?,
        config: &config,
        user: engine.load_user_config()?,
        question,
        knowledge: &knowledge,
        model: &model,
        progress: engine.progress,
    })?;
    let (question, prefix) = (mask_secrets(question), model.get_prefix_use());
    let rules_event = create_consulted_event(&question, &config);
    let asked_event = Event::Asked {
        question,
        graph: answer.graph.clone(),
        steps: answer.steps.clone(),
        verdict: answer.verdict,
        confidence: answer.confidence,
        violated_rules: answer.broken.iter().map(|rule| rule.id.clone()).collect(),
    };
    engine.append_if_writable(|_| [asked_event].into_iter().chain(rules_event).collect())?;
    Ok(AskReport { answer: Some(answer), knowledge, prefix })
}

/// Makes the server process and save the prompt prefix for `question`.
pub fn warm_prefix(engine: &Engine, question: &str) -> Result<AskReport> {
    let (_, knowledge, model) = prepare_request(engine, question)?;
    let prefix = ModelWithKnowledge::new(&*model, &knowledge)
        .warm_prefix(RequestContext::new(engine.progress))?;
    Ok(AskReport { answer: None, knowledge, prefix })
}

fn prepare_request(
    engine: &Engine,
    question: &str,
) -> Result<(ProjectConfig, ProjectKnowledge, Box<dyn Model>)> {
    let config = engine.load_effective_config(&engine.load_state()?)?.0.parsed;
    let user = engine.load_user_config()?;
    let knowledge = ProjectKnowledge::load_for_task(engine.repo.root(), &config, question)?;
    let model = model::connect(&user.get_model_settings(None)?)?;
    Ok((config, knowledge, model))
}
