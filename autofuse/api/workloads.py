"""`af.workload`: declares what to tune a function for."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from autofuse.api.jit import Jit, jit
from autofuse.runtime.errors import ArgumentError

if TYPE_CHECKING:
    from autofuse.tuner.problem import Problem

Declared = TypeVar("Declared")

_declared: ContextVar[list[Any] | None] = ContextVar("declared", default=None)


@dataclass(frozen=True, eq=False)
class Workload:
    """A function with the arguments of one `@af.workload`."""

    function: Jit
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return self.function.name

    def problems(self, target: str) -> list[Problem]:
        """Traces the function for each shape. Whatever goes wrong in it is raised as an AutofuseError."""
        from autofuse.api.loading import as_workload_error

        with as_workload_error(self.name):
            return self.function.problems(self.args, self.kwargs, target)


def workload(*args: Any, **kwargs: Any) -> Callable[[Callable[..., Any]], Jit]:
    """Declares arguments for `autofuse tune` to tune the function for. Stackable, and implies `af.jit`.

    Write them as in a call, with `af.spec` or a real array for each array, and `af.Dim` for a size that varies.
    """
    if len(args) == 1 and not kwargs and (inspect.isfunction(args[0]) or isinstance(args[0], Jit)):
        raise ArgumentError('af.workload needs arguments, as in @af.workload(af.spec((64, 1024), "float32")).')

    def decorate(function: Callable[..., Any]) -> Jit:
        jitted = jit(function)
        jitted.workloads.insert(0, declare(Workload(jitted, args, kwargs)))  # decorators apply from the bottom up
        return jitted

    return decorate


def declare(declared: Declared) -> Declared:
    """Makes a workload or a model known to the file that is being loaded, whether or not it gets a name there."""
    if (found := _declared.get()) is not None:
        found.append(declared)
    return declared


@contextlib.contextmanager
def collecting() -> Iterator[list[Any]]:
    """A list that fills with what is declared inside the block."""
    found: list[Any] = []
    token = _declared.set(found)
    try:
        yield found
    finally:
        _declared.reset(token)
