//! Lists the tests that a source file defines, for each language.

mod digest;
mod go;
mod java;
mod javascript;
mod python;
mod rust;
#[cfg(test)]
mod tests;

use tree_sitter::{Node, Tree};

use super::definitions::{Language, parse_source};
pub use super::test_definition::TestDefinition;

/// Lists the tests in source order. Returns `None` if the file's language is not supported, or if
/// `text` exceeds the parser's limits.
pub fn list_test_definitions(path: &str, text: &str) -> Option<Vec<TestDefinition>> {
    let language = Language::from_path(path)?;
    let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let classify_node: Classifier = match language {
        Language::Rust => {
            return Some(rust::list_tests(path, &parse_source(language, text)?, text));
        }
        Language::Python => python::classify_node,
        Language::Go if !path.ends_with("_test.go") => return Some(Vec::new()),
        Language::Go => go::classify_node,
        Language::JavaScript | Language::TypeScript | Language::Tsx => javascript::classify_node,
        Language::Java => java::classify_node,
        Language::C | Language::Cpp => return None,
    };
    Some(collect_tests(&parse_source(language, text)?, text, classify_node))
}

/// Returns `None` for a node that only has to be searched for tests.
type Classifier = for<'tree> fn(Node<'tree>, &str) -> Option<NodeRole<'tree>>;

enum NodeRole<'tree> {
    /// `comments` are those that affect the test's outcome.
    Test {
        name: Option<String>,
        comments: Vec<Node<'tree>>,
    },
    Scope(Scope<'tree>),
    /// Contains no test.
    Ignored,
}

/// A node that may contain tests.
struct Scope<'tree> {
    name: Option<String>,
    /// The nodes that can disable or parametrize the tests.
    conditions: Vec<Node<'tree>>,
}

impl<'tree> NodeRole<'tree> {
    fn from_test_name(name: Option<String>) -> Self {
        Self::Test { name, comments: Vec::new() }
    }

    fn from_conditions(conditions: impl IntoIterator<Item = Node<'tree>>) -> Self {
        Self::Scope(Scope { name: None, conditions: conditions.into_iter().collect() })
    }
}

fn collect_tests(tree: &Tree, text: &str, classify_node: Classifier) -> Vec<TestDefinition> {
    let mut tests = Vec::new();
    // Each scope that encloses the cursor, with the offset at which it ends.
    let mut scopes: Vec<(usize, Scope)> = Vec::new();
    let mut cursor = tree.walk();
    loop {
        let node = cursor.node();
        while scopes.pop_if(|(end, _)| *end <= node.start_byte()).is_some() {}
        let role = classify_node(node, text);
        let may_contain_tests = matches!(role, None | Some(NodeRole::Scope(_)));
        match role {
            Some(NodeRole::Test { name, comments }) => {
                let conditions = scopes.iter().flat_map(|(_, scope)| &scope.conditions);
                let nodes = conditions.copied().chain([node]).chain(comments);
                tests.push(TestDefinition {
                    containers: scopes.iter().filter_map(|(_, scope)| scope.name.clone()).collect(),
                    name,
                    digest: digest::compute_digest(nodes, text),
                });
            }
            Some(NodeRole::Scope(scope)) => scopes.push((node.end_byte(), scope)),
            Some(NodeRole::Ignored) | None => {}
        }
        if may_contain_tests && cursor.goto_first_child() {
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return tests;
            }
        }
    }
}

fn get_text<'a>(node: Node, text: &'a str) -> &'a str {
    text.get(node.byte_range()).unwrap_or_default()
}

fn get_field_text<'a>(node: Node, field: &str, text: &'a str) -> Option<&'a str> {
    Some(get_text(node.child_by_field_name(field)?, text))
}

fn list_children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}
