//! The adapter for `cargo test`.

use std::env;
use std::path::PathBuf;

use kova::test_runners::TestSelection::All;
use regex::Regex;

use super::cases::{assert_cases, exclude_failures, get_case, select_only};
use super::{Scenario, run_instrumented};
use crate::common::{CommandOutput, TestProject};

pub const MANIFEST: &str = "[package]\nname = 'sums'\nedition = '2024'\n";

const LIBRARY: &str = r#"//! ```
//! assert_eq!(sums::double(2), 4);
//! ```

/// ```
/// assert_eq!(sums::double(0), 1);
/// ```
///
/// ```compile_fail
/// sums::double("");
/// ```
pub fn double(n: u8) -> u8 { n + 2 }

#[cfg(test)]
mod tests;
"#;

const UNIT_TESTS: &str = r#"
#[test] fn two() { assert_eq!(super::double(2), 4); }
#[test] fn two_more() { assert_eq!(super::double(3), 6, "three"); }
#[test] #[ignore = "too slow"] fn größe() {}
#[test] #[should_panic] fn panics() { panic!(); }
#[test] #[should_panic(expected = "a")] fn wrong_panic() { panic!("b"); }
#[test] fn error() -> Result<(), u8> { Err(7) }
"#;

const INTEGRATION_TESTS: &str = r#"
#[test] fn two() {
    for (name, value) in std::env::vars() {
        assert!(!value.contains("kova-tests-"), "{name}");
        assert!(name != "RUSTC_BOOTSTRAP" && name != "INSTA_FORCE_PASS", "{name}");
    }
}
"#;

pub fn create_rust_project() -> TestProject {
    // rustup's proxies locate the toolchain through the real home directory.
    let get_default_home = || env::home_dir().unwrap().join(".rustup");
    let rustup_home = env::var_os("RUSTUP_HOME").map_or_else(get_default_home, PathBuf::from);
    TestProject::create_named("my project").env("RUSTUP_HOME", rustup_home)
}

fn create_workspace() -> TestProject {
    let project = create_rust_project().env("INSTA_FORCE_PASS", "1");
    project
        .write("rust/Cargo.toml", "[workspace]\nmembers = ['sums']\nresolver = '3'\n")
        .write("rust/sums/Cargo.toml", MANIFEST)
        .write("rust/sums/src/lib.rs", LIBRARY)
        .write("rust/sums/src/tests.rs", UNIT_TESTS)
        .write("rust/sums/tests/api.rs", INTEGRATION_TESTS);
    project
}

/// Removes what differs between two runs: durations, thread ids and temp directories.
fn normalize_output(output: &CommandOutput) -> String {
    let variable = Regex::new(r"\d+\.\d+s|\(\d+\)|rustdoctest\w+").unwrap();
    variable.replace_all(&format!("{}{}", output.stdout, output.stderr), "").into_owned()
}

#[test]
#[ignore = "needs the real runners: make test"]
fn workspace_is_reported_with_unchanged_output() {
    let project = create_workspace();
    let script = "cd rust && cargo test --no-fail-fast --quiet -- --test-threads 1";
    let command = format!("sh -c '{script}'");
    let (results, output) = run_instrumented(&project, &command, &All);
    assert_cases(
        &results,
        &[
            "rust/sums/src/lib.rs - (doctest 1) Passed",
            "rust/sums/src/lib.rs - double (doctest 1) Failed assertion `left == right` failed (left: 2, right: 1)",
            "rust/sums/src/lib.rs - double (doctest 2) Passed",
            "rust/sums/src/lib.rs::tests::error Failed Error: 7",
            "rust/sums/src/lib.rs::tests::größe Skipped too slow",
            "rust/sums/src/lib.rs::tests::panics Passed",
            "rust/sums/src/lib.rs::tests::two Passed",
            "rust/sums/src/lib.rs::tests::two_more Failed assertion `left == right` failed: three (left: 5, right: 6)",
            r#"rust/sums/src/lib.rs::tests::wrong_panic Failed panic did not contain expected string panic message: "b" expected substring: "a""#,
            "rust/sums/tests/api.rs::two Passed",
        ],
    );
    assert_eq!(results.problems, [""; 0]);
    let case = get_case(&results, "rust/sums/src/lib.rs::tests::two");
    assert_eq!(case.path.as_deref(), Some("rust/sums/src/tests.rs"));
    assert_eq!(case.names, ["tests", "two"]);
    assert_eq!(get_case(&results, "rust/sums/src/lib.rs - (doctest 1)").names, [" (doctest)"]);

    let mut plain = project.build_command("sh");
    let plain =
        CommandOutput::from_command(plain.args(["-c", script]).env_remove("INSTA_FORCE_PASS"));
    assert_eq!(normalize_output(&output), normalize_output(&plain));
    output.assert_exit_code(101);

    let (results, output) = run_instrumented(&project, &command, &exclude_failures(&results));
    output.assert_success();
    assert_eq!((results.cases.len(), results.problems.len()), (6, 0), "{results:#?}");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn only_selected_tests_run_and_later_binaries_follow_failure() {
    let project = create_workspace();
    let selection = select_only(&[("rust/sums/src/tests.rs", "error"), ("", "two")]);
    let (results, output) = run_instrumented(&project, "sh -c 'cd rust && cargo test'", &selection);
    assert_cases(
        &results,
        &[
            "rust/sums/src/lib.rs::tests::error Failed Error: 7",
            "rust/sums/src/lib.rs::tests::two Passed",
            "rust/sums/tests/api.rs::two Passed",
        ],
    );
    assert_eq!(output.stdout.matches("running ").count(), 2, "{output}");
    output.assert_exit_code(101);

    // The user's filter still applies.
    let command = "cargo test --manifest-path rust/Cargo.toml -- --skip tw --nocapture";
    let (results, _) = run_instrumented(&project, command, &selection);
    assert_eq!(results.cases.len(), 1, "{results:#?}");

    let selection = select_only(&[("rust/sums/src/lib.rs", " (doctest)")]);
    let (results, output) = run_instrumented(&project, command, &selection);
    assert_cases(&results, &["rust/sums/src/lib.rs - (doctest 1) Passed"]);
    output.assert_success();
}

#[test]
#[ignore = "needs the real runners: make test"]
fn crash_is_never_pass() {
    let project = create_rust_project();
    let tests = "#[test] fn a_exits() { std::process::exit(0); }\n#[test] fn b_passes() {}\n\
        #[test] #[allow(unconditional_recursion)] fn c_overflows() { c_overflows(); }\n\
        #[test] fn d_passes() {}\n";
    project.write("Cargo.toml", MANIFEST).write("src/lib.rs", tests);
    let command = "cargo test --lib -- --test-threads 1";
    let (results, output) = run_instrumented(&project, command, &All);
    output.assert_success();
    assert!(results.problems[0].contains("before 4 of its tests finished"), "{results:#?}");

    let (results, output) =
        run_instrumented(&project, command, &select_only(&[("src/lib.rs", "")]));
    assert_cases(
        &results,
        &[
            "src/lib.rs::a_exits Failed the process exited during this test",
            "src/lib.rs::b_passes Passed",
            "src/lib.rs::c_overflows Failed fatal runtime error: stack overflow, aborting",
            "src/lib.rs::d_passes Passed",
        ],
    );
    output.assert_exit_code(101).assert_output_contains("SIGABRT");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn compile_error_is_failed_case_of_its_file() {
    let project = create_workspace();
    project.append("rust/sums/src/tests.rs", "#[test] fn new() { let unused = 1; triple(); }\n");
    for options in ["--color always", "--message-format short"] {
        let (results, _) =
            run_instrumented(&project, &format!("sh -c 'cd rust && cargo test {options}'"), &All);
        let [case] = &results.cases[..] else { panic!("{results:#?}") };
        assert!(
            case.message.starts_with("error[E0425]: cannot find function `triple`"),
            "{case:#?}"
        );
        assert_eq!((case.path.as_deref(), case.names.len()), (Some("rust/sums/src/tests.rs"), 0));
        assert!(case.is_failed() && results.runners.contains("cargo"));
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn user_runner_is_chained_and_other_executables_are_unchanged() {
    let project = create_rust_project()
        .with_program("user-runner", "echo \"runner $1\" >&2; shift; exec \"$@\"");
    let main = "fn main() { println!(\"{:?}\", Vec::from_iter(std::env::args().skip(1))); }\n";
    project
        .write("Cargo.toml", format!("{MANIFEST}[[test]]\nname = 'custom-main'\nharness = false\n"))
        .write(".cargo/config.toml", "[target.'cfg(unix)']\nrunner = ['user-runner', 'a b']\n")
        .write("src/lib.rs", "/// ```\n/// ```\npub fn documented() {}\n#[test] fn passes() {}\n")
        .write("src/main.rs", main)
        .write("tests/custom-main.rs", main);
    let (results, output) =
        run_instrumented(&project, "sh -c 'cargo run -q -- x && cargo test -q -- --skip y'", &All);
    assert_cases(
        &results,
        &["src/lib.rs - documented (doctest 1) Passed", "src/lib.rs::passes Passed"],
    );
    assert_eq!(output.stderr.matches("runner a b").count(), 5, "{output}");
    output
        .assert_success()
        .assert_output_contains("[\"x\"]")
        .assert_output_contains("[\"--skip\", \"y\"]");

    let command = r#"cargo test --lib --config 'target."cfg(unix)".runner="user-runner flag"'"#;
    let (results, output) = run_instrumented(project.remove(".cargo/config.toml"), command, &All);
    assert_cases(&results, &["src/lib.rs::passes Passed"]);
    output.assert_output_contains("runner flag");
}

/// `command` is the `test` check's.
pub fn assert_rust_task_proven(runner: &str, command: &str, recipe: &str) {
    let base_tests = "#[test]\nfn existing() {\n    assert_eq!(sums::double(2), 4);\n}\n\n\
        #[test]\nfn legacy() {\n    assert_eq!(sums::double(0), 1);\n}\n";
    let new_tests = "#[test]\nfn fixed() {\n    assert_eq!(sums::double(3), 6);\n}\n\n\
        #[test]\nfn guard() {\n    assert!(sums::double(1) > 0);\n}\n";
    Scenario {
        runner,
        config: &format!(
            "version = 1\n\n[tests]\npaths = ['tests/']\n\n[checks.test]\nrun = '{command}'\n"
        ),
        base: &[
            (".gitignore", "/target\nCargo.lock\n"),
            ("Cargo.toml", MANIFEST),
            ("Makefile", &format!("test:\n\t{recipe}\n")),
            ("src/lib.rs", "pub fn double(n: u8) -> u8 {\n    n + 2\n}\n"),
            ("tests/base.rs", base_tests),
        ],
        tests: &[("tests/new.rs", new_tests)],
        code: &[("src/lib.rs", "pub fn double(n: u8) -> u8 {\n    n * 2\n}\n")],
        message: "(left: 5, right: 6)",
    }
    .assert_proven(&create_rust_project());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn task_is_proven_directly() {
    assert_rust_task_proven("cargo", "cargo test --no-fail-fast --quiet", "");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn task_is_proven_through_make() {
    assert_rust_task_proven("cargo", "make test", "cargo test");
}
