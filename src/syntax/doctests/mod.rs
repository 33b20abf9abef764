//! Finds a Rust file's doctests, and applies those of a change to the base without the change.

mod items;
mod markdown;
mod placeholder;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::ops::Range;

use tree_sitter::Tree;

use super::definitions::{Language, parse_source};
use super::test_definition::TestDefinition;
use items::DocumentedItem;
pub(crate) use placeholder::format_module_declaration;

/// The items whose doctests differ between two versions of a file.
#[derive(Default)]
pub(crate) struct DoctestChange {
    /// The changed items in the version before the change, and in the version after it.
    items: [Vec<DocumentedItem>; 2],
}

impl DoctestChange {
    pub fn from_texts(path: &str, texts: [&str; 2]) -> Self {
        if !texts.iter().any(|text| may_contain_doctests(path, text)) {
            return Self::default();
        }
        let [Some(before), Some(after)] = texts.map(|text| parse_items(path, text)) else {
            return Self::default();
        };
        let change = Self { items: [list_changed(&before, &after), list_changed(&after, &before)] };
        // A doctest that only moved with its item is unchanged.
        let [before, after] = &change.items;
        let is_changed = has_other_doctest(before, after) || has_other_doctest(after, before);
        if is_changed { change } else { Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.items.iter().all(Vec::is_empty)
    }

    /// Whether any doctest was added or edited.
    pub fn has_written_tests(&self) -> bool {
        has_other_doctest(&self.items[1], &self.items[0])
    }

    /// Removes the documentation of the changed items from the `texts` that were compared.
    pub fn strip_documentation(&self, texts: [&str; 2]) -> [String; 2] {
        [0, 1].map(|version| {
            let ranges = self.items[version].iter().flat_map(|item| &item.ranges);
            replace_ranges(texts[version], ranges.map(|range| (range.clone(), "")).collect())
        })
    }

    /// Gives the items of `base` their changed documentation. An item that `base` lacks gets a
    /// placeholder, so that its doctests still run.
    pub fn apply_to(&self, path: &str, base: String) -> String {
        let [before, after] = &self.items;
        let Some(base_items) = (!after.is_empty()).then(|| parse_items(path, &base)).flatten()
        else {
            return base;
        };
        let (mut replacements, mut placeholders) = (Vec::new(), String::new());
        for item in after {
            match base_items.iter().find(|base_item| base_item.id == item.id) {
                Some(DocumentedItem { ranges, insert_offset, .. }) => {
                    replacements.push((*insert_offset..*insert_offset, item.comments.as_str()));
                    replacements.extend(ranges.iter().map(|range| (range.clone(), "")));
                }
                None if has_other_doctest(std::slice::from_ref(item), before) => {
                    placeholders += &placeholder::format_item(item);
                }
                None => {}
            }
        }
        replace_ranges(&base, replacements) + &placeholders
    }
}

pub(super) fn list_doctests(path: &str, tree: &Tree, text: &str) -> Vec<TestDefinition> {
    if !may_contain_doctests(path, text) {
        return Vec::new();
    }
    items::list_items(path, tree, text).into_iter().flat_map(|item| item.doctests).collect()
}

fn may_contain_doctests(path: &str, text: &str) -> bool {
    const MARKERS: &[&str] = &["```", "~~~", "///    ", "//!    ", "///\t", "//!\t", "/**", "/*!"];
    may_belong_to_library(path) && MARKERS.iter().any(|marker| text.contains(marker))
}

/// cargo runs the doctests of libraries only.
fn may_belong_to_library(path: &str) -> bool {
    let components: Vec<_> = path.split('/').collect();
    match components.iter().rposition(|name| *name == "src") {
        Some(index) => !matches!(components[index + 1..], ["main.rs"] | ["bin", ..]),
        None => {
            let is_other_target =
                |name| matches!(name, "tests" | "examples" | "benches" | "build.rs");
            !components.into_iter().any(is_other_target)
        }
    }
}

fn parse_items(path: &str, text: &str) -> Option<Vec<DocumentedItem>> {
    Some(items::list_items(path, &parse_source(Language::Rust, text)?, text))
}

/// Lists the `items` that have other doctests than their version in `others`.
fn list_changed(items: &[DocumentedItem], others: &[DocumentedItem]) -> Vec<DocumentedItem> {
    let others: Vec<_> = others.iter().filter(|other| !other.doctests.is_empty()).collect();
    let is_changed = |item: &&DocumentedItem| {
        let other = others.iter().find(|other| other.id == item.id);
        item.doctests != other.map_or(&[][..], |other| &other.doctests)
    };
    items.iter().filter(is_changed).cloned().collect()
}

/// Whether `items` have a doctest that `others` lack.
fn has_other_doctest(items: &[DocumentedItem], others: &[DocumentedItem]) -> bool {
    let mut doctests = items.iter().flat_map(|item| &item.doctests);
    doctests.any(|doctest| others.iter().all(|other| !other.doctests.contains(doctest)))
}

fn replace_ranges(text: &str, mut replacements: Vec<(Range<usize>, &str)>) -> String {
    replacements.sort_by_key(|(range, _)| Reverse((range.start, range.end)));
    let mut text = text.to_owned();
    for (range, replacement) in replacements {
        text.replace_range(range, replacement);
    }
    text
}
