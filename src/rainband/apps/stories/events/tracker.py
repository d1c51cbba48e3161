"""Holds the events that can still gain posts, and runs their assignment."""

from typing import Any

import numpy as np

from rainband.apps.stories.events.assignment import Batch, State, assign
from rainband.apps.stories.events.bursts import Spans
from rainband.apps.stories.events.counters import ACTIVITY, EVENT, Activities
from rainband.apps.stories.events.features import PostFeatures
from rainband.apps.stories.support.kernels import Ints, Records
from rainband.apps.stories.support.saving import Saveable
from rainband.apps.stories.support.storage import KeyTable, Tape, as_records, as_rows, words_in


class EventTracker(Saveable):
    saved = ("_events", "_plain_posts", "_log", "_accounts")

    def __init__(self, spans: Spans, features: PostFeatures) -> None:
        self._spans, self._features = spans, features
        self._events = KeyTable(values_per_key=words_in(EVENT) - 1)
        self._plain_posts = np.zeros(0, np.int64)
        self._log = Tape(np.int64, (words_in(ACTIVITY),))
        self._accounts = KeyTable(values_per_key=1)

    def assign(self, batch: Batch, begin: int, end: int) -> tuple[int, int]:
        """Assign posts until one is due. Return where it stopped, and why."""
        count, log = end - begin, self._log
        # One post can open an event that takes over a whole span.
        most_entries = 2 * count + self._spans.recent
        self._make_room(batch, count, most_entries)
        log_end = np.array([log.end])
        entries = as_records(log.reserve(most_entries), ACTIVITY)
        activities = Activities(entries, log.first, log_end, self._accounts.slots, self._spans.past)
        slots, posts = self._events.slots, self._features
        state = State(
            *(slots, as_records(slots, EVENT), posts.records, posts.first),
            *(self._plain_posts, activities, self._spans.recent),
        )
        stop, why = assign(batch, begin, end, state)
        added = int(log_end[0]) - log.end
        log.commit(added)
        # These are upper bounds, which the next rebuilding makes exact.
        self._events.size += stop - begin
        self._accounts.size += 2 * added
        return stop, why

    def event(self, first_post: int) -> Any:
        """Its record, which may be changed until the next call of another method."""
        return as_records(self._events.slots, EVENT)[self._events.slot_of(first_post + 1)]

    def live(self) -> Records:
        """A copy of the events, in no order."""
        slots = self._events.slots
        return as_records(slots[as_records(slots, EVENT)["posts"] > 0], EVENT)

    def end_before(self, post: int) -> tuple[Records, Ints]:
        """Drop the events with no post from this one on. Return them, and the others' keys."""
        events = self.live()
        goes_on = events["latest"] >= post
        oldest = events["hour_head"][goes_on].min(initial=self._log.end)
        self._log.drop_before(max(int(oldest), self._log.first))
        self._events.fill(as_rows(events)[goes_on], self._spans.recent)
        return as_records(as_rows(events)[~goes_on], EVENT), events["key"][goes_on]

    def _make_room(self, batch: Batch, posts: int, entries: int) -> None:
        events, accounts = self._events, self._accounts
        if (rows := batch.links.rows.max() + 1) > len(self._plain_posts):
            self._plain_posts = np.append(self._plain_posts, np.full(rows, -1))
        if not events.has_room_for(posts):
            events.fill(events.slots, posts)
        if not accounts.has_room_for(2 * entries):
            remembered = accounts.slots[:, 1] >= self._log.end - self._spans.past
            accounts.rebuild(remembered, 2 * entries)
