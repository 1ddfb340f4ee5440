"""Clustering."""

from covey.cluster._kmeans import KMeans
from covey.cluster._kmedoids import KMedoids

__all__ = ["KMeans", "KMedoids"]
