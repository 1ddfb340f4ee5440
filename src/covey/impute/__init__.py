"""Filling missing cells from similar rows, under Gower's metric."""

from covey.impute._imputers import ClusterImputer, KNNImputer

__all__ = ["ClusterImputer", "KNNImputer"]
