#!/usr/bin/env python3
"""Times `kova ask` to its first token after a restart of llama-server.

Compares runs with and without a saved prefix of about 1,000 tokens. llama-server must be on PATH.
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from llama_server import request_json

FACT_TEMPLATE = "- Invoices of region {} are sent on day {} of the month.\n"
PACK = "# Billing\n\n" + "".join(
    FACT_TEMPLATE.format(region, region % 28 + 1) for region in range(52)
)


def get_slot(url: str) -> Any:
    return request_json(f"{url}/slots")[0]


@contextmanager
def start_process(
    command: list[str | Path], env: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    devnull = subprocess.DEVNULL
    with subprocess.Popen(command, env=env, stdout=devnull, stderr=devnull) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_server(server: subprocess.Popen[bytes], url: str) -> None:
    while server.poll() is None:
        with suppress(OSError):
            get_slot(url)
            return
        time.sleep(0.2)
    raise SystemExit(f"llama-server exited with {server.returncode} before serving {url}")


def measure_time_to_first_token(kova: subprocess.Popen[bytes], url: str) -> float:
    start_time = time.perf_counter()
    while kova.poll() is None:
        slot = get_slot(url)
        # kova's requests that evaluate only the prefix set n_predict to 1.
        is_answer = slot["is_processing"] and slot["params"]["n_predict"] > 1
        # Until the prompt is evaluated, n_decoded is that of the slot's previous request.
        if is_answer and slot["next_token"][0]["n_decoded"] > 1:
            return time.perf_counter() - start_time
        time.sleep(0.02)
    raise SystemExit(f"kova ask exited with {kova.returncode} before the first token")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kova", type=Path)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--port", default="18171")
    args = parser.parse_args()
    url = f"http://127.0.0.1:{args.port}"
    with tempfile.TemporaryDirectory() as directory:
        project = Path(directory) / "project"
        env = os.environ | {f"XDG_{kind}_HOME": directory for kind in ("CACHE", "CONFIG", "STATE")}
        env["KOVA_MODEL_URL"] = url
        kova_command = [args.kova.resolve(), "-C", project]
        subprocess.run(["git", "init", "--quiet", project], check=True)
        subprocess.run([*kova_command, "init", "--no-model"], check=True, capture_output=True)
        (project / ".kova/packs").mkdir()
        (project / ".kova/packs/billing.md").write_text(PACK)
        server_command = ["llama-server", "--model", args.gguf]
        server_command += ["--host", "127.0.0.1", "--port", args.port]
        server_command += ["--ctx-size", "4096", "--parallel", "1", "--slot-save-path", directory]
        durations = []
        for _ in ("fresh", "saved"):
            with start_process(server_command, env) as server:
                wait_for_server(server, url)
                with start_process([*kova_command, "ask", "Explain billing."], env) as ask_process:
                    durations.append(measure_time_to_first_token(ask_process, url))
        fresh_seconds, saved_seconds = durations
        speedup = fresh_seconds / saved_seconds
        print(
            f"fresh {fresh_seconds:.1f} s, saved {saved_seconds:.1f} s: {speedup:.1f} times faster"
        )


if __name__ == "__main__":
    main()
