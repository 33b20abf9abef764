"""Git checkouts and case files, shared by the benchmarks that run on real repositories."""

import json
import shlex
import subprocess
from pathlib import Path
from typing import Any

MIRRORS_HELP = "directory with a clone of each repository at OWNER+NAME/repo"


def read_json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def run_git(directory: Path, *arguments: str) -> str:
    """Runs git in `directory` and returns its stdout. Exits if git fails."""
    result = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, check=False)
    if result.returncode:
        stderr = result.stderr.decode(errors="replace")
        raise SystemExit(f"git {shlex.join(arguments)} failed in {directory}: {stderr}")
    return result.stdout.decode(errors="replace")


def get_mirror_path(mirrors_directory: Path, repo: str) -> Path:
    return mirrors_directory / repo.replace("/", "+") / "repo"


def check_out(mirror: Path, commit: str, directory: Path) -> None:
    """Checks out `commit` in `directory`, and creates `.kova` there for kova's search index.

    The checkout shares the objects of `mirror` but none of its refs, so later commits are
    unreachable.
    """
    if not directory.exists():
        (directory / ".kova").mkdir(parents=True)
        (directory / ".kova/.gitignore").write_text("*\n")
        run_git(directory, "init", "--quiet")
        objects = run_git(mirror, "rev-parse", "--path-format=absolute", "--git-path", "objects")
        (directory / ".git/objects/info/alternates").write_text(objects)
    run_git(directory, "reset", "--quiet", commit)
    # A mirror may omit its largest blobs.
    missing_objects = run_git(
        directory, "rev-list", "--objects", "--missing=print", "--quiet", "HEAD^{tree}"
    )
    if missing_objects:
        for entry in run_git(directory, "ls-files", "--stage", "-z").split("\0"):
            if entry and f"?{entry.split()[1]}" in missing_objects:
                run_git(directory, "update-index", "--force-remove", "--", entry.split("\t", 1)[1])
    run_git(directory, "clean", "--quiet", "--force", "-d")
    run_git(directory, "checkout-index", "--all", "--force", "--index")
