//! Finds destructive SQL in SQL files, in the strings of other code, and in prose.

use std::fmt;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use sqlparser::ast::{
    AlterColumnOperation, AlterTableOperation, ColumnDef, ColumnOption, Delete, FromTable,
    ObjectType, Statement,
};
use sqlparser::dialect::{Dialect, GenericDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::{RuleMatch, SourceKind, compile_regex, get_line_range, is_commented};
use OperationKind::*;

/// Limits the cost of text that starts like a statement but never ends.
const MAX_STATEMENT_BYTES: usize = 8_000;

static STATEMENT_START: LazyLock<Regex> = LazyLock::new(|| {
    let drop = r"drop\s+(?:table|schema|database)";
    compile_regex(&format!(
        r"(?i)(?-u:\b)(?:{drop}|(?:alter|rename)\s+table|delete\s+from|truncate)\s"
    ))
});

/// Phrases that count as SQL even in lowercase, because they do not occur in English.
static UNAMBIGUOUS_SQL: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?i)^(?:alter\s+table|truncate\s+table\s+\S+$|drop\s+\w+\s+if\s+exists)")
});

static EXECUTE_CALL: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"(?i)(?:exec\w*|query\w*|sql|raw|prepare|\s-[ce])!?\s*[(=]?\s*(?:\w+,\s*)?[a-z]?#*["'`]+\s*$"#,
    )
});

/// Matches comments and string literals. Only a string with the `run` capture is executed as SQL.
static COMMENT_OR_STRING: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?s)--[^\n]*|/\*.*?\*/|(?<run>(?i:exec\w*|format)[\s(]*N?)?'[^']*'")
});

/// The start of a migration's rollback section, which only reverts what the migration added.
static ROLLBACK_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?im)^--\s*(?:\+(?:goose|migrate) down|migrate:down)|^def downgrade\(")
});
static FORWARD_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?im)^--\s*(?:\+(?:goose|migrate) up|migrate:up)|^def upgrade\(")
});

static CREATE_TABLE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r#"(?i)create\s+(?:(?<temporary>temp\w*)\s+|\w+\s+)?table\s+(?<name>[\w."`]+)\s*(?:\(|as\s)"#,
    )
});

/// A table that `old_text` already creates is not new, and may contain data.
pub fn find_matches(text: &str, kind: SourceKind, old_text: &str) -> Vec<RuleMatch> {
    let code =
        if kind == SourceKind::Sql { blank_comments_and_strings(text) } else { text.to_owned() };
    if !STATEMENT_START.is_match(&code) {
        return Vec::new();
    }
    let find_last = |regex: &Regex, end| Some(regex.find_iter(&text[..end]).last()?.start());
    let old_tables: Vec<_> = CREATE_TABLE.captures_iter(old_text).collect();
    let is_new = |table: &Captures| {
        table.name("temporary").is_some()
            || old_tables.iter().all(|old| old["name"] != table["name"])
    };
    let new_tables = CREATE_TABLE.captures_iter(&code).filter(is_new);
    let new_tables: Vec<_> = new_tables.filter_map(|table| table.name("name")).collect();
    let mut matches = Vec::new();
    for offset in STATEMENT_START.find_iter(&code).map(|matched| matched.start()) {
        let Some(statement) = extract_statement(&code, offset, kind) else { continue };
        for operation in find_operations(statement, kind != SourceKind::Code) {
            // A table created earlier in the same text contains no existing data.
            let mut created = new_tables.iter().filter(|table| table.start() < offset);
            if !created.any(|table| operation.affects_table(table.as_str()))
                && find_last(&ROLLBACK_MARKER, offset) <= find_last(&FORWARD_MARKER, offset)
            {
                let (description, key_input) =
                    (operation.to_string(), operation.encode_v1().to_lowercase());
                matches.push(RuleMatch { offset, description, key_input });
            }
        }
    }
    matches
}

/// Whether `path` follows the naming convention for rollback migrations.
pub fn is_rollback(path: &str) -> bool {
    let path = path.to_lowercase();
    path.strip_suffix("down.sql").is_some_and(|stem| stem.is_empty() || stem.ends_with(['/', '.']))
}

/// Returns the part of a migration before its rollback section, without comments.
pub fn extract_forward_sql(sql: &str) -> String {
    let forward = ROLLBACK_MARKER.find(sql).map_or(sql, |rollback| &sql[..rollback.start()]);
    let remove_comment = |captures: &Captures| match &captures[0] {
        string if string.ends_with('\'') && !string.starts_with("--") => string.to_owned(),
        _ => " ".to_owned(),
    };
    COMMENT_OR_STRING.replace_all(forward, remove_comment).into_owned()
}

/// Replaces comments and the contents of unexecuted strings with spaces, preserving every offset.
fn blank_comments_and_strings(sql: &str) -> String {
    let to_spaces = |captures: &Captures| match &captures[0] {
        executed if captures.name("run").is_some() => executed.to_owned(),
        string if string.starts_with('\'') => format!("'{}'", " ".repeat(string.len() - 2)),
        comment => " ".repeat(comment.len()),
    };
    COMMENT_OR_STRING.replace_all(sql, to_spaces).into_owned()
}

/// Returns the statement at `offset`, or `None` if the text is English or an incomplete statement.
fn extract_statement(text: &str, offset: usize, kind: SourceKind) -> Option<&str> {
    let before = &text[text.floor_char_boundary(offset.saturating_sub(80))..offset];
    let rest = &text[offset..text.floor_char_boundary(offset + MAX_STATEMENT_BYTES)];
    let previous_char = before.trim_end().chars().next_back();
    let quote = previous_char.filter(|c| matches!(c, '"' | '\'' | '`'));
    let is_terminator = |&(index, c): &(usize, char)| {
        (c == ';' || Some(c) == quote) && !rest[..index].ends_with('\\')
    };
    let end = rest.char_indices().find(is_terminator).map_or(rest.len(), |(index, _)| index);
    let (statement, after) = (rest[..end].trim_end(), &rest[end..]);
    let starts_line = text[get_line_range(text, offset).start..offset].trim().is_empty();
    let is_start = quote.is_some() || starts_line || matches!(previous_char, Some(';' | '(' | '$'));
    let is_uppercase =
        rest.starts_with(['D', 'A', 'R', 'T']) && rest[1..].starts_with(char::is_uppercase);
    let is_sql =
        is_uppercase || UNAMBIGUOUS_SQL.is_match(statement) || EXECUTE_CALL.is_match(before);
    let is_terminated = after.starts_with(';') && !statement.contains('\n');
    let is_statement = match kind {
        SourceKind::Sql => true,
        SourceKind::Prose => is_sql || (is_start && is_terminated),
        SourceKind::Code | SourceKind::Example => {
            is_start && (is_sql || is_terminated) && !is_commented(text, offset)
        }
    };
    (is_statement && !is_partial_delete(statement, after)).then_some(statement)
}

/// Code often builds a `DELETE` by concatenation, with the `WHERE` clause in a later string.
fn is_partial_delete(statement: &str, after: &str) -> bool {
    static CONCATENATION: LazyLock<Regex> = LazyLock::new(|| {
        compile_regex(
            r#"(?is)^["'`]\s*(?:\+|\.\s|\\?\s*[a-z]?["'`]\s*where\b)|^["'`];?\s*\n.{0,160}?\+=.{0,12}where\b"#,
        )
    });
    statement.starts_with(['d', 'D'])
        && statement[1..].starts_with(['e', 'E'])
        && CONCATENATION.is_match(after)
}

/// A format placeholder in code, or a placeholder name in prose.
static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"[$#]?\{[^{}\n]*\}|%(?:\(\w+\))?[sIqv]|<\w+>|…|\.\.\."));

/// The fallback for an `ALTER TABLE` in a dialect that the parser does not support.
static DESTRUCTIVE_ALTER: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?is)^alter\s+table\s+(\S+)\s+(drop\s+column|rename\s+(?:column|to)|modify|alter\s+column\s+\S+\s+[a-z]*(?:char|int|text|decimal))",
    )
});

struct DestructiveOperation {
    kind: OperationKind,
    /// The table, schema or database, without quotes.
    table: String,
}

/// A `String` is a column name without quotes, unless the variant specifies otherwise.
#[derive(Clone)]
enum OperationKind {
    DropTable,
    DropSchema,
    DropDatabase,
    Truncate,
    DeleteAllRows,
    RenameTable,
    AlterTableName,
    DropPartition,
    DropColumn(String),
    RenameColumn(String),
    ChangeColumnType(String),
    SetNotNull(String),
    AddNotNullColumn(String),
    /// The first words of an `ALTER TABLE` clause that no dialect parses, in uppercase.
    UnparsedAlter(String),
}

impl fmt::Display for DestructiveOperation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.encode_v1())
    }
}

impl DestructiveOperation {
    fn new(kind: OperationKind, table: impl ToString) -> Self {
        Self { kind, table: unquote_identifier(table) }
    }

    /// Stored format: in lowercase, the input of the excuse keys in committed plans. To reword the
    /// message, give `Display` its own text and leave these strings unchanged.
    fn encode_v1(&self) -> String {
        let table = &self.table;
        match &self.kind {
            DropTable => format!("drops table {table}"),
            DropSchema => format!("drops schema {table}"),
            DropDatabase => format!("drops database {table}"),
            Truncate => format!("truncates {table}"),
            DeleteAllRows => format!("deletes every row of {table}"),
            RenameTable => format!("renames table {table}"),
            AlterTableName => format!("changes the table's name in {table}"),
            DropPartition => format!("drops a partition in {table}"),
            DropColumn(column) => format!("drops column {column} in {table}"),
            RenameColumn(column) => format!("renames column {column} in {table}"),
            ChangeColumnType(column) => format!("changes the type of {column} in {table}"),
            SetNotNull(column) => format!("makes {column} NOT NULL without a default in {table}"),
            AddNotNullColumn(name) => format!("adds {name} NOT NULL without a default in {table}"),
            UnparsedAlter(clause) => format!("alters {table}: {clause}"),
        }
    }

    fn affects_table(&self, table: &str) -> bool {
        self.table.eq_ignore_ascii_case(&unquote_identifier(table))
    }
}

fn unquote_identifier(name: impl ToString) -> String {
    name.to_string().replace(['"', '`', '[', ']'], "")
}

/// With `allow_trailing`, text may follow the statement, whose end is not always marked.
fn find_operations(text: &str, allow_trailing: bool) -> Vec<DestructiveOperation> {
    let text = PLACEHOLDER.replace_all(text, "__").replace("\\n", " ").replace('\\', "");
    // In prose and in strings, arbitrary text can follow a statement.
    let first_line = crate::text::get_first_line(&text);
    let before_quote = text.split(['"', '\'', '`']).next().unwrap_or_default();
    let mut candidates = [&text, before_quote, first_line].into_iter();
    if let Some(statement) = candidates.find_map(|sql| parse_statement(sql, allow_trailing)) {
        return classify_statement(&statement);
    }
    let Some(captures) = DESTRUCTIVE_ALTER.captures(&text) else { return Vec::new() };
    vec![DestructiveOperation::new(UnparsedAlter(captures[2].to_uppercase()), &captures[1])]
}

pub fn is_valid_sql(text: &str) -> bool {
    list_dialects().into_iter().any(|dialect| Parser::parse_sql(dialect, text).is_ok())
}

fn list_dialects() -> [&'static dyn Dialect; 4] {
    [&PostgreSqlDialect {}, &MySqlDialect {}, &MsSqlDialect {}, &GenericDialect {}]
}

fn parse_statement(text: &str, allow_trailing: bool) -> Option<Statement> {
    list_dialects().into_iter().find_map(|dialect| {
        let mut parser = Parser::new(dialect).try_with_sql(text).ok()?;
        let statement = parser.parse_statement().ok()?;
        let has_ended = matches!(parser.peek_token().token, Token::EOF | Token::RParen);
        (has_ended || allow_trailing).then_some(statement)
    })
}

fn classify_statement(statement: &Statement) -> Vec<DestructiveOperation> {
    match statement {
        Statement::Drop { object_type, names, temporary: false, .. } => {
            let kind = match object_type {
                ObjectType::Table => DropTable,
                ObjectType::Schema => DropSchema,
                ObjectType::Database => DropDatabase,
                _ => return Vec::new(),
            };
            names.iter().map(|name| DestructiveOperation::new(kind.clone(), name)).collect()
        }
        Statement::Truncate(truncate) => (truncate.table_names.iter())
            // In a grant or a trigger, TRUNCATE is the name of an event.
            .filter(|target| !["ON", "OR"].contains(&&*target.name.to_string().to_uppercase()))
            .map(|target| DestructiveOperation::new(Truncate, &target.name))
            .collect(),
        Statement::RenameTable(renames) => (renames.iter())
            .map(|rename| DestructiveOperation::new(RenameTable, &rename.old_name))
            .collect(),
        Statement::AlterTable(alter) => (alter.operations.iter())
            .filter_map(|operation| classify_alteration(operation, &alter.operations))
            .map(|kind| DestructiveOperation::new(kind, &alter.name))
            .collect(),
        Statement::Delete(delete) => Vec::from_iter(classify_delete(delete)),
        _ => Vec::new(),
    }
}

fn classify_alteration(
    operation: &AlterTableOperation,
    siblings: &[AlterTableOperation],
) -> Option<OperationKind> {
    use AlterColumnOperation::{SetDataType, SetDefault, SetNotNull};
    use AlterTableOperation::*;
    let sets_default = |column| {
        siblings.iter().any(|sibling| match sibling {
            AlterColumn { column_name, op: SetDefault { .. } } => column_name == column,
            _ => false,
        })
    };
    Some(match operation {
        DropColumn { column_names, .. } => {
            let names: Vec<_> = column_names.iter().map(unquote_identifier).collect();
            OperationKind::DropColumn(names.join(", "))
        }
        DropPartitions { .. } => DropPartition,
        RenameTable { .. } => AlterTableName,
        RenameColumn { old_column_name: name, .. } | ChangeColumn { old_name: name, .. } => {
            OperationKind::RenameColumn(unquote_identifier(name))
        }
        AlterColumn { column_name: name, op: SetDataType { .. } }
        | ModifyColumn { col_name: name, .. } => ChangeColumnType(unquote_identifier(name)),
        AlterColumn { column_name, op: SetNotNull } if !sets_default(column_name) => {
            OperationKind::SetNotNull(unquote_identifier(column_name))
        }
        AddColumn { column_def, .. } if requires_value(column_def) => {
            AddNotNullColumn(unquote_identifier(&column_def.name))
        }
        _ => return None,
    })
}

fn requires_value(column: &ColumnDef) -> bool {
    use ColumnOption::{Default, DialectSpecific, Generated, Identity, NotNull};
    let mut options = column.options.iter().map(|definition| &definition.option);
    let provides_value = |option: &ColumnOption| {
        matches!(option, Default(_) | Generated { .. } | Identity(_) | DialectSpecific(_))
    };
    options.clone().any(|option| matches!(option, NotNull))
        && !options.any(provides_value)
        && !column.data_type.to_string().to_lowercase().ends_with("serial")
}

fn classify_delete(delete: &Delete) -> Option<DestructiveOperation> {
    let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
    let table = from.first().filter(|table| table.joins.is_empty())?.relation.to_string();
    let (table, alias) = table.split_once(' ').unwrap_or((&table, ""));
    let condition = delete.selection.as_ref().map_or("true".to_owned(), ToString::to_string);
    // A placeholder after the table name may expand to a `WHERE` clause.
    let is_unconditional = ["true", "1", "1 = 1"].contains(&&*condition) && !alias.ends_with("__");
    (is_unconditional && delete.limit.is_none())
        .then(|| DestructiveOperation::new(DeleteAllRows, table))
}
