"""Loads a shim when its target module is imported, so that other processes load none."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would slow every process.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

DIRECTORY = os.environ["KOVA_INSTRUMENTATION"]
# For each target module, the module and the function that patch it.
PATCHES = {
    "unittest": ("_kova_unittest", "patch_unittest"),
    "_pytest.config": ("_kova_wrappers", "patch_pytest"),
    "tox": ("_kova_wrappers", "patch_tox"),
    "coverage.cmdline": ("_kova_wrappers", "patch_coverage"),
}


def apply_patch(module: ModuleType) -> None:
    try:
        shim_name, function_name = PATCHES.pop(module.__name__)
        getattr(__import__(shim_name), function_name)(module)
    except Exception:  # noqa: BLE001, S110
        pass  # An unsupported version writes no record, and its exit status decides.


class ImportHook:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("_kova_"):
            from importlib.machinery import ModuleSpec

            return ModuleSpec(name, self, loader_state=DIRECTORY)  # type: ignore[arg-type]
        if name not in PATCHES:
            return None
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        specs = (
            finder.find_spec(name, path, target) for finder in finders[finders.index(self) + 1 :]
        )
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        # Only a file's loader is specific to one module.
        if getattr(loader, "name", None) == name:

            def execute_and_patch(module: ModuleType) -> None:
                del loader.exec_module
                loader.exec_module(module)
                apply_patch(module)

            loader.exec_module = execute_and_patch
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Executes a shim without a file name, so that coverage.py does not measure it."""
        with open(os.path.join(DIRECTORY, "python", module.__name__ + ".py"), "rb") as source_file:
            exec(compile(source_file.read(), "<kova>", "exec"), vars(module))  # noqa: S102


sys.meta_path.insert(0, ImportHook())
for imported_name in PATCHES.keys() & sys.modules.keys():
    apply_patch(sys.modules[imported_name])
