import numpy as np
import pandas as pd
import pytest
from scipy.stats import skew, spearmanr
from support.backends import QUICK
from support.data import PENGUINS

from covey.cluster import KMeans, choose_k
from covey.cluster._null import UnimodalNull
from covey.metrics import silhouette_score


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: rng.uniform(size=(600, 2)),
        lambda rng: rng.normal(size=(600, 5)),
        lambda rng: rng.lognormal(size=(600, 4)),
        lambda rng: np.exp(rng.normal(size=(600, 3)) @ np.tri(3) / 2),
        lambda rng: rng.poisson(1.5, (600, 3)),
        lambda rng: rng.exponential(size=(600, 1)),
        lambda rng: rng.uniform(size=(2000, 2)) @ [[3, 3], [-1, 1]],
    ],
    ids=[
        "uniform",
        "normal",
        "lognormal",
        "correlated lognormal",
        "counts",
        "one column",
        "slanted",
    ],
)
def test_noise_has_no_structure(rng, make):
    choice = choose_k(make(rng), max_k=6)
    assert choice.k == 1
    assert repr(choice).startswith("No structure found")


def test_clusters_along_one_column(rng):
    X = rng.normal(size=(600, 4))
    X[:, 2] += 7 * rng.integers(3, size=600)
    assert choose_k(X, max_k=6).k == 3


def test_one_clustered_column_among_many_standardised_ones(rng):
    X = rng.normal(size=(600, 30))
    X[:, 17] += 6 * rng.integers(2, size=600)
    choice = choose_k(X / X.std(0), max_k=4)
    assert (choice.k, choice.column) == (2, 17)


def test_bent_clusters_count_as_one_each(rng):
    angles, ring = rng.uniform(0, 2 * np.pi, 1500), rng.integers(2, size=1500)
    X = (1 + 3 * ring + rng.normal(0, 0.2, 1500))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    assert choose_k(X).k == 2


def test_penguins():
    X = pd.read_csv(PENGUINS).iloc[:, 2:6].dropna()
    assert choose_k((X - X.mean()) / X.std()).k in (2, 3)


@pytest.mark.backends(*QUICK)
def test_the_table(backend, rng):
    truth = np.repeat([0, 1, 2], [150, 100, 50])
    X = 12 * np.eye(3)[truth] + rng.normal(size=(300, 3))
    k, table, _ = choose_k(backend(X), 4, n_references=8, sample_size=120)
    row = pd.DataFrame(table).set_index("k").loc[3]
    assert (k, row.smallest, row.stability, row.significant) == (3, 50, 1, True)
    assert row.sse == pytest.approx(KMeans(3, random_state=0).fit(X).inertia_, rel=0.05)
    assert row.silhouette == pytest.approx(silhouette_score(X, truth), abs=0.02)


def test_degenerate_data():
    assert choose_k([[1.0, 2.0]]).k == choose_k(np.ones((30, 2))).k == 1
    choice = choose_k(np.repeat([[0, 0], [1, 9], [7, 2]], 30, axis=0))
    assert (choice.k, choice.table["k"].tolist()) == (3, [1, 2, 3])


def test_the_null_keeps_skew_and_dependence_but_only_one_peak(rng):
    normal = rng.normal(size=(4000, 2)) @ np.tri(2)
    X = np.c_[np.exp(normal / 3), rng.normal(size=4000) + 8 * rng.integers(2, size=4000)]
    drawn = UnimodalNull(X, rng).draw()
    assert skew(drawn[:, 0]) == pytest.approx(skew(X[:, 0]), rel=0.2)
    assert spearmanr(drawn[:, :2]).statistic == pytest.approx(
        spearmanr(X[:, :2]).statistic, abs=0.03
    )
    assert np.mean(abs(X[:, 2] - 4) < 1) < 0.01 < 0.08 < np.mean(abs(drawn[:, 2] - 4) < 1)


def test_rounding_most_values_makes_no_clusters(rng):
    values = rng.normal(57, 2.2, 3000)
    heaped = np.where(rng.random(3000) < 0.97, values.round(), values.round(1))
    assert choose_k(heaped[:, None]).k == 1
