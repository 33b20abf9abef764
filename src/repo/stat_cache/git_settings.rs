//! Tracks the git settings that determine which files a snapshot includes and how they are stored.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use rustix::fs::{AtFlags, CWD};
use serde::{Deserialize, Serialize};

use super::stamp::{FileStamp, ScanClock, StampChange};
use crate::repo::Repo;

const WORK_TREE_FILES: [&str; 3] = [".gitignore", ".gitattributes", ".gitmodules"];
/// Includes the packs, because `git gc` may delete objects that the snapshot uses.
const COMMON_DIR_FILES: [&str; 4] = ["config", "info/exclude", "info/attributes", "objects/pack"];
/// Includes `HEAD`, because an `includeIf` condition can depend on the branch.
const GIT_DIR_FILES: [&str; 3] = ["config.worktree", "info/sparse-checkout", "HEAD"];
const USER_CONFIG_FILES: [&str; 3] = ["config", "ignore", "attributes"];
const SYSTEM_FILES: [&str; 2] = ["/etc/gitconfig", "/etc/gitattributes"];
const CONFIG_PATH_VARIABLES: [&str; 2] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"];
const FILE_MODE: (&str, &str) = ("core.filemode", "true");
/// With any other value, a file's name, mode or existence also depends on the index.
const DEFAULT_SETTINGS: [(&str, &str); 4] = [
    FILE_MODE,
    ("core.symlinks", "true"),
    ("core.ignorecase", "false"),
    ("core.sparsecheckout", "false"),
];

#[derive(Serialize, Deserialize)]
pub struct GitSettings {
    /// The cache expires daily, because a git scan also protects its objects from pruning.
    day: i64,
    /// Whether the disk alone determines which files exist, and their names and modes.
    pub is_disk_authoritative: bool,
    /// Whether git records the executable bit on disk.
    pub uses_file_mode: bool,
    /// Whether git may convert a file's content, other than its line endings, when storing it.
    pub has_filters: bool,
    /// Includes files that do not exist.
    files: Vec<(PathBuf, FileStamp)>,
}

impl GitSettings {
    /// `paths` are the settings files in the work tree.
    pub fn load(repo: &Repo, mut paths: Vec<PathBuf>, clock: &ScanClock) -> Result<Self> {
        let work_tree = &repo.location.work_tree;
        let list = repo.build_command(["config", "--list", "--show-origin", "-z"])?;
        let records = list.current_dir(work_tree).read_records()?;
        let config = records.as_chunks().0;
        let is_default = |(name, value): &(&str, &str)| {
            let mut entries = config.iter().filter(|[_, entry]| entry.lines().next() == Some(name));
            entries.all(|[_, entry]| entry.ends_with(value))
        };
        paths.extend(list_default_files(repo));
        paths.extend(list_configured_files(work_tree, config));
        paths.sort();
        paths.dedup();
        let mut settings = Self {
            day: clock.to_epoch_day(),
            is_disk_authoritative: DEFAULT_SETTINGS.iter().all(is_default),
            uses_file_mode: is_default(&FILE_MODE),
            has_filters: paths.iter().any(|path| contains_filter(path)),
            files: paths.into_iter().map(|path| (path, FileStamp::default())).collect(),
        };
        settings.refresh_stamps(clock)?;
        Ok(settings)
    }

    pub fn validate(&mut self, clock: &ScanClock) -> Result<StampChange> {
        let change = self.refresh_stamps(clock)?;
        ensure!(self.day == clock.to_epoch_day(), "the stat cache is from another day");
        ensure!(change != StampChange::Changed, "a git settings file changed");
        Ok(change)
    }

    fn refresh_stamps(&mut self, clock: &ScanClock) -> Result<StampChange> {
        self.files.iter_mut().try_fold(StampChange::Unchanged, |change, (path, stamp)| {
            Ok(change.max(stamp.refresh(CWD, path, AtFlags::empty(), clock)?))
        })
    }
}

pub fn is_settings_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| WORK_TREE_FILES.iter().any(|file| name == *file))
}

/// Matches words without parsing the file, because a false positive only costs one git process.
fn contains_filter(path: &Path) -> bool {
    let text = String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
    text.split_whitespace().any(|word| {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        name == "ident"
            || (["filter", "working-tree-encoding"].contains(&name) && !value.is_empty())
    })
}

/// A cache key of the repository's location and the variables that affect git's settings.
pub fn build_environment_key(repo: &Repo) -> String {
    let prefixes = ["GIT_CONFIG", "GIT_ATTR", "HOME", "XDG_CONFIG_HOME"].map(str::as_bytes);
    let mut variables: Vec<_> = env::vars_os().collect();
    variables.retain(|(name, _)| prefixes.iter().any(|prefix| name.as_bytes().starts_with(prefix)));
    variables.sort();
    format!("{variables:?}{:?}", repo.location)
}

fn list_default_files(repo: &Repo) -> Vec<PathBuf> {
    let home = env::home_dir().unwrap_or_default();
    let xdg_home = env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty());
    let user_directory = xdg_home.map_or_else(|| home.join(".config"), PathBuf::from).join("git");
    let mut files = vec![home.join(".gitconfig")];
    files.extend(COMMON_DIR_FILES.map(|name| repo.location.common_dir.join(name)));
    files.extend(GIT_DIR_FILES.map(|name| repo.location.git_dir.join(name)));
    files.extend(USER_CONFIG_FILES.map(|name| user_directory.join(name)));
    files.extend(SYSTEM_FILES.map(PathBuf::from));
    files.extend(CONFIG_PATH_VARIABLES.iter().filter_map(env::var_os).map(PathBuf::from));
    files
}

/// Every file that defines one of `settings`, or that one of them refers to.
fn list_configured_files(work_tree: &Path, settings: &[[String; 2]]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for [origin, setting] in settings {
        let origin = origin.strip_prefix("file:").map(|path| work_tree.join(path));
        let (key, value) = setting.split_once('\n').unwrap_or_default();
        let base = match key {
            "core.excludesfile" | "core.attributesfile" => Some(work_tree),
            _ if key.starts_with("include") => origin.as_deref().and_then(Path::parent),
            _ => None,
        };
        let in_home = value.strip_prefix("~/").and_then(|path| Some(env::home_dir()?.join(path)));
        files.extend(base.map(|base| in_home.unwrap_or_else(|| base.join(value))));
        files.extend(origin);
    }
    files
}
