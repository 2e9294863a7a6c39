import bz2
import tarfile

import pytest

from sensiscan.evidence.containers.listing import list_members
from sensiscan.reasons import ReasonCode


@pytest.mark.parametrize("header_type", [tarfile.REGTYPE, tarfile.XHDTYPE])
def test_header_past_the_limit_is_refused_without_decompressing_its_data(tmp_path, header_type):
    first, huge = tarfile.TarInfo("first.txt"), tarfile.TarInfo("huge.bin")
    huge.size, huge.type = 100 << 30, header_type
    headers = first.tobuf() + huge.tobuf(tarfile.GNU_FORMAT)
    path = tmp_path / "huge.tar.bz2"
    path.write_bytes(bz2.compress(headers) + bz2.compress(bytes(1 << 20)) * 50)
    heartbeats = []
    members = list(list_members(str(path), 16, lambda: heartbeats.append(None)))
    assert (members[0].path, members[0].problem) == ("first.txt", None)
    assert members[-1].problem.reason.codes == (ReasonCode.LIMIT_EXCEEDED,)
    assert len(heartbeats) < 10  # one for each decompressed block
