"""Files in e-mail, PDF and SQLite documents."""

import gzip
import io
import sqlite3
import zlib
from contextlib import closing
from email.message import EmailMessage

import pytest
from pypdf import PdfWriter

import sensiscan
from sensiscan.evidence.carving.file_search import DecoderRole, search_file
from sensiscan.evidence.containers import listing
from sensiscan.evidence.documents.base import wrap_bytes
from sensiscan.reasons import ReasonCode
from tests.evidence.builders import build_zip, generate_random_bytes
from tests.support.scanning import ScanHarness, compute_sha256, make_clip

NOISE = generate_random_bytes(100_000)


@pytest.fixture(scope="module")
def clip():
    return make_clip(moving=True)


def search_document(data):
    """Return the content of each file by its name, and why the document is not clean."""
    source = wrap_bytes(data)
    result = search_file(source, "document", DecoderRole.AVAILABLE, lambda: None)
    files = {file.name: file.open(source).read_at(0, file.size + 1) for file in result.carved_files}
    assert len(files) == len(result.carved_files)
    return files, result.unexamined


def build_message(attachments, encoding="base64"):
    message = EmailMessage()
    message["From"], message["Subject"] = "a@example.org", "clip"
    message.set_content("Hello.\n" * 500)
    for name, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=name, cte=encoding)
    return message


def build_pdf(attachments, user_password=None):
    writer, output = PdfWriter(), io.BytesIO()
    writer.add_blank_page(100, 100)
    for name, data in attachments.items():
        writer.add_attachment(name, data)
    if user_password is not None:
        writer.encrypt(user_password, "owner", algorithm="AES-128")
    writer.write(output)
    return output.getvalue()


def build_flate_object(data, fields=b""):
    data = zlib.compress(data)
    dictionary = b"<<%s/Filter/FlateDecode/Length %d>>" % (fields, len(data))
    return b"\n99 0 obj\n%s\nstream\r\n%s\nendstream\nendobj\n" % (dictionary, data)


def build_database(path, values, definition="(id INTEGER PRIMARY KEY, data)", script=""):
    with closing(sqlite3.connect(path)) as database:
        database.execute(f'CREATE TABLE "a ""b" {definition}')
        database.executemany('INSERT INTO "a ""b" VALUES (?, ?)', enumerate(values, 1))
        database.executescript(script)
    return path.read_bytes()


@pytest.mark.parametrize("encoding", ["base64", "quoted-printable"])
def test_mail_attachments_keep_their_names(clip, encoding):
    attachments = {"é clip.mp4": clip, "notes.txt": b"text", "export.exe": b"MZ" + NOISE + clip}
    files, reason = search_document(bytes(build_message(attachments, encoding)))
    del attachments["notes.txt"]
    assert (files, reason) == (attachments, None)


def test_mbox_and_forwarded_messages_are_read(clip):
    forward = build_message({})
    forward.add_attachment(build_message({"b.mp4": clip}))
    messages = [build_message({"a.mp4": clip}), build_message({}), forward]
    data = b"".join(b"From a@example.org Thu Jan  7 2027\n%s\n" % bytes(each) for each in messages)
    assert search_document(data) == ({"message 1/a.mp4": clip, "message 3/b.mp4": clip}, None)


def test_data_after_a_message_is_examined(clip):
    files, _ = search_document(bytes(build_message({"a.mp4": clip})) + clip)
    assert [content.endswith(clip) for content in files.values()] == [True, True]


@pytest.mark.parametrize("user_password", [None, ""])
def test_pdf_attachments_keep_their_names(clip, user_password):
    data = build_pdf({"clip.mp4": clip, "notes.txt": b"text"}, user_password)
    assert search_document(data) == ({"clip.mp4": clip}, None)


def test_pdf_that_needs_a_password_is_reported(clip):
    files, reason = search_document(build_pdf({"clip.mp4": clip}, "secret"))
    assert (files, reason.codes) == ({}, (ReasonCode.ENCRYPTED,))


@pytest.mark.parametrize("prefix", [build_pdf({}), b"%PDF-1.7\n"], ids=["intact", "no index"])
def test_unreferenced_compressed_pdf_stream_and_trailer_are_read(clip, prefix):
    data = prefix + build_flate_object(clip)
    files, reason = search_document(data + clip)
    assert (files, reason) == ({"object 99": clip, f"offset_{len(data)}.mp4": clip}, None)


def test_pdf_stream_over_the_expansion_limit_is_reported(monkeypatch):
    monkeypatch.setattr(listing, "BASE_EXPANSION_BYTES", 100_000)
    monkeypatch.setattr(listing, "MAX_EXPANSION_RATIO", 0)
    data = b"%PDF-1.7" + build_flate_object(bytes(1_000_000), b"/Type/EmbeddedFile")
    assert search_document(data)[1].codes == (ReasonCode.LIMIT_EXCEEDED,)


@pytest.mark.parametrize(
    ("definition", "script"),
    [
        ("(id INTEGER PRIMARY KEY, data)", ""),
        ("(rowid, data)", "PRAGMA page_size = 512; PRAGMA auto_vacuum = FULL; VACUUM"),
        ("(id, data)", "PRAGMA journal_mode = WAL"),
        ("(id PRIMARY KEY, data) WITHOUT ROWID", ""),
        ("(id, data, size AS (length(data)))", ""),
    ],
)
def test_sqlite_blobs_are_read_once(tmp_path, clip, definition, script):
    values = [NOISE, clip, None, "text " * 9000]
    data = build_database(tmp_path / "a.db", values, definition, script)
    assert search_document(data) == ({'a "b/row 2/data': clip}, None)


def test_deleted_blob_is_not_silent(tmp_path, clip):
    script = 'PRAGMA secure_delete = OFF; DELETE FROM "a ""b" WHERE id = 2'
    deleted_clip = make_clip(moving=True, seconds=8, seed=1)
    files, reason = search_document(
        build_database(tmp_path / "a.db", [clip, deleted_clip], script=script)
    )
    assert reason or len(files) == 2


def test_truncated_database_gives_its_intact_blobs(tmp_path, clip):
    data = build_database(tmp_path / "a.db", [clip, NOISE])
    assert search_document(data[:-50_000])[0]['a "b/row 1/data'] == clip


def test_documents_without_media_give_nothing(tmp_path):
    pdf = build_pdf({"notes.txt": b"text" * 9000}) + build_flate_object(NOISE)
    documents = [
        pdf,
        bytes(build_message({"a.pdf": pdf, "key.bin": NOISE})),
        build_database(tmp_path / "a.db", [NOISE, gzip.compress(NOISE), "text " * 9000]),
        b"SQLite format 3\0" + NOISE,
    ]
    assert [search_document(data) for data in documents] == [({}, None)] * len(documents)


def test_scan_analyses_and_verifies_nested_documents(tmp_path, clip):
    harness = ScanHarness(tmp_path)
    database = build_database(tmp_path / "a.db", [clip])
    attachments = {"a.zip": build_zip({"a.db": database}), "a.pdf": build_pdf({"v.mp4": clip})}
    harness.write_file("a.eml", bytes(build_message(attachments)))
    harness.write_file("a.db", database)
    harness.write_file("plain.pdf", build_pdf({}))
    files = harness.scan()
    videos = {path: file.sha256 for path, file in files.items() if file.status == "complete"}
    paths = ['a.db/a "b/row 1/data', 'a.eml/a.zip/a.db/a "b/row 1/data', "a.eml/a.pdf/v.mp4"]
    assert videos == dict.fromkeys(paths, compute_sha256(clip))
    assert database.startswith(clip[:200], files[paths[0]].offset)
    assert (files["plain.pdf"].kind, files["plain.pdf"].reason) == ("other", None)
    assert {file.status for file in files.values()} == {"complete", "not_video"}
    assert sensiscan.verify(harness.case, limits=sensiscan.Limits(1)).ok
    assert {path.name for path in harness.drive.iterdir()} == {"a.db", "a.eml", "plain.pdf"}


@pytest.mark.parametrize("page_size", [512, 4096])
def test_values_in_a_write_ahead_log_are_extracted_once(tmp_path, clip, page_size):
    other = make_clip(moving=True, seed=1)
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as database:
        database.executescript(
            f"PRAGMA page_size = {page_size}; PRAGMA journal_mode = WAL; CREATE TABLE t (a, b)"
        )
        for row in (("clip", clip), (1.5, b"text"), (None, NOISE)):
            database.execute("INSERT INTO t VALUES (?, ?)", row)
        database.execute("DELETE FROM t WHERE a = 'clip'")
        database.execute("INSERT INTO t VALUES (7, ?)", (other,))
        files, _ = search_document((tmp_path / "a.db-wal").read_bytes())
    assert list(files.values()) == [clip, other]
