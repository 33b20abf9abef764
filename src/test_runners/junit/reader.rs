//! A streaming reader for the dialects of JUnit XML.

use std::fs::File;
use std::io::{self, BufReader};
use std::mem;
use std::path::Path;

use anstream::adapter::strip_str;
use quick_xml::encoding::DecodingReader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::message::summarize_failure;
use crate::test_runners::{TestCase, TestOutcome};

const MAX_DETAILS_BYTES: usize = 8000;

/// Each message completes a sentence whose subject is the report.
#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not valid XML at byte {0}: {1}")]
    Malformed(u64, quick_xml::Error),
    #[error("is empty or is not XML")]
    NoElement,
    #[error("is not JUnit XML: its root element is <{0}>")]
    OtherFormat(String),
    #[error("is truncated: it ends inside an element")]
    Truncated,
    #[error("is inconsistent: a suite declares {declared} {noun} and lists {listed}")]
    CountMismatch { noun: &'static str, declared: u64, listed: u64 },
}

/// A `testcase` element. An absent attribute is an empty string.
#[derive(Default)]
pub struct ReportedCase {
    /// `classname`, or else the name of the enclosing suite.
    pub class_name: String,
    /// Empty for a failure of a whole suite.
    pub name: String,
    pub file: String,
    /// Has no `id`, `path` or `names`, which depend on the runner.
    pub case: TestCase,
}

/// Calls `add_case` for each case. After an error, the cases so far may be incomplete.
pub fn read_report(path: &Path, mut add_case: impl FnMut(ReportedCase)) -> Result<(), ReportError> {
    let decoder = DecodingReader::new(BufReader::new(File::open(path)?));
    let mut reader = quick_xml::Reader::from_reader(decoder);
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;
    let (mut parser, mut buffer) = (Parser::default(), Vec::new());
    loop {
        buffer.clear();
        let offset = reader.buffer_position();
        let to_error = |error| match error {
            quick_xml::Error::Syntax(_) => ReportError::Truncated,
            error => ReportError::Malformed(offset, error),
        };
        match reader.read_event_into(&mut buffer).map_err(to_error)? {
            // The decoder detects UTF-16 by itself, and panics if its encoding changes later.
            Event::Decl(declaration) if offset == 0 => {
                let encoding = declaration.encoder().filter(|found| found.is_ascii_compatible());
                encoding.into_iter().for_each(|encoding| reader.get_mut().set_encoding(encoding));
            }
            Event::Start(tag) => {
                let attributes = Attributes::parse(&tag).map_err(to_error)?;
                parser.open_element(tag.local_name().as_ref(), &attributes)?;
            }
            Event::End(_) => parser.close_element()?.into_iter().for_each(&mut add_case),
            Event::Text(text) => parser.append_text(&text.xml10_content()),
            Event::CData(text) => parser.append_text(&text.xml10_content()),
            Event::GeneralRef(name) => {
                parser.append_text(&resolve_entities(&format!("&{};", &*name)))
            }
            Event::Eof if !parser.elements.is_empty() => return Err(ReportError::Truncated),
            Event::Eof if !parser.has_root => return Err(ReportError::NoElement),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

/// Keeps an invalid reference, such as the `&#0;` that some tools write for binary output.
fn resolve_entities(text: &str) -> String {
    unescape(text).unwrap_or(text.into()).into_owned()
}

struct Attributes<'a>(Vec<quick_xml::events::attributes::Attribute<'a>>);

impl<'a> Attributes<'a> {
    fn parse(tag: &'a BytesStart) -> quick_xml::Result<Self> {
        Ok(Self(tag.attributes().collect::<Result<_, _>>()?))
    }

    fn get(&self, name: &str) -> String {
        let attribute = self.0.iter().find(|attribute| attribute.key.0 == name);
        attribute.map(|attribute| resolve_entities(&attribute.value)).unwrap_or_default()
    }

    fn get_count(&self, name: &str) -> u64 {
        self.get(name).trim().parse().unwrap_or(0)
    }
}

enum Element {
    Suite,
    Case,
    Failure { message: String, class_name: String },
    Skip { message: String },
    Output,
    Other,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    tests: u64,
    failures: u64,
}

#[derive(Default)]
struct Suite {
    name: String,
    file: String,
    declared: Counts,
    listed_before: Counts,
}

#[derive(Default)]
struct Parser {
    has_root: bool,
    elements: Vec<Element>,
    suites: Vec<Suite>,
    listed: Counts,
    current: ReportedCase,
    has_failure_element: bool,
    is_todo: bool,
    /// The content of the innermost element.
    text: String,
}

impl Parser {
    fn open_element(&mut self, name: &str, attributes: &Attributes) -> Result<(), ReportError> {
        let element = match (self.elements.last(), name) {
            (_, "testsuites" | "testsuite") => self.open_suite(attributes),
            (None, _) => return Err(ReportError::OtherFormat(name.to_owned())),
            (_, "testcase") => self.open_case(attributes),
            (Some(parent @ (Element::Case | Element::Suite)), "failure" | "error") => {
                if matches!(parent, Element::Suite) {
                    self.current = self.create_case(&Attributes(Vec::new()));
                }
                self.listed.failures += 1;
                self.has_failure_element = true;
                let (message, class_name) = (attributes.get("message"), attributes.get("type"));
                Element::Failure { message, class_name }
            }
            (Some(Element::Case), "skipped") => {
                self.is_todo = attributes.get("type") == "todo";
                Element::Skip { message: attributes.get("message") }
            }
            (_, "flakyFailure" | "flakyError" | "rerunFailure" | "rerunError") => {
                // Some tools count each attempt.
                self.listed.tests += 1;
                self.listed.failures += 1;
                if self.current.case.outcome == TestOutcome::Passed {
                    self.current.case.outcome = TestOutcome::PassedOnRetry;
                }
                Element::Other
            }
            (Some(Element::Case), "system-out" | "system-err") => Element::Output,
            _ => Element::Other,
        };
        self.has_root = true;
        self.elements.push(element);
        self.text.clear();
        Ok(())
    }

    fn open_suite(&mut self, attributes: &Attributes) -> Element {
        let failures = attributes.get_count("failures").max(attributes.get_count("errors"));
        let mut declared = Counts { tests: attributes.get_count("tests"), failures };
        let (name, hostname) = (attributes.get("name"), attributes.get("hostname"));
        // Catch2 and doctest count assertions, and pytest counts subtests that it does not list.
        let is_pytest = name == "pytest" && !hostname.is_empty();
        if is_pytest || hostname == "tbd" || !attributes.get("doctest_version").is_empty() {
            declared = Counts { tests: 0, failures: failures.min(1) };
        }
        let file = self.get_file(attributes);
        self.suites.push(Suite { name, file, declared, listed_before: self.listed });
        Element::Suite
    }

    fn open_case(&mut self, attributes: &Attributes) -> Element {
        self.current = self.create_case(attributes);
        (self.has_failure_element, self.is_todo) = (false, false);
        self.listed.tests += 1;
        Element::Case
    }

    fn create_case(&self, attributes: &Attributes) -> ReportedCase {
        let mut class_name = attributes.get("classname");
        if let Some(suite) = self.suites.last().filter(|_| class_name.is_empty()) {
            class_name.clone_from(&suite.name);
        }
        let outcome = match attributes.get("status").to_lowercase().as_str() {
            "fail" | "failed" | "failure" | "error" => TestOutcome::Failed,
            "notrun" | "disabled" | "skip" | "skipped" | "untested" => TestOutcome::Skipped,
            _ => TestOutcome::Passed,
        };
        let seconds = attributes.get("time").parse::<f64>().ok();
        let microseconds = seconds.map(|seconds| (seconds * 1e6).round() as u64);
        let case = TestCase { outcome, microseconds, ..TestCase::default() };
        let (name, file) = (attributes.get("name"), self.get_file(attributes));
        ReportedCase { class_name, name, file, case }
    }

    fn get_file(&self, attributes: &Attributes) -> String {
        let own_file = Some(attributes.get("file")).filter(|file| !file.is_empty());
        own_file.or_else(|| Some(self.suites.last()?.file.clone())).unwrap_or_default()
    }

    fn append_text(&mut self, text: &str) {
        let capacity = MAX_DETAILS_BYTES.saturating_sub(self.text.len());
        self.text.push_str(&text[..text.floor_char_boundary(capacity)]);
    }

    fn close_element(&mut self) -> Result<Option<ReportedCase>, ReportError> {
        let case = &mut self.current.case;
        match self.elements.pop() {
            Some(Element::Suite) => self.close_suite()?,
            Some(Element::Case) => return Ok(Some(self.take_case())),
            Some(Element::Failure { message, class_name }) => {
                if !case.is_failed() || case.message.is_empty() {
                    case.message = summarize_failure(&message, &class_name, self.text.trim());
                }
                case.outcome = TestOutcome::Failed;
                append_details(case, &self.text);
                if matches!(self.elements.last(), Some(Element::Suite)) {
                    return Ok(Some(mem::take(&mut self.current)));
                }
            }
            Some(Element::Skip { message }) if !case.is_failed() => {
                case.outcome = TestOutcome::Skipped;
                case.message = summarize_failure(&message, "", self.text.trim());
            }
            Some(Element::Output) => append_details(case, &self.text),
            _ => {}
        }
        Ok(None)
    }

    fn take_case(&mut self) -> ReportedCase {
        let mut reported = mem::take(&mut self.current);
        let case = &mut reported.case;
        self.listed.failures += u64::from(case.is_failed() && !self.has_failure_element);
        if self.is_todo {
            case.outcome = TestOutcome::Skipped;
        }
        case.details =
            if case.is_failed() { strip_str(&case.details).to_string() } else { String::new() };
        reported
    }

    fn close_suite(&mut self) -> Result<(), ReportError> {
        let Suite { declared, listed_before, .. } = self.suites.pop().unwrap_or_default();
        for (noun, declared, listed) in [
            ("tests", declared.tests, self.listed.tests - listed_before.tests),
            ("failures", declared.failures, self.listed.failures - listed_before.failures),
        ] {
            if declared > listed {
                return Err(ReportError::CountMismatch { noun, declared, listed });
            }
        }
        Ok(())
    }
}

fn append_details(case: &mut TestCase, text: &str) {
    if case.details.len() < MAX_DETAILS_BYTES && !text.trim().is_empty() {
        case.details.extend([text.trim_ascii(), "\n"]);
    }
}
