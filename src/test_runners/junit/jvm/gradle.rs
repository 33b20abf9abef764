//! Gradle: an init script makes each test task run, apply the selection and name its reports.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::compile_errors::add_compile_errors;
use super::{ReportCollector, find_build_directories, list_selected_classes};
use crate::sandbox::Launch;
use crate::test_runners::junit::read_project_root;
use crate::test_runners::junit::shims::{
    find_program, prepend_to_path, write_executable, write_program_shim,
};
use crate::test_runners::{FinishedRun, RunRequest, RunnerAdapter, TestResults, TestSelection};

const BUILD_FILES: [&str; 4] =
    ["settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts"];
const DIRECTORY_NAME: &str = "gradle";
const TASKS_FILE: &str = "tasks.jsonl";

/// A line of `TASKS_FILE`. Paths are as the command sees them.
#[derive(Deserialize)]
struct TestTask {
    name: String,
    project_directory: PathBuf,
    report_directory: PathBuf,
    test_count: u64,
    is_complete: bool,
}

pub struct GradleAdapter;

impl RunnerAdapter for GradleAdapter {
    /// No variable names an init script, and `./gradlew` is not on `PATH`, so a shim for `java`
    /// adds the option.
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()> {
        if find_build_directories(&launch.source_root, &BUILD_FILES).is_empty() {
            return Ok(());
        }
        let java_home = launch.variables.get(OsStr::new("JAVA_HOME")).map(PathBuf::from);
        let java_home = java_home.filter(|path| !path.as_os_str().is_empty());
        let program = match &java_home {
            Some(home) => Some(home.join("bin/java")).filter(|path| path.is_file()),
            None => find_program(launch, "java"),
        };
        let Some(program) = program else { return Ok(()) };
        let directory = request.directory.join(DIRECTORY_NAME);
        let shim_home = directory.join("java");
        let script = directory.join("run_java.sh");
        write_program_shim(&shim_home.join("bin"), &script, &program)?;
        write_executable(&script, include_str!("run_java.sh"))?;
        fs::write(directory.join("init.gradle"), include_str!("init.gradle"))?;
        if let Some(home) = java_home {
            link_missing_entries(&home, &shim_home)?;
            link_missing_entries(&home.join("bin"), &shim_home.join("bin"))?;
            launch.variables.insert("JAVA_HOME".into(), shim_home.into());
        } else {
            prepend_to_path(launch, &shim_home.join("bin"));
        }

        let selection = match request.selection {
            TestSelection::All => json!({}),
            TestSelection::Only(filters) => json!({ "classes": list_selected_classes(filters) }),
            TestSelection::Except(_) => json!({ "ignores_failures": true }),
        };
        Ok(fs::write(directory.join("selection.json"), selection.to_string())?)
    }

    fn read_results(&self, run: &FinishedRun, results: &mut TestResults) -> Result<()> {
        let directory = run.request.directory.join(DIRECTORY_NAME);
        if !directory.exists() {
            return Ok(());
        }
        if let Ok(lines) = fs::read_to_string(directory.join(TASKS_FILE)) {
            results.runners.insert("gradle".to_owned());
            read_task_reports(run, &lines, results)?;
        }
        let is_compile_failure =
            |line: &str| line.starts_with("Execution failed for task") && line.contains(":compile");
        if run.output.lines().any(is_compile_failure) {
            add_compile_errors(run, "gradle", results)?;
        }
        Ok(())
    }
}

fn link_missing_entries(source: &Path, target: &Path) -> Result<()> {
    for entry in fs::read_dir(source)?.flatten() {
        let link = target.join(entry.file_name());
        if !link.exists() {
            symlink(entry.path(), link)?;
        }
    }
    Ok(())
}

fn read_task_reports(run: &FinishedRun, lines: &str, results: &mut TestResults) -> Result<()> {
    let root = read_project_root(run)?;
    let mut collector = ReportCollector::new(run, results);
    for line in lines.lines() {
        let Ok(task) = serde_json::from_str::<TestTask>(line) else {
            collector.results.problems.push("the results of gradle are truncated".to_owned());
            continue;
        };
        let module = task.project_directory.strip_prefix(&root).unwrap_or(Path::new(""));
        let directory = task.report_directory.strip_prefix(&root).unwrap_or(&task.report_directory);
        let directory = run.source_root.join(directory);
        let report_count = collector.report_count;
        collector.read_directory(module, &directory);
        let has_reports = collector.report_count > report_count;
        let problem = if !task.is_complete {
            "exited before it finished"
        } else if task.test_count > 0 && !has_reports {
            "wrote no JUnit report that kova can read"
        } else {
            continue;
        };
        collector.results.problems.push(format!("gradle's task {} {problem}", task.name));
    }
    Ok(())
}
