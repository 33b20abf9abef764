//! `kova find`: ranking, excluded files, and tolerance of unusual repositories and corrupt indexes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::json;

use crate::common::TestProject;

const UPLOAD_SOURCE: &str = "import net\n\n\ndef checksum(data):\n    return sum(data)\n\n\n\
    def send_upload(file):\n    return net.post(file, timeout=3)\n";

fn create_project() -> TestProject {
    let project = TestProject::create_empty();
    project
        .write(".kova/.gitignore", "*\n")
        .write("app/upload.py", UPLOAD_SOURCE)
        .write("app/colors.py", "def paint(shade):\n    return shade\n")
        .write("app/net.py", "def post(body):\n    return body\n")
        .write("tests/test_upload.py", "def test_upload_timeout():\n    send_upload(timeout=0)\n")
        .write("tests/test_colors.py", "def test_paint():\n    paint(1)\n")
        .write("README.md", "# Upload\nAn upload has a timeout.\n")
        .commit_all();
    project
}

fn find_paths(project: &TestProject, task: &str) -> Vec<String> {
    let hits = project.run_kova(&format!("find --json '{task}'")).assert_success().parse_json();
    hits.as_array().unwrap().iter().map(|hit| hit["path"].as_str().unwrap().to_owned()).collect()
}

fn list_segments(project: &TestProject, store: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(project.resolve_path(".kova/cache").join(store)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn find_reports_definitions_reasons_and_tests() {
    let project = create_project();
    let hits = project
        .run_kova("find -n 1 --json 'uploads hit their timeout'")
        .assert_success()
        .parse_json();
    assert_eq!(hits.as_array().unwrap().len(), 1);
    assert_eq!(hits[0]["path"], "app/upload.py");
    let expected =
        json!({"name": "send_upload", "kind": "function", "start_line": 8, "end_line": 9});
    assert_eq!(hits[0]["definitions"][0], expected);
    let output = project.run_kova("-C app find -n 1 uploads hit their timeout").assert_success();
    output
        .assert_output_contains("app/upload.py  matches ")
        .assert_output_contains("8-9")
        .assert_output_contains("tests: tests/test_upload.py\n");
}

#[test]
fn find_ranks_tests_and_docs_first_only_when_requested() {
    let project = create_project();
    assert_eq!(find_paths(&project, "upload timeout")[0], "app/upload.py");
    assert_eq!(
        find_paths(&project, "fix the flaky test of upload timeout")[0],
        "tests/test_upload.py"
    );
    assert_eq!(find_paths(&project, "mention send_upload in README.md")[0], "README.md");
}

#[test]
fn find_ranks_innermost_traceback_frame_first() {
    let project = create_project();
    let code = "def step():\n    proceed()\n";
    project.write("app/one.py", code).write("app/two.py", code);
    let format_frame =
        |name| format!("  File \"/srv/app/{name}.py\", line 2, in step\n    proceed()\n");
    for [outer, inner] in [["one", "two"], ["two", "one"]] {
        let report = format!("crash\n{}{}", format_frame(outer), format_frame(inner));
        assert_eq!(find_paths(&project, &report)[0], format!("app/{inner}.py"));
    }
}

#[test]
fn find_matches_file_by_commit_message() {
    let project = create_project();
    assert!(find_paths(&project, "flicker").is_empty());
    project
        .append("app/colors.py", "\n")
        .run_git("commit --quiet --all --message 'Stop the flicker'");
    assert_eq!(find_paths(&project, "flicker"), ["app/colors.py"]);
}

#[test]
fn index_tracks_edits_with_bounded_segment_count() {
    let project = create_project();
    assert_eq!(find_paths(&project, "paint")[0], "app/colors.py");
    project.replace("app/colors.py", "paint", "stain").remove("tests/test_colors.py");
    assert!(find_paths(&project, "paint").is_empty());
    for index in 0..12 {
        project.write(&format!("app/new{index}.py"), format!("paint = {index}\n"));
        assert_eq!(find_paths(&project, "paint").len(), 10.min(index + 1));
    }
    assert!(list_segments(&project, "files").len() <= 10);
}

#[test]
fn repeated_search_reuses_index() {
    let project = create_project();
    find_paths(&project, "upload");
    let before = list_segments(&project, "files");
    find_paths(&project, "paint");
    assert_eq!(list_segments(&project, "files"), before);
}

#[test]
fn corrupt_index_does_not_change_results() {
    let project = create_project();
    project
        .append("app/net.py", "\n")
        .run_git("commit --quiet --all --message 'Time out an upload'");
    let run_search = || project.run_kova("find --json 'upload timeout'").assert_success().stdout;
    let expected = run_search();
    let corruptions: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.iter_mut().take(400).for_each(|byte| *byte ^= 1),
        |bytes| bytes[1] ^= 1,
    ];
    for store in ["files", "head", "commits"] {
        for corrupt in corruptions {
            run_search();
            for segment in list_segments(&project, store) {
                let mut bytes = fs::read(&segment).unwrap();
                corrupt(&mut bytes);
                fs::write(segment, bytes).unwrap();
            }
            assert_eq!(run_search(), expected, "{store}");
        }
    }
    fs::remove_dir_all(project.resolve_path(".kova/cache")).unwrap();
    project.write(".kova/cache", "not a folder");
    assert_eq!(run_search(), expected);
}

#[test]
fn find_excludes_secret_files_only() {
    let project = create_project();
    project
        .write(".env", "TOKEN=hunter\n")
        .write("token", "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter\n")
        .write("app/tokenizer.rs", "fn token() { hunter() }\n");
    assert_eq!(find_paths(&project, "token hunter in .env or ./token"), ["app/tokenizer.rs"]);
}

#[test]
fn find_tolerates_binary_large_and_linked_files() {
    let project = create_project();
    project
        .write("app/blob.py", b"upload timeout\0\xff")
        .write("app/huge.py", "upload timeout\n".repeat(300_000))
        .write("app/packed.js", "upload(timeout);".repeat(1000))
        .write("app/nested.py", "[\n".repeat(20_000))
        .write("app/empty.py", "")
        .write("app/latin.py", b"# caf\xe9\ndef espresso(): pass\n");
    symlink("loop", project.resolve_path("loop")).unwrap();
    symlink("..", project.resolve_path("app/up")).unwrap();
    project.run_git("init --quiet module");
    project.run_git("-C module commit --quiet --allow-empty --message start");
    project.commit_all();
    assert_eq!(find_paths(&project, "upload timeout")[0], "app/upload.py");
    assert_eq!(find_paths(&project, "espresso"), ["app/latin.py"]);
    assert_eq!(find_paths(&project, "shrink huge.py")[0], "app/huge.py");
}

#[test]
fn find_leaves_shallow_and_partial_clones_unmodified() {
    let project = create_project();
    project.append("app/net.py", "\n").commit_all().run_git("config uploadpack.allowFilter true");
    let clones = ["--depth=1", "--filter=tree:0", "--filter=blob:none --sparse"];
    for (index, options) in clones.iter().enumerate() {
        let clone = project.home.join(format!("clone{index}"));
        let (source, target) = (project.root.display(), clone.display());
        project.run_git(&format!("clone --quiet {options} file://{source} {target}"));
        project
            .run_kova(&format!("-C {target} find upload"))
            .assert_success()
            .assert_output_contains("app/upload.py");
        assert_eq!(project.run_git(&format!("-C {target} status --short --ignored")), "");
    }
}

#[test]
fn find_works_without_commits_or_source() {
    let project = TestProject::create_empty();
    project.run_kova("find anything").assert_success().assert_output_contains("No file matches");
    project.write("notes.md", "one\nsourdough\n");
    project
        .run_kova("find sourdough")
        .assert_success()
        .assert_output_contains("notes.md")
        .assert_output_contains("1-2");
}

#[test]
fn find_rejects_empty_task() {
    create_project()
        .run_kova("find ' '")
        .assert_exit_code(2)
        .assert_output_contains("the task is empty");
}

#[test]
fn find_reads_task_from_stdin() {
    let hits = create_project()
        .run_kova_with_input("find --json -", "paint a shade\n")
        .assert_success()
        .parse_json();
    assert_eq!(hits[0]["path"], "app/colors.py");
}
