//! Maven: the reports of Surefire and Failsafe, with the selection in system properties.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anstream::adapter::strip_str;
use anyhow::Result;
use regex_lite::Regex;
use walkdir::WalkDir;

use super::compile_errors::add_compile_errors;
use super::{ReportCollector, find_build_directories, get_class_name, list_selected_classes};
use crate::sandbox::Launch;
use crate::test_runners::junit::shims::{append_to_variable, to_shell_word};
use crate::test_runners::{FinishedRun, RunRequest, RunnerAdapter, TestResults, TestSelection};

const OPTIONS_VARIABLE: &str = "MAVEN_OPTS";

/// Surefire 2 exits with status 0 after these, if it ignores test failures.
const FORK_ERRORS: [&str; 3] = [
    "SurefireBooterForkException",
    "There was a timeout in the fork",
    "There was a timeout or other error in the fork",
];

pub struct MavenAdapter;

impl RunnerAdapter for MavenAdapter {
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()> {
        if *request.selection == TestSelection::All {
            return Ok(());
        }
        let modules = read_modules(&launch.source_root)?;
        let options = match request.selection {
            _ if modules.is_empty() => None,
            TestSelection::Only(filters) => match list_selected_classes(filters) {
                Some(classes) => exclude_other_classes(request, launch, &modules, &classes)?,
                None => None,
            },
            _ => Some("-Dmaven.test.failure.ignore=true".to_owned()),
        };
        options.inspect(|options| append_to_variable(launch, OPTIONS_VARIABLE, options));
        Ok(())
    }

    fn read_results(&self, run: &FinishedRun, results: &mut TestResults) -> Result<()> {
        let modules = read_modules(run.source_root)?;
        if modules.is_empty() {
            return Ok(());
        }
        let mut collector = ReportCollector::new(run, results);
        for directory in modules.keys() {
            let module = directory.strip_prefix(run.source_root)?;
            for name in ["target/surefire-reports", "target/failsafe-reports"] {
                collector.read_directory(module, &directory.join(name));
            }
        }
        let ReportCollector { report_count, failure_count, .. } = collector;
        let output = strip_str(run.output).to_string();
        let problem = if FORK_ERRORS.iter().any(|error| output.contains(error)) {
            Some("maven's test JVM exited or timed out before it finished".to_owned())
        } else if matches!(run.request.selection, TestSelection::Except(_)) {
            check_failure_count(&output, failure_count)?
        } else {
            None
        };
        let is_selected = *run.request.selection != TestSelection::All;
        if report_count > 0 || problem.is_some() || is_selected && output.contains("surefire") {
            results.runners.insert("maven".to_owned());
        }
        results.problems.extend(problem);
        if output.contains("Failed to execute goal") && output.contains("Compilation failure") {
            add_compile_errors(run, "maven", results)?;
        }
        Ok(())
    }
}

/// Returns the directory and the POM of each module under `root`.
fn read_modules(root: &Path) -> Result<BTreeMap<PathBuf, String>> {
    let (mut modules, mut pending) = (BTreeMap::new(), find_build_directories(root, &["pom.xml"]));
    if pending.is_empty() {
        return Ok(modules);
    }
    let module_element = Regex::new(r"<(?:module|subproject)>\s*([^<]+?)(?:/[^/<]+\.xml)?\s*</")?;
    let canonical_root = root.canonicalize()?;
    while let Some(path) = pending.pop() {
        let Ok(path) = path.canonicalize() else { continue };
        let Ok(directory) = path.strip_prefix(&canonical_root).map(|path| root.join(path)) else {
            continue;
        };
        modules.entry(directory).or_insert_with(|| {
            let content = fs::read(path.join("pom.xml")).unwrap_or_default();
            let pom = String::from_utf8_lossy(&content).into_owned();
            pending.extend(module_element.captures_iter(&pom).map(|found| path.join(&found[1])));
            pom
        });
    }
    Ok(modules)
}

/// Returns options that add to the project's own excludes, so that they can only narrow the run.
fn exclude_other_classes(
    request: &RunRequest,
    launch: &Launch,
    modules: &BTreeMap<PathBuf, String>,
    selected: &BTreeSet<&str>,
) -> Result<Option<String>> {
    let variables = launch.variables.values().map(|value| value.to_string_lossy());
    let mut settings = variables.chain(modules.values().map(Into::into));
    let path = request.directory.join("maven-excludes.txt");
    let has_own_file = settings.any(|text| text.contains("excludesFile"));
    let Some(path) = to_shell_word(&path).filter(|_| !has_own_file) else { return Ok(None) };

    let sources = modules.keys().flat_map(|module| WalkDir::new(module.join("src/test"))).flatten();
    let names = sources.filter_map(|entry| Some(get_class_name(entry.path())?.to_owned()));
    let is_identifier = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let others = names.filter(|name| is_identifier(name) && !selected.contains(name.as_str()));
    // The first line is the default, which any other exclude replaces.
    let alternatives = others.collect::<Vec<_>>().join("|");
    fs::write(path, format!("**/*$*\n%regex[(.*/)?({alternatives})\\.class]\n"))?;
    let options = ["surefire", "failsafe"].map(|plugin| format!("-D{plugin}.excludesFile={path}"));
    Ok(Some(format!("{} -DfailIfNoTests=false", options.join(" "))))
}

/// Maven ignores failures in this run, so only its summaries show one that no report contains.
fn check_failure_count(output: &str, reported_count: u64) -> Result<Option<String>> {
    let summary = Regex::new(
        r"(?m)Tests run: \d+, Failures: (\d+), Errors: (\d+), Skipped: \d+(?:, Fl.*)?$",
    )?;
    let counts = summary.captures_iter(output).flat_map(|found| found.extract::<2>().1);
    let printed_count: u64 = counts.filter_map(|count| count.parse::<u64>().ok()).sum();
    let is_consistent =
        printed_count <= reported_count && (printed_count > 0 || reported_count == 0);
    Ok((!is_consistent).then(|| {
        format!("maven's failure count is {printed_count} in its output and {reported_count} in its reports")
    }))
}
