//! unittest's outcomes, selections and entry points.

use kova::test_runners::TestSelection::All;

use super::*;

const OUTCOME_TESTS: &str = r#"
import os, unittest

class A(unittest.TestCase):
    def test_environment(self): self.assertNotIn("KOVA_INSTRUMENTATION", os.environ)
    def test_assertion(self): self.assertEqual(1, 3)
    def test_nested(self):
        suite = unittest.TestSuite([unittest.FunctionTestCase(lambda: 1 / 0)])
        self.assertEqual(len(unittest.TextTestRunner().run(suite).errors), 1)
    @unittest.skip("later")
    def test_skip(self): pass
    def test_subtest_fails(self):
        for index in range(3):
            with self.subTest(index=index): self.assertLess(index, 1)
    def test_subtest_skips(self):
        with self.subTest(): self.skipTest("partly")
        with self.subTest(): pass
    @unittest.expectedFailure
    def test_xfail(self): 1 / 0
    @unittest.expectedFailure
    def test_xpass(self): pass

class B(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no database")
    def test_one(self): pass
    def test_two(self): pass
"#;
const ONE_TEST: &str =
    "import unittest\nclass T(unittest.TestCase):\n    def test_one(self): pass\n";

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_outcomes_and_applies_selections() {
    for installation in [LATEST, OLDEST] {
        let project = create_project(
            installation,
            &[
                ("tests/__init__.py", ""),
                ("tests/test_a.py", OUTCOME_TESTS),
                ("tests/test_import.py", "import absent\n"),
                ("tests/test_marker.py", IMPORT_MARKER),
                ("tests/test_optional.py", "import unittest\nraise unittest.SkipTest('no gpu')\n"),
                ("tests/test_setup.py", &format!("{ONE_TEST}def setUpModule(): 1 / 0\n")),
                ("tests/test_teardown.py", &format!("{ONE_TEST}def tearDownModule(): 1 / 0\n")),
            ],
        );
        let command = "python -W error -m unittest discover -s tests -t .";
        let path = "tests/test_a.py";
        let only = select_only(&[(path, "test_assertion"), (path, "test_nested")]);
        assert_cases(
            &run_to_completion(&project, &format!("{command} --failfast"), &only, 1),
            &[
                "tests.test_a.A.test_assertion Failed AssertionError: 1 != 3",
                "tests.test_a.A.test_nested Passed",
            ],
        );
        assert!(!project.resolve_path("imported").exists());

        let results = run_to_completion(&project, command, &All, 1);
        assert_cases(
            &results,
            &[
                "tearDownModule (tests.test_teardown) Failed ZeroDivisionError: division by zero",
                "tests.test_a.A.test_assertion Failed AssertionError: 1 != 3",
                "tests.test_a.A.test_environment Passed",
                "tests.test_a.A.test_nested Passed",
                "tests.test_a.A.test_skip Skipped later",
                "tests.test_a.A.test_subtest_fails Failed 2 failures, first AssertionError: 1 not less than 1",
                "tests.test_a.A.test_subtest_skips Passed",
                "tests.test_a.A.test_xfail Skipped expected failure",
                "tests.test_a.A.test_xpass Failed unexpected success",
                "tests.test_a.B.test_one Failed OSError: no database",
                "tests.test_a.B.test_two Failed OSError: no database",
                "tests.test_setup.T.test_one Failed ZeroDivisionError: division by zero",
                "tests.test_teardown.T.test_one Passed",
                "tests/test_import.py Failed ModuleNotFoundError: No module named 'absent'",
                "tests/test_optional.py Skipped no gpu",
            ],
        );
        let case = get_case(&results, "tests.test_a.A.test_subtest_fails");
        assert_eq!(case.path.as_deref(), Some(path));
        assert_eq!(case.names, ["A", "test_subtest_fails"]);
        assert!(case.details.contains("(index=2)"), "{case:?}");

        let remaining = run_to_completion(&project, command, &exclude_failures(&results), 0);
        assert_eq!(remaining.cases.len(), 6);
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn run_without_tests_is_recorded() {
    let only = select_only(&[("test_a.py", "")]);
    for (installation, selection, exit_code) in
        [(OLDEST, &All, 0), (LATEST, &All, 5), (LATEST, &only, 0)]
    {
        let project = create_project(installation, &[]);
        assert_cases(&run_to_completion(&project, "python -m unittest", selection, exit_code), &[]);
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn early_exit_with_status_zero_is_problem() {
    let second_test = "    def test_two(self): pass\n";
    for (tests, problem) in [
        (
            ONE_TEST.replace("pass", "import os; os._exit(0)"),
            "exited in the middle of test_a.T.test_one",
        ),
        (
            format!("{ONE_TEST}def setUpModule(): raise SystemExit(0)\n"),
            "exited before it finished",
        ),
        (
            ONE_TEST.replace("pass", "self._outcome.result.stop()") + second_test,
            "stopped before 1 of its tests ran",
        ),
    ] {
        let project = create_project(LATEST, &[("test_a.py", &tests)]);
        let (results, output) = run_instrumented(&project, "python -m unittest", &All);
        output.assert_success();
        assert_eq!(results.problems, [format!("unittest {problem}")]);
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn supports_scripts_and_named_modules() {
    let script = format!("{ONE_TEST}if __name__ == '__main__': unittest.main()\n");
    let project = create_project(
        LATEST,
        &[
            ("tests/test_a.py", &script),
            ("test_syntax.py", "1 +* 2\n"),
            ("test_marker.py", IMPORT_MARKER),
        ],
    );
    let (passed, failed) =
        ("tests.test_a.T.test_one Passed", "test_syntax.py Failed SyntaxError: invalid syntax");
    assert_cases(&run_to_completion(&project, "python tests/test_a.py", &All, 0), &[passed]);

    let command = "python -m unittest test_syntax test_marker tests.test_a.T";
    assert_cases(&run_to_completion(&project, command, &All, 1), &[failed]);
    let only = select_only(&[("test_syntax.py", ""), ("tests/test_a.py", "T")]);
    assert_cases(&run_to_completion(&project, command, &only, 1), &[failed, passed]);
    assert!(!project.resolve_path("imported").exists());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn supports_django_runner() {
    let tests = "
from django.test import SimpleTestCase
class A(SimpleTestCase):
    def test_one(self): pass
    def test_two(self): self.assertEqual(1, 3)
class B(SimpleTestCase):
    def test_one(self): pass
";
    let project =
        create_project(LATEST, &[("settings.py", "SECRET_KEY = 'x'\n"), ("tests.py", tests)]);
    let command = "python -m django test --settings settings";
    let results = run_to_completion(&project, command, &All, 1);
    let passed = ["tests.A.test_one Passed", "tests.B.test_one Passed"];
    assert_cases(
        &results,
        &[passed[0], "tests.A.test_two Failed AssertionError: 1 != 3", passed[1]],
    );
    let parallel = format!("{command} --parallel 2");
    assert_cases(&run_to_completion(&project, &parallel, &exclude_failures(&results), 0), &passed);
}
