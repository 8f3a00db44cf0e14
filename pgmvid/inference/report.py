"""What `pgmvid check` prints."""

from pgmvid.display import Table, as_text
from pgmvid.graph.factor_graph import FactorGraph
from pgmvid.graph.overview import FACTOR_HEADING, factor_row, variables_table
from pgmvid.inference.methods import METHODS


def describe_graph(graph: FactorGraph) -> str:
    """The variables, and what each factor became: how many, their memory, and who can run them."""
    factors = [
        (*factor_row(piece), ", ".join(n for n, m in METHODS.items() if m.accepts(piece.block)))
        for piece in graph.pieces
    ]
    return as_text([variables_table(graph.layout), Table((*FACTOR_HEADING, "methods"), factors)])
