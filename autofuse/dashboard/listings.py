"""Code on a page: highlighted lines, two listings side by side, and a graph's listing with its edges."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from autofuse.ir.graph import Graph, Input, Parameter, Reduce

_CONTEXT_LINES = 3

Line = tuple[int, Markup]


def highlighted(code: str, language: str) -> list[Line]:
    """Numbered lines of HTML. Pygments escapes the text, and closes every tag at the end of its line."""
    markup = highlight(code, get_lexer_by_name(language, stripnl=False), HtmlFormatter(nowrap=True))
    return list(enumerate(map(Markup, markup.removesuffix("\n").split("\n")), start=1))


@dataclass(frozen=True)
class Pair:
    left: Line | None
    right: Line | None
    differs: bool


def side_by_side(left: str, right: str, language: str) -> list[list[Pair]]:
    """The stretches where two listings differ, each with a few lines around it."""
    ours, theirs = highlighted(left, language), highlighted(right, language)
    matcher = SequenceMatcher(None, [text for _, text in ours], [text for _, text in theirs])
    return [
        [
            Pair(a, b, change != "equal")
            for change, start, stop, their_start, their_stop in hunk
            for a, b in zip_longest(ours[start:stop], theirs[their_start:their_stop])
        ]
        for hunk in matcher.get_grouped_opcodes(_CONTEXT_LINES)
    ]


@dataclass(frozen=True)
class NodeRow:
    name: str
    role: str  # "input", "output", "reduction" or ""
    definition: Markup
    tensor_type: str
    operand_rows: list[int]


def graph_rows(graph: Graph) -> list[NodeRow]:
    row_of = {node: row for row, node in enumerate(graph.nodes)}
    outputs = {output.node for output in graph.outputs}
    definitions = highlighted("\n".join(node.describe() for node in graph.nodes), "python")
    rows = []
    for node, (_, definition) in zip(graph.nodes, definitions, strict=False):
        roles = {
            "input": isinstance(node, Input | Parameter),
            "output": node in outputs,
            "reduction": isinstance(node, Reduce),
        }
        role = next((role for role, applies in roles.items() if applies), "")
        operands = sorted({row_of[operand] for operand in node.operands})
        rows.append(NodeRow(node.name, role, definition, f"{node.dtype.value}{list(node.shape)}", operands))
    return rows
