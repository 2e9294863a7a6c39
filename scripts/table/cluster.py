"""A Dask scheduler and a worker on this machine."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from table.reference_times import CORE_COUNT
from tests.support.cluster import LoopbackCluster


@contextmanager
def start_loopback_cluster() -> Iterator[Sequence[object]]:
    """Yield the scheduler's address."""
    with tempfile.TemporaryDirectory() as directory, LoopbackCluster(directory) as cluster:
        cluster.add_worker(CORE_COUNT)
        yield [cluster.address]
