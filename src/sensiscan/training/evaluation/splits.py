"""Divides clips into training and test sets according to a protocol."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sensiscan.errors import UsageError
from sensiscan.training.dataset import Clip
from sensiscan.training.folds import assign_folds

_FOLD_PROTOCOL = re.compile(r"(?:([1-9]\d?)[x\N{MULTIPLICATION SIGN}])?([2-9]|[1-9]\d)")


@dataclass(frozen=True)
class EvaluationSplit:
    name: str
    test_clips: frozenset[Clip]

    def select_training_clips(self, clips: Sequence[Clip]) -> set[Clip]:
        """Exclude every tested group, including its clips in other data sets."""
        test_groups = {clip.group for clip in self.test_clips}
        return {clip for clip in clips if clip.group not in test_groups}


def make_splits(clips: Sequence[Clip], protocol: str) -> list[EvaluationSplit]:
    if protocol.lower() == "folders":
        # A data set without positives is never held out: its balanced accuracy is undefined.
        return [
            EvaluationSplit(name, frozenset(clip for clip in clips if clip.dataset == name))
            for name in dict.fromkeys(clip.dataset for clip in clips if clip.is_positive)
        ]
    if not (match := _FOLD_PROTOCOL.fullmatch(protocol.lower())):
        raise UsageError(f"--protocol '{protocol}' must be 2 to 99, RxK such as 3x2, or folders")
    splits: list[EvaluationSplit] = []
    for repeat in range(int(match[1] or 1)):
        folds = assign_folds(clips, int(match[2]), seed=1 + repeat)
        for fold in sorted(set(folds.values())):
            test_clips = frozenset(clip for clip in clips if folds[clip.group] == fold)
            splits.append(EvaluationSplit(f"fold {len(splits) + 1}", test_clips))
    return splits
