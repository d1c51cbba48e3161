import os
from contextlib import closing, suppress
from datetime import UTC, date, datetime
from itertools import count
from pathlib import Path

import duckdb
import polars as pl
import pytest

from rainband.connectors import erase_deleted, read_archive, read_values
from rainband.connectors.archive.erasure import Eraser
from rainband.connectors.posts import Deletion, Post
from rainband.fs import ObjectPath
from tests.brokers import unique_name, wait_until
from tests.connectors.archive.support import Folder, archive, in_sql, replayed
from tests.connectors.contract import Run

KEPT = [Post("1", "kept", author="bo"), {"id": "2"}]
DELETED = [
    Post("2", "secret"),
    Post("3", "secret", repost_of="2"),
    Post("4", "secret \ud800", author="secret's"),
]
LATER = [
    Deletion("2"),
    Deletion("", datetime(2020, 1, 1, tzinfo=UTC), "secret's"),
    Post("5", "back", datetime(2020, 1, 2, tzinfo=UTC), "secret's"),
]


class Events(Folder):
    def row(self, event):
        return event


def write(path, *groups, **options):
    with closing(Run(Events(path, **options))) as run:
        run.open()
        for events in groups:
            run.write(events)


def secret_count(path):
    with suppress(duckdb.Error):  # DuckDB opens a file twice, and it may be replaced in between.
        return len(secrets_in(path))
    return None


def secrets_in(path):
    return [row for row in in_sql(path, "*, number") if row[-1] < 5 and "secret" in repr(row)]


@pytest.fixture
def unerased(monkeypatch):
    """Return a function that makes an archive whose job was killed before erasing."""

    def make(path):
        with monkeypatch.context() as patch:
            patch.setattr(Eraser, "start_if_due", lambda *_: None)
            write(path, KEPT, DELETED[:1], DELETED[1:], LATER, file_every=1e-6)
        return path

    return make


def test_the_end_of_the_input_leaves_no_deleted_post(tmp_path):
    archive(read_values(KEPT + DELETED + LATER), tmp_path)
    assert secrets_in(tmp_path) == []
    assert replayed(tmp_path) == KEPT + LATER


def test_a_replay_obeys_a_deletion_at_once_and_a_stop_erases(tmp_path):
    with closing(Run(Events(tmp_path), is_endless=True)) as run:
        run.open()
        run.write(KEPT + DELETED)
        run.finish()
        assert replayed(tmp_path) == KEPT + DELETED
        run.write(LATER)
        assert len(secrets_in(tmp_path)) == 3
        assert replayed(tmp_path) == replayed(tmp_path, since=date(2001, 1, 1)) == KEPT + LATER
    assert secrets_in(tmp_path) == []


def test_a_running_job_erases_again_and_again(tmp_path):
    with closing(Run(Events(tmp_path, file_every="20ms"), is_endless=True)) as run:
        run.open()
        run.write(KEPT + DELETED)
        run.write(LATER[:1])
        wait_until(lambda: secret_count(tmp_path) == 1)
        run.write(LATER[1:])
        wait_until(lambda: secret_count(tmp_path) == 0)
    assert replayed(tmp_path) == KEPT + LATER


@pytest.mark.hadoop
def test_files_are_replaced_on_hdfs(unerased):
    erase_deleted(path := unerased(f"{os.environ['RAINBAND_HDFS']}/{unique_name()}"))
    assert replayed(path) == KEPT + LATER


@pytest.mark.servers
def test_an_eraser_that_hung_after_its_check_puts_no_post_back_on_s3(s3, monkeypatch):
    def hanging(path, content, check):
        def late_check():
            check()
            if not hung:
                hung.append(path)
                run.write([Deletion("7")])
                erase_deleted(s3)

        replace_if(path, content, late_check)

    hung, replace_if = [], ObjectPath.replace_if
    monkeypatch.setattr(Eraser, "start_if_due", lambda *_: None)
    monkeypatch.setattr(ObjectPath, "replace_if", hanging)
    with closing(Run(Events(s3), is_endless=True)) as run:
        run.open()
        run.write([Post("6", "secret"), Post("7", "secret")])
        run.write([Deletion("6")])
        erase_deleted(s3)
    assert "secret" not in repr(pl.read_parquet(hung[0].read_bytes()).rows())


class Crash(BaseException):
    pass


def test_after_a_crash_at_any_step_nothing_is_lost_or_shown(tmp_path, unerased, monkeypatch):
    def crashing(method):
        def call(*args):
            if next(steps) >= fatal_step:
                raise Crash
            return method(*args)

        return call

    for fatal_step in count():
        path, steps = unerased(tmp_path / str(fatal_step)), count()
        with monkeypatch.context() as patch, suppress(Crash):
            for name in ("rename", "replace"):
                patch.setattr(Path, name, crashing(getattr(Path, name)))
            erase_deleted(path)
            break
        assert replayed(path) == KEPT + LATER
        erase_deleted(path)
        assert secrets_in(path) == []
        assert replayed(path) == KEPT + LATER
    assert fatal_step == 4


def test_an_eraser_that_hung_puts_no_post_back(tmp_path, monkeypatch):
    def hanging(path, content):
        if path.name.startswith("erasing"):
            monkeypatch.undo()
            run.write([Deletion("7")])
            erase_deleted(tmp_path)
        return original(path, content)

    original = Path.write_bytes
    with closing(Run(Events(tmp_path), is_endless=True)) as run:
        run.open()
        run.write([Post("6", "secret"), Post("7", "secret")])
        run.write([Deletion("6")])
        monkeypatch.setattr(Path, "write_bytes", hanging)
        erase_deleted(tmp_path)
        assert secrets_in(tmp_path) == []


@pytest.mark.parametrize("file_every", ["10m", 1e-6])
def test_a_post_that_comes_after_its_deletion_is_never_stored(tmp_path, file_every):
    deletions = [Deletion("2"), Deletion("4"), Deletion("6")]
    with closing(Run(Events(tmp_path, file_every=file_every), is_endless=True)) as run:
        run.open()
        run.write([*deletions, Post("6", "secret")])
        run.write(KEPT[:1])
        run.write(DELETED[:2])
        assert replayed(tmp_path) == deletions + KEPT[:1]
    assert "secret" not in repr(in_sql(tmp_path, "*"))


@pytest.mark.parametrize("together", [True, False])
def test_a_delayed_post_of_a_deleted_author_is_never_stored(tmp_path, together):
    before, deleted_at, after = (datetime(2020, 1, day, tzinfo=UTC) for day in (1, 2, 3))
    deletions = [Deletion("", deleted_at, "al"), Deletion("", author="bo")]
    delayed = [
        Post("1", "secret", before, "al"),
        Post("2", "secret \ud800", deleted_at.replace(tzinfo=None), "al"),
        Post("3", "secret", after, "bo"),
        Post("6", "secret", None, "al"),
    ]
    kept = [Post("4", "back", after, "al"), Post("5", "other", before, "cy")]
    groups = [deletions + delayed + kept] if together else [deletions, delayed, kept]
    write(tmp_path, *groups)
    assert replayed(tmp_path) == deletions + kept
    assert "secret" not in repr(in_sql(tmp_path, "*"))


def test_a_later_run_knows_the_deletions_of_an_earlier_one(tmp_path):
    events, path = [Deletion("2"), *KEPT, *DELETED[:2]], tmp_path / "archive"
    archive(read_values(events[:3]), path)
    archive(read_archive(path, then=read_values(events)), path)
    assert replayed(path) == events[:3]
    assert "secret" not in repr(in_sql(path, "*"))
