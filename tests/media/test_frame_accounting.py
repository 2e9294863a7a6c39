"""Every frame in a file is analysed at its own time, or else the file is not complete."""

import io
import random
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest

from sensiscan.formats.signatures import HEADER_BYTES, MediaKind, detect_media_kind
from sensiscan.media.seek import decode_frames_from
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.support.clips import generate_moving_square, read_clip, write_clip

FRAGMENTED = {"container_options": {"movflags": "frag_keyframe+empty_moov+default_base_moof"}}


def encode_clip(tmp_path, count=50, **variant):
    frames = generate_moving_square(count)
    return write_clip(tmp_path / "source", frames, **{"gop": 25} | variant).read_bytes()


def decode_bytes(tmp_path, data, **requirements):
    (tmp_path / "clip").write_bytes(data)
    frames, _, coverage = read_clip(tmp_path / "clip", **requirements)
    return frames, coverage


def assert_all_frames_are_analysed(tmp_path, data, count):
    """Also check that playback shows the frame that the scan saw at the same time."""
    frames, coverage = decode_bytes(tmp_path, data)
    assert (coverage.status, len(frames)) == (Status.COMPLETE, count), coverage.reason
    assert coverage.duration == pytest.approx(count / 25, abs=0.25)
    assert np.abs([frame.time - index / 25 for index, frame in enumerate(frames)]).max() < 0.25
    played = next(decode_frames_from(io.BytesIO(data), frames[-9].time))
    assert np.array_equal(played.to_grey(96, 64), frames[-9].to_grey(96, 64))
    return coverage


def remux_clip(data, container, convert_ticks, first_packet=0):
    """`convert_ticks` maps a timestamp in 1/1000 s."""
    result = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(result, "w", container) as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in [packet for packet in source.demux() if packet.size][first_packet:]:
            pts, dts = (
                round(ticks * packet.time_base * 1000) for ticks in (packet.pts, packet.dts)
            )
            packet.time_base, packet.stream = Fraction(1, 1000), stream
            packet.pts, packet.dts, packet.duration = *convert_ticks(pts, dts), 0
            output.mux(packet)
    return result.getvalue()


def make_box(box_type, *parts):
    return struct.pack(">I4s", 8 + sum(map(len, parts)), box_type) + b"".join(parts)


def extract_box(data, box_type):
    start = data.rindex(box_type) - 4
    return data[start : start + int.from_bytes(data[start : start + 4])]


@pytest.mark.parametrize("container", ["mp4", "matroska", "flv", "mpegts"])
def test_timestamps_that_rise_by_one_tick_are_rebuilt(tmp_path, container):
    def collapse(pts, dts):
        return (pts, dts) if dts < 1920 else (2000 + (dts - 1920) // 40,) * 2

    data = remux_clip(encode_clip(tmp_path, 100), container, collapse)
    coverage = assert_all_frames_are_analysed(tmp_path, data, 100)
    assert coverage.reason.codes == (ReasonCode.TIMESTAMPS_REBUILT,)


@pytest.mark.parametrize("factor", [4, 10, 1000])
def test_wrong_time_base_is_replaced_by_the_coded_frame_rate(tmp_path, factor):
    data = bytearray(encode_clip(tmp_path, 100))
    offset = data.rindex(b"mdhd") + 16
    struct.pack_into(">I", data, offset, factor * struct.unpack_from(">I", data, offset)[0])
    assert_all_frames_are_analysed(tmp_path, bytes(data).replace(b"edts", b"free"), 100)


@pytest.mark.parametrize("fps", [120, 240])
def test_slow_motion_keeps_its_timestamps(tmp_path, fps):
    _, coverage = decode_bytes(tmp_path, encode_clip(tmp_path, 120, fps=fps, container="matroska"))
    assert (coverage.reason, coverage.duration) == (None, pytest.approx(120 / fps, abs=0.01))


def test_fragments_that_overlap_in_time_are_analysed(tmp_path):
    data = encode_clip(tmp_path, **FRAGMENTED)
    data = data[: data.rindex(b"mfra") - 4]
    assert_all_frames_are_analysed(tmp_path, data + data[data.index(b"moof") - 4 :], 100)


@pytest.mark.parametrize("count", [10, 125])
@pytest.mark.parametrize("b_frames", ["0", "2"])
@pytest.mark.parametrize(("container", "codec"), [("vob", "mpeg2video"), ("mpegts", "libx264")])
def test_clock_that_steps_back_loses_no_time(tmp_path, container, codec, b_frames, count):
    data = encode_clip(tmp_path, count, container=container, codec=codec, options={"bf": b_frames})
    assert_all_frames_are_analysed(tmp_path, data * 3, 3 * count)


@pytest.mark.parametrize(
    ("container", "codecs"),
    [
        ("flv", ["flv", "libx264", "flv"]),
        ("flv", ["libx264", "libx265"]),
        ("mpegts", ["mpeg2video", "libx264", "libx265"]),
    ],
)
def test_codec_change_continues_the_track(tmp_path, container, codecs):
    first, *others = (encode_clip(tmp_path, container=container, codec=codec) for codec in codecs)
    data = first + b"".join(data[13:] if container == "flv" else data for data in others)
    assert_all_frames_are_analysed(tmp_path, data, 50 * len(codecs))


@pytest.mark.parametrize("option", ["mpegts_start_pid", "mpegts_pmt_start_pid"])
def test_joined_transport_streams_with_other_packet_ids_are_complete(tmp_path, option):
    recordings = [
        encode_clip(tmp_path, container="mpegts", container_options={option: packet_id})
        for packet_id in ("600", "700")
    ]
    assert_all_frames_are_analysed(tmp_path, b"".join(recordings), 100)


def test_mov_track_with_two_codecs_is_analysed_whole(tmp_path):
    clips = [encode_clip(tmp_path, 25, container="mov", codec=c) for c in ("mpeg4", "mjpeg")]
    samples = [[bytes(p) for p in av.open(io.BytesIO(c)).demux() if p.size] for c in clips]
    chunks = [samples[0], samples[1], samples[0]]
    chunk_offsets = np.cumsum([8] + [sum(map(len, chunk)) for chunk in chunks[:-1]])

    def make_table(box_type, *words):
        return make_box(box_type, struct.pack(f">{len(words) + 1}I", 0, *words))

    table = make_box(
        b"stbl",
        make_box(b"stsd", struct.pack(">II", 0, 2), *(extract_box(c, b"stsd")[16:] for c in clips)),
        make_table(b"stts", 1, 75, 512),
        make_table(b"stsc", 3, 1, 25, 1, 2, 25, 2, 3, 25, 1),
        make_table(b"stsz", 0, 75, *(len(sample) for chunk in chunks for sample in chunk)),
        make_table(b"stco", 3, *chunk_offsets),
    )
    handler = make_box(b"hdlr", bytes(8), b"vide", bytes(13))
    media = make_box(b"mdia", extract_box(clips[0], b"mdhd"), handler, make_box(b"minf", table))
    track = make_box(b"trak", extract_box(clips[0], b"tkhd"), media)
    data = make_box(b"mdat", *(sample for chunk in chunks for sample in chunk))
    data += make_box(b"moov", extract_box(clips[0], b"mvhd"), track)
    assert_all_frames_are_analysed(tmp_path, data, 75)


@pytest.mark.parametrize(("milliseconds", "first_frame"), [(1960, 1), (1960, 0), (400, 30)])
def test_frames_behind_an_edit_list_are_analysed(tmp_path, milliseconds, first_frame):
    data = bytearray(encode_clip(tmp_path, options={"bf": "0"}))
    struct.pack_into(">II", data, data.rindex(b"elst") + 12, milliseconds, 512 * first_frame)
    coverage = assert_all_frames_are_analysed(tmp_path, bytes(data), 50)
    assert coverage.reason.codes == (ReasonCode.EDIT_LIST_IGNORED,)


def test_frames_displayed_before_the_first_keyframe_are_analysed(tmp_path):
    settings = "log-level=none:pools=none:keyint=25:min-keyint=25:open-gop=0:scenecut=0"
    settings += ":rc-lookahead=20:bframes=9:radl=8"
    data = encode_clip(tmp_path, 75, codec="libx265", options={"x265-params": settings})
    data = remux_clip(data, "matroska", lambda pts, dts: (pts, dts), first_packet=17)
    assert_all_frames_are_analysed(tmp_path, data, 58)


@pytest.mark.parametrize("codec", ["msmpeg4", "wmv2", "mpeg4", "libvpx"])
def test_avi_without_index_gives_the_same_pixels(tmp_path, codec):
    data = encode_clip(tmp_path, 100, container="avi", codec=codec)
    expected = {frame.time: frame.to_grey(96, 64) for frame in decode_bytes(tmp_path, data)[0]}
    unindexed = data.replace(b"idx1", b"JUNK")
    frames, coverage = decode_bytes(tmp_path, unindexed, sampled_frames=True)
    assert (coverage.status, len(frames) > 2) == (Status.COMPLETE, True)
    assert all(np.array_equal(frame.to_grey(96, 64), expected[frame.time]) for frame in frames)


def test_frames_that_the_demuxer_omits_are_counted(tmp_path):
    data = bytearray(encode_clip(tmp_path, options={"bf": "0"}))
    struct.pack_into(">I", data, data.rindex(b"stsc") + 16, 30)  # The samples in the only chunk.
    _, coverage = decode_bytes(tmp_path, bytes(data))
    assert coverage.status is Status.PARTIAL
    assert "only 30 of the container's 50 frames" in coverage.reason.message


@pytest.mark.parametrize("metadata_bytes", [2600, 3 * HEADER_BYTES, 2 << 20])
def test_apng_with_large_metadata_is_video(tmp_path, metadata_bytes):
    data = encode_clip(tmp_path, 20, container="apng", codec="apng")
    chunk = b"tEXtComment\0" + b"x" * metadata_bytes
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    data = data[:33] + chunk + data[33:]
    kind = detect_media_kind(data[:HEADER_BYTES], "a.png", lambda i, count: data[i : i + count])
    assert kind is MediaKind.VIDEO
    assert_all_frames_are_analysed(tmp_path, data, 20)


def test_motion_jpeg_2000_is_video(tmp_path):
    data = encode_clip(tmp_path, 12, container="mov", codec="jpeg2000", pixel_format="yuv420p")
    header = make_box(b"jP  ", b"\r\n\x87\n") + make_box(b"ftyp", b"mjp2", bytes(4), b"mjp2")
    data = bytearray(header + data[20:])
    offset = data.rindex(b"stco") + 12
    struct.pack_into(">I", data, offset, struct.unpack_from(">I", data, offset)[0] + 12)
    assert detect_media_kind(bytes(data[:HEADER_BYTES]), "") is MediaKind.VIDEO
    assert_all_frames_are_analysed(tmp_path, bytes(data), 12)


def test_firefox_cache_trailer_is_not_damage(format_clip, tmp_path):
    data, key = format_clip.read_bytes(), b"O^partitionKey=x,:https://example.org/clip"
    hashes = random.Random(0).randbytes(4 + 2 * -(-len(data) // (256 << 10)))
    metadata = struct.pack(">8I", 3, 1, 0, 0, 0, 0, len(key), 0) + key + b"\0request-method\0GET\0"
    _, coverage = decode_bytes(tmp_path, data + hashes + metadata + struct.pack(">I", len(data)))
    assert coverage == read_clip(format_clip)[2]


def test_mp4_that_ends_within_its_index_is_truncated(tmp_path):
    data = encode_clip(tmp_path, container_options={"movflags": "faststart"})
    for size in range(46, data.index(b"mdat"), 18):
        (tmp_path / "a.mp4").write_bytes(data[:size])
        coverage = read_clip(tmp_path / "a.mp4")[2]
        assert coverage.status is Status.UNREADABLE
        assert ReasonCode.TRUNCATED in coverage.reason.codes, size
