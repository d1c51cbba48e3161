import pickle
from datetime import timedelta
from functools import cache
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rainband.apps.stories import Deletion, Post, StoryDetector
from rainband.apps.stories.demo import EVENTS, demo_posts
from tests.apps.stories.streams import WORDS, at, chatter

REPORTS = [
    "Explosion at the Kilnside refinery, flames over Vessany",
    "Kilnside refinery explosion shook our windows in Vessany",
    "firefighters racing towards Kilnside refinery after explosion",
    "Vessany evacuating streets near Kilnside refinery",
    "smoke from the Kilnside refinery explosion visible for miles",
    "hospital in Vessany treating burns from refinery explosion",
]
BACKGROUND = chatter(4000)
SHORT_WINDOW = 3000
"""With this, the background is long enough to give its words a past."""


def planted(texts, authors=None, every=50):
    """The background, with these texts from its 3,000th post on."""
    posts = list(BACKGROUND)
    for n, text in enumerate(texts):
        index = 3000 + every * n
        posts[index] = Post(f"p{n}", text, at(index), authors[n] if authors else f"witness{n}")
    return posts


def alerts_about(posts):
    detector = StoryDetector()
    detector.process(posts)
    return [alert for alert in detector.alerts if alert.raised_by.startswith("p")]


def test_an_event_that_takes_off_raises_one_alert():
    (alert,) = alerts_about(planted(REPORTS * 3))
    assert (alert.story, alert.first_post.text) == ("p0", REPORTS[0])
    assert alert.typical_post.text in REPORTS[: alert.size]
    assert (alert.raised_by, alert.authors) == (f"p{alert.size - 1}", alert.size)
    assert alert.age == alert.time - at(3000) == timedelta(minutes=50 * (alert.size - 1))
    assert {"kilnside", "refinery"} <= set(alert.key_words)
    assert (alert.event, alert.is_update) == ("p0", False)
    assert alert.strength >= 1


def test_posts_without_times_or_authors_raise_it_too():
    (alert,) = alerts_about(replace(post, time=None, author=None) for post in planted(REPORTS))
    assert (alert.story, alert.time, alert.age) == ("p0", None, None)


def test_reposts_spread_a_story_and_start_none():
    reposts = [f"RT @witness0: {REPORTS[0]}"] * 5
    (alert,) = alerts_about(planted([REPORTS[0], *reposts, *REPORTS[1:]]))
    assert alert.story == "p0"
    assert alert.authors == alert.size > 6


@pytest.mark.parametrize(
    ("texts", "authors"),
    [
        pytest.param(REPORTS, ["loner"] * 6, id="one author"),
        pytest.param([f"RT @ana: {REPORTS[0]}"] * 12, None, id="reposts of one post"),
        pytest.param([f"RT @ana: {text}" for text in REPORTS], None, id="reposts of one account"),
        pytest.param([f"Claim free coins, code {n}7 or {n}9" for n in range(12)], None, id="form"),
        pytest.param([f"{text} $AB $CD $EF" for text in REPORTS], None, id="lists of tickers"),
        pytest.param([f"{word} $AB $CD 41 97" for word in WORDS[-12:]], None, id="no word alike"),
    ],
)
def test_these_raise_no_alert(texts, authors):
    assert alerts_about(planted(texts, authors)) == []


def test_steady_chatter_neither_alerts_nor_outranks_a_smaller_event():
    posts, random = planted(REPORTS, every=4), Random(0)
    for index in range(1, len(posts), 20):
        text = f"thank you kindly friend {random.choice(WORDS[:200])}"
        posts[index] = Post(f"thanks{index}", text, at(index), f"fan{index}")
    detector = StoryDetector()
    detector.process(replace(post, time=at(index / 10)) for index, post in enumerate(posts))
    assert not [alert for alert in detector.alerts if "thank" in alert.key_words]
    ranked = [story for story in detector.top(1000) if story.id.startswith(("p", "thanks"))]
    assert ranked[0].id == "p0"
    assert max(story.growth for story in ranked) > 2 * ranked[0].growth


def witnesses(count):
    """They have no word in common but the name of the place."""
    return [" ".join(["Vessany", *WORDS[-10 * n - 11 : -10 * n - 1]]) for n in range(count)]


def test_a_breaking_term_gathers_scattered_posts_into_one_alert():
    detector = StoryDetector(window=SHORT_WINDOW)
    verdicts = detector.process(planted(witnesses(18), every=10))
    stories = [verdict.story for verdict in verdicts if verdict.id.startswith("p")]
    assert stories[:2] == ["p0", "p1"]
    assert len(set(stories[4:])) == 1
    (alert,) = [alert for alert in detector.alerts if alert.raised_by.startswith("p")]
    assert (alert.story, alert.key_words[0]) == (stories[-1], "vessany")


def test_a_term_in_steady_use_gathers_nothing():
    posts = list(BACKGROUND)
    for n, text in enumerate(witnesses(40)):
        posts[100 * n] = Post(f"p{n}", text, at(100 * n), f"resident{n}")
    verdicts = StoryDetector(window=SHORT_WINDOW).process(posts)
    assert all(verdict.story == verdict.id for verdict in verdicts[::100])


def test_a_preview_sees_a_breaking_term():
    *earlier, text = witnesses(9)
    detector = StoryDetector(window=SHORT_WINDOW)
    detector.process(planted(earlier, every=10)[:3080])
    preview = detector.preview(text)
    (verdict,) = detector.process([Post("next", text)])
    assert preview.story == verdict.story != "next"


def test_a_higher_sensitivity_alerts_earlier_and_a_lower_one_keeps_the_story():
    posts, sizes = planted(witnesses(24), every=10), []
    for sensitivity in (2, 1, 0.25):
        detector = StoryDetector(sensitivity=sensitivity)
        detector.process(posts)
        sizes.append([alert.size for alert in detector.alerts if alert.event == "p0"])
        assert "p0" in [story.id for story in detector.top(kind="news")]
    assert sizes[0][0] < sizes[1][0]
    assert sizes[2] == []


def test_urgent_words_bring_the_alert_forward_in_other_languages_too():
    def size_at_alert(word):
        return alerts_about(planted([f"{word} {text}" for text in witnesses(24)], every=10))[0].size

    assert max(map(size_at_alert, ["explosion", "terremoto", "地震"])) < size_at_alert("lanterns")


def test_a_chance_use_of_its_word_is_not_an_events_first_post():
    posts = planted(REPORTS, every=2)
    posts[2000] = Post("stray", "my essay on Kilnside refinery history", at(2000), "pupil")
    (alert,) = alerts_about(posts)
    assert alert.first_post.id == alert.event == "p0"


def test_an_event_that_escalates_alerts_again_as_an_update():
    posts = planted([*REPORTS, *(f"{REPORTS[n % 6]} {WORDS[-n]}" for n in range(1, 150))], every=2)
    first, update = alerts_about(replace(p, time=at(n / 10)) for n, p in enumerate(posts))
    assert (first.is_update, update.is_update) == (False, True)
    assert (update.event, update.authors) == (first.event, 100)


def test_the_demos_events_alert_and_its_bots_and_chatter_do_not():
    detector = StoryDetector()
    detector.process(demo_posts())
    firsts = [alert.first_post.text for alert in detector.alerts if not alert.is_update]
    assert firsts == [each.first for each in EVENTS]


def test_an_alert_never_quotes_a_post_deleted_before_it():
    posts = planted(REPORTS)
    posts.insert(3051, Deletion("p0"))
    (alert,) = alerts_about(posts)
    assert (alert.story, alert.first_post.id) == ("p0", "p1")


def test_a_forgotten_post_does_not_live_on_in_an_alert():
    detector = StoryDetector()
    detector.process(planted(REPORTS))
    assert "p0" in [alert.story for alert in detector.alerts]
    detector.forget("p0")
    assert REPORTS[0].encode() not in pickle.dumps(detector)


def busy_day():
    """The demo amid chatter, long enough for sweeps and prunings, with deletions."""
    random, events = Random(2), []
    for post in [*chatter(5000), *demo_posts()]:
        events.append(replace(post, time=at(len(events) / 10)))
        if random.random() < 0.1:
            events.append(Deletion(events[-random.randint(1, min(len(events), 9))].id))
    return events


BUSY_DAY = busy_day()


@cache
def alerts_from_one_call(window):
    detector = StoryDetector(window=window, threads=1)
    detector.process(BUSY_DAY)
    return detector.alerts


@settings(max_examples=6)
@given(
    window=st.sampled_from([1500, 200_000]),
    threads=st.integers(1, 3),
    size=st.sampled_from([7, 333, 4500]),
)
def test_batches_threads_and_pickling_never_change_an_alert(window, threads, size):
    parts, alerts = StoryDetector(window=window, threads=threads), []
    for begin in range(0, len(BUSY_DAY), size):
        parts.process(BUSY_DAY[begin : begin + size])
        alerts += parts.alerts
        if begin % 1000 < size:
            parts.top(1)
            parts = pickle.loads(pickle.dumps(parts))
    assert len(alerts) >= len(EVENTS)
    assert alerts == alerts_from_one_call(window)
