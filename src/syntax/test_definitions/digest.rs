//! Hashes syntax trees, omitting everything that a formatter may change.

use tree_sitter::Node;

use super::get_text;

/// Delimiters in the hashed bytes. UTF-8 text contains none of them.
const NODE_START: u8 = 0xfd;
const NODE_END: u8 = 0xfe;
const TOKEN_END: u8 = 0xff;

/// Comments are omitted, except those that are themselves in `nodes`.
pub fn compute_digest<'tree>(nodes: impl Iterator<Item = Node<'tree>>, text: &str) -> String {
    let mut serializer = Serializer { text, bytes: Vec::new(), offset: 0, has_comma: false };
    for node in nodes {
        match node.kind() {
            "comment" => serializer.write_token(get_text(node, text).trim_matches(['/', ' '])),
            _ => serializer.write_tree(node),
        }
    }
    blake3::hash(&serializer.bytes).to_string()
}

/// Writes the tokens and their nesting, which represents indentation and operator precedence.
struct Serializer<'a> {
    text: &'a str,
    bytes: Vec<u8>,
    /// The end of the last token in `text`.
    offset: usize,
    /// Whether a comma is pending. It is written only if it is not a trailing comma.
    has_comma: bool,
}

impl Serializer<'_> {
    fn write_tree(&mut self, root: Node) {
        self.offset = root.start_byte();
        let mut cursor = root.walk();
        let mut parent_kinds = Vec::new();
        loop {
            let node = cursor.node();
            let (kind, parent_kind) = (node.kind(), parent_kinds.last().copied().unwrap_or(""));
            self.write_hidden_token(node.start_byte());
            if node.is_extra() && !node.is_error() || is_docstring(node, kind) {
                self.offset = node.end_byte();
            } else if kind != "string_content"
                && !is_quoted(node, kind)
                && cursor.goto_first_child()
            {
                self.write_pending_comma();
                self.bytes.extend((!is_optional_node(kind)).then_some(NODE_START));
                parent_kinds.push(kind);
                continue;
            } else {
                self.write_leaf(node, kind, parent_kind);
            }
            while !cursor.goto_next_sibling() {
                let Some(kind) = parent_kinds.pop() else { return };
                cursor.goto_parent();
                self.write_hidden_token(cursor.node().end_byte());
                self.has_comma = false;
                self.bytes.extend((!is_optional_node(kind)).then_some(NODE_END));
            }
        }
    }

    fn write_leaf(&mut self, node: Node, kind: &str, parent_kind: &str) {
        let token = get_text(node, self.text);
        self.offset = node.end_byte();
        match kind {
            "," => {
                self.write_pending_comma();
                self.has_comma = true;
            }
            ")" | "]" | "}" | ">" | "(" => {
                self.has_comma = false;
                if !has_optional_parentheses(parent_kind) {
                    self.write_token(token);
                }
            }
            ";" if !parent_kind.starts_with("for_") => {}
            "string_start" | "string_end" => {
                self.write_token(&token.trim_end_matches(['"', '\'']).to_lowercase());
            }
            "string" | "string_content" => self.write_token(&normalize_quotes(token, kind)),
            "jsx_text" => token.split_whitespace().for_each(|word| self.write_token(word)),
            _ if !node.is_named() && token.trim().is_empty() => {}
            _ => self.write_token(token),
        }
    }

    /// Writes the text before `end` that has no node, such as Python's format specifiers.
    fn write_hidden_token(&mut self, end: usize) {
        let gap = self.text.get(self.offset..end).unwrap_or_default();
        let token = gap.trim_matches(|c: char| c.is_whitespace() || c == '\\');
        self.offset = self.offset.max(end);
        if !token.is_empty() {
            self.write_token(token);
        }
    }

    fn write_token(&mut self, token: &str) {
        self.write_pending_comma();
        self.bytes.extend(token.as_bytes());
        self.bytes.push(TOKEN_END);
    }

    fn write_pending_comma(&mut self) {
        self.bytes.extend(std::mem::take(&mut self.has_comma).then_some(b','));
    }
}

fn is_docstring(node: Node, kind: &str) -> bool {
    kind == "expression_statement"
        && node.child_count() == 1
        && node
            .child(0)
            .is_some_and(|child| child.kind() == "string" && !is_quoted(child, "string"))
}

/// Whether `node` is a JavaScript string. Those of Python start with a named node.
fn is_quoted(node: Node, kind: &str) -> bool {
    kind == "string" && node.child(0).is_some_and(|first| !first.is_named())
}

/// Whether a formatter may wrap the children of another node in a node of this `kind`.
fn is_optional_node(kind: &str) -> bool {
    matches!(kind, "parenthesized_expression" | "formal_parameters" | "required_parameter")
}

fn has_optional_parentheses(kind: &str) -> bool {
    is_optional_node(kind) || matches!(kind, "tuple" | "tuple_pattern" | "with_clause")
}

/// Returns the content of a string in double quotes, with its inner quotes unescaped.
fn normalize_quotes(token: &str, kind: &str) -> String {
    let content = if kind == "string" { token.get(1..token.len().saturating_sub(1)) } else { None };
    let parts = content.unwrap_or(token).split(r"\\");
    let parts: Vec<_> = parts.map(|part| part.replace(r"\'", "'").replace("\\\"", "\"")).collect();
    format!("\"{}\"", parts.join(r"\\"))
}
