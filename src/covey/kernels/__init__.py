"""The hot primitives that every algorithm is built on.

The four functions in ``__all__`` are public. They check their arguments, and take NumPy, CuPy or
other array-API input. The other names here are their forms on checked `Rows`, for covey's own
algorithms, and may change.
"""

from covey.kernels._assign import Assigner as Assigner
from covey.kernels._assign import assign
from covey.kernels._assign import checked_labels as checked_labels
from covey.kernels._blockwise import fold_blocks as fold_blocks
from covey.kernels._blockwise import linear_map as linear_map
from covey.kernels._copies import first_copies as first_copies
from covey.kernels._copies import landmark_distances as landmark_distances
from covey.kernels._criteria import PARTS as PARTS
from covey.kernels._criteria import ROWS as ROWS
from covey.kernels._criteria import WEIGHT as WEIGHT
from covey.kernels._criteria import Criterion as Criterion
from covey.kernels._criteria import Least as Least
from covey.kernels._criteria import Target as Target
from covey.kernels._criteria import branch_gain as branch_gain
from covey.kernels._criteria import cut_scores as cut_scores
from covey.kernels._criteria import foil_gain as foil_gain
from covey.kernels._criteria import rule_information as rule_information
from covey.kernels._criteria import total_impurity as total_impurity
from covey.kernels._descent import LEAST_RIDGES as LEAST_RIDGES
from covey.kernels._descent import MOST_FOR_WOODBURY as MOST_FOR_WOODBURY
from covey.kernels._descent import STIFFENING as STIFFENING
from covey.kernels._descent import newton_descent as newton_descent
from covey.kernels._descent import ridge_share as ridge_share
from covey.kernels._diameter import diameter as diameter
from covey.kernels._distinct import leaders_of as leaders_of
from covey.kernels._encoding import Screened as Screened
from covey.kernels._knn import check_k as check_k
from covey.kernels._knn import knn
from covey.kernels._knn import neighbors as neighbors
from covey.kernels._knn import prepare_search as prepare_search
from covey.kernels._knn import without_self as without_self
from covey.kernels._means import FEW_MOVES as FEW_MOVES
from covey.kernels._means import SHRINKAGE as SHRINKAGE
from covey.kernels._means import group_means as group_means
from covey.kernels._means import group_sums as group_sums
from covey.kernels._means import mean_and_scatter as mean_and_scatter
from covey.kernels._means import means_from as means_from
from covey.kernels._means import origins_near as origins_near
from covey.kernels._means import refined as refined
from covey.kernels._means import shared_sums as shared_sums
from covey.kernels._means import sums_and_moves as sums_and_moves
from covey.kernels._metric import METRICS
from covey.kernels._metric import Metric as Metric
from covey.kernels._neighborhoods import Neighborhoods as Neighborhoods
from covey.kernels._neighborhoods import in_order as in_order
from covey.kernels._neighborhoods import joined as joined
from covey.kernels._neighborhoods import owners_of as owners_of
from covey.kernels._pairwise import distance_matrix as distance_matrix
from covey.kernels._pairwise import pairwise_distances
from covey.kernels._paths import Arcs as Arcs
from covey.kernels._paths import Wanted as Wanted
from covey.kernels._paths import traverse as traverse
from covey.kernels._prepare import bind as bind
from covey.kernels._prepare import check_scale as check_scale
from covey.kernels._prepare import check_square as check_square
from covey.kernels._prepare import checked_rows as checked_rows
from covey.kernels._prepare import distances_to as distances_to
from covey.kernels._prepare import largest_size as largest_size
from covey.kernels._prepare import prepare as prepare
from covey.kernels._prepare import read_rows as read_rows
from covey.kernels._prepare import result_dtype as result_dtype
from covey.kernels._prepare import round_up as round_up
from covey.kernels._prepare import symmetric as symmetric
from covey.kernels._proximity import Proximity as Proximity
from covey.kernels._proximity import WardScan as WardScan
from covey.kernels._proximity import connected_components as connected_components
from covey.kernels._proximity import scans as scans
from covey.kernels._radius import within_radius as within_radius
from covey.kernels._routing import Router as Router
from covey.kernels._routing import Tests as Tests
from covey.kernels._routing import descend as descend
from covey.kernels._rows import Rows as Rows
from covey.kernels._screens import whole_panels as whole_panels
from covey.kernels._seeds import TIE as TIE
from covey.kernels._seeds import Lottery as Lottery
from covey.kernels._seeds import first_best as first_best
from covey.kernels._seeds import greedy_seeds as greedy_seeds
from covey.kernels._seeds import uniforms_at as uniforms_at
from covey.kernels._splits import Levels as Levels
from covey.kernels._splits import SortedColumns as SortedColumns
from covey.kernels._splits import Thresholds as Thresholds
from covey.kernels._splits import Totals as Totals
from covey.kernels._splits import class_sums as class_sums
from covey.kernels._sprinting import Course as Course
from covey.kernels._sprinting import DeviceSprinter as DeviceSprinter
from covey.kernels._sprinting import Finish as Finish
from covey.kernels._sprinting import Sprinter as Sprinter
from covey.kernels._sprinting import Table as Table
from covey.kernels._stepping import ROWS_TO_JUDGE as ROWS_TO_JUDGE
from covey.kernels._stepping import has_settled as has_settled
from covey.kernels._stepping import stepper_for as stepper_for
from covey.kernels._stepping import watch_for as watch_for
from covey.kernels._swap import Swaps as Swaps
from covey.kernels._swap import TwoNearest as TwoNearest
from covey.kernels._swap import swap_costs
from covey.kernels._swap import two_nearest as two_nearest
from covey.kernels._tiers import community_level as community_level
from covey.kernels._tiers import dual_rows as dual_rows
from covey.kernels._tiers import merge_table as merge_table
from covey.kernels._tiers import merging_centroids as merging_centroids
from covey.kernels._tiers import optimise_pairs as optimise_pairs
from covey.kernels._tiers import tier_at as tier_at
from covey.kernels._tiers import why_no_triton as why_no_triton
from covey.kernels._tree import FEW_AXES as FEW_AXES
from covey.kernels._whole_tree import Grown as Grown
from covey.kernels._whole_tree import Growth as Growth
from covey.kernels._whole_tree import whole_tree as whole_tree

__all__ = ["METRICS", "assign", "knn", "pairwise_distances", "swap_costs"]
