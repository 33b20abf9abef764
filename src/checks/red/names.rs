//! Matches the output of a failed test run against the names of the task's tests.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::checks::TestChanges;
use crate::plan::{Plan, contains_word};

/// Matches a line in which a test runner reports a started, passed or skipped test.
static NON_FAILURE_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let start = r"^\W*(ok|pass|passed|run|running|compiling|subtest)\b|^\s*[✓✔]";
    let end = r"(\b(ok|pass|passed|skipped|ignored)|\s[.sx]+)\s*(\[\s*\d+%\])?\s*$";
    Regex::new(&format!("(?i){start}|{end}")).expect("a valid pattern")
});

/// File stems that are too common to identify a test.
const COMMON_STEMS: [&str; 7] = ["test", "tests", "spec", "main", "mod", "index", "lib"];

pub struct TestNameMatcher(Vec<String>);

impl TestNameMatcher {
    pub fn from_written_tests(tests: &TestChanges) -> Self {
        let files = tests.files.iter().filter(|change| change.after.is_some());
        let items = tests.inline.iter().flat_map(|file| file.iter_written_items());
        let items = items.filter(|item| item.is_test).map(|item| item.name.clone());
        Self(files.flat_map(|change| list_file_names(&change.path)).chain(items).collect())
    }

    pub fn add_planned_tests(&mut self, plan: &Plan) {
        self.0.extend(plan.list_test_paths().iter().flat_map(|path| list_file_names(path)));
        self.0.extend(plan.list_test_names());
    }

    pub fn matches_failure(&self, output: &str) -> bool {
        let contains_name = |line: &&str| self.0.iter().any(|name| contains_word(name, line));
        output.lines().filter(contains_name).any(|line| !NON_FAILURE_LINE.is_match(line))
    }
}

fn list_file_names(path: &str) -> Vec<String> {
    let path = Path::new(path);
    let stem = path.file_stem().filter(|stem| !COMMON_STEMS.iter().any(|common| stem == common));
    let names = [path.file_name(), stem].into_iter().flatten();
    names.map(|name| name.to_string_lossy().into_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_upload_matcher() -> TestNameMatcher {
        TestNameMatcher(list_file_names("tests/test_upload.py"))
    }

    #[test]
    fn matcher_accepts_failure_lines() {
        for line in [
            "FAILED tests/test_upload.py::test_retry - assert 1 == 3",
            "tests/test_upload.py ..F                [100%]",
            "not ok 1 - test_upload",
            "    test_upload.py:12: expected 3",
        ] {
            assert!(create_upload_matcher().matches_failure(line), "{line}");
        }
    }

    #[test]
    fn matcher_ignores_passing_lines_and_longer_names() {
        for line in [
            "tests/test_upload.py ..s                [ 50%]",
            "tests/test_upload.py::test_error PASSED [ 50%]",
            "test test_upload ... ok",
            "     Running tests/test_upload.py",
            "--- PASS: test_upload (0.00s)",
            "FAILED tests/test_upload_old.py::test_retry",
        ] {
            assert!(!create_upload_matcher().matches_failure(line), "{line}");
        }
    }
}
