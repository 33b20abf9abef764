//! The command line of a Go test binary.

use std::collections::BTreeSet;
use std::ffi::OsString;

use regex::Regex;

use super::test_stream::OutputFormat;

/// Linux limits one argument to 128 kB.
const MAX_PATTERN_BYTES: usize = 120 << 10;

#[derive(Default)]
pub struct TestFlags {
    pub format: OutputFormat,
    run_pattern: String,
    skip_pattern: String,
    other_arguments: Vec<String>,
}

impl TestFlags {
    /// Returns `None` if the binary is to list its tests, run benchmarks or fuzz.
    pub fn parse(arguments: &[OsString]) -> Option<Self> {
        let mut flags = Self::default();
        for argument in arguments {
            let argument = argument.to_str()?;
            match argument.split_once('=').unwrap_or((argument, "true")) {
                ("-test.list" | "-test.bench" | "-test.fuzz", pattern) if !pattern.is_empty() => {
                    return None;
                }
                ("-test.v", "test2json") => flags.format = OutputFormat::Framed,
                ("-test.v", "false") => flags.format = OutputFormat::Default,
                ("-test.v", _) => flags.format = OutputFormat::Verbose,
                ("-test.run", pattern) if argument.contains('=') => {
                    pattern.clone_into(&mut flags.run_pattern)
                }
                ("-test.skip", pattern) if argument.contains('=') => {
                    pattern.clone_into(&mut flags.skip_pattern)
                }
                _ => flags.other_arguments.push(argument.to_owned()),
            }
        }
        Some(flags)
    }

    /// `only` has top-level tests, and `skipped` has at least all other top-level tests.
    pub fn build_arguments(
        &self,
        only: Option<&BTreeSet<String>>,
        skipped: &BTreeSet<String>,
    ) -> Vec<String> {
        let (run_pattern, skip_pattern) = match only.and_then(|names| self.narrow_patterns(names)) {
            Some(pattern) => (pattern, String::new()),
            // Two `-run` patterns cannot be intersected, but two `-skip` patterns can be united.
            None => {
                let user_pattern = Some(self.skip_pattern.clone()).filter(|text| !text.is_empty());
                let patterns =
                    Vec::from_iter(build_pattern(skipped).into_iter().chain(user_pattern));
                (self.run_pattern.clone(), patterns.join("|"))
            }
        };
        // The binary stops parsing flags at the first positional argument.
        let flags = [
            "-test.v=test2json".to_owned(),
            format!("-test.run={run_pattern}"),
            format!("-test.skip={skip_pattern}"),
        ];
        [&flags, self.other_arguments.as_slice()].concat()
    }

    /// Returns one pattern for the `names` that the user's patterns select. `testing` caches one
    /// compiled pattern, so with two it takes quadratic time to match thousands of tests.
    fn narrow_patterns(&self, names: &BTreeSet<String>) -> Option<String> {
        // `testing` splits a pattern at `/` and `|`, which ends a `(?i)`, and rewrites its spaces.
        let compile_pattern = |pattern: &str| {
            let is_plain = !pattern.contains(['/', ' ']) && !pattern.contains("(?");
            Regex::new(pattern).ok().filter(|_| is_plain)
        };
        let (run, skip) =
            (compile_pattern(&self.run_pattern)?, compile_pattern(&self.skip_pattern)?);
        let is_skipped = |name: &str| !self.skip_pattern.is_empty() && skip.is_match(name);
        build_pattern(names.iter().filter(|name| run.is_match(name) && !is_skipped(name)))
    }
}

/// Returns a pattern for exactly `names`, or `None` if it would be empty or too long.
fn build_pattern<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    // `testing` compiles and tries each top-level alternative, so the functions share one.
    let (subtests, functions): (Vec<_>, Vec<_>) =
        names.into_iter().map(|name| regex::escape(name)).partition(|name| name.contains('/'));
    let functions = (!functions.is_empty()).then(|| format!("^({})$", functions.join("|")));
    let subtests = subtests.iter().map(|name| format!("^{}$", name.replace('/', "$/^")));
    let pattern = functions.into_iter().chain(subtests).collect::<Vec<_>>().join("|");
    Some(pattern).filter(|pattern| (1..MAX_PATTERN_BYTES).contains(&pattern.len()))
}
