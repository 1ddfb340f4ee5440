import pytest

from covey._backend import scratch
from covey._blocks import local
from covey.cluster import _coreset


@pytest.fixture
def small_blocks(monkeypatch):
    """A few thousand rows then take all the paths that millions would."""
    monkeypatch.setattr(local, "_HOST_CELLS", 1 << 12)
    monkeypatch.setattr(scratch, "_SMALL_BYTES", 0)
    monkeypatch.setattr(_coreset, "_MOST_ROWS", 400)
