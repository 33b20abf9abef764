//! Inline tests through the pipeline, with real cargo and the config that `kova init` writes.

use std::env;
use std::path::PathBuf;

use kova::pipeline::Phase::Scaffolding;

use crate::common::TestProject;

const MANIFEST: &str = "[package]\nname = 'sums'\nedition = '2024'\n";
const LIB_PATH: &str = "src/lib.rs";
const LIB_SOURCE: &str = "\
pub fn double(n: u8) -> u8 {
    n + 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two() {
        assert_eq!(double(2), 4);
    }
}
";
const OLD_TEST: &str = "#[test]\n    fn two() {\n        assert_eq!(double(2), 4);\n    }\n";
const NEW_TEST: &str = "#[test]\n    fn three() {\n        assert_eq!(double(3), 6);\n    }\n";
const PLAN: &str = "\
# Double every number
## Goal
Three doubled is six.
## Findings
- `src/lib.rs:1-3` `double` adds two.
## Changes
- `src/lib.rs` multiply.
- `src/moved.rs` (new) may be split off.
## Tests
- `src/lib.rs` three doubled is six.
";

fn create_project_in_scaffolding() -> TestProject {
    create_project_from_manifest(&format!("{MANIFEST}[lib]\ndoctest = false\n"))
}

fn create_project_from_manifest(manifest: &str) -> TestProject {
    // rustup's proxies locate the toolchain through the real home directory.
    let get_default_home = || env::home_dir().unwrap().join(".rustup");
    let rustup_home = env::var_os("RUSTUP_HOME").map_or_else(get_default_home, PathBuf::from);
    let project = TestProject::create_empty().env("RUSTUP_HOME", rustup_home);
    project
        .write("Cargo.toml", manifest)
        .write(".gitignore", "/target\n")
        .write(LIB_PATH, LIB_SOURCE);
    project.run_kova("init --no-model").assert_success();
    project.commit_all().start_task(PLAN).assert_success();
    project.advance_to(Scaffolding);
    project
}

fn add_test<'a>(project: &'a TestProject, test: &str) -> &'a TestProject {
    project.replace(LIB_PATH, "use super::*;\n", &format!("use super::*;\n\n    {test}"))
}

#[test]
fn inline_tests_are_frozen_while_code_is_writable() {
    let project = create_project_in_scaffolding();
    add_test(&project, NEW_TEST)
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("1 test fails without the change");
    let frozen = project.read(LIB_PATH);
    for (old, new, evidence) in [
        ("(3), 6", "(3), 5", "tests::three (changed)"),
        ("fn three", "#[ignore] fn three", "tests::three (changed)"),
        ("mod tests", "#[cfg(any())] mod tests", "tests::three (changed)"),
        ("fn three", "fn other", "tests::three (deleted)"),
        ("use super::*;", "use super::*; fn double(n: u8) -> u8 { n * 2 }", "tests::double (new)"),
    ] {
        project.write(LIB_PATH, frozen.replace(old, new));
        project
            .assert_advance_refused("the tests have changed", "kova amend")
            .assert_output_contains(evidence);
    }
    project.write(LIB_PATH, frozen.replace("n + 2", "n * 2").replace("(3), 6", "(3), // six\n6,"));
    project.assert_task_finishes();
}

#[test]
fn only_old_test_may_move_to_planned_file() {
    let project = create_project_in_scaffolding();
    add_test(&project, NEW_TEST).run_kova("advance --check").assert_success();
    let wrap_in_module = |test: &str| format!("#[cfg(test)] mod tests {{ {test} }}");
    project.write(LIB_PATH, LIB_SOURCE).write("src/moved.rs", wrap_in_module(NEW_TEST));
    project
        .assert_advance_refused("the tests have changed", "kova amend")
        .assert_output_contains("tests::three (deleted)");
    project
        .run_kova("amend --reason moved")
        .assert_exit_code(1)
        .assert_output_contains("never failed");

    let without_old_test = LIB_SOURCE.replace("n + 2", "n * 2").replace(OLD_TEST, NEW_TEST);
    project.write(LIB_PATH, without_old_test + "mod moved;\n").remove("src/moved.rs");
    let moved = format!("use super::*; {}", wrap_in_module(&format!("use super::*; {OLD_TEST}")));
    project.write("src/unplanned.rs", &moved);
    project.assert_advance_refused("tests::two (deleted)", "kova amend");
    project.remove("src/unplanned.rs").write("src/moved.rs", &moved).assert_task_finishes();
}

#[test]
fn inline_test_runs_on_base_without_fix() {
    let project = create_project_in_scaffolding();
    add_test(&project, &NEW_TEST.replace("(3), 6", "(2), 4")).replace(LIB_PATH, "n + 2", "n * 2");
    project.assert_advance_refused("never failed", "kova check");
    project
        .replace(LIB_PATH, "n * 2", "n * 9")
        .assert_advance_refused("edits that broke the code", "kova check");
    add_test(project.write(LIB_PATH, LIB_SOURCE), NEW_TEST).replace(LIB_PATH, "n + 2", "n * 2");
    project
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("1 test fails without the change");
    project.assert_task_finishes();
}

#[test]
fn compile_error_on_base_is_red_proof() {
    let project = create_project_in_scaffolding();
    add_test(&project, &NEW_TEST.replace("double", "twice"));
    project.append(LIB_PATH, "pub fn twice(n: u8) -> u8 { n * 2 }\n");
    project
        .run_kova("advance --check")
        .assert_success()
        .assert_output_contains("1 test does not compile or import without the change");
    project.assert_task_finishes();
}

fn format_doctest(assertion: &str) -> String {
    format!("/// # Examples\n/// ```\n/// assert_eq!({assertion});\n/// ```\n")
}

#[test]
fn doctest_runs_on_base_and_is_not_frozen() {
    let project = create_project_from_manifest(MANIFEST);
    let fixed = LIB_SOURCE.replace("n + 2", "n * 2");
    project.write(LIB_PATH, format!("/// Doubles `n`.\n{fixed}"));
    project.run_kova("advance --check").assert_exit_code(1);
    project.write(LIB_PATH, format_doctest("sums::double(2), 4") + &fixed);
    project.run_kova("advance --check").assert_exit_code(1);
    project.write(LIB_PATH, format_doctest("sums::double(3), 6") + &fixed);
    project.run_kova("advance --check").assert_success();
    project.replace(LIB_PATH, "(3), 6", "(4), 8").assert_task_finishes();
}

#[test]
fn doctest_in_new_module_is_red() {
    let project = create_project_from_manifest(MANIFEST);
    let function = "pub fn twice(n: u8) -> u8 { n * 2 }\n";
    project.write("src/moved.rs", format_doctest("sums::moved::twice(3), 6") + function);
    project.append(LIB_PATH, "pub mod moved;\n").run_kova("advance --check").assert_success();
    project.assert_task_finishes();
}
