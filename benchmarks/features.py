"""The features that have no row of their own, each with the shape of a large input."""

from covey import cluster, metrics, neighbors, outliers, rules, tree


def fit(make, **options):
    return lambda X, _: make(**options).fit(X)


def cophenetic(X, _):
    return cluster.cophenetic_correlation(cluster.linkage(X), X)


SEEDED = {"random_state": 0}
FEATURES = {
    "`KMeans`, k=64, defaults": (fit(cluster.KMeans, n_clusters=64, **SEEDED), (1_000_000, 16)),
    "`MiniBatchKMeans`, k=64": (
        fit(cluster.MiniBatchKMeans, n_clusters=64, **SEEDED),
        (10_000_000, 16),
    ),
    "`KMeans`, 30 rows to a centre, 5 iterations": (
        lambda X, _: cluster.KMeans(X.shape[0] // 30, init="k-means||", max_iter=5, **SEEDED).fit(
            X
        ),
        (300_000, 16),
    ),
    "`KNNOutliers`, Gower": (fit(outliers.KNNOutliers, metric="gower"), (30_000, 16)),
    "`KMedoids`, k=20, classic PAM": (
        fit(cluster.KMedoids, n_clusters=20, method="pam"),
        (15_000, 16),
    ),
    "`KMedoids`, k=20, CLARA": (
        fit(cluster.KMedoids, n_clusters=20, method="clara", **SEEDED),
        (1_000_000, 16),
    ),
    '`KNeighborsClassifier("auto")`': (neighbors.KNeighborsClassifier("auto").fit, (50_000, 16)),
    "`linkage`, Ward": (lambda X, _: cluster.linkage(X, "ward"), (1_000_000, 2)),
    "`linkage`, centroid": (lambda X, _: cluster.linkage(X, "centroid"), (20_000, 16)),
    "single linkage and its cophenetic correlation": (cophenetic, (20_000, 16)),
    "DIANA": (fit(cluster.DivisiveClustering), (20_000, 16)),
    "Bisecting k-means, k=16": (
        fit(cluster.DivisiveClustering, n_clusters=16, method="bisecting", **SEEDED),
        (1_000_000, 16),
    ),
    "`FuzzyCMeans`, k=10, 20 iterations": (
        fit(cluster.FuzzyCMeans, n_clusters=10, tol=0, max_iter=20, **SEEDED),
        (1_000_000, 16),
    ),
    "`GraphClustering`": (fit(cluster.GraphClustering), (1_000_000, 2)),
    "`MergedKMeans`": (fit(cluster.MergedKMeans, **SEEDED), (5_000_000, 2)),
    "`eps_sweep`": (lambda X, _: cluster.eps_sweep(X), (1_000_000, 2)),
    "`choose_k`": (lambda X, _: cluster.choose_k(X), (1_000_000, 16)),
    "`dunn_index`": (metrics.dunn_index, (50_000, 16)),
    "`davies_bouldin_score`": (metrics.davies_bouldin_score, (1_000_000, 16)),
    "`prototype_silhouette_score`": (metrics.prototype_silhouette_score, (1_000_000, 16)),
    "`adjusted_rand_score`": (lambda _, y: metrics.adjusted_rand_score(y, y[::-1]), (1_000_000, 1)),
    "`KNNOutliers`": (fit(outliers.KNNOutliers), (1_000_000, 3)),
    "`ClusterOutliers`": (fit(outliers.ClusterOutliers, **SEEDED), (1_000_000, 16)),
    "`SmallClusterOutliers`": (fit(outliers.SmallClusterOutliers, **SEEDED), (1_000_000, 16)),
    "`ConceptualClustering`": (fit(tree.ConceptualClustering), (1_000_000, 16)),
    '`DecisionTreeRegressor(prune="1se")`': (
        lambda X, _: tree.DecisionTreeRegressor(prune="1se").fit(X[:, 1:], X[:, 0]),
        (20_000, 16),
    ),
    **{
        f"`{kind.__name__}`": (
            lambda X, _, kind=kind: kind().fit(X[:, 1:], X[:, 0] > 0),
            (50_000, 16),
        )
        for kind in (rules.OneR, rules.C45Rules, rules.CN2, rules.RIPPER)
    },
}
