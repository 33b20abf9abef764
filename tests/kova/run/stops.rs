//! The conditions that stop a run for the user, and resuming afterwards.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kova::pipeline::Phase;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    RUN_COMMAND, assert_run_outcome, create_project_with_worker, list_events, read_worker_calls,
    start_task_with_worker,
};
use crate::common::TestProject;
use crate::common::shell_project::{CONFIG_PATH, PLAN};

#[test]
fn run_stops_for_plan_and_final_approval() {
    let (project, arguments) = (start_task_with_worker("", ""), "run --worker agent");
    assert_run_outcome(&project, arguments, 3, "plan_approval")
        .assert_output_contains("next: kova advance");
    assert_run_outcome(&project, arguments, 3, "plan_approval");
    project
        .assert_phase_status("verification", "ready_to_advance")
        .run_kova("advance")
        .assert_success();
    assert_run_outcome(&project, arguments, 3, "final_approval");
    project.run_kova("advance").assert_success().assert_output_contains("done");
    project.run_kova(arguments).assert_exit_code(1).assert_output_contains("no task is open");
}

#[test]
fn run_without_worker_advances_completed_phases() {
    let project = TestProject::create_in_phase(Phase::Research);
    assert_run_outcome(&project, "run --yes", 1, "no_worker").assert_output_contains("✗ red");
    assert_run_outcome(
        project.assert_phase_status("scaffolding", "failed").write_test(),
        "run --yes",
        1,
        "no_worker",
    );
    let output = assert_run_outcome(project.write_code(), "run --yes --json", 0, "done");
    assert_eq!(output.parse_json()["ending"], "done");
}

#[test]
fn unrequested_waiver_or_excuse_stops_run_despite_yes() {
    let waived = PLAN.replace("`tests/double.sh` four doubled is eight.", "none: too hard");
    let excused = format!("{PLAN}\n## Excuses\n- `no-eval:0123abcd` it is safe\n");
    for (plan, outcome) in [(waived, "waiver"), (excused, "excuse")] {
        let project = create_project_with_worker("", "");
        project.start_task(&plan).assert_success();
        assert_run_outcome(&project, RUN_COMMAND, 3, outcome);
        project.run_kova("advance").assert_success();
        assert_run_outcome(&project, RUN_COMMAND, 0, "done");
    }
}

#[test]
fn undecided_gate_stops_run_without_failure() {
    let project = start_task_with_worker("[gates.plan-fits]\nphase = 'verification'\n", "");
    for _ in 0..4 {
        assert_run_outcome(&project, RUN_COMMAND, 4, "undecided")
            .assert_output_contains("next: kova sign plan-fits");
    }
    assert_eq!(read_worker_calls(&project), "");
    project.run_kova("sign plan-fits --reason read").assert_success();
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
}

#[test]
fn user_edits_block_run_before_worker_starts() {
    let project = start_task_with_worker("", "");
    project.advance_to(Phase::Scaffolding).write("mine.sh", "x");
    assert_run_outcome(&project, RUN_COMMAND, 1, "blocked").assert_output_contains("mine.sh");
    project.remove("mine.sh").append(CONFIG_PATH, "[research]\nmax_turns = 3\n");
    assert_run_outcome(&project, RUN_COMMAND, 1, "blocked")
        .assert_output_contains("next: kova amend");
    assert_eq!(read_worker_calls(&project), "");
}

#[test]
fn run_enforces_step_and_time_limits() {
    let project = start_task_with_worker("", "*) sleep 600;;");
    assert_run_outcome(project.write_user_config("[run]\ntimeout = '1s'"), RUN_COMMAND, 1, "limit");
    let project = start_task_with_worker("", "");
    project.write_user_config("[run]\nmax_steps = 1");
    assert_run_outcome(&project, RUN_COMMAND, 1, "limit");
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
}

#[test]
fn interrupted_run_is_recorded_and_resumes() {
    for signal in [Signal::INT, Signal::KILL] {
        let project =
            start_task_with_worker("", "scaffolding) [ -f out/go ] || sleep 600; write_test;;");
        let mut child =
            project.build_kova_command(RUN_COMMAND).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("running worker")));
        project
            .assert_phase_status("scaffolding", "working")
            .run_kova("abort")
            .assert_exit_code(1)
            .assert_output_contains("another kova");
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
        assert_eq!(list_events(&project, "run_finished")[0]["ending"], "interrupted");
        assert_run_outcome(
            project.assert_phase_status("scaffolding", "failed").write("out/go", ""),
            RUN_COMMAND,
            0,
            "done",
        );
    }
}
