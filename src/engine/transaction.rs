//! State access: transactions, the run lock, and synchronization with upstream commits.

use std::ops::Deref;

use anyhow::Result;

use super::Engine;
use crate::pipeline::{Event, State, Task, TransitionResult, UpstreamSync, transitions};
use crate::repo::ConflictPreference;
use crate::store::{RunLock, Transaction};

/// Exclusive access to the task. Dropping it releases the run lock.
pub struct RunGuard<'a> {
    engine: &'a Engine<'a>,
    _lock: RunLock,
}

impl Engine<'_> {
    pub fn load_state(&self) -> Result<State> {
        self.sync_with_upstream(self.read_stored_state()?)
    }

    /// Unlike `load_state`, never starts git.
    pub(crate) fn read_stored_state(&self) -> Result<State> {
        Ok(self.begin_transaction()?.1)
    }

    /// Logs events that need no transition rule.
    pub(crate) fn append_events(&self, events: &[Event]) -> Result<()> {
        self.begin_transaction()?.0.commit(events)
    }

    /// Does nothing if `.kova` is read-only, for use cases that must work in that case.
    pub(super) fn append_if_writable(
        &self,
        create_events: impl FnOnce(&State) -> Vec<Event>,
    ) -> Result<()> {
        let (mut transaction, state) = self.begin_transaction()?;
        if transaction.is_writable() { transaction.commit(&create_events(&state)) } else { Ok(()) }
    }

    pub(super) fn acquire_run_lock(&self) -> Result<(RunGuard<'_>, State)> {
        let (transaction, state) = self.begin_transaction()?;
        let lock = transaction.try_acquire_run_lock()?;
        let lock = lock.ok_or_else(|| transitions::create_busy_error(&state))?;
        drop(transaction);
        self.has_run_lock.set(true);
        Ok((RunGuard { engine: self, _lock: lock }, self.sync_with_upstream(state)?))
    }

    /// Locks the state. A run whose process has exited is first recorded as failed.
    fn begin_transaction(&self) -> Result<(Transaction<'_>, State)> {
        let mut transaction = self.store.begin_transaction(self.progress)?;
        let mut state = transaction.state().clone();
        if state.is_running()
            && !self.has_run_lock.get()
            && transaction.try_acquire_run_lock()?.is_some()
        {
            let message = "the last run was interrupted before it finished";
            let events = transitions::fail_run(&state, message);
            events.iter().for_each(|event| state.apply_event(event));
            if transaction.is_writable() {
                transaction.commit(&events)?;
            }
        }
        Ok((transaction, state))
    }

    /// Moves the task's base and frozen tests past any pull, merge or rebase, so that upstream's
    /// changes do not count as the task's.
    fn sync_with_upstream(&self, mut state: State) -> Result<State> {
        let Some(task) = &state.task else { return Ok(state) };
        let sync = self.compute_upstream_sync(task).unwrap_or_else(|error| {
            // The base is unchanged, so more changes are attributed to the task, never fewer.
            let message = format!("upstream changes are attributed to the task: {error:#}");
            self.progress.report_message(&message);
            None
        });
        let Some(sync) = sync else { return Ok(state) };
        let events = transitions::record_upstream_sync(&state, sync);
        let (mut transaction, latest) = self.begin_transaction()?;
        if transaction.is_writable()
            && latest == state
            && (self.has_run_lock.get() || transaction.try_acquire_run_lock()?.is_some())
        {
            transaction.commit(&events)?;
        }
        events.iter().for_each(|event| state.apply_event(event));
        Ok(state)
    }

    /// Returns `None`, without starting git, if HEAD has not moved.
    fn compute_upstream_sync(&self, task: &Task) -> Result<Option<UpstreamSync>> {
        let (repo, start) = (&self.repo, task.head.as_deref());
        let (last_sync, heads) = (task.upstream_sync.as_ref(), repo.list_next_parents()?);
        if heads == last_sync.map_or(task.head.as_slice(), |sync| &sync.head_commits) {
            return Ok(None);
        }
        let reflog = repo.read_reflog_since(task.reflog.as_deref())?;
        let upstream = repo.compute_upstream_tree(start, &reflog, &heads, &task.base)?;
        let previous = last_sync.and_then(|sync| sync.upstream.clone());
        let mut base = task.base.clone();
        let mut tests = task.frozen.tests.as_ref().map(|tests| tests.tree.clone());
        if upstream != previous {
            let resolve_tree =
                |tree: Option<_>| tree.map_or_else(|| repo.get_content_tree(start, &base), Ok);
            let (from, to) = (resolve_tree(previous)?, resolve_tree(upstream.clone())?);
            base = repo.merge_trees(&base, &from, &to, ConflictPreference::Theirs)?;
            if let Some(tree) = &mut tests {
                // A conflict in a frozen test is resolved manually, which requires `amend`.
                *tree = repo.merge_trees(tree, &from, &to, ConflictPreference::Ours)?;
            }
        }
        Ok(Some(UpstreamSync { head_commits: heads, upstream, base, tests }))
    }
}

impl RunGuard<'_> {
    /// Commits the events that `transition` returns, and returns the resulting state.
    pub fn apply_transition(
        &self,
        transition: impl FnOnce(&State) -> TransitionResult,
    ) -> Result<State> {
        let (mut transaction, state) = self.begin_transaction()?;
        transaction.commit(&transition(&state)?)?;
        Ok(transaction.state().clone())
    }

    /// Like `apply_transition`, and reports the events of `kova run` as progress.
    pub fn apply_and_report(
        &self,
        transition: impl FnOnce(&State) -> TransitionResult,
    ) -> Result<State> {
        let mut events = Vec::new();
        let state =
            self.apply_transition(|state| transition(state).inspect(|new| events.clone_from(new)))?;
        for event in events {
            self.progress.report_message(&match event {
                Event::Advised(proposal) => format!("the model proposes {proposal}"),
                Event::Clamped(clamp) => format!("clamped by {clamp}"),
                Event::Routed(route) => format!("following {route}"),
                Event::WorkStarted(started) => started.to_string(),
                Event::WorkFinished(finished) => finished.to_string(),
                Event::BreakerTripped(trip) => trip.to_string(),
                _ => continue,
            });
        }
        Ok(state)
    }

    /// Runs `operation`, so that an error does not leave the status `working` or `checking`.
    pub fn fail_run_on_error<T>(&self, operation: impl FnOnce() -> Result<T>) -> Result<T> {
        operation().inspect_err(|error| {
            // If this write fails too, the next command detects the interrupted run.
            let message = format!("{error:#}");
            self.apply_transition(|state| Ok(transitions::fail_run(state, &message))).ok();
        })
    }
}

impl<'a> Deref for RunGuard<'a> {
    type Target = Engine<'a>;

    fn deref(&self) -> &Engine<'a> {
        self.engine
    }
}

impl Drop for RunGuard<'_> {
    fn drop(&mut self) {
        self.engine.has_run_lock.set(false);
    }
}
