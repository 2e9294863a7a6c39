"""Identifies a build of sensiscan.

Every version must keep `get_build_info` here and unchanged: clients call it to learn the version.
"""

import hashlib
import sys
from functools import cache
from pathlib import Path

import sensiscan
from sensiscan.workers.task import WorkerSetupError


@cache
def get_build_info() -> dict[str, str]:
    package = Path(sensiscan.__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        name = path.relative_to(package)
        # The models are here only if installed from a wheel, and have hashes of their own.
        if name.parts[0] != "bundled":
            digest.update(f"{name}\0".encode() + path.read_bytes() + b"\0")
    return {
        "sensiscan": sensiscan.__version__,
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "sensiscan code": digest.hexdigest()[:16],
    }


def require_same_versions(expected: dict[str, str], actual: dict[str, str]) -> None:
    for name, version in expected.items():
        if actual.get(name) != version:
            installed = f"{name} {actual[name]}" if name in actual else f"no {name}"
            raise WorkerSetupError(f"it has {installed}, and this machine has {version}")
