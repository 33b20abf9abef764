//! `kova log --output`: the output of a check's last run.

use serde_json::json;

use super::verbose::create_project;

#[test]
fn each_run_replaces_output_and_cached_pass_retains_it() {
    let project = create_project("echo failing >&2; false");
    let read_output = || project.run_kova("log --output demo").assert_success().stdout;
    project.run_kova("check demo").assert_exit_code(1);
    assert_eq!(read_output(), "failing\n");

    project.write("demo.sh", "seq 100").run_kova("check demo").assert_success();
    let expected: String = (1..=100).map(|number| format!("{number}\n")).collect();
    assert_eq!(read_output(), expected);
    project.run_kova("check demo").assert_output_contains("(cached)");
    assert_eq!(read_output(), expected);

    project.write("demo.sh", "true").run_kova("check demo").assert_success();
    assert_eq!(read_output(), "");
}

#[test]
fn control_characters_are_escaped_in_text_and_retained_in_json() {
    let project = create_project(r"printf '\033[31mred\rover\n'");
    project.run_kova("check demo").assert_success();
    assert_eq!(project.run_kova("log --output demo").stdout, "red\\rover\n");
    let expected = json!({ "check": "demo", "output": "\x1b[31mred\rover\n" });
    assert_eq!(project.run_kova("log --output demo --json").parse_json(), expected);
}

#[test]
fn name_without_saved_output_is_usage_error() {
    let project = create_project("true");
    project.write("notes.txt", "not an output");
    for (name, message, hint) in [
        ("demo", "no run of the check `demo`", "kova check --fresh demo"),
        ("dmeo", "no command check named `dmeo`", "did you mean `demo`?"),
        ("../../../notes", "contains a path separator", "`demo`"),
    ] {
        let output = project.run_kova(&format!("log --output {name}")).assert_exit_code(2);
        output.assert_output_contains(message).assert_output_contains(hint);
    }
}
