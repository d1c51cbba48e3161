import secrets
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

from rainband import UsageError
from rainband.connectors import write_file, write_parquet
from rainband.fs.objects.client import Bucket
from tests.connectors.files.test_sinks import running
from tests.connectors.objects.support import before_request, objects_in, rows_of, values

partitioned = partial(write_parquet, partition_by="key")


class KilledError(BaseException):
    pass


def kill():
    raise KilledError


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_bounded_run_replaces_the_output_only_when_it_ends(folder, name):
    with running(path := folder / name, is_endless=True) as run:
        run.write(["old"])
    with running(path, is_lasting=False) as run:
        run.write(["lost"])
    assert len(objects_in(folder)) == 1
    with running(path) as run:
        run.write(["a"])
        run.write(["b"])
        assert values(path) == ["old"]
        run.finish()
    assert (objects_in(folder), values(path)) == ([name], ["a", "b"])


def test_every_part_of_a_csv_output_has_the_same_header(memory):
    with running(memory / "out.csv", is_endless=True) as run:
        run.write([{"a": 1, "b": 2}])
        run.open()
        run.write([{"b": 3}])
    texts = [(memory / name).read_text().split() for name in objects_in(memory)]
    assert texts == [["a,b", "1,2"], ["a,b", ",3"]]


def test_a_table_replaces_every_partition_and_no_other_object(folder):
    (folder / "key=z/notes.parquet").write_text("kept")
    with running(folder, partitioned, replaces=True) as run:
        for keys in ("ab", "bc"):
            run.write([{"key": key, "value": keys} for key in keys])
            run.finish()
    assert objects_in(folder) == ["key=b/data.parquet", "key=c/data.parquet", "key=z/notes.parquet"]


def test_earlier_parts_get_a_wider_schema(folder):
    with running(path := folder / "out.parquet", is_endless=True) as run:
        run.write([{"a": 1}])
        run.open()
        run.write([{"a": 2, "b": "x"}])
    assert rows_of(path) == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_a_part_costs_one_request_however_many_came_before(memory, requests, name):
    with running(memory / name, is_endless=True) as run:
        for number in range(5):
            run.write([number])
            run.open()
        requests.clear()
        run.write([5])
        assert len(requests) == 1


def test_lost_staged_rows_are_noticed(memory):
    with running(memory / "out.csv") as run:
        run.write(["a"])
        next(memory.glob(".out.csv.*.00000000")).unlink()
        for step in (run.finish, run.open):
            with pytest.raises(UsageError, match="some of those objects are gone"):
                step()


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_a_state_from_a_backup_overwrites_no_part(folder, name):
    with running(path := folder / name, is_endless=True) as run:
        backup = run.position
        run.write([{"value": "a"}])
        run.position = backup
        run.open()
        with pytest.raises(UsageError, match="exists, with other rows"):
            run.write([{"value": "b"}])
    assert values(path) == ["a"]


def test_a_state_continues_each_output_that_it_has_had(memory):
    with running(memory / "a.csv") as run:
        for name, row in (("a.csv", "1"), ("b.csv", "2"), ("a.csv", "3")):
            run.harness.sink = partial(write_file, memory / name)
            run.open()
            run.write([row])
            run.finish()
    assert (values(memory / "a.csv"), values(memory / "b.csv")) == (["1", "3"], ["2"])


def test_rows_that_a_bounded_run_staged_are_published_by_an_unbounded_one(memory):
    with running(path := memory / "out.csv") as run:
        run.write(["a"])
        run.writing = run.writing._replace(is_endless=True)
        run.open()
        run.write(["b"])
    assert values(path) == ["a", "b"]


def each_request(monkeypatch, folder, prepare, action):
    """Finish a run once for each of its requests, calling `action` before that request."""
    for number in count():
        with running(out := folder / secrets.token_hex(4), partitioned, replaces=True) as run:
            prepare(run)
            with monkeypatch.context() as patch, suppress(KilledError, UsageError):
                calls = before_request(patch, number, partial(action, run))
                run.sink.finish(run.position)
            if not calls:
                assert number > 8
                return
            yield run, out


def table(*keys):
    return [{"key": key, "value": "".join(keys)} for key in keys]


def second_table(run):
    run.write(table("a", "b"))
    run.finish()
    run.write(table("b"))
    run.write(table("c"))


def test_a_commit_that_is_killed_at_any_request_is_completed(memory, monkeypatch):
    monkeypatch.setattr("rainband.connectors.files.sinks.uploads._THREADS", 1)
    for run, out in each_request(monkeypatch, memory, second_table, lambda _: kill()):
        run.open()
        run.finish()
        run.close()
        assert objects_in(out) == ["key=b/data.parquet", "key=c/data.parquet"]
        assert values(out) == ["b", "c"]


@pytest.mark.servers
def test_a_process_that_hangs_before_any_request_does_not_undo_a_later_table(s3, monkeypatch):
    def first_table(run):
        run.write(table("a"))

    def take_over(run):
        run.open()
        run.finish()
        run.write(table("a", "d"))
        run.finish()

    tables = [values(out) for _, out in each_request(monkeypatch, s3, first_table, take_over)]
    assert tables == [["ad", "ad"]] * len(tables)


def test_a_request_whose_response_was_lost_is_repeated_harmlessly(memory, monkeypatch):
    request_once, failures = Bucket.request_once, count()

    def losing(bucket, key, call):
        def lost(*args):
            result = call(*args)
            if next(failures) % 2:
                raise ConnectionResetError
            return result

        return request_once(bucket, key, lost)

    (path := memory / "out.csv").write_text("value\nold\n")
    monkeypatch.setattr(Bucket, "request_once", losing)
    monkeypatch.setattr("rainband.core.waiting.time.sleep", lambda _: None)
    with running(path) as run:
        for row in "ab":
            run.write([row])
            run.finish()
    assert values(path) == ["a", "b"]
