"""Finds in an archive the messages that Kafka deleted before a job had read them."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from rainband.connectors.archive.folder import Archive
from rainband.connectors.kafka.admin import Partition
from rainband.connectors.kafka.reader import Position


class Rescue:
    """It takes a job from its position to the archive's, in the partitions where it is behind."""

    def __init__(self, archive: Archive, position: Position) -> None:
        self._archive, self._head, self.position = archive, archive.head(), position
        self._starts: dict[Partition, int] = {}
        self._ends: dict[Partition, int] = {}
        held: Position = (self._head.has_messages and self._head.position) or {}
        for topic in held.keys() & position.keys():
            (topic_id, starts), (held_id, ends) = position[topic], held[topic]
            for number, end in enumerate(ends if topic_id == held_id else ()):
                if end > (start := starts[number] if number < len(starts) else 0):
                    self._starts[topic, number], self._ends[topic, number] = start, end

    def first_row(self) -> int | None:
        """One from which the archive has all that the job lacks. None if it cannot help."""
        unproved = set(self._starts)
        for run in self._archive.runs_backward(self._head) if unproved else ():
            rows = self._with_starts(self._archive.frame_of(run))
            early = rows.filter(rows["offset"] <= rows["start"])
            unproved -= set(early.select("topic", "partition").unique().rows())
            if not unproved:
                return run.first
        return None

    def frames(self, first_row: int) -> Iterator[Any]:
        """The rows that the job lacks."""
        for run in self._archive.runs(first_row, self._head):
            rows = self._with_starts(self._archive.frame_of(run))
            yield rows.filter(rows["offset"] >= rows["start"])

    def move_past(self, rows: Any) -> Position:
        places = rows.select("topic", "partition", "offset").rows()
        return self._move({(topic, number): offset + 1 for topic, number, offset in places})

    def move_to_end(self) -> Position:
        return self._move(self._ends)

    def _with_starts(self, frame: Any) -> Any:
        pl = import_module("polars")
        schema = {"topic": pl.String, "partition": pl.Int32, "start": pl.Int64}
        starts = pl.DataFrame([(*it, at) for it, at in self._starts.items()], schema, orient="row")
        return frame.join(starts, ["topic", "partition"], maintain_order="left")

    def _move(self, offsets: dict[Partition, int]) -> Position:
        self.position = {name: (it, list(at)) for name, (it, at) in self.position.items()}
        for (topic, number), offset in offsets.items():
            own = self.position[topic][1]
            own += [0] * (number + 1 - len(own))
            own[number] = max(own[number], offset)
        return self.position
