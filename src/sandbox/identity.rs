//! The sandbox's part of a command's cache key.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;

use serde::Serialize;

use super::environment::matches_any_pattern;
use super::{Job, Sandbox, SandboxMode};

/// Passed to commands, but excluded from the cache key: they differ between terminals, editors,
/// agents, hook runners and benchmark tools, and affect no verdict.
const IGNORED_VARIABLES: &str = "TERM TERM_* COLORTERM LS_COLORS PS1 EDITOR VISUAL VSCODE_* \
    ITERM_* KITTY_* WEZTERM_* ALACRITTY_* GNOME_TERMINAL_* KONSOLE_* WT_SESSION CLAUDE* \
    CURSOR_* CODEX_* PRE_COMMIT* LEFTHOOK* HUSKY* PREK_* HYPERFINE_* KOVA_DRAFT KOVA_JOBS KOVA_LOG";

#[derive(Serialize)]
pub struct SandboxIdentity {
    mode: SandboxMode,
    network: bool,
    /// `None` if the program is not found.
    program: Option<ProgramIdentity>,
    /// A digest of the command's variables and of the user's `[allow]` table.
    environment: String,
}

#[derive(Serialize)]
struct ProgramIdentity {
    path: String,
    size: u64,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
}

impl SandboxIdentity {
    pub fn new(sandbox: &Sandbox, job: &Job) -> Self {
        let mut variables = sandbox.environment.visible.clone();
        variables
            .retain(|name, _| !matches_any_pattern(&name.to_string_lossy(), IGNORED_VARIABLES));
        variables.extend(job.env.iter().map(|(name, value)| (name.into(), value.into())));
        let mut hasher = blake3::Hasher::new();
        for part in variables.iter().flat_map(|(name, value)| [name, value]) {
            hasher.update(part.as_encoded_bytes()).update(&[0]);
        }
        hasher.update(format!("{:?}", sandbox.allow).as_bytes());
        Self {
            mode: sandbox.mode,
            network: job.network,
            program: ProgramIdentity::from_job(job, variables.get(OsStr::new("PATH"))),
            environment: hasher.finalize().to_hex()[..32].to_owned(),
        }
    }
}

impl ProgramIdentity {
    fn from_job(job: &Job, search_path: Option<impl AsRef<OsStr>>) -> Option<Self> {
        let path = which::which_in(job.argv.first()?, search_path, job.project_root).ok()?;
        let metadata = path.metadata().ok()?;
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Some(Self { path: path.to_string_lossy().into_owned(), size: metadata.len(), modified })
    }
}
