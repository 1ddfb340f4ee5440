"""Nearest-neighbour search, classification and regression."""

from covey.neighbors._classifier import KNeighborsClassifier
from covey.neighbors._regressor import KNeighborsRegressor
from covey.neighbors._search import NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
