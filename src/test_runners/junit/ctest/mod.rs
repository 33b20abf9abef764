//! CTest: a shim makes it write a JUnit report, whether `PATH` or a generated makefile starts it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use regex_lite::Regex;

use super::list_reports;
use super::message::fold_message;
use super::reader::{ReportError, ReportedCase, read_report};
use super::shims::{
    append_to_variable, find_program, prepend_to_path, to_shell_word, write_executable,
    write_program_shim,
};
use crate::sandbox::Launch;
use crate::test_runners::{
    FinishedRun, RunRequest, RunnerAdapter, TestCase, TestOutcome, TestResults, TestSelection,
};

const DIRECTORY_NAME: &str = "ctest";
/// CTest cannot compile a much longer regular expression.
const MAX_REGEX_BYTES: usize = 16_000;

pub struct CtestAdapter;

impl RunnerAdapter for CtestAdapter {
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()> {
        let Some(program) = find_program(launch, "ctest") else { return Ok(()) };
        let directory = request.directory.join(DIRECTORY_NAME);
        let Some(prefix) = to_shell_word(&directory) else { return Ok(()) };
        let script = directory.join("run_ctest.sh");
        write_program_shim(&directory.join("bin"), &script, &program)?;
        write_executable(&script, include_str!("run_ctest.sh"))?;
        write_executable(&directory.join("make_shell.sh"), include_str!("make_shell.sh"))?;
        fs::write(directory.join("prelude.mk"), include_str!("prelude.mk"))?;
        write_selection(&directory, request.selection)?;

        prepend_to_path(launch, &directory.join("bin"));
        append_to_variable(launch, "MAKEFILES", &format!("{prefix}/prelude.mk"));
        if launch.argv.first().is_some_and(|program| program.ends_with("/ctest")) {
            launch.argv.insert(0, format!("{prefix}/run_ctest.sh"));
        }
        Ok(())
    }

    fn read_results(&self, run: &FinishedRun, results: &mut TestResults) -> Result<()> {
        let paths = list_reports(&run.request.directory.join(DIRECTORY_NAME));
        if paths.is_empty() {
            return Ok(());
        }
        results.runners.insert("ctest".to_owned());
        // The report has only the last attempt of `--repeat until-pass`.
        let failed_attempt =
            Regex::new(r"Test +#\d+: (.+?) \.*\*\*\*(?:Failed|Timeout|Exception)")?;
        let captures = failed_attempt.captures_iter(run.output);
        let failed_names = captures.map(|found| found[1].to_owned()).collect();
        let cause = Regex::new(r"(?im)^.*(?:assert|error|fail|expected|exception).*$")?;
        for path in paths {
            let add_case =
                |reported| results.add_case(to_test_case(reported, &failed_names, &cause));
            match read_report(&path, add_case) {
                Ok(()) => {}
                Err(ReportError::NoElement) => {
                    results.problems.push("ctest exited before it wrote its report".to_owned());
                }
                Err(error) => results.problems.push(format!("the report of ctest {error}")),
            }
        }
        Ok(())
    }
}

/// Writes the names as a list and, for CTest before 3.29, as a regular expression.
fn write_selection(directory: &Path, selection: &TestSelection) -> Result<()> {
    let (option, names): (_, Option<Vec<&str>>) = match selection {
        TestSelection::All => return Ok(()),
        TestSelection::Only(filters) => {
            ("tests", filters.iter().map(|filter| filter.name.as_deref()).collect())
        }
        TestSelection::Except(cases) => {
            let own_cases = cases.iter().filter(|case| case.path.is_none());
            ("exclude", Some(own_cases.flat_map(|case| &case.names).map(String::as_str).collect()))
        }
    };
    let Some(names) = names else { return Ok(()) };
    fs::write(directory.join(format!("{option}.txt")), names.join("\n") + "\n")?;
    let alternatives: Vec<_> = names.into_iter().map(regex_lite::escape).collect();
    let pattern = format!("^({})$", alternatives.join("|"));
    if pattern.len() <= MAX_REGEX_BYTES {
        fs::write(directory.join(format!("{option}.regex")), pattern)?;
    }
    Ok(())
}

/// `cause` matches the line of a failed test's output that states why it failed.
fn to_test_case(reported: ReportedCase, failed_names: &HashSet<String>, cause: &Regex) -> TestCase {
    let ReportedCase { name, mut case, .. } = reported;
    match case.outcome {
        TestOutcome::Passed if failed_names.contains(&name) => {
            case.outcome = TestOutcome::PassedOnRetry;
        }
        TestOutcome::Skipped if case.message.is_empty() => case.message = "disabled".to_owned(),
        // The report also lists a missing executable or a failed fixture as skipped.
        TestOutcome::Skipped if !case.message.starts_with("SKIP_") => {
            case.outcome = TestOutcome::Failed;
        }
        TestOutcome::Failed => {
            let line = cause.find(&case.details).map(|found| found.as_str());
            case.message = match (case.message.as_str(), line.or(case.details.lines().last())) {
                ("" | "Failed", Some(line)) => fold_message(line),
                (status, Some(line)) => fold_message(&format!("{status}: {line}")),
                (status, None) => status.to_owned(),
            };
        }
        _ => {}
    }
    TestCase { id: name.clone(), names: vec![name], ..case }
}
