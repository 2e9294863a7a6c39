"""Tests of approximate decoding, and of the VP9 header parser against FFmpeg's."""

import re

import av
import cv2
import numpy as np
import pytest
from av.bitstream import BitStreamFilterContext
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from sensiscan.formats import vp9
from sensiscan.media import decoder
from sensiscan.types import Status
from tests.support.clips import read_clip, write_clip

VP9 = {"codec": "libvpx-vp9", "container": "webm", "options": {"b": "60k"}}
HIDDEN_FRAME_OPTIONS = {"deadline": "good", "cpu-used": "5", "auto-alt-ref": "1", "b": "60k"}
AV1 = {
    "codec": "libsvtav1",
    "options": {"preset": "10", "crf": "45", "svtav1-params": "lp=1:film-grain=10"},
}
VP9_VARIANTS = {
    "vp9": VP9,
    "vp9 hidden frames": VP9 | {"options": HIDDEN_FRAME_OPTIONS},
    "vp9 resilient": VP9 | {"options": {"b": "60k", "error-resilient": "1"}},
}


def generate_pan(count):
    image = data.astronaut()
    return [image[n : n + 144, 3 * n + 90 : 3 * n + 346].copy() for n in range(count)]


@pytest.fixture(scope="module", params=VP9_VARIANTS)
def clip(request, tmp_path_factory):
    return write_clip(
        tmp_path_factory.mktemp("filters") / "a",
        generate_pan(34),
        30,
        **VP9_VARIANTS[request.param],
    )


def trace_header_fields(tracer, packet):
    """Return the name and value of each header field, as FFmpeg parses them."""
    level = av.logging.get_level()
    av.logging.set_level(av.logging.INFO)
    try:
        with av.logging.Capture() as lines:
            tracer.filter(av.Packet(bytes(packet)))
    finally:
        av.logging.set_level(level)
    fields = (re.match(r"\d+ +(\S+) +[01]+ = (-?\d+)", text) for _, _, text in lines)
    return [(field[1], int(field[2])) for field in fields if field]


def compare_headers(path):
    """Yield the header fields of each packet before and after the loop filter is disabled."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        first, second = (BitStreamFilterContext("trace_headers", stream) for _ in range(2))
        for packet in (packet for packet in container.demux(stream) if packet.size):
            before = trace_header_fields(first, packet)
            vp9.disable_loop_filter(memoryview(packet))
            yield before, trace_header_fields(second, packet)


def test_disabling_the_loop_filter_changes_no_other_field(clip):
    changed_count = 0
    for before, after in compare_headers(clip):
        assert after == [(k, 0 if k == "loop_filter_level" else v) for k, v in before]
        changed_count += after != before
    assert changed_count


@pytest.mark.parametrize("variant", [VP9, AV1, {"codec": "mjpeg"}])
def test_only_large_frames_are_approximated_and_the_error_is_small(tmp_path, monkeypatch, variant):
    clip = write_clip(tmp_path / "a", generate_pan(34), 30, **variant)
    exact = {frame.time: frame for frame in read_clip(clip)[0]}
    with av.open(clip) as container:
        for av_frame, frame in zip(container.decode(), exact.values(), strict=True):
            assert np.array_equal(av_frame.to_ndarray(), frame._frame.to_ndarray())
    monkeypatch.setattr(decoder, "MIN_LARGE_FRAME_PIXELS", 0)
    frames, _, coverage = read_clip(clip)
    assert coverage.status is Status.COMPLETE
    assert max(np.diff([frame.time for frame in frames])) <= 1 / 12
    pairs = [(frame, exact[frame.time]) for frame in frames]
    assert any((a.to_grey(256, 144) != b.to_grey(256, 144)).any() for a, b in pairs)
    assert min(cv2.PSNR(a.to_rgb(104, 58), b.to_rgb(104, 58)) for a, b in pairs) > 33


def test_loop_filter_is_kept_where_keyframes_are_far_apart(tmp_path, monkeypatch):
    clip = write_clip(tmp_path / "a", generate_pan(24), 1, gop=16, **VP9)
    unfiltered_serials = []
    monkeypatch.setattr(decoder, "MIN_LARGE_FRAME_PIXELS", 0)
    monkeypatch.setattr(
        vp9, "disable_loop_filter", lambda packet: unfiltered_serials.append(packet.obj.pts)
    )
    read_clip(clip)
    assert set(unfiltered_serials) == set(range(17, 25))


@pytest.fixture(scope="module")
def vp9_packets(clip):
    with av.open(clip) as container:
        return [bytes(packet) for packet in container.demux() if packet.size]


@given(st.data())
def test_corrupt_packet_never_raises_and_only_loses_filter_level_bits(vp9_packets, draws):
    packet = bytearray(draws.draw(st.sampled_from(vp9_packets) | st.binary()))
    patches = draws.draw(st.dictionaries(st.integers(0, 40), st.binary(max_size=2)))
    for offset, patch in patches.items():
        packet[offset : offset + 1] = patch
    packet = bytes(packet[: draws.draw(st.none() | st.integers(0, 60))])
    for original in (packet, b"\x86" + packet, b"\x86" + packet + b"\xc1\x10\xff\xc1"):
        modified = bytearray(original)
        vp9.disable_loop_filter(memoryview(modified))
        before, after = int.from_bytes(original), int.from_bytes(modified)
        assert modified[:1] == original[:1]
        assert after & ~before == 0
        assert (before ^ after).bit_count() <= 6 * 8  # Six bits in each of up to eight frames.
