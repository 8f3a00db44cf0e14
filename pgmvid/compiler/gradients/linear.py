"""Unary costs that are linear in the parameters, such as weights on features, as matrices.

Their loops are then joined once, and each step of a fit is a product with a matrix.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from pgmvid.compiler import structure
from pgmvid.compiler.coefficients import OnAxes
from pgmvid.compiler.context import Context
from pgmvid.compiler.gradients.slopes import Differentiator, Sink
from pgmvid.compiler.program import Program
from pgmvid.compiler.rows import spelt_out
from pgmvid.graph.costs import Costs
from pgmvid.graph.factor_graph import FactorGraph, Piece
from pgmvid.graph.variables import Family
from pgmvid.kernels.types import Floats, Integers
from pgmvid.language import resolved as r
from pgmvid.language.tree import Apply, Expr, Reduce

# From this share of entries, a dense product is the quicker.
_DENSE_FROM = 0.15


@dataclass(frozen=True)
class _Product:
    """`matrix @ (pattern * parameter.flat[places])`. places: (columns, labels)."""

    name: str
    matrix: Any
    places: Integers
    pattern: Floats


@dataclass(frozen=True)
class LinearCosts:
    family: Family
    products: list[_Product]
    constant: Floats

    def values(self, context: Context) -> Floats:
        total = self.constant
        for product in self.products:
            weights = np.take(context.data.arrays[product.name].values, product.places)
            total = total + product.matrix @ (weights * product.pattern)
        return total

    def pull(self, slopes: Floats, sink: Sink) -> None:
        """slopes: in the costs of all the graph's variables."""
        amounts = sink.amounts(self.family.rows_of(slopes))
        for product in self.products:
            found = (sink.amounts(product.matrix).T @ amounts) * sink.amounts(product.pattern)
            np.add.at(sink.totals[product.name].reshape(-1), product.places.ravel(), found.ravel())


def linear_costs(context: Context, names: frozenset[str]) -> LinearCosts | None:
    """After `graph_for`: a factor's matrices, if it has them."""
    return context.memory["linear", names][1]


def graph_for(program: Program, names: frozenset[str]) -> FactorGraph:
    """The program's graph, by way of matrices wherever these parameters allow it."""
    key, contexts = ("linear", names), program.contexts()
    for context in contexts:
        part, memory = context.part, context.memory
        if "lowered" not in memory and key in memory and (linear := memory[key][1]):
            costs = Costs(context.layout, linear.family, linear.values(context))
            memory["lowered"] = part.reads, ([Piece(part.factor, part.title, costs)], None)
    graph = program.graph()
    for context in contexts:
        if key not in context.memory:
            context.memory[key] = context.part.reads - names, _extract(context, names)
    return graph


def _extract(context: Context, names: frozenset[str]) -> LinearCosts | None:
    part = context.part
    if not (isinstance(part, r.ExpressionPart) and part.group is None and part.reads & names):
        return None
    node, label = part.energy, structure.only_label(part.energy)
    if label is None or _degree(Reduce("sum", node, part.clauses), names) != 1:
        return None
    family, rows = context.family(label), context.rows(part.clauses)
    variables = context.column(label, rows)
    has_loops = rows.count > family.count or any(isinstance(n, Reduce) for n in node.walk())
    if not has_loops or variables.min(initial=0) < 0:
        return None
    sink = Sink({name: np.empty(0) for name in names})
    differentiator = Differentiator(context, sink, OnAxes((label,)), (family.width,))
    found = defaultdict(list)
    numbered = rows.with_column("owner", variables - family.first)
    with np.errstate(all="ignore"):
        for leaf in differentiator.leaves(node, numbered, np.ones((1, 1))):
            parts = [np.atleast_2d(part) for part in (leaf.slope, *leaf.steps)]
            if any(min(part.shape) > 1 for part in parts):
                return None  # It is no product of a part for the row and one for the label.
            offsets = sum((p[0] for p in parts[1:] if p.shape[1] > 1), np.zeros(family.width, int))
            bases = sum((p[:, 0] for p in parts[1:] if p.shape[1] == 1), np.zeros(1, int))
            slope, by_label = parts[0], parts[0].shape[1] > 1
            pattern, scales = (slope[0], np.ones(1)) if by_label else (np.ones(1), slope[:, 0])
            owners = np.broadcast_to(spelt_out(leaf.rows.columns["owner"]), leaf.rows.count)
            columns = np.broadcast_arrays(scales, owners, bases)
            assert isinstance(leaf.array, r.Array)
            key = leaf.array.name, tuple(offsets.tolist()), tuple(pattern.tolist())
            found[key].append(columns if scales.all() else [c[columns[0] != 0] for c in columns])
    products = [_assembled(family, *key, columns) for key, columns in found.items()]
    field = np.zeros(context.layout.entries)
    for piece in context.memory["lowered"][1][0]:
        if piece.block.families:
            piece.block.add_field(field, family.variables, field)
    varying = LinearCosts(family, products, np.zeros((1, 1))).values(context)
    return LinearCosts(family, products, family.rows_of(field) - varying)


def _assembled(
    family: Family, name: str, offsets: tuple[int, ...], pattern: tuple[float, ...], parts: Any
) -> _Product:
    scales, owners, bases = map(np.concatenate, zip(*parts, strict=True))
    is_used = np.bincount(bases) > 0
    columns = (np.cumsum(is_used, dtype=np.int32) - 1)[bases]
    shape = family.count, int(is_used.sum())
    matrix = coo_array((scales, (owners, columns)), shape=shape)
    is_dense = len(scales) >= _DENSE_FROM * shape[0] * shape[1]
    places = np.flatnonzero(is_used)[:, None] + np.array(offsets)
    return _Product(
        name, matrix.toarray() if is_dense else matrix.tocsr(), places, np.array(pattern)
    )


def _degree(node: Expr, names: frozenset[str]) -> int:
    """0 if it is constant in these parameters, 1 if it is linear, and otherwise 2 or more."""
    if names.isdisjoint(r.names_read(node)):
        return 0
    degrees = [_degree(child, names) for child in node.children]
    match node:
        case r.Array():
            return 1
        case Apply(op="+" | "-" | "neg"):
            return max(degrees)
        case Apply(op="*"):
            return sum(degrees)
        case Apply(op="if") if not degrees[0]:
            return max(degrees)
        case Apply(op="/") | Reduce(op="sum") | r.Element(array=r.Array()) if not any(degrees[1:]):
            return degrees[0]
    return 2
