"""The worker tasks that analyse pictures."""

import io
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sensiscan.evidence.locator import Locator
from sensiscan.scan.file_access import open_unchanged
from sensiscan.scan.search_tasks import retained_pictures
from sensiscan.scan.worker_tasks import ModelReference, get_model
from sensiscan.types import Analysis, Coverage, Embeddings
from sensiscan.workers.heartbeat import send_heartbeat


class PictureRequest(NamedTuple):
    locator: Locator
    stat_signature: str | None
    name: str
    models: Sequence[ModelReference]
    exact: bool
    stored: tuple[Coverage, list[Embeddings]] | None = None
    """If the models need only these embeddings, the picture is not read."""


def analyse_pictures(requests: Sequence[PictureRequest]) -> list[Analysis | None]:
    """None marks a failure, which `analyse_one_picture` then raises."""
    analyses: list[Analysis | None] = [None] * len(requests)
    for index, request in enumerate(requests):
        with suppress(Exception):
            analyses[index] = analyse_one_picture(request)
    return analyses


def analyse_one_picture(request: PictureRequest) -> Analysis:
    from sensiscan.analysis.picture import analyse_picture, analyse_picture_embeddings

    models = list(map(get_model, request.models))
    send_heartbeat()
    if request.stored:
        return analyse_picture_embeddings(*request.stored, models)
    analyse = partial(
        analyse_picture,
        name=request.name,
        models=models,
        exact=request.exact,
        heartbeat=send_heartbeat,
    )
    if content := retained_pictures.pop((request.locator, request.stat_signature), None):
        return analyse(io.BytesIO(content))
    with open_unchanged(request.locator, request.stat_signature) as stream:
        return analyse(stream)
