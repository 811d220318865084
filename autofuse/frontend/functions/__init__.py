"""NumPy's functions, written in graph operations. Importing this package registers them with `dispatch`."""

from autofuse.frontend.functions import (
    conversion,
    creation,
    einsum,
    elementwise,
    indexing,
    joining,
    padding,
    products,
    reductions,
    scans,
    searching,
    special,
    ufuncs,
    views,
)

__all__ = [
    "conversion",
    "creation",
    "einsum",
    "elementwise",
    "indexing",
    "joining",
    "padding",
    "products",
    "reductions",
    "scans",
    "searching",
    "special",
    "ufuncs",
    "views",
]
