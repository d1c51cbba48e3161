"""One reading of some topics: where it begins, and how it meets changes, losses and outages."""

import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from rainband.connectors.brokers import IfLost, Outage, Start, report_loss
from rainband.connectors.kafka.admin import Admin, NoAnswerError, Partition, Question, Topic
from rainband.connectors.kafka.fetcher import Fetcher, KafkaMessage, OutOfRangeError
from rainband.connectors.kafka.merge import Lane, Merge
from rainband.connectors.kafka.settings import Settings
from rainband.connectors.lag import lag_of
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading

T = TypeVar("T")
Waiting = Generator[Chunk, None, T]
"""Yields empty chunks until it has its result."""

Position = dict[str, tuple[str, list[int]]]
"""For each topic, its id and the next offset of each partition."""

_WAIT_SECS, _CHECK_SECS, _OVERDUE_SECS, _BLOCKED_SECS = 0.25, 1.0, 1.5, 3.0


@dataclass
class Subscription:
    """What to read, and what one reading leaves for the next."""

    settings: Settings
    topics: Sequence[str]
    start: Start
    follow: bool
    if_lost: IfLost
    is_whole: bool
    has_answered: bool = False
    """Until they have, brokers that cannot be reached are taken for a wrong address."""
    latest: Position | None = None
    """Where "latest" was, for a rollback that comes before the first checkpoint."""
    gaps: int = 0
    """How often it has gone on after a loss."""

    def records_of(self, messages: list[KafkaMessage]) -> list[Any]:
        """What a chunk would have of these."""
        wanted = [each for each in messages if each.topic in self.topics]
        return wanted if self.is_whole else [it.value for it in wanted if it.value is not None]


class Reader:
    def __init__(self, subscription: Subscription, reading: Reading) -> None:
        self._subscription, self._reading, self._outage = subscription, reading, Outage(reading)
        self._subject = f"Kafka at {subscription.settings.brokers}"
        self._merge = Merge()
        self._ids: dict[str, str] = {}
        self._backlog: int | None = None
        known: Position = {**(subscription.latest or {}), **(reading.position or {})}
        self._left_out = {name: at for name, at in known.items() if name not in subscription.topics}
        """Kept for a later run that reads those topics again."""
        for topic, (topic_id, offsets) in known.items():
            if topic in subscription.topics:
                self._ids[topic] = topic_id
                self._merge.lanes |= {(topic, n): Lane(at) for n, at in enumerate(offsets)}

    def lag(self) -> dict[str, Any]:
        """Any thread may ask."""
        backlog, taken_ms = self._backlog, self._merge.taken_ms or 0
        secs = 0 if backlog == 0 else time.time() - taken_ms / 1000 if taken_ms > 0 else None
        return lag_of(secs, backlog, self._subscription.gaps, is_down=self._reading.is_stalled)

    def chunks(self) -> Iterator[Chunk]:
        settings = self._subscription.settings
        is_whole = self._subscription.is_whole or self._reading.is_tapped
        while True:
            self._reading.is_behind = True
            # Each round has new clients, because old ones remember partitions as they were.
            admin = Admin(settings)
            try:
                yield from self._survey(admin)
                yield Chunk([], self._position())
                with closing(Fetcher(settings, self._merge, is_whole)) as fetcher:
                    if (yield from self._stream(admin, fetcher)):
                        return
            except NoAnswerError as error:
                if not self._subscription.has_answered:
                    raise UsageError(f"{error} Check the address and config.") from None
                self._outage.begin(str(error))
                time.sleep(_WAIT_SECS)
                yield Chunk([], self._position())
            except OutOfRangeError:  # The survey finds out why.
                time.sleep(_WAIT_SECS)

    def _stream(self, admin: Admin, fetcher: Fetcher) -> Waiting[bool]:
        """Return whether the input has ended. If not, it needs another survey."""
        merge = self._merge
        question: Question | None = None
        asked_at, blocked_secs = time.monotonic(), 0.0
        while not merge.is_finished:
            if question is None:
                if time.monotonic() > asked_at + _CHECK_SECS:
                    question = admin.ask_topics(self._subscription.topics)
                    asked_at = time.monotonic()
            elif all(future.done() for future in question.values()):
                if self._has_changed(admin.topics(question)):
                    return False
                question = None
            elif time.monotonic() > asked_at + _OVERDUE_SECS and not merge.is_ready:
                self._outage.begin(f"{self._subject} is not answering.")
                return False

            began_at = time.monotonic()  # Time that the flow takes is not Kafka's fault.
            fetcher.fill(_WAIT_SECS)
            blocked_secs += time.monotonic() - began_at
            if not merge.is_blocked:
                blocked_secs, self._reading.is_behind = 0.0, False
                self._outage.end()
            elif blocked_secs > _BLOCKED_SECS:
                self._outage.begin(f"{self._subject} is not delivering one of the partitions.")
            records, size_bytes = merge.take(self._reading.length)
            self._backlog = merge.backlog
            chunk = Chunk(records, self._position(), size_bytes=size_bytes)
            if self._reading.is_tapped:
                chunk = chunk._replace(
                    records=self._subscription.records_of(records), originals=records
                )
            yield chunk
        return True

    def _has_changed(self, topics: dict[str, Topic]) -> bool:
        return any(
            topic.id != self._ids[name]
            or (self._subscription.follow and (name, topic.partitions - 1) not in self._merge.lanes)
            for name, topic in topics.items()
        )

    def _survey(self, admin: Admin) -> Waiting[None]:
        """Bring the lanes into line with what the brokers have."""
        subscription = self._subscription
        topics = admin.topics((yield from self._await(admin.ask_topics(subscription.topics))))
        subscription.has_answered = True
        every = [(name, n) for name, topic in topics.items() for n in range(topic.partitions)]
        lows = admin.offsets((yield from self._await(admin.ask_offsets(every, of_end=False))))
        ends = admin.offsets((yield from self._await(admin.ask_offsets(every, of_end=True))))

        for name, topic in topics.items():
            if name not in self._ids:
                self._begin(name, topic, lows if subscription.start == "earliest" else ends)
            elif topic.id != self._ids[name]:
                loss = f"The topic {name} in {self._subject} was deleted and made again"
                self._lose(loss)
                self._begin(name, topic, lows)
        for partition in every:
            # A partition that was added is read from its beginning, whatever `start` is.
            lane = self._merge.lanes.setdefault(partition, Lane(0))
            self._keep_in_range(partition, lane, lows[partition], ends[partition])
            self._merge.lanes[partition].high = ends[partition]
            if not subscription.follow:
                lane.end = ends[partition] if lane.end is None else min(lane.end, ends[partition])
        if subscription.start == "latest" and subscription.latest is None:
            subscription.latest = self._position()

    def _begin(self, name: str, topic: Topic, offsets: dict[Partition, int]) -> None:
        self._ids[name] = topic.id
        self._merge.lanes = {
            **{each: lane for each, lane in self._merge.lanes.items() if each[0] != name},
            **{(name, n): Lane(offsets[name, n]) for n in range(topic.partitions)},
        }

    def _keep_in_range(self, partition: Partition, lane: Lane, low: int, end: int) -> None:
        subject = f"Partition {partition[1]} of {partition[0]} in {self._subject}"
        if lane.fetched < low and not lane.is_complete:
            loss = f"{subject} deleted offsets {lane.fetched} to {low - 1} before they were read"
            self._lose(loss)
            lane.fetched = low
        elif lane.fetched > end:
            loss = f"{subject} has lost offsets {end} to {lane.fetched - 1}, which it once had"
            self._lose(loss)
            self._merge.lanes[partition] = Lane(min(lane.position, end), lane.end)

    def _lose(self, loss: str) -> None:
        report_loss(loss, self._subscription.if_lost)
        self._subscription.gaps += 1

    def _await(self, question: Question) -> Waiting[Question]:
        overdue_at = time.monotonic() + _OVERDUE_SECS
        while wait(question.values(), _WAIT_SECS).not_done:
            if self._subscription.has_answered and time.monotonic() > overdue_at:
                self._outage.begin(f"{self._subject} is not answering.")
            yield Chunk([], self._position())
        return question

    def _position(self) -> Position:
        position: Position = {name: (topic_id, []) for name, topic_id in self._ids.items()}
        for (name, _), lane in self._merge.lanes.items():
            position[name][1].append(lane.position)
        return self._left_out | position
