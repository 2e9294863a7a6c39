import os
from pathlib import Path

import pytest
from hypothesis import settings

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    # In CI a missing corpus is a failure, not a silent skip.
    if item.get_closest_marker("corpus") and not CORPUS.is_dir() and not os.environ.get("CI"):
        pytest.skip(f"needs {CORPUS}")


@pytest.fixture(scope="session")
def corpus():
    return CORPUS


@pytest.fixture
def harness(tmp_path):
    from tests.support.scanning import ScanHarness

    return ScanHarness(tmp_path)
