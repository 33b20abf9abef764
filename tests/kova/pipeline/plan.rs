//! Plan parsing, and validation against the base tree.

use kova::plan::{self, BaseTree, Plan, PlanError};
use proptest::prelude::*;

const PLAN: &str = "# Retry uploads

## Goal
An upload that times out is tried again.

## Findings
- `src/upload.rs:3-5` `send` returns the first error.

## Changes
- `src/upload.rs` wrap `send` in a loop.
- `src/backoff.rs` (new) the delays.

## Tests
- `tests/upload.rs` `retries_twice` gets the file.

## Notes
Keep it small.
";
const FINDING_ENTRY: &str = "- `src/upload.rs:3-5` `send` returns the first error.";
const CHANGE_ENTRIES: &str =
    "- `src/upload.rs` wrap `send` in a loop.\n- `src/backoff.rs` (new) the delays.";
const TEST_ENTRY: &str = "- `tests/upload.rs` `retries_twice` gets the file.";

struct MockBaseTree(Vec<String>);

impl BaseTree for MockBaseTree {
    fn paths(&self) -> &[String] {
        &self.0
    }

    fn read_text(&self, _: &str) -> anyhow::Result<Option<String>> {
        Ok(Some("struct Client;\n\nfn send() {\n    post()\n}\nfn close() {}\n".into()))
    }
}

fn parse_plan(text: &str) -> Plan {
    Plan::parse(text).unwrap_or_else(|errors| panic!("{errors:?} in\n{text}"))
}

fn verify_edited_plan(old: &str, new: &str) -> Vec<PlanError> {
    let paths = "src/upload.rs|src/lib.rs|src/net/tcp.rs|pkg/__init__.py|app/[id].tsx|app/i.tsx\
                 |docs/café menu.md|docs/a.md|docs/b.md|Makefile";
    parse_plan(&PLAN.replace(old, new))
        .validate(&MockBaseTree(paths.split('|').map(Into::into).collect()))
        .unwrap()
}

fn format_parse_errors(old: &str, new: &str) -> String {
    list_parse_errors(&PLAN.replace(old, new)).join("\n")
}

fn list_parse_errors(text: &str) -> Vec<String> {
    Plan::parse(text).unwrap_err().iter().map(PlanError::to_string).collect()
}

#[test]
fn plan_id_ignores_formatting() {
    let edits = [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "  \n"),
        ("\n", "\n\n"),
        ("# Retry", "\u{feff}# Retry"),
        ("# ", "## "),
        ("## ", "# "),
        ("## ", "##"),
        ("## Goal", "### 1. GOAL:"),
        ("## Notes", "## NOTES"),
        ("## Goal\n", "**Goal:** "),
        ("## Tests", "Tests\n-----"),
        ("## Changes", "**Changes**"),
        ("\n- ", "\n* "),
        ("\n- ", "\n1. "),
        ("\n- ", "\n•\t"),
        ("\n- ", "\n    - "),
        ("\n- ", "\n- [ ] "),
        ("\n- ", "\n- [x] "),
        (" ", "\u{a0}"),
        ("returns the", "returns\n  the"),
        ("`src/upload.rs` ", "**`src/upload.rs`** "),
        ("`src/upload.rs:3-5`", "src/upload.rs:3-5"),
        ("`src/upload.rs:3-5`", "`src/upload.rs` (lines 3-5)"),
    ];
    for (old, new) in edits {
        assert_eq!(
            parse_plan(&PLAN.replace(old, new)).compute_id(),
            parse_plan(PLAN).compute_id(),
            "{old:?} as {new:?}"
        );
    }
}

#[test]
fn plan_id_changes_with_content() {
    let edits = [("Retry", "Redo"), ("3-5", "3-4"), (" (new)", ""), ("small.", "big.")];
    for (old, new) in edits.into_iter().chain([("again.", "again. <!-- or not -->")]) {
        assert_ne!(
            parse_plan(&PLAN.replace(old, new)).compute_id(),
            parse_plan(PLAN).compute_id(),
            "{old:?} as {new:?}"
        );
    }
}

#[test]
fn parse_reports_every_error_with_line_number() {
    let text = "# T\n## Goal\n<!-- later -->\n## Changes\n- things\n## Tests\nnone\n";
    let expected = [
        "line 2: the Goal section is empty",
        "the Findings section is missing: add `## Findings`",
        "line 5: Changes names no file: list each as \"- `path/to/file` what changes\"",
        "line 7: the test waiver has no reason: write `none: <reason>`",
    ];
    assert_eq!(list_parse_errors(text), expected);
    assert!(format_parse_errors(FINDING_ENTRY, "- TODO").contains("Findings section is empty"));
    assert!(
        format_parse_errors("the delays", "FILL IN: what")
            .contains("line 11: unfilled placeholder")
    );
    assert!(
        format_parse_errors("## Tests", "```\n## Tests\n```").contains("Tests section is missing")
    );
    assert!(
        format_parse_errors("delays.", "delays.\n- Do not touch `src/lib.rs`").contains("unclear")
    );
}

#[test]
fn title_may_be_missing_or_resemble_section() {
    assert_eq!(parse_plan(&PLAN.replace("Retry uploads", "tests: retry")).title, "tests: retry");
    assert!(parse_plan(&PLAN.replace("# Retry uploads", "")).title.starts_with("An upload"));
}

#[test]
fn verify_accepts_valid_findings() {
    for finding in [
        "- `src/upload.rs:3` `send()` calls `post`, unlike `close`.",
        "- `./src\\upload.rs#L3-L5` `Client::send` in `upload.rs`",
        "- `src/upload.rs:1,3–5`: `fn send` is tried by `cargo test`.",
        "- `Makefile:6` `close` and `docs/café menu.md:1` `Client`",
        "- `src/net/` has no `src/backoff.rs`, nor has `lib.rs`.",
        "- pkg/__init__.py:3 `send`",
        "- `src/upload.rs:3-5` `{ post() }` is all.",
        "- I/O is not retried anywhere.",
    ] {
        assert_eq!(verify_edited_plan(FINDING_ENTRY, finding), [], "{finding}");
    }
}

#[test]
fn verify_rejects_invalid_findings_with_suggestion() {
    for (finding, expected, is_drift) in [
        ("- `src/uplod.rs:3` x", "did you mean `src/upload.rs`?", false),
        ("- `upload.rs` x", "did you mean `src/upload.rs`?", false),
        ("- It fails (see src/ghost.rs:3).", "`src/ghost.rs` does not exist", false),
        ("| a | b |\n|-|-|\n| `ghost.py:1` | x |", "`ghost.py` does not exist", false),
        ("- `../other/a.rs:1` x", "outside the project", false),
        (
            "- `src/upload.rs:5-7` x",
            "invalid line range in `src/upload.rs:5-7`: the file has 6 lines",
            true,
        ),
        ("- `src/upload.rs:0` x", "invalid line range", true),
        ("- `src/upload.rs:4-3` x", "invalid line range", true),
        ("- `src/upload.rs` line 99999999999999999999999", "invalid line range", true),
        ("- `src/upload.rs:3-5` `close` x", "it is at `src/upload.rs:6`", true),
        ("- `src/upload.rs:3-5` `sen` x", "did you mean `send`?", false),
        ("- `src/upload.rs:3-5` `if ghost > 3` x", "does not occur", false),
        ("- `src/upload.rs:3-5` `Ghost::send` x", "does not occur", false),
        ("- `src/upload.rs:3-5` `send` calls `invented(1)`", "`invented` does not occur", false),
    ] {
        let errors = verify_edited_plan(FINDING_ENTRY, finding);
        let [error] = errors.as_slice() else { panic!("{finding}: {errors:?}") };
        assert!(
            error.to_string().contains(expected) && error.is_drift() == is_drift,
            "{finding}: {error:?}"
        );
    }
}

#[test]
fn changes_cover_only_listed_paths() {
    for (changes, covered, uncovered) in [
        ("- `src/upload.rs` like `src/lib.rs`", "src/upload.rs", "src/lib.rs"),
        ("- `src/upload.rs:3-5` add `retry`", "src/upload.rs", "src/upload.rs.bak"),
        ("- `src/net` all", "src/net/deep/new.rs", "src/network.rs"),
        ("- `src/*.rs` all", "src/new.rs", "src/net/tcp.rs"),
        ("- `src/{lib,upload}.rs` both", "src/lib.rs", "src/other.rs"),
        ("- `app/[id].tsx` it", "app/[id].tsx", "app/i.tsx"),
        ("- `src/lib.rs` -> `src/main.rs` moved", "src/main.rs", "src/upload.rs"),
        ("- `src/net/ → net/`", "net/tcp.rs", "src/lib.rs"),
        ("- Rename `src/lib.rs` to `src/main.rs`", "src/main.rs", "src/upload.rs"),
        ("- `src/lib.rs` (delete)", "src/lib.rs", "src/upload.rs"),
        ("- `src/lib.rs`, `a.rs` (NEW) and `Makefile`: all", "Makefile", "src/upload.rs"),
        ("- `a.rs` the delays (new file).", "a.rs", "src/a.rs"),
        ("- Create `a.rs`", "a.rs", "src/a.rs"),
        ("- Add `retry` to src/lib.rs.", "src/lib.rs", "retry"),
        ("- `send` in `src/lib.rs` loops", "src/lib.rs", "send"),
        ("- `Makefile` builds `src/lib.rs`\n  - `send` too", "Makefile", "src/lib.rs"),
        ("### `src/lib.rs`\n- `send` loops", "src/lib.rs", "send"),
        ("`src/lib.rs` a\n`docs/café menu.md` b", "docs/café menu.md", "docs/a.md"),
        ("- pkg/__init__.py it\n\nLeave `src/lib.rs` alone.", "pkg/__init__.py", "src/lib.rs"),
    ] {
        let plan = parse_plan(&PLAN.replace(CHANGE_ENTRIES, changes));
        assert!(plan.covers_path(covered) && !plan.covers_path(uncovered), "{changes}");
        assert_eq!(verify_edited_plan(CHANGE_ENTRIES, changes), [], "{changes}");
    }
}

#[test]
fn verify_rejects_invalid_or_overbroad_changes() {
    for (changes, expected) in [
        ("- `src/backoff.rs` x", "is marked (new)"),
        ("- `src/lib.rs` (new) x", "already exists"),
        ("- `src/ghost.rs` -> `src/b.rs`", "does not exist"),
        ("- `lib/*.rs` x", "does not exist"),
        ("- `src/lib.rs:70` x", "invalid line range"),
        ("- `.` x", "whole project"),
        ("- `**` (new) x", "whole project"),
        ("- `src/` x\n- `docs/*` y", "most of the project (6 of 10 files)"),
        ("- `/etc/hosts` (new)", "outside the project"),
        ("- `C:\\a.rs` (new)", "outside the project"),
        ("- `src/lib.rs` -> `src/../../a.rs`", "outside the project"),
        ("- `.kova/config.toml` (new)", "cannot cite or change"),
        ("- `./.GIT/hooks/` (new)", "cannot cite or change"),
    ] {
        let errors = verify_edited_plan(CHANGE_ENTRIES, changes);
        assert!(
            errors.iter().any(|error| error.to_string().contains(expected)),
            "{changes}: {errors:?}"
        );
    }
    assert_eq!(verify_edited_plan(CHANGE_ENTRIES, "- `.github/ci.yml` (new)\n- `src/` x"), []);
}

#[test]
fn tests_section_lists_tests_or_waiver() {
    let plan =
        parse_plan(&PLAN.replace("gets the file.", "and `tests/a.py::test_b`, by `go test ./...`"));
    assert_eq!(plan.list_test_paths(), ["tests/upload.rs", "tests/a.py"]);
    assert_eq!(plan.list_test_names(), ["retries_twice", "test_b", "go test ./..."]);
    for entry in ["none: a rename", "- **None** — a rename", "`none: a rename`"] {
        assert_eq!(
            parse_plan(&PLAN.replace(TEST_ENTRY, entry)).waiver(),
            Some("a rename"),
            "{entry}"
        );
    }
    assert_eq!(
        parse_plan(&PLAN.replace(TEST_ENTRY, "None of the uploads is lost.")).waiver(),
        None
    );
    assert!(
        format_parse_errors("the file.", "the file.\n- none: for the docs")
            .contains("put it first")
    );
}

#[test]
fn waiver_is_added_with_any_line_ending() {
    for line_ending in ["\n", "\r\n", "\r"] {
        let waived = plan::insert_waiver(&PLAN.replace('\n', line_ending), "a rename");
        assert_eq!(parse_plan(&waived).waiver(), Some("a rename"), "{line_ending:?}");
    }
}

#[test]
fn plan_name_derives_from_first_line() {
    assert_eq!(
        plan::generate_name("\nDon't réessayer: uploads!\n\nMore."),
        "dont-reessayer-uploads"
    );
    assert_eq!(plan::format_path("a-1"), "research/plans/a-1.md");
    assert!(plan::is_valid_name(&"a".repeat(128)));
    for name in ["", "-a", "a-", "A", "a/b", "a.b", &"a".repeat(129)] {
        assert!(!plan::is_valid_name(name), "{name}");
    }
}

proptest! {
    #[test]
    fn plan_name_is_valid_for_any_task(task in "\\PC{0,300}") {
        prop_assert!(plan::is_valid_name(&plan::generate_name(&task)));
    }

    #[test]
    fn parse_returns_plan_or_errors_for_any_text(
        noise in "(`|\\*\\*|__|\n|    |- |# |\\| |a/b.rs|:3|->|\\(new\\)|<!--|-->|é|[ -~]){0,40}",
    ) {
        match Plan::parse(&PLAN.replace("\n- ", &format!("\n- {noise}"))) {
            Ok(plan) => prop_assert!(plan.validate(&MockBaseTree(vec!["a/b.rs".into()])).is_ok()),
            Err(errors) => prop_assert!(!errors.is_empty()),
        }
    }
}

#[test]
fn cited_name_may_match_any_preceding_citation() {
    let citations = "- `src/upload.rs:1` and `src/upload.rs:6`";
    assert_eq!(verify_edited_plan(FINDING_ENTRY, &format!("{citations} `Client`")), []);
    assert_eq!(verify_edited_plan(FINDING_ENTRY, &format!("{citations} `send`")).len(), 1);
}
