#!/usr/bin/env python3
"""Times every command that needs no model, through the shell, git's hooks, Make and MCP."""

import argparse
import json
import shlex
import statistics
from collections import defaultdict
from pathlib import Path

import peers
from timing import (
    PLAN,
    commit_files,
    edit_file,
    iterate_projects,
    measure_milliseconds,
    prepend_to_path,
    run_command,
)

INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench"},
}
TOOL_ARGUMENTS = {
    "status": {},
    "check": {},
    "find": {"query": "read the settings file"},
    "search": {"pattern": "no_such_name"},
    "read_file": {"path": "Makefile.bench"},
}
# One task, from research to push. A suffix ` =N` gives the expected exit code, which defaults to 0.
STEPS = """
kova status --all
kova find 'read the settings file'
kova rules
kova completions bash
kova doctor
make -f Makefile.bench check
kova research 'read the settings file' --draft =1
kova abort
kova research edit --plan ../plan.md
kova advance --check #research
kova advance --check #verification
kova back
kova advance --check #cached
kova advance --check #scaffolding
kova amend --reason=bench
kova advance --check #implementation
kova check --staged
git commit --message=Edit
git push ../remote HEAD:refs/heads/bench
kova verify HEAD~..HEAD --reviewed
"""


def write_mcp_requests(tool: str) -> str:
    """Writes the requests of an MCP session that calls `tool` once, and returns their path."""
    calls = [
        ("initialize", INITIALIZE_PARAMS),
        ("tools/call", {"name": tool, "arguments": TOOL_ARGUMENTS[tool]}),
    ]
    lines = (
        json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}) + "\n"
        for request_id, (method, params) in enumerate(calls)
    )
    Path("../requests").write_text("".join(lines))
    return "../requests"


def measure_task(samples: dict[str, list[float]]) -> None:
    for tool in TOOL_ARGUMENTS:
        samples[f"MCP {tool}"].append(
            measure_milliseconds(["kova", "mcp"], write_mcp_requests(tool))
        )
    for step in STEPS.strip().splitlines():
        line, _, expected_exit_code = step.partition(" =")
        if line.startswith("kova amend"):
            plan = max(Path("research/plans").iterdir(), key=lambda path: path.stat().st_mtime)
            plan.write_text(plan.read_text().replace("edit it", "edit it again"))
        if line.endswith("#implementation"):
            edit_file()
        if line.endswith("--staged"):
            run_command("git", "add", "--all")
        command = shlex.split(line, comments=True)
        samples[line].append(
            measure_milliseconds(command, expected_exit_code=int(expected_exit_code or 0))
        )
        if line == "kova abort":
            run_command("git", "clean", "--force", "research/plans")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kova", type=Path, help="the binary, whose file name must be kova")
    parser.add_argument("repositories", type=Path, nargs="*")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--files", type=int, default=50_000, help="generated repository size")
    args = parser.parse_args()
    prepend_to_path(args.kova.resolve().parent)
    for _ in iterate_projects(args.repositories, args.files):
        samples: dict[str, list[float]] = defaultdict(list)
        samples["kova init (one run)"].append(measure_milliseconds(["kova", "init", "--no-model"]))
        files = {"Makefile.bench": "check:\n\tkova check\n", "edited.txt": ""}
        commit_files(peers.build_configs({"test": "true"}) | files)
        Path("../plan.md").write_text(PLAN)
        run_command("git", "clone", "--bare", "--shared", ".", "../remote")
        run_command("kova", "hook", "install")
        for _ in range(args.runs):
            measure_task(samples)
        for title, times in samples.items():
            print(f"  {title:48} {statistics.median(times):.1f}", flush=True)


if __name__ == "__main__":
    main()
