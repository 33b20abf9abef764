//! Converts Markdown to a man page body. A table becomes a list, to fit any terminal width.

use std::mem::take;

use clap_mangen::roff::{Inline, Roff, bold, line_break, roman};
use pulldown_cmark::{Event, HeadingLevel, Options, Parser, Tag, TagEnd};

pub fn render_markdown(markdown: &str, page: &mut Roff) {
    let mut line: Vec<Inline> = Vec::new();
    let (mut labels, mut cells) = (Vec::new(), Vec::new());
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Text(text) => line.push(roman(&*text)),
            Event::Code(code) => line.push(bold(&*code)),
            Event::SoftBreak => line.push(roman(" ")),
            Event::End(TagEnd::Heading(level)) => {
                render_heading(level, &to_plain_text(take(&mut line)), page)
            }
            Event::End(TagEnd::Paragraph) => drop(page.control("PP", []).text(take(&mut line))),
            Event::End(TagEnd::CodeBlock) => {
                page.control("PP", []).control("RS", ["4"]);
                render_verbatim(&to_plain_text(take(&mut line)), page);
                page.control("RE", []);
            }
            Event::End(TagEnd::TableCell) => cells.push(take(&mut line)),
            Event::End(TagEnd::TableHead) => labels = cells.drain(..).map(to_plain_text).collect(),
            Event::End(TagEnd::TableRow) => render_row(&labels, &take(&mut cells), page),
            Event::Start(Tag::List(_)) => panic!("lists are not rendered: use a table"),
            _ => {}
        }
    }
}

pub fn render_verbatim(text: &str, page: &mut Roff) {
    page.control("nf", []);
    for line in text.trim_end().lines() {
        page.text([roman(line)]);
    }
    page.control("fi", []);
}

fn render_heading(level: HeadingLevel, text: &str, page: &mut Roff) {
    match level {
        HeadingLevel::H1 => page,
        HeadingLevel::H2 => page.control("SH", [text.to_uppercase().as_str()]),
        _ => page.control("SS", [text]),
    };
}

/// The first cell is the term and the last is its description. Other cells follow, with labels.
fn render_row(labels: &[String], cells: &[Vec<Inline>], page: &mut Roff) {
    let [term, details @ .., description] = cells else { panic!("a table needs two columns") };
    let mut text = description.clone();
    for (label, detail) in labels[1..].iter().zip(details) {
        text.extend([line_break(), roman(format!("{label}: "))]);
        text.extend(detail.iter().cloned());
    }
    page.control("TP", []).text(term.clone()).text(text);
}

fn to_plain_text(line: Vec<Inline>) -> String {
    let to_text = |inline| match inline {
        Inline::Roman(text) | Inline::Bold(text) | Inline::Italic(text) => text,
        Inline::LineBreak => " ".to_owned(),
    };
    line.into_iter().map(to_text).collect()
}
