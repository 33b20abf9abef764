//! Separates a Rust file's inline tests from its code, so that the tests can be frozen item by
//! item, or applied to the base without the change.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::rust_items::{ItemBlock, RustItem, join_tokens};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestItem {
    /// The module path and the name. Unique within the file.
    pub id: String,
    pub name: String,
    /// Whether this is a test case, rather than a helper or an import.
    pub is_test: bool,
    pub text: String,
    /// Covers the item's tokens and attributes, and the attributes of enclosing modules.
    /// Independent of comments and formatting.
    pub digest: String,
}

/// A `mod name;` declaration, whose code is in a separate file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleDeclaration {
    /// The module's file without the extension, which is also the directory of its submodules.
    pub path: PathBuf,
    /// The attributes that can disable or redirect the declaration, as source code.
    pub(super) conditions: String,
}

impl ModuleDeclaration {
    pub fn is_defined_in(&self, file: &Path) -> bool {
        file.with_extension("") == self.path || file == self.path.join("mod.rs")
    }

    /// Whether this declares the same module as `other`, in every configuration that `other` does.
    pub fn is_compiled_whenever(&self, other: &Self) -> bool {
        self == other || (self.path == other.path && self.conditions.is_empty())
    }
}

/// Lists the modules that `text`, the content of `file`, declares.
pub fn list_modules(file: &Path, text: &str) -> Vec<ModuleDeclaration> {
    if !text.contains("mod") {
        return Vec::new();
    }
    collect_modules(
        &ItemBlock::parse(text),
        &get_module_directory(file),
        &file.with_file_name(""),
        "",
    )
}

fn get_module_directory(file: &Path) -> PathBuf {
    let is_in = |name: &&str| file.parent().is_some_and(|parent| parent.ends_with(name));
    let is_binary = ["src/bin", "examples"].iter().any(is_in);
    match is_binary || ["lib.rs", "main.rs", "mod.rs"].iter().any(|name| file.ends_with(name)) {
        true => file.with_file_name(""),
        false => file.with_extension(""),
    }
}

/// The modules' files are in `directory`, and a `#[path]` attribute is relative to `path_base`.
fn collect_modules(
    block: &ItemBlock,
    directory: &Path,
    path_base: &Path,
    conditions: &str,
) -> Vec<ModuleDeclaration> {
    let conditions = format!("{conditions}{}", format_conditions(&block.attributes, true));
    let to_declarations = |item: &RustItem| {
        let mut attributes = item.attributes.clone();
        attributes.retain(|tokens| tokens.iter().any(|token| token == "cfg" || token == "path"));
        let conditions = format!("{conditions}{}", format_conditions(&attributes, false));
        let mut windows = attributes.iter().flat_map(|tokens| tokens.array_windows());
        let path = match windows.find(|[key, operator, _]| key == "path" && operator == "=") {
            Some([.., value]) => path_base.join(value.trim_matches('"')).with_extension(""),
            None => directory.join(item.name.trim_start_matches("r#")),
        };
        match &item.body {
            Some(body) => collect_modules(body, &path, &path, &conditions),
            None => vec![ModuleDeclaration { path, conditions }],
        }
    };
    block.items.iter().filter(|item| item.is_module()).flat_map(to_declarations).collect()
}

/// Lists the items that are compiled only for tests, in source order.
pub fn list_test_items(path: &str, text: &str) -> Vec<TestItem> {
    let mut items = Vec::new();
    if may_contain_tests(path, text) {
        collect_test_items(&ItemBlock::parse(text), "", "", false, &mut items);
    }
    let mut id_counts = HashMap::new();
    for item in &mut items {
        let count = id_counts.entry(item.id.clone()).and_modify(|count| *count += 1).or_insert(1);
        if *count > 1 {
            item.id = format!("{}#{count}", item.id);
        }
    }
    items
}

/// Combines the non-test code of `base` with the tests of `changed`.
pub fn splice_tests(base: &str, changed: &str) -> String {
    let (code, tests) = (ItemBlock::parse(base), ItemBlock::parse(changed));
    match (code.is_test_only(), tests.is_test_only()) {
        (_, true) => changed.to_owned(),
        (true, false) => merge_blocks(&EMPTY_BLOCK, &tests),
        (false, false) => merge_blocks(&code, &tests),
    }
}

pub fn strip_tests(path: &str, text: &str) -> String {
    if may_contain_tests(path, text) { splice_tests(text, "") } else { text.to_owned() }
}

fn may_contain_tests(path: &str, text: &str) -> bool {
    path.ends_with(".rs") && (text.contains("test") || text.contains("quickcheck"))
}

/// `conditions` contains the attributes of the enclosing blocks, which can disable `block`.
fn collect_test_items(
    block: &ItemBlock,
    path: &str,
    conditions: &str,
    in_test_block: bool,
    items: &mut Vec<TestItem>,
) {
    let conditions = format!("{conditions}{}", format_conditions(&block.attributes, true));
    let in_test_block = in_test_block || block.is_test_only();
    for item in block.items.iter().filter(|item| !item.name.is_empty()) {
        let is_test_code = in_test_block || item.is_test_only();
        match &item.body {
            Some(body) if item.is_module() || !is_test_code => {
                let conditions = conditions.clone() + &format_conditions(&item.attributes, false);
                let path = format!("{path}{}::", item.name);
                collect_test_items(body, &path, &conditions, is_test_code, items);
            }
            _ if is_test_code => items.push(create_test_item(item, path, &conditions)),
            _ => {}
        }
    }
}

/// Formats the attributes that may disable the enclosed code. An outer attribute may be a macro, so
/// all but the inert ones count. An inner attribute counts only if it contains `cfg`.
pub(super) fn format_conditions(attributes: &[Vec<String>], is_inner: bool) -> String {
    const INERT_ATTRIBUTES: &[&str] =
        &["allow", "deny", "doc", "expect", "forbid", "rustfmt", "warn"];
    let is_condition = |tokens: &&Vec<String>| {
        let name = tokens.first().map_or("", String::as_str);
        !INERT_ATTRIBUTES.contains(&name)
            && (!is_inner || tokens.iter().any(|token| token == "cfg"))
    };
    attributes
        .iter()
        .filter(is_condition)
        .map(|tokens| format!("#[{}]", join_tokens(tokens.iter())))
        .collect()
}

pub(super) fn compute_item_digest(item: &RustItem, conditions: &str) -> String {
    blake3::hash(format!("{conditions}{:?}", item.tokens).as_bytes()).to_string()
}

fn create_test_item(item: &RustItem, path: &str, conditions: &str) -> TestItem {
    TestItem {
        id: format!("{path}{}", item.name),
        name: item.name.clone(),
        is_test: item.is_test(),
        text: item.text.trim().to_owned(),
        digest: compute_item_digest(item, conditions),
    }
}

/// Preserves the position of each test among the items, because a macro must precede its uses.
fn merge_blocks(code: &ItemBlock, tests: &ItemBlock) -> String {
    let code_items: Vec<_> = code.items.iter().filter(|item| !item.is_test_only()).collect();
    let preamble_end =
        code_items.iter().rposition(|item| item.is_preamble()).map_or(0, |last| last + 1);
    let mut test_bodies = vec![None; code_items.len()];
    let mut inserted = vec![Vec::new(); code_items.len() + 1];
    let mut insert_index = preamble_end;
    for item in &tests.items {
        let is_counterpart =
            |&index: &usize| test_bodies[index].is_none() && code_items[index].is_version_of(item);
        if item.is_test_only() {
            inserted[insert_index].push(item.text.to_owned());
        } else if let Some(index) = (0..code_items.len()).find(is_counterpart) {
            test_bodies[index] = item.body.as_ref().or(Some(&EMPTY_BLOCK));
            insert_index = preamble_end.max(index + 1);
        } else {
            inserted[insert_index].extend(extract_tests(item));
        }
    }
    let mut text = String::new();
    for (index, tests) in inserted.iter().enumerate() {
        tests.iter().for_each(|test| append_item(&mut text, test));
        if let Some(item) = code_items.get(index) {
            append_item(&mut text, &insert_tests(item, test_bodies[index].unwrap_or(&EMPTY_BLOCK)));
        }
    }
    text + code.tail
}

static EMPTY_BLOCK: ItemBlock = ItemBlock { attributes: Vec::new(), items: Vec::new(), tail: "" };

fn insert_tests(item: &RustItem, tests: &ItemBlock) -> String {
    match &item.body {
        Some(body) => format!("{}{}}}", item.head, merge_blocks(body, tests)),
        None => item.text.to_owned(),
    }
}

/// Returns only the tests of a module or `impl` that the other version does not contain.
fn extract_tests(item: &RustItem) -> Option<String> {
    let tests = merge_blocks(&EMPTY_BLOCK, item.body.as_ref()?);
    (!tests.is_empty()).then(|| format!("{}{tests}\n}}", item.head))
}

fn append_item(text: &mut String, item: &str) {
    // A file's first item must not be appended to a line comment, or retain its byte order mark.
    if !text.is_empty() && !item.starts_with(['\n', '\r']) {
        let is_after_comment = text.rsplit('\n').next().is_some_and(|line| line.contains("//"));
        text.extend(is_after_comment.then_some('\n'));
    }
    text.push_str(if text.is_empty() { item } else { item.trim_start_matches('\u{feff}') });
}
