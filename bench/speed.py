#!/usr/bin/env python3
"""Times kova, prek, lefthook and OpenSpec on clones of the given repositories.

`make bench REPOS="small large"` installs the peers and runs this script.
"""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path

import blake3
import peers
from timing import (
    PLAN,
    Command,
    commit_files,
    edit_file,
    iterate_projects,
    measure_milliseconds,
    measure_row,
    run_command,
)

TRIVIAL_CHECKS = dict.fromkeys(("test", "two", "three"), "true")
PAYLOAD_PATH = ".git/payload.json"
AGENT_HOOK_ARGUMENTS = ["hook", "run", "claude"]
LOG_ARGUMENTS = ["log", "-n", "20"]


def do_nothing() -> None:
    pass


def add_file() -> None:
    edit_file(f"new-{time.time_ns()}.txt")


def measure_after_setup(setup: Callable[[], None], command: Command) -> float:
    setup()
    return measure_milliseconds(command, stdin_path=PAYLOAD_PATH)


def compare_commands(
    title: str, commands: dict[str, Command], run_count: int, setup: Callable[[], None] = do_nothing
) -> None:
    measure_row(
        title,
        {name: partial(measure_after_setup, setup, command) for name, command in commands.items()},
        run_count,
    )


def write_payload() -> None:
    tool_input = {
        "file_path": str(Path("edited.txt").resolve()),
        "old_string": "",
        "new_string": "x",
    }
    payload = {"hook_event_name": "PreToolUse", "cwd": os.getcwd(), "tool_name": "Edit"}
    Path(PAYLOAD_PATH).write_text(json.dumps(payload | {"tool_input": tool_input}))


def start_task(kova: str, task: str) -> None:
    """Starts `task` and advances it to the implementation phase."""
    run_command(kova, "research", task, "--plan", "../plan.md")
    for _ in range(3):
        run_command(kova, "advance", "--check")


def prepare_advance(kova: str) -> None:
    run_command(kova, "back")
    run_command(kova, "check")


def compare_with_peers(kova: str, run_count: int) -> None:
    def stage_edit() -> None:
        edit_file()
        run_command("git", "add", "edited.txt")

    idle_config = {"idle.yaml": peers.build_prek_config(TRIVIAL_CHECKS, always_run=False)}
    commit_files(
        peers.build_configs(TRIVIAL_CHECKS)
        | idle_config
        | {"openspec/changes/edit/proposal.md": PLAN, "edited.txt": ""}
    )
    Path("../plan.md").write_text(PLAN)
    write_payload()
    run_command(kova, "check")
    check_commands = {
        "kova": [kova, "check"],
        "prek": peers.PREK_COMMAND,
        "lefthook": peers.LEFTHOOK_COMMAND,
    }
    compare_commands("check, nothing changed", check_commands, run_count)
    compare_commands("check, after an edit", check_commands, run_count, edit_file)
    compare_commands("check, after a staged edit", check_commands, run_count, stage_edit)
    compare_commands("check, after a new file", check_commands, run_count, add_file)
    run_command("git", "reset", "--hard")
    run_command("git", "clean", "--force")
    start_task(kova, "edit")
    query_commands = {"agent hook": [kova, *AGENT_HOOK_ARGUMENTS], "log": [kova, *LOG_ARGUMENTS]}
    compare_commands(
        "in a task",
        query_commands | {"prek, idle": [*peers.PREK_COMMAND, "-c", "idle.yaml"]},
        run_count,
    )
    measure_advance = partial(
        measure_after_setup, partial(prepare_advance, kova), [kova, "advance"]
    )
    status_commands = {"status": [kova, "status"], "git status": ["git", "status"]}
    benchmarks = {
        name: partial(measure_after_setup, do_nothing, command)
        for name, command in status_commands.items()
    }
    measure_row(
        "advance", {"kova": measure_advance, "git status": benchmarks["git status"]}, run_count
    )
    prepare_advance(kova)
    measure_row("status", benchmarks, run_count)
    compare_commands("", {"OpenSpec": ["openspec", "status", "--change", "edit"]}, 3)
    run_command(kova, "advance")


def extend_log(kova: str, event_count: int) -> None:
    """Extends the hash chain to `event_count` events, then lets kova replay them into its state."""
    last_event = json.loads(Path(".kova/events.jsonl").read_text().splitlines()[-1])
    chain_hash = last_event["hash"]
    with Path(".kova/events.jsonl").open("a") as log:
        for seq in range(last_event["seq"] + 1, event_count + 1):
            body = (
                f'{{"seq":{seq},"time":"{last_event["time"]}","kind":"log","message":"{seq:0120}"'
            )
            chain_hash = blake3.blake3((chain_hash + body).encode()).hexdigest()[:32]
            log.write(f'{body},"hash":"{chain_hash}"}}\n')
    os.sync()
    run_command(kova, "status")


def measure_peak_megabytes(command: Command) -> float:
    with open(PAYLOAD_PATH) as payload:
        time_command = ["time", "--format=%M", *command]
        result = subprocess.run(time_command, stdin=payload, capture_output=True, check=True)
    return int(result.stderr.splitlines()[-1]) / 1024


def compare_log_lengths(kova: str, project: Path, run_count: int) -> None:
    def measure_in_directory(directory: Path, setup: Callable[[], None], command: Command) -> float:
        with chdir(directory):
            return measure_after_setup(setup, command)

    def edit_and_check() -> None:
        edit_file()
        run_command(kova, "check")

    copies = {"100 events": project.with_name("short"), "1,000,000": project.with_name("long")}
    for copy, event_count in zip(copies.values(), (100, 1_000_000), strict=True):
        run_command("cp", "-a", project, copy)
        with chdir(copy):
            write_payload()
            for name in ("events.jsonl", "state.json"):
                Path(".kova", name).unlink()
            start_task(kova, "edit again")
            extend_log(kova, event_count)
    cases: dict[str, tuple[Callable[[], None], Command]] = {
        "agent hook": (do_nothing, AGENT_HOOK_ARGUMENTS),
        "log": (do_nothing, LOG_ARGUMENTS),
        "advance": (partial(prepare_advance, kova), ["advance"]),
        "status": (edit_and_check, ["status"]),
        "check, nothing changed": (do_nothing, ["check", *TRIVIAL_CHECKS]),
        "check, after an edit": (edit_file, ["check", *TRIVIAL_CHECKS]),
        "log --verify": (do_nothing, ["log", "--verify"]),
    }
    for title, (setup, arguments) in cases.items():
        command = [kova, *arguments]
        with chdir(copies["1,000,000"]):
            setup()
            title += f", {measure_peak_megabytes(command):.0f} MB"
        benchmarks = {
            name: partial(measure_in_directory, copy, setup, command)
            for name, copy in copies.items()
        }
        measure_row(title, benchmarks, 3 if "--verify" in arguments else run_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kova", type=Path)
    parser.add_argument("repositories", type=Path, nargs="*")
    parser.add_argument("--runs", type=int, default=25)
    parser.add_argument("--files", type=int, default=50_000, help="generated repository size")
    parser.add_argument("--skip-long-log", action="store_true")
    args = parser.parse_args()
    kova = str(args.kova.resolve())
    for project in iterate_projects(args.repositories, args.files):
        compare_with_peers(kova, args.runs)
        if not args.skip_long_log:
            compare_log_lengths(kova, project, args.runs)


if __name__ == "__main__":
    main()
