"""Describes the C extension to cffi; setup.py builds it."""

import hashlib
from pathlib import Path

from cffi import FFI

SOURCE_DIRECTORY = Path("native")
# Without fused multiply-adds, all SIMD levels round identically.
BASE_FLAGS = ["-O3", "-fopenmp-simd", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]

source_bytes = b"".join(
    path.read_bytes()
    for path in sorted([*SOURCE_DIRECTORY.glob("*.[ch]"), SOURCE_DIRECTORY / "build.py"])
)
digest = hashlib.sha256(source_bytes).hexdigest()

builder = FFI()
builder.cdef(
    (SOURCE_DIRECTORY / "kernels.h").read_text() + "static const char *const SOURCE_DIGEST;"
)
builder.set_source(
    "sensiscan.kernels._native",
    f'#include "dispatch.h"\nstatic const char *const SOURCE_DIGEST = "{digest}";',
    sources=sorted(map(str, SOURCE_DIRECTORY.glob("*.c"))),
    depends=sorted(map(str, SOURCE_DIRECTORY.glob("*.h"))),
    include_dirs=[str(SOURCE_DIRECTORY)],
    # Python's own -fwrapv keeps the compiler from vectorising indexed loops.
    extra_compile_args=[*BASE_FLAGS, "-fno-wrapv"],
    py_limited_api=True,
)
