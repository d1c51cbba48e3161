"""Which posts make an event, and how it is counted, labelled and selected."""

from datetime import date, timedelta
from random import Random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rainband import UsageError
from rainband.apps.stories import Deletion, Post, StoryDetector, alerts_frame, stories_frame
from tests.apps.stories.streams import WORDS, at, chatter

DAY = 24 * 60
BACKGROUND = chatter(3 * DAY + 600)
"""A post each minute."""


def reports(name, text, minute, count=30, every=3, author=None):
    """Each has words of its own, and none is on the quarter hour."""
    return [
        Post(
            f"{name}{n}",
            f"{text} {' '.join(Random(f'{name}{n}').sample(WORDS[700:], 4))}",
            at(minute + 2 + every * n + 0.5),
            author or f"{name}_witness{n}",
        )
        for n in range(count)
    ]


def detected(*events, **settings):
    detector = StoryDetector(**settings)
    posts = sorted([*BACKGROUND, *(post for each in events for post in each)], key=lambda p: p.time)
    return detector, {verdict.id: verdict for verdict in detector.process(posts)}


def story_of(detector, event):
    return next(story for story in detector.top(None) if story.id == event)


FIRE = reports("fire", "Kilnside refinery fire", DAY)
FLOOD = reports("flood", "Orrin river flood", 2 * DAY, count=50)
FEAST = reports("feast", "Happy Lantern Day Vessany", 2 * DAY + 600, count=90)


@pytest.fixture(scope="module")
def week():
    return detected(FIRE, FLOOD, FEAST)[0]


def test_news_outranks_a_larger_holiday_which_raises_no_alert_and_can_be_listed(week):
    assert [story.id for story in week.top(2)] == ["flood0", "fire0"]
    assert [alert.event for alert in week.alerts if "witness" in alert.first_post.author] == [
        "fire0",
        "flood0",
    ]
    (feast,) = week.top(1, kind="calendar")
    assert (feast.id, feast.size, feast.alert_time) == ("feast0", 90, None)
    assert feast.score < 1 < week.top(2)[1].score
    assert "100% of its sources greet" in feast.reason


@pytest.mark.parametrize(("words", "kind"), [("Lantern Day", "calendar"), ("third day", "news")])
def test_a_day_is_on_the_calendar_only_as_a_name(words, kind):
    detector, _ = detected(reports("march", f"Vessany march {words}", DAY))
    assert story_of(detector, "march0").kind == kind


def test_the_rows_name_the_event_from_its_alert_on():
    detector, rows = detected(FIRE)
    (alert,) = [alert for alert in detector.alerts if alert.event == "fire0"]
    assert {rows[post.id].event for post in FIRE[alert.size - 1 :]} == {"fire0"}
    assert alert.story == rows[alert.raised_by].story
    assert story_of(detector, "fire0").alert_time == alert.time


def test_a_new_event_in_an_old_subject_has_its_own_alert_and_first_post():
    subject = reports("strike", "Vessany dockers strike", 600, count=240, every=12)
    turn = reports("turn", "Vessany dockers strike leader Quell arrested", 2 * DAY, count=20)
    detector, _ = detected(subject, turn)
    (alert,) = [alert for alert in detector.alerts if alert.raised_by.startswith("turn")]
    assert (alert.first_post.id, alert.event, alert.is_update) == ("turn0", "turn0", False)
    assert story_of(detector, "strike0").latest_time < turn[4].time
    assert "quell" in story_of(detector, "turn0").key_words


def test_a_development_on_the_same_day_is_an_update_with_its_own_first_post():
    event = reports("fire", "Kilnside refinery fire", DAY, count=80, every=2)
    turn = reports("turn", "Kilnside refinery fire chimney collapse", DAY + 160, count=12, every=2)
    detector, _ = detected(event, turn)
    (update,) = [alert for alert in detector.alerts if alert.raised_by.startswith("turn")]
    assert (update.first_post.id, update.event, update.is_update) == ("turn0", "fire0", True)


def test_two_events_that_share_their_side_remarks_stay_apart():
    def with_remark(posts):
        return [replace(p, text=p.text + " so strange" * (n % 6 == 1)) for n, p in enumerate(posts)]

    later = reports("flood", "Orrin river flood", DAY + 200)
    detector, _ = detected(with_remark(FIRE), with_remark(later))
    assert [story_of(detector, name).size for name in ("fire0", "flood0")] == [30, 30]


def test_one_accounts_campaign_is_no_news_however_many_repost_it():
    posts = [replace(post, text=f"RT @ana: {post.text}") for post in FIRE]
    detector, _ = detected(posts)
    assert story_of(detector, "fire0").kind != "news"


def test_a_burst_of_nothing_but_a_hashtag_is_demoted():
    detector, _ = detected(reports("tag", "#VessanyVotes", DAY))
    assert "campaign" in story_of(detector, "tag0").reason


@pytest.mark.parametrize(
    "alter",
    [
        pytest.param(lambda p: replace(p, time=p.time.replace(minute=0, second=0)), id="hours"),
        pytest.param(lambda p: replace(p, text=f"{p.text} #Vessany"), id="hashtags"),
    ],
)
def test_a_sign_of_campaigns_that_every_post_has_hides_no_news(alter):
    posts = [*BACKGROUND, *reports("bus", "Orrin zeppelin timetable", DAY)]
    detector = StoryDetector()
    detector.process(map(alter, sorted(posts, key=lambda post: post.time)))
    assert "bus0" in [alert.event for alert in detector.alerts]


def test_the_best_stories_are_kept_after_they_leave_the_window():
    (story,) = detected(FIRE, window=100)[0].top(1)
    assert (story.first_post.id, story.size, story.timeline[0]) == ("fire0", 30, (1, FIRE[0]))


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9)), min_size=2, max_size=60))
def test_growth_is_the_most_distinct_authors_in_any_hour(steps):
    posts, minute = [], 0
    for n, (gap, author) in enumerate(steps):
        posts.append(Post(str(n), "the same words", at(minute := minute + gap), f"user{author}"))
    detector = StoryDetector()
    detector.process(posts)
    (story,) = detector.top()
    hours = [
        [p for p in posts if timedelta(0) <= end.time - p.time < timedelta(hours=1)]
        for end in posts
    ]
    assert story.growth == max(len({post.author for post in hour}) for hour in hours)
    assert story.authors == len({post.author for post in posts})


def test_an_author_who_was_deleted_can_post_again():
    detector = StoryDetector()
    old, new = (Post(name, "harbour fire", author="ana") for name in ("old", "new"))
    detector.process([old, Deletion("", author="ana"), new])
    assert detector.top()[0].timeline == ((2, new),)


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["Günaydın İzmir", "günaydın izmir!"], {"günaydın"}),
        (["Séisme भूकंप 지진"] * 2, {"séisme", "भूकंप", "지진"}),
        (["東京湾大橋が通行止め", "事故で東京湾大橋は通行止めに"], {"東京湾大橋", "通行止め"}),
    ],
)
def test_key_words_are_spelt_as_their_authors_did(texts, words):
    detector = StoryDetector()
    detector.process(Post(str(n), text) for n, text in enumerate(texts))
    assert words <= set(detector.top()[0].key_words)


@pytest.mark.parametrize(
    ("choice", "events"),
    [
        ({"since": at(2 * DAY)}, ["flood0"]),
        ({"until": at(2 * DAY).replace(tzinfo=None)}, ["fire0"]),
        ({"watch": ["REFINERY FIRE"]}, ["fire0"]),
        ({"watch": ["refine"]}, []),
        ({"watch": ["@fire_witness3", "orrin"]}, ["flood0", "fire0"]),
        ({"mute": ["flood"]}, ["fire0"]),
        ({"mute": ["@fire_witness3"]}, ["flood0", "fire0"]),
    ],
)
def test_a_selection(week, choice, events):
    ids = [story.id for story in week.top(kind="news", **choice)]
    assert [name for name in ids if not name.isdigit()] == events


def test_each_period_has_its_own_ranks(week):
    best = {story.period: (story.rank, story.id) for story in week.top(1, per="day")}
    assert (best[date(2030, 1, 2)], best[date(2030, 1, 3)]) == ((1, "fire0"), (1, "flood0"))
    assert [(s.period, s.id) for s in week.top(1, per="week")] == [(date(2029, 12, 31), "flood0")]


@pytest.mark.parametrize("choice", [{"kind": "gossip"}, {"watch": "fire"}, {"since": "monday"}])
def test_a_wrong_selection_is_refused(week, choice):
    with pytest.raises(UsageError):
        week.top(**choice)


def test_frames_have_their_types_even_with_no_rows(week):
    stories, alerts = stories_frame(week.top(2)), alerts_frame(week.alerts)
    assert stories["rank", "kind", "first_post_id", "size"].rows() == [
        (1, "news", "flood0", 50),
        (2, "news", "fire0", 30),
    ]
    assert alerts.filter(event="fire0")["first_post_time"].item() == FIRE[0].time
    assert (stories_frame([]).schema, alerts_frame([]).schema) == (stories.schema, alerts.schema)
    assert stories.schema["alert_time"] == pl.Datetime("us", "UTC")
