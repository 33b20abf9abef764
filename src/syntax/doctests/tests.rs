//! Tests doctest names against those of rustdoc, and the separation of doctests from code.

use std::fs;
use std::process::Command;

use super::DoctestChange;
use crate::syntax::test_definitions::list_test_definitions;

const PATH: &str = "src/lib.rs";
/// `@` stands for an outer doc comment with a doctest.
const ALL_ITEMS: &str = "//! ```
//! run();
//! ```
@#[derive(Debug)] pub struct Stack<'a, T>(u8, @pub &'a T);
@impl<'a, T> Stack<'a, T> { @fn new() { @fn nested() {} } @const SIZE: u8 = 1; }
@pub enum Shape { @Square { @side: u8 } }
pub trait Matcher { @type Output; @fn r#match(); }
@pub use std::fmt;
@pub use std::io::Read as Reader;
@pub use std::fmt::{Debug, Write};
@macro_rules! square { () => {} }
unsafe extern \"C\" { @fn external(); }
mod inline {
    /*!
     * ```
     * run();
     * ```
     */
}
#[cfg(test)] mod tests { @fn helper() {} }
/// Indented:
///
///     run();
fn indented() {}
";

fn expand_doctests(template: &str) -> String {
    template.replace('@', "/// ```\n/// run();\n/// ```\n")
}

fn list_names(text: &str) -> Vec<String> {
    let tests = list_test_definitions(PATH, text).unwrap().into_iter();
    let mut names: Vec<_> = tests.filter_map(|test| test.name).collect();
    names.sort();
    names
}

fn list_rustdoc_names(text: &str) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("lib.rs"), text).unwrap();
    let arguments = ["--edition=2021", "--test", "lib.rs", "--test-args=--list"];
    let output = Command::new("rustdoc").args(arguments).current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{output:?}\n{text}");
    let parse_line = |line: &str| {
        let path = line.strip_prefix("lib.rs -")?.rsplit_once(" (line")?.0;
        Some(format!("{} (doctest)", path.trim().rsplit("::").next()?.split('<').next()?))
    };
    let mut names: Vec<_> =
        str::from_utf8(&output.stdout).unwrap().lines().filter_map(parse_line).collect();
    names.sort();
    names
}

fn compare_texts(before: &str, after: &str) -> DoctestChange {
    DoctestChange::from_texts(PATH, [before, after])
}

#[test]
fn names_match_rustdoc_with_and_without_items() {
    let text = expand_doctests(ALL_ITEMS);
    let names = list_names(&text);
    assert_eq!(names.len(), 19);
    assert_eq!(names, list_rustdoc_names(&text));
    let placeholders = compare_texts("", &text).apply_to(PATH, String::new());
    assert_eq!(names, list_rustdoc_names(&placeholders));
}

#[test]
fn only_blocks_that_run_as_rust_are_listed() {
    let count_tests =
        |info| list_names(&format!("/// ```{info}\n/// run();\n/// ```\nfn a() {{}}")).len();
    for info in
        ["", "rust", "no_run,other", "text, rust", "compile_fail,E0123", "edition2021", "{.a}"]
    {
        assert_eq!(count_tests(info), 1, "{info}");
    }
    for info in ["text", "ignore", "rust,ignore", "sh,no_run", "edition2021 sh", "custom,rust"] {
        assert_eq!(count_tests(info), 0, "{info}");
    }
}

#[test]
fn inner_doctest_is_named_after_module() {
    let get_name = |path| {
        let tests = list_test_definitions(path, "//! ```\n//! run();\n//! ```\n").unwrap();
        tests[0].name.clone().unwrap()
    };
    let expected = [" (doctest)", "a (doctest)", "b (doctest)"];
    assert_eq!(["src/lib.rs", "src/a.rs", "src/b/mod.rs"].map(get_name), expected);
}

#[test]
fn only_libraries_have_doctests() {
    let text = expand_doctests("@fn a() {}");
    let count_tests = |path| list_test_definitions(path, &text).unwrap().len();
    assert_eq!(
        ["src/main.rs", "src/bin/a.rs", "tests/a.rs", "a/build.rs"].map(count_tests),
        [0; 4]
    );
    assert_eq!(["lib.rs", "src/tests/a.rs", "examples/a/src/lib.rs"].map(count_tests), [1; 3]);
}

#[test]
fn prose_formatting_and_moves_are_no_change() {
    let before = expand_doctests("impl A { @fn a() {} }");
    for (old, new) in [
        ("/// ```\n/// run", "/// Prose.\n/// ```rust\n/// run"),
        ("run();", "# run( ); // comment"),
        ("\n", "\r\n"),
        ("impl A", "impl<T> A<T>"),
    ] {
        assert!(compare_texts(&before, &before.replace(old, new)).is_empty(), "{new}");
    }
    for (old, new) in [("run()", "run(1)"), ("```\n/// run", "```no_run\n/// run")] {
        assert!(compare_texts(&before, &before.replace(old, new)).has_written_tests(), "{new}");
    }
    let deletion = compare_texts(&before, "impl A { fn a() {} }");
    assert!(!deletion.is_empty() && !deletion.has_written_tests());
}

#[test]
fn changed_documentation_is_applied_without_code() {
    let before =
        "\u{feff}impl A {\n    /// Old.\n    fn a() { 1 }\n    #[inline]\n    fn b() {}\n}\n";
    let doctest = "/// ```\n    /// run();\n    /// ```\n    ";
    let documented = before
        .replace("/// Old.\n    ", doctest)
        .replace("#[inline]", &format!("{doctest}#[inline]"))
        .replace("impl", "//! ```\n//! run();\n//! ```\n\nimpl");
    let change = compare_texts(before, &documented.replace('1', "2"));
    assert_eq!(change.apply_to(PATH, before.to_owned()), documented);
    let texts = [before, &documented];
    let [old_code, new_code] = compare_texts(before, &documented).strip_documentation(texts);
    assert_eq!(old_code, new_code);
}

#[test]
fn placeholder_retains_conditions() {
    let text =
        expand_doctests("#[cfg(any())] mod disabled { @fn a() {} } #[cfg(all())] @fn b() {}");
    let placeholders = compare_texts("", &text).apply_to(PATH, "// no newline".to_owned());
    assert_eq!(list_rustdoc_names(&placeholders), ["b (doctest)"]);
}
