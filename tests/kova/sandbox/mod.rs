//! The sandbox, tested through the real binary in every mode that the machine supports.

mod caches;
mod files;
mod network;
mod processes;
mod temporary_checkout;
mod variables;

use std::fs;

use kova::config::{SandboxChoice, SandboxSettings};
use kova::sandbox::{Sandbox, SandboxMode};

use crate::common::shell_project::CONFIG_PATH;
use crate::common::{CommandOutput, TestProject};

fn list_modes() -> impl Iterator<Item = SandboxMode> {
    let choices = [SandboxChoice::Namespaces, SandboxChoice::Landlock, SandboxChoice::Off];
    let create_sandbox =
        |choice| Sandbox::new(&SandboxSettings { choice, ..Default::default() }).ok();
    choices.into_iter().filter_map(create_sandbox).map(|sandbox| sandbox.mode())
}

pub fn list_confining_modes() -> impl Iterator<Item = SandboxMode> {
    list_modes().filter(|mode| *mode != SandboxMode::Off)
}

/// The shell project, with `out/` in its `.gitignore`.
fn create_project(mode: SandboxMode) -> TestProject {
    let project = TestProject::create_shell_project().env("KOVA_SANDBOX", mode.to_string());
    project.write(".gitignore", "/out/\n").write("out/.keep", "");
    project
}

impl TestProject {
    /// Makes `script` the only check. `settings` are extra lines for the check's TOML table.
    fn set_script(&self, script: &str, settings: &str) -> &Self {
        let config = format!("version = 1\n[checks.test]\nrun = 'bash -e script.sh'\n{settings}\n");
        self.write("script.sh", script).write(CONFIG_PATH, config)
    }

    fn check_script(&self, script: &str) -> CommandOutput {
        self.set_script(script, "").run_kova("check --fresh")
    }

    fn write_in_home(&self, path: &str, text: &str) -> &Self {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }
}

#[test]
fn auto_mode_confines_on_linux_and_fails_elsewhere() {
    let project = TestProject::create_shell_project().env("KOVA_SANDBOX", "auto");
    if cfg!(target_os = "linux") {
        project.check_script("! touch ~/outside").assert_success();
    } else {
        project
            .check_script("true")
            .assert_exit_code(4)
            .assert_output_contains("sandbox = \"off\"");
    }
}

#[test]
fn environment_overrides_user_config() {
    let project = TestProject::create_shell_project().env("KOVA_SANDBOX", "");
    project
        .write_user_config("sandbox = \"off\"\n")
        .check_script("touch ~/outside")
        .assert_success();
    project.write_user_config("sandbox = \"landlock\"\n");
    project.env("KOVA_SANDBOX", "off").check_script("touch ~/outside").assert_success();
}

#[test]
fn unknown_mode_error_lists_valid_modes() {
    let project = TestProject::create_shell_project().env("KOVA_SANDBOX", "none");
    project
        .run_kova("check")
        .assert_exit_code(2)
        .assert_output_contains("KOVA_SANDBOX")
        .assert_output_contains("`landlock`");
}

#[test]
fn missing_program_exits_4_and_failing_program_exits_1() {
    for project in list_modes().map(create_project) {
        project.write(CONFIG_PATH, "version = 1\n[checks.test]\nrun = 'no-such-program'\n");
        project
            .run_kova("check")
            .assert_exit_code(4)
            .assert_output_contains("no-such-program")
            .assert_output_contains("install it");
        project
            .check_script("echo oops >&2; exit 3")
            .assert_exit_code(1)
            .assert_output_contains("exited 3")
            .assert_output_contains("oops");
    }
}

#[test]
fn truncated_output_retains_start_and_end() {
    let project = create_project(list_modes().next().unwrap());
    project
        .check_script("echo first; seq 1000000; echo last; false")
        .assert_exit_code(1)
        .assert_output_contains("last");
    let saved = project.read(".kova/cache/output/test.txt");
    assert!(
        saved.starts_with("first\n") && saved.contains("bytes truncated") && saved.len() < 1 << 20
    );
}
