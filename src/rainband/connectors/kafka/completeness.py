"""Finds the wall-clock time up to which a table's topics have been read."""

import time
from collections.abc import Sequence

from rainband.connectors.kafka.client import KafkaAdmin, Partition, TopicMetadata, is_done
from rainband.connectors.kafka.merger import PartitionMerger


class CompletenessCheck:
    """Requests the end offsets, and tells when all that existed at that time has been taken."""

    def __init__(self, admin: KafkaAdmin, topics: Sequence[str], merger: PartitionMerger) -> None:
        self.requested_at = time.time()
        self._admin, self._merger = admin, merger
        self._topics_request = admin.request_topics(topics)
        self._ends_request = admin.request_offsets(merger.buffers, "latest")
        self._ends: dict[Partition, int] | None = None

    def poll(self) -> dict[str, TopicMetadata]:
        """Return the topics once, when the brokers answer. The check omits new partitions."""
        if self._ends or not (is_done(self._topics_request) and is_done(self._ends_request)):
            return {}
        self._ends = self._admin.offsets(self._ends_request)
        return self._admin.topics(self._topics_request)

    def has_passed(self) -> bool:
        """Return whether every partition's position has reached its end offset."""
        ends, buffers = self._ends, self._merger.unfinished
        return ends is not None and all(each.position >= ends[key] for key, each in buffers.items())
