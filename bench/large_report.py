#!/usr/bin/env python3
"""Measures the time and the peak memory with which kova reads the results of many tests.

    bench/large_report.py target/release/kova

The test command only copies a prepared file: a JUnit report, or the records that shims write.
One test in 100 fails, with 2 kB of output. Requires GNU time.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

TEST_COUNTS = (25_000, 100_000, 400_000)
TRACEBACK = "  at some.module.function (some/directory/file.py:123)\n" * 36


def format_junit(test_count: int) -> str:
    def format_case(index: int) -> str:
        failure = f'<failure message="expected 1, got 2">{TRACEBACK}</failure>'
        return (
            f'<testcase classname="tests.test_module_{index // 100}.TestClass" '
            f'name="test_behaviour[{index}]" time="0.01">{"" if index % 100 else failure}</testcase>'
        )

    cases = "\n".join(map(format_case, range(test_count)))
    return f'<testsuite name="large" tests="{test_count}">{cases}</testsuite>'


def format_records(test_count: int) -> str:
    def create_case(index: int) -> dict[str, object]:
        path = f"tests/test_module_{index // 100}.py"
        failure = {"outcome": "failed", "message": "expected 1, got 2", "details": TRACEBACK}
        return {
            "id": f"{path}::TestClass::test_behaviour[{index}]",
            "path": path,
            "names": ["TestClass", "test_behaviour"],
            **({"outcome": "passed"} if index % 100 else failure),
        }

    cases = ({"case": create_case(index)} for index in range(test_count))
    return "".join(f"{json.dumps(record)}\n" for record in ({"start": "large"}, *cases, {"end": 0}))


FORMATS: dict[str, tuple[Callable[[int], str], str]] = {
    "junit": (format_junit, 'run = "cp results out.xml"\n[tests]\nreport = "out.xml"'),
    "records": (format_records, """run = "sh -c 'cp results $KOVA_INSTRUMENTATION/records/1'" """),
}


def measure_check(kova: Path, root: Path, test_count: int) -> tuple[float, float]:
    """Returns the seconds and the peak megabytes of `kova check`."""
    started = time.perf_counter()
    # The peak that this process would see for its child includes its own.
    command: list[str | Path] = ["time", "-q", "-o", "peak", "-f", "%M", kova, "check", "--json"]
    result = subprocess.run(command, cwd=root, capture_output=True, check=False)
    seconds = time.perf_counter() - started
    if json.loads(result.stdout)["tests"]["counts"]["total"] != test_count:
        raise SystemExit(f"kova did not read {test_count} tests: {result.stdout[:1000]!r}")
    return seconds, int((root / "peak").read_text()) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kova", type=Path)
    kova = parser.parse_args().kova.resolve()
    for name, (format_results, settings) in FORMATS.items():
        for test_count in TEST_COUNTS:
            with tempfile.TemporaryDirectory() as directory:
                root = Path(directory)
                subprocess.run(["git", "init", "--quiet", root], check=True)
                (root / ".kova").mkdir()
                (root / ".kova/config.toml").write_text(f"[checks.test]\n{settings}\n")
                (root / ".gitignore").write_text("results\nout.xml\npeak\n")
                (root / "results").write_text(format_results(test_count))
                seconds, megabytes = measure_check(kova, root, test_count)
            print(
                f"{name:8}{test_count:>8,} tests {seconds:6.2f} s {megabytes:5.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
