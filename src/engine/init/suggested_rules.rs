//! Suggests built-in rules for a project, as commented-out tables in its initial config.

use std::collections::BTreeSet;

use crate::toolchain::ProjectFiles;

const HEADER: &str = "
# Built-in rules that fit this project. Uncomment one to enable it, and test it against
# past commits with `kova rules --replay 200`.
";
const AUTHENTICATION_NAMES: [&str; 8] =
    ["auth", "authn", "authz", "authentication", "login", "oauth", "jwt", "permissions"];

pub fn render_rules(ProjectFiles { paths, .. }: &ProjectFiles) -> String {
    let render_rule = |name| format!("# [rules.{name}]\n# builtin = \"{name}\"\n");
    let mut text = HEADER.to_owned() + &render_rule("secrets");
    text += &render_rule("disabled-verification");
    if paths.iter().any(|path| path.ends_with(".sql") || path.contains("migrat")) {
        text += &render_rule("destructive-sql");
    }
    let patterns: BTreeSet<_> = paths.iter().filter_map(find_authentication_pattern).collect();
    if !patterns.is_empty() {
        text += &render_rule("security-review");
        text += &format!("# paths = {}\n", toml::Value::from(Vec::from_iter(patterns)));
    }
    text
}

/// Returns a glob for the directory or file in `path` whose name refers to authentication.
fn find_authentication_pattern(path: impl AsRef<str>) -> Option<String> {
    let (parent, file_name) = path.as_ref().rsplit_once('/').unwrap_or(("", path.as_ref()));
    let stem = file_name.split_once('.')?.0;
    match parent.split('/').find(|name| AUTHENTICATION_NAMES.contains(name)) {
        Some(directory) => Some(format!("{directory}/")),
        None => AUTHENTICATION_NAMES.contains(&stem).then(|| format!("{stem}.*")),
    }
}
