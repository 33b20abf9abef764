//! Splits a diff into test changes and code changes, including files that contain both.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::ChangeContext;
use crate::config::ScopeSettings;
use crate::repo::{FileChange, Repo, TreeEntry, TreeId};
use crate::syntax::doctests::{DoctestChange, format_module_declaration};
use crate::syntax::inline_tests::{self, TestItem};

pub struct TestChanges {
    /// Changes to files that contain only tests.
    pub files: Vec<FileChange>,
    pub inline: Vec<InlineChange>,
    /// Changes to anything else, including files whose inline tests changed as well.
    pub code: Vec<FileChange>,
}

/// A source file whose inline tests or doctests differ.
pub struct InlineChange {
    pub change: FileChange,
    /// Excludes doctests, which are never frozen.
    pub before: Vec<TestItem>,
    pub after: Vec<TestItem>,
    doctests: DoctestChange,
    texts: [String; 2],
}

/// Whether `path` matches the config's test paths, or is listed under Tests but not under Changes.
pub fn is_test_file(context: ChangeContext, path: &str) -> bool {
    context.config.tests.paths.matches(path)
        || (!may_contain_inline_tests(path)
            && !context.plan.covers_path(path)
            && is_listed_test(context, path))
}

pub fn is_listed_test(context: ChangeContext, path: &str) -> bool {
    context.plan.is_listed_test(path) && !ScopeSettings::is_protected(path)
}

pub fn may_contain_inline_tests(path: &str) -> bool {
    path.ends_with(".rs")
}

/// Returns two texts for each change: the file before it, and the file after it.
pub fn read_change_texts<'a>(
    repo: &Repo,
    changes: impl IntoIterator<Item = &'a FileChange>,
) -> Result<Vec<String>> {
    let entries = changes.into_iter().flat_map(|change| [&change.before, &change.after]);
    repo.read_blob_texts(&entries.map(Option::as_ref).collect::<Vec<_>>())
}

impl TestChanges {
    pub fn classify(context: ChangeContext, changes: &[FileChange]) -> Result<Self> {
        Self::classify_with(context, changes, |mixed| read_change_texts(context.repo, mixed))
    }

    /// `read` returns the text before and after each change that may contain inline tests.
    pub fn classify_with(
        context: ChangeContext,
        changes: &[FileChange],
        read: impl FnOnce(&[FileChange]) -> Result<Vec<String>>,
    ) -> Result<Self> {
        let (files, others): (Vec<_>, Vec<_>) =
            changes.iter().cloned().partition(|change| is_test_file(context, &change.path));
        let (mixed, mut code): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|change| may_contain_inline_tests(&change.path));
        let texts = if mixed.is_empty() { Vec::new() } else { read(&mixed)? };
        let mut inline = Vec::new();
        for (change, texts) in mixed.into_iter().zip(texts.as_chunks::<2>().0) {
            let [before, after] =
                texts.each_ref().map(|text| inline_tests::list_test_items(&change.path, text));
            let versions = texts.each_ref().map(String::as_str);
            let doctests = DoctestChange::from_texts(&change.path, versions);
            let differs = !doctests.is_empty()
                || before.len() != after.len()
                || after.iter().any(|item| !contains_item(&before, item));
            let [old_code, new_code] = doctests.strip_documentation(versions).map(|text| {
                let code = inline_tests::strip_tests(&change.path, &text);
                code.lines().filter(|line| !line.trim().is_empty()).collect::<Vec<_>>().join("\n")
            });
            if !differs || old_code != new_code {
                code.push(change.clone());
            }
            if differs {
                inline.push(InlineChange { change, before, after, doctests, texts: texts.clone() });
            }
        }
        Ok(Self { files, inline, code })
    }

    /// Whether any test was added or changed. Deleting one does not count.
    pub fn has_written_tests(&self) -> bool {
        self.files.iter().any(|change| change.after.is_some())
            || self.inline.iter().any(|file| file.iter_written_items().next().is_some())
            || self.inline.iter().any(|file| file.doctests.has_written_tests())
    }

    /// Returns the base with only the test changes applied.
    pub fn apply_to_base(&self, context: ChangeContext) -> Result<TreeId> {
        let mut edits: Vec<_> =
            self.files.iter().map(|change| (change.path.clone(), change.after.clone())).collect();
        let mut sources = BTreeMap::new();
        for InlineChange { change, doctests, texts: [before, after], .. } in &self.inline {
            let text = doctests.apply_to(&change.path, inline_tests::splice_tests(before, after));
            sources.insert(&change.path, (change, text));
        }
        if self.inline.iter().any(|file| file.change.before.is_none()) {
            self.declare_new_modules(context.repo, &mut sources)?;
        }
        for (change, text) in sources.into_values() {
            let Some(entry) = &change.after else { continue };
            let blob = context.repo.write_blob(&text)?;
            edits.push((change.path.clone(), Some(TreeEntry { blob, mode: entry.mode })));
        }
        context.repo.edit_tree(context.base, &edits)
    }

    /// Declares the new files as modules, because their tests would otherwise not be compiled.
    /// `sources` contains the text that replaces each file of the base.
    fn declare_new_modules<'a>(
        &'a self,
        repo: &Repo,
        sources: &mut BTreeMap<&'a String, (&'a FileChange, String)>,
    ) -> Result<()> {
        let test_only = self
            .inline
            .iter()
            .map(|file| &file.change)
            .filter(|change| self.code.iter().all(|code| code.path != change.path));
        let changes: Vec<_> = self
            .code
            .iter()
            .chain(test_only)
            .filter(|change| may_contain_inline_tests(&change.path))
            .collect();
        let texts = read_change_texts(repo, changes.iter().copied())?;
        for (&parent, [before, after]) in changes.iter().zip(texts.as_chunks().0) {
            let parent_file = Path::new(&parent.path);
            for module in inline_tests::list_modules(parent_file, after) {
                let is_new_file = |change: &&&FileChange| {
                    change.before.is_none() && module.is_defined_in(Path::new(&change.path))
                };
                let Some(&child) = changes.iter().find(is_new_file) else { continue };
                let Ok(file) = Path::new(&child.path).strip_prefix(parent_file.with_file_name(""))
                else {
                    continue;
                };
                sources.entry(&child.path).or_insert((child, String::new()));
                let (_, text) = sources.entry(&parent.path).or_insert((parent, before.clone()));
                *text += &format_module_declaration(&module, file);
            }
        }
        Ok(())
    }

    /// Lists each line that was removed from the base's tests, as `path: line`.
    pub fn list_removed_lines(&self, context: ChangeContext) -> Result<Vec<String>> {
        let edits_existing = self.files.iter().any(|change| change.before.is_some());
        if !edits_existing && self.inline.is_empty() {
            return Ok(Vec::new());
        }
        let tree = self.apply_to_base(context)?;
        let mut removed = context.repo.list_removed_lines(context.base, &tree)?;
        removed.retain(|line| !line.text.trim().is_empty());
        Ok(removed.iter().map(|line| format!("{}: {}", line.path, line.text)).collect())
    }
}

impl InlineChange {
    /// Returns the items that are new or changed.
    pub fn iter_written_items(&self) -> impl Iterator<Item = &TestItem> {
        self.after.iter().filter(|item| !contains_item(&self.before, item))
    }
}

pub fn contains_item(items: &[TestItem], expected: &TestItem) -> bool {
    items.iter().any(|item| item.id == expected.id && item.digest == expected.digest)
}
