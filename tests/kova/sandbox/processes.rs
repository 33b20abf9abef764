//! Process cleanup: no descendant outlives its command or kova.

use std::fs::File;
use std::io::{BufRead, BufReader, read_to_string};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{create_project, list_modes};
use crate::common::{CommandOutput, TestProject};

/// Starts a background process that keeps `out/held` open. On Linux it runs in a new session.
const BACKGROUND_PROCESS_SCRIPT: &str = "exec 3> out/held
    $(command -v setsid) sh -c 'touch out/ready; sleep 60; echo survived >&3' &
    until [ -e out/ready ]; do sleep 0.01; done; echo started >&3";

fn spawn_check(project: &TestProject, script: &str, settings: &str) -> (Child, BufReader<File>) {
    CommandOutput::from_command(project.build_command("mkfifo").arg("out/held")).assert_success();
    project.set_script(&format!("{BACKGROUND_PROCESS_SCRIPT}\n{script}"), settings);
    let kova =
        project.build_kova_command("check").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    (kova.unwrap(), BufReader::new(File::open(project.resolve_path("out/held")).unwrap()))
}

#[test]
fn background_process_terminates_with_command() {
    for project in list_modes().map(create_project) {
        let (kova, fifo) = spawn_check(&project, "", "");
        CommandOutput::from(kova.wait_with_output().unwrap()).assert_success();
        assert_eq!(read_to_string(fifo).unwrap(), "started\n");
    }
}

#[test]
fn timeout_terminates_all_processes() {
    for project in list_modes().map(create_project) {
        let (kova, fifo) = spawn_check(&project, "trap '' TERM; sleep 60", "timeout = '2s'");
        CommandOutput::from(kova.wait_with_output().unwrap())
            .assert_exit_code(1)
            .assert_output_contains("timed out");
        assert!(!read_to_string(fifo).unwrap().contains("survived"));
    }
}

#[test]
fn signal_terminates_all_processes_and_next_check_runs() {
    for signal in [Signal::KILL, Signal::INT] {
        for project in list_modes().map(create_project) {
            let (mut kova, mut fifo) = spawn_check(&project, "sleep 60", "");
            fifo.read_line(&mut String::new()).unwrap();
            kill_process(Pid::from_child(&kova), signal).unwrap();
            kova.wait().unwrap();
            assert_eq!(read_to_string(fifo).unwrap(), "");
            project.check_script("true").assert_success();
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn command_cannot_open_user_terminal() {
    let run_in_terminal = |project: &TestProject, command: &str| {
        CommandOutput::from_command(project.build_command("script").args([
            "--return",
            "--command",
            command,
            "/dev/null",
        ]))
    };
    for project in list_modes().map(create_project) {
        project.set_script("echo hello > /dev/tty", "");
        run_in_terminal(&project, "bash script.sh")
            .assert_success()
            .assert_output_contains("hello");
        let check = format!("{} check", shlex::try_quote(crate::common::KOVA_BINARY).unwrap());
        run_in_terminal(&project, &check)
            .assert_exit_code(1)
            .assert_output_contains("No such device");
    }
}

#[test]
fn command_can_signal_own_process_group() {
    for project in list_modes().map(create_project) {
        project.check_script("trap : TERM; kill 0").assert_success();
        project
            .check_script("kill -TERM $$")
            .assert_exit_code(1)
            .assert_output_contains("signal 15");
    }
}
