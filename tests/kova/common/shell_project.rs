//! A shell script project whose build and tests take milliseconds. It defines `add`, and its task
//! is to implement `double`.

use kova::pipeline::Phase;

use super::TestProject;

pub const TASK: &str = "double a number";
pub const CONFIG_PATH: &str = ".kova/config.toml";
pub const SOURCE_PATH: &str = "src/math.sh";
pub const OLD_TEST_PATH: &str = "tests/add.sh";
pub const NEW_TEST_PATH: &str = "tests/double.sh";

pub const PLAN: &str = "\
# Double a number

## Goal
`double 4` prints 8.

## Findings
- `src/math.sh:1-3` `add` is the only arithmetic so far.

## Changes
- `src/math.sh` add a function that doubles.

## Tests
- `tests/double.sh` four doubled is eight.
";

const CONFIG_TOML: &str = r#"version = 1

[checks.build]
run = "sh -n src/math.sh"

[checks.test]
run = "sh run-tests.sh"
needs = ["build"]

[tests]
paths = ["tests/**"]
"#;

/// Like a real test runner, it prints the names of failing tests only.
const TEST_RUNNER_SCRIPT: &str = r#"status=0
for test in tests/*.sh; do
    sh -e "$test" 2>/dev/null || { echo "FAILED $test"; status=1; }
done
exit $status
"#;

impl TestProject {
    /// Creates and commits the shell project, with no gates and no task.
    pub fn create_shell_project() -> Self {
        let project = Self::create_empty();
        project.write_shell_files().commit_all();
        project
    }

    /// Creates the shell project with its task just entering `phase` (research: ready to advance).
    pub fn create_in_phase(phase: Phase) -> Self {
        let project = Self::create_shell_project();
        project.start_task(PLAN).assert_success();
        project.advance_to(phase);
        project
    }

    pub fn write_shell_files(&self) -> &Self {
        self.write(CONFIG_PATH, CONFIG_TOML)
            .write(".kova/.gitignore", "*\n!.gitignore\n!config.toml\n")
            .write("run-tests.sh", TEST_RUNNER_SCRIPT)
            .write("README.md", "# Arithmetic\n")
            .write(SOURCE_PATH, "add() {\n    echo $(($1 + $2))\n}\n")
            .write(OLD_TEST_PATH, ". ./src/math.sh\n[ \"$(add 1 2)\" = 3 ]\n")
    }

    /// Runs the `test` check in the pre-commit and pre-push hooks.
    pub fn enable_tests_in_hooks(&self) -> &Self {
        self.replace(
            CONFIG_PATH,
            "[checks.test]",
            "[checks.test]\nhooks = [\"pre-commit\", \"pre-push\"]",
        )
    }

    /// Opens the task with `plan`, read from a file outside the project.
    pub fn start_task(&self, plan: &str) -> super::CommandOutput {
        let path = self.home.join("plan.md");
        std::fs::write(&path, plan).unwrap();
        super::CommandOutput::from_command(
            self.build_kova_command("research").arg(TASK).arg("--plan").arg(path),
        )
    }

    /// Advances from research to `phase`, writing the new test during scaffolding.
    pub fn advance_to(&self, phase: Phase) -> &Self {
        for from in Phase::ALL.into_iter().take_while(|from| *from < phase) {
            if from == Phase::Scaffolding {
                self.write_test();
            }
            self.run_kova("advance --check").assert_success();
        }
        self
    }

    /// The path of the open task's plan, relative to the project root.
    pub fn get_plan_path(&self) -> String {
        self.run_kova("status --json").parse_json()["plan"]
            .as_str()
            .expect("a task is open")
            .to_owned()
    }

    pub fn write_test(&self) -> &Self {
        self.write(NEW_TEST_PATH, ". ./src/math.sh\n[ \"$(double 4)\" = 8 ]\n")
    }

    pub fn write_code(&self) -> &Self {
        self.append(SOURCE_PATH, "double() {\n    add \"$1\" \"$1\"\n}\n")
    }

    /// Asserts that the last phase passes and closes the task.
    #[track_caller]
    pub fn assert_task_finishes(&self) {
        self.run_kova("advance --check").assert_success();
        let status = self.assert_phase_status("research", "idle").run_kova("status --json");
        assert!(status.parse_json()["task"].is_null(), "the task is still open\n{status}");
    }
}
