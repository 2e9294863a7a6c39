"""The versions of the software that a scan's results depend on."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata

from sensiscan import __version__
from sensiscan.case.connection import SQLITE_VERSION
from sensiscan.media.version import FFMPEG_VERSION

LIBRARIES = (
    "av",
    "numpy",
    "opencv-python-headless",
    "onnxruntime",
    "onnxruntime-gpu",
    "pillow",
    "pi-heif",
    "simplejpeg",
    "pytsk3",
    "libewf-python",
    "torch",
)


def get_installed_versions(names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def get_run_versions() -> dict[str, str]:
    return {
        "sensiscan": __version__,
        **get_installed_versions(LIBRARIES),
        "ffmpeg": FFMPEG_VERSION,
        "python": platform.python_version(),
        "sqlite": SQLITE_VERSION,
        "system": f"{platform.system()} {platform.machine()}",
    }
