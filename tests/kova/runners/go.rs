//! The adapter for `go test`.

use std::path::Path;

use kova::test_runners::TestSelection::All;
use regex::Regex;

use super::cases::{assert_cases, exclude_failures, get_case, select_only};
use super::{Scenario, run_instrumented};
use crate::common::{CommandOutput, TestProject};

const MANIFEST: &str = "module example.com/m\n\ngo 1.26\n";

const TESTS: &str = r#"package sums

import ("fmt"; "os"; "strings"; "testing")

func TestEnvironment(t *testing.T) {
	t.Log("hidden without -v")
	for _, variable := range os.Environ() {
		if strings.Contains(variable, "kova-tests-") { t.Error(variable) }
	}
}

func TestTable(t *testing.T) {
	fmt.Println("printed directly")
	t.Run("a+b (größe)", func(t *testing.T) { t.Log("input"); t.Fatalf("got %d,\nwant %d", 5, 6) })
	t.Run("a", func(t *testing.T) { t.Parallel() })
	t.Log("after the subtests")
}

func TestSkipped(t *testing.T) { t.Skip("too slow") }

func FuzzSeed(f *testing.F) { f.Add(1); f.Fuzz(func(t *testing.T, n int) {}) }

func Example() {
	fmt.Println(1)
	// Output: 2
}
"#;

const CRASHING_TESTS: &str = r#"package crash

import ("syscall"; "testing")

func TestParallel(t *testing.T) { t.Parallel() }
func TestPanic(t *testing.T) { t.Run("sub", func(t *testing.T) { panic("boom") }) }
func TestGoroutine(t *testing.T) { go func() { panic("elsewhere") }(); select {} }
func TestExit(t *testing.T) { syscall.Exit(0) }
func TestLast(t *testing.T) {}
func Example() { panic("example")
	// Output:
}
"#;

fn create_test_file(package: &str, code: &str) -> String {
    format!("package {package}\n\nimport \"testing\"\n\n{code}\n")
}

fn create_module() -> TestProject {
    // Compiling the standard library for each test would take most of its time.
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("go-build");
    let project =
        TestProject::create_named("my project").env("GOCACHE", cache).env("GOPROXY", "off");
    project.write("go.mod", MANIFEST);
    project
}

fn normalize_output(output: &CommandOutput) -> String {
    Regex::new(r"\d+\.\d+s").unwrap().replace_all(&output.stdout, "").into_owned()
}

#[test]
#[ignore = "needs the real runners: make test"]
fn outcomes_are_reported_with_unchanged_output() {
    let project = create_module();
    project.write("sums/sums_test.go", TESTS);
    let expected = [
        "example.com/m/sums.Example Failed got: 1 want: 2",
        "example.com/m/sums.FuzzSeed Passed",
        "example.com/m/sums.FuzzSeed/seed#0 Passed",
        "example.com/m/sums.TestEnvironment Passed",
        "example.com/m/sums.TestSkipped Skipped too slow",
        "example.com/m/sums.TestTable Failed got 5, want 6",
        "example.com/m/sums.TestTable/a Passed",
        "example.com/m/sums.TestTable/a+b_(größe) Failed got 5, want 6",
    ];
    for flag in ["-cover", "-v"] {
        let (results, output) = run_instrumented(&project, &format!("go test {flag} ./..."), &All);
        assert_cases(&results, &expected);
        let plain =
            CommandOutput::from_command(project.build_command("go").args(["test", flag, "./..."]));
        assert_eq!(normalize_output(&output), normalize_output(&plain));
        output.assert_exit_code(1);
    }
    let (results, output) = run_instrumented(&project, "go test -json ./...", &All);
    assert_cases(&results, &expected);
    output.assert_output_contains(
        r#""Action":"skip","Package":"example.com/m/sums","Test":"TestSkipped""#,
    );
    let case = get_case(&results, "example.com/m/sums.TestTable/a");
    assert_eq!(case.path.as_deref(), Some("sums/sums_test.go"));
    assert_eq!(case.names, ["TestTable"]);

    // The second run would come from go's cache.
    let selection = exclude_failures(&results);
    for _ in 0..2 {
        let (results, output) = run_instrumented(&project, "go test -skip Fuzz ./...", &selection);
        assert_cases(&results, &[expected[3], expected[4], expected[6]]);
        assert_eq!(results.problems, [""; 0]);
        output.assert_success();
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn selection_only_narrows_command() {
    let project = create_module();
    let other =
        create_test_file("other", "func init() { panic(1) }\nfunc TestOther(t *testing.T) {}");
    project.write("sums/sums_test.go", TESTS).write("other/other_test.go", other);
    let selection = select_only(&[("sums/sums_test.go", "TestSkipped"), ("", "TestEnvironment")]);
    let (results, output) = run_instrumented(&project, "go test ./...", &selection);
    output.assert_success();
    assert_eq!(results.cases.len(), 2, "{results:#?}");

    let (results, _) =
        run_instrumented(&project, "go test -count=2 -run 'Env|Table' ./...", &selection);
    let id = "example.com/m/sums.TestEnvironment";
    assert_cases(&results, &[&format!("{id} Passed"), &format!("{id} #2 Passed")]);

    let (results, _) = run_instrumented(&project, "go test -run 'Skip|Table/a' ./...", &selection);
    assert_cases(&results, &["example.com/m/sums.TestSkipped Skipped too slow"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn crash_fails_its_test_and_selected_tests_still_run() {
    let project = create_module();
    project.write("crash_test.go", CRASHING_TESTS);
    let expected = [
        "example.com/m.Example Failed panic: example",
        "example.com/m.TestExit Failed the process exited during this test",
        "example.com/m.TestGoroutine Failed panic: elsewhere",
        "example.com/m.TestLast Passed",
        "example.com/m.TestPanic Failed panic: boom",
        "example.com/m.TestPanic/sub Failed panic: boom",
        "example.com/m.TestParallel Passed",
    ];
    let (results, _) = run_instrumented(&project, "go test", &All);
    assert_cases(&results, &expected[4..6]);
    let (results, output) =
        run_instrumented(&project, "go test", &select_only(&[("crash_test.go", "")]));
    assert_cases(&results, &expected);
    assert_eq!(results.problems, ["go exited in the middle of example.com/m.TestExit"]);
    output.assert_exit_code(1);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn failures_outside_tests_are_reported() {
    let project = create_module();
    for (package, code) in [
        ("after", "func TestMain(m *testing.M) { m.Run(); panic(\"leak\") }"),
        ("before", "func TestMain(m *testing.M) { panic(\"no database\") }"),
        ("compile", "func helper() { missing() }"),
        ("disabled", "func TestMain(m *testing.M) { println(\"set DATABASE\") }"),
        ("setup", "import \"example.com/m/absent\""),
        ("vet", "func helper(t *testing.T) { t.Errorf(\"%d\") }"),
    ] {
        let source = create_test_file(package, &format!("{code}\nfunc TestA(t *testing.T) {{}}"));
        project.write(&format!("{package}/a_test.go"), source);
    }
    for command in ["go test ./...", "go test -json ./..."] {
        let (results, _) = run_instrumented(&project, command, &All);
        assert_cases(
            &results,
            &[
                "example.com/m/after Failed panic: leak",
                "example.com/m/after.TestA Passed",
                "example.com/m/before.TestA Failed panic: no database",
                "example.com/m/compile Failed undefined: missing",
                "example.com/m/disabled.TestA Skipped the process ended (exit status: 0): set DATABASE",
                "example.com/m/setup Failed no required module provides package example.com/m/absent; to add it:",
                "example.com/m/vet Failed (*testing.common).Errorf format %d reads arg #1, but call has 0 args",
            ],
        );
        for package in ["compile", "setup", "vet"] {
            let case = get_case(&results, &format!("example.com/m/{package}"));
            assert_eq!(
                (case.path.clone(), case.names.len()),
                (Some(format!("{package}/a_test.go")), 0)
            );
        }
        let command = "go test ./after ./before";
        run_instrumented(&project, command, &exclude_failures(&results)).1.assert_success();
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn user_flags_are_kept_and_other_executables_are_unchanged() {
    let project = create_module().with_program("user-exec", "echo \"exec $1\"; shift; exec \"$@\"");
    let tests =
        create_test_file("main", "func TestA(t *testing.T) {}\nfunc BenchmarkA(b *testing.B) {}");
    project
        .write("main.go", "package main\n\nimport \"os\"\n\nfunc main() { println(len(os.Args), \"arguments\") }\n")
        .write("a_test.go", format!("//go:build extra\n\n{tests}"));
    let mut configure = project.build_command("go");
    configure.args(["env", "-w", "GOFLAGS=-tags=extra '-exec=user-exec config'"]);
    CommandOutput::from_command(&mut configure).assert_success();
    let expected = ["example.com/m.TestA Passed"];

    let command = "sh -c 'go run . x && go test -bench . -benchtime 1x && go test'";
    let (results, output) = run_instrumented(&project, command, &All);
    assert_cases(&results, &expected);
    assert_eq!(output.stdout.matches("exec config").count(), 3, "{output}");
    output.assert_success().assert_output_contains("2 arguments").assert_output_contains("ns/op");

    let project = project.env("GOFLAGS", "-tags=extra");
    let (results, output) = run_instrumented(&project, "go test -exec 'user-exec flag'", &All);
    assert_cases(&results, &expected);
    output.assert_success().assert_output_contains("exec flag");
}

/// `command` is the `test` check's.
fn assert_go_task_proven(command: &str) {
    let create_test = |name: &str, argument: u8, expected: u8| {
        format!(
            "func Test{name}(t *testing.T) {{\n\tif got := Double({argument}); got != {expected} {{\n\
             \t\tt.Errorf(\"got %d, want {expected}\", got)\n\t}}\n}}\n"
        )
    };
    let base_tests = create_test("Existing", 2, 4) + &create_test("Legacy", 0, 1);
    let new_tests = create_test("Fixed", 3, 6) + &create_test("Guard", 2, 4);
    Scenario {
        runner: "go",
        config: &format!(
            "version = 1\n\n[tests]\npaths = ['*_test.go']\n\n[checks.test]\nrun = '{command}'\n"
        ),
        base: &[
            ("Makefile", "GOFLAGS ?= -count 1\ntest:\n\tgo test $(GOFLAGS) ./...\n"),
            ("sums.go", "package sums\n\nfunc Double(n int) int { return n + 2 }\n"),
            ("base_test.go", &create_test_file("sums", &base_tests)),
        ],
        tests: &[("new_test.go", &create_test_file("sums", &new_tests))],
        code: &[("sums.go", "package sums\n\nfunc Double(n int) int { return n * 2 }\n")],
        message: "got 5, want 6",
    }
    .assert_proven(&create_module());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn task_is_proven_directly() {
    assert_go_task_proven("go test ./...");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn task_is_proven_through_make() {
    assert_go_task_proven("make test");
}
