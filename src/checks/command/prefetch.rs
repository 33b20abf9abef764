//! Runs selected tests in a temporary checkout while the whole suite runs, on a spare core.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, mem, thread};

use anyhow::Result;

use super::{CommandRun, CommandRunner, TestRunOutcome};
use crate::paths::CHECKOUT_DIRECTORY;
use crate::pipeline::TEST_CHECK;
use crate::repo::TreeId;
use crate::sandbox::SandboxMode;
use crate::test_runners::TestSelection;

#[derive(Default)]
pub struct Prefetch {
    queue: Mutex<Queue>,
    /// While set, only the run in the working tree reports progress.
    pub is_active: AtomicBool,
}

#[derive(Default)]
struct Queue {
    selection: TestSelection,
    pending: Vec<TreeId>,
    finished: Vec<(TreeId, CommandRun)>,
}

impl CommandRunner<'_> {
    /// Whether a second run of `test` shares nothing with the commands `names`, and has a job slot.
    pub fn can_prefetch(&self, names: &[String]) -> bool {
        let (graph, test) = (self.config.graph(), [TEST_CHECK.to_owned()]);
        let earlier = graph.sort_topologically(&test);
        let concurrent_count =
            graph.sort_topologically(names).iter().filter(|name| !earlier.contains(name)).count();
        self.config.checks.get(TEST_CHECK).is_some_and(|check| !check.network)
            && self.settings.allow.write.is_empty()
            && !self.progress.is_verbose()
            && concurrent_count + 2 <= self.job_limit.resolve()
            && self.get_sandbox().is_ok_and(|sandbox| sandbox.mode() == SandboxMode::Namespaces)
    }

    /// `selection` runs on each of `trees` during the next run of the whole suite. It is expected
    /// to fail on the first tree.
    pub fn plan_prefetch(&self, trees: Vec<TreeId>, selection: TestSelection) {
        // A job hides this directory only if it exists when the job starts.
        if fs::create_dir_all(self.repo.root().join(CHECKOUT_DIRECTORY)).is_ok() {
            *self.lock_queue() = Queue { selection, pending: trees, finished: Vec::new() };
        }
    }

    pub(super) fn prefetch_during(&self, run_suite: impl FnOnce() -> CommandRun) -> CommandRun {
        let trees = mem::take(&mut self.lock_queue().pending);
        // The suite may write to the ignored files, so they are copied before it starts.
        if trees.first().is_none_or(|tree| self.prepare_checkout(tree).is_err()) {
            return run_suite();
        }
        let (selection, has_failed) = (self.lock_queue().selection.clone(), AtomicBool::new(false));
        self.prefetch.is_active.store(true, Relaxed);
        let suite_run = thread::scope(|scope| {
            scope.spawn(|| {
                for tree in trees.iter().take_while(|_| !has_failed.load(Relaxed)) {
                    // The caller repeats a run that had an error, and reports it.
                    let Ok(run) = self.run_tests_in_checkout(tree, &selection) else { break };
                    let is_expected =
                        run.tests.is_reported() && run.get_test_outcome() == TestRunOutcome::Failed;
                    self.lock_queue().finished.push((tree.clone(), run));
                    if !is_expected {
                        break;
                    }
                }
            });
            let run = run_suite();
            has_failed.store(!run.result.is_pass(), Relaxed);
            run
        });
        self.prefetch.is_active.store(false, Relaxed);
        suite_run
    }

    /// Each prefetched run is returned once. If no runner reported, it was the whole suite.
    pub(super) fn take_prefetched(
        &self,
        tree: &TreeId,
        selection: &TestSelection,
    ) -> Option<CommandRun> {
        let mut queue = self.lock_queue();
        let is_match = |(other, run): &(TreeId, CommandRun)| {
            other == tree && (queue.selection == *selection || !run.tests.is_reported())
        };
        let index = queue.finished.iter().position(is_match)?;
        Some(queue.finished.remove(index).1)
    }

    fn prepare_checkout(&self, tree: &TreeId) -> Result<()> {
        let sandbox = self.get_sandbox()?;
        // The needs of `test` have just passed in place, and are not in the cache yet.
        let test = [TEST_CHECK.to_owned()];
        let keys = self.compute_setup_keys(&test, &self.watcher.tree())?;
        self.with_checkout(tree, |checkout| {
            checkout
                .command_keys
                .extend(keys.into_iter().map(|(name, key)| (name.to_owned(), Some(key))));
            self.with_job(TEST_CHECK, Some(&checkout.paths), |job| sandbox.prepare_checkout(job))
        })
    }

    fn lock_queue(&self) -> MutexGuard<'_, Queue> {
        self.prefetch.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
