#!/usr/bin/env python3
"""Times a task and `kova verify` on real commits, side by side with the plain test suite.

    bench/test_time.py target/release/kova CLONE --test "COMMAND" [--other OTHER_KOVA]

CLONE and COMMAND are as for replay.py. The commits are the latest ones with a failing test to show.
`suite` is COMMAND after the commit is applied to its built parent, so it includes the build. `task`
is the sum of all steps to done, and `red` is scaffolding's check alone.
"""

import shlex
import statistics
import time
from itertools import islice
from pathlib import Path

from replay import Clone, Commit, classify_commit, create_parser, replay_commit


def build_parent(clone: Clone, commit: Commit, build_command: str | None) -> None:
    clone.reset(f"{commit.id}^")
    if build_command:
        clone.run_command(*shlex.split(build_command))


def time_suite(clone: Clone, commit: Commit, test_command: str) -> float:
    clone.apply_paths(commit, commit.list_paths())
    started = time.perf_counter()
    clone.run_command(*shlex.split(test_command))
    return time.perf_counter() - started


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--build", help="builds the parent before each measurement")
    parser.add_argument("--other", type=Path, help="another kova executable to compare with")
    parser.add_argument("--count", type=int, default=3)
    args = parser.parse_args()
    clone = Clone.open(args.clone)
    original_head = clone.run_git("rev-parse", "HEAD").strip()
    commits = (
        commit
        for commit in clone.iterate_commits(args.tip)
        if commit.list_test_paths() not in ([], commit.list_paths())
        and commit.has_source_change()
        and classify_commit(clone, commit, args.test).kind == "red"
    )
    executables = {"": args.kova, "other ": args.other}
    rows: list[dict[str, float]] = []
    try:
        for commit in islice(commits, args.count):
            build_parent(clone, commit, args.build)
            row = {"suite": time_suite(clone, commit, args.test)}
            for prefix, executable in filter(lambda item: item[1], executables.items()):
                build_parent(clone, commit, args.build)
                replay = replay_commit(str(executable.resolve()), clone, commit, "red", args.config)
                if replay.error:
                    raise SystemExit(f"{executable} rejected {commit.id}: {replay.error}")
                verify_seconds = replay.seconds.pop("verify")
                row[f"{prefix}task"] = sum(replay.seconds.values())
                row[f"{prefix}red"] = replay.seconds["scaffolding"]
                row[f"{prefix}verify"] = verify_seconds
            print(commit.id[:8], format_row(row), flush=True)
            rows.append(row)
    finally:
        clone.reset(original_head)
    medians = {name: statistics.median(row[name] for row in rows) for name in rows[0]}
    print("median  ", format_row(medians))


def format_row(row: dict[str, float]) -> str:
    return "  ".join(
        f"{name} {seconds:.2f}s ({seconds / row['suite']:.2f}x)" for name, seconds in row.items()
    )


if __name__ == "__main__":
    main()
