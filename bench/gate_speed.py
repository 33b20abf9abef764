#!/usr/bin/env python3
"""Times `kova gate` against a mock server that responds immediately.

If KOVA_MODEL_URL is the URL of a llama-server, it also compares four questions about one diff with
four requests that put the question before the diff.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from llama_server import request_json, start_mock_server

SYSTEM_PROMPT = "You are Kova's deterministic phase gate. Answer with exactly one word: Yes or No."
QUESTIONS = ["Does this log a secret?", "Is there a test?", "Can this panic?", "Is it Rust?"]


def make_unique(diff: str) -> str:
    """Prefixes `diff` with a random line, so that it misses kova's cache and the server's."""
    return f"# {uuid.uuid4().hex[:8]}\n{diff}"


def time_kova(kova: str, directory: str, url: str, questions: list[str], diff: str) -> float:
    environment = {**os.environ, "KOVA_MODEL_URL": url, "XDG_CACHE_HOME": directory}
    command, evidence = [kova, "-C", directory, "gate", *questions], make_unique(diff).encode()
    start_time = time.perf_counter()
    result = subprocess.run(
        command, input=evidence, capture_output=True, env=environment, check=False
    )
    if result.returncode not in (0, 1, 3):
        raise SystemExit(result.stderr.decode())
    return time.perf_counter() - start_time


def time_question_first(url: str, diff: str) -> float:
    evidence, start_time = make_unique(diff), time.perf_counter()
    for question in QUESTIONS:
        turns = [("system", SYSTEM_PROMPT), ("user", f"{question}\n\n{evidence}")]
        messages = [{"role": role, "content": text} for role, text in turns]
        prompt = request_json(f"{url}/apply-template", {"messages": messages})["prompt"]
        request_json(
            f"{url}/completion", {"prompt": prompt, "n_predict": 1, "n_probs": 16, "temperature": 0}
        )
    return time.perf_counter() - start_time


def measure_overhead(kova: str, directory: str, diff: str) -> None:
    url = start_mock_server()

    def measure_median() -> float:
        return statistics.median(
            time_kova(kova, directory, url, QUESTIONS[:1], diff) for _ in range(101)
        )

    print(f"mock server, outside a project: {measure_median() * 1000:.1f} ms")
    for command in (["git", "init"], [kova, "init"]):
        subprocess.run(command, cwd=directory, capture_output=True, check=True)
    print(f"mock server, in a project, logged: {measure_median() * 1000:.1f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kova", default="kova")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    kova = os.path.abspath(args.kova) if os.sep in args.kova else args.kova
    input_path = Path(__file__).parent.parent / "fixtures/bench/gate_input.txt"
    diff = "".join(f"+{line}\n" for line in input_path.read_text().splitlines())
    with tempfile.TemporaryDirectory() as directory:
        measure_overhead(kova, directory, diff[:4000])
        if url := os.environ.get("KOVA_MODEL_URL"):
            tokens = request_json(f"{url}/tokenize", {"content": diff})["tokens"][:1000]
            diff = request_json(f"{url}/detokenize", {"tokens": tokens})["content"]
            for _ in range(args.rounds):
                kova_seconds = time_kova(kova, directory, url, QUESTIONS, diff)
                question_first_seconds = time_question_first(url, diff)
                print(
                    f"{len(tokens)} tokens: kova {kova_seconds:.1f} s, "
                    f"question first {question_first_seconds:.1f} s, "
                    f"ratio {kova_seconds / question_first_seconds:.2f}"
                )


if __name__ == "__main__":
    main()
