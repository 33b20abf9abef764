"""The pytest plugins that apply the selection and record each test."""

from __future__ import annotations

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Generator
from contextlib import ExitStack
from types import FunctionType
from typing import Any

import pytest
from _kova_pytest_fields import describe_item, format_details, get_skip_reason, summarize_failure
from _kova_records import Case, RecordWriter, create_case, format_failure_count, record_load_error
from _kova_request import (
    SELECTION,
    Process,
    add_instrumentation,
    restore_original_variables,
    to_project_path,
)

# pytest 7 replaced `py.path` objects with `pathlib` objects, under new names.
HAS_PATHLIB_API = not pytest.__version__.startswith("6.")


def register_plugins(config: Any) -> None:
    recorder = RecordingPlugin(config)
    config.pluginmanager.register(recorder, "kova-records")
    if SELECTION.is_partial:
        config.pluginmanager.register(SelectionPlugin(recorder), "kova-selection")


def get_root_directory(config: Any) -> str:
    return str(config.rootpath if HAS_PATHLIB_API else config.rootdir)


class RecordingPlugin:
    """With xdist, each worker records its own tests, and the controller records the collection."""

    writer: RecordWriter

    def __init__(self, config: Any) -> None:
        self.config = config
        self.cleanup = ExitStack()
        self.cases: dict[Any, Case] = {}
        self.paths: dict[str, str] = {}
        self.reports: dict[str, list[Any]] = defaultdict(list)
        self.unfinished_ids: set[str] = set()
        self.has_collected = False
        self.attempt_count = 0

    @property
    def is_worker(self) -> bool:
        return hasattr(self.config, "workerinput")

    @property
    def is_controller(self) -> bool:
        return bool(self.config.pluginmanager.has_plugin("dsession"))

    def get_case(self, item: Any) -> Case:
        if item not in self.cases:
            path = str(item.path if HAS_PATHLIB_API else item.fspath)
            if path not in self.paths:
                self.paths[path] = to_project_path(path)
            self.cases[item] = describe_item(item, self.paths[path])
        return self.cases[item]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        Process.is_running_tests = True
        self.cleanup.callback(setattr, Process, "is_running_tests", False)
        self.cleanup.enter_context(restore_original_variables())
        self.config.add_cleanup(self.cleanup.close)
        outcome = yield
        if not outcome.excinfo:
            return
        self.cleanup.close()
        error = outcome.excinfo[1]
        if type(error).__name__ == "ConftestImportFailure":
            record_load_error("pytest", to_project_path(error.path), error.__cause__ or error)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self.writer = RecordWriter("pytest")
        if self.is_controller:
            # The controller runs no test, and its workers need the instrumentation.
            os.environ.update(add_instrumentation(dict(os.environ)))

    def pytest_collectreport(self, report: Any) -> None:
        if report.passed or self.is_worker:
            return
        file_name, separator, suffix = report.nodeid.partition("::")
        path = to_project_path(os.path.join(get_root_directory(self.config), file_name))
        case = create_case(path + separator + suffix, path, [])
        # Each xdist worker reports the same file.
        if self.cases.setdefault(report.nodeid, case) is not case:
            return
        if report.failed:
            self.writer.write_case(
                case, "failed", summarize_failure(report), format_details(report)
            )
        else:
            self.writer.write_case(case, "skipped", get_skip_reason(report))

    def pytest_deselected(self, items: list[Any]) -> None:
        # One item for each function, which may have thousands of parameters.
        for item in {item.nodeid.partition("[")[0]: item for item in items}.values():
            self.writer.write_record("deselected", self.get_case(item))

    def pytest_collection_finish(self, session: Any) -> None:
        if not self.is_worker and not self.config.option.collectonly:
            self.record_collected([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        if not self.has_collected:
            self.record_collected(ids)

    def record_collected(self, node_ids: list[str]) -> None:
        self.has_collected, self.unfinished_ids = True, set(node_ids)
        self.writer.write_record("collected", len(node_ids))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self.attempt_count = 0
        self.writer.write_record("begin", self.get_case(item))
        outcome = yield
        reports = self.reports.pop(item.nodeid, [])
        if not outcome.excinfo:
            self.record_test(item, reports)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: Any) -> Generator[None, Any, None]:
        """Detects retries by any plugin: only the last attempt determines the outcome."""
        self.attempt_count += 1
        self.reports.pop(item.nodeid, None)
        yield

    def pytest_runtest_logreport(self, report: Any) -> None:
        if not self.is_controller:
            self.reports[report.nodeid].append(report)
        elif report.when == "teardown":
            self.unfinished_ids.discard(report.nodeid)

    def record_test(self, item: Any, reports: list[Any]) -> None:
        self.unfinished_ids.discard(item.nodeid)
        # A subtest's report has a context.
        phases = [report for report in reports if not hasattr(report, "context")]
        microseconds = max(0, int(sum(report.duration for report in phases) * 1e6))
        case = {**self.get_case(item), "microseconds": microseconds}
        failures = [report for report in reports if report.failed]
        skips = [report for report in phases if report.skipped or hasattr(report, "wasxfail")]
        if failures:
            details = "\n".join(map(format_details, failures))
            message = format_failure_count(len(failures)) + summarize_failure(failures[0])
            self.writer.write_case(case, "failed", message, details)
        elif skips:
            self.writer.write_case(case, "skipped", get_skip_reason(skips[0]))
        elif not any(report.when == "call" and report.passed for report in reports):
            self.writer.write_case(case, "skipped", "pytest did not call the test")
        elif self.attempt_count > 1 or any(report.outcome == "rerun" for report in reports):
            self.writer.write_case(case, "passed_on_retry")
        else:
            self.writer.write_case(case, "passed")

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception) and hasattr(self, "writer"):
            self.writer.write_record("problem", f"pytest.exit was called: {excinfo.value}")

    def pytest_internalerror(self, excinfo: Any) -> None:
        if hasattr(self, "writer"):
            self.writer.write_record(
                "problem", f"pytest had an internal error: {excinfo.exconly()}"
            )

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        # A plugin with its own loop reports tests without calling `pytest_runtest_protocol`.
        self.attempt_count = 0
        for item in getattr(session, "items", []):
            if item.nodeid in self.reports:
                self.record_test(item, self.reports.pop(item.nodeid))
        # A failure that stopped the controller is in a worker's records.
        has_worker_failure = self.is_controller and session.testsfailed
        self.writer.write_end(0 if has_worker_failure else len(self.unfinished_ids))


class SelectionPlugin:
    def __init__(self, recorder: RecordingPlugin) -> None:
        self.recorder = recorder

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: Any) -> None:
        coverage_plugin = session.config.pluginmanager.get_plugin("_cov")
        if coverage_plugin and SELECTION.is_only:
            coverage_plugin.options.cov_fail_under = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        config.option.continue_on_collection_errors = True
        # Otherwise syrupy fails the run for the snapshots of unselected tests.
        config.option.warn_unused_snapshots = True
        if SELECTION.is_only:
            config.option.maxfail = 0
            # Otherwise the partly rewritten modules would be cached.
            if sys.dont_write_bytecode:
                rewrite_only_selected_tests()

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, name: str, obj: object) -> list[Any] | None:
        """Skips the parametrization of a function that no filter can select."""
        return [] if isinstance(obj, FunctionType) and SELECTION.excludes_function(name) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        """Removes unselected arguments, to which `pytest_ignore_collect` does not apply."""

        def is_selected(argument: str) -> bool:
            path = argument.partition("::")[0]
            return not os.path.isfile(path) or not should_ignore(path)

        session.config.args = list(filter(is_selected, session.config.args))

    if HAS_PATHLIB_API:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
            return should_ignore(collection_path) or None

    else:

        @pytest.hookimpl(tryfirst=True)
        def pytest_ignore_collect(self, path: Any) -> bool | None:  # type: ignore[misc]
            return should_ignore(path) or None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: Any, items: list[Any]) -> None:
        # A hook of the project can fail the session because of any test.
        hooks = config.hook.pytest_sessionfinish.get_hookimpls()
        if any(str(hook.plugin_name).endswith("conftest.py") for hook in hooks):
            SELECTION.excluded_ids = SELECTION.failed_ids
        items[:] = [item for item in items if SELECTION.includes_case(self.recorder.get_case(item))]

    def pytest_sessionfinish(self, session: Any) -> None:
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK


def rewrite_only_selected_tests() -> None:
    """Rewriting the assertions of a large file takes longer than running a few of its tests."""
    rewrite: Any = sys.modules["_pytest.assertion.rewrite"]
    rewrite_asserts = rewrite.rewrite_asserts

    def rewrite_selected(module: ast.Module, *args: Any, **kwargs: Any) -> None:
        classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
        bodies = {
            node: node.body
            for node in [*module.body, *(member for parent in classes for member in parent.body)]
            if isinstance(node, ast.FunctionDef) and SELECTION.excludes_function(node.name)
        }
        for node in bodies:
            node.body = []
        rewrite_asserts(module, *args, **kwargs)
        for node, body in bodies.items():
            node.body = body

    rewrite.rewrite_asserts = rewrite_selected


def should_ignore(absolute_path: str) -> bool:
    path = to_project_path(absolute_path)
    # Before pytest 8, a package is collected through its `__init__.py`.
    if SELECTION.is_only and os.path.basename(path) == "__init__.py":
        path = os.path.dirname(path) or "."
    return not SELECTION.includes_path(path)
