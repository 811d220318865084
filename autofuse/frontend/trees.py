"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, TypeAlias

Structure: TypeAlias = "tuple[type, tuple[Hashable, ...], tuple[Structure, ...]] | None"
"""None for a leaf; else a container's type, its keys if it is a dict, and its children."""

_MAPPINGS = (dict, OrderedDict)


def is_container(kind: type) -> bool:
    return kind in (tuple, list, *_MAPPINGS) or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(tree, leaves)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Also reaches the bounds of slices, which `flatten` leaves whole."""

    def mapped(leaf: Any) -> Any:
        return slice(*map(function, (leaf.start, leaf.stop, leaf.step))) if type(leaf) is slice else function(leaf)

    leaves, structure = flatten(tree)
    return unflatten(structure, map(mapped, leaves))


def leaves_of(tree: Any) -> list[Any]:
    """What `map_leaves` visits."""
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return leaves


def assemble(kind: Any, keys: tuple[Hashable, ...], *children: Any) -> Any:
    if kind in _MAPPINGS:
        return kind(zip(keys, children, strict=True))
    return getattr(kind, "_make", kind)(children)


def _flatten(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if not is_container(kind):
        leaves.append(tree)
        return None
    keys, children = (tuple(tree), tree.values()) if kind in _MAPPINGS else ((), tree)
    return kind, keys, tuple([_flatten(child, leaves) for child in children])


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    return assemble(kind, keys, *(_unflatten(child, leaves) for child in children))
