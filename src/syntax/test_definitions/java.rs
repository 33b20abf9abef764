//! Recognizes the annotated test methods of JUnit and TestNG.

use tree_sitter::Node;

use super::{NodeRole, Scope, get_field_text, list_children};

pub fn classify_node<'tree>(node: Node<'tree>, text: &str) -> Option<NodeRole<'tree>> {
    let get_name = || get_field_text(node, "name", text).map(str::to_owned);
    Some(match node.kind() {
        "class_declaration" | "interface_declaration" | "record_declaration" => {
            NodeRole::Scope(Scope { name: get_name(), conditions: list_annotations(node) })
        }
        "method_declaration" => {
            let annotations = list_annotations(node).into_iter();
            let mut names = annotations.filter_map(|child| get_field_text(child, "name", text));
            match names.any(is_test_annotation) {
                true => NodeRole::from_test_name(get_name()),
                false => NodeRole::Ignored,
            }
        }
        "field_declaration" | "constructor_declaration" | "import_declaration" => NodeRole::Ignored,
        _ => return None,
    })
}

fn list_annotations(declaration: Node<'_>) -> Vec<Node<'_>> {
    let modifiers = declaration.child(0).filter(|child| child.kind() == "modifiers");
    let children = modifiers.into_iter().flat_map(list_children);
    children.filter(|child| child.kind().ends_with("annotation")).collect()
}

fn is_test_annotation(qualified_name: &str) -> bool {
    match qualified_name.rsplit('.').next().unwrap_or_default() {
        "BeforeTest" | "AfterTest" => false,
        "TestFactory" | "TestTemplate" | "Theory" | "Property" => true,
        name => name.ends_with("Test"),
    }
}
