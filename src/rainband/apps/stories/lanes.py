"""Shares the detector's kernels out among threads.

The calling thread keeps all the work on Python objects: passing those between cores is slow.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from concurrent.futures import ThreadPoolExecutor as Pool
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")


@contextmanager
def lanes(threads: int) -> Iterator[tuple[Executor, Executor, Executor]]:
    """Executors for three stages, of which the first and the last keep their jobs in order."""
    if threads == 1:
        yield _AtOnce(), _AtOnce(), _AtOnce()
        return
    with Pool(1) as first, Pool(threads - 1) as middle, Pool(1) as last:
        yield first, middle, last


class _AtOnce(Executor):
    def submit(self, job: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        done: Future[T] = Future()
        done.set_result(job(*args, **kwargs))
        return done
