//! Reports a compiler error, after which cargo runs no test binary.

use std::sync::LazyLock;

use anstream::adapter::strip_str;
use regex::Regex;

use super::{RUNNER_NAME, nextest};
use crate::test_runners::wrapper::create_build_failure;
use crate::test_runners::{FinishedRun, TestCase, TestResults};

const BUILD_FAILURE: &str = "error: could not compile `";

/// An error in rustc's short format or in its default format.
static COMPILER_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?m)^(?:(?<short_file>\S.*?):\d+:\d+: )?(?<message>error(?:\[\w+\])?: .*)",
        r"(?:\n(?: .*\n)*? *--> (?<file>.+):\d+:\d+$)?",
    );
    Regex::new(pattern).expect("valid regex")
});

pub fn add_compile_error(run: &FinishedRun, results: &mut TestResults) {
    // A failed test in another language may have printed a compiler error.
    if !run.output.contains("could not compile `") || results.cases.iter().any(is_foreign_failure) {
        return;
    }
    let output = strip_str(run.output).to_string();
    // The output of a Rust test precedes its runner's summary.
    let summary_start =
        ["\ntest result: ", " Summary ["].iter().filter_map(|text| output.rfind(text)).max();
    let output = &output[summary_start.unwrap_or(0)..];
    let package =
        output.lines().find_map(|line| line.strip_prefix(BUILD_FAILURE)?.split('`').next());
    let (Some(package), Some(error)) = (package, COMPILER_ERROR.captures(output)) else { return };
    let file = error.name("file").or(error.name("short_file")).map(|file| file.as_str());
    let details = &output[error.get_match().start()..];
    results.add_case(create_build_failure(
        run.source_root,
        package,
        file,
        &error["message"],
        details,
    ));
    let is_nextest = output.contains("--no-run --message-format json-render-diagnostics");
    results.runners.insert(if is_nextest { nextest::RUNNER_NAME } else { RUNNER_NAME }.to_owned());
}

fn is_foreign_failure(case: &TestCase) -> bool {
    case.is_failed() && case.path.as_ref().is_none_or(|path| !path.ends_with(".rs"))
}
