"""An autotuning fusion compiler for memory-bound NumPy and PyTorch code."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from autofuse.errors import AutofuseError, CompileError, LimitError, ScheduleError, TraceError
from autofuse.runtime.forking import stop_openmp_threads

if TYPE_CHECKING:
    from autofuse.api.jit import jit
    from autofuse.api.model import model
    from autofuse.api.specs import Dim, spec
    from autofuse.api.workloads import workload

__all__ = [
    "AutofuseError",
    "CompileError",
    "Dim",
    "LimitError",
    "ScheduleError",
    "TraceError",
    "jit",
    "model",
    "spec",
    "workload",
]

# Here, since a process may fork before its first use of a kernel.
os.register_at_fork(before=stop_openmp_threads)

# Imported on first use, so that the command line starts without NumPy and SymPy.
_HOMES = {"Dim": "specs", "jit": "jit", "model": "model", "spec": "specs", "workload": "workloads"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"autofuse.api.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
