"""`af.model`: declares a PyTorch model to tune."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from autofuse.api.specs import parse_dtype
from autofuse.api.workloads import declare
from autofuse.ir.dtypes import DType
from autofuse.runtime.errors import ArgumentError

if TYPE_CHECKING:
    from autofuse.tuner.problem import Model, Outcome


@dataclass(frozen=True, eq=False)
class ModelWorkload:
    """One step of a model. `model` makes one."""

    name: str
    module: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    train: bool
    loss: Callable[[Any], Any] | None
    autocast: DType | None
    dynamic: bool | None

    def census(self, target: str) -> Model:
        """Runs the step on `target`, and finds each distinct fusion with the number of its calls."""
        from autofuse.api.loading import as_workload_error

        with as_workload_error(self.name):
            from autofuse.api.pytorch.census import take_census

            return take_census(self, target)

    def tune(
        self,
        *,
        budget: float | None = None,
        trials: int | None = None,
        target: str | None = None,
        db: str | None = None,
        ray_address: str | None = None,
        again: bool = False,
    ) -> list[Outcome]:
        """Does what `autofuse tune` does. `budget` is in seconds for the whole model."""
        from autofuse.runtime.devices import detect_device
        from autofuse.runtime.selection import database_changed
        from autofuse.tuner import Settings, tune_model

        target = detect_device(target).target
        settings = Settings(db, target, budget, trials, ray_address, again)
        census = self.census(target)
        try:
            return tune_model(self.name, census.fusions, settings, census.other_us)
        finally:
            database_changed()


def model(
    module: Callable[..., Any],
    inputs: Any,
    *,
    name: str | None = None,
    train: bool = False,
    loss: Callable[[Any], Any] | None = None,
    autocast: Any = None,
    dynamic: bool | None = None,
) -> ModelWorkload:
    """Declares a model for `autofuse tune`, as `torch.compile(module, backend="autofuse")` will run it.

    Args:
        module: A `torch.nn.Module`, in the mode (`eval()` or `train()`) that it will run in, or a function.
        inputs: One argument, a tuple of arguments or a dict of keyword arguments. `af.spec` may stand for a tensor.
        name: What the model is listed as. Default: the name of its class.
        train: Whether the step includes the backward pass.
        loss: Takes the model's output and returns what to differentiate. Default: all that requires a gradient.
        autocast: The dtype of `torch.autocast` around the forward pass.
        dynamic: As for `torch.compile`.
    """
    module = getattr(module, "_orig_mod", module)  # `torch.compile` has wrapped it
    if not callable(module):
        raise ArgumentError(f"af.model takes a torch.nn.Module or a function, not {type(module).__name__}.")
    if loss and not train:
        raise ArgumentError("af.model got a loss for an inference step. Add train=True.")
    args, kwargs = (inputs if isinstance(inputs, tuple) else (inputs,)), {}
    if isinstance(inputs, Mapping):
        args, kwargs = (), dict(inputs)
    name = name or str(getattr(module, "__name__", type(module).__name__)) + (" training" if train else "")
    dtype = None if autocast is None else parse_dtype(autocast)
    return declare(ModelWorkload(name, module, args, kwargs, train, loss, dtype, dynamic))
