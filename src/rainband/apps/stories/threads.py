"""Lets other threads run kernels, while the calling one goes on with the Python objects."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MIN_POSTS_FOR_THREAD = 1024
"""A shorter page comes alone, as a feed's does, so the calling thread would only wait for it."""


class Deferred(Generic[T]):
    """A value that another thread may still be working out. Pickling waits for it."""

    def __init__(self, future: Future[T]) -> None:
        self.result = future.result

    def __reduce__(self) -> tuple[Any, ...]:
        return completed, (self.result(),)


def default_threads(processes: int = 1) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if not cores or cores == 1:
        return 1
    # With a second thread, the busiest process can use the time that the others leave.
    return min(max(cores // processes, 2), 8)


def completed(value: T) -> Deferred[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return Deferred(future)


def submit(job: Callable[[], T], threads: int, posts: int, *, queue: str = "") -> Deferred[T]:
    """The calling thread is not counted among several `threads`, since it often waits for them.

    A job waits only behind those of its own queue.
    """
    if threads == 1 or posts < _MIN_POSTS_FOR_THREAD:
        return completed(job())
    return Deferred(_pool(threads, queue, os.getpid()).submit(job))


@cache
def _pool(threads: int, queue: str, process: int) -> ThreadPoolExecutor:
    """A forked process needs its own, since threads do not go with it."""
    return ThreadPoolExecutor(threads)
