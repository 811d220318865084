"""Graphs as plain JSON data. Reading builds only the node kinds listed here and evaluates nothing."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

from autofuse.ir.dtypes import DType
from autofuse.ir.extents import Extent, FloorDiv, Size, floor_div, tidy
from autofuse.ir.graph import (
    Constant,
    Elementwise,
    Gather,
    Graph,
    Input,
    Node,
    Output,
    Parameter,
    Position,
    Reduce,
    Select,
    View,
)
from autofuse.ir.index import Atom, Division, Index, Quotient, Remainder, Var
from autofuse.ir.ops import CAST, OPS, RELABEL
from autofuse.ir.reducers import REDUCERS
from autofuse.ir.sizes import Guard

FORMAT = 1
_KINDS = {
    kind.__name__.lower(): kind
    for kind in (Input, Parameter, Constant, Position, Elementwise, Reduce, View, Select, Gather)
}
_DIVISIONS = {kind.symbol: kind for kind in (Quotient, Remainder)}


def graph_to_json(graph: Graph) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "nodes": [_node_to_json(node) for node in graph.nodes],
        "outputs": [
            {"node": output.node.name, "order": None if output.order is None else [*output.order], "into": output.into}
            for output in graph.outputs
        ],
        "guards": [[_extent_to_json(guard.extent), guard.relation] for guard in graph.guards],
        "integers": [_extent_to_json(extent) for extent in graph.integers],
    }


def graph_from_json(data: dict[str, Any]) -> Graph:
    """Raises ValueError, KeyError or TypeError on data that `graph_to_json` did not write."""
    if data["format"] != FORMAT:
        raise ValueError(f"graph format {data['format']!r} comes from a newer autofuse")
    nodes: dict[str, Node] = {}
    for entry in data["nodes"]:
        nodes[entry["name"]] = _node_from_json(entry, nodes)
    return Graph(
        tuple(node for node in nodes.values() if isinstance(node, Input | Parameter)),
        tuple(
            Output(nodes[entry["node"]], None if entry["order"] is None else _integers(entry["order"]), entry["into"])
            for entry in data["outputs"]
        ),
        tuple(Guard(_extent_from_json(extent), relation) for extent, relation in data["guards"]),
        tuple(map(_extent_from_json, data["integers"])),
    )


def _node_to_json(node: Node) -> dict[str, Any]:
    entry = {field.name: getattr(node, field.name) for field in fields(node)}
    entry |= {
        "kind": type(node).__name__.lower(),
        "dtype": node.dtype.value,
        "shape": [_extent_to_json(extent) for extent in node.shape],
        "operands": [operand.name for operand in node.operands],
    }
    match node:
        case Constant(value=float(value)):
            entry["value"] = repr(value)  # JSON has no NaN or infinity
        case Position():
            entry["index"] = _index_to_json(node.index)
        case Select():
            entry["condition"] = _index_to_json(node.condition)
        case View() | Gather():
            entry["index"] = [part and _index_to_json(part) for part in node.index]
        case Reduce():
            entry["axes"] = list(node.axes)
    return entry


def _node_from_json(entry: dict[str, Any], nodes: dict[str, Node]) -> Node:
    kind, dtype = _KINDS[entry["kind"]], DType(entry["dtype"])
    details: list[Any]
    if kind is Constant:
        details = [dtype.convert(float(entry["value"]) if dtype.kind == "f" else entry["value"])]
    elif kind in (Position, Select):
        details = [_index_from_json(entry["index" if kind is Position else "condition"])]
    elif kind in (View, Gather):
        details = [tuple(part and _index_from_json(part) for part in entry["index"])]
    elif kind is Reduce:
        details = [REDUCERS[entry["reducer"]].name, _integers(entry["axes"]), int(entry["component"])]
    elif kind is Elementwise:
        details = [entry["op"] if entry["op"] in (CAST, RELABEL) else OPS[entry["op"]].name]
    else:
        details = [int(entry["position"])]
    shape, operands = tuple(map(_extent_from_json, entry["shape"])), tuple(nodes[name] for name in entry["operands"])
    return kind(dtype, shape, operands, *details, name=_name(entry["name"]))


def _extent_to_json(extent: Extent) -> Any:
    if isinstance(extent, int) or extent.is_Integer:
        return int(extent)
    if isinstance(extent, Size):
        return extent.name
    if extent.is_Pow:
        return ["*", *[_extent_to_json(extent.base)] * int(extent.exp)]
    return ["//" if isinstance(extent, FloorDiv) else "+" if extent.is_Add else "*", *map(_extent_to_json, extent.args)]


def _extent_from_json(data: Any) -> Extent:
    if not isinstance(data, list):
        return Size(_name(data)) if isinstance(data, str) else int(data)
    args = [_extent_from_json(arg) for arg in data[1:]]
    return floor_div(*args) if data[0] == "//" else tidy(sum(args) if data[0] == "+" else math.prod(args))


def _index_to_json(index: Index) -> list[Any]:
    """[offset, [coefficient, atom], ...]"""
    terms = ([_extent_to_json(scale), _atom_to_json(atom)] for atom, scale in index.sorted_terms)
    return [_extent_to_json(index.offset), *terms]


def _index_from_json(data: list[Any]) -> Index:
    return Index(
        {_atom_from_json(atom): _extent_from_json(scale) for scale, atom in data[1:]}, _extent_from_json(data[0])
    )


def _atom_to_json(atom: Atom) -> list[Any]:
    if isinstance(atom, Division):
        return [atom.symbol, _index_to_json(atom.dividend), _extent_to_json(atom.divisor)]
    assert isinstance(atom, Var)
    return [atom.name, _extent_to_json(atom.extent)]


def _atom_from_json(data: list[Any]) -> Atom:
    if data[0] in _DIVISIONS:
        return _DIVISIONS[data[0]](_index_from_json(data[1]), _extent_from_json(data[2]))
    return Var(_name(data[0]), _extent_from_json(data[1]))


def _integers(data: list[Any]) -> tuple[int, ...]:
    return tuple(map(int, data))


def _name(text: str) -> str:
    """Names reach generated source, so they are held to the form that the builder gives them."""
    if not (text.isascii() and text[:1] in ("x", "t", "n", "d") and text[1:].isdigit()):
        raise ValueError(f"{text!r} is not a name in a graph")
    return text
