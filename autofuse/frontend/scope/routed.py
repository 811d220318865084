"""Stand-ins for the functions of libraries."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autofuse.frontend.scalar import Scalar, is_number

if TYPE_CHECKING:
    from autofuse.frontend.recording import Recording


class Routed:
    """A function, ufunc or object such as `np.r_` that hands every call to the trace, whatever its arguments."""

    def __init__(self, recording: Recording, real: Any) -> None:
        self._recording, self._real = recording, real

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._recording.is_active:  # a closure that the function left behind still holds it
            return self._real(*args, **kwargs)
        return self._recording.call(self._real, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._recording.call(self._real.__getitem__, key)

    def __getattr__(self, name: str) -> Any:
        return self._recording.watcher.lift(getattr(self._real, name))

    def __eq__(self, other: object) -> bool:
        return self._real is (other._real if type(other) is Routed else other)

    def __hash__(self) -> int:
        return hash(self._real)


class Unrepeatable:
    """Stands for a source of random numbers, a clock or an iterator. Only using it is an error."""

    def __init__(self, recording: Recording, name: str) -> None:
        self._recording, self._name = recording, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise self._recording.refusal(
            f"{self._name} gives a new value each time, but a trace would repeat the first one at every call. "
            "Draw the value outside the function and pass it in"
        )

    __getattr__ = __iter__ = __next__ = __call__


def on_numbers(recording: Recording, function: Any) -> Callable[..., Any]:
    """A function of the math module that keeps a traced number traced."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not all(map(is_number, args)) or not recording.is_active:
            return function(*args, **kwargs)
        result = recording.host.apply(function, *args)
        return result.fixed() if isinstance(result, Scalar) and not is_number(result.example) else result

    return call
