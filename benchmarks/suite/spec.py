"""How a benchmark case is described, independent of any array library."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
import numpy as np


@dataclass(frozen=True)
class Input:
    """One argument. `order` lists the axes from outermost to innermost in memory."""

    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...] | None = None
    between: tuple[float, float] | None = None  # uniform in this range; otherwise standard normal

    @property
    def axes(self) -> tuple[int, ...]:
        return self.order or tuple(range(len(self.shape)))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def to_logical(self) -> tuple[int, ...]:
        """The permutation that turns the stored array into the one the function sees."""
        return tuple(self.axes.index(axis) for axis in range(len(self.shape)))

    def numpy(self, rng: np.random.Generator) -> np.ndarray:
        if self.between:
            values = rng.uniform(*self.between, self.stored_shape)
        else:
            values = rng.standard_normal(self.stored_shape, dtype=np.float32)
        return values.astype(self.dtype).transpose(self.to_logical)


@dataclass(frozen=True)
class Case:
    """The same computation twice: in array-API style (NumPy, JAX) and in everyday PyTorch."""

    name: str
    array: Callable[..., Any]
    inputs: Callable[..., list[Input]]  # takes the batch extent; the other extents default to the benchmarked ones
    batch: int  # the batch extent that is benchmarked
    small: tuple[int, ...] = ()  # arguments of `inputs` that keep the case's character at a size fit for tests

    @property
    def torch(self) -> Callable[..., Any]:
        """The function of the same name in the `torch_fns` module beside the array function's."""
        package = self.array.__module__.rpartition(".")[0]
        return getattr(importlib.import_module(f"{package}.torch_fns"), self.array.__name__)

    @property
    def full_inputs(self) -> list[Input]:
        return self.inputs(self.batch)

    @property
    def small_inputs(self) -> list[Input]:
        return self.inputs(*self.small)

    def small_arguments(self, seed: int = 0) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)
        return [spec.numpy(rng) for spec in self.small_inputs]
