"""The channel protocol, and the base classes of channel settings."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, TypeVar, runtime_checkable

import msgspec
import numpy as np
from numpy.typing import NDArray

ChannelInput = Literal["motion", "regions", "sampled_frames", "audio"]
Item_contra = TypeVar("Item_contra", contravariant=True)


@dataclass(frozen=True, slots=True)
class Features:
    """One row of `values` for each of `times`. Times never decrease, also across batches."""

    times: NDArray[np.float64]
    values: NDArray[np.floating[Any]]


class Channel(Protocol[Item_contra]):
    """Receives the frames or audio of one track in order, and then one call of `finish`."""

    def feed(self, item: Item_contra, /) -> Iterable[Features]: ...

    def finish(self) -> Iterable[Features]: ...


@runtime_checkable
class SupportsLookahead(Protocol[Item_contra]):
    """A channel that receives the next section's first frame before `finish`."""

    def look_ahead(self, item: Item_contra, /) -> None: ...


class ChannelSettings(
    msgspec.Struct, frozen=True, kw_only=True, tag_field="name", forbid_unknown_fields=True
):
    """Everything that determines a channel's features. Models with equal settings share a channel.

    Tags and field names are manifest keys and part of the feature cache's key: do not rename them.
    """

    source: ClassVar[ChannelInput]

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def is_audio(self) -> bool:
        return self.source == "audio"

    @property
    def uses_motion(self) -> bool:
        return self.source in ("motion", "regions")

    @property
    def uses_sampled_frames(self) -> bool:
        return self.source == "sampled_frames"

    @property
    def supports_chunking(self) -> bool:
        """Whether the channel is reset at each section boundary, as chunked analysis requires."""
        return not self.is_audio

    def check_dependencies(self) -> None:
        """Raise if the channel needs a package or weights that are not installed."""

    def create_channel(self) -> Channel[Any]:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class ColumnGroup:
    """Consecutive columns of a descriptor that have their own codebook."""

    width: int
    pca_dimensions: int
    gaussian_count: int  # If 0, the columns are an embedding and are mean-pooled.


class DescriptorSettings(ChannelSettings, frozen=True, kw_only=True):
    """The settings of a channel whose descriptors are pooled into one vector for each snippet."""

    column_groups: ClassVar[tuple[ColumnGroup, ...]]
    describes_motion: ClassVar[bool] = False
    """If true, a decoded span without descriptors scores 0; otherwise its score is missing."""
    min_descriptor_count: ClassVar[int] = 5
    """A snippet with fewer gets no vector, because normalisation would amplify their noise."""
    secondary_weight: ClassVar[float] = 0.5
    """The channel's weight in the similarity of two snippets, unless it is a classifier's first."""
    supports_augmentation: ClassVar[bool] = True
    """If false, an augmented copy of a clip reuses the original's features."""
