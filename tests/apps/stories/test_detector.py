import doctest
import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import rainband.apps.stories.detector
from rainband import UsageError
from rainband.apps.stories import Post, StoryDetector
from rainband.apps.stories.demo import EVENTS, demo_posts
from tests.apps.stories.streams import WORDS, at, chatter, eventful

FIRE = "warehouse fire spreads along the harbour"


def test_the_classes_example_runs():
    results = doctest.testmod(rainband.apps.stories.detector)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("method", ["index", "lsh"])
def test_a_copy_is_not_news(method):
    posts = [Post("a", FIRE), Post("b", "cats"), Post("c", FIRE.upper()), Post("d", "@ana 🔥")]
    first, _, copy, empty = StoryDetector(method).process(posts)
    assert (first.novelty, first.first, first.nearest, first.story) == (1, True, None, "a")
    assert (copy.novelty, copy.first, copy.nearest, copy.story) == (0, False, "a", "a")
    assert (empty.novelty, empty.first, empty.nearest, empty.story) == (0, False, None, "d")


@pytest.mark.parametrize(
    "texts",
    [
        ["東京で大きな地震がありました", "今日の昼ごはんはカレー", "東京で地震、かなり大きな揺れ"],
        ["เกิดแผ่นดินไหวที่เชียงใหม่", "อยากกินข้าวผัดกุ้ง", "เชียงใหม่แผ่นดินไหวแรงมาก"],
        ["दिल्ली में तेज़ भूकंप के झटके", "आज खाना बहुत अच्छा था", "भूकंप के झटके से दिल्ली हिली"],
        ["زلزال قوي يضرب المدينة", "أحب القهوة صباحا", "زِلزال قويّ في المدينة الآن"],
    ],
)
def test_other_scripts_cluster(texts):
    verdicts = StoryDetector().process(Post(str(n), text) for n, text in enumerate(texts))
    assert [verdict.story for verdict in verdicts] == ["0", "1", "0"]


def tagged(tag, count, start):
    """Posts that have nothing in common but the tag."""
    numbers = range(start, start + count)
    return [Post(str(n), f"{tag} {' '.join(WORDS[2 * n : 2 * n + 2])}", at(n)) for n in numbers]


def test_a_bursting_hashtag_marks_a_post_as_old_news_until_it_calms_down():
    posts = [*tagged("#avel", 60, 0), *tagged("", 100, 60), *tagged("#avel", 1, 160)]
    verdicts = StoryDetector().process(posts)
    assert verdicts[59].story == "59"
    assert [verdicts[n].first for n in (0, 59, 60, 160)] == [True, False, True, True]


def test_a_word_that_is_always_common_is_no_burst():
    usual = [Post(f"u{n}", f"de {n}a {n}b {n}c") for n in range(5000)]
    assert all(verdict.first for verdict in StoryDetector().process(usual)[-100:])


def test_words_that_have_left_the_window_are_no_longer_familiar():
    posts = [*tagged("#avel", 60, 0), *tagged("", 100, 60), *tagged("#avel", 1, 160)]
    assert StoryDetector().process(posts)[-1].novelty < 1
    assert StoryDetector(window=100).process(posts)[-1].novelty == 1


EVENTFUL = eventful(9000)


@settings(max_examples=5)
@given(
    method=st.sampled_from(["index", "lsh"]),
    window=st.sampled_from([50, 900, 200_000]),
    threads=st.integers(1, 4),
    cuts=st.lists(st.integers(0, len(EVENTFUL)), max_size=12).map(sorted),
)
def test_batches_and_threads_never_change_a_result(method, window, threads, cuts):
    whole = StoryDetector(method, window=window, threads=1)
    parts = StoryDetector(method, window=window, threads=threads)
    spans = zip([0, *cuts], [*cuts, None], strict=True)
    verdicts = [each for begin, end in spans for each in parts.process(EVENTFUL[begin:end])]
    assert verdicts == whole.process(EVENTFUL)
    assert (parts.top(30), parts.repeats) == (whole.top(30), whole.repeats)


def test_later_posts_never_change_a_verdict():
    posts = chatter(5000)
    assert StoryDetector().process(posts)[:2500] == StoryDetector().process(posts[:2500])


def test_a_repeated_id_is_dropped_only_within_the_window():
    detector = StoryDetector(window=2)
    verdicts = detector.process(Post(name, FIRE) for name in "abaca")
    assert ([verdict.id for verdict in verdicts], detector.repeats) == (list("abca"), 1)


@pytest.mark.parametrize("cut", [0, 100, 400])
def test_beyond_the_horizon_a_repeat_is_known_by_its_id_and_its_time(cut):
    posts, detector = chatter(400), StoryDetector(horizon=timedelta(minutes=5))
    events = [*posts, posts[0], replace(posts[1], time=at(400))]
    verdicts = detector.process(events[:cut]) + detector.process(events[cut:])
    assert [verdict.id for verdict in verdicts[400:]] == [posts[1].id]


def test_posts_leave_the_window_by_count_and_by_time():
    posts = [Post("a", FIRE, at(0)), Post("b", "cats", at(1)), Post("c", FIRE, at(61))]
    assert StoryDetector(window=2).process(posts)[-1].nearest == "a"
    assert StoryDetector(window=1).process(posts)[-1].first
    assert StoryDetector(horizon=timedelta(hours=1)).process(posts)[-1].first


def test_a_story_outlives_its_first_post():
    verdicts = StoryDetector(window=2).process(Post(str(n), FIRE) for n in range(50))
    assert {verdict.story for verdict in verdicts} == {"0"}


@pytest.mark.parametrize("year", [1971, 2099])
def test_a_wrong_time_harms_no_other_post(year):
    posts = chatter(600)
    posts[255] = replace(posts[255], text="zebra")
    expected = StoryDetector().process(posts)
    posts[255] = replace(posts[255], time=datetime(year, 1, 1, tzinfo=UTC))
    assert StoryDetector().process(posts)[256:] == expected[256:]


def test_a_forgotten_post_is_gone():
    detector = StoryDetector()
    detector.process([Post("a", f"{FIRE} secret"), Post("b", FIRE), Post("c", FIRE)])
    detector.forget("a")
    detector.forget("never seen")
    (later,) = detector.process([Post("d", f"{FIRE} secret")])
    assert later.nearest == "c"
    detector.forget("d")
    (story,) = detector.top()
    assert (story.id, story.first_post.id) == ("a", "b")
    assert b"secret" not in pickle.dumps(detector)


@pytest.mark.parametrize("method", ["index", "lsh"])
def test_spare_capacity_keeps_nothing_that_its_memory_held_before(method, monkeypatch):
    def recycled(*args, allocate=np.empty, **options):
        array = allocate(*args, **options)
        if array.dtype != object:
            content = array.reshape(-1).view(np.uint8)
            content[:] = np.frombuffer(b"secret" * (len(content) // 6 + 1), np.uint8, len(content))
        return array

    posts = eventful(1500)
    expected = StoryDetector(method).process(posts)  # Kernels cannot compile against the patch.
    monkeypatch.setattr(np, "empty", recycled)
    detector = StoryDetector(method)
    assert detector.process(posts) == expected
    assert pickle.dumps(detector).count(b"secret") == 0


def test_memory_stays_flat_on_ever_new_words_and_authors():
    detector, sizes = StoryDetector(window=500), []
    for round_ in range(12):
        numbers = range(round_ * 3000, round_ * 3000 + 3000)
        detector.process(Post(str(n), f"{n // 2}a {n // 2}b {n}c", author=str(n)) for n in numbers)
        sizes.append(len(pickle.dumps(detector)))
    assert max(sizes[8:]) < 1.2 * max(sizes[:4])


def test_the_demos_events_outrank_its_bots_and_chatter():
    detector = StoryDetector()
    flagged = {verdict.text for verdict in detector.process(demo_posts()) if verdict.first}
    firsts = {event.first for event in EVENTS}
    assert {story.first_post.text for story in detector.top(kind="news")} == firsts
    assert firsts <= flagged
    fastest = max(detector.top(100), key=lambda story: story.growth)
    assert "bot" in fastest.first_post.author
    assert fastest.kind == "automated"


@pytest.mark.parametrize(
    "settings", [{"method": "x"}, {"window": 0}, {"horizon": timedelta(0)}, {"sensitivity": 0}]
)
def test_wrong_settings_are_refused(settings):
    with pytest.raises(UsageError):
        StoryDetector(**settings)


@pytest.mark.parametrize(
    "bad", [Post("3", float("nan")), Post(3, FIRE), Post("3", FIRE, "2030-01-01"), "just text"]
)
def test_a_wrong_post_is_refused_before_anything_changes(bad):
    detector, good = StoryDetector(), [Post("1", FIRE), Post("2", FIRE)]
    with pytest.raises(UsageError, match=r"3|just text"):
        detector.process([*good, bad])
    assert detector.process(good) == StoryDetector().process(good)


def test_a_long_text_is_retained_in_part_and_a_longer_one_is_refused():
    detector, text = StoryDetector(), "A ferry is aground. " * 50_000
    with pytest.raises(UsageError, match=r"Post '3' .* has over 1,000,000 characters"):
        detector.process([Post("1", text), Post("3", f"{text}!")])
    verdicts = detector.process([Post("1", text, author="ana"), Post("2", text, author="ben")])
    assert [verdict.text for verdict in verdicts] == [text, text]
    assert detector.top()[0].first_post.text == f"{text[:4000]}…"


def test_the_longest_sampled_texts_are_cut_to_fit_however_the_stream_is_split(monkeypatch):
    def stories(*calls):
        detector = StoryDetector(window=1024)
        for posts in calls:
            detector.process(posts)
        return detector.top(None)

    def older_texts(stories):
        posts = (post for story in stories for _, post in story.timeline)
        return {post.id: post.text for post in posts if int(post.id) < 1280}

    posts = chatter(1536 + 256)
    whole = older_texts(stories(posts))
    limit = sum(map(len, whole.values())) // 2
    monkeypatch.setattr("rainband.apps.stories.ranking.samples.MAX_SAMPLED_CHARACTERS", limit)
    cut = older_texts(listed := stories(posts))
    assert listed == stories(posts[:700], posts[700:])
    assert cut.keys() == whole.keys()
    assert limit / 2 < sum(map(len, cut.values())) <= limit
    longest = max(map(len, cut.values()))
    assert cut == {
        key: text if len(text) <= longest else f"{text[: longest - 1]}…"
        for key, text in whole.items()
    }
