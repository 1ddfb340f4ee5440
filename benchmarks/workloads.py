"""The benchmark rows: their data, covey's call, each peer's call, and how answers are compared.

Every contender goes through its public interface, so validation and preprocessing are timed too.
Peers are imported inside their functions, so that a process measures only what it uses.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import networks
import numpy as np


class Row(NamedTuple):
    data: Callable[[], tuple]
    covey: Callable[..., Any]
    peers: dict[str, Callable[..., Any]]
    agreement: Callable[[Any, Any], str]


def noise(n, d, dtype="f4"):
    return np.random.default_rng(0).standard_normal((n, d), dtype)


def blobs(n, d, dtype="f4", centers=100):
    rng, reach = np.random.default_rng(1), 32 if d <= 3 else 4
    X = noise(n, d, dtype)
    X += rng.uniform(-reach, reach, (centers, d)).astype(dtype)[rng.integers(centers, size=n)]
    return X


def embedding(n, d):
    rng, X = np.random.default_rng(1), noise(n, d)
    X += rng.standard_normal((100, d), "f4")[rng.integers(100, size=n)]
    rotation, _ = np.linalg.qr(rng.normal(size=(d, d)))
    return X @ (rotation / np.sqrt(np.arange(1, d + 1))[:, None]).astype("f4")


def documents(n, vocabulary=50_000, topics=50, length=120):
    """TF-IDF rows. Words follow Zipf's law, and two in five come from the document's topic."""
    rng = np.random.default_rng(0)
    ranks = np.minimum(vocabulary ** rng.random((n, length)), vocabulary).astype(np.int64) - 1
    shifts = rng.integers(vocabulary, size=topics)[rng.integers(topics, size=n), None]
    words = (ranks + 100 + shifts * (rng.random((n, length)) < 0.4)) % vocabulary
    cells = np.ones(words.size), (np.arange(n).repeat(length), words.ravel())
    counts = load("scipy.sparse.coo_matrix")(cells, (n, vocabulary)).tocsr()
    return load("sklearn.feature_extraction.text.TfidfTransformer")().fit_transform(counts)


def split(X, queries):
    return X[:queries], X[queries:]


def load(path):
    module, _, name = path.rpartition(".")
    return getattr(__import__(module, fromlist=[name]), name)


def estimators(run, name, **others):
    """`run` with covey's class of this name, and with each peer's."""
    peers = {
        "scikit-learn": partial(run, f"sklearn.{name}"),
        "intelex": partial(run, f"sklearnex.{name}"),
    }
    return partial(run, f"covey.{name}"), peers | others


def kmeans(path, X, k):
    return load(path)(k, init=X[:k], n_init=1, max_iter=20, tol=0).fit(X).labels_


def faiss_kmeans(X, k):
    model = load("faiss.Kmeans")(X.shape[1], k, niter=20, max_points_per_centroid=len(X))
    model.train(X, init_centroids=X[:k])
    return model.assign(X)[1]


def knn(path, queries, points, k):
    return load(path)(n_neighbors=k).fit(points).kneighbors(queries)[1]


def faiss_knn(queries, points, k):
    return load("faiss.knn")(queries, points, k)[1]


def scipy_knn(queries, points, k):
    return load("scipy.spatial.KDTree")(points).query(queries, k, workers=-1)[1]


def pairwise(path, metric, X, Y):
    return load(path)(X, Y, metric=metric)


def faiss_pairwise(metric, X, Y):
    import faiss

    if metric == "manhattan":
        return faiss.pairwise_distances(X, Y, faiss.METRIC_L1)
    squares = faiss.pairwise_distances(X, Y)
    return np.sqrt(squares, out=squares)


def pam(X, k):
    return load("covey.cluster.KMedoids")(k, random_state=0).fit(X).inertia_


def rust_pam(X, k):
    matrix = load("sklearn.metrics.pairwise_distances")(X)
    return load("kmedoids.fasterpam")(matrix.T, k, random_state=0).loss  # 4x as fast transposed


def dbscan(path, X, eps):
    return load(path)(eps=eps, min_samples=10).fit(X).labels_


def grid_dbscan(X, eps):
    return load("dbscan.DBSCAN")(X, eps=eps, min_samples=10)[0]


def heights(path, X, method):
    return load(path)(X, method)[:, 2]


def spanning_lengths(X, _method):
    return np.sort(load("quitefastmst.mst_euclid")(X)[0])


def silhouette(path, X):
    return load(path)(X, np.arange(len(X)) % 10)


def lof(path, X):
    return load(path)(n_neighbors=20).fit(X).negative_outlier_factor_


def same_clusters(ours, theirs):
    return f"ARI {load('covey.metrics.adjusted_rand_score')(ours, theirs):.4f}"


def same_share(ours, theirs):
    return f"{float((ours == theirs).mean()):.2%} same"


def largest_gap(ours, theirs):
    ours, theirs = (np.ravel(values)[-100_000:] for values in (ours, theirs))
    gaps = abs(theirs - ours) / np.where(ours == 0, 1, abs(ours))
    return f"within {float(gaps.max()):.0e}"


def total_ratio(ours, theirs):
    return f"total {ours / theirs - 1:+.2%}"


KMEANS = *estimators(kmeans, "cluster.KMeans", faiss=faiss_kmeans), same_share
KNN = *estimators(knn, "neighbors.NearestNeighbors", faiss=faiss_knn), same_share


TREES = {"intelex": KNN[1]["intelex"], "scipy": scipy_knn}
DBSCAN = estimators(dbscan, "cluster.DBSCAN")


def linkage_row(n, d, method, peers):
    ours = partial(heights, "covey.cluster.linkage")
    return Row(lambda: (blobs(n, d, "f8"), method), ours, peers, largest_gap)


def pairwise_row(metric):
    peers = {
        "scikit-learn": partial(pairwise, "sklearn.metrics.pairwise_distances", metric),
        "faiss": partial(faiss_pairwise, metric),
    }
    ours = partial(pairwise, "covey.kernels.pairwise_distances", metric)
    return Row(lambda: split(noise(20_000, 64), 10_000), ours, peers, largest_gap)


def interaction(n, d, dtype="f4"):
    X = noise(n, d, dtype)
    return X, (X[:, 0] * X[:, 1] + X[:, 2] + np.random.default_rng(1).normal(size=n) > 0) * 1


def planted_rules(n, seed):
    """Six numeric and four nominal columns; three rules, with one label in twenty flipped."""
    rng = np.random.default_rng(seed)
    columns = {f"n{i}": rng.random(n) for i in range(6)}
    X = load("pandas.DataFrame")(
        columns | {f"c{i}": rng.choice(list("abcde"), n) for i in range(4)}
    )
    y = (X.n0 > 0.7) & (X.c0 == "a") | (X.n1 < 0.25) & (X.n2 > 0.45) | (X.c1 == "b") & (X.c2 == "c")
    return X, y.to_numpy() ^ (rng.random(n) < 0.05)


def supervised_row(name, data, answer, agreement, **options):
    def run(path, X, y):
        return answer(load(path)(**options).fit(X, y), X, y)

    ours, peers = estimators(run, name)
    if not name.endswith((".SVC", ".LinearRegression")):  # all that intelex has of these
        del peers["intelex"]
    ours = partial(run, f"covey.{name.replace('linear_model', 'linear')}")
    return Row(data, ours, peers, agreement)


@cache
def grown_tree(library):
    return load(f"{library}.tree.DecisionTreeClassifier")(max_depth=12).fit(
        *interaction(200_000, 20)
    )


def sparse_kmeans(library):
    def run(X, k):
        start = X[:k].toarray()
        return load(f"{library}.cluster.KMeans")(k, init=start, max_iter=10, tol=0).fit(X).labels_

    return run


def sparse_knn(library):
    def run(X):
        search = load(f"{library}.neighbors.NearestNeighbors")(n_neighbors=10, metric="cosine")
        return search.fit(X[2000:]).kneighbors(X[:2000])[1]

    return run


def area(library, X, y):
    return load(f"{library}.metrics.roc_auc_score")(y, X[:, 2])


ROWS = {
    "kmeans-narrow": Row(lambda: (blobs(1_000_000, 16), 64), *KMEANS),
    "kmeans-wide": Row(lambda: (embedding(100_000, 128), 1024), *KMEANS),
    "knn-wide": Row(lambda: (*split(embedding(110_000, 128), 10_000), 10), *KNN),
    "knn-noise": Row(lambda: (*split(noise(110_000, 32), 10_000), 10), *KNN),
    "knn-narrow": Row(
        lambda: (*split(blobs(1_000_000, 3), 500_000), 10), KNN[0], TREES, same_share
    ),
    "pairwise-l2": pairwise_row("euclidean"),
    "pairwise-l1": pairwise_row("manhattan"),
    "pam": Row(lambda: (blobs(15_000, 16), 20), pam, {"kmedoids": rust_pam}, total_ratio),
    "dbscan-narrow": Row(
        lambda: (blobs(1_000_000, 2, "f8"), 0.05), DBSCAN[0], {"dbscan": grid_dbscan}, same_clusters
    ),
    "dbscan-wide": Row(lambda: (blobs(50_000, 16, "f8"), 3.5), *DBSCAN, same_clusters),
    "ward": linkage_row(
        20_000, 16, "ward", {"fastcluster": partial(heights, "fastcluster.linkage_vector")}
    ),
    "average": linkage_row(
        15_000, 16, "average", {"fastcluster": partial(heights, "fastcluster.linkage")}
    ),
    "single": linkage_row(500_000, 3, "single", {"quitefastmst": spanning_lengths}),
    "silhouette": Row(
        lambda: (blobs(30_000, 32),),
        partial(silhouette, "covey.metrics.silhouette_score"),
        {"scikit-learn": partial(silhouette, "sklearn.metrics.silhouette_score")},
        largest_gap,
    ),
    "lof": Row(
        lambda: (blobs(50_000, 16),),
        partial(lof, "covey.outliers.LocalOutlierFactor"),
        estimators(lof, "neighbors.LocalOutlierFactor")[1],
        largest_gap,
    ),
    "kmeans-sparse": Row(
        lambda: (documents(100_000), 50),
        sparse_kmeans("covey"),
        {"scikit-learn": sparse_kmeans("sklearn")},
        same_share,
    ),
    "knn-sparse": Row(
        lambda: (documents(52_000),),
        sparse_knn("covey"),
        {"scikit-learn": sparse_knn("sklearn")},
        same_share,
    ),
    "tree": supervised_row(
        "tree.DecisionTreeClassifier",
        partial(interaction, 200_000, 20),
        lambda model, X, y: model.score(X, y),
        largest_gap,
        max_depth=12,
    ),
    "tree-predict": Row(
        lambda: (noise(2_000_000, 20),),
        lambda X: grown_tree("covey").predict(X),
        {"scikit-learn": lambda X: grown_tree("sklearn").predict(X)},
        same_share,
    ),
    "svc": supervised_row(
        "svm.SVC",
        partial(interaction, 20_000, 20, "f8"),
        lambda model, X, _: model.predict(X),
        same_share,
    ),
    "linear-svc": supervised_row(
        "svm.LinearSVC",
        partial(interaction, 500_000, 50),
        lambda model, X, _: model.predict(X),
        same_share,
    ),
    "least-squares": supervised_row(
        "linear_model.LinearRegression",
        partial(interaction, 1_000_000, 50, "f8"),
        lambda model, *_: model.coef_,
        largest_gap,
    ),
    "auc": Row(
        partial(interaction, 5_000_000, 3),
        partial(area, "covey"),
        {"scikit-learn": partial(area, "sklearn")},
        largest_gap,
    ),
    "betweenness": Row(
        lambda: (networks.attached, 8000, 5), *networks.centrality("betweenness"), largest_gap
    ),
    "betweenness-weighted": Row(
        lambda: (networks.attached, 4000, 5), *networks.centrality("betweenness", True), largest_gap
    ),
    "closeness": Row(
        lambda: (networks.attached, 8000, 5), *networks.centrality("closeness"), largest_gap
    ),
    "communities": Row(
        lambda: (networks.planted, 200_000, 2_000_000),
        networks.leiden,
        {"igraph": networks.igraph_leiden},
        networks.modularities,
    ),
}


def run_row(name, peer=None):
    row = ROWS[name]
    (row.peers[peer] if peer else row.covey)(*row.data())


def pam_within_a_budget():
    with load("covey.config")(memory="500MB"):
        pam(blobs(50_000, 16), 20)


def dense_dbscan():
    X = blobs(1_000_000, 2, "f8")
    for eps in (0.05, 2, 1000):
        dbscan("covey.cluster.DBSCAN", X, eps)


def large_ward():
    heights("covey.cluster.linkage", blobs(100_000, 16, "f8"), "ward")


LARGE_JOBS = {
    'PAM on 50,000 x 16, k=20, `memory="500MB"`': pam_within_a_budget,
    "DBSCAN on 1M x 2 at eps 0.05, 2 and 1,000": dense_dbscan,
    "Ward on 100,000 x 16": large_ward,
    "Degree, communities and betweenness from 64 sources, on 10M edges": networks.ten_million_edges,
}
