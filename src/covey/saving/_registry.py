"""The classes that a file may hold. Loading builds these and no others.

The names are part of the file format, as are each class's fields: a class may move, but renaming
either needs a new `FORMAT_VERSION` and a migration.
"""

import functools
import importlib

_HOMES = {
    "cluster": """AgglomerativeClustering DBSCAN DivisiveClustering FuzzyCMeans GraphClustering
        KMeans KMedoids MergedKMeans MiniBatchKMeans""",
    "cluster._bisecting": "Split",
    "cluster._choose_k": "ChoiceOfK",
    "cluster._lloyd": "Iteration",
    "impute": "ClusterImputer KNNImputer",
    "kernels": "Metric Tests",
    "kernels._mixture": "Mixture",
    "linear": "LinearRegression",
    "neighbors": "KNeighborsClassifier KNeighborsRegressor NearestNeighbors",
    "outliers": (
        "ClusterOutliers DensityOutliers KNNOutliers LocalOutlierFactor SmallClusterOutliers"
    ),
    "rules": "C45Rules CN2 Condition OneR RIPPER Rule RuleSet ZeroR",
    "svm": "LinearSVC SVC",
    "svm._similarity": "Similarity",
    "tree": "ConceptualClustering DecisionTreeClassifier DecisionTreeRegressor Tree",
    "workflows": "Comparison Predictor Preparation Screening Segmentation",
    "workflows._preparation": "Step",
    "workflows._profile": "Trait",
    "workflows._prototypes": "Prototypes",
    "workflows._scaled": "ScaledClustering ScaledSearch",
    "_backend.sparse": "SparseMatrix",
    "_blocks": "StoredRows",
    "_frames": "Column Schema",
}
MODULE_OF = {name: f"covey.{home}" for home, names in _HOMES.items() for name in names.split()}


@functools.cache
def class_named(name: str) -> type:
    return getattr(importlib.import_module(MODULE_OF[name]), name)


def name_of(kind: type) -> str | None:
    return (
        kind.__name__ if kind.__name__ in MODULE_OF and class_named(kind.__name__) is kind else None
    )
