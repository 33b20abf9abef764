"""Reads the number of tests from a runner's own output, independently of kova's adapters."""

import re
from dataclasses import dataclass

ANSI_PATTERN = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class TestCounts:
    total: int
    failed: int


@dataclass(frozen=True)
class SummaryFormat:
    """Each pattern's matches are summed. A match without a number counts as one."""

    line: str
    total: str
    failed: str


SUMMARY_FORMATS = {
    "pytest": SummaryFormat(
        r"^[= ]*\d+ \w+.* in [\d.]+s\b.*$",
        r"(\d+) (?:passed|failed|skipped|xfailed|xpassed|error)",
        r"(\d+) (?:failed|error)",
    ),
    "unittest": SummaryFormat(
        r"^(?:Ran \d+ tests?|FAILED \().*$", r"Ran (\d+)", r"(?:\(|, )(?:failures|errors)=(\d+)"
    ),
    "cargo": SummaryFormat(
        r"^test result: .*$", r"(\d+) (?:passed|failed|ignored)", r"(\d+) failed"
    ),
    "go -v": SummaryFormat(r"^ *--- [A-Z]+: ", r"--- ()", r"--- FAIL()"),
    "node": SummaryFormat(r"^[ℹ#] \w+ \d+$", r" tests (\d+)", r" fail (\d+)"),
    "mocha": SummaryFormat(r"^  \d+ (?:passing|pending|failing)", r"(\d+) ", r"(\d+) failing"),
    "jest": SummaryFormat(r"^Tests: .*$", r"(\d+) total", r"(\d+) failed"),
    "vitest": SummaryFormat(r"^ +Tests .*$", r"\((\d+)\)", r"(\d+) failed"),
}


def parse_counts(output: str) -> TestCounts | None:
    """Returns None if no runner printed a summary."""
    text = ANSI_PATTERN.sub("", output)
    for summary in SUMMARY_FORMATS.values():
        if lines := "\n".join(re.findall(summary.line, text, re.MULTILINE)):
            total, failed = (
                sum(int(number or 1) for number in re.findall(pattern, lines))
                for pattern in (summary.total, summary.failed)
            )
            return TestCounts(total, failed)
    return None
