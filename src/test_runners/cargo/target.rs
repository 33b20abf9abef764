//! A compiled test target: its source files and the tests that it defines.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::Result;
use serde::Deserialize;

use super::arguments::TestArguments;
use crate::test_runners::wrapper::Wrapper;
use crate::test_runners::{TestCase, TestOutcome, TestSelection};

const HASH_LENGTH: usize = 16;

pub struct TestTarget {
    /// The crate's root file, which identifies the package and the target.
    pub crate_root: String,
    /// The executable's file name.
    pub file_name: String,
    /// False with `harness = false`.
    pub uses_libtest: bool,
    /// The user's runner, if any, and the executable.
    program: Vec<OsString>,
    workspace_root: PathBuf,
    /// Relative to `workspace_root`.
    source_paths: Vec<String>,
}

/// One test in the output of `--list --format json`.
#[derive(Deserialize)]
struct ListedTest {
    name: String,
    ignore: bool,
    ignore_message: String,
    source_path: String,
}

impl TestTarget {
    /// Returns `None` unless `executable` is a test target, whose file name ends with a hash.
    pub fn find(wrapper: &Wrapper, executable: &Path, program: Vec<OsString>) -> Option<Self> {
        let file_name = executable.file_name()?.to_str()?;
        let (crate_name, hash) = file_name.rsplit_once('-')?;
        if hash.len() != HASH_LENGTH || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return None;
        }
        let source_paths = read_source_paths(&executable.with_extension("d"))?;
        let root_path = source_paths.first()?;
        let package_root = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR")?);
        let workspace_root =
            package_root.ancestors().find(|root| root.join(root_path).is_file())?;
        let crate_root = wrapper.get_project_path(&workspace_root.join(root_path));
        Some(Self {
            crate_root: crate_root.unwrap_or_else(|| root_path.clone()),
            file_name: file_name.to_owned(),
            uses_libtest: !has_custom_harness(&package_root, crate_name, root_path)?,
            workspace_root: workspace_root.to_owned(),
            program,
            source_paths,
        })
    }

    /// Decides by the target's files alone.
    pub fn may_contain_selected_tests(&self, wrapper: &Wrapper) -> bool {
        let TestSelection::Only(filters) = &wrapper.selection else { return true };
        let paths: Vec<_> =
            self.source_paths.iter().map(|path| self.get_project_path(wrapper, path)).collect();
        filters.iter().any(|filter| filter.path.is_none() || paths.contains(&filter.path))
    }

    pub fn build_command(&self, wrapper: &Wrapper, arguments: &[String]) -> Result<Command> {
        let mut command = wrapper.build_test_command(&self.program)?;
        command.args(arguments);
        Ok(command)
    }

    /// Lists the tests that match `arguments`, by libtest's name. The outcome of an ignored test is
    /// `Skipped`. Returns `None` if the executable cannot list them.
    pub fn list_tests(
        &self,
        wrapper: &Wrapper,
        arguments: &TestArguments,
    ) -> Result<Option<BTreeMap<String, TestCase>>> {
        let arguments =
            arguments.clone().remove_options(&["--list", "--format", "-Z", "-Zunstable-options"]);
        // Only this unstable format has each test's file. No test runs, so none sees the variable.
        let output = (self.build_command(wrapper, &arguments.to_vec())?)
            .args(["--list", "--format=json", "-Zunstable-options"])
            .env("RUSTC_BOOTSTRAP", "1")
            .stderr(Stdio::null())
            .output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        if !output.status.success() || !text.contains(r#""event": "completed""#) {
            return Ok(None);
        }
        let tests = text.lines().filter(|line| line.contains(r#""event": "discovered""#));
        let to_entry = |line| {
            let test: ListedTest = serde_json::from_str(line).ok()?;
            Some((test.name.clone(), self.create_case(wrapper, test)))
        };
        Ok(tests.map(to_entry).collect())
    }

    fn create_case(&self, wrapper: &Wrapper, test: ListedTest) -> TestCase {
        // A macro of another crate may define the test.
        let path = self.get_project_path(wrapper, &test.source_path);
        TestCase {
            id: format!("{}::{}", self.crate_root, test.name),
            path: path.or_else(|| Some(self.crate_root.clone())),
            names: test.name.split("::").map(str::to_owned).collect(),
            outcome: if test.ignore { TestOutcome::Skipped } else { TestOutcome::Failed },
            message: test.ignore_message,
            ..TestCase::default()
        }
    }

    fn get_project_path(&self, wrapper: &Wrapper, path: &str) -> Option<String> {
        wrapper.get_project_path(&self.workspace_root.join(path))
    }
}

/// Reads rustc's dependency file, which has an empty rule for each source, the crate's root first.
fn read_source_paths(dependency_file: &Path) -> Option<Vec<String>> {
    let text = fs::read_to_string(dependency_file).ok()?;
    let rules = text.lines().filter(|line| !line.starts_with('#'));
    Some(rules.filter_map(|line| Some(line.strip_suffix(':')?.replace("\\ ", " "))).collect())
}

fn has_custom_harness(package_root: &Path, crate_name: &str, root_path: &str) -> Option<bool> {
    let text = fs::read_to_string(package_root.join("Cargo.toml")).ok()?;
    let manifest: toml::Table = toml::from_str(&text).ok()?;
    let is_this_target = |kind: &str, target: &toml::Value| {
        let get_text = |key| target.get(key).and_then(toml::Value::as_str);
        let directory = if kind == "bin" { "src".to_owned() } else { kind.to_owned() };
        match (get_text("path"), get_text("name")) {
            (Some(path), _) => {
                let path = Path::new(path.trim_start_matches("./"));
                Path::new(root_path).ends_with(path)
            }
            _ if kind == "lib" => root_path.ends_with("src/lib.rs"),
            // Targets of different kinds may have the same name.
            (None, name) => {
                name.is_some_and(|name| name.replace('-', "_") == crate_name.replace('-', "_"))
                    && !root_path.ends_with("src/lib.rs")
                    && root_path.split('/').any(|part| part.starts_with(&directory))
            }
        }
    };
    Some(["lib", "bin", "test", "bench", "example"].into_iter().any(|kind| {
        let Some(value) = manifest.get(kind) else { return false };
        let targets = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        targets.iter().any(|target| {
            target.get("harness") == Some(&false.into()) && is_this_target(kind, target)
        })
    }))
}
