"""Kafka's messages as rows, and which of them an archive lacks.

Offsets tell each message apart, so any number of jobs can feed one archive from the same topics.
"""

from importlib import import_module
from typing import Any

from rainband.connectors.kafka import KafkaMessage
from rainband.connectors.kafka.source import Position

Row = tuple[Any, ...]
"""It begins with the topic, the partition and the offset, and ends with the silence."""

_MAX_TIME_MS = 2**63 - 1


class OffsetGapError(Exception):
    """The messages do not follow on from the archive's."""


def as_row(message: KafkaMessage) -> Row:
    topic, partition, offset, time, key, value, headers = message
    try:
        text, value = None if value is None else value.decode(), None
    except UnicodeDecodeError:
        text = None
    time_ms = None if time is None else min(round(time * 1000), _MAX_TIME_MS)
    named = [{"name": name, "value": content} for name, content in headers] if headers else None
    return topic, partition, offset, time_ms, key, text, value, named, None


def as_df(rows: list[Row]) -> Any:
    pl = import_module("polars")
    schema = {
        "topic": pl.String,
        "partition": pl.Int32,
        "offset": pl.Int64,
        "time": pl.Int64,
        "key": pl.Binary,
        "value": pl.String,
        "bytes": pl.Binary,
        "headers": pl.List(pl.Struct({"name": pl.String, "value": pl.Binary})),
        "silence": pl.Int64,
    }
    frame = pl.DataFrame(rows, schema, orient="row")
    return frame.with_columns(pl.col("time").cast(pl.Datetime("ms", "UTC")))


def messages_in(frame: Any) -> list[KafkaMessage]:
    pl = import_module("polars")
    value = pl.coalesce("bytes", pl.col("value").cast(pl.Binary))
    time_ms = pl.col("time").cast(pl.Int64)
    rows = frame.select("topic", "partition", "offset", time_ms, "key", value, "headers").rows()
    return [
        KafkaMessage(
            topic,
            partition,
            offset,
            None if time_ms is None else time_ms / 1000,
            key,
            value,
            [(each["name"], each["value"]) for each in headers or ()],
        )
        for topic, partition, offset, time_ms, key, value, headers in rows
    ]


def deduplicate(
    held: Position, before: Position, after: Position, rows: list[Row], *, may_skip: bool
) -> tuple[list[Row], Position]:
    """Which of the rows between two positions an archive lacks, and its position with them."""
    floors: dict[tuple[str, int], int] = {}
    position = dict(held)
    for topic, (topic_id, ends) in after.items():
        held_id, offsets = held.get(topic, (topic_id, []))
        before_id, starts = before.get(topic, (None, []))
        if held_id != topic_id:
            if before_id != held_id:  # Otherwise the job saw it happen, and was told to go on.
                raise OffsetGapError(f"its topic {topic} is another of the same name")
            offsets = []
        merged = []
        for number, end in enumerate(ends):
            if before_id == topic_id and number < len(starts):
                start = starts[number]
            else:
                start = next((row[2] for row in rows if row[:2] == (topic, number)), end)
            floor = offsets[number] if number < len(offsets) else start
            if end < start:  # Kafka has lost its latest messages, and uses their offsets again.
                floor = end
            elif start > floor and not may_skip:
                raise OffsetGapError(
                    f"offsets {floor} to {start - 1} of partition {number} of {topic} "
                    "would be missing"
                )
            floors[topic, number] = floor
            merged.append(max(floor, end))
        position[topic] = topic_id, merged + offsets[len(ends) :]
    return [row for row in rows if row[2] >= floors[row[:2]]], position
