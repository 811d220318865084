"""Computes dynamic sizes from the graph's inputs. Asking a tensor for its size would make a region store it."""

from __future__ import annotations

import functools
import operator
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.functions import FloorDiv

from autofuse.frontend.pytorch.tensors import aten, example, insert

_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)
_ARITHMETIC = {sympy.Add: operator.add, sympy.Mul: operator.mul, FloorDiv: operator.floordiv}


def compute_sizes(graph: fx.Graph) -> None:
    known: dict[sympy.Expr, fx.Node] = {}

    def can_compute(size: sympy.Expr) -> bool:
        return size in known or size.is_Integer or (size.func in _ARITHMETIC and all(map(can_compute, size.args)))

    def computed(size: sympy.Expr) -> Any:
        if size not in known and not size.is_Integer:
            apply = functools.partial(insert, graph, _ARITHMETIC[size.func])
            known[size] = functools.reduce(apply, map(computed, size.args))
        return known.get(size) or int(size)

    for node in [node for node in graph.nodes if isinstance(example(node), torch.SymInt)]:
        size = example(node).node.expr
        if node.target in _QUERIES and not size.is_Integer and can_compute(size):
            with graph.inserting_before(node):
                node.replace_all_uses_with(computed(size))
        elif not size.is_Integer:
            known.setdefault(size, node)
