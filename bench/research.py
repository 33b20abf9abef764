#!/usr/bin/env python3
"""Runs `kova research` with a real model on real commits, and scores the plans.

Case selection is deterministic: round-robin over the repositories in alphabetical order, and by
commit id within each. kova selects the model server as usual (KOVA_MODEL_URL). A case that already
has a result in the output directory is not run again.
"""

import argparse
import itertools
import json
import re
import shutil
import statistics
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from repositories import MIRRORS_HELP, check_out, get_mirror_path, read_json_lines, run_git


@dataclass
class Case:
    repo: str
    commit: str
    parent: str
    task: str
    gold: list[str]

    @property
    def name(self) -> str:
        return f"{self.repo.split('/')[1]}-{self.commit[:8]}"


@dataclass
class PlanScore:
    seconds: float
    contract: bool
    any_gold: bool
    first_gold: bool
    ranker_first_gold: bool
    files: list[str]


def select_cases(path: Path, count: int) -> list[Case]:
    cases = [Case(**fields) for fields in read_json_lines(path)]
    cases.sort(key=lambda case: (case.repo.lower(), case.commit))
    cases_by_repo = [list(group) for _, group in itertools.groupby(cases, lambda case: case.repo)]
    batches = itertools.zip_longest(*cases_by_repo)
    return [case for batch in batches for case in batch if case][:count]


def parse_changed_paths(plan: str) -> list[str]:
    section = plan.partition("\n## Changes\n")[2].partition("\n## ")[0]
    return re.findall(r"^- `([^`]+)`", section, re.MULTILINE)


def run_research(case: Case, binary: Path, directory: Path, output_directory: Path) -> PlanScore:
    def run_kova(*arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(binary), "-C", str(directory), *arguments]
        return subprocess.run(command, input=case.task, capture_output=True, text=True, check=False)

    run_git(directory, "clean", "-xdfq")
    (directory / ".kova").mkdir()
    # Verification runs the test check for a baseline. This benchmark does not measure that.
    (directory / ".kova/config.toml").write_text(
        'version = 1\n[checks.test]\nrun = "git --version"\n'
    )
    start_time = time.monotonic()
    result = run_kova("research", "-")
    seconds = time.monotonic() - start_time
    (output_directory / f"{case.name}.log").write_text(result.stderr + result.stdout)
    # A failure without a usable model server is not a result of the model.
    if result.returncode != 0 and run_kova("model", "status").returncode != 0:
        raise SystemExit(result.stderr)
    files: list[str] = []
    contract = False
    if result.returncode == 0:
        plan_path = directory / json.loads(run_kova("status", "--json").stdout)["plan"]
        shutil.copy(plan_path, output_directory / f"{case.name}.md")
        files = parse_changed_paths(plan_path.read_text())
        contract = run_kova("advance").returncode == 0 and run_kova("check").returncode == 0
    run_kova("abort")
    shutil.rmtree(directory / "research/plans", ignore_errors=True)
    ranking = json.loads(run_kova("find", "--json", "--", case.task).stdout)
    return PlanScore(
        seconds=seconds,
        contract=contract,
        any_gold=any(path in case.gold for path in files),
        first_gold=any(path in case.gold for path in files[:1]),
        ranker_first_gold=any(hit["path"] in case.gold for hit in ranking[:1]),
        files=files,
    )


COLUMNS = ["contract", "any_gold", "first_gold", "ranker_first_gold"]


def print_row(name: str, seconds: str, cells: list[str], files: str) -> None:
    padded_cells = [cell.ljust(len(column)) for cell, column in zip(cells, COLUMNS, strict=True)]
    print(f"{name:<18} {seconds:>7}", *padded_cells, files, sep="  ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="JSON lines: repo, commit, parent, task, gold")
    parser.add_argument("mirrors_directory", type=Path, help=MIRRORS_HELP)
    parser.add_argument("output_directory", type=Path, help="directory for checkouts and results")
    parser.add_argument(
        "-n", dest="case_count", type=int, default=20, help="number of cases (default: 20)"
    )
    parser.add_argument("--kova", type=Path, default=Path("target/release/kova"))
    args = parser.parse_args()

    scores = []
    print_row("case", "seconds", COLUMNS, "files")
    for case in select_cases(args.cases, args.case_count):
        score_path = args.output_directory / f"{case.name}.json"
        if not score_path.exists():
            directory = args.output_directory / "checkouts" / case.name
            check_out(get_mirror_path(args.mirrors_directory, case.repo), case.parent, directory)
            new_score = run_research(case, args.kova.resolve(), directory, args.output_directory)
            score_path.write_text(json.dumps(asdict(new_score)))
        score = PlanScore(**json.loads(score_path.read_text()))
        scores.append(score)
        cells = ["yes" if getattr(score, column) else "no" for column in COLUMNS]
        print_row(case.name, f"{score.seconds:.0f}", cells, " ".join(score.files))
    totals = [
        f"{sum(getattr(score, column) for score in scores)}/{len(scores)}" for column in COLUMNS
    ]
    print_row(
        "median, totals", f"{statistics.median(score.seconds for score in scores):.0f}", totals, ""
    )


if __name__ == "__main__":
    main()
