"""A table of bounded size."""

from collections import OrderedDict
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(OrderedDict[Key, Value]):
    """Forgets its oldest entries. Reading costs what it does in a dict, and threads need no lock."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def keep(self, key: Key, value: Value) -> Value:
        self[key] = value
        if len(self) > self._capacity:
            self.popitem(last=False)
        return value
