//! Lists the functions, types and other named items that a source file defines, for each language.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use DefinitionKind::{Function, Impl, Macro, Module, Type, Variable};

/// A syntax tree uses about 50 times the memory of its text.
const MAX_PARSED_BYTES: usize = 1 << 20;
/// Far more progress reports than valid source of `MAX_PARSED_BYTES` causes. Unlike a timeout, a
/// count gives the same result on every machine.
const MAX_PARSER_REPORTS: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Empty for [`DefinitionKind::Lines`].
    pub name: String,
    pub kind: DefinitionKind,
    /// 1-based.
    pub start_line: usize,
    /// Inclusive.
    pub end_line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DefinitionKind {
    Function,
    Type,
    Impl,
    Module,
    Variable,
    Macro,
    /// An unnamed range of lines.
    Lines,
}

/// Lists the definitions in `text` in source order, so each precedes those nested in it. Omits
/// local variables. Returns an empty list for an unsupported language.
pub fn list_definitions(path: &str, text: &str) -> Vec<Definition> {
    let Some(language) = Language::from_path(path) else { return Vec::new() };
    let Some(tree) = parse_source(language, text) else { return Vec::new() };
    let mut definitions = Vec::new();
    let mut scope_end = 0;
    let mut cursor = tree.walk();
    loop {
        let node = cursor.node();
        let in_scope = node.start_byte() < scope_end;
        if let Some((kind, name)) = language.match_definition(node)
            && !(in_scope && kind == Variable)
            && let Some(name) = text.get(name.byte_range()).filter(|name| !name.is_empty())
        {
            definitions.push(create_definition(kind, name, node));
        }
        if !in_scope && is_local_scope(node) {
            scope_end = node.end_byte();
        }
        // Most nodes are inside one-line statements, which contain no definitions worth listing.
        let skip_children = in_scope && node.start_position().row == node.end_position().row;
        if !skip_children && cursor.goto_first_child() {
            continue;
        }
        while !cursor.goto_next_sibling() {
            if !cursor.goto_parent() {
                return definitions;
            }
        }
    }
}

/// Whether `line`, directly above a definition, belongs to it as a comment or an attribute.
pub fn is_preamble(line: &str) -> bool {
    line.trim_start().starts_with(['/', '*', '#', '@'])
}

/// Returns `None` if `text` exceeds the parser's limits.
pub fn parse_source(language: Language, text: &str) -> Option<Tree> {
    if text.len() > MAX_PARSED_BYTES {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&language.to_grammar()).ok()?;
    let mut report_count = 0;
    let mut check_progress = |_: &ParseState| {
        report_count += 1;
        match report_count {
            ..=MAX_PARSER_REPORTS => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        }
    };
    let mut read_text = |offset: usize, _| text.as_bytes().get(offset..).unwrap_or_default();
    let options = ParseOptions::new().progress_callback(&mut check_progress);
    parser.parse_with_options(&mut read_text, None, Some(options))
}

/// Whether the variables inside `node` are local.
fn is_local_scope(node: Node<'_>) -> bool {
    matches!(node.kind(), "block" | "statement_block" | "compound_statement")
}

fn create_definition(kind: DefinitionKind, name: &str, node: Node<'_>) -> Definition {
    let (start, end) = (node.start_position(), node.end_position());
    // A node that includes its trailing newline ends at the start of the next line.
    let end_line = if end.column == 0 { end.row.max(start.row + 1) } else { end.row + 1 };
    Definition { name: name.to_owned(), kind, start_line: start.row + 1, end_line }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    Go,
    JavaScript,
    TypeScript,
    Tsx,
    Java,
    C,
    Cpp,
}

impl Language {
    pub fn from_path(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "rs" => Self::Rust,
            "py" | "pyi" => Self::Python,
            "go" => Self::Go,
            "js" | "jsx" | "mjs" | "cjs" => Self::JavaScript,
            "ts" | "mts" | "cts" => Self::TypeScript,
            "tsx" => Self::Tsx,
            "java" => Self::Java,
            "c" => Self::C,
            // A `.h` file may be C or C++, and the C++ grammar parses both.
            "h" | "cc" | "cpp" | "cxx" | "hh" | "hpp" | "hxx" => Self::Cpp,
            _ => return None,
        })
    }

    pub fn to_grammar(self) -> tree_sitter::Language {
        match self {
            Self::Rust => tree_sitter_rust::LANGUAGE,
            Self::Python => tree_sitter_python::LANGUAGE,
            Self::Go => tree_sitter_go::LANGUAGE,
            Self::JavaScript => tree_sitter_javascript::LANGUAGE,
            Self::TypeScript => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
            Self::Tsx => tree_sitter_typescript::LANGUAGE_TSX,
            Self::Java => tree_sitter_java::LANGUAGE,
            Self::C => tree_sitter_c::LANGUAGE,
            Self::Cpp => tree_sitter_cpp::LANGUAGE,
        }
        .into()
    }

    fn match_definition(self, node: Node<'_>) -> DefinitionMatch<'_> {
        match self {
            Self::Rust => match_rust(node),
            Self::Python => match_python(node),
            Self::Go => match_go(node),
            Self::JavaScript | Self::TypeScript | Self::Tsx => match_javascript(node),
            Self::Java => match_java(node),
            Self::C | Self::Cpp => match_c(node),
        }
    }
}

/// The kind that a node defines, and the node that contains its name.
type DefinitionMatch<'tree> = Option<(DefinitionKind, Node<'tree>)>;

fn match_name_field(kind: DefinitionKind, node: Node<'_>) -> DefinitionMatch<'_> {
    Some((kind, node.child_by_field_name("name")?))
}

fn match_rust(node: Node<'_>) -> DefinitionMatch<'_> {
    let kind = match node.kind() {
        "function_item" | "function_signature_item" => Function,
        "struct_item" | "enum_item" | "union_item" | "type_item" | "trait_item" => Type,
        "const_item" | "static_item" => Variable,
        "macro_definition" => Macro,
        "mod_item" if node.child_by_field_name("body").is_some() => Module,
        "impl_item" => {
            return Some((Impl, find_innermost_node(node.child_by_field_name("type")?, &["type"])));
        }
        _ => return None,
    };
    match_name_field(kind, node)
}

fn match_python(node: Node<'_>) -> DefinitionMatch<'_> {
    match node.kind() {
        "function_definition" => match_name_field(Function, node),
        "class_definition" => match_name_field(Type, node),
        "assignment" => {
            let name = node.child_by_field_name("left")?;
            (name.kind() == "identifier").then_some((Variable, name))
        }
        _ => None,
    }
}

fn match_go(node: Node<'_>) -> DefinitionMatch<'_> {
    let kind = match node.kind() {
        "function_declaration" | "method_declaration" | "method_elem" => Function,
        "type_spec" | "type_alias" => Type,
        "const_spec" | "var_spec" => Variable,
        _ => return None,
    };
    match_name_field(kind, node)
}

fn match_javascript(node: Node<'_>) -> DefinitionMatch<'_> {
    let kind = match node.kind() {
        "function_declaration"
        | "generator_function_declaration"
        | "function_signature"
        | "method_definition"
        | "method_signature"
        | "abstract_method_signature" => Function,
        "class_declaration"
        | "abstract_class_declaration"
        | "interface_declaration"
        | "enum_declaration"
        | "type_alias_declaration" => Type,
        "internal_module" => Module,
        "variable_declarator" => return match_javascript_variable(node),
        "assignment_expression" => return match_bound_function(node, "left", "right"),
        "pair" => return match_bound_function(node, "key", "value"),
        "field_definition" => return match_bound_function(node, "property", "value"),
        "public_field_definition" => return match_bound_function(node, "name", "value"),
        _ => return None,
    };
    match_name_field(kind, node)
}

fn match_javascript_variable(node: Node<'_>) -> DefinitionMatch<'_> {
    match_bound_function(node, "name", "value").or_else(|| {
        let name = node.child_by_field_name("name")?;
        // Most calls here are `require(…)`, which imports a definition from another file.
        let is_call = node.child_by_field_name("value")?.kind() == "call_expression";
        (name.kind() == "identifier" && !is_call).then_some((Variable, name))
    })
}

/// Matches a function expression that is named by its assignment target.
fn match_bound_function<'tree>(
    node: Node<'tree>,
    name_field: &str,
    value_field: &str,
) -> DefinitionMatch<'tree> {
    let is_function = matches!(
        node.child_by_field_name(value_field)?.kind(),
        "arrow_function" | "function_expression" | "generator_function"
    );
    let name = find_innermost_node(node.child_by_field_name(name_field)?, &["property"]);
    (is_function && name.kind().ends_with("identifier")).then_some((Function, name))
}

fn match_java(node: Node<'_>) -> DefinitionMatch<'_> {
    match node.kind() {
        "method_declaration" | "constructor_declaration" => match_name_field(Function, node),
        "class_declaration"
        | "interface_declaration"
        | "enum_declaration"
        | "record_declaration"
        | "annotation_type_declaration" => match_name_field(Type, node),
        _ => None,
    }
}

fn match_c(node: Node<'_>) -> DefinitionMatch<'_> {
    match node.kind() {
        "function_definition" => Some((Function, find_declarator_name(node)?)),
        "type_definition" => Some((Type, find_declarator_name(node)?)),
        "struct_specifier" | "union_specifier" | "enum_specifier" | "class_specifier" => {
            node.child_by_field_name("body").and_then(|_| match_name_field(Type, node))
        }
        "alias_declaration" => match_name_field(Type, node),
        "namespace_definition" => match_name_field(Module, node),
        "preproc_def" | "preproc_function_def" => match_name_field(Macro, node),
        _ => None,
    }
}

/// Returns the name inside a C declarator, skipping pointers, parentheses and qualifiers.
fn find_declarator_name(node: Node<'_>) -> Option<Node<'_>> {
    let mut name = node.child_by_field_name("declarator")?;
    loop {
        name = find_innermost_node(name, &["declarator", "name"]);
        if !name.kind().ends_with("declarator") {
            return Some(name);
        }
        name = name.named_child(0)?;
    }
}

fn find_innermost_node<'tree>(mut node: Node<'tree>, fields: &[&str]) -> Node<'tree> {
    while let Some(inner) = fields.iter().find_map(|field| node.child_by_field_name(field)) {
        node = inner;
    }
    node
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_outline(path: &str, text: &str) -> String {
        let entries = list_definitions(path, text).into_iter().map(|definition| {
            let Definition { kind, name, start_line, end_line } = definition;
            format!("{kind} {name} {start_line}-{end_line}")
        });
        entries.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn definitions_cover_rust() {
        let text = "mod a;\nconst N: u8 = 1;\nstruct S<T>(T);\nimpl<T> Clone for S<T> {\n  fn clone(&self) {\n  }\n}\n";
        let expected = "variable N 2-2, type S 3-3, impl S 4-7, function clone 5-6";
        assert_eq!(format_outline("a.rs", text), expected);
    }

    #[test]
    fn definitions_cover_python() {
        let text = "LIMIT = 3\nclass A:\n    @property\n    def f(self):\n        local = 1\n    def g(self): pass\n";
        let expected = "variable LIMIT 1-1, type A 2-6, function f 4-5, function g 6-6";
        assert_eq!(format_outline("a.py", text), expected);
    }

    #[test]
    fn definitions_include_single_line_method() {
        let text = "class A:\n    def f(self): pass\n";
        assert_eq!(format_outline("a.py", text), "type A 1-2, function f 2-2");
    }

    #[test]
    fn definitions_cover_go() {
        let text = "package a\ntype T struct{}\nfunc (t *T) Run() {\n\tvar x = 1\n}\n";
        assert_eq!(format_outline("a.go", text), "type T 2-2, function Run 3-5");
    }

    #[test]
    fn definitions_cover_javascript() {
        let text = "const fs = require('fs')\nconst add = () => 1\nReply.prototype.send = function () {\n}\nclass A { run() {} }\n";
        let expected = "function add 2-2, function send 3-4, type A 5-5, function run 5-5";
        assert_eq!(format_outline("a.js", text), expected);
    }

    #[test]
    fn definitions_cover_typescript() {
        let text = "export interface I {\n  go(): void\n}\nexport const View = () => <p/>\n";
        assert_eq!(format_outline("a.tsx", text), "type I 1-3, function go 2-2, function View 4-4");
        assert_eq!(format_outline("a.ts", "type Id = string\n"), "type Id 1-1");
    }

    #[test]
    fn definitions_cover_java() {
        let text = "class A {\n  A() {}\n  int size() { return 0; }\n}\n";
        assert_eq!(format_outline("A.java", text), "type A 1-4, function A 2-2, function size 3-3");
    }

    #[test]
    fn definitions_cover_c_and_cpp() {
        let text =
            "#define MAX 3\ntypedef int (*hook)(void);\nstatic char *name(struct s *it) {\n}\n";
        assert_eq!(format_outline("a.c", text), "macro MAX 1-1, type hook 2-2, function name 3-4");
        let text = "namespace n {\nclass A {};\nint &A::get() {}\n}\n";
        assert_eq!(format_outline("a.cpp", text), "module n 1-4, type A 2-2, function get 3-3");
    }

    #[test]
    fn definitions_ignore_bom_and_crlf() {
        let text = "def f():\n    pass\n\ndef g():\n    pass\n";
        let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(format_outline("a.py", &windows_text), "function f 1-2, function g 4-5");
    }

    #[test]
    fn definitions_tolerate_invalid_and_unknown_files() {
        assert_eq!(format_outline("a.rs", "fn good() {}\nfn bad( {{{"), "function good 1-1");
        assert_eq!(format_outline("a.txt", "fn good() {}"), "");
    }
}
