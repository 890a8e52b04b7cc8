"""Awaiting work in asyncio, with no thread held up meanwhile."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Protocol, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Waitable(Protocol[T_co]):
    def wait(self) -> T_co: ...


class Pending(Waitable[T_co], Protocol[T_co]):
    def is_done(self) -> bool: ...
    def _when_done(self, callback: Callable[[], object], /) -> object:
        """Have `callback` called on another thread, unless the result is dropped first."""


async def _end_of(pending: Pending[object]) -> None:
    """Return once `pending.wait` would not block. Cancelling this leaves the work alone."""
    if pending.is_done():
        return
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def notify() -> None:
        # The loop may have been closed since.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(ended.set)

    _watch = pending._when_done(notify)
    await ended.wait()


async def outcome(pending: Pending[T_co]) -> T_co:
    await _end_of(pending)
    return pending.wait()


async def wait_for_all(unfinished: Callable[[], Pending[None] | None], scope: Waitable[None]) -> None:
    """Await a queue's or runtime's work, including what is submitted meanwhile, for which `wait` would block."""
    while (work := unfinished()) is not None:
        await _end_of(work)
    scope.wait()
