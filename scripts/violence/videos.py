"""Lists the videos that train the violence model: each clip, and an augmented copy of it."""

from dataclasses import dataclass
from pathlib import Path

from sensiscan.training.dataset import Clip, load_clips
from sensiscan.training.folds import assign_folds
from sensiscan.training.progress import Progress
from violence.variants import COPY, write_variant

FIGHT_DATASETS = ("hockey", "crowd", "street", "surveillance", "cctv")
DATASETS = (*FIGHT_DATASETS, "contact", "everyday")
FOLD_COUNT = 4


@dataclass(frozen=True)
class TrainingVideo:
    clip: Clip
    is_copy: bool
    fold: int


def prepare_videos(corpus: Path, directory: Path, progress: Progress) -> list[TrainingVideo]:
    """Return every clip, and then the copies in the same order."""
    clips = load_clips([corpus / name for name in DATASETS], progress)
    folds, tasks = assign_folds(clips, FOLD_COUNT), [(clip, COPY, directory) for clip in clips]
    copies = list(progress.run_tasks("Writing copies", write_variant, tasks))
    return [
        TrainingVideo(clip, is_copy, folds[clip.group])
        for is_copy, group in ((False, clips), (True, copies))
        for clip in group
    ]
