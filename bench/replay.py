#!/usr/bin/env python3
"""Replays a repository's real commits through kova's pipeline, with no model and no `amend`.

    bench/replay.py target/release/kova CLONE --test "COMMAND"

CLONE is a disposable clone with its dependencies installed: its work tree is overwritten.
The script selects the latest commits that have one parent and change a source file. COMMAND runs
without kova to classify each commit and to count its tests, so for Go it needs `-v`. If a commit
makes more tests fail, it is excluded from the success rate. If its tests do not fail without the
rest of the commit, the Tests section of its plan is `none:`. A change to Rust's inline tests cannot
be separated by path, so it gets the waiver only after kova has rejected its red proof.
A finding of `shortcuts` is signed and counted. Each finished task is committed and verified.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from repositories import run_git
from runner_counts import parse_counts

SOURCE_PATH_PATTERN = re.compile(r"\.(py|go|rs|[cm]?[jt]sx?|c|h|cc|cpp)$")
TEST_PATH_PATTERN = re.compile(r"(^|/)(tests?|testdata)/|[._](test|spec)\.\w+$")
INLINE_TEST_PATTERN = re.compile(r"^[-+].*(#\[cfg|#\[test\]|assert\w*!)", re.MULTILINE)
TEST_TIMEOUT = "3m"
MIN_SUCCESS_RATE = 0.97


@dataclass(frozen=True)
class Change:
    status: str
    old_path: str
    new_path: str

    def format_plan_item(self) -> str:
        markers = {"A": " (new)", "D": " (delete)", "R": f" -> `{self.new_path}`"}
        return f"- `{self.old_path}`{markers.get(self.status, '')} as the commit does."


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str
    changes: list[Change]

    def list_paths(self) -> list[str]:
        return sorted(
            {path for change in self.changes for path in (change.old_path, change.new_path)}
        )

    def has_source_change(self) -> bool:
        return any(map(SOURCE_PATH_PATTERN.search, self.list_paths()))

    def list_test_paths(self) -> list[str]:
        return [path for path in self.list_paths() if TEST_PATH_PATTERN.search(path)]


@dataclass(frozen=True)
class Clone:
    root: Path

    @classmethod
    def open(cls, root: Path) -> "Clone":
        clone = cls(root)
        if clone.run_git("status", "--porcelain") or (root / ".kova").exists():
            sys.exit(f"{root} has changes or a .kova directory, which the replay would delete")
        return clone

    def run_command(self, *argv: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            argv, cwd=self.root, capture_output=True, text=True, errors="replace", check=False
        )

    def run_git(self, *arguments: str) -> str:
        return run_git(self.root, "--literal-pathspecs", *arguments)

    def iterate_commits(self, tip: str) -> Iterator[Commit]:
        log = self.run_git("log", "--min-parents=1", "--max-parents=1", "--format=%H %s", tip)
        for line in log.splitlines():
            commit, _, subject = line.partition(" ")
            yield Commit(commit, subject, list(self.iterate_changes(commit)))

    def iterate_changes(self, commit: str) -> Iterator[Change]:
        diff = self.run_git("diff", "--name-status", "--find-renames", "-z", f"{commit}^", commit)
        fields = iter(diff.split("\0")[:-1])
        for status in fields:
            old_path = next(fields)
            yield Change(status[0], old_path, next(fields) if status[0] == "R" else old_path)

    def reset(self, revision: str) -> None:
        shutil.rmtree(self.root / ".kova", ignore_errors=True)
        self.run_git("checkout", "--detach", "--force", "--quiet", revision)
        self.run_git("clean", "--force", "-d", "--quiet")

    def commit_all(self) -> None:
        self.run_git("add", "--all")
        identity = ["-c", "user.name=replay", "-c", "user.email=replay@example.invalid"]
        self.run_git(*identity, "commit", "--quiet", "--no-verify", "--message", "replay")

    def apply_paths(self, commit: Commit, paths: list[str]) -> None:
        if paths:
            self.run_git("restore", "--source", commit.id, "--worktree", "--", *paths)

    def format_finding(self, commit: Commit) -> str:
        """Cites the first hunk that `commit` changes, or any line if it only adds files."""
        for change in commit.changes:
            diff = self.run_git(
                "diff", "--unified=1", f"{commit.id}^", commit.id, "--", change.old_path
            )
            if hunk := re.search(r"^@@ -([1-9]\d*),(\d+)", diff, re.MULTILINE):
                line_range = f"{hunk[1]}-{int(hunk[1]) + int(hunk[2]) - 1}"
                return f"- `{change.old_path}:{line_range}` is where the change begins."
        path = self.run_git("grep", "-Ilz", ".").split("\0")[0]
        return f"- `{path}:1` is there already."


@dataclass(frozen=True)
class Classification:
    kind: str
    """`broken`, `red`, `inline` or `none`."""
    test_count: int | None


@dataclass
class Replay:
    error: str | None = None
    signed_findings: str | None = None
    test_count: int | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    """The duration of each step that succeeded."""


def classify_commit(clone: Clone, commit: Commit, test_command: str) -> Classification:
    """Cached in the clone, as it does not depend on kova."""
    cache_path = clone.root / ".git" / "replay.json"
    cache = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    key = f"{commit.id} {test_command}"

    def run_tests_with(paths: list[str]) -> tuple[int, int | None]:
        """Returns the number of failures, and of tests."""
        clone.reset(f"{commit.id}^")
        clone.apply_paths(commit, paths)
        result = clone.run_command("timeout", TEST_TIMEOUT, *shlex.split(test_command))
        counts = parse_counts(result.stdout + result.stderr)
        if counts and (counts.failed or not result.returncode):
            return counts.failed, counts.total
        return (sys.maxsize if result.returncode else 0), None

    if key not in cache:
        all_paths, test_paths = commit.list_paths(), commit.list_test_paths()
        failed_count, test_count = run_tests_with(all_paths)
        if failed_count == sys.maxsize or (failed_count and failed_count > run_tests_with([])[0]):
            kind = "broken"
        elif test_paths not in ([], all_paths) and run_tests_with(test_paths)[0] > failed_count:
            kind = "red"
        elif edits_inline_test(clone, commit):
            kind = "inline"
        else:
            kind = "none"
        cache[key] = [kind, test_count]
        cache_path.write_text(json.dumps(cache))
    return Classification(*cache[key])


def edits_inline_test(clone: Clone, commit: Commit) -> bool:
    sources = set(commit.list_paths()) - set(commit.list_test_paths())
    diffs = (
        clone.run_git("diff", f"{commit.id}^", commit.id, "--", path)
        for path in sources
        if path.endswith(".rs")
    )
    return any(map(INLINE_TEST_PATTERN.search, diffs))


def build_plan(clone: Clone, commit: Commit, kind: str) -> str:
    remaining_paths = [change.new_path for change in commit.changes if change.status != "D"]
    tests = [
        f"- `{path}` covers the change."
        for path in remaining_paths
        if TEST_PATH_PATTERN.search(path) or (kind == "inline" and path.endswith(".rs"))
    ]
    sections = {
        "Goal": [commit.subject],
        "Findings": [clone.format_finding(commit)],
        "Changes": [change.format_plan_item() for change in commit.changes],
        "Tests": tests if kind != "none" else ["none: no test fails without this change"],
    }
    body = ("\n".join([f"## {name}", *lines]) for name, lines in sections.items())
    return "\n\n".join([f"# {commit.subject}", *body]) + "\n"


def replay_commit(
    kova: str, clone: Clone, commit: Commit, kind: str, config: Path | None, together: bool = False
) -> Replay:
    """`config` replaces the one that `kova init` writes."""
    clone.reset(f"{commit.id}^")
    together = together or edits_inline_test(clone, commit)
    scaffolding_paths = commit.list_paths() if together else commit.list_test_paths()
    implementation_paths = [path for path in commit.list_paths() if path not in scaffolding_paths]
    plan, replay = build_plan(clone, commit, kind), Replay()
    clone.run_command(kova, "init", "--no-model")
    if config:
        shutil.copy(config, clone.root / ".kova/config.toml")
    clone.commit_all()
    with tempfile.NamedTemporaryFile("w", suffix=".md") as plan_file:
        plan_file.write(plan)
        plan_file.flush()
        steps: list[tuple[str, list[str], list[str]]] = [
            ("plan", [], ["research", "--plan", plan_file.name, "--", commit.subject]),
            ("research", [], ["advance"]),
            ("verification", [], ["advance", "--check"]),
            ("scaffolding", scaffolding_paths, ["advance", "--check"]),
            ("implementation", implementation_paths, ["advance", "--check"]),
            ("verify", [], ["verify", "HEAD~1"]),
        ]
        for name, paths, arguments in steps:
            clone.apply_paths(commit, paths)
            if name == "verify":
                clone.commit_all()
                arguments += ["--reviewed"] if kind == "none" or replay.signed_findings else []
            started = time.perf_counter()
            result = clone.run_command(kova, "--json", *arguments)
            seconds, report = time.perf_counter() - started, json.loads(result.stdout)
            if name == "implementation" and (counts := report.get("tests", {}).get("counts")):
                replay.test_count = counts["total"]
            failures = [check for check in report.get("checks", []) if check["verdict"] != "pass"]
            if name == "implementation" and [check["name"] for check in failures] == ["shortcuts"]:
                replay.signed_findings = json.dumps(failures, indent=1)
                clone.run_command(kova, "sign", "shortcuts", "--reason", "replay")
                result = clone.run_command(kova, "advance")
            if result.returncode:
                replay.error = f"{name}: {json.dumps(failures or report, indent=1)}"
                break
            replay.seconds[name] = seconds
    return replay


def create_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kova", type=Path)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--test", required=True, help="the project's test command")
    parser.add_argument("--config", type=Path, help="use this instead of the config of `kova init`")
    parser.add_argument("--tip", default="origin/HEAD", help="the newest commit to consider")
    return parser


def main() -> int:
    parser = create_parser(__doc__)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--with-tests", action="store_true", help="only commits with a test file")
    parser.add_argument("--together", action="store_true", help="write tests and code in one step")
    args = parser.parse_args()
    kova, clone = str(args.kova.resolve()), Clone.open(args.clone)
    original_head = clone.run_git("rev-parse", "HEAD").strip()
    candidates = (
        commit
        for commit in clone.iterate_commits(args.tip)
        if commit.has_source_change() and (commit.list_test_paths() or not args.with_tests)
    )
    commits = list(islice(candidates, args.count))
    replayed_count = done_count = signed_count = verified_count = equal_count = 0
    try:
        for commit in commits:
            classification = classify_commit(clone, commit, args.test)
            kind = classification.kind
            if kind == "broken":
                print(f"{commit.id[:8]} skipped: it makes tests fail", flush=True)
                continue
            replay = replay_commit(kova, clone, commit, kind, args.config, args.together)
            if kind == "inline" and "scaffolding" not in replay.seconds:
                print(commit.id, replay.error, file=sys.stderr)
                kind = "none"
                replay = replay_commit(kova, clone, commit, kind, args.config, args.together)
            is_done = "implementation" in replay.seconds
            replayed_count += 1
            done_count += is_done
            signed_count += replay.signed_findings is not None
            verified_count += replay.error is None
            equal_count += replay.test_count == classification.test_count
            verdict = (
                "REFUSED" if replay.error else "signed" if replay.signed_findings else "verified"
            )
            counts = f"{replay.test_count}/{classification.test_count} tests"
            print(f"{commit.id[:8]} {kind:6} {verdict:8} {counts} {commit.subject}", flush=True)
            if details := replay.error or replay.signed_findings:
                print(commit.id, details, file=sys.stderr, flush=True)
    finally:
        clone.reset(original_head)
    print(
        f"of {replayed_count} commits, {done_count} reached done ({signed_count} after `sign`), "
        f"{verified_count} were verified and {equal_count} had the runner's count of tests; "
        f"{len(commits) - replayed_count} skipped"
    )
    return 0 if replayed_count and done_count >= MIN_SUCCESS_RATE * replayed_count else 1


if __name__ == "__main__":
    sys.exit(main())
