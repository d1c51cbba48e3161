"""Converts a snapshot of format 1, which had stories but no events: each story becomes one event.

The counts of terms carry over. Their latest uses were not kept, so bursts are dated afresh.
"""

import math
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from rainband.apps.stories.clustering.clusterer import Clusterer
from rainband.apps.stories.containers import as_records, as_rows, words_in
from rainband.apps.stories.events.bursts import TERM, Spans
from rainband.apps.stories.events.counters import ACTIVITY, EVENT
from rainband.apps.stories.events.features import FEATURES, SIGNALS, PostFeatures
from rainband.apps.stories.kernels import Ints, Ragged, Records
from rainband.apps.stories.ranking.samples import MAX_FEEDS, SampledPost, StorySample, is_sampled
from rainband.apps.stories.search.neighbours import Neighbours
from rainband.apps.stories.search.window import AdmittedPosts
from rainband.apps.stories.settings import DetectorSettings
from rainband.apps.stories.text.tokenizer import Tokenizer
from rainband.connectors.posts.post import Deletion, Post, RecordBatch, seconds_of

_SIZE, _AUTHORS, _PEAK, _PEAKED_AT, _LATEST_AT = range(5)
_EVIDENCE_PER_AUTHOR = 20
"""About what an event has for each author of its busiest hour."""


class _OldStory(msgspec.Struct):
    id: str
    tally: list[float]
    sample: dict[int, Post]
    feeds: list[str] = []


class _OldPosts(msgspec.Struct, array_like=True):
    unswept: list[Post | Deletion]
    first_posts: dict[int, Post | Deletion]
    begun_by: dict[str, int]
    dossiers: dict[int, _OldStory]


def upgrade_snapshot(saved: dict[str, Any], settings: DetectorSettings) -> dict[str, Any]:
    """What the judging model saved, in the present format."""
    if "ranking" not in saved:
        return saved
    clusterer, count, spans = Clusterer(settings), saved["posts"], Spans.within(settings.window)
    held = msgspec.msgpack.decode(saved["ranking"]["posts"], type=_OldPosts)
    features, latest = _features(saved["linker"], count, spans)
    dossiers = _old_stories(
        saved, held, {s for s, post in latest.items() if post >= count - spans.recent}
    )
    events, samples = _events(dossiers, clusterer.tokenizer)
    events["latest"] = [latest.get(story, story) for story in dossiers]
    alerted = {alert["story"] for alert in msgspec.msgpack.decode(saved["alerts"])}
    told = saved["alerter"]["told_stories"]
    events["alerts"] = [story in told or each.id in alerted for story, each in dossiers.items()]
    events["is_news"] = events["alerts"]
    is_live = events["latest"] >= count - spans.recent

    fresh = clusterer.save()
    fresh["features"]["buffer"] = {"first": count - len(features), "rows": as_rows(features)}
    fresh["terms"]["terms"]["rows"] = _terms(saved["words"]["terms"]["rows"])
    fresh["story_ids"] = {story: held.first_posts[story].id for story in latest}
    detector = fresh["events"]
    detector["archive"]["rows"] = as_rows(events[~is_live & (events["posts"] > 1)])
    detector["tracker"] = {
        "events": {"rows": as_rows(events[is_live])},
        "plain_posts": saved["linker"]["posts"][:, 1].copy(),
        "log": {"first": count, "rows": as_rows(np.zeros(0, ACTIVITY))},
        "accounts": saved["growth"]["latest_posts"],
    }
    detector["samples"] |= {"first": count, "posts": msgspec.msgpack.encode([[], [], [], samples])}
    detector["samples"]["vectors"]["starts"]["first"] = count
    same = {name: saved[name] for name in ("posts", "repeats", "deletions", "linker")}
    return fresh | same | _alerts(saved)


def _features(linker: dict[str, Any], count: int, spans: Spans) -> tuple[Records, dict[int, int]]:
    """Also the latest post of each story that has not ended."""
    rows = linker["row_of_post"]["rows"]
    features = np.zeros(max(len(rows), min(count, 2 * spans.recent)), FEATURES)
    features["event"], features["time"], features["copy_of"] = -1, math.nan, -1
    features["author"] = features["source"] = ~np.arange(count - len(features), count)
    linked = features[len(features) - len(rows) :]
    linked["event"], linked["time"] = linker["posts"][rows, 0], linker["times"][rows]
    return features, dict(linker["posts"][np.unique(rows), :2].tolist())


def _old_stories(saved: dict[str, Any], held: _OldPosts, live: set[int]) -> dict[int, _OldStory]:
    """Those that were kept, brought up to date, and those of the stories that can still grow."""
    dossiers, ranking, linker = held.dossiers, saved["ranking"], saved["linker"]

    def dossier_of(story: int) -> _OldStory:
        if story not in dossiers:
            first = held.first_posts[story]
            dossiers[story] = _OldStory(first.id, [], {0: first} if isinstance(first, Post) else {})
        return dossiers[story]

    recent = ranking["stories"]["rows"].tolist(), ranking["tallies"]["rows"].tolist()
    for post, story, tally in zip(held.unswept, *recent, strict=True):
        if tally[_SIZE] > 1 or story in live:
            dossier = dossier_of(story)
            dossier.tally = tally
            if isinstance(post, Post):
                dossier.sample[int(tally[_SIZE]) - 1] = post
    for row in np.unique(linker["row_of_post"]["rows"]).tolist():
        if (story := int(linker["posts"][row, 0])) in live:
            dossier_of(story).tally = saved["growth"]["by_row"][row].tolist()
    return dossiers


def _terms(old: Ints) -> Ints:
    rows = np.zeros((len(old), words_in(TERM)), np.int64)
    rows[:, :3] = old[:, :3]
    as_records(rows, TERM)["ages"] = np.iinfo(np.uint16).max
    return rows


def _events(
    dossiers: dict[int, _OldStory], tokenizer: Tokenizer
) -> tuple[Records, dict[int, StorySample]]:
    kept = [
        (place, rank, post)
        for place, each in enumerate(dossiers.values())
        for rank, post in sorted(each.sample.items())
        if is_sampled(rank, int(each.tally[_SIZE]))
    ]
    events, stories = np.zeros(len(dossiers), EVENT), list(dossiers)
    samples = {
        story: StorySample(each.id, int(each.tally[_SIZE]), [], _feeds(each))
        for story, each in dossiers.items()
    }
    signals = _signals([post for _, _, post in kept], tokenizer)
    for i, (place, rank, post) in enumerate(kept):
        sample = samples[stories[place]]
        # The posts' own numbers were not kept. These are distinct, and before any new one.
        sample.posts.append(SampledPost(~i, rank, sample.id, post))
        events["sources"][place] += 1
        events["signals"][place] += signals[i] >> np.arange(SIGNALS) & 1
    tallies = np.array([each.tally[: _LATEST_AT + 1] for each in dossiers.values()]).reshape(-1, 5)
    events["serial"], events["hour_head"], events["alerted_at"] = stories, -1, math.nan
    events["key"] = events["serial"] + 1
    events["posts"], events["authors"] = tallies[:, _SIZE], tallies[:, _AUTHORS]
    events["growth"] = np.maximum(tallies[:, _PEAK].round(), 1)
    events["evidence"] = _EVIDENCE_PER_AUTHOR * tallies[:, _PEAK]
    events["peaked_at"], events["latest_at"] = tallies[:, _PEAKED_AT], tallies[:, _LATEST_AT]
    events["began_at"] = [_first_time(each.sample.values()) for each in dossiers.values()]
    return events, samples


def _signals(posts: list[Post], tokenizer: Tokenizer) -> Ints:
    starts, rows = tokenizer.terms([post.text for post in posts])
    vectors = Ragged(starts, rows[:, :2].copy())
    features, numbers = PostFeatures(tokenizer), np.arange(len(posts))
    batch = AdmittedPosts(numbers, numbers, np.array(seconds_of(posts)), 0 * numbers, [], 0, 0)
    none = Neighbours(np.full((len(posts), 1), -1), np.zeros((len(posts), 1)))
    return features.add(RecordBatch(list(posts)), batch, vectors, none).records["signals"]


def _feeds(dossier: _OldStory) -> list[str]:
    feeds = [*dossier.feeds, *(post.feed for post in dossier.sample.values() if post.feed)]
    return list(dict.fromkeys(feeds))[:MAX_FEEDS]


def _first_time(posts: Iterable[Post]) -> float:
    return next(iter(seconds_of(posts)), math.nan)


def _alerts(saved: dict[str, Any]) -> dict[str, Any]:
    encode, decode = msgspec.msgpack.encode, msgspec.msgpack.decode
    alerts = [alert | {"event": alert["story"]} for alert in decode(saved["alerts"])]
    marks, bursts, untold = decode(saved["corroborator"]["marks"])
    held = encode([marks, bursts, {story: story for story in untold}])
    corroborator = saved["corroborator"] | {"marks": held}
    return {
        "alerts": encode(alerts),
        "alert_count": saved["alert_count"],
        "corroborator": corroborator,
    }
