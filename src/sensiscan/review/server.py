"""The HTTP server. It listens on the loopback interface and requires the token in its URL."""

import hmac
import logging
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Annotated, Any

import flask
import msgspec
from flask import request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from sensiscan.errors import SensiscanError, UsageError
from sensiscan.review.audio_server import read_audio
from sensiscan.review.backend import (
    MAX_BULK_FILE_COUNT,
    FileId,
    JsonObject,
    ListingQuery,
    PageBackend,
)
from sensiscan.review.decoder_pool import DecoderPool
from sensiscan.review.frame_server import (
    FrameRange,
    VideoSource,
    encode_frames,
    encode_picture,
    read_declared_duration,
)
from sensiscan.review.thumbnails import ThumbnailPool

_LOOPBACK_ADDRESS = "127.0.0.1"
_BINARY_TYPE = "application/octet-stream"
_MAX_REQUEST_BYTES = 32 << 20
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _FramesQuery(msgspec.Struct):
    start: Annotated[float, msgspec.Meta(ge=0, le=1e7)]
    duration: Annotated[float, msgspec.Meta(gt=0, le=4)]
    track: Annotated[int, msgspec.Meta(ge=0)] = 0
    stride: Annotated[int, msgspec.Meta(ge=1)] = 1


class _FilesRequest(msgspec.Struct):
    ids: Annotated[list[FileId], msgspec.Meta(max_length=MAX_BULK_FILE_COUNT)]


class _UndoRequest(msgspec.Struct):
    id: int


def serve_page(backend: PageBackend, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until Ctrl-C. `on_ready` receives the URL, which contains this run's token."""
    try:
        listener = socket.create_server((_LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise SensiscanError(f"cannot listen on port {port}: {error.strerror}") from None
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with listener, closing(DecoderPool()) as pool, closing(ThumbnailPool()) as thumbnail_pool:
        if backend.get_config()["mode"] == "review":
            arguments = backend, thumbnail_pool
            threading.Thread(target=_prefetch_first_page, args=arguments, daemon=True).start()
        server = _create_http_server(
            create_app(backend, pool, thumbnail_pool, token, port), listener
        )
        on_ready(f"http://{_LOOPBACK_ADDRESS}:{port}/{token}/")
        server.run()


def _prefetch_first_page(backend: PageBackend, pool: ThumbnailPool) -> None:
    """Start the workers and fill the cache while the examiner opens the URL."""
    with suppress(SensiscanError, RuntimeError):  # RuntimeError: the pool was closed meanwhile.
        items = backend.get_listing(ListingQuery(), {"stacked": "true"})["items"]
        for _ in pool.iter_messages(backend.plan_thumbnails([item["id"] for item in items])):
            pass


def _create_http_server(app: flask.Flask, listener: socket.socket) -> Any:
    return create_server(
        app,
        sockets=[listener],
        threads=16,
        channel_request_lookahead=1,  # required to detect client disconnects
        max_request_body_size=_MAX_REQUEST_BYTES,
        # Larger bodies would be spooled to disk, where no frame or note may be written.
        inbuf_overflow=_MAX_REQUEST_BYTES,
        outbuf_overflow=1 << 40,
    )


def create_app(
    backend: PageBackend, pool: DecoderPool, thumbnail_pool: ThumbnailPool, token: str, port: int
) -> flask.Flask:
    app = flask.Flask(__name__, static_url_path=f"/{token}/static")
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (_LOOPBACK_ADDRESS, "localhost")}
    file_route = f"/{token}/files/<int(max={2**63 - 1}):file_id>"

    @app.before_request
    def authorise_request() -> None:
        # This prevents DNS rebinding: such a request carries the other site's host name.
        if request.headers.get("Host") not in hosts:
            flask.abort(403, "the Host header must be 127.0.0.1 or localhost")
        if not hmac.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            flask.abort(403, "invalid token: open the full URL that this run of sensiscan printed")
        if request.method == "POST" and not request.is_json:
            flask.abort(415, "the request body must be JSON")

    @app.after_request
    def add_security_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_SECURITY_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> tuple[JsonObject, int]:
        return {"error": error.description}, error.code or 500

    @app.errorhandler(SensiscanError)
    @app.errorhandler(msgspec.DecodeError)
    @app.errorhandler(OSError)
    def handle_application_error(error: Exception) -> tuple[JsonObject, int]:
        is_bad_request = isinstance(error, UsageError | msgspec.DecodeError)
        return {"error": str(error)}, 400 if is_bad_request else 409

    def run_in_worker(source: VideoSource, task: Callable[[], Any]) -> Any:
        is_disconnected = request.environ.get("waitress.client_disconnected", lambda: False)
        return pool.run_task(source, task, is_disconnected)

    @app.get(f"/{token}/")
    def get_page() -> flask.Response:
        return app.send_static_file("index.html")

    app.get(f"/{token}/config")(backend.get_config)
    app.get(f"/{token}/summary")(backend.get_summary)
    app.get(file_route)(backend.get_details)

    @app.get(f"/{token}/status")
    def get_status() -> JsonObject:
        return backend.get_status(request.args.get("listingId", ""))

    @app.get(f"/{token}/listing")
    def get_listing() -> JsonObject:
        arguments = {name: value for name, value in request.args.items() if value}
        return backend.get_listing(
            msgspec.convert(arguments, ListingQuery, strict=False), arguments
        )

    @app.post(f"/{token}/items")
    def get_items() -> list[JsonObject]:
        return backend.get_items(msgspec.json.decode(request.get_data(), type=_FilesRequest).ids)

    @app.post(f"/{token}/thumbnails")
    def get_thumbnails() -> flask.Response:
        file_ids = msgspec.json.decode(request.get_data(), type=_FilesRequest).ids
        messages = thumbnail_pool.iter_messages(backend.plan_thumbnails(file_ids))
        return flask.Response(messages, mimetype=_BINARY_TYPE)

    @app.post(f"/{token}/changes")
    def apply_changes() -> JsonObject:
        return {"items": backend.apply_changes(request.get_data()), "status": get_status()}

    @app.post(f"/{token}/undo")
    def undo_change() -> JsonObject:
        undo_id = msgspec.json.decode(request.get_data(), type=_UndoRequest).id
        return {"items": backend.get_items(backend.undo_change(undo_id)), "status": get_status()}

    @app.get(f"{file_route}/duration")
    def get_duration(file_id: int) -> JsonObject:
        source, _ = backend.get_source(file_id)
        return {"duration": run_in_worker(source, partial(read_declared_duration, source))}

    @app.get(f"{file_route}/frames")
    def get_frames(file_id: int) -> flask.Response:
        query = msgspec.convert(request.args.to_dict(), _FramesQuery, strict=False)
        (source, is_picture), end = backend.get_source(file_id), query.start + query.duration
        task = partial(
            encode_frames, FrameRange(source, query.track, query.start, end, query.stride)
        )
        if is_picture:
            task = partial(encode_picture, source, query.track)
        return flask.Response(run_in_worker(source, task), mimetype=_BINARY_TYPE)

    @app.get(f"{file_route}/audio")
    def get_audio(file_id: int) -> flask.Response:
        query = msgspec.convert(request.args.to_dict(), _FramesQuery, strict=False)
        source, _ = backend.get_source(file_id)
        task = partial(read_audio, source, query.start, query.duration)
        return flask.Response(run_in_worker(source, task), mimetype=_BINARY_TYPE)

    return app
