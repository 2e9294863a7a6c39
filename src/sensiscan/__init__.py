"""Finds violence, nudity and trained concepts in video. docs/api.md describes the public names."""

import lazy_loader

__version__ = "0.1.0"

# The names are listed in __init__.pyi and imported on first use, so that commands start at once.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
