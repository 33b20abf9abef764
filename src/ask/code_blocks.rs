//! Checks the syntax of the fenced code blocks in an answer.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};

use crate::knowledge::rules::is_valid_sql;
use crate::syntax::Language;

/// Returns one message per invalid code block. Blocks in an unknown language are skipped.
pub fn find_syntax_errors(answer: &str) -> Vec<String> {
    let mut errors = Vec::new();
    let mut events = Parser::new(answer).into_offset_iter();
    while let Some((event, block_range)) = events.next() {
        let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) = event else { continue };
        let content =
            events.by_ref().take_while(|(event, _)| *event != Event::End(TagEnd::CodeBlock));
        let code: String = content.map(|(_, range)| &answer[range]).collect();
        let language = info.split([' ', ',']).next().unwrap_or_default().to_lowercase();
        if check_syntax(&language, &code) == Some(false) {
            let line = answer[..block_range.start].matches('\n').count() + 1;
            errors.push(format!("the {language} code at line {line} has a syntax error"));
        }
    }
    errors
}

fn check_syntax(language: &str, code: &str) -> Option<bool> {
    let extension = match language {
        "sql" | "postgresql" | "mysql" => return Some(is_valid_sql(code)),
        "json" => return Some(serde_json::from_str::<serde::de::IgnoredAny>(code).is_ok()),
        "toml" => return Some(code.parse::<toml::Table>().is_ok()),
        "rust" => "rs",
        "python" => "py",
        "golang" => "go",
        "javascript" => "js",
        "typescript" => "ts",
        "c++" => "cpp",
        extension => extension,
    };
    let mut parser = tree_sitter::Parser::new();
    parser.set_language(&Language::from_path(&format!(".{extension}"))?.to_grammar()).ok()?;
    Some(!parser.parse(code, None)?.root_node().has_error())
}
