"""Equivalent configurations for kova and its peers, prek and lefthook."""

import json

from timing import KOVA_GITIGNORE

HOOKS = ("pre-commit", "pre-push")
PREK_COMMAND = ["prek", "run"]
LEFTHOOK_COMMAND = ["lefthook", "run", "pre-commit", "--force", "--no-auto-install"]


def build_prek_config(commands: dict[str, str], always_run: bool) -> str:
    common_fields = {"language": "system", "always_run": always_run, "pass_filenames": False}
    hooks = [
        common_fields | {"id": name, "name": name, "entry": command, "stages": HOOKS}
        for name, command in commands.items()
    ]
    return json.dumps({"repos": [{"repo": "local", "hooks": hooks}]})


def build_configs(commands: dict[str, str]) -> dict[str, str]:
    """Returns the content of each config file, by path, for running `commands` in `HOOKS`."""
    lefthook_hook = {
        "parallel": True,
        "commands": {name: {"run": command} for name, command in commands.items()},
    }
    return {
        ".kova/config.toml": "".join(
            f"[checks.{name}]\nrun = {json.dumps(command)}\nhooks = {json.dumps(HOOKS)}\n"
            for name, command in commands.items()
        ),
        ".kova/.gitignore": KOVA_GITIGNORE,
        ".pre-commit-config.yaml": build_prek_config(commands, always_run=True),
        "lefthook.yml": json.dumps(dict.fromkeys(HOOKS, lefthook_hook)),
    }
