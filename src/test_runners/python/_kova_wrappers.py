"""Patches the entry points of pytest, and of the tools that run around a test runner."""

from __future__ import annotations

from typing import Any

from _kova_request import SELECTION, Process, add_instrumentation

MIN_PYTEST_VERSION = 6


def patch_pytest(config_module: Any) -> None:
    """Registers the plugin directly, which needs no autoloading and adds nothing to the header."""
    import _pytest

    if int(_pytest.__version__.partition(".")[0]) < MIN_PYTEST_VERSION:
        return
    get_config = config_module.get_config

    def get_config_with_plugin(*args: Any, **kwargs: Any) -> Any:
        config = get_config(*args, **kwargs)
        if not Process.is_running_tests:
            from _kova_pytest import register_plugins

            register_plugins(config)
        return config

    config_module.get_config = get_config_with_plugin


def patch_tox(_module: Any) -> None:
    """Passes the instrumentation to tox's commands, whatever `pass_env` and `set_env` contain."""
    import subprocess

    popen: Any = subprocess.Popen
    initialize = popen.__init__

    def initialize_with_instrumentation(*args: Any, **kwargs: Any) -> None:
        if kwargs.get("env") and not Process.is_running_tests:
            kwargs["env"] = {**kwargs["env"], **add_instrumentation(kwargs["env"])}
        initialize(*args, **kwargs)

    popen.__init__ = initialize_with_instrumentation


def patch_coverage(command_line_module: Any) -> None:
    """Disables the threshold of `coverage report`, which a few tests cannot reach."""
    if SELECTION.is_only and not Process.is_running_tests:
        command_line_module.should_fail_under = lambda *_args, **_kwargs: False
