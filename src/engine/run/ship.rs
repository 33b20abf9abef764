//! The `ship` step: commits the task's verified change locally, with its plan and notes.

use anyhow::{Context, Result};

use super::RunDriver;
use super::work_item::WorkItem;
use crate::engine::hook_checks::format_trailer;
use crate::pipeline::{CheckResult, Verdict};
use crate::text::get_first_line;

impl RunDriver<'_> {
    pub fn run_ship_step(&self, item: WorkItem) -> CheckResult {
        match self.commit_task(item) {
            Ok(Some(id)) => item.create_result(Verdict::Pass, format!("committed as {id:.12}")),
            Ok(None) => item.create_result(Verdict::Pass, "the change has been committed already"),
            Err(error) => item
                .create_result(Verdict::Fail, format!("the change was not committed: {error:#}"))
                .hint(format!("commit it yourself, together with {}", item.plan)),
        }
    }

    fn commit_task(&self, WorkItem { state, task, plan, .. }: WorkItem) -> Result<Option<String>> {
        let closed_task = state.closed.first().context("no task is done")?;
        let title = self.engine.read_plan(plan).map(|plan| plan.title);
        let subject = get_first_line(title.as_deref().unwrap_or(task));
        let message = format!("{subject}\n\n{}\n", format_trailer(self.engine, plan));
        self.engine.repo.commit_task(closed_task, &message)
    }
}
