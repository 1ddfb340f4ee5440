"""A network, checked once and kept in compressed rows on the host."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from covey._backend.arrays import HostArray, Place
from covey._backend.devices import DEVICES, compute_place
from covey._backend.operations import owners
from covey._backend.parameters import check_choice
from covey.graph import _sources
from covey.graph._sources import Edges
from covey.kernels import Arcs

_MOST = 2**31 - 1
_TIES = {"float32": 1e-6, "float64": 1e-12}


class Graph:
    """A network. Build one to ask it several things, or to see its `nodes`.

    Loops are left out. Repeated edges become one: with the least of their lengths, or the sum of
    their strengths. Where the other kind of weight is needed, it is one over the given kind.

    Parameters
    ----------
    edges : table, list of pairs, sparse matrix or NetworkX graph
        A table has a row for each edge. A matrix has an entry from each row to each column.
    directed : bool, optional
        By default as a NetworkX graph says, and otherwise undirected. An asymmetric matrix
        needs it; under False, two entries for one edge give their closer tie.
    weight_is : {"length", "strength", "ignored"}, optional
        Whether a greater weight is farther or closer. Without it, edges count alike; a matrix must
        then hold only ones.
    weight : name, optional
        The weights' column or attribute. By default "weight", or a table's only other column.
    source, target : names, optional
        By default the columns called source and target, or from and to, or else the first two.
    nodes : list, optional
        For a table: all the nodes, in order, so that some may have no edges.
    device : {None, "cpu", "cuda", "auto"}
        Where paths are followed. Results return to where `edges` were.

    Attributes
    ----------
    nodes : NumPy array
        A table's names, sorted; a NetworkX graph's, in its order; or a matrix's row numbers.
    edges : NumPy array of shape (rows, 2)
        The positions of the two ends of each edge as it was given.
    directed : bool
    n_edges : int
        Without loops and repeats.

    Examples
    --------
    >>> roads = Graph([("Oslo", "Bergen", 463), ("Bergen", "Oslo", 480)], weight_is="length")
    >>> roads.nodes.tolist(), roads
    (['Bergen', 'Oslo'], <Graph of 2 nodes and 1 undirected edges, with lengths>)
    """

    def __init__(
        self,
        edges: Any,
        *,
        directed: bool | None = None,
        weight_is: str | None = None,
        weight: Any = None,
        source: Any = None,
        target: Any = None,
        nodes: Any = None,
        device: str | None = None,
    ) -> None:
        check_choice(weight_is, "weight_is", (None, "length", "strength", "ignored"))
        check_choice(device, "device", (None, *DEVICES))
        if weight is not None and weight_is is None:
            raise ValueError(
                f"Say what {weight!r} is: weight_is='length' if more is farther, or "
                "'strength' if more is closer."
            )
        weighted, is_matrix = weight_is in ("length", "strength"), hasattr(type(edges), "tocsr")
        if (is_matrix or hasattr(type(edges), "is_directed")) and not (
            source is target is nodes is None
        ):
            raise ValueError("source, target and nodes are only for a table of edges.")
        if is_matrix:
            found = _sources.from_matrix(edges, directed, weight_is)
        elif hasattr(type(edges), "is_directed"):
            found = _sources.from_networkx(
                edges, directed, (weight or "weight") if weighted else None
            )
        else:
            found = _sources.from_table(edges, directed, source, target, weight, weighted, nodes)
        _check(found)
        self.nodes = found.nodes
        self.directed = found.directed
        self.device = device
        self.home = found.home
        self.weight_is = weight_is if weighted else None
        self._ends = found.tails, found.heads
        self._tie = _TIES[str(found.weights.dtype)] if found.weights is not None else 0.0
        # A matrix that is not symmetric may hold one edge twice, and that is no repeat.
        join = np.minimum if weight_is == "length" else np.maximum if is_matrix else np.add
        self._matrix = _adjacency(found, join, weight_is == "strength")
        self.n_edges = self._matrix.nnz // (1 if self.directed else 2)

    @classmethod
    def from_neighbors(
        cls,
        X: Any,
        n_neighbors: int = 10,
        *,
        weighted: bool = False,
        directed: bool = False,
        device: str | None = None,
        **metric: Any,
    ) -> "Graph":
        """Each row of `X` joined to its nearest others; if `weighted`, with distances as lengths.

        `metric`, `p` and `metric_params` are as for `covey.neighbors.NearestNeighbors`.
        """
        from covey.neighbors import NearestNeighbors

        search = NearestNeighbors(n_neighbors, device=device, **metric).fit(X)
        matrix = search.kneighbors_graph(mode="distance" if weighted else "connectivity")
        return cls(
            matrix, directed=directed, weight_is="length" if weighted else None, device=device
        )

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        edges = f"{self.n_edges:,} {'directed' if self.directed else 'undirected'} edges"
        weights = f", with {self.weight_is}s" if self.weight_is else ""
        return f"<Graph of {len(self):,} nodes and {edges}{weights}>"

    @property
    def edges(self) -> HostArray:
        return np.column_stack(self._ends)

    def _as(self, kind: str) -> Any:
        """The adjacency matrix, with weights of this kind."""
        if self.weight_is in (None, kind):
            return self._matrix
        if kind == "strength":
            self.refuse_zero_lengths("would be infinitely strong")
        matrix = self._matrix
        return sparse.csr_array((1 / matrix.data, matrix.indices, matrix.indptr), matrix.shape)

    @functools.cached_property
    def strengths(self) -> Any:
        """A SciPy matrix, which for an undirected graph is symmetric."""
        return self._as("strength")

    def arcs(self, reverse: bool = False) -> Arcs:
        matrix = self._as("length")
        matrix = matrix.T.tocsr() if reverse and self.directed else matrix
        starts, heads = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
        return Arcs(starts, heads, matrix.data if self.weight_is else None, self._tie)

    def arc_of_edges(self, reverse: bool = False) -> HostArray:
        """The arc of each given edge, or of its way back; -1 if it was left out."""
        (tails, heads), matrix = self._ends[:: -1 if reverse else 1], self._matrix
        keys = owners(matrix.indptr) * len(self) + matrix.indices
        found = keys.searchsorted(sought := tails.astype(np.int64) * len(self) + heads)
        return np.where(np.append(keys, -1)[found] == sought, found, -1)

    def refuse_zero_lengths(self, why: str) -> None:
        if self.weight_is == "length" and len(zeros := np.flatnonzero(self._matrix.data == 0)):
            tail = self._matrix.indptr.searchsorted(zeros[0], side="right") - 1
            head = self._matrix.indices[zeros[0]]
            raise ValueError(
                f"The edge from {self.nodes.item(tail)!r} to {self.nodes.item(head)!r} "
                f"has length 0, and {why}. "
                "Merge the two nodes, or give it a small length."
            )

    def place_for(self, sources: int) -> Place:
        # Following an arc takes about as long as a hundred column differences.
        return compute_place(self.device, self.home, 100.0 * sources * self._matrix.nnz)


def as_graph(G: Any, options: dict[str, Any]) -> Graph:
    if isinstance(G, Graph) and options:
        raise ValueError(f"G is already a Graph: give {', '.join(options)} when it is built.")
    return G if isinstance(G, Graph) else Graph(G, **options)


def _check(edges: Edges) -> None:
    if not len(edges.nodes):
        raise ValueError("The network has no nodes.")
    if max(len(edges.nodes), len(edges.tails) * (2 - edges.directed)) > _MOST:
        raise ValueError(f"A network may have at most {_MOST:,} nodes, and as many arcs.")
    if (weights := edges.weights) is None:
        return
    wide = weights.astype(np.float64, copy=False)
    if len(bad := np.flatnonzero(~((weights == 0) | ((wide > 1e-100) & (wide < 1e100))))):
        row, weight = bad[0], float(weights[bad[0]])
        fault = (
            "no weight"
            if np.isnan(weight)
            else f"the {'negative' if weight < 0 else 'extreme'} weight {weight:g}"
        )
        ends = (edges.nodes.item(end[row]) for end in (edges.tails, edges.heads))
        raise ValueError(
            "Edge {}, from {!r} to {!r}, has ".format(row, *ends)
            + f"{fault}. Weights must be 0, or from 1e-100 to 1e100."
        )


def _adjacency(edges: Edges, join: np.ufunc, drop_zeros: bool) -> Any:
    """With sorted columns, no loops, and each edge once in each direction that it runs."""
    count, (tails, heads, weights) = len(edges.nodes), edges[1:4]
    kept = tails != heads
    if drop_zeros:
        kept &= weights != 0
    if not edges.directed:
        tails, heads = np.minimum(tails, heads), np.maximum(tails, heads)
    keys = (tails.astype(np.int64) << 32 | heads)[kept]
    if weights is None:
        keys.sort()
    else:
        order = np.argsort(keys, stable=join is np.add)  # repeats are then added in one order
        keys, weights = keys[order], weights[kept][order].astype(np.float64)
    firsts = np.ones(len(keys), bool)
    firsts[1:] = keys[1:] != keys[:-1]
    keys = keys[firsts]
    values = (
        np.ones(len(keys)) if weights is None else join.reduceat(weights, np.flatnonzero(firsts))
    )
    tails, heads = (keys >> 32).astype(np.int32), keys.astype(np.int32)
    if (
        not edges.directed
    ):  # in this order, a stable sort by row leaves each row's columns ascending
        tails, heads, values = (
            np.append(heads, tails),
            np.append(tails, heads),
            np.append(values, values),
        )
    return sparse.csr_array((values, (tails, heads)), (count, count))
