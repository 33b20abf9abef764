//! Signals, failed system calls, a full disk and concurrent commands leave the old state or the new
//! one, and lose no acknowledged event. `make soak` raises the number of kills.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use kova::pipeline::Phase::{self, Implementation, Scaffolding};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs};
use serde_json::Value;

use crate::common::shell_project::PLAN;
use crate::common::{CommandOutput, KOVA_BINARY, TestProject};

fn spawn_kova(project: &TestProject, command: &str) -> Child {
    project.build_kova_command(command).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

fn read_last_event(project: &TestProject) -> Value {
    project.run_kova("log -n 1 --json").assert_success().parse_json()
}

fn assert_no_gaps(project: &TestProject) {
    project.run_kova("log --verify").assert_success();
    let events = project.run_kova("log -n 1000000 --json").assert_success().parse_json_lines();
    assert!((1..).zip(&events).all(|(seq, event)| event["seq"] == seq));
}

#[test]
fn log_survives_random_kills() {
    let target_kills = std::env::var("KOVA_TEST_KILLS").map_or(40, |count| count.parse().unwrap());
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let project = TestProject::create_in_phase(Phase::Verification);
    let started = Instant::now();
    project.run_kova("check").assert_success();
    let check_duration = started.elapsed();
    let (mut kill_count, mut acknowledged) = (0, read_last_event(&project));
    while kill_count < target_kills {
        let status = project.run_kova("status --json").assert_success().parse_json();
        let command = match (status["phase"].as_str().unwrap(), status["status"].as_str().unwrap())
        {
            (_, running @ ("working" | "checking")) => {
                panic!("status is {running} after kova exited")
            }
            ("scaffolding", _) => "back",
            (_, "ready_to_advance") => "advance",
            _ => "check",
        };
        let mut child = spawn_kova(&project, command);
        thread::sleep(check_duration.mul_f64(rng.random::<f64>().powi(2) * 2.0));
        child.kill().unwrap();
        match child.wait().unwrap().code() {
            None => kill_count += 1,
            Some(code) => assert_eq!(code, 0, "kova {command}"),
        }
        let last = read_last_event(&project);
        let new_event_count = last["seq"].as_u64().unwrap() - acknowledged["seq"].as_u64().unwrap();
        let tail =
            project.run_kova(&format!("log -n {} --json", new_event_count + 1)).parse_json_lines();
        assert_eq!(tail[0], std::mem::replace(&mut acknowledged, last));
    }
    assert_no_gaps(&project);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs strace: make test"]
fn state_survives_fault_at_each_write_sync_and_rename() {
    let project = TestProject::create_in_phase(Phase::Scaffolding);
    let trace_path = project.home.join("trace");
    for syscalls in ["write", "fdatasync", "?rename,?renameat,?renameat2"] {
        for fault in ["error=ENOSPC", "error=EIO", "signal=KILL"] {
            for nth in 1.. {
                let mut strace = project.build_command("strace");
                strace.arg("-o").arg(&trace_path).args(["-e", &format!("trace={syscalls}")]);
                strace.args([
                    "-e",
                    &format!("inject={syscalls}:{fault}:when={nth}"),
                    KOVA_BINARY,
                    "back",
                ]);
                let output = CommandOutput::from_command(&mut strace);
                let status = project.run_kova("status --json").assert_success().parse_json();
                assert_eq!(status["status"], "idle");
                if status["phase"] == "verification" {
                    assert!(!output.stderr.contains("nothing was changed"), "{output}");
                    project.run_kova("advance --check").assert_success();
                } else {
                    assert!(
                        !output.status.success() && status["phase"] == "scaffolding",
                        "{output}"
                    );
                }
                let trace_text = std::fs::read_to_string(&trace_path).unwrap();
                if !trace_text.contains("INJECTED") && !trace_text.contains("SIGKILL") {
                    assert!(nth > 1, "kova never calls {syscalls}");
                    break;
                }
            }
        }
    }
    assert_no_gaps(&project);
}

#[test]
fn command_waits_for_lock_of_exited_process() {
    let project = TestProject::create_in_phase(Phase::Verification);
    let lock = std::fs::File::open(project.resolve_path(".kova/run.lock")).unwrap();
    lock.lock().unwrap();
    let exited_pid = project.read(".kova/run.lock");
    project
        .write(".kova/run.lock", std::process::id().to_string())
        .run_kova("back")
        .assert_exit_code(1);
    project.write(".kova/run.lock", exited_pid);
    let mut child = spawn_kova(&project, "back");
    thread::sleep(std::time::Duration::from_millis(200));
    lock.unlock().unwrap();
    assert!(child.wait().unwrap().success());
}

#[test]
fn exactly_one_concurrent_advance_succeeds() {
    let project = TestProject::create_in_phase(Phase::Research);
    let commands = ["advance", "advance", "check build", "status"].repeat(8);
    let children: Vec<_> = commands.iter().map(|command| spawn_kova(&project, command)).collect();
    let codes = children.into_iter().map(|mut child| child.wait().unwrap().code().unwrap());
    let (advances, others): (Vec<_>, Vec<_>) =
        commands.iter().zip(codes).partition(|(command, _)| **command == "advance");
    assert_eq!(advances.iter().map(|(_, code)| code).sum::<i32>(), 15, "{advances:?}");
    assert!(others.iter().all(|(_, code)| *code == 0), "{others:?}");
    project.assert_phase_status("verification", "idle");
    assert_eq!(
        project.run_kova("log --kind check_finished --json").parse_json_lines().len(),
        1 + 8
    );
    assert_no_gaps(&project);
}

/// Every child process keeps the pipe open, so EOF proves that all of them have exited.
const HANG_ON_PIPE_SCRIPT: &str = "if [ -p pipe ]; then
    exec 3>pipe
    trap '' INT TERM HUP
    sleep 100 &
    printf . >&3
    sleep 100
fi
";

/// A `kova check` whose test command hangs.
struct HangingCheck {
    process: Child,
    pipe: File,
}

fn create_project_with_hanging_test(phase: Phase) -> TestProject {
    let project = TestProject::create_shell_project();
    project.write("run-tests.sh", HANG_ON_PIPE_SCRIPT.to_owned() + &project.read("run-tests.sh"));
    project.write(".gitignore", "pipe\n").commit_all().start_task(PLAN).assert_success();
    project.advance_to(phase);
    project
}

fn run_with_timeout<T: Send + 'static>(
    timeout_message: &str,
    task: impl FnOnce() -> T + Send + 'static,
) -> T {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(task()));
    receiver.recv_timeout(Duration::from_mins(1)).unwrap_or_else(|_| panic!("{timeout_message}"))
}

impl HangingCheck {
    fn start(project: &TestProject) -> Self {
        CommandOutput::from_command(project.build_command("mkfifo").arg("pipe")).assert_success();
        let mut command = project.build_kova_command("check");
        command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (kova, path) = (command.spawn().unwrap(), project.resolve_path("pipe"));
        let pipe = run_with_timeout("the test command never started", move || {
            let mut pipe = File::open(path).unwrap();
            pipe.read_exact(&mut [0]).unwrap();
            pipe
        });
        project.remove("pipe");
        Self { process: kova, pipe }
    }

    fn terminate_with(mut self, kill: impl FnOnce(Pid) -> rustix::io::Result<()>) -> CommandOutput {
        kill(Pid::from_child(&self.process)).unwrap();
        run_with_timeout("a child outlived kova", move || self.pipe.read_to_end(&mut Vec::new()))
            .unwrap();
        self.process.wait_with_output().unwrap().into()
    }
}

#[test]
fn sigint_terminates_children_and_task_continues() {
    let project = create_project_with_hanging_test(Implementation);
    let output = HangingCheck::start(project.write_code())
        .terminate_with(|pid| kill_process_group(pid, Signal::INT));
    assert_eq!(
        output.assert_output_contains("interrupted").status.signal(),
        Some(Signal::INT.as_raw())
    );
    project
        .assert_phase_status("implementation", "failed")
        .run_kova("advance")
        .assert_exit_code(1)
        .assert_output_contains("kova check");
    project.assert_task_finishes();
}

#[test]
fn sigkill_terminates_children_and_task_continues() {
    for sandbox in ["auto", "off"] {
        let project = create_project_with_hanging_test(Scaffolding).env("KOVA_SANDBOX", sandbox);
        HangingCheck::start(project.write_test())
            .terminate_with(|pid| kill_process(pid, Signal::KILL));
        project
            .assert_phase_status("scaffolding", "failed")
            .run_kova("log")
            .assert_success()
            .assert_output_contains("interrupted");
        project.run_kova("advance --check").assert_success();
        project.write_code().assert_task_finishes();
    }
}

#[test]
fn running_check_allows_readers_and_rejects_writers() {
    let project = create_project_with_hanging_test(Implementation);
    let hanging = HangingCheck::start(&project);
    project.assert_phase_status("implementation", "checking").run_kova("log").assert_success();
    for command in ["advance", "check", "back", "abort", "amend --reason x"] {
        project
            .run_kova(command)
            .assert_exit_code(1)
            .assert_output_contains("status checking")
            .assert_output_contains("kova status");
    }
    hanging
        .terminate_with(|pid| kill_process(pid, Signal::TERM))
        .assert_output_contains("interrupted");
}

#[test]
fn partial_write_changes_nothing() {
    let project = TestProject::create_in_phase(Scaffolding);
    project.write_test().run_kova("check").assert_success();
    let log = project.read(".kova/events.jsonl");
    let script = "ulimit -f $1; exec \"$0\" advance";
    // In 512-byte blocks: no space, then space for only part of the new events.
    for blocks in [0, log.len() / 512 + 1] {
        let mut command = project.build_command("sh");
        CommandOutput::from_command(command.args(["-c", script, KOVA_BINARY, &blocks.to_string()]))
            .assert_exit_code(4)
            .assert_output_contains("hint:");
        assert_eq!(project.read(".kova/events.jsonl"), log);
        project.assert_phase_status("scaffolding", "ready_to_advance");
    }
    project.run_kova("advance").assert_success();
}

/// Runs `check` on a file system with `$1` free pages, then frees space and finishes the task.
const SMALL_DISK_SCRIPT: &str = r#"
disk=$HOME/disk
mkdir -p "$disk" && mount -t tmpfs -o size=2m tmpfs "$disk" && cp -a . "$disk" && cd "$disk" || exit 9
mkdir .git/spare && head -c $(($1 * 4096)) /dev/zero > .git/spare/room
cat /dev/zero > .git/spare/filler 2> /dev/null
rm .git/spare/room
"$0" check
echo "check exited $?"
rm -r .git/spare
{ "$0" log --verify && "$0" advance --check && "$0" advance --check; } > "$HOME/after" 2>&1 ||
    { cat "$HOME/after"; exit 1; }
"#;

#[test]
#[ignore = "needs user namespaces"]
fn full_disk_is_reported_without_test_failure() {
    let project = TestProject::create_in_phase(Scaffolding);
    project.write_test().write_code();
    let run_with_free_pages = |pages: u32| {
        let mut command = project.build_command("unshare");
        CommandOutput::from_command(command.args([
            "-rm",
            "sh",
            "-c",
            SMALL_DISK_SCRIPT,
            KOVA_BINARY,
            &pages.to_string(),
        ]))
        .assert_success()
    };
    let outputs = (0..100)
        .map(run_with_free_pages)
        .take_while(|output| !output.stdout.contains("check exited 0"));
    let failures = outputs.map(|output| {
        output
            .assert_output_contains("check exited 4")
            .assert_output_contains("No space left")
            .assert_output_contains("hint:")
    });
    assert!((1..100).contains(&failures.count()));
}

/// Makes file permissions apply to root, in this thread and its child processes.
fn drop_permission_override() {
    let mut sets = capabilities(None).unwrap();
    sets.effective -= CapabilitySet::DAC_OVERRIDE;
    sets.permitted -= CapabilitySet::DAC_OVERRIDE;
    set_capabilities(None, sets).unwrap();
    set_no_new_privs(true).unwrap();
}

#[test]
fn read_only_state_allows_reads_and_explains_writes() {
    drop_permission_override();
    let project = TestProject::create_in_phase(Scaffolding);
    project.write_test().run_kova("check").assert_success();
    let set_mode = |mode| {
        CommandOutput::from_command(project.build_command("chmod").args(["-R", mode, ".kova"]))
            .assert_success()
    };
    let state = fs::read(project.resolve_path(".kova/state.json")).unwrap();
    set_mode("a-w");
    for command in ["status --all", "log", "log --verify", "doctor"] {
        project.run_kova(command).assert_success();
    }
    project
        .write_code()
        .run_kova("status")
        .assert_success()
        .assert_output_contains("stale")
        .assert_output_contains("src/math.sh");
    for command in ["check", "back", "abort"] {
        project
            .run_kova(command)
            .assert_exit_code(4)
            .assert_output_contains("read-only")
            .assert_output_contains("permissions");
    }
    set_mode("u+w");
    assert_eq!(fs::read(project.resolve_path(".kova/state.json")).unwrap(), state);
    project.run_kova("advance --check").assert_success();
}
