import hashlib
import json
import sqlite3
from contextlib import closing

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sensiscan.errors import UsageError
from sensiscan.hashlists import (
    HashListError,
    HashListHit,
    ListRole,
    load_hash_list,
    parse_category_maps,
)
from sensiscan.hashlists.digest_table import DigestTable


def compute_hashes(data):
    return [hashlib.new(name, data).hexdigest() for name in ("md5", "sha1", "sha256")]


A, B, OTHER = compute_hashes(b"a"), compute_hashes(b"b"), compute_hashes(b"other")
MEDIA = [
    {"MediaID": 1, "MD5": A[0].upper(), "SHA1": "", "Category": 0},
    {"MD5": None, "SHA1": B[1]},
]
VICS = json.dumps({"odata.metadata": "#Media", "value": MEDIA}, indent=1)
CASES = [
    {"CaseID": "1", "Media": [{**m, "MediaFiles": [{"MD5": A[0]}]} for m in MEDIA]},
    {"CaseID": "2"},
]
LISTS = {
    "plain": f"{A[0]}\n\n# note\n  {B[2].upper()}  ",
    "titled": f"Operation Example\nMD5\n{A[0]}\n{B[0]}\n",
    "md5sum": f"{A[0]}  {OTHER[0]}\n\\{B[0]} *line\\nbreak\n",
    "bsd": f"MD5 (a) = b) = {A[0]}\nSHA256 (b) = {B[2]}\n",
    "no header": f"{compute_hashes(b'c')[0]},{A[1]},a\n{B[0]};b\n",
    "hashdeep": "%%%% HASHDEEP-1.0\n%%%% size,md5,sha256,filename\n## $ hashdeep\n"
    f'1,{A[0]},{A[2]},a,"b\n1,{B[0]},{B[2]},c\n',
    "iped": f'"MD5","SHA-1","set","status"\n{A[0]},,"x,\ny",known\n,,,\n,{B[1]},x,known\n',
    "semicolons": f"Exported list\n\nname;sha256\na,b;{A[2]}\nname;sha256\nb; {B[2]}\n",
    "tabs": f"File name\tMD5 Hash\na\t{A[0]}\nb\t{B[0]}\n",
    "hash value": f"File Name,Hash Value\na,{A[0]}\nb,{B[2]}\n",
    "powershell csv": '#TYPE Microsoft.Powershell.Utility.FileHash\n"Algorithm","Hash","Path"\n'
    f'"SHA256","{A[2].upper()}","C:\\a"\n"MD5","{B[0]}","C:\\{OTHER[0]}"\n',
    "powershell table": "".join(
        f"\nAlgorithm       Hash    Path\n---------       ----    ----\nSHA256          {digest}"
        f"       C:\\{OTHER[0]}...\n\n"
        for digest in (A[2], B[2])
    ),
    "powershell path first": f"Path     Hash\n----     ----\nC:\\a b  {A[2]}\nC:\\b  {B[2]}\n",
    "powershell list": "".join(
        f"\nAlgorithm : SHA1\nHash      : {digest}\nPath      : C:\\long\n            {OTHER[0]}\n"
        for digest in (A[1], B[1])
    ),
    "certutil": f"SHA256 hash of {OTHER[0]}.mp4:\n{A[2]}\n"
    "CertUtil: -hashfile command completed successfully.\n"
    f"Hash SHA1 do arquivo agressão.mp4:\n{bytes.fromhex(B[1]).hex(' ')}\n"
    "CertUtil: -hashfile : comando concluído com êxito.\n",
    "vics media": VICS,
    "vics cases": json.dumps({"@odata.context": "#Cases", "value": CASES}),
}


@pytest.fixture
def load_content(tmp_path):
    def load_content(content, role=ListRole.ALERT, categories=()):
        path = tmp_path / "list"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_hash_list(
            str(path), role, parse_category_maps(categories, [str(path)])[str(path)]
        )

    return load_content


@pytest.mark.parametrize("list_format", LISTS)
@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("cp1252", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")],
)
def test_every_format_is_parsed(load_content, list_format, encoding, newline):
    data = LISTS[list_format].replace("\n", newline).encode(encoding)
    hash_list = load_content(data, ListRole.KNOWN, ["0=known,none=known"])
    assert hash_list.match(*A)
    assert hash_list.match(*map(str.upper, B))
    assert hash_list.match(*OTHER) is None
    assert hash_list.sha256 == compute_hashes(data)[2]


def test_categories_are_kept_verbatim(load_content):
    assert [load_content(VICS).match(*file) for file in (A, B)] == [
        HashListHit("ignore", "0"),
        HashListHit("alert", None),
    ]
    duplicated = load_content(f"md5,status\n{A[0]},one\n{A[0]},two\n{A[0]},one\n")
    assert (duplicated.match(*A), duplicated.entry_count) == (HashListHit("alert", "one|two"), 1)


def test_names_need_not_be_utf_8(load_content):
    assert load_content(f"{A[0]}  caf\xe9\n".encode("latin-1")).match(*A)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no MD5"),
        ("MD5,set\n", "no MD5"),
        ("just words\n", "no MD5"),
        ('{"value": []}', "no MD5"),
        (f"{A[0][:-1]}\n{B[0]}\n", "line 1"),
        (f"{A[0]}\n{B[0][:-1]}", "line 2"),
        (f"{A[0]}\nwords\n{B[0]}\n", "line 2"),
        (f"{A[2] * 2}\n", "line 1"),
        (f"title\nmd5,set\n{A[0]},x\n1.2E+31,x\n", "line 4: '1.2E\\+31'"),
        (f"md5,set\n{A[1]},x\n", "line 2"),
        (f"md5,set\n{A[0]},x\n,x\n", "line 3: the row has no hash"),
        (f'md5,set\n{A[0]},"x\n{B[0]},y\n', "line 2"),
        (f'md5,set\n{A[0]},"x\n{B[0]},y"\n', "line 2: a quoted field"),
        (f"%%%% size,md5,filename\n1,{A[0]},a\n1,{B[0][:9]}", "line 3"),
        (VICS[:-9], "between lines 1 and 1\\d, at media record 2.*truncated"),
        (VICS.replace(B[1], "xyz"), "media record 2: 'xyz'"),
        (VICS.replace(B[1], ""), "media record 2: it has no"),
        (f"{A[0]}\n".encode("utf-16-le"), "UTF-16"),
        (f"{A[0]}\n{'a' * (2 << 20)}\n", "line 2 is longer"),
        (f"md5,set\n{A[0]},x\n{B[0]},{'a,' * (1 << 20)}\n", "line 3 is longer"),
        ('{"value": "' + "a" * (17 << 20), "exceeds the limit"),
        ('{"other": ' + "[" * 5000, "nested too deeply"),
        (f"Algorithm,Hash\nRIPEMD160,{A[1]}\n", "line 2: the algorithm"),
        (f"Algorithm  Hash  Path\nSHA256  {A[2][:40]}...  a\n", "line 2"),
        (b"PK\3\4" + bytes(99), "not a readable .xlsx"),
        (b"SQLite format 3\0" + bytes(999), "not an NSRL"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_invalid_list_is_rejected_entirely(load_content, content, message):
    with pytest.raises(HashListError, match=message):
        load_content(content)


def test_list_with_alerts_is_rejected_as_a_known_list(load_content):
    text = f"md5,status\n{A[0]},known\n{B[0]},known|alert\n"
    assert load_content(text).match(*B).category == "known|alert"
    with pytest.raises(HashListError, match=r"--known.*'alert'"):
        load_content(text, ListRole.KNOWN)


def test_missing_path_and_directory_are_rejected(tmp_path):
    for path in tmp_path, tmp_path / "missing":
        with pytest.raises(HashListError, match=path.name):
            load_hash_list(str(path), ListRole.ALERT)


@given(length=st.integers(0, len(VICS) - 1))
def test_truncated_vics_is_rejected(tmp_path_factory, length):
    path = tmp_path_factory.mktemp("truncated") / "list"
    path.write_text(VICS[:length])
    with pytest.raises(HashListError):
        load_hash_list(str(path), ListRole.ALERT)


# NumPy's byte strings drop trailing zeros, so the digests here are full of them.
digests = st.lists(st.sampled_from([b"\0" * 4, b"\0\0\0\1", b"\xff" * 4]), min_size=4, max_size=5)


@given(st.dictionaries(digests.map(b"".join), st.sampled_from([None, "1", "2"])), digests)
def test_digest_table_agrees_with_a_dict(expected, other):
    table = DigestTable((digest, (category, None)) for digest, category in expected.items())
    assert table.digest_count == len(expected)
    assert {digest: table.find_labels(digest)[0][0] for digest in expected} == expected
    assert bool(table.find_labels(b"".join(other))) == (b"".join(other) in expected)


def write_nsrl_database(path, key):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"CREATE TABLE FILE (sha256, sha1, md5, file_name, PRIMARY KEY ({key}))")
        database.execute("INSERT INTO FILE VALUES (?, ?, ?, 'a')", [h.upper() for h in A[::-1]])
    return str(path)


def test_nsrl_is_queried_in_place_and_not_modified(tmp_path):
    path = tmp_path / "RDS #1?.db"
    write_nsrl_database(path, "sha256, sha1, md5, file_name")
    before = path.read_bytes()
    hash_list = load_hash_list(str(path), ListRole.KNOWN)
    assert (hash_list.match(*A), hash_list.match(*B)) == (HashListHit("known", None), None)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_full_nsrl_is_read_from_its_metadata_table(tmp_path, is_indexed):
    listed = [compute_hashes(b"%d" % number) for number in range(2000)] + [[*A[:2], "00" * 32]]
    with closing(sqlite3.connect(tmp_path / "full.db")) as database, database:
        database.execute("CREATE TABLE METADATA (metadata_id INTEGER PRIMARY KEY, sha256)")
        database.execute("CREATE VIEW FILE AS SELECT upper(sha256) AS sha256 FROM METADATA")
        rows = [(hashes[2],) for hashes in listed * 2] + [("",)]
        database.executemany("INSERT INTO METADATA (sha256) VALUES (?)", rows)
        if is_indexed:
            database.execute("CREATE INDEX by_sha256 ON METADATA (sha256)")
    hash_list = load_hash_list(str(tmp_path / "full.db"), ListRole.KNOWN)
    assert all(hash_list.match(*hashes) for hashes in listed)
    assert hash_list.match(*OTHER) is None


def test_every_sheet_of_a_workbook_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Operation Example"], [], ["Name", "Hash Value", "Category"], ["a", A[0], 1]):
        workbook.active.append(row)
    workbook.create_sheet().append([None, B[1]])
    workbook.save(tmp_path / "list.xlsx")
    hash_list = load_hash_list(str(tmp_path / "list.xlsx"), ListRole.ALERT)
    assert [hash_list.match(*file) for file in (A, B)] == [("alert", "1"), ("alert", None)]


MIXED_SET = f"md5,category\n{A[0]},0\n{B[0]},2\n{OTHER[0]},\n"


@pytest.mark.parametrize(
    ("role", "categories", "expected"),
    [
        (ListRole.ALERT, [], ["ignore", "alert", "alert"]),
        (ListRole.ALERT, ["0=alert,2=ignore"], ["alert", "ignore", "alert"]),
        (ListRole.KNOWN, ["0=known, 1-3=alert", "none=ignore"], ["known", "alert", "ignore"]),
        (None, ["*=alert", "list:0=known"], ["known", "alert", "alert"]),
    ],
)
def test_categories_determine_the_role(load_content, role, categories, expected):
    hash_list = load_content(MIXED_SET, role, categories)
    assert [hash_list.match(*file).role for file in (A, B, OTHER)] == expected


@pytest.mark.parametrize(
    ("role", "categories", "message"),
    [
        (ListRole.KNOWN, [], "--known.*'0', '2', 'none'"),
        (ListRole.KNOWN, ["0=known"], "mapped: '2', 'none'"),
        (ListRole.ALERT, ["0=known"], "mapped: '2'\\."),
        (None, [], "--hash-set.*'0', '2', 'none'"),
        (None, ["0=good,2=alert"], "expected CATEGORY="),
        (None, ["0-2=known,2=alert"], "'2' to known and alert"),
    ],
)
def test_incomplete_category_map_is_rejected(load_content, role, categories, message):
    with pytest.raises(UsageError, match=message):
        load_content(MIXED_SET, role, categories)


def test_alert_entry_takes_precedence_over_a_known_entry_for_another_hash(load_content):
    text = f"md5,sha256,category,status\n,{A[2]},0,\n{A[0]},,1,\n{B[0]},,0,alert\n"
    hash_list = load_content(text, None, ["0=known,1=alert"])
    assert [hash_list.match(*file) for file in (A, B)] == [("alert", "0|1"), ("alert", "0")]
