//! Workers: prompt contents, sandbox access and selection.

use std::fs;

use kova::pipeline::Phase;

use super::{
    PLAN_PATH, RUN_COMMAND, assert_run_outcome, create_project_with_worker, list_events,
    read_worker_calls, start_task_with_worker,
};
use crate::common::shell_project::{PLAN, TASK};
use crate::common::{TestProject, get_unreachable_url};
use crate::sandbox::list_confining_modes;

#[test]
fn valid_work_finishes_task_and_is_logged() {
    let project = start_task_with_worker("[project]\ngoals = ['Stay portable.']\n", "");
    assert_run_outcome(&project, RUN_COMMAND, 0, "done")
        .assert_output_contains("done: double a number");
    assert_eq!(read_worker_calls(&project), "scaffolding implementation");
    let prompt = project.read("out/brief-2");
    for expected in [TASK, PLAN, "are frozen", "FAILED tests/double.sh", "Stay portable."] {
        assert!(prompt.contains(expected), "{expected}\n{prompt}");
    }
    let log = project
        .run_kova("log")
        .assert_output_contains("scaffolding assigned to agent")
        .assert_output_contains("the attempt was accepted");
    log.assert_output_contains("the tests fail in two consecutive runs")
        .assert_output_contains("the task is done");
}

#[test]
fn retry_prompt_includes_check_output() {
    let cases = "implementation) if grep -q 'yntax error' out/brief-$call; then \
        git show HEAD:src/math.sh > src/math.sh; write_code; else echo 'if (' >> src/math.sh; fi;;";
    let project = start_task_with_worker("", cases);
    assert_run_outcome(&project, RUN_COMMAND, 0, "done").assert_output_contains("attempt 2 of 3");
    assert_eq!(read_worker_calls(&project), "scaffolding implementation implementation");
}

#[test]
fn run_opens_task_and_worker_writes_plan() {
    let project = create_project_with_worker("", "research) cp out/plan $KOVA_PLAN;;");
    project.write("out/plan", PLAN);
    let arguments = "run 'double a number' --worker agent";
    assert_run_outcome(&project, arguments, 3, "plan_approval").assert_output_contains(PLAN_PATH);
    project
        .run_kova("run 'something else'")
        .assert_exit_code(1)
        .assert_output_contains("another task is open");
    assert_run_outcome(&project, &format!("{arguments} --yes"), 0, "done");
    assert_eq!(read_worker_calls(&project), "research scaffolding implementation");
}

#[test]
fn worker_gets_results_and_usage_errors_while_run_lock_is_held() {
    let cases = "implementation) kova advance --check > out/advance 2>&1
        kova research ' ' 2> /dev/null; echo $? > out/research; write_code;;";
    let project = start_task_with_worker("", cases);
    assert_run_outcome(&project, RUN_COMMAND, 0, "done");
    assert!(project.read("out/advance").contains("FAILED tests/double.sh"));
    assert_eq!(project.read("out/research"), "2\n");
}

#[test]
fn worker_can_check_but_cannot_change_phase() {
    let cases = "scaffolding) write_test; write_code; kova check > out/red 2>&1; git show HEAD:src/math.sh > src/math.sh;;
        implementation) kova status > out/status 2>&1; kova check > out/before 2>&1; write_code
        kova check > out/after 2>&1 && kova check test && ! kova advance && ! kova abort;;";
    for mode in list_confining_modes() {
        let project = start_task_with_worker("", cases).env("KOVA_SANDBOX", mode.to_string());
        project.write_user_config("");
        assert_run_outcome(&project, RUN_COMMAND, 0, "done");
        assert_eq!(read_worker_calls(&project), "scaffolding implementation");
        for (file, expected) in [
            ("red", "the tests fail without the change"),
            ("status", "working"),
            ("status", "✗ test"),
            ("before", "FAILED tests/double.sh"),
            ("after", "✓ test"),
        ] {
            let actual = project.read(&format!("out/{file}"));
            assert!(actual.contains(expected), "{mode}: {expected}\n{actual}");
        }
    }
}

#[test]
fn worker_writing_kova_or_git_never_finishes_task() {
    for mode in list_confining_modes() {
        for file in [".kova/config.toml", ".git/config"] {
            let cases = format!("implementation) write_code; echo '# mine' >> {file} || exit 1;;");
            let project = start_task_with_worker("", &cases).env("KOVA_SANDBOX", mode.to_string());
            let output = project.run_kova(RUN_COMMAND).assert_exit_code(1);
            assert!(project.read("src/math.sh").contains("double"));
            assert!(list_events(&project, "closed").is_empty());
            let is_written = project.read(file).contains("# mine");
            assert_eq!(is_written, mode.to_string() == "landlock", "{output}");
            output.assert_output_contains(if is_written {
                "changed while it ran"
            } else {
                "ead-only file system"
            });
        }
    }
}

#[test]
fn state_modified_by_unconfined_worker_is_restored() {
    let project = start_task_with_worker("", "scaffolding) rm .kova/run.lock; kova abort;;")
        .env("KOVA_SANDBOX", "off");
    assert_run_outcome(&project, RUN_COMMAND, 1, "interrupted")
        .assert_output_contains("has been restored");
    project.assert_phase_status("scaffolding", "failed");
}

#[test]
fn worker_receives_only_own_keys_and_settings() {
    let cases = "scaffolding) write_test; env > out/env; touch ~/.agent/mine ~/planted
        cat ~/.config/kova/config.toml > out/config; echo '# mine' >> ~/.config/kova/config.toml; true;;";
    let config = "worker = 'agent'\n[workers.agent]\nenv = { STYLE = 'terse' }\n\
        allow = { write = ['~/.agent'], env = ['AGENT_TOKEN'] }\n";
    for mode in list_confining_modes() {
        let project = start_task_with_worker("", cases).env("KOVA_SANDBOX", mode.to_string());
        let project =
            project.env("OPENAI_API_KEY", "a").env("AGENT_TOKEN", "b").env("GH_TOKEN", "c");
        fs::create_dir(project.write_user_config(config).home.join(".agent")).unwrap();
        assert_run_outcome(&project, "run --yes", 0, "done");
        let actual = project.read("out/env");
        for variable in ["OPENAI_API_KEY=a", "AGENT_TOKEN=b", "STYLE=terse"] {
            assert!(actual.contains(variable), "{actual}");
        }
        assert!(!actual.contains("GH_TOKEN") && project.read("out/config").is_empty());
        assert!(
            project.home.join(".agent/mine").exists() && !project.home.join("planted").exists()
        );
        assert_eq!(
            fs::read_to_string(project.home.join(".config/kova/config.toml")).unwrap(),
            config
        );
    }
}

#[test]
fn project_can_select_only_user_configured_workers_and_tiers() {
    let phases = "[phases.implementation]\nworker = 'claude'\ntier = 'strong'\n";
    let project = start_task_with_worker(phases, "")
        .with_program("claude", "echo \"$* $KOVA_TIER\" > out/claude; agent");
    let tier_config = format!(
        "worker = 'agent'\n[models.strong]\nname = 'big'\nurl = '{}'\n",
        get_unreachable_url()
    );
    project
        .write_user_config("worker = 'agent'")
        .run_kova("run --yes")
        .assert_exit_code(2)
        .assert_output_contains("[models.strong]");
    project
        .write_user_config(&tier_config)
        .run_kova("run --yes")
        .assert_exit_code(2)
        .assert_output_contains("add [workers.claude]");
    assert_eq!(read_worker_calls(&project), "");
    project.write_user_config(&format!("{tier_config}[workers.claude]"));
    assert_run_outcome(&project, "run --yes", 0, "done")
        .assert_output_contains("implementation assigned to claude (strong)");
    let actual = project.read("out/claude");
    assert!(actual.starts_with("--print") && actual.ends_with("--model big strong\n"), "{actual}");
}

#[test]
fn preset_requires_sandbox() {
    let project =
        start_task_with_worker("", "").with_program("codex", "agent").env("KOVA_SANDBOX", "off");
    project
        .run_kova("run --worker codex --yes")
        .assert_exit_code(2)
        .assert_output_contains("the sandbox is off");
    assert_run_outcome(&project, "run --worker 'codex exec' --yes", 0, "done");
}

#[test]
fn missing_worker_is_not_failed_attempt() {
    let project = TestProject::create_in_phase(Phase::Scaffolding);
    assert_run_outcome(&project, "run --worker no-such-agent", 4, "stuck")
        .assert_output_contains("install it");
    project.run_kova("run --worker 'a | b'").assert_exit_code(2).assert_output_contains("sh -c");
    assert_eq!(list_events(&project, "work_started").len(), 1);
}

#[test]
fn worker_gitignore_hides_only_cache_directories() {
    let start_with_ignored_file = |file_name: &str| {
        let script = "write_code; mkdir -p gen .ruff_cache; echo '*' | tee gen/.gitignore";
        start_task_with_worker(
            "",
            &format!("implementation) {script} > .ruff_cache/.gitignore; touch gen/{file_name};;"),
        )
    };
    let project = start_with_ignored_file("code.sh");
    project.run_kova(RUN_COMMAND).assert_output_contains("1 file changed outside the plan");
    assert!(project.read("out/brief-3").contains("gen/.gitignore (new)"));
    assert!(list_events(&project, "closed").is_empty());
    assert_run_outcome(
        start_with_ignored_file("CACHEDIR.TAG").write("mine/.gitignore", "*\n"),
        RUN_COMMAND,
        0,
        "done",
    );
}
