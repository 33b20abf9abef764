//! `kova init`: toolchain detection, and preservation of existing files.

use kova::config;

use crate::common::TestProject;

fn create_project_with_files(files: &[(&str, &str)]) -> TestProject {
    let project = TestProject::create_empty();
    for (path, text) in files {
        project.write(path, text);
    }
    project
}

fn load_config(project: &TestProject) -> config::ProjectConfig {
    config::ProjectConfig::parse(&project.read(config::PROJECT_CONFIG_PATH)).unwrap()
}

fn join_check_commands(project: &TestProject) -> String {
    let checks = load_config(project).checks;
    let ordered = ["fetch", "build", "test"].iter().filter_map(|name| checks.get(*name));
    ordered.map(|check| check.run.to_string()).collect::<Vec<_>>().join("; ")
}

const MINIMAL_PACKAGE_JSON: &str = r#"{"scripts": {"test": "node --test"}}"#;
const FULL_PACKAGE_JSON: &str =
    r#"{"scripts": {"test": "jest", "build": "tsc"}, "dependencies": {"a": "1"}}"#;

#[test]
fn init_detects_commands_for_each_toolchain() {
    let windows_script = format!("\u{feff}{MINIMAL_PACKAGE_JSON}\r\n");
    for (files, expected) in [
        (
            &[("Cargo.toml", ""), ("Makefile", "test:\n")][..],
            "cargo fetch; cargo test --workspace --no-run; \
             cargo test --workspace --no-fail-fast --quiet",
        ),
        (&[("go.mod", "")], "go mod download; go test -run '^$' ./...; go test ./..."),
        (&[("go.mod", ""), ("vendor/modules.txt", "")], "go test -run '^$' ./...; go test ./..."),
        (
            &[("go.work", "use (\r\n\t./a // ./b\r\n)\r\n"), ("a/go.mod", ""), ("b/go.mod", "")],
            "go mod download; go test -run '^$' ./a/...; go test ./a/...",
        ),
        (&[("tests/test_a.py", "")], "python3 -m pytest -q"),
        (&[("setup.py", ""), (".venv/bin/python", "")], ".venv/bin/python -m pytest -q"),
        (&[("package.json", &windows_script)], "npm run test"),
        (
            &[("package.json", FULL_PACKAGE_JSON), ("pnpm-lock.yaml", "")],
            "pnpm install --frozen-lockfile; pnpm run build; pnpm run test",
        ),
        (
            &[("package.json", FULL_PACKAGE_JSON), ("dist/a.js", "")],
            "npm install --no-save --no-audit --no-fund; npm run test",
        ),
        (
            &[("package.json", MINIMAL_PACKAGE_JSON), ("pyproject.toml", ""), ("a.js", "")],
            "npm run test",
        ),
        (&[("Makefile", "test := 1\r\ndeploy:\r\nall check: a\r\n")], "make all; make check"),
        (&[("Makefile", "test:\n"), ("a.c", ""), ("b.c", ""), ("setup.py", "")], "make test"),
    ] {
        let project = create_project_with_files(files);
        project.run_kova("init").assert_success();
        assert_eq!(join_check_commands(&project), expected);
        let settings = load_config(&project);
        assert!(settings.checks.iter().all(|(name, check)| check.network == (name == "fetch")));
        assert_eq!(settings.gates.len(), 2);
    }
}

#[test]
fn init_uses_uv_when_installed() {
    let project = create_project_with_files(&[("pyproject.toml", ""), ("uv.lock", "")])
        .with_program("uv", "");
    project.run_kova("init").assert_success();
    assert_eq!(
        join_check_commands(&project),
        "uv sync --frozen --inexact; .venv/bin/python -m pytest -q"
    );
}

#[test]
fn init_test_paths_match_test_data_and_exclude_source() {
    for (marker, tests, code) in [
        (
            "setup.py",
            "conftest.py docs/conftest.py tests/data/a.txt a/test_b.py",
            "a/test/client.py",
        ),
        ("Cargo.toml", "crates/a/tests/b.rs src/a/tests.rs src/snapshots/a.snap", "src/a_tests.rs"),
        ("go.mod", "a/b_test.go a/testdata/c.golden", "testing.go"),
        ("package.json", "src/a.test.ts src/__snapshots__/a.snap jest.config.js", "src/latest.js"),
    ] {
        let project = create_project_with_files(&[(marker, MINIMAL_PACKAGE_JSON)]);
        project.run_kova("init").assert_success();
        let paths = load_config(&project).tests.paths;
        assert!(tests.split(' ').all(|path| paths.matches(path)), "{marker}");
        assert!(!paths.matches(code), "{code}");
    }
}

#[test]
fn init_ignores_placeholder_test_script() {
    let placeholder = r#"{"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#;
    let project = create_project_with_files(&[("package.json", placeholder)]);
    project
        .run_kova("init --no-model")
        .assert_success()
        .assert_output_contains("fill in [checks.test]");
    assert!(load_config(&project).checks.is_empty() && load_config(&project).gates.is_empty());
}

#[test]
fn init_leaves_only_config_and_gitignore_untracked() {
    let project = create_project_with_files(&[("Makefile", "test:\n\t@true\n")]);
    project.commit_all().run_kova("init").assert_success();
    project.run_kova("check").assert_success();
    assert_eq!(
        project.run_git("status --porcelain -uall"),
        "?? .kova/.gitignore\n?? .kova/config.toml\n"
    );
}

#[test]
fn init_preserves_existing_config() {
    let project = create_project_with_files(&[
        ("go.mod", ""),
        (config::PROJECT_CONFIG_PATH, "# mine"),
        ("a/b", ""),
    ]);
    project.run_kova("-C a init").assert_success().assert_output_contains("already");
    assert_eq!(project.read(config::PROJECT_CONFIG_PATH), "# mine");
}

#[test]
fn init_selects_workspace_root_or_monorepo_package() {
    let workspace = create_project_with_files(&[("Cargo.toml", ""), ("member/Cargo.toml", "")]);
    workspace.run_kova("-C member init").assert_success();
    assert!(
        workspace.resolve_path(config::PROJECT_CONFIG_PATH).exists()
            && !workspace.resolve_path("member/.kova").exists()
    );

    let monorepo = create_project_with_files(&[("api/go.mod", ""), ("api/src/a.go", "")]);
    monorepo.run_kova("-C api/src init").assert_success();
    assert!(
        monorepo.resolve_path("api/.kova/config.toml").exists()
            && !monorepo.resolve_path(".kova").exists()
    );
}

#[test]
fn init_warns_about_unignored_build_output() {
    create_project_with_files(&[("Cargo.toml", "")])
        .run_kova("init")
        .assert_success()
        .assert_output_contains("add target/ to .gitignore");
    let project = create_project_with_files(&[("Cargo.toml", ""), (".gitignore", "/target\n")]);
    project.run_kova("init").assert_success().assert_output_excludes("add target/");
}
