"""Waiting for Numba, as a command does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from numba.core import event

from heptad.shared.budgets import deferred_interrupts


@contextmanager
def on_first_compile(action: Callable[[], None]) -> Iterator[None]:
    """Call `action` if Numba begins to compile within the block. Loading from its cache does not count.

    Ctrl-C waits for the next function or the end of the block, since LLVM's callbacks would swallow it.
    """
    waiting = [action]

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            if asked.is_set():
                raise KeyboardInterrupt
            if waiting:
                waiting.pop()()

        def on_end(self, _: object) -> None:
            pass

    with deferred_interrupts() as asked, event.install_listener("numba:compile", Listener()):
        yield
    if asked.is_set():
        raise KeyboardInterrupt
