//! The adapters of Jest, Vitest, Mocha and `node --test`.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{env, fs};

use kova::test_runners::TestOutcome::{self, Failed, Passed, PassedOnRetry, Skipped};
use kova::test_runners::{TestCase, TestFilter, TestResults, TestSelection};

use super::cases::get_case;
use super::{Scenario, run_instrumented};
use crate::common::{CommandOutput, TestProject};

struct Runner {
    name: &'static str,
    command: &'static str,
    /// Declares `assert`, `fs`, `describe`, `it`, `before` and `after`.
    imports: &'static str,
    package_type: &'static str,
}

const JEST: Runner = Runner {
    name: "jest",
    command: "jest",
    imports: "const assert = require('assert'), fs = require('fs');
        const before = beforeAll, after = afterAll;",
    package_type: "commonjs",
};
const VITEST: Runner = Runner {
    name: "vitest",
    command: "vitest run",
    imports: "import assert from 'assert'; import fs from 'fs';
        import { describe, it, expect, beforeAll as before, afterAll as after } from 'vitest';",
    package_type: "module",
};
const MOCHA: Runner = Runner {
    name: "mocha",
    command: "mocha",
    imports: "const assert = require('assert'), fs = require('fs');",
    package_type: "commonjs",
};
const NODE: Runner = Runner {
    name: "node",
    command: "node --test",
    imports: "import assert from 'assert'; import fs from 'fs';
        import { describe, it, before, after } from 'node:test';",
    package_type: "module",
};

const LATEST_MODULES: &str = "KOVA_TEST_NODE_MODULES";
const OLDEST_MODULES: &str = "KOVA_TEST_OLDEST_NODE_MODULES";

struct NodeProject {
    project: TestProject,
    runner: &'static Runner,
}

impl NodeProject {
    /// `modules_variable` names the directory of the installed packages.
    fn create(runner: &'static Runner, modules_variable: &str) -> Self {
        let installed = env::var_os(modules_variable).expect("run through scripts/with-runners");
        let installed = PathBuf::from(installed);
        let project = TestProject::create_named("a project")
            .env("npm_config_update_notifier", "false")
            .prepend_to_path(&installed.join(".bin"));
        // Vitest writes its cache in `node_modules`, so that directory is not shared.
        fs::create_dir(project.resolve_path("node_modules")).unwrap();
        for name in [".bin", "vitest", "@vitest"] {
            symlink(installed.join(name), project.resolve_path("node_modules").join(name)).unwrap();
        }
        let project = Self { project, runner };
        project.write_manifest(runner.command);
        project
    }

    fn write_manifest(&self, script: &str) -> &Self {
        let manifest =
            serde_json::json!({ "type": self.runner.package_type, "scripts": { "test": script } });
        self.project.write("package.json", manifest.to_string());
        self
    }

    /// Writes `test/NAME.test.js`.
    fn write_tests(&self, name: &str, source: &str) -> &Self {
        let source = format!("{}\n{source}\n", self.runner.imports);
        self.project.write(&format!("test/{name}.test.js"), source);
        self
    }

    /// Asserts that the results are complete, and are exactly the `expected` ids and outcomes.
    #[track_caller]
    fn assert_outcomes(
        &self,
        command: &str,
        selection: &TestSelection,
        expected: &[(&str, TestOutcome)],
    ) -> (TestResults, CommandOutput) {
        let (results, output) = run_instrumented(&self.project, command, selection);
        let mut actual: Vec<_> =
            results.cases.iter().map(|case| (case.id.as_str(), case.outcome)).collect();
        let mut expected = expected.to_vec();
        actual.sort_by_key(|(id, _)| *id);
        expected.sort_by_key(|(id, _)| *id);
        assert_eq!(actual, expected, "{output}");
        assert_eq!(results.problems, [""; 0], "{output}");
        assert_eq!(Vec::from_iter(&results.runners), [self.runner.name], "{output}");
        let has_failure = results.cases.iter().any(TestCase::is_failed);
        (results, if has_failure { output } else { output.assert_success() })
    }
}

fn select_test(path: &str, name: &str) -> TestSelection {
    TestSelection::Only(vec![TestFilter { path: Some(path.into()), name: Some(name.into()) }])
}

#[track_caller]
fn assert_message(results: &TestResults, id: &str, expected: &str) {
    let case = get_case(results, id);
    assert!(case.message.contains(expected) && !case.message.contains('\n'), "{case:?}");
}

const ADDS: &str = "test/a.test.js > sum (é) > adds";
const QUOTED: &str = "test/a.test.js > sum (é) > adds \"b\" [1]";
const SKIPPED: &str = "test/a.test.js > sum (é) > skipped";
const PREVENTED: &str = "test/a.test.js > hook > prevented";
const RESTORED: &str = "test/b.test.js > sees the original variables";
const CLEANED: &str = "test/cleanup.test.js > cleanup > passes";

fn assert_selections(runner: &'static Runner, modules_variable: &str, command: &str) {
    let mut node = NodeProject::create(runner, modules_variable);
    node.project = node.project.env("NODE_OPTIONS", "--no-deprecation");
    node.write_tests(
        "a",
        r#"describe('sum (é)', () => {
            it('adds', () => {});
            it('adds "b" [1]', () => assert.strictEqual(41, 42));
            it.skip('skipped', () => {});
        });
        describe('hook', () => {
            before(() => { throw new TypeError('no database'); });
            it('prevented', () => {});
        });"#,
    )
    .write_tests(
        "b",
        "fs.writeFileSync('loaded', '');
        it('sees the original variables', () => {
            assert.equal(process.env.KOVA_INSTRUMENTATION, undefined);
            assert.equal(process.env.NODE_OPTIONS, '--no-deprecation');
        });",
    )
    .write_tests(
        "cleanup",
        "describe('cleanup', () => {
            after(() => { throw new Error('cannot clean up'); });
            it('passes', () => {});
        });",
    );

    let only = select_test("test/a.test.js", "sum (é)");
    node.assert_outcomes(command, &only, &[(ADDS, Passed), (QUOTED, Failed), (SKIPPED, Skipped)]);
    assert!(!node.project.resolve_path("loaded").exists());
    node.assert_outcomes(command, &select_test("test/absent.test.js", "adds"), &[]);

    let remaining = [(ADDS, Passed), (SKIPPED, Skipped), (RESTORED, Passed)];
    let excluded = [
        (QUOTED, Failed),
        (PREVENTED, Failed),
        (CLEANED, Passed),
        ("test/cleanup.test.js", Failed),
    ];
    let expected = [&remaining[..], &excluded].concat();
    let (results, _) = node.assert_outcomes(command, &TestSelection::All, &expected);
    assert_message(&results, QUOTED, "41");
    assert_message(&results, QUOTED, "42");
    assert_message(&results, PREVENTED, "TypeError: no database");
    assert_message(&results, "test/cleanup.test.js", "cannot clean up");
    let failures: Vec<_> = results.cases.into_iter().filter(TestCase::is_failed).collect();
    assert!(failures.iter().any(|case| case.names == ["hook", "prevented"]));
    node.assert_outcomes(command, &TestSelection::Except(failures), &remaining);
}

fn assert_load_failure_is_isolated(runner: &'static Runner) {
    let node = NodeProject::create(runner, LATEST_MODULES);
    node.write_tests("a", "it('declared', () => {}); throw new Error('cannot load');")
        .write_tests("b", "describe('suite', () => { it('passes', () => {}); });");
    let to_filter = |path: &str| TestFilter { path: Some(path.into()), name: None };
    let only = TestSelection::Only(["test/a.test.js", "test/b.test.js"].map(to_filter).into());
    let expected = [("test/a.test.js", Failed), ("test/b.test.js > suite > passes", Passed)];
    let (results, output) = node.assert_outcomes(runner.command, &only, &expected);
    assert_message(&results, "test/a.test.js", "cannot load");
    output.assert_exit_code(1);
}

fn assert_early_exit_fails(runner: &'static Runner) {
    let node = NodeProject::create(runner, LATEST_MODULES);
    node.write_tests("a", "it('exits', () => process.exit(0)); it('follows', () => {});");
    let (results, output) = run_instrumented(&node.project, runner.command, &TestSelection::All);
    let case = results.cases.iter().find(|case| case.id == "test/a.test.js > exits");
    assert!(case.is_some_and(TestCase::is_failed), "{results:?}\n{output}");
}

fn assert_task_is_proven(runner: &'static Runner, command: &str) {
    let node = NodeProject::create(runner, LATEST_MODULES);
    let (import, export) = match runner.package_type {
        "module" => ("import double from '../double.js';", "export default"),
        _ => ("const double = require('../double.js');", "module.exports ="),
    };
    let base_tests = format!(
        "{}\n{import}\nit('existing', () => assert.strictEqual(double(2), 4));
        it('legacy', () => assert.strictEqual(double(2), 5));\n",
        runner.imports
    );
    let tests = format!(
        "{base_tests}it('fixed', () => assert.strictEqual(double(21), 42));
        it('guard', () => assert.ok(double(1) > 1));\n"
    );
    let scenario = Scenario {
        runner: runner.name,
        config: &format!("[checks.test]\nrun = '{command}'\n"),
        base: &[
            (".gitignore", "node_modules\n"),
            ("double.js", &format!("{export} (n) => n + 2;\n")),
            ("test/double.test.js", &base_tests),
        ],
        tests: &[("test/double.test.js", &tests)],
        code: &[("double.js", &format!("{export} (n) => n * 2;\n"))],
        message: "23",
    };
    scenario.assert_proven(&node.project);
}

/// Declares tests, each of which is one expression.
macro_rules! runner_tests {
    ($($name:ident: $body:expr;)*) => {$(
        #[test]
        #[ignore = "needs the real runners: make test"]
        fn $name() {
            $body;
        }
    )*};
}

runner_tests! {
    jest_reports_and_selects: assert_selections(&JEST, LATEST_MODULES, "jest -w 2");
    jest_27_reports_and_selects: assert_selections(&JEST, OLDEST_MODULES, "npx jest");
    vitest_reports_and_selects: assert_selections(&VITEST, LATEST_MODULES, "pnpm test");
    vitest_1_reports_and_selects: assert_selections(&VITEST, OLDEST_MODULES, "vitest run");
    mocha_reports_and_selects: assert_selections(&MOCHA, LATEST_MODULES, "mocha --expose-gc");
    mocha_workers_report_and_select: assert_selections(&MOCHA, LATEST_MODULES, "mocha -p -j 2");
    mocha_10_reports_and_selects: assert_selections(&MOCHA, OLDEST_MODULES, "mocha");
    node_reports_and_selects: assert_selections(&NODE, LATEST_MODULES, "c8 node --test");
    borp_reports_and_selects: assert_selections(&NODE, LATEST_MODULES, "borp");
    node_without_isolation_reports_and_selects:
        assert_selections(&NODE, LATEST_MODULES, "node --test --test-isolation=none");

    jest_isolates_a_load_failure: assert_load_failure_is_isolated(&JEST);
    vitest_isolates_a_load_failure: assert_load_failure_is_isolated(&VITEST);
    mocha_isolates_a_load_failure: assert_load_failure_is_isolated(&MOCHA);
    node_isolates_a_load_failure: assert_load_failure_is_isolated(&NODE);

    jest_fails_an_early_exit: assert_early_exit_fails(&JEST);
    vitest_fails_an_early_exit: assert_early_exit_fails(&VITEST);
    mocha_fails_an_early_exit: assert_early_exit_fails(&MOCHA);
    node_fails_an_early_exit: assert_early_exit_fails(&NODE);

    jest_proves_a_task: assert_task_is_proven(&JEST, "jest");
    jest_proves_a_task_through_npm: assert_task_is_proven(&JEST, "npm test");
    vitest_proves_a_task: assert_task_is_proven(&VITEST, "vitest run");
    vitest_proves_a_task_through_npm: assert_task_is_proven(&VITEST, "npm test");
    mocha_proves_a_task: assert_task_is_proven(&MOCHA, "mocha");
    mocha_proves_a_task_through_npm: assert_task_is_proven(&MOCHA, "npm test");
    node_proves_a_task: assert_task_is_proven(&NODE, "node --test");
    node_proves_a_task_through_npm: assert_task_is_proven(&NODE, "npm test");
}

const MODIFIERS: &str = "
    let attemptCount = 0;
    it.todo('todo');
    it.each([1, 2])('each %i', (n) => expect(n).toBe(1));
    it('snapshot', () => expect(1).toMatchSnapshot());";
const MODIFIER_OUTCOMES: [(&str, TestOutcome); 8] = [
    ("test/a.test.js > todo", Skipped),
    ("test/a.test.js > each 1", Passed),
    ("test/a.test.js > each 2", Failed),
    ("test/a.test.js > snapshot", Failed),
    ("test/a.test.js > expected failure", Skipped),
    ("test/a.test.js > flaky", PassedOnRetry),
    ("test/only.test.js > focused", Passed),
    ("test/only.test.js > omitted", Skipped),
];
const FOCUSED_TESTS: &str = "it.only('focused', () => {}); it('omitted', () => {});";

#[test]
#[ignore = "needs the real runners: make test"]
fn jest_reports_modifiers_and_writes_no_snapshot() {
    let node = NodeProject::create(&JEST, LATEST_MODULES);
    let source = "jest.retryTimes(1);
        it.failing('expected failure', () => assert.fail());
        it('flaky', () => assert.ok(attemptCount++));";
    node.write_tests("a", &format!("{MODIFIERS}{source}")).write_tests("only", FOCUSED_TESTS);
    let (results, _) = node.assert_outcomes("jest -u", &TestSelection::All, &MODIFIER_OUTCOMES);
    assert_message(&results, "test/a.test.js > each 2", "Expected: 1, Received: 2");
    assert!(!node.project.resolve_path("test/__snapshots__").exists());

    let header = "// Jest Snapshot v1, https://jestjs.io/docs/snapshot-testing";
    let obsolete = format!("{header}\nexports[`removed 1`] = `1`;\n");
    node.project.write("test/__snapshots__/only.test.js.snap", obsolete);
    let expected = [&MODIFIER_OUTCOMES[6..], &[("test/only.test.js", Failed)]].concat();
    let (results, output) = node.assert_outcomes("jest only", &TestSelection::All, &expected);
    assert_message(&results, "test/only.test.js", "obsolete snapshots: removed 1");
    output.assert_exit_code(1);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn vitest_reports_modifiers_and_unhandled_errors_and_writes_no_snapshot() {
    let node = NodeProject::create(&VITEST, LATEST_MODULES);
    let source = "it.fails('expected failure', () => assert.fail());
        it('flaky', { retry: 1 }, () => assert.ok(attemptCount++));
        before(() => { Promise.reject(new Error('not awaited')); });";
    node.write_tests("a", &format!("{MODIFIERS}{source}")).write_tests("only", FOCUSED_TESTS);
    let expected = [&MODIFIER_OUTCOMES[..], &[("test/a.test.js", Failed)]].concat();
    let (results, _) = node.assert_outcomes("vitest run -u", &TestSelection::All, &expected);
    assert_message(&results, "test/a.test.js > each 2", "expected 2 to be 1");
    assert_message(&results, "test/a.test.js", "not awaited");
    assert!(!node.project.resolve_path("test/__snapshots__").exists());
}

/// Asserts the handling of a config with the projects `one` and `two`, coverage of 100% and `bail`.
fn assert_config_is_respected(node: &NodeProject, command: &str) {
    node.write_tests("a", "it('first', () => assert.fail()); it('second', () => {});");
    node.project.write("unused.js", "export const unused = () => 1;\n");
    let first =
        [("[one] test/a.test.js > first", Failed), ("[two] test/a.test.js > first", Failed)];
    let only = select_test("test/a.test.js", "first");
    let (results, _) = node.assert_outcomes(command, &only, &first);
    let (results, output) =
        run_instrumented(&node.project, command, &TestSelection::Except(results.cases));
    let mut passed: Vec<_> =
        results.cases.iter().filter(|case| case.is_passed()).map(|case| &case.id).collect();
    passed.sort();
    assert_eq!(passed, ["[one] test/a.test.js > second", "[two] test/a.test.js > second"]);
    assert_eq!(results.cases.len(), 2);
    let output = output.assert_exit_code(1).assert_output_contains("threshold");
    output.assert_output_contains("custom reporter").assert_output_contains("unused.js");
    node.assert_outcomes(
        &format!("{command} -- -t second"),
        &only,
        &first.map(|(id, _)| (id, Skipped)),
    );
}

#[test]
#[ignore = "needs the real runners: make test"]
fn jest_respects_its_config_and_a_script_that_assigns_node_options() {
    let node = NodeProject::create(&JEST, LATEST_MODULES);
    node.write_manifest("NODE_OPTIONS=--experimental-vm-modules jest").project.write(
        "jest.config.js",
        "module.exports = {
            projects: [{ displayName: 'one' }, { displayName: 'two' }],
            reporters: ['./reporter.js'], bail: 1, collectCoverage: true,
            collectCoverageFrom: ['unused.js'], coverageThreshold: { global: { lines: 100 } },
        };",
    );
    node.project.write(
        "reporter.js",
        "module.exports = class { onRunComplete() { console.log('custom reporter'); } };",
    );
    assert_config_is_respected(&node, "npm test");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn vitest_respects_its_config() {
    let node = NodeProject::create(&VITEST, LATEST_MODULES);
    node.project.write(
        "vitest.config.ts",
        "const lines: number = 100;
        export default { test: {
            projects: [{ test: { name: 'one' } }, { test: { name: 'two' } }],
            reporters: [{ onTestRunEnd() { console.log('custom reporter'); } }], bail: 1,
            coverage: { enabled: true, include: ['unused.js'], thresholds: { lines } },
        } };",
    );
    assert_config_is_respected(&node, "npm test");
}

#[test]
#[ignore = "needs the real runners: make test"]
fn mocha_exits_after_failed_test_leaves_timer() {
    let node = NodeProject::create(&MOCHA, LATEST_MODULES);
    node.write_tests(
        "a",
        "it('leaks', () => { setTimeout(() => console.log('waited'), 20000); assert.fail(); });",
    );
    for selection in [select_test("test/a.test.js", "leaks"), TestSelection::All] {
        let (_, output) =
            node.assert_outcomes("mocha", &selection, &[("test/a.test.js > leaks", Failed)]);
        assert!(!output.assert_exit_code(1).stdout.lines().any(|line| line == "waited"));
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn mocha_reports_retries_and_keeps_setup_files_in_a_subdirectory() {
    let node = NodeProject::create(&MOCHA, LATEST_MODULES);
    node.project.write("web/test/setup.js", "before(() => { global.attemptCount = 0; });").write(
        "web/test/a.js",
        "describe('suite', () => {
            it.only('flaky', function () {
                this.retries(1);
                if (!attemptCount++) throw new Error();
            });
            it('omitted', () => {});
        });",
    );
    let (command, only) = ("sh -c 'cd web && nyc mocha'", select_test("web/test/a.js", "suite"));
    node.assert_outcomes(command, &only, &[("web/test/a.js > suite > flaky", PassedOnRetry)]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn node_reports_subtests_and_modifiers_and_writes_no_snapshot() {
    let node = NodeProject::create(&NODE, LATEST_MODULES);
    node.project.write(
        "a.test.ts",
        "import test from 'node:test';
        test('parent', async (t: any) => { await t.test('child', () => {}); });
        test.todo('todo', () => { throw new Error(); });
        test('expected failure', { expectFailure: true }, () => { throw new Error(); });
        test('snapshot', (t) => t.assert.snapshot(1));",
    );
    let selected = [("a.test.ts > parent", Passed), ("a.test.ts > parent > child", Passed)];
    let only = select_test("a.test.ts", "parent");
    let (results, _) = node.assert_outcomes("node a.test.ts", &only, &selected);
    assert!(results.cases.iter().all(|case| case.names == ["parent"]));

    let others = [
        ("a.test.ts > todo", Skipped),
        ("a.test.ts > expected failure", Skipped),
        ("a.test.ts > snapshot", Failed),
    ];
    let command = "node --test --test-update-snapshots --test-reporter=tap";
    let expected = [&selected[..], &others].concat();
    let (_, output) = node.assert_outcomes(command, &TestSelection::All, &expected);
    output.assert_output_contains("# tests 5");
    assert!(!node.project.resolve_path("a.test.ts.snapshot").exists());
}

#[test]
#[ignore = "needs the real runners: make test"]
fn node_passes_a_plain_script_and_fails_a_file_that_exits_before_its_tests() {
    let node = NodeProject::create(&NODE, LATEST_MODULES);
    node.project.write("test/script.js", "process.exit(0);");
    node.assert_outcomes("node --test", &TestSelection::All, &[("test/script.js", Passed)]);

    node.write_tests("a", "process.exit(0); it('follows', () => {});");
    let (results, _) = run_instrumented(&node.project, "node --test", &TestSelection::All);
    assert_eq!(results.problems, ["node exited in the middle of test/a.test.js"]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn compiled_tests_have_the_path_of_their_source() {
    let node = NodeProject::create(&NODE, LATEST_MODULES);
    node.write_tests("a", "it('passes', () => {});")
        .project
        .write("test/a.test.js.map", r#"{"version": 3, "sources": ["../src/a.ts"]}"#)
        .write("src/a.ts", "");
    let only = select_test("src/a.ts", "passes");
    node.assert_outcomes("node --test", &only, &[("src/a.ts > passes", Passed)]);
}

#[test]
#[ignore = "needs the real runners: make test"]
fn a_command_with_the_permission_model_runs_without_results() {
    let node = NodeProject::create(&NODE, LATEST_MODULES);
    let direct = "node --permission --print 6*7";
    for command in [direct, "npm test"] {
        let project = &node.write_manifest(direct).project;
        let (results, output) = run_instrumented(project, command, &TestSelection::All);
        output.assert_success().assert_output_contains("42");
        assert!(results.runners.is_empty(), "{results:?}");
    }
}

#[test]
#[ignore = "needs the real runners: make test"]
fn other_node_programs_are_not_affected() {
    let project = TestProject::create_empty();
    project.write("jest.js", "console.log('not a runner'); process.exitCode = 3;");
    let (results, output) = run_instrumented(&project, "node jest.js", &TestSelection::All);
    assert!(results.runners.is_empty() && results.problems.is_empty(), "{results:?}");
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("not a runner\n", ""));
    output.assert_exit_code(3);
}
