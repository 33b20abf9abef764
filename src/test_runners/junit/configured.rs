//! Reads the report that `[tests] report` names: a file, or a directory of XML files.

use std::path::Path;

use anyhow::Result;

use super::reader::{ReportError, ReportedCase, read_report};
use super::{
    describe_report_error, is_written_during, list_reports, read_project_root, remove_parameters,
};
use crate::sandbox::Launch;
use crate::test_runners::{FinishedRun, RunRequest, RunnerAdapter, TestCase, TestResults};

pub struct ConfiguredReport;

impl RunnerAdapter for ConfiguredReport {
    fn instrument(&self, _request: &RunRequest, _launch: &mut Launch) -> Result<()> {
        Ok(())
    }

    fn read_results(&self, run: &FinishedRun, results: &mut TestResults) -> Result<()> {
        let Some(report_path) = run.request.report_path else { return Ok(()) };
        let root_prefix = format!("{}/", read_project_root(run)?.display());
        results.runners.insert("junit".to_owned());

        let location = run.source_root.join(report_path);
        let (is_directory, paths) = (location.is_dir(), list_reports(&location));
        let mut has_report = false;
        // A directory may also contain the reports of deleted tests, and other XML files.
        for path in paths.iter().filter(|path| is_written_during(run, path)) {
            let add_case = |reported| results.add_case(to_test_case(reported, &root_prefix));
            match read_report(path, add_case) {
                Err(ReportError::OtherFormat(_)) if is_directory => continue,
                Err(error) => results.problems.push(describe_report_error(run, path, &error)),
                Ok(()) => {}
            }
            has_report = true;
        }
        if !has_report {
            let cause = match (is_directory, paths.is_empty()) {
                (true, _) => "contains no JUnit XML file from this run",
                (false, true) => "does not exist",
                (false, false) => "is older than this run",
            };
            results.problems.push(format!(
                "the test report {report_path} {cause}; the test command must write it"
            ));
        }
        Ok(())
    }
}

fn to_test_case(reported: ReportedCase, root_prefix: &str) -> TestCase {
    let ReportedCase { class_name, name, file, case, .. } = reported;
    let [class_name, name] = [class_name, name].map(|text| text.replace(root_prefix, ""));
    let file = file.strip_prefix(root_prefix).unwrap_or(&file).trim_start_matches("./");
    let path = Some(file).filter(|file| !file.is_empty() && Path::new(file).is_relative());
    let mut id_parts = vec![path.unwrap_or_default(), &class_name, &name];
    id_parts.retain(|part| !part.is_empty());
    id_parts.dedup();

    let mut names = Vec::new();
    if !name.is_empty() {
        let simple_name = class_name.rsplit(['.', '\\', ':', '/']).next().unwrap_or_default();
        if simple_name.starts_with(char::is_uppercase) && class_name != name {
            names.extend(simple_name.split('$').map(str::to_owned));
        }
        names.extend(remove_parameters(&name).split("::").map(str::to_owned));
    }
    TestCase { id: id_parts.join("::"), path: path.map(str::to_owned), names, ..case }
}
