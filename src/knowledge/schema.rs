//! Loads the database schema from the repository's SQL files, or from the database with `pg_dump`.

use std::collections::{BTreeSet, HashSet};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Context, Result};
use regex::Regex;

use super::rules::{extract_forward_sql, is_rollback};
use crate::KovaError;
use crate::config::{DatabaseUrl, ProjectConfig, UserConfig};
use crate::repo::{Repo, TreeId};
use crate::search::TermSplitter;

/// Only these statements are stored, because a dump can also contain data and passwords.
static TABLE_DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
    let table = r"(?:create\s+(?:\w+\s+)?table|alter\s+table|drop\s+table|create\s+(?:unique\s+)?index[^;]*?\son)";
    let pattern =
        format!(r#"(?i){table}\s+(?:if\s+(?:not\s+)?exists\s+|only\s+)*([\w."`]+)[^;]*;?"#);
    Regex::new(&pattern).expect("a valid pattern")
});

static FOREIGN_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i)\breferences\s+([\w."`]+)"#).expect("a valid pattern"));

#[derive(Default)]
pub struct DatabaseSchema {
    /// The paths of the SQL files, or the database URL.
    pub sources: Vec<String>,
    statements: Vec<TableStatement>,
}

struct TableStatement {
    table: String,
    text: String,
}

impl DatabaseSchema {
    pub fn load(
        repo: &Repo,
        tree: &TreeId,
        config: &ProjectConfig,
        user: &UserConfig,
    ) -> Result<Self> {
        let mut schema = Self::default();
        if let Some(database) = user.database() {
            schema.add_statements(&database.url.address, &run_pg_dump(&database.url)?);
            return Ok(schema);
        }
        let mut files = repo.list_files(tree)?;
        files.retain(|file| {
            let path = file.path.to_lowercase();
            path.ends_with(".sql") && !is_rollback(&path) && !config.tests.paths.matches(&file.path)
        });
        let entries: Vec<_> = files.iter().map(|file| Some(&file.entry)).collect();
        let texts = repo.read_blob_texts(&entries)?;
        files.iter().zip(texts).for_each(|(file, text)| schema.add_statements(&file.path, &text));
        Ok(schema)
    }

    /// Returns the tables whose names share a term with `question`, or all tables if none does.
    pub fn find_relevant_tables(&self, question: &str) -> BTreeSet<&str> {
        let mut splitter = TermSplitter::default();
        let terms: HashSet<_> = splitter.collect_terms(question).into_iter().collect();
        let tables = BTreeSet::from_iter(self.statements.iter().map(|statement| &*statement.table));
        let mut named = tables.clone();
        named.retain(|name| splitter.collect_terms(name).iter().any(|term| terms.contains(term)));
        if named.is_empty() { tables } else { named }
    }

    /// Joins the statements that define `table`, in the order in which they are applied.
    pub fn format_definition(&self, table: &str) -> String {
        let statements = self.statements.iter().filter(|statement| statement.table == table);
        statements.map(|statement| statement.text.clone() + "\n").collect()
    }

    /// Returns the tables that have a foreign key to `table`.
    pub fn find_dependent_tables(&self, table: &str) -> BTreeSet<&str> {
        let dependents = self.statements.iter().filter(|statement| {
            let mut foreign_keys = FOREIGN_KEY.captures_iter(&statement.text);
            foreign_keys.any(|captures| normalize_table_name(&captures[1]) == table)
        });
        dependents.map(|statement| statement.table.as_str()).collect()
    }

    fn add_statements(&mut self, source: &str, sql: &str) {
        let sql = extract_forward_sql(sql);
        let matches = TABLE_DEFINITION.captures_iter(&sql);
        let definitions = matches.filter(|captures| !captures[0].contains(" OWNER TO "));
        let old_count = self.statements.len();
        self.statements.extend(definitions.map(|captures| TableStatement {
            table: normalize_table_name(&captures[1]),
            text: captures[0].split_whitespace().collect::<Vec<_>>().join(" "),
        }));
        self.sources.extend((self.statements.len() > old_count).then(|| source.to_owned()));
    }
}

fn normalize_table_name(table: &str) -> String {
    table.replace(['"', '`'], "").trim_start_matches("public.").to_lowercase()
}

/// Passes the password in the environment, because other users can read a process's arguments.
fn run_pg_dump(url: &DatabaseUrl) -> Result<String> {
    let hint = format!("check [database] in {}", UserConfig::format_path());
    let started = Instant::now();
    let output = Command::new("pg_dump")
        .args(["--schema-only", "--no-owner", "--no-privileges", "--no-password"])
        .args(["--lock-wait-timeout=10s", "--dbname", &url.address])
        .envs(url.password.iter().map(|password| ("PGPASSWORD", password)))
        .env("PGCONNECT_TIMEOUT", "10")
        .stdin(Stdio::null())
        .output()
        .context(
            KovaError::could_not_run("cannot start pg_dump").hint(format!("install it, or {hint}")),
        )?;
    // The arguments are omitted: the URL may contain credentials other than the password.
    let (status, duration) = (output.status, started.elapsed());
    tracing::debug!(command = "pg_dump --schema-only", %status, ?duration, "command ended");
    if !status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let message = format!("cannot read the schema of {}: {}", url.address, stderr.trim());
        return Err(KovaError::could_not_run(message).hint(hint).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
