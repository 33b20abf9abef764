//! Each test runner's adapter, with the real runner.

mod cargo;
mod cases;
mod ctest;
mod go;
mod junit;
mod jvm;
mod nextest;
mod node;
mod python;

use std::path::Path;

use kova::sandbox::Launch;
use kova::test_runners::{Instrumentation, TestResults, TestSelection};
use serde_json::Value;

use crate::common::{CommandOutput, KOVA_BINARY, TestProject};

/// Runs `command` in `project` with instrumentation, and without a sandbox.
fn run_instrumented(
    project: &TestProject,
    command: &str,
    selection: &TestSelection,
) -> (TestResults, CommandOutput) {
    let instrumentation = Instrumentation::create(selection, Path::new(KOVA_BINARY), None).unwrap();
    let template = project.build_command("true");
    let variables = template.get_envs().map(|(name, value)| (name.into(), value.unwrap().into()));
    let mut launch = Launch {
        argv: shlex::split(command).unwrap(),
        variables: variables.collect(),
        working_directory: project.root.clone(),
        source_root: project.root.clone(),
    };
    instrumentation.apply(&mut launch).unwrap();
    let output = CommandOutput::from_command(
        project.build_command(&launch.argv[0]).args(&launch.argv[1..]).envs(&launch.variables),
    );
    let printed = format!("{}{}", output.stdout, output.stderr);
    (instrumentation.read_results(&project.root, &printed).unwrap(), output)
}

/// A task on a small project. Its base has a test named `existing` that passes and one named
/// `legacy` that fails. The task adds a test named `fixed` that fails, and one named `guard`.
struct Scenario<'a> {
    runner: &'a str,
    /// `.kova/config.toml`.
    config: &'a str,
    /// The path and content of each file of the base, including `.gitignore`.
    base: &'a [(&'a str, &'a str)],
    tests: &'a [(&'a str, &'a str)],
    code: &'a [(&'a str, &'a str)],
    /// Part of the message of the test `fixed`.
    message: &'a str,
}

impl Scenario<'_> {
    /// Takes the task through red, green and `verify`.
    #[track_caller]
    fn assert_proven(&self, project: &TestProject) {
        let write_files = |files: &[(&str, &str)]| {
            files.iter().for_each(|(path, content)| _ = project.write(path, content));
        };
        write_files(self.base);
        project.write(".kova/.gitignore", "*\n!.gitignore\n!config.toml\n");
        project.write(".kova/config.toml", self.config).commit_all();
        let (source, test) = (self.code[0].0, self.tests[0].0);
        let plan = format!(
            "# Fix\n\n## Goal\nFix it.\n\n## Findings\n- `{source}:1` is wrong.\n\n\
             ## Changes\n- `{source}` fix it.\n\n## Tests\n- `{test}` it is fixed.\n"
        );
        project.start_task(&plan).assert_success();
        project.run_kova("advance").assert_success();
        project.run_kova("advance --check").assert_success();

        write_files(self.tests);
        let red = project.run_kova("advance --check --json").assert_success().parse_json();
        assert_eq!(red["tests"]["runner"], self.runner, "{red}");
        assert_eq!(find_case(&red, "fixed")["role"], "red", "{red}");
        let message = find_case(&red, "fixed")["message"].as_str().unwrap();
        assert!(message.contains(self.message), "{red}");
        project.run_kova("check").assert_exit_code(1).assert_output_contains(self.message);

        write_files(self.code);
        let green = project.run_kova("advance --check --json").assert_success().parse_json();
        assert_eq!(green["done"], true, "{green}");
        let verified = project.commit_all().run_kova("verify HEAD~1 --json").assert_success();
        for report in [green, verified.parse_json()] {
            for (name, role) in [("fixed", "red"), ("guard", "guard"), ("legacy", "known_failure")]
            {
                // CTest reports no file, so nothing shows that the task added a test that passes.
                if (self.runner, role) == ("ctest", "guard") {
                    continue;
                }
                assert_eq!(find_case(&report, name)["role"], role, "{report}");
            }
            let counts = &report["tests"]["counts"];
            assert_eq!([&counts["passed"], &counts["failed"]], [3, 1], "{report}");
        }
        assert_eq!(project.run_git("status --porcelain"), "");
    }
}

/// Returns the case whose id ends with `name`, in any letter case.
#[track_caller]
fn find_case<'a>(report: &'a Value, name: &str) -> &'a Value {
    let mut cases = report["tests"]["cases"].as_array().into_iter().flatten();
    let case = cases.find(|case| case["id"].as_str().unwrap().to_lowercase().ends_with(name));
    case.unwrap_or_else(|| panic!("no case ends with {name}: {report}"))
}
