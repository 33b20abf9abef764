//! The pytest and unittest adapters: shared fixtures, and whole tasks.

mod environment;
mod pytest;
mod unittest;

use std::env;
use std::path::PathBuf;

use kova::test_runners::{TestCase, TestResults, TestSelection};

use super::cases::{assert_cases, exclude_failures, get_case, select_only};
use super::{Scenario, run_instrumented};
use crate::common::TestProject;

const LATEST: &str = "KOVA_TEST_PYTHON_BIN";
const OLDEST: &str = "KOVA_TEST_OLDEST_PYTHON_BIN";
/// A test file that leaves the file `imported` in the project.
const IMPORT_MARKER: &str = "open('imported', 'w').close()\n";

/// `variable` names the directory of the Python installation.
fn create_project(variable: &str, files: &[(&str, &str)]) -> TestProject {
    let directory = PathBuf::from(env::var_os(variable).expect("run through scripts/with-runners"));
    let project = TestProject::create_named("my project").prepend_to_path(&directory);
    files.iter().for_each(|(path, content)| _ = project.write(path, content));
    project
}

/// Asserts the exit code and that the results are complete.
#[track_caller]
fn run_to_completion(
    project: &TestProject,
    command: &str,
    selection: &TestSelection,
    exit_code: i32,
) -> TestResults {
    let (results, output) = run_instrumented(project, command, selection);
    let output = output.assert_exit_code(exit_code);
    assert!(results.problems.is_empty() && results.runners.len() == 1, "{results:?}\n{output}");
    results
}

fn assert_task_proven(runner: &str, command: &str, makefile: &str) {
    const BASE_TESTS: &str = "\
import unittest
from calc import mean

class BaseTest(unittest.TestCase):
    def test_existing(self): self.assertEqual(mean([2]), 2)
    def test_legacy(self): self.assertEqual(mean([2]), 3)
";
    const NEW_TESTS: &str = "\
import unittest
from calc import mean

class NewTest(unittest.TestCase):
    def test_fixed(self): self.assertEqual(mean([]), 0)
    def test_guard(self): self.assertEqual(mean([1, 3]), 2)
";
    let config = format!(
        "version = 1\n[checks.test]\nrun = \"{command}\"\n[tests]\npaths = [\"tests/**\"]\n"
    );
    let scenario = Scenario {
        runner,
        config: &config,
        base: &[
            (".gitignore", "__pycache__/\n.pytest_cache/\n"),
            ("Makefile", makefile),
            ("calc.py", "def mean(xs):\n    return sum(xs) / len(xs)\n"),
            ("tests/__init__.py", ""),
            ("tests/test_base.py", BASE_TESTS),
        ],
        tests: &[("tests/test_new.py", NEW_TESTS)],
        code: &[("calc.py", "def mean(xs):\n    return sum(xs) / max(len(xs), 1)\n")],
        message: "ZeroDivisionError",
    };
    scenario.assert_proven(&create_project(LATEST, &[]));
}

#[test]
#[ignore = "needs the real runners: make test"]
fn pytest_proves_task() {
    assert_task_proven("pytest", "python -m pytest -q", "");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn pytest_proves_task_through_make() {
    assert_task_proven("pytest", "make test", "test:\n\tPYTHONPATH=. pytest -q\n");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn unittest_proves_task() {
    assert_task_proven("unittest", "python -m unittest discover -s tests -t .", "");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn unittest_proves_task_through_make() {
    assert_task_proven("unittest", "make test", "test:\n\tpython -m unittest\n");
}
