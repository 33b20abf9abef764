//! `[scope]` and `[tests]`: the files that a task may change without listing them in its plan.

use std::sync::LazyLock;

use serde::Deserialize;

use super::Globs;

/// The default directory for the notes that steps write.
pub const NOTES_DIRECTORY: &str = "research/notes/";

const LOCK_FILES: &[&str] = &[
    "Cargo.lock",
    "Gemfile.lock",
    "Package.resolved",
    "Pipfile.lock",
    "bun.lock",
    "bun.lockb",
    "composer.lock",
    "deno.lock",
    "go.sum",
    "go.work.sum",
    "gradle.lockfile",
    "mix.lock",
    "npm-shrinkwrap.json",
    "package-lock.json",
    "packages.lock.json",
    "pdm.lock",
    "pnpm-lock.yaml",
    "poetry.lock",
    "pubspec.lock",
    "uv.lock",
    "yarn.lock",
];

/// Matches by file type, never by directory alone: a `docs/conftest.py` could disable the tests.
const DOCUMENTATION_PATTERNS: &[&str] = &[
    "*.{md,mdx,markdown,rst,adoc}",
    "{CHANGELOG,ChangeLog,Changelog,CHANGES,Changes,HISTORY,NEWS,README}.txt",
    "{CHANGELOG,ChangeLog,Changelog,CHANGES,Changes,HISTORY,NEWS,README}",
    "**/{doc,docs}/**/*.{txt,png,jpg,jpeg,gif,svg,webp}",
    "!{CMakeLists,*requirements*,constraints*}.txt",
    "!.*/",
    ".changeset/*.md",
];

/// Files that instruct agents or configure checks. Lowercase, as some file systems ignore case.
const PROTECTED_PATTERNS: &[&str] = &[
    "/research/plans/",
    ".kova/",
    "{agent,agents,agents.override,claude,claude.local,gemini,qwen,skill}.md",
    "*.{instructions,prompt}.md",
    ".{cursorrules,windsurfrules,clinerules,rules,mcp.json}",
    ".{agents,claude,clinerules,codex,continue,cursor,gemini,junie,kiro,opencode,roo,windsurf}/",
    "/.{github,gitlab,gitea,forgejo,circleci,buildkite,woodpecker,ci}/",
    "{.gitlab-ci,.travis,.drone,.woodpecker,azure-pipelines,bitbucket-pipelines}.{yml,yaml}",
    "jenkinsfile",
];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct ScopeSettings {
    pub always: Globs,
}

impl ScopeSettings {
    pub fn is_allowed(&self, path: &str) -> bool {
        let is_note = path.starts_with(NOTES_DIRECTORY) && path.ends_with(".md");
        (is_note || self.always.matches(path)) && !Self::is_protected(path)
    }

    /// Returns whether `path` may change only if a plan lists it under Changes.
    pub fn is_protected(path: &str) -> bool {
        static PROTECTED_GLOBS: LazyLock<Globs> =
            LazyLock::new(|| Globs::from_builtin(PROTECTED_PATTERNS.iter().copied()));
        PROTECTED_GLOBS.matches(&path.to_lowercase())
    }
}

impl Default for ScopeSettings {
    fn default() -> Self {
        // The braces prevent a match with the contents of a directory of the same name.
        let lock_files = format!("{{{}}}", LOCK_FILES.join(","));
        let patterns = DOCUMENTATION_PATTERNS.iter().copied().chain([lock_files.as_str()]);
        Self { always: Globs::from_builtin(patterns) }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct TestSettings {
    pub paths: Globs,
    /// A JUnit file, or a directory of them, that the test command writes.
    pub report: Option<String>,
    /// If false, the test command is not instrumented, and its exit status decides.
    pub read_results: bool,
}

impl Default for TestSettings {
    fn default() -> Self {
        Self { paths: Globs::from_builtin(["tests/", "test/"]), report: None, read_results: true }
    }
}

pub fn is_lock_file(path: &str) -> bool {
    path.rsplit('/').next().is_some_and(|name| LOCK_FILES.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROTECTED_PATHS: &str = "research/plans/other.md AGENTS.md docs/Claude.md .claude/x.md \
        .github/workflows/ci.yml .github/copilot-instructions.md .gitlab-ci.yml .ci/run \
        .kova/config.toml";

    #[test]
    fn default_scope_allows_only_lock_files_and_docs() {
        let scope = ScopeSettings::default();
        let allowed = "Cargo.lock web/yarn.lock CHANGES.rst ChangeLog NEWS.txt README.md \
            docs/api/a.png doc/guide.txt .changeset/a.md";
        for path in allowed.split_whitespace() {
            assert!(scope.is_allowed(path), "{path}");
        }
        let rejected = "docs/conftest.py docs/conf.py doc/man_docs.go docs/requirements.txt \
            docs/CMakeLists.txt history.py NEWS/conftest.py a.md/conftest.py uv.lock/conftest.py \
            Cargo.toml .tool/rules.md";
        for path in rejected.split_whitespace().chain(PROTECTED_PATHS.split_whitespace()) {
            assert!(!scope.is_allowed(path), "{path}");
        }
    }

    #[test]
    fn wildcard_scope_excludes_protected_paths() {
        let scope = ScopeSettings { always: Globs::new(["**"]).unwrap() };
        assert!(scope.is_allowed("src/agents.rs"));
        for path in PROTECTED_PATHS.split_whitespace() {
            assert!(!scope.is_allowed(path), "{path}");
        }
    }
}
