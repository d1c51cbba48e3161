"""The stateless operators: map, filter and key_by, by record or by batch."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

from rainband.core.runtime.failure import Failure
from rainband.flow.operators.base import BatchContext, Stateless, UsedColumns
from rainband.flow.operators.by_key import grouped
from rainband.flow.operators.error_handler import FAILED, retry_delay_secs, without_failed
from rainband.flow.operators.keys import are_simple_keys, normalized_key
from rainband.flow.operators.rows import NO_POSITION, Rows


@dataclass
class Map(Stateless):
    function: Callable[[Any], Any]
    keeps_times = True

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows, results = self.error_handler.apply(self.function, rows)
        return rows.with_values(results)


class MapAroundRecord(Map):
    """Wraps each record with a routing decision, or unwraps it."""

    only_routes = True

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows, results = self.error_handler.apply(self.function, rows)
        return replace(rows, values=results)


@dataclass
class Filter(Stateless):
    keep: Callable[[Any], object]
    only_routes = keeps_times = True

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows, flags = self.error_handler.apply(self.keep, rows)
        return rows.where(flags)


@dataclass
class FlatMap(Stateless):
    function: Callable[[Any], Iterable[Any]]
    keeps_times = True

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        function = self.function
        # A generator raises only when it is read, so it too is read under the error handler.
        rows, children = self.error_handler.apply(
            lambda record: result if type(result := function(record)) is list else as_list(result),
            rows,
        )
        return rows.expand(children)


@dataclass
class KeyBy(Stateless):
    key_of: Callable[[Any], Any]
    only_routes = keeps_times = True

    def __post_init__(self) -> None:
        self._is_identity = _is_identity(self.key_of)

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if self._is_identity:
            keys = rows.values
        else:
            rows, keys = self.error_handler.apply(self.key_of, rows)
        if not are_simple_keys(keys):
            errors: dict[int, Failure] = {}
            keys = list(keys)
            for at, key in enumerate(keys):
                try:
                    keys[at] = normalized_key(key)
                except (TypeError, ValueError) as error:
                    keys[at], errors[at] = FAILED, Failure(error, ())
            self.error_handler.record_outcomes(rows.values, errors)
            rows, keys = without_failed(rows, keys)
        return replace(rows, keys=keys)


class MergeStreams(Stateless):
    """Does nothing, since the runtime has already gathered every step's inputs."""

    accepts_dataframes = only_routes = keeps_times = True

    def input_columns(self, used: UsedColumns) -> UsedColumns:
        return used

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        return rows


def as_list(records: Iterable[Any]) -> list[Any]:
    if isinstance(records, str | bytes | dict) or not isinstance(records, Iterable):
        raise TypeError(f"the function must return a list of records, not {type(records).__name__}")
    return list(records)


# Fingerprinted: changing its name, code or docstring changes the digests in saved states.
def frozen(record: Any) -> Any:
    """The record as a key, even if it has dicts and lists in it."""
    if isinstance(record, dict):
        return tuple((name, frozen(record[name])) for name in sorted(record))
    return tuple(map(frozen, record)) if isinstance(record, list | tuple) else record


def _is_identity(function: object) -> bool:
    """Detect `lambda word: word`, the commonest key. Calling it takes a fifth of a word count."""
    return isinstance(function, FunctionType) and _code_signature(function) == _code_signature(
        lambda value: value
    )


def _code_signature(function: Any) -> tuple[bytes, int, int]:
    return function.__code__.co_code, function.__code__.co_argcount, function.__code__.co_nlocals


@dataclass
class MapBatch(Stateless):
    """Calls a function on a whole batch. If it raises, the batch is bisected to the bad record."""

    function: Callable[[Any], Any]
    needs_whole_batches = True

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if rows.positions is None or not batch.source_records:
            return self._apply(rows)
        if isinstance(numbers := batch.source_records.split_numbers, int):
            return self._apply(rows)
        # A result must count for the watermark of its own split, so no call mixes splits.
        splits = [numbers[at] if at != NO_POSITION else at for at in list(rows.positions)]
        groups = grouped(splits, range(len(rows))).values()
        results = Rows.gather([self._apply(rows.at(group)) for group in groups])
        if results.sequence_numbers is not None or not len(results):
            return results
        return results.at(sorted(range(len(results)), key=list(results.positions).__getitem__))

    def _apply(self, rows: Rows) -> Rows:
        tries = 0
        while len(rows):
            try:
                results = self._call(rows.values)
            except Exception as error:
                if len(rows) > 1:
                    break
                if (delay := retry_delay_secs(error, tries := tries + 1)) is None:
                    self.error_handler.failed(rows.as_records().values[0], Failure.raised(error))
                    return Rows([])
                time.sleep(delay)
            else:
                self.error_handler.succeeded()
                return rows.replaced_by(results)
        else:
            return Rows([])
        halves = range(len(rows) // 2), range(len(rows) // 2, len(rows))
        return Rows.gather([self._apply(rows.at(half)) for half in halves])

    def _call(self, values: Any) -> Rows:
        return Rows(as_list(self.function(list(values))))
