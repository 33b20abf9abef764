//! What Maven and Gradle share: test classes, their source files and the selection.
//!
//! Neither tool can exclude exactly one parameterized or renamed test, and Surefire's `test`
//! property replaces the project's own includes. So for `Except`, the tool is told to ignore test
//! failures, and the excluded tests are removed from the results.

mod compile_errors;
mod gradle;
mod maven;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

pub use gradle::GradleAdapter;
pub use maven::MavenAdapter;

use super::reader::{ReportedCase, read_report};
use super::{describe_report_error, is_written_during, list_reports, remove_parameters};
use crate::test_runners::{FinishedRun, TestCase, TestFilter, TestResults, TestSelection};

/// Each language's directory in a source set, and its file extension.
const LANGUAGES: [(&str, &str); 4] =
    [("java", "java"), ("kotlin", "kt"), ("groovy", "groovy"), ("scala", "scala")];

/// The names under which a failure of a whole class is reported.
const CLASS_FAILURE_NAMES: [&str; 4] = ["", "classMethod", "initializationError", "executionError"];

/// Returns `root` or else its subdirectories, if they contain any of `file_names`. It looks no
/// deeper, because it runs for every project.
fn find_build_directories(root: &Path, file_names: &[&str]) -> Vec<PathBuf> {
    let has_build_file = |path: &Path| file_names.iter().any(|name| path.join(name).is_file());
    if has_build_file(root) {
        return vec![root.to_owned()];
    }
    list_subdirectories(root).into_iter().filter(|path| has_build_file(path)).collect()
}

fn list_subdirectories(directory: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    directories.map(|entry| entry.path()).collect()
}

/// Returns the name of the class that a source file declares by convention.
fn get_class_name(path: &Path) -> Option<&str> {
    let extension = path.extension()?;
    LANGUAGES.iter().find(|(_, expected)| extension == *expected)?;
    path.file_stem()?.to_str()
}

/// Returns `None` if a filter has no path, so that any class may match it.
fn list_selected_classes(filters: &[TestFilter]) -> Option<BTreeSet<&str>> {
    let paths: Option<Vec<_>> = filters.iter().map(|filter| filter.path.as_deref()).collect();
    Some(paths?.into_iter().filter_map(|path| get_class_name(Path::new(path))).collect())
}

/// Adds the cases of one build tool's reports to `results`.
struct ReportCollector<'a> {
    run: &'a FinishedRun<'a>,
    results: &'a mut TestResults,
    excluded_ids: HashSet<&'a str>,
    report_count: usize,
    /// Includes the excluded tests.
    failure_count: u64,
}

impl<'a> ReportCollector<'a> {
    fn new(run: &'a FinishedRun<'a>, results: &'a mut TestResults) -> Self {
        let excluded_ids = match run.request.selection {
            TestSelection::Except(cases) => cases.iter().map(|case| case.id.as_str()).collect(),
            _ => HashSet::new(),
        };
        Self { run, results, excluded_ids, report_count: 0, failure_count: 0 }
    }

    /// `module` is relative to the project.
    fn read_directory(&mut self, module: &Path, report_directory: &Path) {
        let source_sets = list_subdirectories(&self.run.source_root.join(module).join("src"));
        let mut source = (String::new(), None);
        for path in list_reports(report_directory) {
            // TestNG writes a second copy of each report in a subdirectory.
            let is_report = path.parent() == Some(report_directory)
                && path
                    .file_name()
                    .is_some_and(|name| name.as_encoded_bytes().starts_with(b"TEST-"));
            if !is_report || !is_written_during(self.run, &path) {
                continue;
            }
            self.report_count += 1;
            let outcome = read_report(&path, |reported| {
                if reported.class_name != source.0 {
                    let file = find_source_file(&source_sets, &reported.class_name);
                    let file =
                        file.as_ref().and_then(|file| file.strip_prefix(self.run.source_root).ok());
                    source =
                        (reported.class_name.clone(), file.map(|file| file.display().to_string()));
                }
                let case = to_test_case(reported, module, source.1.clone());
                self.failure_count += u64::from(case.is_failed());
                if !self.excluded_ids.contains(case.id.as_str()) {
                    self.results.add_case(case);
                }
            });
            let problem = outcome.err().map(|error| describe_report_error(self.run, &path, &error));
            self.results.problems.extend(problem);
        }
    }
}

fn find_source_file(source_sets: &BTreeSet<PathBuf>, class_name: &str) -> Option<PathBuf> {
    let segments: Vec<_> = class_name.split('$').next()?.split('.').collect();
    // Kotlin omits the directories of the package that all files share.
    (0..segments.len()).find_map(|start| {
        let stem = segments[start..].join("/");
        let test_sets = source_sets.iter().filter(|directory| !directory.ends_with("main"));
        let directories = test_sets.flat_map(|set| LANGUAGES.map(|(name, _)| set.join(name)));
        let mut candidates = directories.filter(|path| path.is_dir()).flat_map(|directory| {
            LANGUAGES.map(|(_, extension)| directory.join(format!("./{stem}.{extension}")))
        });
        candidates.find(|path| path.is_file()).map(|path| path.components().collect())
    })
}

fn to_test_case(reported: ReportedCase, module: &Path, path: Option<String>) -> TestCase {
    let ReportedCase { class_name, name, case, .. } = reported;
    let simple_name = class_name.rsplit('.').next().unwrap_or_default();
    let mut names: Vec<_> = simple_name.split('$').map(str::to_owned).collect();
    let mut id = match module.to_string_lossy().as_ref() {
        "" => class_name.clone(),
        module => format!("{module}:{class_name}"),
    };
    if name != class_name && !CLASS_FAILURE_NAMES.contains(&name.as_str()) {
        names.push(remove_parameters(&name).to_owned());
        id = format!("{id}#{}", name.trim_end_matches("()"));
    } else if case.is_failed() {
        names.clear();
    }
    TestCase { id, path, names, ..case }
}
