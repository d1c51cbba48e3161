"""The operator that awaits a function on many records at once."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from rainband.core.runtime.failure import Failure
from rainband.flow.operators.base import BatchContext, Stateless
from rainband.flow.operators.error_handler import FAILED, retry_delay_secs, without_failed
from rainband.flow.operators.rows import Rows


@dataclass
class MapAsync(Stateless):
    function: Callable[[Any], Awaitable[Any]]
    concurrency: int
    timeout_secs: float
    needs_whole_batches = True

    def __post_init__(self) -> None:
        self.min_batch_size = 2 * self.concurrency

    keeps_times = True

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        results, errors = [FAILED] * len(rows), dict[int, Failure]()
        work = asyncio.run_coroutine_threadsafe(self._work(rows.values, results, errors), _loop())
        try:
            work.result()
        finally:
            work.cancel()
        self.error_handler.record_outcomes(rows.values, errors)
        rows, results = without_failed(rows, results)
        return rows.with_values(results)

    async def _work(
        self, records: list[Any], results: list[Any], errors: dict[int, Failure]
    ) -> None:
        waiting, consecutive_failures, limit = enumerate(records), 0, self.error_handler.limit

        async def worker() -> None:
            nonlocal consecutive_failures
            for position, record in waiting:
                try:
                    results[position], consecutive_failures = await self._call(record), 0
                except Exception as error:
                    errors[position], consecutive_failures = (
                        Failure.raised(error),
                        consecutive_failures + 1,
                    )
                    # Stop early only if adjacent records failed, as then the job is sure to stop.
                    if consecutive_failures >= limit and all(
                        position - n in errors for n in range(int(limit))
                    ):
                        return

        await asyncio.gather(*(worker() for _ in range(min(self.concurrency, len(records)))))

    async def _call(self, record: Any) -> Any:
        tries = 0
        while True:
            try:
                return await self._call_once(record)
            except Exception as error:
                if (delay := retry_delay_secs(error, tries := tries + 1)) is None:
                    raise
                await asyncio.sleep(delay)

    async def _call_once(self, record: Any) -> Any:
        try:
            async with asyncio.timeout(self.timeout_secs) as deadline:
                return await self.function(record)
        except TimeoutError as error:
            if deadline.expired():
                raise TimeoutError(f"the call exceeded timeout={self.timeout_secs:g} s") from error
            raise


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """Return the process's event loop.

    There is only one, so that clients outlive a batch. It has its own thread, because a notebook
    already runs a loop on the main thread.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
