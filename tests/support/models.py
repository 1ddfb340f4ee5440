"""One fitted model of every kind. ``python -m support.models FILE`` saves a format's fixture."""

import sys
import warnings

import numpy as np
from scipy import sparse

import covey
from covey import cluster, impute, linear, neighbors, outliers, rules, svm, tree
from covey._frames import Column, Schema, Table
from covey.workflows._scaled import ScaledClustering, ScaledSearch
from support import tables


def inputs(numbers, cells):
    """The two tables, from what a file can hold."""
    return {"numbers": numbers, "mixed": Table(*cells)}


def fitted():
    """The tables, and for each model which of them it takes."""
    from covey._frames import learn_table

    rng = np.random.default_rng(0)
    frame, amount = tables.mixed(rng, 40)
    X = rng.normal(size=(40, 2)) + 6 * (amount[:, None] > 1.6)
    labels = tables.labelled(amount)
    mixed = learn_table(frame)
    on_numbers = [
        cluster.KMeans(2, keep_history=True, random_state=rng),
        cluster.FuzzyCMeans(2, random_state=np.random.RandomState(0)),
        *(cluster.DBSCAN(1.5), cluster.GraphClustering(), cluster.AgglomerativeClustering()),
        *(
            cluster.DivisiveClustering(),
            cluster.DivisiveClustering(method="bisecting", random_state=0),
        ),
        cluster.MergedKMeans(random_state=0),
        cluster.MiniBatchKMeans(2, metric="cosine", random_state=0),
        *(
            neighbors.NearestNeighbors(metric_params={"w": [1, 2]}),
            neighbors.KNeighborsClassifier("auto"),
        ),
        *(
            outliers.KNNOutliers(),
            outliers.DensityOutliers(),
            outliers.ClusterOutliers(2, random_state=0),
        ),
        *(outliers.SmallClusterOutliers(2, random_state=0), svm.SVC(), svm.LinearSVC()),
    ]
    on_mixed = [
        *(
            cluster.KMedoids(2, "gower", random_state=0),
            outliers.LocalOutlierFactor(metric="gower"),
        ),
        *(tree.DecisionTreeClassifier(prune="1se"), tree.ConceptualClustering(2)),
        *(rules.ZeroR(), rules.OneR(), rules.RIPPER(), rules.CN2(ordered=False), rules.C45Rules()),
    ]
    models = [("numbers", model.fit(X, labels)) for model in on_numbers]
    models += [("mixed", model.fit(frame, labels)) for model in on_mixed]
    models += [
        ("numbers", m.fit(X, amount))
        for m in (linear.LinearRegression(), neighbors.KNeighborsRegressor())
    ]
    models += [("numbers", m.fit(X)) for m in (impute.KNNImputer(), impute.ClusterImputer(2))]
    models += [("numbers", neighbors.NearestNeighbors().fit(sparse.csr_array(X)))]
    schema = Schema((Column("x0"), Column("x1")), False)
    models += [
        ("mixed", tree.DecisionTreeRegressor(max_depth=3).fit(frame, amount)),
        ("mixed", tree.DecisionTreeClassifier(max_depth=2).fit(frame, labels).to_rules()),
        ("mixed", covey.segment(frame, 2)),
        ("mixed", covey.find_outliers(frame)),
        ("mixed", covey.compare(frame.assign(y=labels), "y", "high")),
        (
            "numbers",
            ScaledClustering(on_numbers[0], schema, np.zeros(2), np.ones(2), np.array([1, 0])),
        ),
        ("numbers", ScaledSearch(models[-1][1], schema, np.zeros(2), np.ones(2), np.arange(40))),
        ("numbers", cluster.choose_k(X, 3, n_references=3)),
    ]
    return (X, (mixed.values, mixed.schema)), models


def answers(model, X):
    """All that the model says of these rows."""
    if hasattr(model, "n_features_in_") and isinstance(
        model, impute.KNNImputer | impute.ClusterImputer
    ):
        X = np.where(np.eye(*X.shape) > 0, np.nan, X)
    methods = "predict predict_proba decision_function transform outlier_score kneighbors assign"
    with warnings.catch_warnings(action="ignore"):
        found = {name: getattr(model, name)(X) for name in methods.split() if hasattr(model, name)}
    found |= found.pop("assign", {})
    return found | {name: getattr(model, name) for name in ("labels_", "k") if hasattr(model, name)}


if __name__ == "__main__":
    data, models = fitted()
    cases = [(key, model, answers(model, inputs(*data)[key])) for key, model in models]
    covey.save({"data": data, "cases": cases}, sys.argv[1])
