"""Support vector machines. Their columns should be on like scales."""

from covey.svm._linear import LinearSVC
from covey.svm._svc import SVC

__all__ = ["SVC", "LinearSVC"]
