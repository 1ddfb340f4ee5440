"""From a table as it is to an answer: thin layers that prepare columns and call the estimators."""

from covey.workflows._comparison import Comparison, compare
from covey.workflows._contenders import Predictor
from covey.workflows._preparation import Preparation
from covey.workflows._screening import Screening, find_outliers
from covey.workflows._segmentation import Segmentation, segment

__all__ = [
    "Comparison",
    "Predictor",
    "Preparation",
    "Screening",
    "Segmentation",
    "compare",
    "find_outliers",
    "segment",
]
