#!/usr/bin/env python3
"""Times `kova find`, `git grep` and aider's repo map, and measures kova's memory at 50,000 files.

Cold means without the tool's cache; the files are always in the page cache. aider runs in a
separate network namespace, with analytics and update checks disabled.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from repositories import check_out, read_json_lines, run_git
from timing import wait_for_usage

SHORT_TASK = "Permutation constructor fails with non-disjoint cycles"
WARM_RUN_COUNT = 30
LARGE_REPOSITORY_FILE_COUNT = 50_000

Command = Sequence[str | Path]


def measure_command(command: Command, directory: Path) -> tuple[float, float]:
    """Returns the wall-clock seconds, and the peak memory of the largest process in megabytes."""
    start_time = time.perf_counter()
    devnull = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=directory, stdin=devnull, stdout=devnull)
    usage = wait_for_usage(process)
    if process.returncode != 0:
        raise SystemExit(f"{command[0]} exited with {process.returncode}")
    return time.perf_counter() - start_time, usage.ru_maxrss / 1024


def build_aider_command(aider: Path, home: Path) -> Command:
    """Returns aider's command. Writes model metadata to `home`, so that aider downloads none."""
    metadata_path = home / "models.json"
    model = {"max_input_tokens": 128_000, "litellm_provider": "openai", "mode": "chat"}
    metadata_path.write_text(json.dumps({"gpt-4o": model, "gpt-4o-mini": model}))
    isolation_command = ["unshare", "--map-root-user", "--net", "env", "-i"]
    environment = [f"PATH={os.environ['PATH']}", f"HOME={home}"]
    environment += ["LITELLM_LOCAL_MODEL_COST_MAP=True", "OPENAI_API_KEY=none"]
    flags = "--no-analytics --no-check-update --no-show-release-notes --no-gitignore"
    flags += " --no-show-model-warnings --model=gpt-4o --openai-api-base=http://127.0.0.1:9"
    flags += " --show-repo-map"
    file_flags = [
        f"--model-metadata-file={metadata_path}",
        f"--chat-history-file={home / 'chat.md'}",
    ]
    return [*isolation_command, *environment, aider, *flags.split(), *file_flags]


def measure_cold_search(kova: Path, aider: Command, directory: Path, run_count: int) -> None:
    find_times, aider_times = [], []
    # The first run of each tool is a warm-up, in which Python compiles aider's modules.
    for _ in range(run_count + 1):
        for cache in [*directory.glob(".kova/*/"), *directory.glob(".aider.tags.cache*")]:
            shutil.rmtree(cache)
        find_times.append(measure_command([kova, "find", SHORT_TASK], directory)[0])
        aider_times.append(measure_command(aider, directory)[0])
    shutil.rmtree(next(directory.glob(".aider.tags.cache*")))
    find_seconds = statistics.median(find_times[1:])
    aider_seconds = statistics.median(aider_times[1:])
    ratio = find_seconds / aider_seconds
    print(f"cold: kova find {find_seconds:.1f} s, aider {aider_seconds:.1f} s, ratio {ratio:.2f}")


def measure_warm_search(kova: Path, directory: Path, reports: list[str]) -> None:
    measure_command([kova, "find", SHORT_TASK], directory)
    grep_times, short_task_times, report_times = [], [], []
    for index in range(WARM_RUN_COUNT):
        grep_times.append(measure_command(["git", "grep", "-n", "Permutation"], directory)[0])
        short_task_times.append(measure_command([kova, "find", SHORT_TASK], directory)[0])
        report_times.append(
            measure_command([kova, "find", "--", reports[index % len(reports)]], directory)[0]
        )
    grep_seconds = statistics.median(grep_times)
    print(f"warm: git grep {grep_seconds * 1000:.0f} ms")
    for name, times in [("one line", short_task_times), ("full bug reports", report_times)]:
        find_seconds = statistics.median(times)
        ratio = find_seconds / grep_seconds
        print(f"warm: kova find, {name}, {find_seconds * 1000:.0f} ms, ratio {ratio:.2f}")


def measure_large_repository(kova: Path, source_directory: Path, directory: Path) -> None:
    """Measures `kova find` on copies of the Python files, made unique so that all are indexed."""
    source_files = [
        (path, (source_directory / path).read_bytes())
        for path in run_git(source_directory, "ls-files", "*.py").split()
    ]
    total_bytes = 0
    for index in range(LARGE_REPOSITORY_FILE_COUNT):
        path, content = source_files[index % len(source_files)]
        copy = directory / f"copy{index // len(source_files)}" / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        total_bytes += copy.write_bytes(content + f"# copy {index}\n".encode())
    run_git(directory, "init", "--quiet")
    run_git(directory, "-c", "core.looseCompression=1", "add", "--all")
    (directory / ".kova").mkdir()
    for name in ["cold", "warm"]:
        seconds, megabytes = measure_command([kova, "find", SHORT_TASK], directory)
        print(
            f"{LARGE_REPOSITORY_FILE_COUNT} files, {total_bytes >> 20} MB, {name}: "
            f"{seconds:.2f} s, peak {megabytes:.0f} MB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sympy", type=Path, help="a clone of sympy")
    parser.add_argument(
        "cases", type=Path, help="JSON lines of bug reports; the last sympy case selects the commit"
    )
    parser.add_argument("--kova", type=Path, default=Path("target/release/kova"))
    parser.add_argument("--aider", type=Path, help="aider executable, for the cold comparison")
    parser.add_argument("--cold-runs", type=int, default=3)
    parser.add_argument(
        "--many-files", action="store_true", help="also measure 50,000 files (several minutes)"
    )
    args = parser.parse_args()
    kova = args.kova.resolve()
    cases = [case for case in read_json_lines(args.cases) if case["repo"] == "sympy/sympy"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        checkout = work_directory / "sympy"
        check_out(args.sympy, cases[-1]["parent"], checkout)
        if args.aider:
            aider_command = build_aider_command(args.aider.absolute(), work_directory)
            measure_cold_search(kova, aider_command, checkout, args.cold_runs)
        measure_warm_search(kova, checkout, [case["task"] for case in cases])
        if args.many_files:
            measure_large_repository(kova, checkout, work_directory / "many")


if __name__ == "__main__":
    main()
