"""What only the Triton tier does."""

import importlib
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import oracle

from covey.kernels import assign
from covey.metrics import silhouette_samples

pytestmark = pytest.mark.backends("interpreter", "cupy")


def launched():
    launch = importlib.import_module("covey.kernels._gpu.launch")
    return mock.patch.object(launch, "run", wraps=launch.run)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("twins", "settled"), [(3, True), (24, False)])
def test_rows_undecided_among_a_few_centres_meet_only_those(screened, rng, metric, twins, settled):
    middles = rng.normal(size=(72 // twins, 5))
    centers = rng.permutation(middles.repeat(twins, 0) + rng.normal(size=(72, 5)) * 1e-6)
    centers[31] = centers[40]
    X = np.r_[
        middles[rng.integers(len(middles), size=140)] + rng.normal(size=(140, 5)) * 0.01,
        centers[31:32],
    ]
    with launched() as run:
        _, labels = assign(screened(X), screened(centers), metric=metric)
    assert_array_equal(screened.get(labels), oracle.distances(X, centers, metric).argmin(1))
    names = [call.args[0].kernel.fn.__name__ for call in run.call_args_list]
    assert "_duel" in names
    assert (names.count("_screen") + names.count("_decide") == 1) == settled


@pytest.mark.parametrize(("dtype", "width", "error"), [("f4", 4, 1e-5), ("f8", 8, 1e-12)])
def test_silhouettes_are_summed_from_tiles_as_wide_as_the_rows(screened, rng, dtype, width, error):
    X, labels = (rng.normal(size=(70, 3)) + 1e3).astype(dtype), rng.integers(3, size=70)
    with launched() as run:
        found = screened.get(silhouette_samples(screened(X), labels))
    assert_allclose(
        found, silhouette_samples(oracle.distances(X, X), labels, metric="precomputed"), atol=error
    )
    tiles = [dict(call.args[0].constants).get("TILE") for call in run.call_args_list]
    assert {tile.bytes for tile in tiles if tile} == {width}
