"""Event loops for synchronous callers, whose own thread may already be running one."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast
from weakref import WeakSet

T = TypeVar("T")


def call_with_runner(function: Callable[[asyncio.Runner], None]) -> None:
    """Call `function` with a runner for its coroutines. Ctrl-C raises `KeyboardInterrupt`.

    Event loops cannot be nested, so under a running one (as in Jupyter) `function` is called on
    another thread, and Ctrl-C cancels its current or next coroutine.
    """
    loop = asyncio.new_event_loop()

    def call_function() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            function(runner)

    if not _is_loop_running():
        with _defer_sigterm(loop):
            return call_function()
    with ThreadPoolExecutor(1) as executor:
        try:
            return executor.submit(call_function).result()
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # The loop is already closed.
                loop.call_soon_threadsafe(_cancel_tasks)
            raise


class EventLoopThread:
    """An event loop on a background thread."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._is_closing = asyncio.Event()
        self._tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._thread = threading.Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(self._track_task(coroutine), self._loop)

    def close(self, timeout_seconds: float | None = None) -> None:
        """Cancel the loop's tasks and wait for them to end."""
        with suppress(RuntimeError):  # The loop is already closed.
            self._loop.call_soon_threadsafe(self._is_closing.set)
        self._thread.join(timeout_seconds)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._wait_for_close())

    async def _track_task(self, coroutine: Coroutine[Any, Any, T]) -> T:
        self._tasks.add(cast(asyncio.Task[T], asyncio.current_task()))
        return await coroutine

    async def _wait_for_close(self) -> None:
        """The submitted coroutines end first, since their cleanup may need other tasks."""
        await self._is_closing.wait()
        for task in (tasks := list(self._tasks)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def _defer_sigterm(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """If SIGTERM raises `KeyboardInterrupt`, make it do so between two callbacks of `loop`.

    Inside the loop's own code it could lose a task's wakeup. `Runner` guards only against SIGINT.
    """

    def handle_signal(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # A second one is not deferred.
        if not loop.is_running():
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(signal.raise_signal, signal.SIGTERM)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _cancel_tasks() -> None:
    for task in asyncio.all_tasks():
        task.cancel()
