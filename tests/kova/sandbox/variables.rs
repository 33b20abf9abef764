//! Environment variables in the sandbox.

use super::{create_project, list_modes};
use crate::common::CommandOutput;

#[test]
fn environment_excludes_only_secret_and_git_variables() {
    for project in list_modes().map(create_project) {
        let project = project.env("API_TOKEN", "made-up-value").env("COLOUR", "red");
        project
            .check_script("[ -z \"$API_TOKEN$GIT_CONFIG_NOSYSTEM\" -a $COLOUR = red ]")
            .assert_success();
        project
            .check_script("set -u; echo $API_TOKEN")
            .assert_exit_code(1)
            .assert_output_contains("`env`");
    }
}

#[test]
fn allowed_secret_is_redacted_from_output_and_state() {
    let project = create_project(list_modes().next().unwrap()).env("API_TOKEN", "made-up-value");
    project.write_user_config("[allow]\nenv = ['API_TOKEN']\n");
    project.check_script("echo $API_TOKEN; false").assert_output_contains("[API_TOKEN redacted]");
    project.check_script("[ $API_TOKEN ]").assert_success();
    CommandOutput::from_command(project.build_command("grep").args([
        "-r",
        "made-up-value",
        ".kova",
    ]))
    .assert_exit_code(1);
}

#[test]
fn cache_ignores_make_variables_but_not_build_flags() {
    let project = create_project(list_modes().next().unwrap());
    project.check_script("[ -z \"$MAKEFLAGS\" ]").assert_success();
    let project = project.env("MAKEFLAGS", "i").env("TERM", "dumb").env("SHLVL", "9");
    project.run_kova("check").assert_success().assert_output_contains("cached");
    project
        .env("RUSTFLAGS", "-O")
        .run_kova("check")
        .assert_success()
        .assert_output_excludes("cached");
}
