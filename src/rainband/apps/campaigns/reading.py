"""Sources of impressions. Their records are dicts of cookie, campaign, product, click and time."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
import polars as pl

from rainband.apps.campaigns.columns import POSITIONAL, Columns
from rainband.apps.campaigns.files import ImpressionFormat, known_order
from rainband.apps.campaigns.records import fields_of, frame_of_text, split_fields
from rainband.apps.campaigns.values import as_impressions
from rainband.connectors import KafkaSource, Source
from rainband.connectors.brokers import decode_each
from rainband.connectors.files.reading.source import FileSource
from rainband.core.places import PathOrUrl
from rainband.flow.source import Reject

Impression = dict[str, Any]


def read_impressions(
    *paths: PathOrUrl,
    columns: Columns | None = None,
    follow: bool = False,
    encoding: str = "utf-8",
) -> Source[Impression]:
    """Each file's content tells its format."""
    return FileSource(
        paths, ImpressionFormat(columns or Columns()), follow=follow, encoding=encoding
    )


def read_kafka_impressions(
    brokers: str,
    *topics: str,
    columns: Columns | None = None,
    follow: bool = True,
    config: Mapping[str, Any] | None = None,
) -> Source[Impression]:
    """Each message is a JSON object, or four fields with spaces or commas between them."""
    source = _Messages(brokers, *topics, decode="bytes", follow=follow, config=config)
    source.columns = columns or Columns()
    return source


class _Messages(KafkaSource[Impression]):
    columns: Columns

    def decode(self, records: Any, reject: Reject) -> pl.DataFrame:
        saved = frame_of_text(decode_each(records, self._fields, reject), self.columns.roles)
        return as_impressions(
            saved, "Kafka", reject, partial(known_order, self.columns.day_first, "Kafka")
        )

    def _fields(self, value: bytes) -> list[str]:
        if value.lstrip().startswith(b"{"):
            return fields_of(msgspec.json.decode(value), self.columns, "A message")
        line = value.decode()
        fields = split_fields(line, " ") or split_fields(line, ",")
        if fields is None or self.columns.is_timed:
            wanted = "with a time" if self.columns.is_timed else f"or {' '.join(POSITIONAL)}"
            raise ValueError(f"expected a JSON object {wanted}")
        return fields
