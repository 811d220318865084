"""Tells the user's code from the libraries beneath it, and names the functions of those."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import cache
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

ARRAY_LIBRARIES = {"numpy", "scipy", "cupy", "cupyx", "ml_dtypes"}
_LIBRARIES = {*ARRAY_LIBRARIES, "autofuse", "sympy", "torch"}
_STANDARD_FOLDER = os.path.dirname(os.__file__)
# Calls to these give another answer each time, which a trace would freeze.
_UNREPEATABLE = ("numpy.random", "cupy.random", "random", "_random", "secrets", "uuid", "time")
_DRAWS = ("rand", "urandom", "normal", "bernoulli", "multinomial", "poisson", "rvs")
_ROUTINES = (FunctionType, MethodType, BuiltinMethodType)


def is_library(namespace: Mapping[str, Any]) -> bool:
    """For the globals of a module. A user's file may be named like a module of the standard library."""
    package = str(dict.get(namespace, "__name__")).partition(".")[0]  # type: ignore[call-overload]
    file = dict.get(namespace, "__file__") or _STANDARD_FOLDER  # type: ignore[call-overload]
    return package in _LIBRARIES or (package in sys.stdlib_module_names and file.startswith(_STANDARD_FOLDER))


def is_library_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and is_library(vars(module))


def module_of(value: Any) -> str:
    """The module that defines a function, a class, or the class of an object or of a method's object."""
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, MethodType | BuiltinMethodType) and value.__self__ is not None:
        return module_of(value.__self__)
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))
    if type(getattr(value, "__self__", None)).__module__.startswith("numpy.random"):  # Cython's own kind of method
        return "numpy.random"
    return str(getattr(value, "__module__", None) or type(value).__module__)


def is_unrepeatable(value: Any) -> bool:
    module = module_of(value)
    if module.startswith(("torch", "scipy", "posix")) and isinstance(value, _ROUTINES):
        return value.__name__.startswith(_DRAWS)
    is_listed = any(module == name or module.startswith(f"{name}.") for name in _UNREPEATABLE)
    return is_listed and getattr(value, "__name__", None) != "sleep" and is_library(vars(sys.modules[module]))


def canonical(function: Any) -> Any:
    """The NumPy or SciPy function that one of CuPy's mirrors; any other function as it is."""
    return (
        _mirrors("cupyx.scipy.special" in sys.modules).get(id(function), function)
        if "cupy" in sys.modules
        else function
    )


@cache
def _mirrors(with_special: bool) -> dict[int, Any]:
    cupy = sys.modules["cupy"]
    pairs = [(cupy.lib.stride_tricks, np.lib.stride_tricks), (cupy.linalg, np.linalg), (cupy, np)]
    if with_special:
        from scipy import special

        pairs.insert(0, (sys.modules["cupyx.scipy.special"], special))
    return {
        id(function): vars(original)[name]
        for mirror, original in pairs
        for name, function in vars(mirror).items()
        if callable(function) and not isinstance(function, type) and name[0] != "_" and name in vars(original)
    }


def table_key(function: Any) -> Any:
    """What `implements` knows a function by."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"ufunc.{function.__name__}"
    return display_name(function) if _is_special(function) else function


def indexer_name(value: Any) -> str | None:
    """For NumPy's objects that make arrays from what stands in their brackets."""
    return next((f"np.{name}" for name in ("r_", "c_", "mgrid", "ogrid") if getattr(np, name) is value), None)


def display_name(function: Any) -> str:
    name = getattr(function, "__name__", None) or getattr(function, "name", type(function).__name__)
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{display_name(owner)}.{name}"
    if indexer := indexer_name(owner):
        return indexer
    if isinstance(function, np.vectorize):
        return "np.vectorize"
    if _is_special(function):
        return f"scipy.special.{name}"
    if hasattr(function, "__objclass__"):
        return f"ndarray.{name}"
    module = str(getattr(function, "__module__", None) or module_of(function))
    if module == "_operator":
        return "indexing" if name.endswith("item") else str(name)
    return f"{module.partition('._')[0].replace('numpy', 'np')}.{name}"


def _is_special(function: Any) -> bool:
    special, name = sys.modules.get("scipy.special"), getattr(function, "__name__", "")
    return special is not None and vars(special).get(name) is function and vars(np).get(name) is not function
