"""Converts pytest's items and reports to the fields of a test case."""

from __future__ import annotations

import re
from typing import Any

import pytest
from _kova_records import (
    ANSI_SEQUENCE,
    Case,
    create_case,
    find_first_line,
    get_doctest_names,
    summarize_doctest_failure,
)
from _kova_request import ROOT


def describe_item(item: Any, path: str) -> Case:
    nodes = item.listchain()
    file_indexes = [index for index, node in enumerate(nodes) if isinstance(node, pytest.File)]
    # pytest 6 has a node named `()` for the instance of a class.
    nodes = [node for node in nodes[max(file_indexes, default=-2) + 1 :] if node.name != "()"]
    nodes = nodes or [item]
    if getattr(item, "dtest", None):
        names = get_doctest_names(item.dtest)
    else:
        names = [
            getattr(node, "originalname", None) or node.name.partition("[")[0] for node in nodes
        ]
    # A parameter may contain the path of the checkout.
    suffix = "::".join(node.name for node in nodes).replace(ROOT + "/", "")
    return create_case(f"{path}::{suffix}", path, names)


def summarize_failure(report: Any) -> str:
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash and crash.message.strip():
        return find_first_line(crash.message)
    # Import errors, doctests and missing fixtures have only text. `E` marks an exception's lines.
    text = ANSI_SEQUENCE.sub("", report.longreprtext)
    exception_lines: list[str] = re.findall(r"(?m)^E   ([\w.]+: .*)", text)[-1:]
    marked_lines: list[str] = re.findall(r"(?m)^E +(.+)", text)
    candidates = exception_lines or marked_lines or [find_first_line(text)]
    return summarize_doctest_failure(text) or candidates[0]


def format_details(report: Any) -> str:
    return "\n".join(
        [report.longreprtext, *(f"{title}:\n{text}" for title, text in report.sections)]
    )


def get_skip_reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected failure: {report.wasxfail}".rstrip(": ")
    reason = report.longrepr[2] if isinstance(report.longrepr, (tuple, list)) else report.longrepr
    return re.sub(r"^Skipped: ", "", str(reason))
