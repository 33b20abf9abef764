//! The command line of libtest, Rust's default test harness.

use std::ffi::OsString;

/// The options that have a value.
const VALUE_OPTIONS: [&str; 7] =
    ["--skip", "--format", "--logfile", "--test-threads", "--color", "--shuffle-seed", "-Z"];

/// Each option with its value, or a positional filter, which has an empty option name.
#[derive(Clone)]
pub struct TestArguments(Vec<(String, Option<String>)>);

impl TestArguments {
    /// Returns `None` if an argument is not UTF-8, which libtest rejects.
    pub fn parse(arguments: &[OsString]) -> Option<Self> {
        let arguments: Option<Vec<_>> = arguments.iter().map(|text| text.to_str()).collect();
        let mut arguments = arguments?.into_iter();
        let mut parsed = Vec::new();
        while let Some(argument) = arguments.next() {
            let (name, value) = match argument.split_once('=') {
                _ if argument == "--" => continue,
                _ if !argument.starts_with('-') => ("", Some(argument)),
                Some((name, value)) => (name, Some(value)),
                None if VALUE_OPTIONS.contains(&argument) => (argument, arguments.next()),
                None => (argument, None),
            };
            parsed.push((name.to_owned(), value.map(str::to_owned)));
        }
        Some(Self(parsed))
    }

    pub fn has_option(&self, name: &str) -> bool {
        self.0.iter().any(|(other, _)| other == name)
    }

    pub fn get_first_filter(&self) -> Option<&str> {
        self.0.iter().find(|(name, _)| name.is_empty())?.1.as_deref()
    }

    /// Whether libtest runs tests, and accepts the `--logfile` that records them.
    pub fn runs_tests(&self) -> bool {
        !["--list", "--bench", "--help", "-h", "--logfile"].iter().any(|name| self.has_option(name))
    }

    /// The empty name stands for the positional filters.
    pub fn remove_options(mut self, names: &[&str]) -> Self {
        self.0.retain(|(name, _)| !names.contains(&name.as_str()));
        self
    }

    pub fn to_vec(&self) -> Vec<String> {
        let words = self
            .0
            .iter()
            .flat_map(|(name, value)| [Some(name).filter(|name| !name.is_empty()), value.as_ref()]);
        words.flatten().cloned().collect()
    }
}
