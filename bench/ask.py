#!/usr/bin/env python3
"""Runs `kova ask` with a real model on questions about real repositories, and scores the citations.

A case lists the gold definitions, which contain its answer, or none if the repository has no
answer. A citation is correct if it overlaps a gold definition. The answer text is not scored; it is
saved in the output directory. kova selects the model server as usual (KOVA_MODEL_URL). A case that
already has a result in the output directory is not run again.
"""

import argparse
import hashlib
import json
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repositories import MIRRORS_HELP, check_out, get_mirror_path, read_json_lines

SourceRange = dict[str, Any]


@dataclass
class Case:
    part: str
    repo: str
    commit: str
    question: str
    gold: list[SourceRange]

    def overlaps_gold(self, source_range: SourceRange) -> bool:
        return any(
            source_range["path"] == gold["path"]
            and source_range["start_line"] <= gold["end_line"]
            and gold["start_line"] <= source_range["end_line"]
            for gold in self.gold
        )


def get_answer(
    case: Case, binary: Path, mirrors_directory: Path, output_directory: Path
) -> dict[str, Any]:
    name = f"{case.repo.split('/')[1]}-{case.commit[:8]}"
    question_hash = hashlib.sha256(case.question.encode()).hexdigest()[:8]
    answer_path = output_directory / f"{name}-{question_hash}.json"
    if not answer_path.exists():
        directory = output_directory / "checkouts" / name
        check_out(get_mirror_path(mirrors_directory, case.repo), case.commit, directory)
        (directory / ".kova/config.toml").write_text('version = 1\n[checks.test]\nrun = "true"\n')
        command = [str(binary), "-C", str(directory), "ask", "--json", "--", case.question]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            raise SystemExit(result.stderr + result.stdout)
        answer_path.write_text(result.stdout)
    answer: dict[str, Any] = json.loads(answer_path.read_text())
    return answer


def score_answer(case: Case, answer: dict[str, Any]) -> tuple[str, Counter[str]]:
    """Returns the outcome of the answer's citations, and the counts to add to the totals."""
    citation_matches = [case.overlaps_gold(source_range) for source_range in answer["citations"]]
    excerpt_matches = [case.overlaps_gold(source_range) for source_range in answer["shown"]]
    if any(citation_matches):
        outcome = "correct" if all(citation_matches) else "mixed"
    else:
        outcome = "incorrect" if citation_matches else "none"
    counts = {
        "questions with an answer in the repository": bool(case.gold),
        "  answer in an excerpt": any(excerpt_matches),
        "  answer in the top excerpt": any(excerpt_matches[:1]),
        "  answer in a citation": any(citation_matches),
        "answers with a citation": bool(citation_matches),
        "citations": len(citation_matches),
        "  incorrect": citation_matches.count(False),
        "  matched by kova": sum(bool(citation.get("matched")) for citation in answer["citations"]),
    }
    return outcome, Counter({name: int(count) for name, count in counts.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="JSON lines, such as bench/ask.jsonl")
    parser.add_argument("mirrors_directory", type=Path, help=MIRRORS_HELP)
    parser.add_argument("output_directory", type=Path, help="directory for checkouts and answers")
    parser.add_argument("--part", choices=["tune", "first-test", "test"], default="test")
    parser.add_argument("--kova", type=Path, default=Path("target/release/kova"))
    args = parser.parse_args()

    totals: Counter[str] = Counter()
    outcomes: Counter[str] = Counter()
    cases = [Case(**fields) for fields in read_json_lines(args.cases)]
    for case in (case for case in cases if case.part == args.part):
        answer = get_answer(
            case, args.kova.resolve(), args.mirrors_directory, args.output_directory
        )
        outcome, counts = score_answer(case, answer)
        totals.update(counts)
        outcomes[f"citations {outcome}, confidence {answer['confidence']}"] += 1
        print(f"{outcome:<9} {answer['confidence']:<7} {case.question}", flush=True)
    print()
    for name, count in [*totals.items(), *sorted(outcomes.items())]:
        print(f"{count:>3}  {name}")


if __name__ == "__main__":
    main()
