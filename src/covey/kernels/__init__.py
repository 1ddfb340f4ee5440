"""The hot primitives that every algorithm is built on.

The four functions in ``__all__`` are public. They check their arguments, and take NumPy, CuPy or
other array-API input. The other names here are their forms on checked `Rows`, for covey's own
algorithms, and may change.
"""

from covey.kernels._assign import Assigner as Assigner
from covey.kernels._assign import assign
from covey.kernels._copies import first_copies as first_copies
from covey.kernels._copies import order_by_value as order_by_value
from covey.kernels._encoding import Screened as Screened
from covey.kernels._knn import check_k as check_k
from covey.kernels._knn import knn
from covey.kernels._knn import neighbors as neighbors
from covey.kernels._knn import without_self as without_self
from covey.kernels._means import group_means as group_means
from covey.kernels._means import mean_and_scatter as mean_and_scatter
from covey.kernels._means import refined_means as refined_means
from covey.kernels._means import shared_sums as shared_sums
from covey.kernels._metric import METRICS
from covey.kernels._metric import Metric as Metric
from covey.kernels._pairwise import diameter as diameter
from covey.kernels._pairwise import distance_matrix as distance_matrix
from covey.kernels._pairwise import pairwise_distances
from covey.kernels._prepare import bind as bind
from covey.kernels._prepare import check_square as check_square
from covey.kernels._prepare import checked_rows as checked_rows
from covey.kernels._prepare import distances_to as distances_to
from covey.kernels._prepare import prepare as prepare
from covey.kernels._prepare import result_dtype as result_dtype
from covey.kernels._prepare import symmetric as symmetric
from covey.kernels._proximity import Proximity as Proximity
from covey.kernels._proximity import connected_components as connected_components
from covey.kernels._radius import Neighborhoods as Neighborhoods
from covey.kernels._radius import within_radius as within_radius
from covey.kernels._rows import Rows as Rows
from covey.kernels._savings import Savings as Savings
from covey.kernels._swap import Swaps as Swaps
from covey.kernels._swap import TwoNearest as TwoNearest
from covey.kernels._swap import swap_costs
from covey.kernels._swap import two_nearest as two_nearest
from covey.kernels._tiers import merge_table as merge_table
from covey.kernels._tiers import tier_at as tier_at
from covey.kernels._tiers import why_no_triton as why_no_triton
from covey.kernels._tree import FEW_AXES as FEW_AXES

__all__ = ["METRICS", "assign", "knn", "pairwise_distances", "swap_costs"]
