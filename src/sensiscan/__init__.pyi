from .case.reader import Case as Case
from .case.reader import open_case as open_case
from .case.records import FileKind as FileKind
from .case.records import FileRecord as FileRecord
from .case.records import Filter as Filter
from .errors import SensiscanError as SensiscanError
from .exports.exporter import export as export
from .inference.download import pull_weights as pull_weights
from .keyframes import find_key_frames as find_key_frames
from .models.loader import load_model as load_model
from .review.annotation_backend import annotate_folder as annotate_folder
from .review.case_backend import review_case as review_case
from .scan.hardware import Hardware as Hardware
from .scan.run import run_scan as run_scan
from .semantic_search import search as search
from .training.evaluation.runner import evaluate as evaluate
from .training.progress import Progress as Progress
from .training.recipe import Recipe as Recipe
from .training.trainer import train as train
from .training.trainer import train_ensemble as train_ensemble
from .types import Status as Status
from .types import Verdict as Verdict
from .verification import verify as verify
from .workers.limits import Limits as Limits

__version__: str
