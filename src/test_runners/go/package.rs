//! The package under test: its import path, and the file that declares each top-level test.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use anyhow::Result;

use crate::syntax::test_definitions::list_test_definitions;
use crate::test_runners::TestCase;
use crate::test_runners::wrapper::Wrapper;

pub struct Package {
    pub import_path: String,
    /// Each top-level test's name, and its file's path in the project.
    pub test_paths: BTreeMap<String, Option<String>>,
}

impl Package {
    /// Reads the working directory. `binary_contains` searches the test binary.
    pub fn load(wrapper: &Wrapper, binary_contains: impl Fn(&str) -> bool) -> Result<Self> {
        let directory = env::current_dir()?;
        let mut names: Vec<_> = (fs::read_dir(&directory)?.flatten())
            .filter_map(|entry| entry.file_name().into_string().ok())
            // The line table omits the files that build constraints exclude.
            .filter(|name| name.ends_with("_test.go") && binary_contains(&format!("/{name}")))
            .collect();
        names.sort();
        let mut test_paths = BTreeMap::new();
        for name in names {
            let text = fs::read_to_string(&name).unwrap_or_default();
            let path = wrapper.get_project_path(Path::new(&name));
            let tests = list_test_definitions(&name, &text).into_iter().flatten();
            test_paths.extend(tests.filter_map(|test| Some((test.name?, path.clone()))));
        }
        let import_path =
            find_import_path(&directory).or_else(|| wrapper.get_project_path(&directory));
        Ok(Self { import_path: import_path.unwrap_or_default(), test_paths })
    }

    /// `name` may be a subtest's.
    pub fn create_case(&self, name: &str) -> TestCase {
        let function = get_function_name(name);
        TestCase {
            id: format!("{}.{name}", self.import_path),
            path: self.test_paths.get(function).cloned().flatten(),
            names: vec![function.to_owned()],
            ..TestCase::default()
        }
    }

    /// The inverse of `create_case`. Returns `None` for a case of another package.
    pub fn get_test_name<'a>(&self, case: &'a TestCase) -> Option<&'a str> {
        let name = case.id.strip_prefix(&self.import_path)?.strip_prefix('.')?;
        (case.names == [get_function_name(name)]).then_some(name)
    }
}

pub fn get_function_name(test_name: &str) -> &str {
    test_name.split('/').next().unwrap_or_default()
}

fn find_import_path(directory: &Path) -> Option<String> {
    let read_manifest = |root| Some((root, fs::read_to_string(Path::join(root, "go.mod")).ok()?));
    let (root, manifest) = directory.ancestors().find_map(read_manifest)?;
    let declaration = manifest.lines().find_map(|line| line.trim_start().strip_prefix("module"))?;
    let module = declaration.split_whitespace().next()?.trim_matches('"');
    let path = format!("{module}/{}", directory.strip_prefix(root).ok()?.to_str()?);
    Some(path.trim_end_matches('/').to_owned())
}
