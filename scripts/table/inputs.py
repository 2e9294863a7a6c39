"""Evidence directories, generated once and cached."""

import random
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import bench_pictures
import footage
from footage import FootageKind

from sensiscan.formatting import format_duration, pluralize
from table.reads import list_files

CLIP_SECONDS = 2
_FILE_HEADERS = {"dll": b"MZ\x90\0", "txt": b"Dear", "dat": b"\1\2"}


@dataclass(frozen=True)
class VideoSet:
    """A directory with only these videos, as input for FFmpeg and the baseline."""

    directory: Path
    kind: FootageKind
    count: int
    seconds: int
    """The duration of each video."""


@dataclass(frozen=True)
class ScanInput:
    title: str
    directory: Path
    videos: VideoSet | None = None
    non_video_count: int = 0
    picture_count: int = 0
    unreadable_count: int = 0


def pad_mp4(content: bytes, index: int) -> bytes:
    """Append a `free` box, which changes the hashes and usually the size, but not the frames."""
    padding = index.to_bytes(4 + index % 4001)
    return content + (8 + len(padding)).to_bytes(4) + b"free" + padding


class InputStore:
    def __init__(self, corpus: Path, directory: Path) -> None:
        self.corpus, self.directory = corpus, directory

    def get_or_create(self, name: str, fill_directory: Callable[[Path], object]) -> Path:
        directory, marker = self.directory / name, self.directory / f"{name}.done"
        if not marker.exists():
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            fill_directory(directory)
            marker.touch()
        return directory

    def make_video(self, kind: FootageKind, seconds: int) -> Path:
        return footage.make_video(self.corpus, self.directory, kind, seconds)

    def make_videos(self, kind: FootageKind, count: int, seconds: int) -> ScanInput:
        def fill_directory(directory: Path) -> None:
            for variant in range(count):
                path = footage.make_video(self.corpus, self.directory, kind, seconds, variant)
                (directory / path.name).hardlink_to(path)

        directory = self.get_or_create(f"{kind.name}-{count}x{seconds}s", fill_directory)
        return _describe_videos(VideoSet(directory, kind, count, seconds))

    def make_clips(self, count: int) -> ScanInput:
        def fill_directory(directory: Path) -> None:
            with tempfile.TemporaryDirectory() as temporary_directory:
                segment_options = (
                    f"-c copy -f segment -segment_time {CLIP_SECONDS} -reset_timestamps 1"
                )
                source = self.make_video(footage.CHAT, footage.CHAT.seconds)
                footage.run_ffmpeg(
                    "-i", source, *segment_options.split(), f"{temporary_directory}/%02d.mp4"
                )
                segments = [path.read_bytes() for path in list_files(Path(temporary_directory))]
            for index in range(count):
                (directory / f"{index}.mp4").write_bytes(
                    pad_mp4(segments[index % len(segments)], index)
                )

        directory = self.get_or_create(f"clips-{count}", fill_directory)
        return _describe_videos(VideoSet(directory, footage.CHAT, count, CLIP_SECONDS))

    def make_non_video_files(self, count: int) -> ScanInput:
        directory = self.get_or_create(f"non-media-{count}", partial(_write_non_video_files, count))
        return ScanInput(f"{pluralize(count, 'file')} that are not media", directory, None, count)

    def make_pictures(self, count: int, *, is_large: bool) -> ScanInput:
        def fill_directory(directory: Path) -> None:
            frames = list(islice(bench_pictures.iter_first_frames(self.corpus / "everyday"), 64))
            photos = map(bench_pictures.encode_photo, frames[: bench_pictures.DISTINCT_PHOTO_COUNT])
            contents = cycle(photos) if is_large else bench_pictures.iter_small_pictures(frames)
            bench_pictures.write_pictures(directory, contents, count)

        size = "12-megapixel" if is_large else "small"
        directory = self.get_or_create(f"pictures-{size}-{count}", fill_directory)
        return ScanInput(f"{count:,} {size} JPEGs", directory, picture_count=count)

    def make_free_space(self, video_input: ScanInput, mebibytes: int) -> ScanInput:
        """Make a disk image without a file system, so that only carving finds the videos."""

        def fill_directory(directory: Path) -> None:
            paths, rng = sorted(list_files(video_input.directory)), random.Random(0)
            with (directory / "disk.dd").open("wb") as disk:
                for path in paths:
                    disk.writelines(rng.randbytes(1 << 20) for _ in range(mebibytes // len(paths)))
                    disk.write(path.read_bytes())
                    disk.write(bytes(-disk.tell() % 4096))

        directory = self.get_or_create(f"{video_input.directory.name}-{mebibytes}", fill_directory)
        title = f"{video_input.title}, carved from {mebibytes:,} MiB of random bytes"
        return ScanInput(title, directory, video_input.videos, unreadable_count=1)

    def make_drive(self, video_input: ScanInput, non_video_input: ScanInput) -> ScanInput:
        def fill_directory(directory: Path) -> None:
            for component in (video_input, non_video_input):
                shutil.copytree(component.directory, directory / component.directory.name)

        directory = self.get_or_create(
            f"{video_input.directory.name}+{non_video_input.directory.name}", fill_directory
        )
        title = f"{video_input.title}, and {non_video_input.non_video_count:,} other files"
        return ScanInput(title, directory, video_input.videos, non_video_input.non_video_count)

    def make_e01(self, drive_input: ScanInput) -> ScanInput:
        command = "ewfacquire -uq -t disk -c fast disk.img"
        fill_directory = partial(_write_disk_image, drive_input, command)
        return self._make_container(drive_input, "e01", "on ext4 in an E01", fill_directory)

    def make_vhdx(self, drive_input: ScanInput) -> ScanInput:
        command = "qemu-img convert -f raw -O vhdx disk.img disk.vhdx"
        fill_directory = partial(_write_disk_image, drive_input, command)
        return self._make_container(drive_input, "vhdx", "on ext4 in a VHDX", fill_directory)

    def make_7z(self, drive_input: ScanInput) -> ScanInput:
        def fill_directory(directory: Path) -> None:
            command = ["7z", "a", "-mx=1", directory / "drive.7z", drive_input.directory]
            subprocess.run(command, check=True, capture_output=True)

        return self._make_container(drive_input, "7z", "in a solid 7z", fill_directory)

    def make_zip(self, drive_input: ScanInput) -> ScanInput:
        return self._make_container(
            drive_input, "zip", "in a deflated zip", partial(_write_archive, drive_input, "zip")
        )

    def make_tar(self, drive_input: ScanInput) -> ScanInput:
        return self._make_container(
            drive_input, "tar", "in a tar.gz", partial(_write_archive, drive_input, "gztar")
        )

    def _make_container(
        self,
        drive_input: ScanInput,
        name: str,
        description: str,
        fill_directory: Callable[[Path], object],
    ) -> ScanInput:
        directory = self.get_or_create(f"{drive_input.directory.name}-{name}", fill_directory)
        return ScanInput(
            f"the same {description}",
            directory,
            drive_input.videos,
            drive_input.non_video_count + 1,
        )

    def make_annotated_clips(self, count: int) -> ScanInput:
        def fill_directory(directory: Path) -> None:
            for label in ("positive", "negative"):
                (directory / label).mkdir()
                paths = sorted((self.corpus / "hockey" / label).iterdir())
                for clip in random.Random(0).sample(paths, count // 2):
                    shutil.copy(clip, directory / label)

        return ScanInput(
            f"{count} Hockey Fight clips", self.get_or_create(f"annotated-{count}", fill_directory)
        )


def _describe_videos(video_set: VideoSet) -> ScanInput:
    title = f"{video_set.count:,} × {format_duration(video_set.seconds)} {video_set.kind.title}"  # noqa: RUF001
    return ScanInput(title, video_set.directory, video_set)


def _write_disk_image(drive_input: ScanInput, convert_command: str, directory: Path) -> None:
    size = sum(path.stat().st_size + 4096 for path in list_files(drive_input.directory))
    mkfs_command = ["mkfs.ext4", "-qF", "-b4096", "-i8192", "-d", drive_input.directory]
    for command in (
        [*mkfs_command, "disk.img", f"{size // 800 + 16_000}k"],
        convert_command.split(),
    ):
        subprocess.run(command, check=True, capture_output=True, cwd=directory)
    (directory / "disk.img").unlink()


def _write_archive(drive_input: ScanInput, kind: str, directory: Path) -> None:
    shutil.make_archive(str(directory / "drive"), kind, drive_input.directory)


def _write_non_video_files(count: int, directory: Path) -> None:
    rng = random.Random(0)
    for index in range(count):
        subdirectory = directory / f"user{index // 20_000}" / f"folder{index // 200}"
        if index % 200 == 0:
            subdirectory.mkdir(parents=True)
        suffix = rng.choice(list(_FILE_HEADERS))
        body = b" text" * 819 if suffix == "txt" else rng.randbytes(4092)
        (subdirectory / f"file{index}.{suffix}").write_bytes((_FILE_HEADERS[suffix] + body)[:4096])
