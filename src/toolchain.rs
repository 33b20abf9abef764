//! Toolchain detection: each project type's fetch, build and test commands, and its test paths.

use std::cmp::Reverse;
use std::fs;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::repo::Repo;

/// The files from which a toolchain is detected.
pub struct ProjectFiles {
    pub repo: Repo,
    /// Every file that git does not ignore.
    pub paths: Vec<String>,
}

impl ProjectFiles {
    pub fn new(repo: Repo) -> Result<Self> {
        let arguments = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        Ok(Self { paths: repo.build_command(arguments)?.read_records()?, repo })
    }

    /// Includes ignored files, since lock files and virtual environments are often ignored.
    pub fn contains(&self, path: &str) -> bool {
        self.repo.root().join(path).exists()
    }

    pub fn has_files_in(&self, directory: &str) -> bool {
        self.paths.iter().any(|file| file.starts_with(directory))
    }

    pub fn read(&self, path: &str) -> Option<String> {
        let bytes = fs::read(self.repo.root().join(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }

    pub fn count_by_extension(&self, extensions: &[&str]) -> usize {
        let parts = self.paths.iter().filter_map(|file| file.rsplit_once('.'));
        parts.filter(|(_, extension)| extensions.contains(extension)).count()
    }
}

#[derive(Default)]
pub struct Toolchain {
    pub name: &'static str,
    /// Each step needs the previous one.
    pub steps: Vec<ToolchainStep>,
    pub test_paths: Vec<&'static str>,
    /// The directory that the steps write to.
    pub output_directory: Option<&'static str>,
    extensions: &'static [&'static str],
}

#[derive(Debug, Serialize)]
pub struct ToolchainStep {
    pub name: &'static str,
    pub run: String,
    /// For a fetch step: the files that declare the dependencies.
    #[serde(skip)]
    pub manifests: Vec<&'static str>,
    #[serde(skip)]
    pub env: Option<(&'static str, &'static str)>,
}

/// Returns the toolchains in use, most source files first. Make is included only if there is no
/// other or most files are C, because it usually wraps another toolchain.
pub fn detect_toolchains(files: &ProjectFiles) -> Vec<Toolchain> {
    let detectors = [detect_cargo, detect_go, detect_pytest, detect_node];
    let mut toolchains: Vec<_> = detectors.iter().filter_map(|detect| detect(files)).collect();
    let count_sources = |toolchain: &Toolchain| files.count_by_extension(toolchain.extensions);
    toolchains.sort_by_key(|toolchain| Reverse(count_sources(toolchain)));
    let is_mostly_c = |first| files.count_by_extension(C_EXTENSIONS) > count_sources(first);
    if toolchains.first().is_none_or(is_mostly_c) {
        toolchains.splice(..0, detect_make(files));
    }
    toolchains
}

const C_EXTENSIONS: &[&str] = &["c", "cc", "cpp"];

fn create_step(name: &'static str, run: impl Into<String>) -> ToolchainStep {
    ToolchainStep { name, run: run.into(), manifests: Vec::new(), env: None }
}

fn create_fetch_step(run: impl Into<String>, manifests: &[&'static str]) -> ToolchainStep {
    ToolchainStep { manifests: manifests.to_vec(), ..create_step("fetch", run) }
}

fn detect_cargo(files: &ProjectFiles) -> Option<Toolchain> {
    files.contains("Cargo.toml").then(|| Toolchain {
        name: "Cargo",
        steps: vec![
            create_fetch_step("cargo fetch", &["Cargo.toml", "Cargo.lock"]),
            // `--all-targets` would include benchmarks, which often need a nightly compiler.
            create_step("build", "cargo test --workspace --no-run"),
            create_step("test", "cargo test --workspace --no-fail-fast --quiet"),
        ],
        test_paths: vec!["tests/", "tests.rs", "testdata/", "*.snap"],
        output_directory: Some("target/"),
        extensions: &["rs"],
    })
}

fn detect_go(files: &ProjectFiles) -> Option<Toolchain> {
    let packages = match files.read("go.work") {
        Some(workspace) => list_go_workspace_packages(files, &workspace)?,
        None => files.contains("go.mod").then(|| "./...".to_owned())?,
    };
    let download = create_fetch_step("go mod download", &["go.mod", "go.sum", "go.work"]);
    let mut steps = Vec::from_iter((!files.contains("vendor/modules.txt")).then_some(download));
    // `go build` passes when the tests do not compile.
    steps.push(create_step("build", format!("go test -run '^$' {packages}")));
    steps.push(create_step("test", format!("go test {packages}")));
    let test_paths = vec!["*_test.go", "testdata/"];
    Some(Toolchain { name: "Go", steps, test_paths, output_directory: None, extensions: &["go"] })
}

/// Lists one pattern per module, because `./...` does not cross module boundaries.
fn list_go_workspace_packages(files: &ProjectFiles, workspace: &str) -> Option<String> {
    let statements = workspace.lines().filter(|line| !line.contains("=>"));
    let code = statements.filter_map(|line| line.split("//").next());
    let words = code.flat_map(str::split_whitespace).map(|word| word.trim_matches(['"', '(', ')']));
    let packages: Vec<_> = words
        .map(|word| word.trim_start_matches("./").trim_end_matches('/'))
        .filter(|module| !module.is_empty() && files.contains(&format!("{module}/go.mod")))
        .map(|module| format!("./{module}/...").replace("././", "./"))
        .collect();
    shlex::try_join(packages.iter().map(String::as_str)).ok().filter(|joined| !joined.is_empty())
}

fn detect_pytest(files: &ProjectFiles) -> Option<Toolchain> {
    let is_test = |name: &str| name.starts_with("test_") || name.ends_with("_test.py");
    let is_root_test = |file: &String| {
        let name = file.trim_start_matches("tests/").trim_start_matches("test/");
        name.ends_with(".py") && !name.contains('/') && is_test(name)
    };
    let markers =
        ["pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "conftest.py"];
    if !markers.iter().any(|file| files.contains(file)) && !files.paths.iter().any(is_root_test) {
        return None;
    }
    let mut test_paths = vec![
        "tests/",
        "/test/",
        "testdata/",
        "test_*.py",
        "*_test.py",
        "conftest.py",
        "pytest.ini",
    ];
    test_paths.extend(files.has_files_in("testing/test_").then_some("/testing/"));
    let (steps, extensions) = (select_pytest_steps(files), &["py"]);
    Some(Toolchain { name: "pytest", steps, test_paths, output_directory: None, extensions })
}

fn select_pytest_steps(files: &ProjectFiles) -> Vec<ToolchainStep> {
    let create_test = |python: &str| create_step("test", format!("{python} -m pytest -q"));
    let is_used = |tool| files.contains(&format!("{tool}.lock")) && which::which(tool).is_ok();
    let venv =
        [".venv/bin/python", "venv/bin/python"].into_iter().find(|path| files.contains(path));
    if is_used("uv") && venv != Some("venv/bin/python") {
        // Without `--inexact`, uv removes other packages that the user has installed.
        let sync = create_fetch_step("uv sync --frozen --inexact", &["pyproject.toml", "uv.lock"]);
        vec![sync, create_test(".venv/bin/python")]
    } else if let Some(python) = venv {
        vec![create_test(python)]
    } else if is_used("poetry") {
        vec![create_test("poetry run python")]
    } else {
        // Otherwise the tests would import an installed release instead of the project.
        let env = files.has_files_in("src/").then_some(("PYTHONPATH", "src"));
        vec![ToolchainStep { env, ..create_test("python3") }]
    }
}

fn detect_node(files: &ProjectFiles) -> Option<Toolchain> {
    let package: Value = serde_json::from_str(&files.read("package.json")?).ok()?;
    let get_script = |name| package["scripts"][name].as_str().filter(|run| !run.trim().is_empty());
    get_script("test").filter(|run| !run.contains("no test specified"))?;
    let declared_manager = package["packageManager"].as_str().unwrap_or("");
    let (name, install) = select_node_installer(files, declared_manager);
    let has_packages = ["dependencies", "devDependencies", "workspaces"].iter().any(|key| {
        package[key].is_array() || package[key].as_object().is_some_and(|map| !map.is_empty())
    });
    let is_build_committed = files.has_files_in("dist/");
    let mut steps = Vec::from_iter(has_packages.then_some(install));
    if get_script("build").is_some() && !is_build_committed {
        steps.push(create_step("build", format!("{name} run build")));
    }
    // `CI` disables the runners' watch mode, and the writing of snapshots that would always pass.
    let env = Some(("CI", "true"));
    steps.push(ToolchainStep { env, ..create_step("test", format!("{name} run test")) });
    let test_paths = vec![
        "test/",
        "tests/",
        "/test.js",
        "*.{test,test-d,spec}.*",
        "__{tests,fixtures,mocks,snapshots}__/",
        "{jest,vitest}.config.*",
        ".mocharc.*",
    ];
    let output_directory = has_packages.then_some("node_modules/");
    let extensions = &["js", "jsx", "cjs", "mjs", "ts", "tsx", "vue", "svelte"];
    Some(Toolchain { name, steps, test_paths, output_directory, extensions })
}

/// Returns the package manager, and an install step that does not modify its lock file.
fn select_node_installer(files: &ProjectFiles, declared: &str) -> (&'static str, ToolchainStep) {
    let managers = [("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock"), ("bun", "bun.lock")];
    let is_used = |(name, lock): &(&str, &str)| match declared {
        "" => files.contains(lock),
        _ => declared.starts_with(name),
    };
    let Some((name, lock)) = managers.into_iter().find(is_used) else {
        let install = "npm install --no-save --no-audit --no-fund";
        return ("npm", create_fetch_step(install, &["package.json", "package-lock.json"]));
    };
    let frozen = if files.contains(lock) { " --frozen-lockfile" } else { "" };
    (name, create_fetch_step(format!("{name} install{frozen}"), &["package.json", lock]))
}

fn detect_make(files: &ProjectFiles) -> Option<Toolchain> {
    let text = ["GNUmakefile", "makefile", "Makefile"].iter().find_map(|name| files.read(name))?;
    let rules = text.lines().filter(|line| !line.starts_with(['\t', '#']));
    let targets: Vec<_> = (rules.filter_map(|line| line.split_once(':')))
        .filter(|(names, suffix)| {
            !names.contains('=') && !suffix.trim_start_matches(':').starts_with('=')
        })
        .flat_map(|(names, _)| names.split_whitespace())
        .collect();
    // Never uses the default goal, which can do anything.
    let find_step = |name, goals: &[&str]| {
        let goal = goals.iter().find(|goal| targets.contains(goal))?;
        Some(create_step(name, format!("make {goal}")))
    };
    let test = find_step("test", &["test", "tests", "check"])?;
    Some(Toolchain {
        name: "Make",
        steps: find_step("build", &["build", "all"]).into_iter().chain([test]).collect(),
        test_paths: vec!["tests/", "test/", "testdata/", "test_*.*", "*_test.*"],
        ..Toolchain::default()
    })
}
