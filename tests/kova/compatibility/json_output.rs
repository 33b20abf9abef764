//! Snapshots of the exit code and the JSON output of every subcommand.
//!
//! Keys, enum values, array order and exit codes are the released contract. Message text is not.
//! To accept a change, run the tests with `INSTA_UPDATE=always` and review the diff.

use std::fs::{self, File};

use kova::pipeline::Phase;
use regex::Regex;
use serde_json::{Value, json};

use super::create_deterministic_project;
use crate::common::mock_server::{MockLlama, MockRequest, MockResponse, MockServer};
use crate::common::scoring::score_by_shared_words;
use crate::common::shell_project::{CONFIG_PATH, NEW_TEST_PATH, OLD_TEST_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, TestProject, get_unreachable_url};
use crate::research::tool_loop::{create_write_plan_call, start_tool_calling_server};

const SNAPSHOT_DIRECTORY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kova/compatibility/snapshots");
const PLAN_PATH: &str = "research/plans/double-a-number.md";
const TEST_ENTRY: &str = "- `tests/double.sh` four doubled is eight.";
const RESEARCH: &str = "research 'double a number' --plan ../plan.md";

const RULES: &str = "
[rules.shared-db]
statement = 'Staging shares the production database.'
evidence = 'the runbook'
builtin = 'destructive-sql'

[rules.no-eval]
statement = 'No eval.'
confidence = 0.9
evidence = 'an audit'
pattern = 'eval '
paths = ['src/']
";

/// A recipe with a check of its own, a check for each git hook, and a check in verification.
const EXTRA_CHECKS: &str = "
[checks.lint]
run = 'true'
hooks = ['pre-commit', 'pre-push']

[checks.audit]
run = 'true'
phases = ['verification']

[checks.bench]
run = 'true'
phases = []

[recipes.feature]
checks = ['bench']
";

/// Patterns of the values that differ between runs or machines, with their placeholders.
const REDACTIONS: [(&str, &str); 7] = [
    (r#""digest": "\w{64}""#, r#""digest": "[DIGEST]""#),
    (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "[TIME]"),
    (r"\b(\d+m )?\d+(\.\d+)? ?m?s\b", "[DURATION]"),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:[PORT]"),
    (r#"git version [^"]+"#, "git version [VERSION]"),
    (r#""pid": \d+"#, r#""pid": "[PID]""#),
    (r"\(os error \d+\)", "(os error [ERRNO])"),
];

/// A project, and the recorded output of the commands that ran in it.
struct Transcript<'a> {
    project: &'a TestProject,
    text: String,
}

impl<'a> Transcript<'a> {
    fn new(project: &'a TestProject) -> Self {
        Self { project, text: String::new() }
    }

    /// Runs `kova --json ARGUMENTS` and records the result under the heading `case`.
    fn record_command(&mut self, case: &str, arguments: &str) {
        self.record_with_input(case, arguments, "");
    }

    fn record_with_input(&mut self, case: &str, arguments: &str, input: &str) {
        let output = self.project.run_kova_with_input(&format!("--json {arguments}"), input);
        self.record_output(case, arguments, &output);
    }

    /// Records each line of stdout: JSON is indented with sorted keys, and other text is quoted.
    fn record_output(&mut self, case: &str, arguments: &str, output: &CommandOutput) {
        let exit_code = output.status.code().unwrap_or_else(|| panic!("no exit code\n{output}"));
        self.text += &format!("# {case}\n$ kova {arguments}\nexit: {exit_code}\n");
        for line in output.stdout.lines() {
            self.text += &match serde_json::from_str(line) {
                Ok(mut value) => {
                    normalize_json(&mut value);
                    format!("{value:#}\n")
                }
                Err(_) => format!("> {line}\n"),
            };
        }
        self.text.push('\n');
    }

    fn record_file(&mut self, path: &str) {
        self.text += &format!("# {path}\n{}\n", self.project.read(path));
    }

    #[track_caller]
    fn assert_snapshot(self, name: &str) {
        let temp_directory = self.project.root.parent().unwrap().to_str().unwrap();
        let mut text = self.text.replace(temp_directory, "[TEMP]");
        for (pattern, placeholder) in REDACTIONS {
            text = Regex::new(pattern).unwrap().replace_all(&text, placeholder).into_owned();
        }
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, text);
        });
    }
}

/// Rounds numbers to four decimal places, because the last digits depend on the math library,
/// and sorts the keys of JSON that is embedded in a string, as in MCP results.
fn normalize_json(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            *value = json!((number.as_f64().unwrap() * 1e4).round() / 1e4);
        }
        Value::String(text) if text.starts_with('{') => {
            if let Ok(embedded) = serde_json::from_str::<Value>(text) {
                *value = json!({ "[EMBEDDED JSON]": embedded });
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize_json),
        Value::Object(fields) => fields.values_mut().for_each(normalize_json),
        _ => {}
    }
}

/// The sandbox is off because that is the only mode that every machine supports.
fn create_empty_project() -> TestProject {
    create_deterministic_project().env("KOVA_SANDBOX", "off")
}

/// Creates the shell project with `extra_config`, and the task's plan in `../plan.md`.
fn create_project(extra_config: &str) -> TestProject {
    let project = create_empty_project();
    project
        .write_shell_files()
        .append(CONFIG_PATH, extra_config)
        .write("../plan.md", PLAN)
        .commit_all();
    project
}

fn create_project_in_phase(extra_config: &str, phase: Phase) -> TestProject {
    let project = create_project(extra_config);
    project.run_kova(RESEARCH).assert_success();
    project.advance_to(phase);
    project
}

/// Answers Yes, or the first option, if the prompt contains "positive", and otherwise No.
fn respond_by_keyword(request: &MockRequest) -> MockResponse {
    let prompt = request.decode_prompt();
    let probability = match (prompt.contains("positive"), prompt.contains("unclear")) {
        (true, _) => 0.95,
        (_, true) => 0.55,
        _ => 0.05,
    };
    let [positive, negative] = match (prompt.contains("Risk?"), prompt.contains("Clear?")) {
        (true, _) if prompt.rfind("low") < prompt.rfind("high") => ["A", "B"],
        (true, _) => ["B", "A"],
        (_, true) => ["5", "1"],
        _ => ["Yes", "No"],
    };
    request.respond_with_logprobs(&[(positive, probability), (negative, 1.0 - probability)])
}

/// Lists the leaf subcommands under `parent`, from the help text.
fn list_subcommands(project: &TestProject, parent: &str) -> Vec<String> {
    let help = project.run_kova(&format!("{parent} -h")).assert_success().stdout;
    let Some((_, section)) = help.split_once("\nCommands:\n") else {
        return vec![parent.trim().to_owned()];
    };
    let lines = section.lines().take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names
        .filter(|name| !["", "help"].contains(name))
        .flat_map(|name| list_subcommands(project, &format!("{parent} {name}")))
        .collect()
}

#[test]
fn snapshots_cover_success_and_failure_of_every_subcommand() {
    let paths = fs::read_dir(SNAPSHOT_DIRECTORY).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|suffix| suffix == "snap"));
    let snapshots: String = paths.map(|path| fs::read_to_string(path).unwrap()).collect();
    let subcommands = list_subcommands(&TestProject::create_empty(), "");
    assert!(subcommands.iter().any(|name| name == "hook install"), "{subcommands:?}");
    for subcommand in subcommands {
        for exit_code in ["0", "[1-4]"] {
            let pattern = format!(r"(?m)^\$ kova {subcommand}( .*)?\nexit: {exit_code}$");
            let is_covered = Regex::new(&pattern).unwrap().is_match(&snapshots);
            assert!(is_covered, "no snapshot has `kova {subcommand}` with exit code {exit_code}");
        }
    }
}

#[test]
fn init_matches_snapshot() {
    let project = create_empty_project();
    project.write("Makefile", "all:\n\ttrue\ntest:\n\ttrue\n").commit_all();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("outside a repository", "init -C ../home");
    transcript.record_command("a make project", "init");
    transcript.record_command("already initialized", "init");
    project.remove(CONFIG_PATH).remove("Makefile");
    transcript.record_command("no toolchain", "init --no-model");
    transcript.assert_snapshot("init");
}

#[test]
fn research_matches_snapshot() {
    let project = create_project("");
    let mut transcript = Transcript::new(&project);
    transcript.record_command("unknown recipe", &format!("{RESEARCH} --recipe unknown"));
    transcript.record_command("unreachable model", "research 'double a number'");
    project.run_kova("abort");
    transcript.record_command("draft", "research 'add three numbers' --draft");
    project.run_kova("abort").assert_success();
    transcript.record_command("file list", "research 'rename add' --files src/math.sh");
    project.run_kova("abort").assert_success();
    project.write("../invalid.md", PLAN.replace("math.sh:1-3", "missing.sh:1-3"));
    project.run_kova("research 'triple' --plan ../invalid.md").assert_success();
    project.run_kova("advance").assert_success();
    transcript.record_command("invalid citation", "check");
    project.run_kova("abort").assert_success();
    transcript.record_command("adopted plan", RESEARCH);
    project.advance_to(Phase::Scaffolding);
    transcript.record_command("another task is open", "research 'subtract' --draft");
    transcript.assert_snapshot("research");
}

#[test]
fn research_with_model_matches_snapshot() {
    let server = start_tool_calling_server(&[create_write_plan_call(SOURCE_PATH, "add")]);
    let project = create_project("").env("KOVA_MODEL_URL", &server.url);
    let mut transcript = Transcript::new(&project);
    transcript.record_command("plan from a model", "research 'double a number with add'");
    transcript.record_command("research events", "log");
    transcript.assert_snapshot("research_with_model");
}

#[test]
fn check_in_each_phase_matches_snapshot() {
    let project = create_project(&format!("{RULES}{EXTRA_CHECKS}"));
    project.run_kova(RESEARCH).assert_success();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("research passes", "check");
    project.run_kova("advance").assert_success();
    transcript.record_command("verification passes", "check");
    project.run_kova("advance").assert_success();
    transcript.record_command("scaffolding without a test", "check");
    project.write(NEW_TEST_PATH, "true\n");
    transcript.record_command("scaffolding with a passing test", "check");
    project.write_test();
    transcript.record_command("scaffolding passes", "check");
    project.run_kova("advance").assert_success();
    transcript.record_command("no implementation", "check");
    project.append(SOURCE_PATH, "eval true\n");
    transcript.record_command("failing test and rule warning", "check");
    project.write_code().write("db/002.sql", "DROP TABLE users;\n").append(NEW_TEST_PATH, "true\n");
    transcript.record_command("scope, frozen test and rule violations", "check");
    project.remove("db/002.sql").write_test();
    transcript.record_command("implementation passes", "check --fresh");
    transcript.record_command("cached results", "check");
    transcript.record_command("named check in an open task", "check lint");
    project.replace(PLAN_PATH, "prints 8", "prints 9").replace(CONFIG_PATH, "sh -n", "sh -en");
    transcript.record_command("edited plan and config", "check");
    transcript.assert_snapshot("check_phases");
}

#[test]
fn check_of_working_tree_matches_snapshot() {
    let project = create_project("[checks.lint]\nrun = 'sh ../lint.sh'\n");
    project.write("../lint.sh", "");
    let plan = PLAN.replace("## Changes\n", "## Changes\n- `src/new.sh` (new) a helper.\n");
    project.write(".gitignore", "new.sh\n").commit_all();
    project
        .write("../plan.md", plan.replace(TEST_ENTRY, "none: a refactor."))
        .run_kova(RESEARCH)
        .assert_success();
    for _ in 0..3 {
        project.run_kova("advance --check").assert_success();
    }
    let mut transcript = Transcript::new(&project);
    transcript.record_command("empty diff", "check");
    project.write_code().write("src/new.sh", "");
    transcript.record_command("ignored file in the plan", "check");
    project.remove("src/new.sh").write("../lint.sh", "touch report.txt\n");
    transcript.record_command("command that modifies the tree", "check --fresh");
    transcript.assert_snapshot("check_working_tree");
}

#[test]
fn check_with_recipes_matches_snapshot() {
    for recipe in ["bugfix", "refactor", "trivial"] {
        let project = create_project("");
        let mut transcript = Transcript::new(&project);
        transcript.record_command("research", &format!("{RESEARCH} --recipe {recipe}"));
        project.run_kova("advance").assert_success();
        transcript.record_command("verification", "advance --check");
        project.write_test();
        transcript.record_command("new test", "advance --check");
        project.write_code();
        transcript.record_command("new code", "advance --check");
        transcript.assert_snapshot(&format!("check_recipe_{recipe}"));
    }
}

#[test]
fn check_without_task_matches_snapshot() {
    let project = create_project(EXTRA_CHECKS);
    let mut transcript = Transcript::new(&project);
    transcript.record_command("every command", "check");
    transcript.record_command("named check with a dependency", "check test --fresh");
    transcript.record_command("unknown name", "check unknown");
    project.replace(CONFIG_PATH, "sh -n src/math.sh", "false");
    transcript.record_command("failing dependency", "check test lint");
    project.write(CONFIG_PATH, "version = 1\n[checks.test]\nrun = 'kova-missing-program'\n");
    transcript.record_command("missing program", "check");
    project.write(CONFIG_PATH, "version = 1\n");
    transcript.record_command("no checks", "check");
    transcript.assert_snapshot("check_commands");
}

#[test]
fn check_staged_matches_snapshot() {
    let project = create_project(&format!("{RULES}{EXTRA_CHECKS}"));
    let mut transcript = Transcript::new(&project);
    transcript.record_command("nothing staged", "check --staged");
    project.append("README.md", "More.\n").run_git("add --all");
    transcript.record_command("no task", "check --staged");
    project.commit_all().run_kova(RESEARCH).assert_success();
    project.advance_to(Phase::Implementation).write_code().run_git("add --all");
    transcript.record_command("planned change", "check --staged");
    project.write("db/002.sql", "DROP TABLE users;\n").append(NEW_TEST_PATH, "true\n");
    project.append(SOURCE_PATH, "eval true\n").run_git("add --all");
    transcript.record_command("scope, frozen test and rule violations", "check --staged");
    transcript.assert_snapshot("check_staged");
}

#[test]
fn advance_matches_snapshot() {
    let project = create_project("");
    let mut transcript = Transcript::new(&project);
    transcript.record_command("no task", "advance");
    project.write("../plan.md", format!("{PLAN}- `tests/add.sh` uses other numbers.\n"));
    project.run_kova(RESEARCH).assert_success();
    transcript.record_command("from research", "advance");
    transcript.record_command("no receipt", "advance");
    transcript.record_command("from verification", "advance --check");
    transcript.record_command("failing check", "advance --check");
    project.write_test().replace(OLD_TEST_PATH, "1 2", "2 1");
    transcript.record_command("from scaffolding, with a removed test line", "advance --check");
    project.write_code().run_kova("check").assert_success();
    project.append(SOURCE_PATH, "# comment\n");
    transcript.record_command("stale receipt", "advance");
    transcript.record_command("from implementation", "advance --check");
    transcript.assert_snapshot("advance");
}

#[test]
fn status_matches_snapshot() {
    let project = create_project("[recipes.feature]\nsteps = ['intent', 'tester', 'ship']\n");
    let mut transcript = Transcript::new(&project);
    transcript.record_command("no task", "status");
    project.run_kova(RESEARCH).assert_success();
    transcript.record_command("research", "status");
    project.advance_to(Phase::Implementation).run_kova("check").assert_exit_code(1);
    transcript.record_command("failed check", "status");
    project.write_code().run_kova("check").assert_success();
    project.append(SOURCE_PATH, "# comment\n");
    transcript.record_command("stale receipt", "status --all");
    project.assert_task_finishes();
    project.write("research/plans/other.md", PLAN);
    transcript.record_command("finished task", "status --all");
    project.write(".kova/state.json", "{");
    transcript.record_command("corrupt state", "status");
    transcript.assert_snapshot("status");
}

#[test]
fn log_matches_snapshot() {
    let project = create_project_in_phase(RULES, Phase::Implementation);
    project.append(NEW_TEST_PATH, "true\n").run_kova("amend --reason typo").assert_success();
    project.write_code().assert_task_finishes();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("complete task", "log");
    transcript.record_command("filtered", "log --kind phase_changed -n 1");
    transcript.record_command("intact chain", "log --verify");
    project.replace(".kova/events.jsonl", "typo", "edit");
    transcript.record_command("edited log", "log --verify");
    transcript.assert_snapshot("log");
}

#[test]
fn log_output_matches_snapshot() {
    let project = create_project("[checks.greet]\nrun = 'echo hello'\n");
    let mut transcript = Transcript::new(&project);
    transcript.record_command("before any run", "log --output greet");
    project.run_kova("check greet").assert_success();
    transcript.record_command("after a run", "log --output greet");
    transcript.record_command("unknown check", "log --output gret");
    transcript.assert_snapshot("log_output");
}

#[test]
fn back_and_abort_match_snapshot() {
    let project = create_project_in_phase("", Phase::Verification);
    let mut transcript = Transcript::new(&project);
    transcript.record_command("from verification", "back");
    transcript.record_command("from research", "back");
    transcript.record_command("open task", "abort");
    transcript.record_command("no task", "abort");
    transcript.assert_snapshot("back_and_abort");
}

#[test]
fn amend_matches_snapshot() {
    let project = create_project_in_phase(&format!("{RULES}{EXTRA_CHECKS}"), Phase::Implementation);
    let mut transcript = Transcript::new(&project);
    transcript.record_command("no edit", "amend --reason none");
    project.replace(PLAN_PATH, "math.sh:1-3", "missing.sh:1-3");
    transcript.record_command("invalid plan", "amend --reason citation");
    project.replace(PLAN_PATH, "missing.sh:1-3", "math.sh:1-2");
    transcript.record_command("edited plan", "amend --reason citation");
    project.replace(CONFIG_PATH, "sh -n", "sh -en");
    transcript.record_command("edited config", "amend --reason stricter");
    project.write(NEW_TEST_PATH, "true\n");
    transcript.record_command("test that passes on the base", "amend --reason weaker");
    project.write_test().append(NEW_TEST_PATH, "true\n");
    transcript.record_command("edited test", "amend --reason longer");
    transcript.assert_snapshot("amend");
}

#[test]
fn sign_matches_snapshot() {
    let server = MockServer::start_llama(respond_by_keyword);
    let gate = "[gates.tidy]\nphase = 'verification'\nquestion = 'Tidy?'\n";
    let project = create_project_in_phase(gate, Phase::Verification);
    let unreachable_model_output = project.run_kova("--json check");
    let project = project.env("KOVA_MODEL_URL", &server.url);
    let mut transcript = Transcript::new(&project);
    transcript.record_output("gate with an unreachable model", "check", &unreachable_model_output);
    transcript.record_command("failing gate", "check");
    transcript.record_command("not a gate", "sign test --reason reviewed");
    transcript.record_command("signed gate", "sign tidy --reason reviewed");
    transcript.record_command("reading event", "log --kind gate_read");
    transcript.record_command("signature event", "log --kind signed");
    transcript.assert_snapshot("sign");
}

#[test]
fn run_matches_snapshot() {
    let worker = r#"case ${KOVA_STEP:-$KOVA_PHASE} in
        scaffolding) printf '. ./src/math.sh\n[ "$(double 4)" = 8 ]\n' > tests/double.sh;;
        implementation) echo 'double() { add "$1" "$1"; }' >> src/math.sh;;
        tester) printf '## Tried\nZero.\n## Findings\nNone.\n\nVerdict: approve\n' > "$KOVA_NOTE";;
    esac"#;
    let project = create_project("[recipes.feature]\nsteps = ['tester']\n");
    let project = project.with_program("agent", worker).with_program("idle", "true");
    let mut transcript = Transcript::new(&project);
    transcript.record_command("no task", "run --worker agent");
    project.run_kova(RESEARCH).assert_success();
    transcript.record_command("plan approval", "run --worker agent");
    transcript.record_command("no worker", "run --yes");
    transcript.record_command("worker that writes nothing", "run --worker idle --yes");
    transcript.record_command("breaker event", "log --kind breaker_tripped");
    transcript.record_command("finished task", "run --worker agent --yes");
    for kind in ["routed", "run_started", "work_started", "work_finished", "run_finished"] {
        transcript.record_command("run events", &format!("log -n 2 --kind {kind}"));
    }
    transcript.assert_snapshot("run");
}

#[test]
fn gate_matches_snapshot() {
    let server = MockServer::start_llama(respond_by_keyword);
    let project = create_project("").env("KOVA_MODEL_URL", &server.url);
    let mut transcript = Transcript::new(&project);
    transcript.record_with_input("yes", "gate Good?", "positive");
    transcript.record_with_input("no, for two questions", "gate Good? Tidy?", "negative");
    transcript.record_with_input("undecided", "gate Good?", "unclear");
    transcript.record_with_input("choice", "gate Risk? --choice low,high --pass low", "positive");
    transcript.record_with_input("score", "gate Clear? --score 5 --min 4", "positive");
    transcript.record_with_input("unreadable answer", "gate Good? --score 5", "positive");
    transcript.record_command("missing file", "gate Good? --file missing.txt");
    transcript.assert_snapshot("gate");
}

#[test]
fn gate_fit_matches_snapshot() {
    let server = MockServer::start_llama(score_by_shared_words);
    let project = create_project("").env("KOVA_MODEL_URL", &server.url);
    project.write_code();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("matching task", "gate --diff --task 'double a number'");
    transcript.record_command("unrelated task", "gate --diff --task 'parse dates'");
    transcript.assert_snapshot("gate_fit");
}

#[test]
fn gate_calibration_matches_snapshot() {
    let server = MockServer::start_llama(respond_by_keyword);
    let project = create_project("").env("KOVA_MODEL_URL", &server.url);
    let write_cases = |labels: [&str; 2]| {
        let format_case = |index: usize| {
            let evidence = format!("{} {index}", labels[index % 2]);
            let answer = index.is_multiple_of(2);
            format!("{}\n", json!({ "evidence": evidence, "question": "Good?", "answer": answer }))
        };
        project.write("../cases.jsonl", (0..28).map(format_case).collect::<String>());
    };
    let calibrate = "gate --calibrate --cases ../cases.jsonl";
    let mut transcript = Transcript::new(&project);
    write_cases(["positive", "negative"]);
    transcript.record_command("too few cases", calibrate);
    transcript.record_command("calibrated", &format!("{calibrate} --false-passes 20%"));
    transcript.record_with_input("calibrated reading", "gate Good?", "positive");
    write_cases(["positive", "positive"]);
    transcript.record_command("no better than chance", calibrate);
    transcript.assert_snapshot("gate_calibration");
}

#[test]
fn find_matches_snapshot() {
    let project = create_project("");
    project.write("src/upload.py", "def retry_upload(file):\n    return post(file)\n").commit_all();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("matching files", "find 'retry_upload in src/upload.py' -n 2");
    transcript.record_command("no match", "find zebra");
    transcript.record_command("empty task", "find -");
    transcript.assert_snapshot("find");
}

#[test]
fn ask_matches_snapshot() {
    let server = MockServer::start_with_replies(&[
        "`retry_upload` sleeps for a doubled delay.",
        "```sql\nALTER TABLE users DROP COLUMN email;\n```",
    ]);
    let project = create_project(RULES).env("KOVA_MODEL_URL", &server.url);
    let source = "def retry_upload(file, delay):\n    # The delay is doubled.\n    sleep(delay)\n";
    project.write("src/upload.py", source).commit_all();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("cited answer", "ask 'how is an upload retried?'");
    transcript.record_command("answer that breaks a rule", "ask 'migrate the email column away'");
    transcript.record_command("prefix only", "ask --warm");
    transcript.record_command("no question", "ask");
    transcript.record_command("events", "log --kind asked");
    transcript.assert_snapshot("ask");
}

#[test]
fn rules_matches_snapshot() {
    let project = create_project_in_phase(RULES, Phase::Scaffolding);
    project.run_kova("abort").assert_success();
    project.write("db/002.sql", "DROP TABLE users;\n").commit_all();
    project.append(SOURCE_PATH, "eval true\n").commit_all();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("rule list", "rules");
    transcript.record_command("flagged commits", "rules --replay 5");
    project.replace(CONFIG_PATH, "'eval '", "'('");
    transcript.record_command("invalid pattern", "rules");
    transcript.assert_snapshot("rules");
}

#[test]
fn hook_install_matches_snapshot() {
    // `hook install --agent` adds a note if no `kova` is on PATH.
    let project = create_project("").with_program("kova", "exit 1");
    let mut transcript = Transcript::new(&project);
    for action in ["install", "uninstall"] {
        transcript.record_command("git", &format!("hook {action}"));
        transcript.record_command("git, repeated", &format!("hook {action}"));
        transcript.record_command("Claude Code", &format!("hook {action} --agent claude"));
        transcript.record_command("Codex", &format!("hook {action} --agent codex"));
    }
    project.write(".claude/settings.json", "[]");
    transcript.record_command("invalid settings", "hook install --agent claude");
    transcript.record_command("invalid settings", "hook uninstall --agent claude");
    transcript.assert_snapshot("hook_install");
}

#[test]
fn git_hooks_match_snapshot() {
    let project = create_project_in_phase(&format!("{RULES}{EXTRA_CHECKS}"), Phase::Implementation);
    let format_push = || {
        let [local, remote] =
            ["HEAD", "HEAD~"].map(|name| project.run_git(&format!("rev-parse {name}")));
        format!("refs/heads/main {} refs/heads/main {}\n", local.trim(), remote.trim())
    };
    let mut transcript = Transcript::new(&project);
    project.write_code().write("src/unplanned.sh", "").run_git("add --all");
    transcript.record_command("unplanned file", "hook run pre-commit");
    project.remove("src/unplanned.sh").run_git("add --all");
    transcript.record_command("planned change", "hook run pre-commit");
    project.commit_all();
    transcript.record_with_input("open task", "hook run pre-push origin url", &format_push());
    project.append(SOURCE_PATH, "# comment\n").assert_task_finishes();
    project.write("../message", "Double a number\n").run_git("add --all");
    transcript.record_command("finished task", "hook run commit-msg ../message");
    transcript.record_file("../message");
    transcript.record_command("no message file", "hook run commit-msg");
    project.commit_all();
    transcript.record_with_input("finished task", "hook run pre-push origin url", &format_push());
    transcript.assert_snapshot("hook_run_git");
}

#[test]
fn agent_hooks_match_snapshot() {
    let project = create_project_in_phase("", Phase::Implementation);
    let mut transcript = Transcript::new(&project);
    let mut record_event = |case: &str, agent: &str, event: &str, mut payload: Value| {
        payload["hook_event_name"] = json!(event);
        payload["cwd"] = json!(project.root);
        transcript.record_with_input(case, &format!("hook run {agent}"), &payload.to_string());
    };
    let create_write_payload = |path| {
        let input = json!({ "file_path": project.resolve_path(path), "content": "true\n" });
        json!({ "tool_name": "Write", "tool_input": input })
    };
    let abort = json!({ "tool_name": "Bash", "tool_input": { "command": "kova abort" } });
    record_event("session start", "claude", "SessionStart", json!({ "source": "startup" }));
    record_event("planned edit", "claude", "PreToolUse", create_write_payload(SOURCE_PATH));
    record_event(
        "edit of a frozen test",
        "claude",
        "PreToolUse",
        create_write_payload(NEW_TEST_PATH),
    );
    record_event("command reserved for the user", "claude", "PreToolUse", abort.clone());
    record_event("command reserved for the user", "codex", "PreToolUse", abort);
    project.append(SOURCE_PATH, "# comment\n");
    record_event("failing check", "codex", "Stop", json!({ "stop_hook_active": false }));
    project.write_code();
    record_event("passing check", "claude", "Stop", json!({ "stop_hook_active": false }));
    transcript.assert_snapshot("hook_run_agent");
}

#[test]
fn verify_matches_snapshot() {
    let project = create_project(&format!("{RULES}{EXTRA_CHECKS}"));
    project.run_git("switch --quiet --create work");
    let mut transcript = Transcript::new(&project);
    transcript.record_command("unknown revision", "verify unknown");
    transcript.record_command("empty range", "verify main");
    project.write_test().write_code().commit_all();
    transcript.record_command("no plan", "verify main");
    project.write(PLAN_PATH, PLAN).commit_all();
    transcript.record_command("one plan", "verify main");
    let second_plan = PLAN.replace("Double", "Triple").replace("double", "triple");
    project.write("research/plans/triple.md", second_plan);
    project.write("tests/triple.sh", ". ./src/math.sh\n[ \"$(triple 4)\" = 12 ]\n");
    project.append(SOURCE_PATH, "triple() { add \"$1\" \"$(double \"$1\")\"; }\n").commit_all();
    transcript.record_command("two plans", "verify main..HEAD");
    project.replace(CONFIG_PATH, "sh -n", "sh -en").commit_all();
    transcript.record_command("edited config", "verify main");
    transcript.record_command("reviewed config", "verify main --reviewed");
    project
        .write("db/002.sql", "DROP TABLE users;\n")
        .replace(NEW_TEST_PATH, "8", "9")
        .commit_all();
    transcript.record_command("scope, rule and test failures", "verify main --reviewed");
    transcript.assert_snapshot("verify");
}

#[test]
fn verify_review_matches_snapshot() {
    let project = create_project(RULES);
    project.run_git("switch --quiet --create work");
    let mut transcript = Transcript::new(&project);
    let changes = "## Changes\n- `run-tests.sh` simplify it.\n- `db/002.sql` (new) migrate.\n";
    project.write(PLAN_PATH, PLAN.replace("## Changes\n", changes)).write_test().write_code();
    project.write("run-tests.sh", "true\n").commit_all();
    transcript.record_command("disabled test runner", "verify main");
    project.run_git("restore --source main run-tests.sh");
    project.append(PLAN_PATH, "\n## Excuses\n- `shared-db:5d14fad2` the table is unused.\n");
    project.write("db/002.sql", "DROP TABLE users;\n").commit_all();
    transcript.record_command("excused finding", "verify main");
    project.replace(PLAN_PATH, TEST_ENTRY, "none: a refactor.").remove(NEW_TEST_PATH).commit_all();
    transcript.record_command("waiver", "verify main");
    transcript.record_command("reviewed waiver", "verify main --reviewed");
    transcript.assert_snapshot("verify_review");
}

#[test]
fn verify_of_copied_test_matches_snapshot() {
    let project = create_project("");
    let second_plan = PLAN.replace(NEW_TEST_PATH, "tests/copy.sh");
    let second_plan =
        second_plan.replace("## Changes\n", "## Changes\n- `one.sh` (new) a script.\n");
    project.write(PLAN_PATH, PLAN).write_test().write_code();
    project.write("research/plans/one.md", second_plan).write("one.sh", "echo 1\n");
    project.write("tests/copy.sh", project.read(NEW_TEST_PATH)).commit_all();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("plan that copies the test of another", "verify HEAD~");
    transcript.assert_snapshot("verify_copied_test");
}

#[test]
fn verify_report_files_match_snapshots() {
    for (option, path) in [("junit", "../report.xml"), ("markdown", "../report.md")] {
        let project = create_project(RULES);
        let mut transcript = Transcript::new(&project);
        project.write(PLAN_PATH, PLAN).write_test().write_code().commit_all();
        project.run_kova(&format!("verify HEAD~ --{option} {path}")).assert_success();
        transcript.record_file(path);
        project.replace(CONFIG_PATH, "sh -n", "sh -en").append(SOURCE_PATH, "eval true <&-\n");
        project.write("src/unplanned.sh", "").commit_all();
        project.run_kova(&format!("verify HEAD~2 --{option} {path}")).assert_exit_code(1);
        transcript.record_file(path);
        transcript.assert_snapshot(&format!("verify_{option}"));
    }
}

#[test]
fn mcp_matches_snapshot() {
    let project = create_project("");
    let call_tool =
        |name: &str, arguments| ("tools/call", json!({ "name": name, "arguments": arguments }));
    let (_, plan) = create_write_plan_call(SOURCE_PATH, "add");
    let requests = [
        ("initialize", json!({ "protocolVersion": "2025-06-18" })),
        ("tools/list", json!({})),
        call_tool("read_file", json!({ "path": SOURCE_PATH })),
        call_tool("read_file", json!({ "path": "missing.txt" })),
        call_tool("write_plan", plan),
        call_tool("status", json!({})),
        call_tool("check", json!({})),
        call_tool("advance", json!({})),
        ("unknown", json!({})),
    ];
    let lines = requests.iter().enumerate().map(|(id, (method, params))| {
        format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))
    });
    let mut transcript = Transcript::new(&project);
    transcript.record_with_input("session", "mcp", &lines.collect::<String>());
    transcript.record_command("missing directory", "mcp -C missing");
    transcript.assert_snapshot("mcp");
}

#[test]
fn model_matches_snapshot() {
    let server = MockServer::start_with_replies(&[""]);
    let project =
        create_empty_project().env("KOVA_MODEL_URL", "").env("HF_ENDPOINT", get_unreachable_url());
    let project = project.with_program("llama-server", "echo 'not a GGUF file' >&2; exit 1");
    let mut transcript = Transcript::new(&project);
    transcript.record_command("no server", "model status");
    transcript.record_command("no server", "model stop");
    transcript.record_command("unexpected argument", "model stop now");
    project.write("model.gguf", "");
    transcript.record_command("server that exits", "model start model.gguf");

    // A process that has the server lock, with the mock server's URL, acts as a started server.
    let state_directory = "../home/.local/state/kova/server";
    let lock = File::open(project.resolve_path(state_directory).join("lock")).unwrap();
    lock.lock().unwrap();
    let mut process = project.build_command("sleep").arg("600").stdin(lock).spawn().unwrap();
    let record = json!({ "pid": process.id(), "url": server.url, "model": "a/b", "key": "key" });
    project.write(&format!("{state_directory}/server.json"), record.to_string());
    transcript.record_command("running server", "model start");
    transcript.record_command("another model", "model start model.gguf");
    transcript.record_command("running server", "model status");
    transcript.record_command("running server", "model stop");
    process.kill().unwrap();
    process.wait().unwrap();

    project.write_user_config(&format!("[models.large]\nurl = '{}'\n", server.url));
    transcript.record_command("configured tier", "model status large");
    transcript.record_command("unknown tier", "model status unknown");
    transcript.assert_snapshot("model");
}

#[test]
fn doctor_matches_snapshot() {
    let server =
        MockLlama { supports_tools: true, ..MockLlama::default() }.start(respond_by_keyword);
    let project = create_project_in_phase("", Phase::Research).env("KOVA_MODEL_URL", &server.url);
    let mut transcript = Transcript::new(&project);
    transcript.record_command("healthy project", "doctor");
    transcript.record_command("outside a project", "doctor -C ../home");
    project.write(".kova/state.json", "{");
    transcript.record_command("corrupt state", "doctor");
    transcript.record_command("repaired state", "doctor --repair");
    transcript.assert_snapshot("doctor");
}

#[test]
fn completions_matches_snapshot() {
    let project = create_empty_project();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("fish", "completions fish");
    transcript.record_command("unknown shell", "completions unknown");
    transcript.assert_snapshot("completions");
}

#[test]
fn errors_match_snapshot() {
    let project = create_empty_project();
    let mut transcript = Transcript::new(&project);
    transcript.record_command("unknown subcommand", "unknown");
    transcript.record_command("missing argument", "amend");
    transcript.record_command("uninitialized repository", "status");
    project.write(CONFIG_PATH, "version = 1\nunknown = true\n");
    transcript.record_command("invalid project config", "check");
    project.write_shell_files().write_user_config("sandbox = 'unknown'\n");
    transcript.record_command("invalid user config", "check");
    transcript.assert_snapshot("errors");
}
