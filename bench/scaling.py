#!/usr/bin/env python3
"""Measures how kova's CPU time scales with the size of each input shape.

It prints the ratio of the CPU times at just under the input's size limit and at a tenth of that,
after subtracting the time for a minimal input. A ratio of 10 is linear.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from llama_server import MOCK_RESPONSES, start_mock_server
from timing import wait_for_usage

KB = 1 << 10
MB = 1 << 20
CONFIG = '[checks.test]\nrun = "sh test.sh"\n'
PLAN = (
    "# Double\n## Goal\nTwice.\n## Findings\n- `a.sh:1` `add` adds.\n"
    "## Changes\n- `a.sh` grows.\n## Tests\nnone: it is small\n## Notes\n"
)
START_TASK_SCRIPT = "$KOVA research double --plan ../plan"


@dataclass
class InputShape:
    name: str
    # A shell script, which reads the input from ../input or from the mock server.
    script: str
    # Generates the input, given the approximate size of its repeated part in bytes.
    generate_input: Callable[[int], str]
    max_bytes: int
    setup_script: str = "true"


def repeat_template(template: str, size: int) -> str:
    """Repeats `template` to about `size` bytes, replacing each @ with the repetition index."""
    count = size // len(template.replace("@", "000000"))
    return "".join(template.replace("@", f"{index:06}") for index in range(count))


def build_plan_shape(name: str, *insertions: tuple[str, str]) -> InputShape:
    def generate_input(size: int) -> str:
        plan = PLAN
        for anchor, template in insertions:
            plan = plan.replace(anchor, anchor + repeat_template(template, size // len(insertions)))
        return plan

    script = "$KOVA research double --plan ../input && $KOVA advance && $KOVA advance --check"
    return InputShape(f"plan: {name}", f"{script} && $KOVA check", generate_input, 1000 * KB)


def build_config_shape(name: str, generate_input: Callable[[int], str]) -> InputShape:
    script = "cat ../input >> .kova/config.toml; $KOVA check test"
    return InputShape(f"config: {name}", script, generate_input, 1000 * KB)


def build_hook_shape(
    name: str, tool: str, generate_tool_input: Callable[[int], object]
) -> InputShape:
    def generate_input(size: int) -> str:
        event = {
            "hook_event_name": "PreToolUse",
            "tool_name": tool,
            "tool_input": generate_tool_input(size),
        }
        return json.dumps(event)

    setup_script = f"{START_TASK_SCRIPT} && $KOVA advance && $KOVA advance --check"
    return InputShape(
        f"hook: {name}", "$KOVA hook run claude < ../input", generate_input, 28 * MB, setup_script
    )


def generate_needs_chain(size: int) -> str:
    template = '[checks.c{:06}]\nrun = "a"\nneeds = ["c{:06}"]\n'
    count = size // len(template.format(0, 0))
    checks = "".join(template.format(index, index + 1) for index in range(count))
    return checks + f'[checks.c{count:06}]\nrun = "a"\n'


def generate_edits(size: int) -> object:
    edits = [{"old_string": "", "new_string": "a"}] * (size // 40)
    return {"file_path": "research/plans/double.md", "edits": edits}


def build_task_shape(name: str, template: str) -> InputShape:
    script = "$KOVA research --draft < ../input"
    return InputShape(
        f"task: {name}", script, lambda size: "add " + repeat_template(template, size), 250 * KB
    )


def build_reply_shape(name: str, generate_input: Callable[[int], str]) -> InputShape:
    last_chunk = MOCK_RESPONSES["/completion"]
    script = "$KOVA gate 'Is it?' < /dev/null"
    return InputShape(
        f"reply: {name}", script, lambda size: generate_input(size) + last_chunk, 28 * MB
    )


SHAPES = [
    build_plan_shape("prose", ("## Notes\n", "Some words about @, and more.\n\n")),
    build_plan_shape("citations", ("## Findings\n", "- `a.sh:1` `add` adds @.\n")),
    build_plan_shape("one long finding", ("adds.", " `a.sh:1`,")),
    build_plan_shape(
        "new files", ("## Changes\n", "- `src/@.sh` (new)\n"), ("adds.", " `src/@.sh`")
    ),
    build_plan_shape("tests", ("small\n", "- `tests/@.sh` shows it.\n")),
    build_plan_shape("nested quotes", ("## Notes\n", ">     ")),
    build_plan_shape("unclosed marks", ("## Notes\n", "*a _b [c <d ")),
    build_config_shape("checks", lambda size: repeat_template('[checks.c@]\nrun = "a"\n', size)),
    build_config_shape("a chain of needs", generate_needs_chain),
    build_config_shape(
        "patterns", lambda size: "[tests]\npaths = [" + repeat_template("'/t/@', ", size) + "]"
    ),
    build_task_shape("different words", "word@ "),
    build_task_shape("paths", "src/m@.sh:1\n"),
    build_task_shape("one word", "aB"),
    build_hook_shape("a file", "Write", lambda size: {"file_path": "a.sh", "content": "x" * size}),
    build_hook_shape(
        "a script", "Bash", lambda size: {"command": repeat_template("kova -x ", size)}
    ),
    build_hook_shape("edits", "MultiEdit", generate_edits),
    build_reply_shape(
        "many events", lambda size: repeat_template('data: {"content":"@","stop":false}\n', size)
    ),
    build_reply_shape(
        "one event", lambda size: '{"content":"","a":[' + repeat_template("1@,", size) + "0]}\n"
    ),
    InputShape(
        "a check's output",
        "echo 'cat ../input; false' > test.sh; $KOVA check",
        lambda size: repeat_template("secret_token_number_@ = 'a'\n", size),
        500 * KB,
    ),
    InputShape(
        "cases",
        "$KOVA gate --calibrate --cases ../input",
        lambda size: repeat_template(
            '{"evidence": "@", "question": "Is it?", "answer": true}\n', size
        ),
        10 * MB,
    ),
]


def measure_shape(
    kova: str, url: str, shape: InputShape, size: int, cpu_limit_seconds: int
) -> tuple[float, int]:
    """Returns the CPU seconds and the exit code of `shape.script` on an input of `size` bytes."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = Path(temporary_directory, "project")
        (root / ".kova").mkdir(parents=True)
        MOCK_RESPONSES["/completion"] = shape.generate_input(size)
        for path, text in {
            ".kova/config.toml": CONFIG,
            ".kova/.gitignore": "*\n",
            "a.sh": "add() { :; }\n",
            "test.sh": "true\n",
            "../plan": PLAN,
            "../input": MOCK_RESPONSES["/completion"],
        }.items():
            (root / path).write_text(text)
        env = {
            "PATH": os.environ["PATH"],
            "HOME": temporary_directory,
            "KOVA": kova,
            "KOVA_MODEL_URL": url,
        }
        setup_script = f"git init -q && {shape.setup_script}"
        subprocess.run(setup_script, shell=True, cwd=root, env=env, check=True, capture_output=True)
        script = f"ulimit -t {cpu_limit_seconds}; exec > /dev/null 2>&1; {shape.script}"
        child = subprocess.Popen(script, shell=True, cwd=root, env=env)
        usage = wait_for_usage(child)
        return usage.ru_utime + usage.ru_stime, child.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kova")
    parser.add_argument("--only", default="", help="run the shapes whose name contains ONLY")
    parser.add_argument("--shrink", type=int, default=1, help="divide each size by SHRINK")
    parser.add_argument("--seconds", type=int, default=60, help="CPU time limit per process")
    args = parser.parse_args()
    kova = os.path.abspath(shutil.which(args.kova) or sys.exit(f"no executable {args.kova}"))
    url = start_mock_server()
    print("| Input | kB | CPU s at a tenth | CPU s | Ratio | Exit |\n" + "|---" * 6 + "|")
    for shape in (shape for shape in SHAPES if args.only in shape.name):
        size = shape.max_bytes // args.shrink
        (baseline_seconds, _), (tenth_seconds, _), (full_seconds, exit_code) = (
            measure_shape(kova, url, shape, input_size, args.seconds)
            for input_size in (100, size // 10, size)
        )
        tenth_seconds -= baseline_seconds
        full_seconds -= baseline_seconds
        ratio = f"{full_seconds / tenth_seconds:.1f}" if tenth_seconds > 0.01 else "too fast"
        times = f"{tenth_seconds:.2f}", f"{full_seconds:.2f}"
        row = (shape.name, size // KB, *times, ratio, exit_code)
        print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
