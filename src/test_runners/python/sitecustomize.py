"""Installs the import hook, and then loads the `sitecustomize` module that this one shadows.

Every Python process of the command runs this file, so its syntax is also valid in Python 2.
"""

import os
import sys

shim_directory = os.path.dirname(os.path.abspath(__file__))
entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
# A trailing slash means that PYTHONPATH was unset. Without instrumentation, `src:$PYTHONPATH`
# then has an empty entry, which is the working directory.
replacement = [os.getcwd()] if shim_directory + "/" in entries and len(entries) > 1 else []
if shim_directory in sys.path:
    index = sys.path.index(shim_directory)
    sys.path[index : index + 1] = replacement

if sys.version_info[:2] >= (3, 8) and "KOVA_INSTRUMENTATION" in os.environ:
    with open(os.path.join(shim_directory, "_kova_import_hook.py"), "rb") as source_file:
        # The first call of `compile` would add a millisecond, to create the AST's classes.
        exec(source_file.read(), {"__name__": "_kova_import_hook"})  # noqa: S102

this_module = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = this_module
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
