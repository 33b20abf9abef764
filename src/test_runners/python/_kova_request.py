"""kova's request: the project root, the selection, and the variables to hide from tests."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

DIRECTORY_VARIABLE = "KOVA_INSTRUMENTATION"
# From the import hook, since the project may have cleared its environment by now.
DIRECTORY: str = __spec__.loader_state
SHIM_DIRECTORY = os.path.join(DIRECTORY, "python")

with open(os.path.join(DIRECTORY, "request.json"), "rb") as request_file:
    REQUEST = json.load(request_file)
ROOT: str = os.path.realpath(REQUEST["root"])


class Process:
    # While this is set, another runner in this process is nested: neither recorded nor filtered.
    is_running_tests = False


def to_project_path(path: str | os.PathLike[str]) -> str:
    # A symbolic link in the project keeps its own name.
    path = os.path.abspath(path)
    return os.path.relpath(path if path.startswith(ROOT + "/") else os.path.realpath(path), ROOT)


class Selection:
    """`TestSelection` of selection.rs, indexed. Paths are relative to the project."""

    def __init__(self, selection: Any) -> None:
        fields = selection if isinstance(selection, dict) else {}
        self.is_partial = bool(fields)
        self.is_only = "only" in fields
        self.filters = {(entry["path"], entry["name"]) for entry in fields.get("only", [])}
        names = {name or "" for _, name in self.filters}
        # A filter can also name a file or a class, which selects functions of any name.
        has_only_functions = self.is_only and all(name.startswith("test") for name in names)
        self.function_names = names if has_only_functions else None
        self.filter_paths = {path for path, _ in self.filters}
        for path in self.filter_paths.copy():
            while path:
                path = os.path.dirname(path)
                self.filter_paths.add(path or ".")
        excluded = fields.get("except", [])
        self.excluded_ids = {case["id"] for case in excluded}
        self.failed_ids = {case["id"] for case in excluded if case["outcome"] == "failed"}
        self.excluded_paths = {case["path"] for case in excluded if not case["names"]} - {None}

    def includes_path(self, path: str) -> bool:
        """Returns whether the file or directory can contain a selected test."""
        if self.is_only:
            return None in self.filter_paths or path in self.filter_paths
        return path not in self.excluded_paths

    def excludes_function(self, name: str) -> bool:
        names = self.function_names
        return names is not None and name.startswith("test") and name not in names

    def includes_case(self, case: dict[str, Any]) -> bool:
        path, names = case["path"], case["names"]
        if not self.is_only:
            return case["id"] not in self.excluded_ids and path not in self.excluded_paths
        # A file that did not load may contain any test, so its failure is always reported.
        keys = ((key_path, name) for key_path in (path, None) for name in (*names, None))
        return not names or not self.filters.isdisjoint(keys)


SELECTION = Selection(REQUEST["selection"])


def get_original_value(name: str, value: str) -> str | None:
    original: str | None = REQUEST["original_variables"][name]
    if name not in ("PATH", "PYTHONPATH"):
        return original
    # Keeps the entries that a wrapper such as `uv run` has added.
    entries = ("" if entry == SHIM_DIRECTORY + "/" else entry for entry in value.split(os.pathsep))
    return os.pathsep.join(entry for entry in entries if not entry.startswith(DIRECTORY)) or None


def set_variables(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def restore_original_variables() -> Iterator[None]:
    """Hides the instrumentation from tests and their child processes."""
    if DIRECTORY_VARIABLE not in os.environ:
        yield
        return
    # A launcher or tox may have extended PYTHONPATH where kova did not.
    REQUEST["original_variables"].setdefault("PYTHONPATH", None)
    names = REQUEST["original_variables"].keys() & os.environ.keys()
    instrumented = {name: os.environ[name] for name in names}
    original = {name: get_original_value(name, value) for name, value in instrumented.items()}
    set_variables(original)
    try:
        yield
    finally:
        # A value that the project has assigned in the meantime is kept.
        set_variables(
            {name: instrumented[name] for name in names if os.environ.get(name) == original[name]}
        )


def add_instrumentation(variables: dict[str, str]) -> dict[str, str]:
    """Returns the Python adapter's variables for a child whose environment is `variables`."""
    python_path = variables.get("PYTHONPATH", "")
    if SHIM_DIRECTORY not in python_path:
        python_path = os.pathsep.join(filter(None, [SHIM_DIRECTORY, python_path]))
    return {DIRECTORY_VARIABLE: DIRECTORY, "PYTHONPATH": python_path}
