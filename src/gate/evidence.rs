//! Builds a gate's evidence from files or changes, and withholds files that may contain secrets.

use anyhow::Result;

use crate::repo::{ExampleCommit, FileChange, Repo, TreeFile, TreeId};
use crate::secrets::{contains_private_key, is_secret_file};

/// Part of the prompt, as well as of the gate's summary.
const WITHHELD_PREFIX: &str = "withheld, as it may hold secrets: ";
const FILE_HEADER: &str = "diff --git ";
const RETAINED_HEADERS: [&str; 5] =
    ["deleted file", "rename from", "new mode", "Binary files", WITHHELD_PREFIX];

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub text: String,
    withheld_paths: Vec<String>,
}

impl From<String> for Evidence {
    fn from(text: String) -> Self {
        Self { text, withheld_paths: Vec::new() }
    }
}

impl Evidence {
    pub fn from_changes(repo: &Repo, base: &TreeId, changes: &[FileChange]) -> Result<Self> {
        let withheld_paths = list_secret_paths(repo, changes)?;
        let included = changes.iter().filter(|change| !withheld_paths.contains(&change.path));
        let text = repo.create_patch(base, &repo.apply_changes(base, included)?)?;
        Ok(Self { text, withheld_paths })
    }

    pub fn from_files(repo: &Repo, files: &[TreeFile]) -> Result<Self> {
        let entries: Vec<_> = files.iter().map(|file| Some(&file.entry)).collect();
        let mut evidence = Self::default();
        for (TreeFile { path, .. }, text) in files.iter().zip(repo.read_blob_texts(&entries)?) {
            if is_withheld(path, &text) {
                evidence.withheld_paths.push(path.clone());
            } else {
                evidence.text += &format!("File {path}:\n{text}\n");
            }
        }
        Ok(evidence)
    }

    /// Returns `text`, followed by a line that lists the withheld paths.
    pub fn to_prompt_text(&self) -> String {
        self.text.clone() + &self.format_withheld_note().unwrap_or_default()
    }

    pub(super) fn format_withheld_note(&self) -> Option<String> {
        (!self.withheld_paths.is_empty())
            .then(|| format!("{WITHHELD_PREFIX}{}", self.withheld_paths.join(", ")))
    }
}

/// Loads the latest `count` commits for calibration, excluding any that change a secret file.
pub fn load_calibration_commits(repo: &Repo, count: usize) -> Result<Vec<ExampleCommit>> {
    repo.list_example_commits(count, |changes| Ok(list_secret_paths(repo, changes)?.is_empty()))
}

/// Checks the old and the new content of each file, because a diff shows both.
fn list_secret_paths(repo: &Repo, changes: &[FileChange]) -> Result<Vec<String>> {
    let sides = changes.iter().flat_map(|change| [change.before.as_ref(), change.after.as_ref()]);
    let texts = repo.read_blob_texts(&sides.collect::<Vec<_>>())?;
    let mut paths = Vec::new();
    for (change, sides) in changes.iter().zip(texts.chunks(2)) {
        if sides.iter().any(|text| is_withheld(&change.path, text)) {
            paths.push(change.path.clone());
        }
    }
    Ok(paths)
}

fn is_withheld(path: &str, text: &str) -> bool {
    is_secret_file(path) || contains_private_key(text)
}

/// Shortens a git diff to about a third of its tokens: keeps each path, enclosing function and
/// changed line, and drops context and indentation. Other text only loses trailing whitespace.
pub fn compact_diff(evidence: &str) -> String {
    if !evidence.starts_with(FILE_HEADER) {
        return evidence.trim_end().to_owned();
    }
    let mut output: Vec<String> = Vec::new();
    let (mut in_header, mut function) = (true, "");
    for line in evidence.lines() {
        if let Some(paths) = line.strip_prefix(FILE_HEADER) {
            (in_header, function) = (true, "");
            output.push(paths.rsplit(" b/").next().unwrap_or(paths).to_owned());
        } else if line.starts_with("@@") {
            in_header = false;
            let enclosing = line.splitn(3, "@@").nth(2).unwrap_or_default().trim();
            if !enclosing.is_empty() && enclosing != function {
                function = enclosing;
                output.push(format!("@@ {function}"));
            }
        } else if in_header {
            let is_retained = RETAINED_HEADERS.iter().any(|header| line.starts_with(header));
            output.extend(is_retained.then(|| line.to_owned()));
        } else if let Some(changed) = line.strip_prefix(['+', '-']) {
            let words = changed.split_whitespace().collect::<Vec<_>>().join(" ");
            output.extend((!words.is_empty()).then(|| format!("{} {words}", &line[..1])));
        } else if !line.is_empty() && !line.starts_with([' ', '\\']) {
            output.push(line.to_owned());
        }
    }
    output.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compact_diff_preserves_changed_lines_resembling_headers() {
        let diff = "diff --git a/q.sql b/q.sql\nindex 1..2\n--- a/q.sql\n+++ b/q.sql\n\
                    @@ -1,2 +1,2 @@ begin\n same\n--- old\n+\n+++   new\r\n\\ No newline\n\
                    diff --git a/x b/y\nrename from x\nrename to y\n";
        assert_eq!(compact_diff(diff), "q.sql\n@@ begin\n- -- old\n+ ++ new\ny\nrename from x");
    }

    #[test]
    fn compact_diff_preserves_indentation_of_non_diff_text() {
        assert_eq!(compact_diff("- a\n  b\n"), "- a\n  b");
    }
}
