//! The Maven and Gradle adapters, with the real tools and an offline repository.

use std::{env, fs};

use kova::test_runners::TestOutcome::{Failed, Passed, PassedOnRetry, Skipped};
use kova::test_runners::{TestFilter, TestResults, TestSelection};

use super::cases::list_ids;
use super::{Scenario, run_instrumented};
use crate::common::TestProject;

const SUM_TEST_PATH: &str = "core/src/test/java/a/SumTest.java";
const SUM_TEST: &str = r#"
    @Test public void passes() { if (new java.io.File("exit").exists()) System.exit(0); }
    @Test public void fails() { assertEquals(3, 1); }
    @Ignore("no database") @Test public void skips() {}"#;
const GRADLE_COMMAND: &str = "gradle --offline --no-daemon test";

fn get_repository() -> String {
    env::var("KOVA_TEST_MAVEN_REPOSITORY").expect("scripts/with-runners sets the repository")
}

fn format_maven_command() -> String {
    format!("mvn --offline --batch-mode -Dmaven.repo.local={} test", get_repository())
}

fn format_class(name: &str, body: &str) -> String {
    let imports = "import org.junit.*;\nimport static org.junit.Assert.*;";
    format!("package a;\n{imports}\npublic class {name} {{\n{body}\n}}\n")
}

/// Uses the latest version of each plugin in the repository.
fn format_pom(name: &str, elements: &str) -> String {
    let plugins = ["resources", "compiler", "surefire"].map(|plugin| {
        let plugin = format!("maven-{plugin}-plugin");
        let entries =
            fs::read_dir(format!("{}/org/apache/maven/plugins/{plugin}", get_repository()));
        let versions =
            entries.unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let parse = |text: &String| Vec::from_iter(text.split('.').map(|n| n.parse::<u32>().ok()));
        let version = versions.max_by_key(parse).unwrap();
        format!("<plugin><artifactId>{plugin}</artifactId><version>{version}</version></plugin>")
    });
    format!(
        "<project><modelVersion>4.0.0</modelVersion>{elements}
        <groupId>a</groupId><artifactId>{name}</artifactId><version>1</version>
        <properties><maven.compiler.source>17</maven.compiler.source>
        <maven.compiler.target>17</maven.compiler.target></properties>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId>
        <version>4.x</version></dependency></dependencies>
        <build><plugins>{}</plugins></build></project>",
        plugins.concat()
    )
}

fn format_gradle_build() -> String {
    format!(
        "apply plugin: 'java'\nrepositories {{ maven {{ url = 'file://{}' }} }}\n\
         dependencies {{ testImplementation 'junit:junit:4.x' }}\n",
        get_repository()
    )
}

/// Has the modules `core` and `web`, and the build files of both tools.
fn create_project() -> TestProject {
    let project = TestProject::create_named("my project");
    // Java does not read `HOME`.
    let gradle_home = project.home.join(".gradle");
    let project = project.env("GRADLE_USER_HOME", gradle_home);
    let modules = "<modules><module>core</module><module>web</module></modules>";
    let setup = r#"@BeforeClass public static void connect() { throw new Error("refused"); }"#;
    let empty_test = "@Test public void renders() {}";
    project
        .write("pom.xml", format_pom("all", &format!("<packaging>pom</packaging>{modules}")))
        .write("settings.gradle", "include 'core', 'web'\n")
        .write(SUM_TEST_PATH, format_class("SumTest", SUM_TEST))
        .write(
            "core/src/test/java/a/DbTest.java",
            format_class("DbTest", &[setup, empty_test].concat()),
        )
        .write("web/src/test/java/a/PageTest.java", format_class("PageTest", empty_test));
    for module in ["core", "web"] {
        project.write(&format!("{module}/pom.xml"), format_pom(module, ""));
        project.write(&format!("{module}/build.gradle"), format_gradle_build());
    }
    project
}

fn run_tests(project: &TestProject, command: &str, selection: &TestSelection) -> TestResults {
    let (mut results, output) = run_instrumented(project, command, selection);
    assert!(results.problems.is_empty() && !results.runners.is_empty(), "{results:?}\n{output}");
    if !results.cases.iter().any(|case| case.is_failed()) {
        output.assert_success();
    }
    results.cases.sort_by_key(|case| case.id.clone());
    results
}

fn select_files(paths: &[&str]) -> TestSelection {
    let to_filter = |path: &&str| TestFilter { path: Some(path.to_string()), name: None };
    TestSelection::Only(paths.iter().map(to_filter).collect())
}

/// The behavior that both tools share. The failures in `core` prevent the tests of `web`.
fn assert_results_and_selections(project: &TestProject, command: &str, runner: &str) {
    let mut results = run_tests(project, command, &TestSelection::All);
    assert_eq!(Vec::from_iter(&results.runners), [runner]);
    let rows = results.cases.iter().map(|case| (&*case.id, case.outcome, case.names.join(" ")));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            ("core:a.DbTest", Failed, "".to_owned()),
            ("core:a.SumTest#fails", Failed, "SumTest fails".to_owned()),
            ("core:a.SumTest#passes", Passed, "SumTest passes".to_owned()),
            ("core:a.SumTest#skips", Skipped, "SumTest skips".to_owned()),
        ]
    );
    assert_eq!(results.cases[0].message, "java.lang.Error: refused");
    assert_eq!(results.cases[1].message, "java.lang.AssertionError: expected:<3> but was:<1>");
    assert_eq!(results.cases[1].path.as_deref(), Some(SUM_TEST_PATH));

    results.cases.truncate(2);
    let except = TestSelection::Except(results.cases);
    let page_id = "web:a.PageTest#renders";
    let results = run_tests(project, command, &except);
    assert_eq!(list_ids(&results), ["core:a.SumTest#passes", "core:a.SumTest#skips", page_id]);

    // The reports of `core` are now stale, and the task of `web` is up to date.
    let results =
        run_tests(project, command, &select_files(&["web/src/test/java/a/PageTest.java"]));
    assert_eq!(list_ids(&results), [page_id]);

    let (results, output) = run_instrumented(project.write("core/exit", ""), command, &except);
    assert!(results.problems.iter().any(|text| text.contains("before it finished")), "{output}");

    project.replace(SUM_TEST_PATH, "assertEquals(3, 1)", "triple(1)");
    let results = run_tests(project, command, &TestSelection::All);
    assert_eq!(list_ids(&results), [SUM_TEST_PATH]);
    assert_eq!(results.cases[0].message, "cannot find symbol: method triple(int)");
    assert!(results.cases[0].is_failed() && results.cases[0].names.is_empty());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn maven_reports_results_and_applies_selections() {
    assert_results_and_selections(&create_project(), &format_maven_command(), "maven");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn gradle_reports_results_and_applies_selections() {
    let command = format!("{GRADLE_COMMAND} --build-cache --configuration-cache --max-workers 1");
    // Without `JAVA_HOME`, as in the other tests, Gradle finds Java on `PATH`.
    let java = which::which("java").unwrap().canonicalize().unwrap();
    let project = create_project().env("JAVA_HOME", java.ancestors().nth(2).unwrap());
    project.append("web/build.gradle", "compileTestJava.mustRunAfter ':core:test'\n");
    assert_results_and_selections(&project, &command, "gradle");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn maven_reports_retry_and_selects_only_included_classes() {
    let project = create_project();
    let body = "static int runCount; @Test public void flaky() { assertTrue(runCount++ > 0); }";
    let paths = ["core/src/test/java/a/FlakyTest.java", "core/src/test/java/a/SlowIT.java"];
    project.write(paths[0], format_class("FlakyTest", body));
    project.write(paths[1], format_class("SlowIT", body));
    let command = format!("{} -Dsurefire.rerunFailingTestsCount=1", format_maven_command());
    let results = run_tests(&project, &command, &select_files(&paths));
    assert_eq!(list_ids(&results), ["core:a.FlakyTest#flaky"]);
    assert_eq!(results.cases[0].outcome, PassedOnRetry);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn maven_failure_without_report_is_problem() {
    let command = format!("{} -DdisableXmlReport", format_maven_command());
    let (results, _) =
        run_instrumented(&create_project(), &command, &TestSelection::Except(vec![]));
    assert_eq!(results.problems, ["maven's failure count is 2 in its output and 0 in its reports"]);
}

/// `command` is the `test` target's recipe if `uses_make` is set.
fn assert_proven_with(runner: &str, command: &str, uses_make: bool) {
    let format_source = |expression: &str| {
        format!("package a;\nclass Sum {{ static int twice(int n) {{ return {expression}; }} }}\n")
    };
    let old_tests = "@Test public void existing() { assertEquals(4, Sum.twice(2)); }\n\
        @Test public void legacy() { fail(); }";
    let new_tests = "@Test public void fixed() { assertEquals(6, Sum.twice(3)); }\n\
        @Test public void guard() { assertTrue(Sum.twice(1) > 0); }";
    let build_file = match runner {
        "maven" => ("pom.xml", &*format_pom("sums", "")),
        _ => ("build.gradle", &*format_gradle_build()),
    };
    let project = TestProject::create_empty();
    let gradle_home = project.home.join(".gradle");
    let project = project.env("GRADLE_USER_HOME", gradle_home);
    if uses_make {
        // The sandbox overlays an existing home, and replaces a missing one.
        project.write("../home/.gradle/gradle.properties", "org.gradle.welcome=never\n");
    }
    Scenario {
        runner,
        config: &format!(
            "[checks.test]\nrun = '{}'\n[tests]\npaths = ['src/test/**']\n",
            if uses_make { "make test" } else { command }
        ),
        base: &[
            (".gitignore", "/target\n/build\n/.gradle\n"),
            ("Makefile", &format!("test:\n\t{command}\n")),
            build_file,
            ("src/main/java/a/Sum.java", &format_source("n + 2")),
            ("src/test/java/a/OldTest.java", &format_class("OldTest", old_tests)),
        ],
        tests: &[("src/test/java/a/NewTest.java", &format_class("NewTest", new_tests))],
        code: &[("src/main/java/a/Sum.java", &format_source("n * 2"))],
        message: "expected:<6> but was:<5>",
    }
    .assert_proven(&project);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn maven_proves_task() {
    assert_proven_with("maven", &format_maven_command(), false);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn maven_proves_task_through_make() {
    assert_proven_with("maven", &format_maven_command(), true);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn gradle_proves_task() {
    assert_proven_with("gradle", GRADLE_COMMAND, false);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn gradle_proves_task_through_make() {
    assert_proven_with("gradle", "gradle --offline test", true);
}
