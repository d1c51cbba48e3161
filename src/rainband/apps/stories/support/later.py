"""Lets other threads run kernels, while the calling one goes on with the Python objects."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_WORTH_A_THREAD_POSTS = 1024
"""A shorter page comes alone, as a feed's does, so the calling thread would only wait for it."""


class Later(Generic[T]):
    """A value that another thread may still be working out. Pickling waits for it."""

    def __init__(self, future: Future[T]) -> None:
        self.result = future.result

    def __reduce__(self) -> tuple[Any, ...]:
        return ready, (self.result(),)


def usual_threads(processes: int = 1) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if not cores or cores == 1:
        return 1
    # With a second thread, the busiest process can use the time that the others leave.
    return min(max(cores // processes, 2), 8)


def ready(value: T) -> Later[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return Later(future)


def start(job: Callable[[], T], threads: int, posts: int, *, queue: str = "") -> Later[T]:
    """The calling thread is not counted among several `threads`, since it often waits for them.

    A job waits only behind those of its own queue.
    """
    if threads == 1 or posts < _WORTH_A_THREAD_POSTS:
        return ready(job())
    return Later(_pool(threads, queue, os.getpid()).submit(job))


@cache
def _pool(threads: int, queue: str, process: int) -> ThreadPoolExecutor:
    """A forked process needs its own, since threads do not go with it."""
    return ThreadPoolExecutor(threads)
