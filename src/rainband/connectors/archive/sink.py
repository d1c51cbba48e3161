"""Three ways to tell what an archive lacks: by number, by position, and by Kafka's offsets."""

from typing import Any

from rainband.connectors.archive import messages, records
from rainband.connectors.archive.folder import Archive
from rainband.connectors.archive.journal import Entry
from rainband.connectors.archive.source import Replay, origin_of
from rainband.connectors.archive.writer import ArchiveWriter
from rainband.connectors.kafka import KafkaSource
from rainband.core.errors import RainbandError, UsageError
from rainband.core.places import PathOrUrl
from rainband.flow.sink import Sink
from rainband.flow.source import Passage, Source
from rainband.flow.times import SECOND, Duration, length_of


def write_archive(path: PathOrUrl, *, file_every: Duration = "10m") -> Sink[Any]:
    """Keep each record once and in order, as Parquet files in a folder for each day.

    Given a source's own stream, it also keeps what could not be decoded, and the source's
    position, so that `read_archive(path, then=source)` can go on from its end.

    Args:
        path: A folder, on this machine or on HDFS.
        file_every: How long rows wait in the archive's journal before they become a file.
    """
    return _Records(Archive(path), length_of(file_every, "file_every") / SECOND)


class _Records(ArchiveWriter):
    """It knows a repeat only by its rows' numbers, so the archive belongs to one state."""

    kind = "archive"

    def tapping(self, source: Source[Any]) -> Sink[Passage] | None:
        is_replayed = False
        if isinstance(source, Replay):
            if source.live is None or source.archive.path.resolve() != self._archive.path.resolve():
                return None
            source, is_replayed = source.live, True
        if isinstance(source, KafkaSource):
            return _Messages(self._archive, self._file_secs, source, is_replayed=is_replayed)
        if source.can_rewind:
            return _Passages(self._archive, self._file_secs, source, is_replayed=is_replayed)
        return None

    def prepare(self, row: Any) -> Any:
        return records.as_row(row)

    def _check_joining(self) -> None:
        raise self._foreign()

    def _news(self, head: Entry, rows: list[Any]) -> tuple[Any, Any]:
        if head.total and head.writer[0] != self._writer:
            raise self._foreign()
        return records.as_frame(rows), None

    def _foreign(self) -> RainbandError:
        return UsageError(
            f"{self._archive} was written from another state, so records could be doubled: "
            "use that state, or write to another folder."
        )


class _Passages(ArchiveWriter):
    """Positions mean nothing to it, so a passage must begin just where the archive ends."""

    kind = "archive of a source"

    def __init__(
        self, archive: Archive, file_secs: float, source: Source[Any], *, is_replayed: bool
    ) -> None:
        super().__init__(archive, file_secs)
        self._source, self._is_replayed = source, is_replayed
        self._source_kind = origin_of(source)

    def prepare(self, row: Passage) -> Any:
        rows: list[records.Row] = []
        if row.records is not None:
            decoded = self._source.decode(
                row.records, lambda *bad: rows.append(records.as_row(*bad))
            )
            rows += map(
                records.as_row, decoded.to_dicts() if hasattr(decoded, "to_dicts") else decoded
            )
        return row.before, row.after, _with_silence(rows, row.silence)

    def _check_joining(self) -> None:
        if not self._is_replayed:
            raise UsageError(
                f"{self._archive} was written from another state, so records could be doubled: "
                "read it first, with read_archive(path, then=source), or write to another folder."
            )

    def _news(self, head: Entry, rows: list[Any]) -> tuple[Any, Any]:
        before, after = rows[0][0], rows[-1][1]
        if head.total and before != head.position:
            raise RainbandError(
                f"{self._archive} does not end where this job has got to, as when another job "
                "writes to it too: let only one do so, or write to another folder."
            )
        return records.as_frame([row for *_, own in rows for row in own]), after


class _Messages(_Passages):
    _has_messages = True
    _source: KafkaSource[Any]

    def prepare(self, row: Passage) -> Any:
        if row.records and not row.originals:
            raise UsageError("To be archived, a KafkaSource's chunks must keep their `originals`.")
        rows = list(map(messages.as_row, row.originals or ()))
        return row.before or {}, row.after, _with_silence(rows, row.silence)

    def _check_joining(self) -> None:
        pass

    def _news(self, head: Entry, rows: list[Any]) -> tuple[Any, Any]:
        news, position = [], head.position or {}
        may_skip = self._source.subscription.if_lost == "skip"
        for passage in rows:
            try:
                unseen, position = messages.unseen(position, *passage, may_skip=may_skip)
            except messages.GapError as gap:
                raise RainbandError(
                    f"{self._archive} cannot go on from here, since {gap}: write to another folder."
                ) from None
            news += unseen
        return messages.as_frame(news), position


def _with_silence(rows: list[Any], silence: int) -> list[Any]:
    """It is the last column of the row that ended it."""
    return [(*rows[0][:-1], silence), *rows[1:]] if silence and rows else rows
