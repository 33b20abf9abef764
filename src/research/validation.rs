//! Validates a proposed plan against the base and the log of lines that the model has read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;

use super::file_access::FileAccess;
use super::proposal::PlanProposal;
use crate::pipeline::Confidence;
use crate::plan::{BaseTree, Plan, PlanError};

#[derive(Clone, Debug)]
pub struct AcceptedPlan {
    pub plan: String,
    pub confidence: Confidence,
}

/// The inner result is the accepted plan, or all reasons to reject it.
pub fn validate_proposal(
    proposal: &PlanProposal,
    file_access: &FileAccess,
    read_log: &ReadLog,
) -> Result<Result<AcceptedPlan, Vec<String>>> {
    let text = proposal.to_string();
    let plan = match Plan::parse(&text) {
        Ok(plan) => plan,
        Err(errors) => return Ok(Err(format_errors(&errors))),
    };
    let mut reasons = format_errors(&plan.validate(file_access)?);
    let mut confidences = Vec::new();
    let cited_lines = plan.list_cited_lines();
    for (path, lines) in cited_lines.iter().filter(|(path, _)| file_access.is_visible(path)) {
        let confidence = read_log.get_range_confidence(path, lines);
        if confidence == Confidence::Low {
            reasons.push(format_unread_error(path, lines, read_log.get_read_ranges(path)));
        }
        confidences.push(confidence);
    }
    if cited_lines.len() < proposal.findings.len() {
        reasons.push("every finding needs the path of a file".to_owned());
    }
    if proposal.findings.is_empty() && read_log.iter_paths().any(|path| plan.covers_path(path)) {
        reasons.push("there are no findings: cite the lines that the change rests on".to_owned());
    }
    let changed = file_access.paths().iter().filter(|path| plan.covers_path(path));
    confidences.extend(changed.map(|path| read_log.get_file_confidence(path)));
    let confidence = confidences.into_iter().min().unwrap_or(Confidence::Low);
    Ok(if reasons.is_empty() { Ok(AcceptedPlan { plan: text, confidence }) } else { Err(reasons) })
}

/// Omits line numbers, which refer to Markdown that the model has not seen.
fn format_errors(errors: &[PlanError]) -> Vec<String> {
    errors.iter().map(|error| error.kind.to_string()).collect()
}

fn format_unread_error(path: &str, lines: &LineRange, read_ranges: &[LineRange]) -> String {
    let format_range = |range: &LineRange| format!("{}-{}", range.start(), range.end());
    let ranges = Vec::from_iter(read_ranges.iter().map(format_range)).join(", ");
    let ranges = if ranges.is_empty() { "none of it" } else { &ranges };
    format!(
        "`{path}:{}` was not read in this run (you read {ranges}): read it with read_file, or cite \
         only what you read",
        format_range(lines)
    )
}

pub type LineRange = RangeInclusive<usize>;

/// The lines shown to the model. They limit its citations and determine the plan's confidence.
#[derive(Default)]
pub struct ReadLog {
    files: BTreeMap<String, FileReads>,
}

#[derive(Default)]
struct FileReads {
    read_ranges: Vec<LineRange>,
    /// Definitions listed by `outline` or `find`, and single lines matched by `search`.
    outline_ranges: Vec<LineRange>,
}

impl ReadLog {
    pub fn record_read(&mut self, path: &str, lines: LineRange) {
        self.files.entry(path.to_owned()).or_default().read_ranges.push(lines);
    }

    pub fn record_outline_read(&mut self, path: &str, lines: LineRange) {
        self.files.entry(path.to_owned()).or_default().outline_ranges.push(lines);
    }

    pub fn iter_paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    fn get_read_ranges(&self, path: &str) -> &[LineRange] {
        self.files.get(path).map_or(&[], |reads| &reads.read_ranges)
    }

    fn get_file_confidence(&self, path: &str) -> Confidence {
        match self.files.get(path) {
            None => Confidence::Low,
            Some(reads) if reads.read_ranges.is_empty() => Confidence::Medium,
            Some(_) => Confidence::High,
        }
    }

    /// An outline range supports only a citation of exactly that range, not of a subrange.
    fn get_range_confidence(&self, path: &str, lines: &LineRange) -> Confidence {
        let Some(reads) = self.files.get(path) else { return Confidence::Low };
        if lines.clone().all(|line| reads.read_ranges.iter().any(|read| read.contains(&line))) {
            Confidence::High
        } else if reads.outline_ranges.contains(lines) {
            Confidence::Medium
        } else {
            Confidence::Low
        }
    }
}
