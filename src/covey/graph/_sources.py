"""Reading a list of edges, on the host, from whatever holds a network."""

from typing import Any, NamedTuple

import numpy as np

from covey._backend.arrays import HOST, HostArray, Place, place_of, to_host
from covey._backend.labels import as_labels, encode_labels
from covey._backend.validation import as_floats
from covey._frames.cells import column_labels

_END_NAMES = (("source", "target"), ("from", "to"), ("src", "dst"))


class Edges(NamedTuple):
    nodes: HostArray
    tails: HostArray
    heads: HostArray
    weights: HostArray | None
    directed: bool
    home: Place = HOST


def from_matrix(matrix: Any, directed: bool | None, weight_is: str | None) -> Edges:
    import scipy.sparse

    home = (
        place_of(matrix.data)
        if hasattr(matrix, "get") and not scipy.sparse.issparse(matrix)
        else HOST
    )
    matrix = scipy.sparse.csr_array(matrix if home is HOST else matrix.get(), copy=True)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"An adjacency matrix must be square, but this has shape {matrix.shape}.")
    matrix.sum_duplicates()
    if weight_is != "length":  # only as a length can a stored 0 be an edge
        matrix.eliminate_zeros()
    count, values = matrix.shape[0], as_floats(matrix.data, "The matrix")
    if weight_is is None and not (values == 1).all():
        raise ValueError(
            "The matrix holds values other than 1. Say what they are: weight_is='length' "
            "if more is "
            "farther, 'strength' if more is closer, or 'ignored'."
        )
    weighted = weight_is in ("length", "strength")
    if directed is None:
        mirror = matrix.T.tocsr()
        same = np.array_equal(mirror.indptr, matrix.indptr) and np.array_equal(
            mirror.indices, matrix.indices
        )
        if not same or (weighted and not np.allclose(mirror.data, values, 1e-6, 0, equal_nan=True)):
            raise ValueError(
                "The matrix is not symmetric. Say directed=True, or directed=False to "
                "ignore direction."
            )
    tails = np.repeat(np.arange(count, dtype=matrix.indices.dtype), np.diff(matrix.indptr))
    return Edges(
        np.arange(count), tails, matrix.indices, values if weighted else None, bool(directed), home
    )


def from_networkx(graph: Any, directed: bool | None, weight: Any) -> Edges:
    if directed and not graph.is_directed():
        graph = graph.to_directed()
    position = {node: index for index, node in enumerate(graph)}
    edges = list(graph.edges(data=weight or False))
    tails, heads = (
        np.fromiter((position[edge[end]] for edge in edges), np.int64, len(edges)) for end in (0, 1)
    )
    weights = (
        as_floats([edge[2] for edge in edges], f"The attribute {weight!r}") if weight else None
    )
    return Edges(
        as_labels(list(graph)),
        tails,
        heads,
        weights,
        graph.is_directed() if directed is None else directed,
    )


def end_columns(names: list[Any], source: Any, target: Any, weight: Any) -> tuple[Any, Any]:
    """Those that are named; or that are called source and target, or the like; or the first two."""
    known = {str(name).lower(): name for name in names}
    usual = next(([known[a], known[b]] for a, b in _END_NAMES if {a, b} <= known.keys()), names)
    others = [name for name in usual if name not in (source, target, weight)]
    if len(others) < (source is None) + (target is None):
        raise ValueError(
            f"A table of edges needs a column for each end, but its columns are {names}."
        )
    return others.pop(0) if source is None else source, others[0] if target is None else target


def from_table(
    table: Any,
    directed: bool | None,
    source: Any,
    target: Any,
    weight: Any,
    weighted: bool,
    nodes: Any,
) -> Edges:
    names, home = column_labels(table), place_of(table)
    if names is None:
        rows = isinstance(table, list | tuple)
        array = None if rows else to_host(table)
        widths = {len(row) for row in table} or {2} if array is None else set(array.shape[1:])
        if widths not in ({2}, {3}) or (array is not None and array.ndim != 2):
            raise ValueError(
                "An array of edges needs a row for each: two nodes, and perhaps a "
                "weight. Pass an adjacency "
                "matrix as a sparse one, such as scipy.sparse.csr_array(A)."
            )
        names = list(range(widths.pop()))
        table = {i: [row[i] for row in table] if array is None else array[:, i] for i in names}
    for name in (source, target, weight):
        if name is not None and name not in names:
            raise ValueError(f"There is no column {name!r}. The columns are {names}.")
    ends = end_columns(names, source, target, weight)
    if weighted and weight is None:
        rest = [name for name in names if name not in ends]
        if "weight" not in rest and len(rest) != 1:
            raise ValueError(f"Name the column of weights with weight=. The columns are {names}.")
        weight = "weight" if "weight" in rest else rest[0]
    weights = as_floats(table[weight], f"Column {weight!r}") if weighted else None
    (first, tails), (second, heads) = (_encoded(table[name], f"Column {name!r}") for name in ends)
    if nodes is None:
        both = (
            [first, second]
            if first.dtype == second.dtype
            else [first.astype(object), second.astype(object)]
        )
        nodes, positions = encode_labels(np.concatenate(both), "The nodes")
        maps = positions[: len(first)], positions[len(first) :]
    else:
        nodes = as_labels(nodes if hasattr(nodes, "shape") else list(nodes))
        maps = positions_of(first, nodes), positions_of(second, nodes)
    return Edges(
        nodes,
        maps[0].astype(np.int32)[tails],
        maps[1].astype(np.int32)[heads],
        weights,
        bool(directed),
        home,
    )


def _encoded(column: Any, name: str) -> tuple[HostArray, HostArray]:
    if not isinstance(column, list | np.ndarray) and str(
        getattr(column, "dtype", "")
    ).lower().startswith("str"):
        import pyarrow as pa

        # Arrow finds the distinct names of millions of edges far faster than Python does.
        cells = pa.chunked_array(
            [pa.array(column)] if not hasattr(type(column), "to_arrow") else [column.to_arrow()]
        )
        if not cells.null_count:
            encoded = cells.combine_chunks().dictionary_encode()
            return encoded.dictionary.to_numpy(zero_copy_only=False), encoded.indices.to_numpy()
    return encode_labels(as_labels(column), name)


def positions_of(names: HostArray, nodes: HostArray) -> HostArray:
    position = {node: index for index, node in enumerate(nodes.tolist())}
    if len(position) < len(nodes):
        raise ValueError("nodes must name each node once.")
    try:
        return np.array([position[name] for name in names.tolist()], np.int64)
    except KeyError as error:
        raise ValueError(f"{error.args[0]!r} is not one of the nodes.") from None
