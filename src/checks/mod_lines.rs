//! Detects Rust tests that are excluded from the build by an edit to a `mod` declaration.

use std::path::Path;

use anyhow::Result;

use super::test_changes::read_change_texts;
use super::{ChangeContext, TestChanges};
use crate::repo::FileChange;
use crate::syntax::inline_tests::{ModuleDeclaration, list_modules};

/// Lists each `mod` declaration of the task's tests that `changes` removed or made conditional.
/// A declaration may move to another file, for example from `main.rs` to `lib.rs`.
pub fn list_unlinked_tests(context: ChangeContext, changes: &[FileChange]) -> Result<Vec<String>> {
    let sources: Vec<_> = changes.iter().filter(|change| change.path.ends_with(".rs")).collect();
    if sources.is_empty() {
        return Ok(Vec::new());
    }
    let texts = read_change_texts(context.repo, sources.iter().copied())?;
    let (mut removed, mut added) = (Vec::new(), Vec::new());
    for (change, texts) in sources.iter().zip(texts.as_chunks::<2>().0) {
        let file = Path::new(&change.path);
        let [before, after] = texts.each_ref().map(|text| list_modules(file, text));
        let missing = before.iter().filter(|module| !after.contains(module));
        removed.extend(missing.map(|module| (&change.path, module.clone())));
        added.extend(after.into_iter().filter(|module| !before.contains(module)));
    }
    removed.retain(|(_, module)| !added.iter().any(|other| other.is_compiled_whenever(module)));
    if removed.is_empty() {
        return Ok(Vec::new());
    }
    let TestChanges { mut files, inline, .. } = TestChanges::classify(context, context.changes)?;
    let inline = inline.iter().filter(|file| file.iter_written_items().any(|item| item.is_test));
    files.extend(inline.map(|file| file.change.clone()));
    files.retain(|file| file.after.is_some() && file.path.ends_with(".rs"));
    let describe = |(source, ModuleDeclaration { path, .. })| {
        let mut paths = files.iter().map(|file| &file.path);
        let tests = paths.find(|test| Path::new(test).with_extension("").starts_with(&path))?;
        Some(format!("{source}: the `mod` line that includes {tests} (changed)"))
    };
    Ok(removed.into_iter().filter_map(describe).collect())
}
