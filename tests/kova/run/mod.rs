//! `kova run`, with shell scripts as workers.

mod advisor;
mod breaker;
mod properties;
mod recipes;
mod ship;
mod steps;
mod stops;
mod workers;

use serde_json::Value;

use crate::common::shell_project::{CONFIG_PATH, PLAN};
use crate::common::{CommandOutput, TestProject};

const RUN_COMMAND: &str = "run --worker agent --yes";
const PLAN_PATH: &str = "research/plans/double-a-number.md";
const NOTES_DIRECTORY: &str = "research/notes/double-a-number";

/// Saves each prompt in an ignored directory, and defines a function for each valid output.
const WORKER_PRELUDE: &str = r#"mkdir -p out
echo "${KOVA_STEP:-$KOVA_PHASE}" >> out/calls
call=$(($(wc -l < out/calls)))
cat > out/brief-$call
write_test() { printf '. ./src/math.sh\n[ "$(double 4)" = 8 ]\n' > tests/double.sh; }
write_code() { echo 'double() { add "$1" "$1"; }' >> src/math.sh; }
note() { printf '## Tried\nMuch.\n## Findings\n%s\n\nVerdict: %s\n' "$2" "$1" > "$KOVA_NOTE"; }
"#;

/// Appends `config` to the shell project and installs `agent`, a worker that makes valid changes.
/// `cases` are shell `case` branches that override its behaviour for a step or phase.
fn create_project_with_worker(config: &str, cases: &str) -> TestProject {
    let script = format!(
        "{WORKER_PRELUDE}case ${{KOVA_STEP:-$KOVA_PHASE}} in\n{cases}\n\
         scaffolding) write_test;;\nimplementation) write_code;;\nesac"
    );
    let project = TestProject::create_shell_project().with_program("agent", &script);
    project.append(CONFIG_PATH, config).write(".gitignore", "out/\n").commit_all();
    project
}

/// Like `create_project_with_worker`, and also opens the task.
fn start_task_with_worker(config: &str, cases: &str) -> TestProject {
    let project = create_project_with_worker(config, cases);
    project.start_task(PLAN).assert_success();
    project
}

/// The step or phase of each worker invocation, in order.
fn read_worker_calls(project: &TestProject) -> String {
    let calls = std::fs::read_to_string(project.resolve_path("out/calls")).unwrap_or_default();
    calls.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn list_events(project: &TestProject, kind: &str) -> Vec<Value> {
    project.run_kova(&format!("log --json --kind {kind}")).assert_success().parse_json_lines()
}

#[track_caller]
fn assert_run_outcome(
    project: &TestProject,
    arguments: &str,
    exit_code: i32,
    outcome: &str,
) -> CommandOutput {
    let output = project.run_kova(arguments).assert_exit_code(exit_code);
    assert_eq!(list_events(project, "run_finished").last().unwrap()["ending"], outcome, "{output}");
    assert_eq!(
        project.run_kova("status --json").parse_json()["task"].is_null(),
        outcome == "done",
        "{output}"
    );
    output
}
