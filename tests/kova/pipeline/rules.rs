//! Project rules, checked against plans and diffs.

use kova::pipeline::Phase;
use serde_json::json;

use crate::common::TestProject;
use crate::common::shell_project::{CONFIG_PATH, PLAN, SOURCE_PATH};

const DESTRUCTIVE_SQL_RULE: &str = r#"
[rules.shared-db]
statement = "Staging shares the production database."
evidence = "the runbook"
builtin = "destructive-sql"
"#;

const DROP_COLUMN_SQL: &str = "ALTER TABLE users DROP COLUMN email;\n";
const MIGRATION_PATH: &str = "db/002.sql";

fn format_no_eval_rule(confidence: f64) -> String {
    format!(
        "[rules.no-eval]\nstatement = 'No eval.'\nconfidence = {confidence:?}\nevidence = 'audit'\n\
         pattern = '\\beval\\b'\npaths = ['src/']\n"
    )
}

fn create_project_with_rules(rules: &str) -> TestProject {
    let project = TestProject::create_shell_project();
    project.append(CONFIG_PATH, rules).write(MIGRATION_PATH, "SELECT 1;\n").commit_all();
    project
}

fn create_project_in_implementation(rules: &str) -> TestProject {
    let project = create_project_with_rules(rules);
    project
        .start_task(&PLAN.replace("## Tests", "- `db/002.sql` migrate.\n\n## Tests"))
        .assert_success();
    project.advance_to(Phase::Implementation).write_code();
    project
}

fn extract_excuse_key(text: &str) -> &str {
    text.split_once("\"- `").unwrap().1.split_once('`').unwrap().0
}

#[test]
fn rule_blocks_plan_proposing_drop_unless_negated() {
    let project = create_project_with_rules(DESTRUCTIVE_SQL_RULE);
    project
        .start_task(
            &PLAN.replace(
                "add a function",
                &format!("run `{}` and add one", DROP_COLUMN_SQL.trim()),
            ),
        )
        .assert_success();
    project.run_kova("advance").assert_success();
    project
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("shared-db")
        .assert_output_contains("line 10: drops column email in users");
    project
        .replace(&project.get_plan_path(), "run `", "never run `")
        .run_kova("check")
        .assert_success();
}

#[test]
fn rule_blocks_dropped_column_until_excused() {
    let project = create_project_in_implementation(DESTRUCTIVE_SQL_RULE);
    let output =
        project.append(MIGRATION_PATH, DROP_COLUMN_SQL).run_kova("check").assert_exit_code(1);
    let output = output
        .assert_output_contains("Staging shares")
        .assert_output_contains("db/002.sql:2: drops column email in users");
    project.run_kova("sign shared-db --reason fine").assert_exit_code(1);

    let excuse =
        format!("\n## Excuses\n- `{}` unused since May\n", extract_excuse_key(&output.stdout));
    project
        .append(&project.get_plan_path(), &excuse)
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("kova amend");
    project.run_kova("amend --reason agreed").assert_success();
    project.run_kova("check").assert_success().assert_output_contains("excused: unused since May");
    project
        .append(MIGRATION_PATH, "DROP TABLE users;\n")
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("drops table users");
}

#[test]
fn rule_checks_only_added_lines() {
    let project = create_project_with_rules(&format_no_eval_rule(1.0));
    project.append(SOURCE_PATH, "eval true\n").commit_all().start_task(PLAN).assert_success();
    project.advance_to(Phase::Implementation).write_code();
    project
        .append("README.md", "eval is out\n")
        .run_kova("check")
        .assert_success()
        .assert_output_contains("no rule is violated");
    project
        .append(SOURCE_PATH, "eval true\r\n")
        .run_kova("check")
        .assert_exit_code(1)
        .assert_output_contains("src/math.sh:8: eval true");
}

#[test]
fn low_confidence_rule_warns_with_id() {
    let project = create_project_in_implementation(&format_no_eval_rule(0.95));
    project
        .append(SOURCE_PATH, "eval true\n")
        .run_kova("check")
        .assert_success()
        .assert_output_contains("no-eval")
        .assert_output_contains("warning (0.95)");
}

#[test]
fn secrets_rule_never_prints_or_logs_value() {
    let project = create_project_in_implementation("[rules.secrets]\nbuiltin = 'secrets'\n");
    let secret = "q8Zr2LmX0vB7nT4w";
    let output = project.append(SOURCE_PATH, &format!("password='{secret}'\n")).run_kova("check");
    output
        .assert_exit_code(1)
        .assert_output_contains("src/math.sh:7: a secret's value")
        .assert_output_excludes(secret);
    assert!(!project.read(".kova/events.jsonl").contains(secret));
}

#[test]
fn security_review_applies_to_one_file_version() {
    let project = create_project_in_implementation(
        "[rules.auth]\nbuiltin = 'security-review'\npaths = ['src/']\n",
    );
    let output = project
        .run_kova("check")
        .assert_exit_code(3)
        .assert_output_contains("src/math.sh:1: needs a security review");
    let review = format!("\n## Excuses\n- `{}` reviewed it\n", extract_excuse_key(&output.stdout));
    project
        .append(&project.get_plan_path(), &review)
        .run_kova("amend --reason reviewed")
        .assert_success();
    project.run_kova("check").assert_success();
    project.append(SOURCE_PATH, "# more\n").run_kova("check").assert_exit_code(3);
}

#[test]
fn rules_lists_history_and_dependent_plans() {
    let project = create_project_in_implementation(&format_no_eval_rule(0.9));
    project.assert_task_finishes();
    project.replace(CONFIG_PATH, "0.9", "1.0").run_kova("check").assert_success();
    project.replace(CONFIG_PATH, &format_no_eval_rule(1.0), "");
    let rule = &project.run_kova("rules --json").assert_success().parse_json()[0];
    let history = rule["history"].as_array().unwrap().iter();
    let confidences: Vec<_> = history.map(|entry| entry["version"]["confidence"].clone()).collect();
    assert_eq!(confidences, [json!(0.9), json!(1.0), json!(null)]);
    assert_eq!(rule["used_for"], json!(["research/plans/double-a-number.md"]));
}

#[test]
fn replay_applies_rules_to_past_commits() {
    let project = create_project_with_rules(DESTRUCTIVE_SQL_RULE);
    project
        .append(MIGRATION_PATH, DROP_COLUMN_SQL)
        .commit_all()
        .append(MIGRATION_PATH, "SELECT 2;\n")
        .commit_all();
    project
        .run_kova("rules --replay 200")
        .assert_success()
        .assert_output_contains("3 commits: 1 blocked, 0 with warnings");
}

#[test]
fn malformed_rule_error_has_line_number() {
    for (old, new, expected) in [
        ("'\\beval\\b'", "'('", "config.toml:16: `(` is not a regular expression"),
        ("1.0", "2.0", "config.toml:12: the rule needs a `confidence`"),
        ("statement = 'No eval.'", "", "config.toml:12: the rule has no `statement`"),
    ] {
        create_project_with_rules(&format_no_eval_rule(1.0).replace(old, new))
            .run_kova("check")
            .assert_exit_code(2)
            .assert_output_contains(expected);
    }
}

#[test]
fn sql_rule_exempts_only_new_tables_and_down_migrations() {
    let project = create_project_with_rules(DESTRUCTIVE_SQL_RULE);
    let create_sql = "CREATE TABLE users (email text);\n";
    let assert_replay = |path, text: &str, expected| {
        project
            .write(path, text)
            .commit_all()
            .run_kova("rules --replay 1")
            .assert_output_contains(expected);
    };
    assert_replay("db/schema.sql", create_sql, "0 blocked");
    assert_replay("db/schema.sql", &[create_sql, DROP_COLUMN_SQL].concat(), "1 blocked");
    assert_replay("db/fresh.sql", &[create_sql, DROP_COLUMN_SQL].concat(), "0 blocked");
    assert_replay("db/004_markdown.sql", DROP_COLUMN_SQL, "1 blocked");
    assert_replay("db/004.down.sql", DROP_COLUMN_SQL, "0 blocked");
}

#[test]
fn rule_allows_plan_that_removes_forbidden_pattern() {
    let project = create_project_with_rules(&format_no_eval_rule(1.0));
    project
        .start_task(&PLAN.replace("add a function", "remove the `eval` and add a function"))
        .assert_success();
    project.run_kova("advance").assert_success();
    project.run_kova("check").assert_success();
    project
        .replace(&project.get_plan_path(), "remove the", "use")
        .run_kova("check")
        .assert_exit_code(1);
}
