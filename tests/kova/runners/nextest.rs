//! The adapter for cargo-nextest.

use kova::test_runners::TestSelection::All;

use super::cargo::{MANIFEST, assert_rust_task_proven, create_rust_project};
use super::cases::{assert_cases, exclude_failures, select_only};
use super::run_instrumented;
use crate::common::TestProject;

const TESTS: &str = r#"
#[test] fn exits() { std::process::exit(0); }
#[test] fn fails() { assert_eq!(1, 2); }
#[test] fn flaky() { assert_ne!(std::env::var("NEXTEST_ATTEMPT").unwrap(), "1"); }
#[test] fn hangs() { std::thread::sleep(std::time::Duration::from_secs(60)); }
#[test] #[ignore = "too slow"] fn ignored() {}
#[test] fn passes() {}
"#;

fn create_project() -> TestProject {
    let project = create_rust_project();
    let config = "[[profile.default.overrides]]\nfilter = 'test(hangs)'\n\
        slow-timeout = { period = '2s', terminate-after = 1 }\nretries = 0\n\n\
        [profile.default]\nretries = 1\n";
    project
        .write("Cargo.toml", MANIFEST)
        .write("src/lib.rs", TESTS)
        .write(".config/nextest.toml", config);
    project
}

#[test]
#[ignore = "needs the real runners: make test"]
fn outcomes_are_reported_and_failures_are_excluded() {
    let project = create_project();
    let (results, output) = run_instrumented(&project, "cargo nextest run --no-fail-fast", &All);
    assert_cases(
        &results,
        &[
            "src/lib.rs::exits Failed the process exited during this test",
            "src/lib.rs::fails Failed assertion `left == right` failed (left: 1, right: 2)",
            "src/lib.rs::flaky PassedOnRetry",
            "src/lib.rs::hangs Failed the process ended during this test (signal: 15 (SIGTERM))",
            "src/lib.rs::ignored Skipped too slow",
            "src/lib.rs::passes Passed",
        ],
    );
    assert_eq!(results.problems, ["nextest exited in the middle of src/lib.rs::exits"]);
    assert_eq!(Vec::from_iter(&results.runners), ["nextest"]);
    output.assert_exit_code(100);

    let (results, output) =
        run_instrumented(&project, "cargo nextest run", &exclude_failures(&results));
    output.assert_success();
    assert_eq!((results.cases.len(), results.problems.len()), (3, 0), "{results:#?}");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn only_selected_tests_run_without_stopping_at_failure() {
    let project = create_project();
    let command = "cargo nextest run --test-threads 1";
    let (results, output) = run_instrumented(
        &project,
        command,
        &select_only(&[("", "fails"), ("src/lib.rs", "passes")]),
    );
    assert_eq!(results.cases.len(), 2, "{results:#?}");
    output.assert_output_contains("2 tests run: 1 passed, 1 failed");

    let (results, output) =
        run_instrumented(&project, command, &select_only(&[("tests/other.rs", "")]));
    assert_cases(&results, &[]);
    output.assert_success();

    let (results, _) = run_instrumented(
        project.append("src/lib.rs", "fn broken() { missing() }\n"),
        command,
        &All,
    );
    assert_cases(
        &results,
        &["sums Failed error[E0425]: cannot find function `missing` in this scope"],
    );
    assert_eq!(Vec::from_iter(&results.runners), ["nextest"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn task_is_proven_directly() {
    assert_rust_task_proven("nextest", "cargo nextest run --no-fail-fast", "");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn task_is_proven_through_make() {
    assert_rust_task_proven("nextest", "make test", "cargo nextest run");
}
