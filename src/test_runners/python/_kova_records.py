"""Writes the records of records.rs, and builds their fields."""

from __future__ import annotations

import os
import re
from json import dumps
from time import perf_counter, time_ns
from traceback import format_exception
from typing import Any, Dict

from _kova_request import DIRECTORY

Case = Dict[str, Any]

MAX_TEXT_LENGTH = 8000
ANSI_SEQUENCE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
DOCTEST_MISMATCH = re.compile(
    r"^Expected(?::\n((?:    .*\n|\n)+)| nothing\n)Got(?::\n((?:    .*\n?)+)| nothing)",
    re.MULTILINE,
)


class RecordWriter:
    def __init__(self, runner: str) -> None:
        # Tests may patch `os`, `open` and `time`, so what is needed later is bound here.
        self.get_process_id, self.get_time = os.getpid, perf_counter
        self.process_id = os.getpid()
        name = f"{time_ns() // 1000}-{self.process_id}.jsonl"
        self.file = open(os.path.join(DIRECTORY, "records", name), "ab")  # noqa: SIM115
        self.write_record("start", runner)

    def write_record(self, kind: str, value: object) -> None:
        # A forked child of a test may return into the runner.
        if self.get_process_id() == self.process_id:
            self.file.write(
                dumps({kind: value}, ensure_ascii=False).encode(errors="replace") + b"\n"
            )
            self.file.flush()

    def write_case(self, case: Case, outcome: str, message: str = "", details: str = "") -> None:
        texts = {"message": normalize_text(message), "details": normalize_text(details)}
        self.write_record("case", {**case, "outcome": outcome, **texts})

    def write_end(self, unrun_count: int) -> None:
        self.write_record("end", unrun_count)
        self.file.close()


def create_case(test_id: str, path: str | None, names: list[str]) -> Case:
    return {"id": test_id, "path": path, "names": names}


def record_load_error(runner: str, path: str, error: BaseException) -> None:
    """Records a run that ended before any test started, because the file `path` raised `error`."""
    details = "".join(format_exception(type(error), error, error.__traceback__))
    writer = RecordWriter(runner)
    writer.write_case(create_case(path, path, []), "failed", find_exception_line(details), details)
    writer.write_end(0)


def format_failure_count(count: int) -> str:
    """Subtests share a case, so its message has to change when another one fails."""
    return f"{count} failures, first " if count > 1 else ""


def normalize_text(text: str) -> str:
    text, half = ANSI_SEQUENCE.sub("", text).strip(), MAX_TEXT_LENGTH // 2
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:half]}\n[...]\n{text[-half:]}"


def find_first_line(text: str) -> str:
    """Skips the indented location that precedes a `SyntaxError`."""
    return next((line for line in text.splitlines() if line[:1].strip()), text)


def find_exception_line(traceback: str) -> str:
    """Returns the line that names the last exception in a standard traceback."""
    return find_first_line(re.split(r'(?m)^  File ".*\n', traceback)[-1])


def get_doctest_names(doctest: Any) -> list[str]:
    """Returns the path of the documented definition, or the name of the module or text file."""
    prefix = f"{doctest.globs.get('__name__')}."
    name: str = doctest.name
    return name[len(prefix) :].split(".") if name.startswith(prefix) else [name]


def summarize_doctest_failure(report: str) -> str | None:
    mismatch = DOCTEST_MISMATCH.search(report)
    if mismatch:
        expected, actual = (" ".join((text or "nothing").split()) for text in mismatch.groups())
        return f"expected {expected}, got {actual}"
    pattern = r"^(?:UNEXPECTED EXCEPTION: |Exception raised:\n.*\n(?:     .*\n)+    )(.+)"
    exception = re.search(pattern, report, re.MULTILINE)
    return exception[1] if exception else None
