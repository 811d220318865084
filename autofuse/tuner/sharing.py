"""How concurrent searches share a device: its time, and on a CPU its cores."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator


class SharedClock:
    """Divides wall time among the searches on one device, so that running them together takes no budget from any."""

    def __init__(self, wall: Callable[[], float] = time.monotonic) -> None:
        self._wall = wall
        self._seconds, self._read_at = 0.0, wall()
        self._users = self._pauses = 0

    def now(self) -> float:
        elapsed, self._read_at = self._wall() - self._read_at, self._wall()
        if self._users and not self._pauses:
            self._seconds += elapsed / self._users
        return self._seconds

    @contextlib.contextmanager
    def shared(self) -> Iterator[Callable[[], float]]:
        """Yields a function that tells how many seconds have fallen to this user."""
        start = self.now()
        self._users += 1
        try:
            yield lambda: self.now() - start
        finally:
            self.now()
            self._users -= 1

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.now()
        self._pauses += 1
        try:
            yield
        finally:
            self.now()
            self._pauses -= 1


class Cores:
    """Lets `count` compilations run at once. Timing on these same cores waits until they are idle, and goes first."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._slots = asyncio.Semaphore(count)
        self._compiling = self._timing = 0
        self._none_compile, self._none_time = asyncio.Event(), asyncio.Event()
        self._none_compile.set()

    @contextlib.asynccontextmanager
    async def for_compiling(self) -> AsyncIterator[None]:
        async with self._slots:
            while self._timing:
                await self._none_time.wait()
            self._compiling += 1
            self._none_compile.clear()
            try:
                yield
            finally:
                self._compiling -= 1
                if not self._compiling:
                    self._none_compile.set()

    @contextlib.asynccontextmanager
    async def for_timing(self) -> AsyncIterator[None]:
        self._timing += 1
        self._none_time.clear()
        try:
            await self._none_compile.wait()
            yield
        finally:
            self._timing -= 1
            if not self._timing:
                self._none_time.set()
