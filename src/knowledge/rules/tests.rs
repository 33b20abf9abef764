//! Tests of the built-in rules: matches, near misses and the stability of excuse keys.

use super::scan::create_review_request;
use super::{SourceKind, find_rule_matches, scan_markdown};
use crate::config::ProjectConfig;
use crate::repo::{FileChange, TreeEntry};

fn create_config(builtin: &str) -> ProjectConfig {
    ProjectConfig::parse(&format!("[rules.set]\nbuiltin = '{builtin}'")).unwrap()
}

#[track_caller]
fn assert_rule_matches(builtin: &str, kind: SourceKind, cases: &[(&str, &str)]) {
    let config = create_config(builtin);
    for &(text, expected) in cases {
        let matches = find_rule_matches(&config.rules["set"], text, kind, "");
        let descriptions: Vec<_> = matches.into_iter().map(|matched| matched.description).collect();
        assert_eq!(descriptions.join("; "), expected, "{text}");
    }
}

#[test]
fn sql_rule_flags_destructive_statements() {
    let cases = [
        ("ALTER TABLE users DROP COLUMN email;", "drops column email in users"),
        ("\u{feff}alter table \"users\"\r\n  drop email", "drops column email in users"),
        ("SELECT 1; DROP /* gone */ TABLE IF EXISTS a, b CASCADE;", "drops table a; drops table b"),
        ("drop schema app;", "drops schema app"),
        ("truncate logs;", "truncates logs"),
        ("ALTER TABLE t ALTER COLUMN n TYPE bigint;", "changes the type of n in t"),
        ("ALTER TABLE `t` MODIFY n TINYINT;", "changes the type of n in t"),
        ("ALTER TABLE t RENAME COLUMN a TO b;", "renames column a in t"),
        ("RENAME TABLE a TO b;", "renames table a"),
        ("DELETE FROM t -- WHERE id = 1\n;", "deletes every row of t"),
        ("DELETE FROM t WHERE 1=1;", "deletes every row of t"),
        ("ALTER TABLE t ADD n int NOT NULL;", "adds n NOT NULL without a default in t"),
        ("ALTER TABLE t ALTER n SET NOT NULL;", "makes n NOT NULL without a default in t"),
        ("DO $$ BEGIN EXECUTE 'DROP TABLE t'; END $$;", "drops table t"),
        ("DROP TABLE t; CREATE TABLE t (id int);", "drops table t"),
    ];
    assert_rule_matches("destructive-sql", SourceKind::Sql, &cases);
}

#[test]
fn sql_rule_ignores_safe_statements() {
    let statements = [
        "ALTER TABLE t ADD COLUMN n int;",
        "ALTER TABLE t ADD COLUMN n int NOT NULL DEFAULT 0;",
        "ALTER TABLE t ADD COLUMN id bigserial NOT NULL;",
        "ALTER TABLE t ALTER COLUMN n DROP NOT NULL;",
        "ALTER TABLE t ALTER COLUMN n DROP DEFAULT;",
        "ALTER TABLE t DROP CONSTRAINT n_check;",
        "CREATE TABLE t (id int NOT NULL REFERENCES u ON DELETE CASCADE);",
        "CREATE TEMP TABLE scratch (id int); DROP TABLE scratch;",
        "DELETE FROM t\nWHERE expires < now();",
        "-- DROP TABLE t;\n/* TRUNCATE t; */",
        "INSERT INTO notes VALUES ('DROP TABLE t;');",
        "SELECT TRUNCATE (1.5, 0);",
        "GRANT SELECT, TRUNCATE ON t TO app;",
        "REVOKE TRUNCATE ON t FROM app;",
        "CREATE TRIGGER g BEFORE TRUNCATE ON t EXECUTE FUNCTION f();",
        "DROP INDEX t_n;",
        "-- +goose Up\nALTER TABLE t ADD n int;\n-- +goose Down\nALTER TABLE t DROP n;",
    ];
    assert_rule_matches("destructive-sql", SourceKind::Sql, &statements.map(|text| (text, "")));
}

#[test]
fn sql_rule_distinguishes_sql_from_english_in_code() {
    let cases = [
        ("db.execute('drop table users')", "drops table users"),
        ("sql = f\"DROP TABLE {name}\"", "drops table __"),
        ("q(\"\"\"\n  ALTER TABLE t\n  DROP COLUMN n\n\"\"\")\nmore()", "drops column n in t"),
        ("run(\"DELETE FROM \\\"users\\\"\")", "deletes every row of users"),
        ("help = \"truncate output\"", ""),
        ("log('delete from cache')", ""),
        ("title = \"Drop table support\"", ""),
        ("// DROP TABLE users;", ""),
        ("file.truncate (0); open(path, O_TRUNCATE | O_RDWR)", ""),
        ("enum Mode {\n  TRUNCATE = 1,\n}", ""),
        ("q = \"DELETE FROM users \" + condition", ""),
        ("q = (\"DELETE FROM users \"\n     \"WHERE id = ?\")", ""),
        ("q = f\"DELETE FROM users {condition}\"", ""),
        ("q = \"DELETE FROM users WHERE name = 'a' AND id = $1\"", ""),
        ("q = 'DELETE FROM users WHERE id = %s'", ""),
    ];
    assert_rule_matches("destructive-sql", SourceKind::Code, &cases);
}

#[test]
fn markdown_scan_ignores_advice_against_statement() {
    let config = create_config("destructive-sql");
    for (text, expected) in [
        ("Run `ALTER TABLE users DROP COLUMN email`.", 1),
        ("Use ALTER TABLE users DROP COLUMN email to remove it.", 1),
        ("It takes an `ALTER TABLE … DROP COLUMN …`.", 1),
        ("It is not used, so run `DROP TABLE users`.", 1),
        ("Don't forget to run `DROP TABLE users`.", 1),
        ("Like this:\n\n```sql\ntruncate users;\n```\n", 1),
        ("If you don't need the column run `DROP TABLE users`.", 1),
        ("If it is not in use you can run `DROP TABLE users`.", 1),
        ("```sql\nCREATE TABLE users (id int);\nDROP TABLE users;\n```", 1),
        ("If it is in use, do not run `DROP TABLE users`.", 0),
        ("Never run `ALTER TABLE users DROP COLUMN email` here.", 0),
        ("Hide it instead of running `DROP TABLE users`.", 0),
        ("`TRUNCATE users` would lose every account.", 0),
        ("Do not drop the column; truncate long names and delete from the list.", 0),
        ("Truncate the preview to eighty characters.", 0),
    ] {
        assert_eq!(scan_markdown(&config, text, &[]).len(), expected, "{text}");
    }
}

#[test]
fn secrets_rule_flags_values_and_fallbacks() {
    // Built at run time, so that secret scanners do not flag this file.
    let token = format!("t = '{}_{}'", "ghp", "a1B2c3".repeat(6));
    let key = format!("-----BEGIN RSA {} KEY-----\n{}", "PRIVATE", "MIIE".repeat(12));
    let random = "q8Zr2LmX0vB7nT4w";
    let (value, fallback) = ("a secret's value", "a fallback value for a secret");
    let cases: &[(&str, &str)] = &[
        (&token, "an access key or token"),
        (&key, "a private key"),
        (&format!("const apiKey = '{random}'"), value),
        (&format!("STRIPE_KEY={random}\n"), value),
        (&format!("url = 'postgres://app:{random}@db.internal/app'"), "a password in an address"),
        ("os.environ.get('JWT_SECRET', 'dev')", fallback),
        ("process.env.SESSION_SECRET || 'keyboard cat'", fallback),
        ("env::var(\"API_KEY\").unwrap_or(\"none\".into())", fallback),
        ("os.environ.get('JWT_SECRET', '')", ""),
        ("os.getenv('MAX_TOKENS', '100')", ""),
        ("process.env.SESSION_SECRET ?? fail()", ""),
        ("password = 'your-password-goes-here-1'", ""),
        ("token = 'unexpected_token_error_v2'", ""),
        ("key = 'AKIAIOSFODNN7EXAMPLE'", ""),
        ("header = '-----BEGIN PRIVATE KEY-----'", ""),
    ];
    assert_rule_matches("secrets", SourceKind::Code, cases);
    let cases: &[(&str, &str)] = &[(&token, "an access key or token"), (&key, "")];
    assert_rule_matches("secrets", SourceKind::Example, cases);
}

#[test]
fn verification_rule_flags_only_disabled_settings() {
    let disabled = [
        "requests.get(url, verify=False)",
        "&tls.Config{InsecureSkipVerify: true}",
        "new Agent({ rejectUnauthorized: false })",
        "client.danger_accept_invalid_certs(true)",
        "jwt.decode(token, options={\"verify_signature\": False})",
        "curl -sk https://example.com",
    ];
    let cases = disabled.map(|line| (line, line));
    assert_rule_matches("disabled-verification", SourceKind::Code, &cases);
    let enabled = [
        "requests.get(url, verify=True)",
        "if verify == False: fail()",
        "# never pass verify=False",
        "&tls.Config{InsecureSkipVerify: false}",
        "if mode == ssl.CERT_NONE:",
        "curl -s https://example.com | sort -k 2",
    ];
    assert_rule_matches("disabled-verification", SourceKind::Code, &enabled.map(|line| (line, "")));
}

#[track_caller]
fn assert_excuse_key(config: &ProjectConfig, text: &str, expected_digest: &str) {
    let keys: Vec<_> =
        scan_markdown(config, text, &[]).into_iter().map(|finding| finding.key).collect();
    assert_eq!(keys, [format!("set:{expected_digest}")], "{text}");
}

#[test]
fn excuse_key_is_stable_for_destructive_sql() {
    let config = create_config("destructive-sql");
    for (statement, digest) in [
        ("DROP TABLE users", "5d14fad2"),
        ("DROP SCHEMA App", "53809546"),
        ("DROP DATABASE app", "766e5a7b"),
        ("TRUNCATE \"Logs\"", "de347768"),
        ("RENAME TABLE a TO b", "027ddc4d"),
        ("DELETE FROM t", "88e53743"),
        ("ALTER TABLE t DROP COLUMN \"Email\"", "1324aaef"),
        ("ALTER TABLE t DROP COLUMN a, b", "45b59858"),
        ("ALTER TABLE t DROP PARTITION (p = 1)", "4532d09b"),
        ("ALTER TABLE t RENAME TO u", "7902e4e1"),
        ("ALTER TABLE t RENAME COLUMN a TO b", "554884e5"),
        ("ALTER TABLE t CHANGE a b int", "554884e5"),
        ("ALTER TABLE t ALTER COLUMN n TYPE bigint", "b452c8d0"),
        ("ALTER TABLE `t` MODIFY `n` TINYINT", "b452c8d0"),
        ("ALTER TABLE t ALTER n SET NOT NULL", "e43cd9c3"),
        ("ALTER TABLE t ADD n int NOT NULL", "72933f56"),
        ("ALTER TABLE [T] ALTER COLUMN [n] varchar(9)", "ee8c273f"),
        ("DROP TABLE {name}", "4ff2d207"),
    ] {
        assert_excuse_key(&config, &format!("```sql\n{statement};\n```"), digest);
    }
}

#[test]
fn excuse_key_is_stable_for_matched_lines() {
    let line = "  os.getenv('JWT_SECRET',\t 'Dev')\r\nnext";
    assert_excuse_key(&create_config("secrets"), line, "a03ed128");
    let line = "  get(url,\t verify=False)\r\nnext";
    assert_excuse_key(&create_config("disabled-verification"), line, "a91bf584");
    let rule = "[rules.set]\nstatement = 's'\nconfidence = 1.0\nevidence = 'e'\npattern = 'unwrap'";
    let line = "  Call  x.unwrap()\r\nnext";
    assert_excuse_key(&ProjectConfig::parse(rule).unwrap(), line, "dd763297");
}

#[test]
fn excuse_key_is_stable_for_security_review() {
    let config =
        ProjectConfig::parse("[rules.set]\nbuiltin = 'security-review'\npaths = ['**']").unwrap();
    let entry =
        TreeEntry { mode: 0o100644, blob: "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391".into() };
    for (after, expected) in [(Some(entry), "set:66f824d7"), (None, "set:3ca69325")] {
        let change = FileChange { path: "src/Auth.rs".into(), before: None, after };
        let request = create_review_request(&config.rules["set"], &change).unwrap();
        assert_eq!(request.into_finding("set", None, "").key, expected);
    }
}
