//! `[tests] report`: the dialects of JUnit XML, and the reports that cannot be trusted.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use kova::sandbox::Launch;
use kova::test_runners::TestOutcome::{Failed, Passed, PassedOnRetry, Skipped};
use kova::test_runners::{Instrumentation, TestResults, TestSelection};

use crate::common::{KOVA_BINARY, TestProject};

const PASSING_REPORT: &str = r#"<testsuite tests="1"><testcase name="adds"/></testsuite>"#;

/// `write_report` takes the role of the test command.
fn read_results(
    project: &TestProject,
    report_path: &str,
    write_report: impl FnOnce(),
) -> TestResults {
    let instrumentation =
        Instrumentation::create(&TestSelection::All, Path::new(KOVA_BINARY), Some(report_path));
    let instrumentation = instrumentation.unwrap();
    let mut launch = Launch {
        argv: vec!["true".to_owned()],
        variables: BTreeMap::new(),
        working_directory: "/project".into(),
        source_root: project.root.clone(),
    };
    instrumentation.apply(&mut launch).unwrap();
    assert_eq!(launch.variables.keys().collect::<Vec<_>>(), ["KOVA_INSTRUMENTATION"]);
    write_report();
    instrumentation.read_results(&project.root, "").unwrap()
}

fn read_content(content: impl AsRef<[u8]>) -> TestResults {
    let project = TestProject::create_empty();
    read_results(&project, "report.xml", || _ = project.write("report.xml", content))
}

fn write_stale_report(project: &TestProject, path: &str) {
    let file = File::open(project.write(path, PASSING_REPORT).resolve_path(path)).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

#[test]
fn reads_each_dialect() {
    let results = read_content(
        r#"<testsuites tests="11" failures="3">
        <testsuite name="outer" file="/project/tests/a.php"><testsuite name="App\SumTest">
          <testcase name="adds with data set #1" time="0.25"><system-out>log</system-out></testcase>
        </testsuite></testsuite>
        <testsuite name="other" errors="1">
          <testcase classname="a.SumTest$Inner" name="divides(int)[1]">
            <error message="/ by zero" type="a.Error"><![CDATA[a.Error: / by zero
at <init>]]></error>
            <rerunError message="again"/><system-err>&#27;[31m1 &lt; 2&#27;[0m &#0;</system-err>
          </testcase>
          <testcase name="compares" file="./b.js"><failure message="expected: 1&#10; got: 2"/></testcase>
          <testcase name="no message"><failure>
            first line
            second line</failure></testcase>
          <testcase name="tests::retries"><flakyFailure><stackTrace>x</stackTrace></flakyFailure></testcase>
          <testcase name="skips"><skipped message="no database"/></testcase>
          <testcase name="disabled" status="notrun"/>
          <testcase name="status" status="failed"/>
          <testcase name="todo"><skipped type="todo"/><failure message="later"/></testcase>
          <testcase name="teardown"><skipped/><error message="leaked"/></testcase>
          <error message="cannot load"/>
        </testsuite></testsuites>"#,
    );
    assert_eq!(results.problems, [""; 0]);
    assert_eq!(Vec::from_iter(&results.runners), ["junit"]);
    let cases = &results.cases;
    let rows = cases.iter().map(|case| (case.id.as_str(), case.outcome, case.message.as_str()));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            (r"tests/a.php::App\SumTest::adds with data set #1", Passed, ""),
            ("a.SumTest$Inner::divides(int)[1]", Failed, "a.Error: / by zero"),
            ("b.js::other::compares", Failed, "expected: 1 got: 2"),
            ("other::no message", Failed, "first line"),
            ("other::tests::retries", PassedOnRetry, ""),
            ("other::skips", Skipped, "no database"),
            ("other::disabled", Skipped, ""),
            ("other::status", Failed, ""),
            ("other::todo", Skipped, "later"),
            ("other::teardown", Failed, "leaked"),
            ("other", Failed, "cannot load"),
        ]
    );
    assert_eq!(cases[0].path.as_deref(), Some("tests/a.php"));
    assert_eq!((cases[0].microseconds, cases[0].details.as_str()), (Some(250_000), ""));
    assert_eq!(cases[1].details, "a.Error: / by zero\nat <init>\n1 < 2 &#0;\n");
    assert_eq!(
        [0, 1, 3, 4, 10].map(|index| cases[index].names.join(" > ")),
        ["SumTest > adds", "SumTest > Inner > divides", "no message", "tests > retries", ""]
    );
}

#[test]
fn decodes_declared_encoding() {
    let format_report = |encoding: &str| {
        let body = PASSING_REPORT.replace("adds", "größe");
        format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\r\n{body}\r\n")
    };
    let with_bom = |encoding| format!("\u{feff}{}", format_report(encoding));
    for content in [
        with_bom("UTF-8").into_bytes(),
        with_bom("UTF-16").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        with_bom("UTF-16").encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format_report("ISO-8859-1").chars().map(|character| character as u8).collect(),
        format_report("UTF-16").into_bytes(),
    ] {
        let results = read_content(content);
        assert_eq!(results.problems, [""; 0]);
        assert_eq!(results.cases[0].id, "größe");
    }
}

#[test]
fn invalid_report_is_problem() {
    for (content, cause) in [
        ("", "is empty or is not XML"),
        ("ok 1 - adds", "is empty or is not XML"),
        ("<html/>", "is not JUnit XML: its root element is <html>"),
        ("<testsuite></testcase>", "is not valid XML at byte 11"),
        (
            &PASSING_REPORT.replace('1', "2"),
            "is inconsistent: a suite declares 2 tests and lists 1",
        ),
        (&PASSING_REPORT.replace("tests=", "errors="), "is inconsistent: a suite declares 1 fail"),
    ] {
        let problems = read_content(content).problems;
        let expected = format!("the test report report.xml {cause}");
        assert!(problems.len() == 1 && problems[0].starts_with(&expected), "{problems:?}");
    }
    for length in 1..PASSING_REPORT.len() {
        let problems = read_content(&PASSING_REPORT[..length]).problems;
        assert!(problems[0].contains("report.xml is truncated"), "{length}: {problems:?}");
    }
    for producer in [r#"hostname="tbd""#, r#"doctest_version="2""#, r#"name="pytest" hostname="a""#]
    {
        let report = PASSING_REPORT.replace(r#""1""#, &format!(r#""9" {producer}"#));
        assert_eq!(read_content(report).problems, [""; 0], "{producer}");
    }
}

#[test]
fn missing_or_stale_report_is_problem() {
    let project = TestProject::create_empty();
    write_stale_report(&project, "out/old.xml");
    for (path, cause) in [
        ("new.xml", "new.xml does not exist"),
        ("out/old.xml", "out/old.xml is older than this run"),
        ("out", "out contains no JUnit XML file from this run"),
    ] {
        let results = read_results(&project, path, || {});
        assert!(results.cases.is_empty() && results.problems[0].contains(cause), "{results:?}");
    }
    assert_eq!(project.read("out/old.xml"), PASSING_REPORT);
}

#[test]
fn directory_contributes_only_fresh_junit_files() {
    let project = TestProject::create_empty();
    write_stale_report(&project, "out/old.xml");
    let results = read_results(&project, "out", || {
        project.write("out/a.xml", PASSING_REPORT).write("out/nested/b.xml", PASSING_REPORT);
        project.write("out/coverage.xml", "<coverage/>").write("out/log.txt", "text");
    });
    assert_eq!((results.cases.len(), results.problems.len()), (2, 0), "{results:?}");
}

#[test]
fn large_report_retains_bounded_output() {
    let (count, output) = (5000, "x".repeat(4000));
    let case = format!("<testcase name='a'><failure/><system-out>{output}</system-out></testcase>");
    let results = read_content(format!("<testsuite>{}</testsuite>", case.repeat(count)));
    assert_eq!(results.cases.len(), count);
    let retained_bytes: usize = results.cases.iter().map(|case| case.details.capacity()).sum();
    assert!(retained_bytes < count * output.len() / 2, "{retained_bytes}");
}

#[test]
fn check_fails_on_report_although_command_exits_zero() {
    let project = TestProject::create_empty();
    let config = "[checks.test]\nrun = 'cp input.xml out.xml'\n[tests]\nreport = 'out.xml'\n";
    project.write(".kova/config.toml", config).write(".gitignore", "/out.xml\n");
    project.write("input.xml", PASSING_REPORT).commit_all();
    project.run_kova("check").assert_success().assert_output_contains("1 passed");
    project.replace("input.xml", "/>", "><failure message='expected 3'/></testcase>");
    project.run_kova("check").assert_exit_code(1).assert_output_contains("expected 3");
    project.write("input.xml", "<testsuite>");
    project.run_kova("check").assert_exit_code(1).assert_output_contains("out.xml is truncated");
}
