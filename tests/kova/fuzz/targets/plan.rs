//! Fuzzes the parsers of plans and step notes.

use kova::plan::{self, BaseTree, Plan, note};

struct MockBaseTree(Vec<String>);

impl BaseTree for MockBaseTree {
    fn paths(&self) -> &[String] {
        &self.0
    }

    fn read_text(&self, _: &str) -> anyhow::Result<Option<String>> {
        Ok(Some(super::SOURCE_TEXT.into()))
    }
}

pub fn check_input(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if note::parse_approval(text, &["Findings".into()], true) == Ok(true) {
        assert!(
            text.contains([':', '\n', '\r', '&']),
            "a note without a verdict line was approved"
        );
    }
    let plan = match Plan::parse(text) {
        Ok(plan) => plan,
        Err(errors) => return assert!(!errors.is_empty(), "parsing failed without an error"),
    };
    assert!(!plan.list_change_paths().is_empty(), "the parsed plan has no change paths");
    assert!(plan.waiver().is_none_or(|reason| reason.contains(char::is_alphanumeric)));

    let windows_text = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
    assert_eq!(
        Plan::parse(&windows_text).map(|plan| plan.compute_id()),
        Ok(plan.compute_id()),
        "a BOM and CRLF line endings changed the plan id"
    );

    // If a waiver cannot be inserted, the plan must fail to parse rather than change its meaning.
    if let Ok(waived) = Plan::parse(&plan::insert_waiver(text, "a rename")) {
        assert_eq!(
            waived.list_change_paths(),
            plan.list_change_paths(),
            "a waiver changed the scope"
        );
    }
    assert_verified_plan_is_valid(&plan);
}

fn assert_verified_plan_is_valid(plan: &Plan) {
    let paths = ["src/math.sh", "src/net/tcp.rs", "tests/add.sh", "Makefile", "docs/é.md"];
    let files = MockBaseTree(paths.map(String::from).into());
    if !plan.validate(&files).unwrap().is_empty() {
        return;
    }
    for path in plan.list_change_paths() {
        let is_forbidden = |part| ["..", ".git", ".kova"].contains(&part);
        assert!(!path.starts_with('/') && !path.split('/').any(is_forbidden), "{path} may change");
    }
    for (path, lines) in plan.list_cited_lines() {
        let is_in_range = *lines.start() >= 1 && *lines.end() <= super::SOURCE_TEXT.lines().count();
        assert!(is_in_range || !paths.contains(&&*path), "{path} has no lines {lines:?}");
    }
    assert!(plan.list_test_paths().iter().all(|path| !path.starts_with('/')));
    assert!(plan.list_excuses().iter().all(|excuse| !excuse.reason.is_empty()));
}
