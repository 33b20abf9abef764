//! The red proof's temporary checkout contains the ignored files, and never modifies the originals.

use std::fs;
use std::os::unix::fs::symlink;

use kova::pipeline::Phase;

use super::{create_project, list_modes};
use crate::common::TestProject;
use crate::common::shell_project::{CONFIG_PATH, NEW_TEST_PATH, OLD_TEST_PATH, PLAN};

const BUILD_SCRIPT: &str =
    ". ./src/a.generated; rm -r out; mkdir out; cat src/math.sh > out/math.sh";

/// Makes `build` depend on an ignored tool and a generated file. The tests read only the build
/// output, through a symlink like those of a package manager.
fn add_build_step(project: TestProject) -> TestProject {
    project.write(".gitignore", "/out/\n/tools/\n*.generated\n");
    project.write("tools/build.sh", BUILD_SCRIPT);
    project.write("src/a.generated", "").write("out/math.sh", "");
    symlink(project.resolve_path("out"), project.resolve_path("tools/linked")).unwrap();
    project.replace(CONFIG_PATH, "sh -n src/math.sh", "sh -e tools/build.sh");
    project.replace(OLD_TEST_PATH, "src/math.sh", "tools/linked/math.sh").commit_all();
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Verification).run_kova("advance --check").assert_success();
    project.write_test().replace(NEW_TEST_PATH, "src/math.sh", "tools/linked/math.sh").write_code();
    project
}

#[test]
fn new_tests_fail_in_temporary_checkout() {
    for project in list_modes().map(create_project).map(add_build_step) {
        project.run_kova("advance --check").assert_success();
        assert!(project.read("out/math.sh").contains("double"), "the checkout overwrote out/");
        let entries = fs::read_dir(project.resolve_path(".kova/tmp")).unwrap().flatten();
        assert!(
            entries
                .into_iter()
                .all(|entry| !entry.file_name().to_string_lossy().starts_with("copy"))
        );
        project.assert_task_finishes();
    }
}

#[test]
fn large_shared_directory_remains_unmodified() {
    for project in list_modes().map(create_project).map(add_build_step) {
        (0..2001).for_each(|index| _ = project.write(&format!("tools/many/{index}"), ""));
        project.append("tools/build.sh", "; cp out/math.sh tools/many/0");
        project.run_kova("advance --check").assert_success();
        assert!(project.read("tools/many/0").contains("double"), "the checkout overwrote tools/");
    }
}

#[test]
fn tests_independent_of_change_pass_in_temporary_checkout() {
    for project in list_modes().map(create_project).map(add_build_step) {
        project.replace(NEW_TEST_PATH, "double 4", "add 4 4");
        project
            .run_kova("advance --check")
            .assert_exit_code(1)
            .assert_output_contains("never failed");
    }
}

/// The commands race to create the same mount points, so one round is not enough.
#[test]
fn parallel_commands_start_in_one_temporary_checkout() {
    let project = TestProject::create_shell_project();
    let checks = (0..4).map(|index| format!("[checks.c{index}]\nrun = 'true'\n"));
    project.write(CONFIG_PATH, checks.collect::<String>()).commit_all().write("untracked", "");
    for _ in 0..100 {
        let output = project.run_kova("check --staged --fresh -j 4").assert_success();
        output.assert_output_contains("temporary checkout");
    }
}
