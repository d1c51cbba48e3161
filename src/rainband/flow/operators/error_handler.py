"""Names the step whose code stopped the job."""

import logging
import math
import reprlib
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rainband.core.errors import ComponentError, RainbandError, UsageError
from rainband.core.runtime.failure import Failure
from rainband.core.settings import MAX_FAILURES_IN_A_ROW
from rainband.flow.json_data import as_json_data, exact_text
from rainband.flow.operators.rows import Rows
from rainband.flow.times import as_datetime
from rainband.state import plain
from rainband.state.plain import NotPlainError

log = logging.getLogger(__name__)

FAILED: Any = object()
"""Stands for the result of a record that went to the dead letters."""
_RETRY_DELAYS_SECS = (0.1, 0.4)
"""Before each retry of an error that may pass. Other errors are retried at once."""

_short_repr = reprlib.Repr()
_short_repr.maxstring = _short_repr.maxother = 200


class StepDeadLetter(NamedTuple):
    step: str
    record: Any
    error: str
    traceback: str = ""
    is_failure: bool = True
    """A late row is not one."""
    exact: str | None = None

    @classmethod
    def create(
        cls, step: str, record: object, error: str, lines: str = "", *, is_failure: bool = True
    ) -> "StepDeadLetter":
        data = as_json_data(record)
        return cls(step, data, error, lines, is_failure, exact_text(record, data))

    def as_row(self, time: int) -> dict[str, Any]:
        row = {"time": as_datetime(time).isoformat(), "step": self.step, "record": self.record}
        row |= {"error": self.error, "traceback": self.traceback}
        return row | {"exact": self.exact} if self.exact else row


@dataclass
class ErrorReport:
    """What the steps of one task have to report of a batch."""

    dead_letters: list[StepDeadLetter] = field(default_factory=list)
    successful_steps: set[str] = field(default_factory=set)
    failing_steps: set[str] = field(default_factory=set)
    """Those that failed on the last record that they took."""

    def take(self) -> "ErrorReport":
        taken = ErrorReport(self.dead_letters, self.successful_steps, self.failing_steps)
        self.dead_letters, self.successful_steps, self.failing_steps = [], set(), set()
        return taken


def retry_delay_secs(error: Exception, tries: int) -> float | None:
    """Seconds to wait, or None if the record has had its tries."""
    if tries > len(_RETRY_DELAYS_SECS):
        return None
    return _RETRY_DELAYS_SECS[tries - 1] if isinstance(error, OSError) else 0


class ErrorHandler:
    """For one step in one task. It raises `ComponentError` after `limit` failures in a row."""

    def __init__(
        self, step: str, label: str, error_report: ErrorReport, limit: float = math.inf
    ) -> None:
        self.limit = limit
        self._step, self._label, self._error_report = step, label, error_report
        self._consecutive_failures = 0
        self._reported_sites: set[object] = set()

    def apply(self, function: Callable[[Any], Any], rows: Rows) -> tuple[Rows, list[Any]]:
        """Return the rows on which the function succeeds, and its results."""
        records, results, has_failed = rows.values, list[Any](), False
        remaining = iter(records)
        while (done := len(results)) < len(records):
            with suppress(Exception):  # The results so far stay, and `remaining` goes on after it.
                results.extend(map(function, remaining))
            if len(results) > done:
                self.succeeded()
            if len(results) < len(records):
                has_failed = True
                results.append(self._retry(function, records[len(results)]))
        return without_failed(rows, results) if has_failed else (rows, results)

    def fold(
        self,
        states: dict[Any, Any],
        rows: Rows,
        start: Callable[[], Any],
        add: Callable[[Any, int], Any],
    ) -> list[Any]:
        """Add the record at each position to its key's state. Return the keys that took any.

        `add` may have changed the state in place before it raised. So the key returns to a
        snapshot, and takes its good records again.
        """
        positions_by_key = defaultdict(list)
        for position, key in enumerate(rows.keys or ()):
            positions_by_key[key].append(position)
        errors: dict[int, Failure] = {}
        changed = []
        for key, positions in positions_by_key.items():
            failures, is_new = len(errors), key not in states
            state = start() if is_new else states[key]
            state = self._fold_one(
                state, start if is_new else plain.snapshot(state), positions, add, errors
            )
            if len(errors) - failures < len(positions):
                changed.append(key)
            elif is_new:
                continue
            states[key] = state
        self.record_outcomes(rows.values, errors)
        return changed

    def record_outcomes(self, records: Sequence[Any], errors: dict[int, Failure]) -> None:
        """Account, in their order, for records that were taken in another."""
        previous = -1
        for position in [*sorted(errors), len(records)]:
            if position > previous + 1:
                self.succeeded()
            if position in errors:
                self.failed(records[position], errors[position])
            previous = position

    def succeeded(self) -> None:
        self._consecutive_failures = 0
        self._error_report.successful_steps.add(self._step)
        self._error_report.failing_steps.discard(self._step)

    def failed(self, record: object, failure: Failure) -> None:
        self._write(record, failure.summary, failure.user_lines, failure.site)
        self._count(record, failure.summary, failure.user_lines)

    def reject(self, record: object, reason: str) -> None:
        """For what a source could not decode."""
        self._write(record, reason, "", None)
        self._count(record, reason, "")

    def divert(self, record: object, reason: str) -> None:
        """For a record that has nowhere to go, though nothing failed."""
        self._write(record, reason, "", None, is_failure=False)

    def _retry(self, function: Callable[[Any], Any], record: Any) -> Any:
        tries = 1
        while True:
            try:
                result = function(record)
            except Exception as error:
                if (pause := retry_delay_secs(error, tries := tries + 1)) is None:
                    self.failed(record, Failure.raised(error))
                    return FAILED
                if pause:
                    time.sleep(pause)
            else:
                self.succeeded()
                return result

    def _fold_one(
        self,
        state: Any,
        restore: Callable[[], Any],
        positions: list[int],
        add: Callable[[Any, int], Any],
        errors: dict[int, Failure],
    ) -> Any:
        begin, end, tries = 0, len(positions), Counter[int]()
        while begin < len(positions):
            index = position = -1
            try:
                for index in range(begin, end):
                    if (position := positions[index]) not in errors:
                        state = add(state, position)
            except Exception as error:
                tries[position] += 1
                pause = retry_delay_secs(error, tries[position]) if len(errors) < self.limit else 0
                if pause:
                    time.sleep(pause)
                else:
                    errors[position] = Failure.raised(error)
                    error.__traceback__ = None  # Its frames hold the spoiled state.
                state, end = restore(), index + 1  # Once it is past this one, take a snapshot.
            else:
                begin, end = end, len(positions)
                if begin < end:
                    restore = plain.snapshot(state)
        return state

    def _write(
        self, record: object, error: str, lines: str, site: object, *, is_failure: bool = True
    ) -> None:
        dead_letter = StepDeadLetter.create(self._step, record, error, lines, is_failure=is_failure)
        self._error_report.dead_letters.append(dead_letter)
        if site not in self._reported_sites:
            self._reported_sites.add(site)
            log.warning("%s", self._describe(record, error, lines))

    def _count(self, record: object, error: str, lines: str) -> None:
        self._consecutive_failures += 1
        self._error_report.failing_steps.add(self._step)
        if self._consecutive_failures >= self.limit:
            raise ComponentError(
                f"{self._consecutive_failures:,} failures in a row: this looks like an outage or a "
                f"mistake. If the records really are bad, raise {MAX_FAILURES_IN_A_ROW}.\n"
                + self._describe(record, error, lines)
            )

    def _describe(self, record: object, error: str, lines: str) -> str:
        try:
            shown = _short_repr.repr(record)
        except ValueError:  # It has an integer that is too long.
            shown = _short_repr.repr(as_json_data(record))
        return f"{self._label}: {error}\n  on the record {shown}\n{lines}".rstrip()


def without_failed(rows: Rows, results: list[Any]) -> tuple[Rows, list[Any]]:
    flags = [result is not FAILED for result in results]
    return rows.where(flags), [result for result in results if result is not FAILED]


@contextmanager
def attribute_errors(step: object) -> Iterator[None]:
    try:
        yield
    except NotPlainError as error:
        raise UsageError(f"{step}: {error}") from None
    except RainbandError:
        raise
    except (Exception, SystemExit) as error:
        raise ComponentError(Failure.raised(error).describe(str(step))) from error
