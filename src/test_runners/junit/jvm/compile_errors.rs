//! Finds the errors of the Java, Kotlin and Groovy compilers in a build's output.

use std::collections::BTreeMap;
use std::path::Path;

use anstream::adapter::strip_str;
use anyhow::Result;
use regex::Regex;

use crate::test_runners::junit::message::fold_message;
use crate::test_runners::junit::read_project_root;
use crate::test_runners::{FinishedRun, TestCase, TestResults};

/// Maven's format, javac's, kotlinc's and groovyc's. `symbol` names what javac cannot find.
const ERROR_PATTERN: &str = r"(?mx)
    ^(?: \[ERROR\]\ (?:file://)? (/.+?\.(?:java|kt|groovy)) :\ ?[\[(]?\d+[,:]\ ?\d+[\])]?
       | (/.+?\.java) :\d+:\ error:
       | e:\ (?:file://)? (/.+?\.kt) :\ ?\(?\d+[,:]\ ?\d+\)?:?
       | (/.+?\.groovy) :\ \d+:
    )\ (?<message>.+)
    (?: \n (?:.*\n\s*\^\n)? (?:\[ERROR\])? \ +symbol:(?<symbol>.+) )?";

/// Adds one failed case for each file that has an error.
pub fn add_compile_errors(
    run: &FinishedRun,
    runner: &str,
    results: &mut TestResults,
) -> Result<()> {
    let (root, output) = (read_project_root(run)?, strip_str(run.output).to_string());
    let mut cases = BTreeMap::new();
    for found in Regex::new(ERROR_PATTERN)?.captures_iter(&output) {
        let Some(file) = found.iter().skip(1).flatten().next() else { continue };
        let Ok(path) = Path::new(file.as_str()).strip_prefix(&root) else { continue };
        let id = path.display().to_string();
        let symbol = found.name("symbol").map(|symbol| format!(": {}", symbol.as_str()));
        cases.entry(id.clone()).or_insert_with(|| TestCase {
            path: Some(id.clone()),
            id,
            message: fold_message(&format!("{}{}", &found["message"], symbol.unwrap_or_default())),
            details: found[0].to_owned(),
            ..TestCase::default()
        });
    }
    for case in cases.into_values() {
        results.runners.insert(runner.to_owned());
        results.add_case(case);
    }
    Ok(())
}
