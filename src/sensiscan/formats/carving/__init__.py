"""Finds video, pictures and archives at any offset of a byte source, and where each one ends."""

from sensiscan.formats.carving.carver import Carver, carve_range
from sensiscan.formats.carving.content import open_item
from sensiscan.formats.carving.items import CarvedItem, CarvedKind, Encoding, remove_nested_items
from sensiscan.formats.carving.remainders import (
    RemainderKind,
    classify_remainder,
    find_unconsumed_ranges,
)

__all__ = [
    "CarvedItem",
    "CarvedKind",
    "Carver",
    "Encoding",
    "RemainderKind",
    "carve_range",
    "classify_remainder",
    "find_unconsumed_ranges",
    "open_item",
    "remove_nested_items",
]
