//! Lists the items of a Rust file that rustdoc searches for doctests, with their doc comments.

use std::collections::HashMap;
use std::ops::Range;

use tree_sitter::{Node, Tree};

use super::markdown;
use crate::syntax::inline_tests::format_conditions;
use crate::syntax::rust_items::{is_comment, is_test_cfg, tokenize_attribute};
use crate::syntax::test_definition::TestDefinition;

/// The outer or the inner documentation of an item, which may be empty.
#[derive(Clone)]
pub struct DocumentedItem {
    /// Unique within the file, and the same in each version of it.
    pub id: String,
    /// The last component of the path that rustdoc reports, without generic arguments.
    pub name: String,
    /// The `cfg` attributes of the item and of those that enclose it.
    pub conditions: String,
    pub is_inner: bool,
    /// The range of each doc comment, including the whitespace after it.
    pub ranges: Vec<Range<usize>>,
    /// The text of `ranges`.
    pub comments: String,
    /// The offset at which the documentation starts, or would start.
    pub insert_offset: usize,
    pub doctests: Vec<TestDefinition>,
}

#[derive(Clone, Default)]
struct ItemPath {
    id: String,
    name: String,
    conditions: String,
}

struct ItemCollector<'a> {
    text: &'a str,
    items: Vec<DocumentedItem>,
    id_counts: HashMap<String, usize>,
}

pub fn list_items(path: &str, tree: &Tree, text: &str) -> Vec<DocumentedItem> {
    let mut collector = ItemCollector { text, items: Vec::new(), id_counts: HashMap::new() };
    let module = ItemPath { name: get_module_name(path).to_owned(), ..ItemPath::default() };
    let mut pending = vec![(tree.root_node(), module)];
    while let Some((body, path)) = pending.pop() {
        pending.extend(collector.add_body(body, path).into_iter().rev());
    }
    collector.items.sort_by_key(|item| item.insert_offset);
    collector.items
}

/// Returns the name of the module whose file is `path`. A crate's root has none.
fn get_module_name(path: &str) -> &str {
    let mut components = path.trim_end_matches(".rs").rsplit('/');
    match components.next() {
        None | Some("lib") => "",
        Some("mod") => components.next().unwrap_or_default(),
        Some(name) => name,
    }
}

impl ItemCollector<'_> {
    /// Adds the items directly in `body`, which belongs to the item at `path`. Returns their bodies.
    fn add_body<'tree>(
        &mut self,
        body: Node<'tree>,
        path: ItemPath,
    ) -> Vec<(Node<'tree>, ItemPath)> {
        let children: Vec<_> = body.named_children(&mut body.walk()).collect();
        let Some(path) = self.add_conditions(path, &children, "inner_attribute_item") else {
            return Vec::new();
        };
        let start = match body.kind() {
            "source_file" => children.first().filter(|first| first.kind() == "shebang").map_or(
                self.text.len() - self.text.trim_start_matches('\u{feff}').len(),
                Node::end_byte,
            ),
            _ => self.skip_whitespace(body.start_byte() + 1),
        };
        self.add_item(&path, &children, true, start);
        let groups = children.split_inclusive(|child| {
            !is_comment(child) && !matches!(child.kind(), "attribute_item" | "visibility_modifier")
        });
        let mut bodies = Vec::new();
        for (index, group) in groups.enumerate() {
            let Some(&node) = group.last() else { continue };
            let name = match body.kind() {
                "ordered_field_declaration_list" if !is_comment(&node) => Some(index.to_string()),
                _ => self.get_name(node, &path.name),
            };
            let Some(name) = name else { continue };
            let trait_name = self.get_field_text(node, "trait").unwrap_or_default();
            let id = format!("{}/{} {trait_name} {name}", path.id, node.kind());
            let name = name.split('<').next().and_then(|path| path.rsplit("::").next());
            let name = name.unwrap_or_default().to_owned();
            let path = ItemPath { id, name, conditions: path.conditions.clone() };
            let Some(path) = self.add_conditions(path, group, "attribute_item") else { continue };
            let first = group.iter().find(|child| !is_comment(child)).unwrap_or(&node);
            self.add_item(&path, group, false, first.start_byte());
            bodies.extend(node.child_by_field_name("body").map(|body| (body, path)));
        }
        bodies
    }

    /// Adds the `cfg` attributes among `nodes`. Returns `None` for test code, which rustdoc omits.
    fn add_conditions(&self, mut path: ItemPath, nodes: &[Node], kind: &str) -> Option<ItemPath> {
        let attributes = nodes.iter().filter(|node| node.kind() == kind);
        let attributes = attributes.map(|node| tokenize_attribute(*node, self.text));
        let is_cfg = |tokens: &Vec<String>| tokens.first().is_some_and(|name| name == "cfg");
        let attributes: Vec<_> = attributes.filter(is_cfg).collect();
        path.conditions += &format_conditions(&attributes, false);
        (!attributes.iter().any(|tokens| is_test_cfg(tokens))).then_some(path)
    }

    /// Adds an item with the inner or outer doc comments among `nodes`.
    fn add_item(&mut self, path: &ItemPath, nodes: &[Node], is_inner: bool, start: usize) {
        let marker = if is_inner { "inner" } else { "outer" };
        let comments = nodes
            .iter()
            .filter(|node| is_comment(node) && node.child_by_field_name(marker).is_some());
        let ranges: Vec<_> =
            comments.map(|node| node.start_byte()..self.skip_whitespace(node.end_byte())).collect();
        let comments: Vec<_> = ranges.iter().map(|range| &self.text[range.clone()]).collect();
        let to_definition = |code: String| TestDefinition {
            containers: Vec::new(),
            name: Some(format!("{} (doctest)", path.name)),
            digest: blake3::hash((path.conditions.clone() + &code).as_bytes()).to_string(),
        };
        // A line comment at the end of the file must not absorb the code that follows a copy of it.
        let is_unterminated = comments.last().is_some_and(|last| !last.contains('\n'));
        let id = format!("{} {marker} {}", path.id, path.conditions);
        let count = self.id_counts.entry(id.clone()).and_modify(|count| *count += 1).or_default();
        self.items.push(DocumentedItem {
            id: format!("{id} {count}"),
            name: path.name.clone(),
            conditions: path.conditions.clone(),
            is_inner,
            comments: comments.concat() + if is_unterminated { "\n" } else { "" },
            insert_offset: ranges.first().map_or(start, |first| first.start),
            doctests: markdown::list_rust_blocks(&comments)
                .into_iter()
                .map(to_definition)
                .collect(),
            ranges,
        });
    }

    /// Returns `None` if `node` is not an item. rustdoc names an unnamed item after its parent.
    fn get_name(&self, node: Node, parent_name: &str) -> Option<String> {
        let find_name =
            |node| ["alias", "name"].iter().find_map(|field| self.get_field_text(node, field));
        match node.kind() {
            "impl_item" => self.get_field_text(node, "type"),
            "foreign_mod_item" => Some(parent_name.to_owned()),
            "use_declaration" => {
                let name = node.child_by_field_name("argument").and_then(find_name);
                Some(name.unwrap_or_else(|| parent_name.to_owned()))
            }
            "associated_type"
            | "enum_variant"
            | "extern_crate_declaration"
            | "field_declaration"
            | "macro_definition" => find_name(node),
            kind if kind.ends_with("_item") => find_name(node),
            _ => None,
        }
    }

    /// Omits whitespace, as rustdoc does.
    fn get_field_text(&self, node: Node, field: &str) -> Option<String> {
        Some(self.text[node.child_by_field_name(field)?.byte_range()].split_whitespace().collect())
    }

    fn skip_whitespace(&self, offset: usize) -> usize {
        self.text.len() - self.text.get(offset..).unwrap_or_default().trim_start().len()
    }
}
