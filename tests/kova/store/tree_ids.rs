//! kova's tree id always equals git's, and unused snapshots are pruned.

use std::fs;

use kova::pipeline::Phase;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::common::shell_project::{CONFIG_PATH, PLAN, SOURCE_PATH};
use crate::common::{CommandOutput, TestProject};

const FILE_PATHS: &[&str] = &[
    "a",
    "b.log",
    "c.txt",
    "src/a",
    "src/b.log",
    "src/deep/a",
    "src/deep/c.txt",
    "src.txt",
    "build/a",
    "build/sub/a",
    "-odd \"name\"\n",
    "src/deep",
];

/// Shell commands, in which `$1` is a file path and `$2` is a unique number.
const COMMON_EDITS: &[&str] = &[
    r#"mkdir -p -- "$(dirname -- "$1")" && echo $2 >"$1""#,
    r#"echo $2 >>"$1""#,
    r#"printf $2 | dd of="$1" conv=notrunc"#,
    r#"printf '%s\r\n' $2 >"$1""#,
    r#"echo $2 >../saved && mv -T ../saved "./$1""#,
    r#"touch -c -- "$1""#,
    r#"rm -f -- "$1""#,
    r#"git add -- "$1""#,
    r#"git add --all && git commit -m $2"#,
    r#"git checkout -- "$1""#,
    "git status",
];

const RARE_EDITS: &[&str] = &[
    r#"chmod +x -- "$1""#,
    r#"ln -sfT a "./$1""#,
    r#"rm -rf -- "$1" && mkdir -- "$1""#,
    r#"git add --force -- "$1""#,
    r#"git add --intent-to-add -- "$1""#,
    r#"git rm --cached --force -- "$1""#,
    r#"git update-index --chmod=+x -- "$1""#,
    "git add --renormalize .",
    "git reset --hard",
    "rm -rf src",
    "echo '*.log' >>.gitignore",
    "echo build/ >>.gitignore",
    "echo a >src/.gitignore",
    "rm -f .gitignore src/.gitignore",
    "mkdir -p .git/info && echo '*.txt' >.git/info/exclude",
    "rm .git/info/exclude",
    "mkdir -p ~/.config/git && echo /a >~/.config/git/ignore",
    "rm ~/.config/git/ignore",
    "git config core.fileMode false",
    "git config core.fileMode true",
];

fn create_project() -> TestProject {
    let project = TestProject::create_empty();
    project.write(CONFIG_PATH, "[checks.test]\nrun = \"true\"\n").write(".kova/.gitignore", "*\n");
    project.write("a", "1\n").write("src/a", "1\r\n").write("src/deep/a", "1\n").commit_all();
    project
}

fn run_shell(project: &TestProject, script: &str, arguments: &[&str]) -> CommandOutput {
    CommandOutput::from_command(
        project.build_command("sh").args(["-c", script, "sh"]).args(arguments),
    )
}

fn compute_kova_tree_id(project: &TestProject) -> String {
    project.run_kova("check").assert_success();
    let key: Value = serde_json::from_str(&project.read(".kova/cache/checks/test.json")).unwrap();
    key["inputs"].as_str().unwrap().to_owned()
}

/// Uses an index without timestamps, so that git reads every file.
fn compute_git_tree_id(project: &TestProject) -> String {
    let script =
        "git ls-files --stage -z >../staged; export GIT_INDEX_FILE=../index; rm -f ../index
        git update-index -z --index-info <../staged && git add --all && git write-tree";
    run_shell(project, script, &[]).assert_success().stdout.trim().to_owned()
}

#[track_caller]
fn assert_same_id_after(project: &TestProject, script: &str) {
    run_shell(project, script, &[]).assert_success();
    assert_eq!(compute_kova_tree_id(project), compute_git_tree_id(project), "{script}");
}

#[test]
fn tree_id_matches_git_after_random_edits() {
    let run_count = std::env::var("KOVA_TEST_RUNS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..run_count {
        let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let (project, mut history) = (create_project(), String::new());
        for step in 1000..1100 {
            let edits = if rng.random_bool(0.8) { COMMON_EDITS } else { RARE_EDITS };
            let [script, file] =
                [edits, FILE_PATHS].map(|choices| choices[rng.random_range(0..choices.len())]);
            run_shell(&project, script, &[file, &step.to_string()]);
            history += &format!("\n{file:?}: {script}");
            if rng.random_bool(0.7) {
                assert_eq!(
                    compute_kova_tree_id(&project),
                    compute_git_tree_id(&project),
                    "seed {seed}:{history}"
                );
                history += " (compared)";
            }
        }
    }
}

#[test]
fn tree_id_detects_edit_with_same_size_and_mtime() {
    let project = create_project();
    // git compares ctimes with a resolution of one second.
    assert_same_id_after(&project, "sleep 1.1; git status");
    assert_same_id_after(&project, "touch -r a ../time; echo 2 >a; touch -r ../time a");
    assert_same_id_after(&project, "mkdir more; echo 1 >more/a");
}

#[test]
fn tree_id_excludes_pending_snapshots() {
    let project = create_project();
    let expected = compute_kova_tree_id(&project);
    for script in [
        "echo 1 >src/a.snap.new; echo 1 >src/.lib.rs.pending-snap",
        "mkdir src/snapshots; echo 1 >src/snapshots/b.snap.new",
        "echo 2 >src/snapshots/b.snap.new",
        "git add --all; git commit -m pending; mkdir empty",
        "echo 2 >src/a.snap.new; rm src/.lib.rs.pending-snap",
    ] {
        run_shell(&project, script, &[]).assert_success();
        assert_eq!(compute_kova_tree_id(&project), expected, "{script}");
    }
}

#[test]
fn tree_id_includes_accepted_snapshots_and_similar_names() {
    let project = create_project();
    project.write("src/a.snap.new", "1\n");
    compute_kova_tree_id(&project);
    assert_same_id_after(&project, "mv src/a.snap.new src/a.snap");
    assert_same_id_after(&project, "touch a.new a.snap.newer a.pending-snap");
}

#[test]
fn tree_id_follows_git_setting_changes() {
    let project = create_project();
    for script in [
        "echo 1 >new.log; echo '*.log' >~/list; git config include.path ~/later",
        "printf '[core]\\nexcludesFile = ~/list\\n' >~/later",
        "echo '*.txt' >~/list",
        "mkdir -p empty/below; echo 1 >empty/only.txt",
        "echo 1 >empty/below/file",
        "echo '* text=auto' >.gitattributes; printf '2\\r\\n' >src/a",
        "printf '3\\r\\n' >src/a; printf '3\\r\\n' >a",
        "git add --renormalize src/a",
        "git config filter.loud.clean 'tr a-z A-Z'; echo '/a filter=loud' >>.gitattributes; echo b >a",
        "echo c >a",
        "printf '* text=auto\\n/a ident' >.gitattributes; echo '$Id: 1 $' >a",
        "echo '$Id: 2 $ more' >a",
    ] {
        assert_same_id_after(&project, script);
        assert_same_id_after(&project, "true");
    }
}

#[test]
fn tree_id_matches_git_with_sha256() {
    let project = create_project();
    for script in ["rm -rf .git; git init --object-format=sha256", "true", "echo 2 >src/deep/a"] {
        assert_same_id_after(&project, script);
    }
}

#[test]
fn tree_id_includes_submodule_edits() {
    let project = create_project();
    let add = "git init sub && echo 1 >sub/a && git -C sub add a && git -C sub commit -m 1";
    assert_same_id_after(&project, &format!("{add} && git add sub && git commit -m sub"));
    let clean = compute_kova_tree_id(&project);
    project.write("sub/a", "2\n");
    let edited = compute_kova_tree_id(&project);
    project.write("sub/a", "3\n");
    assert!(edited != clean && ![&clean, &edited].contains(&&compute_kova_tree_id(&project)));
    for script in ["git -C sub commit -am 2", "git add sub", "echo 2 >a", "rm -rf sub"] {
        assert_same_id_after(&project, script);
    }
}

#[test]
fn git_rescans_work_tree_only_for_new_directory() {
    let project = create_project();
    let git = which::which("git").unwrap();
    let project =
        project.with_program("git", &format!("echo \"$@\" >>~/calls; exec {git:?} \"$@\""));
    let read_git_calls_after = |script: &str| {
        run_shell(&project, &format!("{script}; : >~/calls"), &[]).assert_success();
        project.run_kova("check").assert_success();
        fs::read_to_string(project.home.join("calls")).unwrap()
    };
    // A stat cache is not stored if the files are too recent, and it expires at midnight.
    assert!((0..4).any(|_| read_git_calls_after("true").is_empty()));
    let causes_rescan = |script: &str| read_git_calls_after(script).contains("write-tree");
    let scripts = ["echo 2 >a", "echo 2 >src/new", "git add a src/new", "git rm -qf src/deep/a"];
    assert!(scripts.into_iter().filter(|script| causes_rescan(script)).count() <= 1);
    assert!(causes_rescan("mkdir more; echo 1 >more/a"));
}

#[test]
fn corrupt_stat_cache_and_missing_objects_are_rebuilt() {
    let project = create_project();
    for corruption in [
        "for file in .kova/snapshots/objects/survey-*; do printf xx | dd of=$file seek=20 bs=1 conv=notrunc; done",
        "rm -r .kova/snapshots/objects",
        "git reset HEAD~; git reflog expire --expire=now --all; git gc --prune=now",
    ] {
        assert_same_id_after(&project, "echo 2 >>a; git commit -am 2; echo 3 >>src/deep/a");
        assert_same_id_after(&project, "true");
        run_shell(&project, corruption, &[]).assert_success();
        let alternates = "GIT_ALTERNATE_OBJECT_DIRECTORIES=$PWD/.kova/snapshots/objects";
        run_shell(
            &project,
            &format!("{alternates} git archive $1 >/dev/null"),
            &[&compute_kova_tree_id(&project)],
        )
        .assert_success();
    }
}

#[test]
fn touched_file_is_not_stored_again() {
    let project = create_project();
    let list_stored_objects =
        || run_shell(&project, "find .kova/snapshots/objects/?? -type f", &[]).stdout;
    for script in ["true", "true", "touch a"] {
        assert_same_id_after(&project, script);
    }
    assert_eq!(list_stored_objects(), "");
    assert_same_id_after(&project, "echo 2 >a");
    assert_eq!(list_stored_objects().lines().count(), 2);
}

#[test]
fn prune_retains_only_snapshots_in_use() {
    let project = TestProject::create_shell_project();
    project
        .append(SOURCE_PATH, "# dirty before the task\n")
        .write("notes/old.txt", "only in the base\n");
    project.start_task(PLAN).assert_success();
    project.advance_to(Phase::Scaffolding);
    let is_stored = |text: &str| {
        let id = run_shell(&project, "printf %s \"$1\" | git hash-object --stdin", &[text]).stdout;
        project
            .resolve_path(&format!(".kova/snapshots/objects/{}/{}", &id[..2], id[2..].trim()))
            .exists()
    };
    for text in ["passing\n", "lasting\n"] {
        project.write("notes/old.txt", text).run_kova("check build").assert_success();
    }
    assert!(is_stored("passing\n"));
    let aging_script = "find .kova/snapshots -type f -exec touch -t 200001010000 {} +; rm .kova/snapshots/objects/survey-* .kova/snapshots/diff-*";
    run_shell(&project, aging_script, &[]).assert_success();
    project.run_kova("check build").assert_success();
    assert!(!is_stored("passing\n") && is_stored("lasting\n") && is_stored("only in the base\n"));
    project.run_kova("check").assert_exit_code(1).assert_output_contains("notes/old.txt (changed)");
}
