//! The circuit breaker: fallback and stop after repeated worker failures.

use kova::pipeline::Phase;

use super::{
    RUN_COMMAND, assert_run_outcome, list_events, read_worker_calls, start_task_with_worker,
};
use crate::common::shell_project::{NEW_TEST_PATH, SOURCE_PATH};

const THREE_IMPLEMENTATION_CALLS: &str = "implementation implementation implementation";

#[test]
fn breaker_falls_back_once_then_stops_idle_worker() {
    let project = start_task_with_worker("", "*) echo I give up;;");
    assert_run_outcome(&project, RUN_COMMAND, 1, "breaker")
        .assert_output_contains("falling back to verification")
        .assert_output_contains("second time");
    assert_eq!(project.read(".kova/cache/output/workers/worker.txt"), "I give up\n");
    let calls = THREE_IMPLEMENTATION_CALLS.replace("implementation", "scaffolding");
    assert_eq!(read_worker_calls(&project), format!("{calls} verification {calls}"));
    assert!(project.read("out/brief-4").contains("Why the last attempt was refused"));
    project.assert_phase_status("scaffolding", "failed").write_test().write_code();
    assert_run_outcome(&project, "run --yes", 0, "done");
}

#[test]
fn fallback_requires_approval_for_edited_frozen_tests() {
    let cases = "scaffolding) [ -f tests/double.sh ] || write_test;;
        implementation) write_code; printf '. ./src/math.sh\\ndouble 4\\n' > tests/double.sh;;";
    let project = start_task_with_worker("", cases);
    assert_run_outcome(&project, RUN_COMMAND, 3, "refreeze")
        .assert_output_contains("rejected by frozen-tests");
    assert_run_outcome(&project, RUN_COMMAND, 3, "refreeze");
    assert!(
        project.read(NEW_TEST_PATH).ends_with("double 4\n")
            && project.read(SOURCE_PATH).contains("double")
    );
    project.run_kova("advance").assert_success();
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
}

#[test]
fn fallback_continues_after_ordinary_failures() {
    let project = start_task_with_worker("", "implementation) [ $call -lt 5 ] || write_code;;");
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
    assert_eq!(
        read_worker_calls(&project),
        format!("scaffolding {THREE_IMPLEMENTATION_CALLS} scaffolding implementation")
    );
}

#[test]
fn fallback_requires_approval_for_widened_plan() {
    let cases = "implementation) write_code; echo x > stray.sh;;
        verification) sed -i 's/^## Changes/&\\n- `stray.sh` (new) needed./' $KOVA_PLAN;;";
    let project = start_task_with_worker("", cases);
    assert_run_outcome(&project, RUN_COMMAND, 3, "refreeze")
        .assert_output_contains("rejected by scope");
    assert_eq!(
        project.assert_phase_status("verification", "ready_to_advance").read("stray.sh"),
        "x\n"
    );
}

#[test]
fn timed_out_worker_never_finishes_task() {
    let project = start_task_with_worker("", "implementation) write_code; sleep 600;;");
    project.write_user_config("[workers.agent]\ntimeout = '1s'").advance_to(Phase::Implementation);
    assert_run_outcome(&project, RUN_COMMAND, 1, "breaker")
        .assert_output_contains("timed out")
        .assert_output_contains("raise `timeout`");
    assert!(project.read(SOURCE_PATH).contains("double"));
}

#[test]
fn breaker_ignores_manual_check_failures() {
    let project = start_task_with_worker("", "implementation) [ $call -lt 3 ] || write_code;;");
    project.advance_to(Phase::Implementation);
    for _ in 0..3 {
        project.run_kova("check").assert_exit_code(1);
    }
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
    assert_eq!(read_worker_calls(&project), THREE_IMPLEMENTATION_CALLS);
    assert!(list_events(&project, "breaker_tripped").is_empty());
}
