//! Lists the test functions and then the doctests of a Rust file.

use tree_sitter::Tree;

use super::TestDefinition;
use crate::syntax::doctests::list_doctests;
use crate::syntax::inline_tests::{compute_item_digest, format_conditions};
use crate::syntax::rust_items::ItemBlock;

pub fn list_tests(path: &str, tree: &Tree, text: &str) -> Vec<TestDefinition> {
    let mut tests = Vec::new();
    collect_functions(&ItemBlock::from_tree(tree, text), &[], "", &mut tests);
    tests.extend(list_doctests(path, tree, text));
    tests
}

/// `conditions` contains the attributes of the enclosing `modules`, which can disable `block`.
fn collect_functions(
    block: &ItemBlock,
    modules: &[String],
    conditions: &str,
    tests: &mut Vec<TestDefinition>,
) {
    let conditions = format!("{conditions}{}", format_conditions(&block.attributes, true));
    for item in &block.items {
        match &item.body {
            Some(body) if item.is_module() => {
                let conditions = conditions.clone() + &format_conditions(&item.attributes, false);
                let modules = [modules, std::slice::from_ref(&item.name)].concat();
                collect_functions(body, &modules, &conditions, tests);
            }
            None if item.has_test_attribute() => tests.push(TestDefinition {
                containers: modules.to_vec(),
                name: Some(item.name.clone()),
                digest: compute_item_digest(item, &conditions),
            }),
            _ => {}
        }
    }
}
