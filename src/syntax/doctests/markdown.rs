//! Extracts the code blocks that rustdoc runs from an item's doc comments.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::syntax::definitions::{Language, parse_source};
use crate::syntax::rust_items::tokenize;

/// Returns the attributes and tokens of each block, independent of comments and formatting.
pub fn list_rust_blocks(comments: &[&str]) -> Vec<String> {
    if comments.is_empty() {
        return Vec::new();
    }
    let markdown = convert_to_markdown(comments);
    let mut blocks = Vec::new();
    let (mut info, mut code) = (None, String::new());
    for event in Parser::new_ext(&markdown, Options::ENABLE_FOOTNOTES) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(text))) => info = Some(text),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => info = Some("".into()),
            Event::Text(text) if info.is_some() => code += &text,
            Event::End(TagEnd::CodeBlock) => {
                let (info, code) = (info.take(), std::mem::take(&mut code));
                blocks.extend(info.and_then(|info| normalize_block(&info, &code)));
            }
            _ => {}
        }
    }
    blocks
}

/// Removes the comment markers and the common indentation.
fn convert_to_markdown(comments: &[&str]) -> String {
    let mut lines = Vec::new();
    for comment in comments {
        let content = comment[3..].trim_end();
        if comment.starts_with("//") {
            lines.push(content);
            continue;
        }
        let block_lines = content.trim_end_matches('/').trim_end_matches('*').trim_end().lines();
        let has_stars = block_lines.clone().skip(1).all(|line| strip_star(line).is_some());
        lines
            .extend(block_lines.map(|line| strip_star(line).filter(|_| has_stars).unwrap_or(line)));
    }
    let measure_indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let indents =
        lines.iter().filter(|line| !line.trim().is_empty()).map(|line| measure_indent(line));
    let indent = indents.min().unwrap_or(0);
    lines.iter().flat_map(|line| [line.get(indent..).unwrap_or_default(), "\n"]).collect()
}

fn strip_star(line: &str) -> Option<&str> {
    line.trim_start().strip_prefix('*')
}

/// Returns `None` if the block is empty, or if rustdoc does not run a block with this `info` string.
fn normalize_block(info: &str, code: &str) -> Option<String> {
    // Classes in braces and comments in parentheses do not affect the test.
    let attributes = info.split(['{', '}', '(', ')']).step_by(2);
    let attributes = attributes.flat_map(|part| part.split([',', ' ', '\t']));
    let mut attributes: Vec<_> = attributes.filter(|attribute| !attribute.is_empty()).collect();
    if !is_run_as_rust(&attributes) || code.trim().is_empty() {
        return None;
    }
    attributes.retain(|attribute| *attribute != "rust");
    let code = code.lines().flat_map(|line| [reveal_hidden_line(line), "\n"]).collect::<String>();
    let tokens = tokenize(&[parse_source(Language::Rust, &code)?.root_node()], &code);
    Some(format!("{attributes:?}{tokens:?}"))
}

/// An unknown attribute is a language, unless the block is also marked as Rust.
fn is_run_as_rust(attributes: &[&str]) -> bool {
    let is_rust_marker = |attribute: &&str| {
        ["should_panic", "no_run", "compile_fail", "test_harness", "standalone_crate"]
            .contains(attribute)
            || attribute.starts_with("ignore-")
    };
    let is_edition = |attribute: &&str| attribute.starts_with("edition");
    let first = attributes.iter().find(|attribute| !is_edition(attribute));
    !attributes.iter().any(|attribute| matches!(*attribute, "ignore" | "custom"))
        && (attributes.contains(&"rust") || first.is_none_or(is_rust_marker))
}

fn reveal_hidden_line(line: &str) -> &str {
    match line.trim() {
        "#" => "",
        trimmed => trimmed.strip_prefix("# ").unwrap_or(line),
    }
}
