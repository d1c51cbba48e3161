"""Holds the events that can still gain posts, and runs their assignment."""

import math
from typing import Any, NamedTuple

import numpy as np

from rainband.apps.stories.clustering.linker import Links
from rainband.apps.stories.containers import (
    KeyTable,
    Saveable,
    SlidingBuffer,
    as_records,
    as_rows,
    slot_of,
    words_in,
)
from rainband.apps.stories.events.bursts import MAX_USES, Bursts, Spans
from rainband.apps.stories.events.counters import (
    ACTIVITY,
    BURSTING,
    EVENT,
    HOUR_SECS,
    PLAIN,
    STRONG,
    Activities,
    add_post,
    open_event,
    remove_post,
)
from rainband.apps.stories.events.features import PostFeatures
from rainband.apps.stories.events.strength import STRAY_SECS, Strengths, weight_of
from rainband.apps.stories.kernels import Floats, Ints, Records, inlined, kernel
from rainband.apps.stories.text.tokenizer import MAX_TERMS

JOINING_VOTES = 3.0
"""A post joins an event if its terms are e to this power times likelier there than elsewhere."""
CORE_SHARE = 0.25
"""One of those terms must be in so many of the event's posts. Events share their side remarks."""
OPENING_STRENGTH = 0.4
"""A burst opens an event at this strength before weighing, so that all kinds can be listed."""
DEVELOPMENT_SHARE = 0.25
"""A burst within an event is a development if at most this share of its posts came since."""
NEW_EVENT_SECS = 24 * HOUR_SECS
"""A burst within an event that began so long before is a new event."""
ESCALATION, MIN_ESCALATED = 10, 100
"""An event is alerted again when one hour has so many times its authors at the last alert."""

_TOTAL, _BEST, _CORE = range(3)

NOT_DUE, DUE, DEVELOPED = range(3)
"""Whether the latest post's event must be reviewed for an alert, and whether for a development."""


class AssignmentBatch(NamedTuple):
    """The posts to assign."""

    first: int
    bursts: Bursts
    strengths: Strengths
    links: Links
    threshold: float
    """The strength that raises an alert."""
    events: Ints
    """It is filled with the event that each post is given as it comes."""


class TrackerState(NamedTuple):
    slots: Ints
    events: Records
    """The same memory as `slots`."""
    posts: Records
    first: int
    """The number of `posts[0]`."""
    plain_posts: Ints
    """By a story's row, the latest of its posts that was put in a plain event."""
    log: Activities
    span: int
    """An event ends when it has had no post for so many."""


@kernel
def assign(batch: AssignmentBatch, begin: int, end: int, state: TrackerState) -> tuple[int, int]:
    """Stop early after a post that is due, or if the log is full. Return where, and why."""
    candidates, votes = np.empty(MAX_TERMS, np.int64), np.empty((MAX_TERMS, 3))
    for i in range(begin, end):
        if state.log.end[0] + state.span >= state.log.first + len(state.log.records):
            return i, NOT_DUE
        number, is_development = batch.first + i, False
        post = state.posts[number - state.first]
        bursts = batch.bursts.records[batch.bursts.starts[i] : batch.bursts.starts[i + 1]]
        chosen, log_lift = _vote(bursts, number, state, candidates, votes)
        if post.copy_of >= 0 and _is_live(post.copy_of, number, state):
            chosen = _event_of(post.copy_of, state)
        if batch.strengths.bursts[i] >= 0:
            lead = batch.bursts.records[batch.strengths.bursts[i]]
            owner, is_development = _place_burst(lead, batch, i, state)
            if owner >= 0:
                chosen, log_lift = owner, max(log_lift, lead.log_lift)
        if chosen < 0:
            chosen = _follow_story(batch, i, state)
        event, batch.events[i] = _event(chosen, state), chosen
        add_post(event, number, post, log_lift, state.log)
        if is_development:
            return i + 1, DEVELOPED
        if event.level == STRONG and _is_due(event, batch.threshold):
            return i + 1, DUE
    return end, NOT_DUE


@inlined
def _event(first_post: int, state: TrackerState) -> Any:
    return state.events[slot_of(state.slots, first_post + 1)]


@inlined
def _event_of(post: int, state: TrackerState) -> int:
    return int(state.posts[post - state.first].event)


@inlined
def _is_live(post: int, now: int, state: TrackerState) -> bool:
    """Whether an earlier post's event can still be joined."""
    return post >= max(now - state.span, 0) and _event(_event_of(post, state), state).posts > 0


@inlined
def _most_common_event(
    burst: Any, number: int, least_level: int, state: TrackerState
) -> tuple[int, int, int]:
    """Of the events at this level or above: the one with most of the burst's posts, how many it
    has, and how many they all have."""
    best, most, total = -1, 0, 0
    for use in range(burst.uses):
        post = state.posts[number - burst.ages[use] - state.first]
        event = post.event
        if event == best:
            total += 1
        elif post.level and _event(event, state).level >= least_level:
            count, total = 0, total + 1
            for other in range(use, burst.uses):
                count += _event_of(number - burst.ages[other], state) == event
            if count > most:
                best, most = event, count
    return best, most, total


@inlined
def _majority(burst: Any, number: int, state: TrackerState) -> tuple[int, int]:
    """The event that has over half of the burst's posts, and how many. -1 unless it is bursting."""
    here, lead, candidate = number - state.first, 0, state.posts[0]
    for use in range(burst.uses):  # Boyer and Moore's vote.
        post = state.posts[np.uint32(here - burst.ages[use])]
        if not lead:
            candidate = post
        lead += 2 * (post.event == candidate.event) - 1
    if not (lead and candidate.level):
        return -1, 0
    members = 0
    for use in range(burst.uses):
        members += state.posts[np.uint32(here - burst.ages[use])].event == candidate.event
    return candidate.event if 2 * members > burst.uses else -1, members


@inlined
def _vote(
    bursts: Records, number: int, state: TrackerState, candidates: Ints, votes: Floats
) -> tuple[int, float]:
    """The event that the post's bursts point to, or -1, and the best log lift among those."""
    count = 0
    for burst in bursts:
        event, members = _majority(burst, number, state)
        if event >= 0:
            place = 0
            while place < count and candidates[place] != event:
                place += 1
            if place == count:
                candidates[place], votes[place], count = event, 0, count + 1
            vote = burst.log_lift * (members / burst.uses) ** 2
            votes[place, _TOTAL] += vote
            votes[place, _BEST] = max(votes[place, _BEST], vote)
            votes[place, _CORE] += _is_core(burst, event, members, number, state)
    chosen, most, log_lift = -1, JOINING_VOTES, 0.0
    for place in range(count):
        if votes[place, _CORE] and votes[place, _TOTAL] >= most:
            chosen, most, log_lift = candidates[place], votes[place, _TOTAL], votes[place, _BEST]
    return chosen, log_lift


@inlined
def _is_core(burst: Any, event: int, members: int, number: int, state: TrackerState) -> bool:
    """Whether the term is common in the event's posts, from its earliest one in the burst on."""
    use = burst.uses - 1
    while _event_of(number - burst.ages[use], state) != event:
        use -= 1
    earliest = state.posts[number - burst.ages[use] - state.first]
    return bool(members >= CORE_SHARE * (_event(event, state).posts - earliest.rank))


@inlined
def _place_burst(
    burst: Any, batch: AssignmentBatch, i: int, state: TrackerState
) -> tuple[int, bool]:
    """The event of a post's leading burst, or -1, and whether it is a development to alert on."""
    number, unweighted = batch.first + i, batch.strengths.unweighted[i]
    strength, strong = unweighted * batch.strengths.weights[i], min(batch.threshold, 1)
    if strength < strong:
        is_notable = unweighted >= OPENING_STRENGTH
        if is_notable and 2 * _most_common_event(burst, number, BURSTING, state)[2] < burst.uses:
            return _open(burst, number, BURSTING, 0.0, -1, state), False
        return -1, False

    has_onset = burst.uses < MAX_USES
    owner, members, taken = _most_common_event(burst, number, STRONG, state)
    if 2 * taken >= burst.uses:
        event, onset = _event(owner, state), number - burst.ages[burst.uses - 1]
        if not _is_core(burst, owner, members, number, state):
            return -1, False
        age = state.posts[onset - state.first].time - event.began_at
        is_later = has_onset and onset > max(event.alerted_post, owner)
        is_development = is_later and _is_development(event, onset, number, state)
        if (is_later and age >= NEW_EVENT_SECS) or (is_development and math.isnan(age)):
            return _open(burst, number, STRONG, strength, owner, state), False
        event.strength = max(event.strength, strength)
        return owner, is_development and event.alerts > 0 and strength >= batch.threshold

    owner, members, _ = _most_common_event(burst, number, BURSTING, state)
    if has_onset or 2 * members <= burst.uses:
        return _open(burst, number, STRONG, strength, -1, state), False
    # The burst began before the uses that are kept, so all of its event is weighed.
    event = _event(owner, state)
    strength = unweighted * weight_of(event.signals, event.sources, batch.strengths.urgency[i])
    if strength >= strong:
        event.level, event.strength = STRONG, strength
    return owner, False


@inlined
def _is_development(event: Any, onset: int, number: int, state: TrackerState) -> bool:
    since = 0
    for post in range(onset, number):
        since += _event_of(post, state) == event.key - 1
    return bool(since <= DEVELOPMENT_SHARE * event.posts)


@inlined
def _open(
    burst: Any, number: int, level: int, strength: float, parent: int, state: TrackerState
) -> int:
    """Begin an event with the burst's posts, and those that its parent has had since.

    Other strong events keep their posts. A weaker one that loses its first post loses them all.
    """
    use = burst.uses - 1
    while _keeps_posts(_event_of(number - burst.ages[use], state), parent, state):
        use -= 1
    first = number - burst.ages[use]
    slot = slot_of(state.slots, first + 1)
    state.slots[slot] = 0
    event = state.events[slot]
    open_event(event, first, state.posts[first - state.first].time, level, state.log)
    event.strength = strength
    for earlier in range(first, number):
        post, is_use = state.posts[earlier - state.first], False
        if use >= 0 and earlier == number - burst.ages[use]:
            is_use, use = not _keeps_posts(post.event, parent, state), use - 1
        if post.event == first:
            add_post(event, earlier, post, burst.log_lift, state.log)
        elif is_use or post.event == parent or _has_moved(post.event, earlier, first, state):
            remove_post(_event(post.event, state))
            add_post(event, earlier, post, burst.log_lift, state.log)
    return int(first)


@inlined
def _keeps_posts(event: int, parent: int, state: TrackerState) -> bool:
    return bool(event != parent and _event(event, state).level == STRONG)


@inlined
def _has_moved(event: int, post: int, target: int, state: TrackerState) -> bool:
    """Whether the first post of this post's event has been taken over by the target."""
    return target < event < post and _event_of(event, state) == target


@inlined
def _follow_story(batch: AssignmentBatch, i: int, state: TrackerState) -> int:
    """The young event in which the post's story began, or else a plain event of that story."""
    number, story, row = batch.first + i, batch.links.stories[i], batch.links.rows[i]
    time = state.posts[number - state.first].time
    if story < number and _is_live(story, number, state):
        event = _event(_event_of(story, state), state)
        if event.level != PLAIN and not time - event.began_at >= NEW_EVENT_SECS:
            return int(event.key - 1)
    previous, state.plain_posts[row] = state.plain_posts[row], number
    if previous >= story and _is_live(previous, number, state):
        event = _event(_event_of(previous, state), state)
        if event.level == PLAIN and not time - event.latest_at >= STRAY_SECS:
            return int(event.key - 1)
    open_event(_event(number, state), number, time, PLAIN, state.log)
    return number


@inlined
def _is_due(event: Any, threshold: float) -> bool:
    if not event.is_news:
        return bool(event.sources >= 2 * event.reviewed_sources)
    if not event.alerts:
        return bool(event.strength >= threshold)
    return bool(event.growth >= max(ESCALATION * event.alerted_authors, MIN_ESCALATED))


class EventTracker(Saveable):
    saved = ("_events", "_plain_posts", "_log", "_accounts")

    def __init__(self, spans: Spans, features: PostFeatures) -> None:
        self._spans, self._features = spans, features
        self._events = KeyTable(values_per_key=words_in(EVENT) - 1)
        self._plain_posts = np.zeros(0, np.int64)
        self._log = SlidingBuffer(np.int64, (words_in(ACTIVITY),))
        self._accounts = KeyTable(values_per_key=1)

    def assign(self, batch: AssignmentBatch, begin: int, end: int) -> tuple[int, int]:
        """Assign posts until one is due. Return where it stopped, and why."""
        count, log = end - begin, self._log
        # One post can open an event that takes over a whole span.
        most_entries = 2 * count + self._spans.recent
        self._make_room(batch, count, most_entries)
        log_end = np.array([log.end])
        entries = as_records(log.reserve(most_entries), ACTIVITY)
        activities = Activities(entries, log.first, log_end, self._accounts.slots, self._spans.past)
        slots, posts = self._events.slots, self._features
        state = TrackerState(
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

    def _make_room(self, batch: AssignmentBatch, posts: int, entries: int) -> None:
        events, accounts = self._events, self._accounts
        if (rows := batch.links.rows.max() + 1) > len(self._plain_posts):
            self._plain_posts = np.append(self._plain_posts, np.full(rows, -1))
        if not events.has_room_for(posts):
            events.fill(events.slots, posts)
        if not accounts.has_room_for(2 * entries):
            remembered = accounts.slots[:, 1] >= self._log.end - self._spans.past
            accounts.rebuild(remembered, 2 * entries)
