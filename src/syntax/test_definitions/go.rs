//! Recognizes the functions that `go test` runs.

use tree_sitter::Node;

use super::{NodeRole, get_field_text, get_text, list_children};

pub fn classify_node<'tree>(node: Node<'tree>, text: &str) -> Option<NodeRole<'tree>> {
    Some(match node.kind() {
        "source_file" => {
            let is_constraint = |child: &Node| get_text(*child, text).starts_with("//go:build");
            NodeRole::from_conditions(list_children(node).into_iter().filter(is_constraint))
        }
        "function_declaration" => match_test(node, text).unwrap_or(NodeRole::Ignored),
        "ERROR" => return None,
        _ => NodeRole::Ignored,
    })
}

fn match_test<'tree>(function: Node<'tree>, text: &str) -> Option<NodeRole<'tree>> {
    let name = get_field_text(function, "name", text)?;
    let has_prefix = |prefix| {
        name.strip_prefix(prefix).is_some_and(|suffix| !suffix.starts_with(char::is_lowercase))
    };
    if has_prefix("Example") {
        // An example without an output comment is compiled, but does not run.
        let comments = list_output_comments(function, text);
        return (!comments.is_empty())
            .then(|| NodeRole::Test { name: Some(name.to_owned()), comments });
    }
    let is_test = has_prefix("Test") && name != "TestMain" || has_prefix("Fuzz");
    is_test.then(|| NodeRole::from_test_name(Some(name.to_owned())))
}

/// Lists the comment that starts the expected output, and all later comments in `function`.
fn list_output_comments<'tree>(function: Node<'tree>, text: &str) -> Vec<Node<'tree>> {
    let mut comments = Vec::new();
    let mut pending = vec![function];
    while let Some(node) = pending.pop() {
        comments.extend((node.kind() == "comment").then_some(node));
        pending.extend(list_children(node).into_iter().rev());
    }
    let starts_output = |comment: &Node| {
        let content = get_text(*comment, text).trim_start_matches(['/', '*']).to_lowercase();
        content.trim_start().trim_start_matches("unordered ").starts_with("output:")
    };
    comments.into_iter().skip_while(|comment| !starts_output(comment)).collect()
}
