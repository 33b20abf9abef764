//! Project config parsing: values, defaults and error messages.

use std::time::Duration;

use kova::config::ProjectConfig;
use kova::{ExitKind, KovaError};

const VALID_CONFIG: &str = r#"version = 1

[checks.build]
run = "cargo build"

[checks.test]
run = """
cargo test -- \
--skip 'a b'
"""
needs = ["build"]
timeout = "1h 30m"
"#;

#[test]
fn config_parses_values_and_defaults() {
    let config = ProjectConfig::parse(VALID_CONFIG).unwrap();
    let (build, test) = (&config.checks["build"], &config.checks["test"]);
    assert_eq!(test.run.argv(), ["cargo", "test", "--", "--skip", "a b"]);
    assert_eq!(test.timeout, Duration::from_secs(5400));
    assert_eq!(build.timeout, Duration::from_secs(600));
    assert!(!build.network && build.inputs.is_none());
    assert_eq!(config.graph().sort_topologically(&["test".into()]), ["build", "test"]);
}

#[test]
fn config_id_depends_only_on_values() {
    let compute_id = |text: &str| ProjectConfig::parse(text).unwrap().id();
    let windows_text = format!("\u{feff}{}", VALID_CONFIG.replace('\n', "\r\n"));
    let build = "[checks.build]\nrun = \"cargo build\"\n";
    let reordered =
        VALID_CONFIG.replace(build, "") + "# why\n[checks]\nbuild = { run='cargo build' }";
    assert_eq!(compute_id(&windows_text), compute_id(VALID_CONFIG));
    assert_eq!(compute_id(&reordered), compute_id(VALID_CONFIG));
    assert_ne!(compute_id(&VALID_CONFIG.replace("cargo build", "true")), compute_id(VALID_CONFIG));
}

#[test]
fn config_error_has_line_number_and_hint() {
    let format_config = |keys: &str| format!("[checks.build]\nrun = 'x'\n[checks.test]\n{keys}");
    for (text, line, message, hint) in [
        (format_config("rnu = 'x'"), 4, "unknown key `rnu`", "did you mean `run`?"),
        (
            format_config("run = 'x'\ntimout = '1s'"),
            5,
            "unknown key `timout`",
            "did you mean `timeout`?",
        ),
        (format_config(""), 3, "missing key `run`", "kova-config"),
        (format_config("run = ' '"), 4, "empty", "kova-config"),
        (format_config("run = 'a && b'"), 4, "`&&` needs a shell", r#"run = "sh -c 'a && b'""#),
        (format_config("run = 'a\u{a0}b'"), 4, "non-ASCII space", "U+00A0"),
        (format_config("run =\u{a0}'a'"), 4, "", "U+00A0: type a plain space"),
        (format_config("run = “a”"), 4, "", "U+201C: type a plain quote"),
        ("```toml\nversion = 1\n```".into(), 1, "", "Markdown fence"),
        (format_config("run = 'CI=1 b'"), 4, "`CI=1`", r#"env = { CI = "1" }"#),
        (format_config("run = 'a \"b'"), 4, "unclosed quote", "kova-config"),
        (format_config("run = 'x'\ntimeout = 60"), 5, "a duration with a unit", "kova-config"),
        (format_config("run = 'x'\ntimeout = '0s'"), 5, "a duration with a unit", "kova-config"),
        (format_config("run = 'x'\nneeds = ['biuld']"), 5, "not defined", "did you mean `build`?"),
        (format_config("run = 'x'\nneeds = ['test']"), 5, "cycle: test → test", "remove"),
        (format_config("run = 'x'\nneeds = 'build'"), 5, "a list", "kova-config"),
        (format_config("run = 'x'\nphases = ['Scafolding']"), 5, "unknown value", "`scaffolding`?"),
        (format_config("run = 'x'\ninputs = ['a[']"), 5, "invalid pattern `a[`", "kova-config"),
        (format_config("run = 'x'\nenv = { 'A=B' = '' }"), 5, "environment variable", "NAME"),
        ("[checks.'a b']\nrun = 'x'".into(), 1, "not a valid name", "letter"),
        ("\nsandbox = 'off'".into(), 2, "`sandbox`", "user config"),
        ("[model]\nurl = 'x'".into(), 1, "`model`", "user config"),
        ("future = 1\nversion = 2".into(), 2, "newer", "upgrade"),
        ("version = '1'".into(), 1, "not a version", "`version = 1`"),
        ("\n\n[tests".into(), 3, "expected `]`", "kova-config"),
    ] {
        let error = KovaError::from_error(&ProjectConfig::parse(&text).unwrap_err());
        assert!(
            error.exit == ExitKind::Usage
                && error.message.starts_with(&format!(".kova/config.toml:{line}: "))
                && error.message.contains(message)
                && error.hint.as_ref().unwrap().contains(hint),
            "{text}\n{error:?}"
        );
    }
}

/// The parser lists a table's valid keys when an unknown key resembles none of them.
#[test]
fn config_reference_lists_exactly_valid_keys() {
    let reference = include_str!("../../../docs/config.md");
    for section in reference.split("\n### `").skip(1) {
        let (table, body) = section.split_once('`').unwrap();
        let rows = body.split("\n## ").next().unwrap().lines();
        let mut documented: Vec<_> =
            rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
        let project = crate::common::TestProject::create_shell_project();
        let text = format!("{}\nzzz = 1\n", table.replace("PHASE", "research"));
        if matches!(
            table,
            "[model]" | "[allow]" | "[database]" | "[workers.NAME]" | "[run]" | "[advisor]"
        ) {
            project.write_user_config(&text);
        } else {
            project.write(kova::config::PROJECT_CONFIG_PATH, text);
        }
        let output = project.run_kova("check").assert_exit_code(2);
        let listed = output.stderr.split_once("use one of").unwrap_or_else(|| panic!("{output}")).1;
        let mut valid_keys: Vec<_> = listed.split('`').skip(1).step_by(2).collect();
        documented.sort_unstable();
        valid_keys.sort_unstable();
        assert_eq!(documented, valid_keys, "{table}");
    }
    ProjectConfig::parse(reference.split("```").nth(1).unwrap().trim_start_matches("toml"))
        .unwrap();
}
