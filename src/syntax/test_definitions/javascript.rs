//! Recognizes the test and suite calls of Jest, Vitest, Mocha and `node:test`.

use tree_sitter::Node;

use super::{NodeRole, Scope, get_field_text, get_text, list_children};

const TEST_FUNCTIONS: &[&str] = &["test", "it", "specify", "xtest", "xit", "xspecify", "fit"];
const SUITE_FUNCTIONS: &[&str] =
    &["describe", "suite", "context", "xdescribe", "xcontext", "fdescribe"];
/// The modifiers that take a table, and whose test name is a format string.
const TABLE_MODIFIERS: &[&str] = &["each", "for"];
const OTHER_MODIFIERS: &[&str] = &[
    "concurrent",
    "expectFailure",
    "failing",
    "fails",
    "only",
    "runIf",
    "sequential",
    "serial",
    "shuffle",
    "skip",
    "skipIf",
    "todo",
];

pub fn classify_node<'tree>(node: Node<'tree>, text: &str) -> Option<NodeRole<'tree>> {
    let field = match node.kind() {
        "call_expression" => return classify_call(node, text),
        "if_statement" | "for_statement" => "condition",
        "for_in_statement" => "right",
        _ => return None,
    };
    Some(NodeRole::from_conditions(node.child_by_field_name(field)))
}

fn classify_call<'tree>(call: Node<'tree>, text: &str) -> Option<NodeRole<'tree>> {
    let callee = call.child_by_field_name("function")?;
    if get_field_text(callee, "property", text) == Some("forEach") {
        return Some(NodeRole::from_conditions([callee]));
    }
    let path = list_callee_names(callee, text)?;
    let is_modifier = |name| TABLE_MODIFIERS.contains(name) || OTHER_MODIFIERS.contains(name);
    let functions: Vec<_> = path.iter().filter(|name| !is_modifier(name)).collect();
    // `node:test` also exports its functions as properties of `test`.
    let ([function] | [&"test", function]) = functions[..] else { return None };
    let is_test = TEST_FUNCTIONS.contains(function);
    if !is_test && !SUITE_FUNCTIONS.contains(function) || is_modifier(path.first()?) {
        return None;
    }
    let mut arguments = list_children(call.child_by_field_name("arguments")?);
    arguments.retain(|argument| !argument.is_extra());
    let has_table = path.iter().any(|name| TABLE_MODIFIERS.contains(name));
    let name = decode_string(*arguments.first()?, text)
        .filter(|name| !(has_table && name.contains(['%', '$'])));
    if is_test {
        return Some(NodeRole::from_test_name(name));
    }
    let options = arguments.into_iter().filter(|argument| argument.kind() == "object");
    Some(NodeRole::Scope(Scope { name, conditions: options.chain([callee]).collect() }))
}

/// Returns `["test", "skip", "each"]` for `test.skip.each(table)`.
fn list_callee_names<'a>(mut callee: Node, text: &'a str) -> Option<Vec<&'a str>> {
    let mut names = Vec::new();
    while callee.kind() != "identifier" {
        names.extend(get_field_text(callee, "property", text));
        callee = match callee.kind() {
            "member_expression" => callee.child_by_field_name("object")?,
            "call_expression" => callee.child_by_field_name("function")?,
            _ => return None,
        };
    }
    names.push(get_text(callee, text));
    names.reverse();
    Some(names)
}

/// Returns the run-time value of a string, or of a template without substitutions.
fn decode_string(literal: Node, text: &str) -> Option<String> {
    if !matches!(literal.kind(), "string" | "template_string") {
        return None;
    }
    // Two escape sequences may form a surrogate pair.
    let mut code_units = Vec::new();
    for part in list_children(literal) {
        let source = get_text(part, text);
        match part.kind() {
            "string_fragment" => code_units.extend(source.encode_utf16()),
            "escape_sequence" => code_units.extend(decode_escape(source.get(1..)?)?),
            _ => return None,
        }
    }
    String::from_utf16(&code_units).ok()
}

/// Returns the UTF-16 code units of the escape sequence that has `body` after its backslash.
fn decode_escape(body: &str) -> Option<Vec<u16>> {
    let code_point = match body.chars().next()? {
        'x' | 'u' => u32::from_str_radix(body[1..].trim_matches(['{', '}']), 16).ok()?,
        '0'..='7' => u32::from_str_radix(body, 8).ok()?,
        '\n' | '\r' | '\u{2028}' | '\u{2029}' => return Some(Vec::new()),
        'b' => 0x08,
        't' => 0x09,
        'n' => 0x0a,
        'v' => 0x0b,
        'f' => 0x0c,
        'r' => 0x0d,
        character => character.into(),
    };
    Some(match u16::try_from(code_point) {
        Ok(code_unit) => vec![code_unit],
        Err(_) => char::from_u32(code_point)?.encode_utf16(&mut [0; 2]).to_vec(),
    })
}
