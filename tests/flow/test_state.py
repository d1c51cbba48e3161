"""What a state holds, and which flows may use it."""

import gc
import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest

from rainband import ComponentError, Flow, UsageError
from rainband.connectors import (
    Chunk,
    Sink,
    Source,
    read_lines,
    read_live,
    read_values,
    write_lines,
    write_list,
    write_parquet,
)
from rainband.connectors.posts import read_posts
from rainband.state.store import FORMAT


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(build, values, *, name="test", settings=None, forget=(), **config):
    flow, rows = Flow(name, settings=settings), []
    build(flow.read(read_values(values))).write(write_list(rows))
    flow.forget(*forget)
    flow.run(state="state", config=config)
    return rows


def counts(stream, **options):
    return stream.key_by(str).count(**options)


def stored(prefix):
    with closing(sqlite3.connect("state/state.db")) as database:
        rows = database.execute("SELECT name, value FROM entries WHERE name LIKE ?", [f"{prefix}%"])
        return {
            name: Path("state", value).stat().st_size if isinstance(value, str) else len(value)
            for name, value in rows
        }


def test_a_checkpoint_costs_what_changed():
    run(lambda s: s.distinct(), range(50_000))
    before = stored("state/distinct/")
    assert run(lambda s: s.distinct(), [*range(50_000), 7, -1]) == [-1]
    after = stored("state/distinct/")
    assert before.items() <= after.items()
    assert 0 < sum(after.values()) - sum(before.values()) < 100


def test_the_changelog_is_compacted():
    def build(numbers):
        return numbers.key_by(lambda n: n % 4).stateful_map(
            lambda _, n: (bytes(50_000) + b"%d" % n, n)
        )

    config = {"rainband.batch.size": 4, "rainband.checkpoint.secs": 1e-9}
    run(build, range(400), **config)
    assert sum(stored("state/").values()) < 2_000_000  # Of the 20,000,000 that were written.


@pytest.mark.parametrize(
    "build",
    [
        lambda keyed: keyed.sessions(1, time=int).count(name="hot"),
        lambda keyed: keyed.sliding(6, 2, time=int).count(name="hot"),
        lambda keyed: keyed.left_join(keyed, within=1, time=int, name="hot"),
    ],
)
def test_a_checkpoint_costs_what_changed_under_one_key(build):
    def size_after(times):
        run(lambda s: build(s.key_by(lambda _: "k")), times)
        return sum(stored("state/hot/").values())

    times = [n * 7919 % 2000 * 4 for n in range(2000)]
    before = size_after(times)
    assert before > 20_000
    assert 0 < size_after([*times, 4002]) - before < 200


def test_a_compaction_is_spread_over_checkpoints_and_runs():
    def build(numbers):
        return numbers.key_by(lambda n: n % 80).stateful_map(
            lambda before, n: ((n, bytes(50_000)), before and before[0])
        )

    numbers, sizes = list(range(80)), []
    run(build, numbers)
    for _ in range(14):  # Most of the keys are only ever copied.
        before = stored("state/stateful/")
        numbers += range(10)
        run(build, numbers)
        after = stored("state/stateful/")
        sizes += [after[name] for name in after.keys() - before]
    assert 1_000_000 < max(sizes) < 2_000_000  # The state has 4,000,000 bytes.
    assert sum(after.values()) < 9_000_000
    assert run(build, [*numbers, *range(10, 80)]) == list(range(10, 80))


def test_full_garbage_collections_are_rarer_only_while_a_large_state_is_held():
    def build(numbers):
        return numbers.distinct().map_batch(lambda _: [gc.get_threshold()[2]])

    gc.collect()
    before = gc.get_threshold()
    gc.set_threshold(700, 10, 10)
    try:
        assert run(build, range(40_000), **{"rainband.checkpoint.secs": 1e-9})[-1] > 10
        gc.collect()
        assert gc.get_threshold() == (700, 10, 10)
    finally:
        gc.set_threshold(*before)


def test_keys_follow_every_change_in_the_number_of_tasks():
    for times, tasks in enumerate([2, 3, 2, 1, 3], 1):
        rows = run(counts, "abcdefgh" * times, **{"rainband.tasks": tasks})
        assert rows == [(letter, times) for letter in "abcdefgh"]


def test_removed_keys_stay_removed():
    def build(words):
        return words.key_by(str).stateful_map(lambda seen, _: (None if seen else True, bool(seen)))

    assert [run(build, "a" * length) for length in (1, 2, 3)] == [[False], [True], [False]]


def test_expiry_can_be_added_and_taken_away():
    def new_ones(words, **expiry):
        return run(lambda s: s.distinct(**expiry), words)

    assert new_ones("a") == ["a"]
    assert new_ones("aab", expire_after="1d") == ["b"]
    assert new_ones("aab", expire_after=1e-6) == []
    assert new_ones("aabaab") == ["a", "b"]


def test_a_table_comes_again_only_after_new_input():
    def build(words):
        return counts(words).key_by(lambda entry: entry.value).count()

    assert [run(build, words) for words in ("aab", "aab", "aabb")] == [
        [(1, 1), (2, 1)],
        [],
        [(2, 2)],
    ]


def test_a_window_that_the_end_of_the_input_closed_stays_closed():
    def build(times):
        windows = times.key_by(lambda _: "k").tumbling(10, time=int, lateness=5)
        return windows.count().map(lambda window: window.value).merge(windows.late.map(str))

    assert run(build, [1, 2]) == [2]
    assert run(build, [1, 2, 3, 11]) == ["3", 1]


@pytest.mark.parametrize(
    ("before", "after", "complaint"),
    [
        (
            lambda s: counts(s).merge(s.key_by(lambda word: word[0]).count()),
            lambda s: s.key_by(lambda word: word[0]).count().merge(counts(s)),
            "'count' was 'count-2'",
        ),
        (
            lambda s: counts(s).merge(s.key_by(lambda word: word[0]).count()),
            lambda s: s.key_by(lambda word: word[:1]).count().merge(s.key_by(str.lower).count()),
            "'count' and 'count-2' have both changed",
        ),
        (counts, lambda s: s.key_by(str).sum(len), "has the step 'count'"),
        (counts, lambda s: counts(s.merge(counts(s))), "one more 'count'"),
        (
            lambda s: counts(s, name="x"),
            lambda s: s.distinct(name="x"),
            "kind = count in the step 'x'",
        ),
        (
            lambda s: s.key_by(str).tumbling("1m").count(),
            lambda s: s.key_by(str).tumbling("1h").count(),
            "size = 60.0 in the step 'count', and that is now 3600.0",
        ),
    ],
)
def test_a_change_that_would_misread_the_state_is_refused_by_name(before, after, complaint):
    run(before, "a")
    with pytest.raises(UsageError, match=complaint):
        run(after, "aa")


def test_a_new_python_does_not_invalidate_fingerprints(monkeypatch):
    run(
        lambda s: s.key_by(lambda word: word[0]).count().merge(s.key_by(lambda word: 1).count()),
        "a",
    )
    monkeypatch.setattr("platform.python_version", lambda: "4.0.0")
    rows = run(lambda s: counts(s).merge(s.key_by(len).count()), "aa")
    assert sorted(map(tuple, rows), key=str) == [("a", 2), (1, 2)]


def test_steps_can_be_changed_added_by_name_and_forgotten():
    run(counts, "a")
    assert run(lambda s: counts(s.map(str.lower)).merge(counts(s, name="new")), "aA") == [
        ("a", 2),
        ("A", 1),
    ]
    assert run(lambda s: counts(s, name="new"), "aAA", forget=["count"]) == [("A", 2)]
    assert not stored("state/count/")


def test_unnamed_steps_go_on_if_they_can_be_told_apart_or_are_given_their_names():
    def build(clean, one, other, names=(None, None)):
        def both(words):
            words = words.map(clean)
            first = words.key_by(one).count(name=names[0])
            return first.merge(words.key_by(other).count(name=names[1]))

        return both

    run(build(str, str, len), "a")
    assert set(run(build(str.lower, str.strip, len), "aA")) == {("a", 2), (1, 2)}
    named = build(str.lower, str, lambda _: 1, names=("count", "count-2"))
    assert set(run(named, "aAa")) == {("a", 3), (1, 3)}


def test_another_flow_other_settings_and_a_newer_format_are_refused():
    run(counts, "a", settings={"model": 1})
    with pytest.raises(UsageError, match="belongs to the flow 'test'"):
        run(counts, "a", name="other")
    with pytest.raises(UsageError, match="model = 1, and that is now 2"):
        run(counts, "a", settings={"model": 2})
    with closing(sqlite3.connect("state/state.db")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT + 1}")
    (unknown := Path("state/of-a-newer-format.value")).touch()
    with pytest.raises(UsageError, match=f"format {FORMAT + 1}"):
        run(counts, "a", settings={"model": 1})
    assert unknown.exists()


def test_what_cannot_be_read_again_is_replayed_from_the_store():
    def live(values, step):
        flow, rows = Flow("test"), []
        flow.read(read_live(iter(values))).map(step).write(write_list(rows))
        flow.run(state="state")
        return rows

    with pytest.raises(ComponentError, match="every record"):
        live([1, 2], lambda n: n / 0)
    assert live([3], str) == ["1", "2", "3"]
    assert not stored("spool/")


def test_rows_that_a_sink_refused_wait_for_the_next_run():
    class Broken(Sink):
        def write(self, parcel):
            raise OSError("no route")

    flow = Flow("test")
    flow.read(read_values("ab")).write(Broken())
    with pytest.raises(ComponentError, match=r"'write' .* OSError: no route"):
        flow.run(state="state")
    assert run(lambda s: s, "ab") == ["a", "b"]


def test_an_error_in_a_source_names_it():
    class Broken(Source):
        def read(self, reading):
            yield Chunk([1], 1)
            raise OSError("no route")

    flow = Flow("test")
    flow.read(Broken()).write(write_list([]))
    with pytest.raises(ComponentError, match=r"'read' .* OSError: no route"):
        flow.run()


def test_a_later_run_reads_only_new_files_of_posts():
    def texts():
        flow, rows = Flow("test"), []
        flow.read(read_posts("*.csv")).map(lambda post: post.text).write(write_list(rows))
        flow.run(state="state")
        return rows

    Path("b.csv").write_text("id,text\n1,rain\n2,snow\n")
    assert texts() == ["rain", "snow"]
    Path("a.csv").write_text("id,text\n3,hail\n")
    assert texts() == ["hail"]


def test_no_sink_may_write_over_an_input_or_another_sink(tmp_path):
    (tmp_path / "in.txt").write_text("rain")
    for names, complaint in [(["in.txt"], "is an input"), (["a.txt", "./a.txt"], "another step")]:
        flow = Flow("test")
        lines = flow.read(read_lines("*.txt"))
        for name in names:
            lines.write(write_lines(name))
        with pytest.raises(UsageError, match=complaint):
            flow.run()


def test_dead_letters_may_not_be_added_to_an_input(tmp_path):
    (tmp_path / "in.txt").write_text("1\nrain\n")
    flow = Flow("test")
    flow.read(read_lines("in.txt")).map(int).write(write_lines("out.txt"))
    with pytest.raises(UsageError, match="is an input"):
        flow.run(dead_letters="in.txt")


def test_a_parquet_file_that_is_replaced_takes_its_parts_along():
    for state, values in [("a", "x"), ("a", "xy"), ("b", "xyz")]:
        flow = Flow("test")
        flow.read(read_values(values)).write(write_parquet("out.parquet"))
        flow.run(state=state)
        assert sorted(pl.read_parquet("out*.parquet")["value"]) == list(values)
