"""Each picture is drawn in full, and holds the right data."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from support import tables

import covey
from covey import cluster, neighbors, outliers, plot, tree

NAMES = np.array([r"$\bad{$", "_hidden", "<b>"])


@pytest.fixture
def ax():
    figure = Figure(layout="constrained")
    yield figure.add_subplot()
    figure.savefig(io.BytesIO())


@pytest.fixture
def data(rng):
    group = np.arange(150) % 3
    return rng.normal(size=(150, 2)) + 8 * np.eye(3, 2)[group], group


def legend(ax):
    return [
        text.get_text().strip()
        for own in ax.figure.axes
        if own.get_legend()
        for text in own.get_legend().texts
    ]


def test_clusters_with_noise_and_centres(ax, data):
    X, group = data
    assert plot.clusters(X, group - 1, ax=ax) is ax
    noise, members, centres = (points.get_offsets() for points in ax.collections)
    assert (len(noise), len(members), legend(ax)) == (50, 100, ["noise", "0", "1"])
    assert_allclose(centres, [X[group == 1].mean(axis=0), X[group == 2].mean(axis=0)])


def test_wide_and_mixed_rows_are_projected_and_names_stay_text(ax, rng):
    frame, group = tables.customers(rng, 200)
    plot.clusters(frame, NAMES[group], ax=ax)
    assert ax.get_xlabel().startswith("component 1")
    assert legend(ax) == [r"\$\bad{\$", "<b>", "_hidden"]


def test_a_small_cluster_is_seen_among_many_rows(ax, rng):
    X, labels = rng.normal(size=(200_000, 2)), np.zeros(200_000, int)
    X[-3:], labels[-3:] = 50, 1
    points = plot.clusters(X, labels, ax=ax).collections[0].get_offsets()
    assert (len(points) < 21_000, np.sum(points[:, 0] == 50)) == (True, 3)


def test_kmeans_iterations(ax, data):
    model = cluster.KMeans(3, init=data[0][:9:3], keep_history=True).fit(data[0])
    path = plot.kmeans_iterations(data[0], model, ax=ax).lines[0].get_xydata()
    assert_allclose(path[[0, -1]], [data[0][0], model.cluster_centers_[0]])


def test_elbow(ax, data):
    choice = cluster.choose_k(data[0], 4)
    assert_allclose(plot.elbow(choice, ax=ax).lines[0].get_ydata(), choice.table["sse"])
    assert "k=3" in legend(ax)


def test_silhouette(ax, data):
    assert legend(plot.silhouette(*data, ax=ax)) == [
        f"mean {covey.metrics.silhouette_score(*data):.2f}"
    ]


def test_k_distance(ax, data):
    assert_allclose(
        plot.k_distance(data[0], 4, eps=1, ax=ax).lines[0].get_ydata(),
        cluster.k_distances(data[0], 4),
    )


def test_dendrogram_has_scipys_order(ax, data):
    Z = cluster.linkage(data[0][:20], "ward")
    names = [text.get_text() for text in plot.dendrogram(Z, n_clusters=3, ax=ax).get_xticklabels()]
    assert names == list(map(str, hierarchy.leaves_list(Z)))


def test_a_deep_dendrogram(ax):
    Z = cluster.linkage(np.cumsum(np.arange(1500.0))[:, None])
    assert "(1,461)" in [text.get_text() for text in plot.dendrogram(Z, ax=ax).get_xticklabels()]
    assert len(plot.dendrogram(Z, max_leaves=1500, ax=Figure().add_subplot()).get_xticks()) == 1500


def test_neighbors_and_error_by_k(ax, data):
    X, group = data
    model = neighbors.KNeighborsClassifier("auto").fit(X, group)
    ends = [line.get_xydata()[1] for line in plot.neighbors(model, X, [4, 4], group, ax=ax).lines]
    assert_allclose(ends, X[model.kneighbors([[4, 4]])[1][0]])
    assert_allclose(plot.error_by_k(model, ax=ax.twinx()).lines[0].get_ydata(), 1 - model.k_scores_)


@pytest.mark.parametrize("classes", [2, 50])
def test_confusion_matrix(ax, classes):
    true = np.arange(100) % classes
    shares = plot.confusion_matrix(true, np.maximum(true, 1), ax=ax).images[0].get_array()
    assert (shares.shape, shares[0, 1], shares[1, 1]) == ((min(classes, 30),) * 2, 1, 1)


def test_roc(ax, data):
    X, group = data
    plot.roc(NAMES[group], X[:, 0], pos_label=NAMES[0], name="first", ax=ax)
    assert legend(plot.roc(group, np.eye(3)[group], ax=ax))[:2] == [
        "first AUC 1.000",
        "0 AUC 1.000",
    ]


@pytest.mark.parametrize(
    "kind", [tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, tree.ConceptualClustering]
)
def test_a_large_tree_is_cut_short(ax, rng, kind):
    frame, amount = tables.mixed(rng, 300)
    plot.tree(kind().fit(frame, amount.round()), max_leaves=5, ax=ax)
    assert len(ax.texts) == 9
    assert "300 rows" in ax.texts[0].get_text()


def test_fitted_line_and_residuals(ax):
    x = np.arange(10.0)
    assert legend(plot.fitted_line(x, 2 * x - 1, ax=ax)) == ["y = 2 x - 1, R² 1.000"]
    assert_allclose(plot.residuals(x + 3, x, ax=ax.twinx()).collections[0].get_offsets()[:, 1], 3)


def test_outlier_scores(ax, data):
    assert legend(plot.outlier_scores(outliers.KNNOutliers().fit(data[0]), ax=ax))[0].startswith(
        "15 rows above"
    )
