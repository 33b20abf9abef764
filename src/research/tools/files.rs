//! The read-only research tools: file search, file content and git history.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use regex::RegexBuilder;
use serde::Deserialize;

use super::{ToolExecutor, ToolOutput, format_numbered_line};
use crate::research::file_access::{FileAccess, find_exclusion_reason, is_within};
use crate::research::validation::LineRange;
use crate::search;
use crate::syntax::{self, Definition};

const MAX_FOUND_FILES: usize = 8;
const MAX_LOG_COMMITS: usize = 20;

#[derive(Deserialize)]
pub struct FindArgs {
    query: String,
}

#[derive(Deserialize)]
pub struct SearchArgs {
    pattern: String,
    path: Option<String>,
}

#[derive(Deserialize)]
pub struct ListFilesArgs {
    path: Option<String>,
}

#[derive(Deserialize)]
pub struct RangeArgs {
    path: String,
    start_line: Option<usize>,
    end_line: Option<usize>,
}

#[derive(Deserialize)]
pub struct GitLogArgs {
    path: Option<String>,
    phrase: Option<String>,
}

#[derive(Deserialize)]
pub struct GitDiffArgs {
    commit: Option<String>,
    path: Option<String>,
}

impl RangeArgs {
    fn resolve_range(&self, text: &str) -> Result<LineRange> {
        let line_count = text.lines().count();
        let first = self.start_line.unwrap_or(1).max(1);
        let last = self.end_line.unwrap_or(line_count).min(line_count);
        ensure!(first <= last, "those are no lines of `{}`, which has {line_count}", self.path);
        Ok(first..=last)
    }
}

impl ToolExecutor<'_> {
    pub(super) fn find_files(&mut self, args: FindArgs, output: &mut ToolOutput) -> Result<()> {
        let FileAccess { repo, base, .. } = self.file_access;
        for hit in search::rank_files(repo, base, &args.query, MAX_FOUND_FILES)?.files {
            output.push_line(&hit.path);
            self.push_outline(&hit.path, &hit.definitions, output);
        }
        Ok(())
    }

    pub(super) fn outline_file(&mut self, args: RangeArgs, output: &mut ToolOutput) -> Result<()> {
        let path = self.file_access.resolve_path(&args.path)?;
        let text = self.file_access.read_visible_text(&path)?;
        let definitions = syntax::list_definitions(&path, &text);
        ensure!(!definitions.is_empty(), "`{path}` has no definitions to list; try `read_file`");
        output.truncation_hint = "use `search` for the rest".to_owned();
        output.push_line(&path);
        self.push_outline(&path, &definitions, output);
        Ok(())
    }

    pub(super) fn search_lines(&mut self, args: SearchArgs, output: &mut ToolOutput) -> Result<()> {
        let ignore_case = !args.pattern.contains(char::is_uppercase);
        let compile = |text: &str| RegexBuilder::new(text).case_insensitive(ignore_case).build();
        // Models often mean an invalid regex such as `send(` literally.
        let regex = compile(&args.pattern).or_else(|_| compile(&regex::escape(&args.pattern)))?;
        let directory = self.file_access.resolve_path(&args.path.unwrap_or_default())?;
        let files = self.file_access.iter_files_under(&directory);
        let (paths, blobs): (Vec<_>, Vec<_>) = files
            .filter_map(|(path, entry)| entry.is_regular().then_some((path, &*entry.blob)))
            .unzip();
        output.truncation_hint = "narrow the pattern or the path".to_owned();
        self.file_access.repo.read_blobs(&blobs, |index, bytes| {
            let (path, text) = (paths[index], String::from_utf8_lossy(&bytes));
            let lines = (1..).zip(text.lines());
            let mut matches = lines.filter(|(_, line)| regex.is_match(line)).peekable();
            if matches.peek().is_none() || find_exclusion_reason(&text).is_some() {
                return;
            }
            for (number, line) in matches {
                let line = format_numbered_line(number, line.trim());
                if output.push_line(&format!("{path}:{line}")) {
                    self.read_log.record_outline_read(path, number..=number);
                }
            }
        })
    }

    pub(super) fn list_files(&self, args: ListFilesArgs, output: &mut ToolOutput) -> Result<()> {
        let directory = self.file_access.resolve_path(&args.path.unwrap_or_default())?;
        let mut children = BTreeMap::<_, usize>::new();
        for (path, _) in self.file_access.iter_files_under(&directory) {
            let slash = path.match_indices('/').find(|(offset, _)| *offset > directory.len());
            *children.entry(slash.map_or(path, |(offset, _)| &path[..=offset])).or_default() += 1;
        }
        for (child, file_count) in children {
            let suffix = child.ends_with('/').then(|| format!(" ({file_count} files)"));
            output.push_line(&format!("{child}{}", suffix.unwrap_or_default()));
        }
        output.truncation_hint = "use `find` or `search`".to_owned();
        Ok(())
    }

    pub(super) fn read_file(&mut self, args: RangeArgs, output: &mut ToolOutput) -> Result<()> {
        let path = self.file_access.resolve_path(&args.path)?;
        let text = self.file_access.read_visible_text(&path)?;
        let range = args.resolve_range(&text)?;
        output.push_line(&format!("{path} has {} lines", text.lines().count()));
        let mut last = 0;
        for (number, line) in (1..).zip(text.lines()).filter(|(n, _)| range.contains(n)) {
            if output.push_line(&format_numbered_line(number, line)) {
                last = number;
            }
        }
        output.truncation_hint = format!("go on with start_line {}", last + 1);
        self.read_log.record_read(&path, *range.start()..=last);
        Ok(())
    }

    fn push_outline(&mut self, path: &str, definitions: &[Definition], output: &mut ToolOutput) {
        for Definition { name, kind, start_line, end_line } in definitions {
            if output.push_line(format!("  {start_line}-{end_line} {kind} {name}").trim_end()) {
                self.read_log.record_outline_read(path, *start_line..=*end_line);
            }
        }
    }

    pub(super) fn run_git_log(&self, args: GitLogArgs, output: &mut ToolOutput) -> Result<()> {
        let path = self.file_access.resolve_path(&args.path.unwrap_or_default())?;
        let phrase = args.phrase.unwrap_or_default();
        let log = self.file_access.repo.read_log(&path, &phrase, MAX_LOG_COMMITS + 1)?;
        for (index, commit) in log.lines().enumerate() {
            let is_over_limit = index >= MAX_LOG_COMMITS;
            output.push_line(if is_over_limit { "[cut: there are older commits]" } else { commit });
        }
        Ok(())
    }

    pub(super) fn run_git_blame(&self, args: RangeArgs, output: &mut ToolOutput) -> Result<()> {
        let path = self.file_access.resolve_path(&args.path)?;
        let text = self.file_access.read_visible_text(&path)?;
        let range = args.resolve_range(&text)?;
        output.push_lines(&self.file_access.repo.read_blame(&path, &text, range)?);
        Ok(())
    }

    /// Omits files that are not visible in the base, such as one committed by mistake and deleted.
    pub(super) fn run_git_diff(&self, args: GitDiffArgs, output: &mut ToolOutput) -> Result<()> {
        let FileAccess { repo, base, .. } = self.file_access;
        let directory = self.file_access.resolve_path(&args.path.unwrap_or_default())?;
        let (from, to) = match args.commit.filter(|name| !name.is_empty()) {
            None => (repo.get_project_tree("HEAD")?, base.clone()),
            Some(name) => {
                let commit = repo.resolve_ancestor(&name)?;
                let commit = commit.with_context(|| format!("`{name}` is not in `git_log`"))?;
                (repo.get_project_tree(&format!("{commit}^"))?, repo.get_project_tree(&commit)?)
            }
        };
        let mut changes = repo.diff_trees(&from, &to)?;
        changes.retain(|change| is_within(&change.path, &directory));
        let sides =
            changes.iter().flat_map(|change| [change.before.as_ref(), change.after.as_ref()]);
        let texts = repo.read_blob_texts(&sides.collect::<Vec<_>>())?;
        let visible = changes.iter().zip(texts.chunks(2)).filter(|(change, sides)| {
            self.file_access.is_visible(&change.path)
                && sides.iter().all(|text| find_exclusion_reason(text).is_none())
        });
        let visible: Vec<_> = visible.map(|(change, _)| change).collect();
        if let hidden_count @ 1.. = changes.len() - visible.len() {
            output.push_line(&format!("[cut: {hidden_count} deleted, binary or secret files]"));
        }
        output.truncation_hint = "give a path".to_owned();
        output.push_lines(&repo.create_patch(&from, &repo.apply_changes(&from, visible)?)?);
        Ok(())
    }
}
