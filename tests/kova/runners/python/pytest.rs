//! pytest's outcomes, selections and plugins.

use kova::test_runners::TestSelection::All;

use super::*;

const OUTCOME_TESTS: &str = r#"
import pytest, unittest

@pytest.fixture
def broken(): raise OSError("no database")
@pytest.fixture
def leaking():
    yield
    raise OSError("leak")

def test_passes(): pass
def test_passes_not():
    print("captured text")
    assert 1 == 3
def test_setup(broken): pass
def test_teardown(leaking): pass
def test_unknown_fixture(absent): pass
@pytest.mark.skip(reason="later")
def test_skip(): pass
@pytest.mark.xfail(reason="bug")
def test_xfail(): assert False
@pytest.mark.xfail(reason="bug")
def test_xpass(): pass
@pytest.mark.xfail(reason="bug", strict=True)
def test_xpass_strict(): pass

class TestGroup:
    @pytest.mark.parametrize("text", ["a::b [c]", "d"])
    def test_größe(self, text): assert len(text) == 1, "too long"

class Legacy(unittest.TestCase):
    def test_once(self): pass
"#;
const DOCTESTS: &str =
    "class Calc:\n    def add():\n        '''\n        >>> 1 + 1\n        3\n        '''\n";

fn assert_outcomes_and_selections(installation: &str, command: &str) {
    let project = create_project(
        installation,
        &[
            ("pytest.ini", "[pytest]\naddopts = --doctest-modules\n"),
            ("calc.py", DOCTESTS),
            ("test_a.py", OUTCOME_TESTS),
            ("test_import.py", "import absent\n"),
            ("test_syntax.py", "1 +* 2\n"),
            ("test_optional.py", "import pytest\npytest.skip('no gpu', allow_module_level=True)\n"),
            ("other/conftest.py", ""),
            ("other/test_marker.py", IMPORT_MARKER),
        ],
    );
    let only = select_only(&[
        ("test_a.py", "test_passes"),
        ("test_a.py", "test_passes_not"),
        ("test_a.py", "test_größe"),
        ("test_import.py", "test_new"),
    ]);
    assert_cases(
        &run_to_completion(&project, &format!("{command} -x"), &only, 1),
        &[
            "test_a.py::TestGroup::test_größe[a::b [c]] Failed AssertionError: too long",
            "test_a.py::TestGroup::test_größe[d] Passed",
            "test_a.py::test_passes Passed",
            "test_a.py::test_passes_not Failed assert 1 == 3",
            "test_import.py Failed ModuleNotFoundError: No module named 'absent'",
        ],
    );
    assert!(!project.resolve_path("imported").exists());

    let continuing = format!("{command} --continue-on-collection-errors");
    let results = run_to_completion(&project, &continuing, &All, 1);
    assert_cases(
        &results,
        &[
            "calc.py::calc.Calc.add Failed expected 3, got 2",
            "test_a.py::Legacy::test_once Passed",
            "test_a.py::TestGroup::test_größe[a::b [c]] Failed AssertionError: too long",
            "test_a.py::TestGroup::test_größe[d] Passed",
            "test_a.py::test_passes Passed",
            "test_a.py::test_passes_not Failed assert 1 == 3",
            "test_a.py::test_setup Failed OSError: no database",
            "test_a.py::test_skip Skipped later",
            "test_a.py::test_teardown Failed OSError: leak",
            "test_a.py::test_unknown_fixture Failed fixture 'absent' not found",
            "test_a.py::test_xfail Skipped expected failure: bug",
            "test_a.py::test_xpass Skipped expected failure: bug",
            "test_a.py::test_xpass_strict Failed [XPASS(strict)] bug",
            "test_import.py Failed ModuleNotFoundError: No module named 'absent'",
            "test_optional.py Skipped no gpu",
            "test_syntax.py Failed SyntaxError: invalid syntax",
        ],
    );
    let get_names = |id| &get_case(&results, id).names;
    assert_eq!(get_names("test_a.py::TestGroup::test_größe[d]"), &["TestGroup", "test_größe"]);
    assert_eq!(get_names("calc.py::calc.Calc.add"), &["Calc", "add"]);
    assert!(get_names("test_import.py").is_empty());
    assert!(get_case(&results, "test_a.py::test_passes_not").details.contains("captured text"));

    let remaining = run_to_completion(&project, command, &exclude_failures(&results), 0);
    assert_eq!(
        remaining.cases.len(),
        results.cases.iter().filter(|case| !case.is_failed()).count()
    );
}

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_outcomes_and_applies_selections() {
    assert_outcomes_and_selections(LATEST, "pytest -W error");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn supports_oldest_version() {
    assert_outcomes_and_selections(OLDEST, "python -m pytest");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn supports_xdist_workers() {
    assert_outcomes_and_selections(LATEST, "pytest -n 2");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_retries_and_subtests() {
    let tests = "
import pytest
attempts = []
@pytest.mark.flaky(reruns=1)
def test_flaky():
    attempts.append(1)
    assert len(attempts) == 2
@pytest.mark.flaky(reruns=1)
def test_failing(): assert 0
def test_subtest_fails(subtests):
    for index in range(3):
        with subtests.test(index=index): assert index != 1
def test_subtest_skips(subtests):
    with subtests.test(): pytest.skip()
";
    assert_cases(
        &run_to_completion(&create_project(LATEST, &[("test_a.py", tests)]), "pytest", &All, 1),
        &[
            "test_a.py::test_failing Failed assert 0",
            "test_a.py::test_flaky PassedOnRetry",
            "test_a.py::test_subtest_fails Failed 2 failures, first assert 1 != 1",
            "test_a.py::test_subtest_skips Passed",
        ],
    );
}

#[test]
#[ignore = "needs the real runners: make test"]
fn early_exit_with_status_zero_is_problem() {
    for (statement, problem) in [
        ("os._exit(0)", "pytest exited in the middle of test_a.py::test_exit"),
        ("pytest.exit('enough', returncode=0)", "pytest.exit was called: enough"),
    ] {
        let tests =
            format!("import os, pytest\ndef test_exit(): {statement}\ndef test_next(): pass\n");
        let project = create_project(LATEST, &[("test_a.py", &tests)]);
        let (results, output) = run_instrumented(&project, "pytest", &All);
        output.assert_success();
        assert_eq!(results.problems[0], problem);
        assert_cases(
            &results,
            &["test_a.py::test_exit Failed the process exited during this test"],
        );
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_conftest_error() {
    let project = create_project(LATEST, &[("conftest.py", "1 / 0\n")]);
    let results = run_to_completion(&project, "pytest", &All, 4);
    assert_cases(&results, &["conftest.py Failed ZeroDivisionError: division by zero"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn selection_only_narrows_arguments_and_may_be_empty() {
    let project = create_project(
        LATEST,
        &[
            ("web app/test_a.py", "def test_one(): pass\ndef test_two(): pass\n"),
            ("web app/test_marker.py", IMPORT_MARKER),
        ],
    );
    let command = "sh -c 'cd web* && pytest test_marker.py && pytest test_a.py::test_one'";
    let results =
        run_to_completion(&project, command, &select_only(&[("web app/test_a.py", "")]), 0);
    assert_cases(&results, &["web app/test_a.py::test_one Passed"]);
    assert!(!project.resolve_path("web app/imported").exists());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn thresholds_do_not_apply_to_selected_tests() {
    let project = create_project(
        LATEST,
        &[
            (".coveragerc", "[report]\nfail_under = 100\n"),
            ("test_a.py", "def test_a():\n    pass\ndef unused():\n    pass\n"),
            ("test_b.py", "def test_b(snapshot): assert 1 == snapshot\n"),
            ("__snapshots__/test_b.ambr", "# serializer version: 1\n# name: test_b\n  1\n# ---\n"),
        ],
    );
    let only = select_only(&[("test_a.py", "")]);
    for command in ["pytest --cov", "sh -c 'coverage run -m pytest && coverage report'"] {
        assert_cases(
            &run_to_completion(&project, command, &only, 0),
            &["test_a.py::test_a Passed"],
        );
    }
    let except = TestSelection::Except(vec![TestCase {
        id: "other".into(),
        names: vec!["other".into()],
        ..TestCase::default()
    }]);
    run_instrumented(&project, "pytest --cov", &except).1.assert_exit_code(1);
    let (_, output) = run_instrumented(&project, "pytest --cov", &All);
    output.assert_exit_code(1).assert_output_contains("2 passed").assert_output_excludes("_kova");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn nested_runs_are_neither_recorded_nor_filtered() {
    let tests = "
import os, subprocess, sys, unittest
def test_outer(pytester):
    assert not {'KOVA_INSTRUMENTATION', 'PYTHONPATH'} & set(os.environ)
    pytester.makepyfile(test_inner='def test_inner(): assert 0')
    pytester.runpytest_inprocess().assert_outcomes(failed=1)
    assert subprocess.run([sys.executable, '-m', 'pytest']).returncode == 1
    suite = unittest.TestSuite([unittest.FunctionTestCase(lambda: 1 / 0)])
    assert len(unittest.TextTestRunner().run(suite).errors) == 1
";
    let project = create_project(LATEST, &[("test_a.py", tests)]);
    let only = select_only(&[("test_a.py", "test_outer")]);
    let results = run_to_completion(&project, "pytest -p pytester", &only, 0);
    assert_cases(&results, &["test_a.py::test_outer Passed"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn test_that_new_marker_expression_deselects_needs_review() {
    let config = "version = 1\n[checks.test]\nrun = 'pytest'\n";
    let tests = "import pytest\ndef test_a(): pass\n@pytest.mark.slow\ndef test_b(): pass\n\
        @pytest.mark.manual\ndef test_c(): pass\n";
    let settings = "[pytest]\naddopts = -m 'not manual'\n";
    let files =
        [("tests/test_a.py", tests), ("pytest.ini", settings), (".kova/config.toml", config)];
    let project = create_project(LATEST, &files).env("PYTHONDONTWRITEBYTECODE", "1");
    project.write(".kova/.gitignore", "*\n!.gitignore\n!config.toml\n");
    project.append(".kova/config.toml", "[verify]\nexempt = ['*']\n").commit_all();
    let output = project.write("a.py", "").commit_all().run_kova("verify HEAD~1").assert_success();
    output.assert_output_excludes("temporary checkout");

    project.replace("pytest.ini", "not manual", "not manual and not slow").commit_all();
    let output = project.run_kova("verify HEAD~1").assert_exit_code(3);
    output.assert_output_contains("test_b").assert_output_excludes("test_c");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn passed_tests_run_again_only_for_session_hook() {
    let tests = "def test_a(): assert False\ndef test_b(): pass\n";
    let project = create_project(LATEST, &[("test_a.py", tests)]);
    let except =
        TestSelection::from_exclusions(&run_to_completion(&project, "pytest", &All, 1).cases);
    assert_cases(&run_to_completion(&project, "pytest", &except, 0), &[]);
    project.write("conftest.py", "def pytest_sessionfinish(): pass\n");
    assert_cases(&run_to_completion(&project, "pytest", &except, 0), &["test_a.py::test_b Passed"]);
}
