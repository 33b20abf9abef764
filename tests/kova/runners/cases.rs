//! Assertions on reported cases, and selections of them.

use kova::test_runners::{TestCase, TestFilter, TestResults, TestSelection};

/// Compares each case, as `ID OUTCOME[ MESSAGE]`, in the order of the ids.
#[track_caller]
pub fn assert_cases(results: &TestResults, expected: &[&str]) {
    let mut cases: Vec<_> = results.cases.iter().collect();
    cases.sort_by_key(|case| &case.id);
    let format_case = |case: &TestCase| {
        format!("{} {:?} {}", case.id, case.outcome, case.message).trim_end().to_owned()
    };
    assert_eq!(cases.into_iter().map(format_case).collect::<Vec<_>>(), expected, "{results:#?}");
}

#[track_caller]
pub fn get_case<'a>(results: &'a TestResults, id: &str) -> &'a TestCase {
    let case = results.cases.iter().find(|case| case.id == id);
    case.unwrap_or_else(|| panic!("no case has the id {id}: {results:#?}"))
}

/// Each filter is a path and a name, either of which may be empty.
pub fn select_only(filters: &[(&str, &str)]) -> TestSelection {
    let to_field = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let to_filter =
        |(path, name): &(&str, &str)| TestFilter { path: to_field(path), name: to_field(name) };
    TestSelection::Only(filters.iter().map(to_filter).collect())
}

#[track_caller]
pub fn list_ids(results: &TestResults) -> Vec<&str> {
    assert_eq!(results.problems, [""; 0]);
    results.cases.iter().map(|case| case.id.as_str()).collect()
}

pub fn exclude_failures(results: &TestResults) -> TestSelection {
    TestSelection::Except(results.cases.iter().filter(|case| case.is_failed()).cloned().collect())
}
