"""A tree as conditions, text and Graphviz source. Nothing here recurses, so any depth will do."""

from collections.abc import Callable, Iterator

import numpy as np

from covey._frames import Schema
from covey._logic import Condition
from covey.tree._nodes import Tree


def branch_condition(tree: Tree, schema: Schema, child: int, surrogates: bool = True) -> Condition:
    """What takes a row from its parent to `child`."""
    node, tests = tree.parent[child], tree.tests
    branch = child - tree.first_child[node]
    fallback: tuple[Condition, ...] | None = () if branch == tree.default_branch[node] else None
    first, stop = tests.starts[node], tests.starts[node + 1]
    for test in reversed(range(first, stop if surrogates else first + 1)):
        column, threshold = schema.columns[tests.columns[test]], tests.thresholds[test]
        above = bool(branch != tests.reverse[test])
        if not column.categorical:
            op, value = ">=" if above else "<", column.decoded(threshold)
            fallback = (Condition(column.name, op, value, fallback),)
            continue
        if column.kind == "ordinal":
            codes = np.arange(len(column.levels))
            taken = (codes >= threshold) == above
        else:
            own = slice(tests.level_starts[test], tests.level_starts[test + 1])
            codes, taken = tests.levels[own], tests.branches[own] == branch
        levels, others = ([column.levels[code] for code in codes[part]] for part in (taken, ~taken))
        fallback = (Condition(column.name, "in", levels, fallback, tuple(others)),)
    assert fallback
    return fallback[0]


def depth_first(tree: Tree, max_depth: float = np.inf) -> Iterator[tuple[int, int]]:
    """Each node and its depth."""
    waiting = [(0, 0)]
    while waiting:
        node, depth = waiting.pop()
        yield node, depth
        if depth < max_depth:
            waiting += [(child, depth + 1) for child in reversed(tree.children(node))]


def leaf_paths(
    tree: Tree, schema: Schema, surrogates: bool = True
) -> Iterator[tuple[int, list[Condition]]]:
    """Each leaf, from left to right, and the conditions on the way to it."""
    path: list[Condition] = []
    for node, depth in depth_first(tree):
        if node:
            path[depth - 1 :] = [branch_condition(tree, schema, node, surrogates)]
        if not tree.n_children[node]:
            yield node, list(path)


def as_text(
    tree: Tree,
    schema: Schema,
    facts: Callable[[int], list[str]],
    max_depth: float,
    surrogates: bool,
) -> str:
    lines = []
    for node, depth in depth_first(tree, max_depth):
        test = branch_condition(tree, schema, node, surrogates).text(surrogates) if node else "all"
        outcome, *more = facts(node)
        end = " *" if not tree.n_children[node] else " ..." if depth == max_depth else ""
        lines.append(f"{'|   ' * depth}{test}: {outcome} ({', '.join(more)}){end}")
    return "\n".join(lines)


def _dot_label(lines: list[str]) -> str:
    # Graphviz also reads HTML entities in plain labels.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


def as_graphviz(
    tree: Tree, schema: Schema, facts: Callable[[int], list[str]], max_depth: float
) -> str:
    lines = ["digraph tree {", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    lines.append('  edge [fontname="Helvetica"];')
    for node, depth in depth_first(tree, max_depth):
        leaf = not tree.n_children[node]
        style = "filled" if leaf else "dashed" if depth == max_depth else "solid"
        lines.append(f'  {node} [label={_dot_label(facts(node))}, style="rounded,{style}"];')
        if node:
            label = _dot_label([str(branch_condition(tree, schema, node, False))])
            lines.append(f"  {tree.parent[node]} -> {node} [label={label}];")
    return "\n".join([*lines, "}", ""])
