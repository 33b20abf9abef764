//! Wraps rustdoc, which compiles and runs the doctests of one crate.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::arguments::TestArguments;
use super::failure_message::TestOutputs;
use super::libtest::{LibtestRun, LogEntry, run_libtest};
use super::{RUNNER_NAME, RUNNER_WRAPPER, accepts_snapshots, user_config};
use crate::test_runners::records::Record;
use crate::test_runners::wrapper::{RecordWriter, Wrapper, replace_process};
use crate::test_runners::{TestCase, TestFilter, TestSelection};

const NAME_SUFFIX: &str = " (doctest)";
const TEST_ARGUMENT_OPTION: &str = "--test-args";

/// A line of libtest's log. The failure of `should_panic` ends with a location.
static LOG_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^(?:\w+:.*:\d+:\d+|\w+:.*|\w+) (?<name>.+ - .*\(line \d+\).*)$";
    Regex::new(pattern).expect("valid regex")
});
static DOCTEST_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^(?<file>.+) - (?:(?<item>.+) )?\(line (?<line>\d+)\)";
    Regex::new(pattern).expect("valid regex")
});

pub fn run_rustdoc(wrapper: &mut Wrapper, arguments: &[OsString]) -> Result<ExitStatus> {
    wrapper.variables.retain(|name, value| !accepts_snapshots(name, value));
    let mut command = wrapper.build_test_command(&[user_config::find_rustdoc(wrapper)])?;
    command.args(restore_runner(wrapper, arguments));
    let list_values = |option: &'static str| {
        let pairs = arguments.array_windows().filter(move |[name, _]| name == option);
        pairs.map(|[_, value]| value.clone())
    };
    let test_arguments = TestArguments::parse(&Vec::from_iter(list_values(TEST_ARGUMENT_OPTION)));
    let (Some(crate_root), Some(test_arguments)) =
        (list_values("--test").next(), test_arguments.filter(TestArguments::runs_tests))
    else {
        return replace_process(&mut command);
    };
    let mut records = RecordWriter::create(wrapper.directory, RUNNER_NAME)?;
    if let TestSelection::Only(filters) = &wrapper.selection {
        let to_substring = |filter| find_name_substring(wrapper, Path::new(&crate_root), filter);
        let substrings: Vec<_> = filters.iter().filter_map(to_substring).collect();
        if substrings.is_empty() {
            records.write(&Record::End(0))?;
            return Ok(ExitStatus::default());
        }
        // libtest runs the tests that match any filter, so these would widen the user's.
        if !test_arguments.has_option("") && !test_arguments.has_option("--exact") {
            command.args(substrings.iter().flat_map(|text| [TEST_ARGUMENT_OPTION, text]));
        }
    }
    let mut entries = Vec::new();
    let run = run_libtest(
        wrapper,
        command,
        Some(TEST_ARGUMENT_OPTION),
        |line| Some(LOG_LINE.captures(line)?.name("name")?.as_str()),
        |entry| {
            entries.push(entry);
            Ok(())
        },
    )?;
    record_results(wrapper, &mut records, &run, entries)
}

/// Replaces kova's runner with the user's. Any runner makes merged doctests share one process.
fn restore_runner(wrapper: &Wrapper, arguments: &[OsString]) -> Vec<OsString> {
    let mut restored = arguments.to_vec();
    let is_wrapper = |program: &OsString| Path::new(program).ends_with(RUNNER_WRAPPER);
    let mut windows = arguments.array_windows().enumerate();
    if let Some((index, [program_option, _, argument_option, triple])) =
        windows.find(|(_, [_, program, _, _])| is_wrapper(program))
    {
        let options = [program_option].into_iter().chain(std::iter::repeat(argument_option));
        let runner = user_config::find_runner(wrapper, &triple.to_string_lossy());
        restored.splice(
            index..index + 4,
            options.zip(runner).flat_map(|(option, value)| [option.clone(), value]),
        );
    }
    restored
}

/// Returns text that is in the name of each doctest of this crate that matches `filter`, or `None`
/// if there can be no such doctest. rustdoc splits a filter at whitespace, so it cannot be exact.
fn find_name_substring(
    wrapper: &Wrapper,
    crate_root: &Path,
    filter: &TestFilter,
) -> Option<String> {
    let item = match &filter.name {
        Some(name) => name.strip_suffix(NAME_SUFFIX)?,
        None => "",
    };
    let mut file_name = "(line";
    if let Some(path) = &filter.path {
        let source_directory = crate_root.canonicalize().ok()?.parent()?.to_owned();
        let is_source = wrapper.root.join(path).starts_with(source_directory);
        (is_source || path.ends_with(".md")).then_some(())?;
        file_name = path.rsplit('/').next()?;
    }
    Some(if item.is_empty() { file_name } else { item }.to_owned())
}

/// The results are written last, because an ordinal depends on the item's other doctests.
fn record_results(
    wrapper: &Wrapper,
    records: &mut RecordWriter,
    run: &LibtestRun,
    entries: Vec<LogEntry>,
) -> Result<ExitStatus> {
    let announced_count: usize = (run.stdout.lines())
        .filter_map(|line| {
            line.strip_prefix("running ")?.split_once(" test")?.0.parse::<usize>().ok()
        })
        .sum();
    let summary_count = run.stdout.matches("test result: ").count();
    let is_complete = summary_count > 0 && announced_count <= entries.len();
    let (selected, omitted): (Vec<_>, Vec<_>) =
        create_cases(wrapper, run, entries).into_iter().partition(|case| wrapper.is_selected(case));
    // Doctests outside the selection may have run, and must not fail the command.
    let is_failure_omitted =
        omitted.iter().any(TestCase::is_failed) && !selected.iter().any(TestCase::is_failed);
    records.write(&Record::Collected(selected.len() as u64))?;
    selected.into_iter().try_for_each(|case| records.write_case(case))?;
    if !is_complete && (announced_count > 0 || !run.status.success()) {
        let problem = format!("rustdoc ended ({}) before cargo's doctests finished", run.status);
        records.write(&Record::Problem(problem))?;
    }
    records.write(&Record::End(0))?;
    Ok(if is_complete && is_failure_omitted { ExitStatus::default() } else { run.status })
}

fn create_cases(wrapper: &Wrapper, run: &LibtestRun, mut entries: Vec<LogEntry>) -> Vec<TestCase> {
    let parse_name = |name: &str| {
        let captures = DOCTEST_NAME.captures(name)?;
        let item = captures.name("item").map_or("", |item| item.as_str());
        Some((captures["file"].to_owned(), item.to_owned(), captures["line"].parse::<u32>().ok()?))
    };
    entries.sort_by_cached_key(|entry| parse_name(&entry.name));
    let (outputs, mut counts) = (TestOutputs::parse(run), HashMap::new());
    let create_case = |entry: LogEntry| {
        let (file, item, _) = parse_name(&entry.name).unwrap_or_default();
        let path = wrapper.get_project_path(Path::new(&file));
        let key = format!("{} - {item}", path.as_ref().unwrap_or(&file));
        let ordinal = counts.entry(key.clone()).and_modify(|count| *count += 1).or_insert(1);
        let id = format!("{} (doctest {ordinal})", key.trim_end());
        let names = vec![format!("{}{NAME_SUFFIX}", get_last_component(&item))];
        outputs.complete_case(&TestCase { id, path, names, ..TestCase::default() }, entry)
    };
    entries.into_iter().map(create_case).collect()
}

/// Returns `new` for `a::List<T>::new`, and `List` for `a::List<b::Node>`.
fn get_last_component(item: &str) -> &str {
    let path = if item.ends_with('>') { item.split('<').next() } else { Some(item) };
    path.and_then(|path| path.rsplit("::").next()).unwrap_or_default()
}
