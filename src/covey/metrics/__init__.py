"""Scores for a clustering: against the data alone, or against known classes."""

from covey.metrics._external import (
    adjusted_rand_score,
    cluster_entropy,
    contingency_matrix,
    jaccard_index,
    normalized_mutual_info_score,
    purity_score,
    rand_score,
)
from covey.metrics._pairs import (
    ClusterDistances,
    Dunn,
    cluster_distances,
    dunn_index,
    silhouette_samples,
    silhouette_score,
)
from covey.metrics._prototypes import (
    SumsOfSquares,
    calinski_harabasz_score,
    davies_bouldin_score,
    prototype_silhouette_samples,
    prototype_silhouette_score,
    sums_of_squares,
)

__all__ = [
    "ClusterDistances",
    "Dunn",
    "SumsOfSquares",
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "cluster_distances",
    "cluster_entropy",
    "contingency_matrix",
    "davies_bouldin_score",
    "dunn_index",
    "jaccard_index",
    "normalized_mutual_info_score",
    "prototype_silhouette_samples",
    "prototype_silhouette_score",
    "purity_score",
    "rand_score",
    "silhouette_samples",
    "silhouette_score",
    "sums_of_squares",
]
