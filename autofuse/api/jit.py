"""`af.jit`: a NumPy function that runs as fused kernels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from autofuse.api.cases import Case, cases_of, device_for, only_case
from autofuse.api.scheduling import Found, HandSchedule
from autofuse.errors import AutofuseError
from autofuse.ir.concretize import concretize
from autofuse.ir.device import H100, Device
from autofuse.runtime.devices import cuda_available
from autofuse.runtime.errors import ArgumentError
from autofuse.runtime.function import TracedFunction
from autofuse.runtime.selection import Selector, database_changed

if TYPE_CHECKING:
    from autofuse.api.workloads import Workload
    from autofuse.tuner.problem import Outcome, Problem

Target = str | Device | None


class Jit:
    """A function that is traced, fused and compiled for the arrays it is called with. `jit` makes one.

    `lookup`, `schedule` and `tune` take the arguments of a call, with `af.spec` in place of any array. Their `target`,
    "cuda" or "cpu", defaults to where the real arrays live, and else to the GPU if there is one.
    """

    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name: str = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self.workloads: list[Workload] = []
        self._selector = Selector(self.name)
        self._traced = TracedFunction(self.name, function, self._selector.code_for_call)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._traced.call(args, kwargs)

    def lookup(self, /, *args: Any, target: Target = None, **kwargs: Any) -> Found:
        """What a call would run: its `origin`, `schedule`, `source` and `time_us`. Reads the database afresh."""
        target, kwargs = _split_target(target, kwargs)
        device = device_for(self.name, args, kwargs, target)
        case = only_case(self._traced, args, kwargs, device.target)
        self._traced.forget()  # so that the next call agrees, even if another process has tuned meanwhile
        found = self._selector.select(case.trace.graph, case.signature, device)
        return Found(**vars(found), new_schedule=functools.partial(HandSchedule, self.name, self.__wrapped__, case))

    def schedule(self, /, *args: Any, target: Target = None, **kwargs: Any) -> HandSchedule:
        """Serial loops to transform by hand. Where there is no GPU, the target "cuda" is an H100."""
        target, kwargs = _split_target(target, kwargs)
        device = H100 if target == "cuda" and not cuda_available() else device_for(self.name, args, kwargs, target)
        case = only_case(self._traced, args, kwargs, device.target)
        return HandSchedule(self.name, self.__wrapped__, case, concretize(case.trace.graph, case.signature), device)

    def tune(
        self,
        /,
        *args: Any,
        budget: float | None = None,
        trials: int | None = None,
        target: str | None = None,
        db: str | None = None,
        ray_address: str | None = None,
        again: bool = False,
        **kwargs: Any,
    ) -> list[Outcome]:
        """Does what `autofuse tune` does, for these arguments or, given none, for the function's declared workloads.

        `budget` is in seconds for each shape. Returns an outcome for each shape. If any failed, raises after the rest.
        """
        from autofuse.tuner import tune
        from autofuse.tuner.problem import Settings

        chosen, kwargs = _split_target(target, kwargs)
        calls = [(args, kwargs)] if args or kwargs else [(each.args, each.kwargs) for each in self.workloads]
        if not calls:
            raise ArgumentError(f"Nothing to tune {self.name} for. Pass arguments, or declare them with @af.workload.")
        # A cluster's GPUs need not be on this machine.
        target = chosen if isinstance(chosen, str) else device_for(self.name, *calls[0], chosen).target
        problems = [problem for call in calls for problem in self.problems(*call, target)]
        try:
            outcomes = tune(problems, Settings(db, target, budget, trials, ray_address, again))
        finally:
            database_changed()
        if errors := [str(outcome.error) for outcome in outcomes if outcome.error]:
            raise AutofuseError(f"Tuning {self.name} failed: {errors[0]}")
        return outcomes

    def cases(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: str) -> list[Case]:
        """The function traced for these arguments on `target`, once for each combination of their Dims' sizes."""
        return cases_of(self._traced, args, kwargs, target)

    def problems(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: str) -> list[Problem]:
        """`cases`, as the tuner takes them."""
        from autofuse.tuner.problem import Problem

        cases = self.cases(args, kwargs, target)
        return [Problem(self.name, case.trace.graph, case.signature, case.values()) for case in cases]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where the decorator took the function's place, as a plain function pickles."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (Jit, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"<af.jit {self.name}>"


def jit(function: Callable[..., Any]) -> Jit:
    """Makes a NumPy function run as fused kernels, on the device where its arrays live.

    It takes NumPy, CuPy, PyTorch and other DLPack arrays, and returns the caller's kind. A call runs the schedule that
    was tuned for its shape, else the nearest tuned one, else the default. It never tunes unasked.
    """
    if not callable(function):
        raise ArgumentError(f"af.jit takes a function, not {type(function).__name__}. Write @af.jit above the def.")
    return function if isinstance(function, Jit) else Jit(function)


def _split_target(target: Any, kwargs: dict[str, Any]) -> tuple[Target, dict[str, Any]]:
    """Loss functions have a `target` of their own, which is never a string."""
    return (target, kwargs) if isinstance(target, str | Device | None) else (None, {**kwargs, "target": target})
