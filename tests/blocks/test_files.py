"""Files, and arrays beyond the budget, give the results of arrays in memory."""

import errno
import os
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from support import models, oracle, tables
from support.data import HARD, blobs

import covey
from covey._backend.scratch import in_a_file, scratch_array
from covey.cluster import FuzzyCMeans, KMeans, KMedoids, MiniBatchKMeans
from covey.linear import LinearRegression
from covey.neighbors import KNeighborsClassifier, NearestNeighbors
from covey.outliers import (
    ClusterOutliers,
    DensityOutliers,
    KNNOutliers,
    LocalOutlierFactor,
    SmallClusterOutliers,
)

pytestmark = pytest.mark.usefixtures("small_blocks")

STREAMING = [
    KMeans(5, random_state=0),
    KMeans(5, init="uniform", n_init=2, metric="cosine", random_state=0),
    MiniBatchKMeans(5, random_state=0),
    FuzzyCMeans(4, random_state=0),
    KMedoids(4, "manhattan", "clara", random_state=0, sample_size=100),
    LinearRegression(),
    KNeighborsClassifier("auto", max_neighbors=4),
    *(KNNOutliers(), DensityOutliers(), LocalOutlierFactor(5)),
    *(ClusterOutliers(4, random_state=0), SmallClusterOutliers(random_state=0)),
]


def saved(X, folder, form):
    if form == "fortran":
        return np.asfortranarray(X)
    if form in ("npy", "memmap"):
        np.save(folder / "X.npy", X if form == "memmap" else X.astype(X.dtype.newbyteorder(">")))
        return np.load(folder / "X.npy", "r") if form == "memmap" else str(folder / "X.npy")
    columns = {"vector": list(X)} if form == "lists" else {f"c{i}": c for i, c in enumerate(X.T)}
    pq.write_table(pa.table(columns), folder / "X.parquet", row_group_size=700)
    return folder / "X.parquet"


def learned(model):
    fitted = {k: v for k, v in vars(model).items() if k.endswith("_") and k[0] != "_"}
    return {k: v for k, v in fitted.items() if k != "feature_names_in_"}


@pytest.mark.parametrize("form", ["npy", "memmap", "parquet", "lists", "fortran"])
@pytest.mark.parametrize("model", STREAMING, ids=repr)
def test_every_source_and_budget_gives_the_same_bits(rng, tmp_path, model, form):
    X = blobs(rng, 2500, 7).astype("f4")
    X[-30:] = X[0]
    y = (X[:, 0] > X[:, 1]) * 1
    expected, source = clone(model).fit(X, y), saved(X, tmp_path, form)
    with covey.config(memory="200KB", threads=3):
        found = clone(model).fit(source, y)
        predicted = found.predict(source)
    for name, value in learned(expected).items():
        assert_array_equal(getattr(found, name), value, err_msg=name)
    assert_array_equal(predicted, expected.predict(X))


@settings(max_examples=12)
@given(seed=st.integers(0, 999), kind=st.sampled_from(list(HARD)), k=st.sampled_from([1, 7, 230]))
def test_neighbours_merge_across_blocks(seed, kind, k):
    X = HARD[kind](np.random.default_rng(seed), 900, 3)
    D = oracle.distances(X, X)
    with covey.config(memory="20KB"):
        search = NearestNeighbors(k).fit(X)
        assert len(search._index.at(covey._backend.arrays.HOST).plan.spans) > 2
        assert_array_equal(search.kneighbors(X[:50])[1], np.argsort(D[:50], stable=True)[:, :k])
        np.fill_diagonal(D, np.inf)
        assert_array_equal(search.kneighbors()[1], np.argsort(D, stable=True)[:, :k])
        radius = np.sort(D[0])[5]
        assert_array_equal(search.radius_neighbors_graph(radius=radius).toarray(), radius >= D)


@settings(max_examples=25)
@given(seed=st.integers(0, 999), weighted=st.booleans())
def test_sums_of_moved_rows_follow_plain_lloyd(seed, weighted):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(3000, 3)) + 1e4
    weights = 10 ** rng.uniform(-6, 6, 3000) if weighted else None
    model = KMeans(6, init=X[:6], max_iter=15, tol=0).fit(X, sample_weight=weights)
    assert_allclose(model.cluster_centers_, oracle.lloyd(X, X[:6], 15, weights), rtol=1e-13)


@pytest.mark.parametrize("seed", range(5))
def test_a_start_from_a_sample_finds_tiny_distant_clusters(seed):
    rng = np.random.default_rng(seed)
    truth = np.r_[rng.integers(3, size=60_000), [3] * 4, [4] * 2]
    X = np.array([[0, 0], [50, 0], [0, 50], [4e3, 0], [0, 4e3]])[truth] + rng.normal(
        size=(len(truth), 2)
    )
    labels = KMeans(5, random_state=seed).fit_predict(X)
    assert covey.metrics.adjusted_rand_score(truth, labels) == 1


def test_a_start_from_a_sample_heeds_weights(rng):
    X, weights = rng.normal(size=(5000, 2)), np.zeros(5000)
    weights[[7, 900, 4000]] = 1
    centers = KMeans(3, random_state=0).fit(X, sample_weight=weights).cluster_centers_
    assert sorted(centers.tolist()) == sorted(X[weights > 0].tolist())


def test_every_predict_takes_a_file_with_more_columns(tmp_path, rng):
    frame, amount = tables.mixed(rng, 30_000)
    labels = tables.labelled(amount)
    frame.assign(y=labels, key="x").to_parquet(tmp_path / "t.parquet")
    some, y = frame[:300], labels[:300]
    fitted = [
        covey.tree.DecisionTreeClassifier().fit(some, y),
        covey.rules.RIPPER().fit(some, y).rules_,
        KMedoids(3, "gower").fit(some),
        covey.find_outliers(some),
        covey.compare(some.assign(y=y), "y"),
    ]
    for model in fitted:
        with covey.config(memory="500KB"):
            found = model.predict(tmp_path / "t.parquet"), model.predict(frame)
        assert_array_equal(found, [model.predict(frame)] * 2)


def test_every_method_of_every_model_streams(tmp_path, rng):
    X = rng.normal(size=(40_000, 2)) * 4
    np.save(tmp_path / "X.npy", X)
    for key, model in models.fitted()[1]:
        if key == "numbers" and hasattr(model, "predict"):
            expected = models.answers(model, X)
            with covey.config(memory="300KB"):
                found = models.answers(model, tmp_path / "X.npy")
            for name, values in expected.items():
                same = (
                    assert_array_equal if np.asarray(values).dtype.kind != "f" else assert_allclose
                )
                same(found[name], values, err_msg=f"{model} {name}")


@pytest.mark.parametrize(
    "model",
    [KMeans(4, max_iter=3), LinearRegression(), KMedoids(3, method="clara", sample_size=50)],
    ids=repr,
)
def test_no_whole_copy_is_made(tmp_path, rng, model):
    X = rng.integers(-99, 99, (60_000, 32)).astype("i2")
    source, y = saved(X, tmp_path, "memmap"), X[:, 0] + rng.normal(size=len(X))
    model.fit(source, y).predict(source)  # compiles
    with covey.config(memory="1MB"):
        tracemalloc.start()
        model.fit(source, y).predict(source)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.size * 8 / 4


def test_results_for_a_file_are_plain_arrays_in_a_file_of_their_own(tmp_path, rng):
    with covey.config(memory="20KB"):
        labels = KMeans(3).fit(saved(blobs(rng, 4000), tmp_path, "npy")).labels_
    assert type(labels) is np.ndarray
    assert in_a_file(labels)
    assert_array_equal(pickle.loads(pickle.dumps(labels)), labels)


@pytest.mark.parametrize("form", ["npy", "parquet", "fortran"])
def test_errors_name_the_row_in_the_whole_input(tmp_path, rng, form):
    X = rng.normal(size=(30_000, 4))
    fitted = [KMeans(2).fit(X), LinearRegression().fit(X, X[:, 0])]
    X[29_001, 2] = np.nan
    source = saved(X, tmp_path, form)
    for model in fitted:
        for call in (model.predict, lambda X, model=model: clone(model).fit(X, np.arange(30_000))):
            with (
                covey.config(memory="100KB"),
                pytest.raises(ValueError, match="NaN at row 29001, column"),
            ):
                call(source)


def test_a_target_may_be_a_column_of_the_file(tmp_path, rng):
    frame = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"], index=np.arange(3000) ** 2)
    frame.assign(y=1 + 2 * frame.a - frame.b, name="x").to_parquet(path := tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"'name'.*string.*covey\.scan"):
        LinearRegression().fit(path, "y")
    model = LinearRegression().fit(covey.scan(path, ["b", "y", "a"]), "y")
    assert model.feature_names_in_.tolist() == ["b", "a"]
    assert_allclose([model.intercept_, *model.coef_], [1, -1, 2])
    assert_allclose(model.predict(path), 1 + 2 * frame.a - frame.b, atol=1e-12)
    assert model.score(path, "y") == pytest.approx(1)
    with pytest.raises(ValueError, match=r"no column 'z'\. It has a, b, y"):
        model.fit(path, "z")


def test_methods_that_do_not_stream_still_take_a_file(tmp_path, rng):
    X = blobs(rng, 200)
    for form in ("npy", "parquet"):
        for model in (covey.cluster.DBSCAN(1.0), covey.tree.ConceptualClustering(3)):
            assert_array_equal(model.fit(saved(X, tmp_path, form)).labels_, model.fit(X).labels_)


def test_unfit_files_are_named(tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1 and no more")
    np.save(tmp_path / "code.npy", np.array([[print]]))
    np.save(tmp_path / "short.npy", np.zeros((100, 2)))
    os.truncate(tmp_path / "short.npy", 500)
    pq.write_table(pa.table({"v": [[1.0, 2], [3.0]]}), tmp_path / "ragged.parquet")
    causes = {
        "cut.parquet": "cannot be read",
        "code.npy": "cannot be read",
        "short.npy": "cannot be read",
    }
    for name, cause in (
        causes | {"ragged.parquet": "1 values at row 1", "t.csv": "not the name of"}
    ).items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            KMeans(1).fit(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        KMeans(1).fit(tmp_path / "absent.npy")


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="space cannot be reserved")
def test_a_full_disk_is_an_error_and_no_crash(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full)
    with covey.config(memory=100), pytest.raises(OSError, match=r"No space left.*TMPDIR"):
        scratch_array(1000, float)


def test_blocks_with_no_room_for_an_encoding_get_the_same_labels(rng, monkeypatch):
    monkeypatch.setattr(covey._blocks.local, "_HOST_CELLS", 1 << 16)
    X, model = blobs(rng, 9000, 20).astype("f4") + 300, KMeans(7, random_state=0)
    with covey.config(memory="50KB"):
        found = clone(model).fit(X)
    assert_array_equal(found.cluster_centers_, model.fit(X).cluster_centers_)


def test_a_pandas_index_is_no_column(tmp_path):
    frame = pd.DataFrame({"a": [0.0, 1, 10, 11]}, pd.Index([0, 900, 5, 905], name="key"))
    frame.to_parquet(path := tmp_path / "rows.parquet")
    assert sorted(KMeans(2, random_state=0).fit(path).cluster_centers_.tolist()) == [[0.5], [10.5]]
    assert covey.scan(path, ["key", "a"]).shape == (4, 2)


def test_a_model_of_embeddings_finds_their_column(tmp_path):
    pq.write_table(
        pa.table({"id": ["a", "b"], "v": [[0.0, 1], [9.0, 9]]}), path := tmp_path / "e.pq"
    )
    model = KMeans(2, init=[[9.0, 9], [0, 0]]).fit(covey.scan(path, "v"))
    assert model.predict(path).tolist() == [1, 0]


@pytest.mark.parametrize("cells", [["a", "b"], pd.to_datetime(["2020-01-01"] * 2)])
def test_a_column_that_holds_no_numbers_is_named_when_predicting(tmp_path, cells):
    pd.DataFrame({"x": 1.0, "odd": cells}).to_parquet(path := tmp_path / "rows.parquet")
    with pytest.raises((TypeError, ValueError), match="row 0, column 'odd', which is not a number"):
        KMeans(1).fit([[0, 0]]).predict(path)


def test_targets_and_weights_may_be_files(rng, tmp_path):
    X, y = rng.normal(size=(30, 2)), rng.integers(1, 3, 30)
    np.save(path := tmp_path / "y.npy", y)
    pd.DataFrame({"y": y}).to_parquet(table := tmp_path / "y.parquet")
    for kind in (covey.neighbors.KNeighborsRegressor, covey.neighbors.KNeighborsClassifier):
        assert kind(1).fit(X, str(path)).score(X, table) == 1
    assert_allclose(KMeans(1).fit(X, sample_weight=path).cluster_centers_[0], np.average(X, 0, y))


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let a mapped file shrink")
def test_searching_a_file_that_has_shrunk_is_an_error(rng, tmp_path):
    np.save(path := tmp_path / "rows.npy", X := rng.normal(size=(5000, 3)))
    search = covey.neighbors.NearestNeighbors(1).fit(path)
    np.save(path, X[:10])
    with pytest.raises(ValueError, match="has been rewritten"):
        search.kneighbors(X[-2:])
