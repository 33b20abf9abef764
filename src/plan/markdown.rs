//! Parses loosely formatted Markdown into a flat list of blocks.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use regex_lite::Regex;

use super::path_ref::{self, PathRef};
use super::{LETTER_RANGES, compile_regex};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TextSpan {
    Prose(String),
    Code(String),
}

impl TextSpan {
    pub fn as_code(&self) -> Option<&str> {
        match self {
            Self::Code(code) => Some(code),
            Self::Prose(_) => None,
        }
    }

    pub fn as_prose(&self) -> Option<&str> {
        match self {
            Self::Prose(prose) => Some(prose),
            Self::Code(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Heading(usize),
    Paragraph,
    /// A list item or table row; the outermost has depth 1.
    Item(usize),
    /// A fenced code block. It counts as content, but is not searched for citations.
    CodeBlock,
    /// A comment, front matter or a link URL, which rendered Markdown does not display.
    Hidden,
}

/// One heading, paragraph, list item or table row, as spans of prose and inline code.
#[derive(Clone, Debug)]
pub struct MarkdownBlock {
    pub kind: BlockKind,
    pub spans: Vec<TextSpan>,
    pub line: usize,
}

/// Matches line numbers after the closing backtick: `` `a.rs`:4 `` or `` `a.rs` (lines 4-9) ``.
static TRAILING_LINE_NUMBERS: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?i)^(?::|[ ,(]*(?:at |on )?(?:lines? |L))(\d+(?: ?(?:[-–—]|to) ?L?\d+)?)\b\)?")
});

impl MarkdownBlock {
    /// Collapses whitespace, and converts paths without backticks to code spans.
    pub fn from_spans(kind: BlockKind, spans: Vec<TextSpan>, line: usize) -> Self {
        let mut block = Self { kind, spans: Vec::new(), line };
        for span in spans {
            match span {
                TextSpan::Code(code) => block.spans.push(TextSpan::Code(code.trim().to_owned())),
                TextSpan::Prose(prose) => block.push_words(&prose),
            }
        }
        block.attach_line_numbers();
        if let Some(TextSpan::Prose(last)) = block.spans.last_mut() {
            last.truncate(last.trim_end().len());
        }
        block.spans.retain(|span| span.as_prose() != Some(""));
        block
    }

    pub fn to_text(&self) -> String {
        let spans = self.spans.iter();
        spans.map(|(TextSpan::Prose(text) | TextSpan::Code(text))| text.as_str()).collect()
    }

    pub fn iter_code_spans(&self) -> impl Iterator<Item = &str> {
        self.spans.iter().filter_map(TextSpan::as_code)
    }

    fn push_words(&mut self, prose: &str) {
        for chunk in prose.split_inclusive(char::is_whitespace) {
            let unquoted = chunk.trim_start_matches(['(', '"', '\'', '“', '‘']);
            let word = unquoted
                .trim_end()
                .trim_end_matches([')', '"', '\'', '”', '’', ',', '.', ':', ';']);
            if path_ref::is_unambiguous_path(word, self.spans.is_empty()) {
                self.push_prose(chunk[..chunk.len() - unquoted.len()].trim_matches(|c| c != '('));
                self.spans.push(TextSpan::Code(word.to_owned()));
                self.push_prose(&unquoted[word.len()..]);
            } else {
                self.push_prose(chunk);
            }
        }
    }

    fn push_prose(&mut self, text: &str) {
        for character in text.chars().map(|c| if c.is_whitespace() { ' ' } else { c }) {
            match self.spans.last_mut() {
                None if character == ' ' => {}
                Some(TextSpan::Prose(prose)) if character == ' ' && prose.ends_with(' ') => {}
                Some(TextSpan::Prose(prose)) => prose.push(character),
                _ => self.spans.push(TextSpan::Prose(character.to_string())),
            }
        }
    }

    fn attach_line_numbers(&mut self) {
        for index in 1..self.spans.len() {
            if let [TextSpan::Code(code), TextSpan::Prose(prose)] =
                &mut self.spans[index - 1..=index]
                && let Some(captures) = TRAILING_LINE_NUMBERS.captures(prose)
                && let path_ref = PathRef::parse(code)
                && path_ref.lines.is_empty()
                && path_ref.is_path_like()
            {
                *code = format!("{code}:{}", captures[1].replace("to", "-"));
                *prose = prose[captures[0].len()..].to_owned();
            }
        }
    }
}

/// Limits the recursion that parses indented code blocks as Markdown.
const MAX_INDENT_DEPTH: usize = 8;

/// Patterns for informal headings and bullets, each with its replacement in valid Markdown.
static SYNTAX_REWRITES: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        (&*format!(r"(?m)^(#{{1,6}})([{LETTER_RANGES}])"), "$1 $2"),
        (r"(?mi)^([*_]{0,2}(?:goal|findings|changes|tests)[*_]{0,2}:.*)$", "###### $1"),
        (r"(?mi)^([*_]{2}(?:goal|findings|changes|tests)[*_]{2}) *$", "###### $1"),
        (r"(?m)^([ \t]*)(?:[•◦▪‣·–—][ \t]*|-(`))", "$1- $2"),
    ]
    .map(|(pattern, replacement)| (compile_regex(pattern), replacement))
});

pub fn parse_blocks(text: &str) -> Vec<MarkdownBlock> {
    let mut text = normalize_line_endings(text)
        .replace(['\u{feff}', '\u{200b}'], "")
        .replace(['\u{a0}', '\u{202f}'], " ");
    for (pattern, replacement) in SYNTAX_REWRITES.iter() {
        text = pattern.replace_all(&text, *replacement).into_owned();
    }
    flatten_markdown(&text, 1, 0)
}

/// Converts CRLF and CR to LF. `MarkdownBlock::line` refers to the result.
pub fn normalize_line_endings(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn flatten_markdown(source: &str, first_line: usize, indent_depth: usize) -> Vec<MarkdownBlock> {
    let options = Options::ENABLE_TASKLISTS | Options::ENABLE_TABLES;
    let newlines: Vec<_> = source.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut parser = BlockParser { source, indent_depth, ..BlockParser::default() };
    for (event, range) in Parser::new_ext(source, options).into_offset_iter() {
        if parser.spans.is_empty() {
            parser.line = first_line + newlines.partition_point(|&offset| offset < range.start);
        }
        parser.handle_event(event, range);
    }
    parser.blocks
}

#[derive(Default)]
struct BlockParser<'a> {
    source: &'a str,
    /// The number of indented code blocks that enclose `source`.
    indent_depth: usize,
    blocks: Vec<MarkdownBlock>,
    /// The spans of the current block, which starts on `line`.
    spans: Vec<TextSpan>,
    line: usize,
    /// The link URLs and comments in the current block.
    hidden: Vec<String>,
    list_depth: usize,
    /// Whether the current block is the first of its list item.
    is_item_start: bool,
    is_indented: bool,
}

impl BlockParser<'_> {
    fn handle_event(&mut self, event: Event, range: Range<usize>) {
        match event {
            Event::Text(text) | Event::Html(text) => self.push_text(&text),
            Event::InlineHtml(html) if html.starts_with("<!--") => self.hidden.push(html.into()),
            Event::InlineHtml(html) => self.push_text(&html),
            Event::Code(code) => self.spans.push(TextSpan::Code(code.into())),
            Event::SoftBreak | Event::HardBreak => self.handle_line_break(range.end),
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => self.push_marks(range, 1),
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => self.push_marks(range, 2),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                self.hidden.push(dest_url.into());
            }
            Event::Start(tag) => self.open_tag(&tag),
            Event::End(tag) => self.close_tag(tag),
            _ => {}
        }
    }

    fn open_tag(&mut self, tag: &Tag) {
        if *tag != Tag::TableCell {
            self.end_text_block();
        }
        if matches!(tag, Tag::Item | Tag::TableRow) {
            self.list_depth += 1;
            self.is_item_start = true;
        }
        self.is_indented = *tag == Tag::CodeBlock(CodeBlockKind::Indented);
    }

    fn close_tag(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Heading(level) => self.push_block(BlockKind::Heading(level as usize)),
            TagEnd::Paragraph | TagEnd::TableHead => self.end_text_block(),
            TagEnd::TableCell => self.push_text(" "),
            TagEnd::Item | TagEnd::TableRow => {
                self.end_text_block();
                self.list_depth -= 1;
                self.is_item_start = false;
            }
            TagEnd::CodeBlock => self.end_code_block(),
            TagEnd::HtmlBlock => self.end_html_block(),
            _ => {}
        }
    }

    fn push_text(&mut self, text: &str) {
        match self.spans.last_mut() {
            Some(TextSpan::Prose(prose)) => prose.push_str(text),
            _ => self.spans.push(TextSpan::Prose(text.to_owned())),
        }
    }

    /// Appends emphasis marks as text if they are part of a path, as in `pkg/__init__.py`.
    fn push_marks(&mut self, range: Range<usize>, width: usize) {
        let (before, after) = (&self.source[..range.start], &self.source[range.end..]);
        let extension = after.strip_prefix('.').unwrap_or("");
        if before.ends_with('/')
            || after.starts_with('/')
            || extension.starts_with(char::is_alphabetic)
        {
            self.push_text(&self.source[range.start..range.start + width]);
        }
    }

    /// Treats consecutive lines that start with a code span as a list without bullets.
    fn handle_line_break(&mut self, next_offset: usize) {
        let is_list = matches!(self.spans.first(), Some(TextSpan::Code(_)));
        if self.list_depth == 0 && is_list && self.source[next_offset..].starts_with('`') {
            self.end_text_block();
        } else {
            self.push_text(" ");
        }
    }

    fn end_html_block(&mut self) {
        let Some(TextSpan::Prose(text)) = self.spans.pop() else { return };
        let comment_end = text.find("-->").map_or(0, |offset| offset + "-->".len());
        let is_comment = comment_end == text.trim_end().len();
        self.push_raw_block(
            if is_comment { BlockKind::Hidden } else { BlockKind::CodeBlock },
            &text,
        );
    }

    fn end_code_block(&mut self) {
        let Some(TextSpan::Prose(text)) = self.spans.pop() else { return };
        if self.is_indented && self.list_depth == 0 && self.indent_depth < MAX_INDENT_DEPTH {
            // In plans, an indented list or pasted text is far more common than indented code.
            let blocks = flatten_markdown(text.trim_start(), self.line, self.indent_depth + 1);
            self.blocks.extend(blocks);
        } else {
            self.push_raw_block(BlockKind::CodeBlock, &text);
        }
    }

    fn end_text_block(&mut self) {
        let item = BlockKind::Item(self.list_depth);
        self.push_block(if self.is_item_start { item } else { BlockKind::Paragraph });
    }

    fn push_block(&mut self, kind: BlockKind) {
        let block = MarkdownBlock::from_spans(kind, std::mem::take(&mut self.spans), self.line);
        if !block.spans.is_empty() {
            self.blocks.push(block);
            self.is_item_start = false;
        }
        for text in std::mem::take(&mut self.hidden) {
            self.push_raw_block(BlockKind::Hidden, &text);
        }
    }

    fn push_raw_block(&mut self, kind: BlockKind, text: &str) {
        let lines: Vec<_> = text.trim().lines().map(str::trim_end).collect();
        let spans = vec![TextSpan::Prose(lines.join("\n"))];
        self.blocks.push(MarkdownBlock { kind, spans, line: self.line });
    }
}
