//! Classifies files into roles by path, and infers from a task's title which role it targets.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::terms::{split_identifiers, split_words};
use FileRole::{Config, Docs, Example, External, Source, Test};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileRole {
    Source,
    /// Settings, build files and data.
    Config,
    /// Examples and benchmarks.
    Example,
    Docs,
    Test,
    /// Vendored, generated or binary: not edited in this project.
    External,
}

type RoleTable = LazyLock<FxHashMap<&'static str, FileRole>>;

static EXTENSIONS: RoleTable = LazyLock::new(|| {
    let code = "R S asm awk bash bat c cc cjs clj cljs coffee cpp cs css cts cu cxx d dart el elm \
        erl ex exs f f90 fish fs go groovy h hh hpp hrl hs hxx java jl jq js jsx kt kts l less \
        lisp lua m mjs ml mli mm mts nim nix nu php pl pm proto ps1 pxd py pyi pyx r rb rs s scala \
        scm scss sh sol sql svelte swift tcl tf ts tsx v vim vue y zig zsh";
    let docs = "1 adoc markdown md mdx org rdoc rst tex txt";
    let generated = "lock map sum";
    build_role_table(&[(Source, code), (Docs, docs), (External, generated)])
});

static DIRECTORIES: RoleTable = LazyLock::new(|| {
    let vendored = "3rdparty _vendor deps dist extern node_modules site-packages third-party \
        third_party thirdparty vendor vendored";
    let tests = "Tests __mocks__ __snapshots__ __tests__ e2e fixtures spec test testdata tests";
    let examples = "bench benches benchmark benchmarks demo demos examples samples";
    build_role_table(&[(External, vendored), (Test, tests), (Example, examples)])
});

/// Words that select a role when a task's title starts with them.
static TOPICS: RoleTable = LazyLock::new(|| {
    build_role_table(&[
        (Test, "flaky test tests"),
        (Docs, "changelog doc docs document documentation guide manual readme tutorial typo"),
        (Example, "benchmark benchmarks example examples"),
        (Config, "bump ci dependencies dependency dockerfile makefile workflow"),
    ])
});

/// Words that may precede a word of `TOPICS`.
const TOPIC_PREFIX_WORDS: &str = "a add an broken e2e expand extend failing fix for improve in \
    integration missing more new regression remove rewrite some the unit update write";

fn build_role_table(rows: &[(FileRole, &'static str)]) -> FxHashMap<&'static str, FileRole> {
    rows.iter().flat_map(|&(role, list)| list.split(' ').map(move |word| (word, role))).collect()
}

impl FileRole {
    pub fn from_path(path: &str) -> Self {
        let (directory, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        let by_name = if is_generated(name) {
            Self::External
        } else if is_test_name(stem) {
            Self::Test
        } else {
            EXTENSIONS.get(extension).copied().unwrap_or(Self::Config)
        };
        let by_top_directory = match directory.split('/').next() {
            // A nested `testing` directory is usually the product's test support code.
            Some("testing") => Self::Test,
            // Go or Rust code in these directories is a package that processes documents.
            Some("doc" | "docs") if !matches!(extension, "go" | "rs") => Self::Docs,
            _ => Self::Source,
        };
        let by_directory = directory.split('/').filter_map(|name| DIRECTORIES.get(name).copied());
        by_directory.fold(by_name.max(by_top_directory), Self::max)
    }

    /// The role, other than source, that a task with this `title` targets: `Test` for
    /// "add more tests for upload", but `None` for "upload hangs in tests".
    pub fn from_task_title(title: &str) -> Option<Self> {
        let mut words = split_identifiers(title).map(str::to_lowercase);
        let is_prefix = |word: &str| TOPIC_PREFIX_WORDS.split(' ').any(|prefix| prefix == word);
        TOPICS.get(words.find(|word| !is_prefix(word))?.as_str()).copied()
    }
}

pub fn is_code(path: &str) -> bool {
    path.rsplit_once('.').and_then(|(_, extension)| EXTENSIONS.get(extension)) == Some(&Source)
}

fn is_generated(name: &str) -> bool {
    [".min.", ".pb.", "_pb2.", "-lock.", ".generated."].iter().any(|infix| name.contains(infix))
}

fn is_test_name(stem: &str) -> bool {
    let suffixes = ["_test", "_tests", "_spec", ".test", ".test-d", ".spec", "Test", "Tests"];
    matches!(stem, "conftest" | "test" | "tests")
        || stem.starts_with("test_")
        || suffixes.iter().any(|suffix| stem.ends_with(suffix))
}

/// The normalized name that a test file shares with the code that it covers: `upload` for
/// `upload.rs`, `upload/mod.rs`, `test_upload.py` and `UploadTest.java`.
pub fn get_subject_name(path: &str) -> String {
    let is_generic = |name: &&str| {
        matches!(*name, "__init__.py" | "lib.rs" | "mod.rs" | "src" | "tests.rs" | "tests.py")
            || name.starts_with("index.")
    };
    let name = path.rsplit('/').find(|name| !is_generic(name)).unwrap_or(path);
    let mut words = split_words(&name.split('.').next().unwrap_or(name).replace('-', "_"));
    words.retain(|word| !matches!(word.as_str(), "spec" | "test" | "tests" | "unittest"));
    words.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn role_follows_language_conventions() {
        for (role, paths) in [
            (FileRole::Source, "src/latest.rs pkg/testing/runner.py com/example/A.java doc/man.go"),
            (FileRole::Test, "tests/a.rs a_test.go test_a.py src/a.spec.ts src/ATest.java"),
            (FileRole::Docs, "README.md docs/conf.py"),
            (FileRole::Example, "examples/a.rs"),
            (FileRole::Config, "Cargo.toml Makefile"),
            (FileRole::External, "vendor/a/a_test.go app.min.js Cargo.lock"),
        ] {
            paths.split(' ').for_each(|path| assert_eq!(FileRole::from_path(path), role, "{path}"));
        }
    }

    #[test]
    fn role_matches_leading_title_word() {
        assert_eq!(FileRole::from_task_title("Add more tests for upload"), Some(FileRole::Test));
        assert_eq!(FileRole::from_task_title("docs: explain retries"), Some(FileRole::Docs));
        assert_eq!(FileRole::from_task_title("upload hangs in tests"), None);
    }

    #[test]
    fn subject_name_matches_for_test_and_source() {
        let paths =
            "src/rate_limit/mod.rs test_rate_limit.py RateLimitTest.java rate-limit.test.js";
        paths.split(' ').for_each(|path| assert_eq!(get_subject_name(path), "ratelimit", "{path}"));
    }
}
