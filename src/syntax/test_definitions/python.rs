//! Recognizes the tests of pytest and unittest.

use tree_sitter::Node;

use super::{NodeRole, Scope, get_field_text, get_text, list_children};

pub fn classify_node<'tree>(node: Node<'tree>, text: &str) -> Option<NodeRole<'tree>> {
    Some(match node.kind() {
        "module" => NodeRole::from_conditions(list_marks(node, text)),
        "class_definition" => {
            let mut conditions = list_marks(node.child_by_field_name("body")?, text);
            conditions.extend(node.child_by_field_name("superclasses"));
            let name = get_field_text(node, "name", text).map(str::to_owned);
            NodeRole::Scope(Scope { name, conditions })
        }
        "decorated_definition" => {
            let mut decorators = list_children(node);
            decorators.retain(|child| child.kind() == "decorator");
            match decorators.iter().any(|decorator| is_fixture(get_text(*decorator, text))) {
                true => NodeRole::Ignored,
                false => NodeRole::from_conditions(decorators),
            }
        }
        "function_definition" => match get_field_text(node, "name", text)? {
            name if name.starts_with("test") => NodeRole::from_test_name(Some(name.to_owned())),
            _ => NodeRole::Ignored,
        },
        "if_statement" | "elif_clause" => {
            NodeRole::from_conditions(node.child_by_field_name("condition"))
        }
        "expression_statement" | "decorator" => NodeRole::Ignored,
        _ => return None,
    })
}

/// Lists the assignments in `block` that mark or disable all of its tests.
fn list_marks<'tree>(block: Node<'tree>, text: &str) -> Vec<Node<'tree>> {
    let is_mark = |statement: &Node| {
        let target = statement.child(0).and_then(|child| get_field_text(child, "left", text));
        matches!(target, Some("pytestmark" | "__test__"))
    };
    list_children(block).into_iter().filter(is_mark).collect()
}

fn is_fixture(decorator: &str) -> bool {
    decorator.split('(').next().is_some_and(|callee| callee.trim_end().ends_with("fixture"))
}
