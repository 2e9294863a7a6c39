"""Opens a video, after repairing or converting it in memory if FFmpeg cannot read it as it is."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, islice

from av import FFmpegError, Packet

from sensiscan.formats import signatures
from sensiscan.formats.integrity import BlockReader
from sensiscan.formats.repair import mp4_writer, nal_frames, references
from sensiscan.formats.repair.program_stream import extract_video_payload
from sensiscan.formats.repair.recorder_framing import remove_framing
from sensiscan.formats.repair.references import VideoParameters
from sensiscan.formats.splice import Splice
from sensiscan.media.animated_webp import convert_animation
from sensiscan.media.decoder import MAX_FRAME_PIXELS, create_probe_decoder
from sensiscan.media.demuxer import Demuxer
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.media.truncation import is_hevc_frame_consumed
from sensiscan.reasons import ReasonCode

_PROBE_BYTES, _PROBE_FRAMES, _MIN_DECODED_FRACTION = 16 << 20, 24, 0.5
_MAX_FRAMES = 5_000_000
_MIN_FPS, _MAX_FPS = 1, 240
# Decoder configurations with four-byte lengths and no parameter sets.
_EMPTY_CONFIGURATIONS = {
    "h264": (b"avc3", b"avcC", bytes.fromhex("01000000ffe000")),
    "hevc": (b"hev1", b"hvcC", b"\1" + bytes(20) + b"\3\0"),
}
_TRUNCATED = ReasonCode.TRUNCATED.describe("truncated within a frame")
_JOINED = ReasonCode.REPAIRED.describe("a segment, joined in memory to an initialisation segment")
_REBUILT = "its index was rebuilt in memory, without audio and with {} codec parameters"


def open_demuxer(source: DemuxerInput) -> Demuxer:
    """Raise `av.FFmpegError` if that fails. A reference in the hints is `select_reference`'s."""
    reference = bytes.fromhex(source.hints.reference if source.hints else "")
    if reference and (repaired := _apply_reference(source, reference, source.size)):
        return Demuxer(repaired)
    is_webp = signatures.is_animated_webp(source.header)
    if is_webp and (converted := convert_animation(source.create_reader())):
        damage = _TRUNCATED if converted[1] else None
        return Demuxer(source.create_view(converted[0], damage, original_format="webp"))
    try:
        demuxer = Demuxer(source)
    except FFmpegError:
        if repaired := _rebuild_without_reference(source):
            return Demuxer(repaired)
        raise
    if repaired := _repair_opened_file(demuxer):
        with suppress(FFmpegError), closing(demuxer):
            return Demuxer(repaired)
        return Demuxer(source)
    return demuxer


def select_reference(source: DemuxerInput, candidates: Iterable[bytes]) -> bytes | None:
    """Return the first of the references with which the most of the first frames decode.

    Return b"" if the file needs none, and None if none fits.
    """
    with suppress(FFmpegError), closing(open_demuxer(source)) as demuxer:
        if any(demuxer.get_track_index(p) is not None and p.size for p in demuxer.read_packets()):
            return b""
    best, best_fraction, tried = None, _MIN_DECODED_FRACTION, set()
    for reference in candidates:
        repaired = None if reference in tried else _apply_reference(source, reference, _PROBE_BYTES)
        tried.add(reference)
        if repaired and (fraction := _measure_decoded_fraction(repaired)) > best_fraction:
            best, best_fraction = reference, fraction
        if best_fraction == 1:
            break
    return best


def _repair_opened_file(demuxer: Demuxer) -> DemuxerInput | None:
    source, streams = demuxer.input, demuxer.container.streams
    if demuxer.format == "mov" and not any(len(stream.index_entries) for stream in streams):
        is_fragmented = b"mvex" in source.header
        return None if is_fragmented else _rebuild_without_reference(source)
    if demuxer.format in ("h264", "hevc") and (plain := remove_framing(source.create_reader())):
        return source.create_view(plain[0], _TRUNCATED if plain[1] else None)
    return None


def _apply_reference(source: DemuxerInput, reference: bytes, end: int) -> DemuxerInput | None:
    """Rebuild an index only up to the offset `end`."""
    is_cluster = source.header.startswith(signatures.MATROSKA_CLUSTER_ID)
    is_segment = is_cluster or signatures.is_mp4_fragment(source.header)
    reference_reader = references.create_memory_reader(reference)
    if is_segment and references.is_initialisation_segment(reference_reader):
        content = Splice().add_bytes(reference).add_range(source.read_at, 0, source.size)
        is_same_format = is_cluster == reference.startswith(signatures.MATROSKA_FILE_ID)
        return source.create_view(content, _JOINED) if is_same_format else None
    parameters = references.read_parameters(reference_reader)
    if parameters and signatures.detect_stream_format(source.header) == "mpeg":
        source = source.create_view(extract_video_payload(source.create_reader()))
    elif not (parameters and signatures.is_mp4_start(source.header)):
        return None
    return _rebuild_index(source, parameters, end, "another file's")


def _rebuild_without_reference(source: DemuxerInput) -> DemuxerInput | None:
    if not signatures.is_mp4_start(source.header):
        return None
    reader = source.create_reader()
    candidates = chain(
        [references.read_remaining_parameters(reader)], _find_inline_parameters(reader)
    )
    for parameters in filter(None, candidates):
        probe = _rebuild_index(source, parameters, _PROBE_BYTES, "its own")
        if probe and _measure_decoded_fraction(probe) > _MIN_DECODED_FRACTION:
            return _rebuild_index(source, parameters, source.size, "its own")
    return None


def _find_inline_parameters(reader: BlockReader) -> Iterator[VideoParameters]:
    """Some cameras repeat the parameter sets before each key frame."""
    for codec, (entry_type, box_type, configuration) in _EMPTY_CONFIGURATIONS.items():
        frames = nal_frames.find_frames(reader, references.NAL_SYNTAXES[entry_type], _PROBE_BYTES)
        if frame := next((frame for frame in frames if frame.has_parameter_sets), None):
            context = create_probe_decoder(codec, configuration)
            with suppress(FFmpegError):
                context.decode(Packet(reader.read_at(frame.start, frame.end - frame.start)))
            fps = context.framerate or 0
            if not _MIN_FPS <= fps <= _MAX_FPS:
                fps = Fraction(references.DEFAULT_TIME_SCALE, references.DEFAULT_FRAME_TICKS)
            children = mp4_writer.build_box(box_type, configuration)
            entry = mp4_writer.build_sample_entry(entry_type, 0, 0, children)
            track = mp4_writer.TrackFormat(entry, references.DEFAULT_TIME_SCALE)
            yield VideoParameters(track, round(track.time_scale / fps))


def _rebuild_index(
    source: DemuxerInput, parameters: VideoParameters, end: int, origin: str
) -> DemuxerInput | None:
    offsets, sizes, keyframe_indexes = array("q"), array("q"), array("q")
    frames = nal_frames.find_frames(
        source.create_reader(), parameters.syntax, min(end, source.size)
    )
    for frame in islice(frames, _MAX_FRAMES):
        if frame.is_keyframe:
            keyframe_indexes.append(len(offsets))
        if keyframe_indexes:
            offsets.append(frame.start)
            sizes.append(frame.end - frame.start)
    if not offsets:
        return None
    durations = [parameters.frame_ticks] * len(offsets)
    samples = mp4_writer.SampleTable(offsets, sizes, durations, keyframe_indexes)
    data = Splice().add_range(source.read_at, 0, offsets[-1] + sizes[-1])
    content = mp4_writer.build_file(parameters.track, samples, data)
    return source.create_view(content, ReasonCode.REPAIRED.describe(_REBUILT.format(origin)))


def _measure_decoded_fraction(source: DemuxerInput) -> float:
    """Wrong parameters make nearly every frame fail, or leave part of it undecoded."""
    try:
        demuxer = Demuxer(source)
    except FFmpegError:
        return 0.0
    with closing(demuxer):
        if not demuxer.video_streams:
            return 0.0
        context = demuxer.video_streams[0].codec_context
        context.thread_count = 1
        context.options = {"max_pixels": str(MAX_FRAME_PIXELS), "err_detect": "explode"}
        all_packets = (p for p in demuxer.read_packets() if demuxer.get_track_index(p) == 0)
        packets, decoded_count = list(islice((p for p in all_packets if p.size), _PROBE_FRAMES)), 0
        is_hevc = packets and context.name == "hevc"
        if is_hevc and not is_hevc_frame_consumed(context.extradata, bytes(packets[0])):
            return 0.0
        for packet in [*packets, None]:
            with suppress(FFmpegError):
                decoded_count += sum(not frame.is_corrupt for frame in context.decode(packet))
        return min(1.0, decoded_count / max(1, len(packets)))
