"""Decodes only the audio of a video, on the time axis of its frames."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import BinaryIO

from av import FFmpegError

from sensiscan.errors import SensiscanError
from sensiscan.media.audio import AudioBlock, AudioTrack
from sensiscan.media.demuxer_input import DemuxerInput
from sensiscan.media.repair import open_demuxer


def decode_audio(
    file: BinaryIO, heartbeat: Callable[[], None]
) -> Generator[AudioBlock, None, None]:
    try:
        demuxer = open_demuxer(DemuxerInput(file, heartbeat))
    except FFmpegError:
        raise SensiscanError("the file cannot be decoded") from None
    with closing(demuxer):
        demuxer.split_into_parts(demuxer.check_integrity(triage=False))
        if not (stream := demuxer.audio_stream):
            raise SensiscanError("the file has no audio track")
        track = AudioTrack(stream, demuxer.create_clock(stream))
        for packet in demuxer.read_packets():
            heartbeat()
            if packet.stream is demuxer.audio_stream:
                yield from track.add_packet(packet)
        yield from track.flush()
