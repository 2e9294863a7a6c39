"""Tests of hardware decoding, with a software decoder that simulates the device."""

import av
import numpy as np
import pytest
from av.codec.hwaccel import hwdevices_available

from sensiscan.errors import SensiscanError
from sensiscan.media import decoder, hardware_decoder
from sensiscan.media.frame import DecodedFrame, FrameGeometry
from sensiscan.reasons import ReasonCode
from sensiscan.types import Status
from tests.support.clips import generate_moving_square, read_clip, write_clip

FRAME_COUNT = 60
# FFmpeg's own AV1 decoder works only on a device.
SOFTWARE_DECODERS = {"av1": "libdav1d"}
VARIANTS = {
    "h264": {"container": "mp4", "rotation": 90},
    "open-gop": {"container": "matroska", "options": {"x264-params": "open-gop=1:b-adapt=0"}},
    "hevc": {"codec": "libx265", "pixel_format": "yuv420p10le"},
    "vp9": {"container": "webm", "codec": "libvpx-vp9"},
    "av1": {"codec": "libsvtav1", "options": {"preset": "11", "svtav1-params": "lp=1"}},
}


def convert_to_semi_planar(frame):
    return frame.reformat(format="p010le" if "10" in frame.format.name else "nv12", threads=1)


class FakeDevice:
    """Conceals corruption, outputs semi-planar frames, and raises from packet `fails_at` on."""

    def __init__(self, codec, fails_at=None, blank=False):
        vars(self).update(
            context=av.CodecContext.create(SOFTWARE_DECODERS.get(codec, codec), "r"), packet_count=0
        )
        vars(self).update(fails_at=fails_at, blank=blank)

    def __setattr__(self, name, value):
        setattr(self.context, name, value)

    def decode(self, packet):
        if self.packet_count == self.fails_at:
            raise av.ExternalError(1, "the device is gone")
        vars(self)["packet_count"] += 1
        try:
            frames = [convert_to_semi_planar(frame) for frame in self.context.decode(packet)]
        except av.FFmpegError:
            return []
        for frame in frames if self.blank else ():
            frame.planes[0].update(bytes(frame.planes[0].buffer_size))
        return frames

    def flush_buffers(self):
        self.context.flush_buffers()


@pytest.fixture
def read_on_device(monkeypatch):
    """A function that returns the frames, the coverage and the packet count of the device."""

    def read_with_faults(path, requirements=None, **faults):
        devices = []

        def open_device(codec, device_type):
            devices.append(FakeDevice(codec, **faults))
            return devices[-1]

        def init_as_small(self, *arguments, original_init=decoder.TrackDecoder.__init__, **options):
            original_init(self, *arguments, **options)
            self.is_large = False

        with monkeypatch.context() as patch:
            patch.setattr(decoder.TrackDecoder, "__init__", init_as_small)
            patch.setattr(decoder, "MIN_LARGE_FRAME_PIXELS", 0)
            patch.setattr(hardware_decoder, "_device_type", "cuda")
            patch.setattr(hardware_decoder, "_open_device", open_device)
            frames, _, coverage = read_clip(path, **requirements or {"sampled_frames": True})
        return frames, coverage, sum(device.packet_count for device in devices)

    return read_with_faults


@pytest.fixture(scope="module", params=VARIANTS)
def clip(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("device") / "clip"
    return write_clip(
        path, generate_moving_square(FRAME_COUNT), fps=4, gop=20, **VARIANTS[request.param]
    )


def summarize_frames(frames):
    return [(p.time, p.size, p.follows_gap, p.to_rgb(48, 32).tobytes()) for p in frames]


@pytest.mark.parametrize("requirements", [{"sampled_frames": True}, {"motion": True}])
def test_hardware_frames_equal_software_frames(clip, read_on_device, requirements):
    expected, _, _ = read_clip(clip, **requirements)
    frames, coverage, packet_count = read_on_device(clip, requirements)
    assert summarize_frames(frames) == summarize_frames(expected)
    assert coverage.status is Status.COMPLETE
    assert ReasonCode.HARDWARE_DECODED in coverage.reason.codes
    assert packet_count > FRAME_COUNT / 3


@pytest.mark.parametrize("fails_at", [0, 3, 15, 20, 21, 22, 41, FRAME_COUNT])
def test_software_takes_over_after_a_device_error(clip, read_on_device, fails_at):
    expected, _, _ = read_clip(clip, motion=True)
    frames, coverage, packet_count = read_on_device(clip, {"motion": True}, fails_at=fails_at)
    assert packet_count == fails_at
    assert summarize_frames(frames) == summarize_frames(expected)
    assert coverage.status is Status.COMPLETE


def test_device_with_wrong_pixels_is_disabled(clip, read_on_device):
    frames, _, packet_count = read_on_device(clip, blank=True)
    assert summarize_frames(frames) == summarize_frames(read_clip(clip, sampled_frames=True)[0])
    assert packet_count < 8


def test_suspect_packet_is_decoded_in_software(tmp_path, read_on_device):
    noise = np.random.default_rng(0).integers(0, 256, (FRAME_COUNT, 64, 96), np.uint8)
    path = write_clip(tmp_path / "clip.mp4", noise, gop=20)
    with av.open(path) as container:
        packet = list(container.demux())[30]
        end = packet.pos + packet.size
    data = path.read_bytes()
    # Zeros at the end of a frame may be padding: only a decoder can tell.
    path.write_bytes(data[: end - 600] + bytes(600) + data[end:])
    _, coverage, packet_count = read_on_device(path, {"motion": True})
    assert packet_count == 30
    assert coverage.status is read_clip(path, motion=True)[2].status is Status.PARTIAL


@pytest.mark.parametrize("variant", [{"container": "mpegts"}, {"codec": "mpeg4"}])
def test_unverifiable_stream_is_decoded_in_software(tmp_path, read_on_device, variant):
    path = write_clip(tmp_path / "clip", generate_moving_square(20), **variant)
    _, coverage, packet_count = read_on_device(path)
    assert (coverage.status, packet_count) == (Status.COMPLETE, 0)


def test_software_is_used_if_the_device_cannot_be_opened(clip, monkeypatch):
    if hardware_decoder.probe_device("cuda") is None or "cuda" not in hwdevices_available():
        pytest.skip("needs a PyAV with CUDA and a machine without a CUDA device")
    exact = {frame.time: frame.to_rgb(48, 32).tobytes() for frame in read_clip(clip)[0]}
    monkeypatch.setattr(decoder, "MIN_LARGE_FRAME_PIXELS", 0)
    monkeypatch.setattr(hardware_decoder, "_device_type", "cuda")
    frames, _, coverage = read_clip(clip)
    assert (coverage.status, coverage.reason) == (Status.COMPLETE, None)
    assert {frame.time: frame.to_rgb(48, 32).tobytes() for frame in frames} == exact


@pytest.mark.parametrize("device_type", ["", "nonsense", "drm", "opencl"])
def test_unsupported_device_type_is_rejected(device_type):
    with pytest.raises(
        SensiscanError, match=f"--hwaccel {device_type} .* this build of PyAV can decode"
    ):
        hardware_decoder.select_device(device_type)


def test_device_is_selected_only_if_it_decodes_a_frame(monkeypatch):
    if "cuda" not in hwdevices_available():
        pytest.skip("needs a PyAV with CUDA")
    monkeypatch.setattr(hardware_decoder, "_device_type", None)
    monkeypatch.setattr(
        hardware_decoder, "_open_device", lambda codec, device_type: FakeDevice(codec)
    )
    hardware_decoder.select_device("cuda")
    assert hardware_decoder._device_type == "cuda"
    monkeypatch.setattr(
        hardware_decoder, "_open_device", lambda codec, device_type: FakeDevice(codec, fails_at=0)
    )
    with pytest.raises(SensiscanError, match=r"could not decode .* the device is gone"):
        hardware_decoder.select_device("cuda")
    assert hardware_decoder._device_type is None


@pytest.mark.parametrize(
    ("planar", "semi_planar"), [("yuv420p", "nv12"), ("yuv420p10le", "p010le"), ("yuv444p", "nv24")]
)
def test_semi_planar_format_gives_the_same_pixels(planar, semi_planar):
    noise = np.random.default_rng(0).integers(0, 256, (46, 70, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(noise, "rgb24").reformat(format=planar)
    expected, actual = (
        DecodedFrame(f, FrameGeometry(), 0, 0.0)
        for f in (frame, frame.reformat(format=semi_planar))
    )
    np.testing.assert_array_equal(expected.to_rgb(30, 20), actual.to_rgb(30, 20))
    np.testing.assert_array_equal(expected.to_grey(30, 20), actual.to_grey(30, 20))
