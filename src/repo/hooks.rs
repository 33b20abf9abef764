//! The git operations that hooks use: the hooks directory, the staged tree and commit trailers.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use super::{Repo, TreeId};
use crate::KovaError;

/// `git commit --verbose` writes the diff below this line.
const SCISSORS_LINE: &str = " ------------------------ >8 ------------------------";

impl Repo {
    pub(crate) fn find_hooks_directory(&self) -> Result<PathBuf> {
        let lookup = ["config", "-z", "--show-scope", "--type=path", "--get-all", "core.hooksPath"];
        let records = self.build_plain_command(lookup).read_records()?;
        // The `command` scope is kova's override, which disables hooks.
        Ok(match records.as_chunks().0.iter().rfind(|[scope, _]| scope != "command") {
            Some([_, directory]) => self.location.work_tree.join(directory),
            None => self.location.common_dir.join("hooks"),
        })
    }

    /// Adds `trailers` to the commit message at `path`, unless it is empty: that aborts a commit.
    pub(crate) fn add_trailers(&self, path: &Path, trailers: &[String]) -> Result<()> {
        if trailers.is_empty() {
            return Ok(());
        }
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().take_while(|line| !line.ends_with(SCISSORS_LINE));
        let strip = self.build_plain_command(["stripspace", "--strip-comments"]);
        let message = strip.input(Vec::from_iter(lines).join("\n")).read_line()?;
        if message.lines().all(|line| line.starts_with("Signed-off-by: ")) {
            return Ok(());
        }
        let add =
            ["interpret-trailers", "--in-place", "--no-divider", "--if-exists=addIfDifferent"];
        let trailers = trailers.iter().flat_map(|trailer| ["--trailer", trailer]);
        self.build_plain_command(add).args(trailers).args([std::path::absolute(path)?]).run()
    }

    /// Returns the project's tree as the next commit would record it.
    pub(crate) fn write_staged_tree(&self) -> Result<TreeId> {
        // For `commit --all` and `commit PATH`, git passes a temporary index to its hooks.
        let path = env::var_os("GIT_INDEX_FILE").map(|path| self.location.work_tree.join(path));
        let index = self.copy_index(&path.unwrap_or(self.user_index_path()))?;
        let write = self.build_index_command(&index.path, ["write-tree", "--missing-ok"])?;
        let error = KovaError::could_not_run("cannot read the staged changes")
            .hint("resolve any conflicts, and stage the result with: git add");
        self.get_project_subtree(&write.read_tree_id().context(error)?)
    }

    /// The directories with `.kova`, among the work tree's root and those that track `config`.
    pub(crate) fn list_project_roots(&self, config: &str) -> Result<Vec<PathBuf>> {
        let work_tree = &self.location.work_tree;
        let list = self.build_plain_command(["ls-files", "-z", "--", &format!("*/{config}")]);
        let files = list.env("GIT_LITERAL_PATHSPECS", "0").read_records()?;
        let nested = files.iter().filter_map(|file| file.strip_suffix(config));
        let mut roots = vec![work_tree.join("")];
        roots.extend(nested.map(|path| work_tree.join(path)));
        roots.dedup();
        roots.retain(|root| root.join(crate::paths::KOVA_DIRECTORY).is_dir());
        Ok(roots)
    }
}
