//! A Python project with one test. Its task is to make `mean` return zero for an empty list.

use std::fs;
use std::ops::Deref;

use serde_json::Value;

use crate::common::shell_project::CONFIG_PATH;
use crate::common::{CommandOutput, TestProject};

pub const SOURCE_PATH: &str = "calc.py";
pub const OLD_TEST_PATH: &str = "tests/test_calc.py";
pub const NEW_TEST_PATH: &str = "tests/test_empty.py";
/// The script that the `test` check runs.
pub const SCRIPT_PATH: &str = "scripts/test.sh";
pub const UNITTEST: &str = "python3 -m unittest discover -s tests -t .";

/// The name of a test without `test_`, and its body.
pub type PythonTest<'a> = (&'a str, &'a str);
pub const OLD_TEST: PythonTest = ("total", "self.assertEqual(calc.total([1, 2]), 3)");
pub const RED_TEST: PythonTest = ("empty", "self.assertEqual(calc.mean([]), 0)");
pub const GUARD_TEST: PythonTest = ("single", "self.assertEqual(calc.mean([2]), 2)");
pub const FAILING_TEST: PythonTest = ("legacy", "self.fail('legacy defect')");

const SOURCE: &str =
    "def total(xs):\n    return sum(xs)\n\n\ndef mean(xs):\n    return total(xs) / len(xs)\n";
/// The pattern hides the script from the `runner` check, which would mask other findings.
const CONFIG: &str = "version = 1\n[checks.test]\nrun = 'sh -c \"sh scripts/*.sh\"'\n\
    [tests]\npaths = ['tests/**']\n";
pub const PLAN: &str = "\
# Mean of an empty list

## Goal
The mean of an empty list is zero.

## Findings
- `calc.py:5-6` `mean` divides by the length.

## Changes
- `calc.py` return zero for an empty list.
- `scripts/test.sh` adjust it if necessary.

## Tests
- `tests/test_empty.py` (new) an empty list gives zero.
";

pub struct PythonProject(TestProject);

impl Deref for PythonProject {
    type Target = TestProject;

    fn deref(&self) -> &TestProject {
        &self.0
    }
}

impl PythonProject {
    /// Commits nothing, so that the caller can extend the base before `open_task`.
    pub fn create() -> Self {
        let project = Self(TestProject::create_empty().env("PYTHONDONTWRITEBYTECODE", "1"));
        let counter_directory = project.home.with_file_name("counters");
        fs::create_dir(&counter_directory).unwrap();
        project
            .write_user_config(&format!("[allow]\nwrite = [{counter_directory:?}]\n"))
            .write(CONFIG_PATH, CONFIG)
            .write(".kova/.gitignore", "*\n!.gitignore\n!config.toml\n")
            .write(".gitignore", "__pycache__/\n")
            .write(SOURCE_PATH, SOURCE)
            .write("tests/__init__.py", "");
        project.set_command(UNITTEST).write_tests(OLD_TEST_PATH, &[OLD_TEST]);
        project
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        Self(self.0.env(name, value))
    }

    pub fn set_command(&self, command: &str) -> &Self {
        self.write(SCRIPT_PATH, format!("{command}\n"));
        self
    }

    pub fn write_tests(&self, path: &str, tests: &[PythonTest]) -> &Self {
        let header =
            "import os\nimport unittest\n\nimport calc\n\n\nclass Test(unittest.TestCase):";
        let methods = tests
            .iter()
            .map(|(name, body)| format!("\n    def test_{name}(self):\n        {body}\n"));
        self.write(path, header.to_owned() + &methods.collect::<String>());
        self
    }

    pub fn write_fix(&self) -> &Self {
        self.replace(SOURCE_PATH, "/ len(xs)", "/ len(xs) if xs else 0");
        self
    }

    /// Makes `OLD_TEST` fail, and no other test.
    pub fn write_regression(&self) -> &Self {
        self.replace(SOURCE_PATH, "sum(xs)", "sum(xs[:1])");
        self
    }

    /// Commits the base and opens the task.
    pub fn open_task(&self, plan: &str) -> &Self {
        self.commit_all().start_task(plan).assert_success();
        self
    }

    pub fn enter_scaffolding(&self) -> &Self {
        self.open_task(PLAN).run_kova("advance").assert_success();
        self.run_kova("advance --check").assert_success();
        self
    }

    #[track_caller]
    pub fn freeze_tests(&self, tests: &[PythonTest]) -> &Self {
        self.write_tests(NEW_TEST_PATH, tests).run_kova("advance --check").assert_success();
        self
    }

    /// Leaves the task in implementation, with its red test and its fix.
    #[track_caller]
    pub fn implement_task(&self) -> &Self {
        self.enter_scaffolding().freeze_tests(&[RED_TEST]).write_fix()
    }

    /// Writes the plan, the red test and the fix, and runs no check.
    pub fn write_change(&self) -> &Self {
        self.open_task(PLAN).write_tests(NEW_TEST_PATH, &[RED_TEST]).write_fix()
    }

    /// Commits the change and verifies it.
    pub fn verify_change(&self, options: &str) -> CommandOutput {
        if !self.run_git("status --porcelain").is_empty() {
            self.commit_all();
        }
        self.run_kova(&format!("verify HEAD~1 {options}"))
    }

    /// Asserts that `check` in implementation and `verify` both end with `exit_code`, report exactly
    /// `roles`, and mention `text`.
    #[track_caller]
    pub fn assert_evaluation(&self, exit_code: i32, roles: &[&str], text: &str) {
        for output in [self.run_kova("check --json"), self.verify_change("--json")] {
            assert_roles(output.assert_exit_code(exit_code).assert_output_contains(text), roles);
        }
    }

    /// Returns a Python expression that counts its own evaluations, starting at 1.
    pub fn format_counter(&self) -> String {
        let path = self.home.with_file_name("counters/runs");
        format!(
            "(os.write(file := os.open({path:?}, os.O_WRONLY | os.O_CREAT | os.O_APPEND), b'x') and os.fstat(file).st_size)"
        )
    }

    pub fn read_counter(&self) -> usize {
        fs::read(self.home.with_file_name("counters/runs")).map_or(0, |bytes| bytes.len())
    }
}

/// Each of `expected` is `NAME: ROLE`, in the order of the report.
#[track_caller]
pub fn assert_roles(output: CommandOutput, expected: &[&str]) {
    let format_case = |case: &Value| {
        let name = case["id"].as_str().unwrap().rsplit("test_").next().unwrap();
        format!("{name}: {}", case["role"].as_str().unwrap())
    };
    let report = output.parse_json();
    let cases = report["tests"]["cases"].as_array().unwrap_or_else(|| panic!("no cases\n{output}"));
    assert_eq!(Vec::from_iter(cases.iter().map(format_case)), expected, "{output}");
}
