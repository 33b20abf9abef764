//! Splits a Rust file into items, losslessly. Each item's tokens are normalized, so that they do
//! not depend on anything that rustfmt may add, remove or reorder.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

use super::Language;

/// The body of a file, a module, an `impl` or a trait: `items`, followed by the text in `tail`.
#[derive(Default)]
pub struct ItemBlock<'a> {
    /// The tokens inside each `#![…]`.
    pub attributes: Vec<Vec<String>>,
    pub items: Vec<RustItem<'a>>,
    pub tail: &'a str,
}

/// An item with its attributes and comments, a standalone comment, or an inner attribute.
pub struct RustItem<'a> {
    kind: String,
    /// Empty for a comment or an inner attribute.
    pub name: String,
    /// Starts at the end of the previous item.
    pub text: &'a str,
    /// The tokens inside each `#[…]`.
    pub attributes: Vec<Vec<String>>,
    pub tokens: Vec<String>,
    pub body: Option<ItemBlock<'a>>,
    /// `text` up to and including the brace that opens `body`.
    pub head: &'a str,
}

impl<'a> ItemBlock<'a> {
    pub fn parse(source: &'a str) -> Self {
        let mut parser = Parser::new();
        parser.set_language(&Language::Rust.to_grammar()).expect("a compatible grammar");
        let tree = parser.parse(source, None).expect("parsing is never cancelled");
        Self::from_tree(&tree, source)
    }

    pub fn from_tree(tree: &Tree, source: &'a str) -> Self {
        Self::from_node(tree.root_node(), source, 0..source.len())
    }

    fn from_node(parent: Node, source: &'a str, range: Range<usize>) -> Self {
        let mut block = Self::default();
        let mut offset = range.start;
        let mut group = Vec::new();
        for node in parent.named_children(&mut parent.walk()) {
            group.push(node);
            if is_incomplete_item(&group, source) {
                continue;
            }
            if node.kind() == "inner_attribute_item" {
                block.attributes.push(tokenize_attribute(node, source));
            }
            let end = source[..node.end_byte()].trim_end().len().max(offset);
            block.items.push(RustItem::from_nodes(&group, source, offset..end));
            group.clear();
            offset = end;
        }
        block.tail = &source[offset..range.end.max(offset)];
        block
    }

    pub fn is_test_only(&self) -> bool {
        self.attributes.iter().any(|tokens| is_test_cfg(tokens))
    }
}

impl<'a> RustItem<'a> {
    fn from_nodes(nodes: &[Node], source: &'a str, range: Range<usize>) -> Self {
        let is_attribute = |node: &&Node| node.kind() == "attribute_item";
        let item = nodes.iter().find(|node| !is_attribute(node) && !is_comment(node));
        let item = *item.unwrap_or(&nodes[0]);
        let is_closed =
            |body: &Node| !body.children(&mut body.walk()).any(|node| node.is_missing());
        let body = item.child_by_field_name("body");
        let body = body.filter(|body| body.kind() == "declaration_list" && is_closed(body));
        let inner = body.map(|body| body.start_byte() + 1..body.end_byte() - 1);
        let attributes =
            nodes.iter().filter(is_attribute).map(|node| tokenize_attribute(*node, source));
        Self {
            kind: item.kind().to_owned(),
            name: get_item_name(item, source),
            attributes: attributes.collect(),
            tokens: tokenize(nodes, source),
            head: inner.as_ref().map_or("", |inner| &source[range.start..inner.start]),
            body: body.zip(inner).map(|(body, inner)| ItemBlock::from_node(body, source, inner)),
            text: &source[range],
        }
    }

    pub fn is_module(&self) -> bool {
        self.kind == "mod_item"
    }

    /// Whether Rust requires this to precede every item of its block.
    pub fn is_preamble(&self) -> bool {
        let text = self.text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        self.kind == "inner_attribute_item"
            || ["//!", "/*!", "#!"].iter().any(|prefix| text.starts_with(prefix))
    }

    /// Whether `self` and `other` are the same item in two versions of a file.
    pub fn is_version_of(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self.name == other.name
            && (!self.name.is_empty() || self.text.trim() == other.text.trim())
    }

    pub fn is_test_only(&self) -> bool {
        self.attributes.iter().any(|tokens| is_test_cfg(tokens) || is_test_attribute(tokens))
            || self.body.as_ref().is_some_and(ItemBlock::is_test_only)
    }

    pub fn has_test_attribute(&self) -> bool {
        self.attributes.iter().any(|tokens| is_test_attribute(tokens))
    }

    /// In test code, a macro call is assumed to define tests, unless it declares a static.
    pub fn is_test(&self) -> bool {
        self.has_test_attribute()
            || matches!(self.kind.as_str(), "macro_invocation" | "expression_statement")
                && !self.tokens.windows(2).any(|pair| pair[0] != "'" && pair[1] == "static")
    }
}

/// Whether `group` is only the start of an item, such as its attributes.
fn is_incomplete_item(group: &[Node], source: &str) -> bool {
    group.last().is_some_and(|last| match last.kind() {
        "attribute_item" => true,
        // The grammar parses a macro call's semicolon as a separate statement.
        "macro_invocation" => {
            last.next_sibling().is_some_and(|next| next.kind() == "empty_statement")
        }
        _ => {
            is_comment(last) && (!group.iter().all(is_comment) || is_leading_comment(*last, source))
        }
    })
}

pub fn is_comment(node: &Node) -> bool {
    matches!(node.kind(), "line_comment" | "block_comment")
}

/// Whether `comment` documents the next item.
fn is_leading_comment(comment: Node, source: &str) -> bool {
    let end = source[..comment.end_byte()].trim_end().len();
    let line_before = source[..comment.start_byte()].rsplit('\n').next().unwrap_or_default();
    let newlines = source[end..].chars().take_while(|c| c.is_whitespace()).filter(|c| *c == '\n');
    comment.child_by_field_name("outer").is_some()
        || comment.child_by_field_name("inner").is_none()
            && line_before.trim().is_empty()
            && newlines.count() < 2
}

pub fn tokenize_attribute(node: Node, source: &str) -> Vec<String> {
    let children: Vec<_> = node.named_children(&mut node.walk()).collect();
    tokenize(&children, source)
}

fn get_item_name(item: Node, source: &str) -> String {
    if let Some(name) = item.child_by_field_name("name") {
        return source[name.byte_range()].to_owned();
    }
    if item.kind() == "inner_attribute_item" || item.kind() == "empty_statement" {
        return String::new();
    }
    let tokens = tokenize(&[item], source);
    let skip_to = |marker: &'static str| tokens.iter().skip_while(move |token| *token != marker);
    let is_word = |token: &&String| token.starts_with(|c: char| c.is_alphabetic() || c == '_');
    match item.kind() {
        // A macro usually defines a function written inside it, or its first argument.
        "macro_invocation" | "expression_statement" => {
            let name = skip_to("fn").nth(1).filter(is_word).or_else(|| skip_to("!").find(is_word));
            name.or(tokens.first()).cloned().unwrap_or_default()
        }
        "use_declaration" => join_tokens(tokens.iter().take_while(|token| *token != ";")),
        _ => join_tokens(tokens.iter().take_while(|token| *token != "{" && *token != "where")),
    }
}

pub fn join_tokens<'a>(tokens: impl Iterator<Item = &'a String>) -> String {
    tokens.fold(String::new(), |text, token| {
        let needs_space =
            text.ends_with(|c| is_word_char(c) || c == ',') && token.starts_with(is_word_char);
        text + if needs_space { " " } else { "" } + token
    })
}

/// Whether `tokens` is a `cfg` attribute that is true only in test builds.
pub fn is_test_cfg(tokens: &[String]) -> bool {
    fn is_test_predicate(predicate: &[String]) -> bool {
        match predicate {
            [word] => word == "test",
            [operator, _, inner @ .., _] => {
                let mut operands = split_top_level(inner, ",").into_iter();
                match operator.as_str() {
                    "all" => operands.any(is_test_predicate),
                    "any" => operands.all(is_test_predicate),
                    _ => false,
                }
            }
            _ => false,
        }
    }
    matches!(tokens, [cfg, _, inner @ .., _] if cfg == "cfg" && is_test_predicate(inner))
}

/// Matches `#[test]`, `#[tokio::test(…)]`, `#[rstest]`, `#[test_case(…)]` and similar attributes.
fn is_test_attribute(tokens: &[String]) -> bool {
    let path = tokens.iter().take_while(|token| !matches!(token.as_str(), "(" | "="));
    path.last().is_some_and(|name| {
        matches!(name.as_str(), "test" | "rstest" | "proptest" | "quickcheck" | "test_case")
            || name.ends_with("_test")
    })
}

/// Returns the normalized tokens of `nodes`, which are siblings in the syntax tree of `source`.
pub fn tokenize(nodes: &[Node], source: &str) -> Vec<String> {
    let mut opaque = Vec::new();
    let mut tokens = Vec::new();
    for node in nodes {
        find_opaque_ranges(*node, &mut opaque);
        // Splits the source text between opaque ranges, to include tokens that the grammar skips.
        let mut offset = node.start_byte();
        for (range, is_literal) in opaque.drain(..) {
            split_tokens(&source[offset..range.start], &mut tokens);
            offset = range.end;
            tokens.extend(is_literal.then(|| source[range].replace("\r\n", "\n")));
        }
        split_tokens(&source[offset..node.end_byte()], &mut tokens);
    }
    normalize_tokens(tokens)
}

/// Finds comments and literals, which must not be split. The flag is `true` for a literal.
fn find_opaque_ranges(node: Node, ranges: &mut Vec<(Range<usize>, bool)>) {
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        match node.kind() {
            "line_comment" | "block_comment" => ranges.push((node.byte_range(), false)),
            "string_literal" | "raw_string_literal" | "char_literal" => {
                ranges.push((node.byte_range(), true));
            }
            _ => pending.extend(node.children(&mut node.walk())),
        }
    }
    ranges.sort_by_key(|(range, _)| range.start);
}

pub fn is_word_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Splits `text` into words and single punctuation characters.
fn split_tokens(text: &str, tokens: &mut Vec<String>) {
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let end = rest.find(|c| !is_word_char(c)).unwrap_or(rest.len()).max(first.len_utf8());
        tokens.push(rest[..end].to_owned());
        rest = rest[end..].trim_start();
    }
}

/// Rewrites each bracketed group as it closes, innermost first.
fn normalize_tokens(tokens: Vec<String>) -> Vec<String> {
    let mut output: Vec<String> = Vec::new();
    let mut open_indices = Vec::new();
    for token in tokens {
        match token.as_str() {
            "," if ends_with(&output, &[","]) => continue,
            ">" => drop(output.pop_if(|last| last == ",")),
            "(" | "[" | "{" => {
                output.pop_if(|last| last == "," && token == "{");
                open_indices.push(output.len());
            }
            ")" | "]" | "}" => {
                output.pop_if(|last| last == ",");
                if let Some(start) = open_indices.pop().filter(|_| token == "}") {
                    let inner = output.drain(start..).skip(1).collect();
                    close_braces(&mut output, inner);
                    continue;
                }
            }
            _ => {}
        }
        output.push(token);
    }
    output.dedup_by(|token, previous| token == "," && previous == "}");
    output
}

/// Appends `inner` in braces, without the braces or the last `;` if rustfmt may add or remove them.
/// Sorts the entries of a `use` list.
fn close_braces(output: &mut Vec<String>, mut inner: Vec<String>) {
    let last_statement = split_top_level(&inner, ";").into_iter().rev().nth(1).unwrap_or_default();
    let is_jump = |token: &String| matches!(token.as_str(), "return" | "break" | "continue");
    if last_statement.iter().any(is_jump) {
        inner.pop_if(|last| last == ";");
    }
    let is_arm = ends_with(output, &["=", ">"]);
    let is_redundant = if ends_with(output, &[":", ":"]) {
        let mut imports = split_top_level(&inner, ",");
        imports.sort();
        let is_single = imports.len() == 1;
        inner = imports.join(&",".to_owned());
        is_single
    } else {
        (is_arm || ends_with(output, &["|"])) && split_top_level(&inner, ";").len() == 1
    };
    if !is_redundant || inner.is_empty() {
        output.push("{".to_owned());
        output.append(&mut inner);
        output.push("}".to_owned());
        return;
    }
    output.append(&mut inner);
    output.extend(is_arm.then(|| ",".to_owned()));
}

/// Splits `tokens` at each `separator` that is outside all brackets.
fn split_top_level<'a>(tokens: &'a [String], separator: &str) -> Vec<&'a [String]> {
    let mut depth = 0;
    let is_boundary = |token: &String| {
        depth += i32::from(matches!(token.as_str(), "(" | "[" | "{"));
        depth -= i32::from(matches!(token.as_str(), ")" | "]" | "}"));
        depth == 0 && token == separator
    };
    tokens.split(is_boundary).collect()
}

fn ends_with(tokens: &[String], suffix: &[&str]) -> bool {
    tokens.len().checked_sub(suffix.len()).is_some_and(|start| tokens[start..] == *suffix)
}
