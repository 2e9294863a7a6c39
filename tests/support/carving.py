"""Runs the carver on bytes in memory."""

from sensiscan.formats import carving


def create_reader(data):
    return lambda offset, count: data[offset : offset + count]


def carve_bytes(data, *arguments, **keywords):
    return list(carving.carve_range(create_reader(data), len(data), *arguments, **keywords))


def read_item(data, item):
    read_at, size = carving.open_item(create_reader(data), item.key)
    return read_at(0, size)


def carve_contents(data):
    """Return the content of each item, or None for a remnant."""
    return [None if item.is_remnant else read_item(data, item) for item in carve_bytes(data)]


def carve_remainders(data):
    """Return the content of each item that the file's own format does not consume."""
    ranges = carving.find_unconsumed_ranges(create_reader(data), len(data))
    items = [item for start, end in ranges for item in carve_bytes(data, start, end)]
    return [None if item.is_remnant else read_item(data, item) for item in items]
