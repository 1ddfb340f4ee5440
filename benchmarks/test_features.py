"""The features that have no row of their own, each on a small input, a large one and a tenth of
that."""

import numpy as np
import pytest
from features import FEATURES
from measure import timed
from workloads import blobs

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", FEATURES)
def test_small_and_large(benchmark, record, name):
    run, (n, d) = FEATURES[name]
    small, large = ((blobs(rows, d), np.arange(rows) % 10) for rows in (500, n))
    quickest = min(timed(run, *small)[0] for _ in range(3))
    tenth = min(timed(run, *(part[: n // 10] for part in large))[0] for _ in range(2))
    benchmark.pedantic(run, large, rounds=2)  # the first may compile what only large inputs need
    figures = {
        "Feature": name,
        "500 rows, ms": f"{1e3 * quickest:.0f}",
        "Large input": f"{n:,} x {d}",
        "A tenth, s": f"{tenth:.2f}",
        "Large, s": f"{benchmark.stats['min']:.2f}",
    }
    record("Other features, on the CPU", figures)
