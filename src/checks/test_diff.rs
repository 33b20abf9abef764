//! The tests that a change adds, edits and removes, and how reported cases map to them.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::test_changes::read_change_texts;
use super::{ChangeContext, TestChanges};
use crate::plan::Plan;
use crate::syntax::test_definitions::{TestDefinition, list_test_definitions};
use crate::test_runners::{TestCase, TestFilter, TestOutcome, TestSelection};

pub struct TestDiff {
    pub changes: TestChanges,
    /// The changed files whose language kova can parse, by path.
    files: BTreeMap<String, FileDiff>,
    /// Whether a file without tests of its own changed, such as a fixture or a helper.
    pub has_support_changes: bool,
    planned_names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestEdit {
    Added,
    Changed,
}

struct FileDiff {
    is_new: bool,
    is_deleted: bool,
    /// The file's tests after the change. A test that only moved has no edit.
    tests: Vec<(TestDefinition, Option<TestEdit>)>,
    /// The indices in `tests` of each name.
    indices: HashMap<String, Vec<usize>>,
    removed: Vec<TestDefinition>,
    /// The tests that are now in another file or container, unchanged.
    moved: Vec<TestDefinition>,
}

/// A test in the source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SourceTest<'a> {
    pub path: &'a str,
    pub definition: &'a TestDefinition,
}

impl TestDiff {
    pub fn new<'a>(
        context: ChangeContext,
        plans: impl IntoIterator<Item = &'a Plan>,
    ) -> Result<Self> {
        let changes = TestChanges::classify(context, context.changes)?;
        let inline = changes.inline.iter().map(|file| &file.change);
        let all: Vec<_> = changes.files.iter().chain(inline).collect();
        let texts = read_change_texts(context.repo, all.iter().copied())?;
        let parse = |(index, [before, after]): (usize, &[String; 2])| {
            let list_tests = |text| list_test_definitions(&all[index].path, text);
            Some((all[index], list_tests(before)?, list_tests(after)?))
        };
        let parsed: Vec<_> = texts.as_chunks().0.iter().enumerate().filter_map(parse).collect();
        let old_digests: HashSet<_> = parsed.iter().flat_map(|file| &file.1).map(to_key).collect();
        let new_digests: HashSet<_> = parsed.iter().flat_map(|file| &file.2).map(to_key).collect();
        let mut files = BTreeMap::new();
        for (change, before, after) in &parsed {
            let [old_names, new_names] = [before, after].map(|tests| {
                tests.iter().filter_map(TestDefinition::to_qualified_name).collect::<HashSet<_>>()
            });
            let has_name = |names: &HashSet<_>, test| {
                TestDefinition::to_qualified_name(test).is_some_and(|name| names.contains(&name))
            };
            let find_edit = |test| match has_name(&old_names, test) {
                _ if old_digests.contains(&to_key(test)) => None,
                true => Some(TestEdit::Changed),
                false => Some(TestEdit::Added),
            };
            let (moved, removed) = before
                .iter()
                .filter(|test| !has_name(&new_names, test))
                .cloned()
                .partition(|test| new_digests.contains(&to_key(test)));
            let mut indices = HashMap::<_, Vec<_>>::new();
            for (index, test) in after.iter().enumerate() {
                test.name
                    .iter()
                    .for_each(|name| indices.entry(name.clone()).or_default().push(index));
            }
            let file = FileDiff {
                indices,
                is_new: change.before.is_none(),
                is_deleted: change.after.is_none(),
                tests: after.iter().map(|test| (test.clone(), find_edit(test))).collect(),
                removed,
                moved,
            };
            files.insert(change.path.clone(), file);
        }
        let has_tests = |file: &FileDiff| !file.tests.is_empty() || file.is_deleted;
        let has_support_changes =
            all.iter().any(|change| !files.get(&change.path).is_some_and(has_tests));
        let planned_names = plans.into_iter().flat_map(Plan::list_test_names).collect();
        Ok(Self { changes, files, has_support_changes, planned_names })
    }

    /// Returns the tests that were added or changed.
    pub fn iter_written(&self) -> impl Iterator<Item = (SourceTest<'_>, TestEdit)> {
        self.files.iter().flat_map(|(path, file)| {
            let tests = file.tests.iter();
            tests.filter_map(|(definition, edit)| Some((SourceTest { path, definition }, (*edit)?)))
        })
    }

    pub fn select_written_tests(&self) -> TestSelection {
        TestSelection::from_filters(self.iter_written().map(|(test, _)| test.to_filter()))
    }

    pub fn iter_removed(&self) -> impl Iterator<Item = SourceTest<'_>> {
        self.files.iter().flat_map(|(path, file)| {
            file.removed.iter().map(|definition| SourceTest { path, definition })
        })
    }

    /// Returns the changed source files that still exist.
    pub fn iter_source_paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().filter(|(_, file)| !file.is_deleted).map(|(path, _)| path.as_str())
    }

    pub fn is_in_changed_file(&self, case: &TestCase) -> bool {
        self.find_file(case).is_some()
    }

    fn is_in_new_file(&self, case: &TestCase) -> bool {
        self.find_file(case).is_some_and(|(_, file)| file.is_new)
    }

    /// Returns the definition of `case`, if it is in a changed file, and the edit to it.
    pub fn find_test(&self, case: &TestCase) -> Option<(SourceTest<'_>, Option<TestEdit>)> {
        let (path, file) = self.find_file(case)?;
        let indices = case.names.iter().filter_map(|name| file.indices.get(name)).flatten();
        let tests = indices.map(|index| &file.tests[*index]);
        let ranked = tests.filter_map(|test| Some((rank_match(&test.0, case)?, test)));
        // Of several tests with one name, the case's position selects one.
        let best_rank = ranked.clone().map(|(rank, _)| rank).max()?;
        let best: Vec<_> = ranked.filter(|(rank, _)| *rank == best_rank).collect();
        let (_, (definition, edit)) = best[case.duplicate_index as usize % best.len()];
        Some((SourceTest { path, definition }, *edit))
    }

    /// Returns the definition that `case` had on the base, if the test has moved.
    pub fn find_origin(&self, case: &TestCase) -> Option<SourceTest<'_>> {
        let key = to_key(self.find_test(case)?.0.definition);
        self.files.iter().find_map(|(path, file)| {
            let definition = file.moved.iter().find(|test| to_key(test) == key)?;
            Some(SourceTest { path, definition })
        })
    }

    /// Returns `None` if the test is unchanged, or if syntax cannot tell.
    pub fn find_edit(&self, case: &TestCase) -> Option<TestEdit> {
        match self.find_test(case) {
            Some((_, edit)) => edit,
            None => self.is_in_new_file(case).then_some(TestEdit::Added),
        }
    }

    /// Whether a plan's Tests section has the name of `case`.
    pub fn is_planned(&self, case: &TestCase) -> bool {
        let is_match = |planned: &String| {
            *planned == case.id
                || case
                    .names
                    .last()
                    .is_some_and(|name| name == planned || name == strip_qualifier(planned))
        };
        // If the change writes a test of that name, the plan means that one.
        let is_namesake = || {
            self.find_edit(case).is_none()
                && self
                    .iter_written()
                    .any(|(test, _)| test.definition.name.as_ref() == case.names.last())
        };
        self.planned_names.iter().any(is_match) && !is_namesake()
    }

    pub fn iter_planned_filters(&self) -> impl Iterator<Item = TestFilter> {
        let names = self.planned_names.iter().flat_map(|name| [name, strip_qualifier(name)]);
        names.map(|name| TestFilter { path: None, name: Some(name.to_owned()) })
    }

    fn find_file(&self, case: &TestCase) -> Option<(&String, &FileDiff)> {
        self.files.get_key_value(case.path.as_ref()?)
    }
}

impl SourceTest<'_> {
    pub fn to_filter(self) -> TestFilter {
        TestFilter { path: Some(self.path.to_owned()), name: self.definition.name.clone() }
    }

    /// Returns a case for this test, when no runner has reported it.
    pub fn to_case(self, outcome: TestOutcome, message: &str) -> TestCase {
        let TestDefinition { containers, name, .. } = self.definition;
        let names: Vec<_> = containers.iter().chain(name).cloned().collect();
        let id = [&[self.path.to_owned()], &names[..]].concat().join("::");
        let (path, message) = (Some(self.path.to_owned()), message.to_owned());
        TestCase { id, path, names, outcome, message, ..TestCase::default() }
    }
}

/// Returns `None` unless `case` has the test's name. A class that inherits the test has another
/// name, so the containers only rank the matches.
fn rank_match(definition: &TestDefinition, case: &TestCase) -> Option<(bool, usize)> {
    let index = case.names.iter().rposition(|name| Some(name) == definition.name.as_ref())?;
    let has_containers = case.names[..index].ends_with(&definition.containers);
    Some((has_containers, index + if has_containers { definition.containers.len() } else { 0 }))
}

fn to_key(test: &TestDefinition) -> (&Option<String>, &str) {
    (&test.name, &test.digest)
}

/// Returns `name` for `Class.name`, `module::name` or `suite > name`.
fn strip_qualifier(name: &str) -> &str {
    name.rsplit(['.', ':', '#', '>']).next().unwrap_or(name).trim()
}
