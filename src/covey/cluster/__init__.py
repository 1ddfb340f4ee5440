"""Clustering."""

from covey.cluster._agglomerative import AgglomerativeClustering
from covey.cluster._choose_k import ChoiceOfK, choose_k
from covey.cluster._dbscan import DBSCAN, Role, eps_sweep, k_distances
from covey.cluster._dendrogram import cophenetic_correlation, cut
from covey.cluster._divisive import DivisiveClustering
from covey.cluster._fuzzy import FuzzyCMeans
from covey.cluster._graph import GraphClustering
from covey.cluster._kmeans import KMeans
from covey.cluster._kmedoids import KMedoids
from covey.cluster._linkage import linkage
from covey.cluster._merged_kmeans import MergedKMeans
from covey.cluster._minibatch import MiniBatchKMeans

__all__ = [
    "DBSCAN",
    "AgglomerativeClustering",
    "ChoiceOfK",
    "DivisiveClustering",
    "FuzzyCMeans",
    "GraphClustering",
    "KMeans",
    "KMedoids",
    "MergedKMeans",
    "MiniBatchKMeans",
    "Role",
    "choose_k",
    "cophenetic_correlation",
    "cut",
    "eps_sweep",
    "k_distances",
    "linkage",
]
