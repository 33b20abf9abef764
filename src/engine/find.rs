//! `kova find`: ranks the working tree's files for a task. It needs git, but no kova project.

use std::path::Path;

use anyhow::Result;

use crate::repo::Repo;
use crate::search::{self, Ranking};
use crate::{KovaError, Progress};

pub fn find_files(
    directory: &Path,
    task: &str,
    limit: usize,
    progress: &dyn Progress,
) -> Result<Ranking> {
    if task.trim().is_empty() {
        let error = KovaError::usage("the task is empty");
        return Err(error.hint("kova find \"retry uploads that time out\"").into());
    }
    let repo = Repo::discover(directory)?;
    search::rank_files_with_progress(&repo, &repo.create_snapshot()?, task, limit, progress)
}
