#!/usr/bin/env python3
"""Fits the weights of kova's ranking signals to the rankings that find.py saved.

Each repository's cases are reranked with weights fitted to all other repositories, which estimates
the accuracy on a new repository. kova's weights are in src/search/signals/mod.rs.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from find import MAX_HIT_COUNT, Ranking, print_table
from numpy.typing import NDArray

# The cases have too few title paths to fit a weight, and a file named in the title must rank first.
FIXED_WEIGHTS = {"title_path": 8.0}
RIDGE_PENALTY = 3.0
NEWTON_STEP_COUNT = 15

Array = NDArray[np.float64]


def fit_weights(signals: Array, offsets: Array, gold: Array) -> Array:
    """Maximizes the gold files' likelihood under a softmax of the scores, by Newton's method."""
    has_gold = gold.any(axis=1)
    signals, offsets, gold = signals[has_gold], offsets[has_gold], gold[has_gold]
    target = gold / gold.sum(axis=1, keepdims=True)
    flat_signals = signals.reshape(-1, signals.shape[2])
    weights = np.zeros(flat_signals.shape[1])
    for _ in range(NEWTON_STEP_COUNT):
        exp_scores = np.exp(signals @ weights + offsets)
        probabilities = exp_scores / exp_scores.sum(axis=1, keepdims=True)
        gradient = (probabilities - target).reshape(-1) @ flat_signals + RIDGE_PENALTY * weights
        means = np.einsum("cf,cfs->cs", probabilities, signals)
        hessian = (flat_signals * probabilities.reshape(-1, 1)).T @ flat_signals - means.T @ means
        step = np.linalg.solve(hessian + RIDGE_PENALTY * np.eye(len(weights)), gradient)
        weights -= step / max(1.0, np.abs(step).max())
    return weights


def build_arrays(
    cases: list[dict[str, Any]], signal_names: list[str]
) -> tuple[Array, Array, Array]:
    """Returns the signals, fixed score offsets and gold labels, each indexed by case and hit."""
    shape = (len(cases), MAX_HIT_COUNT)
    signals = np.zeros((*shape, len(signal_names)))
    offsets = np.full(shape, -np.inf)
    gold = np.zeros(shape)
    for row, case in enumerate(cases):
        for column, hit in enumerate(case["hits"]):
            signals[row, column] = [hit["signals"].get(name, 0) for name in signal_names]
            offsets[row, column] = sum(
                hit["signals"].get(name, 0) * weight for name, weight in FIXED_WEIGHTS.items()
            )
            gold[row, column] = hit["path"] in case["gold"]
    return signals, offsets, gold


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rankings", type=Path, nargs="+", help="*.ranked.json from find.py")
    paths = parser.parse_args().rankings
    cases = [{**case, "file": path} for path in paths for case in json.loads(path.read_text())]
    observed_names = {name for case in cases for hit in case["hits"] for name in hit["signals"]}
    signal_names = sorted(observed_names - set(FIXED_WEIGHTS))
    signals, offsets, gold = build_arrays(cases, signal_names)
    repos = np.array([case["repo"] for case in cases])
    scores = offsets.copy()
    for repo in set(repos):
        is_training = repos != repo
        weights = fit_weights(signals[is_training], offsets[is_training], gold[is_training])
        scores[~is_training] += signals[~is_training] @ weights
    for path in paths:
        rankings = []
        for case, row in zip(cases, scores, strict=True):
            if case["file"] == path:
                order = np.argsort(-row[: len(case["hits"])], kind="stable")
                ranked_paths = [case["hits"][column]["path"] for column in order]
                rankings.append(Ranking(case["repo"], case["gold"], ranked_paths))
        print_table(f"{path.name.split('.')[0]}, held out", rankings)
    print()
    for name, weight in zip(signal_names, fit_weights(signals, offsets, gold), strict=True):
        print(f"{name:24}{weight:5.2f}")


if __name__ == "__main__":
    main()
