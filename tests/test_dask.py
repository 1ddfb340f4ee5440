"""On a real cluster of two worker processes.

This file runs after the folders of tests, which leave kernels in the cache. Before them, each
worker would compile its own.
"""

import os
import signal

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support.data import blobs

import covey
from covey._backend.progress import listening
from covey.cluster import DBSCAN, FuzzyCMeans, KMeans, KMedoids, MiniBatchKMeans
from covey.linear import LinearRegression
from covey.neighbors import KNeighborsClassifier, NearestNeighbors
from covey.outliers import LocalOutlierFactor
from covey.tree import DecisionTreeClassifier

pytestmark = [
    # A killed worker leaves its sockets to the collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]
CHUNKS = (900, 0, 1, 1099, 1000), (2, 3)


@pytest.fixture(scope="module")
def client():
    # Even with no dashboard, a scheduler takes a fixed port, which another test process may have.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "scheduler_kwargs": scheduler, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    import dask

    with dask.config.set(scheduler=client):
        yield client


@pytest.fixture
def X(rng):
    return blobs(rng, 3000, 5).astype("f4")


@pytest.mark.usefixtures("on_cluster", "small_blocks")
@pytest.mark.parametrize(
    "model",
    [
        KMeans(5, random_state=0),
        KMeans(3, metric="cosine", init="random", n_init=1, max_iter=4, random_state=0),
        KMeans(3, init=np.arange(15).reshape(3, 5) * 1e3, max_iter=4),
        MiniBatchKMeans(4, max_iter=3, random_state=0),
        FuzzyCMeans(3, max_iter=3, tol=0, random_state=0),
        KMedoids(4, method="clara", sample_size=80, random_state=0),
    ],
    ids=repr,
)
def test_clusterings_equal_those_in_memory(X, rng, model):
    weights = {} if isinstance(model, KMedoids) else {"sample_weight": rng.integers(3, size=3000)}
    spread, expected = da.from_array(X, CHUNKS), clone(model).fit(X, **weights)
    found = clone(model).fit(spread, **weights)
    assert isinstance(found.labels_, da.Array)
    assert_array_equal(found.labels_.compute(), expected.labels_)
    assert_allclose(found.cluster_centers_, expected.cluster_centers_, rtol=1e-6)
    assert_array_equal(found.predict(spread).compute(), expected.labels_)
    assert found.score(spread) == pytest.approx(expected.score(X))


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize("collinear", [False, True])
def test_least_squares(X, rng, collinear):
    X = X.astype("f8")
    X[:, 4] = X[:, 3] if collinear else X[:, 4]
    y = X @ rng.normal(size=(5, 2)) + rng.normal(size=(3000, 2))
    expected = LinearRegression().fit(X, y)
    for targets in (y, da.from_array(y, (700, 1))):
        found = LinearRegression().fit(da.from_array(X, CHUNKS), targets)
        assert_allclose(found.coef_, expected.coef_, rtol=1e-11)
        assert_allclose(found.standard_errors_, expected.standard_errors_, rtol=1e-9)
    assert_allclose(
        found.predict(da.from_array(X, CHUNKS)).compute(), expected.predict(X), atol=1e-10
    )


@pytest.mark.usefixtures("on_cluster")
def test_search_with_either_side_or_both_on_the_cluster(rng):
    X = rng.integers(0, 4, (3000, 5))
    spread = da.from_array(X, CHUNKS)
    queries = da.from_array(X[:90], 40)
    here = NearestNeighbors(4).fit(X)
    there, expected = NearestNeighbors(4).fit(spread), here.kneighbors(X[:90])
    for found in (there.kneighbors(X[:90]), there.kneighbors(queries), here.kneighbors(queries)):
        assert_array_equal([np.asarray(part) for part in found], expected)
    assert_array_equal(there.kneighbors(), here.kneighbors())
    assert (there.radius_neighbors_graph(queries) != here.radius_neighbors_graph(X[:90])).nnz == 0
    assert_allclose(
        LocalOutlierFactor().fit(spread).outlier_scores_,
        LocalOutlierFactor().fit(X).outlier_scores_,
    )


@pytest.mark.usefixtures("on_cluster")
@pytest.mark.parametrize(
    "model", [DecisionTreeClassifier(), KNeighborsClassifier(), DBSCAN(1.5)], ids=repr
)
def test_any_model_predicts_lazily(X, model):
    y = np.where(X[:, 0] > 0, "east", "west")
    expected = model.fit(X, y).predict(X)
    predicted = model.predict(da.from_array(X, CHUNKS))
    model.fit(X[:50] + 9, y[:50])
    assert_array_equal(predicted.compute(), expected)
    with pytest.raises(ValueError, match="4 features"):
        model.predict(da.from_array(X[:, :4]))


def test_rows_stay_on_their_workers(on_cluster):
    X = da.random.default_rng(0).standard_normal((200_000, 20), chunks=(50_000, 20)).persist()

    def received(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    start, before = X[:4].compute(), sum(on_cluster.run(received).values())
    KMeans(4, init=start, max_iter=5).fit(X)
    assert sum(on_cluster.run(received).values()) - before < X.nbytes / 100


def test_a_worker_killed_during_a_fit_changes_nothing(on_cluster):
    X = da.random.default_rng(0).standard_normal((8000, 4), chunks=(1000, 4))
    model = KMeans(6, max_iter=8, tol=0, keep_history=True, random_state=0)
    expected, killed = clone(model).fit(X), []

    def kill(stage, done, _):
        if (stage, done) == ("Moving the centres", 5):
            holdings = on_cluster.has_what()
            killed.append(on_cluster.run(os.getpid)[max(holdings, key=lambda w: len(holdings[w]))])
            os.kill(killed[0], signal.SIGKILL)

    with listening(kill):
        model.fit(X)
    assert len(killed) == 1
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert [step.moved for step in model.history_] == [step.moved for step in expected.history_]
    assert_array_equal(model.labels_.compute(), expected.labels_.compute())
    assert killed[0] not in on_cluster.run(os.getpid).values()


@pytest.mark.parametrize("memory", [None, "10KB"])
def test_without_a_cluster_and_with_unknown_chunk_sizes(X, memory, tmp_path):
    spread = da.from_array(X, 80)
    with covey.config(memory=memory):
        model = KMeans(3, init=X[:3], max_iter=3).fit(spread[spread[:, 0] > -2])
    covey.save(model, tmp_path / "model")
    assert_array_equal(
        covey.load(tmp_path / "model").labels_, clone(model).fit(X[X[:, 0] > -2]).labels_
    )


def test_errors_name_the_row_in_the_whole_array(X):
    model, X[2500, 1] = KMeans(2).fit(X), np.inf
    for call in (model.fit, lambda X: model.predict(X).compute()):
        with pytest.raises(ValueError, match="infinity at row 2500, column 1"):
            call(da.from_array(X, CHUNKS))


def test_a_data_frame_s_columns_are_matched_by_name(X):
    import dask.dataframe as dd

    frame = pd.DataFrame(X, columns=list("abcde"))
    model = KMeans(3, init=X[:3], max_iter=3).fit(dd.from_pandas(frame, 3))
    reordered = dd.from_pandas(frame[list("edcba")], 2)
    assert_array_equal(model.predict(reordered).compute(), clone(model).fit(frame).labels_)
    assert model.score(reordered) == pytest.approx(-model.inertia_)


def test_radius_queries_of_unknown_length(rng):
    import dask.dataframe as dd

    X = rng.normal(size=(100, 3))
    spread, search = da.from_array(X, (30, 3)), NearestNeighbors().fit(X)
    for queries in (spread[spread[:, 0] > 0], dd.from_array(X[X[:, 0] > 0], 20)):
        found, expected = map(search.radius_neighbors_graph, (queries, X[X[:, 0] > 0]))
        assert_array_equal(found.toarray(), expected.toarray())


def test_a_mixed_data_frame_is_gathered_for_gower():
    import dask.dataframe as dd

    frame = pd.DataFrame({"size": [1.0, 2, 8, 9], "kind": list("aabb")})
    model = KNeighborsClassifier(1, metric="gower").fit(dd.from_pandas(frame, 2), [0, 0, 1, 1])
    assert model.predict(frame).tolist() == [0, 0, 1, 1]


def test_sparse_chunks_are_refused():
    from scipy.sparse import csr_matrix

    with pytest.raises(TypeError, match="chunks of X are sparse"):
        KMeans(2).fit(da.eye(6, 3).map_blocks(csr_matrix))
