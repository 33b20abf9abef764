//! Separation of Rust inline tests from the surrounding code: parsing, digests and splicing.

use std::io::Write;
use std::process::{Command, Stdio};

use kova::syntax::inline_tests::{list_test_items, splice_tests, strip_tests};

use crate::common::CommandOutput;

const PRODUCT_SOURCE: &str =
    "//! Sums.\n\npub fn add(a: u8, b: u8) -> u8 {\n    a + b\n} // the test is below";
const TEST_SOURCE: &str = r#"

// About the tests.
#[cfg(test)]
mod tests {
    use super::*;

    fn two() -> u8 { 2 }

    #[test]
    // Between the attribute and its item.
    fn adds() { assert_eq!(add(1, 1), two(), "a b"); }
}
"#;

fn create_source() -> String {
    format!("{PRODUCT_SOURCE}{TEST_SOURCE}")
}

fn compute_digests(text: &str) -> Vec<(String, String)> {
    let mut digests: Vec<_> =
        list_test_items("a.rs", text).into_iter().map(|item| (item.id, item.digest)).collect();
    assert!(!digests.is_empty(), "no items in\n{text}");
    digests.sort();
    digests
}

#[test]
fn parser_finds_test_only_items() {
    let text = create_source()
        + r#"
        #[cfg(test)] mod more;
        #[cfg(not(test))] fn real() {}
        #[cfg(any(test, feature = "test"))] fn shared() {}
        #[cfg(all(unix, test))] fn twin() {}
        #[cfg(all(windows, test))] fn twin() {}
        impl Sum { fn new() {} #[cfg(test)] fn fake() {} }
        mod net { #[tokio::test(start_paused = true)] async fn waits() {} }
        mod inner { #![cfg(test)] case!(empty, ""); thread_local! { static N: u8 = 0; } }
        const TEXT: &str = "\n#[test] fn quoted() {}";"#;
    let items = list_test_items("a.rs", &text);
    let items: Vec<_> = items.iter().map(|item| (item.id.as_str(), item.is_test)).collect();
    let expected = [
        ("tests::use super::*", false),
        ("tests::two", false),
        ("tests::adds", true),
        ("more", false),
        ("twin", false),
        ("twin#2", false),
        ("impl Sum::fake", false),
        ("net::waits", true),
        ("inner::empty", true),
        ("inner::static", false),
    ];
    assert_eq!(items, expected);
    assert_eq!(list_test_items("a.py", &text), []);
}

#[test]
fn digest_changes_when_test_is_weakened_or_disabled() {
    for (old, new) in [
        ("#[test]", "#[test] #[ignore]"),
        ("#[test]", "#[should_panic] #[test]"),
        ("#[test]", ""),
        ("mod tests", "#[cfg(any())] mod tests"),
        ("mod tests {", "mod tests { #![cfg_attr(test, cfg(any()))]"),
        ("mod tests", "#[swallow] mod tests"),
        ("//! Sums.", "#![cfg(not(test))]"),
        ("add(1, 1)", "add(1, -1)"),
        ("{ assert", "{ return; assert"),
        ("a b", "a  b"),
    ] {
        let compute_test_digest = |text: &str| compute_digests(text).remove(0);
        assert_ne!(
            compute_test_digest(&create_source().replace(old, new)),
            compute_test_digest(&create_source()),
            "{new}"
        );
    }
}

#[test]
fn digest_ignores_code_comments_lints_and_line_endings() {
    for (old, new) in [
        ("a + b", "b + a"),
        ("//! Sums.", "#![no_std]\n#![cfg_attr(docsrs, feature(doc_cfg))]"),
        ("mod tests", "#[allow(clippy::all)] mod tests"),
        ("two(),", "/* 2 */ two(), // two\n"),
        ("#[test]", "/// Adds.\n#[test]"),
        ("\n", "\r\n"),
        ("//! Sums.", "\u{feff}//! Sums."),
    ] {
        assert_eq!(
            compute_digests(&create_source().replace(old, new)),
            compute_digests(&create_source()),
            "{new}"
        );
    }
}

#[test]
fn digest_ignores_rustfmt_changes() {
    let unformatted = r#"#[cfg(test)] mod tests { use z::{b,a::{d,c}}; use y::{only};
        fn generic<T>(value:T)->Vec<Vec<T> > where T:Clone { return vec![vec![value,],] }
        #[test] fn t(){ let f=|x|{x+1}; let point=Point{x:1,y:2,};
            match f(1){ 1=>{one()} 2=>{two();}, 3=>{match x{_=>{}}} 4=>{return}
                5=>a_function_with_a_long_name_that_fills_the_line_up_to_its_very_end(an_argument_of_some_length),
                _=>if the_first_long_condition_is_met_here_and_now(){the_first_long_outcome()}else{another()}}
            assert!(a_long_list_of_things.iter().all(|thing| thing.has_a_long_method_name() && thing.has_another_one() && thing.has_a_third_long_method_name()), "why");
        } }"#;
    let mut rustfmt = Command::new("rustfmt");
    let mut child = rustfmt.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(unformatted.as_bytes()).unwrap();
    let formatted = CommandOutput::from(child.wait_with_output().unwrap()).assert_success().stdout;
    assert!(formatted.lines().count() > 30, "{formatted}");
    assert_eq!(compute_digests(&formatted), compute_digests(unformatted), "{formatted}");
}

#[test]
fn splice_copies_tests_without_fix() {
    let add_test = |text: &str| text.replace("fn two", "#[test] fn new() {}\n    fn two");
    let changed = add_test(&create_source()).replace("a + b", "fixed(a, b)") + "fn fixed() {}\n";
    assert_eq!(splice_tests(&create_source(), &changed), add_test(&create_source()));
    assert_eq!(splice_tests(&format!("{PRODUCT_SOURCE}\n"), &create_source()), create_source());
    assert_eq!(splice_tests(&create_source(), &create_source()), create_source());
    assert_eq!(strip_tests("a.rs", &create_source()), format!("{PRODUCT_SOURCE}\n"));
    assert_eq!(strip_tests("a.md", &create_source()), create_source());
    assert_eq!(strip_tests("a.rs", "#![cfg(test)]\nfn helper() {}\n"), "");
}

#[test]
fn splice_inserts_tests_at_valid_positions() {
    let base = "#![no_std] // bare\nmod a { fn f() { 1 } }\n";
    let changed = "#[cfg(test)] #[macro_use] mod m;\nmod a { fn f() { 2 } #[test] fn t() {} }\n\
        mod b { fn g() {} #[test] fn u() {} }\nmod c { fn h() {} }\n";
    let spliced = splice_tests(base, changed).split_whitespace().collect::<Vec<_>>().join(" ");
    let expected = "#![no_std] #[cfg(test)] #[macro_use] mod m; // bare \
        mod a { fn f() { 1 } #[test] fn t() {} } mod b { #[test] fn u() {} }";
    assert_eq!(spliced.replace("]#", "] #"), expected);
    assert_eq!(compute_digests(&splice_tests("// note", changed)), compute_digests(changed));
}

#[test]
fn splice_preserves_incomplete_source() {
    let text = create_source() + "impl É { /* é */ fn é() {} }";
    for (end, _) in text.char_indices() {
        assert_eq!(splice_tests(&text[..end], &text[..end]), &text[..end]);
    }
}
