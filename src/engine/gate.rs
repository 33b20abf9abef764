//! `kova gate`: evaluates questions and calibrates gates, inside or outside a project.

use std::path::Path;

use anyhow::Result;

use super::Engine;
use crate::config::{ProjectConfig, Question, UserConfig, suggest_name};
use crate::gate::calibration::{Calibration, calibrate_gate};
use crate::gate::{self, Evidence, Gate, GateInput, GateReader, GateResult};
use crate::pipeline::Event;
use crate::repo::Repo;
use crate::{KovaError, Progress, SilentProgress, paths};

pub struct GateRunner<'a> {
    directory: &'a Path,
    /// `None` outside a project, where nothing is logged.
    engine: Option<Engine<'a>>,
    config: ProjectConfig,
    user: UserConfig,
    progress: &'a dyn Progress,
    fresh: bool,
}

/// The source of calibration cases.
pub enum CaseSource<'a> {
    /// The maximum number of commits.
    History(usize),
    /// The name and text of a case file.
    Lines { name: &'a str, text: &'a str },
}

impl<'a> GateRunner<'a> {
    pub fn open(directory: &'a Path, fresh: bool, progress: &'a dyn Progress) -> Result<Self> {
        let engine = Engine::open(directory, progress).ok();
        let config = engine.as_ref().map(Engine::load_config).transpose()?;
        let config = config.map(|config| config.parsed).unwrap_or_default();
        Ok(Self { directory, engine, config, user: UserConfig::load()?, progress, fresh })
    }

    /// Returns the open task's change, or all uncommitted changes if no task is open.
    pub fn collect_diff(&self) -> Result<Evidence> {
        let repo = Repo::discover(self.directory)?;
        if let Some(engine) = &self.engine
            && let Some(task) = engine.load_state()?.task
        {
            let changes = engine.diff_task(&task, &task.base, &repo.create_snapshot()?)?;
            return Evidence::from_changes(&repo, &task.base, &changes);
        }
        let head = repo.get_head_tree()?;
        let mut changes = repo.diff_trees(&head, &repo.create_snapshot()?)?;
        // A snapshot omits `.kova`, which must not appear as a deletion.
        changes.retain(|change| !change.path.starts_with(".kova/"));
        Evidence::from_changes(&repo, &head, &changes)
    }

    /// Returns one result per question. A `task` without questions uses the default fit question.
    pub fn ask_questions(
        &self,
        questions: Vec<Question>,
        task: Option<&str>,
        evidence: Option<&Evidence>,
    ) -> Result<Vec<GateResult>> {
        let defaults = self.config.gate;
        let to_gate = |question| match task {
            Some(_) => Gate::from_task_question(Some(question), defaults),
            None => Gate::from_question(question, defaults),
        };
        let mut gates: Vec<_> = questions.into_iter().map(to_gate).collect();
        if task.is_some() && gates.is_empty() {
            gates.push(Gate::from_task_question(None, defaults));
        }
        let decoys = match task.and_then(|_| Repo::discover(self.directory).ok()) {
            Some(repo) => {
                repo.list_task_subjects(repo.resolve_head()?.as_deref(), gate::MAX_DECOY_COMMITS)?
            }
            None => Vec::new(),
        };
        let input = GateInput { task: task.unwrap_or_default(), evidence, decoys: &decoys };
        let reader = self.connect_reader(None, self.progress)?;
        let results = gates.iter().map(|gate| gate::evaluate_gate(&reader, gate, &input));
        let results = results.collect::<Result<Vec<_>>>()?;
        let readings = results.iter().flat_map(GateResult::to_log_records);
        self.log_events(readings.map(|reading| Event::GateRead { gate: None, reading }).collect())?;
        Ok(results)
    }

    /// If `name` is `None`, calibrates the gate that compares the diff with the task. If `cases`
    /// contain no task either, calibrates the yes/no questions of the command line.
    pub fn calibrate_gate(
        &self,
        name: Option<&str>,
        cases: CaseSource,
        bound: f64,
    ) -> Result<Calibration> {
        let (gate, tier) = self.select_gate(name, &cases)?;
        let cases = match cases {
            CaseSource::Lines { name, text } => gate::parse_cases(&gate, name, text)?,
            CaseSource::History(count) if gate.can_calibrate_on_history() => {
                let repo = Repo::discover(self.directory)?;
                gate::build_history_cases(&gate::load_calibration_commits(&repo, count)?)
            }
            CaseSource::History(_) => {
                let name = name.unwrap_or_default();
                let reason = "it does not compare a diff with the task";
                let message = format!("cannot calibrate {name} on commits: {reason}");
                let hint = format!("kova gate --calibrate {name} --cases FILE");
                return Err(KovaError::usage(message).hint(hint).into());
            }
        };
        // Progress is reported per case, not per request.
        let reader = self.connect_reader(tier, &SilentProgress)?;
        let calibration = calibrate_gate(&reader, &gate, &cases, bound, self.progress)?;
        let (name, summary) = (name.unwrap_or("the gate"), calibration.format_summary());
        self.log_events(vec![Event::Log { message: format!("calibration of {name}: {summary}") }])?;
        Ok(calibration)
    }

    fn select_gate(&self, name: Option<&str>, cases: &CaseSource) -> Result<(Gate, Option<&str>)> {
        let ProjectConfig { gate: defaults, gates, .. } = &self.config;
        let to_gate_and_tier =
            |settings| (Gate::from_settings(settings, defaults), settings.tier.as_deref());
        if let Some(name) = name {
            return gates.get(name).map(to_gate_and_tier).ok_or_else(|| {
                let hint = suggest_name(name, gates.keys().map(String::as_str));
                KovaError::usage(format!("there is no gate `{name}`")).hint(hint).into()
            });
        }
        if matches!(cases, CaseSource::Lines { text, .. } if !gate::contains_task_cases(text)) {
            return Ok((Gate::from_question(Question::new_yes_no(""), *defaults), None));
        }
        let configured = gates.values().map(to_gate_and_tier);
        let mut candidates = configured.filter(|(gate, _)| gate.can_calibrate_on_history());
        let first = candidates.next();
        if candidates.next().is_some() {
            let error = KovaError::usage("several gates compare the diff with the task");
            return Err(error.hint("kova gate --calibrate GATE").into());
        }
        Ok(first.unwrap_or_else(|| (Gate::from_task_question(None, *defaults), None)))
    }

    fn connect_reader(
        &self,
        tier: Option<&str>,
        progress: &'a dyn Progress,
    ) -> Result<GateReader<'a>> {
        let settings = self.user.get_model_settings(tier)?;
        let cache_directory = match &self.engine {
            Some(engine) => engine.repo.kova_directory(),
            None => paths::get_cache_directory()?,
        };
        Ok(GateReader::connect(&settings, progress, &cache_directory)?
            .with_cache_bypass(self.fresh))
    }

    fn log_events(&self, events: Vec<Event>) -> Result<()> {
        self.engine.as_ref().map_or(Ok(()), |engine| engine.append_if_writable(|_| events))
    }
}
