//! Roles for a runner that only writes a JUnit file, whose tests kova cannot parse.

use super::python_project::assert_roles;
use crate::common::TestProject;
use crate::common::shell_project::{CONFIG_PATH, OLD_TEST_PATH, PLAN, SOURCE_PATH};

/// Exit status 77 skips a test.
const RUNNER_SCRIPT: &str = r#"status=0
exec >report.xml
echo '<testsuite>'
for test in tests/*.sh; do
    sh -e "$test" 2>/dev/null
    case $? in
        0) result= ;;
        77) result='<skipped message="later"/>' ;;
        *) result='<failure message="wrong"/>' status=1 ;;
    esac
    echo "<testcase name='test_$(basename "$test" .sh)'>$result</testcase>"
done
echo '</testsuite>'
exit $status
"#;

fn create_project() -> TestProject {
    let project = TestProject::create_shell_project();
    project.write("run-tests.sh", RUNNER_SCRIPT).append(CONFIG_PATH, "report = 'report.xml'\n");
    project
}

/// Commits the base, and then the task's change together with `edit`.
#[track_caller]
fn assert_verify_roles(
    project: &TestProject,
    edit: fn(&TestProject),
    exit_code: i32,
    roles: &[&str],
) {
    project.commit_all().start_task(PLAN).assert_success();
    edit(project.write_test().write_code());
    assert_roles(
        project.commit_all().run_kova("verify HEAD~1 --json").assert_exit_code(exit_code),
        roles,
    );
}

fn break_addition(project: &TestProject) -> &TestProject {
    project.replace(SOURCE_PATH, "$1 + $2", "$1 + $1")
}

#[test]
fn task_finishes_and_leaves_no_report() {
    let project = create_project();
    project.commit_all().start_task(PLAN).assert_success();
    project
        .advance_to(kova::pipeline::Phase::Scaffolding)
        .write_test()
        .write("tests/one.sh", "true\n");
    let roles = ["double: red", "one: guard"];
    assert_roles(project.run_kova("advance --check --json").assert_success(), &roles);
    assert_roles(project.write_code().run_kova("advance --check --json").assert_success(), &roles);
    assert!(!project.resolve_path("report.xml").exists());
}

#[test]
fn existing_failure_is_not_red_and_needs_review() {
    let project = create_project();
    project.write("tests/legacy.sh", "false\n");
    assert_verify_roles(&project, |_| (), 3, &["double: red", "legacy: known_failure"]);
    project.run_kova("verify HEAD~1 --reviewed").assert_success();
}

#[test]
fn removed_test_needs_review_only_if_it_would_fail() {
    let roles = ["double: red", "add: removed"];
    assert_verify_roles(&create_project(), |project| _ = project.remove(OLD_TEST_PATH), 0, &roles);
    assert_verify_roles(
        &create_project(),
        |project| _ = break_addition(project).remove(OLD_TEST_PATH),
        3,
        &roles,
    );
}

#[test]
fn weakened_test_needs_review() {
    let weaken = |project: &TestProject| _ = break_addition(project).write(OLD_TEST_PATH, "true\n");
    assert_verify_roles(&create_project(), weaken, 3, &["double: red", "add: changed"]);
    let rewrite = |project: &TestProject| _ = project.replace(OLD_TEST_PATH, "add 1 2", "add 2 1");
    assert_verify_roles(&create_project(), rewrite, 0, &["double: red"]);
}

#[test]
fn newly_skipped_test_needs_review() {
    let skip = |project: &TestProject| {
        _ = project.append(SOURCE_PATH, "[ \"$0\" != tests/add.sh ] || exit 77\n")
    };
    assert_verify_roles(&create_project(), skip, 3, &["add: skipped", "double: red"]);
    let project = create_project();
    assert_verify_roles(project.write("tests/later.sh", "exit 77\n"), |_| (), 0, &["double: red"]);
}

#[test]
fn report_directory_is_removed_and_ids_are_redacted() {
    let token = format!("ghp_{}", "aB3dE5fG7hJ9kL1mN3pQ5rS7tU9vW1xY3zA5");
    let project = create_project();
    project.replace("run-tests.sh", "exec >report.xml", "mkdir out; exec >out/report.xml");
    project.replace(CONFIG_PATH, "report.xml", "out");
    project.replace("run-tests.sh", "name='test_", &format!("name='{token} test_")).commit_all();
    project.run_kova("check").assert_success();
    assert!(!project.resolve_path("out").exists());

    break_addition(&project)
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("*** test_add")
        .assert_output_excludes(&token);
    assert!(!project.read(".kova/events.jsonl").contains(&token));
}
