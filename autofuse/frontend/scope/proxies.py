"""Stand-ins for the modules, classes, objects and containers that a traced function reaches."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache
from types import BuiltinMethodType, MethodType, MethodWrapperType, ModuleType
from typing import TYPE_CHECKING, Any

from autofuse.frontend.sameness import items_of, same_items
from autofuse.frontend.scope.libraries import ARRAY_LIBRARIES
from autofuse.frontend.trees import is_container, map_leaves

if TYPE_CHECKING:
    from autofuse.frontend.scope.watcher import Watcher

CONTAINERS = (list, set, deque, Mapping)
MISSING = object()
_WRITERS = {
    "append", "appendleft", "extend", "insert", "add", "discard", "update", "clear", "reverse", "__setitem__",
    "__delitem__", "__iadd__", "__ior__",
}  # fmt: skip
_READ_WRITERS = {"pop", "popleft", "popitem", "setdefault", "remove", "sort", "rotate", "__imul__"}
_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_SPECIAL_METHODS = [
    "call", "getitem", "setitem", "delitem", "len", "iter", "next", "reversed", "contains", "enter", "exit", "bool",
    "int", "float", "index", "array", "eq", "ne", "lt", "le", "gt", "ge", "hash", "repr", "str", "format", "neg", "pos",
    "abs", "invert", *(f"{prefix}{name}" for name in _ARITHMETIC for prefix in ("", "r", "i")),
]  # fmt: skip


class Watched:
    """Forwards to a real object. What is read becomes a guard, and comes back as a stand-in in its turn.

    An object that the traced function made itself is *local*: its own attributes may hold traced values, unguarded.
    """

    __slots__ = ("__dict__", "__weakref__", "_watched_state")

    def __getattribute__(self, name: str) -> Any:
        watcher, target, is_local = state_of(self)
        if name == "__class__":
            return type(target)
        if name == "__reduce_ex__" and hasattr(target, "__dict__") and not isinstance(target, CONTAINERS):
            return lambda _: (object.__new__, (type(target),), dict(self.__dict__.items()))  # what `copy` calls
        declared = getattr(type(target), name, MISSING)
        if isinstance(declared, property):
            return watcher.lift(declared.fget)(self)
        value = getattr(target, name, MISSING)
        if isinstance(target, CONTAINERS) and not watcher.is_users(value) and callable(declared):
            return lambda *args, **kwargs: _container_method(self, name, args, kwargs)
        if is_local and (
            declared is MISSING or name in ("__dict__", *getattr(target, "__dict__", ())) or name in _slots(target)
        ):
            return getattr(target, name)
        is_settled = isinstance(target, ModuleType) and name != "__dict__" and _is_settled(target)
        if not is_settled and not isinstance(value, BuiltinMethodType | MethodWrapperType):
            owner, expected = (type(target), declared) if is_local else (target, value)
            if isinstance(expected, MethodType) and expected.__self__ is owner:  # made anew at each read
                watcher.host.watch("getattr({}, {}).__func__", expected.__func__, owner, name)
            else:
                watcher.host.watch("getattr({}, {}, {})", expected, owner, name, MISSING)
        return watcher.lift_loaded(getattr(target, name))

    def __setattr__(self, name: str, value: Any) -> None:
        watcher, target, is_local = state_of(self)
        if isinstance(declared := getattr(type(target), name, None), property) and declared.fset:
            watcher.lift(declared.fset)(self, value)
        else:
            setattr(target, name, value if is_local else watcher.lower(value))

    def __delattr__(self, name: str) -> None:
        delattr(state_of(self)[1], name)


class _WatchedClass(Watched):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        watcher, kind, _ = state_of(self)
        if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__:
            return kind(*args, **kwargs)
        instance = object.__new__(kind)
        local = watcher.adopt(instance)
        local.__init__(*args, **kwargs)
        return local

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, state_of(self)[1])

    def __subclasscheck__(self, kind: Any) -> bool:
        return issubclass(unwrapped(kind), state_of(self)[1])

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (state_of(self)[1],)

    def __eq__(self, other: object) -> bool:
        return state_of(self)[1] is unwrapped(other)

    def __hash__(self) -> int:
        return hash(state_of(self)[1])


def watched(watcher: Watcher, target: Any, *, is_local: bool = False) -> Any:
    kind: Any = type(target)
    proxy: Any = object.__new__(_WatchedClass if isinstance(target, type) else _proxy_class(kind))
    object.__setattr__(proxy, "_watched_state", (watcher, target, is_local))
    return proxy


def release(proxy: Watched) -> None:
    """Makes a local object, which is being left in the function's surroundings, a real one like any other."""
    watcher, target, is_local = state_of(proxy)
    if is_local:
        object.__setattr__(proxy, "_watched_state", (watcher, target, False))
        for name in [*getattr(target, "__dict__", ()), *(_slots(target) - {"__dict__", "__weakref__"})]:
            if hasattr(target, name):
                object.__setattr__(target, name, watcher.lower(getattr(target, name)))


def is_watched(value: Any) -> bool:
    return issubclass(type(value), Watched)


def state_of(proxy: Watched) -> tuple[Watcher, Any, bool]:
    state: tuple[Watcher, Any, bool] = object.__getattribute__(proxy, "_watched_state")
    # A frozen dataclass sets its fields through `object`, which leaves them on the proxy.
    while strays := object.__getattribute__(proxy, "__dict__"):
        object.__setattr__(state[1], *strays.popitem())
    return state


def unwrapped(value: Any) -> Any:
    return state_of(value)[1] if is_watched(value) else value


def opened(tree: Any) -> Any:
    """`tree` with each watched list or dict replaced by a plain one that holds stand-ins for its items."""

    def open_one(leaf: Any) -> Any:
        return opened(_contents(leaf)) if is_watched(leaf) and is_container(type(unwrapped(leaf))) else leaf

    return map_leaves(open_one, tree)


@cache
def _proxy_class(kind: type) -> type:
    """Python looks special methods up on the class, so a proxy's class has just those that the target's has."""

    def forwarded(name: str) -> Callable[..., Any]:
        def method(self: Watched, /, *args: Any, **kwargs: Any) -> Any:
            bound = getattr(self, name)
            return bound(*map(unwrapped, args)) if isinstance(bound, MethodWrapperType) else bound(*args, **kwargs)

        return method

    defined = {name for base in kind.__mro__ for name, method in vars(base).items() if method is not None}
    methods = {name: forwarded(name) for name in map("__{}__".format, _SPECIAL_METHODS) if name in defined}
    if kind is list:
        methods["__radd__"] = lambda self, other: other + _contents(self)
    if hasattr(kind, "__dataclass_fields__"):
        methods["__dataclass_fields__"] = kind.__dataclass_fields__
    return type(kind.__name__, (Watched,), methods)


def _container_method(proxy: Watched, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    watcher, target, _ = state_of(proxy)
    if name in _WRITERS or name in _READ_WRITERS:
        if name in _READ_WRITERS:
            _contents(proxy)
        result = getattr(target, name)(*watcher.lower(args), **watcher.lower(kwargs))
        return watcher.lift(result)
    if isinstance(target, Mapping) and name in ("__getitem__", "__contains__", "get"):
        key = watcher.lower(args[0])  # only this entry matters, and the others may change freely
        try:
            if name == "get" and key not in target:
                return args[1] if len(args) > 1 else kwargs.get("default")
            return watcher.lift(getattr(target, name)(key))
        finally:
            watcher.host.watch("{}.get({}, {})", target.get(key, MISSING), target, key, MISSING)
    return getattr(_contents(proxy), name)(*opened(args), **kwargs)


def _contents(proxy: Watched) -> Any:
    watcher, target, _ = state_of(proxy)
    watcher.host.watch("{}({}, {})", True, same_items, target, watcher.interned(items_of(target)))
    if isinstance(target, Mapping):
        return {key: watcher.lift(value) for key, value in target.items()}
    return copy.copy(target) if isinstance(target, set) else list(map(watcher.lift, target))


def _slots(target: Any) -> set[str]:
    return {name for base in type(target).__mro__ for name in vars(base).get("__slots__", ())}


def _is_settled(module: ModuleType) -> bool:
    """Nobody rebinds `np.exp` or `math.pi`, and guards on them would slow every call."""
    return module.__name__.partition(".")[0] in {*ARRAY_LIBRARIES, "math", "operator", "functools", "itertools"}
