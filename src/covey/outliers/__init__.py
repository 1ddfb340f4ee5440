"""Anomaly detection: by distance, by density, and by clusters."""

from covey.outliers._clusters import ClusterOutliers, SmallClusterOutliers
from covey.outliers._neighbors import DensityOutliers, KNNOutliers, LocalOutlierFactor

__all__ = [
    "ClusterOutliers",
    "DensityOutliers",
    "KNNOutliers",
    "LocalOutlierFactor",
    "SmallClusterOutliers",
]
