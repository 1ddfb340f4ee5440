"""Sparse rows give the answers of their dense forms."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from support import oracle

import covey
from covey._backend.devices import why_no_gpu
from covey._backend.sparse import SparseMatrix
from covey.cluster import DBSCAN, KMeans, MiniBatchKMeans
from covey.kernels import Assigner, Metric, Rows, _cpu, group_sums, knn, pairwise_distances, prepare
from covey.kernels._sparse import tiles
from covey.neighbors import KNeighborsClassifier, NearestNeighbors


def documents(rng, n=200, d=150, kind="unit"):
    """With copies, empty rows, and many pairs that share no column."""
    X = (rng.random((n, d)) < 0.03) * rng.integers(1, 4, (n, d)) * 1.0
    X[rng.integers(n, size=20)], X[rng.integers(n, size=3)] = X[rng.integers(n, size=20)], 0
    if kind == "unit":
        X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1)
    if kind == "signed":
        X *= rng.normal(size=d) * 10.0 ** rng.integers(-3, 4, (n, 1))
    if kind == "offset":
        X[:, 70] = 1.7e9 + rng.integers(5, size=n)
    return X.astype("f4") if kind == "float32" else X


KINDS = st.sampled_from(["unit", "counts", "signed", "offset", "float32"])


@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    kind=KINDS,
    metric=st.sampled_from(["euclidean", "cosine", "manhattan"]),
    memory=st.sampled_from([None, "30KB"]),
    k=st.sampled_from([1, 6, 150]),
)
def test_neighbours_have_the_bits_of_the_dense_ones(seed, kind, metric, memory, k):
    X = documents(np.random.default_rng(seed), kind=kind)
    dense, search = (NearestNeighbors(k, metric=metric).fit(x) for x in (X, sparse.csr_array(X)))
    with covey.config(memory=memory):
        assert_array_equal(search.kneighbors(), dense.kneighbors())
        for model, queries in ((search, X[:9]), (dense, sparse.coo_matrix(X[:9]))):
            assert_array_equal(model.kneighbors(queries), dense.kneighbors(X[:9]))
        radius = dense.kneighbors(X[:1])[0][0, -1]
        graphs = (
            m.radius_neighbors_graph(X[:40], radius, "distance").toarray() for m in (search, dense)
        )
        assert_array_equal(*graphs)


@settings(max_examples=100)
@given(
    seed=st.integers(0, 999),
    kind=KINDS,
    metric=st.sampled_from(["euclidean", "cosine", "manhattan"]),
    columns=st.sampled_from([71, 400]),
    span_cells=st.sampled_from([1, 1 << 20]),
    k=st.sampled_from([1, 6, 50, 300]),
    compiled=st.booleans(),
)
def test_lists_kept_over_spans_among_ties(seed, kind, metric, columns, span_cells, k, compiled):
    rng = np.random.default_rng(seed)
    X = documents(rng, 300, columns, kind) * (rng.random((300, columns)) < 0.4)
    improve = _cpu.improve_sparse_lists if compiled else None
    with (
        mock.patch.object(tiles, "_SPAN_CELLS", span_cells),
        mock.patch.object(_cpu, "improve_sparse_lists", improve),
    ):
        found = knn(sparse.csr_array(X[:40]), sparse.csr_array(X), k, metric=metric)
    assert_array_equal(found, knn(X[:40], X, k, metric=metric))


@pytest.mark.parametrize("tier", ["tuned", "portable"])
@pytest.mark.parametrize("metric", ["sqeuclidean", "cosine", "chebyshev"])
def test_the_kernel_with_weights(rng, tier, metric):
    X, w = documents(rng, 40, 80, "signed"), rng.integers(0, 3, 80)
    with covey.config(tier=tier):
        found = knn(sparse.csr_array(X[:7]), X, 4, metric=metric, w=w)
    assert_array_equal(found, knn(X[:7], X, 4, metric=metric, w=w))


@settings(max_examples=30)
@given(seed=st.integers(0, 999), kind=KINDS, metric=st.sampled_from(["euclidean", "cosine"]))
def test_k_means_labels_by_the_definition(seed, kind, metric):
    rng = np.random.default_rng(seed)
    X, weights = documents(rng, kind=kind), rng.integers(1, 3, 200)
    model = KMeans(5, metric=metric, keep_history=True, max_iter=20, tol=0, random_state=seed)
    model.fit(S := sparse.csr_matrix(X), sample_weight=weights)
    twin = (
        clone(model)
        .set_params(init=model.history_[0].centers, max_iter=1)
        .fit(X, sample_weight=weights)
    )
    assert model.history_[0].inertia == pytest.approx(twin.history_[0].inertia, rel=1e-9)
    assert_allclose(model.history_[1].centers, twin.cluster_centers_, rtol=1e-6, atol=1e-12)
    assert_array_equal(model.labels_, model.predict(X))
    assert_array_equal(model.predict(S), model.labels_)
    assert_allclose(
        model.transform(S), model.transform(X), rtol=1e-5 if kind == "float32" else 1e-12
    )
    assert model.inertia_ == pytest.approx(-model.score(X, sample_weight=weights), rel=1e-12)


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from(["euclidean", "cosine"]), st.sampled_from([0, 1e9]))
def test_mini_batches_move_the_centres_as_dense_rows_do(seed, metric, offset):
    rng = np.random.default_rng(seed)
    X = (rng.random((400, 30)) < 0.4) * rng.normal(1, size=(400, 30))
    X[:, 7] += offset * (metric == "euclidean")  # beside which products would be all rounding
    X[rng.integers(400, size=5)] *= offset > 0
    # Some of the centres start where they get no rows.
    start, weights = np.r_[X[:9] + rng.random((9, 30)), -9 - rng.random((2, 30))], rng.random(400)
    options = {"batch_size": 50, "max_iter": 4, "reassignment_ratio": 0.3, "random_state": seed}
    dense, found = (
        MiniBatchKMeans(11, init=start, metric=metric, **options).fit(form(X), None, weights)
        for form in (np.asarray, sparse.csr_array)
    )
    assert found.n_steps_ == dense.n_steps_
    assert_allclose(found.cluster_centers_, dense.cluster_centers_, rtol=1e-12, atol=1e-12)
    assert_array_equal(found.labels_, dense.labels_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cosine_k_means_follows_the_definition(rng, form):
    X = rng.gamma(0.3, size=(300, 6)) * 10 ** rng.uniform(-3, 3, (300, 1))
    units = X / np.linalg.norm(X, axis=1, keepdims=True)
    centers = units[:4]
    for _ in range(12):
        sums = np.eye(4)[(units @ centers.T).argmax(1)].T @ units
        centers = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    model = KMeans(4, init=X[:4], max_iter=12, tol=0, metric="cosine").fit(
        form(np.r_[X, 0 * X[:9]])
    )
    assert_allclose(model.cluster_centers_, centers, rtol=1e-11)
    assert model.inertia_ == pytest.approx(oracle.distances(X, centers, "cosine").min(1).sum() + 9)


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_topics_are_found_with_no_dense_copy(rng, kind, init):
    truth, width = rng.integers(3, size=3000), 50_000
    words = truth[:, None] * 1000 + rng.integers(60, size=(3000, 25))
    X = sparse.coo_array(
        (np.ones(words.size), (np.arange(3000).repeat(25), words.ravel())), (3000, width)
    )
    model = kind(3, metric="cosine", init=init, n_init=8, random_state=0)
    once = clone(model).set_params(n_init=1)
    NearestNeighbors().fit(X).kneighbors(once.fit(X).cluster_centers_)  # compiles
    tracemalloc.start()
    labels, (_, near) = model.fit_predict(X), NearestNeighbors().fit(X).kneighbors()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert covey.metrics.adjusted_rand_score(truth, labels) == 1
    assert (truth[near] == truth[:, None]).all()
    assert peak < 8 * 3000 * width / 20


def test_untidy_input_is_read_as_it_stands_and_left_alone(tmp_path):
    X = sparse.csr_array((np.array([1, 2, 3, 0, 5], "u1"), [2, 0, 2, 1, 1], [0, 3, 3, 5]), (3, 3))
    model = KNeighborsClassifier(1).fit(X, list("abc"))
    covey.save(model, tmp_path / "model")
    distances, _ = covey.load(tmp_path / "model").kneighbors([[2, 0, 4], [0, 0, 0], [0, 5, 1]])
    assert distances.ravel().tolist() == [0, 0, 1]
    assert X.indices.tolist() == [2, 0, 2, 1, 1]


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    kind=KINDS,
    metric=st.sampled_from(["sqeuclidean", "cosine"]),
    seeds=st.sampled_from([3, 30]),
)
def test_seeds_save_what_the_definition_says(seed, kind, metric, seeds):
    rng = np.random.default_rng(seed)
    X, weights = documents(rng, 193 + seed % 8, kind=kind), rng.random(193 + seed % 8)
    some = np.append(rng.integers(len(X), size=6), np.flatnonzero(~X.any(axis=1))[:1])
    D = pairwise_distances(X[some].astype("f8"), X, metric=metric)
    rows = prepare(SparseMatrix.from_dense(X), Metric.parse(metric, X.shape[1]))
    savings = _cpu.SparseSavings(rows, weights, some[0], seeds)
    for adopted in (1, -1):
        savings.adopt(some[adopted])
        closest = np.minimum(D[:2].min(axis=0), D[adopted])
        assert_allclose(savings.closest, closest, rtol=1e-12)
        saved = np.maximum(closest - D, 0) @ weights
        assert_allclose(savings.of(some), saved, atol=1e-12 * closest.sum())


def test_bad_input():
    X = sparse.csr_array(np.array([[0, 1], [0, 0], [0, np.nan]]))
    with pytest.raises(ValueError, match="NaN at row 2, column 1"):
        KMeans(1).fit(X)
    with pytest.raises(TypeError, match=r"sparse.*toarray.*k-means"):
        DBSCAN().fit(X[:2])
    X.indices[0] = 7
    with pytest.raises(ValueError, match="outside its shape"):
        NearestNeighbors().fit(X)


@pytest.mark.skipif(bool(why_no_gpu()), reason="needs a GPU")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_cupy_s_matrices(rng, metric):
    from cupyx.scipy.sparse import csr_matrix

    here = sparse.csr_matrix(documents(rng, kind="signed"))
    there, model = csr_matrix(here), KMeans(4, metric=metric, random_state=0)
    assert_array_equal(clone(model).fit(there).labels_.get(), model.fit(here).labels_)
    assert_array_equal(
        knn(there, None, 5, metric=metric)[1].get(), knn(here, None, 5, metric=metric)[1]
    )


def test_fewer_distinct_rows_than_clusters_end_at_once(rng):
    X = sparse.csr_array(documents(rng, 30, 80, "signed")[:3].repeat(20, 0) + np.eye(1, 80) / 3)
    with pytest.warns(ConvergenceWarning, match="distinct"):
        model = KMeans(5, random_state=0).fit(X)
    assert (model.inertia_, model.n_iter_) == (0, 1)


@settings(max_examples=60)
@given(seed=st.integers(0, 999), kind=KINDS, groups=st.sampled_from([1, 4, 300]))
def test_sums_by_group_are_those_of_the_dense_rows(seed, kind, groups):
    rng = np.random.default_rng(seed)
    X, metric = documents(rng, kind=kind), Metric("sqeuclidean", 150)
    labels, earlier = rng.integers(groups, size=(2, len(X)), dtype=np.int32)
    weights = rng.integers(3, size=len(X)) / 2 if seed % 2 else None
    origins = X[rng.integers(len(X), size=groups)].astype(float) * (seed % 3 > 0)
    for before in (None, earlier):
        found, expected = (
            group_sums(Rows(values, metric), labels, weights, origins, before)
            for values in (SparseMatrix.from_dense(X), X)
        )
        scale = np.append(np.abs(X).max(0), 1) + 1e-300
        assert_allclose(found / scale, expected / scale, rtol=0, atol=1e-12)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 999),
    kind=KINDS,
    metric=st.sampled_from(["euclidean", "cosine"]),
    transposing=st.booleans(),
)
def test_labels_are_those_of_the_dense_rows_by_either_product(seed, kind, metric, transposing):
    rng = np.random.default_rng(seed)
    X, parsed = documents(rng, kind=kind), Metric.parse(metric, 150)
    centers = prepare(X[rng.integers(len(X), size=rng.integers(1, 20))].astype(float), parsed)
    with (
        mock.patch.object(tiles, "_repays_columns", return_value=transposing),
        mock.patch.object(_cpu, "nearest_sparse", None),
    ):
        found = Assigner(prepare(SparseMatrix.from_dense(X), parsed)).labels(centers)
    assert_array_equal(found, Assigner(prepare(X, parsed)).labels(centers))


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    kind=KINDS,
    metric=st.sampled_from(["euclidean", "cosine"]),
    count=st.sampled_from([1, 3, 200]),
    k=st.integers(1, 70),
    apart=st.sampled_from([0, 1e-12, 1e-8, 1e-6, 1]),
    scale=st.sampled_from([1, 1, 1e-30, 1e-14, 1e12, 1e20]),
)
def test_rough_products_settle_only_what_the_definition_does(
    seed, kind, metric, count, k, apart, scale
):
    rng = np.random.default_rng(seed)
    X, parsed = documents(rng, kind=kind) * scale, Metric.parse(metric, 150)
    centers = (rng.random((k, len(X))) < 0.1) @ X.astype(float) / 20
    centers[1::2] = centers[: k // 2] * (1 + apart * rng.normal(size=(k // 2, 150)))
    X, points = X[:count], prepare(centers, parsed)
    found = _cpu.nearest_sparse(SparseMatrix.from_dense(X), points)
    expected = Assigner(prepare(X, parsed)).labels(points)
    assert_array_equal(found[found >= 0], expected[found >= 0])
    if (kind, count, apart, scale) == ("unit", 200, 1, 1):
        assert np.mean(found >= 0) > 0.5
    assert_array_equal(
        Assigner(prepare(SparseMatrix.from_dense(X), parsed)).labels(points), expected
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_predicting_refuses_what_fitting_would(rng, value):
    X = documents(rng)
    model = KMeans(4, random_state=0).fit(sparse.csr_array(X))
    X[17, 3] = value
    with pytest.raises(ValueError, match=r"row 17|largest value"):
        model.predict(sparse.csr_array(X))


def test_short_texts_that_share_no_word_tie_at_1_in_their_order(rng):
    words = rng.integers(3000, size=(700, 2))
    X = np.zeros((700, 3000))
    X[np.arange(700)[:, None], words], X[[2, 500]] = rng.normal(size=words.shape), 0
    found = knn(sparse.csr_array(X), None, 6, metric="cosine")
    for ours, dense in zip(found, knn(X, None, 6, metric="cosine"), strict=True):
        assert_allclose(ours, dense, rtol=1e-12)
