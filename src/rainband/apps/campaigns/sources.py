"""Sources of impressions. Their records are dicts of cookie, campaign, product, click and time."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import polars as pl

from rainband.apps.campaigns.columns import Columns
from rainband.apps.campaigns.formats import ImpressionFormat
from rainband.apps.campaigns.records import fields_of_message, frame_of_text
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
        rows = decode_each(records, partial(fields_of_message, self.columns), reject)
        saved = frame_of_text(rows, self.columns.roles)
        return as_impressions(saved, self.columns, "Kafka", reject)
