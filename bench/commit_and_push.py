#!/usr/bin/env python3
"""Times a check, a commit and a push that each require the same test suite, with all files staged.

Each tool has a separate clone, and installs its hooks there with its own command.
"""

import argparse
import shlex
from contextlib import chdir
from functools import partial
from pathlib import Path

import peers
from timing import (
    Command,
    commit_files,
    edit_file,
    iterate_projects,
    measure_milliseconds,
    measure_row,
    prepend_to_path,
    run_command,
)


def measure_change(clone: Path, check_command: Command) -> float:
    with chdir(clone):
        edit_file()
        run_command("git", "add", "--all")
        steps = [
            check_command,
            ["git", "commit", "--message", "Edit"],
            ["git", "push", "../remote", f"HEAD:refs/heads/{clone.name}"],
        ]
        return sum(map(measure_milliseconds, steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kova", type=Path)
    parser.add_argument("repository", type=Path)
    parser.add_argument("suite", help="the project's test command")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    kova = str(args.kova.resolve())
    tools = {
        "kova": ([kova, "hook", "install"], [kova, "check"]),
        "prek": (
            ["prek", "install", *(f"--hook-type={hook}" for hook in peers.HOOKS)],
            peers.PREK_COMMAND,
        ),
        "lefthook": (["lefthook", "install"], peers.LEFTHOOK_COMMAND),
    }
    prepend_to_path(Path(kova).parent)
    for project in iterate_projects([args.repository], 0):
        commit_files(peers.build_configs({"test": args.suite}) | {"edited.txt": ""})
        run_command("git", "clone", "--bare", "--shared", project, "../remote")
        for name, (install_command, _) in tools.items():
            run_command("git", "clone", "--shared", project, f"../{name}")
            with chdir(f"../{name}"):
                run_command(*install_command)
        benchmarks = {
            name: partial(measure_change, project.with_name(name), check_command)
            for name, (_, check_command) in tools.items()
        }
        baseline = {"the suite alone": partial(measure_milliseconds, shlex.split(args.suite))}
        measure_row("check, commit and push", {**benchmarks, **baseline}, args.runs)


if __name__ == "__main__":
    main()
