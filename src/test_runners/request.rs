//! The request that a shim reads from the instrumentation's directory.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::TestSelection;

/// Gives shims the instrumentation's directory.
pub const DIRECTORY_VARIABLE: &str = "KOVA_INSTRUMENTATION";
pub const REQUEST_FILE: &str = "request.json";
/// Restores `original_variables` in a shim that is a shell script, and so cannot parse JSON.
pub const RESTORE_SCRIPT: &str = "restore_variables.sh";

/// The content of `REQUEST_FILE`.
#[derive(Serialize, Deserialize)]
pub struct ShimRequest {
    /// The project's directory, as the command sees it.
    pub root: PathBuf,
    pub selection: TestSelection,
    /// The value of each instrumented variable without instrumentation. A shim restores these
    /// before tests run, so that a test that starts a test runner is not affected or recorded.
    pub original_variables: BTreeMap<String, Option<String>>,
}
