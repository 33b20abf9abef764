//! The CTest adapter, with real CMake.

use kova::test_runners::TestOutcome::{Failed, Passed, PassedOnRetry, Skipped};
use kova::test_runners::{TestFilter, TestSelection};

use super::cases::list_ids;
use super::{Scenario, run_instrumented};
use crate::common::{CommandOutput, TestProject};

const HEADER: &str = "cmake_minimum_required(VERSION 3.21)\nproject(sums NONE)\nenable_testing()\n";
const TESTS: &str = r#"
add_test(NAME "größe (a+b)" COMMAND true)
add_test(NAME fails COMMAND sh -c "echo start; echo expected 3, got 1; echo end; exit 1")
add_test(NAME fails_not COMMAND sh -c "test -z \"$KOVA_INSTRUMENTATION$MAKEFILES\"")
add_test(NAME missing COMMAND no-such-program)
add_test(NAME skips COMMAND sh -c "exit 77")
add_test(NAME disabled COMMAND false)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(disabled PROPERTIES DISABLED TRUE)
"#;

fn create_project(tests: &str) -> TestProject {
    let project = TestProject::create_named("my project");
    project.write("CMakeLists.txt", format!("{HEADER}{tests}"));
    CommandOutput::from_command(project.build_command("cmake").args(["-B", "build"]))
        .assert_success();
    project
}

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_outcomes_through_each_wrapper() {
    let project = create_project(TESTS);
    project.write("Makefile", "test:\n\tcd build && ctest -j2 $(ARGS)\n");
    for command in [
        "ctest --test-dir build",
        "make test",
        "make -C build test",
        "cmake --build build --target test",
        "ctest --test-dir build --output-junit direct.xml",
        "make -C build test 'ARGS=--output-junit generated.xml'",
    ] {
        let (mut results, output) = run_instrumented(&project, command, &TestSelection::All);
        assert_eq!(Vec::from_iter(&results.runners), ["ctest"], "{command}\n{output}");
        assert_eq!(results.problems, [""; 0]);
        results.cases.sort_by_key(|case| case.id.clone());
        let rows = results.cases.iter().map(|case| (&*case.id, case.outcome, &*case.message));
        assert_eq!(
            rows.collect::<Vec<_>>(),
            [
                ("disabled", Skipped, "disabled"),
                ("fails", Failed, "expected 3, got 1"),
                ("fails_not", Passed, ""),
                ("größe (a+b)", Passed, ""),
                ("missing", Failed, "Unable to find executable"),
                ("skips", Skipped, "SKIP_RETURN_CODE=77"),
            ],
            "{command}"
        );
    }
    for path in ["build/direct.xml", "build/generated.xml"] {
        assert!(project.read(path).contains("fails_not"));
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn applies_selections() {
    let project = create_project(TESTS);
    let select = |names: &[&str]| {
        let to_filter = |name: &&str| TestFilter { path: None, name: Some(name.to_string()) };
        TestSelection::Only(names.iter().map(to_filter).collect())
    };
    let only = select(&["größe (a+b)", "fails", "missing"]);
    let (results, _) = run_instrumented(&project, "ctest --test-dir build -E missing", &only);
    assert_eq!(list_ids(&results), ["größe (a+b)", "fails"]);

    // With the user's own list, the selection is a regular expression, as it is before CTest 3.29.
    project.write("build/list.txt", "missing\n");
    let command = "sh -c 'cd build && ctest --exclude-from-file list.txt'";
    assert_eq!(list_ids(&run_instrumented(&project, command, &only).0), ["größe (a+b)", "fails"]);

    let command = "ctest --test-dir build --no-tests=error";
    let (results, output) = run_instrumented(&project, command, &select(&["other"]));
    output.assert_success();
    assert_eq!(list_ids(&results), [""; 0]);

    let by_path = TestSelection::Only(vec![TestFilter { path: Some("a.c".into()), name: None }]);
    let (mut results, _) = run_instrumented(&project, command, &by_path);
    assert_eq!(results.cases.len(), 6);
    results.cases.retain(|case| case.is_failed());
    let except = TestSelection::Except(results.cases);
    let (results, output) = run_instrumented(&project, "make -C build test", &except);
    output.assert_success();
    assert_eq!(list_ids(&results), ["größe (a+b)", "fails_not", "skips", "disabled"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn reports_retry_and_interrupted_run() {
    let project = create_project(
        r#"add_test(NAME flaky COMMAND sh -c "test -f marker || ! touch marker")
        add_test(NAME kills COMMAND sh -c "kill -9 $PPID")"#,
    );
    let command = "ctest --test-dir build -R flaky --repeat until-pass:2";
    let (results, _) = run_instrumented(&project, command, &TestSelection::All);
    assert_eq!(results.cases[0].outcome, PassedOnRetry);
    let command = "sh -c 'ctest --test-dir build; true'";
    let (results, _) = run_instrumented(&project, command, &TestSelection::All);
    assert_eq!(results.problems, ["ctest exited before it wrote its report"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn other_commands_are_unaffected() {
    let project = create_project(TESTS);
    project.write("Makefile", "ARGS ?= own\ntest:\n\t@echo $(ARGS) $(MAKEFILE_LIST)\n");
    let command = "sh -c 'make test && ctest -N --test-dir build'";
    let (results, output) = run_instrumented(&project, command, &TestSelection::All);
    assert!(output.stdout.starts_with("own Makefile\n"), "{output}");
    assert!(results.runners.is_empty() && results.problems.is_empty(), "{results:?}");
}

fn assert_proven_with(command: &str) {
    let tests = r#"file(GLOB scripts tests/*.sh)
foreach(script ${scripts})
  get_filename_component(name ${script} NAME_WE)
  add_test(NAME ${name} COMMAND sh ${script} WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
endforeach()
"#;
    Scenario {
        runner: "ctest",
        config: &format!(
            "[checks.test]\nrun = \"sh -c 'cmake --fresh -B build && {command}'\"\n\
             [tests]\npaths = ['tests/**']\n"
        ),
        base: &[
            (".gitignore", "/build\n"),
            ("CMakeLists.txt", &format!("{HEADER}{tests}")),
            ("double.sh", "echo $(($1 + 2))\n"),
            ("tests/existing.sh", "test $(sh double.sh 2) = 4\n"),
            ("tests/legacy.sh", "false\n"),
        ],
        tests: &[
            ("tests/fixed.sh", "test $(sh double.sh 3) = 6 || ! echo expected 6\n"),
            ("tests/guard.sh", "test $(sh double.sh 2) -gt 0\n"),
        ],
        code: &[("double.sh", "echo $(($1 * 2))\n")],
        message: "expected 6",
    }
    .assert_proven(&TestProject::create_empty());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn proves_task() {
    assert_proven_with("ctest --test-dir build");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn proves_task_through_generated_makefile() {
    assert_proven_with("make -C build test");
}
