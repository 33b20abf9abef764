"""Patches unittest's loader and runner to apply the selection and to record the outermost suite."""

from __future__ import annotations

import os
import sys
import unittest
from collections.abc import Callable
from functools import wraps
from typing import Any

from _kova_records import record_load_error
from _kova_request import SELECTION, Process, restore_original_variables, to_project_path
from _kova_unittest_results import PATH_ATTRIBUTE, SuiteRecorder, describe_test, iterate_tests

NO_TESTS_EXIT_CODE = 5
# Other frameworks call suites too, in ways that a result object does not fully describe.
is_in_runner = False


def patch_unittest(_module: Any) -> None:
    wrap_method(unittest.TestLoader, "_find_test_path", find_test_path)
    wrap_method(unittest.TestLoader, "loadTestsFromName", load_tests_from_name)
    wrap_method(unittest.TestLoader, "loadTestsFromModule", load_tests_from_module)
    wrap_method(unittest.TestProgram, "runTests", call_runner)
    wrap_method(unittest.TextTestRunner, "run", call_runner)
    wrap_method(unittest.BaseTestSuite, "__call__", call_suite)


def wrap_method(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Calls `wrapper` with the original method first, unless the call is made by a test."""
    original = getattr(owner, name)

    @wraps(original)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if Process.is_running_tests:
            return original(*args, **kwargs)
        with restore_original_variables():
            return wrapper(original, *args, **kwargs)

    setattr(owner, name, dispatch)


def assign_path(suite: Any, path: str) -> None:
    """Records the file that loaded each test, which may have imported its class from another."""
    for test in iterate_tests(suite):
        if isinstance(test, unittest.TestCase):
            vars(test).setdefault(PATH_ATTRIBUTE, path)


def find_test_path(original: Any, loader: Any, full_path: str, *args: Any, **kwargs: Any) -> Any:
    path = to_project_path(full_path)
    if os.path.isdir(full_path):
        # A package is always imported, since its `load_tests` may load any file.
        path = os.path.normpath(os.path.join(path, "__init__.py"))
    elif not SELECTION.includes_path(path):
        return None, False
    suite, should_recurse = original(loader, full_path, *args, **kwargs)
    assign_path(suite, path)
    return suite, should_recurse


def find_module_path(name: str) -> str | None:
    """Returns the file of the module, not the package, that the dotted `name` starts with."""
    parts = name.split(".")
    for directory in sys.path:
        for length in range(len(parts), 0, -1):
            path = os.path.join(directory, *parts[:length]) + ".py"
            if os.path.isfile(path):
                return to_project_path(path)
    return None


def load_tests_from_name(original: Any, loader: Any, name: str, module: Any = None) -> Any:
    path = None if module else find_module_path(name)
    if path is None:
        return original(loader, name, module)
    if not SELECTION.includes_path(path):
        return loader.suiteClass()
    try:
        suite = original(loader, name, module)
    except unittest.SkipTest:
        raise
    except Exception as error:
        # unittest converts only an `ImportError` to a failed test. Any other error ends the run.
        if not SELECTION.is_partial:
            record_load_error("unittest", path, error)
            raise
        suite, _ = unittest.loader._make_failed_import_test(name, loader.suiteClass)  # type: ignore[attr-defined]
    assign_path(suite, path)
    return suite


def load_tests_from_module(
    original: Any, loader: Any, module: Any, *args: Any, **kwargs: Any
) -> Any:
    suite = original(loader, module, *args, **kwargs)
    if getattr(module, "__file__", None):
        assign_path(suite, to_project_path(module.__file__))
    return suite


def call_runner(original: Any, *args: Any, **kwargs: Any) -> Any:
    global is_in_runner
    was_in_runner, is_in_runner = is_in_runner, True
    try:
        return original(*args, **kwargs)
    except SystemExit as error:
        if SELECTION.is_partial and error.code == NO_TESTS_EXIT_CODE:
            error.code = 0
            error.args = (0,)
        raise
    finally:
        is_in_runner = was_in_runner


def remove_unselected_tests(suite: Any) -> None:
    def is_selected(test: Any) -> bool:
        return not isinstance(test, unittest.TestCase) or SELECTION.includes_case(
            describe_test(test)
        )

    if isinstance(suite, unittest.BaseTestSuite):
        suite._tests = list(filter(is_selected, suite._tests))
        for child in suite:
            remove_unselected_tests(child)


def call_suite(original: Any, suite: Any, *args: Any, **kwargs: Any) -> Any:
    if not is_in_runner or not args:
        return original(suite, *args, **kwargs)
    result = args[0]
    if SELECTION.is_partial:
        remove_unselected_tests(suite)
    if SELECTION.is_only:
        # Django's parallel suite has its own flag.
        result.failfast = suite.failfast = False
    Process.is_running_tests = True
    try:
        with SuiteRecorder(suite, result):
            return original(suite, *args, **kwargs)
    finally:
        Process.is_running_tests = False
