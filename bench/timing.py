"""Test projects and timing functions, shared by the speed benchmarks."""

import os
import resource
import shlex
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir
from pathlib import Path

Command = list[str]

ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "OPENSPEC_TELEMETRY": "0",
    "OPENSPEC_NO_UPDATE_CHECK": "1",
    "KOVA_LOCAL_PORTS": "",
    **{f"GIT_{role}_NAME": "bench" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "bench@example.com" for role in ("AUTHOR", "COMMITTER")},
}
KOVA_GITIGNORE = "*\n!.gitignore\n!config.toml\n"
PLAN = """# Edit
## Goal
Edit a file.
## Findings
- `edited.txt` is there to be edited.
## Changes
- `edited.txt` edit it.
## Tests
none: it is a benchmark.
"""
WARM_UP_RUN_COUNT = 2


def prepend_to_path(directory: Path) -> None:
    os.environ["PATH"] = os.pathsep.join([str(directory), os.environ["PATH"]])


def run_command(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stdout}{result.stderr}")


def measure_milliseconds(
    command: Command, stdin_path: str = os.devnull, expected_exit_code: int = 0
) -> float:
    """Returns the wall-clock time of `command`. Exits if its exit code is not the expected one."""
    file_actions = [
        (os.POSIX_SPAWN_OPEN, 0, stdin_path, os.O_RDONLY, 0),
        *((os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)),
    ]
    start_time = time.perf_counter()
    pid = os.posix_spawnp(command[0], command, os.environ, file_actions=file_actions)
    _, status = os.waitpid(pid, 0)
    elapsed_seconds = time.perf_counter() - start_time
    exit_code = os.waitstatus_to_exitcode(status)
    if exit_code != expected_exit_code:
        raise SystemExit(
            f"{shlex.join(command)} exited with {exit_code}, expected {expected_exit_code}"
        )
    return elapsed_seconds * 1000


def wait_for_usage(process: subprocess.Popen[bytes]) -> resource.struct_rusage:
    """Waits for `process` to exit, sets its `returncode`, and returns its resource usage."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage


def measure_row(title: str, benchmarks: Mapping[str, Callable[[], float]], run_count: int) -> None:
    """Prints the median of each benchmark. Runs are interleaved, so drift affects all equally."""
    samples: dict[str, list[float]] = {name: [] for name in benchmarks}
    for _ in range(WARM_UP_RUN_COUNT + run_count):
        for name, benchmark in benchmarks.items():
            samples[name].append(benchmark())
    medians = (
        f"{name} {statistics.median(times[WARM_UP_RUN_COUNT:]):.1f}"
        for name, times in samples.items()
    )
    print(f"  {title:32} {', '.join(medians)}", flush=True)


def edit_file(path: str = "edited.txt") -> None:
    Path(path).write_text(str(time.time_ns()))


def commit_files(files: dict[str, str]) -> None:
    for path, text in files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    # git rereads every file whose mtime is not older than its index's.
    time.sleep(1.1)
    run_command("git", "config", "gc.auto", "0")
    run_command("git", "add", "--all", "--force")
    run_command("git", "commit", "--no-verify", "--message", "Set up")
    os.sync()


def generate_repository(directory: Path, file_count: int) -> None:
    run_command("git", "init", directory)
    for index in range(file_count):
        path = directory / f"part{index // 2500}/module{index // 50}/file{index}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"file {index}\n")


def iterate_projects(repositories: list[Path], generated_file_count: int) -> Iterator[Path]:
    """Changes into a temporary clone of each repository, then into a generated repository.

    A `generated_file_count` of 0 omits the latter. The parent directory is for temporary files.
    """
    os.environ.update(ENVIRONMENT)
    sources: list[Path | None] = [path.resolve() for path in repositories]
    for source in sources + [None] * bool(generated_file_count):
        with tempfile.TemporaryDirectory() as directory:
            project = Path(directory) / "project"
            if source is None:
                generate_repository(project, generated_file_count)
            else:
                run_command("git", "clone", "--shared", source, project)
            with chdir(project):
                file_count = subprocess.check_output(["git", "ls-files", "-co"]).count(b"\n")
                print(
                    f"{source or 'generated'}: {file_count} files, median milliseconds", flush=True
                )
                yield project
