"""Loads hash lists in the formats that forensic tools exchange."""

from sensiscan.hashlists.base import HashList, HashListError, HashListHit, ListRole
from sensiscan.hashlists.categories import parse_category_maps
from sensiscan.hashlists.loader import load_hash_list

__all__ = [
    "HashList",
    "HashListError",
    "HashListHit",
    "ListRole",
    "load_hash_list",
    "parse_category_maps",
]
