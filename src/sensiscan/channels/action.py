"""The action channel: a small network scores the two views of each window."""

from collections.abc import Iterator

import numpy as np

from sensiscan.channels.base import ChannelSettings, Features
from sensiscan.channels.regions import RegionWindow
from sensiscan.errors import ModelError
from sensiscan.inference.runtime import get_cpu_session
from sensiscan.kernels.native import FloatArray, PixelArray

NETWORK_INPUT = "views"
OUTPUT_COUNT = 2
"""A score for the appearance of one frame, and one for the shape of the motion."""


class ActionSettings(ChannelSettings, frozen=True, kw_only=True, tag="action"):
    source = "regions"

    network: bytes
    """An ONNX file that maps the result of `render_views` to `OUTPUT_COUNT` scores."""
    view_side: int

    def score_views(self, views: PixelArray) -> FloatArray:
        try:
            (scores,) = get_cpu_session(self.network).run(None, {NETWORK_INPUT: views})
            return np.reshape(scores, (1, OUTPUT_COUNT))
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            cause = " ".join(str(error).split())
            raise ModelError(f"cannot run the model's network: {cause}") from error

    def create_channel(self) -> "ActionChannel":
        return ActionChannel(self)


class ActionChannel:
    """Yields one row for each window, with the network's scores."""

    def __init__(self, settings: ActionSettings) -> None:
        self._settings = settings

    def feed(self, window: RegionWindow) -> Iterator[Features]:
        views = window.render_views(self._settings.view_side)
        yield Features(np.array([window.time]), self._settings.score_views(views))

    def finish(self) -> Iterator[Features]:
        return iter(())
