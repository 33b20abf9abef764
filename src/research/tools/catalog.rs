//! The names, descriptions and JSON schemas of the research tools.

use crate::model::ToolDefinition;

pub const WRITE_PLAN: &str = "write_plan";

const STRING: &str = r#"{"type":"string"}"#;
const INTEGER: &str = r#"{"type":"integer"}"#;

pub fn build_tool_definitions() -> Vec<ToolDefinition> {
    let define_tool = |name: &str, description: &str, fields: &[_]| ToolDefinition {
        name: name.to_owned(),
        description: description.to_owned(),
        parameters: build_object_schema(fields),
    };
    let line_range = [("path", STRING), ("start_line?", INTEGER), ("end_line?", INTEGER)];
    let action = r#"{"type":"string","enum":["edit","new","delete"]}"#;
    let findings = build_array_schema(&[
        ("path", STRING),
        ("start_line", INTEGER),
        ("end_line", INTEGER),
        ("name", STRING),
        ("text", STRING),
    ]);
    let changes = build_array_schema(&[("path", STRING), ("action", action), ("text", STRING)]);
    let tests = build_array_schema(&[("path", STRING), ("text", STRING)]);
    vec![
        define_tool(
            "find",
            "Rank files and definitions for a query in plain words.",
            &[("query", STRING)],
        ),
        define_tool(
            "search",
            "Lines that match a regular expression, in the project or under a path.",
            &[("pattern", STRING), ("path?", STRING)],
        ),
        define_tool("list_files", "The files and folders in a folder.", &[("path?", STRING)]),
        define_tool("read_file", "Numbered lines of a file.", &line_range),
        define_tool("outline", "A file's definitions with their lines.", &[("path", STRING)]),
        define_tool(
            "git_log",
            "Recent commits, for a path or with a phrase in their message.",
            &[("path?", STRING), ("phrase?", STRING)],
        ),
        define_tool("git_blame", "The commit that last changed each line.", &line_range),
        define_tool(
            "git_diff",
            "What a commit changed; without one, what is uncommitted.",
            &[("commit?", STRING), ("path?", STRING)],
        ),
        define_tool(
            WRITE_PLAN,
            "Submit the plan, which ends the research. findings: lines that you have read, a name \
             that occurs in them, and what they do today. changes: every file that has to change, \
             the most important first, and how. tests: test files, and what each will show that \
             fails today. Only if no test can fail, as for a refactor, give no tests but a \
             no_tests_reason.",
            &[
                ("title", STRING),
                ("goal", STRING),
                ("findings", &findings),
                ("changes", &changes),
                ("tests", &tests),
                ("no_tests_reason?", STRING),
            ],
        ),
    ]
}

fn build_array_schema(fields: &[(&str, &str)]) -> String {
    format!(r#"{{"type":"array","items":{}}}"#, build_object_schema(fields))
}

/// Builds the JSON as text to preserve the order of `fields`. A name ending in `?` is optional.
pub fn build_object_schema(fields: &[(&str, &str)]) -> String {
    let format_property =
        |(name, schema): &(&str, &str)| format!(r#""{}":{schema}"#, name.trim_end_matches('?'));
    let properties = fields.iter().map(format_property).collect::<Vec<_>>().join(",");
    let required = fields.iter().map(|(name, _)| name).filter(|name| !name.ends_with('?'));
    let required = serde_json::json!(Vec::from_iter(required));
    format!(r#"{{"type":"object","properties":{{{properties}}},"required":{required}}}"#)
}
