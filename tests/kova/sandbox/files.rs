//! File system access in the sandbox.

use std::fs;

use kova::sandbox::SandboxMode;

use super::{create_project, list_confining_modes};
use crate::common::CommandOutput;

#[test]
fn command_writes_project_and_temporary_directory() {
    for project in list_confining_modes().map(create_project) {
        project
            .check_script("mktemp > out/temp; echo hello > /dev/null; [ ! -k /dev ]; git status")
            .assert_success();
        assert!(!fs::exists(project.read("out/temp").trim()).unwrap());
    }
}

#[test]
fn write_outside_project_requires_allow_entry() {
    for project in list_confining_modes().map(create_project) {
        project.write_in_home("data/file", "before");
        project
            .check_script("echo after > ~/data/file")
            .assert_exit_code(1)
            .assert_output_contains("[allow]");
        assert_eq!(fs::read_to_string(project.home.join("data/file")).unwrap(), "before");
        project.write_user_config("[allow]\nwrite = ['~/data']\n");
        project.check_script("echo after > ~/data/file").assert_success();
        assert_eq!(fs::read_to_string(project.home.join("data/file")).unwrap(), "after\n");
    }
}

#[test]
fn write_to_git_or_kova_never_passes() {
    for mode in list_confining_modes() {
        for script in [
            "echo '[core]' >> .git/config",
            "mkdir -p .git/hooks; touch .git/hooks/pre-commit",
            "git commit --allow-empty -m more",
            "echo >> .kova/config.toml",
            "echo '{}' > .kova/state.json",
            ": > .kova/events.jsonl",
            "rm .kova/state.json .kova/events.jsonl",
        ] {
            let project = create_project(mode);
            project.check_script("true").assert_success();
            let output = project.check_script(script);
            assert!(!output.status.success(), "{mode}: {script}\n{output}");
            if mode == SandboxMode::Namespaces {
                output.assert_output_contains("Read-only file system");
            }
        }
    }
}

#[test]
fn unchanged_git_config_rewrite_passes() {
    for project in list_confining_modes().map(create_project) {
        project.check_script("git config core.bare false || true").assert_success();
    }
}

#[test]
fn concurrent_kova_can_append_to_log() {
    for project in list_confining_modes().map(create_project) {
        CommandOutput::from_command(project.build_command("mkfifo").arg("out/go")).assert_success();
        project.set_script("read line < out/go", "[checks.other]\nrun = 'true'");
        let mut first = project.build_kova_command("check test");
        std::thread::scope(|scope| {
            let first = scope.spawn(|| CommandOutput::from_command(&mut first));
            let mut fifo = fs::File::create(project.resolve_path("out/go")).unwrap();
            project.run_kova("check other").assert_success();
            std::io::Write::write_all(&mut fifo, b"\n").unwrap();
            first.join().unwrap().assert_success();
        });
    }
}

#[test]
fn reading_credentials_requires_allow_entry() {
    for project in list_confining_modes().map(create_project) {
        project.write_in_home(".aws/credentials", "made-up").write_in_home(".netrc", "made-up");
        project.write_in_home(".npmrc", "_authToken=made-up").write_in_home("notes", "made-up");
        project.check_script("grep made-up ~/notes").assert_success();
        project
            .check_script("grep made-up ~/.aws/credentials || grep made-up ~/.netrc")
            .assert_exit_code(1);
        project.check_script("grep made-up ~/.npmrc").assert_exit_code(1);
        project
            .write_in_home(".npmrc", "fund=false")
            .check_script("grep fund ~/.npmrc")
            .assert_success();
        project.write_user_config("[allow]\nread = ['~/.aws']\n");
        project
            .check_script("grep made-up ~/.aws/credentials; ! touch ~/.aws/more")
            .assert_success();
    }
}

#[test]
fn linked_worktree_repository_is_read_only() {
    for project in list_confining_modes().map(create_project) {
        project.set_script("git log; ! git branch more", "").commit_all();
        project.run_git("worktree add --detach '../linked é, a:b'");
        project.run_kova("-C '../linked é, a:b' check").assert_success();
    }
}
