//! Renders the initial project config.

use toml::Value;

use crate::toolchain::{Toolchain, ToolchainStep};

const HEADER: &str = "\
# The checks that every change must pass. `man 5 kova-config` lists the keys.
# Commands run in a sandbox and without a shell. Any check that you add must pass too.
version = 1
";

const NO_CHECKS: &str = r#"
# Optional. It has to pass while the new tests are still failing.
# [checks.build]
# run = "make build"

# Fill this in. It has to exit with an error when a test fails.
# [checks.test]
# run = "make test"
"#;

const GATES: &str = r#"
# A model evaluates whether the plan, and later the diff, fit the task. It can only reject,
# and if it is undecided, a reviewer decides with `kova sign`.
[gates.plan-fits]
phase = "verification"

[gates.change-fits]
phase = "implementation"
"#;

pub fn render_config(toolchain: Option<&Toolchain>, with_gates: bool) -> String {
    let (checks, test_paths) = match toolchain {
        Some(toolchain) => (render_checks(&toolchain.steps), render_list(&toolchain.test_paths)),
        None => (NO_CHECKS.to_owned(), render_list(&["tests/", "test/"])),
    };
    let gates = if with_gates { GATES } else { "" };
    format!(
        "{HEADER}{checks}\n# Tests and their data. They are frozen once scaffolding is over.\n\
         [tests]\npaths = {test_paths}\n{gates}"
    )
}

fn render_checks(steps: &[ToolchainStep]) -> String {
    let mut text = String::new();
    for (index, ToolchainStep { name, run, manifests, env }) in steps.iter().enumerate() {
        text += &format!("\n[checks.{name}]\nrun = {}\n", Value::from(run.as_str()));
        if let Some(previous) = steps[..index].last() {
            text += &format!("needs = {}\n", render_list(&[previous.name]));
        }
        if let Some((key, value)) = *env {
            text += &format!("env = {{ {key} = {} }}\n", Value::from(value));
        }
        if !manifests.is_empty() {
            text += &format!("inputs = {}\nnetwork = true\n", render_list(manifests));
        }
    }
    text
}

fn render_list(items: &[&str]) -> String {
    Value::from(items.to_vec()).to_string()
}
