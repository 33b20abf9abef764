//! Lists of glob patterns with `.gitignore`-like semantics.

use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use globset::{Glob, GlobBuilder, GlobSet};
use serde::Deserialize;

use crate::Limit;

/// Patterns up to this total size always fit the regex engine's limits, so they compile lazily.
const MAX_LAZY_PATTERN_BYTES: usize = 240;

/// A pattern with no `/` before its end matches at any depth; any other is anchored at the root.
/// `*` does not match `/`, a directory matches its contents, `!` excludes, and the last match wins.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Globs {
    patterns: Vec<String>,
    globs: Vec<Glob>,
    /// Whether the glob at the same index includes or excludes.
    is_inclusive: Vec<bool>,
    /// Compiled lazily: every command loads the config, but few of them match a path.
    compiled: OnceLock<GlobSet>,
}

impl Globs {
    pub fn new(patterns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let parsed = Self::parse(patterns)?;
        if parsed.patterns.iter().map(String::len).sum::<usize>() > MAX_LAZY_PATTERN_BYTES {
            return Ok(Self { compiled: GlobSet::new(&parsed.globs)?.into(), ..parsed });
        }
        Ok(parsed)
    }

    /// Parses hard-coded `patterns`. Panics if one is invalid.
    pub(super) fn from_builtin<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        Self::parse(patterns).expect("built-in patterns are valid")
    }

    fn parse(patterns: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let mut parsed = Self::default();
        for pattern in patterns {
            let pattern: String = pattern.into();
            Limit::PATH.check_size(&pattern)?;
            let excluded = pattern.trim().strip_prefix('!');
            for glob in expand_pattern(excluded.unwrap_or(pattern.trim()))? {
                let glob = GlobBuilder::new(&glob).literal_separator(true).build();
                let glob =
                    glob.map_err(|error| anyhow!("invalid pattern `{pattern}`: {}", error.kind()));
                parsed.globs.push(glob?);
                parsed.is_inclusive.push(excluded.is_none());
            }
            parsed.patterns.push(pattern);
        }
        Ok(parsed)
    }

    /// `path` is a file path relative to the project root.
    pub fn matches(&self, path: &str) -> bool {
        let compile = || GlobSet::new(&self.globs).expect("the patterns are within the limits");
        let last_match = self.compiled.get_or_init(compile).matches(path).into_iter().max();
        last_match.is_some_and(|index| self.is_inclusive[index])
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }
}

impl TryFrom<Vec<String>> for Globs {
    type Error = anyhow::Error;

    fn try_from(patterns: Vec<String>) -> Result<Self> {
        Self::new(patterns)
    }
}

/// Expands `pattern` to the equivalent globs relative to the root.
fn expand_pattern(pattern: &str) -> Result<Vec<String>> {
    ensure!(!pattern.is_empty(), "a pattern is empty");
    ensure!(!pattern.contains('\\'), "invalid pattern `{pattern}`: use `/` as the path separator");
    let parts: Vec<_> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    ensure!(!parts.contains(&".."), "invalid pattern `{pattern}`: `..` is not allowed");
    let Some(name) = parts.last() else { return Ok(vec!["**".to_owned()]) };
    let is_anchored = pattern.trim_end_matches('/').contains('/');
    let glob = if is_anchored { parts.join("/") } else { format!("**/{name}") };
    let descendants = format!("{glob}/**");
    Ok(if pattern.ends_with('/') {
        vec![descendants]
    } else if name.contains(['*', '?', '{']) {
        vec![glob]
    } else {
        vec![glob, descendants]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_like_gitignore() {
        for (patterns, matching, non_matching) in [
            ("tests", "tests tests/a.rs crates/x/tests/a/b.rs", "tests.rs contests/a"),
            ("/tests", "tests/a.rs", "src/tests/a.rs"),
            ("./tests/", "tests/a.rs", "tests src/tests/a.rs"),
            ("tests/**", "tests/a/b.rs", "src/tests/a.rs"),
            ("src/*.rs", "src/a.rs src/.b.rs", "src/a/b.rs x/src/a.rs"),
            ("src/*", "src/a", "src/a/b"),
            ("*_test.go", "a_test.go é/b_test.go", "a_test.go/x a.go"),
            ("crates/*/tests", "crates/a/tests/b/c", "crates/a/b/tests/c"),
            ("tests !tests/tools tests/tools/a", "tests/b tests/tools/a", "tests/tools/b"),
            ("**", "a a/b", ""),
            (".", "a a/b", ""),
        ] {
            let globs = Globs::new(patterns.split(' ')).unwrap();
            for (paths, expected) in [(matching, true), (non_matching, false)] {
                for path in paths.split_whitespace() {
                    assert_eq!(globs.matches(path), expected, "{patterns} on {path}");
                }
            }
        }
    }

    #[test]
    fn globs_reject_invalid_patterns() {
        for pattern in ["", "!", "tests\\unit", "../tests", "a[", "{a,b"] {
            assert!(Globs::new([pattern]).is_err(), "{pattern}");
        }
    }

    #[test]
    fn globs_handle_deep_nesting_without_panic() {
        for depth in [50, 79, 1000] {
            let pattern = format!("{}b{}", "{a,".repeat(depth), "}".repeat(depth));
            assert!(Globs::new([pattern]).map_or(true, |globs| globs.matches("a")));
        }
    }
}
