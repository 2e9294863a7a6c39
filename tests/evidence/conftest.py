import functools
import importlib.util
import lzma

import pytest

from tests.evidence.builders import SAMPLES_DIRECTORY, require_dependency, run_tool, write_file


@pytest.fixture(scope="session")
def images_extra():
    require_dependency(all(map(importlib.util.find_spec, ("pytsk3", "pyewf"))), "the images extra")


@pytest.fixture(scope="session")
def unpack_sample(images_extra, tmp_path_factory):
    """A function that returns the path of Debian's sample disk image for a file system."""

    @functools.cache
    def unpack_image(kind):
        compressed_path = SAMPLES_DIRECTORY / f"fs.{kind}.xz"
        require_dependency(compressed_path.exists(), f"forensics-samples-{kind}")
        return write_file(
            tmp_path_factory.mktemp(kind), "disk.dd", lzma.decompress(compressed_path.read_bytes())
        )

    return unpack_image


@pytest.fixture(scope="session")
def original_videos():
    """The five videos that were put on those images; those in movie2 were then deleted."""
    directory = SAMPLES_DIRECTORY / "original-files"
    require_dependency(directory.exists(), "forensics-samples-files")
    videos = directory.glob("movie*/*")
    return {f"partition 1/{path.relative_to(directory)}": path.read_bytes() for path in videos}


@pytest.fixture(scope="session")
def e01_segments(unpack_sample, tmp_path_factory):
    """The segments of the FAT image, by name."""
    directory = tmp_path_factory.mktemp("e01")
    run_tool(
        "ewfacquire",
        "-uq",
        "-t",
        directory / "disk",
        "-c",
        "fast",
        "-S",
        "8MiB",
        unpack_sample("vfat"),
    )
    return {path.name: path.read_bytes() for path in sorted(directory.iterdir())}
