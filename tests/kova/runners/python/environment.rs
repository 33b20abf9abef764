//! Wrappers and variables around the Python runners, and processes that run no tests.

use kova::test_runners::TestSelection::All;

use super::*;

/// Imports `calc` from `src`, in the test process and in a child.
const FILES: &[(&str, &str)] = &[
    ("src/calc.py", ""),
    (
        "tests/test_a.py",
        "
import calc, os, subprocess, sys
def test_a():
    assert 'kova-tests-' not in os.environ['PATH'] + os.environ['PYTHONPATH']
    subprocess.run([sys.executable, '-c', 'import calc'], check=True)
",
    ),
];
const PASSED: &[&str] = &["tests/test_a.py::test_a Passed"];

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_results_when_command_assigns_python_path() {
    let project = create_project(LATEST, FILES).env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
    for makefile in [
        "test:\n\tPYTHONPATH=src pytest\n",
        "export PYTHONPATH ?= src\ntest:\n\tpython3 -m pytest\n",
        "test:\n\tPYTHONPATH=src uv run --offline --no-project pytest\n",
    ] {
        project.write("Makefile", makefile);
        assert_cases(&run_to_completion(&project, "make test", &All, 0), PASSED);
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn command_that_resolves_program_gets_no_launcher() {
    let project = create_project(LATEST, FILES);
    // No shim runs to restore `PATH`, which keeps the entries of other adapters.
    let test = "import shutil\ndef test_a(): assert 'kova-tests-' not in shutil.which('pytest')\n";
    project.write("tests/test_a.py", test);
    let command = "sh -c 'PYTHONPATH=src python $(command -v pytest)'";
    let (results, output) = run_instrumented(&project, command, &All);
    output.assert_success().assert_output_contains("1 passed");
    assert!(results.runners.is_empty());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_results_through_tox() {
    let project = create_project(LATEST, FILES);
    let config = "[testenv]\nskip_install = true\nsitepackages = true\npass_env = LANG\n\
        set_env = PYTHONPATH = src\ncommands = python -m pytest\n";
    project.write("tox.ini", config);
    let project = project.env("VIRTUALENV_NO_SEED", "1").env("VIRTUALENV_NO_PERIODIC_UPDATE", "1");
    assert_cases(&run_to_completion(&project, "tox", &All, 0), PASSED);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn removes_variables_that_hide_failures() {
    let files = [
        ("calc.py", "def check(): assert False, 'checked'\n"),
        ("test_a.py", "import calc\ndef test_a(): calc.check()\n"),
    ];
    let project = create_project(LATEST, &files)
        .env("PYTHONOPTIMIZE", "1")
        .env("PYTEST_ADDOPTS", "--collect-only --tb=line");
    let results = run_to_completion(&project, "pytest", &All, 1);
    assert_cases(&results, &["test_a.py::test_a Failed AssertionError: checked"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn other_processes_are_unchanged() {
    let script = "import sys\nprint(sys.path, getattr(sys, 'is_customized', False))\n\
        print([name for name in sys.modules if 'kova' in name or name == 'json'])\n";
    let files = [
        ("site/sitecustomize.py", "import sys\nsys.is_customized = True\n"),
        ("bin/script.py", script),
        ("run", "PYTHONPATH=src:$PYTHONPATH python bin/script.py\n"),
    ];
    let mut project = create_project(LATEST, &files);
    for python_path in ["", "site"] {
        project = project.env("PYTHONPATH", python_path);
        for command in ["python bin/script.py", "sh run"] {
            let (program, argument) = command.split_once(' ').unwrap();
            let expected = project.build_command(program).arg(argument).output().unwrap();
            let (results, output) = run_instrumented(&project, command, &All);
            assert_eq!(output.stdout, String::from_utf8(expected.stdout).unwrap());
            assert!(output.stderr.is_empty() && results.runners.is_empty(), "{output}");
        }
    }
}
