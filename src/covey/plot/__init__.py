"""Pictures, drawn with matplotlib. Each takes `ax`, or makes a figure, and returns the axes.

Large inputs are drawn from a sample of their rows, in which every group is still seen.
"""

from covey.plot._choosing import elbow, error_by_k, k_distance, silhouette
from covey.plot._network import network
from covey.plot._predictions import comparison, confusion_matrix, fitted_line, residuals, roc
from covey.plot._rows import clusters, kmeans_iterations, neighbors, outlier_scores, segments
from covey.plot._trees import dendrogram, tree

__all__ = [
    "clusters",
    "comparison",
    "confusion_matrix",
    "dendrogram",
    "elbow",
    "error_by_k",
    "fitted_line",
    "k_distance",
    "kmeans_iterations",
    "neighbors",
    "network",
    "outlier_scores",
    "residuals",
    "roc",
    "segments",
    "silhouette",
    "tree",
]
