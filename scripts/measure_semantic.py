"""Measures the accuracy of `scan --find`, and of training `semantic` on twenty clips.

python scripts/measure_semantic.py CORPUS [--cache DIRECTORY] [--background]
"""

import argparse
import json
import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from sensiscan.channels.semantic import SemanticSettings
from sensiscan.models.base import Detector
from sensiscan.models.text import BACKGROUND_PATH, TextDetector, build_text_manifest
from sensiscan.training.dataset import load_clips
from sensiscan.training.feature_cache import TrainingSample, prepare_samples
from sensiscan.training.progress import Progress
from sensiscan.training.recipe import Recipe
from sensiscan.training.trainer import fit_model

FIGHT_DATASETS = ("hockey", "crowd", "surveillance")
# The numbers of the everyday clips that match each query, model-labelled from one frame per clip.
TUNING_QUERIES = {
    "a person playing a guitar": (15, 40, 46, 76, 141, 176, 194, 206),
    "a train": (50, 73, 135, 219),
    "a baby": (111, 126, 130, 150),
    "people rowing a boat": (30, 34, 60, 83, 125, 132, 200),
    "tennis": (2, 16, 108),
    "a motorcycle": (22, 223),
    "someone writing with a pen": (37, 51, 59, 106),
    "a bird": (27, 95),
}
TEST_QUERIES = {
    "a person playing the violin": (35, 46, 65, 118, 165, 202),
    "a dog": (6, 85, 115, 186),
    "a person playing drums": (62, 97, 101, 151, 162, 166, 182, 184, 211),
    "a swimming pool": (104, 116, 127, 128, 197),
    "a beach": (74, 147, 183, 203, 205),
    "a car": (10, 82, 93, 114, 146, 222),
    "cooking in a pan": (45, 63, 173),
    "a cow": (39, 136),
    "typing on a computer keyboard": (24, 153),
    "basketball": (32, 64, 77),
}
ABSENT_QUERIES = ("a person holding a gun", "a burning house", "banknotes", "a syringe", "a tank")
CLIPS_PER_CLASS, TRIAL_COUNT = 10, 10
FEW_SHOT_RECIPES = {
    "no hint": Recipe(channels="semantic"),
    "--hint 'people fighting'": Recipe(channels="semantic", hints=["people fighting"]),
}
CHANNEL = SemanticSettings()


def score_samples(detector: Detector, samples: Sequence[TrainingSample]) -> np.ndarray:
    scores = []
    for sample in samples:
        scorer = detector.create_scorer()
        scorer.add_features(CHANNEL, sample.load_features(CHANNEL))
        scores.append(scorer.finish(sample.coverage).score)
    return np.array(scores)


def measure_queries(datasets: dict[str, list[TrainingSample]]) -> None:
    everyday = datasets["everyday"]
    clip_numbers = [int(sample.clip.path.stem.rpartition("_")[2]) for sample in everyday]
    absent = dict.fromkeys(ABSENT_QUERIES, ())
    for name, queries in (("tuning", TUNING_QUERIES), ("test", TEST_QUERIES), ("absent", absent)):
        scores = [score_samples(TextDetector(build_text_manifest(q)), everyday) for q in queries]
        labels = np.array([np.isin(clip_numbers, matches) for matches in queries.values()])
        flagged = np.array(scores) >= 0.5
        print(f"{name} texts: {flagged[~labels].mean():.2%} of other clips flagged", end="")
        if labels.any():
            auc = np.mean(list(map(roc_auc_score, labels, scores)))
            print(f", {flagged[labels].sum()} of {labels.sum()} found, mean AUC {auc:.3f}", end="")
        print()
    detector = TextDetector(build_text_manifest("people fighting"))
    for name in FIGHT_DATASETS:
        scores = score_samples(detector, datasets[name])
        labels = np.array([sample.clip.is_positive for sample in datasets[name]])
        tpr, fpr = (np.mean(scores[labels == label] >= 0.5) for label in (True, False))
        print(
            f"'people fighting' on {name}: AUC {roc_auc_score(labels, scores):.2f}, "
            f"flags {tpr:.0%} of fights and {fpr:.0%} of the rest"
        )


def measure_few_shot_accuracy(samples: list[TrainingSample], recipe: Recipe, seed: int) -> float:
    """Train on a few clips from half of the groups, and test on all clips of the other half."""
    rng = random.Random(seed)
    groups = sorted({sample.clip.group for sample in samples})
    training_groups = set(rng.sample(groups, len(groups) // 2))
    training = []
    for label in (True, False):
        pool = [
            s for s in samples if s.clip.group in training_groups and s.clip.is_positive == label
        ]
        training += rng.sample(pool, CLIPS_PER_CLASS)
    fitted = fit_model(training, recipe, Progress(jobs=1))
    test = [sample for sample in samples if sample.clip.group not in training_groups]
    flagged = score_samples(fitted.detector, test) >= fitted.threshold
    return balanced_accuracy_score([sample.clip.is_positive for sample in test], flagged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--background", action="store_true", help="rewrite background.json first")
    arguments, progress = parser.parse_args(), Progress(jobs=1)
    datasets = {}
    for name in (*FIGHT_DATASETS, "everyday"):
        clips = load_clips([arguments.corpus / name], progress)
        datasets[name] = prepare_samples(clips, [CHANNEL], 0, arguments.cache, progress)
    if arguments.background:
        embeddings = np.vstack([s.load_features(CHANNEL).values for s in datasets["everyday"]])
        background = embeddings.mean(0, float).round(5).tolist()
        Path(str(BACKGROUND_PATH)).write_text(json.dumps(background) + "\n")
    measure_queries(datasets)
    for name, (label, recipe) in product(FIGHT_DATASETS, FEW_SHOT_RECIPES.items()):
        accuracies = [
            measure_few_shot_accuracy(datasets[name], recipe, seed) for seed in range(TRIAL_COUNT)
        ]
        print(
            f"{CLIPS_PER_CLASS} + {CLIPS_PER_CLASS} clips of {name}, {label}: "
            f"balanced accuracy {np.mean(accuracies):.1%} "
            f"({min(accuracies):.1%} to {max(accuracies):.1%} in {TRIAL_COUNT} trials)"
        )


if __name__ == "__main__":
    main()
