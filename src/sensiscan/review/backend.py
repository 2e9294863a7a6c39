"""The interface between the web page and its data: a case or a directory of videos."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Protocol

import msgspec

from sensiscan.errors import SensiscanError
from sensiscan.formatting import escape_invalid_utf8, escape_unprintable
from sensiscan.review.frame_server import VideoSource
from sensiscan.review.thumbnails import TileRequest

JsonObject = dict[str, Any]
FileId = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
MAX_BULK_FILE_COUNT = 10_000


class StaleVersionError(SensiscanError):
    """A write was based on a state that has changed since the page displayed it."""


class ListingQuery(msgspec.Struct, rename="camel"):
    listing_id: str = ""
    """Requests with the same id and filters page through one list, whatever is decided."""
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    count: Annotated[int, msgspec.Meta(ge=1, le=MAX_BULK_FILE_COUNT)] = 100
    file_id: FileId | None = None
    """If this file is listed, its page is returned instead of the one at `offset`."""

    def select_range(self, total: int, file_index: int | None) -> range:
        index = min(self.offset if file_index is None else file_index, max(total - 1, 0))
        first = index - index % self.count
        return range(first, min(first + self.count, total))


class PageBackend(Protocol):
    """Must be thread-safe. The page displays the message of any `SensiscanError`."""

    def get_config(self) -> JsonObject:
        """Return the mode, the title and the values to filter by."""

    def get_summary(self) -> JsonObject:
        """Return the counts and warnings, which may take longer to compute than a listing."""

    def get_status(self, listing_id: str) -> JsonObject:
        """Return the progress of the review, and the action that `undo_change` would revert."""

    def get_listing(self, query: ListingQuery, filters: Mapping[str, str]) -> JsonObject:
        """Return `items`, the `offset` of the first, and the `total`."""

    def get_items(self, file_ids: Sequence[int]) -> list[JsonObject]: ...

    def get_details(self, file_id: int) -> JsonObject: ...

    def get_source(self, file_id: int) -> tuple[VideoSource, bool]:
        """Return the file, and whether it is a picture."""

    def plan_thumbnails(self, file_ids: Sequence[int]) -> dict[int, TileRequest]: ...

    def apply_changes(self, request_body: bytes) -> list[JsonObject]:
        """Apply all changes or none, and return the new items of their files.

        Each change has the `version` of the item that the page displayed.
        """

    def undo_change(self, undo_id: int) -> Sequence[int]:
        """Return the ids of the affected files."""


def escape_for_display(text: str) -> str:
    """Escape characters in untrusted text that could hide or reorder the text around them."""
    return escape_unprintable(escape_invalid_utf8(text))
