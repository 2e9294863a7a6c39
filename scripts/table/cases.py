"""Cases with synthetic scores, too large to make by scanning."""

import hashlib
from pathlib import Path

import footage
import numpy as np

import sensiscan
from sensiscan.case import embeddings
from sensiscan.case.connection import begin_transaction, open_for_scan
from sensiscan.case.schema import MIGRATIONS
from sensiscan.case.writer import CaseWriter
from sensiscan.channels.semantic import EMBEDDING_LENGTH, SemanticSettings
from sensiscan.types import Embeddings, Status
from table.inputs import InputStore, pad_mp4
from tests.support.cases import add_file, make_model_info, write_case
from tests.support.review import add_evidence_root, add_scored_video

FILES_PER_VIDEO, VIDEOS_PER_FLAGGED = 10, 200
"""One file in ten is a video, and one video in two hundred is flagged."""
_VIDEO_SECONDS = footage.WEB.seconds
_SCHEMA_HASH = hashlib.sha256("".join(MIGRATIONS).encode()).hexdigest()[:6]


def count_flagged(file_count: int) -> int:
    return -(-file_count // (FILES_PER_VIDEO * VIDEOS_PER_FLAGGED))


def make_case(inputs: InputStore, file_count: int) -> Path:
    """Every file exists and verifies. The flagged ones are web footage, the others a few bytes."""

    def build_case(directory: Path) -> None:
        web = inputs.make_video(footage.WEB, _VIDEO_SECONDS).read_bytes()
        models = [make_model_info("violence"), make_model_info("nudity")]
        rng = np.random.default_rng(0)

        def add_files(writer: CaseWriter) -> None:
            add_evidence_root(writer, str(directory / "drive"))
            for index in range(file_count):
                if index % 200 == 0:
                    subdirectory = (
                        directory / f"drive/Users/user{index % 7}/AppData/folder{index // 200}"
                    )
                    subdirectory.mkdir(parents=True)
                    (one_byte_file := directory / f"byte{index}").write_bytes(b"1")
                if index % FILES_PER_VIDEO:
                    (subdirectory / f"{index}.dat").hardlink_to(one_byte_file)
                    add_file(writer, f"{subdirectory}/{index}.dat")
                    continue
                scores = rng.random((2, _VIDEO_SECONDS)) / 3
                flagged_index, remainder = divmod(index, FILES_PER_VIDEO * VIDEOS_PER_FLAGGED)
                if not remainder:
                    model_count = 1 if flagged_index % 10 else 2
                    for start in rng.integers(0, _VIDEO_SECONDS, 3):
                        scores[:model_count, start : start + _VIDEO_SECONDS // 10] = 0.9
                content = pad_mp4(b"" if remainder else web, index)
                (path := subdirectory / f"{index}.mp4").write_bytes(content)
                add_scored_video(writer, str(path), content, dict(zip(models, scores, strict=True)))

        write_case(directory / "case.db", models, add_files)

    return inputs.get_or_create(f"case-{file_count}-{_SCHEMA_HASH}", build_case) / "case.db"


def make_embedded_case(inputs: InputStore, hours: int) -> Path:
    """One real scan, and videos of ten minutes with a random embedding for each second."""
    seconds = 600

    def build_case(directory: Path) -> None:
        sensiscan.run_scan(inputs.make_clips(1).directory, directory / "case.db", find="a dog")
        vectors = np.random.default_rng(0).normal(
            0, EMBEDDING_LENGTH**-0.5, (2 * seconds, EMBEDDING_LENGTH)
        )
        spans = np.repeat(np.arange(float(seconds)), 2).reshape(-1, 2)
        with open_for_scan(directory / "case.db") as db, begin_transaction(db):
            (content,), (file,) = db.table("contents").rows, db.table("files").rows
            for row_id in range(2, 2 + hours * 3600 // seconds):
                for table, row in (
                    ("contents", content | {"id": row_id, "sha256": f"{row_id:064x}"}),
                    (
                        "files",
                        file | {"id": row_id, "content_id": row_id, "path": f"/{row_id}.mp4"},
                    ),
                ):
                    placeholders = ", ".join("?" * len(row))
                    db.conn.execute(
                        f"INSERT INTO {table} VALUES ({placeholders})", list(row.values())
                    )
                track_vectors = vectors[row_id % seconds :][:seconds]
                track = Embeddings(SemanticSettings().weights, "random", 0, spans, track_vectors)
                embeddings.store_embeddings(db, row_id, Status.COMPLETE, [track])

    return inputs.get_or_create(f"embedded-{hours}h-{_SCHEMA_HASH}", build_case) / "case.db"
