//! What the terminal, the JUnit file and the event log say about individual tests.

use std::fs;

use super::python_project::{FAILING_TEST, NEW_TEST_PATH, OLD_TEST, OLD_TEST_PATH, PythonProject};

#[test]
#[ignore = "needs python3"]
fn junit_has_one_case_per_test() {
    let project = PythonProject::create();
    let skipped = ("windows", "self.skipTest('Windows only')");
    project.write_tests(OLD_TEST_PATH, &[OLD_TEST, FAILING_TEST, skipped]);
    project.write_change().write_regression();
    project.verify_change("--junit ../kova.xml").assert_exit_code(1);
    let xml = project.read("../kova.xml");
    let suite = xml.split_once("<testsuite name=\"unittest\"").unwrap().1;
    let cases: Vec<_> = suite.split("<testcase ").skip(1).collect();
    assert_eq!(cases.len(), 4, "{xml}");
    for (name, expected) in [
        ("empty", "value=\"red\""),
        ("total", "<failure message=\"AssertionError: 1 != 3\""),
        ("legacy", "<skipped message=\"known failure: AssertionError: legacy defect\""),
        ("windows", "<skipped message=\"Windows only\""),
    ] {
        let case = cases.iter().find(|case| case.contains(&format!("Test.test_{name}\"")));
        assert!(case.is_some_and(|case| case.contains(expected)), "{name}\n{xml}");
    }
}

#[test]
#[ignore = "needs python3"]
fn skip_names_variable_that_sandbox_hides() {
    let project = PythonProject::create();
    let test = ("service", "os.getenv('SERVICE_TOKEN') or self.skipTest('not configured')");
    project.write_tests(OLD_TEST_PATH, &[OLD_TEST, test]).commit_all();
    project.run_kova("check").assert_success().assert_output_excludes("SERVICE_TOKEN");
    let project = project.env("SERVICE_TOKEN", "example-value");
    let output = project.run_kova("check --fresh").assert_success();
    output.assert_output_contains("the sandbox hides SERVICE_TOKEN");
    let output = project.write_user_config("[allow]\nenv = ['SERVICE_TOKEN']\n").run_kova("check");
    output.assert_success().assert_output_contains("2 passed");
}

#[test]
#[ignore = "needs python3"]
fn failure_messages_are_redacted_and_not_logged() {
    const SECRET: &str = "Vb7nT4wq5Zr2LmY0";
    let project = PythonProject::create().env("SERVICE_TOKEN", SECRET);
    project.write_user_config("[allow]\nenv = ['SERVICE_TOKEN']\n");
    let fail = "self.fail('rejected ' + os.environ['SERVICE_TOKEN'])";
    project.write_tests(OLD_TEST_PATH, &[OLD_TEST, ("legacy", fail)]).enter_scaffolding();
    let red_body = format!("'else 0' in open('calc.py').read() or {fail}");
    let red =
        project.write_tests(NEW_TEST_PATH, &[("empty", &red_body)]).run_kova("advance --check");
    let green = project.write_fix().run_kova("advance --check --json");
    for output in [red, green, project.verify_change("--junit ../kova.xml --markdown ../kova.md")] {
        output.assert_success().assert_output_contains("rejected").assert_output_excludes(SECRET);
    }
    assert!(!project.read(".kova/events.jsonl").contains("AssertionError"));
    let mut paths = vec![project.resolve_path(".kova")];
    paths.extend(["../kova.xml", "../kova.md"].map(|path| project.resolve_path(path)));
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else {
            let content = fs::read(&path).unwrap();
            assert!(!String::from_utf8_lossy(&content).contains(SECRET), "{}", path.display());
        }
    }
}
