//! pytest and unittest: a `sitecustomize` module on `PYTHONPATH` patches each when it is imported.

mod launchers;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{RunRequest, RunnerAdapter};
use crate::sandbox::Launch;

macro_rules! embed_files {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!($name))),*] };
}

const SHIMS: &[(&str, &str)] = &embed_files![
    "sitecustomize.py",
    "_kova_import_hook.py",
    "_kova_pytest.py",
    "_kova_pytest_fields.py",
    "_kova_records.py",
    "_kova_request.py",
    "_kova_unittest.py",
    "_kova_unittest_results.py",
    "_kova_wrappers.py",
];

/// After `PYTHONPATH`, these make and shell operators give another value if the variable is set.
const CONDITIONAL_OPERATORS: [&str; 3] = ["?=", "+=", ":-"];
/// In `PYTEST_ADDOPTS`, these omit tests or overwrite the snapshots that they compare with.
const UNSAFE_PYTEST_OPTIONS: [&str; 6] =
    ["--co", "--collect-only", "--lf", "--last-failed", "--snapshot-update", "--regen-all"];

pub struct PythonAdapter;

impl RunnerAdapter for PythonAdapter {
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()> {
        let directory = request.directory.join("python");
        fs::create_dir(&directory)?;
        SHIMS.iter().try_for_each(|(name, source)| fs::write(directory.join(name), source))?;
        let command_text = launchers::read_command_text(launch);
        let must_stay_unset = command_text.split("PYTHONPATH").skip(1).any(|suffix| {
            CONDITIONAL_OPERATORS.iter().any(|operator| suffix.trim_start().starts_with(operator))
        });
        match launch.variables.get_mut(OsStr::new("PYTHONPATH")) {
            Some(value) if !value.is_empty() => prepend_search_path(value, &directory),
            _ if must_stay_unset => {}
            // The trailing slash tells sitecustomize.py that the variable was unset.
            _ => _ = launch.variables.insert("PYTHONPATH".into(), directory.join("").into()),
        }
        remove_unsafe_settings(launch);
        launchers::install_launchers(&directory, &command_text, launch)
    }
}

fn prepend_search_path(search_path: &mut OsString, directory: &Path) {
    *search_path = OsString::from_iter([directory.as_os_str(), ":".as_ref(), search_path]);
}

fn remove_unsafe_settings(launch: &mut Launch) {
    // It disables `assert` statements.
    launch.variables.entry("PYTHONOPTIMIZE".into()).and_modify(OsString::clear);
    launch.variables.entry("PYTEST_ADDOPTS".into()).and_modify(|value| {
        if let Some(text) = value.to_str() {
            let words = text.split(' ').filter(|word| !UNSAFE_PYTEST_OPTIONS.contains(word));
            *value = words.collect::<Vec<_>>().join(" ").into();
        }
    });
}
