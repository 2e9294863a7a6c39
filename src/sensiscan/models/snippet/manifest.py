"""Serializes and deserializes a snippet model: a manifest and an .npz file."""

import io
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from sensiscan.channels.registry import AnyDescriptorSettings
from sensiscan.kernels.fisher import Codebook, DiagonalMixture
from sensiscan.kernels.mean_pooling import MeanPooler, Pooler
from sensiscan.models.base import FORMAT_VERSION, Manifest, ReadFile
from sensiscan.models.snippet.action import ActionDetector, ActionNetworkSpec
from sensiscan.models.snippet.detector import (
    ClassifierInput,
    ScoreFusion,
    SnippetClassifier,
    SnippetDetector,
)
from sensiscan.timeline.snippets import SnippetLayout

ARRAYS_FILENAME = "arrays.npz"
_MIXTURE_KEYS = ("weights", "means", "variances")
_Arrays = dict[str, NDArray[Any]]


class SnippetClassifierSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    channels: Annotated[tuple[AnyDescriptorSettings, ...], msgspec.Meta(min_length=1)]
    snippets: SnippetLayout


class SnippetManifest(Manifest, frozen=True, kw_only=True, tag="snippets"):
    classifiers: Annotated[tuple[SnippetClassifierSpec, ...], msgspec.Meta(min_length=1)]
    fusion: Literal["threshold", "logistic", "bayes", "svm", "vote"]
    smoothing: Annotated[float, msgspec.Meta(ge=0, le=60)]
    network: ActionNetworkSpec | msgspec.UnsetType = msgspec.UNSET

    def load_detector(self, read_file: ReadFile) -> SnippetDetector | ActionDetector:
        """Raise ValueError or KeyError if the arrays do not match the manifest."""
        with np.load(io.BytesIO(read_file(ARRAYS_FILENAME)), allow_pickle=False) as archive:
            arrays = dict(archive)
        for key, array in arrays.items():
            must_be_positive = key.endswith(("/variances", "/mixture/weights"))
            if not np.isfinite(array).all() or (must_be_positive and (array <= 0).any()):
                raise ValueError(f"array {key} has values that are not finite or are out of range")
        classifiers = [
            _load_classifier(spec, _select_arrays(arrays, f"{index}/"))
            for index, spec in enumerate(self.classifiers)
        ]
        fusion = ScoreFusion(self.fusion, self.smoothing, _select_arrays(arrays, "fusion/"))
        # A test run detects arrays of the wrong shape before the first video does.
        fusion.score_seconds(np.ones((1, sum(spec.snippets.overlap for spec in self.classifiers))))
        detector = SnippetDetector(classifiers, fusion)
        return self.network.load_detector(detector, read_file) if self.network else detector


def serialize_detector(
    detector: SnippetDetector, **common_fields: Any
) -> tuple[SnippetManifest, dict[str, bytes]]:
    """Return the manifest, and the contents of the model's other files by filename."""
    fusion, specs = detector.fusion, []
    arrays: dict[str, Any] = {f"fusion/{key}": array for key, array in fusion.parameters.items()}
    for index, classifier in enumerate(detector.classifiers):
        channels = tuple(item.channel for item in classifier.inputs)
        specs.append(SnippetClassifierSpec(channels, classifier.snippets))
        arrays[f"{index}/bias"] = classifier.bias
        for input_index, item in enumerate(classifier.inputs):
            arrays |= _serialize_input(item, f"{index}/{input_index}/")
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    manifest = SnippetManifest(
        format=FORMAT_VERSION,
        classifiers=tuple(specs),
        fusion=fusion.method,
        smoothing=fusion.smoothing,
        **common_fields,
    )
    return manifest, {ARRAYS_FILENAME: buffer.getvalue()}


def _serialize_input(item: ClassifierInput, prefix: str) -> _Arrays:
    arrays = {"weights": item.weights}
    for index, codebook in enumerate(item.codebooks):
        arrays |= {f"{index}/centre": codebook.centre, f"{index}/basis": codebook.basis}
        if isinstance(codebook, Codebook):
            arrays |= {f"{index}/mixture/{k}": getattr(codebook.mixture, k) for k in _MIXTURE_KEYS}
    return {prefix + key: array for key, array in arrays.items()}


def _select_arrays(arrays: _Arrays, prefix: str) -> _Arrays:
    return {key[len(prefix) :]: array for key, array in arrays.items() if key.startswith(prefix)}


def _load_classifier(spec: SnippetClassifierSpec, arrays: _Arrays) -> SnippetClassifier:
    inputs = [_load_input(c, _select_arrays(arrays, f"{i}/")) for i, c in enumerate(spec.channels)]
    return SnippetClassifier(inputs, spec.snippets, float(arrays["bias"]))


def _load_input(channel: AnyDescriptorSettings, arrays: _Arrays) -> ClassifierInput:
    codebooks, vector_length = [], 0
    for index, group in enumerate(channel.column_groups):
        group_arrays = _select_arrays(arrays, f"{index}/")
        codebook: Pooler = MeanPooler(group_arrays["centre"], group_arrays["basis"])
        if group.gaussian_count:
            mixture = DiagonalMixture(*(group_arrays[f"mixture/{key}"] for key in _MIXTURE_KEYS))
            codebook = Codebook(codebook.centre, codebook.basis, mixture)
        statistics = codebook.compute_statistics(np.zeros((1, group.width)))
        vector_length += len(codebook.compute_vector(statistics))
        codebooks.append(codebook)
    if arrays["weights"].shape != (vector_length,):
        raise ValueError(f"the weights of channel {channel.name} do not match its codebook")
    return ClassifierInput(channel, codebooks, arrays["weights"])
