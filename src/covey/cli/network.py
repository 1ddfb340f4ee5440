"""``covey network``."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from covey import graph
from covey._backend.arrays import HostArray
from covey._backend.text import canonical, counted, listed, number
from covey._frames import Column, Table
from covey.cli.job import Job, job
from covey.cli.options import Dialect, Network, Outputs, Resources
from covey.graph._centrality import nearness
from covey.graph._sources import end_columns
from covey.io.batches import Batches
from covey.io.kinds import lookalikes
from covey.io.sheet import Sheet
from covey.report import Picture, Section
from covey.report.summary import records

_EXACT_WORK, _SAMPLED_WORK, _LEAST_SOURCES, _SHOWN = 1e10, 3e9, 64, 10


def run(
    options: Network, outputs: Outputs, dialect: Dialect, resources: Resources, file: Path
) -> None:
    if bool(options.weight) != bool(options.weight_is):
        raise ValueError(
            "Weights need both --weight COLUMN and --weight-is length (more is farther) "
            "or strength (more is closer)."
        )
    with job("Network of", file, dialect, outputs, resources.device) as current:
        network, names = _read(current, options, resources.device)
        work = (network.n_edges + len(network)) * (4 if options.weight else 1)
        usual = (
            len(network)
            if len(network) * work <= _EXACT_WORK
            else max(int(_SAMPLED_WORK / work), _LEAST_SOURCES)
        )
        sources, seed = min(options.sources or usual, len(network)), resources.seed
        modes = {"degree": "all"} | (
            {"in_degree": "in", "out_degree": "out"} if options.directed else {}
        )
        results = {name: graph.degree(network, mode) for name, mode in modes.items()}
        results["closeness"], results["harmonic"] = nearness(network, "in", sources, seed)
        results["betweenness"] = graph.betweenness_centrality(
            network, n_sources=sources, random_state=seed
        )
        results["community"] = graph.communities(network, options.resolution, random_state=seed)
        results["component"] = graph.connected_components(network)
        network.nodes = names
        _describe(current, network, results, sources, options.resolution)
        sheet = current.sheet
        nodes = [pa.array(names, pa.large_string())]
        current.use(Batches.of(Sheet(["node"], nodes, sheet.separator, sheet.has_bom)))
        current.deliver(results, np.arange(len(names)))


def _read(current: Job, options: Network, device: str) -> tuple[graph.Graph, HostArray]:
    """The network, whose nodes are numbers, and their names as they were typed."""
    names = current.sheet.distinct_names
    source, target, weight = (
        given and current.name(given) for given in (options.source, options.target, options.weight)
    )
    ends = end_columns(
        [n for i, n in enumerate(names) if i or current.sheet.names[0].strip()],
        source,
        target,
        weight,
    )
    if len({*ends, weight}) < 3:
        raise ValueError("--source, --target and --weight must name different columns.")
    positions = [names.index(name) for name in (*ends, weight) if name]
    expected = {positions[2]: Column(weight)} if weight else {}
    table, rows, _ = current.read(positions, positions[:2], expected)
    if len(gaps := np.argwhere(np.isnan(table.values))):
        raise ValueError(
            f"Row {rows[gaps[0, 0]] + 1} has no usable {table.columns[gaps[0, 1]]!r}. "
            "Fill it in, or remove the row."
        )
    if weight and (table.values[:, 2] < 0).any():
        raise ValueError(
            f"Row {rows[np.argmax(table.values[:, 2] < 0)] + 1} has a negative "
            f"{weight!r}. Weights must be at least 0."
        )
    nodes, (tails, heads) = _nodes(table)
    if (
        current.dialect.header is None
        and current.sheet.untyped
        and (both := set(ends) & set(nodes.tolist()))
    ):
        raise ValueError(
            f"{both.pop()!r} is both a column's name and a node. Give --header 0 if the "
            "file has no names, or --header 1 if it has."
        )
    current.notes += lookalikes(Column("node", "nominal", tuple(nodes)))
    edges = np.column_stack([tails, heads, *table.values.T[2:]])
    network = graph.Graph(
        edges, directed=options.directed, weight_is=options.weight_is, device=device
    )
    current.notes.append(
        f"Edges run {'from {} to {}' if options.directed else 'between {} and {}'}.".format(
            *map(repr, ends)
        )
    )
    if unused := [name for name in names if name not in table.columns]:
        current.notes.append(
            f"Not used: {listed(unused)}." + " For weights, see --weight." * (not weight)
        )
    if dropped := len(edges) - network.n_edges:
        current.notes.append(
            f"{counted(dropped, 'row')} added no edge: loops, repeats or strengths of 0."
        )
    return network, nodes


def _nodes(table: Table) -> tuple[HostArray, list[HostArray]]:
    """The names at either end, with whole numbers in their own order; and each end's positions."""
    columns = table.schema.columns[:2]
    spelt = {
        canonical(str(level)): str(level) for column in columns[::-1] for level in column.levels
    }
    names = sorted(spelt.values())
    if all(name.isdecimal() for name in names):
        names.sort(key=len)
    position = {canonical(name): index for index, name in enumerate(names)}
    maps = (np.array([position[canonical(str(v))] for v in column.levels]) for column in columns)
    return np.array(names, object), [
        own[table.values[:, i].astype(np.intp)] for i, own in enumerate(maps)
    ]


def _describe(
    current: Job,
    network: graph.Graph,
    results: dict[str, HostArray],
    sources: int,
    resolution: float,
) -> None:
    sizes, parts = np.bincount(results["community"]), int(results["component"].max()) + 1
    quality = graph.modularity(network, results["community"], resolution)
    lines = [
        f"{counted(len(network), 'node')} and {counted(network.n_edges, 'edge')}, in "
        f"{counted(parts, 'component')}.",
        f"Communities: {len(sizes):,}, with modularity {quality:.3f}. Their sizes: "
        f"{listed(sizes.tolist())}.",
    ]
    if sources < len(network):
        lines.append(
            f"Closeness and betweenness are estimated from {sources:,} nodes: see --sources."
        )
    top = np.argsort(-results["betweenness"].round(12), stable=True)[:_SHOWN]
    central = {"node": network.nodes[top]} | {name: values[top] for name, values in results.items()}
    cells = (
        [str(v) if isinstance(v, str | np.integer) else number(v) for v in row.values()]
        for row in records(central)
    )
    picture = Picture(
        "Coloured by community, and sized by betweenness",
        lambda plot, ax: plot.network(network, results["community"], results["betweenness"], ax=ax),
        (9, 7),
    )
    current.add(
        Section("Network", lines, pictures=[picture]),
        Section(
            "Central nodes",
            ["The nodes that most paths pass through:"],
            [list(central), *cells],
            (0,),
        ),
        nodes=len(network),
        edges=network.n_edges,
        components=parts,
        communities=len(sizes),
        modularity=quality,
        sources=sources,
        central=records(central),
    )
