"""A fitted tree, as arrays on the host."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from covey._backend.arrays import HostArray
from covey._backend.operations import spans
from covey.kernels import Router, Tests
from covey.metrics._anova import f_test


def pick_tests(tests: Tests, chosen: HostArray, starts: HostArray) -> Tests:
    """The `chosen` tests, shared among nodes by `starts`."""
    listed, level_starts = spans(tests.level_starts, chosen)
    own = tests.columns[chosen], tests.thresholds[chosen], tests.reverse[chosen]
    return Tests(starts, *own, level_starts, tests.levels[listed], tests.branches[listed])


def join_tests(parts: Sequence[Tests]) -> Tests:
    """The tests of several runs of nodes, end to end."""

    def join(name: str) -> HostArray:
        arrays = [getattr(part, name) for part in parts]
        if name.endswith("starts"):
            return np.concatenate([[0], *(starts[1:] - starts[:-1] for starts in arrays)]).cumsum()
        return np.concatenate(arrays)

    return Tests(*map(join, Tests._fields))


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes are numbered level by level from the root, 0, and a node's children are consecutive.

    Attributes
    ----------
    n_children : array
        0 for a leaf.
    n_node_samples, weighted_n_node_samples : arrays
        The number and the weight of the training rows that reached each node.
    value : array of shape (nodes, classes or targets)
        Each class's weight, or the mean of each target.
    risk : array
        Impurity times weight. For regression that is the sum of squares about the mean.
    gain : array
        The fall in risk that chose the split, on the rows where its column was present.
    default_branch : array
        The branch for rows that no test can read: the one that most rows took.
    tests : Tests
        Each node's split, followed by its surrogates.
    agreement : array
        For each test, how far it goes from the default branch's agreement with the split, 0, to
        full agreement, 1.
    """

    n_children: HostArray
    n_node_samples: HostArray
    weighted_n_node_samples: HostArray
    value: HostArray
    risk: HostArray
    gain: HostArray
    default_branch: HostArray
    tests: Tests
    agreement: HostArray

    @classmethod
    def of_levels(cls, levels: Sequence["Tree"]) -> "Tree":
        def join(name: str) -> Tests | HostArray:
            parts = [getattr(level, name) for level in levels]
            return join_tests(parts) if name == "tests" else np.concatenate(parts)

        return cls(**{field.name: join(field.name) for field in dataclasses.fields(cls)})  # type: ignore[arg-type]

    @property
    def node_count(self) -> int:
        return len(self.n_children)

    @property
    def is_leaf(self) -> HostArray:
        return self.n_children == 0

    @property
    def impurity(self) -> HostArray:
        return self.risk / self.weighted_n_node_samples

    @property
    def feature(self) -> HostArray:
        """The position of the column that each node splits on; -1 for a leaf."""
        return self._of_split(self.tests.columns, -1)

    @property
    def threshold(self) -> HostArray:
        """Lower values go to the first child. NaN for a leaf or a split on categories."""
        return self._of_split(self.tests.thresholds, np.nan)

    def _of_split(self, of_tests: HostArray, blank: float) -> HostArray:
        return np.where(self.is_leaf, blank, np.append(of_tests, blank)[self.tests.starts[:-1]])

    @functools.cached_property
    def first_child(self) -> HostArray:
        return 1 + np.cumsum(self.n_children) - self.n_children

    @functools.cached_property
    def parent(self) -> HostArray:
        """-1 for the root."""
        return np.append(-1, np.repeat(np.arange(self.node_count), self.n_children))

    @functools.cached_property
    def majority(self) -> HostArray:
        return self.value.argmax(axis=1)

    @functools.cached_property
    def shares(self) -> HostArray:
        return self.value / self.value.sum(axis=1, keepdims=True)

    @functools.cached_property
    def router(self) -> Router:
        return Router(self.first_child, self.first_child + self.default_branch, self.tests)

    @functools.cached_property
    def depths(self) -> HostArray:
        depths = np.zeros(self.node_count, np.int64)
        for depth, level in enumerate(self.levels(), 1):
            depths[level] = depth
        return depths

    def children(self, node: int) -> range:
        return range(self.first_child[node], self.first_child[node] + self.n_children[node])

    def levels(self) -> Iterator[slice]:
        """The nodes at each depth below the root."""
        start = 1
        while start < self.node_count:
            stop = int(self.first_child[start])
            yield slice(start, stop)
            start = stop

    def below(self, values: HostArray) -> HostArray:
        """For each node, the sum of its children's `values`."""
        return np.bincount(self.parent[1:], values[1:], self.node_count)

    @property
    def decrease(self) -> HostArray:
        """The fall in risk at each split."""
        return self.decrease_to(self.below(self.risk), self.below(self.n_node_samples))

    @functools.cached_property
    def anova(self) -> tuple[HostArray, HostArray]:
        return self.anova_of(self.below(self.risk), self.below(self.n_node_samples))

    def decrease_to(self, within: HostArray, passed: HostArray) -> HostArray:
        """From the children's risk and rows. Rows that stay behind do not count."""
        return np.where(passed < self.n_node_samples, self.gain, np.maximum(self.risk - within, 0))

    def anova_of(self, within: HostArray, passed: HostArray) -> tuple[HostArray, HostArray]:
        """The F statistic and p-value of each split, likewise."""
        branches = np.where(self.is_leaf, np.nan, self.n_children)
        return f_test(self.decrease_to(within, passed), branches - 1, within, passed - branches)

    def pruned(self, splits: HostArray) -> "Tree":
        """With only these `splits`, and of those only the ones that can still be reached."""
        splits, kept = splits & ~self.is_leaf, np.ones(self.node_count, bool)
        if np.array_equal(splits, ~self.is_leaf):
            return self
        for level in self.levels():
            kept[level] = kept[self.parent[level]] & splits[self.parent[level]]
        chosen, _ = spans(self.tests.starts, np.flatnonzero(kept & splits))
        starts = np.append(0, np.cumsum((np.diff(self.tests.starts) * splits)[kept]))
        return Tree(
            (self.n_children * splits)[kept],
            self.n_node_samples[kept],
            self.weighted_n_node_samples[kept],
            self.value[kept],
            self.risk[kept],
            (self.gain * splits)[kept],
            (self.default_branch * splits)[kept],
            pick_tests(self.tests, chosen, starts),
            self.agreement[chosen],
        )
