//! Compatibility with released versions: the files that they stored and the JSON that they print.

mod json_output;
mod stored_names;
mod stored_state;

use crate::common::TestProject;

const COMMIT_DATE: &str = "2026-01-01T00:00:00Z";

/// Creates an empty repository whose commit ids depend only on the committed content.
fn create_deterministic_project() -> TestProject {
    TestProject::create_empty()
        .env("GIT_AUTHOR_DATE", COMMIT_DATE)
        .env("GIT_COMMITTER_DATE", COMMIT_DATE)
}
