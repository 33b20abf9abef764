//! A report as JUnit XML: one suite has a case for each check, and one a case for each test.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::CheckReport;
use super::check_report::format_details;
use super::terminal::escape_control_characters;
use crate::pipeline::{CheckResult, TestRole, TestSummary, Verdict};
use crate::secrets::redact_output;
use crate::test_runners::{self, TestOutcome};

const SUITE_NAME: &str = "kova verify";

pub fn render_junit(report: &CheckReport) -> Result<String> {
    let mut suite = TestSuite::new(SUITE_NAME);
    suite.add_test_cases(report.checks.iter().map(convert_check));
    suite.set_system_err(escape_text(&report.warnings.join("\n")));
    let mut xml = Report::new(SUITE_NAME);
    xml.add_test_suite(suite);
    if let Some(TestSummary { runner: Some(runner), cases, .. }) = &report.tests {
        let roles: HashMap<_, _> = cases.iter().map(|case| (&case.id, case.role)).collect();
        let mut tests = TestSuite::new(escape_text(runner));
        let to_case = |case: &test_runners::TestCase| convert_test(case, &roles);
        tests.add_test_cases(report.test_cases.iter().map(to_case));
        xml.add_test_suite(tests);
    }
    Ok(xml.to_string()?)
}

/// A known failure is reported as skipped, so that it does not fail a CI job that reads the file.
fn convert_test(test: &test_runners::TestCase, roles: &HashMap<&String, TestRole>) -> TestCase {
    let id = redact_output(&test.id);
    let role = roles.get(&id).copied();
    let (status, label) = match test.outcome {
        TestOutcome::Passed | TestOutcome::PassedOnRetry => (TestCaseStatus::success(), ""),
        TestOutcome::Skipped => (TestCaseStatus::skipped(), ""),
        _ if role == Some(TestRole::KnownFailure) => (TestCaseStatus::skipped(), "known failure: "),
        TestOutcome::Failed => (TestCaseStatus::non_success(NonSuccessKind::Failure), ""),
    };
    let mut case = TestCase::new(escape_text(&id), status);
    case.status.set_message(escape_text(&format!("{label}{}", test.message)));
    if !test.details.is_empty() {
        case.status.set_description(escape_text(&test.details));
    }
    case.classname = test.path.as_deref().map(|path| escape_text(path).into());
    case.time = test.microseconds.map(Duration::from_micros);
    case.add_properties(role.map(|role| ("role", <&str>::from(role))));
    case
}

/// A failed check is a failure, and an undecided check is an error.
fn convert_check(check: &CheckResult) -> TestCase {
    let mut case = TestCase::new(escape_text(&check.name), TestCaseStatus::success());
    case.set_classname(format!("kova.{}", check.kind));
    if check.is_pass() {
        case.set_system_out(escape_text(&check.summary));
        return case;
    }
    let is_failure = check.verdict == Verdict::Fail;
    let kind = if is_failure { NonSuccessKind::Failure } else { NonSuccessKind::Error };
    case.status = TestCaseStatus::non_success(kind);
    case.status.set_message(escape_text(&check.summary));
    case.status.set_description(escape_text(&format_details(check)));
    case
}

/// XML cannot represent U+FFFE or U+FFFF.
fn escape_text(text: &str) -> String {
    escape_control_characters(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
