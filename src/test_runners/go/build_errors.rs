//! Reports each package that `go test` could not load, compile or vet.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::RUNNER_NAME;
use crate::test_runners::wrapper::create_build_failure;
use crate::test_runners::{FinishedRun, TestResults};

static FAILED_PACKAGE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^FAIL\t(\S+) \[(?:build|setup) failed\]$").expect("valid regex")
});
static COMPILER_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(?:vet: )?(?<file>\S.*?\.go):\d+(?::\d+)?: (?<message>.*)")
        .expect("valid regex")
});

pub fn add_build_errors(run: &FinishedRun, results: &mut TestResults) {
    if !run.output.contains(" failed]") {
        return;
    }
    let output: String = run.output.split_inclusive('\n').map(decode_line).collect();
    // Each block is a line `# PACKAGE` and that package's errors.
    let separated = format!("\n{output}");
    let blocks = separated.split("\n# ").skip(1).filter_map(|block| block.split("\nFAIL\t").next());
    let blocks: Vec<_> = blocks.filter(|block| block.contains('\n')).collect();
    for (line, [package]) in FAILED_PACKAGE.captures_iter(&output).map(|found| found.extract()) {
        // A failed test may have printed the output of another `go test`.
        if results.cases.iter().any(|case| !case.names.is_empty() && case.details.contains(line)) {
            continue;
        }
        let is_own = |block: &&&str| {
            let name =
                block.trim_start_matches('[').split([' ', '\n', ']']).next().unwrap_or_default();
            name == package || name.strip_suffix("_test") == Some(package)
        };
        // Without errors of its own, the package imports one that has errors.
        let block = blocks.iter().find(is_own).or(blocks.first()).unwrap_or(&line);
        let error = COMPILER_ERROR.captures(block);
        let file = error.as_ref().and_then(|error| error.name("file")).map(|file| file.as_str());
        let message = error.as_ref().map(|error| &error["message"]).or(block.lines().nth(1));
        results.add_case(create_build_failure(
            run.source_root,
            package,
            file,
            message.unwrap_or(line),
            block,
        ));
        results.runners.insert(RUNNER_NAME.to_owned());
    }
}

/// Returns the text that an event of `go test -json` contains, and any other line unchanged.
fn decode_line(line: &str) -> String {
    let event = line.starts_with('{').then(|| serde_json::from_str::<Value>(line).ok()).flatten();
    event.map_or_else(
        || line.to_owned(),
        |event| event["Output"].as_str().unwrap_or_default().to_owned(),
    )
}
