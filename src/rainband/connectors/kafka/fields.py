"""Adds a message's key and timestamp to the fields of its value, and keeps tombstones."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from rainband.connectors.brokers import as_text
from rainband.connectors.kafka.fetcher import KafkaMessage
from rainband.connectors.kafka.registry.framing import schema_id_in
from rainband.core.errors import UsageError
from rainband.flow.source import DELETED, Reject
from rainband.flow.times import as_datetime

_CANONICAL_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,18}")
_INT64 = range(-(1 << 63), 1 << 63)


class FieldDecoder:
    """Decodes whole messages for the `key=` and `timestamp=` of `read_kafka`."""

    def __init__(
        self,
        decode_value: Callable[[bytes], Any],
        decode_framed_key: Callable[[bytes], Any] | None,
        key: str | None,
        timestamp: str | None,
        schema: Mapping[str, Any] | None,
    ) -> None:
        for option, name in {"key": key, "timestamp": timestamp}.items():
            if name is not None and not (isinstance(name, str) and name and name != DELETED):
                raise UsageError(f'{option} must name a field, such as "id", not {name!r}.')
        if key == timestamp:
            raise UsageError("key and timestamp must name different fields.")
        self._decode_value, self._key, self._timestamp = decode_value, key, timestamp
        self._decode_framed_key = decode_framed_key
        self._is_key_text = bool(key and schema and _is_text(schema.get(key)))

    def decode(self, messages: list[KafkaMessage], reject: Reject) -> list[dict[str, Any]]:
        records = []
        for message in messages:
            try:
                records.append(self._record(message))
            except Exception as error:
                reject(_dead_letter(message), f"{type(error).__name__}: {error}")
        return records

    def _record(self, message: KafkaMessage) -> dict[str, Any]:
        value = {} if message.value is None else self._decode_value(message.value)
        if not isinstance(value, dict):
            raise TypeError(f"the value must be an object, not {type(value).__name__}")
        record = dict(value)  # A user's function may return the same dict again.
        if self._key:
            record[self._key], record[DELETED] = self._key_of(message), message.value is None
        if self._timestamp:
            secs = message.time
            micros = None if secs is None else round(secs * 1000) * 1000
            record[self._timestamp] = None if micros is None else as_datetime(micros)
        return record

    def _key_of(self, message: KafkaMessage) -> Any:
        if message.key is None:
            raise ValueError("the message has no key")
        if self._decode_framed_key and schema_id_in(message.key):
            decoded = self._decode_framed_key(message.key)
            is_wrapped = isinstance(decoded, dict) and len(decoded) == 1
            return next(iter(decoded.values())) if is_wrapped else decoded
        # Different keys must stay different, and be written back as the same bytes.
        may_be_number = not self._is_key_text and _CANONICAL_INTEGER.fullmatch(message.key)
        if may_be_number and (number := int(message.key)) in _INT64:
            return number
        return message.key.decode()


def _is_text(dtype: Any) -> bool:
    # Polars is slow to import, but a schema has done so already.
    from rainband.flow.columns.widening import TEXT_TYPES

    return isinstance(dtype, TEXT_TYPES)


def _dead_letter(message: KafkaMessage) -> dict[str, Any]:
    key, value = as_text(message.key), as_text(message.value)
    topic, partition, offset = message[:3]
    return {"topic": topic, "partition": partition, "offset": offset, "key": key, "value": value}
