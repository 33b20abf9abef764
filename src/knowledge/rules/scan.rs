//! Applies the rules to a diff, or to the Markdown of a plan or an answer.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::Result;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;

use super::{
    RuleFinding, RuleMatch, SourceKind, compile_regex, excuse_key, find_rule_matches,
    get_line_range, is_rollback,
};
use crate::config::{BuiltinRule, Globs, ProjectConfig, RuleSettings, is_lock_file};
use crate::plan;
use crate::repo::{FileChange, Repo};
use crate::syntax::inline_tests::strip_tests;

const DOC_EXTENSIONS: [&str; 5] = ["md", "mdx", "rst", "adoc", "txt"];

/// Returns the findings that `changes` add. One that existed before, or only moved, is excluded.
pub fn scan_changes(
    repo: &Repo,
    config: &ProjectConfig,
    changes: &[FileChange],
) -> Result<Vec<RuleFinding>> {
    let applies_to = |rule: &RuleSettings, change: &FileChange| {
        (rule.pattern.is_some() || rule.builtin.is_some())
            && rule.paths.as_ref().is_none_or(|paths| paths.matches(&change.path))
    };
    // Plans are checked separately, by `scan_markdown`.
    let changes: Vec<_> = (changes.iter())
        .filter(|change| !change.path.starts_with(plan::PLAN_DIRECTORY))
        .filter(|change| config.rules.values().any(|rule| applies_to(rule, change)))
        .collect();
    let entries = changes.iter().flat_map(|change| [change.before.as_ref(), change.after.as_ref()]);
    let texts = repo.read_blob_texts(&entries.collect::<Vec<_>>())?;
    let mut findings = Vec::new();
    for (id, rule) in &config.rules {
        let (mut old_counts, mut new_matches) = (HashMap::<String, usize>::new(), Vec::new());
        for (change, [before, after]) in changes.iter().zip(texts.as_chunks().0) {
            if !applies_to(rule, change) {
                continue;
            }
            for matched in scan_file(config, rule, &change.path, before, before) {
                *old_counts.entry(matched.key_input).or_default() += 1;
            }
            let matches = scan_file(config, rule, &change.path, after, before).into_iter();
            let matches = matches.chain(create_review_request(rule, change));
            new_matches.extend(matches.map(|matched| (matched, change.path.as_str(), after)));
        }
        for (matched, path, text) in new_matches {
            match old_counts.get_mut(&matched.key_input) {
                Some(count @ 1..) => *count -= 1,
                _ => findings.push(matched.into_finding(id, Some(path), text)),
            }
        }
    }
    Ok(findings)
}

fn scan_file(
    config: &ProjectConfig,
    rule: &RuleSettings,
    path: &str,
    text: &str,
    old_text: &str,
) -> Vec<RuleMatch> {
    let extension = path.rsplit('.').next().unwrap_or_default().to_lowercase();
    let is_example = config.tests.paths.matches(path)
        || DOC_EXTENSIONS.contains(&&*extension)
        || is_lock_file(path);
    let kind = match &*extension {
        _ if is_example && rule.paths.is_none() => SourceKind::Example,
        // A rollback only reverts what its migration added.
        "sql" if is_rollback(path) => SourceKind::Example,
        "sql" | "psql" | "pgsql" | "ddl" => SourceKind::Sql,
        _ => SourceKind::Code,
    };
    let mut matches = find_rule_matches(rule, text, kind, old_text);
    let is_rust_code = kind == SourceKind::Code && extension == "rs";
    if !matches.is_empty() && is_rust_code && rule.paths.is_none() {
        // Inline tests count as examples.
        let mut retained = find_rule_matches(rule, &strip_tests(path, text), kind, old_text);
        retained.extend(find_rule_matches(rule, text, SourceKind::Example, old_text));
        matches.retain(|matched| retained.iter().any(|other| other.key_input == matched.key_input));
    }
    matches
}

/// A review applies to one version of a file, so any later edit requires a new review.
pub fn create_review_request(rule: &RuleSettings, change: &FileChange) -> Option<RuleMatch> {
    let blob_id = change.after.as_ref().map(|entry| entry.blob.as_str());
    let key_input = excuse_key::encode_file_version_v1(&change.path, blob_id);
    let request = RuleMatch { offset: 0, description: "needs a security review".into(), key_input };
    (rule.builtin == Some(BuiltinRule::SecurityReview)).then_some(request)
}

/// A negation in the same clause, at most four words before the match.
static NEGATION: LazyLock<Regex> = LazyLock::new(|| {
    let negation = r"\b(not|never|no|avoid(ing)?|without|instead of|rather than)\b|n['’]t\b";
    compile_regex(&format!(r"(?i)({negation})(?<between>([^\w.,;:!?]+\w+){{0,4}})[^\w.,;:!?]*$"))
});

/// Words that cancel a negation, as in "don't forget to".
static NEGATION_OVERRIDE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?i)\b(forget|hesitate|worry|problem|harm|longer|used|needed|so|then|and|but|just|you|can|need)\b",
    )
});

/// A negation in a conditional clause is part of the condition, and does not negate the match.
static CONDITIONAL_CLAUSE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)\b(if|unless|when|once|since|because)\b[^.,;:!?]*$"));

/// Advice to remove a forbidden pattern complies with the rule.
static REMOVAL_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    let filler = r"(\s+(the|every|each|all|any|old|uses?|calls?|of|to)){0,4}";
    compile_regex(&format!(r"(?i)\b(remove|delete|replace|stop using)s?{filler}\s+$"))
});

static WARNING_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    let data_loss = "(would|will|could) (lose|break|destroy|delete)";
    let prohibition = "is (unsafe|dangerous|forbidden|not (allowed|safe))|must not";
    compile_regex(&format!(r"(?i)^[^`]*`\s+({data_loss}|{prohibition})\b"))
});

/// Advice against a forbidden operation is not a finding. `paths` lists the files that `text`
/// refers to; if it is empty, every rule applies.
pub fn scan_markdown(config: &ProjectConfig, text: &str, paths: &[String]) -> Vec<RuleFinding> {
    let passages = split_code_and_prose(text);
    let mut findings = Vec::new();
    for (id, rule) in &config.rules {
        let matches_path = |globs: &Globs| paths.iter().any(|path| globs.matches(path));
        if !paths.is_empty() && !rule.paths.as_ref().is_none_or(matches_path) {
            continue;
        }
        for (range, kind) in &passages {
            for mut matched in find_rule_matches(rule, &text[range.clone()], *kind, text) {
                matched.offset += range.start;
                let is_secret = rule.builtin == Some(BuiltinRule::Secrets);
                let may_be_advice = !is_secret && *kind == SourceKind::Prose;
                if !(may_be_advice && is_advice_against(text, matched.offset, rule)) {
                    findings.push(matched.into_finding(id, None, text));
                }
            }
        }
    }
    findings
}

fn split_code_and_prose(text: &str) -> Vec<(Range<usize>, SourceKind)> {
    let (mut passages, mut start) = (Vec::new(), 0);
    for (event, block) in Parser::new(text).into_offset_iter() {
        let Event::Start(Tag::CodeBlock(kind)) = event else { continue };
        let language = match kind {
            CodeBlockKind::Fenced(language) => language.to_lowercase(),
            CodeBlockKind::Indented => String::new(),
        };
        let is_sql = language.contains("sql") || language.starts_with("postgres");
        passages.push((start..block.start, SourceKind::Prose));
        start = block.end;
        passages.push((block, if is_sql { SourceKind::Sql } else { SourceKind::Code }));
    }
    passages.push((start..text.len(), SourceKind::Prose));
    passages
}

fn is_advice_against(text: &str, offset: usize, rule: &RuleSettings) -> bool {
    let line = get_line_range(text, offset);
    let (before, after) = (&text[line.start..offset], &text[offset..line.end]);
    // Distances in words are measured from the start of the code span that contains the match.
    let in_span = !before.matches('`').count().is_multiple_of(2);
    let before = before.rsplit_once('`').filter(|_| in_span).map_or(before, |(prose, _)| prose);
    let is_negated = (NEGATION.captures(before))
        .is_some_and(|captures| !NEGATION_OVERRIDE.is_match(&captures["between"]));
    (is_negated && !CONDITIONAL_CLAUSE.is_match(before))
        || (rule.builtin.is_none() && REMOVAL_PHRASE.is_match(before))
        || (in_span && WARNING_PHRASE.is_match(after))
}
