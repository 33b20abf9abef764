#!/usr/bin/env python3
"""Ranks the files of real repositories for real tasks with `kova find`, and scores the rankings.

Each case is ranked in a checkout of its parent commit that has no later history. Acc@k means that
every gold file is in the top k, and hit@1 that the top file is a gold file. The rankings are saved
in the work directory for find_fit.py.
"""

import argparse
import json
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repositories import MIRRORS_HELP, check_out, get_mirror_path, read_json_lines, run_git

MAX_HIT_COUNT = 80


@dataclass
class Ranking:
    repo: str
    gold_paths: list[str]
    ranked_paths: list[str]


def rank_cases(cases: list[dict[str, Any]], args: argparse.Namespace) -> list[dict[str, Any]]:
    """Ranks one repository's cases, oldest first, so that the index grows as in real use."""
    repo = cases[0]["repo"]
    mirror = get_mirror_path(args.mirrors_directory, repo)
    directory = args.work_directory / repo.replace("/", "+")
    ranked_cases = []
    for case in sorted(
        cases, key=lambda case: int(run_git(mirror, "log", "-1", "--format=%ct", case["parent"]))
    ):
        check_out(mirror, case["parent"], directory)
        find_arguments = ["find", "--json", f"-n{MAX_HIT_COUNT}", "--", case["task"]]
        command = [args.kova, "-C", directory, *find_arguments]
        hits = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        if "error" in hits:
            raise SystemExit(f"{repo} {case['parent']}: {hits['error']['message']}")
        ranked_cases.append({**case, "hits": hits})
    return ranked_cases


def print_row(name: str, rankings: Sequence[Ranking]) -> None:
    counts = [
        sum(bool(set(ranking.ranked_paths[:1]) & set(ranking.gold_paths)) for ranking in rankings)
    ]
    counts += [
        sum(set(ranking.gold_paths) <= set(ranking.ranked_paths[:k]) for ranking in rankings)
        for k in (5, 10)
    ]
    percentages = " | ".join(f"{100 * count / len(rankings):.1f}" for count in counts)
    print(f"| {name} | {len(rankings)} | {percentages} |", flush=True)


def print_table(name: str, rankings: Sequence[Ranking]) -> None:
    print(f"\n| {name} | cases | hit@1 | Acc@5 | Acc@10 |\n|---|---|---|---|---|")
    for repo in sorted({ranking.repo for ranking in rankings}):
        print_row(repo, [ranking for ranking in rankings if ranking.repo == repo])
    print_row("**all**", rankings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mirrors_directory", type=Path, help=MIRRORS_HELP)
    parser.add_argument("work_directory", type=Path, help="directory for checkouts and rankings")
    parser.add_argument("cases", type=Path, nargs="+", help="JSON lines: repo, parent, task, gold")
    parser.add_argument("--kova", type=Path, default=Path("target/release/kova"))
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    for cases_path in args.cases:
        cases_by_repo: dict[str, list[dict[str, Any]]] = {}
        for case in read_json_lines(cases_path):
            cases_by_repo.setdefault(case["repo"], []).append(case)
        with ThreadPoolExecutor(args.jobs) as pool:
            groups = sorted(cases_by_repo.values(), key=len, reverse=True)
            cases = [
                case
                for ranked_cases in pool.map(lambda group: rank_cases(group, args), groups)
                for case in ranked_cases
            ]
        (args.work_directory / f"{cases_path.stem}.ranked.json").write_text(json.dumps(cases))
        rankings = [
            Ranking(case["repo"], case["gold"], [hit["path"] for hit in case["hits"]])
            for case in cases
        ]
        print_table(cases_path.stem, rankings)


if __name__ == "__main__":
    main()
