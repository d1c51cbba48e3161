"""Reviews the wording of an event that is due, and makes its alert."""

from collections.abc import Sequence
from datetime import timedelta
from math import isnan
from typing import Any, NamedTuple

from rainband.apps.stories.events.templates import is_templated
from rainband.apps.stories.ranking.describing import describe
from rainband.apps.stories.ranking.samples import HeldPost, Rarity
from rainband.apps.stories.results import Alert
from rainband.apps.stories.words.terms import Tokenizer
from rainband.connectors.posts.post import Post, seconds_of


class Due(NamedTuple):
    event: Any
    """Its record, which the review changes."""
    id: str
    raised_by: HeldPost
    posts: Sequence[HeldPost]
    """The event's sample, or just the posts of a development."""
    rarity: Rarity
    strength: float


class Raised(NamedTuple):
    alert: Alert
    posts: list[Post]
    """Those that it was made from."""


def review(due: Due, threshold: float, tokenizer: Tokenizer) -> Raised | None:
    event, posts = due.event, [held.post for held in due.posts]
    passes = bool(posts) and not is_templated(posts, tokenizer)
    event["reviewed_sources"] = event["sources"]
    event["is_news"] |= passes
    if not event["is_news"] or due.strength < threshold:
        return None
    raised = Raised(_alert(due, tokenizer), posts) if passes else None
    if not event["alerts"]:
        event["alerted_at"] = event["latest_at"]
    event["alerts"] += 1
    event["alerted_post"], event["alerted_authors"] = due.raised_by.number, event["authors"]
    return raised


def _alert(due: Due, tokenizer: Tokenizer) -> Alert:
    first, latest, event = due.posts[0].post, due.raised_by.post, due.event
    key_words, typical = describe(due.posts, tokenizer, due.rarity)
    began, now = seconds_of([first, latest])
    return Alert(
        story=due.raised_by.story,
        raised_by=latest.id,
        time=latest.time,
        age=None if isnan(now - began) else timedelta(seconds=max(now - began, 0)),
        size=int(event["posts"]),
        authors=int(min(event["authors"], event["posts"])),
        key_words=key_words,
        first_post=first,
        typical_post=typical.post,
        event=due.id,
        strength=round(due.strength, 2),
        is_update=bool(event["alerts"]),
    )
