"""Records the calls that a unittest suite makes to its result object."""

from __future__ import annotations

import inspect
import re
import sys
import traceback
import unittest
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from _kova_records import (
    Case,
    RecordWriter,
    create_case,
    find_exception_line,
    find_first_line,
    format_failure_count,
    get_doctest_names,
    summarize_doctest_failure,
)
from _kova_request import to_project_path

PATH_ATTRIBUTE = "_kova_path"


def iterate_tests(suite: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.BaseTestSuite):
        for child in suite:
            yield from iterate_tests(child)
    elif hasattr(suite, "id"):
        yield suite


def is_load_failure(test: Any) -> bool:
    """Returns whether the loader created `test` for a module that failed or skipped itself."""
    return type(test).__module__ == "unittest.loader"


def get_declared_names(test: Any) -> list[str]:
    if hasattr(test, "_dt_test"):
        return get_doctest_names(test._dt_test)
    if isinstance(test, unittest.FunctionTestCase) or not hasattr(test, "_testMethodName"):
        return [test.id()]
    # A parametrizing decorator appends a suffix to the name of the method that it wraps.
    name = test._testMethodName
    code = getattr(inspect.unwrap(getattr(type(test), name, len)), "__code__", None)
    if code and name.startswith(code.co_name + "_"):
        name = code.co_name
    return [*type(test).__qualname__.rpartition("<locals>.")[2].split("."), name]


def describe_test(test: Any) -> Case:
    path = getattr(test, PATH_ATTRIBUTE, None)
    if is_load_failure(test):
        return create_case(path or test._testMethodName, path, [])
    module_file = getattr(sys.modules.get(type(test).__module__), "__file__", None)
    path = path or (module_file and to_project_path(module_file))
    test_id = test.id()
    if path and test_id.startswith("__main__."):
        test_id = re.sub(r"\.py$", "", path).replace("/", ".") + test_id[len("__main__") :]
    return create_case(test_id, path, get_declared_names(test))


def get_fixture_names(test: Any) -> tuple[str, str]:
    """Returns the ids under which unittest reports the setup errors that prevent `test`."""
    module, name = type(test).__module__, type(test).__qualname__
    return f"setUpModule ({module})", f"setUpClass ({module}.{name})"


def summarize_error(test: Any, error: Any) -> str:
    text = "".join(traceback.format_exception_only(*error[:2]))
    if is_load_failure(test):
        return find_exception_line(text)
    doctest_summary = hasattr(test, "_dt_test") and summarize_doctest_failure(text)
    return doctest_summary or find_first_line(text)


class TestState:
    """What unittest has reported about a test that has not stopped."""

    def __init__(self, case: Case, start_time: float) -> None:
        self.case, self.start_time = case, start_time
        self.failures: list[tuple[str, str]] = []
        self.skip_reason: str | None = None
        self.has_passed = self.is_skipped = False


class SuiteRecorder:
    """A context manager that observes `result`, of any class, while `suite` runs."""

    def __init__(self, suite: Any, result: Any) -> None:
        self.result = result
        self.writer = RecordWriter("unittest")
        # Keyed by object identity, since a suite releases each test after it has run.
        self.pending: dict[int, Case] = {}
        self.running: dict[int, TestState] = {}
        self.fixture_dependents: dict[str, list[int]] = defaultdict(list)
        self.last_path: str | None = None
        for test in iterate_tests(suite):
            self.pending[id(test)] = describe_test(test)
            for name in get_fixture_names(test):
                self.fixture_dependents[name].append(id(test))
        self.writer.write_record("collected", len(self.pending))
        observers: dict[str, Callable[..., object]] = {
            "startTest": self.get_state,
            "stopTest": self.record_test,
            "addSuccess": self.add_success,
            "addError": self.add_error,
            "addFailure": self.add_error,
            "addSubTest": self.add_subtest,
            "addSkip": self.add_skip,
            "addExpectedFailure": self.add_expected_failure,
            "addUnexpectedSuccess": self.add_unexpected_success,
        }
        self.observers = {name: call for name, call in observers.items() if hasattr(result, name)}

    def __enter__(self) -> None:
        for name, observer in self.observers.items():
            self.attach_observer(name, observer)

    def __exit__(self, error_type: object, *_: object) -> None:
        for name in self.observers:
            vars(self.result).pop(name, None)
        if error_type:
            self.writer.file.close()
        else:
            # In a run that was not stopped, a test that did not start has overridden `run`.
            is_stopped = getattr(self.result, "shouldStop", False)
            self.writer.write_end(len(self.pending) if is_stopped else 0)

    def attach_observer(self, name: str, observer: Callable[..., object]) -> None:
        original = getattr(self.result, name)

        def observe(*args: Any, **kwargs: Any) -> Any:
            observer(*args, *kwargs.values())
            return original(*args, **kwargs)

        setattr(self.result, name, observe)

    def get_state(self, test: Any) -> TestState:
        """Starts the test if necessary: Python 3.12.1 omits `startTest` for a skipped test."""
        if isinstance(test, unittest.case._SubTest):  # type: ignore[attr-defined]
            test = test.test_case
        if id(test) not in self.running:
            case = self.pending.pop(id(test), None) or describe_test(test)
            self.last_path = case["path"]
            self.writer.write_record("begin", case)
            self.running[id(test)] = TestState(case, self.writer.get_time())
        return self.running[id(test)]

    def add_success(self, test: Any, *_: Any) -> None:
        self.get_state(test).has_passed = True

    def add_error(self, test: Any, error: Any, *_: Any) -> None:
        if hasattr(self.result, "_exc_info_to_string"):
            details = self.result._exc_info_to_string(error, test)
        else:
            details = "".join(traceback.format_exception(*error))
        message = summarize_error(test, error)
        if not self.record_fixture(test, "failed", message, details):
            self.get_state(test).failures.append((message, details))

    def add_subtest(self, test: Any, subtest: Any, error: Any) -> None:
        if error is None:
            self.add_success(test)
        else:
            self.add_error(test, error)
            failures = self.get_state(test).failures
            failures[-1] = (failures[-1][0], f"{subtest}\n{failures[-1][1]}")

    def add_skip(self, test: Any, reason: object = "", *_: Any) -> None:
        if not self.record_fixture(test, "skipped", str(reason), ""):
            state = self.get_state(test)
            state.skip_reason = str(reason)
            # False for a subtest, which does not invalidate the subtests that passed.
            state.is_skipped |= id(test) in self.running

    def add_expected_failure(self, test: Any, *_: Any) -> None:
        self.add_skip(test, "expected failure")

    def add_unexpected_success(self, test: Any, *_: Any) -> None:
        self.get_state(test).failures.append(("unexpected success", ""))

    def record_fixture(self, test: Any, outcome: str, message: str, details: str) -> bool:
        """Returns false, and records nothing, unless `test` is a class or module fixture."""
        if not isinstance(test, unittest.suite._ErrorHolder):  # type: ignore[attr-defined]
            return False
        name = test.id()
        if name in self.fixture_dependents:
            keys = [key for key in self.fixture_dependents[name] if key in self.pending]
            cases = [self.pending.pop(key) for key in keys]
        else:
            cases = [create_case(name, self.last_path, [])]
        for case in cases:
            self.writer.write_case(case, outcome, message, details)
        return True

    def record_test(self, test: Any) -> None:
        state = self.get_state(test)
        del self.running[id(test)]
        microseconds = max(0, int((self.writer.get_time() - state.start_time) * 1e6))
        case = {**state.case, "microseconds": microseconds}
        if state.failures:
            details = "\n".join(details for _, details in state.failures)
            message = format_failure_count(len(state.failures)) + state.failures[0][0]
            self.writer.write_case(case, "failed", message, details)
        elif state.has_passed and not state.is_skipped:
            self.writer.write_case(case, "passed")
        elif state.skip_reason is not None:
            self.writer.write_case(case, "skipped", state.skip_reason)
        else:
            self.writer.write_case(case, "failed", "the test stopped without an outcome")
